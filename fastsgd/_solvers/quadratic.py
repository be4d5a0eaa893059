"""A Newton step: the minimum of the loss's quadratic model, plus the exact penalty.

It is solved for the rows [x - centre, 1], with the centre at their mean by curvature, so that the
columns' means cost no digits, and X is never scaled or copied. A Hessian that is cheap is
factorised. Otherwise conjugate gradients multiply by it, preconditioned by its diagonal or, once
that has proved slow, by the Hessian of a sample of the rows.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from fastsgd._data import sums
from fastsgd._data.dataset import Dataset, Summable
from fastsgd._data.features import as_rows
from fastsgd._data.sums import NOTHING, PrimalSums, column_moments, inner, primal_sums
from fastsgd._kernels.batch.matrices import cholesky_solve, descend_by_coordinates
from fastsgd._kernels.batch.passes import ROUNDING
from fastsgd._kernels.duality import Smoothing
from fastsgd._kernels.losses import LOSSES
from fastsgd._kernels.rows import padded
from fastsgd._simd.jit import entry_point
from fastsgd._simd.types import Floats
from fastsgd._solvers.conjugate_gradients import Hessian, Mask, conjugate_gradients
from fastsgd._solvers.objective import Objective
from fastsgd._threads import check_cancelled

WIDEST_FOR_HESSIAN = 2048
_MOST_KEPT = 16  # models' Hessians
_RIDGE, _EXACT = 1e-13, 1e-7
FIRST_BUDGET, _SMALL_BUDGET, _MOST_PRODUCTS = 16, 4, 1024  # passes
_MOST_VISITS = 15  # more to the mean coordinate, in a sweep
# A pass costs as much as reading so many more entries, and reading one so many multiplications.
_PASS_ENTRIES, _MULTIPLICATIONS = 100_000, 6


def hessian_rows(data: Summable, budget: float, n_classes: int = 1) -> float:
    """Of how many rows a Hessian can be summed and factorised in the time of `budget` passes.
    Under softmax it has a block for each pair of classes."""
    side, n_blocks = data.n_columns + 1, max(math.comb(n_classes, 2), 1)
    entries = n_classes * data.n_rows * data.row_cost + min(n_classes, 4) * _PASS_ENTRIES
    spare = budget * entries * _MULTIPLICATIONS - (n_classes * side) ** 3 / 5
    rows = spare / (n_blocks * side * side / 2 + (n_blocks - 1) * data.row_cost * _MULTIPLICATIONS)
    if n_classes * side > WIDEST_FOR_HESSIAN or rows < min(2 * side, data.n_rows / 2):
        return 0.0
    return rows if 2 * rows < data.n_rows else math.inf


class QuadraticModel:
    """Its values are sums over rows, not means. `state` is that of the latest expansion, and
    `rows` says how many the next Hessian takes: none, a sample, or infinitely many for all. `left`
    is what the latest step, for being inexact, adds to the duality gap.

    The rows keep the latest Hessian of a smooth loss, for the first step of a solve that `is_warm`.
    That of squared error serves all steps, targets and penalties.
    """

    damping, _price, _products, _latest = 0.0, 0.5, 0, (NOTHING, NOTHING)
    _solve: Callable[[Floats, Mask], Floats] | None = None  # an earlier step's preconditioner

    def __init__(self, objective: Objective, is_warm: bool = False) -> None:
        data, self._loss, self._objective = objective.data, objective.loss, objective
        self._data, self.state, size = data, objective.new_state(), data.n_columns + 1
        self._is_centred = objective.fixed_intercept is None
        weight, _, mean, variance = data.moments
        self._sampled_curvature = weight
        self._padded_shift = np.zeros(padded(size))
        self._variance = np.concatenate((variance, (1.0,)))
        units = np.zeros_like(objective.origin)
        self._padded_shift[size - 1], units[..., :-1] = 1.0, objective.units
        self._shift = self._padded_shift[: size - 1]  # minus the centre
        if self._is_centred:
            self._shift -= mean
        else:
            self._variance += np.append(mean * mean, -1.0)
        self._l1 = data.n_rows * objective.l1 * units if objective.l1 else NOTHING
        self._l2 = data.n_rows * objective.l2 * units * units
        # Infinite curvature holds a fixed intercept, and the weight of a constant column.
        self._diagonal = np.where(self._variance, self._l2, np.inf)
        curvature = data.n_rows * objective.constant.curvature
        self._ridge = np.full_like(units, _RIDGE * curvature * self._variance)
        self._is_constant = LOSSES[self._loss.code].is_quadratic and data.classes is None
        is_kept = not self._loss.is_piecewise and data.n_models <= _MOST_KEPT
        self._key, self._is_warm = self._is_constant or (is_kept and data.role), is_warm
        # The passes that each step's Hessian may cost. They are few where conjugate gradients are
        # at ease, and under softmax, whose Hessian has cheap blocks.
        is_hard = self._loss.is_piecewise or objective.l1 or not objective.l2
        is_worth_more = units.ndim == 1 and (is_hard or (is_warm and self._key in data.shared))
        self._cheap = FIRST_BUDGET if is_worth_more else _SMALL_BUDGET
        self._budget, self.rows = self._cheap, self._affordable_rows(self._cheap)
        if not self.is_exact:  # the diagonal may do, for less than one sampled Hessian
            self._budget, self.rows = min(self._cheap, FIRST_BUDGET // 2), 0.0

    def _affordable_rows(self, budget: float) -> float:
        return hessian_rows(self._data, budget)

    @property
    def is_exact(self) -> bool:
        return self.rows == math.inf

    def expand(self, theta: Floats, smoothing: Smoothing) -> PrimalSums:
        check_cancelled()
        shift = self._padded_shift if self.rows else NOTHING
        threshold = 0.0 if self.is_exact else self._sampled_curvature / (self.rows or 1)
        is_reused = self.is_exact and (self._is_constant or self._is_warm)
        if known := is_reused and self._data.shared.get(self._key):
            self._padded_shift[:], shift = known[0], NOTHING
        arguments = self._loss, theta, True, smoothing, threshold, shift
        sums = self._data.total_with(self.state, primal_sums, *arguments)
        if self._key and self.is_exact:
            self._data.shared[self._key] = known or (shift.copy(), sums.hessian)
            self._is_warm = False
        # Rows above the threshold are sampled only once, which leaves room for more of the others.
        self._sampled_curvature = threshold * sums.sampled or sums.curvature
        return sums._replace(hessian=known[1]) if known else sums

    def inverse(self, theta: Floats, mu: float) -> tuple[Floats, Floats]:
        """The centre, and the inverse of the objective's Hessian for the weights that are free."""
        self.rows = math.inf
        for _ in range(1 if self._key else 2):  # a first expansion has secants for curvatures
            matrix, own, _ = self._curvatures(self.expand(theta, Smoothing(mu, mu)))
        scales = (own + self._diagonal + self._ridge) ** -0.5
        scales[:-1] *= (theta[:-1] != 0) | (not self._l1.size)
        np.fill_diagonal(scaled := matrix * scales * scales[:, None], 1 + 100 * _RIDGE)
        return -self._shift, np.linalg.inv(scaled) * scales * scales[:, None]

    def lower_ridge(self) -> None:
        """A wild cell inflates its column's ridge, until that hides what the other rows have to
        gain. So if it binds, or a proof fails, it yields to the rows that have curvature."""
        own, off_centre = self._latest
        self._price *= 100  # `left` has promised too much
        resolved = own * (1 - _EXACT) - own[..., -1:] * off_centre * off_centre
        self._ridge[(resolved > 0) & (self._ridge > _EXACT * resolved)] /= 100

    def slope(self, theta: Floats, sums: PrimalSums, step: Floats) -> float:
        """Of the objective, on arriving at `theta` along `step`."""
        slope = inner(sums.gradient + self._l2 * theta, step)
        if self._l1.size:
            slope += inner(self._l1, np.where(theta, np.sign(theta) * step, -np.abs(step)))
        return slope

    def step(
        self, theta: Floats, sums: PrimalSums, accuracy: float, room: float, gap: float
    ) -> tuple[Floats, float]:
        """The step from the expansion at `theta`, and its decrement: the fall of the linear terms.

        Iterations end once the gradient has shrunk by `accuracy`, or the model has fallen by
        `room`, which is all that the objective could, or `left` is little of the `gap` sought.
        """
        matrix, (own, off_centre) = NOTHING, self._latest
        if is_new := self.rows or not self._solve:  # else the earlier preconditioner serves
            matrix, own, off_centre = self._curvatures(sums)
            off_centre[-1] = 0.0
            self._latest = own, off_centre = own, off_centre * self._is_centred
        # A ridge keeps rounding in the gradient from becoming a step along dependent columns.
        diagonal = self._diagonal + _RIDGE * own + self._ridge
        if self.damping and not self._loss.is_piecewise:  # as in Levenberg and Marquardt's method
            diagonal += self.damping * self._variance

        gradient, is_done = self._centred(sums.gradient + self._l2 * theta), True
        self.left = 0.0 if self.is_exact else math.inf  # only conjugate gradients can tell
        if self.is_exact and not self._l1.size and theta.ndim == 1:
            step = -gradient
            cholesky_solve(sums.hessian.copy(), self._padded_shift.size, diagonal, step)
        elif self.is_exact and not self._l1.size:
            step = -self._hessian(matrix, own, diagonal).solve(gradient, diagonal < np.inf)
        else:
            # A sampled Hessian has cost many products, and is worth a finer step.
            effort = accuracy / (3 if self.rows or self._solve else 1), room, gap / 4, self._budget
            effort = (_EXACT, room, 0.0, _MOST_PRODUCTS) if self.is_exact else effort
            step, fall, is_done = np.zeros_like(theta), 0.0, False
            has_columns = self._data.suits_coordinates and not self.rows
            if self._l1.size and theta.ndim == 1 and (self.is_exact or has_columns):
                parts = 1 / (own + diagonal), diagonal, self._padded_shift[: theta.size]
                terms = np.array((step, theta, gradient, self._l1, *parts))
                step, fall, is_done = self._by_coordinates(sums.hessian, terms, accuracy)
            if not is_done:
                problem = self._hessian(matrix, own, diagonal), (theta, step, fall), gradient
                step, is_done, self.left = conjugate_gradients(*problem, self._l1, effort)
        self._plan_preconditioner(is_done)
        decrement = -inner(gradient, step)
        if 10 * inner(step, self._ridge * step) > decrement > ROUNDING * room:
            self.lower_ridge()
        if self._l1.size:
            decrement += inner(self._l1, np.abs(theta) - np.abs(theta + step))
        step = self._uncentred(step)
        self._shift -= off_centre[:-1] if is_new else 0.0
        return step, max(decrement, 0.0)

    def _plan_preconditioner(self, is_enough: bool) -> None:
        """One that was too weak makes a better one worth its cost. Otherwise it serves until the
        products since have cost half as much as it did."""
        if not is_enough and (self.rows or not self._solve):
            self._budget = min(2 * self._budget, _MOST_PRODUCTS)
        if not is_enough or self._solve:
            is_worn = not is_enough or 2 * self._products > self._budget
            self.rows = self._affordable_rows(self._budget) if is_worn else 0.0

    def _by_coordinates(self, whole: Floats, terms: Floats, accuracy: float) -> tuple[Any, ...]:
        """Under L1 they find the zeros far sooner than conjugate gradients. They run on the
        Hessian, or else on those columns whose weights could move."""
        data, (step, theta, gradient, l1, inverse, _, c) = cast(Dataset, self._data), terms
        if self.is_exact:
            lines, c[:] = as_rows(whole.reshape(padded(theta.size), -1)), 0.0
            free, rows = np.arange(theta.size), np.zeros((2, lines.n_columns))
        else:
            free = np.flatnonzero(((theta != 0) | (np.abs(gradient) > l1))[:-1])
            lines, rows = data.transposed, np.zeros((2, data.n_rows))
            rows[0] = sums.targets_and_weights(data.examples)[1]
            rows[0] *= self.state.reshape(3, -1)[2, : data.n_rows]
            c *= math.sqrt(rows[0].sum())
            step[-1] = -gradient[-1] * inverse[-1]  # centred columns leave it alone
        queue = np.concatenate((free, np.empty(_MOST_VISITS * free.size + 1, free.dtype)))
        given = lines, terms, rows, queue, free.size, accuracy**4 if self.is_exact else accuracy / 3
        return step, *entry_point(descend_by_coordinates, lines.kind, *given)(*given)

    def _centred(self, gradient: Floats) -> Floats:
        gradient[..., :-1] += gradient[..., -1:] * self._shift
        return gradient

    def _uncentred(self, step: Floats) -> Floats:
        step = step.copy("K")
        step[..., -1] = np.einsum("...i,i", step, self._padded_shift[: self._variance.size])
        return step

    def _product(self, vector: Floats) -> Floats:
        return self._data.total_with(self.state, sums.hessian_product, vector)

    def _curvatures(self, sums: PrimalSums) -> tuple[Floats, Floats, Floats]:
        """The loss's Hessian, if there is one, its exact diagonal, and the rows' mean about the
        centre. That diagonal replaces what a sample has all but missed."""
        size, side = self._variance.size, self._padded_shift.size
        matrix = sums.hessian.reshape(-1, side)[:size, :size]
        sampled = sums.hessian[: size * side : side + 1]
        if self.is_exact:
            return matrix, sampled, matrix[-1] / (sums.curvature or 1.0)
        known = self._is_constant and self._data.moments  # every row's curvature is 1
        weight, _, mean, variance = known or self._data.total_with(self.state, column_moments)
        if self._is_centred and weight and not sampled.size:
            self._shift[:] = -mean
        off_centre = np.append(mean + self._shift, 1.0) * bool(weight)
        exact = weight * (np.append(variance, 0.0) + off_centre * off_centre)
        if sampled.size:
            np.copyto(sampled, exact, where=2 * sampled < exact)
        return matrix, exact, off_centre

    def _hessian(self, matrix: Floats, own: Floats, diagonal: Floats) -> Hessian:
        inverse = 1 / (own + diagonal)
        ridge = np.where(inverse, diagonal, 0.0)

        def times(vector: Floats) -> Floats:
            if self.is_exact:
                product = np.einsum("ij,j", matrix, vector.ravel()).reshape(vector.shape)
                return product + ridge * vector
            check_cancelled()
            self._products += 1
            return self._centred(self._product(self._uncentred(vector))) + ridge * vector

        solve = self._solve or (lambda slopes, free: slopes * inverse * free)
        if matrix.size:
            solve = Cholesky(matrix, diagonal).solve
            is_steady = not LOSSES[self._loss.code].has_corner  # there curvatures jump at each step
            if is_steady and (self._budget > self._cheap or not self.is_exact):
                self._solve, self._products = solve, 0
        # As in `Dual.bound`. Balancing hands the intercept's slope on to the weights.
        prices = self._price / self._l2
        prices[..., -1] = (prices * self._variance)[..., :-1].max()
        return Hessian(times, solve, inverse, prices)


class Cholesky:
    """Solves with a part of a matrix, or of each of a stack. They are factorised anew only when
    that part changes."""

    def __init__(self, matrix: Floats, diagonal: Floats) -> None:
        self._matrix, self._diagonal, self._chosen = matrix, diagonal, b""

    def solve(self, vector: Floats, is_chosen: Mask) -> Floats:
        shape, diagonal = (-1, self._matrix.shape[-1]), np.empty((len(vector), 0))
        if self._chosen != (chosen := is_chosen.tobytes()):
            self._chosen, self._kept = chosen, np.flatnonzero(is_chosen.reshape(shape).any(axis=0))
            own, kept, size = self._matrix, self._kept, self._kept.size
            diagonal = np.where(is_chosen, self._diagonal, np.inf).reshape(shape).take(kept, 1)
            self._factors = np.zeros((len(diagonal), size, padded(size)))
            self._factors[..., :size] = own if size == shape[1] else own.take(kept, -2)[..., kept]
        part, solution = vector.reshape(shape).take(self._kept, 1), np.zeros(vector.shape)
        for factor, own, line in zip(self._factors, diagonal, part, strict=False):
            cholesky_solve(factor.ravel(), padded(line.size), own, line)
        solution.reshape(shape)[:, self._kept] = part
        return solution
