"""The textbook algorithms in plain NumPy: the yardstick for `fastsgd.LinearRegression`.

It shares no code with the rest of the package, and has no safeguard.
"""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array, check_random_state, check_X_y


def _design(X: Any, y: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A = [1, X], and y."""
    X, y = check_X_y(X, y, dtype=np.float64, y_numeric=True)
    return np.hstack([np.ones((len(X), 1)), X]), y


class LinearRegression(RegressorMixin):
    def _keep(self, theta: NDArray[np.float64]) -> Self:
        self.intercept_, self.coef_ = theta[0], theta[1:]
        return self

    def fit_normal(self, X_train: Any, y_train: Any) -> Self:
        A, y = _design(X_train, y_train)
        mean, spread = A[:, 1:].mean(axis=0), A[:, 1:].std(axis=0)
        spread[np.ptp(A[:, 1:], axis=0) == 0] = np.inf
        coef = np.linalg.lstsq((A[:, 1:] - mean) / spread, y - y.mean())[0] / spread
        return self._keep(np.append(y.mean() - mean @ coef, coef))

    fit = fit_normal

    def fit_gd(
        self,
        X_train: Any,
        y_train: Any,
        eta: float = 0.01,
        n_iters: float = 1e4,
        epsilon: float = 1e-8,
    ) -> Self:
        A, y = _design(X_train, y_train)
        m, theta = len(y), np.zeros(A.shape[1])
        residual = A @ theta - y
        error = residual @ residual / m
        for _ in range(math.ceil(n_iters)):
            theta = theta - eta * 2 / m * (A.T @ residual)
            residual = A @ theta - y
            previous, error = error, residual @ residual / m
            if abs(error - previous) < epsilon:
                break
        return self._keep(theta)

    fit_bgd = fit_gd

    def fit_sgd(
        self,
        X_train: Any,
        y_train: Any,
        n_iters: float = 5,
        t0: float = 5,
        t1: float = 50,
        *,
        init: str = "zeros",
        random_state: Any = None,
    ) -> Self:
        if init not in ("zeros", "normal"):
            raise ValueError(f"init must be 'zeros' or 'normal', not {init!r}.")
        A, y = _design(X_train, y_train)
        generator = check_random_state(random_state)
        theta = generator.randn(A.shape[1]) if init == "normal" else np.zeros(A.shape[1])
        t = 0
        for _ in range(math.ceil(n_iters)):
            order = generator.permutation(len(y))
            for a, target in zip(A[order], y[order], strict=True):
                gradient = 2 * (a @ theta - target) * a
                theta = theta - t0 / (t + t1) * gradient
                t += 1
        return self._keep(theta)

    def predict(self, X: Any) -> NDArray[np.float64]:
        if not hasattr(self, "coef_"):
            raise NotFittedError("This LinearRegression instance is not fitted yet.")
        return check_array(X) @ self.coef_ + self.intercept_
