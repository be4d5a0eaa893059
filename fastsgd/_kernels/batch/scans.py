"""Simple passes over selected rows: their scores, targets, copies and moments."""

from fastsgd._kernels import rows as layout
from fastsgd._kernels.examples import Examples, row_number, target_and_weight
from fastsgd._kernels.rows import Rows, cell_run, column_at, extent, is_dense, prefetch_distance
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import item, load, load_before, prefetch, store
from fastsgd._simd.runs import column_run
from fastsgd._simd.types import AnyFloats, Floats
from fastsgd._simd.vectors import COLUMNS_AT_ONCE, filled, maximum, rolled, where, width

ROWS_AT_ONCE = 32
"""Losses are taken for so many rows at a time, so that they can be taken in vectors."""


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
def _add_deviations(rows: Rows, row: int, ahead: int, weight: float, sums: Floats) -> None:
    """A stored zero of a sparse row counts as not stored."""
    (first, end), size, run = extent(rows, row), sums.size // 4, cell_run(rows)
    for at in rolled(0, end - first, width(run)):
        prefetch(rows.values, extent(rows, ahead)[0] + at)
        own, x = column_at(rows, first, at), load_before(rows.values, first + at, end, run)
        count, deviation = where(x != 0.0, weight, 0.0), x - load(sums, own, x)
        term = deviation * (filled(x, weight) if is_dense(rows) else count)
        store(sums, size + own, load(sums, size + own, x) + term)
        store(sums, 2 * size + own, load(sums, 2 * size + own, x) + term * deviation)
        store(sums, 3 * size + own, load(sums, 3 * size + own, x) + count)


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
