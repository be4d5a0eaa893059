"""`learning_rate="auto"`: a fit that goes straight to the optimum."""

import math
from collections.abc import Sequence

import numpy as np

from fastsgd._data.dataset import Summable
from fastsgd._kernels.state import Models, Recipe, Role, Status
from fastsgd._solvers.models import assign, can_hold
from fastsgd._solvers.objective import Objective
from fastsgd._solvers.optimum import minimise, threads_for
from fastsgd._solvers.training import Plan, Run
from fastsgd._threads import map_threads

_FINEST = 1e-12


def solve(data: Summable, recipes: Sequence[Recipe], models: Models, plan: Plan) -> list[Run]:
    """Like `train`, for one recipe. Its `tol` is a share of the best constant's loss."""
    (recipe,) = recipes

    def solve_one(role: Role) -> Run:
        objective = Objective.of(data.part(role), recipe, models.intercepts[role.model])
        theta, values = minimise(objective, max(recipe.tol, _FINEST))
        if not (can_hold(models, theta) and math.isfinite(sum(values))):
            raise FloatingPointError
        assign(models, role.model, data.columns, theta)
        losses = np.array(values or [0.0])
        models.standings["epochs"][role.model] = losses.size
        if plan.reporter:
            plan.reporter.solved(losses)
        return Run(Status.converged.value, losses, is_optimal=True)

    return list(
        map_threads(solve_one, data.roles, 1 if plan.reporter else threads_for(data, plan.n_jobs))
    )
