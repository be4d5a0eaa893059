"""The rule for a finished fit: a bound clears it, or a better model replaces it."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from fastsgd._data.dataset import Dataset, Summable
from fastsgd._data.sums import ThetaList, inner, predictions, quantile, targets_and_weights
from fastsgd._kernels.examples import Role
from fastsgd._kernels.losses import HINGE, LOSSES, SQUARED_HINGE
from fastsgd._kernels.models import Status
from fastsgd._safeguard import notices
from fastsgd._safeguard import thresholds as limits
from fastsgd._safeguard.quality import Candidate, accuracy_and_gini, is_rank_only, predicts_better
from fastsgd._solvers.held_out import HeldOut
from fastsgd._solvers.models import Result, Run, assign, thetas_of
from fastsgd._solvers.objective import Objective
from fastsgd._solvers.optimum import ROUGH, Problem, Solution
from fastsgd._solvers.path import WIDEST_TO_STANDARDISE, choose, standardised
from fastsgd._threads import map_threads


def hopeless_loss(data: Summable) -> float:
    """More than any loss charges for predicting zero."""
    _, _, mean, variance = data.target_moments
    mean_square = variance + mean * mean
    return mean_square + math.sqrt(mean_square) or math.inf


def guard(result: Result, choices: limits.Choices) -> None:
    """Replace, with one warning, the models that need it. Their runs then say so."""
    data, _, _, runs, plan = result
    n_jobs = plan.n_jobs if data.is_worth_threads else 1
    [*map_threads(partial(_guard_group, result, choices, n_jobs), data.groups, n_jobs)]
    if rescued := [run for run in runs if run.is_rescued]:
        blew_up = any(run.overshot or run.is_ruined for run in rescued)
        remedy = notices.REPENALISED if any([run.alpha for run in rescued]) else notices.REFITTED
        has_auto = choices.has_auto and remedy == notices.REFITTED
        notices.warn_of_rescue(data, blew_up, remedy, has_auto)


def _guard_group(result: Result, choices: limits.Choices, n_jobs: Any, roles: list[Role]) -> None:
    data, settings, models, runs, _ = result
    own = runs[roles[0].model : roles[-1].model + 1]
    # A stable run on a budget that the caller chose is the plain algorithm, whatever it gives.
    if not (is_finished(own, choices) or any([run.overshot or run.is_ruined for run in own])):
        return
    thetas: ThetaList = [] if own[0].certificate else thetas_of(models, roles, data.columns)
    plain = Candidate(thetas, own[0].step_sum, any([run.overshot for run in own]))
    try:
        solved = [each.objective for each in Solution.of(own).certificates]
        problem = Problem(data.of_target(roles[0].first), solved)
        problem = problem if solved else Problem.of(data, roles, settings, models)
        best, alpha = _review(problem._replace(n_jobs=n_jobs), plain, own, choices)
        if best and (alpha is not None or not solved):
            for (k, *_), proof in zip(roles, best.certificates, strict=False):
                assign(models, k, data.columns, proof.checked(models.coefs.dtype))
                runs[k] = runs[k]._replace(certificate=proof, is_rescued=True, alpha=alpha)
    except FloatingPointError:
        raise notices.overflow_error(own) from None


def is_finished(runs: Sequence[Run], choices: limits.Choices) -> bool:
    """Whether the library, not the caller, said that it was enough."""
    return choices.has_default_steps or any(run.status == Status.converged for run in runs)


def _review(
    problem: Problem, plain: Candidate, runs: Sequence[Run], choices: limits.Choices
) -> tuple[Solution | None, float | None]:
    """The optimum, unless plain runs stand, and any alpha that was chosen for it.
    Overflowing data raises FloatingPointError."""
    own = problem.objectives[0]
    # A classifier's first steps always overshoot, and under a log link no step is sure not to.
    is_excusable = LOSSES[own.loss.code].has_log_link or problem.data.classes is not None
    if is_rank_only(problem) and not (own.l1 or own.l2 or runs[0].certificate):
        problem = _at_unit_size(problem.changed(l2=1.0))  # without one there is no early bound
    smooth = problem if runs[0].certificate else _smooth(problem)
    if runs[0].certificate:
        best: Solution | None = Solution.of(runs)
    elif any([run.is_ruined for run in runs]):
        best = _optimum(smooth)
    elif is_excusable and not is_finished(runs, choices) and _beats_constant(problem, plain):
        return None, None
    else:
        best = _replacement(problem, smooth, plain)
    is_free = choices.has_default_alpha and problem.scale
    return (is_free and _with_chosen_penalty(smooth, plain, best)) or (best, None)


def _smooth(problem: Problem) -> Problem:
    """The squared hinge ranks rows as well as the hinge, in fewer steps of Newton's method."""
    if problem.objectives[0].loss.code != HINGE or not problem.is_narrow:
        return problem
    return problem._replace(objectives=[o.under(SQUARED_HINGE) for o in problem.objectives])


def _optimum(problem: Problem, start: ThetaList | Solution | None = None) -> Solution:
    return problem.solve(start, slack=ROUGH * is_rank_only(problem))


def _better_model(
    problem: Problem, thetas: ThetaList, limit: float, final: Problem | None, value: float = 0.0
) -> Solution | None:
    """The optimum of `final`, or else a rough one. None if the models are at most `limit` short,
    or users would see no difference. A sample usually shows that. Their `value` may be known."""
    sample, is_ranked, allowed = problem.sample(), is_rank_only(problem), limit * problem.scale
    slack, needed, best = (1 - limits.CONVICTED) * limit, limits.CONVICTED * allowed, None
    own: Any = cache(lambda data: accuracy_and_gini(data, thetas))

    def is_unseen(rows: Problem, new: Solution) -> bool:
        gains = accuracy_and_gini(rows.data, new.thetas) - own(rows.data) if is_ranked else [1.0]
        return max(gains) <= limits.RANKING_GAIN

    glance = sample.data.sample(limits.GLANCED_ROWS)  # its accuracy may spare ranking all rows
    if is_ranked and own(glance)[0] >= 1 - limit and own(sample.data).min() >= 1 - limit:
        return None
    value, is_quick = value or problem.value(thetas), sample is problem and problem.is_narrow
    if value - problem.objectives[0].least <= (needed if is_ranked else allowed):
        return None  # not even a perfect model would gain enough
    # A constant can be optimal, and yet it ranks nothing. There the objective clears no one.
    if is_ranked and final and value >= problem.scale:
        problem, sample, needed = final, final.sample(), -math.inf
    if value <= problem.scale + allowed * (not is_ranked) or (is_ranked and not is_quick):
        best = sample.solve(thetas, slack=slack)
        # Loss that the sample lacks, on rare rows, counts against the models. The objective says
        # little of how a rare class is ranked.
        gap = max(value, value if sample is problem else sample.value(thetas)) - best.bound
        if gap <= (needed if is_ranked else allowed) or is_unseen(sample, best):
            return None
    if final:
        best = _optimum(final, best if final is problem else None)
    elif not best or sample is not problem:
        best = problem.solve(best, slack=slack)
    is_own = final is problem or not final
    if (is_own and value - best.value <= needed) or is_unseen(problem, best):
        return None
    # Under the models' own loss, something has to be better by as much.
    is_short = is_own or value - problem.value(best.thetas) > needed
    return best if is_short or value - _optimum(problem).value > needed else None


def _replacement(problem: Problem, smooth: Problem, plain: Candidate) -> Solution | None:
    own, limit = problem.objectives[0], limits.SHORTFALL
    if not (own.l1 or own.l2 or problem.is_narrow) and problem.optimism > 1:
        # This optimum mostly fits noise, and is slow to find. As good as the default one will do.
        usual, loss = _at_unit_size(problem.changed(l2=1.0)), problem.value(plain.thetas)
        if not _better_model(usual, plain.thetas, limit, None, loss):
            return None
    if not (best := _better_model(problem, plain.thetas, limit, smooth)):
        return None
    # Smaller weights cannot be the more overfitted.
    new, old = (sum(inner(t[:-1], t[:-1]) for t in each.thetas) for each in (best, plain))
    return best if new <= old or predicts_better(smooth, best.thetas, plain) else None


def _with_chosen_penalty(
    problem: Problem, plain: Candidate, optimum: Solution | None
) -> tuple[Solution, float] | None:
    """The rule for the default penalty: it must neither flatten a model nor let it overfit."""
    rival = optimum.thetas if optimum else plain.thetas
    freer, limit = _freer_model(problem, rival, optimum) or ((), limits.OVERFITTED)
    may_overfit = optimum and problem.is_narrow and not is_rank_only(problem)
    if not (freer or (may_overfit and problem.optimism > limits.FEW_ROWS)):
        return None
    held_out = HeldOut(problem, limit / 20)
    # Leaving a row out is foreseen well only across a corner that is still widely rounded.
    start = optimum if optimum and not optimum.certificates[0].mu else rival
    own = held_out.loss(problem, start=start) if optimum else plain.unseen_loss(problem, held_out)
    seen = min([problem.mean_loss(each) for each in (rival, freer) if len(each)])
    if own - seen <= (limits.CONVICTED if freer else 1.0) * limit * problem.scale:
        return None  # not even on the rows that they have seen is there so much to gain
    alpha, loss, chosen, start = choose(problem, held_out)
    needed = limits.CONVICTED * (_tolerated(problem, bool(optimum), loss) if freer else limit)
    return (_optimum(chosen, start), alpha) if own - loss > needed * problem.scale else None


def _freer_model(
    problem: Problem, rival: ThetaList, optimum: Solution | None
) -> tuple[ThetaList, float] | None:
    """The model under the same alpha on data of unit size, if the `rival` falls short of it; and
    how far that may be."""
    usual = _at_unit_size(problem if optimum else problem.sample())
    if not _has_odd_units(problem.objectives[0], usual.objectives[0], bool(optimum)):
        return None
    usual = usual if optimum else _at_unit_size(problem)
    known, tolerated = usual.begun(optimum), partial(_tolerated, usual, bool(optimum))
    value = known.value if optimum else usual.value(rival)
    if value - known.bound <= tolerated(known.bound) * problem.scale:
        return None
    if not (best := _better_model(usual, rival, tolerated(value), None, value)):
        return None
    is_short = value - best.value > limits.CONVICTED * tolerated(best.value) * problem.scale
    return (best.thetas, tolerated(best.value)) if is_short else None


def _at_unit_size(problem: Problem) -> Problem:
    """The default penalty is made for standardised columns, and for long rows of unit length."""
    variance, total = problem.data.moments.variance, problem.data.moments.variance.sum()
    if variance.size > WIDEST_TO_STANDARDISE or variance.max() < min(limits.EVEN_SHARE * total, 1):
        return standardised(problem, math.sqrt(total) or 1.0, limits.DEFAULT_ALPHA)
    alpha = limits.REGRESSION_ALPHA if problem.data.classes is None else limits.DEFAULT_ALPHA
    return standardised(problem, np.sqrt(np.where(variance, variance, 1.0)), alpha)


def _has_odd_units(own: Objective, usual: Objective, is_optimum: bool) -> bool:
    """An optimum is cheap to check, though on long rows only against a lighter penalty."""
    unit, is_by_column = np.min(usual.units), np.ndim(usual.units)
    weight = np.fmin(usual.l1 * unit / own.l1, usual.l2 * unit * unit / own.l2)
    return 0 < weight < (limits.ODD_UNITS if not is_optimum else math.inf if is_by_column else 1.0)


def _tolerated(fitted: Problem, is_optimum: bool, least: float) -> float:
    """The shortfall that a model may have under the default penalty, as a share of the scale."""
    gain = 1 - least / fitted.scale if is_optimum and not is_rank_only(fitted) else math.inf
    return min(limits.SHORTFALL, limits.FLATTENED * max(gain, 0.0))


def _beats_constant(problem: Problem, candidate: Candidate) -> bool:
    if (problem := problem.sample()).mean_loss(candidate.thetas) <= problem.scale:
        return True
    if problem.data.classes is None:
        return False
    constants = np.zeros((len(problem.objectives), problem.data.n_columns + 1))
    constants[:, -1] = [each.data.target_moments.mean for each in problem.objectives]
    # A model with a higher loss is still the better if it is always right, or gives no odds.
    least = 0.0 if is_rank_only(problem) else 1 - 1e-9, 0.0
    to_beat = accuracy_and_gini(problem.data, constants).clip(min=least)
    return bool((accuracy_and_gini(problem.data, candidate.thetas) > to_beat).all())


def guard_offset(result: Result, choices: limits.Choices) -> None:
    """The rule for a one-class fit, whose offset moves too slowly for raw columns. Whatever the
    weights, the best offset is the one that leaves `nu` of the rows outside."""
    data, settings, models, runs, _ = result
    if runs[0].is_ruined or not (settings.intercept_rate and is_finished(runs, choices)):
        return
    assert isinstance(data, Dataset)
    nu, (theta,) = settings.intercept_cost, thetas_of(models, data.roles, data.columns)
    margins = predictions(data.examples, theta[None]).ravel()
    weights = targets_and_weights(data.examples)[1]

    def miss(boundary: float) -> float:
        return abs(weights.sum(where=margins < boundary) / weights.sum() - nu)

    tolerated = min(limits.MISSED_NU, max(min(nu, 1 - nu) / 2, 1 / math.sqrt(data.n_rows) / 4))
    if (plain_miss := miss(1.0)) <= tolerated:
        return
    # Equal rows go in or out together; the boundary keeps clear of them, so rounding cannot matter.
    middle = quantile(margins, weights, nu)
    neighbours = (
        margins.max(where=margins < middle, initial=middle - abs(middle) - 1),
        margins.min(where=margins > middle, initial=middle + abs(middle) + 1),
    )
    boundary = min(((middle + neighbour) / 2 for neighbour in neighbours), key=miss)
    if miss(boundary) < plain_miss - tolerated / 2:
        assign(models, 0, data.columns, np.append(theta[:-1], theta[-1] + 1 - boundary))
        runs[0] = runs[0]._replace(is_rescued=True)
        notices.warn_of_rescue(data, runs[0].overshot, notices.OFFSET, has_auto=False)
