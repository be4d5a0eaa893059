"""The online learner's preconditioner P, from which the columns' units and origins drop out.

With x a row's deviation from the running centre, and h its curvature over the mean curvature:

- Narrow rows have P = (Σ h x xᵀ)⁻¹, as in recursive least squares.
- Wide rows have a diagonal P. It starts as 1 / Σ h x², and goes over to the slower decay of the
  normalised adaptive gradient (Ross, Mineiro and Langford, 2013), 1 / (range · sqrt(Σ h x²)),
  whose longer steps make up for the correlations that it ignores. Sparse rows are not centred.
"""

from typing import NamedTuple

from fastsgd._kernels.batch.matrices import subtract_outer_product, times_vector
from fastsgd._kernels.rows import Rows, cell_run, column_at, extent, is_dense
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import item, load, load_before, store
from fastsgd._simd.runs import collapse
from fastsgd._simd.types import Floats
from fastsgd._simd.vectors import maximum, minimum, rolled, where, width

WIDENING = 4.0
"""The most by which one value widens a range."""
_KEPT_DEFINITE, _SMALLEST_VALUE = 1 - 1e-9, 1e-150


class Preconditioner(NamedTuple):
    """Padded lines, with a number for each column."""

    ranges: Floats  # the largest deviations
    diagonal: Floats  # -n for a sparse column that has had one value in all n rows so far
    centre: Floats  # empty for sparse rows
    inverse: Floats  # the whole of P, flat; empty for wide rows
    deviation: Floats  # x, for the current row's entries
    direction: Floats  # P x


@inline
def precondition(rows: Rows, row: int, p: Preconditioner) -> tuple[bool, float]:
    """Find x and P x. Returns whether `widen` has anything to do, and the leverage, x · P x."""
    (first, end), excess, leverage = extent(rows, row), cell_run(rows), cell_run(rows)
    for at in rolled(0, end - first, width(excess)):
        x = load_before(rows.values, first + at, end, excess)
        column = column_at(rows, first, at)
        entry = load(p.diagonal, column, x)
        if is_dense(rows):
            x -= load(p.centre, at, x)
        else:
            excess, entry = maximum(excess, -entry), maximum(entry, 0.0)
        store(p.deviation, at, x)
        store(p.direction, at, entry * x)
        excess = maximum(excess, abs(x) - load(p.ranges, column, x))
        leverage += entry * x * x
    is_wider = collapse(excess, 0.0) > 0.0
    if p.inverse.size:
        return is_wider, times_vector(p.inverse, rows.n_columns, p.deviation, p.direction)
    return is_wider, collapse(leverage, 0.0)


@inline
def widen(p: Preconditioner, column: int, size: float, prior: float, run: float) -> float:
    """Note a deviation of this size. Returns the factor by which the column's P has shrunk.

    A new column starts as if it had had `prior` such values. One that has a single value for a
    whole `run` of rows only repeats the intercept, and waits; a run of -1 is none.
    """
    old, entry = item(p.ranges, column), item(p.diagonal, column)
    if entry == -run and (size == old or not run):
        old, entry = size, entry - 1.0
    elif entry <= 0.0 and size > _SMALLEST_VALUE:
        old, entry = size, 1.0 / (prior * size * size)
        if p.inverse.size:
            store(p.inverse, column * (p.ranges.size + 1), entry)
    old = old or size * (entry > 0.0)  # a fit leaves P, but no range
    new = min(max(size, old), WIDENING * old)
    shrink = 1.0 / (1.0 + entry * (new - old) * (new + old))
    store(p.ranges, column, new)
    store(p.diagonal, column, shrink * entry)
    return shrink


@inline
def add_to_sums(
    rows: Rows, row: int, p: Preconditioner, figures: tuple[float, ...], decays: tuple[float, ...]
) -> None:
    """Add the current row to P, and move the centre `share` of the way to it.

    A diagonal entry times range² goes over to the slower decay at one over the first of `decays`,
    and stays above the second.
    """
    (leverage, curvature, share), (turning_point, lowest_rate) = figures, decays
    (first, end), run = extent(rows, row), cell_run(rows)
    for at in rolled(0, end - first, width(run)):
        column, x = column_at(rows, first, at), load(p.deviation, at, run)
        entry, size = load(p.diagonal, column, x), load(p.ranges, column, x)
        rate = entry * size * size
        growth = 1.0 + entry * x * x * curvature * minimum(turning_point * rate, 1.0)
        store(p.diagonal, column, where(rate > lowest_rate, entry / growth, entry))
        if is_dense(rows):
            store(p.centre, at, load(p.centre, at, x) + share * x)
    if p.inverse.size:  # the Sherman-Morrison formula
        factor = _KEPT_DEFINITE * curvature / (1.0 + curvature * leverage)
        subtract_outer_product(p.inverse, rows.n_columns, factor, p.direction)
