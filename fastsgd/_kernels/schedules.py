"""Step sizes. Every schedule is rate / (steps so far + offset) ** power, and a rule that may then
fit the step to the row."""

from enum import IntEnum
from typing import Any

from fastsgd._simd.elementary import exp, log
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import store
from fastsgd._simd.vectors import COLUMNS_AT_ONCE, Real, anywhere, filled, minimum, negative, sqrt

DECAYS_AT_ONCE = 256


class Rule(IntEnum):
    plain = 0
    pa1 = 1
    pa2 = 2
    capped = 3


@inline
def decay(age: Real, power: Real) -> Real:
    """age ** -power"""
    if not anywhere(power != 0.0):
        return filled(age, 1.0)
    if not anywhere(power != 1.0):
        return 1.0 / age
    if not anywhere(power != 0.25):
        return 1.0 / sqrt(sqrt(age))
    return exp(negative(power) * log(age))


@inline
def fill_decays(decays: Any, ages: Real, power: float, count: int) -> None:
    """Tabulate `count` decays, from a vector of the first few ages, off the critical path."""
    for position in range(0, count, COLUMNS_AT_ONCE):
        store(decays, position, decay(ages + position, power))


@inline
def fit_to_row(
    rule: int, rate: Real, cap: Real, loss: Real, weight: Real, squared_norm: float
) -> Real:
    """The step size under the rules that look at the row."""
    if rule == Rule.pa1:
        return minimum(rate, loss / squared_norm)
    if rule == Rule.pa2:
        return loss / (squared_norm + 0.5 / rate)
    return minimum(rate, cap / (weight * (squared_norm + 1.0)))
