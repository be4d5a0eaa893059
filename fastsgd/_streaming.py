"""One `partial_fit` call on one group of models."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastsgd._fitting import overflow_error
from fastsgd._inputs.features import require_finite
from fastsgd._inputs.targets import Floats
from fastsgd._memory import Memory, remember
from fastsgd._problems import Problem
from fastsgd._safeguard import stream
from fastsgd._safeguard.scaling import Scaling
from fastsgd._safeguard.verdict import is_ruined, unweighted_loss
from fastsgd._training import Model, Run
from fastsgd.kernels.state import Recipe


class Outcome(NamedTuple):
    """What a call of `fit` or `partial_fit` made of one group of models."""

    thetas: Floats
    runs: Sequence[Run]
    memory: Memory
    blew_up: bool | None = None  # None unless this call rescued the group


def after_plain_chunk(
    problem: Problem,
    group: slice,
    recipe: Recipe,
    runs: Sequence[Run],
    memory: Memory,
    seeds: Sequence[int | None],
    safeguard: bool,
) -> Outcome:
    """Keep the plain runs, or start again without scale if they blew up."""
    parts, largest = problem.parts[group], np.finfo(problem.table.dtype).max
    zero_loss = memory["zero_loss"].copy()
    if safeguard:
        on_chunk = unweighted_loss(parts[0], recipe)
        zero_loss += on_chunk * problem.table.n_rows, problem.table.n_rows
        typical = max(on_chunk, zero_loss[0] / zero_loss[1])
        if any(
            stream.has_blown_up(part, recipe, run, typical, largest)
            for part, run in zip(parts, runs, strict=True)
        ):
            ruined = [run.model for run in runs]
            return scale_free_chunk(problem, group, recipe, ruined, None, seeds)._replace(
                blew_up=True
            )
    elif any(is_ruined(run, largest) for run in runs):
        raise overflow_error(runs)
    models = [run.model for run in runs]
    thetas = np.array([model.published for model in models])
    return Outcome(thetas, runs, remember(models, memory["steps_behind"], zero_loss))


def scale_free_chunk(
    problem: Problem,
    group: slice,
    recipe: Recipe,
    models: Sequence[Model],
    scaling: Scaling | None,
    seeds: Sequence[int | None],
) -> Outcome:
    """Go on in standardised coordinates; with no `scaling` yet, from scratch."""
    parts = problem.parts[group]
    require_finite(problem.table.examples.rows)
    with np.errstate(all="ignore"):
        try:
            of_chunk = scaling_of(problem, group, recipe)
        except FloatingPointError:
            raise overflow_error([]) from None
        if scaling is None:
            models = [of_chunk.restart(model, problem.classes is not None) for model in models]
        scaling = of_chunk if scaling is None else scaling.merged(of_chunk)
        runs = [
            stream.learn(part, recipe, scaling, model, seed)
            for part, model, seed in zip(parts, models, seeds[group], strict=True)
        ]
        thetas = np.array([scaling.to_raw(run.model.published) for run in runs])
    return Outcome(thetas, runs, remember([run.model for run in runs], scaling=scaling))


def scaling_of(problem: Problem, group: slice, recipe: Recipe) -> Scaling:
    table = problem.parts[group.start] if problem.classes is None else problem.table
    return Scaling.of(table, recipe, problem.table.is_sparse, problem.classes is not None)
