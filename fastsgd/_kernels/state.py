"""What the per-sample loop is told, and what it remembers between calls."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd._kernels.losses import SQUARED_ERROR
from fastsgd._kernels.schedules import DECAYS_AT_ONCE, Rule
from fastsgd._simd.vectors import COLUMNS_AT_ONCE

LANES = 16
"""How many models share a pass over X."""


class Recipe(NamedTuple):
    """One model's settings. Models that share a pass have the same `loss` and `rule`."""

    loss: int = SQUARED_ERROR
    epsilon: float = 0.0
    l1: float = 0.0
    l2: float = 0.0
    rule: int = Rule.plain.value
    rate: float = 0.01
    offset: float = 1.0
    power: float = 0.0
    step_cap: float = math.inf  # under Rule.capped, the most that step size x reach may be
    intercept_rate: float = 1.0  # relative to the weights'; zero keeps the intercept fixed
    intercept_cost: float = 0.0  # the objective gains this times the intercept
    slope_limit: float = math.inf
    average_from: float = math.inf  # steps taken before the first iterate that is averaged
    max_epochs: float = 1
    tol: float = -math.inf
    patience: float = math.inf  # epochs without improvement that end the run, or cut its rate
    adaptive: bool = False
    hopeless_loss: float = math.inf
    survives_overflow: bool = False


class Status(IntEnum):
    running = 0
    converged = 1
    out_of_epochs = 2
    overflowed = 3
    abandoned = 4


class Weights(NamedTuple):
    """Flat arrays, each model's value for a column side by side. None compiles a feature out."""

    stored: NDArray[np.float64]  # the weights are scale * stored
    l1_received: NDArray[np.float64] | None
    history: NDArray[np.float64] | None  # the iterates add up to history + mass * stored


START_FIELDS = ("steps", "intercept", "intercept_history", "averaged", "scale", "best")
_PER_MODEL = (
    *Recipe._fields,
    *START_FIELDS,
    *("mass", "l1_accrued", "squared_norm", "absolute_norm"),
    *(
        "loss_sum",
        "penalty_sum",
        "objective",
        "zero_if_finite",
        "stalls",
        "hopeless_epochs",
        "status",
    ),
    "overshoot",  # the largest step size x reach
)
_SHARED = [
    ("decays", "f8", (DECAYS_AT_ONCE,)),
    ("ramp", "f8", (COLUMNS_AT_ONCE,)),  # 0, 1, 2, ...
    ("reach", "f8"),  # the largest weight x squared norm of a row
    ("input_check", "f8"),  # finite if every row seen was
    ("rows_counted", "f8"),
    ("position", "i8"),
    ("epoch", "i8"),
]
STATE_DTYPES = {
    lanes: np.dtype([(name, "f8", (lanes,)) for name in _PER_MODEL] + _SHARED)
    for lanes in (1, LANES)
}
