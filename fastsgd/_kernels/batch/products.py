"""One row against many models: their scores, and a step of each along the row.

A vector runs along a dense row, and across the models for an entry of a sparse one.
"""

from typing import NamedTuple

from fastsgd._kernels import rows as layout
from fastsgd._kernels.rows import DenseRows, Rows, SparseRows, by_layout, extent, prefetch_range
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import item, load, load_up_to, prefetch, register, store
from fastsgd._simd.runs import collapse, collapse_four, column_run, wide_run
from fastsgd._simd.types import AnyFloats, Floats
from fastsgd._simd.vectors import anywhere, opaque, width


class Matrix(NamedTuple):
    """Flat weights: a padded line for each model if rows are dense, else a line for each column."""

    weights: AnyFloats
    intercepts: Floats


def _read_dense(
    rows: DenseRows, row: int, ahead: int, shift: Floats, scales: Floats, line: AnyFloats
) -> float:
    squares, at = column_run(0.0), 0
    while at < rows.n_columns:
        prefetch(rows.values, ahead * rows.n_columns + at)
        x = load_up_to(rows.values, row * rows.n_columns + at, rows.n_columns - at, squares)
        if shift.size:
            x += load_up_to(shift, at, rows.n_columns - at, x)
        if scales.size:
            x *= load_up_to(scales, at, rows.n_columns - at, x)
        store(line, at, x)
        squares, at = squares + x * x, opaque(at + width(x))
    return collapse(squares, 0.0)


def _read_sparse(
    rows: SparseRows, row: int, ahead: int, shift: Floats, scales: Floats, line: AnyFloats
) -> float:
    layout.prefetch_row(rows, ahead)
    return layout.squared_norm(rows, row)


# Returns a row's squared norm. A dense one goes into the padded `line`, with any shift and scales.
read_row = by_layout(_read_dense, _read_sparse)


def _prefetch_weights(rows: SparseRows, row: int, matrix: Matrix) -> None:
    n_models, (first, end) = matrix.intercepts.size, extent(rows, row)
    for entry in range(first, end * (n_models > 1)):
        at = item(rows.columns, entry) * n_models
        prefetch_range(matrix.weights, at, at + n_models)


prefetch_weights = by_layout(lambda rows, row, matrix: None, _prefetch_weights)


def _dense_scores(rows: DenseRows, row: int, line: AnyFloats, matrix: Matrix, out: Floats) -> None:
    (weights, intercepts), size = matrix, line.size
    for k in range(0, intercepts.size, 4):
        a = b = c = d = register(line)
        left, at = intercepts.size - k, 0
        while at < rows.n_columns:
            x = load(line, at, a)
            a += x * load(weights, k * size + at, x)
            b += x * load(weights, (k + min(1, left - 1)) * size + at, x)
            c += x * load(weights, (k + min(2, left - 1)) * size + at, x)
            d += x * load(weights, (k + min(3, left - 1)) * size + at, x)
            at = opaque(at + width(x))
        sums = collapse_four(a, b, c, d)
        store(out, k, sums + load_up_to(intercepts, k, left, sums))


def _sparse_scores(rows: SparseRows, row: int, _: AnyFloats, matrix: Matrix, out: Floats) -> None:
    (weights, intercepts), (first, end), run = matrix, extent(rows, row), wide_run(0.0)
    if intercepts.size == 1:
        store(out, 0, column_run(0.0) + (layout.dot(rows, row, row, weights, 0.0) + intercepts[0]))
        return
    for k in range(0, intercepts.size, width(run)):
        total, entry = load_up_to(intercepts, k, intercepts.size - k, run), first
        while entry < end:
            at = item(rows.columns, entry) * intercepts.size + k
            total += item(rows.values, entry) * load_up_to(weights, at, intercepts.size - k, run)
            entry = opaque(entry + 1)
        store(out, k, total)


# Fill the padded `out` with each model's score for the row that was read.
row_scores = by_layout(_dense_scores, _sparse_scores)


def _dense_steps(
    rows: DenseRows, row: int, line: AnyFloats, steps: Floats, matrix: Matrix, is_squared: bool
) -> None:
    for k in range(matrix.intercepts.size):
        step, own, at = item(steps, k), matrix.weights[k * line.size :], 0
        while at < rows.n_columns and step != 0.0:
            x = load(line, at, register(line))
            store(own, at, load(own, at, x) + step * (x * x if is_squared else x))
            at = opaque(at + width(x))


def _sparse_steps(
    rows: SparseRows, row: int, line: AnyFloats, steps: Floats, matrix: Matrix, is_squared: bool
) -> None:
    (weights, intercepts), (first, end), run = matrix, extent(rows, row), wide_run(0.0)
    if intercepts.size == 1:
        layout.add_row(rows, row, item(steps, 0), weights)
        return
    for k in range(0, intercepts.size, width(run)):
        step = load_up_to(steps, k, intercepts.size - k, run)
        entry = first if anywhere(step != 0.0) else end
        while entry < end:
            at, x = item(rows.columns, entry) * intercepts.size + k, item(rows.values, entry)
            store(weights, at, load(weights, at, run) + (x * x if is_squared else x) * step)
            entry = opaque(entry + 1)


_add_steps = by_layout(_dense_steps, _sparse_steps)


@inline
def add_steps(
    rows: Rows, row: int, line: AnyFloats, steps: Floats, matrix: Matrix, bias: float, power: int
) -> None:
    """Add each model's step times [row, bias] to a matrix that has a vector to spare. The row that
    was read may be raised to the `power` 2, if there are several models."""
    _add_steps(rows, row, line, steps, matrix, power == 2)
    for k in range(matrix.intercepts.size):
        store(matrix.intercepts, k, item(matrix.intercepts, k) + bias * item(steps, k))
