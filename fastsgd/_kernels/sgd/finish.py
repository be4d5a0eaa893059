"""Copying models out of the loop's arrays, with a stream's running figures and whether the call
has gone beyond its limits. Until `publish`, a call has changed nothing."""

import math
from enum import IntEnum

from fastsgd._kernels.models import RECENT, Models, Status
from fastsgd._kernels.rows import Rows, is_dense
from fastsgd._kernels.sgd.schedules import truncate
from fastsgd._kernels.sgd.start import ITERATE, MEAN
from fastsgd._kernels.sgd.state import Extra, Pass, Results, Weights
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import get, item, load, store
from fastsgd._simd.runs import collapse, column_run, highest
from fastsgd._simd.types import AnyFloats, Floats, Indices, Real, Record, Records
from fastsgd._simd.vectors import anywhere, rolled, width

Shares = tuple[float, float, float]


@inline
def _settled(l1_received: Extra, at: int, value: float, accrued: float) -> float:
    """Charge a weight that sparse rows left owing more than half of the L1 penalty."""
    if l1_received is not None:
        received = item(l1_received, at)
        if accrued + (received if value > 0.0 else -received) > 0.5 * accrued:
            return truncate(value, received, accrued, 1.0)
    return value


@inline
def _collect_mean(history: Extra, stored: Floats, state: Pass, lane: int, thetas: Floats) -> None:
    if history is not None:
        mean, averaged = thetas[MEAN], item(state.averaged, lane)
        for column in rolled(0, mean.size - 1, 1):
            at = column * state.scale.size + lane
            total = item(history, at) + item(state.mass, lane) * item(stored, at)
            store(mean, column, total / averaged if averaged else item(thetas, column))
        total = item(state.intercept_history, lane)
        mean[-1] = total / averaged if averaged else thetas[ITERATE, -1]


@inline
def collect(
    rows: Rows, models: Models, weights: Weights, state: Pass, lane: int, results: Results, at: int
) -> None:
    """Write one lane's model, with nothing lazy left in it, into a line of the results."""
    thetas, stat = results.thetas[at], results.stats[at]
    count, settles = thetas.shape[1] - 1, not is_dense(rows) and item(state.settles_l1, lane) != 0.0
    largest = 3e38 if models.coefs.itemsize == 4 else 1e308
    fits_its_type = abs(item(state.intercept, lane)) < largest
    for column in rolled(0, count, 1):
        at = column * state.scale.size + lane
        value = item(state.scale, lane) * item(weights.stored, at)
        if settles:
            value = _settled(weights.l1_received, at, value, item(state.l1_accrued, lane))
        store(thetas, column, value)
        fits_its_type &= abs(value) < largest
    store(thetas, count, item(state.intercept, lane))
    _collect_mean(weights.history, weights.stored, state, lane, thetas)
    goes_on = item(state.survives_overflow, lane) != 0.0 and stat.status == Status.running.value
    if not (fits_its_type or goes_on):
        stat.status = Status.overflowed.value
        store(state.status, lane, stat.status)

    before, steps = models.stats[int(item(state.model, lane))], item(state.steps, lane)
    stat.epochs = state.epoch
    stat.steps, stat.steps_behind = steps, before.steps_behind
    stat.averaged = item(state.averaged, lane)
    note_anomalies(state, lane, before, stat)


@inline
def _scatter(theta: Floats, columns: Indices, count: int, target: AnyFloats) -> None:
    for column in range(count):
        store(target, item(columns, column) if columns.size else column, item(theta, column))


@inline
def _shrink_at(
    averaging: Extra, model: int, coef: AnyFloats, shares: Shares, at: int, like: Real
) -> None:
    """Most of a hashed model is zero, and reading it is quicker than writing it."""
    shrink, of_iterate, of_mean = shares
    if averaging is not None:
        iterates, means = averaging[model, ITERATE], averaging[model, MEAN]
        iterate, mean = load(iterates, at, like), load(means, at, like)
        if anywhere(abs(iterate) + abs(mean) != 0.0):
            store(iterates, at, shrink * iterate)
            store(means, at, of_mean * mean + of_iterate * iterate)
            store(coef, at, load(means, at, like))
    elif anywhere(load(coef, at, like) != 0.0):
        store(coef, at, shrink * load(coef, at, like))


@inline
def _shrink(averaging: Extra, model: int, coef: AnyFloats, factors: Floats, kept: float) -> None:
    """Give every column what the untouched one got. `kept` is the old mean's share of the new."""
    shares, run = (factors[ITERATE], factors[-1], kept), column_run(0.0)
    if averaging is None and factors[ITERATE] == 1.0:
        return
    for at in rolled(0, coef.size - width(run) + 1, width(run)):
        _shrink_at(averaging, model, coef, shares, at, run)
    for at in rolled(coef.size - coef.size % width(run), coef.size, 1):
        _shrink_at(averaging, model, coef, shares, at, 0.0)


@inline
def _publish_averaging(
    averaging: Extra, model: int, thetas: Floats, columns: Indices, count: int
) -> None:
    if averaging is not None:
        for kind in (ITERATE, MEAN):
            _scatter(thetas[kind], columns, count, averaging[model, kind])
            averaging[model, kind, -1] = thetas[kind, -1]


@inline
def publish(columns: Indices, results: Results, states: Records, models: Models) -> None:
    count, line = columns.size or models.coefs.shape[1], 0
    for state in states:
        for lane in range(int(state.n_models)):
            model = int(item(state.model, lane))
            thetas, stat = results.thetas[line], results.stats[line]
            coef, published = models.coefs[model], thetas[len(thetas) - 1]
            if count < published.size - 1:
                kept = item(state.averaged_before, lane) / max(stat.averaged, 1.0)
                _shrink(models.averaging, model, coef, thetas[:, count], kept)
            _scatter(published, columns, count, coef)
            _publish_averaging(models.averaging, model, thetas, columns, count)
            models.intercepts[model] = published[-1]
            models.stats[model] = stat
            line += 1


_ROWS_FOR_TYPICAL = 20  # before so many, no row counts as far


class Anomaly(IntEnum):
    """Bits."""

    row = 1
    loss = 2
    overflow = 4


@inline
def _total(field: Floats, state: Pass, lane: int) -> float:
    """With one model, a field is spread over a vector of rows."""
    return item(field, lane) if state.scale.size > 1 else collapse(get(field), 0.0)


@inline
def _largest(field: Floats, state: Pass, lane: int) -> float:
    return item(field, lane) if state.scale.size > 1 else highest(get(field), 0.0)


@inline
def _typical(before: Record, sum_before: float, now: Record, total: float, largest: float) -> float:
    """The mean of earlier calls or, after too few, of all rows but the largest; else infinite."""
    mean = sum_before / before.rows_seen
    if before.rows_seen < _ROWS_FOR_TYPICAL:
        mean = (total - largest) / now.rows_seen
    return mean if mean > 0.0 and now.rows_seen >= _ROWS_FOR_TYPICAL else math.inf


@inline
def note_anomalies(state: Pass, lane: int, before: Record, now: Record) -> None:
    now.overshoot = _largest(state.overshoot, state, lane)
    now.recent_loss = _total(state.recent_loss, state, lane)
    now.recent_errors = _total(state.recent_errors, state, lane)
    now.recent_weight = _total(state.recent_weight, state, lane)
    now.rows_seen = before.rows_seen + state.rows_counted
    now.norm_sum = before.norm_sum + _total(state.norm_sum, state, lane)
    now.square_sum = before.square_sum + _total(state.square_sum, state, lane)

    norm = _largest(state.largest_norm, state, lane)
    square = _largest(state.largest_square, state, lane)
    typical = _typical(before, before.norm_sum, now, now.norm_sum, norm)
    now.norm_limit = item(state.unusual_row, lane) * typical if now.overshoot > 2.0 else math.inf
    typical = _typical(before, before.square_sum, now, now.square_sum, square)
    now.square_limit = item(state.unusual_target, lane) * typical
    recent_squares = now.square_sum * min(1.0 / ((1 - RECENT) * now.rows_seen), 1.0)
    is_unstable = now.overshoot > item(state.stable_step, lane)
    is_high = now.recent_loss > item(state.unusual_loss, lane) * recent_squares
    now.anomalies = (
        Anomaly.row.value * (norm > now.norm_limit or square > now.square_limit)
        + Anomaly.loss.value * (is_unstable and is_high)
        + Anomaly.overflow.value * (now.status == Status.overflowed.value)
    )
