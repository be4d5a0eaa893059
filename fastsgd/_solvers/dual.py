"""Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013), for rows too wide for a
Hessian. It maximises the bound of `certificate`, one row's dual variable at a time.

It needs few epochs where a row's leverage is low, as for text and embeddings, or where rows are
nearly orthogonal. Otherwise, and without L2, each epoch is a step of the proximal point method
(Rockafellar, 1976): a heavier L2 penalty pulls the weights towards an anchor, which follows them.
Epochs then grow only as about the root of the leverage.

The intercept, which has no penalty, is the multiplier of an augmented Lagrangian. An L1 penalty is
one more block of dual variables, which soft thresholding solves.
"""

import math
from collections.abc import Sequence
from itertools import count
from typing import cast

import numpy as np

from fastsgd._data import sums
from fastsgd._data.dataset import Dataset
from fastsgd._data.views import FLOAT32, FLOAT64
from fastsgd._kernels.batch import ascent
from fastsgd._kernels.examples import NO_CLASS
from fastsgd._kernels.losses import LOSSES, SOFTMAX
from fastsgd._kernels.rows import SparseRows, padded
from fastsgd._kernels.shuffle import permutation
from fastsgd._simd.loads import aligned_zeros
from fastsgd._simd.types import Floats, RowNumbers
from fastsgd._simd.vectors import WIDEST
from fastsgd._solvers.certificate import Certificate
from fastsgd._solvers.objective import UNIT, Objective
from fastsgd._solvers.quadratic import FIRST_BUDGET, hessian_rows
from fastsgd._threads import check_cancelled

# Mean leverages, squared norm × curvature / (l2 × rows): at first if there is no L2, and where
# Newton's method wins, from zero and from a start.
_PROXIMAL_LEVERAGE, _HIGHEST_LEVERAGES = 5.0, (400.0, 25.0)
_BALANCE = 2.5, 16.0  # without L1, and with it, where few of a row's entries count
_INTERCEPT_RATE = 0.03  # of a row's mean squared norm
_INTERCEPT_LEAD = 30.0  # its curvature over that of its proximal term, at least
_MOST_EPOCHS, _SLOWEST_FALL = 4096, 0.7  # of the gap, while the epochs double
_MANY_MODELS, _FEWEST_EPOCHS = 16, 32
_NEGLIGIBLE = 0.1  # of the gap that is sought: a row with less takes no step
_RECENT = 8  # the primal model is the mean of about the last eighth of the epochs
_FINEST_IN_SINGLES = 1e-6  # a gap, over the constant's loss


def _squared_norm(objective: Objective) -> float:
    return (objective.data.moments.variance / objective.units**2).sum()


def _unit_l2(objective: Objective) -> float:
    """The L2 penalty under which the mean leverage is 1."""
    return _squared_norm(objective) * objective.constant.curvature / objective.data.n_rows


def suits_ascent(objective: Objective, n_models: int = 1, is_warm: bool = False) -> bool:
    """Many models that share its passes are quicker even than cheap Hessians of their own."""
    data, n_classes = objective.data, getattr(objective.constant.intercept, "size", 1)
    is_narrow = hessian_rows(data, FIRST_BUDGET / (1 if objective.l1 else 2), n_classes) == math.inf
    is_smooth = n_classes == 1 and not LOSSES[objective.loss.code].has_corner
    suits_newton = (is_narrow and n_models < _MANY_MODELS) or not isinstance(data, Dataset)
    by_coordinates = (is_smooth and data.is_sparse) or (n_classes == 1 and not objective.l2)
    if suits_newton or (by_coordinates and objective.l1 and data.suits_coordinates):
        return False
    if LOSSES[objective.loss.code].has_log_link or not 0 < _unit_l2(objective) < math.inf:
        return False
    # Fewer rows than columns leave a classifier few, independent dual variables.
    is_margin = objective.loss.is_margin or not (data.classes is None or data.is_sparse)
    is_separable = is_margin and data.n_rows < data.n_columns
    if hessian_rows(data, FIRST_BUDGET) and not (objective.l1 and n_classes > 1):
        return _unit_l2(objective) < _HIGHEST_LEVERAGES[is_warm] * objective.l2
    if is_smooth and objective.l2 and not is_separable:  # Newton's method takes them one by one
        return _unit_l2(objective) < _HIGHEST_LEVERAGES[is_warm] * objective.l2 * data.n_models
    return bool(objective.l2 or objective.l1)


class DualAscent:
    """The certificates' models share its passes: consecutive classes, labels or targets, or all
    the classes of one softmax. Its weights are for centred rows, in the penalty's units."""

    def __init__(self, certificates: Sequence[Certificate]) -> None:
        self._certificates, objectives = certificates, [each.objective for each in certificates]
        self._objective, self._data = first, data = objectives[0], cast(Dataset, objectives[0].data)
        self._l2 = first.l2 or max(map(_unit_l2, objectives)) / _PROXIMAL_LEVERAGE
        has_intercept, self._examples = first.fixed_intercept is None, data.examples
        least = _INTERCEPT_LEAD * self._l2 / first.constant.curvature
        self._intercept_rate = (least + _INTERCEPT_RATE * _squared_norm(first)) * has_intercept
        self._units = np.zeros((2, padded(data.n_columns)))
        self._shift, self._scales = self._units[:, : data.n_columns]
        self._scales[:] = 1 / first.units
        if has_intercept and not data.is_sparse:  # centred rows are shorter, so steps are longer
            self._shift -= data.moments.mean
        is_joint, rows = first.loss.code == SOFTMAX, data.examples.rows
        if isinstance(rows, SparseRows) and first.units is not UNIT:
            values = (rows.values * self._scales[rows.columns]).astype(data.dtype, copy=False)
            self._examples = data.examples._replace(rows=rows._replace(values=values))
        roles = data.roles if is_joint else [each.data.role for each in objectives]
        self._lines = [slice(len(roles))] if is_joint else range(len(roles))  # by certificate
        self._lanes = np.zeros((ascent.LINES, padded(len(roles))))
        self._lanes[ascent.POSITIVE] = NO_CLASS
        self._lanes[: ascent.NEGLIGIBLE, : len(roles)] = np.array(roles).T[2:]
        allowed = np.array([each.allowed_gap(each.origin_value / 2) for each in certificates])
        self._promising = 2 * allowed
        is_rough = all(allowed >= [_FINEST_IN_SINGLES * each.constant.value for each in objectives])
        dtype = FLOAT32 if is_rough and len(roles) > 1 and data.classes is not None else FLOAT64
        self._matrix, thetas = sums.new_matrix(rows, len(roles), dtype)
        self._matrix.intercepts[:] = np.ravel([each.theta[..., -1] for each in certificates])
        self._coefs, self._gaps = thetas[:, :-1], np.zeros(data.n_rows)
        self._line = aligned_zeros(size := sums.line_size(rows, dtype)).view(dtype)[:size]
        self._duals = np.zeros(data.n_rows * len(roles) + WIDEST, dtype)
        self._shrinkage = self._anchor = 0.0
        self._drift = np.zeros(len(roles))  # -intercept rate · Σ weight · u / (l2 · rows)

    def ascend(self) -> None:
        """Until each certificate is complete, its gap falls too slowly, or the epochs have cost as
        much as a Hessian. Newton's method then does better."""
        n_rows, seeds, size = self._data.n_rows, count(1), len(self._certificates)
        average, (gaps, reviewed, next_proofs) = np.zeros(1), np.zeros((3, size))
        is_open = np.array([not each.is_complete for each in self._certificates])
        # A hinge's gap falls slowly at first. Without any Hessian, Newton's method is slow too.
        patience = _FEWEST_EPOCHS * (0.5 if hessian_rows(self._data, _MOST_EPOCHS) else 2)
        for epoch in range(1, _MOST_EPOCHS + 1):
            before, gaps = gaps, self._visit(permutation(n_rows, next(seeds)))
            if epoch >= _RECENT:
                latest = self._thetas(slice(None))
                average = latest + (average - latest) * (1 - _RECENT / epoch)
            is_spent = hessian_rows(self._data, epoch, len(self._coefs) // size) == math.inf
            last = _FEWEST_EPOCHS if is_spent else _MOST_EPOCHS
            is_stalled = ~(gaps < _SLOWEST_FALL * reviewed) | (epoch >= last)
            is_stalled &= epoch.bit_count() == 1 and epoch >= patience
            reviewed = gaps if epoch.bit_count() == 1 else reviewed
            # Gaps as the rows were met lag behind the true one, and more so the faster they fall.
            # A failed proof shows by how much.
            lag = np.fmin(2 * np.sqrt(gaps / before), 1.0)
            # An epoch serves all models and a proof only one, so proofs wait until all are due.
            is_due = ((gaps * lag < self._promising) & (epoch >= next_proofs))[is_open].all()
            for k in np.flatnonzero(is_open & (is_due | is_stalled)).tolist():
                certificate, own = self._certificates[k], self._lines[k]
                theta = self._thetas(own) if epoch <= _RECENT else average[own] * (latest[own] != 0)
                duals = self._duals[:-WIDEST].reshape(n_rows, -1)[:, own]
                state = certificate.objective.new_state(duals)
                factors = certificate.objective.first_factors(state, theta[..., -1:])
                if certificate.prove(state, theta, theta, factors) or is_stalled[k]:
                    is_open[k] = self._lanes[ascent.POSITIVE_WEIGHT : ascent.NEGLIGIBLE, own] = 0
                    if not certificate.is_complete:  # the gap that smoothing leaves falls as mu²
                        certificate.mu *= min(certificate.gap / certificate.origin_value, 1) ** 0.5
                    continue
                shortfall = certificate.gap / certificate.allowed_gap(certificate.value)
                self._promising[k], next_proofs[k] = gaps[k] * max(1 / shortfall, 0.5), 1.2 * epoch
            if not is_open.any():
                return
            # Rows that hold most of the gap are visited again, for half an epoch's work.
            busy = np.flatnonzero(self._gaps > self._gaps.mean() / 2).astype(np.uint32)
            for _ in range(min(n_rows // (2 * busy.size), 4) if busy.size else 0):
                self._visit(busy[permutation(busy.size, next(seeds))])
            self._move_anchor()

    def _move_anchor(self) -> None:
        """The penalty goes halfway, in logarithms, to where the weights w and the dual variables u
        are equally far from zero in the method's own norm (as in Applegate and others, 2021):

            l2 · |w|² · balance = |u|² · squared norm / (l2 · rows²)
        """
        own, coefs, old, data = self._objective, self._coefs, self._l2, self._data
        ratio = np.divide(sums.inner(self._duals, self._duals), sums.inner(coefs, coefs))
        balanced = math.sqrt(ratio * _squared_norm(own) / _BALANCE[bool(own.l1)]) / data.n_rows
        if 0 < (change := math.sqrt(balanced / old * data.moments.weight / data.n_rows)) < math.inf:
            self._l2 = max(own.l2, change * old)
        if max(old, self._l2) > own.l2:
            anchor, factor = self._anchor, old / self._l2
            self._anchor = (1 - own.l2 / self._l2) * coefs
            coefs[:] = self._anchor + factor * (coefs - anchor)
            self._drift, self._shrinkage = factor * self._drift, factor * self._shrinkage
            self._threshold()

    def _thetas(self, own: slice | int) -> Floats:
        coefs, size = self._coefs[own], self._line.size and self._shift.size
        offsets = np.einsum("...i,i", coefs[..., :size], self._shift[:size] * self._scales[:size])
        thetas = np.empty_like(coefs, float, shape=(*coefs.shape[:-1], coefs.shape[-1] + 1))
        np.multiply(coefs, self._scales, out=thetas[..., :-1])
        thetas[..., -1] = self._matrix.intercepts[own] + offsets
        return thetas

    def _visit(self, order: RowNumbers) -> Floats:
        """Returns each certificate's mean gap, as the rows were met."""
        intercepts, lanes = self._matrix.intercepts, self._lanes[:, : len(self._coefs)]
        lanes[ascent.GAP], shares = 0.0, len(self._coefs) // self._promising.size
        lanes[ascent.NEGLIGIBLE] = self._promising * _NEGLIGIBLE / shares
        intercepts += self._drift
        self._drift -= intercepts
        check_cancelled()
        data, loss = self._data, self._objective.loss
        rates = 1 / (self._l2 * data.n_rows), self._intercept_rate
        inputs = self._examples, order, loss, data.classes is not None
        buffers = self._units, self._lanes, self._line, self._duals, self._gaps
        sums.run(ascent.ascend, *inputs, *rates, *buffers, self._matrix, kind=self._line.itemsize)
        self._drift += intercepts
        self._threshold()
        return lanes[ascent.GAP].reshape(-1, shares).sum(axis=1) / self._data.n_rows

    def _threshold(self) -> None:
        if limit := self._objective.l1 / self._l2:
            self._coefs += self._shrinkage
            self._shrinkage = self._coefs.clip(-limit, limit)
            self._coefs -= self._shrinkage
