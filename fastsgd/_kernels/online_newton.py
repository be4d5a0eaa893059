"""Online Newton steps, from which the units and offsets of the columns and the target drop out.

Rows enter the metric by their curvature, and all classes share it. Within a call, a model's
intercept is its prediction at the centre.
"""

import math
from typing import NamedTuple

import numpy as np

from fastsgd._kernels.batch import Selection, row_number
from fastsgd._kernels.examples import Examples, prefetch_target, target_and_weight
from fastsgd._kernels.losses import SHARP, Rounding, loss_terms
from fastsgd._kernels.metric import (
    KNOWN_AFTER,
    WIDENING,
    Metric,
    absorb,
    admit,
    aim,
    column_at,
    deviate,
)
from fastsgd._kernels.rows import (
    DenseRows,
    Rows,
    add_row,
    by_layout,
    cell_run,
    dot,
    extent,
    is_dense,
    prefetch_distance,
    prefetch_row,
    squared_norm,
)
from fastsgd._kernels.schedules import decay
from fastsgd._kernels.state import RECENT, Models, Role
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import AnyFloats, Floats, Record, Records, item, load, load_up_to, store
from fastsgd._simd.runs import collapse, column_run
from fastsgd._simd.vectors import absolute, maximum, minimum, negative, opaque, rarely, where, width

LARGEST_VALUE = 1e150
TRIAL = np.dtype(
    [(name, "f8") for name in Role._fields]
    + [(name, "f8") for name in ("intercept", "typical", "stretch", "signal", "slope", "brake")]
)
"""A model during a call. `typical` is its mean curvature, and `signal` what its weights add to the
current row's prediction."""

_GAIN = 1.5  # times 1 / rows; above 1, early mistakes are forgotten
_DIAGONAL_GAIN = 0.4  # times 1 / sqrt(rows x columns): long steps make up for unseen correlations
_NOISIEST = 0.1  # the most that a chosen rate, times the number of columns, counts for
_STRETCH_GAIN, _MOST_STRETCH = 0.7, 0.02
_BIAS_GAIN, _SIGNIFICANT_BIAS = 0.04, 0.1  # the second is a share of the mean squared slope
_LONE_SLOPE = 4.0  # times the usual: no single outlier may make the bias significant
_DRIFTED_LOSS, _LARGEST_LOSS, _DRIFT_GAIN = 1.5, 5.0, 0.01  # the losses are times the usual one
_WILD = 4.0  # a score, or times a regression's largest error
_FLATTEST = 0.03  # separable classes have ever less curvature, but must not get ever longer steps
_DAMPING, _FAR_ERROR, _STEEPEST = 0.1, 10.0, 3.0
# Times a column's range. A log link has to learn from far rows, or it will predict them wildly.
_FAR_CELL, _FAR_CELL_UNDER_LOG_LINK = 4.0, 40.0
_PACE_EVERY, _LONGEST_PERIOD, _SAMPLED_LEVERAGE = 8, 16.0, 0.05


class Method(NamedTuple):
    loss: int
    solved_as: int
    epsilon: float
    has_classes: bool
    has_log_link: bool
    has_corner: bool
    is_quadratic: bool
    has_intercept: bool
    prior: float
    l1: float
    l2: float
    # A schedule that the caller chose, or a rate of zero.
    rate: float
    offset: float
    power: float


class Pace(NamedTuple):
    """What changes slowly enough to be worked out only now and then."""

    gain: float  # the newest row's share of all that is known
    forgetting: float
    rate: float
    per_curvature: float  # the inverse of a typical row's
    period: float  # one row in so many is enough for the metric


# Dense weights are learnt in a padded copy, and sparse ones in place.
_weights_of = by_layout(
    lambda rows, copy, coefs, k, model: (copy[k],),
    lambda rows, copy, coefs, k, model: (coefs[model],),
)
_signal_of = by_layout(
    lambda rows, row, metric, coef: dot(
        DenseRows(metric.deviation, 1, rows.n_columns), 0, 0, coef, 0.0
    ),
    lambda rows, row, metric, coef: dot(rows, row, row, coef, 0.0),
)


@kernel
def learn_scale_free(
    examples: Examples,
    selection: Selection,
    steps: float,
    method: Method,
    trials: Records,
    models: Models,
    metric: Metric,
    copy: Floats,
    debts: Floats,
    scores: Floats,
) -> float:
    """Returns the mean loss; infinity, with nothing changed, if a value is not finite or too large.

    `debts` is how far an L1 penalty holds each weight back. `scores`, unless empty, gets each row's
    predictions.
    """
    rows, figures, total, counted = examples.rows, metric.figures[0], 0.0, 0
    if not (_is_moderate(rows.values) and _is_moderate(examples.targets)):
        return math.inf
    if is_dense(rows) and method.has_intercept and figures.rows == 0.0:
        add_row(rows, row_number(selection, 0), 1.0, metric.lines.centre)
    _centre_models(rows, trials, models, metric, copy)
    pace, distance = _pace(rows, steps, method, trials, models, metric), prefetch_distance(rows)
    far = _FAR_CELL_UNDER_LOG_LINK if method.has_log_link else _FAR_CELL
    for position in range(selection.stop):
        row, ahead = row_number(selection, position), row_number(selection, position + distance)
        prefetch_row(rows, ahead)
        prefetch_target(examples, ahead, 0.0)
        if examples.weights.size and item(examples.weights, row) == 0.0:
            continue
        is_new = deviate(rows, row, metric)
        if rarely(is_new):
            _rein_in(rows, row, method, trials, models, metric, copy)
        out = scores[position * trials.size :]
        loss, error, curvature = _try(
            examples, row, method, trials, models, metric, copy, pace, out
        )
        total, counted = total + loss, counted + 1
        if rarely(is_new) and not admit(rows, row, metric, method.prior, far):
            continue
        if rarely(not abs(error) <= figures.largest_error) and not _admit_error(error, figures):
            continue
        figures.rows += 1.0
        figures.own_rows += 1.0
        if figures.mass == 0.0 and method.has_intercept and not method.has_classes:
            _set_origin(examples, row, method, trials[0], figures)
            continue
        if figures.own_rows < _PACE_EVERY**2 or position % _PACE_EVERY == _PACE_EVERY - 1:
            pace = _pace(rows, steps + position, method, trials, models, metric)

        leverage = aim(rows, row, metric)
        by_intercept = method.has_intercept / (figures.mass + 1e-9)
        # A chosen step that is too small to move plain SGD does not move this learner either.
        reach = pace.rate * figures.rows * (squared_norm(rows, row) + 1.0) if pace.rate else 1.0
        for k in range(trials.size):
            trial = trials[k]
            # The weights' common factor is learnt like one more column, and quickly. That shrinks
            # weights that fit noise, and grows those of separable classes.
            stretch = trial.stretch * trial.signal
            whole = leverage + by_intercept + stretch * trial.signal
            step = -min(reach, 1.0) * trial.slope / (trial.typical + trial.brake * whole)
            (coef,) = _weights_of(rows, copy, models.coefs, k, int(trial.model))
            _move(rows, row, metric, coef, step, step * stretch)
            trial.intercept += step * by_intercept
            trial.signal += step * (whole - by_intercept)
            if method.l1 or method.l2:
                softness = min(reach, 1.0) / trial.typical
                _penalise(rows, row, method, metric, coef, debts, k, softness, pace.gain)

        # Ordinary rows are sampled, and each then stands for those between.
        share = curvature * pace.per_curvature
        is_ordinary = not is_new and share * leverage * pace.period < 4 * _SAMPLED_LEVERAGE
        if not is_ordinary or int(figures.rows) & int(pace.period - 1) == 0:
            share *= pace.period if is_ordinary else 1.0
            elapsed = figures.rows - figures.last_absorbed
            figures.mass = figures.mass / (1.0 + pace.forgetting * elapsed) + share
            pull = share / (figures.mass + 1e-9) if is_dense(rows) and method.has_intercept else 0.0
            share *= 1.0 - pull
            absorb(rows, row, metric, leverage, share, pull, pace.forgetting, method.prior)
            figures.last_absorbed = figures.rows
            for trial in trials:
                trial.intercept += pull * trial.signal
    _pace(rows, steps, method, trials, models, metric)
    _publish(rows, trials, models, metric, copy)
    return total / counted


@inline
def _is_moderate(values: AnyFloats) -> bool:
    excess, at = column_run(0.0), 0
    while at < values.size:
        size = absolute(load_up_to(values, at, values.size - at, excess))
        excess += where(size < LARGEST_VALUE, 0.0, 1.0)
        at = opaque(at + width(excess))
    return collapse(excess, 0.0) == 0.0


@inline
def _at_centre(rows: Rows, metric: Metric, coef: AnyFloats) -> float:
    centre = DenseRows(metric.lines.centre, 1, rows.n_columns)
    return dot(centre, 0, 0, coef, 0.0) if is_dense(rows) else 0.0


@inline
def _copy(source: AnyFloats, target: AnyFloats, count: int) -> None:
    at = 0
    while at < count:
        store(target, at, item(source, at))
        at = opaque(at + 1)


@inline
def _centre_models(
    rows: Rows, trials: Records, models: Models, metric: Metric, copy: Floats
) -> None:
    for k in range(trials.size):
        trial, coef = trials[k], models.coefs[int(trials[k].model)]
        trial.intercept = (
            models.intercepts[int(trial.model)]
            - models.standings[int(trial.model)].offset
            + _at_centre(rows, metric, coef)
        )
        if is_dense(rows):
            _copy(coef, copy[k], rows.n_columns)


@inline
def _publish(rows: Rows, trials: Records, models: Models, metric: Metric, copy: Floats) -> None:
    for k in range(trials.size):
        trial, coef = trials[k], models.coefs[int(trials[k].model)]
        if is_dense(rows):
            _copy(copy[k], coef, rows.n_columns)
        models.intercepts[int(trial.model)] = (
            trial.intercept
            + models.standings[int(trial.model)].offset
            - _at_centre(rows, metric, coef)
        )


@inline
def _set_origin(
    examples: Examples, row: int, method: Method, trial: Record, figures: Record
) -> None:
    """A regression's first row that can be fitted exactly sets the intercept, and nothing else."""
    target = item(examples.targets, row * examples.stride + int(trial.first))
    figures.largest_error = figures.own_rows = 0.0
    if target > 0.0 or not method.has_log_link:
        trial.intercept = (math.log(target) if method.has_log_link else target) - trial.signal
        figures.mass = 1.0


@inline
def _rein_in(
    rows: Rows,
    row: int,
    method: Method,
    trials: Records,
    models: Models,
    metric: Metric,
    copy: Floats,
) -> None:
    """Where a young column proves far wider than it seemed, shrink the weights that are wild on
    this value. Later steps would be too short to undo them."""
    (first, end), lines, at = extent(rows, row), metric.lines, 0
    is_score = method.has_classes or method.has_log_link
    wild = _WILD * (1.0 if is_score else metric.figures[0].largest_error)
    while at < end - first:
        column, size = column_at(rows, first, at), abs(item(metric.deviation, at))
        leverage = size * size * item(lines.compliance, column)
        if leverage > 1.0 and item(lines.times_seen, column) < KNOWN_AFTER:
            for k in range(trials.size):
                (coef,) = _weights_of(rows, copy, models.coefs, k, int(trials[k].model))
                weight = item(coef, column)
                # A regression's weight that already explains far more than the errors is right.
                is_proven = not is_score and abs(weight) * item(lines.largest, column) >= wild
                if abs(weight) * size > wild and not is_proven:
                    store(coef, column, weight / math.sqrt(leverage))
        at = opaque(at + 1)


@inline
def _admit_error(error: float, figures: Record) -> bool:
    is_far = figures.own_rows >= KNOWN_AFTER and abs(error) > _FAR_ERROR * figures.largest_error > 0
    if abs(error) < math.inf:
        figures.largest_error = WIDENING * figures.largest_error if is_far else abs(error)
    return abs(error) < math.inf and not is_far


@inline
def _try(
    examples: Examples,
    row: int,
    method: Method,
    trials: Records,
    models: Models,
    metric: Metric,
    copy: Floats,
    pace: Pace,
    scores: Floats,
) -> tuple[float, float, float]:
    """Predict, and keep the running means. Returns the mean loss, a regression's error, and the
    summed curvature."""
    (rows, targets, stride, weights), figures = examples[:4], metric.figures[0]
    fresh = min(1.0 / (figures.own_rows + 1.0) + pace.forgetting, 1.0)
    losses = curvatures = error = weight = 0.0
    for k in range(trials.size):
        trial, standing = trials[k], models.standings[int(trials[k].model)]
        role = int(trial.first), trial.positive, trial.positive_weight, trial.negative_weight
        target, weight = target_and_weight(
            Examples(rows, targets, stride, weights, *role), row, 0.0
        )
        (coef,) = _weights_of(rows, copy, models.coefs, k, int(trial.model))
        trial.signal = _signal_of(rows, row, metric, coef)
        prediction = trial.signal + trial.intercept
        if scores.size:
            store(scores, k, prediction + standing.offset)

        error = (
            0.0 * prediction if method.has_classes or method.has_log_link else prediction - target
        )
        corner = 1.0 if method.has_classes else 0.5 * (figures.mean_error or abs(error) or 1.0)
        rounding = Rounding(corner * method.has_corner, _DAMPING)
        value, slope, curvature = loss_terms(
            method.solved_as, method.epsilon, rounding, target, prediction
        )
        # No step goes beyond the point at which the loss, falling as it does, would be gone.
        brake = curvature
        if not method.is_quadratic:
            brake = max(curvature, slope * slope / (value + 1e-9 * abs(slope) + 1e-300))
        if method.has_corner or standing.offset:
            value = loss_terms(
                method.loss, method.epsilon, SHARP, target, prediction + standing.offset
            )[0]
        standing.recent_loss = RECENT * standing.recent_loss + weight * value
        standing.recent_weight = RECENT * standing.recent_weight + weight
        if method.has_log_link and weight * curvature > _STEEPEST * standing.curvature > 0.0:
            # A wild prediction is brought all the way back, but must not drown all other rows.
            excess = weight * curvature / (_STEEPEST * standing.curvature)
            brake, curvature = brake / (1.0 + math.log(excess) * (slope > 0.0)), curvature / excess
        trial.slope, trial.brake, curvature = weight * slope, weight * brake, weight * curvature
        losses, curvatures = losses + value, curvatures + curvature

        if not abs(error) > _FAR_ERROR * figures.largest_error > 0 and value < math.inf:
            standing.curvature += fresh * (curvature - standing.curvature)
            standing.brake += _BIAS_GAIN * (trial.brake - standing.brake)
            standing.usual_loss += (weight * value - standing.usual_loss) / (figures.own_rows + 1)
            standing.late_loss += (1 - RECENT) * (
                min(weight * value, _LARGEST_LOSS * standing.usual_loss) - standing.late_loss
            )
            standing.spread += max(fresh, 1 - RECENT) * (trial.slope**2 - standing.spread)
            limit = _LONE_SLOPE * math.sqrt(standing.spread)
            standing.bias += _BIAS_GAIN * (min(max(trial.slope, -limit), limit) - standing.bias)
            signal = curvature * trial.signal**2
            standing.signal += max(fresh, pace.gain) * (signal - standing.signal)
            figures.mean_error += fresh * (abs(error) - figures.mean_error)
    figures.mean_weight += fresh * (weight - figures.mean_weight)
    return losses / trials.size, error, curvatures


@inline
def _pace(
    rows: Rows, steps: float, method: Method, trials: Records, models: Models, metric: Metric
) -> Pace:
    figures = metric.figures[0]
    per_row, n_columns = 1.0 / max(figures.rows, 1.0), max(figures.n_used, 1.0)
    stretch = min(_STRETCH_GAIN * math.sqrt(max(n_columns - 2, 0.0)) * per_row, _MOST_STRETCH)
    # The first rows' signals may all cancel, and then say nothing of the weights' size.
    stretch *= is_dense(rows) and not (method.l1 or method.l2) and figures.own_rows >= KNOWN_AFTER
    flattest = _FLATTEST * figures.mean_weight * method.has_classes
    typical = late_loss = usual_loss = 0.0
    for trial in trials:
        standing = models.standings[int(trial.model)]
        trial.typical = max(standing.curvature, flattest, 1e-300)
        trial.stretch = (
            stretch * trial.typical / standing.signal if standing.signal > 1e-200 else 0.0
        )
        typical += trial.typical
        late_loss, usual_loss = late_loss + standing.late_loss, usual_loss + standing.usual_loss
        # Where slopes keep to one side, as in a sorted table, predictions get an offset. The
        # weights do not see it, and so still learn from all rows.
        noise = _SIGNIFICANT_BIAS * (standing.spread + flattest * figures.mean_weight)
        standing.offset = 0.0
        if standing.bias**2 > noise and standing.brake > 0.0 and method.has_intercept:
            standing.offset = (noise / standing.bias - standing.bias) / standing.brake
    drift = min(max(late_loss / (usual_loss + 1e-300) - _DRIFTED_LOSS, 0.0), 1.0)

    rate = method.rate * decay(steps + method.offset, method.power) if method.rate else 0.0
    gain = max(_GAIN * per_row, min(rate, _NOISIEST / n_columns))
    if not metric.inverse.size:
        gain = max(gain, _DIAGONAL_GAIN * math.sqrt(per_row / n_columns))
    forgetting = min(gain + _DRIFT_GAIN * drift / n_columns - per_row, 0.1)
    gain, period = forgetting + per_row, 1.0
    while (
        is_dense(rows)
        and period < _LONGEST_PERIOD
        and 2 * period * gain * n_columns < _SAMPLED_LEVERAGE
    ):
        period *= 2.0
    return Pace(gain, forgetting, rate, 1.0 / typical, period)


@inline
def _move(
    rows: Rows, row: int, metric: Metric, coef: AnyFloats, step: float, growth: float
) -> None:
    (first, end), run, at = extent(rows, row), cell_run(rows), 0
    while at < end - first:
        column = column_at(rows, first, at)
        weights = load(coef, column, run)
        store(coef, column, weights + growth * weights + step * load(metric.direction, at, run))
        at = opaque(at + width(run))


@inline
def _penalise(
    rows: Rows,
    row: int,
    method: Method,
    metric: Metric,
    coef: AnyFloats,
    debts: Floats,
    line: int,
    softness: float,
    gain: float,
) -> None:
    (first, end), run, now = extent(rows, row), cell_run(rows), metric.figures[0].rows
    if metric.inverse.size:  # each row charges one column, in turn, for all
        charged, charge = int(now) % rows.n_columns, softness * method.l2 * rows.n_columns
        along = metric.inverse[charged * coef.size :]
        step = -charge * item(coef, charged) / (1.0 + charge * item(along, charged))
        add_row(DenseRows(along, 1, rows.n_columns), 0, step, coef)
        return
    at = 0
    while at < end - first:
        column = column_at(rows, first, at)
        weights, compliance = load(coef, column, run), load(metric.lines.compliance, column, run)
        elapsed = 1.0 if is_dense(rows) else now - item(metric.lines.last_seen, column)
        if method.l1:  # a weight stays at zero until its recent slopes outweigh the penalty
            limit = compliance * (softness * method.l1 / gain)
            weights += load(debts[line], column, run) / (1.0 + gain * elapsed)
            debt = minimum(maximum(weights, negative(limit)), limit)
            store(debts[line], column, debt)
            weights -= debt
        store(coef, column, weights / (1.0 + softness * method.l2 * elapsed * compliance))
        at = opaque(at + width(run))
