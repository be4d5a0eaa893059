"""Clearing a sound fit cheaply, on a sample of the rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.linalg.lapack import dposv

from fastsgd._inputs.targets import Floats
from fastsgd._safeguard.objective import Classification, Objective, Regression, Task
from fastsgd._safeguard.solver import optimum
from fastsgd._tables import passes
from fastsgd.kernels.losses import Loss

SOUND = 0.07
"""A shortfall up to this is left alone: the promise is never below 0.05 and always above 0.10."""

# A sample's optimum overfits by about columns / rows, which has to stay well under SOUND.
_ROWS_PER_COLUMN, _FEWEST_ROWS, _GROWTH = 30, 2048, 8
WIDEST_FOR_NEWTON = 256
# Accuracy can rise as the square root of the objective's fall; a quadratic model can be off by two.
_NEWTON_LIMIT_CLASSES, _NEWTON_LIMIT_CORNERS = 0.015, 0.04
_GOLDEN_RATIO = 0.6180339887498949


def _samples(task: Task) -> Iterator[Task]:
    """Ever larger samples, ending with all rows. Each takes one row from each of its strata."""
    table = task.objectives[0].table
    size = max(_FEWEST_ROWS, _ROWS_PER_COLUMN * table.n_columns)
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


def newton_gain(
    objective: Objective, theta: Floats, gradient: Floats, is_class: bool = False
) -> float:
    """What a Newton step expects to gain, in shortfall; for squared error, all that there is."""
    table, n_columns = objective.table, theta.size - 1
    is_squared = objective.loss == Loss.squared_error
    reweigh = (
        None
        if is_squared
        else partial(_local_curvature, objective.loss, objective.epsilon, is_class, theta)
    )
    hessian = table.total(passes.gram, np.zeros(n_columns), reweigh) / table.n_rows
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
    _, step, failed = dposv(hessian, gradient)
    return np.inf if failed else 0.5 * (gradient @ step) / objective.constant.value


def _regression_is_sound(sample: Regression, theta: Floats, loss_on_all_rows: float | None) -> bool:
    (objective,) = sample.objectives
    is_narrow = theta.size <= WIDEST_FOR_NEWTON
    value, loss, gradient = objective.evaluate(theta, with_gradient=is_narrow)
    # Loss that the sample missed, on rare rows, is presumed to be avoidable.
    missed = 0.0 if loss_on_all_rows is None else max(loss_on_all_rows - loss, 0.0)
    allowance, error = SOUND - missed / objective.constant.value, value / objective.constant.value
    if error <= allowance:
        return True
    if not allowance > 0:
        return False
    if is_narrow:
        gain = newton_gain(objective, theta, gradient)
        if objective.loss == Loss.squared_error and not objective.l1:
            return bool(gain <= allowance)
        if gain <= allowance * _NEWTON_LIMIT_CORNERS / SOUND:
            return True
    return bool(error - sample.error(optimum(sample, rough=True)) <= allowance)


def _classification_is_sound(sample: Classification, thetas: Floats) -> bool:
    error = sample.error(thetas)
    if error <= SOUND:
        return True
    if thetas.shape[1] <= WIDEST_FOR_NEWTON and all(
        newton_gain(
            objective, theta, objective.evaluate(theta, with_gradient=True).gradient, is_class=True
        )
        <= _NEWTON_LIMIT_CLASSES
        for objective, theta in zip(sample.objectives, thetas, strict=True)
    ):
        return True
    return error - sample.error(optimum(sample, rough=True)) <= SOUND


def is_sound(task: Task, thetas: Floats, running_loss: float | None) -> bool:
    """`running_loss` is the last epoch's mean loss, if that can stand for the final model's."""
    loss_on_all_rows, is_measured = running_loss, False
    for sample in _samples(task):
        try:
            if isinstance(sample, Classification):
                sound = _classification_is_sound(sample, thetas)
            else:
                if sample is task:
                    loss_on_all_rows = None
                elif loss_on_all_rows is None:
                    loss_on_all_rows, is_measured = (
                        task.objectives[0].evaluate(thetas[0]).loss,
                        True,
                    )
                sound = _regression_is_sound(sample, thetas[0], loss_on_all_rows)
        except FloatingPointError:  # a sample may have no weight at all
            sound = False
        if sound:
            return True
        if not is_measured:
            loss_on_all_rows = None
    return False
