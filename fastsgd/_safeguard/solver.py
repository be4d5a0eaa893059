"""The optimum of an objective: L-BFGS-B on the batch gradient, in coordinates where the problem is
well scaled. The change of coordinates acts on the weights, so X is never copied."""

import math
from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize

from fastsgd import _passes
from fastsgd._inputs.targets import Floats
from fastsgd._safeguard.objective import Objective, Task
from fastsgd.kernels.losses import Loss

WIDEST_TO_WHITEN = 512
_CORNERED = Loss.huber, Loss.epsilon_insensitive, Loss.hinge
# Corners are rounded over ever smaller shares of a typical error. The last costs half its size.
_ROUNDINGS = 0.3, 0.03, 0.002
_MAX_ITERATIONS = 3000


class _Coordinates:
    """theta as a linear function of variables in which the objective's curvature is about 1.

    Columns are centred and scaled. Narrow tables are decorrelated too, unless an L1 penalty needs
    each weight on an axis: it is then the difference of two variables bounded by zero.
    """

    def __init__(self, objective: Objective) -> None:
        table, constant = objective.table, objective.constant
        weight, mean, variance = _passes.column_moments(table)
        self.has_intercept = objective.fixed_intercept is None
        if not self.has_intercept:
            mean, variance = np.zeros_like(mean), variance + mean**2
        if not np.isfinite(variance).all():
            raise FloatingPointError
        self.used = np.flatnonzero(variance)
        self.mean, self.origin = mean[self.used], np.zeros(table.n_columns + 1)
        self.origin[-1] = constant.intercept if self.has_intercept else objective.fixed_intercept
        unit = math.sqrt(constant.value)
        self.intercept_scale = unit / math.sqrt(constant.curvature) if self.has_intercept else 0.0
        self.scales = unit / np.sqrt(constant.curvature * variance[self.used] + objective.l2)
        self.is_split, self.rotation = objective.l1 > 0, None
        self.size = self.used.size * (2 if self.is_split else 1) + 1
        if not self.is_split and self.used.size and table.n_columns <= WIDEST_TO_WHITEN:
            covariance = table.total(_passes.gram, mean)[np.ix_(self.used, self.used)] / weight
            hessian = constant.curvature * covariance + objective.l2 * np.eye(self.used.size)
            values, vectors = np.linalg.eigh(
                hessian * self.scales / unit * self.scales[:, None] / unit
            )
            kept = values > 1e-14 * values[-1]
            self.rotation = vectors[:, kept] / np.sqrt(values[kept])
            self.size = np.count_nonzero(kept) + 1

    def theta(self, variables: Floats) -> Floats:
        coef = variables[:-1]
        if self.is_split:
            coef = coef[: self.used.size] - coef[self.used.size :]
        elif self.rotation is not None:
            coef = self.rotation @ coef
        coef, theta = self.scales * coef, self.origin.copy()
        theta[self.used] = coef
        theta[-1] += self.intercept_scale * variables[-1] - np.einsum("i,i", self.mean, coef)
        return theta

    def gradient(self, of_theta: Floats) -> Floats:
        of_coef = self.scales * (of_theta[self.used] - of_theta[-1] * self.mean)
        if self.is_split:
            of_coef = np.concatenate([of_coef, -of_coef])
        elif self.rotation is not None:
            of_coef = of_coef @ self.rotation
        return np.append(of_coef, self.intercept_scale * of_theta[-1])


def minimise(objective: Objective, rough: bool = False) -> Floats:
    """The optimal theta; with `rough`, one good enough to tell whether a fit fell far short."""
    constant = objective.constant
    if not math.isfinite(constant.value):
        raise FloatingPointError
    if constant.value == 0.0:
        return np.append(
            np.zeros(objective.table.n_columns), objective.fixed_intercept or constant.intercept
        )
    coordinates = _Coordinates(objective)
    l1_costs, bounds = np.zeros(coordinates.size), None
    if coordinates.is_split:
        l1_costs[:-1] = objective.l1 * np.tile(coordinates.scales, 2)
        bounds = Bounds(np.append(np.zeros(coordinates.size - 1), -np.inf), np.inf)

    def value_and_gradient(variables: Floats, rounding: float) -> tuple[Any, Floats]:
        theta = coordinates.theta(variables)
        value, _, gradient = objective.evaluate(theta, rounding, with_gradient=True)
        if coordinates.is_split:
            value += np.einsum("i,i", l1_costs, variables) - objective.l1 * np.abs(theta[:-1]).sum()
        return value / constant.value, (coordinates.gradient(gradient) + l1_costs) / constant.value

    # A gradient g can hide g² / 2λ, and without decorrelation the smallest curvature λ can be tiny.
    squared_gradient = (1e-3 if rough else 1e-7) * (
        1.0 if coordinates.rotation is not None else 1e-2
    )
    options = {
        "gtol": math.sqrt(squared_gradient / coordinates.size),
        "ftol": 1e-6 if rough else 1e-10,
        "maxiter": _MAX_ITERATIONS,
        "maxcor": 30 if coordinates.size <= 2 * WIDEST_TO_WHITEN + 1 else 6,
    }
    typical_error = math.sqrt(constant.value / constant.curvature)
    shares = (_ROUNDINGS[:1] if rough else _ROUNDINGS) if objective.loss in _CORNERED else (0.0,)
    variables = np.zeros(coordinates.size)
    for share in shares:
        arguments = (share * typical_error,)
        variables = minimize(
            value_and_gradient,
            variables,
            arguments,
            "L-BFGS-B",
            jac=True,
            bounds=bounds,
            options=options,
        ).x
    return coordinates.theta(variables)


def optimum(task: Task, rough: bool = False) -> Floats:
    return np.array([minimise(objective, rough) for objective in task.objectives])
