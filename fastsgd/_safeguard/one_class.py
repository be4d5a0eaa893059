"""The rule for a one-class fit, whose offset moves too slowly for raw columns.

Whatever the weights, the best offset is the one that leaves `nu` of the rows outside.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastsgd._data import passes
from fastsgd._data.table import Table
from fastsgd._kernels.state import Recipe
from fastsgd._safeguard.fits import Choices, Verdict, is_finished
from fastsgd._safeguard.thresholds import MISSED_NU
from fastsgd._solvers.sgd import Run


def review_offset(
    table: Table, recipe: Recipe, runs: Sequence[Run], choices: Choices
) -> Verdict | None:
    if runs[0].is_ruined():
        raise FloatingPointError
    if not (recipe.intercept_rate and is_finished(runs, choices)):
        return None
    nu, theta = recipe.intercept_cost, runs[0].model.published
    margins = passes.predictions(table.examples.rows, table.selection, theta[None]).ravel()
    weights = passes.targets_and_weights(table.examples, table.selection)[1]

    def miss(boundary: float) -> float:
        return abs(weights.sum(where=margins < boundary) / weights.sum() - nu)

    tolerated = min(MISSED_NU, max(min(nu, 1 - nu) / 2, 1 / math.sqrt(table.n_rows) / 4))
    if (plain_miss := miss(1.0)) <= tolerated:
        return None
    # Equal rows go in or out together; the boundary keeps clear of them, so rounding cannot matter.
    middle = passes.quantile(margins, weights, nu)
    neighbours = (
        margins.max(where=margins < middle, initial=middle - abs(middle) - 1),
        margins.min(where=margins > middle, initial=middle + abs(middle) + 1),
    )
    boundary = min(((middle + neighbour) / 2 for neighbour in neighbours), key=miss)
    if not miss(boundary) < plain_miss - tolerated / 2:
        return None
    return Verdict(np.append(theta[:-1], theta[-1] + 1 - boundary)[None])
