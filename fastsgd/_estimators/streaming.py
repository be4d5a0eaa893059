"""One `partial_fit` call."""

from collections.abc import Sequence

import numpy as np

from fastsgd._data.features import LARGEST, require_finite
from fastsgd._estimators.fitting import Plan, train_all
from fastsgd._estimators.memory import Memory, recall, remember
from fastsgd._estimators.outcomes import Outcome, overflow_error, plain_outcome
from fastsgd._estimators.problems import Problem
from fastsgd._kernels.state import Recipe
from fastsgd._safeguard import stream
from fastsgd._safeguard.fits import Verdict
from fastsgd._safeguard.scaling import Scaling
from fastsgd._simd.loads import Floats
from fastsgd._solvers.sgd import Model, Run


def learn_chunk(
    problem: Problem,
    thetas: Floats,
    recipe: Recipe,
    plan: Plan,
    memories: list[Memory],
    steps: float,
) -> list[Outcome]:
    """Go on from the published `thetas`; `memories` is empty on the first call."""
    groups, averages = problem.groups, recipe.average_from < np.inf
    memories = memories or [remember([Model(thetas[0])])] * len(groups)
    recalled = [
        recall(m, thetas[group], steps, averages) for m, group in zip(memories, groups, strict=True)
    ]
    runs = []
    if not all(scaling for _, scaling in recalled):
        starts = [model for models, _ in recalled for model in models]
        (runs,) = train_all(problem, [recipe], starts, plan)
    return [
        _scale_free(problem, group, recipe, plan, models, scaling)
        if scaling
        else _after_plain(problem, group, recipe, plan, runs[group], memory)
        for group, memory, (models, scaling) in zip(groups, memories, recalled, strict=True)
    ]


def _after_plain(
    problem: Problem, group: slice, recipe: Recipe, plan: Plan, runs: Sequence[Run], memory: Memory
) -> Outcome:
    """Keep the plain runs, or start again without scale if they blew up."""
    parts, n_rows = problem.parts[group], problem.table.n_rows
    is_lost = any(run.is_ruined(LARGEST[problem.table.dtype]) for run in runs)
    on_chunk = stream.typical_loss(parts[0], recipe)
    zero_loss = memory["zero_loss"] + (on_chunk * n_rows, n_rows)
    if plan.safeguard:
        typical = max(on_chunk, zero_loss[0] / zero_loss[1])
        pairs = zip(parts, runs, strict=True)
        if is_lost or any(stream.has_blown_up(part, recipe, run, typical) for part, run in pairs):
            ruined = [run.model for run in runs]
            outcome = _scale_free(problem, group, recipe, plan, ruined, None)
            return outcome._replace(verdict=Verdict(outcome.thetas))
    elif is_lost:
        raise overflow_error(runs)
    return plain_outcome(runs, memory["steps_behind"], zero_loss)


def _scale_free(
    problem: Problem,
    group: slice,
    recipe: Recipe,
    plan: Plan,
    models: Sequence[Model],
    scaling: Scaling | None,
) -> Outcome:
    """Go on in standardised coordinates; with no `scaling` yet, from scratch."""
    try:
        of_chunk = problem.scaling(group, recipe)
    except FloatingPointError:
        require_finite(problem.table.examples.rows)
        raise overflow_error([]) from None
    if scaling is None:
        models = [of_chunk.restart(model, problem.classes is not None) for model in models]
    scaling = of_chunk if scaling is None else scaling.merged(of_chunk)
    runs = [
        stream.learn(part, recipe, scaling, model, seed)
        for part, model, seed in zip(problem.parts[group], models, plan.seeds[group], strict=True)
    ]
    thetas = np.array([scaling.to_raw(run.model.published) for run in runs])
    return Outcome(thetas, runs, remember([run.model for run in runs], scaling=scaling))
