"""The rule for a one-class fit, whose offset moves too slowly for raw columns.

Whatever the weights, the best offset is the one that leaves `nu` of the rows outside.
"""

import math

import numpy as np

from fastsgd._data import sums
from fastsgd._data.dataset import Dataset
from fastsgd._safeguard import notices
from fastsgd._safeguard.fits import is_finished
from fastsgd._safeguard.thresholds import MISSED_NU, Choices
from fastsgd._solvers.models import Result, assign, thetas_of


def guard_offset(result: Result, choices: Choices) -> None:
    data, settings, models, runs, _ = result
    if runs[0].is_ruined or not (settings.intercept_rate and is_finished(runs, choices)):
        return
    assert isinstance(data, Dataset)
    nu, (theta,) = settings.intercept_cost, thetas_of(models, data.roles, data.columns)
    margins = sums.predictions(data.examples.rows, data.selection, theta[None]).ravel()
    weights = sums.targets_and_weights(data.examples, data.selection)[1]

    def miss(boundary: float) -> float:
        return abs(weights.sum(where=margins < boundary) / weights.sum() - nu)

    tolerated = min(MISSED_NU, max(min(nu, 1 - nu) / 2, 1 / math.sqrt(data.n_rows) / 4))
    if (plain_miss := miss(1.0)) <= tolerated:
        return
    # Equal rows go in or out together; the boundary keeps clear of them, so rounding cannot matter.
    middle = sums.quantile(margins, weights, nu)
    neighbours = (
        margins.max(where=margins < middle, initial=middle - abs(middle) - 1),
        margins.min(where=margins > middle, initial=middle + abs(middle) + 1),
    )
    boundary = min(((middle + neighbour) / 2 for neighbour in neighbours), key=miss)
    if miss(boundary) < plain_miss - tolerated / 2:
        assign(models, 0, data.columns, np.append(theta[:-1], theta[-1] + 1 - boundary))
        runs[0] = runs[0]._replace(is_rescued=True)
        notices.warn_of_rescue(data, runs[0].overshot, notices.OFFSET, has_auto=False)
