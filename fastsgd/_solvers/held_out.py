"""The loss that an optimum would have on unseen rows, by the cheapest honest estimate."""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from fastsgd._data import sums
from fastsgd._data.dataset import FOLDS, Dataset
from fastsgd._data.sums import NOTHING, ThetaList
from fastsgd._kernels.batch.scans import Selection
from fastsgd._kernels.duality import RowLoss
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.rows import DenseRows
from fastsgd._simd.types import Floats
from fastsgd._solvers.certificate import Certificate
from fastsgd._solvers.optimum import Problem, Solution
from fastsgd._solvers.quadratic import QuadraticModel
from fastsgd._threads import map_threads

ENOUGH_FOR_ONE_SPLIT = 10_000  # effective rows
_TOLERANCE, _SLACK = 0.02, 1e-5  # of the solves
# What a row may lose beyond a constant, so that a far-out one cannot decide: in constant's losses,
# or for classes in the loss's own units.
_LARGEST_EXCESS = 20.0


class HeldOut:
    """Each call of `loss` starts from the `solutions` of the last, one for each split."""

    def __init__(self, problem: Problem) -> None:
        data, self.solutions = problem.data, list[Solution]()
        folds = range(1 if problem.effective_rows >= ENOUGH_FOR_ONE_SPLIT else FOLDS)
        self._splits = [(problem, problem)]  # each row is left out in turn
        is_cheap = problem.is_narrow and problem.objectives[0].origin.ndim == 1
        if len(folds) == 1 or not is_cheap:
            parts = [(data.fold(k, False), data.fold(k, True)) for k in folds]
            parts = [(train, test) for train, test in parts if train.n_rows and test.n_rows]
            self._splits = [(problem.on(train), problem.on(test)) for train, test in parts]

    def loss(self, penalised: Problem, rival: ThetaList = ()) -> float:
        """The mean loss under its penalty. A `rival`, which has seen all rows, is taken to do as
        much worse than that on unseen rows as it does on seen ones."""
        own = penalised.objectives[0]

        def of_split(k: int) -> tuple[Solution, float]:
            train, test = self._splits[k]
            start = self.solutions[k] if self.solutions else None
            problem = train.changed(l1=own.l1, l2=own.l2, units=own.units)
            solution = problem.solve(start, _TOLERANCE, _SLACK)
            pairs = zip(solution.certificates, test.objectives, strict=True)
            loss = sum([_summed(proof, rows.data, test is train) for proof, rows in pairs])
            if len(rival):
                loss += (
                    train.mean_loss(rival) - train.mean_loss(solution.thetas)
                ) * test.data.n_rows
            return solution, loss

        results = [*map_threads(of_split, range(len(self._splits)), penalised.threads)]
        self.solutions = [solution for solution, _ in results]
        n_rows = sum([test.data.n_rows for _, test in self._splits])
        return sum([loss for _, loss in results]) / (n_rows or 1)


def _summed(certificate: Certificate, rows: Any, is_seen: bool) -> float:
    objective, theta = certificate.objective, certificate.theta
    scale = objective.constant.value * objective.data.n_rows / (objective.data.moments.weight or 1)
    excess = _LARGEST_EXCESS * (scale if rows.classes is None else 1.0)
    inputs = objective.loss, rows.class_weights, theta, objective.origin[..., -1], excess
    if not is_seen:
        return rows.total(_capped_loss, NOTHING, *inputs)
    model = QuadraticModel(objective)
    return rows.total_with(model.state, _capped_loss, *inputs, model.inverse(theta, certificate.mu))


def _capped_loss(
    examples: Examples,
    selection: Selection,
    state: Floats,
    loss: RowLoss,
    class_weights: Any,
    theta: Floats,
    constant: Floats,
    excess: float,
    hessian: tuple[Floats, ...] = (),
) -> float:
    """Given the centre and inverse of the Hessian H, a row a with slope u and curvature h is scored
    as after one Newton step without it: z + u q / (1 - h q), for q = aᵀ H⁻¹ a (Rad and Maleki,
    2020). Under squared error that is exact."""
    targets, weights = sums.targets_and_weights(examples, selection)
    scores = sums.predictions(examples.rows, selection, np.atleast_2d(theta))
    if hessian:
        blocks = sums.dense_blocks(examples.rows, selection, hessian[0])
        q = weights * np.hstack([np.einsum("ij,ij->i", a @ hessian[1], a) for _, a in blocks])
        _, slopes, curvatures = state.reshape(3, -1)[:, selection.start : selection.stop]
        scores[:, 0] += slopes * q / np.maximum(1 - curvatures * q, 1e-12)
    if theta.ndim > 1:
        weights *= np.take(class_weights, targets.astype(int))
    both = scores, np.full(scores.shape, constant)
    own, least = (_row_losses(loss, targets, each) for each in both)
    return sums.inner(weights, np.fmin(own, least + excess))


def _row_losses(loss: RowLoss, targets: Floats, scores: Floats) -> Floats:
    if scores.shape[1] > 1:
        return logsumexp(scores, axis=1) - scores[np.arange(targets.size), targets.astype(int)]
    data, losses = Dataset(DenseRows(scores.ravel(), targets.size, 1), targets), 0 * targets
    theta = np.array((1.0, 0.0))
    sums.primal_sums(data.examples, data.selection, NOTHING, loss, theta, row_losses=losses)
    return losses
