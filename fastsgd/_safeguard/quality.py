"""Whether a model that fits the training rows better is better to use: on unseen rows and, for a
classifier without probabilities, in its accuracy and in how it ranks the rows."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd._data import sums
from fastsgd._data.dataset import Dataset, Summable
from fastsgd._data.sums import ThetaList
from fastsgd._kernels.batch.scans import Selection
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.losses import LOSSES
from fastsgd._simd.types import Floats
from fastsgd._solvers.models import NONE_HELD_OUT
from fastsgd._solvers.optimum import ROUGH, Problem

_FOLDS = 5
_SIDES: Any = "left", "right"
_OPTIMISM = 2.5  # times columns / spare rows; theory says 2 for least squares on tame rows
_DECISIVE_ERRORS, _DECISIVE_ROWS = 2.5, 100
_LARGEST_ROW_GAIN = 20.0  # in constant's losses: one far-out row must not decide


class Candidate(NamedTuple):
    """The models that are being judged, one for each objective, and what is known of them."""

    thetas: ThetaList
    step_sum: float = math.inf  # the sum of their step sizes
    overshot: bool = False
    validation: NDArray[np.bool_] = NONE_HELD_OUT  # rows that they have not seen


def predicts_better(
    problem: Problem, best: ThetaList, own: Problem, candidate: Candidate, needed: float = 0.0
) -> bool:
    """Whether `best`, the optimum of `problem`, beats a candidate that was fitted to `own`.

    It has to gain `needed`, or else a standard error; against an unstable run, any gain will do.
    """
    unpenalised = problem.changed(l1=0.0, l2=0.0)
    spare = unpenalised.value(candidate.thetas) - unpenalised.value(best) - needed
    if not isinstance(problem.data, Dataset):
        return not spare <= 0
    if spare > _chance_gain(problem) * problem.scale or not problem.scale:
        return True
    # Stopping after steps of so much in all holds weights back about as this penalty does.
    stand_in = own.changed(l2=own.objectives[0].l2 + 1 / (candidate.step_sum + 1e-150))
    gain, bar = -math.inf, needed
    slack = min(ROUGH, needed / problem.scale / 10 or ROUGH)
    for gains in _cross_validate(problem, stand_in, candidate, slack):
        gain, error = gains.mean(), gains.std() / math.sqrt(gains.size)
        bar = needed or (0.0 if candidate.overshot else error)
        if gains.size >= _DECISIVE_ROWS and abs(gain - bar) > _DECISIVE_ERRORS * error:
            break
    return bool(gain > bar)


def _chance_gain(problem: Problem) -> float:
    """The most that fitting noise could gain."""
    objectives, n_columns = problem.objectives, problem.data.n_columns
    n_rows = objectives[0].data.target_moments.effective_rows
    if problem.data.classes is not None:  # a rare class has that many fewer
        n_rows *= sum(each.target_variance for each in objectives) / len(objectives)
    return _OPTIMISM * n_columns / (n_rows - n_columns) if n_rows > n_columns else math.inf


def _row_losses(problem: Problem, thetas: ThetaList) -> Floats:
    pairs = zip(problem.objectives, thetas, strict=True)
    return np.sum([objective.row_losses(theta) for objective, theta in pairs], axis=0)


def _cross_validate(
    problem: Problem, rival: Problem, candidate: Candidate, slack: float
) -> Iterator[Floats]:
    """After each fold, what the optimum of `problem` has gained on each unseen row.

    The candidate has not seen its validation rows, if there are any. On other rows, the optimum of
    `rival` stands in to tell how much worse it would do had it not seen them.
    """
    data, validation = problem.data, candidate.validation
    assert isinstance(data, Dataset)
    n_rows, losses = data.n_rows, _row_losses(problem, candidate.thetas)
    folds = np.random.default_rng(0).permutation(n_rows) % _FOLDS
    if validation.size:
        folds[validation] = -1
    gains, largest = np.empty(0), _LARGEST_ROW_GAIN * problem.scale
    for fold in np.unique(folds) if n_rows > 1 else ():
        seen, unseen = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        rows, test, expected = data.subset(seen), problem.on(data.subset(unseen)), losses[unseen]
        if fold >= 0:
            stand_in = (train := rival.on(rows)).solve(slack=slack).thetas
            handicap = losses[seen].mean() - _row_losses(train, stand_in).mean()
            expected = _row_losses(test, stand_in) + handicap
        gained = expected - _row_losses(test, problem.on(rows).solve(slack=slack).thetas)
        gains = np.append(gains, gained.clip(-largest, largest))
        yield gains


def is_rank_only(problem: Problem) -> bool:
    """Whether users see only the classes' order, to which inflated weights do no harm."""
    has_probabilities = LOSSES[problem.objectives[0].loss.code].has_probabilities
    return problem.data.classes is not None and not has_probabilities


def accuracy_and_gini(data: Summable, thetas: ThetaList) -> Floats:
    """Accuracy and mean Gini. Rows are ranked only against others of their block."""
    (right, *leads), (weight, *pairs) = data.total(_counts, thetas, data.class_weights).tolist()
    ginis = [lead / count for lead, count in zip(leads, pairs, strict=True) if count] or [0.0]
    return np.array((right / weight if weight else 0.0, sum(ginis) / len(ginis)))


def _counts(
    examples: Examples, selection: Selection, thetas: ThetaList, class_weights: Floats
) -> Floats:
    """Two lines: the weight of correct rows and each model's lead in pairs, over their totals."""
    scores = sums.predictions(examples.rows, selection, thetas)
    classes, weights = sums.targets_and_weights(examples, selection)
    weights *= class_weights[examples.role.first, classes.astype(np.intp)]
    predicted = scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > 0
    pairs = [(weights[predicted == classes].sum(), weights.sum())]
    for positive, own in enumerate(scores.T.copy(), scores.shape[1] == 1):
        ranking, is_positive = own.argsort(), classes == positive
        others = np.append(0.0, np.where(is_positive, 0.0, weights)[ranking].cumsum())
        ranked, chosen = own[ranking], ranking[is_positive[ranking]]
        below, up_to = (others[ranked.searchsorted(own[chosen], side)] for side in _SIDES)
        lead = sums.inner(weights[chosen], below + up_to - others[-1])
        pairs.append((lead, weights[chosen].sum() * others[-1]))
    return np.array(pairs).T
