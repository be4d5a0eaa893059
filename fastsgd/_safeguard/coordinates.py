"""Changes of variables in which an objective is easy to minimise. They act on the weights alone, so
X is never copied and sparse rows stay sparse."""

import math
from typing import Any

import numpy as np

from fastsgd._data.statistics import covariance, moments
from fastsgd._data.targets import Floats
from fastsgd._safeguard.objective import Objective


class Scaled:
    """Centred columns, scaled so that each variable's curvature, over the constant's loss, is 1."""

    lower: Any = -np.inf  # the variables' bounds
    smallest_curvature = 1e-2  # a guess, since the columns may be correlated

    def __init__(self, objective: Objective, origin: Floats, extra_l2: Any = 0.0) -> None:
        _, mean, variance = moments(objective.table)
        constant, self.origin = objective.constant, origin
        self.unit = math.sqrt(constant.value)
        self.intercept_scale = self.unit / math.sqrt(constant.curvature)
        if objective.fixed_intercept is not None:
            mean, variance, self.intercept_scale = 0 * mean, variance + mean**2, 0.0
        self.used = np.flatnonzero(variance)
        self.centre, self.l2 = mean[self.used], (objective.l2 + extra_l2 + 0 * mean)[self.used]
        self.scales = self.unit / np.sqrt(constant.curvature * variance[self.used] + self.l2)
        self.start = np.zeros(self.used.size + 1)

    def _to_scaled(self, variables: Floats) -> Floats:
        return variables

    def _from_scaled(self, gradient: Floats) -> Floats:
        return gradient

    def theta(self, variables: Floats) -> Floats:
        change, theta = self.scales * self._to_scaled(variables[:-1]), self.origin.copy()
        theta[self.used] += change
        theta[-1] += self.intercept_scale * variables[-1] - np.einsum("i,i", self.centre, change)
        return theta

    def gradient(self, of_theta: Floats) -> Floats:
        of_scaled = self.scales * (of_theta[self.used] - of_theta[-1] * self.centre)
        return np.append(self._from_scaled(of_scaled), self.intercept_scale * of_theta[-1])


class Whitened(Scaled):
    """Decorrelated as well. Directions in which the data does not vary are left out."""

    smallest_curvature = 0.1  # not 1, since a loss may be flatter at the optimum

    def __init__(self, objective: Objective, origin: Floats, extra_l2: Any = 0.0) -> None:
        super().__init__(objective, origin, extra_l2)
        products, mean = covariance(objective.table), moments(objective.table).mean
        if objective.fixed_intercept is not None:
            products = products + np.outer(mean, mean)
        hessian = objective.constant.curvature * products[np.ix_(self.used, self.used)]
        factors = self.scales / self.unit
        values, vectors = np.linalg.eigh((hessian + np.diag(self.l2)) * factors * factors[:, None])
        kept = values > 1e-14 * values.max(initial=0.0)
        self.rotation = vectors[:, kept] / np.sqrt(values[kept])
        self.start = np.zeros(np.count_nonzero(kept) + 1)

    def _to_scaled(self, variables: Floats) -> Floats:
        return self.rotation @ variables

    def _from_scaled(self, gradient: Floats) -> Floats:
        return gradient @ self.rotation


class Split(Scaled):
    """Each weight is the difference of two variables bounded by zero. That makes the L1 penalty
    linear, and lets weights be exactly zero."""

    def __init__(self, objective: Objective, theta: Floats) -> None:
        super().__init__(objective, np.zeros_like(theta))
        self.origin[-1] = theta[-1] + np.einsum("i,i", self.centre, theta[self.used])
        scaled = theta[self.used] / self.scales
        self.start = np.concatenate([scaled.clip(min=0), (-scaled).clip(min=0), [0.0]])
        self.lower = np.append(np.zeros(2 * scaled.size), -np.inf)
        self.l1_costs = objective.l1 * np.concatenate([self.scales, self.scales, [0.0]])

    def _to_scaled(self, variables: Floats) -> Floats:
        return variables[: self.used.size] - variables[self.used.size :]

    def _from_scaled(self, gradient: Floats) -> Floats:
        return np.concatenate([gradient, -gradient])
