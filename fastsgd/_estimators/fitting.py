"""Running SGD on every part of a problem, under one recipe or many."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd._data.table import Table
from fastsgd._estimators.problems import Problem
from fastsgd._kernels.state import Recipe
from fastsgd._safeguard.fits import hopeless_loss
from fastsgd._solvers.averaging import train_on_blocks
from fastsgd._solvers.early_stopping import validator
from fastsgd._solvers.reporting import reporting
from fastsgd._solvers.sgd import Model, Run, Watcher, shared_passes, train
from fastsgd._solvers.shuffles import repeated_shuffle
from fastsgd._threads import map_threads

_FEWEST_ENTRIES_FOR_THREADS = 2**20


class Plan(NamedTuple):
    """What all recipes of one call have in common."""

    seeds: Sequence[int | None]  # for each part; None for no shuffling
    held_out: NDArray[np.bool_]
    safeguard: bool
    verbose: int
    progress: bool
    n_jobs: int | None


def train_all(
    problem: Problem, recipes: Sequence[Recipe], starts: Sequence[Model], plan: Plan
) -> list[list[Run]]:
    """For each recipe, its run on each part, from that part's start."""
    with reporting(plan.verbose, plan.progress, recipes[0].max_epochs * len(starts)) as watcher:
        if isinstance(problem.table, Table):
            return _train_in_memory(problem, recipes, starts, plan, watcher)
        return [
            [
                train_on_blocks(part, _giving_up(recipe, problem, part, plan), start, seed, watcher)
                for part, start, seed in zip(problem.parts, starts, plan.seeds, strict=True)
            ]
            for recipe in recipes
        ]


def _giving_up(recipe: Recipe, problem: Problem, part: Any, plan: Plan) -> Recipe:
    """A guarded regression under a stop rule need not finish a run that is sure to be replaced."""
    if plan.safeguard and problem.classes is None and not recipe.intercept_cost and recipe.tol >= 0:
        return recipe._replace(hopeless_loss=hopeless_loss(part))
    return recipe


def _passes(problem: Problem, n_recipes: int, one_by_one: bool) -> list[list[tuple[int, int]]]:
    """The (recipe, part) pairs of each pass: several targets, or else several recipes."""
    table, n_parts = problem.table, len(problem.parts)
    if one_by_one:
        return [[(r, p)] for r in range(n_recipes) for p in range(n_parts)]
    if table.n_targets > 1:
        groups = shared_passes(n_parts, table.n_columns)
        return [[(r, p) for p in group] for r in range(n_recipes) for group in groups]
    groups = shared_passes(n_recipes, table.n_columns)
    return [[(r, p) for r in group] for p in range(n_parts) for group in groups]


def _train_in_memory(
    problem: Problem,
    recipes: Sequence[Recipe],
    starts: Sequence[Model],
    plan: Plan,
    watcher: Watcher | None,
) -> list[list[Run]]:
    table, parts = problem.table, problem.parts
    scorers = [validator(part, plan.held_out) for part in parts] if plan.held_out.size else []

    def run_pass(members: list[tuple[int, int]]) -> list[Run]:
        first = members[0][1]
        return train(
            parts[first].examples,
            [_giving_up(recipes[r], problem, parts[p], plan) for r, p in members],
            [starts[p] for _, p in members],
            repeated_shuffle(table.n_rows, plan.seeds[first], plan.held_out),
            [scorers[p] for _, p in members] if scorers else [],
            watcher,
        )

    passes = _passes(problem, len(recipes), bool(plan.verbose) or len(recipes) == len(parts) == 1)
    sure_epochs = min(recipes[0].max_epochs, recipes[0].patience + 1)
    is_serial = (
        watcher or sure_epochs * table.n_rows * table.row_entries < _FEWEST_ENTRIES_FOR_THREADS
    )
    runs: list[list[Any]] = [[None] * len(parts) for _ in recipes]
    results = map_threads(run_pass, passes, 1 if is_serial else plan.n_jobs)
    for pass_runs, members in zip(results, passes, strict=True):
        for (r, p), run in zip(members, pass_runs, strict=True):
            runs[r][p] = run
    return runs
