"""The rule for a finished fit: it is left alone, or replaced by the optimum."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import cast

import numpy as np
from numpy.typing import NDArray

from fastsgd._data.dataset import Dataset, Summable
from fastsgd._data.sums import ThetaList, inner
from fastsgd._kernels.losses import LOSSES
from fastsgd._kernels.state import Models, Recipe, Status
from fastsgd._safeguard import held_out, notices, screen
from fastsgd._safeguard import thresholds as limits
from fastsgd._safeguard.offset import review_offset
from fastsgd._safeguard.task import Candidate, Penalty, Task, Verdict
from fastsgd._safeguard.thresholds import Choices
from fastsgd._simd.loads import Floats
from fastsgd._solvers.learner import NONE_HELD_OUT
from fastsgd._solvers.models import Thetas, assign, can_hold
from fastsgd._solvers.training import Run
from fastsgd._threads import BLOCK_ENTRIES


def hopeless_loss(data: Summable) -> float:
    """Far more than any regression loss charges for predicting zero."""
    _, _, mean, variance = data.target_moments
    mean_square = variance + mean * mean
    return limits.HOPELESS_LOSS * (mean_square + math.sqrt(mean_square)) or math.inf


def guard(
    data: Summable,
    recipe: Recipe,
    models: Models,
    runs: Sequence[Run],
    choices: Choices,
    validation: NDArray[np.bool_] = NONE_HELD_OUT,
) -> list[int]:
    """Replace, with one warning, the models that need it. Returns their numbers."""
    rescued, remedy = list[int](), notices.REFITTED
    for roles in data.groups:
        numbers = [role.model for role in roles]
        own = runs[numbers[0] : numbers[-1] + 1]
        is_finished = _is_finished(own, choices)
        # A stable run on a budget that the caller chose is the plain algorithm, whatever it gives.
        if not (is_finished or any([run.overshot or run.is_ruined for run in own])):
            continue
        thetas: ThetaList = Thetas(models, numbers, data.columns)
        thetas = [*thetas] if len(roles) * data.n_columns < BLOCK_ENTRIES / 4 else thetas
        try:
            if recipe.intercept_cost:
                verdict = review_offset(cast(Dataset, data), recipe, thetas[0], own[0], is_finished)
            else:
                task = Task.of(data, roles, recipe, thetas)
                verdict = _review(task, Candidate.of(thetas, own, task, validation), own, choices)
            if verdict and not can_hold(models, verdict.thetas):
                raise FloatingPointError
        except FloatingPointError:
            raise notices.overflow_error(own) from None
        if verdict:
            for model, theta in zip(numbers, verdict.thetas, strict=True):
                assign(models, model, data.columns, theta)
            rescued += numbers * verdict.is_rescue
            remedy = notices.repenalised(verdict.penalty) if verdict.penalty else remedy
    if rescued:
        blew_up = any(runs[model].overshot or runs[model].is_ruined for model in rescued)
        remedy = notices.OFFSET if recipe.intercept_cost else remedy
        notices.warn_of_rescue(
            data, blew_up, remedy, choices.has_auto and remedy == notices.REFITTED
        )
    return rescued


def _is_finished(runs: Sequence[Run], choices: Choices) -> bool:
    """Whether the library, not the caller, said that it was enough."""
    return choices.has_default_steps or any(
        run.status == Status.converged or run.is_approximate for run in runs
    )


def _review(task: Task, plain: Candidate, runs: Sequence[Run], choices: Choices) -> Verdict | None:
    """None leaves the runs alone. Overflowing data raises FloatingPointError."""
    samples, verdict = screen.samples(task), None
    first = next(samples)
    # A classifier's first steps always overshoot, and under a log link no step is sure not to.
    is_excusable = task.has_classes or LOSSES[task.objectives[0].loss].has_log_link
    if any(run.is_ruined for run in runs):
        verdict = Verdict(task.optimum())
    elif runs[0].is_approximate:
        verdict = _polished(task, plain)
    elif runs[0].is_optimal:
        pass
    elif is_excusable and not _is_finished(runs, choices) and _beats_constant(first, plain):
        return None
    elif not screen.is_sound(task, chain([first], samples), plain, limits.CLEARED_SHORTFALL):
        verdict = _replacement(task, plain)

    if not (choices.has_default_alpha and _is_in_doubt(first.fitted_penalty(), verdict)):
        return verdict
    rival = (
        Candidate(verdict.thetas, plain.examined, running_losses=plain.running_losses)
        if verdict
        else plain
    )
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
    if not task.has_classes:
        return False
    constants = np.zeros((len(task.objectives), task.data.n_columns + 1))
    constants[:, -1] = [each.data.target_moments.mean for each in task.objectives]
    # A model with a higher loss is still the better if it is always right, or gives no odds.
    to_beat = task.visible(constants).clip(min=(0.0 if task.ignores_size else 1 - 1e-9, 0.0))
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


def _squared_size(thetas: ThetaList) -> float:
    return sum(inner(theta[:-1], theta[:-1]) for theta in thetas)


def _polished(task: Task, candidate: Candidate) -> Verdict | None:
    if screen.room_to_spare(task, candidate, limits.POLISHED_SHORTFALL) is not None:
        return None
    best = task.optimum()
    return Verdict(best, _falls_short(task, candidate, best, limits.RESCUED_SHORTFALL))
