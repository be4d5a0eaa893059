"""The optimum of an objective, by L-BFGS-B on the batch gradient."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize

from fastsgd._data.statistics import WIDEST_FOR_COVARIANCE
from fastsgd._data.targets import Floats
from fastsgd._kernels.losses import Loss
from fastsgd._safeguard.coordinates import Scaled, Split, Whitened
from fastsgd._safeguard.objective import Objective, Task

_CORNERED = Loss.huber, Loss.epsilon_insensitive, Loss.hinge
# Corners are rounded over ever smaller shares of a typical error. The last costs half its size.
_ROUNDINGS = 0.3, 0.03, 0.002
_L1_STAGES = 2  # for each rounding
_ITERATIONS, _ITERATIONS_PER_L1_STAGE, _ITERATIONS_FOR_ZEROS = 2000, 40, 200


def _descend(
    objective: Objective,
    coordinates: Scaled,
    rounding: float,
    hidden_gain: float,
    iterations: int,
    l1_rounding: float = 0.0,
) -> Floats:
    """Stop once the gradient could hide no more than `hidden_gain` of shortfall."""
    scale, l1 = objective.constant.value, objective.l1
    smooth = replace(objective, l1=0.0)

    def value_and_gradient(variables: Floats) -> tuple[Any, Floats]:
        theta = coordinates.theta(variables)
        value, _, gradient = smooth.evaluate(theta, rounding, with_gradient=True)
        if l1_rounding:
            sizes = np.hypot(theta[:-1], l1_rounding)
            value += l1 * sizes.sum()
            gradient[:-1] += l1 * theta[:-1] / sizes
        gradient = coordinates.gradient(gradient)
        if isinstance(coordinates, Split):
            value += np.einsum("i,i", coordinates.l1_costs, variables)
            gradient += coordinates.l1_costs
        return value / scale, gradient / scale

    def is_flat(variables: Floats, gradient: Floats) -> bool:
        free = np.where((variables <= coordinates.lower) & (gradient > 0), 0.0, gradient)
        return bool(
            np.einsum("i,i", free, free) <= 2 * hidden_gain * coordinates.smallest_curvature
        )

    start = coordinates.start
    first_value, first_gradient = value_and_gradient(start)
    # L-BFGS-B first tries a step of length 1. In this unit, that is the Newton step.
    unit = math.sqrt(np.einsum("i,i", first_gradient, first_gradient))
    if is_flat(start, first_gradient) or not math.isfinite(unit):
        return coordinates.theta(start)

    def rescaled(move: Floats) -> tuple[Any, Floats]:
        variables = np.maximum(start + unit * move, coordinates.lower)
        value, gradient = (
            value_and_gradient(variables) if move.any() else (first_value, first_gradient)
        )
        if value < first_value and is_flat(variables, gradient):
            gradient = np.zeros_like(gradient)  # which ends the search
        return (value - first_value) / unit**2, gradient / unit

    lowest = (coordinates.lower - start) / unit
    bounds = Bounds(lowest, np.inf) if isinstance(coordinates, Split) else None
    options = {"gtol": 0.0, "ftol": 1e-4 * hidden_gain, "maxiter": iterations}
    move = minimize(rescaled, 0 * start, (), "L-BFGS-B", True, bounds=bounds, options=options).x
    return coordinates.theta(np.where(move <= lowest, coordinates.lower, start + unit * move))


def minimise(objective: Objective, rough: bool = False, start: Floats | None = None) -> Floats:
    """The optimal theta; with `rough`, one good enough to tell whether a fit fell far short."""
    constant, n_columns = objective.constant, objective.table.n_columns
    if not math.isfinite(constant.value):
        raise FloatingPointError
    fixed = objective.fixed_intercept
    theta = np.append(np.zeros(n_columns), constant.intercept if fixed is None else fixed)
    if constant.value == 0.0:
        return theta
    if start is not None and not objective.l1:
        theta = start

    hidden_gain, is_narrow = 5e-3 if rough else 1e-6, n_columns <= WIDEST_FOR_COVARIANCE
    typical_error = math.sqrt(constant.value / constant.curvature)
    has_corners = objective.loss in _CORNERED
    shares = _ROUNDINGS[: 1 if rough else None] if has_corners or objective.l1 else (0.0,)
    for share in shares:
        rounding = share * typical_error * has_corners
        if not objective.l1:
            coordinates = Whitened(objective, theta) if is_narrow else Scaled(objective, theta)
            theta = _descend(objective, coordinates, rounding, hidden_gain, _ITERATIONS)
        elif not is_narrow:
            theta = _descend(objective, Split(objective, theta), rounding, hidden_gain, _ITERATIONS)
        else:
            # Bounds cannot be whitened, and collinear columns need it: round the L1 corner too.
            corner = 0.5 * share * constant.value / (objective.l1 * n_columns)
            for _ in range(_L1_STAGES):
                whitened = Whitened(objective, theta, objective.l1 / np.hypot(theta[:-1], corner))
                theta = _descend(
                    objective, whitened, rounding, hidden_gain, _ITERATIONS_PER_L1_STAGE, corner
                )
    if objective.l1 and is_narrow:
        theta = _descend(
            objective, Split(objective, theta), rounding, hidden_gain, _ITERATIONS_FOR_ZEROS
        )
    return theta


def optimum(task: Task, rough: bool = False) -> Floats:
    return np.array([minimise(objective, rough) for objective in task.objectives])
