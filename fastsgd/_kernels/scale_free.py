"""Online Newton steps, from which the units and offsets of the columns and the target drop out.

A row's direction is its deviation from the columns' running centre, times the inverse of the
summed outer products of all deviations so far. Narrow tables keep that whole inverse, and wide ones
its diagonal. Rows count by their curvature, and all classes share the one direction.
"""

import math
from typing import NamedTuple

import numpy as np

from fastsgd._kernels.batch import Selection, row_number
from fastsgd._kernels.examples import Examples, target_and_weight
from fastsgd._kernels.losses import SHARP, Rounding, loss_terms
from fastsgd._kernels.matrices import subtract_outer_product, times_vector
from fastsgd._kernels.rows import Rows, by_layout, dot, extent, is_dense, padded, squared_norm
from fastsgd._kernels.schedules import decay
from fastsgd._kernels.state import RECENT, Models
from fastsgd._kernels.updates import norm_parts
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import Floats, Record, Records, item, load, load_up_to, store, store_up_to
from fastsgd._simd.vectors import (
    Real,
    absolute,
    collapse,
    column_run,
    maximum,
    minimum,
    negative,
    opaque,
    rarely,
    where,
    width,
)

LARGEST_VALUE = 1e150
# What is known of each column, and the lines of the scratch space.
CENTRE, SQUARES, EXTENT, COUNT, LAST_SEEN = range(LINES := 5)
_DEVIATION, _DIRECTION, _COMPLIANCE, _ELAPSED = range(SCRATCH_LINES := 4)
FIGURES = np.dtype(
    [(name, "f8") for name in ("rows", "own_rows", "mass", "n_used", "mean_weight", "is_sparse")]
    + [(name, "f8") for name in ("error", "pull", "gain")]
    + [(name, "f8", (1,)) for name in ("error_extent", "error_count")]
)

_KNOWN_AFTER, _FAR_CELL, _FAR_ERROR, _WIDENING = 20.0, 4.0, 10.0, 1.5
_KEPT_DEFINITE = 1 - 1e-9


class Method(NamedTuple):
    loss: int
    solved_as: int
    epsilon: float
    has_classes: bool
    has_corner: bool
    has_intercept: bool
    l1: float
    l2: float
    # A schedule that the caller chose, or a rate of zero.
    rate: float
    offset: float
    power: float
    tuning: tuple[float, ...]


class Metric(NamedTuple):
    figures: Records
    lines: Floats
    inverse: Floats  # flat and padded; empty where only the diagonal is kept
    debts: Floats  # how far an L1 penalty holds each weight back; empty without one


# Dense rows are taken a vector of columns at a time, and sparse ones entry by entry.
_column = by_layout(lambda rows, entry, at: at, lambda rows, entry, at: item(rows.columns, entry))


@kernel
def learn_scale_free(
    examples: Examples,
    selection: Selection,
    steps: float,
    method: Method,
    roles: Floats,
    models: Models,
    metric: Metric,
    scratch: Floats,
    terms: Floats,
    scores: Floats,
) -> float:
    """Returns the mean loss; infinity, with nothing changed, if a value is not finite or too large.

    `terms` has three numbers for each role. `scores`, unless empty, gets each row's predictions.
    """
    rows, figures, total, counted = examples.rows, metric.figures[0], 0.0, 0
    if not (_is_moderate(rows.values) and _is_moderate(examples.targets)):
        return math.inf
    for position in range(selection.stop):
        row, ahead = row_number(selection, position), row_number(selection, position + 4)
        if examples.weights.size and item(examples.weights, row) == 0.0:
            continue
        is_odd = _deviate(rows, row, method, metric, scratch)
        out = scores[position * len(roles) :]
        loss, error = _try_models(examples, row, ahead, method, roles, models, figures, terms, out)
        total, counted = total + loss, counted + 1
        is_odd |= _is_far(figures.error_extent, figures.error_count, 0, error, _FAR_ERROR)
        if is_odd or not loss < math.inf:
            continue
        if figures.own_rows > 0.0:
            _extend(figures.error_extent, figures.error_count, 0, error)

        rate = method.rate * decay(steps + position + method.offset, method.power)
        forgetting = _forgetting(figures, method, rate, metric.inverse.size != 0, terms)
        share = _weigh(method, roles, models, figures, terms, error, forgetting)
        leverage, by_intercept = _aim(rows, row, method, metric, scratch, share, forgetting)
        # A chosen step that is too small to move plain SGD does not move this learner either.
        pace = min(rate * (squared_norm(rows, row) + 1.0) * figures.rows, 1.0) if rate else 1.0
        for k in range(len(roles)):
            model = int(roles[k, 0])
            typical = _typical_curvature(method, models.standings[model], figures)
            if typical > 0.0:
                step = -pace * terms[k, 0] / (typical + terms[k, 1] * leverage)
                _move(rows, row, method, models, model, k, metric, scratch, step, pace / typical)
                models.intercepts[model] += step * by_intercept
    return total / counted


@inline
def _is_moderate(values: Floats) -> bool:
    excess = column_run(0.0)
    for at in range(0, values.size, width(excess)):
        size = absolute(load_up_to(values, at, values.size - at, excess))
        excess += where(size < LARGEST_VALUE, 0.0, 1.0)
    return collapse(excess, 0.0) == 0.0


@inline
def _is_far(extents: Floats, counts: Floats, at: int, deviation: Real, factor: float) -> bool:
    """Whether this is a bad cell. If such values go on, the extent soon grows to include them."""
    largest = load(extents, at, deviation)
    is_known = load(counts, at, deviation) >= _KNOWN_AFTER
    is_beyond = where(is_known, absolute(deviation), 0.0) > factor * largest
    if not rarely(is_beyond):
        return False
    store(extents, at, where(is_beyond, _WIDENING * largest, largest))
    return True


@inline
def _extend(extents: Floats, counts: Floats, at: int, deviation: Real) -> None:
    store(extents, at, maximum(load(extents, at, deviation), absolute(deviation)))
    store(counts, at, load(counts, at, deviation) + where(deviation != 0.0, 1.0, 0.0))


@inline
def _deviate(rows: Rows, row: int, method: Method, metric: Metric, scratch: Floats) -> bool:
    """Take the centre off a dense row. Returns whether the row has a bad cell."""
    (first, end), lines, run, is_odd = extent(rows, row), metric.lines, norm_parts(rows, 0.0), False
    at = 0
    while at < end - first:
        x = load_up_to(rows.values, first + at, end - first - at, run)
        if is_dense(rows):
            if metric.figures[0].rows == 0.0 and method.has_intercept:
                store(lines[CENTRE], at, x)
            x -= load(lines[CENTRE], at, run)
        store(scratch[_DEVIATION], at, x)
        is_odd |= _is_far(lines[EXTENT], lines[COUNT], _column(rows, first + at, at), x, _FAR_CELL)
        at = opaque(at + width(run))
    return is_odd


@inline
def _try_models(
    examples: Examples,
    row: int,
    ahead: int,
    method: Method,
    roles: Floats,
    models: Models,
    figures: Record,
    terms: Floats,
    scores: Floats,
) -> tuple[float, float]:
    """Leave each model's weighted slope and curvature in `terms`. Returns their mean loss, and a
    regression's error."""
    rows, targets, stride, weights = examples[:4]
    total = error = 0.0
    for k in range(len(roles)):
        model, role = int(roles[k, 0]), roles[k]
        own = Examples(rows, targets, stride, weights, int(role[1]), role[2], role[3], role[4])
        target, weight = target_and_weight(own, row, 0.0)
        prediction = dot(rows, row, ahead, models.coefs[model], 0.0) + models.intercepts[model]
        if scores.size:
            store(scores, k, prediction)
        corner = method.tuning[0]
        if not method.has_classes:
            error = prediction - target
            corner = method.tuning[1] * (figures.error or abs(error) or 1.0)
        rounding = Rounding(corner * method.has_corner, method.tuning[2])
        value, slope, curvature = loss_terms(
            method.solved_as, method.epsilon, rounding, target, prediction
        )
        if method.has_corner:
            value = loss_terms(method.loss, method.epsilon, SHARP, target, prediction)[0]
        terms[k, 0], terms[k, 1], terms[k, 2] = weight * slope, weight * curvature, weight
        standing, total = models.standings[model], total + value
        standing.recent_loss = RECENT * standing.recent_loss + weight * value
        standing.recent_weight = RECENT * standing.recent_weight + weight
    return total / len(roles), error


@inline
def _forgetting(
    figures: Record, method: Method, rate: float, is_full: bool, terms: Floats
) -> float:
    """The share of all that is known which is forgotten with this row."""
    figures.rows += 1.0
    figures.own_rows += 1.0
    n_rows, n_columns = figures.rows, max(figures.n_used, 1.0)
    gain = method.tuning[3] / n_rows
    if not is_full:  # the diagonal is blind to correlations, and makes up for it by longer steps
        gain = max(gain, method.tuning[4] / math.sqrt(n_rows * n_columns))
    gain = max(gain, min(rate, 0.1 / n_columns))
    return min(gain - 1.0 / n_rows, 0.1)


@inline
def _typical_curvature(method: Method, standing: Record, figures: Record) -> float:
    """Separable classes have ever less, which must not make their steps ever longer."""
    floor = method.tuning[5] * figures.mean_weight if method.has_classes else 0.0
    return max(standing.curvature, floor)


@inline
def _weigh(
    method: Method,
    roles: Floats,
    models: Models,
    figures: Record,
    terms: Floats,
    error: float,
    forgetting: float,
) -> float:
    """Update the running means. Returns this row's curvature against a typical row's."""
    fresh = min(1.0 / figures.own_rows + forgetting, 1.0)
    figures.error += fresh * (abs(error) - figures.error)
    figures.mean_weight += fresh * (terms[0, 2] - figures.mean_weight)
    own = typical = 0.0
    for k in range(len(roles)):
        standing = models.standings[int(roles[k, 0])]
        standing.curvature += fresh * (terms[k, 1] - standing.curvature)
        own, typical = own + terms[k, 1], typical + _typical_curvature(method, standing, figures)
    return own / typical if typical else 0.0


@inline
def _aim(
    rows: Rows,
    row: int,
    method: Method,
    metric: Metric,
    scratch: Floats,
    share: float,
    forgetting: float,
) -> tuple[float, float]:
    """Leave the row's direction in `scratch`, and add `share` of the row to the metric.

    Returns how far a step of 1 moves the row's prediction, and the intercept's part in that.
    """
    (first, end), lines, figures = extent(rows, row), metric.lines, metric.figures[0]
    mass = (1.0 - forgetting) * figures.mass + 1e-9
    figures.mass = mass + share
    pull = share / figures.mass if is_dense(rows) and method.has_intercept else 0.0
    share *= 1.0 - pull
    prior = method.tuning[6] if metric.inverse.size else method.tuning[7]
    leverage = run = newly_used = norm_parts(rows, 0.0)
    at = 0
    while at < end - first:
        column, x, elapsed = _column(rows, first + at, at), load(scratch[_DEVIATION], at, run), 1.0
        if not is_dense(rows):
            elapsed = figures.rows - item(lines[LAST_SEEN], column)
            store(lines[LAST_SEEN], column, figures.rows)
            store(scratch[_ELAPSED], at, elapsed)
        squares = load(lines[SQUARES], column, run) * (1.0 / (1.0 + forgetting * elapsed))
        known = load(lines[EXTENT], column, run)
        size = where(known > 0.0, known, absolute(x))
        stiffness = squares + prior * size * size
        compliance = where(stiffness > 1e-300, 1.0 / stiffness, 0.0)
        newly_used += where(size > known, 1.0, 0.0)
        store(lines[SQUARES], column, squares + share * x * x)
        _extend(lines[EXTENT], lines[COUNT], column, x)
        if is_dense(rows):
            store(lines[CENTRE], at, load(lines[CENTRE], at, run) + pull * x)
        if metric.inverse.size:
            compliance *= where(size > known, 1.0, forgetting)
        store(scratch[_COMPLIANCE], at, compliance)
        store(scratch[_DIRECTION], at, compliance * x)
        leverage += compliance * x * x
        at = opaque(at + width(run))
    figures.n_used += collapse(newly_used, 0.0)
    figures.gain = forgetting + 1.0 / figures.rows
    figures.pull = pull
    by_intercept = method.has_intercept / mass
    if not metric.inverse.size:
        return collapse(leverage, 0.0) + by_intercept, by_intercept

    # Forgetting adds to the diagonal, as in a Kalman filter: scaling would blow up the directions
    # in which rows never vary. Then comes the Sherman-Morrison formula.
    inverse, side = metric.inverse, padded(rows.n_columns)
    for column in range(rows.n_columns):
        at = column * side + column
        store(inverse, at, item(inverse, at) + item(scratch[_COMPLIANCE], column))
    reach = times_vector(inverse, rows.n_columns, scratch[_DEVIATION], scratch[_DIRECTION])
    factor = _KEPT_DEFINITE * share / (1.0 + share * reach)
    subtract_outer_product(inverse, rows.n_columns, factor, scratch[_DIRECTION])
    return reach + by_intercept, by_intercept


@inline
def _move(
    rows: Rows,
    row: int,
    method: Method,
    models: Models,
    model: int,
    line: int,
    metric: Metric,
    scratch: Floats,
    step: float,
    softness: float,
) -> None:
    """The step and the penalty's, both of which leave the prediction at the centre as it is."""
    (first, end), coef, figures = extent(rows, row), models.coefs[model], metric.figures[0]
    l2, along, across = softness * method.l2, metric.inverse, 0.0
    if l2 and metric.inverse.size:  # each row charges one column, in turn, for all
        charged, side = int(figures.rows) % rows.n_columns, padded(rows.n_columns)
        along, charge, l2 = metric.inverse[charged * side :], l2 * rows.n_columns, 0.0
        across = -charge * item(coef, charged) / (1.0 + charge * item(along, charged))
    at_centre = run = norm_parts(rows, 0.0)
    at = 0
    while at < end - first:
        column, left = _column(rows, first + at, at), end - first - at
        before = load_up_to(coef, column, left, run)
        after = before + step * load(scratch[_DIRECTION], at, run)
        if across:
            after += across * load(along, at, run)
        compliance = load(scratch[_COMPLIANCE], at, run)
        elapsed = 1.0 if is_dense(rows) else item(scratch[_ELAPSED], at)
        if method.l1:  # a weight stays at zero until its recent slopes outweigh the penalty
            limit, debts = compliance * (softness * method.l1 / figures.gain), metric.debts[line]
            after += load(debts, column, run) * (1.0 / (1.0 + figures.gain * elapsed))
            debt = minimum(maximum(after, negative(limit)), limit)
            store(debts, column, debt)
            after -= debt
        if l2:
            after /= 1.0 + l2 * elapsed * compliance
        store_up_to(coef, column, left, after)
        if is_dense(rows):
            centre = load(metric.lines[CENTRE], at, run)
            at_centre += (after - before) * (
                centre - figures.pull * load(scratch[_DEVIATION], at, run)
            )
        at = opaque(at + width(run))
    models.intercepts[model] -= collapse(at_centre, 0.0)
