"""A sweep over the weights makes the last row's move, and multiplies them with the next row."""

from typing import NamedTuple

from fastsgd._kernels.losses import loss_terms
from fastsgd._kernels.rows import DenseRows, SparseRows, by_layout, dot, extent
from fastsgd._kernels.sgd.schedules import Rule, step_fraction, truncate
from fastsgd._kernels.sgd.state import GROUP, Block, Extra, Pass, Weights
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import get, item, load, load_up_to, prefetch, put, store
from fastsgd._simd.runs import collapse, column_run
from fastsgd._simd.types import Floats, Real
from fastsgd._simd.vectors import anywhere, clip, filled, rarely, rolled, where, width

Starts = tuple[int, int, int]  # of the last row, the next, and one to prefetch
Norms = tuple[Real, Real]  # the sums of weights' squares, and of their magnitudes
Sums = tuple[Real, Norms]  # their product with a row comes first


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
    prediction: Real, intercept: Real, at: int, state: Pass, block: Block
) -> tuple[Real, Real]:
    """Note a row's prediction, and return its slope and the next intercept."""
    own = at * width(prediction)
    target = load(block.targets, own, prediction)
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
    store(block.intercepts, own, intercept)
    store(block.slopes, own, slope)
    intercept -= load(block.charges, own, prediction)
    return slope, intercept - slope * load(block.intercept_gains, own, prediction)


@inline
def _move_before(at: int, step: Real, block: Block) -> Move:
    lanes, scale = width(step), load(block.scales, at * width(step), step)
    mass = load(block.masses, (GROUP + at - 1) * lanes, step)
    accrued = load(block.l1_accrued, max(at - 1, 0) * lanes, step)
    row, inverse_scale = item(block.rows, GROUP + at - 1), where(at > 0, 1.0 / scale, 0.0)
    return Move(row, step, mass, scale, inverse_scale, accrued)


@inline
def _moved(
    stored: Floats, l1_received: Extra, history: Extra, move: Move, at: int, x: Real, norms: Norms
) -> tuple[Real, Norms]:
    """Move the weights of a row's values x. Returns them, and the norms with theirs added."""
    squares, magnitudes = norms
    before = load(stored, at, squares)
    after = stepped = before + move.step * x
    if l1_received is not None:
        received = load(l1_received, at, squares)
        after = truncate(stepped, received, move.l1_accrued, move.inverse_scale)
        store(l1_received, at, received + move.scale * (after - stepped))
        magnitudes += abs(stepped)
    store(stored, at, after)
    if history is not None:
        store(history, at, load(history, at, squares) - move.mass * (after - before))
    return after, (squares + stepped * stepped, magnitudes)


@inline
def _sweep_at(
    rows: DenseRows,
    weights: Weights,
    move: Move,
    starts: Starts,
    column: int,
    left: int,
    sums: Sums,
) -> Sums:
    (product, norms), run = sums, column_run(move.step)
    prefetch(rows.values, starts[2] + column)
    x = load_up_to(rows.values, starts[0] + column, left, run)
    following = load_up_to(rows.values, starts[1] + column, left, run)
    after, norms = _moved(*weights[:3], move, column * width(move.step), x, norms)
    return product + after * following, norms


def _dense_sweep(
    rows: DenseRows, at: int, step: Real, weights: Weights, state: Pass, block: Block
) -> Real:
    lanes, n_columns = filled(step, 0.0), rows.n_columns
    move, run = _move_before(at, step, block), column_run(lanes)
    starts = move.row, item(block.rows, GROUP + at), item(block.rows, GROUP + at + block.distance)
    zero, column = filled(run, lanes), (n_columns - 1) // width(run) * width(run)
    sums = zero, (zero, zero)
    for earlier in rolled(0, column + (width(run) == 1), width(run)):
        sums = _sweep_at(rows, weights, move, starts, earlier, width(run), sums)
    if width(run) > 1:
        sums = _sweep_at(rows, weights, move, starts, column, n_columns - column, sums)
    # To the end of the last vector: masked lanes are not read, but their cache line is waited for.
    prefetch(rows.values, starts[2] + column + width(run) - 1)
    _refresh_norms(move, sums[1], weights.l1_received, state)
    return collapse(sums[0], lanes)


@inline
def _refresh_norms(move: Move, norms: Norms, l1_received: Extra, state: Pass) -> None:
    """As in scikit-learn, they are those of the weights that the last step touched."""
    squares, magnitudes = collapse(norms[0], move.step), collapse(norms[1], move.step)
    put(state.squares, where(move.step != 0.0, squares, get(state.squares)))
    if l1_received is not None:
        put(state.magnitudes, where(move.step != 0.0, magnitudes, get(state.magnitudes)))


def _sparse_sweep(
    rows: SparseRows, at: int, step: Real, weights: Weights, state: Pass, block: Block
) -> Real:
    (stored, l1_received, history, _, _, _), lanes = weights, filled(step, 0.0)
    if (l1_received is not None and at > 0) or anywhere(step != 0.0):
        move, norms = _move_before(at, step, block), (lanes, lanes)
        for entry in rolled(*extent(rows, move.row), 1):
            own, x = item(rows.columns, entry) * width(lanes), item(rows.values, entry)
            norms = _moved(stored, l1_received, history, move, own, x, norms)[1]
        _refresh_norms(move, norms, l1_received, state)
    row, ahead = item(block.rows, GROUP + at), item(block.rows, GROUP + at + block.distance)
    return dot(rows, row, ahead, stored, lanes)


sweep = by_layout(_dense_sweep, _sparse_sweep)


@inline
def fold(stored: Floats, history: Extra, state: Pass) -> None:
    """Write the lazy scale and mass into the arrays, after which they are 1 and 0."""
    scale = get(state.scale)
    like = filled(column_run(scale), scale)
    for at in rolled(0, stored.size, width(like)):
        values = load(stored, at, like)
        if history is not None:
            store(history, at, load(history, at, like) + get(state.mass) * values)
        store(stored, at, scale * values)
    put(state.squares, scale * scale * get(state.squares))
    put(state.magnitudes, scale * get(state.magnitudes))
    put(state.mass, filled(scale, 0.0))
    put(state.scale, filled(scale, 1.0))
