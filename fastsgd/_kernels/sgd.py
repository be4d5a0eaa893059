"""The per-sample loop. It trains one model, or one in each vector lane, on dense or sparse rows."""

from typing import Any

from fastsgd._kernels.examples import Examples, prefetch_target, target_and_weight
from fastsgd._kernels.losses import SHARP, loss_terms
from fastsgd._kernels.penalties import shrink_factor
from fastsgd._kernels.rows import dot, is_dense, prefetch_distance, squared_norm
from fastsgd._kernels.schedules import DECAYS_AT_ONCE, Rule, decay, fill_decays, fit_to_row
from fastsgd._kernels.state import Weights
from fastsgd._kernels.updates import Itinerary, Update, fold, norm_parts, update_and_dot
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import get, item, store
from fastsgd._simd.vectors import (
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
    examples: Examples, order: Any, start: int, stop: int, weights: Weights, state: Any
) -> None:
    """Learn from the rows order[start:stop]."""
    rows = examples.rows
    loss, rule = int(item(state.loss, 0)), int(item(state.rule, 0))
    epsilon, slope_limit = get(state.epsilon), get(state.slope_limit)
    l1, l2, base_rate = get(state.l1), get(state.l2), get(state.rate)
    intercept_rate, intercept_cost = get(state.intercept_rate), get(state.intercept_cost)
    offset, power, average_from = get(state.offset), get(state.power), get(state.average_from)

    steps, scale, intercept = get(state.steps), get(state.scale), get(state.intercept)
    l1_accrued, mass = get(state.l1_accrued), get(state.mass)
    intercept_history, averaged = get(state.intercept_history), get(state.averaged)
    loss_sum = intercept_sum = lanes = filled(scale, 0.0)
    squares_sum = magnitudes_sum = parts = norm_parts(rows, lanes)
    squares = parts + get(state.squared_norm) * (width(lanes) / width(parts))
    magnitudes = parts + get(state.absolute_norm) * (width(lanes) / width(parts))
    rows_counted, always_fresh = 0.0, weights.l1_received is None and is_dense(rows)

    first_age, first_power = item(state.steps, 0) + item(state.offset, 0), item(state.power, 0)
    one_schedule = width(lanes) == 1 or not (
        anywhere(steps + offset != first_age) or anywhere(power != first_power)
    )
    # Unless the rate grows, no later epoch can overshoot where the first did not.
    measures_rows = state.epoch == 0 or rule != Rule.plain or anywhere(power < 0.0)
    distance, last = prefetch_distance(rows), order.size - 1

    following = item(order, start)
    row_dot = dot(rows, following, following, weights.stored, lanes)
    for block in range(start, stop, DECAYS_AT_ONCE):
        count = min(DECAYS_AT_ONCE, stop - block)
        fill_decays(state.decays, get(state.ramp) + (block - start) + first_age, first_power, count)
        for position in range(block, block + count):
            row, following = following, item(order, min(position + 1, last))
            ahead = item(order, min(position + distance, last))
            far_ahead = item(order, min(position + 2 * distance, last))
            prefetch_target(examples, ahead, lanes)

            target, weight = target_and_weight(examples, row, lanes)
            value, slope, _ = loss_terms(loss, epsilon, SHARP, target, scale * row_dot + intercept)
            if weight != 0.0:
                rows_counted += 1.0
                loss_sum += value
                intercept_sum += intercept
                squares_sum += scale * scale * squares
                if weights.l1_received is not None:
                    magnitudes_sum += scale * magnitudes

            if one_schedule:
                rate = base_rate * item(state.decays, position - block)
            else:
                rate = base_rate * decay(steps + offset, power)
            step_size, advance = rate, 1.0
            if rarely(measures_rows):
                norm = squared_norm(rows, row)
                if rule == Rule.pa1 and norm == 0.0:
                    rate, advance = lanes, 0.0
                if rule != Rule.plain:
                    step_size = fit_to_row(rule, rate, get(state.step_cap), value, weight, norm)
                _watch(state, step_size, weight, norm)
            if rarely(absolute(slope) > slope_limit):
                slope = minimum(maximum(slope, negative(slope_limit)), slope_limit)
            descent = negative(step_size) * weight

            scale *= shrink_factor(l2, rate)
            if rarely(scale < _SMALLEST_SCALE):
                fold(weights.stored, weights.history, scale, mass)
                squares, magnitudes = scale * scale * squares, scale * magnitudes
                scale, mass = filled(lanes, 1.0), lanes
            if weights.l1_received is not None:
                l1_accrued += l1 * rate
            inverse_scale = 1.0 / scale
            step = slope * (descent * inverse_scale)
            intercept -= rate * (intercept_cost * intercept_rate)
            intercept += slope * (descent * intercept_rate)
            row_dot, new_squares, new_magnitudes = update_and_dot(
                rows,
                Itinerary(row, following, ahead, far_ahead),
                weights,
                Update(step, scale, inverse_scale, l1_accrued, mass),
                lanes,
            )
            if always_fresh:
                squares = new_squares
            else:  # scikit-learn refreshes the norms only after a step
                squares = where(step != 0.0, new_squares, squares)
                magnitudes = where(step != 0.0, new_magnitudes, magnitudes)

            if weights.history is not None:
                share = where(steps >= average_from, advance, 0.0)
                mass += share * scale
                intercept_history += share * intercept
                averaged += share
            steps += advance

    penalty_sum = collapse(0.5 * l2 * squares_sum + l1 * magnitudes_sum, lanes)
    store(
        state.penalty_sum, 0, get(state.penalty_sum) + penalty_sum + intercept_cost * intercept_sum
    )
    store(state.loss_sum, 0, get(state.loss_sum) + loss_sum)
    state.rows_counted += rows_counted
    store(state.squared_norm, 0, collapse(squares, lanes))
    store(state.absolute_norm, 0, collapse(magnitudes, lanes))
    store(state.steps, 0, steps)
    store(state.scale, 0, scale)
    store(state.intercept, 0, intercept)
    store(state.l1_accrued, 0, l1_accrued)
    store(state.mass, 0, mass)
    store(state.intercept_history, 0, intercept_history)
    store(state.averaged, 0, averaged)


@inline
def _watch(state: Any, step_size: Any, weight: float, norm: float) -> None:
    """Note how far a step can throw this row's prediction, and whether the row is finite."""
    reach = weight * (norm + item(state.intercept_rate, 0))
    store(state.overshoot, 0, maximum(get(state.overshoot), step_size * reach))
    state.reach = maximum(state.reach, reach)
    state.input_check += norm
