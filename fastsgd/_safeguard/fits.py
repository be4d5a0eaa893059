"""The rule for a finished fit: it is left alone, or replaced by the optimum."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd._data.statistics import target_moments
from fastsgd._data.table import Summable
from fastsgd._kernels.state import Status
from fastsgd._safeguard import held_out, screen
from fastsgd._safeguard import thresholds as limits
from fastsgd._safeguard.task import Candidate, Penalty, Task
from fastsgd._simd.loads import Floats
from fastsgd._solvers.objective import inner
from fastsgd._solvers.sgd import Run


class Choices(NamedTuple):
    """What the caller left to the library."""

    has_default_steps: bool
    has_default_alpha: bool = False


class Verdict(NamedTuple):
    thetas: Floats
    is_rescue: bool = True  # and not just the polish of an approximate run
    penalty: Penalty | None = None  # if not the objective's own


def hopeless_loss(table: Summable) -> float:
    """Far more than any regression loss charges for predicting zero."""
    _, _, mean, variance = target_moments(table)
    mean_square = variance + mean * mean
    return limits.HOPELESS_LOSS * (mean_square + math.sqrt(mean_square)) or math.inf


def needs_review(runs: Sequence[Run], choices: Choices) -> bool:
    """A stable run on a budget that the caller chose is the plain algorithm, whatever it gives."""
    return is_finished(runs, choices) or any(run.overshot or run.is_ruined() for run in runs)


def is_finished(runs: Sequence[Run], choices: Choices) -> bool:
    """Whether the library, not the caller, said that it was enough."""
    return choices.has_default_steps or any(
        run.status == Status.converged or run.is_approximate for run in runs
    )


def review(
    task: Task, runs: Sequence[Run], choices: Choices, validation: NDArray[np.bool_]
) -> Verdict | None:
    """None leaves the runs alone. Overflowing data raises FloatingPointError."""
    samples, verdict = screen.samples(task), None
    first, plain = next(samples), Candidate.of(runs, task, validation)
    if any(run.is_ruined() for run in runs):
        verdict = Verdict(task.optimum())
    elif runs[0].is_approximate:
        verdict = _polished(task, plain)
    elif task.has_classes and not is_finished(runs, choices) and _beats_constant(first, plain):
        return None  # a classifier's first steps always overshoot
    elif not screen.is_sound(task, chain([first], samples), plain, limits.CLEARED_SHORTFALL):
        verdict = _replacement(task, plain)

    if not (choices.has_default_alpha and _is_in_doubt(first.fitted_penalty(), verdict)):
        return verdict
    rival = Candidate(list(verdict.thetas), plain.examined) if verdict else plain
    penalty = task.fitted_penalty()
    fitted = task.under(penalty)
    limit = limits.RESCUED_SHORTFALL if verdict else limits.FITTED_PENALTY_GAIN
    if not screen.is_sound(fitted, screen.samples(fitted), rival, limit):
        best = fitted.optimum()
        if _falls_short(fitted, rival, best, limit) and held_out.predicts_better(
            fitted, best, task, rival, limits.RESCUED_SHORTFALL
        ):
            return Verdict(best, penalty=penalty)
    return verdict


def _is_in_doubt(fitted: Penalty, verdict: Verdict | None) -> bool:
    """On large columns the default is next to no penalty, which only lets the optimum overfit."""
    is_too_light = verdict is not None and 1 / limits.ODD_UNITS < fitted.heaviest < math.inf
    return 0 < fitted.lightest < limits.ODD_UNITS or is_too_light


def _beats_constant(task: Task, candidate: Candidate) -> bool:
    if task.changed(l1=0.0, l2=0.0).value(candidate.thetas) <= task.scale:
        return True
    constants = np.zeros_like(candidate.thetas)
    constants[:, -1] = [target_moments(each.table).mean for each in task.objectives]
    # A model with a higher loss is still the better if it is always right, or gives no odds.
    to_beat = task.visible(constants).clip(min=0.0 if task.ignores_size else 1 - 1e-9)
    return bool((task.visible(candidate.thetas) > to_beat).all())


def _falls_short(task: Task, candidate: Candidate, best: Floats, limit: float) -> bool:
    """By more than `limit`, and in a way that users would see."""
    if task.value(candidate.thetas) - task.value(best) <= limit * task.scale:
        return False
    if not task.ignores_size:
        return True
    gains = task.visible(best) - task.visible(candidate.thetas)
    return bool(gains.max() > limits.RESCUED_VISIBLE_GAIN)


def _replacement(task: Task, candidate: Candidate) -> Verdict | None:
    best = task.optimum()
    if not _falls_short(task, candidate, best, limits.RESCUED_SHORTFALL):
        return None
    # Smaller weights cannot be the more overfitted.
    is_safe = _squared_size(best) <= _squared_size(candidate.thetas)
    return (
        Verdict(best) if is_safe or held_out.predicts_better(task, best, task, candidate) else None
    )


def _squared_size(thetas: Sequence[Floats] | Floats) -> float:
    return sum(inner(theta[:-1], theta[:-1]) for theta in thetas)


def _polished(task: Task, candidate: Candidate) -> Verdict | None:
    if screen.room_to_spare(task, candidate, limits.POLISHED_SHORTFALL) is not None:
        return None
    best = task.optimum()
    return Verdict(best, _falls_short(task, candidate, best, limits.RESCUED_SHORTFALL))
