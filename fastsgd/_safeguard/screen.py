"""Clearing a sound fit cheaply, on a sample of the rows."""

from collections.abc import Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from fastsgd._data import passes
from fastsgd._data.statistics import gram
from fastsgd._data.targets import Floats
from fastsgd._kernels.losses import Loss
from fastsgd._safeguard.objective import Classification, Evaluation, Objective, Regression, Task
from fastsgd._safeguard.solver import minimise, optimum

SomeTask = TypeVar("SomeTask", Regression, Classification)

SOUND = 0.07
"""A shortfall up to this is left alone: the promise is never below 0.05 and always above 0.10."""

# A sample's optimum overfits by about error x columns / rows, which has to stay well under SOUND.
_ROWS_PER_COLUMN, _FEWEST_ROWS, _GROWTH = 40, 2048, 6  # for an error of 1
_WIDEST_FOR_NEWTON = 256
_CLEARED = 0.085  # above SOUND, as the estimates that it is held against err on the high side
_CLEARED_CLASSES = 0.055  # below SOUND, as a rough optimum is less accurate than the real one
_NEWTON_LIMIT_CLASSES = 0.015  # accuracy can rise as the square root of the objective's fall
_GOLDEN_RATIO = 0.6180339887498949


def _samples(task: SomeTask, error: float) -> Iterator[SomeTask]:
    """Ever larger samples, ending with all rows. Each takes one row from each of its strata."""
    table = task.objectives[0].table
    size = int(max(_FEWEST_ROWS, _ROWS_PER_COLUMN * table.n_columns) * min(max(0.2, error), 1.0))
    while 2 * size <= table.n_rows:
        strata = np.arange(size)
        yield task.subset((strata + strata * _GOLDEN_RATIO % 1.0) * (table.n_rows / size))
        size *= _GROWTH
    yield task


def _local_curvature(
    loss: int, epsilon: float, is_class: bool, theta: Floats, block: Floats, targets: Floats
) -> Floats:
    """Each row's change of slope across a window, which gives corners a curvature too."""
    predicted = block @ theta
    window = 0.5 if is_class else 0.5 * np.median(np.abs(predicted - targets))
    above, below = (
        passes.losses_and_slopes(loss, epsilon, targets, predicted + side)[1]
        for side in (window, -window)
    )
    return (above - below) / (2 * window)


def _newton_gain(
    objective: Objective, theta: Floats, gradient: Floats, is_class: bool = False, every: int = 1
) -> float:
    """What a Newton step expects to gain, in shortfall; for squared error, all that there is.

    The curvature is taken from `every` so many rows.
    """
    table, n_columns = objective.table, theta.size - 1
    is_squared = objective.loss == Loss.squared_error
    reweigh = (
        None
        if is_squared
        else partial(_local_curvature, objective.loss, objective.epsilon, is_class, theta)
    )
    hessian = gram(table, np.zeros(n_columns), reweigh, every) / table.n_rows
    diagonal = hessian.reshape(-1)[:: n_columns + 2]
    diagonal *= 1 + 1e-12  # for collinear columns
    diagonal += 1e-300  # for empty ones
    diagonal[:-1] += objective.l2
    if objective.l1:  # the shortest subgradient
        coef, smooth = theta[:-1], gradient[:-1]
        smooth += np.where(
            coef, objective.l1 * np.sign(coef), -smooth.clip(-objective.l1, objective.l1)
        )
    if objective.fixed_intercept is not None:
        hessian, gradient = hessian[:-1, :-1], gradient[:-1]
    # NumPy's solver, not SciPy's: each has its own BLAS threads, and both at once fight for cores.
    try:
        gain = 0.5 * float(gradient @ np.linalg.solve(hessian, gradient))
    except np.linalg.LinAlgError:
        return np.inf
    return gain / objective.constant.value if gain >= 0 else np.inf


def newton_gains_below(limit: float, task: Task, thetas: Floats, every: int = 1) -> bool:
    """False as well if the table is too wide to tell."""
    is_class = isinstance(task, Classification)
    for objective, theta in zip(task.objectives, thetas, strict=True):
        if theta.size > _WIDEST_FOR_NEWTON:
            return False
        gradient = objective.evaluate(theta, with_gradient=True).gradient
        if not _newton_gain(objective, theta, gradient, is_class, every) <= limit:
            return False
    return True


def _gain_estimates(objective: Objective, theta: Floats, start: Evaluation) -> Iterator[float]:
    """How far the objective could still fall: ever dearer and tighter estimates from above."""
    yield start.value
    constant = objective.constant.value
    if theta.size <= _WIDEST_FOR_NEWTON:
        is_squared = objective.loss == Loss.squared_error
        margin = 1.0 if is_squared else 2.0  # other losses are only roughly quadratic
        yield margin * constant * _newton_gain(objective, theta, start.gradient)
        if is_squared and not objective.l1:
            return
    best = minimise(objective, rough=True, start=theta if start.value < constant else None)
    yield start.value - objective.evaluate(best).value


def _regression_is_sound(task: Regression, theta: Floats, running_loss: float | None) -> bool:
    (whole,) = task.objectives
    # An outlier in a sample must not make the constant model look worse than it is on all rows.
    scale = whole.constant.value if whole.loss == Loss.squared_error else np.inf
    measured_loss = 0.0  # on all rows, once it is needed
    error = running_loss / scale if running_loss and scale < np.inf else 1.0
    for sample in _samples(task, error):
        (objective,) = sample.objectives
        start = objective.evaluate(theta, with_gradient=theta.size <= _WIDEST_FOR_NEWTON)
        limit = _CLEARED * min(objective.constant.value, scale)
        for gain in _gain_estimates(objective, theta, start):
            if not gain <= limit:
                continue
            # Loss that the sample missed, on rare rows, is presumed to be avoidable.
            loss_limit = start.loss + limit - gain
            if sample is task or (running_loss or np.inf) <= loss_limit:
                return True
            measured_loss = measured_loss or whole.evaluate(theta).loss
            if measured_loss <= loss_limit:
                return True
    return False


def _classification_is_sound(sample: Classification, thetas: Floats) -> bool:
    error = sample.error(thetas)
    if error <= SOUND:
        return True
    if newton_gains_below(_NEWTON_LIMIT_CLASSES, sample, thetas):
        return True
    return error - sample.error(optimum(sample, rough=True)) <= _CLEARED_CLASSES


def is_sound(task: Task, thetas: Floats, running_loss: float | None) -> bool:
    """`running_loss` is the last epoch's mean loss, if that can stand for the final model's."""
    try:
        if isinstance(task, Regression):
            return _regression_is_sound(task, thetas[0], running_loss)
        return any(_classification_is_sound(sample, thetas) for sample in _samples(task, 1.0))
    except FloatingPointError:  # a sample may have no weight at all
        return False
