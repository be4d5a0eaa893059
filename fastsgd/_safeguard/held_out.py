"""Whether a model that fits the training rows better also predicts unseen rows better."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fastsgd._data.dataset import Dataset
from fastsgd._data.sums import ThetaList
from fastsgd._safeguard.task import Candidate, Task, spokesmen
from fastsgd._simd.loads import Floats

_FOLDS = 5
_OPTIMISM = 2.5  # times columns / spare rows; theory says 2 for least squares on tame rows
_DECISIVE_ERRORS, _DECISIVE_ROWS = 2.5, 100
_LARGEST_ROW_GAIN = 20.0  # in constant's losses: one far-out row must not decide


def predicts_better(
    task: Task, best: Floats, own: Task, candidate: Candidate, needed: float = 0.0
) -> bool:
    """Whether `best`, the optimum of `task`, beats a candidate that was fitted to `own`.

    It has to gain `needed`, as a share of the constant's loss, or else a standard error;
    against an unstable run, any gain will do.
    """
    unpenalised = task.changed(l1=0.0, l2=0.0)
    spare = unpenalised.value(candidate.thetas) - unpenalised.value(best) - needed * task.scale
    if not isinstance(task.data, Dataset):
        return not spare <= 0
    if spare > _chance_gain(task) * task.scale or not task.scale:
        return True
    # Stopping after steps of so much in all holds weights back about as this penalty does.
    stand_in = own.changed(l2=own.objectives[0].l2 + 1 / (candidate.travel + 1e-150))
    examined = (
        spokesmen(task, candidate.running_losses)
        if candidate.running_losses
        else candidate.examined
    )
    task, stand_in = task.only(examined), stand_in.only(examined)
    thetas = [candidate.thetas[number] for number in examined]
    gain, bar = -math.inf, needed * task.scale
    for gains in _cross_validate(task, stand_in, thetas, candidate.validation):
        gain, error = gains.mean(), gains.std() / math.sqrt(gains.size)
        bar = needed * task.scale or (0.0 if candidate.overshot else error)
        if gains.size >= _DECISIVE_ROWS and abs(gain - bar) > _DECISIVE_ERRORS * error:
            break
    return bool(gain > bar)


def _chance_gain(task: Task) -> float:
    """The most that fitting noise could gain."""
    targets = [objective.data.target_moments for objective in task.objectives]
    n_rows, n_columns = targets[0].effective_rows, task.data.n_columns
    if task.has_classes:  # a rare class has that many fewer
        n_rows *= sum(each.variance for each in targets) / len(targets)
    return _OPTIMISM * n_columns / (n_rows - n_columns) if n_rows > n_columns else math.inf


def _row_losses(task: Task, thetas: ThetaList) -> Floats:
    return np.sum(
        [o.row_losses(theta) for o, theta in zip(task.objectives, thetas, strict=True)], 0
    )


def _cross_validate(
    task: Task, rival: Task, thetas: Sequence[Floats], validation: NDArray[np.bool_]
) -> Iterator[Floats]:
    """After each fold, what the optimum of `task` has gained over `thetas` on each unseen row.

    `thetas` have not seen the `validation` rows, if there are any. On other rows, the optimum of
    `rival` stands in to tell how much worse they would do had they not seen them.
    """
    n_rows, losses = task.data.n_rows, _row_losses(task, thetas)
    folds = np.random.default_rng(0).permutation(n_rows) % _FOLDS
    if validation.size:
        folds[validation] = -1
    gains, largest = np.empty(0), _LARGEST_ROW_GAIN * task.scale
    for fold in np.unique(folds) if n_rows > 1 else ():
        seen, unseen = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        test, expected = task.subset(unseen), losses[unseen]
        if fold >= 0:
            stand_in = (train := rival.subset(seen)).optimum(is_rough=True)
            handicap = losses[seen].mean() - _row_losses(train, stand_in).mean()
            expected = _row_losses(test, stand_in) + handicap
        gained = expected - _row_losses(test, task.subset(seen).optimum(is_rough=True))
        gains = np.append(gains, gained.clip(-largest, largest))
        yield gains
