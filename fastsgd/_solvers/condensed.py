"""Squared error sees only the mean and covariance of [x, y]. So a few rows can stand in for a tall
table: the corners of a regular simplex around the mean, stretched by the covariance's root."""

import numpy as np

from fastsgd._data.dataset import Dataset, Summable
from fastsgd._data.features import as_rows
from fastsgd._data.sums import NOTHING, primal_sums
from fastsgd._kernels.batch.matrices import cholesky_solve
from fastsgd._kernels.batch.passes import ROUNDING
from fastsgd._kernels.duality import RowLoss, Smoothing
from fastsgd._kernels.losses import SQUARED_ERROR
from fastsgd._kernels.rows import padded
from fastsgd._simd.types import Floats
from fastsgd._solvers.objective import Objective

_ROWS_PER_COLUMN, _WIDEST = 4, 350
_RESOLVED = 1e6 * ROUNDING  # of a column's variance


def condensed(objective: Objective) -> Objective:
    """The same objective on few rows, if rounding in the covariance cannot matter: what y and later
    columns leave of each one's variance has to outweigh it, or else the penalty."""
    data, key, constant = objective.data, (condensed, objective.data.role), objective.constant
    is_tall = data.n_columns < min(data.n_rows / _ROWS_PER_COLUMN, _WIDEST) and data.moments.weight
    if not (is_tall and objective.loss.code == SQUARED_ERROR and data.classes is None):
        return objective
    rows, left = data.shared[key] = data.shared.get(key) or _simplex(data, objective.loss)
    penalty = (objective.l2 + objective.l1**2 / constant.value) * objective.units**2
    is_resolved = left + penalty / constant.curvature >= _RESOLVED * data.moments.variance
    return objective._replace(data=rows) if is_resolved.all() else objective


def _simplex(data: Summable, loss: RowLoss) -> tuple[Dataset, Floats]:
    """And the variances that are left. In the Hessian, y takes the intercept's place."""
    (weight, _, mean, _), size = data.moments, data.n_columns + 1
    theta, side = np.append(0 * mean, data.target_moments.mean), padded(size)
    shift, state = np.append(-mean, np.zeros(side - mean.size)), data.new_state()
    sums = data.total_with(state, primal_sums, loss, theta, True, Smoothing(), 0.0, shift)
    matrix = sums.hessian.reshape(-1, side)[:size, :size]
    matrix[-1] = np.append(sums.slope * mean - sums.gradient[:-1], 2 * sums.loss)
    cholesky_solve(sums.hessian, side, ROUNDING * matrix.diagonal(), NOTHING)
    pivots = np.nan_to_num(1 / matrix.diagonal(), posinf=0.0)
    root = (np.tril(matrix, -1) + np.diag(pivots)) * ((size + 1) / weight) ** 0.5
    last = -root.sum(axis=0) / (size + 1) ** 0.5  # by a Householder reflection, they add up to zero
    points = np.vstack((root + last / ((size + 1) ** 0.5 + 1), last)) + np.append(mean, theta[-1])
    weights = np.full(size + 1, weight / data.n_rows)
    return Dataset(as_rows(points[:, :-1]), points[:, -1], weights), pivots[:-1] ** 2 / weight
