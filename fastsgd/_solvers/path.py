"""Optima along a path of penalties, from heavy to light: a search's, or that of `alpha="auto"`.

The alpha that the latter chooses has no units. With g and h the slope and curvature of the best
constant's loss, and u the columns' units, its penalty is

    alpha (l1_ratio g |u w|₁ + (1 - l1_ratio) h |u w|² / 2).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastsgd._data.dataset import FOLDS, Summable
from fastsgd._data.sums import Moments
from fastsgd._kernels.losses import LOSSES
from fastsgd._kernels.models import Models, Settings, Status
from fastsgd._simd.types import Floats
from fastsgd._solvers.dual import suits_ascent
from fastsgd._solvers.held_out import ENOUGH_FOR_ONE_SPLIT, HeldOut
from fastsgd._solvers.models import Plan, Run, assign, thetas_of
from fastsgd._solvers.optimum import Problem, Solution

WIDEST_TO_STANDARDISE = 512
_WILD = 10.0  # times the median of a column's variances in the folds
_STEP, _LEAP, _LIGHTEST = 10**0.5, 1000.0, 1e-12  # of alpha
_LEVEL = 0.01  # of the objective or its gain: a step that lowers it by less has changed little
_LEAST_LEVERAGE = 1 / 30  # of the mean row. Fitting noise then costs under 1% of a constant's loss
_FLAT, _TURNED = 1e-4, 0.3  # of a constant's loss; the second is over the root of the rows


def standardised(problem: Problem, units: Floats | float, alpha: float) -> Problem:
    """With the same kind of penalty, as it would be on data of unit size."""
    own, constant = problem.objectives[0], problem.objectives[0].constant
    slope, curvature = constant.slope, constant.curvature / min(LOSSES[own.loss.code].curvature, 2)
    if problem.data.classes is not None:
        slope = curvature = problem.data.moments.weight / problem.data.n_rows
    alpha /= own.l1 + own.l2 or 1.0
    return problem.changed(l1=alpha * own.l1 * slope, l2=alpha * own.l2 * curvature, units=units)


def _variances(moments: Moments) -> Floats:
    """On wide rows zeros do not count, or rare words would become the largest columns."""
    if moments.variance.size <= WIDEST_TO_STANDARDISE:
        return moments.variance
    return np.nan_to_num(moments.variance * moments.weight / moments.nonzeros)


def _units(data: Summable) -> Floats:
    """Standard deviations, which the median of means keeps a wild cell from inflating."""
    sample = data.sample(ENOUGH_FOR_ONE_SPLIT)
    typical = np.median([_variances(sample.fold(k)[1].moments) for k in range(FOLDS)], axis=0)
    variance = np.fmin(_variances(data.moments), np.where(typical, _WILD * typical, np.inf))
    return np.sqrt(np.where(variance, variance, 1.0))


def _heaviest(unit: Problem) -> float:
    """The alpha that makes noise harmless; under L1, Donoho and Johnstone's threshold (1994)."""
    own, n_rows = unit.objectives[0], unit.data.target_moments.effective_rows
    variance = np.minimum(unit.data.moments.variance / own.units**2, 1.0)
    constant = max([each.constant for each in unit.objectives], key=lambda each: each.slope)
    l1 = constant.slope * np.sqrt(2 * variance.max() * math.log(2 * variance.size) / n_rows)
    l2 = constant.curvature * variance.sum() / n_rows / _LEAST_LEVERAGE
    return float(np.nan_to_num(np.fmin(l1 / own.l1, l2 / own.l2), posinf=0.0)) or 1.0


def choose(problem: Problem, held_out: HeldOut) -> tuple[float, float, Problem, Any]:
    """The alpha with the least loss on unseen rows, that loss, its problem, and a start for it."""
    own = problem.objectives[0]
    if not (own.l1 + own.l2 and problem.scale and problem.data.n_rows > 1):
        return 0.0, 0.0, problem, None
    units, flat, value = _units(problem.data), _FLAT * problem.scale, math.inf
    turn = _TURNED * problem.scale / math.sqrt(problem.data.n_rows)
    best = alpha = _heaviest(standardised(problem, units, 1.0))
    least, start = math.inf, None
    while alpha > _LIGHTEST or start is None:
        loss = held_out.loss(standardised(problem, units, alpha))
        if not loss >= least - flat:
            best, least, start = alpha, loss, held_out.solutions[0].thetas
        before, value = value, held_out.solutions[0].value
        is_flat = 0 < before - value < _LEVEL * min(abs(value), problem.scale - value)
        # Nearly dependent columns may yet have something to give, under a far lighter penalty.
        alpha /= _LEAP if problem.is_narrow and is_flat else _STEP
        is_level = not problem.is_narrow and alpha * _STEP**2.5 < best  # for two steps
        if loss > least + turn or abs(value) < flat or is_level:
            break
    return best, least, standardised(problem, units, best), start


def solve(data: Summable, grid: Sequence[Settings], models: Models, plan: Plan) -> list[Run]:
    """`learning_rate="auto"`: like `train`, but straight to the optimum, and for one setting.
    A smooth path is extrapolated, as if its alphas were evenly spaced in logarithms."""
    (settings,), runs, alpha, is_trial = grid, list[Run](), None, plan.before is not None
    n_jobs = plan.n_jobs if data.is_worth_threads else 1
    problems = [Problem.of(data, roles, settings, models) for roles in data.groups]
    if len(problems) > 1 and not plan.chooses_alpha and suits_ascent(problems[0].objectives[0]):
        problems = [Problem(data, [each.objectives[0] for each in problems])]
    for problem in [each._replace(n_jobs=n_jobs, is_trial=is_trial) for each in problems]:
        own = slice(len(runs), len(runs) + data.n_models // len(problems))
        path = [Solution.of(earlier[own]) for earlier in plan.before or ()]
        start: Any = path[-1] if path else None
        if len(path) > 1 and not (settings.l1 or LOSSES[settings.loss].conjugate):
            start = [2 * b - a for a, b in zip(path[-2].thetas, start.thetas, strict=True)]
        if plan.chooses_alpha:
            alpha, _, problem, start = choose(problem, HeldOut(problem))
        elif models.coefs[own].any():
            start = thetas_of(models, data.roles[own], data.columns)
            start = start if len(start) == len(problem.objectives) else start[None]
        for certificate in problem.solve(start, max(settings.tol, 0.0)).certificates:
            curve = np.array([*certificate.values[:-1], certificate.value])
            curve -= certificate.objective.least
            lines = assign(models, len(runs), data.columns, certificate.checked(models.coefs.dtype))
            models.stats["epochs"][lines] = curve.size
            if plan.reporter:
                plan.reporter.solved(curve)
            runs.append(Run(Status.converged.value, curve, certificate=certificate, alpha=alpha))
    return runs
