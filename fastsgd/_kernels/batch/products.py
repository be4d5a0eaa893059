"""A row, or a block of them, against many models: their scores, and their steps along the rows.

A vector runs along a dense row, and across the models for an entry of a sparse one.
"""

from typing import NamedTuple

from fastsgd._kernels import rows as layout
from fastsgd._kernels.batch.matrices import add_tile, copy_row
from fastsgd._kernels.batch.scans import ROWS_AT_ONCE
from fastsgd._kernels.examples import Examples, row_number
from fastsgd._kernels.rows import DenseRows, Rows, SparseRows, by_layout, extent, prefetch_range
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import item, load, load_before, load_up_to, prefetch, register, store
from fastsgd._simd.runs import collapse, collapse_four, column_run, wide_run
from fastsgd._simd.types import AnyFloats, Floats
from fastsgd._simd.vectors import anywhere, rolled, width


class Matrix(NamedTuple):
    """Flat weights: a padded line for each model if rows are dense, else a line for each column."""

    weights: AnyFloats
    intercepts: Floats


def _read_dense(rows: DenseRows, row: int, ahead: int, units: Floats, line: AnyFloats) -> float:
    shift, scales, (first, end), squares = units[0], units[1], extent(rows, row), wide_run(0.0)
    for at in rolled(0, rows.n_columns, width(squares)):
        prefetch(rows.values, ahead * rows.n_columns + at)
        x = load_before(rows.values, first + at, end, squares) + load(shift, at, squares)
        x *= load(scales, at, x)
        store(line, at, x)
        squares += x * x
    return collapse(squares, 0.0)


def _read_sparse(rows: SparseRows, row: int, ahead: int, units: Floats, line: AnyFloats) -> float:
    layout.prefetch_row(rows, ahead)
    return layout.squared_norm(rows, row)


# Returns a row's squared norm. A dense one goes into the padded `line`, in the `units`: a
# line of shifts and one of scales, padded with zeros.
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
        left = intercepts.size - k
        for at in rolled(0, rows.n_columns, width(a)):
            x = load(line, at, a)
            a += x * load(weights, k * size + at, x)
            b += x * load(weights, (k + min(1, left - 1)) * size + at, x)
            c += x * load(weights, (k + min(2, left - 1)) * size + at, x)
            d += x * load(weights, (k + min(3, left - 1)) * size + at, x)
        sums = collapse_four(a, b, c, d)
        store(out, k, sums + load_before(intercepts, k, intercepts.size, sums))


def _sparse_scores(rows: SparseRows, row: int, _: AnyFloats, matrix: Matrix, out: Floats) -> None:
    (weights, intercepts), (first, end), run = matrix, extent(rows, row), wide_run(0.0)
    if intercepts.size == 1:
        store(out, 0, column_run(0.0) + (layout.dot(rows, row, row, weights, 0.0) + intercepts[0]))
        return
    for k in range(0, intercepts.size, width(run)):
        total = load_up_to(intercepts, k, intercepts.size - k, run)
        for entry in rolled(first, end, 1):
            at = item(rows.columns, entry) * intercepts.size + k
            total += item(rows.values, entry) * load_before(weights, at, weights.size, run)
        store(out, k, total)


# Fill the padded `out` with each model's score for the row that was read. The rest is arbitrary.
row_scores = by_layout(_dense_scores, _sparse_scores)


def _dense_steps(rows: DenseRows, row: int, line: AnyFloats, steps: Floats, matrix: Matrix) -> None:
    for k in range(matrix.intercepts.size):
        step, own = item(steps, k), matrix.weights[k * line.size :]
        for at in rolled(0, rows.n_columns if step else 0, width(register(line))):
            x = load(line, at, register(line))
            store(own, at, load(own, at, x) + step * x)


def _sparse_steps(
    rows: SparseRows, row: int, line: AnyFloats, steps: Floats, matrix: Matrix, power: int = 1
) -> None:
    (weights, intercepts), (first, end), run = matrix, extent(rows, row), wide_run(0.0)
    if intercepts.size == 1:
        layout.add_row(rows, row, item(steps, 0), weights)
        return
    for k in range(0, intercepts.size, width(run)):
        step = load_up_to(steps, k, intercepts.size - k, run)
        for entry in rolled(first if anywhere(step != 0.0) else end, end, 1):
            at, x = item(rows.columns, entry) * intercepts.size + k, item(rows.values, entry)
            store(weights, at, load(weights, at, run) + (x * x if power == 2 else x) * step)


# Add each model's step times the row that was read to weights that have a vector to spare.
add_steps = by_layout(_dense_steps, _sparse_steps)


class Block(NamedTuple):
    """Up to `ROWS_AT_ONCE` rows. A table about them has a line of that length for each model."""

    examples: Examples
    first: int
    weights: Floats  # and as many zeros. Whatever a row without weight holds, it plays no part
    lines: Floats  # the dense rows, each with a 1 for the intercept; otherwise scratch space


@inline
def read_block(rows: Rows, block: Block, shift: Floats) -> None:
    """Dense rows become [row, 0] + shift."""
    for at in range(ROWS_AT_ONCE * layout.is_dense(rows)):
        row = row_number(block.examples, block.first + at)
        copy_row(rows, row, 1.0 * (block.weights[at] != 0.0), shift, block.lines, at)


def _dense_block_scores(rows: DenseRows, block: Block, matrix: Matrix, table: Floats) -> None:
    """Rows and models swap roles."""
    side, wider = block.lines.size // ROWS_AT_ONCE, DenseRows(rows.values, 0, rows.n_columns + 1)
    lines = Matrix(block.lines, block.weights[ROWS_AT_ONCE : 2 * ROWS_AT_ONCE])
    for k in range(matrix.intercepts.size):
        row_scores(wider, 0, matrix.weights[k * side :][:side], lines, table[k * ROWS_AT_ONCE :])


def _sparse_block_scores(rows: SparseRows, block: Block, matrix: Matrix, table: Floats) -> None:
    examples, first, weights, line = block
    for at in range(ROWS_AT_ONCE):
        prefetch_weights(rows, row_number(examples, first + at + 1), matrix)
        row_scores(rows, row_number(examples, first + at), line, matrix, line)
        for k in range(matrix.intercepts.size):
            store(table, k * ROWS_AT_ONCE + at, item(line, k) if weights[at] else 0.0)


block_scores = by_layout(_dense_block_scores, _sparse_block_scores)


def _dense_block_steps(_: Rows, block: Block, table: Floats, sums: Matrix, power: int) -> None:
    lines, shape = block.lines, (ROWS_AT_ONCE, block.lines.size // ROWS_AT_ONCE)
    for at in range(lines.size * (power == 2)):
        store(lines, at, item(lines, at) * item(lines, at))
    for k in range(0, sums.intercepts.size, 4):
        for j in range(0, shape[1], width(wide_run(0.0))):
            add_tile(table, (ROWS_AT_ONCE, 1), lines, shape, 1.0, (k, j), sums.weights)


def _sparse_block_steps(rows: Rows, block: Block, table: Floats, sums: Matrix, power: int) -> None:
    examples, first, _, line = block
    for at in range(ROWS_AT_ONCE):
        prefetch_weights(rows, row_number(examples, first + at + 1), sums)
        for k in range(sums.intercepts.size):
            store(line, k, item(table, k * ROWS_AT_ONCE + at))
            store(sums.intercepts, k, item(sums.intercepts, k) + item(line, k))
        add_steps(rows, row_number(examples, first + at), line, line, sums, power)


# Add the table of steps times the rows [x, 1]. The `power` 2 squares them, and uses the block up.
add_block_steps = by_layout(_dense_block_steps, _sparse_block_steps)
