"""A whole `partial_fit` on one dense row, so that Python has nothing left to do."""

import math
from typing import Any

from fastsgd._kernels.examples import Examples, target_and_weight
from fastsgd._kernels.losses import SHARP, loss_terms
from fastsgd._kernels.rows import DenseRows, dot
from fastsgd._kernels.sgd import take_steps
from fastsgd._kernels.state import Weights
from fastsgd._kernels.updates import fold
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import item, store

# The slots of `numbers`. Every array argument costs time, so the small ones travel together.
TARGET, FIRST_CLASS, LOSS_FLOOR, LOSS_FACTOR, LARGEST_WEIGHT, ROW = range(6)


@inline
def _begin(state: Any, steps: float, intercept: float) -> None:
    store(state.steps, 0, steps)
    store(state.intercept, 0, intercept)
    store(state.scale, 0, 1.0)
    store(state.l1_accrued, 0, 0.0)
    store(state.loss_sum, 0, 0.0)
    state.input_check = 0.0


@kernel
def learn_row(
    numbers: Any,
    order: Any,
    stored: Any,
    l1_received: Any,
    states: Any,
    coefs: Any,
    intercepts: Any,
    baseline: Any,
    steps: float,
    target: float,
) -> float:
    """Update every model and return the mean loss; or, on anything unusual, change nothing and
    return NaN, which leaves the row to the general path."""
    n_models, n_columns = coefs.shape
    rows = DenseRows(numbers[ROW:], 1, n_columns)
    numbers[TARGET] = target
    limit = max(numbers[LOSS_FLOOR], numbers[LOSS_FACTOR] * baseline[0] / baseline[1])
    loss_sum = zero_loss = 0.0
    for model in range(n_models):
        state, weights = states[model], stored[model]
        examples = Examples(
            rows, numbers, 1, numbers[:0], 0, numbers[FIRST_CLASS] + model, 1.0, 1.0
        )
        for column in range(n_columns):
            weights[column] = coefs[model, column]
            if l1_received is not None:
                l1_received[column] = 0.0
        _begin(state, steps, intercepts[model])
        take_steps(examples, order, 0, 1, Weights(weights, l1_received, None), state)
        fold(weights, None, item(state.scale, 0), 0.0)

        loss, epsilon = int(item(state.loss, 0)), item(state.epsilon, 0)
        label = target_and_weight(examples, 0, 0.0)[0]
        prediction = dot(rows, 0, 0, weights, 0.0) + item(state.intercept, 0)
        usual = loss_terms(loss, epsilon, SHARP, label, prediction)[0] <= limit
        usual &= item(state.loss_sum, 0) <= limit and math.isfinite(state.input_check)
        for column in range(n_columns):
            usual &= abs(weights[column]) <= numbers[LARGEST_WEIGHT]
        if not usual:
            return math.nan
        loss_sum += item(state.loss_sum, 0)
        zero_loss = loss_terms(loss, epsilon, SHARP, label, 0.0)[0]

    for model in range(n_models):
        intercepts[model] = item(states[model].intercept, 0)
        for column in range(n_columns):
            coefs[model, column] = stored[model, column]
    baseline[0] += zero_loss
    baseline[1] += 1.0
    return loss_sum / n_models
