"""An epoch of stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013), of many models.

With a dual variable u and a weight c for each row x, a model is -rate · Σ c u (x + shift). Each
step gives one row the u that are best for the dual objectives, with a model in each lane.
"""

from fastsgd._kernels.batch import products
from fastsgd._kernels.batch.softmax import softmax
from fastsgd._kernels.duality import RowLoss, proximal_slope, smoothed
from fastsgd._kernels.examples import Examples, prefetch_target, row_number, stored_targets
from fastsgd._kernels.losses import SOFTMAX, UNBOUNDED, logistic_terms
from fastsgd._kernels.rows import prefetch_distance, prefetch_range, prefetch_start
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import item, load, load_up_to, store
from fastsgd._simd.runs import collapse, column_run
from fastsgd._simd.types import AnyFloats, Floats, Real, RowNumbers
from fastsgd._simd.vectors import COLUMNS_AT_ONCE, maximum, where

# The lines of `lanes`: three fields of each model's role, the gap under which a row takes no step,
# the sum of the rows' gaps, and scratch space.
POSITIVE, POSITIVE_WEIGHT, NEGATIVE_WEIGHT, NEGLIGIBLE, GAP, _SCORE, _BEST, _GIVE, LINES = range(9)


@inline
def _best_dual(
    loss: RowLoss, target: Real, score: Real, dual: Real, leverage: Real
) -> tuple[Real, Real, Real]:
    """And about loss(z) - L(z, u), the row's share of the duality gap. `leverage` is how far the
    score moves for each unit of u. Under softmax `score` is a probability, and the third result
    says how easily this u gives way, so that all add up to zero."""
    if loss.is_piecewise:
        slope = smoothed(loss, target, score, 0.0)[1]
        gap = (slope - dual) * (score - target - 0.5 * loss.gamma * (slope + dual))
        gap -= loss.epsilon * (abs(slope) - abs(dual))
        return proximal_slope(loss, target, score, dual, leverage), gap, 0.0 * gap
    if loss.code == SOFTMAX:
        own = maximum(target, 0.0)
        slope, curvature = score - own, 0.5 * abs(score + dual + own) + 1e-300
    else:
        own, slope = -dual, logistic_terms(target, score)[1]
        curvature = 0.25 * abs(slope + dual) * (2.0 - abs(slope + dual)) + 1e-300
    share = 1.0 / (1.0 + leverage * curvature)
    best = dual + share * (slope - dual)
    return best, 0.5 * (slope - dual) * (slope - dual) / curvature, share * (best + own)


@kernel
def ascend(
    examples: Examples,
    order: RowNumbers,
    loss: RowLoss,
    has_classes: bool,
    rate: float,
    intercept_rate: float,
    units: Floats,
    lanes: Floats,
    line: AnyFloats,
    duals: AnyFloats,
    gaps: Floats,
    matrix: products.Matrix,
) -> None:
    """Visit these positions, and note each one's gap as it was met. `duals` have a
    line for each row, and a vector to spare."""
    rows, n_models, is_joint = examples.rows, matrix.intercepts.size, loss.code == SOFTMAX
    distance, zero, steps = prefetch_distance(rows), column_run(0.0), lanes[_SCORE]
    for visit in range(order.size):
        at, later = item(order, visit), item(order, min(visit + distance, order.size - 1))
        row, ahead = row_number(examples, at), row_number(examples, later)
        prefetch_target(examples, ahead, 0.0)
        prefetch_range(duals, later * n_models, (later + 1) * n_models)
        following = item(order, min(visit + 1, order.size - 1))
        products.prefetch_weights(rows, row_number(examples, following), matrix)
        prefetch_start(rows, order, visit + 2 * distance)
        factor = item(examples.weights, row) if examples.weights.size else 1.0
        if is_joint:
            factor *= item(lanes[POSITIVE_WEIGHT], int(stored_targets(examples, row, 0, 0.0)))
        if factor == 0.0:
            continue
        norm = products.read_row(rows, row, ahead, units, line) + intercept_rate
        products.row_scores(rows, row, line, matrix, lanes[_SCORE])
        if is_joint:
            softmax(lanes[_SCORE], n_models, lanes[_SCORE], 0.0)
        row_gap = excess = give = moves = zero
        for k in range(0, n_models, COLUMNS_AT_ONCE):
            target = stored_targets(examples, row, k, zero)
            weight = load(lanes[NEGATIVE_WEIGHT], k, zero)
            if has_classes:
                target = where(target != load(lanes[POSITIVE], k, zero), -1.0, 1.0)
            if not is_joint:
                weight = where(target < 0.0, weight, load(lanes[POSITIVE_WEIGHT], k, zero))
            weight, score = factor * weight, load(lanes[_SCORE], k, zero)
            dual = load_up_to(duals, at * n_models + k, n_models - k, zero)
            best, gap, easy = _best_dual(loss, target, score, dual, rate * norm * weight)
            gap = where(weight != 0.0, weight * gap, 0.0)
            own_class = is_joint * UNBOUNDED * maximum(target, 0.0)
            is_moved = gap + own_class > load(lanes[NEGLIGIBLE], k, zero)
            store(lanes[_BEST], k, where(is_moved, best - dual, 0.0))
            store(lanes[_GIVE], k, where(is_moved, easy, 0.0))
            store(lanes[GAP], k, load(lanes[GAP], k, zero) + gap)
            store(steps, k, -rate * weight)
            excess, give = excess + where(is_moved, best, dual), give + where(is_moved, easy, 0.0)
            row_gap, moves = row_gap + gap, moves + where(is_moved, 1.0, 0.0)
        store(gaps, at, collapse(row_gap, 0.0))
        if collapse(moves, 0.0) <= is_joint:
            continue
        pull = collapse(excess, 0.0) / collapse(give, 0.0) if is_joint else 0.0
        for k in range(0, n_models, COLUMNS_AT_ONCE):
            change = load(lanes[_BEST], k, zero) - min(pull, 1.0) * load(lanes[_GIVE], k, zero)
            store(duals, at * n_models + k, load(duals, at * n_models + k, zero) + change)
            store(steps, k, load(steps, k, zero) * change)
        products.add_steps(rows, row, line, steps, matrix)
        for k in range(n_models):
            matrix.intercepts[k] += intercept_rate * item(steps, k)
