"""Whether a finished fit is left alone or replaced by the optimum."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastsgd._data import passes
from fastsgd._data.statistics import target_moments
from fastsgd._data.table import Summable
from fastsgd._data.targets import Floats
from fastsgd._kernels.losses import Loss
from fastsgd._kernels.state import Recipe, Status
from fastsgd._safeguard.held_out import Retrain, optimum_generalises
from fastsgd._safeguard.objective import Regression, Task
from fastsgd._safeguard.screen import SOUND, is_sound
from fastsgd._safeguard.solver import optimum
from fastsgd._solvers.sgd import Run

_HOPELESS = 1000.0
_ZERO_MODEL = np.zeros(1)


class Rescue(NamedTuple):
    thetas: Floats
    blew_up: bool


def typical_loss(table: Summable, recipe: Recipe, theta: Floats = _ZERO_MODEL) -> float:
    """The loss of `theta`, averaged by weight."""
    sums = table.total(
        passes.loss_sums, recipe.loss, recipe.epsilon, theta, threaded=theta.size > 1
    )
    return float(sums[passes.LOSS] / sums[passes.WEIGHT])


def hopeless_loss(table: Summable) -> float:
    """Far more than any regression loss charges for predicting zero."""
    _, mean, variance = target_moments(table)
    mean_square = variance + mean**2
    return _HOPELESS * (mean_square + np.sqrt(mean_square)) or np.inf


def all_below(values: Floats, largest: float) -> bool:
    """In size; NaN is not. The sum of squares usually settles it in one pass."""
    flat = values.ravel()
    return bool(math.sqrt(np.einsum("i,i", flat, flat)) < largest or np.abs(flat).max() < largest)


def is_ruined(run: Run, largest: float = np.inf) -> bool:
    """`largest` is the first number that the published type cannot hold."""
    failed = run.status in (Status.overflowed, Status.abandoned)
    return failed or not all_below(run.model.published, largest)


def needs_review(recipe: Recipe, runs: Sequence[Run], has_default_steps: bool) -> bool:
    """Whether the runs were unstable, or ended when the library, not the caller, said so."""
    if any(is_ruined(run) or run.is_approximate for run in runs):
        return True
    library_ended = has_default_steps or any(run.status == Status.converged for run in runs)
    if library_ended and runs[0].validation_scores is None:
        return True
    # Long steps are how these two losses are normally run, and they cannot feed on themselves.
    can_run_away = recipe.loss not in (Loss.hinge, Loss.perceptron)
    return (library_ended or can_run_away) and any(run.overshot for run in runs)


def review(task: Task, runs: Sequence[Run], retrain: Retrain) -> Rescue | None:
    """The rescue that finite runs need, if any. Overflowing data raises FloatingPointError."""
    plain = np.array([run.model.published for run in runs])
    overshot = any(run.overshot for run in runs)
    # The running loss ignores weights, and says little of a model that one row can still upset.
    is_telling = not (runs[0].overshoots_still or task.objectives[0].table.examples.weights.size)
    if is_sound(task, plain, runs[0].losses[-1] if is_telling else None):
        return None
    best, plain_error = optimum(task), task.error(plain)
    if plain_error - task.error(best) <= SOUND or task.objectives[0].constant.value == 0:
        return None
    is_worthless = overshot and isinstance(task, Regression) and not plain_error <= 1.0
    if is_worthless or optimum_generalises(task, plain, retrain, needs_proof=not overshot):
        return Rescue(best, blew_up=overshot)
    return None
