"""Step sizes. Every schedule is rate / (steps so far + offset) ** power, and a rule that may then
fit the step to the row."""

from enum import IntEnum

from fastsgd._simd.elementary import exp, log
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import Floats, store
from fastsgd._simd.vectors import (
    COLUMNS_AT_ONCE,
    Real,
    anywhere,
    filled,
    minimum,
    negative,
    ramp,
    sqrt,
)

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
    return exp(negative(power) * log(age))


@inline
def fill_decays(decays: Floats, age: float, power: float, count: int) -> None:
    """Tabulate `count` decays, from this age on, off the critical path."""
    for position in range(0, count, COLUMNS_AT_ONCE):
        store(decays, position, decay(ramp() + (age + position), power))


@inline
def fit_to_row(rule: int, rate: Real, loss: Real, squared_norm: float) -> tuple[Real, Real, float]:
    """The rate for the penalty, the step size, and whether the row counts as a step."""
    if rule == Rule.pa1:
        if squared_norm == 0.0:
            return 0.0 * rate, 0.0 * rate, 0.0
        return rate, minimum(rate, loss / squared_norm), 1.0
    if rule == Rule.pa2:
        return rate, loss / (squared_norm + 0.5 / rate), 1.0
    return rate, rate, 1.0
