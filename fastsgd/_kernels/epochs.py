"""Whole epochs and the stop rule, in slices short enough for Python to notice Ctrl-C."""

import math
from typing import Any

from fastsgd._kernels.examples import Examples
from fastsgd._kernels.penalties import truncate
from fastsgd._kernels.schedules import Rule
from fastsgd._kernels.sgd import take_steps
from fastsgd._kernels.shuffle import next_order
from fastsgd._kernels.state import Status, Weights
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import get, item, load, store
from fastsgd._simd.vectors import collapse, column_run, filled, width

_SMALLEST_ADAPTIVE_RATE, _ADAPTIVE_CUT = 1e-6, 5.0
_HOPELESS_EPOCHS = 5


@inline
def _judge(state: Any, model: int, measure: float) -> int:
    """Apply the stop rule to the measure of the epoch that has just ended."""
    best = item(state.best, model)
    stalls = item(state.stalls, model) + 1.0 if measure > best - item(state.tol, model) else 0.0
    store(state.best, model, measure if measure < best else best)
    if stalls >= item(state.patience, model):
        rate = item(state.rate, model)
        if item(state.adaptive, model) == 0.0 or rate <= _SMALLEST_ADAPTIVE_RATE:
            return Status.converged.value
        store(state.rate, model, rate / _ADAPTIVE_CUT)
        stalls = 0.0
    store(state.stalls, model, stalls)
    if state.epoch >= item(state.max_epochs, model):
        return Status.out_of_epochs.value
    return Status.running.value


@kernel
def judge_score(states: Any, model: int, score: float) -> None:
    """The stop rule, for a score that Python has computed."""
    store(states[0].status, model, _judge(states[0], model, -score))


@inline
def _end_epoch(stored: Any, state: Any, validates: bool, losses: Any, line: int) -> bool:
    """Record each model's mean loss and decide its status. True if any model has just stopped."""
    lanes = filled(get(state.scale), 0.0)
    zero_if_finite = filled(column_run(lanes), lanes)
    for at in range(0, stored.size, width(zero_if_finite)):
        zero_if_finite += 0.0 * load(stored, at, zero_if_finite)
    store(state.zero_if_finite, 0, collapse(zero_if_finite, lanes) + 0.0 * get(state.intercept))

    stopped = False
    for model in range(width(lanes)):
        overflowed = item(state.zero_if_finite, model) != 0.0
        loss = item(state.loss_sum, model) / state.rows_counted
        penalty = item(state.penalty_sum, model) / state.rows_counted
        store(losses, line * width(lanes) + model, loss)
        store(
            state.objective,
            model,
            loss + penalty if item(state.rule, 0) == Rule.plain.value else loss,
        )
        hopeless = loss > item(state.hopeless_loss, model)
        store(
            state.hopeless_epochs, model, item(state.hopeless_epochs, model) + 1 if hopeless else 0
        )
        if item(state.status, model) != Status.running.value:
            continue
        status = Status.running.value
        if overflowed and item(state.survives_overflow, model) == 0.0:
            status = Status.overflowed.value
        elif item(state.hopeless_epochs, model) >= _HOPELESS_EPOCHS:
            status = Status.abandoned.value
        elif not validates:
            status = _judge(state, model, item(state.objective, model))
        store(state.status, model, status)
        stopped |= status != Status.running
    store(state.loss_sum, 0, lanes)
    store(state.penalty_sum, 0, lanes)
    state.rows_counted = 0.0
    return stopped


@kernel
def run_epochs(
    examples: Examples,
    shuffle: Any,
    weights: Weights,
    states: Any,
    validates: bool,
    budget: int,
    losses: Any,
) -> int:
    """Go on for `budget` rows, until a model stops, or until `losses` has a line for each epoch.

    Returns the number of epochs that ended.
    """
    state, n_visits, ended = states[0], shuffle.visits.size, 0
    while budget > 0 and ended < len(losses):
        if state.position == 0:
            next_order(shuffle)
        stop = min(state.position + budget, n_visits)
        take_steps(examples, shuffle.visits, state.position, stop, weights, state)
        budget -= stop - state.position
        state.position = stop
        if stop == n_visits:
            state.position = 0
            state.epoch += 1
            ended += 1
            stopped = _end_epoch(weights.stored, state, validates, losses, ended - 1)
            if stopped or not math.isfinite(state.input_check):
                break
    return ended


@kernel
def settle_l1(coef: Any, l1_received: Any, l1_accrued: float) -> None:
    """Charge the weights that sparse rows left owing more than half of the L1 penalty."""
    for column in range(coef.size):
        received = l1_received[column]
        owed = l1_accrued + (received if coef[column] > 0.0 else -received)
        if owed > 0.5 * l1_accrued:
            coef[column] = truncate(coef[column], received, l1_accrued, 1.0)
