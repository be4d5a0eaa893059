"""Step sizes, and what the penalty does in a step.

Every schedule is rate / (steps so far + t0) ** power, and a rule that may then fit the step to the
row. The penalty is l2/2 · |w|² + l1 · |w|₁, on weights stored as w = scale · v.
"""

import math
from enum import IntEnum

from fastsgd._simd import vectors
from fastsgd._simd.elementary import exp, log, polynomial
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import store
from fastsgd._simd.runs import column_run, last, ramp
from fastsgd._simd.types import Floats, Real
from fastsgd._simd.vectors import COLUMNS_AT_ONCE, anywhere, filled, maximum, minimum, sqrt, where

DECAYS_AT_ONCE = 256


class Rule(IntEnum):
    plain = 0
    pa1 = 1
    pa2 = 2


@inline
def decay(age: Real, power: Real) -> Real:
    """age ** -power"""
    if not anywhere(power != 0.0):
        return filled(age, 1.0)
    if not anywhere(power != 1.0):
        return 1.0 / age
    if not anywhere(power != 0.25):
        return 1.0 / sqrt(sqrt(age))
    return exp(-power * log(age))


@inline
def fill_decays(decays: Floats, age: float, power: float, count: int) -> None:
    """Tabulate `count` decays, from this age on. Late in a run, a series is as exact."""
    is_late = age > 64 * DECAYS_AT_ONCE * max(abs(power), 1.0)
    middle, series = age + DECAYS_AT_ONCE / 2, _binomial_series(power)
    at_middle, per_age = 0.0, 1.0 / middle
    for at in vectors.rolled(-COLUMNS_AT_ONCE * is_late, count, COLUMNS_AT_ONCE):
        ages = ramp(column_run(0.0)) + (age + at)
        if is_late and at >= 0:
            store(decays, at, at_middle * polynomial((ages - middle) * per_age, series))
        else:
            exact = decay(filled(ages, middle) if is_late else ages, power)
            store(decays, max(at, 0), exact)
            at_middle = last(exact, 0.0)


@inline
def _binomial_series(power: float) -> tuple[float, ...]:
    """Of (1 + u) ** -power."""
    a = -power
    b = a * (-power - 1) * (1 / 2)
    c = b * (-power - 2) * (1 / 3)
    d = c * (-power - 3) * (1 / 4)
    e = d * (-power - 4) * (1 / 5)
    f = e * (-power - 5) * (1 / 6)
    return 1.0, a, b, c, d, e, f, f * (-power - 6) * (1 / 7)


@inline
def step_fraction(rule: int, rate: Real, loss: Real, squared_norm: float) -> Real:
    """A passive-aggressive step (Crammer and others, 2006), as a multiple of the rate."""
    is_capped = rule == Rule.pa1
    # The division does not wait for the loss.
    fraction = loss * (1.0 / (rate * squared_norm + (0.0 if is_capped else 0.5)))
    return where(fraction > 0.0, minimum(fraction, 1.0 if is_capped else math.inf), 0.0)


@inline
def shrink_factor(l2: Real, rate: Real) -> Real:
    """The L2 step multiplies every weight by this, so it only has to touch the scale."""
    return maximum(1.0 - l2 * rate, 1e-60)  # as good as zero, but one can divide by it


@inline
def truncate(stored: Real, received: Real, accrued: Real, inverse_scale: Real) -> Real:
    """The cumulative L1 step (Tsuruoka, Tsujii and Ananiadou, 2009): move a weight towards zero by
    what it still owes, never past zero.

    `accrued` is the total any weight could have been charged, `received` this one's signed total.
    """
    lowered = maximum(stored - (accrued + received) * inverse_scale, 0.0)
    raised = minimum(stored + (accrued - received) * inverse_scale, 0.0)
    return where(stored > 0.0, lowered, where(stored < 0.0, raised, stored))
