"""Changing the weights: one row's update, with its L1 step and its share of the average."""

from typing import NamedTuple

from fastsgd._kernels.penalties import truncate
from fastsgd._kernels.rows import DenseRows, SparseRows, by_layout, dot, extent
from fastsgd._kernels.state import Weights
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import Floats, item, load, load_up_to, prefetch, store
from fastsgd._simd.vectors import (
    Real,
    absolute,
    anywhere,
    collapse,
    column_run,
    filled,
    opaque,
    width,
)


class Update(NamedTuple):
    step: Real  # the multiple of the row that the stored weights gain
    scale: Real
    inverse_scale: Real
    l1_accrued: Real
    mass: Real


class Itinerary(NamedTuple):
    row: int
    following: int
    ahead: int  # to prefetch
    far_ahead: int  # to locate, if rows are sparse


@inline
def _move(
    stored: Floats,
    l1_received: Floats | None,
    history: Floats | None,
    at: int,
    x: Real,
    update: Update,
) -> tuple[Real, Real, Real]:
    """Update the weights at one offset. Return them before, after the step, and after L1 too."""
    change = update.step * x
    before = load(stored, at, change)
    stepped = after = before + change
    if l1_received is not None:
        received = load(l1_received, at, change)
        after = truncate(stepped, received, update.l1_accrued, update.inverse_scale)
        store(l1_received, at, received + update.scale * (after - stepped))
    if history is not None:
        store(history, at, load(history, at, change) - update.mass * (after - before))
    store(stored, at, after)
    return before, stepped, after


def _dense_update(
    rows: DenseRows, visit: Itinerary, weights: Weights, update: Update, lanes: Real
) -> tuple[Real, Real, Real]:
    """One sweep updates with this row and multiplies with the following one.

    Without L1, new · following = old · following + step · (row · following). Neither product waits
    for the step, so consecutive rows overlap in the processor.
    """
    stored, l1_received, history = weights
    values, n_columns = rows.values, rows.n_columns
    overlap = run = column_run(lanes)
    product = squares = magnitudes = filled(run, lanes)
    column = 0
    while column < n_columns:
        prefetch(values, visit.ahead * n_columns + column)
        x = load_up_to(values, visit.row * n_columns + column, n_columns - column, run)
        following = load_up_to(
            values, visit.following * n_columns + column, n_columns - column, run
        )
        before, stepped, after = _move(
            stored, l1_received, history, column * width(lanes), x, update
        )
        squares += stepped * stepped
        if l1_received is None:
            product += before * following
            overlap += x * following
        else:
            product += after * following
            magnitudes += absolute(stepped)
        column = opaque(column + width(run))
    # To the end of the last vector: masked lanes are not read, but their cache line is waited for.
    prefetch(values, visit.ahead * n_columns + column - 1)
    next_dot = collapse(product, lanes)
    if l1_received is None:
        next_dot += update.step * collapse(overlap, lanes)
    return next_dot, squares, magnitudes


def _sparse_update(
    rows: SparseRows, visit: Itinerary, weights: Weights, update: Update, lanes: Real
) -> tuple[Real, Real, Real]:
    stored, l1_received, history = weights
    prefetch(rows.starts, visit.far_ahead)
    squares = magnitudes = lanes
    if l1_received is not None or anywhere(update.step != 0.0):
        first, end = extent(rows, visit.row)
        for entry in range(first, end):
            at = item(rows.columns, entry) * width(lanes)
            stepped = _move(stored, l1_received, history, at, item(rows.values, entry), update)[1]
            squares += stepped * stepped
            if l1_received is not None:
                magnitudes += absolute(stepped)
    return dot(rows, visit.following, visit.ahead, stored, lanes), squares, magnitudes


# Returns the following row's dot product, and the squares and magnitudes of the weights that the
# step touched. Those two stay spread over a vector, shaped like `norm_parts`, to be summed rarely.
update_and_dot = by_layout(_dense_update, _sparse_update)
norm_parts = by_layout(
    lambda rows, lanes: filled(column_run(lanes), lanes),
    lambda rows, lanes: lanes,
)


@inline
def fold(stored: Floats, history: Floats | None, scale: Real, mass: Real) -> None:
    """Write the lazy scale and mass into the arrays, after which they are 1 and 0."""
    like = filled(column_run(scale), scale)
    at = 0
    while at < stored.size:
        values = load(stored, at, like)
        if history is not None:
            store(history, at, load(history, at, like) + mass * values)
        store(stored, at, scale * values)
        at = opaque(at + width(like))
