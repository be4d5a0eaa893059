"""What is worked out for a block of rows at once, before their steps and after.

A table has a number for each row and model. One model takes a vector of rows at a time, and several
models one row.
"""

import numpy as np

from fastsgd._kernels.examples import Examples, target_and_weight
from fastsgd._kernels.losses import loss_terms
from fastsgd._kernels.models import RECENT
from fastsgd._kernels.rows import is_dense, prefetch_distance, prefetch_row, squared_norm
from fastsgd._kernels.sgd.schedules import Rule, decay, fill_decays, shrink_factor
from fastsgd._kernels.sgd.state import GROUP, Block, Extra, Pass, block_rows
from fastsgd._simd import runs
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import add, get, item, load, put, store
from fastsgd._simd.runs import collapse, column_run, last, ramp, running_sum, shifted
from fastsgd._simd.types import Real, RowNumbers
from fastsgd._simd.vectors import anywhere, filled, maximum, opaque, rarely, rolled, where, width

_SMALLEST_SCALE, _CACHED_ROWS = 1e-6, 2**15
_FADING = RECENT ** np.arange(block_rows(1), -8.0, -1)


@inline
def read_block(
    examples: Examples, order: RowNumbers, count: int, state: Pass, block: Block
) -> None:
    rows, lanes = examples.rows, filled(get(state.scale), 0.0)
    block.loss, block.rule = int(item(state.loss, 0)), int(item(state.rule, 0))
    block.distance, block.is_far = prefetch_distance(rows), rows.n_rows > _CACHED_ROWS
    is_plain = block.rule == Rule.plain.value
    put(block.limit, get(state.slope_limit) if is_plain else lanes - 1.0)
    # Unless the rate grows, no later epoch can overshoot where the first did not.
    block.measures = state.epoch == 0 or not is_plain or anywhere(get(state.power) < 0.0)
    block.has_objective = anywhere(get(state.has_objective) != 0.0)
    unit = rows.n_columns if is_dense(rows) else 1
    for at in rolled(0, count, 1):
        block.rows[np.uint64(GROUP + at)] = item(order, at) * unit
        target, weight = target_and_weight(examples, item(order, at), lanes)
        store(block.targets, at * width(lanes), target)
        store(block.weights, at, weight)
    for at in rolled(count, count + 2 * GROUP + block.distance, 1):
        block.rows[np.uint64(GROUP + at)] = item(order, min(at, order.size - 1)) * unit
    for at in range(GROUP):
        block.rows[at] = block.rows[GROUP]
    for at in rolled(0, count if block.rule == Rule.pa1.value else 0, 1):
        prefetch_row(rows, item(order, min(at + block.distance, order.size - 1)))
        store(block.norms, at, squared_norm(rows, item(order, at)))


@inline
def plan_block(count: int, l1_received: Extra, history: Extra, state: Pass, block: Block) -> int:
    """Returns how many of the first `count` rows can be learnt before the scale gets too small.

    `scales` are those before each row and after the last.
    """
    scale, steps, intercept_rate = get(state.scale), get(state.steps), get(state.intercept_rate)
    run, lanes, has_table = column_run(scale), width(scale), _tabulate_decays(count, state, block)
    accrued, mass, at = get(state.l1_accrued), get(state.mass), 0
    store(block.scales, 0, scale)
    while at < count + GROUP:  # the last group may reach beyond the last row
        own, advance = at * lanes, _advance(at, count, run, block)
        if has_table or lanes == 1:
            rate = get(state.current_rate) * where(advance != 0.0, load(block.decays, at, run), 0.0)
        else:
            ages = get(state.steps) + get(state.t0) + at
            rate = get(state.current_rate) * advance * decay(ages, get(state.power))
        factors = runs.running_product(shrink_factor(get(state.l2), rate), scale)
        shrunk, step_size = scale * factors, rate * load(block.weights, at, run)
        store(block.rates, own, rate)
        store(block.scales, own + lanes, shrunk)
        store(block.gains, own, -step_size / shrunk)
        store(block.intercept_gains, own, step_size * intercept_rate)
        store(block.charges, own, rate * (get(state.intercept_cost) * intercept_rate))
        if l1_received is not None:
            totals = accrued + running_sum(rate * get(state.l1), scale)
            store(block.l1_accrued, own, totals)
            accrued = last(totals, scale)
        if history is not None:  # the iterates add up to history + mass * stored
            taken = running_sum(advance, 0.0)
            share = where(steps + (taken - advance) >= get(state.average_from), advance, 0.0)
            masses = mass + running_sum(share * shrunk, scale)
            store(block.shares, own, share)
            store(block.masses, own + GROUP * lanes, shifted(masses, mass, scale))
            mass, steps = last(masses, scale), steps + last(taken, 0.0)
        if rarely(shrunk < _SMALLEST_SCALE) and at < count:
            while not anywhere(load(block.scales, (at + 1) * lanes, scale) < _SMALLEST_SCALE):
                at = opaque(at + 1)
            _end_at(max(at, 1), scale, block)
            return at
        scale, at = scale * last(factors, scale), opaque(at + width(run))
    return count


@inline
def _advance(at: int, count: int, run: Real, block: Block) -> Real:
    """1 for a row that counts as a step. The rule pa1 passes over empty ones."""
    advance = where(ramp(run) + at < count, 1.0, 0.0)
    if rarely(block.rule == Rule.pa1.value):
        return where(load(block.norms, at, run) != 0.0, advance, 0.0)
    return advance


@inline
def _end_at(count: int, lanes: Real, block: Block) -> None:
    for at in range(count, count + GROUP):
        for table in block.gains, block.intercept_gains, block.charges:
            store(table, at * width(lanes), filled(lanes, 0.0))


@inline
def _tabulate_decays(count: int, state: Pass, block: Block) -> bool:
    """False, with nothing done, if the lanes are on different schedules."""
    ages, power = get(state.steps) + get(state.t0), item(state.power, 0)
    age = item(state.steps, 0) + item(state.t0, 0)
    if width(ages) > 1 and (anywhere(ages != age) or anywhere(get(state.power) != power)):
        return False
    fill_decays(block.decays, age, power, count)
    return True


@inline
def tally_block(
    count: int,
    is_grouped: bool | None,
    l1_received: Extra,
    history: Extra,
    state: Pass,
    block: Block,
) -> None:
    """Add the rows' terms to the epoch's objective, and bring the state up to the last row."""
    length = get(state.squares)
    run, lanes, zero = column_run(length), width(length), filled(length, 0.0)
    like = losses = penalties = intercept_history = averaged = filled(run, zero)
    counted = taken = run
    for at in rolled(0, count, width(run)):
        own, is_row = at * lanes, ramp(run) + at < count
        weight = where(is_row, load(block.weights, at, run), 0.0)
        target, prediction = load(block.targets, own, like), load(block.predictions, own, like)
        slope = where(is_row, load(block.slopes, own, like), 0.0)
        scale = load(block.scales, own, like)
        before, squares = load(block.intercepts, own, like), load(block.squares, own, like)
        if is_grouped is not None and block.has_objective:  # |w + s x|² = |w|² + s (2 w·x + s |x|²)
            step = slope * load(block.gains, own, like)
            norm = load(block.norms, at, run)
            growth = step * (2.0 * (prediction - before) / scale + step * norm)
            lengths = length + running_sum(growth, zero)
            squares, length = shifted(lengths, length, zero), last(lengths, zero)

        value = loss_terms(block.loss, get(state.parameter), target, prediction)[0]
        value = where(weight != 0.0, value, 0.0)
        penalty = 0.5 * get(state.l2) * scale * scale * squares + get(state.intercept_cost) * before
        if l1_received is not None:
            penalty += get(state.l1) * scale * load(block.magnitudes, own, like)
        losses += value
        penalties += where(weight != 0.0, penalty, 0.0)
        counted += where(weight != 0.0, 1.0, 0.0)
        taken += _advance(at, count, run, block)
        if history is not None:
            share = where(is_row, load(block.shares, own, like), 0.0)
            after = where(is_row, load(block.intercepts, own + lanes, like), 0.0)
            intercept_history += share * after
            averaged += share
        if block.measures:
            _measure(at, count, (value, target, prediction, weight), state, block)

    final = (count - 1) * lanes
    put(state.scale, load(block.scales, final + lanes, zero))
    if l1_received is not None:
        put(state.l1_accrued, load(block.l1_accrued, final, zero))
    if history is not None:
        share = load(block.shares, final, zero)
        put(state.mass, load(block.masses, final + GROUP * lanes, zero) + share * get(state.scale))
        add(state.intercept_history, collapse(intercept_history, zero))
        add(state.averaged, collapse(averaged, zero))
    add(state.loss_sum, collapse(losses, zero))
    add(state.penalty_sum, collapse(penalties, zero))
    add(state.steps, zero + collapse(taken, 0.0))
    state.rows_counted += collapse(counted, 0.0)


@inline
def _measure(at: int, count: int, row: tuple[Real, ...], state: Pass, block: Block) -> None:
    """Note how far a step can throw a row's prediction, and keep the stream's figures."""
    value, target, prediction, weight = row
    is_row, lanes = ramp(weight) + at < count, state.scale.size
    norm = where(is_row, load(block.norms, at, weight), 0.0)
    square = where(is_row, target * target, 0.0)
    add(state.input_check, norm + square)
    norm = filled(value, where(weight != 0.0, weight * norm, 0.0))
    square = where(weight != 0.0, weight * square, 0.0)
    reach = norm + weight * item(state.intercept_rate, 0)
    rate = where(is_row, load(block.rates, at * lanes, value), 0.0)
    rate = where(block.rule == Rule.plain.value, rate, 0.0)
    kept = item(_FADING, block_rows(1) - count) if at == 0 else 1.0
    faded = weight * load(_FADING, block_rows(1) + 1 - count + at, weight)
    put(state.recent_loss, kept * get(state.recent_loss) + faded * value)
    errors = where(target * prediction > 0.0, 0.0, faded)
    put(state.recent_errors, kept * get(state.recent_errors) + errors)
    put(state.recent_weight, kept * get(state.recent_weight) + faded)
    add(state.norm_sum, norm)
    add(state.square_sum, square)
    put(state.overshoot, maximum(get(state.overshoot), rate * reach))
    put(state.largest_norm, maximum(get(state.largest_norm), norm))
    put(state.largest_square, maximum(get(state.largest_square), square))
