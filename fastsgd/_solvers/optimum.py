"""The optimum of an objective, from sums over rows alone.

Each step goes along the gradient times an inverse curvature. On narrow tables that is the Hessian's
(Newton's method); on wide ones it starts from the columns' variances. While it is not taken anew,
the last few steps correct it (L-BFGS). Either way the columns' units and offsets drop out, so X is
never scaled, copied or densified. Corners of the loss and the penalty are rounded, ever less.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastsgd._data.dataset import Summable
from fastsgd._data.sums import NOTHING, LossSums, Moments, inner
from fastsgd._kernels.losses import LOSSES, Rounding
from fastsgd._kernels.matrices import newton_direction
from fastsgd._kernels.rows import padded
from fastsgd._simd.loads import Floats
from fastsgd._solvers.dual import dual_optimum
from fastsgd._solvers.objective import Objective
from fastsgd._threads import BLOCK_ENTRIES, check_cancelled

WIDEST_FOR_HESSIAN = 1024
# Corners are rounded over shares of a typical error; the last costs an eighth of its size at most.
_WIDEST_SHARE, _NARROWEST_SHARE, _NARROWEST_L1_SHARE, _NARROWING = 1.5, 0.015, 1.5e-4, 10.0
# Shares of the constant's loss. Where Newton's method converges quadratically, digits are cheap.
_FINE_TOLERANCE, _TOLERANCE, _ROUGH_TOLERANCE = 1e-7, 3e-4, 3e-3
_SEPARATED = 1e-3  # below this, classes gain nothing but ever larger weights
_MOST_STEPS, _MOST_HALVINGS, _REMEMBERED_STEPS = 1000, 40, 6
_PATIENCE = 30.0
# A step's bend is the share that it loses of what its first slope promised.
_NEWTON_BEND, _STRAIGHT_BEND, _LEAST_BEND = 0.5, 0.15, 0.01
_SAMPLED_ROWS_PER_COLUMN, _FEWEST_SAMPLED_ROWS, _STEPS_ON_A_SAMPLE = 200, 4000, 6
# Nanoseconds, to weigh a Hessian against passes over the rows.
_CALL, _ROW, _DENSE_ENTRY, _SPARSE_ENTRY, _PRODUCT = 20_000, 8.0, 0.3, 2.0, 0.03


class Progress(NamedTuple):
    theta: Floats
    value: float
    expected_gain: float  # of all further steps
    knows_hessian: bool


class _Point(NamedTuple):
    theta: Floats
    value: float
    gradient: Floats
    stiffness: Floats  # the penalty's second derivatives; infinite for what must not move
    curvature: float  # the loss's mean second derivative
    hessian: Floats  # of the summed loss; may be empty


def hessian_cost(objective: Objective) -> float:
    """In passes over the rows."""
    data, side = objective.data, objective.data.n_columns + 1
    if side > WIDEST_FOR_HESSIAN:
        return math.inf
    entry = _SPARSE_ENTRY if data.is_sparse else _DENSE_ENTRY
    one_pass = _CALL + data.n_rows * (_ROW + entry * data.row_entries)
    return _PRODUCT * side * side * (data.n_rows + side) / one_pass


class Search:
    """`patience` is the most passes that a first Hessian may cost; a dearer one waits until as many
    steps have been taken. The Hessian of a `sample` serves for the first few."""

    def __init__(
        self,
        objective: Objective,
        columns: Moments,
        patience: float = _PATIENCE,
        sample: Objective | None = None,
    ) -> None:
        self.values: list[float] = []
        self._sample = sample
        self._expansion: tuple[Floats, LossSums] | None = None
        self._objective, self._n_rows = objective, objective.data.n_rows
        self._l1, self._l2 = objective.l1 * objective.units, objective.l2 * objective.units**2
        self._damping = 0.1 if LOSSES[objective.loss].has_corner else 0.01
        centre, self._variance = columns.mean, columns.variance
        self._stiffness = np.zeros(centre.size + 1)
        if objective.fixed_intercept is not None:
            centre, self._variance = 0 * centre, self._variance + centre**2
            self._stiffness[-1] = np.inf
        self._stiffness[:-1] = np.where(self._variance, self._l2, np.inf)
        self._offsets = np.zeros(padded(centre.size + 1))
        np.negative(centre, out=self._offsets[: centre.size])
        self._offsets[centre.size] = 1.0

        self._hessian_cost = (
            hessian_cost(objective) * (sample or objective).data.n_rows / self._n_rows
        )
        self._steps_to_hessian = self._hessian_cost * (self._hessian_cost > patience)
        self._factor, self._is_hessian_exact = NOTHING, False
        self._history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_REMEMBERED_STEPS)

    def descend(self, theta: Floats, share: float) -> Iterator[Progress]:
        """Ever better models, with corners rounded over `share` of a typical error."""
        self._history.clear()
        self._bend = _NEWTON_BEND
        here = self._evaluate(theta, share)
        for steps in range(_MOST_STEPS):
            direction = self._direction(here)
            fall = inner(here.gradient, direction)
            gain = min(self._expected_gain(here, fall, steps), here.value)
            yield Progress(here.theta, here.value, gain, self._factor.size > 0)
            if steps == _STEPS_ON_A_SAMPLE and self._sample:
                self._sample, self._hessian_cost = None, hessian_cost(self._objective)
            there = self._step(here, direction, fall, share)
            if there is None:
                return
            if not there.hessian.size:
                move, change = there.theta - here.theta, there.gradient - here.gradient
                if (product := inner(move, change)) > 0:
                    self._history.append((move, change, product))
            here = there

    def _expected_gain(self, point: _Point, fall: float, steps: int) -> float:
        """A damped Hessian sees too little of what is left, and variances alone far too little."""
        if self._factor.size:
            blindness = 1 + 5 * self._damping
            if not LOSSES[self._objective.loss].has_corner:  # the last step showed how much
                blindness = max(blindness, _NEWTON_BEND / max(self._bend, _LEAST_BEND))
            return blindness * fall / 2
        blindness, gradient = 9 + 30 / (steps + 1) ** 2, point.gradient
        if isinstance(self._l2, float) and self._l2:  # no direction is flatter than the penalty
            by_intercept = gradient[-1] ** 2 / (point.curvature + point.stiffness[-1] + 1e-300)
            by_weights = inner(gradient[:-1], gradient[:-1]) / self._l2
            return min(blindness * fall, by_weights + blindness * by_intercept) / 2
        return blindness * fall / 2

    def _step(self, here: _Point, direction: Floats, fall: float, share: float) -> _Point | None:
        """Backtrack, by parabolas, to a point that is lower.

        If the way there is still straight, it ends at a wall, as when inflated weights shrink.
        The step then goes on towards the wall.
        """
        length, too_long, found = 1.0, 1.0, None
        for _ in range(_MOST_HALVINGS if 0 < fall < math.inf else 0):
            there = self._evaluate(here.theta - length * direction, share)
            bend = (there.value - here.value) / length / fall + 1
            if found and not there.value < found.value:
                break
            if bend < 0.99:
                if not found:
                    change = 4.0 if length < 1 else 1 / 3 if bend < _NEWTON_BEND else 1.0
                    self._damping = min(change * self._damping, 1.0)
                found, self._bend = there, bend
                if bend > _STRAIGHT_BEND or too_long < 3 * length:
                    break
                length = math.sqrt(length * too_long)
            else:
                length, too_long = length * min(max(0.05, _NEWTON_BEND / bend), 0.5), length
        return found

    def _evaluate(self, theta: Floats, share: float) -> _Point:
        check_cancelled()
        objective, record = self._objective, LOSSES[self._objective.loss]
        width = share * objective.constant.typical_error if record.has_corner else 0.0
        is_final = (
            self._is_hessian_exact
            and self._factor.size
            and record.is_quadratic
            and not objective.l1
        )
        offsets = self._offsets if self._steps_to_hessian <= 1 and not is_final else NOTHING
        self._steps_to_hessian -= 1
        sums = self._sums(theta, Rounding(width, self._damping), offsets)

        pull, stiffness = np.zeros(theta.size), self._stiffness
        np.multiply(self._l2, theta[:-1], out=pull[:-1])
        value = sums.loss / self._n_rows + inner(pull, theta) / 2
        if objective.l1:
            corners = self._l1_corners(share)
            sizes = np.hypot(theta[:-1], corners)
            value += (self._l1 * (sizes - corners)).sum()
            pull[:-1] += self._l1 * theta[:-1] / sizes
            stiffness = stiffness.copy()
            stiffness[:-1] += self._l1 / sizes * np.maximum((corners / sizes) ** 2, self._damping)
        pull += sums.gradient / self._n_rows
        curvature = sums.curvature / self._n_rows
        return _Point(theta, value, pull, stiffness, curvature, sums.hessian)

    def _sums(self, theta: Floats, rounding: Rounding, offsets: Floats) -> LossSums:
        if self._expansion:
            return self._expanded(theta, *self._expansion)
        objective = self._objective
        if not (self._sample and offsets.size):
            sums = objective.sums(theta, rounding, True, offsets)
            self._is_hessian_exact |= offsets.size > 0
            if offsets.size and objective.l1 and LOSSES[objective.loss].is_quadratic:
                self._expansion = theta, sums._replace(hessian=sums.hessian.copy())
            return sums
        sums = objective.sums(theta, rounding, True)
        part = self._sample.sums(theta, rounding, True, offsets)
        hessian = part.hessian * (sums.weight / part.weight)
        # One row's worth of each column keeps those in check that the sample has hardly seen.
        hessian[:: offsets.size + 1][: theta.size - 1] += self._variance * (
            sums.curvature / self._sample.data.n_rows
        )
        return sums._replace(hessian=hessian)

    def _expanded(self, theta: Floats, origin: Floats, sums: LossSums) -> LossSums:
        """One pass tells a quadratic loss everywhere, which spares an L1 search all others."""
        size, move = theta.size, theta - origin
        lower = np.tril(sums.hessian.reshape(self._offsets.size, -1)[:size, :size])
        centred, offsets = move.copy(), self._offsets[: size - 1]
        centred[-1] -= inner(offsets, move[:-1])
        change = (
            np.einsum("ij,j", lower, centred)
            + np.einsum("ji,j", lower, centred)
            - lower.diagonal() * centred
        )
        change[:-1] -= offsets * change[-1]
        loss = sums.loss + inner(move, sums.gradient + change / 2)
        return sums._replace(
            loss=max(loss, 0.0), gradient=sums.gradient + change, hessian=sums.hessian.copy()
        )

    def _l1_corners(self, share: float) -> Floats:
        """Weights this small barely show, either in the predictions or in the penalty."""
        constant = self._objective.constant
        by_penalty = self._l1 * math.sqrt(self._variance.size) / constant.value
        return share / np.maximum(np.sqrt(self._variance) / constant.typical_error, by_penalty)

    def _direction(self, point: _Point) -> Floats:
        if point.hessian.size:
            self._factor, self._steps_to_hessian = point.hessian, self._hessian_cost
            self._history.clear()
            return self._solve(point, point.gradient, point.stiffness * self._n_rows)
        rest, shares = point.gradient, []
        for move, change, product in reversed(self._history):
            shares.append(inner(move, rest) / product)
            rest = rest - shares[-1] * change
        direction = self._solve(point, rest)
        if self._history and not self._factor.size:
            _, change, product = self._history[-1]
            direction *= product / (inner(change, self._solve(point, change)) or product)
        for move, change, product in self._history:
            direction += (shares.pop() - inner(change, direction) / product) * move
        return direction

    def _solve(self, point: _Point, gradient: Floats, diagonal: Floats = NOTHING) -> Floats:
        """The inverse curvature times `gradient`. A `diagonal` completes a new Hessian."""
        if self._factor.size:
            direction = np.empty(gradient.size)
            newton_direction(self._factor, diagonal, self._offsets, gradient, direction)
            direction *= self._n_rows
            return direction
        offsets, curvature = self._offsets[: gradient.size - 1], point.curvature + 1e-300
        direction = gradient.copy()
        weights = direction[:-1]
        weights += gradient[-1] * offsets
        weights /= curvature * self._variance + point.stiffness[:-1]
        direction[-1] = gradient[-1] / (curvature + point.stiffness[-1]) + inner(offsets, weights)
        return direction

    def minimum(
        self, tolerance: float | None, is_rough: bool, start: Floats | None = None
    ) -> Floats:
        """A `start` has been through the wider roundings already."""
        objective, constant = self._objective, self._objective.constant
        flat, fixed = np.zeros(self._stiffness.size), objective.fixed_intercept
        flat[-1] = constant.intercept if fixed is None else fixed
        if not constant.value:
            return flat
        record, shares = LOSSES[objective.loss], self._shares(min((tolerance or 1) / 1e-3, 1.0))
        floor = min(_SEPARATED, tolerance or 1) * constant.value if record.needs_classes else 0.0
        theta, first = (
            (flat, 0)
            if start is None
            else (start, max(len(shares) - 1 - bool(objective.l1) * 2, 0))
        )
        for stage in range(first, 1 if is_rough else len(shares)):
            share = shares[stage]
            if stage > first and record.is_margin:
                # With a rare class the optimum may be the constant. Weights then shrink with the
                # rounding, and only their direction, which ranks the rows, is left to preserve.
                shrunk = flat + (theta - flat) * (share / shares[stage - 1])
                theta = min(theta, shrunk, key=objective.value)
            is_cheap = share == shares[-1] and not (is_rough or record.has_corner or self._sample)
            needed = max(
                tolerance or _TOLERANCE, _ROUGH_TOLERANCE * (1.0 if is_rough else min(share, 1.0))
            )
            for steps, progress in enumerate(self.descend(theta, share)):
                if start is theta and not progress.value < 2 * constant.value and fixed is None:
                    return self.minimum(
                        tolerance, is_rough
                    )  # it goes wild on rows that it has not seen
                theta = progress.theta
                is_fine = is_cheap and progress.knows_hessian and not tolerance
                self.values.append(progress.value)
                left = progress.expected_gain / constant.value
                if tolerance:  # a slow descent hides what is left
                    left = max(left, self._recent_gain(steps))
                if not left > (_FINE_TOLERANCE if is_fine else needed) or progress.value < floor:
                    break
        return self._with_zeros(theta) if objective.l1 and not is_rough else theta

    def _recent_gain(self, steps: int) -> float:
        """Of the last third or quarter of all steps; infinite until this stage has had so many."""
        objective, latest = self._objective, self.values[-1]
        is_margin = LOSSES[objective.loss].is_margin
        part = 3 if is_margin and not self._factor.size else 4
        span = max(len(self.values) // part, 2 * is_margin)
        if steps < span:
            return math.inf
        return (self.values[-1 - span] - latest) / max(objective.constant.value, latest)

    def _shares(self, fineness: float) -> list[float]:
        objective, record = self._objective, LOSSES[self._objective.loss]
        if not (record.has_corner or objective.l1):
            return [0.0]
        widest, narrowest = _WIDEST_SHARE, _NARROWEST_SHARE * max(fineness, 1e-3)
        narrowest = min(narrowest, _NARROWEST_L1_SHARE) if objective.l1 else narrowest
        if record.is_margin:  # however rare a class, margins are ±1
            widest = 2.0 / objective.constant.typical_error
        count = max(round(math.log(widest / narrowest, _NARROWING)), 1)
        return [widest * (narrowest / widest) ** (stage / count) for stage in range(count + 1)]

    def _with_zeros(self, theta: Floats) -> Floats:
        """A rounded L1 penalty leaves a weight that belongs at zero within a few corners of it."""
        is_zero = np.abs(theta[:-1]) < 10 * self._l1_corners(_NARROWEST_L1_SHARE)
        dropped = np.where(is_zero, theta[:-1], 0.0)
        return theta - np.append(dropped, inner(self._offsets[: dropped.size], dropped))


def minimise(
    objective: Objective, tolerance: float | None = None, is_rough: bool = False
) -> tuple[Floats, list[float]]:
    """The optimal theta, and the objective at each step on all rows.

    It is within about `tolerance` times the constant's loss; if rough, good enough to tell whether
    a fit fell far short. A tall table is first solved on a sample.
    """
    data, start = objective.data, None
    if data.n_columns >= WIDEST_FOR_HESSIAN and not is_rough:
        theta = dual_optimum(objective, tolerance or _ROUGH_TOLERANCE)
        if theta is not None:
            return theta, [objective.value(theta)]
    size = float(max(_SAMPLED_ROWS_PER_COLUMN * data.n_columns, _FEWEST_SAMPLED_ROWS))
    if LOSSES[objective.loss].needs_classes and 4 * size < data.n_rows:  # enough of the rare class
        size /= math.sqrt(data.target_moments.variance + 1e-9)
    is_tall = 4 * size < data.n_rows and data.n_columns < WIDEST_FOR_HESSIAN and not is_rough
    part = data
    if is_tall and not LOSSES[objective.loss].is_quadratic:  # a few far rows may hold its curvature
        part = data.telling_sample(size)
    elif is_tall and not objective.l1:  # with L1, one pass over all rows is quicker
        part = data.sample(size)
    if part is data or not part.moments.weight:
        search = Search(objective, data.moments)
    else:
        sample = objective._replace(data=part)
        start = Search(sample, part.moments).minimum(max(tolerance or 0, _TOLERANCE), False)
        columns = part.moments if part.moments.variance.all() else data.moments
        search = Search(objective, columns, sample=sample)
    return search.minimum(tolerance, is_rough, start), search.values


def threads_for(data: Summable, n_jobs: int | None = None) -> int | None:
    """For several models. Larger tables already share their rows among threads, and smaller ones
    gain nothing."""
    return (
        n_jobs if BLOCK_ENTRIES / 64 < data.n_rows * (data.row_entries + 8) < BLOCK_ENTRIES else 1
    )
