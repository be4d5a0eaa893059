"""Class probabilities, and the softmax loss, log Σ exp(z) - z_y, of scores z and the class y.

Its slopes are u = p - e_y for the probabilities p. Any other probabilities q give dual variables
u = q - e_y, with the tangent L(z, u) = u · z - Σ q log q.
"""

import math

from fastsgd._kernels.batch import products
from fastsgd._kernels.batch.matrices import add_waiting_rows, sample_row
from fastsgd._kernels.batch.products import Matrix
from fastsgd._kernels.batch.scans import Selection, row_number
from fastsgd._kernels.examples import Examples, target_and_weight
from fastsgd._kernels.losses import logistic_terms
from fastsgd._kernels.rows import add_magnitudes, padded, prefetch_distance
from fastsgd._simd.elementary import exp, log
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import item, load, load_up_to, store
from fastsgd._simd.runs import collapse, column_run, highest, ramp
from fastsgd._simd.types import AnyFloats, Floats, Indices
from fastsgd._simd.vectors import COLUMNS_AT_ONCE, filled, maximum, where

_FARTHEST = 200.0  # below the highest score; products of such probabilities are not subnormal


@inline
def _top(scores: Floats, n_classes: int) -> float:
    tops = column_run(0.0) - math.inf
    for k in range(0, n_classes, COLUMNS_AT_ONCE):
        z = load(scores, k, tops)
        tops = where(ramp(z) < n_classes - k, maximum(z, tops), tops)
    return highest(tops, 0.0)


@inline
def softmax(scores: Floats, n_classes: int, out: Floats) -> float:
    """Fill the padded `out`, which may be `scores`, with probabilities. Returns log Σ exp(z)."""
    total, lanes, top = column_run(0.0), ramp(column_run(0.0)), _top(scores, n_classes)
    for k in range(0, n_classes, COLUMNS_AT_ONCE):
        odds = exp(maximum(load(scores, k, total) - top, -_FARTHEST))
        store(out, k, where(lanes < n_classes - k, odds, 0.0))
        total += load(out, k, total)
    for k in range(0, n_classes, COLUMNS_AT_ONCE):
        store(out, k, load(out, k, total) * (1.0 / collapse(total, 0.0)))
    return top + log(collapse(total, 0.0))


@inline
def _tangent(scores: Floats, own: int, duals: Floats, n_classes: int) -> float:
    """L(z, u). The row's own class holds zero in `duals`."""
    total = others = column_run(0.0)
    for k in range(0, n_classes, COLUMNS_AT_ONCE):
        q = load(duals, k, total)
        total += q * (load(scores, k, q) - item(scores, own) - log(q + 1e-300))
        others += q
    rest = max(1.0 - collapse(others, 0.0), 1e-300)
    return collapse(total, 0.0) - rest * log(rest)


@inline
def _read(
    examples: Examples, selection: Selection, position: int, theta: Matrix, scratch: Floats
) -> tuple[int, int, float, float]:
    """The row's number, class, weight and log Σ exp(z). Without weights, X is not read."""
    rows, (line, scores, probabilities, _, _) = examples.rows, _lines(scratch, theta)
    row = row_number(selection, position)
    target, weight = target_and_weight(examples, row, 0.0)
    weight *= item(scratch, int(target))
    if weight == 0.0 or not theta.weights.size:
        return row, int(target), weight, 0.0
    ahead = row_number(selection, position + prefetch_distance(rows))
    products.read_row(rows, row, ahead, scratch[:0], scratch[:0], line)
    products.prefetch_weights(rows, row_number(selection, position + 1), theta)
    products.row_scores(rows, row, line, theta, scores)
    return row, int(target), weight, softmax(scores, theta.intercepts.size, probabilities)


@inline
def _lines(scratch: Floats, theta: Matrix) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """`scratch` has five padded lines, the first with the class weights, and then a row."""
    side = padded(theta.intercepts.size)
    scores, probabilities = scratch[side : 2 * side], scratch[2 * side :]
    return scratch[5 * side :], scores, probabilities, scratch[3 * side :], scratch[4 * side :]


@kernel
def softmax_sums(
    examples: Examples,
    selection: Selection,
    scratch: Floats,
    theta: Matrix,
    cap: float,
    step: Matrix,
    duals: AnyFloats,
    factors: Floats,
    gradient: Matrix,
    flows: Floats,
    magnitudes: Floats,
) -> tuple[float, float]:
    """Sum c u x into `gradient`, for rows x of weight c. Returns the sums of the loss, up to each
    row's `cap`, and of L.

    u is the slope at `theta` or, given a `step`, its change along that. Given `factors` as well,
    it is the slope that this predicts, or else the row's `duals`, made feasible and times the
    factors; the loss is then that after the step.

    `flows` has a padded line for each class, with the sum of its rows' c u for the other classes.
    `factors` have the same shape.
    """
    rows, n_classes, losses, tangents = examples.rows, theta.intercepts.size, 0.0, 0.0
    line, scores, probabilities, changes, slopes = _lines(scratch, theta)
    for position in range(selection.start, selection.stop):
        row, own, weight, normaliser = _read(examples, selection, position, theta, scratch)
        if weight == 0.0:
            continue
        products.prefetch_weights(rows, row, gradient)
        if step.weights.size:
            products.row_scores(rows, row, line, step, changes)
        others = misses = mean = column_run(0.0)
        for k in range(0, n_classes * (step.weights.size > 0), COLUMNS_AT_ONCE):
            mean += load(probabilities, k, mean) * load(changes, k, mean)
        for k in range(0, n_classes, COLUMNS_AT_ONCE):
            u = load(probabilities, k, others)
            if step.weights.size:
                u *= load(changes, k, u) - collapse(mean, 0.0)
            if duals.size:
                u = maximum(load_up_to(duals, position * n_classes + k, n_classes - k, u), 0.0)
            elif factors.size:
                u = maximum(u + load(probabilities, k, u), 0.0)
                store(scores, k, load(scores, k, u) + load(changes, k, u))
            store(slopes, k, where(ramp(u) != own - k, u, 0.0))
            others += load(slopes, k, u)
        if factors.size:
            scale = 1.0 / max(collapse(others, 0.0), 1.0)
            for k in range(0, n_classes, COLUMNS_AT_ONCE):
                factor = scale * load(factors, own * scores.size + k, others)
                store(slopes, k, factor * load(slopes, k, others))
            if theta.weights.size:
                tangents += weight * _tangent(scores, own, slopes, n_classes)
            if step.weights.size:
                normaliser = softmax(scores, n_classes, probabilities)
        for k in range(0, n_classes, COLUMNS_AT_ONCE):
            u, at = weight * load(slopes, k, others), own * scores.size + k
            store(flows, at, load(flows, at, u) + u)
            store(slopes, k, u)
            misses += u
        store(slopes, own, -collapse(misses, 0.0))
        losses += weight * min(normaliser - item(scores, own), cap)
        if gradient.intercepts.size:
            products.add_steps(rows, row, line, slopes, gradient, 1.0, 1)
            if factors.size:
                add_magnitudes(rows, row, collapse(misses, 0.0), magnitudes)
    return losses, tangents


@kernel
def softmax_curvatures(
    examples: Examples,
    selection: Selection,
    scratch: Floats,
    theta: Matrix,
    shift: Floats,
    pairs: Indices,
    limits: Floats,
    waiting: Floats,
    hessians: Floats,
    moments: tuple[Matrix, Matrix],
) -> None:
    """For each of the `pairs` of classes j and k, sample Σ c p_j p_k a aᵀ, or for a class with
    itself Σ h a aᵀ, where h = c p (1 - p) and a = [row, 0] + shift. The `moments` sum h a and h a²;
    for these a sparse row is not shifted."""
    rows, n_classes = examples.rows, theta.intercepts.size
    line, _, probabilities, _, own = _lines(scratch, theta)
    for position in range(selection.start, selection.stop):
        row, _, weight, _ = _read(examples, selection, position, theta, scratch)
        if weight == 0.0:
            continue
        for k in range(0, n_classes, COLUMNS_AT_ONCE):
            p = load(probabilities, k, column_run(0.0))
            store(own, k, weight * p * (1.0 - p))
        for pair in range(len(pairs)):
            j, k = pairs[pair, 0], pairs[pair, 1]
            share = own[k] if j == k else weight * probabilities[j] * probabilities[k]
            sample_row(rows, row, share, limits[pair], shift, waiting[pair], hessians[pair])
        products.read_row(rows, row, row, shift, shift[:0], line)
        products.add_steps(rows, row, line, own, moments[0], 1.0, 1)
        products.add_steps(rows, row, line, own, moments[1], 1.0, 2)
    for pair in range(len(pairs)):
        add_waiting_rows(waiting[pair], rows.n_columns + 1, hessians[pair])


@kernel
def fill_probabilities(is_joint: bool, scores: Floats, n_classes: int, out: Floats) -> None:
    """Unless they are joint, each class's against the rest, scaled to add up to 1. `out` has a
    vector and a padded line to spare."""
    logs = out[scores.size + COLUMNS_AT_ONCE :]
    for first in range(0, scores.size, n_classes):
        for k in range(0, n_classes, COLUMNS_AT_ONCE):
            z = load_up_to(scores, first + k, n_classes - k, column_run(0.0))
            store(logs, k, z if is_joint else -logistic_terms(filled(z, 1.0), z)[0])
        softmax(logs, n_classes, out[first:])
