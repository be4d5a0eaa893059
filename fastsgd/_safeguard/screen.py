"""Clearing a sound fit cheaply: a few steps towards the optimum, on a sample of the rows."""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import chain, repeat

import numpy as np

from fastsgd._data.dataset import Dataset
from fastsgd._kernels.losses import LOSSES
from fastsgd._safeguard.task import Candidate, Task
from fastsgd._safeguard.thresholds import CLEARED_VISIBLE_GAIN
from fastsgd._simd.loads import Floats
from fastsgd._solvers.objective import Objective
from fastsgd._solvers.optimum import Progress, Search

# A sample's optimum overfits by about columns / rows, which has to stay well under the limit.
_ROWS_PER_COLUMN, _FEWEST_ROWS, _GROWTH = 40, 2048, 6
_ROUNDING = 0.25
_MOST_STEPS = 30
_PERFECT_LOSS = 0.2  # of the constant's
# An objective with this share of penalty rests on a few rows, whose curvature tells nothing.
_MOSTLY_PENALTY = 0.95
_MARGIN = 2.5  # for losses that are only roughly quadratic
_PASSES_PER_EPOCH = 0.5  # what a Hessian may cost, for each epoch of the plain run


def samples(task: Task) -> Iterator[Task]:
    """Ever larger samples, ending with all rows. Each takes one row from each of its strata."""
    data = task.data
    size = float(max(_FEWEST_ROWS, _ROWS_PER_COLUMN * data.n_columns))
    if task.has_classes and 2 * size <= data.n_rows:  # enough of the rare class
        variances = [each.data.target_moments.variance for each in task.objectives]
        size /= max(sum(variances) / len(variances), 1e-9)
    while isinstance(data, Dataset) and 2 * size <= data.n_rows:
        sample = task.subset(data.sample(size).row_numbers)
        if sample.data.moments.weight:
            yield sample
        size *= _GROWTH
    yield task


def _gains(objective: Objective, descent: Iterator[Progress]) -> Iterator[tuple[float, float]]:
    """The gain so far, and an estimate from above of the whole gain."""
    first = next(descent)
    sure = first.value - objective.constant.value if objective.fixed_intercept is None else -np.inf
    is_exact = LOSSES[objective.loss].is_quadratic and not objective.l1
    has_classes = LOSSES[objective.loss].needs_classes
    for progress in chain([first], descent):
        gain = first.value - progress.value
        margin = _MARGIN if progress.knows_hessian and not is_exact else 1.0
        left = min(progress.value, margin * progress.expected_gain)
        if has_classes and objective.penalty(progress.theta) > _MOSTLY_PENALTY * progress.value:
            left = progress.value
        yield max(gain, sure), max(gain + left, sure)
    yield from repeat((gain, gain))


def _rounding(objective: Objective, theta: Floats) -> float:
    """Wider than the model's own errors, it would hide what is left to gain."""
    loss = LOSSES[objective.loss]
    if loss.needs_classes or not loss.has_corner:
        return _ROUNDING
    return _ROUNDING * min(max(0.05, objective.mean_loss(theta) / objective.constant.value), 1.0)


def room_to_spare(task: Task, candidate: Candidate, limit: float) -> float | None:
    """How far below a shortfall of `limit` the examined models seem to be; None if they are not."""
    columns, patience = task.data.moments, candidate.epochs * _PASSES_PER_EPOCH
    descents, allowed = [], 0.0
    for number in candidate.examined:
        objective, theta = task.objectives[number], candidate.thetas[number]
        descent = Search(objective, columns, patience).descend(theta, _rounding(objective, theta))
        descents.append(_gains(objective, descent))
        allowed += limit * objective.constant.value
    for _ in range(_MOST_STEPS):
        gain, bound = map(sum, zip(*map(next, descents), strict=True))
        if not gain <= allowed < bound:
            break
    return allowed - bound if bound <= allowed else None


def _is_near_optimum(task: Task, sample: Task, candidate: Candidate, limit: float) -> bool:
    room = room_to_spare(sample, candidate, limit)
    if room is None or sample is task:
        return room is not None

    def loss_on(rows: Task) -> float:
        return sum(rows.objectives[k].mean_loss(candidate.thetas[k]) for k in candidate.examined)

    # Loss that the sample lacks, on rare rows, is presumed to be avoidable.
    allowed = loss_on(sample) + room
    is_telling, running = candidate.are_losses_telling, candidate.running_losses
    is_matched = is_telling and sum(running[k] for k in candidate.examined) <= allowed
    return is_matched or loss_on(task) <= allowed


def _is_cleared(task: Task, sample: Task, candidate: Candidate, limit: float) -> bool:
    """The checks come in the order of their cost."""
    if not task.ignores_size:
        return _is_near_optimum(task, sample, candidate, limit)
    near_optimum = cache(partial(_is_near_optimum, task, sample, candidate, limit))
    seems_perfect = 0 < sum(candidate.running_losses) < _PERFECT_LOSS * task.scale
    if len(candidate.examined) < len(task.objectives) and not seems_perfect and near_optimum():
        return True
    scores = sample.visible(candidate.thetas)
    if scores.min() >= 1 - CLEARED_VISIBLE_GAIN or (task.is_wide and near_optimum()):
        return True
    improved = [*candidate.thetas]
    for number, best in zip(
        candidate.examined, sample.only(candidate.examined).optimum(is_rough=True), strict=True
    ):
        improved[number] = best
    gains = (sample.visible(improved) - scores) * len(improved) / len(candidate.examined)
    return gains.max() <= CLEARED_VISIBLE_GAIN or near_optimum()


def is_sound(task: Task, samples: Iterable[Task], candidate: Candidate, limit: float) -> bool:
    return any(_is_cleared(task, sample, candidate, limit) for sample in samples)
