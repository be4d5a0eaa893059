"""What can be computed from a block of rows. A model `theta` is its weights, then its intercept."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastsgd._data.targets import Floats
from fastsgd._data.views import read_only
from fastsgd._kernels import batch
from fastsgd._kernels.batch import Selection
from fastsgd._kernels.examples import NO_CLASS, Examples
from fastsgd._kernels.rows import Rows, SparseRows, padded
from fastsgd._simd.loads import aligned_zeros
from fastsgd._simd.vectors import COLUMNS_AT_ONCE
from fastsgd._threads import blocks

_DENSE_BLOCK_ENTRIES = 2**17

LOSS, WEIGHT, SQUARED_SLOPE, GRADIENT = 0, 1, 2, slice(3, None)


def loss_sums(
    examples: Examples,
    selection: Selection,
    loss: int,
    epsilon: float,
    theta: Floats,
    rounding: float = 0.0,
    with_gradient: bool = False,
) -> Floats:
    """Indexed by LOSS, WEIGHT, SQUARED_SLOPE and GRADIENT. `theta` may be an intercept alone."""
    n_columns = theta.size - 1 if with_gradient else 0
    sums = np.zeros(padded(n_columns) + 4)
    sums[LOSS], sums[WEIGHT], slopes, sums[SQUARED_SLOPE] = batch.sum_losses(
        examples, selection, loss, epsilon, rounding, theta[:-1], theta[-1], sums[3:-1]
    )
    sums[3 + n_columns] = slopes
    return sums[: 4 + n_columns]


def targets_and_weights(examples: Examples, selection: Selection) -> tuple[Floats, Floats]:
    n_rows = selection.stop - selection.start
    targets, weights = np.empty(n_rows), np.empty(n_rows)
    batch.read_targets(examples, selection, targets, weights)
    return targets, weights


def median_sum(examples: Examples, selection: Selection) -> float:
    """The block's median target, times its weight."""
    targets, weights = targets_and_weights(examples, selection)
    return weights.sum() * np.median(targets[weights > 0]) if weights.any() else 0.0


def predictions(rows: Rows, selection: Selection, thetas: Floats) -> Floats:
    """A column for each line of `thetas`."""
    out = np.empty((selection.stop - selection.start, len(thetas)))
    batch.predict_rows(rows, selection, read_only(thetas[:, :-1]), thetas[:, -1].copy(), out)
    return out


def losses_and_slopes(
    loss: int, epsilon: float, targets: Floats, predicted: Floats
) -> tuple[Floats, Floats]:
    values, slopes = np.empty(targets.size), np.empty(targets.size)
    batch.evaluate_losses(loss, epsilon, targets, predicted, values, slopes)
    return values, slopes


def winning_class(scores: Floats) -> Any:
    """The class number for each line of scores; a single score is that of class 1."""
    return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(np.intp)


def dense_blocks(
    rows: Rows, selection: Selection, centre: Floats
) -> Iterator[tuple[Selection, Floats]]:
    """The rows [x - centre, 1] as float64, a small block at a time."""
    width, offsets = centre.size + 1, np.concatenate((-centre, (1.0,)))
    # A block shorter than it is wide would spend its time on the result, not on the rows.
    block_entries = max(_DENSE_BLOCK_ENTRIES, min(4 * width * width, 2**23))
    for start, stop in blocks(selection.stop - selection.start, width, block_entries):
        part = Selection(selection.row_numbers, selection.start + start, selection.start + stop)
        block = np.empty((stop - start) * width + COLUMNS_AT_ONCE)
        batch.copy_rows(rows, part, offsets, block)
        yield part, block[:-COLUMNS_AT_ONCE].reshape(-1, width)


def gram(
    examples: Examples,
    selection: Selection,
    centre: Floats,
    reweigh: Callable[[Floats, Floats], Floats] | None = None,
) -> Floats:
    """AᵀWA for A = [X - centre, 1]; `reweigh(A, targets)` gives further factors for W."""
    total: Any = 0.0
    for part, block in dense_blocks(examples.rows, selection, centre):
        if reweigh or examples.weights.size or examples.positive != NO_CLASS:
            targets, weights = targets_and_weights(examples, part)
            block *= np.sqrt(weights * reweigh(block, targets) if reweigh else weights)[:, None]
        total = total + block.T @ block
    return total


def deviation_sums(examples: Examples, selection: Selection, centre: Floats) -> Floats:
    """Weighted sums by column of 1, x - centre and (x - centre)²."""
    size = padded(centre.size)
    padded_centre, sums = aligned_zeros(size), aligned_zeros(3 * size).reshape(3, size)
    padded_centre[: centre.size] = centre
    weight = batch.sum_deviations(examples, selection, padded_centre, sums)
    sums = sums[:, : centre.size]
    if isinstance(examples.rows, SparseRows):
        unstored = weight - sums[0]  # exactly zero for a full column, as both add up in one order
        sums[1] -= unstored * centre
        sums[2] += unstored * centre**2
    sums[0] = weight
    return sums
