"""The rows of X. Dense and sparse input differ only here and in the sweeps over them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastsgd._simd.jit import holds_inputs, inline, inline_by_type
from fastsgd._simd.loads import item, load, load_before, load_up_to, prefetch, store
from fastsgd._simd.runs import collapse, column_run
from fastsgd._simd.types import AnyFloats, Indices, Real
from fastsgd._simd.vectors import WIDEST, filled, opaque, rolled, width

_PREFETCH_BYTES, FARTHEST_PREFETCH = 4096, 48
_SHORT_ROW = 24  # entries


@holds_inputs
class DenseRows(NamedTuple):
    values: AnyFloats  # flat, row after row
    n_rows: int
    n_columns: int

    @property
    def kind(self) -> int:
        """What a kernel is compiled for."""
        return self.values.itemsize


@holds_inputs
class SparseRows(NamedTuple):
    values: AnyFloats
    columns: Indices
    starts: Indices
    n_rows: int
    n_columns: int

    @property
    def kind(self) -> int:
        return self.values.itemsize + 4 * self.columns.itemsize


Rows = DenseRows | SparseRows


def by_layout(dense: Callable[..., Any], sparse: Callable[..., Any]) -> Any:
    return inline_by_type(lambda rows, *_: dense if rows.instance_class is DenseRows else sparse)


@inline
def padded(n_columns: int) -> int:
    """The length of an array that is written in whole vectors."""
    return -(-n_columns // WIDEST) * WIDEST


is_dense = by_layout(lambda rows: True, lambda rows: False)

# A vector of a dense row's columns, or one entry of a sparse row.
cell_run = by_layout(lambda rows: column_run(0.0), lambda rows: 0.0)

# The column of a run that is so far into the row whose entries begin at `first`.
column_at = by_layout(lambda _, __, at: at, lambda rows, first, at: item(rows.columns, first + at))

# The range of a row in `values`.
extent = by_layout(
    lambda rows, row: (row * rows.n_columns, (row + 1) * rows.n_columns),
    lambda rows, row: (item(rows.starts, row), item(rows.starts, row + 1)),
)


@inline
def prefetch_distance(rows: Rows) -> int:
    row_bytes = rows.values.size * rows.values.itemsize // rows.n_rows
    return min(_PREFETCH_BYTES // (row_bytes + 1) + 4, FARTHEST_PREFETCH)


@inline
def prefetch_range(array: AnyFloats | Indices, first: int, end: int) -> None:
    for at in rolled(first, end, 8 if array.itemsize == 8 else 16):
        prefetch(array, at)
    prefetch(array, end - 1)


def _prefetch_dense(rows: DenseRows, row: int) -> None:
    first, end = extent(rows, row)
    prefetch_range(rows.values, first, first + padded(end - first))


def _prefetch_sparse(rows: SparseRows, row: int) -> None:
    """Lengths are uneven, so a loop over a short row would be mispredicted."""
    first, end = extent(rows, row)
    last = first + max(padded(end - first), 2 * WIDEST) - 1
    for entry in (first, first + WIDEST, min(first + 2 * WIDEST, last), last):
        prefetch(rows.values, entry)
    for entry in (first, first + WIDEST, last):
        prefetch(rows.columns, entry)
    if end - first > _SHORT_ROW:
        prefetch_range(rows.values, first + _SHORT_ROW, last)
        prefetch_range(rows.columns, first + _SHORT_ROW, last)


# Where a sparse row starts has to be known before it can be prefetched.
prefetch_start = by_layout(
    lambda rows, order, at: None,
    lambda rows, order, at: prefetch(rows.starts, item(order, min(at, order.size - 1))),
)
prefetch_row = by_layout(_prefetch_dense, _prefetch_sparse)


@inline
def squared_norm(rows: Rows, row: int) -> float:
    first, end = extent(rows, row)
    total = column_run(0.0)
    for entry in range(first, end, width(total)):
        x = load_before(rows.values, entry, end, total)
        total += x * x
    return collapse(total, 0.0)


def _dense_dot(rows: DenseRows, row: int, ahead: int, weights: AnyFloats, lanes: Real) -> Real:
    run, first, column = column_run(lanes), row * rows.n_columns, 0
    total = like = filled(run, lanes)
    while column + width(run) < rows.n_columns:
        prefetch(rows.values, ahead * rows.n_columns + column)
        x = load(rows.values, first + column, run)
        total += x * load(weights, column * width(lanes), like)
        column = opaque(column + width(run))
    prefetch(rows.values, ahead * rows.n_columns + column)
    prefetch(rows.values, ahead * rows.n_columns + padded(rows.n_columns) - 1)
    left = rows.n_columns - column
    own = load_up_to(weights, column * width(lanes), left * width(lanes), like)
    return collapse(total + own * load_up_to(rows.values, first + column, left, run), lanes)


@inline
def _term(rows: SparseRows, entry: int, weights: AnyFloats, lanes: Real) -> Real:
    return item(rows.values, entry) * load(weights, item(rows.columns, entry) * width(lanes), lanes)


def _sparse_dot(rows: SparseRows, row: int, ahead: int, weights: AnyFloats, lanes: Real) -> Real:
    if abs(ahead - row) > FARTHEST_PREFETCH:  # the processor fetches nearer rows unasked
        prefetch_row(rows, ahead)
    (entry, end), total, other = extent(rows, row), lanes, lanes
    while end - entry > _SHORT_ROW // 2:  # the second loop alone is mispredicted less
        total += _term(rows, entry, weights, lanes) + _term(rows, entry + 1, weights, lanes)
        other += _term(rows, entry + 2, weights, lanes) + _term(rows, entry + 3, weights, lanes)
        entry = opaque(entry + 4)
    while entry < end:  # two sums take turns, so that the additions overlap
        total, other, entry = other, total + _term(rows, entry, weights, lanes), opaque(entry + 1)
    return total + other


# row · weights for each model, while prefetching the row `ahead`; `lanes` is a zero for each model.
dot = by_layout(_dense_dot, _sparse_dot)


@inline
def add_row(
    rows: Rows, row: int, factor: float, sums: AnyFloats, is_signed: bool = True, scales: Any = None
) -> None:
    """sums += factor · row, or else its magnitudes, where `sums` is padded. Any `scales` multiply
    the columns of a sparse row."""
    run, (first, end) = cell_run(rows), extent(rows, row)
    for at in rolled(first, end, width(run)):
        column, x = column_at(rows, first, at - first), load_before(rows.values, at, end, run)
        x = x if scales is None else x * (1.0 if is_dense(rows) else item(scales, column))
        store(sums, column, load(sums, column, run) + factor * (x if is_signed else abs(x)))
