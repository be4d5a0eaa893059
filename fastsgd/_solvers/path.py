"""`learning_rate="auto"`: like `train`, but straight to the optimum, and for one setting."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastsgd._data.dataset import Summable
from fastsgd._kernels.models import Models, Settings, Status
from fastsgd._solvers.dual import suits_ascent
from fastsgd._solvers.held_out import HeldOut
from fastsgd._solvers.models import Plan, Run, assign, thetas_of
from fastsgd._solvers.optimum import Problem, Solution
from fastsgd._solvers.penalty import choose


def solve(data: Summable, grid: Sequence[Settings], models: Models, plan: Plan) -> list[Run]:
    (settings,), runs, alpha = grid, list[Run](), None
    problems = [Problem.of(data, roles, settings, models) for roles in data.groups]
    if len(problems) > 1 and not plan.chooses_alpha and suits_ascent(problems[0].objectives[0]):
        problems = [Problem(data, [each.objectives[0] for each in problems])]
    for problem in [each._replace(n_jobs=plan.n_jobs) for each in problems]:
        own = slice(len(runs), len(runs) + data.n_models // len(problems))
        start: Any = Solution.of(plan.before[own]) if plan.before else None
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
