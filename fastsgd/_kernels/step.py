"""The per-sample loop. It trains one model, or one in each vector lane, on dense or sparse rows."""

import numpy as np
from numpy.typing import NDArray

from fastsgd._kernels.examples import Examples, prefetch_target, target_and_weight
from fastsgd._kernels.losses import SHARP, loss_terms
from fastsgd._kernels.penalties import shrink_factor
from fastsgd._kernels.rows import Rows, dot, is_dense, prefetch_distance, squared_norm
from fastsgd._kernels.schedules import DECAYS_AT_ONCE, Rule, decay, fill_decays, fit_to_row
from fastsgd._kernels.state import RECENT, Weights
from fastsgd._kernels.updates import Itinerary, Update, fold, norm_parts, update_and_dot
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import Record, add, get, item, load, put
from fastsgd._simd.vectors import (
    Real,
    absolute,
    anywhere,
    collapse,
    filled,
    maximum,
    minimum,
    negative,
    rarely,
    where,
    width,
)

_SMALLEST_SCALE = 1e-6


@inline
def take_steps(
    examples: Examples,
    order: NDArray[np.uint32],
    start: int,
    stop: int,
    weights: Weights,
    state: Record,
) -> None:
    """Learn from the rows order[start:stop]."""
    rows, loss, rule = examples.rows, int(item(state.loss, 0)), int(item(state.rule, 0))
    scale, intercept = get(state.scale), get(state.intercept)
    zero, distance = filled(scale, 0.0), prefetch_distance(rows)
    # Unless the rate grows, no later epoch can overshoot where the first did not.
    measures_rows = state.epoch == 0 or rule != Rule.plain or anywhere(get(state.power) < 0.0)

    product = dot(rows, item(order, start), item(order, start), weights.stored, zero)
    for block in range(start, stop, DECAYS_AT_ONCE):
        count = min(DECAYS_AT_ONCE, stop - block)
        has_table = _tabulate_decays(state, count)
        for at in range(count):
            visit = _itinerary(order, block + at, distance)
            prefetch_target(examples, visit.ahead, zero)
            target, weight = target_and_weight(examples, visit.row, zero)

            prediction = scale * product + intercept
            value, slope, _ = loss_terms(loss, get(state.epsilon), SHARP, target, prediction)
            if weight != 0.0:
                _tally(rows, weights, state, value, scale, intercept)

            rate = step_size = _rate(state, has_table, at)
            advance = 1.0
            if rarely(measures_rows):
                norm = squared_norm(rows, visit.row)
                rate, step_size, advance = fit_to_row(rule, rate, value, norm)
                _measure(state, step_size, value, target, weight, norm)
            scale = _shrink(rows, weights, state, scale, rate)
            product, intercept = _descend(
                rows, visit, weights, state, slope, step_size * weight, rate, scale, intercept
            )
            if weights.history is not None:
                _average(state, scale, intercept, advance)
            add(state.steps, advance + zero)
    put(state.scale, scale)
    put(state.intercept, intercept)


@inline
def _itinerary(order: NDArray[np.uint32], position: int, distance: int) -> Itinerary:
    last = order.size - 1
    return Itinerary(
        item(order, position),
        item(order, min(position + 1, last)),
        item(order, min(position + distance, last)),
        item(order, min(position + 2 * distance, last)),
    )


@inline
def _tabulate_decays(state: Record, count: int) -> bool:
    """False, with nothing done, if the lanes are on different schedules."""
    ages, power = get(state.steps) + get(state.offset), item(state.power, 0)
    age = item(state.steps, 0) + item(state.offset, 0)
    if width(ages) > 1 and (anywhere(ages != age) or anywhere(get(state.power) != power)):
        return False
    fill_decays(state.decays, age, power, count)
    return True


@inline
def _rate(state: Record, has_table: bool, at: int) -> Real:
    if has_table:
        return get(state.current_rate) * item(state.decays, at)
    return get(state.current_rate) * decay(get(state.steps) + get(state.offset), get(state.power))


@inline
def _tally(
    rows: Rows, weights: Weights, state: Record, value: Real, scale: Real, intercept: Real
) -> None:
    """Add this row's terms to the epoch's objective."""
    parts = norm_parts(rows, scale)
    state.rows_counted += 1.0
    add(state.loss_sum, value)
    add(state.intercept_sum, intercept)
    add(state.squares_sum, scale * scale * load(state.squares, 0, parts))
    if weights.l1_received is not None:
        add(state.magnitudes_sum, scale * load(state.magnitudes, 0, parts))


@inline
def _measure(
    state: Record, step_size: Real, value: Real, target: Real, weight: float, norm: float
) -> None:
    """Note how far a step can throw this row's prediction, and keep the stream's figures."""
    reach = weight * (norm + item(state.intercept_rate, 0))
    put(state.overshoot, maximum(get(state.overshoot), step_size * reach))
    state.reach = maximum(state.reach, reach)
    state.input_check += norm + collapse(target * target, 0.0)
    if weight != 0.0:
        add(state.square_sum, target * target)
        put(state.recent_loss, RECENT * get(state.recent_loss) + weight * value)
        state.recent_weight = RECENT * state.recent_weight + weight
        state.norm_sum += norm
        state.largest_norm = maximum(state.largest_norm, norm)
        put(state.largest_square, maximum(get(state.largest_square), target * target))


@inline
def _shrink(rows: Rows, weights: Weights, state: Record, scale: Real, rate: Real) -> Real:
    """The L2 step. Returns the new scale."""
    scale *= shrink_factor(get(state.l2), rate)
    if not rarely(scale < _SMALLEST_SCALE):
        return scale
    parts = norm_parts(rows, scale)
    fold(weights.stored, weights.history, scale, get(state.mass))
    put(state.squares, scale * scale * load(state.squares, 0, parts))
    put(state.magnitudes, scale * load(state.magnitudes, 0, parts))
    put(state.mass, filled(scale, 0.0))
    return filled(scale, 1.0)


@inline
def _descend(
    rows: Rows,
    visit: Itinerary,
    weights: Weights,
    state: Record,
    slope: Real,
    step_size: Real,
    rate: Real,
    scale: Real,
    intercept: Real,
) -> tuple[Real, Real]:
    """The gradient step and the L1 step. Returns the next row's product, and the intercept."""
    limit, intercept_rate = get(state.slope_limit), get(state.intercept_rate)
    if rarely(absolute(slope) > limit):
        slope = minimum(maximum(slope, negative(limit)), limit)
    if weights.l1_received is not None:
        add(state.l1_accrued, get(state.l1) * rate)
    intercept -= rate * (get(state.intercept_cost) * intercept_rate)
    intercept -= slope * (step_size * intercept_rate)

    inverse_scale = 1.0 / scale
    step = slope * (negative(step_size) * inverse_scale)
    update = Update(step, scale, inverse_scale, get(state.l1_accrued), get(state.mass))
    product, squares, magnitudes = update_and_dot(rows, visit, weights, update, filled(scale, 0.0))
    if weights.l1_received is None and is_dense(rows):
        put(state.squares, squares)
    else:  # scikit-learn refreshes the norms only after a step
        put(state.squares, where(step != 0.0, squares, load(state.squares, 0, squares)))
        put(state.magnitudes, where(step != 0.0, magnitudes, load(state.magnitudes, 0, squares)))
    return product, intercept


@inline
def _average(state: Record, scale: Real, intercept: Real, advance: float) -> None:
    share = where(get(state.steps) >= get(state.average_from), advance, 0.0)
    add(state.mass, share * scale)
    add(state.intercept_history, share * intercept)
    add(state.averaged, share)
