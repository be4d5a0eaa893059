"""The optimum of each loss on scaled columns, by SciPy. It shares nothing with fastsgd."""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit

ALPHA, EPSILON = 1e-4, 0.1
_CORNER = 0.01  # the width over which corners are rounded, in standard deviations of y


def _huber(error, limit):
    slope = error.clip(-limit, limit)
    return slope * (error - slope / 2), slope


def _loss(name, y, predicted, epsilon):
    if name == "squared_error":
        return _huber(predicted - y, np.inf)
    if name == "log_loss":
        return np.logaddexp(0, -y * predicted), -y * expit(-y * predicted)
    if name == "huber":
        limit = max(epsilon, _CORNER)
        return np.divide(_huber(predicted - y, limit), min(limit, 1))
    limit, factor = (2, 2) if name == "modified_huber" else (_CORNER, 1 / _CORNER)
    value, slope = _huber(np.maximum(1 - y * predicted, 0), limit)
    return factor * value, -factor * y * slope


def _solve(name, design, penalties, y, epsilon):
    def objective(theta):
        values, slopes = _loss(name, y, design @ theta, epsilon)
        value = values.mean() + penalties @ theta**2 / 2
        return value, slopes @ design / len(y) + penalties * theta

    options = {"maxiter": 2000, "ftol": 1e-11, "gtol": 1e-7}
    return minimize(objective, 0 * penalties, jac=True, method="L-BFGS-B", options=options).x


def scores(loss, X, y, X_test, has_classes):
    """The optimum's scores on `X_test`, a column for each model. Text is left unscaled."""
    if sp.issparse(X):
        used = np.unique(X.indices)
        design, test = (
            sp.hstack([rows[:, used], np.ones((rows.shape[0], 1))], "csr") for rows in (X, X_test)
        )
        penalties = np.append(np.full(used.size, ALPHA), 0)
    else:
        mean, spread = X.mean(axis=0), np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.inf)
        scaled = (X - mean) / spread
        variances, axes = np.linalg.eigh(scaled.T @ scaled / len(X))
        whitening = axes / np.sqrt(variances + ALPHA) / spread[:, None]
        design, test = (
            np.c_[(rows - mean) @ whitening, np.ones(len(rows))] for rows in (X, X_test)
        )
        penalties = np.append(ALPHA / (variances + ALPHA), 0)
    if not has_classes:
        theta = _solve(loss, design, penalties, (y - y.mean()) / y.std(), EPSILON / y.std())
        return y.mean() + y.std() * (test @ theta)[:, None]
    positives = [1] if y.max() == 1 else range(y.max() + 1)
    return np.column_stack(
        [test @ _solve(loss, design, penalties, 2.0 * (y == k) - 1, 0) for k in positives]
    )


def row_losses(loss, y, scores):
    """For classes, the mean of each against the rest."""
    if loss in ("squared_error", "huber"):
        return _huber(scores[..., 0] - y, EPSILON if loss == "huber" else np.inf)[0]
    signs = 2.0 * (y[:, None] == ([1] if y.max() == 1 else np.arange(y.max() + 1))) - 1
    return _loss(loss, signs, scores, EPSILON)[0].mean(axis=1)


def mean_loss(loss, y, scores):
    return row_losses(loss, y, scores).mean()
