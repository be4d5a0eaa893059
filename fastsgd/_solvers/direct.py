"""`learning_rate="auto"`: a fit that goes straight to the optimum."""

from collections.abc import Sequence

import numpy as np

from fastsgd._data.dataset import Summable
from fastsgd._kernels.state import Models, Recipe, Status
from fastsgd._solvers.models import Thetas, assign, can_hold
from fastsgd._solvers.optimum import Problem
from fastsgd._solvers.training import Plan, Run


def solve(data: Summable, recipes: Sequence[Recipe], models: Models, plan: Plan) -> list[Run]:
    """Like `train`, for one recipe."""
    (recipe,), runs = recipes, []
    for roles in data.groups:
        numbers = [role.model for role in roles]
        problem = Problem.of(data, roles, recipe, models.intercepts)._replace(n_jobs=plan.n_jobs)
        is_warm = models.coefs[numbers[0] : numbers[-1] + 1].any()
        start = Thetas(models, numbers, data.columns) if is_warm else None
        solution = problem.solve(start, max(recipe.tol, 0.0))
        for model, certificate in zip(numbers, solution.certificates, strict=True):
            if not (can_hold(models, certificate.theta) and np.isfinite(certificate.value)):
                raise FloatingPointError
            assign(models, model, data.columns, certificate.theta)
            curve = np.array([*certificate.values[:-1], certificate.value])
            curve -= certificate.objective.least
            models.standings["epochs"][model] = curve.size
            if plan.reporter:
                plan.reporter.solved(curve)
            runs.append(Run(Status.converged.value, curve, certificate=certificate))
    return runs
