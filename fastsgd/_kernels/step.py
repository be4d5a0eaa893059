"""The per-sample loop. It trains one model, or one in each vector lane, on dense or sparse rows.

The weights are scale * stored, so shrinking them is only a matter of the scale. That and all else
that a step does not need of the one before is worked out in `blocks`, for many rows at once.
"""

from fastsgd._kernels.blocks import plan_block, tally_block
from fastsgd._kernels.examples import Examples, prefetch_target
from fastsgd._kernels.groups import NO_STEPS, squared_length, step_in_turn, sweep_four
from fastsgd._kernels.rows import Rows, prefetch_start
from fastsgd._kernels.shuffle import RowNumbers
from fastsgd._kernels.state import GROUP, Weights, block_rows, by_grouping
from fastsgd._kernels.sweeps import fold, slope_at, sweep
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import Floats, Record, get, item, load, put, store
from fastsgd._simd.vectors import Real, filled, opaque, rarely, width


@inline
def take_steps(
    examples: Examples, order: RowNumbers, start: int, stop: int, weights: Weights, state: Record
) -> None:
    """Learn from the rows order[start:stop]."""
    (stored, l1_received, history, blocks), lanes = weights, get(state.scale)
    block, count, is_folded = blocks[0], stop - start, False
    while start < stop:
        wanted = min(block_rows(width(lanes)), 4 * count + 1, stop - start)
        count = plan_block(examples, order[start:], wanted, l1_received, history, state, block)
        if rarely(count == 0) and not is_folded:  # the scale is about to get too small
            fold(stored, history, state)
            is_folded = True
            continue
        count, is_folded = max(count, 1), False
        _learn(examples.rows, l1_received, lanes, examples, order[start:], count, weights, state, block)
        tally_block(examples.rows, count, l1_received, history, state, block)
        start += count


def _row_by_row(
    rows: Rows, l1_received: Floats | None, lanes: Real, examples: Examples, order: RowNumbers, count: int, weights: Weights, state: Record, block: Record
) -> None:
    step, intercept, at = filled(lanes, 0.0), get(state.intercept), 0
    while True:
        product = sweep(rows, at, step, weights, state, block)
        if at == count:
            break
        prefetch_start(rows, order, at + 2 * block.distance)
        _prefetch_targets(examples, order, at + count, 1, lanes, block)
        own = at * width(lanes)
        prediction = load(block.scales, own, lanes) * product + (intercept + load(block.charged, own, lanes))
        slope = slope_at(prediction, at, state, block)
        step = slope * load(block.gains, own, lanes)
        intercept -= slope * load(block.intercept_gains, own, lanes)
        store(block.squares, own, get(state.squares))
        if l1_received is not None:
            store(block.magnitudes, own, get(state.magnitudes))
        at = opaque(at + 1)


def _four_at_a_time(
    rows: Rows, l1_received: Floats | None, lanes: Real, examples: Examples, order: RowNumbers, count: int, weights: Weights, state: Record, block: Record
) -> None:
    steps, intercept, at = NO_STEPS, get(state.intercept), 0
    put(state.squares, squared_length(weights.stored))
    while True:
        products = sweep_four(rows, at, steps, weights.stored, weights.history, block)
        if at >= count:
            break
        _prefetch_targets(examples, order, at + count, GROUP, lanes, block)
        steps, intercept = step_in_turn(products, intercept, at, state, block)
        at = opaque(at + GROUP)


_learn = by_grouping(_row_by_row, _four_at_a_time)


@inline
def _prefetch_targets(examples: Examples, order: RowNumbers, at: int, count: int, lanes: Real, block: Record) -> None:
    if block.is_far and at + count <= order.size:
        for position in range(at, at + count):
            prefetch_target(examples, item(order, position), lanes)
