"""Losses: (target, prediction) to (value, slope), the slope being d value / d prediction.

Class targets are -1 and +1. `rounding` is zero in SGD; the safeguard's optimiser needs a continuous
slope, and asks for corners rounded over that width.
"""

from enum import IntEnum

from fastsgd._simd.elementary import exp, log
from fastsgd._simd.jit import inline
from fastsgd._simd.vectors import Real, absolute, maximum, minimum, negative, where


class Loss(IntEnum):
    squared_error = 0
    huber = 1
    epsilon_insensitive = 2
    squared_epsilon_insensitive = 3
    # From here on, for classes only.
    hinge = 4
    perceptron = 5
    squared_hinge = 6
    modified_huber = 7
    log_loss = 8


@inline
def _huber(error: Real, limit: Real) -> tuple[Real, Real]:
    """error² / 2 within ±limit, and straight lines beyond."""
    slope = minimum(maximum(error, negative(limit)), limit)
    return slope * (error - 0.5 * slope), slope


@inline
def _logistic(target: Real, margin: Real) -> tuple[Real, Real]:
    """log(1 + exp(-margin)), in a form that cannot overflow."""
    small = exp(negative(absolute(margin)))
    value = log(1.0 + small) - minimum(margin, 0.0)
    return value, negative(target) * where(margin > 0.0, small, 1.0) / (1.0 + small)


@inline
def loss_and_slope(
    loss: int, epsilon: Real, rounding: float, target: Real, prediction: Real
) -> tuple[Real, Real]:
    error = prediction - target
    if loss == Loss.squared_error:
        return 0.5 * error * error, error
    if loss == Loss.huber:
        if rounding > 0.0:
            limit = maximum(epsilon, rounding)
            value, slope = _huber(error, limit)
            return value * epsilon / limit, slope * epsilon / limit
        return _huber(error, epsilon)
    if loss == Loss.log_loss:
        return _logistic(target, target * prediction)

    # The others charge for an excess over a free zone; `direction` is its slope outside the zone.
    if loss == Loss.epsilon_insensitive or loss == Loss.squared_epsilon_insensitive:
        excess = absolute(error) - epsilon
        direction = where(excess > 0.0, where(error > 0.0, 1.0, -1.0), 0.0)
    else:
        excess = (0.0 if loss == Loss.perceptron else 1.0) - target * prediction
        direction = where(excess >= 0.0, negative(target), 0.0)
    excess = maximum(excess, 0.0)
    if loss == Loss.squared_epsilon_insensitive or loss == Loss.squared_hinge:
        return excess * excess, 2.0 * direction * excess
    if loss == Loss.modified_huber:
        value, slope = _huber(excess, 2.0)
        return 2.0 * value, 2.0 * direction * slope
    if rounding > 0.0:
        value, slope = _huber(excess, rounding)
        return value / rounding, direction * slope / rounding
    return excess, direction


def curvature(loss: int) -> float:
    """The largest second derivative; a corner counts as 1."""
    squares = Loss.squared_epsilon_insensitive, Loss.squared_hinge, Loss.modified_huber
    return 2.0 if loss in squares else 0.25 if loss == Loss.log_loss else 1.0
