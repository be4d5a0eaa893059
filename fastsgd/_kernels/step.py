"""The per-sample loop. It trains one model, or one in each vector lane, on dense or sparse rows.

The weights are scale * stored, so shrinking them is only a matter of the scale. That and all else
that a step does not need of the one before is worked out in `blocks`, for many rows at once.
"""

from fastsgd._kernels.blocks import plan_block, tally_block
from fastsgd._kernels.examples import Examples, prefetch_target
from fastsgd._kernels.groups import NO_STEPS, squared_length, step_in_turn, sweep_four
from fastsgd._kernels.rows import prefetch_start, squared_norm
from fastsgd._kernels.shuffle import RowNumbers
from fastsgd._kernels.state import GROUP, Weights, block_rows, by_grouping
from fastsgd._kernels.sweeps import descend, fold, sweep
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import Floats, Record, get, item, load, put, store
from fastsgd._simd.vectors import Real, filled, opaque, rarely, width


@inline
def take_steps(
    examples: Examples, order: RowNumbers, start: int, stop: int, weights: Weights, state: Record
) -> None:
    """Learn from the rows order[start:stop]."""
    (stored, l1_received, history, blocks, is_grouped), lanes = weights, get(state.scale)
    block, count, is_folded = blocks[0], stop - start, False
    while start < stop:
        wanted = min(block_rows(width(lanes)), 4 * count + 1, stop - start)
        count = plan_block(examples, order[start:], wanted, l1_received, history, state, block)
        if rarely(count == 0) and not is_folded:  # the scale is about to get too small
            fold(stored, history, state)
            is_folded = True
            continue
        count, is_folded = max(count, 1), False
        intercept = _learn(
            is_grouped, l1_received, examples, order[start:], count, weights, state, block
        )
        tally_block(examples.rows, count, is_grouped, l1_received, history, state, block)
        put(state.intercept, intercept)
        start += count


def _row_by_row(
    is_grouped: bool | None,
    l1_received: Floats | None,
    examples: Examples,
    order: RowNumbers,
    count: int,
    weights: Weights,
    state: Record,
    block: Record,
) -> Real:
    rows, intercept, at = examples.rows, get(state.intercept), 0
    step = lanes = filled(intercept, 0.0)
    while True:
        product = sweep(rows, at, step, weights, state, block)
        if at == count:
            return intercept
        prefetch_start(rows, order, at + 2 * block.distance)
        _prefetch_targets(examples, order, at + count, 1, lanes, block)
        if block.measures:
            store(block.norms, at, squared_norm(rows, item(order, at)))
        own = at * width(lanes)
        slope, intercept = descend(
            load(block.scales, own, lanes) * product, intercept, at, state, block
        )
        step = slope * load(block.gains, own, lanes)
        store(block.squares, own, get(state.squares))
        if l1_received is not None:
            store(block.magnitudes, own, get(state.magnitudes))
        at = opaque(at + 1)


def _four_at_a_time(
    is_grouped: bool | None,
    l1_received: Floats | None,
    examples: Examples,
    order: RowNumbers,
    count: int,
    weights: Weights,
    state: Record,
    block: Record,
) -> Real:
    rows, steps, intercept, at = examples.rows, NO_STEPS, get(state.intercept), 0
    put(state.squares, squared_length(weights.stored))
    while True:
        products = sweep_four(rows, at, steps, weights.stored, weights.history, block)
        if at >= count:
            return intercept
        _prefetch_targets(examples, order, at + count, GROUP, 0.0, block)
        steps, intercept = step_in_turn(products, intercept, at, state, block)
        at = opaque(at + GROUP)


_learn = by_grouping(_row_by_row, _four_at_a_time)


@inline
def _prefetch_targets(
    examples: Examples, order: RowNumbers, at: int, count: int, lanes: Real, block: Record
) -> None:
    if block.is_far and at + count <= order.size:
        for position in range(at, at + count):
            prefetch_target(examples, item(order, position), lanes)
