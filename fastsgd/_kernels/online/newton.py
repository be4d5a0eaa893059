"""The stochastic Newton method (Ljung and Söderström, 1983), with implicit steps.

For the t-th row x, with the slope g, and a preconditioner P that all classes share:

    w ← w - a g P x / (h + a b x · P x),   where a = gain · t.

h is the mean curvature. b is the row's own, or more: enough that no step passes its target (Asi and
Duchi, 2019). There are three additions, each of which pays on real streams:

- The gain adapts to drift, by a gradient step on the loss (Kushner and Yang, 1995).
- The weights' common factor is learnt like one more column. That shrinks weights that fit noise,
  and grows those of separable classes.
- Where slopes keep to one side, as in a sorted table, predictions get a shift that cancels them.

A row with a value far beyond its range counts for less, and widens that range (Cutkosky, 2019). So
one bad cell does no harm, and rare large values soon count in full. Within a call, an intercept is
the prediction at the centre.
"""

import math
from typing import NamedTuple

import numpy as np

from fastsgd._kernels import rows as layout
from fastsgd._kernels.duality import RowLoss, exact_terms, smoothed
from fastsgd._kernels.examples import Examples, Role, prefetch_target, row_number, target_and_weight
from fastsgd._kernels.losses import LOG_LOSS, NO_COUNTS, SOFTMAX, SQUARED_ERROR, loss_terms
from fastsgd._kernels.models import RECENT, Models, Settings
from fastsgd._kernels.online import preconditioner
from fastsgd._kernels.online.preconditioner import WIDENING, Preconditioner, precondition
from fastsgd._kernels.rows import Rows, add_row, cell_run, column_at, dot, extent, is_dense
from fastsgd._kernels.sgd.schedules import decay
from fastsgd._simd.elementary import exp, log
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import item, load, store
from fastsgd._simd.runs import collapse
from fastsgd._simd.types import AnyFloats, Floats, Record, Records
from fastsgd._simd.vectors import clip, rarely, rolled, usually, width

LARGEST_SQUARES = 1e300  # of a chunk's values, in all
_GAIN = 1.3  # times 1 / t; above 1, early mistakes are forgotten
_ADAPTATION, _WARM_UP = 0.01, 20.0
_MOST_ADAPTED, _MOST_CHOSEN = 0.02, 0.1  # of the gain, times the number of columns
_TURNING_POINT = 1.4  # rows for each column
_FACTOR_GAIN, _MOST_FACTOR_GAIN = 0.7, 0.02
_SHIFT_GAIN, _SIGNIFICANT_BIAS = 0.04, 0.1  # the second is a share of the mean squared slope
_FLATTEST = 0.01  # separable classes have ever less curvature, but must not get ever longer steps
_RARE, _MARGIN = 0.005, 4.0  # under log loss, so rare a class may step so far beyond the boundary
_FAR_ERROR = 10.0  # times the mean
_UNSAMPLED_ROWS, _MOST_SAMPLED_LEVERAGE = 400.0, 0.2
_REFRESH_EVERY = 8  # rows, for what changes slowly

_SHARED_FIELDS = (
    *("rows", "blank_rows", "mass", "unsampled", "speed_up", "agreement", "squared_agreement"),
    *("own_rows", "weight", "entries", "mean_error", "target_range"),  # a fit leaves these at zero
    *("gain", "kept", "width", "least_curvature", "per_agreement", "threshold"),  # refreshed
)
_MODEL_FIELDS = (
    *("curvature", "squared_product", "squared_slope", "mean_target", "constant_loss"),
    *("mean_square", "constant_errors", "recent_slope", "recent_bound"),
    *("factor_gain", "slope_limit", "shift"),  # refreshed
    *("intercept", "product", "along_trend", "slope", "bound"),  # of the current row
)
SHARED = np.dtype([(name, "f8") for name in _SHARED_FIELDS])
PER_MODEL = np.dtype([(name, "f8") for name in (*Role._fields, *_MODEL_FIELDS)])


class Online(NamedTuple):
    """The learner. Its lines are padded, and empty where they are not needed."""

    settings: Settings  # its rate is zero unless the caller chose it
    loss: RowLoss
    has_classes: bool
    has_corner: bool
    has_log_link: bool
    tracks_constant: bool
    prior: float
    models: Models
    p: Preconditioner
    shared: Records  # just one
    per_model: Records
    trends: Floats  # a fading sum of each dense model's steps
    debts: Floats  # how far an L1 penalty holds each weight back
    last_charged: Floats  # the row at which a sparse column last paid its penalty
    copy: Floats  # of dense weights


_weights_of = layout.by_layout(
    lambda rows, online, k: (online.copy[k],),
    lambda rows, online, k: (online.models.coefs[int(online.per_model[k].model)],),
)


@kernel
def learn_online(examples: Examples, steps: float, online: Online) -> tuple[float, int]:
    """Returns the summed loss, and of how many rows. The count is -1 if a value is not finite or
    too large, and then nothing has changed; or if a step overflows."""
    rows, shared, settings, total, count = examples.rows, online.shared[0], online.settings, 0.0, 0
    if not (_is_moderate(rows.values) and _is_moderate(examples.targets)):
        return 0.0, -1
    if shared.rows == 0.0 and is_dense(rows) and settings.intercept_rate:
        _centre_on_first_row(examples, online.p.centre)
    _centre_models(rows, online, 1.0)
    distance = layout.prefetch_distance(rows)
    for position in range(examples.start, examples.stop):
        row, ahead = row_number(examples, position), row_number(examples, position + distance)
        layout.prefetch_row(rows, ahead)
        prefetch_target(examples, ahead, 0.0)
        if examples.weights.size and item(examples.weights, row) == 0.0:
            continue
        (is_wider, leverage), excess = precondition(rows, row, online.p), 1.0
        _multiply(rows, row, online)
        if rarely(is_wider):
            excess = _widen(rows, row, online)
            leverage = precondition(rows, row, online.p)[1]
        loss, curvature = _evaluate(examples, row, excess, online)
        total, count = total + loss, count + 1
        if shared.own_rows < _REFRESH_EVERY**2 or not int(shared.own_rows) % _REFRESH_EVERY:
            _refresh(rows, online)
        is_blank = shared.blank_rows + 1.0 == shared.rows and not online.has_classes
        if rarely(is_blank) and settings.intercept_rate:
            curvature = _set_intercept(online)
        age = steps + position + settings.t0
        rate = settings.rate and settings.rate * decay(age, settings.power)
        if rarely(not _step(rows, row, leverage, curvature, rate, online)):
            return 0.0, -1
    for own in online.per_model:
        online.models.stats[int(own.model)].steps = steps + examples.stop
        _find_shift(online, own)
    _centre_models(rows, online, -1.0)
    return total, count


@inline
def _is_moderate(values: AnyFloats) -> bool:
    return layout.squared_norm(layout.DenseRows(values, 1, values.size), 0) < LARGEST_SQUARES


@inline
def _centre_on_first_row(examples: Examples, centre: Floats) -> None:
    for position in range(examples.start, examples.stop):
        row = row_number(examples, position)
        if not examples.weights.size or item(examples.weights, row):
            add_row(examples.rows, row, 1.0, centre)
            return


@inline
def _centre_models(rows: Rows, online: Online, sign: float) -> None:
    """From the published models to the working ones or, with a negative sign, back."""
    for k in range(online.per_model.size):
        own, models = online.per_model[k], online.models
        coef, shift = models.coefs[int(own.model)], -own.shift
        for column in range(rows.n_columns * is_dense(rows)):
            if sign < 0.0:
                store(coef, column, item(online.copy[k], column))
            store(online.copy[k], column, item(coef, column))
        if is_dense(rows):
            shift += dot(layout.DenseRows(online.p.centre, 1, rows.n_columns), 0, 0, coef, 0.0)
        if sign < 0.0:
            models.intercepts[int(own.model)] = own.intercept - shift
        own.intercept = models.intercepts[int(own.model)] + shift


@inline
def _multiply(rows: Rows, row: int, online: Online) -> None:
    """x times each model's weights, and times its trend."""
    for k in range(online.per_model.size):
        (coef,), (first, end) = _weights_of(rows, online, k), extent(rows, row)
        product = along_trend = cell_run(rows)
        for at in rolled(0, end - first, width(product)):
            x = load(online.p.deviation, at, product)
            product += x * load(coef, column_at(rows, first, at), x)
            if is_dense(rows):
                along_trend += x * load(online.trends[k], at, x)
        own = online.per_model[k]
        own.product, own.along_trend = collapse(product, 0.0), collapse(along_trend, 0.0)


@inline
def _widen(rows: Rows, row: int, online: Online) -> float:
    """Returns the largest ratio of a deviation to its new range."""
    (first, end), p, excess = extent(rows, row), online.p, 1.0
    run = online.shared[0].rows if online.settings.intercept_rate and not is_dense(rows) else -1.0
    for at in range(end - first):
        column, size = column_at(rows, first, at), abs(item(p.deviation, at))
        if size > item(p.ranges, column) or item(p.diagonal, column) < 0.0:
            shrink = preconditioner.widen(p, column, size, online.prior, run)
            excess = max(excess, size / (item(p.ranges, column) or math.inf))
            # A weight that was learnt on a narrow range is wild on a wide one, and slopes that
            # are bounded would take long to say so.
            is_wild = (online.has_classes or online.has_log_link) and shrink < 1.0
            for k in range(online.per_model.size * is_wild):
                (coef,) = _weights_of(rows, online, k)
                store(coef, column, shrink * item(coef, column))
    return excess


@inline
def _newton_terms(
    online: Online, target: float, score: float, is_rare: bool
) -> tuple[float, float, float]:
    """The slope, the curvature h and the bound b. A piecewise loss has secants for both."""
    loss = online.loss
    if usually(loss.code == SQUARED_ERROR):
        return score - target, 1.0, 1.0
    if not loss.is_piecewise:
        value, slope, curvature = exact_terms(loss, target, score)
        to_zero = (abs(value) + 1e-300) / abs(slope) + (_MARGIN if is_rare else 1e-9)
        return slope, curvature, max(curvature * (not is_rare), abs(slope) / to_zero)
    mu = 1.0 if online.has_corner and loss.is_margin else 0.0  # a rounded hinge ranks rows better
    slope = smoothed(loss, target, score, mu)[1]
    distance = abs(score - target - 0.5 * mu * target) - loss.epsilon
    if slope == 0.0:
        return 0.0, 1.0 / loss.gamma if loss.gamma and not distance else 0.0, 0.0
    distance, floor = max(distance, 1e-150), online.shared[0].mean_error * online.has_corner
    return slope, abs(slope) / max(distance, floor), abs(slope) / distance


@inline
def _normaliser(online: Online, shift: float) -> float:
    """log Σ exp(z) over the models, with so much of their shifts."""
    top, total = -math.inf, 0.0
    for own in online.per_model:
        top = max(top, own.product + own.intercept + shift * own.shift)
    for own in online.per_model:
        total += exp(own.product + own.intercept + shift * own.shift - top)
    return top + log(total)


@inline
def _evaluate(examples: Examples, row: int, excess: float, online: Online) -> tuple[float, float]:
    """Note each model's slope, and keep the running means. Returns the row's mean loss, and h."""
    rows, targets, stride, weights, _, numbers, _, _ = examples
    shared, settings = online.shared[0], online.settings
    (first, end), fresh = extent(rows, row), 1.0 - shared.kept
    shared.rows, shared.own_rows = shared.rows + 1.0, shared.own_rows + 1.0
    losses = curvatures = mean_curvatures = agreement = weight = normaliser = joint_loss = 0.0
    is_joint, true = settings.loss == SOFTMAX and online.per_model.size > 1, online.per_model[0]
    if rarely(is_joint):
        true, normaliser = online.per_model[int(item(targets, row))], _normaliser(online, 0.0)
        joint_loss = _normaliser(online, 1.0) - (true.product + true.intercept + true.shift)
    for own in online.per_model:
        role = Role(0, int(own.first), own.positive, own.positive_weight, own.negative_weight)
        if rarely(is_joint):
            role = Role(0, 0, own.positive, true.positive_weight, true.positive_weight)
        seen = Examples(rows, targets, stride, weights, role, numbers, 0, 0)
        target, weight = target_and_weight(seen, row, 0.0)
        score, stat = own.product + own.intercept, online.models.stats[int(own.model)]
        value = loss_terms(settings.loss, settings.parameter, target, score + own.shift)[0]
        if rarely(is_joint):  # the softmax loss is the log loss of each class's log odds
            score -= normaliser
            value, score = joint_loss, score - log(max(1.0 - exp(score), 1e-16))
        is_wrong = target * (score + own.shift) <= 0.0
        stat.recent_loss = RECENT * stat.recent_loss + weight * value
        stat.recent_errors = RECENT * stat.recent_errors + weight * is_wrong
        stat.recent_weight = RECENT * stat.recent_weight + weight
        if rarely(online.tracks_constant):
            _score_constant(settings, target, weight, own, shared.own_rows)

        deviation = abs(target - own.mean_target) * (shared.own_rows > 1.0)
        if rarely(deviation > shared.target_range) and not online.has_classes:
            shared.target_range = min(deviation, WIDENING * shared.target_range or deviation)
            excess = max(excess, deviation / shared.target_range)
        trust = 1.0 / (excess * excess) if rarely(excess > 1.0) else 1.0
        share = trust * weight / (shared.weight + weight)
        own.mean_target += share * (target - own.mean_target)
        own.mean_square += share * (target * target - own.mean_square)

        is_rare = online.has_classes and 1.0 + target * own.mean_target < 2.0 * _RARE
        slope, curvature, bound = _newton_terms(online, target, score, is_rare)
        if online.has_log_link and weight * curvature > _FAR_ERROR * own.curvature > 0.0:
            # A wild prediction is brought all the way back, but must not drown all other rows.
            ratio = weight * curvature / (_FAR_ERROR * own.curvature)
            is_wild = slope > 0.0 and not online.settings.rate  # under a chosen rate it adds noise
            curvature, bound = curvature / ratio, bound / (1.0 + is_wild * math.log(ratio))
        elif online.has_corner and not online.has_classes:
            error = min(abs(score - target), _FAR_ERROR * shared.mean_error or math.inf)
            shared.mean_error += fresh * trust * (error - shared.mean_error)
        own.slope, own.bound = trust * weight * slope, trust * weight * bound
        own.curvature += fresh * trust * (weight * curvature - own.curvature)
        curvature *= trust * weight
        own.squared_product += fresh * (curvature * own.product**2 - own.squared_product)
        own.squared_slope += max(fresh, 1 - RECENT) * (own.slope**2 - own.squared_slope)
        limited = clip(own.slope, -own.slope_limit, own.slope_limit)
        own.recent_slope += _SHIFT_GAIN * (limited - own.recent_slope)
        own.recent_bound += _SHIFT_GAIN * (own.bound - own.recent_bound)
        losses, curvatures = losses + value, curvatures + curvature
        mean_curvatures += max(own.curvature, shared.least_curvature, 1e-300)
        agreement -= own.slope * own.along_trend
    shared.weight, shared.entries = shared.weight + weight, shared.entries + (end - first)
    # If more of the recent steps would have helped this row, steps have to be longer.
    squared = min(agreement * agreement, 1e300)
    shared.squared_agreement += max(fresh, 1 - RECENT) * (squared - shared.squared_agreement)
    shared.agreement += clip(agreement * shared.per_agreement, -WIDENING, WIDENING)
    return losses / online.per_model.size, curvatures / mean_curvatures


@inline
def _score_constant(
    settings: Settings, target: float, weight: float, own: Record, t: float
) -> None:
    """The recent loss and errors of predicting the mean target so far."""
    score = own.mean_target if t > 1.0 else target
    if settings.loss == LOG_LOSS:
        score = 2.0 * math.atanh(score * t / (t + 2.0))
    value = loss_terms(settings.loss, settings.parameter, target, score)[0]
    own.constant_loss = RECENT * own.constant_loss + weight * value
    own.constant_errors = RECENT * own.constant_errors + weight * (target * score <= 0.0)


@inline
def _refresh(rows: Rows, online: Online) -> None:
    """The gain, which is the newest row's share of all that is known, and what follows from it."""
    shared, settings = online.shared[0], online.settings
    least, is_warm = _GAIN / shared.rows, is_dense(rows) and shared.own_rows > _WARM_UP
    shared.width = max(shared.entries / shared.own_rows, 1.0)
    shared.least_curvature = _FLATTEST * online.has_classes * shared.weight / shared.own_rows
    speed_up = shared.speed_up * (1.0 + _ADAPTATION * shared.agreement)
    shared.speed_up = max(min(speed_up, _MOST_ADAPTED / (least * shared.width)), 1.0)
    shared.agreement, shared.gain = 0.0, least * shared.speed_up
    shared.per_agreement = is_warm / math.sqrt(shared.squared_agreement + 1e-300)
    shared.kept = 1.0 - min(max(shared.gain, _GAIN / (shared.own_rows + 1.0)), _GAIN / 2)
    shared.threshold = min(shared.width / _UNSAMPLED_ROWS, _MOST_SAMPLED_LEVERAGE) * is_dense(rows)
    gain = _FACTOR_GAIN * math.sqrt(max(shared.width - 2.0, 0.0)) / shared.rows
    gain = min(gain, _MOST_FACTOR_GAIN) * (is_warm and not (settings.l1 or settings.l2))
    for own in online.per_model:
        own.factor_gain = gain / own.squared_product if own.squared_product > 1e-200 else 0.0
        own.slope_limit = WIDENING * math.sqrt(own.squared_slope)  # an outlier is no bias
        _find_shift(online, own)


@inline
def _find_shift(online: Online, own: Record) -> None:
    """The weights do not see it, and so still learn from all rows."""
    floor = online.shared[0].least_curvature ** 2 / _FLATTEST
    noise, own.shift = _SIGNIFICANT_BIAS * (own.squared_slope + floor), 0.0
    if own.recent_slope**2 > noise and own.recent_bound > 0.0 and online.settings.intercept_rate:
        own.shift = (noise / own.recent_slope - own.recent_slope) / own.recent_bound


@inline
def _set_intercept(online: Online) -> float:
    """A regression starts from its mean target, once that can be fitted exactly. Returns h."""
    own, shared = online.per_model[0], online.shared[0]
    mean = own.mean_target
    own.intercept = (math.log(mean or NO_COUNTS) if online.has_log_link else mean) - own.product
    own.slope = own.squared_slope = own.slope_limit = own.recent_slope = own.shift = 0.0
    shared.mean_error = 0.0
    curvature = _newton_terms(online, mean, own.intercept + own.product, False)[1]
    own.curvature = curvature * (not online.has_corner) * shared.weight / shared.own_rows
    shared.blank_rows += online.has_log_link and mean == 0.0
    return 1.0


@inline
def _step(
    rows: Rows, row: int, leverage: float, curvature: float, rate: float, online: Online
) -> bool:
    """False if it would overflow."""
    shared, settings, chosen, damping = online.shared[0], online.settings, 0.0, 1.0
    if rate:  # one that is too small to move plain SGD does not move this learner either
        chosen = min(rate, _MOST_CHOSEN / shared.width)
        damping = min(rate * shared.rows * (layout.squared_norm(rows, row) + 1.0), 1.0)
    gain = max(shared.gain, chosen)
    of_intercept = (settings.intercept_rate != 0.0) / (shared.mass + 1e-9)
    by_intercept = gain * shared.rows * of_intercept
    length = gain * shared.rows if is_dense(rows) else _GAIN  # a sparse column has its own age
    if online.has_log_link:  # a ridge of one event for each column, or rare ones run away
        own = online.per_model[0]
        rows_an_event = own.mean_square / (own.mean_target**2 + 1e-300)
        length /= 1.0 + shared.width * rows_an_event / shared.rows
    curvature = _sampled(curvature, leverage + of_intercept, shared)
    share = curvature / shared.mass if curvature and is_dense(rows) and of_intercept else 0.0
    for k in range(online.per_model.size):
        own = online.per_model[k]
        mean = max(own.curvature, shared.least_curvature, 1e-300)
        growth = own.factor_gain * mean * own.product
        by_weights = length * leverage + growth * own.product
        step = -damping * own.slope / (mean + own.bound * (by_weights + by_intercept))
        if not abs(step * (by_weights + by_intercept)) + abs(own.intercept + own.shift) < 1e300:
            return False
        _move(rows, row, online, k, step * length, clip(step * growth, -0.5, 0.5), gain)
        own.intercept += share * (own.product + step * by_weights)
        if not online.loss.is_piecewise:  # steps that are cut short on rare events bias the total
            step *= min(1.0 + own.bound * by_weights / (mean + own.bound * by_intercept), 2.0)
        own.intercept += step * by_intercept
        if (settings.l1 or settings.l2) and mean > 1e-300:
            _penalise(rows, row, online, k, min(damping * length / mean, 1e300), gain)
    if curvature:
        decays = _TURNING_POINT * shared.width * length * length, 0.0 if is_dense(rows) else chosen
        figures = leverage, curvature * (1.0 - share), share
        preconditioner.add_to_sums(rows, row, online.p, figures, decays)
    return True


@inline
def _sampled(curvature: float, leverage: float, shared: Record) -> float:
    """Dense rows enter P with a chance that follows their leverage (Cohen, Musco and Pachocki,
    2016). Returns the curvature that this one stands for."""
    if curvature * leverage < shared.threshold:
        shared.unsampled += curvature * leverage
        if shared.unsampled < shared.threshold:
            return 0.0
        shared.unsampled -= shared.threshold
        curvature = shared.threshold / leverage
    shared.mass += curvature
    return curvature


@inline
def _move(
    rows: Rows, row: int, online: Online, k: int, step: float, growth: float, gain: float
) -> None:
    (first, end), (coef,) = extent(rows, row), _weights_of(rows, online, k)
    trend, kept, run = online.trends[k], max(1.0 - gain, 0.0), cell_run(rows)
    for at in rolled(0, end - first, width(run)):
        column, change = column_at(rows, first, at), step * load(online.p.direction, at, run)
        store(coef, column, (1.0 + growth) * load(coef, column, run) + change)
        if is_dense(rows):
            store(trend, at, kept * load(trend, at, run) + change)


@inline
def _penalise(rows: Rows, row: int, online: Online, k: int, length: float, gain: float) -> None:
    """A proximal step of `length` · P. As in dual averaging (Xiao, 2010), a weight stays at zero
    until its recent slopes outweigh the L1 penalty."""
    (coef,), settings, p = _weights_of(rows, online, k), online.settings, online.p
    (first, end), run, now = extent(rows, row), cell_run(rows), online.shared[0].rows
    if p.inverse.size:  # each row charges one column, in turn, for all
        charged, charge = int(now) % rows.n_columns, length * settings.l2 * rows.n_columns
        along = p.inverse[charged * coef.size :]
        step = -item(coef, charged) / (max(1.0 / charge, 1e-150) + item(along, charged))
        add_row(layout.DenseRows(along, 1, rows.n_columns), 0, step, coef)
        return
    for at in rolled(0, end - first, width(run)):
        column, elapsed = column_at(rows, first, at), 1.0
        weights = load(coef, column, run)
        size = clip(length * load(p.diagonal, column, run), 0.0, 1e300)
        if not is_dense(rows):
            elapsed = now - item(online.last_charged, column)
            if k == online.per_model.size - 1:
                store(online.last_charged, column, now)
        if settings.l1:
            limit = size * (settings.l1 / gain)
            weights += load(online.debts[k], column, run) / (1.0 + gain * elapsed)
            debt = clip(weights, -limit, limit)
            store(online.debts[k], column, debt)
            weights -= debt
        store(coef, column, weights / (1.0 + settings.l2 * elapsed * size))
