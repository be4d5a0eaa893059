"""Simple passes over selected rows: their scores, targets, copies and moments."""

from fastsgd._kernels import rows as layout
from fastsgd._kernels.examples import Examples, row_number, target_and_weight
from fastsgd._kernels.rows import DenseRows, SparseRows, extent, is_dense, prefetch_distance
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import item, load, load_up_to, prefetch, store
from fastsgd._simd.runs import column_run
from fastsgd._simd.types import AnyFloats, Floats, Real
from fastsgd._simd.vectors import COLUMNS_AT_ONCE, maximum, rolled, where

ROWS_AT_ONCE = 32
"""Losses are taken for so many rows at a time, so that they can be taken in vectors."""


@inline
def block_at(examples: Examples, first: int) -> Examples:
    rows, targets, stride, weights, role, numbers, _, stop = examples
    stop = min(first + ROWS_AT_ONCE, stop)
    return Examples(rows, targets, stride, weights, role, numbers, first, stop)


@kernel
def predict_rows(examples: Examples, coefs: AnyFloats, intercepts: Floats, out: Floats) -> float:
    """Fill the flat `out` with each selected row's scores under the flat `coefs`. Returns 0 if all
    are finite."""
    rows, start, stop = examples.rows, examples.start, examples.stop
    distance, zero_if_finite = prefetch_distance(rows), 0.0
    for first in range(start, stop, ROWS_AT_ONCE):
        for model in range(intercepts.size):
            coef, intercept = coefs[model * rows.n_columns :], item(intercepts, model)
            for position in range(first, min(first + ROWS_AT_ONCE, stop)):
                row = row_number(examples, position)
                ahead = row_number(examples, position + distance)
                score = layout.dot(rows, row, ahead, coef, 0.0) + intercept
                store(out, (position - start) * intercepts.size + model, score)
                zero_if_finite += 0.0 * score
    return zero_if_finite


@kernel
def read_targets(examples: Examples, targets: Floats, weights: Floats) -> None:
    for position in range(examples.start, examples.stop):
        target, weight = target_and_weight(examples, row_number(examples, position), 0.0)
        store(targets, position - examples.start, target)
        store(weights, position - examples.start, weight)


@inline
def _add_deviation(sums: Floats, column: int, x: Real, weight: float) -> None:
    deviation, size = x - load(sums, column, x), sums.size // 4
    first, second, third = size + column, 2 * size + column, 3 * size + column
    store(sums, first, load(sums, first, x) + weight * deviation)
    store(sums, second, load(sums, second, x) + weight * deviation * deviation)
    store(sums, third, load(sums, third, x) + where(x != 0.0, weight, 0.0))


def _dense_deviations(rows: DenseRows, row: int, ahead: int, weight: float, sums: Floats) -> None:
    first = row * rows.n_columns
    for column in rolled(0, rows.n_columns, COLUMNS_AT_ONCE):
        prefetch(rows.values, ahead * rows.n_columns + column)
        x = load_up_to(rows.values, first + column, rows.n_columns - column, column_run(0.0))
        _add_deviation(sums, column, x, weight)


def _sparse_deviations(rows: SparseRows, row: int, ahead: int, weight: float, sums: Floats) -> None:
    layout.prefetch_row(rows, ahead)
    first, end = extent(rows, row)
    for entry in range(first, end):
        if item(rows.values, entry) != 0.0:
            _add_deviation(sums, item(rows.columns, entry), item(rows.values, entry), weight)


_add_deviations = layout.by_layout(_dense_deviations, _sparse_deviations)


@kernel
def column_moments(examples: Examples, factors: Floats, sums: Floats) -> float:
    """Leave the columns' weighted means, variances and counts of values other than zero in the last
    three of four padded lines.

    Sums are taken around one of the rows, so an offset costs no digits and a constant column has
    no variance at all. Returns the total weight.
    Any `factors`, one for each selected row, multiply the sample and class weights.
    """
    rows, size, total = examples.rows, sums.size // 4, 0.0
    distance = prefetch_distance(rows)
    for position in range(examples.start, examples.stop):
        row, ahead = row_number(examples, position), row_number(examples, position + distance)
        weight = item(examples.weights, row) if examples.weights.size else 1.0
        if factors.size:
            weight = target_and_weight(examples, row, 0.0)[1] * item(factors, position)
        if weight != 0.0:
            if total == 0.0:
                layout.add_row(rows, row, 1.0, sums)
            total += weight
            _add_deviations(rows, row, ahead, weight, sums)
    for at in rolled(0, size if total else 0, COLUMNS_AT_ONCE):
        origin = load(sums, at, column_run(0.0))
        unstored = 0.0 * origin if is_dense(rows) else total - load(sums, 3 * size + at, origin)
        shift = (load(sums, size + at, origin) - unstored * origin) / total
        squares = (load(sums, 2 * size + at, origin) + unstored * origin * origin) / total
        store(sums, size + at, origin + shift)
        store(sums, 2 * size + at, maximum(squares - shift * shift, 0.0))
    return total
