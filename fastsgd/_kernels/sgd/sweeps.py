"""A sweep over the weights makes the last row's move, and multiplies them with the next row."""

from typing import NamedTuple

from fastsgd._kernels.losses import loss_terms
from fastsgd._kernels.rows import DenseRows, SparseRows, by_layout, dot, extent
from fastsgd._kernels.sgd.schedules import Rule, step_fraction, truncate
from fastsgd._kernels.sgd.state import GROUP, Block, Extra, Pass, Weights
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import gather, get, item, load, load_up_to, prefetch, put, scatter, store
from fastsgd._simd.runs import collapse, column_run, entry_run, ramp
from fastsgd._simd.types import Floats, Real
from fastsgd._simd.vectors import anywhere, clip, filled, opaque, rarely, where, width


class Move(NamedTuple):
    """The step that the stored weights have yet to take, with what L1 and averaging need."""

    row: int
    step: Real
    mass: Real
    scale: Real
    inverse_scale: Real  # zero if there is no step, and so nothing to charge
    l1_accrued: Real


@inline
def descend(
    product: Real, intercept: Real, at: int, state: Pass, block: Block
) -> tuple[Real, Real]:
    """Predict a row, given its product with the weights. Returns the slope and the intercept."""
    own, prediction = at * width(product), product + intercept
    target = load(block.targets, own, product)
    slope = loss_terms(block.loss, get(state.parameter), target, prediction)[1]
    if rarely(abs(slope) > get(block.limit)):
        limit = get(state.slope_limit)
        slope = clip(slope, -limit, limit)
        if block.rule != Rule.plain.value:
            # These rules take losses that rise with a slope of 1 from `epsilon` beyond the target.
            value = slope * (prediction - target) - get(state.parameter)
            rate = get(state.current_rate)
            slope *= step_fraction(block.rule, rate, value, item(block.norms, at))
    store(block.predictions, own, prediction)
    store(block.slopes, own, slope)
    intercept -= load(block.charges, own, product)
    return slope, intercept - slope * load(block.intercept_gains, own, product)


@inline
def _move_before(at: int, step: Real, block: Block) -> Move:
    lanes, scale = width(step), load(block.scales, at * width(step), step)
    mass = load(block.masses, (GROUP + at - 1) * lanes, step)
    accrued = load(block.l1_accrued, max(at - 1, 0) * lanes, step)
    row, inverse_scale = item(block.rows, GROUP + at - 1), where(at > 0, 1.0 / scale, 0.0)
    return Move(row, step, mass, scale, inverse_scale, accrued)


@inline
def _moved(
    before: Real, received: Real, x: Real, move: Move, inverse_scale: Real, l1: Extra
) -> tuple[Real, Real, Real]:
    """Weights after the step, after the L1 step too, and the L1 penalty that they have received."""
    stepped = before + move.step * x
    if l1 is None:
        return stepped, stepped, received
    after = truncate(stepped, received, move.l1_accrued, inverse_scale)
    return stepped, after, received + move.scale * (after - stepped)


@inline
def _sweep_at(
    rows: DenseRows,
    stored: Floats,
    l1_received: Extra,
    history: Extra,
    move: Move,
    starts: tuple[int, int, int],
    column: int,
    left: int,
    sums: tuple[Real, Real, Real],
) -> tuple[Real, Real, Real]:
    (product, squares, magnitudes), run = sums, column_run(move.step)
    prefetch(rows.values, starts[2] + column)
    x = load_up_to(rows.values, starts[0] + column, left, run)
    following = load_up_to(rows.values, starts[1] + column, left, run)
    at = column * width(move.step)
    before = received = load(stored, at, product)
    if l1_received is not None:
        received = load(l1_received, at, product)
    stepped, after, received = _moved(before, received, x, move, move.inverse_scale, l1_received)
    store(stored, at, after)
    if l1_received is not None:
        store(l1_received, at, received)
        magnitudes += abs(stepped)
    if history is not None:
        store(history, at, load(history, at, product) - move.mass * (after - before))
    return product + after * following, squares + stepped * stepped, magnitudes


def _dense_sweep(
    rows: DenseRows, at: int, step: Real, weights: Weights, state: Pass, block: Block
) -> Real:
    lanes = filled(step, 0.0)
    n_columns = rows.n_columns
    stored, l1_received, history, _, _ = weights
    move, run = _move_before(at, step, block), column_run(lanes)
    starts = move.row, item(block.rows, GROUP + at), item(block.rows, GROUP + at + block.distance)
    zero, column = filled(run, lanes), 0
    sums = others = zero, zero, zero
    while column + width(run) < n_columns + (width(run) == 1):
        # Two sets of sums take turns, so that the additions overlap.
        sums = _sweep_at(rows, stored, l1_received, history, move, starts, column, width(run), sums)
        sums, others = others, sums
        column = opaque(column + width(run))
    if width(run) > 1:
        left = n_columns - column
        sums = _sweep_at(rows, stored, l1_received, history, move, starts, column, left, sums)
    # To the end of the last vector: masked lanes are not read, but their cache line is waited for.
    prefetch(rows.values, starts[2] + column + width(run) - 1)
    _refresh_norms(move, sums[1] + others[1], sums[2] + others[2], l1_received, state)
    return collapse(sums[0] + others[0], lanes)


@inline
def _refresh_norms(
    move: Move, squares: Real, magnitudes: Real, l1_received: Extra, state: Pass
) -> None:
    """As in scikit-learn, they are those of the weights that the last step touched."""
    squares, magnitudes = collapse(squares, move.step), collapse(magnitudes, move.step)
    put(state.squares, where(move.step != 0.0, squares, get(state.squares)))
    if l1_received is not None:
        put(state.magnitudes, where(move.step != 0.0, magnitudes, get(state.magnitudes)))


@inline
def _sparse_move(
    rows: SparseRows, move: Move, stored: Floats, l1_received: Extra, history: Extra, state: Pass
) -> None:
    (entry, end), lanes = extent(rows, move.row), filled(move.step, 0.0)
    run = entry_run(lanes)
    squares = magnitudes = filled(run, lanes)
    while entry < end:
        x, is_own = load_up_to(rows.values, entry, end - entry, run), ramp(run) < end - entry
        before = received = gather(stored, rows.columns, entry, squares, lanes)
        if l1_received is not None:
            received = gather(l1_received, rows.columns, entry, squares, lanes)
        inverse_scale = where(is_own, move.inverse_scale, 0.0)
        stepped, after, received = _moved(before, received, x, move, inverse_scale, l1_received)
        scatter(stored, rows.columns, entry, after, lanes)
        stepped = where(is_own, stepped, 0.0)
        squares += stepped * stepped
        if l1_received is not None:
            scatter(l1_received, rows.columns, entry, received, lanes)
            magnitudes += abs(stepped)
        if history is not None:
            undone = gather(history, rows.columns, entry, after, lanes)
            scatter(history, rows.columns, entry, undone - move.mass * (after - before), lanes)
        entry = opaque(entry + width(run))
    _refresh_norms(move, squares, magnitudes, l1_received, state)


def _sparse_sweep(
    rows: SparseRows, at: int, step: Real, weights: Weights, state: Pass, block: Block
) -> Real:
    stored, l1_received, history, _, _ = weights
    if (l1_received is not None and at > 0) or block.is_busy or anywhere(step != 0.0):
        _sparse_move(rows, _move_before(at, step, block), stored, l1_received, history, state)
    row, ahead = item(block.rows, GROUP + at), item(block.rows, GROUP + at + block.distance)
    return dot(rows, row, ahead, stored, filled(step, 0.0))


sweep = by_layout(_dense_sweep, _sparse_sweep)


@inline
def fold(stored: Floats, history: Extra, state: Pass) -> None:
    """Write the lazy scale and mass into the arrays, after which they are 1 and 0."""
    scale = get(state.scale)
    like, at = filled(column_run(scale), scale), 0
    while at < stored.size:
        values = load(stored, at, like)
        if history is not None:
            store(history, at, load(history, at, like) + get(state.mass) * values)
        store(stored, at, scale * values)
        at = opaque(at + width(like))
    put(state.squares, scale * scale * get(state.squares))
    put(state.magnitudes, scale * get(state.magnitudes))
    put(state.mass, filled(scale, 0.0))
    put(state.scale, filled(scale, 1.0))
