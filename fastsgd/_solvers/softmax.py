"""The softmax objective, whose theta has a line for each class, and its Newton step.

The Hessian has a block for each pair of classes. If they all cost too much, those of each class
with itself precondition conjugate gradients.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastsgd._data import sums
from fastsgd._data.dataset import Summable, class_totals
from fastsgd._data.sums import NOTHING, DualSums, PrimalSums
from fastsgd._kernels.batch.passes import ROUNDING
from fastsgd._kernels.batch.products import Matrix
from fastsgd._kernels.batch.scans import ROWS_AT_ONCE, Selection
from fastsgd._kernels.batch.softmax import TABLES, Scratch, softmax_curvatures, softmax_sums
from fastsgd._kernels.duality import Smoothing, row_loss
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.losses import SOFTMAX
from fastsgd._kernels.models import Settings
from fastsgd._kernels.rows import padded
from fastsgd._simd.loads import aligned_zeros
from fastsgd._simd.types import AnyFloats, Floats, Indices
from fastsgd._solvers.conjugate_gradients import Hessian
from fastsgd._solvers.objective import Constant, Factors, Objective
from fastsgd._solvers.quadratic import Cholesky, QuadraticModel, hessian_rows
from fastsgd._threads import check_cancelled

_ABSENT = 1e-30  # the share of a class that has no weight
_MOST_BALANCINGS = 20
_NO_STEP = np.empty((0, 1))


def _inputs(examples: Examples, class_weights: Any, theta: Floats) -> tuple[Scratch, Matrix]:
    """The kernels' scratch space and weights."""
    rows, side = examples.rows, padded(len(theta))
    unit = np.zeros(size := sums.line_size(rows))
    unit[rows.n_columns : rows.n_columns + 1] = 1.0
    space = aligned_zeros(ROWS_AT_ONCE * (TABLES * side + size) + side * (not size))
    tables, lines = space[: (end := ROWS_AT_ONCE * TABLES * side)].reshape(TABLES, -1), space[end:]
    return Scratch(class_weights.ravel(), unit, lines, tables), sums.matrix_of(rows, theta)


class _Pass(NamedTuple):
    """The arguments of `softmax_sums`, for any block of rows."""

    cap: float
    class_weights: Any
    theta: Floats  # or the intercepts alone
    with_gradient: bool = True
    step: Floats = _NO_STEP
    duals: AnyFloats = NOTHING
    factors: Floats = NOTHING

    def sums(self, examples: Examples, selection: Selection) -> DualSums:
        rows, size, duals = examples.rows, len(self.theta), self.duals
        flows, sizes = np.zeros((size, size)), np.zeros(padded(rows.n_columns))
        matrix, gradient = sums.new_matrix(rows, size * self.with_gradient)
        given = *_inputs(examples, *self[1:3]), self.cap, sums.matrix_of(rows, self.step), duals
        arguments = selection, *given, self.factors, matrix, flows.ravel(), sizes
        loss, tangent = sums.run(softmax_sums, examples, *arguments, kind=duals.itemsize)
        gradient[:, -1] += matrix.intercepts
        return DualSums(
            loss, math.nan, tangent, flows.clip(0.0), 0.0, gradient, sizes[: rows.n_columns]
        )


class SoftmaxObjective(Objective):
    """Its state is a theta or, in dual ascent, the flat dual variables."""

    @classmethod
    def of(cls, data: Summable, settings: Settings, start: Any, is_capped: bool = True) -> Self:
        totals = (data.total(class_totals, data.n_models, True) * data.class_weights)[0]
        shares = np.maximum(totals / (totals.sum() or 1), _ABSENT)
        logs, weight = np.log(shares), totals.sum() / data.n_rows
        entropy = np.float64(-shares @ logs)
        curvature = weight * (1 - shares @ shares) / (2 * entropy)
        constant = Constant(logs - logs.mean(), weight * entropy, curvature)
        fixed = None if settings.intercept_rate else np.nan_to_num(start)
        return cls(data, row_loss(SOFTMAX, 0.0), settings.l1, settings.l2, fixed, constant)

    @property
    def target_variance(self) -> float:
        """Of one class against the rest, on average."""
        weight = self.data.moments.weight / self.data.n_rows
        return min(4 * (self.constant.slope / weight) ** 2 / self.data.n_models, 1.0)

    def without_constant_columns(self, theta: Floats) -> Floats:
        return self.centred(super().without_constant_columns(theta))

    def centred(self, theta: Floats) -> Floats:
        """Less what all classes have in common, which only an L1 penalty can prefer."""
        common = theta.mean(axis=0)
        common[:-1] *= not self.l1
        common[-1] *= self.fixed_intercept is None
        return theta - common

    def total(self, *arguments: Any) -> DualSums:
        check_cancelled()
        cap = self.loss.excess or math.inf
        return self.data.total(_Pass(cap, self.data.class_weights, *arguments).sums)

    def sums(self, theta: Floats, with_gradient: bool = False, mu: float = 0.0) -> PrimalSums:
        """In place of a Hessian they have each class's mean of its flows in and out."""
        if theta.shape[1] == 1:
            theta = np.hstack((self.origin[:, :-1], theta))
        loss, _, _, flows, _, gradient, _ = self.total(theta, with_gradient)
        return PrimalSums._make((*[loss] * 3, *[0.0] * 7, gradient, (flows + flows.T).sum(0) / 2))

    def dual_sums(self, state: Any, step: Floats, factors: Factors) -> DualSums:
        table = np.full((len(step), len(step)), factors)
        theta, move, duals = (step, _NO_STEP, state) if state.ndim == 1 else (state, step, NOTHING)
        found = self.total(theta, theta.shape[1] > 1, move, duals, table.ravel())
        return found._replace(gradient=found.gradient[:, :-1])

    def dual_state(self, duals: AnyFloats) -> tuple[Any, Factors]:
        flows = self.dual_sums(duals.ravel(), np.zeros((duals.shape[1], 1)), 1.0).positive
        return duals.ravel(), self.balancing_factors(flows, 0.0)

    def balancing_factors(self, positive: Any, negative: float) -> Factors:
        """Each class's u add up to zero if as much flows into it as out. The least change, by χ²,
        cuts the flow from j to k by the share max(φ_j - φ_k, 0). Newton's method finds the φ."""
        flows, size = positive, len(positive)
        excess, noise = flows.sum(1) - flows.sum(0), ROUNDING * flows.sum()
        if self.fixed_intercept is not None or not np.abs(excess).max() > noise:
            return 1.0
        is_cut, ridge = np.ones((size, size), bool), np.full(size, noise / 100)
        for _ in range(_MOST_BALANCINGS):
            links = flows * is_cut + (flows * is_cut).T
            potentials = Cholesky(np.diag(links.sum(0)) - links, ridge).solve(excess, ridge > 0)
            shares, was_cut = np.subtract.outer(potentials, potentials), is_cut
            if np.array_equal(is_cut := shares > 0, was_cut):
                break
        return 1 - shares.clip(0.0, 1.0)


def _curvatures(
    examples: Examples, selection: Selection, at: Any, shift: Floats, pairs: Indices, limits: Floats
) -> tuple[Floats, ...]:
    """`at` are the class weights and theta."""
    waiting = np.zeros((len(pairs), sums.waiting_size(shift.size)))
    hessians, size = np.zeros((len(pairs), shift.size**2)), len(at[1])
    (totals, first), (squares, second) = (sums.new_matrix(examples.rows, size) for _ in range(2))
    arguments = *_inputs(examples, *at), shift, pairs, limits, waiting, hessians, (totals, squares)
    sums.run(softmax_curvatures, examples, selection, *arguments)
    first[:, -1] = second[:, -1] = first[:, -1] + totals.intercepts
    return hessians, first, second


class SoftmaxModel(QuadraticModel):
    _objective: SoftmaxObjective
    _cheap = 4

    def _affordable_rows(self, budget: float) -> float:
        data = self._data
        self._is_whole = bool(rows := hessian_rows(data, budget, data.n_models))
        return rows * (data.n_models - 1) or min(hessian_rows(data, budget), 1e300)

    def expand(self, theta: Floats, smoothing: Smoothing) -> PrimalSums:
        self.state = theta
        return self._objective.sums(theta, True)

    def _product(self, vector: Floats) -> Floats:
        return self._objective.total(self.state, True, vector).gradient

    def _curvatures(self, sums: PrimalSums) -> tuple[Floats, Floats, Floats]:
        (n_classes, size), shift, data = self.state.shape, self._padded_shift, self._data
        chosen = np.tri(n_classes, k=-1) if self._is_whole else np.eye(n_classes)
        pairs, at = np.argwhere(chosen * bool(self.rows)).copy(), (data.class_weights, self.state)
        limits = sums.hessian[pairs].min(axis=1) / (self.rows or 1)
        blocks, first, own = data.total(_curvatures, at, shift, pairs, limits)
        if data.is_sparse:
            rest = np.append(self._shift, 0.0)
            own = np.maximum(own + rest * (2 * first + rest * first[:, -1:]), 0.0)
            first += rest * first[:, -1:]
        matrix = blocks.reshape(-1, shift.size, shift.size)[:, :size, :size]
        if matrix.size:
            matrix = _laplacian(matrix, pairs, n_classes) if self._is_whole else matrix
            sampled = np.einsum("...ii->...i", matrix).reshape(own.shape)
            np.copyto(sampled, own, where=(2 * sampled < own) & (not self.is_exact))
            own = sampled if self.is_exact else own
        return matrix, own, first.sum(axis=0) / (first[:, -1].sum() or 1.0)

    def _hessian(self, matrix: Floats, own: Floats, diagonal: Floats) -> Hessian:
        hessian, centred = super()._hessian(matrix, own, diagonal), self._objective.centred
        return hessian._replace(solve=lambda v, free: centred(hessian.solve(centred(v), free)))


def _laplacian(links: Floats, pairs: Indices, n_classes: int) -> Floats:
    """Σ (e_j - e_k)(e_j - e_k)ᵀ ⊗ link."""
    size, (j, k) = links.shape[-1], pairs.T
    whole = np.zeros((n_classes, size, n_classes, size))
    whole[j, :, k] = whole[k, :, j] = -links
    np.einsum("jajb->jab", whole)[:] = -whole.sum(axis=2)
    return whole.reshape(n_classes * size, -1)
