"""Class probabilities, and the softmax loss, log Σ exp(z) - z_y, of scores z and the class y.

Its slopes are u = p - e_y for the probabilities p. Any other probabilities q give dual variables
u = q - e_y, with the tangent L(z, u) = u · z - Σ q log q.

Newton's method keeps a float32 `state`: for each row, the logarithmic means m of p and of the q
that its last step predicted. H = diag(m) - m mᵀ / Σ m is then a secant from q to p, and if they are
equal the Hessian.
"""

import math

from fastsgd._kernels.batch.matrices import Waiting, add_waiting_rows, sample_rows
from fastsgd._kernels.batch.products import Block, Matrix, add_block_steps, block_scores, read_block
from fastsgd._kernels.batch.scans import ROWS_AT_ONCE
from fastsgd._kernels.duality import logarithmic_mean
from fastsgd._kernels.examples import Examples, row_number, target_and_weight
from fastsgd._kernels.losses import logistic_terms
from fastsgd._kernels.rows import add_row, prefetch_row
from fastsgd._simd.elementary import exp, log
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import item, load, load_up_to, store
from fastsgd._simd.runs import collapse, column_run, highest, ramp
from fastsgd._simd.types import AnyFloats, Floats, Indices, Real
from fastsgd._simd.vectors import COLUMNS_AT_ONCE, filled, maximum, minimum, rolled, where, width

_FARTHEST = 200.0  # below the highest score; products of such probabilities are not subnormal
_LEAST_SINGLE = 1e-37

# Scratch space has tables about a block of rows, and then its `lines`. The first table holds the
# rows' weights, zeros, the rows' classes, and the classes' weights.
_NOTES, _SCORES, _EARLIER, _PROBABILITIES, _SLOPES, _FACTORS, TABLES = range(7)
_CLASSES, CLASS_WEIGHTS = 2 * ROWS_AT_ONCE, 3 * ROWS_AT_ONCE
Scratch = tuple[Floats, Floats]


@inline
def softmax(scores: Floats, n_classes: int, out: Floats, lanes: Real) -> Real:
    """Fill `out`, which may be `scores`, with probabilities, and return log Σ exp(z). They are one
    row's padded line or, if `lanes` is a vector, tables with a row in each lane."""
    run, stride = column_run(lanes), ROWS_AT_ONCE if width(lanes) > 1 else 1
    total = filled(run, lanes)
    tops = total - math.inf
    for k in rolled(0, n_classes, width(run)):
        tops = where(ramp(run) < n_classes - k, maximum(load(scores, k * stride, tops), tops), tops)
    top = highest(tops, lanes)
    for k in rolled(0, n_classes, width(run)):
        odds = exp(maximum(load(scores, k * stride, total) - top, -_FARTHEST))
        store(out, k * stride, where(ramp(run) < n_classes - k, odds, 0.0))
        total += load(out, k * stride, total)
    for k in rolled(0, n_classes, width(run)):
        store(out, k * stride, load(out, k * stride, total) * (1.0 / collapse(total, lanes)))
    return top + log(collapse(total, lanes))


@inline
def _read(examples: Examples, first: int, scratch: Scratch) -> Block:
    """Note the weights and classes of a block."""
    notes = scratch[0][_NOTES]
    for at in range(ROWS_AT_ONCE):
        target, weight = target_and_weight(examples, row_number(examples, first + at), 0.0)
        weight *= item(notes, CLASS_WEIGHTS + int(target)) * (first + at < examples.stop)
        notes[at], notes[_CLASSES + at] = weight, target
        if examples.row_numbers.size:
            prefetch_row(examples.rows, row_number(examples, first + at))
    return Block(examples, first, notes, scratch[1])


@inline
def _predict(tables: Floats, at: int, state: AnyFloats, end: int) -> None:
    """Slopes = probabilities + H · (scores - earlier scores), for a vector of rows."""
    scores, earlier = tables[_SCORES][at:], tables[_EARLIER][at:]
    zero = total = mean = column_run(0.0)
    for k in rolled(0, end, ROWS_AT_ONCE):
        total += load(state, k, zero)
        mean += load(state, k, zero) * (load(scores, k, zero) - load(earlier, k, zero))
    mean /= total + 1e-300
    for k in rolled(0, end, ROWS_AT_ONCE):
        change = load(state, k, zero) * (load(scores, k, zero) - load(earlier, k, zero) - mean)
        store(tables[_SLOPES], at + k, load(tables[_PROBABILITIES], at + k, zero) + change)


@inline
def _slopes(
    tables: Floats, at: int, state: AnyFloats, n_classes: int, kind: tuple[bool, ...]
) -> tuple[Real, Real]:
    """Leave c u in the table of slopes, for a vector of rows. Returns their losses and L."""
    scores, probabilities = tables[_SCORES][at:], tables[_PROBABILITIES][at:]
    slopes, factors, end = tables[_SLOPES][at:], tables[_FACTORS][at:], n_classes * ROWS_AT_ONCE
    zero = normaliser = others = own_score = tangent = column_run(0.0)
    own = ROWS_AT_ONCE * load(tables[_NOTES], _CLASSES + at, zero)
    has_earlier, is_product, is_dual, has_sums = kind
    if has_earlier:
        softmax(tables[_EARLIER][at:], n_classes, probabilities, zero)
    if has_earlier or is_product:
        _predict(tables, at, state, end)
    if has_sums:
        normaliser = softmax(scores, n_classes, probabilities, zero)
    for k in rolled(0, end, ROWS_AT_ONCE):
        u, p = load(slopes, k, zero), load(probabilities, k, zero)
        if state.size and not (is_product or is_dual):
            mean = logarithmic_mean(p, minimum(u, 1.0) - p) if has_earlier else p
            store(state, k, where(mean > _LEAST_SINGLE, mean, 0.0))
        u = maximum(u, 0.0) if is_dual else u if is_product else p
        store(slopes, k, where(own != k, u, 0.0))
        others += load(slopes, k, zero)
        own_score += where(own != k, 0.0, load(scores, k, zero))
    if is_dual:
        scale, others = 1.0 / maximum(others, 1.0), zero
        for k in rolled(0, end, ROWS_AT_ONCE):
            q = scale * load(factors, k, zero) * load(slopes, k, zero)
            store(slopes, k, q)
            tangent += q * (load(scores, k, zero) - own_score - log(q + 1e-300)) if has_sums else q
            others += q
        tangent -= (1.0 - others) * log(maximum(1.0 - others, 1e-300))
    weight = load(tables[_NOTES], at, zero)
    for k in rolled(0, end, ROWS_AT_ONCE):
        store(slopes, k, weight * where(own != k, load(slopes, k, zero), -others))
    return normaliser - own_score, tangent


@kernel
def softmax_sums(
    examples: Examples,
    state: AnyFloats,
    scratch: Scratch,
    models: tuple[Matrix, Matrix, Floats],
    cap: float,
    duals: AnyFloats,
    factors: Floats,
    outputs: tuple[Matrix, Floats, Floats],
) -> tuple[float, float]:
    """Sum c u x into a gradient, for rows x of weight c. Returns the sums of the loss, up to each
    row's `cap`, and of L.

    The `models` are a theta, perhaps an earlier one, and the shift that gives a dense row its 1.
    u is the slope at theta, to which a `state` moves from any earlier one. Without flows, u is H
    times the scores instead. Given `factors`, u is the slope that the state predicts, or else the
    row's `duals`, made feasible and times the factors.

    The flows have a line for each class, with the sum of its rows' c u. `factors` have that shape.
    With them and no gradient, only the flows are summed.
    """
    (theta, earlier, unit), (gradient, flows, magnitudes) = models, outputs
    rows, n_classes, tables = examples.rows, theta.intercepts.size, scratch[0]
    notes, slopes, is_product = tables[_NOTES], tables[_SLOPES], flows.size == 0
    has_sums = not is_product and (factors.size == 0 or gradient.intercepts.size > 0)
    kind = earlier.weights.size > 0, is_product, factors.size > 0, has_sums
    losses = tangents = column_run(0.0)
    for first in range(examples.start, examples.stop, ROWS_AT_ONCE):
        block, count = _read(examples, first, scratch), min(ROWS_AT_ONCE, examples.stop - first)
        if theta.weights.size:
            read_block(rows, block, unit)
            block_scores(rows, block, theta, tables[_SCORES])
        if earlier.weights.size:
            block_scores(rows, block, earlier, tables[_EARLIER])
        for at in range(count if factors.size else 0):
            own = int(notes[_CLASSES + at]) * n_classes
            for k in rolled(0, n_classes, 1):
                store(tables[_FACTORS], k * ROWS_AT_ONCE + at, item(factors, own + k))
                if duals.size:
                    store(slopes, k * ROWS_AT_ONCE + at, item(duals, (first + at) * n_classes + k))
        for at in rolled(0, ROWS_AT_ONCE, COLUMNS_AT_ONCE):
            means = state[first * n_classes + at :]
            loss, tangent = _slopes(tables, at, means, n_classes, kind)
            losses += load(notes, at, loss) * minimum(loss, cap)
            tangents += load(notes, at, loss) * tangent
        if gradient.intercepts.size:
            add_block_steps(rows, block, slopes, gradient, 1)
        for at in range(0 if is_product else count):
            own = int(notes[_CLASSES + at])
            for k in rolled(0, n_classes, 1):
                entry = own * n_classes + k
                store(flows, entry, item(flows, entry) + item(slopes, k * ROWS_AT_ONCE + at))
            if factors.size and gradient.intercepts.size:
                size = -item(slopes, own * ROWS_AT_ONCE + at)
                add_row(rows, row_number(examples, first + at), size, magnitudes, False)
    return collapse(losses, 0.0), collapse(tangents, 0.0)


@kernel
def softmax_curvatures(
    examples: Examples,
    state: AnyFloats,
    scratch: Scratch,
    shift: Floats,
    pairs: Indices,
    limits: Floats,
    sums: Waiting,
    moments: tuple[Matrix, Matrix],
) -> None:
    """For each of the `pairs` of classes j and k, sample Σ c |H_jk| a aᵀ for a = [row, 0] + shift.
    The `moments` sum c H_kk a and c H_kk a²; for these a sparse row is not shifted."""
    rows, tables, (waiting, hessians) = examples.rows, scratch[0], sums
    end, zero = moments[0].intercepts.size * ROWS_AT_ONCE, column_run(0.0)
    scaled, own, shares = tables[_SCORES], tables[_SLOPES], tables[_FACTORS]
    for first in range(examples.start, examples.stop, ROWS_AT_ONCE):
        block, m = _read(examples, first, scratch), state[first * end // ROWS_AT_ONCE :]
        for at in rolled(0, ROWS_AT_ONCE, COLUMNS_AT_ONCE):
            total = zero
            for k in rolled(at, end, ROWS_AT_ONCE):
                total += load(m, k, zero)
            for k in rolled(at, end, ROWS_AT_ONCE):
                store(scaled, k, load(block.weights, at, zero) / total * load(m, k, zero))
                store(own, k, load(scaled, k, zero) * (total - load(m, k, zero)))
        for pair in range(len(pairs)):
            j, k = pairs[pair, 0] * ROWS_AT_ONCE, pairs[pair, 1] * ROWS_AT_ONCE
            for at in rolled(0, ROWS_AT_ONCE, COLUMNS_AT_ONCE):
                store(shares, at, load(scaled, j + at, zero) * load(m, k + at, zero))
            line, outputs = own[k:] if j == k else shares, (waiting[pair], hessians[pair])
            sample_rows(examples, first, line, limits[pair], shift, outputs)
        read_block(rows, block, shift)
        add_block_steps(rows, block, own, moments[0], 1)
        add_block_steps(rows, block, own, moments[1], 2)
    for pair in range(len(pairs)):
        add_waiting_rows(waiting[pair], rows.n_columns + 1, hessians[pair])


@kernel
def fill_probabilities(is_joint: bool, scores: Floats, n_classes: int, out: Floats) -> None:
    """Unless they are joint, each class's against the rest, scaled to add up to 1. `out` has a
    vector and a padded line to spare."""
    logs = out[scores.size + COLUMNS_AT_ONCE :]
    for first in range(0, scores.size, n_classes):
        for k in rolled(0, n_classes, COLUMNS_AT_ONCE):
            z = load_up_to(scores, first + k, n_classes - k, column_run(0.0))
            store(logs, k, z if is_joint else -logistic_terms(filled(z, 1.0), z)[0])
        softmax(logs, n_classes, out[first:], 0.0)
