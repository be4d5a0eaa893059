"""The losses as the solver sees them: a loss of the score z is the largest of its tangents,

    loss(z) = max over u of L(z, u),  with  L(z, u) = u z - conjugate(u).

The slope u is a row's dual variable, and any u gives a lower bound (Fenchel's inequality).
"""

import math
from typing import NamedTuple

from fastsgd._kernels.losses import LOG_LOSS, LOSSES, UNBOUNDED, logistic_terms, tweedie_terms
from fastsgd._simd.elementary import log
from fastsgd._simd.jit import inline
from fastsgd._simd.types import Real
from fastsgd._simd.vectors import clip, filled, maximum, minimum, rarely, sqrt, where

_TINY, _NEGLIGIBLE = 1e-300, 1e-9
_NEAR, _FAR = 0.1, 1000.0  # times a probability


class RowLoss(NamedTuple):
    """One loss in numbers. Those from `low` to `epsilon` are its `Conjugate`, if it has one."""

    code: int
    parameter: float
    is_piecewise: bool = False
    is_margin: bool = False  # the target -1 mirrors the range of slopes
    low: float = -UNBOUNDED
    high: float = UNBOUNDED
    gamma: float = 0.0
    epsilon: float = 0.0
    # What a target's distance from this range adds to a constant's loss is left out of its loss.
    # That moves no optimum, and keeps a wild target from drowning all other rows in rounding.
    floor: float = -math.inf
    ceiling: float = math.inf
    excess: float = 0.0  # if any, the most that a held-out row loses beyond the score `anchor`
    anchor: float = 0.0


class Smoothing(NamedTuple):
    """How Newton's method alters a loss. Only the last field is for smooth ones."""

    mu: float = 0.0  # how far its corners are rounded
    previous_mu: float = 0.0
    damping: float = 0.0  # each row gets this curvature, over its squared distance from a corner
    negligible: float = 0.0  # if any, rows whose slope is less or is vanishing are left out


def row_loss(code: int, parameter: float) -> RowLoss:
    loss = LOSSES[code]
    if loss.conjugate is None:
        return RowLoss(code, parameter)
    return RowLoss(code, parameter, True, loss.needs_classes, *loss.conjugate(parameter))


@inline
def _slope_range(loss: RowLoss, target: Real) -> tuple[Real, Real]:
    is_mirrored = target * (1.0 if loss.is_margin else 0.0) < 0.0
    return where(is_mirrored, -loss.high, loss.low), where(is_mirrored, -loss.low, loss.high)


@inline
def _tangent(loss: RowLoss, target: Real, score: Real, slope: Real) -> Real:
    """L(z, u) of a piecewise loss."""
    capped = clip(target, loss.floor, loss.ceiling)
    left_out = (slope - where(target > capped, loss.low, loss.high)) * (target - capped)
    linear = slope * (score - capped - 0.5 * loss.gamma * slope) - loss.epsilon * abs(slope)
    return linear - left_out


@inline
def proximal_slope(loss: RowLoss, target: Real, score: Real, centre: Real, mu: Real) -> Real:
    """The u that maximises L(z, u) - mu (u - centre)² / 2, for a piecewise loss."""
    low, high = _slope_range(loss, target)
    error = score - target + mu * centre
    excess = error - clip(error, -loss.epsilon, loss.epsilon)
    return clip(excess * (1.0 / (loss.gamma + mu + _TINY)), low, high)


@inline
def smoothed(loss: RowLoss, target: Real, score: Real, mu: float) -> tuple[Real, Real, Real]:
    """A piecewise loss with rounded corners (Nesterov, 2005): its value, its slope u, L(z, u)."""
    low, high = _slope_range(loss, target)
    centre = 0.5 * (low + high)
    slope = proximal_slope(loss, target, score, centre, mu)
    tangent = _tangent(loss, target, score, slope)
    return tangent - 0.5 * mu * (slope - centre) * (slope - centre), slope, tangent


@inline
def secant(
    loss: RowLoss, target: Real, score: Real, mu: float, slope: Real, dual: Real, damping: float
) -> Real:
    """The slope's change from the score where it equals `dual` to this one, over that distance.

    A row on a straight piece thus has curvature until its dual variable has left the corner too.
    This is the primal-dual Newton method of Hintermüller and Stadler (2006).
    """
    low, high = _slope_range(loss, target)
    dual, width = clip(dual, low, high), loss.gamma + mu
    error = score - target + 0.5 * mu * (low + high)
    edge = clip(where(dual != 0.0, dual * UNBOUNDED, error), -loss.epsilon, loss.epsilon)
    ratio = abs(slope - dual) / (abs(error - edge - width * dual) + _TINY)
    if damping:
        distance = abs(abs(error - width * slope) - loss.epsilon)
        ratio = maximum(ratio, damping / (distance * distance + _TINY))
    ratio = where(ratio * width > _NEGLIGIBLE, ratio, 0.0)
    inside = minimum(minimum(slope - low, high - slope), abs(error) - loss.epsilon + _TINY)
    return where(inside > 0.0, 1.0 / width, minimum(ratio, 1.0 / width))


@inline
def logarithmic_mean(value: Real, change: Real) -> Real:
    """About (b - a) / (log b - log a) for a = value and b = a + change. It is the slope of a secant
    of exp. Carlson's bound (1972) takes no logarithm, and stays positive as b reaches zero; it is
    far too high only for a row that is far on the wrong side. Small changes count as none, since
    near the optimum a tangent converges faster; nor does a rise up to twofold, or like rows would
    take turns at holding each other back."""
    other = maximum(value + change - clip(change, -_NEAR * value, value), 0.0)
    mean = (value + other + 4.0 * sqrt(value * other)) * (1 / 6)
    if rarely(other > _FAR * value):
        mean = where(other > _FAR * value, other / log(other / value), mean)
    return mean


@inline
def logistic_secant(slope: Real, curvature: Real, change: Real) -> Real:
    """`secant` for a dual variable that is a `change` from the slope. Where the loss
    flattens out, it makes one step of what Newton's method would take many for."""
    miss, hit = abs(slope), curvature / maximum(abs(slope), curvature)
    change = clip(where(slope > 0.0, change, -change), -miss, hit)
    miss, hit = logarithmic_mean(miss, change), logarithmic_mean(hit, -change)
    return miss * hit / (miss + hit)


@inline
def exact_terms(loss: RowLoss, target: Real, score: Real) -> tuple[Real, Real, Real]:
    """The value, slope and curvature. Piecewise losses leave the last to `secant`."""
    if loss.is_piecewise:
        zero = filled(score, 0.0)
        slope = proximal_slope(loss, target, score, zero, 0.0)
        return _tangent(loss, target, score, slope), slope, zero
    if loss.code == LOG_LOSS:
        return logistic_terms(target, score)
    return tweedie_terms(filled(score, loss.parameter), target, score)


@inline
def dual_terms(
    loss: RowLoss, target: Real, score: Real, terms: tuple[Real, Real, Real], dual: Real
) -> tuple[Real, Real]:
    """The nearest u that the loss allows, and at most L(z, u). `terms` are the exact ones."""
    if loss.is_piecewise:
        low, high = _slope_range(loss, target)
        dual = clip(dual, low, high)
        return dual, _tangent(loss, target, score, dual)
    if loss.code == LOG_LOSS:
        miss = clip(-target * dual, 0.0, 1.0)
        entropy = miss * log(miss + _TINY) + (1.0 - miss) * log(1.0 - miss + _TINY)
        return -target * miss, -target * miss * score - entropy
    # A Tweedie loss is a sum of two exponentials, and t log t - t + 1 <= (t - 1)² for each.
    (value, slope, curvature), power = terms, loss.parameter
    low = slope - curvature / max(2.0 - power, 0.0)
    dual = clip(dual, low, slope + curvature / (power - 1.0))
    return dual, value - (dual - slope) / (curvature + _TINY) * (dual - slope)
