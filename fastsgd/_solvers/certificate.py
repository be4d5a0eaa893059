"""A proof of how near a model is to the optimum: the duality gap.

Give each row a dual variable u. Since loss(z) >= L(z, u) for every score z, and L is linear in the
model, the optimum is at least

    mean L(z, u) - v · w - Σ max(|v| - l1, 0)² / (2 l2),  where v = mean u x,

provided that the u add up to zero if there is an intercept. With no l2, |v| <= l1 has to hold.
Means are weighted, and the equalities are taken to hold once they do to rounding.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastsgd._data.sums import DualSums, inner
from fastsgd._kernels.batch.passes import ROUNDING
from fastsgd._simd.types import Floats
from fastsgd._solvers.objective import Factors, Objective

# Of the constant's loss. A corner can be narrowed only to about the root of the rounding error.
_SMALLEST_GAP, _SMALLEST_GAIN = 1e-9, 1e-4
_STATIONARY = 1e-6  # of the magnitudes of a gradient's terms


class Dual(NamedTuple):
    """What a bound needs of the dual variables. It serves for any penalty."""

    value: float  # mean L(z, u) - v · w
    gradient: Floats  # |v|, less its rounding

    @classmethod
    def of(cls, sums: DualSums, coef: Floats, n_rows: int) -> Self:
        rounding, sizes = ROUNDING * sums.magnitudes, np.abs(sums.gradient)
        doubt = inner(rounding, np.abs(coef).sum(axis=0) if coef.ndim > 1 else np.abs(coef))
        sizes -= rounding
        sizes /= n_rows
        return cls((sums.tangent - inner(sums.gradient, coef) - doubt) / n_rows, sizes)

    def bound(self, objective: Objective) -> float:
        sizes, least = self.gradient / objective.units, objective.least
        if objective.l2:
            excess = np.maximum(sizes, objective.l1, out=sizes)
            excess -= objective.l1
            return self.value - inner(excess, excess) / (2 * objective.l2)
        if (largest := sizes.max()) <= objective.l1:
            return self.value
        return least + (self.value - least) * objective.l1 / largest  # by shrinking u; L is concave


class Certificate:
    """The best model so far, and the best lower bound.

    It is complete once their gap is at most `tol` times the smaller of the gain over the constant
    and the objective itself, or `slack` times the constant's loss. Without a penalty there may be
    no feasible dual point to find, and one that is as good as feasible completes it too.
    """

    def __init__(self, objective: Objective, tol: float, slack: float, before: Self | None) -> None:
        self.objective, self.tol, self.slack = objective, tol, slack
        loss, constant = objective.loss, objective.constant
        self.theta, self.value, self.values = objective.origin, math.inf, list[float]()
        self.bound = objective.least
        self.dual: Dual | None = None
        self.slope = 0.0, 0.0  # the sum of the rows' slopes at the latest proof, and of their sizes
        self.origin_value = constant.value
        if objective.fixed_intercept is not None:
            origin = self.theta if self.theta.ndim > 1 else self.theta[-1:]  # that spares a pass
            self.origin_value = objective.mean_loss(origin)
        # How far corners are smoothed: at first, over a typical error.
        self.mu = max(constant.typical_error / ((loss.high - loss.low) or 1.0) - loss.gamma, 0.0)
        self.is_stationary = False
        # Without a penalty, separable classes have no optimum. The objective only tends to zero,
        # and is near enough once all rows together lose less than one wrong row would.
        may_separate = not (objective.l1 or objective.l2 or objective.data.classes is None)
        self._separated = min(tol, 0.1 / objective.data.n_rows) * constant.value * may_separate
        if before:
            self.mu, old = before.mu, before.objective
            # Its loss and dual variables hold under any penalty. A final solve wants more digits.
            if slack and old.data.shared is objective.data.shared and old.loss == loss:
                change = objective.penalty(before.theta) - old.penalty(before.theta)
                self.offer(before.theta, before.value + change)
                self.dual = before.dual
                self.bound = max(self.bound, self.dual.bound(objective) if self.dual else -math.inf)

    def allowed_gap(self, value: float) -> float:
        scale, gain = self.objective.constant.value, self.origin_value - value
        gain = max(gain, _SMALLEST_GAIN * scale) if self.mu else gain
        size = min(gain, abs(value), value - self.objective.least)
        size = scale if 0 < value < self._separated else size
        return max(self.tol * size, max(self.slack, _SMALLEST_GAP) * scale)

    @property
    def gap(self) -> float:
        return max(self.value - self.bound, math.ulp(1.0) * abs(self.value))  # no less can be seen

    @property
    def is_complete(self) -> bool:
        return self.is_stationary or self.gap <= self.allowed_gap(self.value) < math.inf

    def checked(self, dtype: Any) -> Floats:
        """The model. Unless weights of this type can hold it, that raises FloatingPointError."""
        largest = max(self.theta.max(), -self.theta.min())
        if not (largest < np.finfo(dtype).max and math.isfinite(self.value)):
            raise FloatingPointError
        return self.theta

    def offer(self, theta: Floats, value: float) -> bool:
        """Of two that are equal to rounding, the later is the nearer."""
        if is_best := value - ROUNDING * abs(value) <= self.value:
            self.theta, self.value = theta, value
        return is_best

    def prove(self, state: Any, theta: Floats, step: Floats, factors: Factors) -> bool:
        """Offer `theta`, which is a `step` away from the `state`, with the slopes that the state
        predicts there as dual variables. Returns whether that completes the certificate.

        Scaling makes them feasible, in further passes. Under L1, the bound that concavity gives
        without a pass is looser, but often enough.
        """
        objective, data = self.objective, self.objective.data
        sums = objective.dual_sums(state, step, factors)
        self.values.append(sums.loss / data.n_rows + objective.penalty(theta))
        is_best = self.offer(theta, self.values[-1])
        self.slope = sums.slope if is_best else math.nan, sums.positive + sums.negative
        needed = self.value - self.allowed_gap(self.value)
        for _ in range(0 if self.is_complete else 3):
            dual = Dual.of(sums, theta[..., :-1], data.n_rows)
            self.is_stationary |= self._passes_first_order_test(sums, theta, needed)
            change = self._feasible_factors(sums, dual)
            is_balanced = not isinstance(change, np.ndarray)
            bound = dual.bound(objective) if is_balanced and objective.is_convex else -math.inf
            if bound > self.bound:
                self.bound, self.dual = bound, dual
            if self.is_complete or (change in (0, 1) if is_balanced else not np.any(change)):
                break
            factors = factors * change
            sums = objective.dual_sums(state, step, factors)
        return self.is_complete

    def _passes_first_order_test(self, sums: DualSums, theta: Floats, needed: float) -> bool:
        """Only where no bound can be had: the dual variables are as good as feasible."""
        objective, data = self.objective, self.objective.data
        if (objective.l1 or objective.l2) and objective.is_convex:
            return False
        coef, l1 = theta[..., :-1], data.n_rows * objective.l1 * objective.units
        gradient = sums.gradient + data.n_rows * objective.l2 * objective.units**2 * coef
        gradient = np.abs(gradient + l1 * np.sign(coef)) - l1 * (coef == 0)
        spread = np.sqrt(data.moments.variance)  # for a column whose rows have no slope left
        negligible = _STATIONARY * sums.magnitudes + _STATIONARY**2 * np.sum(sums.positive) * spread
        value = sums.tangent / data.n_rows + objective.penalty(theta)
        return bool(value >= needed and (gradient <= negligible).all())

    def _feasible_factors(self, sums: DualSums, dual: Dual) -> Factors:
        """First to balance the u, and then to meet |v| <= l1."""
        objective = self.objective
        factors = objective.balancing_factors(sums.positive, sums.negative)
        largest = 0.0 if objective.l2 else (dual.gradient / objective.units).max()
        if isinstance(factors, np.ndarray) or largest <= objective.l1:
            return factors
        return objective.l1 / largest * (1 - 100 * ROUNDING)  # v rounds as its terms do
