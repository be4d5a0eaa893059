"""Passes over many rows with fixed weights."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd._kernels.examples import Examples, target_and_weight
from fastsgd._kernels.losses import loss_and_slope
from fastsgd._kernels.rows import (
    DenseRows,
    Rows,
    SparseRows,
    add_row,
    by_layout,
    dot,
    extent,
    prefetch_distance,
    prefetch_row,
)
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import item, load, load_up_to, prefetch, store
from fastsgd._simd.vectors import COLUMNS_AT_ONCE, Real, column_run

Floats = NDArray[np.float64]


class Selection(NamedTuple):
    """The rows row_numbers[start:stop], or start to stop themselves if there are no numbers."""

    row_numbers: NDArray[np.uint32]
    start: int
    stop: int


@inline
def _row_number(selection: Selection, position: int) -> int:
    return item(selection.row_numbers, position) if selection.row_numbers.size else position


@inline
def _row_and_ahead(selection: Selection, position: int, distance: int) -> tuple[int, int]:
    return _row_number(selection, position), _row_number(
        selection, min(position + distance, selection.stop - 1)
    )


@kernel
def sum_losses(
    examples: Examples,
    selection: Selection,
    loss: int,
    epsilon: float,
    rounding: float,
    coef: Floats,
    intercept: float,
    gradient: Floats,
) -> tuple[float, float, float, float]:
    """The batch gradient. Returns the weighted sums of the loss, 1, the slope and its square.

    An empty `coef` stands for zeros, and an empty `gradient` is not filled.
    """
    losses = weights = slopes = squared_slopes = 0.0
    distance = prefetch_distance(examples.rows)
    for position in range(selection.start, selection.stop):
        row, ahead = _row_and_ahead(selection, position, distance)
        target, weight = target_and_weight(examples, row, 0.0)
        prediction = intercept + (dot(examples.rows, row, ahead, coef, 0.0) if coef.size else 0.0)
        value, slope = loss_and_slope(loss, epsilon, rounding, target, prediction)
        if weight != 0.0:
            losses += weight * value
            weights += weight
            slopes += weight * slope
            squared_slopes += weight * slope * slope
            if gradient.size:
                add_row(examples.rows, row, weight * slope, gradient)
    return losses, weights, slopes, squared_slopes


@kernel
def predict_rows(
    rows: Rows, selection: Selection, coefs: Floats, intercepts: Floats, out: Floats
) -> float:
    """Fill `out`, a line for each row and a column for each model. Returns 0 if all is finite."""
    zero_if_finite, distance = 0.0, prefetch_distance(rows)
    for position in range(selection.start, selection.stop):
        row, ahead = _row_and_ahead(selection, position, distance)
        for model in range(intercepts.size):
            prediction = dot(rows, row, ahead, coefs[model], 0.0) + item(intercepts, model)
            store(out, (position - selection.start) * intercepts.size + model, prediction)
            zero_if_finite += 0.0 * prediction
    return zero_if_finite


@kernel
def read_targets(
    examples: Examples, selection: Selection, targets: Floats, weights: Floats
) -> None:
    for position in range(selection.start, selection.stop):
        target, weight = target_and_weight(examples, _row_number(selection, position), 0.0)
        store(targets, position - selection.start, target)
        store(weights, position - selection.start, weight)


@kernel
def evaluate_losses(
    loss: int, epsilon: float, targets: Floats, predictions: Floats, values: Floats, slopes: Floats
) -> None:
    for at in range(targets.size):
        values[at], slopes[at] = loss_and_slope(loss, epsilon, 0.0, targets[at], predictions[at])


@kernel
def copy_rows(rows: Rows, selection: Selection, offsets: Floats, block: Floats) -> None:
    """Write each row, plus `offsets`, into the flat `block`, which has a vector to spare."""
    run, line, distance = column_run(0.0), 0, prefetch_distance(rows)
    for position in range(selection.start, selection.stop):
        for at in range(0, offsets.size, COLUMNS_AT_ONCE):
            store(block, line + at, load_up_to(offsets, at, offsets.size - at, run))
        row, ahead = _row_and_ahead(selection, position, distance)
        prefetch_row(rows, ahead)
        add_row(rows, row, 1.0, block[line:])
        line += offsets.size


@inline
def _add_deviation(sums: Any, column: int, x: Real, weight: float, centre: Floats) -> None:
    deviation = x - load(centre, column, x)
    first, second = centre.size + column, 2 * centre.size + column
    store(sums, first, load(sums, first, x) + weight * deviation)
    store(sums, second, load(sums, second, x) + weight * deviation * deviation)


def _dense_deviations(
    rows: DenseRows, row: int, ahead: int, weight: float, centre: Floats, sums: Any
) -> None:
    for column in range(0, rows.n_columns, COLUMNS_AT_ONCE):
        prefetch(rows.values, ahead * rows.n_columns + column)
        x = load_up_to(
            rows.values, row * rows.n_columns + column, rows.n_columns - column, column_run(0.0)
        )
        _add_deviation(sums, column, x, weight, centre)


def _sparse_deviations(
    rows: SparseRows, row: int, ahead: int, weight: float, centre: Floats, sums: Any
) -> None:
    prefetch_row(rows, ahead)
    first, end = extent(rows, row)
    for entry in range(first, end):
        column = item(rows.columns, entry)
        store(sums, column, item(sums, column) + weight)
        _add_deviation(sums, column, item(rows.values, entry), weight, centre)


_add_deviations = by_layout(_dense_deviations, _sparse_deviations)


@kernel
def sum_deviations(examples: Examples, selection: Selection, centre: Floats, sums: Any) -> float:
    """Weighted sums by column, over stored entries, of 1 (if sparse), x - centre and its square.

    `centre` and the three lines of `sums` are padded. Returns the total weight.
    """
    total, distance = 0.0, prefetch_distance(examples.rows)
    for position in range(selection.start, selection.stop):
        row, ahead = _row_and_ahead(selection, position, distance)
        weight = target_and_weight(examples, row, 0.0)[1]
        total += weight
        _add_deviations(examples.rows, row, ahead, weight, centre, sums)
    return total
