"""The losses. Each is one record and one formula, and nothing else names one.

Class targets are -1 and +1.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from fastsgd._simd.elementary import exp, log
from fastsgd._simd.jit import inline
from fastsgd._simd.types import Real
from fastsgd._simd.vectors import anywhere, clip, filled, maximum, minimum, usually, where

UNBOUNDED = 1e300  # unlike infinity, it can be multiplied by zero
NO_COUNTS = 1e-10  # the mean that a log link predicts where every target is zero


class Conjugate(NamedTuple):
    """That of a piecewise quadratic loss: u y + gamma u² / 2 + epsilon |u|, for the target y and
    a slope u from `low` to `high`. A class loss gives the range for y = 1."""

    low: float
    high: float
    gamma: float = 0.0
    epsilon: float = 0.0


class Loss(NamedTuple):
    name: str
    conjugate: Callable[[float], Conjugate] | None  # from the parameter, if piecewise quadratic
    needs_classes: bool = False
    curvature: float = 1.0  # the largest second derivative; a corner counts as 1
    is_quadratic: bool = False
    has_corner: bool = False  # the best constant is then near the median, not the mean
    link: Callable[[float], float] = float  # from the mean target to the best constant
    has_probabilities: bool = False
    parameter: str | float = "epsilon"  # the setting that the formula gets, or a fixed number
    has_log_link: bool = False  # y is then positive, or for a parameter under 2 also zero
    is_in_sklearn: bool = True  # whether scikit-learn's SGD has it, and so a run to match
    # Where `score` is not R²: the D² in `sklearn.metrics`, and its keyword for the parameter.
    d2_score: tuple[str, str] | None = None
    solved_as: int | None = None  # what stands for it, in one model


LOSSES: list[Loss] = []
"""Indexed by the codes that kernels know the losses by."""


def _code(*fields: Any, **others: Any) -> int:
    LOSSES.append(Loss(*fields, **others))
    return len(LOSSES) - 1


def _variant(code: int, **changes: Any) -> int:
    return _code(*LOSSES[code]._replace(**changes))


def _log_odds(mean: float) -> float:
    return 2 * math.atanh(min(max(mean, -1 + 1e-15), 1 - 1e-15))


def _logarithm(mean: float) -> float:
    return math.log(mean or NO_COUNTS)


_UNLIMITED = partial(Conjugate, -UNBOUNDED, UNBOUNDED)
SQUARED_ERROR = _code("squared_error", lambda _: _UNLIMITED(1.0), is_quadratic=True)
HUBER = _code("huber", lambda limit: Conjugate(-limit, limit, 1.0), has_corner=True)
INSENSITIVE = _code("epsilon_insensitive", partial(Conjugate, -1.0, 1.0, 0.0), has_corner=True)
SQUARED_INSENSITIVE = _code("squared_epsilon_insensitive", partial(_UNLIMITED, 0.5), curvature=2.0)
HINGE = _code("hinge", lambda _: Conjugate(-1.0, 0.0), True, has_corner=True)
PERCEPTRON = _variant(HINGE, name="perceptron", conjugate=None, solved_as=HINGE)
SQUARED_HINGE = _code("squared_hinge", lambda _: Conjugate(-UNBOUNDED, 0.0, 0.5), True, 2.0)
MODIFIED_HUBER = _code(
    "modified_huber", lambda _: Conjugate(-4.0, 0.0, 0.5), True, 2.0, has_probabilities=True
)
LOG_LOSS = _code("log_loss", None, True, 0.25, link=_log_odds, has_probabilities=True)
# Of all classes together. For two it is the log loss.
SOFTMAX = _variant(LOG_LOSS, name="softmax", is_in_sklearn=False, solved_as=LOG_LOSS)

QUANTILE = _code(
    "quantile",
    lambda quantile: Conjugate(-quantile, 1 - quantile),
    has_corner=True,
    parameter="quantile",
    is_in_sklearn=False,
    d2_score=("d2_pinball_score", "alpha"),
)
TWEEDIE = _code(
    "tweedie",
    None,
    curvature=math.inf,
    is_in_sklearn=False,
    link=_logarithm,
    parameter="tweedie_power",
    has_log_link=True,
    d2_score=("d2_tweedie_score", "power"),
)
POISSON = _variant(TWEEDIE, name="poisson", parameter=1.0)
GAMMA = _variant(TWEEDIE, name="gamma", parameter=2.0)

CODES = {loss.name: code for code, loss in enumerate(LOSSES)}


def solved_code(code: int) -> int:
    """The loss whose optimum stands for this one's."""
    stand_in = LOSSES[code].solved_as
    return code if stand_in is None else stand_in


@inline
def _huber(error: Real, limit: Real, factor: float) -> tuple[Real, Real]:
    """factor · error² / 2 within ±limit, and straight lines beyond."""
    slope = clip(error, -limit, limit)
    return factor * slope * (error - 0.5 * slope), factor * slope


@inline
def logistic_terms(target: Real, score: Real) -> tuple[Real, Real, Real]:
    """log(1 + exp(-margin)), in a form that cannot overflow."""
    margin = target * score
    small = exp(-abs(score))
    slope = where(margin > 0.0, -target * small, -target) / (1.0 + small)  # the division comes last
    return log(1.0 + small) - minimum(margin, 0.0), slope, small / ((1.0 + small) * (1.0 + small))


@inline
def tweedie_terms(power: Real, target: Real, log_mean: Real) -> tuple[Real, Real, Real]:
    """Half the deviance. Models that share a pass have the same power."""
    log_target = log(maximum(target, 1e-300))
    if not anywhere(power != 1.0):
        mean = exp(log_mean)
        return target * (log_target - log_mean - 1.0) + mean, mean - target, mean
    seen = target * exp((1.0 - power) * log_mean)
    if not anywhere(power != 2.0):
        return log_mean - log_target + seen - 1.0, 1.0 - seen, seen
    expected = exp((2.0 - power) * log_mean)
    least = where(target > 0.0, exp((2.0 - power) * log_target), 0.0) * (1.0 / (1.0 - power))
    value = (least + expected) * (1.0 / (2.0 - power)) - seen * (1.0 / (1.0 - power))
    return value, expected - seen, maximum(2.0 - power, 0.0) * expected + (power - 1.0) * seen


@inline
def loss_terms(loss: int, parameter: Real, target: Real, prediction: Real) -> tuple[Real, Real]:
    """The value and its slope by the prediction, which at a corner is scikit-learn's."""
    error = prediction - target
    one = filled(error, 1.0)
    if usually(loss == SQUARED_ERROR):
        return 0.5 * error * error, error
    if loss == HUBER:
        return _huber(error, parameter * one, 1.0)
    if loss == LOG_LOSS or loss == SOFTMAX:
        return logistic_terms(target * one, prediction * one)[:2]
    if loss == QUANTILE:
        slope = where(error > 0.0, 1.0, 0.0) - parameter
        return slope * error, slope
    if loss == TWEEDIE or loss == POISSON or loss == GAMMA:
        return tweedie_terms(parameter * one, target * one, prediction * one)[:2]

    # The others charge for an excess over a free zone; `direction` is its slope outside the zone.
    if loss == INSENSITIVE or loss == SQUARED_INSENSITIVE:
        excess = abs(error) - parameter
        direction = where(excess > 0.0, where(error > 0.0, 1.0, -1.0), 0.0)
    else:
        excess = (0.0 if loss == PERCEPTRON else 1.0) - target * prediction
        direction = where(excess >= 0.0, -target, 0.0)
    if loss == SQUARED_INSENSITIVE or loss == SQUARED_HINGE or loss == MODIFIED_HUBER:
        limit = 2.0 if loss == MODIFIED_HUBER else math.inf
        value, slope = _huber(maximum(excess, 0.0), limit * one, 2.0)
        return value, direction * slope
    return maximum(excess, 0.0), direction
