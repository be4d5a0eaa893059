"""Putting a finished fit before the safeguard."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from fastsgd import _messages
from fastsgd._estimators.memory import remember
from fastsgd._estimators.outcomes import Outcome, overflow_error, plain_outcome
from fastsgd._estimators.problems import Problem
from fastsgd._kernels.state import Recipe, Status
from fastsgd._safeguard.fits import Choices, Verdict, needs_review, review
from fastsgd._safeguard.one_class import review_offset
from fastsgd._safeguard.task import Task
from fastsgd._solvers.sgd import Model, Run
from fastsgd._solvers.shuffles import NONE_HELD_OUT
from fastsgd._warnings import warn


def guard(
    problem: Problem,
    group: slice,
    recipe: Recipe,
    runs: Sequence[Run],
    choices: Choices,
    validation: NDArray[np.bool_] = NONE_HELD_OUT,
) -> Verdict | None:
    """The verdict on one group of parts."""
    if not needs_review(runs, choices):
        return None
    parts, thetas = problem.parts[group], [run.model.theta for run in runs]
    table = parts[0] if problem.classes is None else problem.table
    try:
        if recipe.intercept_cost:
            return review_offset(table, recipe, runs, choices)
        task = Task.of(table, parts, recipe, thetas, problem.class_weights)
        return review(task, runs, choices, validation)
    except FloatingPointError:
        raise overflow_error(runs) from None


def conclude_fit(
    problem: Problem,
    recipe: Recipe,
    runs: list[Run],
    choices: Choices | None,
    validation: NDArray[np.bool_],
) -> list[Outcome]:
    """What an SGD estimator keeps of each group's runs. Without `choices` there is no safeguard."""
    n_epochs, outcomes, is_unfinished = max(run.losses.size for run in runs), [], False
    for group in problem.groups:
        own = runs[group]
        if not choices and any(run.is_ruined() for run in own):
            raise overflow_error(own)
        verdict = guard(problem, group, recipe, own, choices, validation) if choices else None
        if verdict and (recipe.intercept_cost or not verdict.is_rescue):
            for run, theta in zip(own, verdict.thetas, strict=True):
                run.model = Model(theta, run.model.steps)
            outcomes.append(plain_outcome(own, 0.0)._replace(verdict=verdict))
        elif verdict:
            scaling = problem.scaling(group, recipe)
            models = [scaling.settled_at(scaling.from_raw(theta)) for theta in verdict.thetas]
            outcomes.append(
                Outcome(verdict.thetas, own, remember(models, scaling=scaling), verdict)
            )
        else:
            epochs_behind = n_epochs - max(run.losses.size for run in own)
            outcomes.append(plain_outcome(own, float(epochs_behind * problem.table.n_rows)))
        if not (verdict and choices and choices.has_default_steps):
            is_unfinished |= any(run.status == Status.out_of_epochs for run in own)
    if is_unfinished and recipe.tol >= 0:
        warn(_messages.OUT_OF_EPOCHS, ConvergenceWarning)
    return outcomes
