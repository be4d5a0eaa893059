"""Independent references: slow, direct NumPy that shares nothing with the package."""

import numpy as np
import scipy.sparse as sp


def regression_loss(loss, error, epsilon):
    size = np.abs(error)
    return {
        "quantile": np.maximum((1 - epsilon) * error, -epsilon * error),
        "squared_error": error**2 / 2,
        "huber": np.where(size <= epsilon, error**2 / 2, epsilon * (size - epsilon / 2)),
        "epsilon_insensitive": np.maximum(size - epsilon, 0),
        "squared_epsilon_insensitive": np.maximum(size - epsilon, 0) ** 2,
    }[loss]


def class_loss(loss, margin):
    return {
        "hinge": np.maximum(1 - margin, 0),
        "perceptron": np.maximum(-margin, 0),
        "squared_hinge": np.maximum(1 - margin, 0) ** 2,
        "modified_huber": np.where(margin < -1, -4 * margin, np.maximum(1 - margin, 0) ** 2),
        "log_loss": np.logaddexp(0, -margin),
    }[loss]


def penalties(model):
    """(l1, l2) of an estimator; the textbook class has none."""
    penalty = getattr(model, "penalty", None)
    if penalty is None:
        return 0.0, 0.0
    share = {"l2": 0.0, "l1": 1.0, "elasticnet": model.l1_ratio}[penalty]
    return model.alpha * share, model.alpha * (1 - share)


class Objective:
    """An estimator's regression objective, and its optimum by reweighted least squares."""

    def __init__(self, model, X, y, weight=1.0):
        self.X, self.y, self.weight = X.toarray() if sp.issparse(X) else X, y, weight
        self.loss = getattr(model, "loss", "squared_error")
        self.epsilon = getattr(model, "epsilon", 0.0)  # tests give it the quantile too
        self.l1, self.l2 = penalties(model)
        no_weights = np.zeros(X.shape[1])
        levels = np.append(np.quantile(y, np.linspace(0.3, 0.7, 9)), y.mean())
        self.constant = min(self.value(no_weights, level) for level in levels)
        self.optimum = self._minimum()

    def value(self, coef, intercept):
        losses = regression_loss(self.loss, self.X @ coef + intercept - self.y, self.epsilon)
        penalty = self.l1 * np.abs(coef).sum() + self.l2 / 2 * coef @ coef
        return self.weight * losses.mean() + penalty

    def shortfall(self, model):
        value = self.value(model.coef_, np.ravel(model.intercept_)[0])
        return (value - self.optimum) / self.constant

    def _minimum(self):
        mean, spread = self.X.mean(axis=0), self.X.std(axis=0)
        spread[np.ptp(self.X, axis=0) == 0] = np.inf
        A = np.column_stack([(self.X - mean) / spread, np.ones(len(self.X))])
        row_weights, l1_curvature, best = np.ones(len(A)), 0.0, np.inf
        is_quadratic = self.loss == "squared_error" and not self.l1
        for _ in range(1 if is_quadratic else 60):
            weighted = A.T * row_weights * (self.weight / len(A))
            ridge = np.diag(np.append((self.l2 + l1_curvature) / spread**2, 0))
            hessian = weighted @ A + ridge
            scale = 1 / np.sqrt(hessian.diagonal().clip(1e-300))
            balanced = hessian * scale * scale[:, None]
            theta = scale * np.linalg.lstsq(balanced, scale * (weighted @ self.y), 1e-15)[0]
            coef = theta[:-1] / spread
            best = min(best, self.value(coef, theta[-1] - mean @ coef))
            size = np.abs(A @ theta - self.y) + 1e-6 * self.y.std()
            above, below = (
                regression_loss(self.loss, size * factor, self.epsilon) for factor in (1.001, 0.999)
            )
            row_weights = (above - below) / (0.002 * size**2) + 1e-12 / self.y.std()
            l1_curvature = self.l1 / (np.abs(coef) + 1e-12 * self.y.std())
        return best


def eager_sgd(X, y, rate, epochs, l1=0.0, l2=0.0, start=None):
    """Every iterate of unshuffled SGD on squared error, with nothing lazy. Intercepts come last."""
    coef = np.zeros(X.shape[1]) if start is None else np.array(start, float)
    intercept, accrued, received, iterates = 0.0, 0.0, np.zeros_like(coef), []
    for x, target in zip(np.tile(X, (epochs, 1)), np.tile(y, epochs), strict=True):
        step = -rate * (x @ coef + intercept - target)
        coef, intercept = (1 - rate * l2) * coef + step * x, intercept + step
        accrued += rate * l1
        owed = accrued + np.sign(coef) * received
        truncated = np.sign(coef) * np.maximum(np.abs(coef) - owed, 0)
        coef, received = truncated, received + truncated - coef
        iterates.append(np.append(coef, intercept))
    return np.array(iterates)
