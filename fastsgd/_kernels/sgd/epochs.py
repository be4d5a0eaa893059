"""The learner's one entry: shuffle, steps, stop rule and publishing, for a chunk of any size.

A run has converged once `patience` epochs in a row have not lowered the best mean objective by
`tol`, as in scikit-learn.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from fastsgd._kernels.examples import Examples, Role
from fastsgd._kernels.models import Models, Status
from fastsgd._kernels.rows import Rows
from fastsgd._kernels.sgd.finish import collect, publish
from fastsgd._kernels.sgd.schedules import Rule
from fastsgd._kernels.sgd.start import begin
from fastsgd._kernels.sgd.state import Pass, Results, Weights
from fastsgd._kernels.sgd.step import take_steps
from fastsgd._kernels.shuffle import Orders, epoch_order
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import get, item, load, put, store
from fastsgd._simd.runs import collapse, column_run
from fastsgd._simd.types import Floats, Record, Records
from fastsgd._simd.vectors import anywhere, filled, rolled, width

_SMALLEST_ADAPTIVE_RATE, _ADAPTIVE_CUT = 1e-6, 5.0
_HOPELESS_EPOCHS, _HORIZON = 2, 1000
_ROW_OVERHEAD_ENTRIES = 16


class Mode(IntEnum):
    """Bits."""

    resume = 1  # go on with a call that paused
    report = 2  # pause after every epoch, with the results so far
    validate = 4  # leave the stop rule to `judge_score`
    withhold = 8  # do not publish a call with an anomaly


class Reply(IntEnum):
    published = 0
    withheld = 1
    paused = 2
    epoch_ended = 3


@kernel
def learn(
    rows: Rows,
    targets: Floats,
    sample_weights: Floats,
    columns: NDArray[np.intp],
    steps: float,
    mode: int,
    budget: int,
    models: Models,
    weights: Weights,
    results: Results,
    orders: Orders,
    states: Records,
) -> tuple[int, float, float]:
    """Run each pass in `states` to its end, or pause after about `budget` entries of X.

    `columns`, unless empty, are those of the models that the rows' own stand for. Returns a
    `Reply`, and two means over the models: of the first epoch's loss, and of the recent loss.
    """
    if not mode & Mode.resume:
        for state in states:
            state.has_begun = False
    line, stride = 0, targets.size // rows.n_rows
    for state in states:
        if not state.has_begun:
            begin(rows, columns, steps, models, weights, state)
        class_weights = item(state.positive_weight, 0), item(state.negative_weight, 0)
        role = Role(0, int(item(state.first, 0)), item(state.positive, 0), *class_weights)
        examples = Examples(rows, targets, stride, sample_weights, role, orders.numbers, 0, 0)
        while _is_running(state):
            if budget <= 0:
                return Reply.paused.value, 0.0, 0.0
            first, count = epoch_order(orders, rows.n_rows, state)
            order = orders.numbers[first : first + count]
            row_work = (rows.values.size // rows.n_rows + _ROW_OVERHEAD_ENTRIES) * state.scale.size
            stop = min(state.position + budget // row_work + 1, order.size)
            take_steps(examples, order, state.position, stop, weights, state)
            budget -= (stop - state.position) * row_work
            state.position = stop
            if stop == order.size:
                _end_epoch(rows, models, weights, results, line, state, mode)
                budget -= weights.stored.size
                is_ring_full = state.epoch % results.curves.shape[1] == 0 and _is_running(state)
                is_suspect = state.epoch == 1 and anywhere(0.0 * get(state.input_check) != 0.0)
                if mode & Mode.report or is_ring_full or is_suspect:
                    return Reply.epoch_ended.value, 0.0, 0.0
        line += int(state.n_models)

    is_unusual, first_loss, recent_loss = False, 0.0, 0.0
    for model in range(line):
        stat = results.stats[model]
        is_unusual |= stat.anomalies != 0.0
        first_loss += results.curves[model, 0] / line
        recent_loss += stat.recent_loss / stat.recent_weight / line
    if is_unusual and mode & Mode.withhold:
        return Reply.withheld.value, first_loss, recent_loss
    publish(columns, results, states, models)
    return Reply.published.value, first_loss, recent_loss


@inline
def _is_running(state: Pass) -> bool:
    return anywhere(get(state.status) < 0.5)


@inline
def _end_epoch(
    rows: Rows, models: Models, weights: Weights, results: Results, at: int, state: Pass, mode: int
) -> None:
    """Record each running model's mean loss and decide its status."""
    state.position, state.epoch = 0, state.epoch + 1
    zero = filled(get(state.scale), 0.0)
    zero_if_finite = filled(column_run(zero), zero)
    for done in rolled(0, weights.stored.size, width(zero_if_finite)):
        zero_if_finite += 0.0 * load(weights.stored, done, zero_if_finite)
    put(state.overflow_check, collapse(zero_if_finite, zero) + 0.0 * get(state.intercept))

    for lane in range(int(state.n_models)):
        if item(state.status, lane) != Status.running.value:
            continue
        objective = loss = item(state.loss_sum, lane) / state.rows_counted
        if item(state.rule, 0) == Rule.plain.value:
            objective += item(state.penalty_sum, lane) / state.rows_counted
        results.curves[at + lane, (state.epoch - 1) % results.curves.shape[1]] = loss
        # Even if it fell as 1 / t, it would stay too high.
        is_hopeless = loss * min(state.epoch / _HORIZON, 1.0) > item(state.hopeless_loss, lane)
        store(state.hopeless_epochs, lane, (item(state.hopeless_epochs, lane) + 1) * is_hopeless)
        stat = results.stats[at + lane]
        stat.objective, stat.status = objective, Status.running.value
        if item(state.overflow_check, lane) != 0.0 and not item(state.survives_overflow, lane):
            _stop(state, lane, stat, Status.overflowed.value)
        elif item(state.hopeless_epochs, lane) >= _HOPELESS_EPOCHS:
            _stop(state, lane, stat, Status.abandoned.value)
        elif not mode & Mode.validate:
            _judge(state, lane, stat, objective)
        if mode & Mode.report or stat.status != Status.running.value:
            collect(rows, models, weights, state, lane, results, at + lane)
    put(state.loss_sum, zero)
    put(state.penalty_sum, zero)
    state.rows_counted = 0.0


@inline
def _stop(state: Pass, lane: int, stat: Record, status: int) -> None:
    stat.status = status
    store(state.status, lane, status)
    store(state.current_rate, lane, 0.0)


@inline
def _judge(state: Pass, lane: int, stat: Record, measure: float) -> None:
    """Apply the stop rule to the measure of the epoch that has just ended."""
    best, rate = item(state.best, lane), item(state.current_rate, lane)
    stalls = item(state.stalls, lane) + 1.0 if measure > best - item(state.tol, lane) else 0.0
    store(state.best, lane, measure if measure < best else best)
    if stalls >= item(state.patience, lane):
        if item(state.adaptive, lane) == 0.0 or rate <= _SMALLEST_ADAPTIVE_RATE:
            _stop(state, lane, stat, Status.converged.value)
            return
        store(state.current_rate, lane, rate / _ADAPTIVE_CUT)
        stalls = 0.0
    store(state.stalls, lane, stalls)
    if state.epoch >= item(state.max_epochs, lane):
        _stop(state, lane, stat, Status.out_of_epochs.value)


@kernel
def judge_score(states: Records, stats: Records, lane: int, score: float) -> None:
    """The stop rule of a single pass, for a score that Python has computed."""
    _judge(states[0], lane, stats[lane], -score)
