"""Running SGD on every part of a problem, for one setting or many, and having it reviewed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd import _messages, _passes
from fastsgd._averaging import review_on_blocks, train_on_blocks
from fastsgd._inputs.features import require_finite
from fastsgd._inputs.targets import Floats
from fastsgd._problems import Problem
from fastsgd._safeguard.held_out import Retrain
from fastsgd._safeguard.verdict import Rescue, hopeless_loss, needs_review, review
from fastsgd._shuffles import NONE_HELD_OUT, repeated_shuffle
from fastsgd._table import Table
from fastsgd._threads import map_threads
from fastsgd._training import Model, Run, Watcher, shared_passes, train
from fastsgd.kernels.examples import NO_CLASS
from fastsgd.kernels.state import Recipe

_FEWEST_ENTRIES_FOR_THREADS = 2**15


def train_all(
    problem: Problem,
    recipes: Sequence[Recipe],
    starts: Sequence[Model],
    seeds: Sequence[int | None],
    held_out: NDArray[np.bool_] = NONE_HELD_OUT,
    watcher: Watcher | None = None,
    n_jobs: int | None = None,
) -> list[list[Run]]:
    """The runs of each recipe on each part; `starts` and `seeds` go with the parts."""
    table, parts = problem.table, problem.parts
    if not isinstance(table, Table):
        return [
            [
                train_on_blocks(part, recipe, start, seed, watcher)
                for part, start, seed in zip(parts, starts, seeds, strict=True)
            ]
            for recipe in recipes
        ]
    validators = [_validator(part, held_out) for part in parts] if held_out.size else []

    def share(n_models: int) -> list[range]:
        if watcher and watcher.every_epoch:
            return [range(model, model + 1) for model in range(n_models)]
        return shared_passes(n_models, table.n_columns)

    # A pass serves several targets under one recipe, or several recipes on one target.
    if table.n_targets > 1:
        passes = [
            [(r, p) for p in group] for r in range(len(recipes)) for group in share(len(parts))
        ]
    else:
        passes = [
            [(r, p) for r in group] for p in range(len(parts)) for group in share(len(recipes))
        ]

    def run_pass(members: list[tuple[int, int]]) -> list[Run]:
        first = members[0][1]
        return train(
            parts[first].examples,
            [_with_give_up(recipes[r], parts[p]) for r, p in members],
            [starts[p] for _, p in members],
            repeated_shuffle(table.n_rows, seeds[first], held_out),
            (lambda lane, theta: validators[members[lane][1]](theta)) if validators else None,
            watcher,
        )

    if watcher or table.n_rows * table.row_entries < _FEWEST_ENTRIES_FOR_THREADS:
        n_jobs = 1
    runs: list[list[Any]] = [[None] * len(parts) for _ in recipes]
    for results, members in zip(map_threads(run_pass, passes, n_jobs), passes, strict=True):
        for (r, p), run in zip(members, results, strict=True):
            runs[r][p] = run
    return runs


def _with_give_up(recipe: Recipe, part: Table) -> Recipe:
    """A NaN for `hopeless_loss` asks for the value that suits the target."""
    if recipe.hopeless_loss == recipe.hopeless_loss:
        return recipe
    return recipe._replace(hopeless_loss=hopeless_loss(part, recipe))


def _validator(part: Table, held_out: NDArray[np.bool_]) -> Callable[[Floats], float]:
    """Accuracy or R² on the held-out rows, weighted by sample but not by class."""
    rows = part.examples.rows
    require_finite(rows)  # training never visits these rows
    validation = part.viewed(positive_weight=1.0, negative_weight=1.0).subset(
        np.flatnonzero(held_out)
    )
    targets, weights = _passes.targets_and_weights(validation.examples, validation.selection)
    if not weights.any():
        raise ValueError(_messages.WEIGHTLESS_VALIDATION)
    weights /= weights.sum()
    # R² is undefined on a single value, so the spread of all targets then sets its scale.
    varies = np.ptp(targets[weights > 0]) > 0
    spread = (
        weights @ (targets - weights @ targets) ** 2 if varies else _target_variance(part) or 1.0
    )

    def score(theta: Floats) -> float:
        predicted = _passes.predictions(rows, validation.selection, theta[None]).ravel()
        if part.examples.positive != NO_CLASS:
            return float(np.einsum("i,i", weights, (predicted > 0) == (targets > 0)))
        return float(
            1 - np.einsum("i,i,i", weights, predicted - targets, predicted - targets) / spread
        )

    return score


def _target_variance(part: Table) -> float:
    return float(_passes.targets_and_weights(part.examples, part.selection)[0].var())


def repeat_sgd(
    parts: Sequence[Table], recipe: Recipe, runs: Sequence[Run], held_out: NDArray[np.bool_]
) -> Floats:
    """The plain runs again, for as many epochs, without some rows."""
    thetas = []
    for part, run in zip(parts, runs, strict=True):
        start = np.zeros_like(run.model.theta)
        start[-1] = 0.0 if recipe.intercept_rate else run.model.theta[-1]
        again = recipe._replace(max_epochs=run.losses.size)
        if not recipe.adaptive:
            again = again._replace(patience=np.inf)
        (repeat,) = train(
            part.examples, [again], [Model(start)], repeated_shuffle(part.n_rows, 1, held_out)
        )
        thetas.append(repeat.model.published)
    return np.array(thetas)


def guard(
    problem: Problem,
    group: slice,
    recipe: Recipe,
    runs: Sequence[Run],
    left_to_library: bool,
    retrain: Retrain | None = None,
) -> Rescue | None:
    """The safeguard's verdict on the runs of one group of parts."""
    if not needs_review(recipe, runs, left_to_library):
        return None
    task = problem.task(group, recipe, [run.model.theta for run in runs])
    try:
        with np.errstate(all="ignore"):
            if not isinstance(problem.table, Table):
                return review_on_blocks(task, runs)
            return review(
                task, runs, retrain or partial(repeat_sgd, problem.parts[group], recipe, runs)
            )
    except FloatingPointError:
        raise overflow_error(runs) from None


def overflow_error(runs: Sequence[Run]) -> ValueError:
    epoch = min((run.losses.size for run in runs), default=1)
    return ValueError(_messages.OVERFLOW.format(epoch=epoch))
