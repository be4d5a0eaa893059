"""Copying models into the loop's arrays.

A chunk of sparse rows may touch few of very many columns, as hashed text does. It is then learnt on
those alone and, if other weights may be there, on one more that no row touches. That one starts at
1, and so ends as the factor by which every untouched weight has shrunk.
"""

import math

from fastsgd._kernels.models import Models, Status
from fastsgd._kernels.rows import Rows
from fastsgd._kernels.sgd.state import Extra, Pass, Weights
from fastsgd._simd.jit import inline
from fastsgd._simd.loads import get, item, put, store
from fastsgd._simd.runs import column_run
from fastsgd._simd.types import AnyFloats, Floats, Indices
from fastsgd._simd.vectors import filled, rolled, width

ITERATE, MEAN = 0, 1


@inline
def _clear(array: Extra) -> None:
    if array is not None:
        for at in rolled(0, array.size, width(column_run(0.0))):
            store(array, at, column_run(0.0))


@inline
def _gather(
    source: AnyFloats, columns: Indices, count: int, factor: float, target: Floats, lanes: int
) -> tuple[float, float]:
    """Returns the sums of the values' squares and of their magnitudes."""
    squares = magnitudes = 0.0
    for column in range(count):
        value = factor * item(source, item(columns, column) if columns.size else column)
        store(target, column * lanes, value)
        squares, magnitudes = squares + value * value, magnitudes + abs(value)
    return squares, magnitudes


@inline
def _load(
    averaging: Extra, models: Models, columns: Indices, weights: Weights, state: Pass, lane: int
) -> tuple[tuple[float, float], float]:
    """One model's weights and their sum so far. Returns their norms, and the intercept."""
    model, stored, lanes = int(item(state.model, lane)), weights.stored[lane:], state.scale.size
    count = columns.size or models.coefs.shape[1]
    if averaging is not None:
        iterate, mean, stat = averaging[model, ITERATE], averaging[model, MEAN], models.stats[model]
        if stat.averaged:
            # As in scikit-learn, rows that `t_` counts but training skipped count in the average.
            averaged = stat.averaged + max(item(state.steps, lane) - stat.steps, 0.0)
            _gather(mean, columns, count, averaged, weights.history[lane:], lanes)  # type: ignore[index]
            store(state.intercept_history, lane, averaged * mean[-1])
            store(state.averaged, lane, averaged)
            store(state.averaged_before, lane, averaged)
        return _gather(iterate, columns, count, 1.0, stored, lanes), iterate[-1]
    norms = _gather(models.coefs[model], columns, count, 1.0, stored, lanes)
    return norms, models.intercepts[model]


@inline
def begin(
    rows: Rows, columns: Indices, steps: float, models: Models, weights: Weights, state: Pass
) -> None:
    """Start a pass from its models as they stand."""
    zero, count = filled(get(state.scale), 0.0), columns.size or rows.n_columns
    _clear(weights.stored)
    _clear(weights.l1_received)
    _clear(weights.history)
    _clear(state.running)
    put(state.scale, zero + 1.0)
    put(state.best, zero + math.inf)
    put(state.steps, zero + steps)
    put(state.status, zero + Status.converged.value)  # for lanes without a model
    state.has_begun = True

    for lane in range(int(state.n_models)):
        stat = models.stats[int(item(state.model, lane))]
        store(state.steps, lane, steps - stat.steps_behind)
        norms, intercept = _load(models.averaging, models, columns, weights, state, lane)
        if count < rows.n_columns:
            store(weights.stored, count * width(zero) + lane, 1.0)
        store(state.squares, lane, norms[0])
        store(state.magnitudes, lane, norms[1])
        store(state.intercept, lane, intercept)
        store(state.current_rate, lane, item(state.rate, lane))
        store(state.status, lane, Status.running.value)
        store(state.recent_loss, lane, stat.recent_loss)
        store(state.recent_errors, lane, stat.recent_errors)
        store(state.recent_weight, lane, stat.recent_weight)
