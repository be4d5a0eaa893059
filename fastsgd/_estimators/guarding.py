"""Putting a finished fit before the safeguard."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from fastsgd import _messages
from fastsgd._data.table import Table
from fastsgd._data.targets import Floats
from fastsgd._estimators.memory import remember
from fastsgd._estimators.outcomes import Outcome, overflow_error, plain_outcome
from fastsgd._estimators.problems import Problem
from fastsgd._kernels.state import Recipe, Status
from fastsgd._safeguard.blocks import review_on_blocks
from fastsgd._safeguard.held_out import Retrain
from fastsgd._safeguard.solver import optimum
from fastsgd._safeguard.verdict import Rescue, is_ruined, needs_review, review
from fastsgd._solvers.sgd import Model, Run, train
from fastsgd._solvers.shuffles import repeated_shuffle
from fastsgd._warnings import warn


def _repeat_sgd(
    parts: Sequence[Table], recipe: Recipe, runs: Sequence[Run], held_out: NDArray[np.bool_]
) -> Floats:
    """The plain runs again, for as many epochs, without some rows."""
    thetas = []
    for part, run in zip(parts, runs, strict=True):
        start = np.zeros_like(run.model.theta)
        start[-1] = 0.0 if recipe.intercept_rate else run.model.theta[-1]
        patience = recipe.patience if recipe.adaptive else np.inf
        again = recipe._replace(max_epochs=run.losses.size, patience=patience)
        shuffle = repeated_shuffle(part.n_rows, 1, held_out)
        thetas.append(train(part.examples, [again], [Model(start)], shuffle)[0].model.published)
    return np.array(thetas)


def guard(
    problem: Problem,
    group: slice,
    recipe: Recipe,
    runs: Sequence[Run],
    has_default_steps: bool,
    retrain: Retrain | None = None,
) -> Rescue | None:
    """The verdict on one group of parts. `retrain` is needed unless the runs were SGD."""
    if not needs_review(recipe, runs, has_default_steps):
        return None
    task = problem.task(group, recipe, [run.model.theta for run in runs])
    try:
        if any(map(is_ruined, runs)):
            return Rescue(optimum(task), blew_up=True)
        if not isinstance(problem.table, Table):
            return review_on_blocks(task, runs)
        return review(
            task, runs, retrain or partial(_repeat_sgd, problem.parts[group], recipe, runs)
        )
    except FloatingPointError:
        raise overflow_error(runs) from None


def conclude_fit(
    problem: Problem, recipe: Recipe, runs: list[Run], safeguard: bool, has_default_steps: bool
) -> list[Outcome]:
    """What an SGD estimator keeps of each group's runs."""
    n_epochs, outcomes, is_unfinished = max(run.losses.size for run in runs), [], False
    for group in problem.groups:
        own = runs[group]
        if not safeguard and any(map(is_ruined, own)):
            raise overflow_error(own)
        if safeguard and (rescue := guard(problem, group, recipe, own, has_default_steps)):
            scaling = problem.scaling(group, recipe)
            models = [scaling.settled_at(scaling.from_raw(theta)) for theta in rescue.thetas]
            outcomes.append(
                Outcome(rescue.thetas, own, remember(models, scaling=scaling), rescue.blew_up)
            )
        else:
            epochs_behind = n_epochs - max(run.losses.size for run in own)
            outcomes.append(plain_outcome(own, float(epochs_behind * problem.table.n_rows)))
            is_unfinished |= any(run.status == Status.out_of_epochs for run in own)
    if is_unfinished and recipe.tol >= 0:
        warn(_messages.OUT_OF_EPOCHS, ConvergenceWarning)
    return outcomes
