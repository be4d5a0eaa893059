"""The rows of X. Dense and sparse input differ only here and in `updates`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastsgd._simd.jit import holds_inputs, inline, inline_by_type
from fastsgd._simd.loads import (
    CACHE_LINE,
    AnyFloats,
    Floats,
    Indices,
    item,
    load,
    load_up_to,
    prefetch,
    store,
)
from fastsgd._simd.vectors import COLUMNS_AT_ONCE, Real, collapse, column_run, filled, opaque, width

_PREFETCH_BYTES, _PREFETCH_ROWS = 8192, 32


@holds_inputs
class DenseRows(NamedTuple):
    values: AnyFloats  # flat, row after row
    n_rows: int
    n_columns: int

    @property
    def kind(self) -> int:
        """What a kernel is compiled for."""
        return self.values.itemsize

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.values.dtype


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

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.values.dtype


Rows = DenseRows | SparseRows


def by_layout(dense: Callable[..., Any], sparse: Callable[..., Any]) -> Any:
    return inline_by_type(lambda rows: dense if rows.instance_class is DenseRows else sparse)


@inline
def padded(n_columns: int) -> int:
    """The length of an array that is written in whole vectors."""
    return -(-n_columns // COLUMNS_AT_ONCE) * COLUMNS_AT_ONCE


is_dense = by_layout(lambda rows: True, lambda rows: False)

# The range of a row in `values`.
extent = by_layout(
    lambda rows, row: (row * rows.n_columns, (row + 1) * rows.n_columns),
    lambda rows, row: (item(rows.starts, row), item(rows.starts, row + 1)),
)


@inline
def prefetch_distance(rows: Rows) -> int:
    row_bytes = rows.values.size * rows.values.itemsize // rows.n_rows
    return min(_PREFETCH_BYTES // (row_bytes + 1) + 2, _PREFETCH_ROWS)


@inline
def prefetch_range(array: AnyFloats | Indices, first: int, end: int) -> None:
    while first < end:
        prefetch(array, first)
        first = opaque(first + CACHE_LINE // array.itemsize)
    prefetch(array, end - 1)


def _prefetch_dense(rows: DenseRows, row: int) -> None:
    first, end = extent(rows, row)
    prefetch_range(rows.values, first, first + padded(end - first))


def _prefetch_sparse(rows: SparseRows, row: int) -> None:
    first, end = extent(rows, row)
    prefetch_range(rows.values, first, end)
    prefetch_range(rows.columns, first, end)


prefetch_row = by_layout(_prefetch_dense, _prefetch_sparse)


@inline
def squared_norm(rows: Rows, row: int) -> float:
    first, end = extent(rows, row)
    total = column_run(0.0)
    for entry in range(first, end, COLUMNS_AT_ONCE):
        x = load_up_to(rows.values, entry, end - entry, total)
        total += x * x
    return collapse(total, 0.0)


def _dense_dot(rows: DenseRows, row: int, ahead: int, weights: AnyFloats, lanes: Real) -> Real:
    run = column_run(lanes)
    total = filled(run, lanes)
    for column in range(0, rows.n_columns, width(run)):
        left = rows.n_columns - column
        x = load_up_to(rows.values, row * rows.n_columns + column, left, run)
        prefetch(rows.values, ahead * rows.n_columns + column)
        total += x * load_up_to(weights, column * width(lanes), left * width(lanes), total)
    prefetch(rows.values, ahead * rows.n_columns + padded(rows.n_columns) - 1)
    return collapse(total, lanes)


@inline
def _product(rows: SparseRows, entry: int, weights: AnyFloats, lanes: Real) -> Real:
    return item(rows.values, entry) * load(weights, item(rows.columns, entry) * width(lanes), lanes)


def _sparse_dot(rows: SparseRows, row: int, ahead: int, weights: AnyFloats, lanes: Real) -> Real:
    prefetch_row(rows, ahead)
    entry, end = extent(rows, row)
    a = b = c = d = lanes  # four sums, so that the additions overlap
    while entry + 4 <= end:
        a += _product(rows, entry, weights, lanes)
        b += _product(rows, entry + 1, weights, lanes)
        c += _product(rows, entry + 2, weights, lanes)
        d += _product(rows, entry + 3, weights, lanes)
        entry += 4
    while entry < end:
        a += _product(rows, entry, weights, lanes)
        entry += 1
    return (a + b) + (c + d)


# row · weights for each model, while prefetching the row `ahead`; `lanes` is a zero for each model.
dot = by_layout(_dense_dot, _sparse_dot)


def _dense_add(rows: DenseRows, row: int, factor: float, sums: Floats) -> None:
    run = column_run(0.0)
    for column in range(0, rows.n_columns, COLUMNS_AT_ONCE):
        x = load_up_to(rows.values, row * rows.n_columns + column, rows.n_columns - column, run)
        store(sums, column, load(sums, column, run) + factor * x)


def _sparse_add(rows: SparseRows, row: int, factor: float, sums: Floats) -> None:
    first, end = extent(rows, row)
    for entry in range(first, end):
        column = item(rows.columns, entry)
        store(sums, column, item(sums, column) + factor * item(rows.values, entry))


# sums += factor · row, where `sums` is padded.
add_row = by_layout(_dense_add, _sparse_add)
