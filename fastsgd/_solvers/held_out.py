"""The loss that an optimum would have on unseen rows, by the cheapest honest estimate."""

import numpy as np

from fastsgd._data.dataset import FOLDS
from fastsgd._data.sums import ThetaList, leave_out
from fastsgd._solvers.certificate import Certificate
from fastsgd._solvers.objective import Objective
from fastsgd._solvers.optimum import Problem, Solution
from fastsgd._solvers.quadratic import QuadraticModel
from fastsgd._threads import map_threads

ENOUGH_FOR_ONE_SPLIT, _ROWS_BY_SLACK = 10_000, 12.5  # effective rows; those times a slack
_TOLERANCE, _SLACK = 0.02, 1e-5  # of the solves
# What a row may lose beyond a constant, so that a far-out one cannot decide: in constant's losses,
# or for classes in the loss's own units.
_LARGEST_EXCESS = 20.0


class HeldOut:
    """Each call of `loss` starts from the `solutions` of the last, one for each split. A `slack`
    is a difference in loss that need not be seen, and so sets how many rows are held out."""

    def __init__(self, problem: Problem, slack: float = 0.0) -> None:
        data, self.solutions, self._slack = problem.data, list[Solution](), slack or _SLACK
        share = min(problem.balance * data.n_models / data.n_targets, 1.0)
        enough = _ROWS_BY_SLACK / slack if slack else ENOUGH_FOR_ONE_SPLIT
        n_folds = min(int(enough / (share * data.target_moments.effective_rows + 1)) + 1, FOLDS)
        self._splits = [(problem, problem)]  # each row is left out in turn
        own = problem.objectives[0]  # one Newton step cannot undo a wild target's pull on a corner
        if n_folds == 1 or not problem.is_narrow or own.origin.ndim > 1 or own.constant.left_out:
            parts, problem = map(data.fold, range(n_folds)), problem._replace(is_trial=True)
            self._splits = [(problem.on(a), problem.on(b)) for a, b in parts if a.n_rows * b.n_rows]

    def loss(
        self, penalised: Problem, rival: ThetaList = (), start: ThetaList | Solution | None = None
    ) -> float:
        """The mean loss under its penalty. A `rival`, which has seen all rows, is taken to do as
        much worse than that on unseen rows as it does on seen ones."""
        own, loss, effort = penalised.objectives[0], 0.0, (_TOLERANCE, self._slack)

        def solve(k: int) -> Solution:
            problem = self._splits[k][0].changed(l1=own.l1, l2=own.l2, units=own.units)
            return problem.solve(self.solutions[k] if self.solutions else start, *effort)

        self.solutions = [*map_threads(solve, range(len(self._splits)), penalised.n_jobs)]
        for (train, test), found in zip(self._splits, self.solutions, strict=True):
            lag = train.mean_loss(rival) - train.mean_loss(found.thetas) if len(rival) else 0.0
            loss += sum(map(_summed, found.certificates, test.objectives)) + lag * test.data.n_rows
        return loss / (sum([test.data.n_rows for _, test in self._splits]) or 1)


def _summed(certificate: Certificate, test: Objective) -> float:
    objective, theta, data = certificate.objective, certificate.theta, test.data
    scale = test.constant.value * objective.data.n_rows / (objective.data.moments.weight or 1.0)
    excess = _LARGEST_EXCESS * (float(scale) if data.classes is None else 1.0)
    test = test._replace(loss=test.loss._replace(excess=excess, anchor=test.origin.item(-1)))
    if theta.ndim > 1:
        return test.sums(theta).loss
    if data is not objective.data:
        return test.dual_sums(data.new_state(), theta).loss
    model = QuadraticModel(objective)
    data.total_with(model.state, leave_out, *model.inverse(theta, certificate.mu))
    return test.dual_sums(model.state, np.zeros(1)).loss
