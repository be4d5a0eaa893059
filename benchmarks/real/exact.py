"""The optimum of each loss on scaled columns, by SciPy. It shares nothing with fastsgd."""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit, xlogy

ALPHA, EPSILON, QUANTILE = 1e-4, 0.1, 0.5
_CORNER = 0.01  # the width over which corners are rounded, in standard deviations of y


def _huber(error, limit):
    slope = error.clip(-limit, limit)
    return slope * (error - slope / 2), slope


def _loss(name, y, predicted, epsilon, corner=_CORNER):
    if name == "squared_error":
        return _huber(predicted - y, np.inf)
    if name == "log_loss":
        return np.logaddexp(0, -y * predicted), -y * expit(-y * predicted)
    if name == "poisson":
        mean = np.exp(predicted.clip(max=300))
        return xlogy(y, y) - y * (predicted + 1) + mean, mean - y
    if name == "quantile":
        value, slope = np.divide(_huber(predicted - y, corner), 2 * corner)
        return value + (0.5 - QUANTILE) * (predicted - y), slope + 0.5 - QUANTILE
    if name == "huber":
        limit = max(epsilon, corner)
        return np.divide(_huber(predicted - y, limit), min(limit, 1))
    limit, factor = (2, 2) if name == "modified_huber" else (corner, 1 / corner)
    value, slope = _huber(np.maximum(1 - y * predicted, 0), limit)
    return factor * value, -factor * y * slope


def _solve(name, design, penalties, y, epsilon):
    def objective(theta):
        values, slopes = _loss(name, y, design @ theta, epsilon)
        value = values.mean() + penalties @ theta**2 / 2
        return value, slopes @ design / len(y) + penalties * theta

    options = {"maxiter": 2000, "ftol": 1e-11, "gtol": 1e-7}
    return minimize(objective, 0 * penalties, jac=True, method="L-BFGS-B", options=options).x


def scores(loss, X, y, X_test, has_classes, units=None):
    """The optimum's scores on `X_test`, a column for each model. Text is left unscaled, and a table
    is scaled as the X and y in `units` would be."""
    like, y_like = units or (X, y)
    if sp.issparse(X):
        used = np.unique(X.indices)
        design, test = (
            sp.hstack([rows[:, used], np.ones((rows.shape[0], 1))], "csr") for rows in (X, X_test)
        )
        penalties = np.append(np.full(used.size, ALPHA), 0)
    else:
        mean = like.mean(axis=0)
        spread = np.where(np.ptp(like, axis=0) > 0, like.std(axis=0), np.inf)
        scaled = (like - mean) / spread
        variances, axes = np.linalg.eigh(scaled.T @ scaled / len(like))
        whitening = axes / np.sqrt(variances + ALPHA) / spread[:, None]
        design, test = (
            np.c_[(rows - mean) @ whitening, np.ones(len(rows))] for rows in (X, X_test)
        )
        penalties = np.append(ALPHA / (variances + ALPHA), 0)
    if loss == "poisson":
        return y.mean() * np.exp(test @ _solve(loss, design, penalties, y / y.mean(), 0))[:, None]
    if not has_classes:
        centre, unit = y_like.mean(), y_like.std()
        theta = _solve(loss, design, penalties, (y - centre) / unit, EPSILON / unit)
        return centre + unit * (test @ theta)[:, None]
    positives = [1] if y.max() == 1 else range(y.max() + 1)
    return np.column_stack(
        [test @ _solve(loss, design, penalties, 2.0 * (y == k) - 1, 0) for k in positives]
    )


def row_losses(loss, y, scores, corner=_CORNER):
    """For classes, the mean of each against the rest."""
    if loss in ("squared_error", "huber"):
        return _huber(scores[..., 0] - y, EPSILON if loss == "huber" else np.inf)[0]
    if loss in ("quantile", "poisson"):
        predicted = np.log(scores[..., 0] + 1e-300) if loss == "poisson" else scores[..., 0]
        return _loss(loss, y, predicted, 0, 1e-12)[0]
    signs = 2.0 * (y[:, None] == ([1] if y.max() == 1 else np.arange(y.max() + 1))) - 1
    return _loss(loss, signs, scores, EPSILON, corner)[0].mean(axis=1)


def mean_loss(loss, y, scores, weights=None, corner=_CORNER):
    return np.average(row_losses(loss, y, scores, corner), weights=weights)
