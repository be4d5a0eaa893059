"""The solver's passes over the rows: primal sums, dual sums, and products with the Hessian.

Each takes a few rows at a time, first their scores, then their losses in vectors, then their sums.
The `state` has three padded lines, with each selected row's score, slope and curvature as of the
latest primal pass. Outputs that are empty are left out.
"""

from fastsgd._kernels import duality
from fastsgd._kernels.batch.matrices import add_waiting_rows, sample_rows
from fastsgd._kernels.batch.scans import ROWS_AT_ONCE
from fastsgd._kernels.examples import Examples, row_number, target_and_weight
from fastsgd._kernels.losses import LOG_LOSS
from fastsgd._kernels.rows import add_row, dot, prefetch_distance
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import item, load, store
from fastsgd._simd.runs import collapse, collapse_four, column_run, unpacked
from fastsgd._simd.types import Floats, Real
from fastsgd._simd.vectors import COLUMNS_AT_ONCE, anywhere, filled, maximum, minimum, rolled, where

ROUNDING = 1e-12  # of the sum of its terms' magnitudes, for a sum over rows

# The lines of the scratch space. The rows that wait to be added to the Hessian follow them.
SCRATCH = 5 * ROWS_AT_ONCE
_TARGETS, _WEIGHTS, _SCORES, _SLOPES, _CURVATURES = range(0, SCRATCH, ROWS_AT_ONCE)


@inline
def _read(examples: Examples, first: int, theta: Floats, scratch: Floats) -> int:
    """Note the targets, weights and scores of some rows, and return their number."""
    rows, coef, intercept = examples.rows, theta[:-1], item(theta, theta.size - 1)
    count, distance = min(ROWS_AT_ONCE, examples.stop - first), prefetch_distance(rows)
    for at in range(ROWS_AT_ONCE):
        target = weight = score = 0.0
        if at < count:
            row = row_number(examples, first + at)
            target, weight = target_and_weight(examples, row, 0.0)
            if coef.size:
                score = dot(rows, row, row_number(examples, first + at + distance), coef, 0.0)
        store(scratch, _TARGETS + at, target)
        store(scratch, _WEIGHTS + at, weight)
        store(scratch, _SCORES + at, score + intercept)
    return count


@inline
def _noted(scratch: Floats, at: int) -> tuple[Real, Real, Real]:
    """Whatever a row without weight holds, it must not overflow."""
    weight = load(scratch, _WEIGHTS + at, column_run(0.0))
    target = where(weight != 0.0, load(scratch, _TARGETS + at, weight), 0.0)
    return target, weight, where(weight != 0.0, load(scratch, _SCORES + at, weight), 0.0)


@inline
def _stored(state: Floats, at: int) -> tuple[Real, Real, Real]:
    like, size = column_run(0.0), state.size // 3
    return load(state, at, like), load(state, size + at, like), load(state, 2 * size + at, like)


@kernel
def primal_sums(
    examples: Examples,
    state: Floats,
    loss: duality.RowLoss,
    theta: Floats,
    smoothing: duality.Smoothing,
    threshold: float,
    shift: Floats,
    scratch: Floats,
    gradient: Floats,
    hessian: Floats,
) -> tuple[float, ...]:
    """The sums of `PrimalSums`, for a smoothed loss. `theta` may be an intercept alone.

    The padded Hessian is that of [row, 0] + `shift`. `sample_rows` explains `threshold`.
    """
    mu, previous_mu, damping, negligible = smoothing
    losses = values = previous_values = gaps = column_run(0.0)
    weights = squared_weights = slopes = squared_slopes = curvatures = column_run(0.0)
    rows, size, waiting = examples.rows, state.size // 3, scratch[SCRATCH:]
    for first in range(examples.start, examples.stop, ROWS_AT_ONCE):
        count = _read(examples, first, theta, scratch)
        for at in rolled(0, count, COLUMNS_AT_ONCE):
            target, weight, score = _noted(scratch, at)
            exact, slope, curvature = duality.exact_terms(loss, target, score)
            value = previous_value = tangent = exact
            if previous_mu:
                previous_value = duality.smoothed(loss, target, score, previous_mu)[0]
            if mu:
                value, slope, tangent = duality.smoothed(loss, target, score, mu)
            if size:
                old_score, old_slope, old_curvature = _stored(state, first + at)
                dual = old_slope + old_curvature * (score - old_score)
                if loss.is_piecewise:
                    curvature = duality.secant(loss, target, score, mu, slope, dual, damping)
                elif negligible:
                    is_kept = dual / old_slope > 0.5 + negligible / abs(old_slope)
                    slope, curvature = where(is_kept, slope, 0.0), where(is_kept, curvature, 0.0)
                elif loss.code == LOG_LOSS and anywhere(old_curvature > 0.0):
                    curvature = duality.logistic_secant(slope, curvature, dual - slope)
                store(state, first + at, score)
                store(state, size + first + at, slope)
                store(state, 2 * size + first + at, curvature)
            store(scratch, _SLOPES + at, weight * slope)
            store(scratch, _CURVATURES + at, weight * curvature)
            losses += weight * exact
            values += weight * value
            previous_values += weight * previous_value
            gaps += weight * (exact - tangent)
            weights += weight
            squared_weights += weight * weight
            slopes += weight * slope
            squared_slopes += weight * slope * slope
            curvatures += weight * curvature

        for at in range(count if gradient.size else 0):
            if item(scratch, _SLOPES + at) != 0.0:
                add_row(rows, row_number(examples, first + at), scratch[_SLOPES + at], gradient)
        if shift.size:
            sample_rows(
                examples, first, scratch[_CURVATURES:], threshold, shift, (waiting, hessian)
            )
    add_waiting_rows(waiting, theta.size, hessian)
    of_values = unpacked(collapse_four(losses, values, previous_values, gaps))
    of_weights = unpacked(collapse_four(weights, squared_weights, slopes, squared_slopes))
    return (*of_values, *of_weights, collapse(curvatures, 0.0), item(waiting, 0))


@kernel
def dual_sums(
    examples: Examples,
    state: Floats,
    loss: duality.RowLoss,
    step: Floats,
    factors: Floats,
    scratch: Floats,
    gradient: Floats,
    magnitudes: Floats,
) -> tuple[float, float, float, float, float]:
    """The sums of `DualSums`, a `step` away from the state.

    Each row's dual variable is the slope that the state predicts there, times its sign's factor.
    """
    losses = slopes = tangents = positives = negatives = column_run(0.0)
    for first in range(examples.start, examples.stop, ROWS_AT_ONCE):
        count = _read(examples, first, step, scratch)
        for at in rolled(0, count, COLUMNS_AT_ONCE):
            target, weight, change = _noted(scratch, at)
            score, slope, curvature = _stored(state, first + at)
            score += change
            terms = duality.exact_terms(loss, target, score)
            dual = slope + curvature * change
            dual = where(abs(dual) > ROUNDING**0.5 * abs(slope), dual, 0.0)  # else they cancel
            dual, tangent = duality.dual_terms(loss, target, score, terms, dual)[0], 0.0 * weight
            if gradient.size:  # only a proof needs these
                dual *= where(dual > 0.0, factors[0], factors[1])
                dual, tangent = duality.dual_terms(loss, target, score, terms, dual)
            store(scratch, _SLOPES + at, weight * dual)
            cap = terms[0]
            if loss.excess:
                cap = duality.exact_terms(loss, target, filled(cap, loss.anchor))[0] + loss.excess
            losses += weight * where(terms[0] < cap, terms[0], cap)
            slopes += weight * terms[1]
            tangents += weight * tangent
            positives += weight * maximum(dual, 0.0)
            negatives -= weight * minimum(dual, 0.0)
        for at in range(count if gradient.size else 0):
            row, factor = row_number(examples, first + at), item(scratch, _SLOPES + at)
            if factor != 0.0:
                add_row(examples.rows, row, factor, gradient)
                add_row(examples.rows, row, abs(factor), magnitudes, False)
    return *unpacked(collapse_four(losses, slopes, tangents, positives)), collapse(negatives, 0.0)


@kernel
def hessian_product(examples: Examples, state: Floats, vector: Floats, product: Floats) -> float:
    """Add Σ h a (a · vector), for a = [row, 1], to the padded `product`; return its last entry."""
    rows, coef, intercept = examples.rows, vector[:-1], item(vector, vector.size - 1)
    curvatures, distance, total = state[state.size // 3 * 2 :], prefetch_distance(rows), 0.0
    for position in range(examples.start, examples.stop):
        if item(curvatures, position) != 0.0:
            row, ahead = row_number(examples, position), row_number(examples, position + distance)
            factor = target_and_weight(examples, row, 0.0)[1] * item(curvatures, position)
            factor *= dot(rows, row, ahead, coef, 0.0) + intercept
            add_row(rows, row, factor, product)
            total += factor
    return total
