"""What the scale-free learner knows of the columns, and the direction that this gives a row.

The direction is the row's deviation from the running centre, times the inverse of the summed outer
products of the deviations so far. Narrow tables keep that whole inverse, and wide ones its
diagonal. Sparse rows are not centred.
"""

from typing import NamedTuple

import numpy as np

from fastsgd._kernels.matrices import subtract_outer_product, times_vector
from fastsgd._kernels.rows import Rows, by_layout, cell_run, extent, is_dense, padded
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import Floats, Records, item, load, load_up_to, store
from fastsgd._simd.runs import collapse
from fastsgd._simd.vectors import absolute, maximum, opaque, where, width

FIGURES = np.dtype(
    [
        (name, "f8")
        for name in ("is_sparse", "is_asked_for", "rows", "mass", "n_used", "last_absorbed")
    ]
    # Of the rows that this learner has seen itself:
    + [(name, "f8") for name in ("own_rows", "mean_weight", "mean_error", "largest_error")]
)

KNOWN_AFTER, WIDENING = 20.0, 1.5
"""After so many values, one far beyond all others is a bad cell. Each widens the range a little,
so that a real change of scale is soon accepted."""
_KEPT_DEFINITE = 1 - 1e-9


class Lines(NamedTuple):
    """Padded, with a number for each column."""

    centre: Floats
    squares: Floats  # of the deviations
    compliance: Floats  # the inverse of those and a prior
    largest: Floats  # deviation
    times_seen: Floats
    last_seen: Floats


class Metric(NamedTuple):
    figures: Records
    lines: Lines
    inverse: Floats  # flat and padded; empty where only the diagonal is kept
    deviation: Floats  # of the current row's entries
    direction: Floats


# Dense rows are taken a vector of columns at a time, and sparse ones entry by entry.
column_at = by_layout(
    lambda rows, first, at: at, lambda rows, first, at: item(rows.columns, first + at)
)


@inline
def deviate(rows: Rows, row: int, metric: Metric) -> bool:
    """Returns whether any deviation is the largest so far."""
    (first, end), lines = extent(rows, row), metric.lines
    excess, at = cell_run(rows), 0
    while at < end - first:
        x = load_up_to(rows.values, first + at, end - first - at, excess)
        if is_dense(rows):
            x -= load(lines.centre, at, x)
        store(metric.deviation, at, x)
        excess = maximum(excess, absolute(x) - load(lines.largest, column_at(rows, first, at), x))
        at = opaque(at + width(x))
    return collapse(excess, 0.0) > 0.0


@inline
def admit(rows: Rows, row: int, metric: Metric, prior: float, far: float) -> bool:
    """Note new columns, each as if it had had `prior` such values. False if a cell is bad."""
    (first, end), lines, is_sound, at = extent(rows, row), metric.lines, True, 0
    while at < end - first:
        column, size = column_at(rows, first, at), abs(item(metric.deviation, at))
        largest = item(lines.largest, column)
        if size > far * largest and item(lines.times_seen, column) >= KNOWN_AFTER:
            size, is_sound = WIDENING * largest, False
        elif largest == 0.0 and size > 1e-150:
            metric.figures[0].n_used += 1.0
            store(lines.compliance, column, 1.0 / (prior * size * size))
            if metric.inverse.size:
                store(metric.inverse, column * (padded(rows.n_columns) + 1), 1 / (prior * size**2))
        store(lines.largest, column, max(largest, size * (size > 1e-150)))
        at = opaque(at + 1)
    return is_sound


@inline
def aim(rows: Rows, row: int, metric: Metric) -> float:
    """Find the row's direction. Returns how far a step of 1 along it moves the row's prediction."""
    if metric.inverse.size:
        return times_vector(metric.inverse, rows.n_columns, metric.deviation, metric.direction)
    (first, end), leverage, at = extent(rows, row), cell_run(rows), 0
    while at < end - first:
        x = load(metric.deviation, at, leverage)
        direction = x * load(metric.lines.compliance, column_at(rows, first, at), x)
        store(metric.direction, at, direction)
        leverage += x * direction
        at = opaque(at + width(x))
    return collapse(leverage, 0.0)


@inline
def absorb(
    rows: Rows,
    row: int,
    metric: Metric,
    leverage: float,
    share: float,
    pull: float,
    forgetting: float,
    prior: float,
) -> None:
    """Add `share` of the row that was aimed, and move the centre `pull` of the way to it."""
    (first, end), lines, now = extent(rows, row), metric.lines, metric.figures[0].rows
    run, at = cell_run(rows), 0
    while at < end - first:
        column, x = column_at(rows, first, at), load(metric.deviation, at, run)
        largest, elapsed = load(lines.largest, column, x), now - load(lines.last_seen, column, x)
        squares = load(lines.squares, column, x) / (1.0 + forgetting * elapsed) + share * x * x
        compliance = 1.0 / (squares + prior * largest * largest)
        store(lines.squares, column, squares)
        store(lines.compliance, column, where(largest > 0.0, compliance, 0.0))
        store(
            lines.times_seen,
            column,
            load(lines.times_seen, column, x) + where(largest > 0.0, 1.0, 0.0),
        )
        store(lines.last_seen, column, now + run)
        if is_dense(rows):
            store(lines.centre, at, load(lines.centre, at, x) + pull * x)
        at = opaque(at + width(x))
    if not metric.inverse.size:
        return
    # The Sherman-Morrison formula. Forgetting then adds to the diagonal, as in a Kalman filter:
    # scaling would blow up the directions in which rows never vary.
    factor = _KEPT_DEFINITE * share / (1.0 + share * leverage)
    subtract_outer_product(metric.inverse, rows.n_columns, factor, metric.direction)
    forgotten, column = forgetting * (now - metric.figures[0].last_absorbed), 0
    while column < rows.n_columns:
        at = column * (padded(rows.n_columns) + 1)
        added = forgotten * item(lines.compliance, column)
        store(metric.inverse, at, item(metric.inverse, at) + added)
        column = opaque(column + 1)
