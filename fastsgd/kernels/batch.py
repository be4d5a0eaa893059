"""Passes over many rows with fixed weights."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.kernels.examples import Examples, target_and_weight
from fastsgd.kernels.jit import inline, kernel
from fastsgd.kernels.losses import loss_and_slope
from fastsgd.kernels.memory import item, store
from fastsgd.kernels.rows import Rows, add_row, column_of, dot, extent, prefetch_range

Floats = NDArray[np.float64]
_ROWS_AHEAD = 8


class Selection(NamedTuple):
    """The rows row_numbers[start:stop], or start to stop themselves if there are no numbers."""

    row_numbers: NDArray[np.uint32]
    start: int
    stop: int


@inline
def _row_number(selection: Selection, position: int) -> int:
    return item(selection.row_numbers, position) if selection.row_numbers.size else position


@inline
def _fetch_row(rows: Rows, selection: Selection, position: int) -> int:
    """The row's number, after prefetching a later one if the hardware cannot guess which."""
    if selection.row_numbers.size:
        first, end = extent(
            rows, _row_number(selection, min(position + _ROWS_AHEAD, selection.stop - 1))
        )
        prefetch_range(rows.values, first, end)
    return _row_number(selection, position)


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
    for position in range(selection.start, selection.stop):
        row = (
            _fetch_row(examples.rows, selection, position)
            if coef.size
            else _row_number(selection, position)
        )
        target, weight = target_and_weight(examples, row, 0.0)
        prediction = intercept + (dot(examples.rows, row, coef, 0.0) if coef.size else 0.0)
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
    zero_if_finite = 0.0
    for position in range(selection.start, selection.stop):
        row = _fetch_row(rows, selection, position)
        for model in range(intercepts.size):
            prediction = dot(rows, row, coefs[model], 0.0) + item(intercepts, model)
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
def add_rows(rows: Rows, selection: Selection, block: Floats) -> None:
    """Add each row to the start of its own line of `block`."""
    for position in range(selection.start, selection.stop):
        first, end = extent(rows, _fetch_row(rows, selection, position))
        line = (position - selection.start) * block.shape[1]
        for entry in range(first, end):
            at = line + column_of(rows, first, entry)
            store(block, at, item(block, at) + item(rows.values, entry))


@kernel
def sum_deviations(examples: Examples, selection: Selection, centre: Floats, sums: Any) -> None:
    """Weighted sums by column, over stored entries, of 1, x - centre and (x - centre)²."""
    rows = examples.rows
    for position in range(selection.start, selection.stop):
        row = _fetch_row(rows, selection, position)
        weight = target_and_weight(examples, row, 0.0)[1]
        first, end = extent(rows, row)
        for entry in range(first, end):
            column = np.uint64(column_of(rows, first, entry))
            deviation = item(rows.values, entry) - centre[column]
            sums[0, column] += weight
            sums[1, column] += weight * deviation
            sums[2, column] += weight * deviation * deviation
