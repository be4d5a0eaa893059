"""The optimum of a margin loss on text, where descent on a rounded corner is slow."""

import math

import numpy as np

from fastsgd._data.dataset import Dataset
from fastsgd._data.sums import inner
from fastsgd._kernels.ascent import ascend
from fastsgd._kernels.batch import Selection
from fastsgd._kernels.losses import LOSSES
from fastsgd._kernels.rows import padded
from fastsgd._kernels.shuffle import HEADER, fill_permutation
from fastsgd._simd.loads import Floats
from fastsgd._solvers.objective import Objective
from fastsgd._threads import check_cancelled

_MOST_EPOCHS = 4000
_INTERCEPT_RATE = 0.03  # of a row's mean squared norm
_GAP = 3.0  # times the tolerance; a duality gap overstates what is left
_FIRST_REVIEW, _SLOWEST_FALL = 8, 0.55  # of the gap, while the epochs double


def dual_optimum(objective: Objective, tolerance: float) -> Floats | None:
    """None unless it suits the objective, and converges: under a light penalty it does not."""
    data, record, constant = objective.data, LOSSES[objective.loss], objective.constant
    is_ridge = objective.l2 and not objective.l1 and isinstance(objective.units, float)
    if not (record.is_margin and is_ridge and isinstance(data, Dataset) and data.is_sparse):
        return None
    _, _, mean, variance = data.moments
    intercept, rate = objective.fixed_intercept, 0.0
    if intercept is None:
        intercept, rate = constant.intercept, _INTERCEPT_RATE * (variance.sum() + inner(mean, mean))
    coef, pulls = np.zeros(padded(data.n_columns)), np.zeros(data.examples.rows.n_rows)
    numbers, bound = np.zeros(HEADER + data.n_rows, np.uint32), 1 / (objective.l2 * data.n_rows)
    imbalance, reviewed = 0.0, math.inf
    for epoch in range(1, _MOST_EPOCHS):
        check_cancelled()
        fill_permutation(numbers, data.n_rows, epoch)
        order = data.row_numbers[numbers[HEADER:]] if data.row_numbers.size else numbers[HEADER:]
        visits = Selection(order, 0, order.size)
        gap, change = ascend(data.examples, visits, bound, intercept, rate, pulls, coef)
        intercept, imbalance = intercept + rate * change, imbalance + change
        if objective.fixed_intercept is None:  # the pulls have to balance, as it has no penalty
            gap += abs(imbalance)
        if objective.l2 * gap < _GAP * tolerance * constant.value:
            break
        if epoch.bit_count() == 1:
            if epoch >= _FIRST_REVIEW and not gap < _SLOWEST_FALL * reviewed:
                return None
            reviewed = gap
        intercept += rate * imbalance
    return np.append(coef[: data.n_columns], intercept)
