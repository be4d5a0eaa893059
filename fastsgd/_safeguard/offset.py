"""The rule for a one-class fit, whose offset moves too slowly for raw columns.

Whatever the weights, the best offset is the one that leaves `nu` of the rows outside.
"""

import math

import numpy as np

from fastsgd._data import sums
from fastsgd._data.dataset import Dataset
from fastsgd._kernels.state import Recipe
from fastsgd._safeguard.thresholds import MISSED_NU
from fastsgd._simd.loads import Floats
from fastsgd._solvers.training import Run


def review_offset(
    data: Dataset, recipe: Recipe, theta: Floats, run: Run, is_finished: bool
) -> Floats | None:
    """A better theta, if one is needed."""
    if run.is_ruined:
        raise FloatingPointError
    if not (recipe.intercept_rate and is_finished):
        return None
    nu = recipe.intercept_cost
    margins = sums.predictions(data.examples.rows, data.selection, theta[None]).ravel()
    weights = sums.targets_and_weights(data.examples, data.selection)[1]

    def miss(boundary: float) -> float:
        return abs(weights.sum(where=margins < boundary) / weights.sum() - nu)

    tolerated = min(MISSED_NU, max(min(nu, 1 - nu) / 2, 1 / math.sqrt(data.n_rows) / 4))
    if (plain_miss := miss(1.0)) <= tolerated:
        return None
    # Equal rows go in or out together; the boundary keeps clear of them, so rounding cannot matter.
    middle = sums.quantile(margins, weights, nu)
    neighbours = (
        margins.max(where=margins < middle, initial=middle - abs(middle) - 1),
        margins.min(where=margins > middle, initial=middle + abs(middle) + 1),
    )
    boundary = min(((middle + neighbour) / 2 for neighbour in neighbours), key=miss)
    if not miss(boundary) < plain_miss - tolerated / 2:
        return None
    return np.append(theta[:-1], theta[-1] + 1 - boundary)
