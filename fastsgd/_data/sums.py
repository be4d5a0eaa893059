"""What can be computed from a block of rows. A model `theta` is its weights, then its intercept."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from fastsgd._data.sparse import as_table, densified
from fastsgd._data.views import FLOAT64, new_tuple, read_only
from fastsgd._kernels.batch import passes, scans
from fastsgd._kernels.batch.products import Matrix
from fastsgd._kernels.duality import RowLoss, Smoothing
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.rows import DenseRows, Rows, padded
from fastsgd._simd.jit import entry_point
from fastsgd._simd.loads import aligned_zeros
from fastsgd._simd.types import AnyFloats, Floats
from fastsgd._simd.vectors import WIDEST
from fastsgd._threads import blocks

_DENSE_BLOCK_ENTRIES = 2**17

Sum = TypeVar("Sum")
ThetaList = Sequence[Floats] | Floats

NOTHING = np.empty(0)
_SCORERS: dict[int, Callable[..., float]] = {}


def inner(first: AnyFloats, second: AnyFloats) -> float:
    """On long vectors BLAS would start threads, whose number would show in the result."""
    if first.size < 8192:
        return float(np.vdot(first, second))
    return float(np.einsum("i,i" if first.ndim == 1 else "ij,ij", first, second))


def added(first: Sum, second: Sum) -> Sum:
    """Plain records of sums are added field by field."""
    if isinstance(first, tuple) and not isinstance(first, Moments):
        return new_tuple(type(first), map(operator.add, first, second))  # type: ignore[call-overload]
    return operator.add(first, second)


class PrimalSums(NamedTuple):
    """Weighted sums over rows."""

    loss: float
    smoothed: float
    previous_smoothed: float
    gap: float  # the loss less its tangent at the smoothed slope
    weight: float
    squared_weight: float
    slope: float
    squared_slope: float
    curvature: float
    sampled: float  # the number of rows in the Hessian
    gradient: Floats
    hessian: Floats


def waiting_size(side: int) -> int:
    return WIDEST + scans.ROWS_AT_ONCE * side


def primal_sums(
    examples: Examples,
    state: Floats,
    loss: RowLoss,
    theta: Floats,
    with_gradient: bool = False,
    smoothing: Smoothing = Smoothing(),
    threshold: float = 0.0,
    shift: Floats = NOTHING,
) -> PrimalSums:
    """`theta` may be an intercept alone. With padded `shift`, the Hessian is taken as well."""
    side = shift.size
    scratch = (aligned_zeros if side else np.zeros)(passes.SCRATCH + waiting_size(side))
    gradient = np.zeros(theta.size + WIDEST) if with_gradient else NOTHING
    hessian = np.zeros(side * side) if side else NOTHING
    inputs = state, loss, theta.ravel(), smoothing, threshold, shift  # contiguous
    sums = run(passes.primal_sums, examples, *inputs, scratch, gradient, hessian)
    if with_gradient:
        gradient = gradient[: theta.size]
        gradient[-1] = sums[6]
    return PrimalSums._make((*sums, gradient, hessian))


class DualSums(NamedTuple):
    """Weighted sums over rows x, each with a dual variable u."""

    loss: float
    slope: float
    tangent: float  # L(z, u)
    positive: Any  # of the u above zero; under softmax, by the row's class and by that of u
    negative: float  # of the -u above zero
    gradient: Floats  # u x
    magnitudes: Floats  # |u x|


def dual_sums(
    examples: Examples, state: Floats, loss: RowLoss, step: Floats, factors: Any
) -> DualSums:
    vectors = np.zeros((2, 0 if factors is None else step.size + WIDEST))
    inputs = state, loss, step, np.full(2, 1.0 if factors is None else factors)
    sums = run(passes.dual_sums, examples, *inputs, np.empty(passes.SCRATCH), *vectors)
    return DualSums(*sums, *vectors[:, : step.size - 1])


def hessian_product(examples: Examples, state: Floats, vector: Floats) -> Floats:
    product = np.zeros(vector.size + WIDEST)
    last = run(passes.hessian_product, examples, state, vector, product)
    product[vector.size - 1] = last
    return product[: vector.size]


def run(kernel: Callable[..., Sum], examples: Examples, *arguments: object, kind: int = 0) -> Sum:
    """Call a kernel whose other arguments always have the same types, for each `kind`."""
    entry = entry_point(kernel, (examples.rows.kind, kind), examples, *arguments)
    return entry(examples, *arguments)


def line_size(rows: Rows, dtype: Any = FLOAT64) -> int:
    """Of a buffer for a dense row and an intercept, in whole vectors."""
    packed = 8 // dtype.itemsize
    return packed * padded(rows.n_columns // packed + 1) * (type(rows) is DenseRows)


def new_matrix(rows: Rows, n_models: int, dtype: Any = FLOAT64) -> tuple[Matrix, Any]:
    """Zeros, and a view of the weights with a line for each model, and room for its intercept."""
    size = n_models * (side := (line := line_size(rows, dtype)) or rows.n_columns + 1)
    weights = aligned_zeros(size * dtype.itemsize // 8 + 3 * line + WIDEST).view(dtype)  # for tiles
    thetas = weights[:size].reshape(n_models, side, order="C" if line else "F")
    return Matrix(weights, np.zeros(n_models)), thetas[:, : rows.n_columns + 1]


def matrix_of(rows: Rows, thetas: Floats) -> Matrix:
    """They may be intercepts alone. For sparse rows, column-major weights are not copied."""
    if type(rows) is not DenseRows or thetas.shape[1] == 1:
        return Matrix(thetas[:, :-1].T.ravel(), thetas[:, -1].copy())
    matrix, lines = new_matrix(rows, len(thetas))
    lines[:] = thetas
    return matrix


def targets_and_weights(examples: Examples) -> tuple[Floats, Floats]:
    n_rows = examples.stop - examples.start
    targets, weights = np.empty(n_rows), np.empty(n_rows)
    run(scans.read_targets, examples, targets, weights)
    return targets, weights


def target_sample(examples: Examples, step: int) -> list[Floats]:
    """Every so many rows' targets, over their weights."""
    return [np.array(targets_and_weights(examples))[:, ::step].copy()]


def quantile(values: Floats, weights: Floats, share: float) -> float:
    """The lowest value at which the weight so far reaches `share` of the total."""
    ranking = values.argsort()
    so_far = weights[ranking].cumsum()
    return values[ranking[so_far.searchsorted(share * so_far[-1])]]


def score_rows(examples: Examples, coefs: AnyFloats, intercepts: AnyFloats, out: Floats) -> bool:
    """Fill the flat `out` with the scores under the flat `coefs`. False if any is not finite."""
    kind = examples.rows.kind * 16 + coefs.itemsize
    if kind not in _SCORERS:
        arguments = examples, read_only(coefs), read_only(intercepts), out
        _SCORERS[kind] = entry_point(scans.predict_rows, kind, *arguments)
    return _SCORERS[kind](examples, coefs, intercepts, out) == 0


def predictions(examples: Examples, thetas: ThetaList) -> Floats:
    """A column for each of the `thetas`."""
    lines, scores = np.asarray(thetas), np.empty((examples.stop - examples.start, len(thetas)))
    score_rows(examples, lines[:, :-1].ravel(), lines[:, -1].copy(), scores.ravel())
    return scores


def dense_blocks(examples: Examples, centre: Floats) -> Iterator[tuple[Examples, Floats]]:
    """The rows [x - centre, 1] as float64, a small block at a time. They have to be consecutive."""
    width, table = centre.size + 1, as_table(examples.rows)
    # A block shorter than it is wide would spend its time on the result, not on the rows.
    block_entries = max(_DENSE_BLOCK_ENTRIES, min(4 * width * width, 2**23))
    for start, stop in blocks(examples.stop - examples.start, width, block_entries):
        part = examples._replace(start=examples.start + start, stop=examples.start + stop)
        block = np.ones((stop - start, width))
        np.subtract(densified(table[part.start : part.stop]), centre, out=block[:, :-1])
        yield part, block


def leave_out(examples: Examples, state: Floats, centre: Floats, inverse: Floats) -> int:
    """Give each row a the score that it has after a Newton step without it (Rad and Maleki, 2020).
    With its slope u and curvature h, that is z + u q / (1 - h q), for q = weight · aᵀ H⁻¹ a."""
    for part, a in dense_blocks(examples, centre):
        scores, slopes, curvatures = state.reshape(3, -1)[:, part.start : part.stop]
        q, moves = targets_and_weights(part)[1], slopes != 0  # under a hinge, few rows do
        q[moves] *= np.einsum("ij,ij->i", (a := a[moves]) @ inverse, a)
        scores += slopes * q / np.maximum(1 - curvatures * q, passes.ROUNDING)
    return 0


def gram(examples: Examples) -> Floats:
    """AᵀA for A = [X, 1]."""
    parts = dense_blocks(examples, np.zeros(examples.rows.n_columns))
    return reduce(operator.add, (block.T @ block for _, block in parts))


class Moments(NamedTuple):
    """Of the columns, by sample weight."""

    weight: float
    nonzeros: Any  # the weighted count of values other than zero
    mean: Floats
    variance: Floats  # exactly zero for a constant column

    def __add__(self, other: Self) -> Self:  # type: ignore[override]
        if not (self.weight and other.weight):
            return self if self.weight else other
        share, gap = other.weight / (self.weight + other.weight), other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        counts = self.weight + other.weight, self.nonzeros + other.nonzeros
        return type(self)(*counts, self.mean + share * gap, variance)


def column_moments(examples: Examples, state: Floats = NOTHING) -> Moments:
    """With the solver's `state`, rows count by their curvature."""
    n_columns = examples.rows.n_columns
    size = padded(n_columns)
    sums = np.zeros(4 * size)
    weight = run(scans.column_moments, examples, state[state.size // 3 * 2 :], sums)
    _, mean, variance, nonzeros = sums.reshape(4, size)[:, :n_columns]
    return Moments(weight, nonzeros, mean, variance)
