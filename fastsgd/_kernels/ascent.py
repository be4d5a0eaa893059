"""Coordinate ascent on the dual of a margin loss with an L2 penalty (Hsieh and others, 2008).

Each row has a pull of between zero and a bound, and the weights are the sum of pull · target · row.
"""

from fastsgd._kernels.batch import Selection, row_number
from fastsgd._kernels.examples import Examples, target_and_weight
from fastsgd._kernels.rows import add_row, dot, prefetch_distance, squared_norm
from fastsgd._simd.jit import kernel
from fastsgd._simd.loads import Floats, item, store


@kernel
def ascend(
    examples: Examples,
    selection: Selection,
    bound: float,
    intercept: float,
    intercept_rate: float,
    pulls: Floats,
    coef: Floats,
) -> tuple[float, float]:
    """Give each row in turn its best pull. `coef` is padded.

    Returns the duality gap, of each row as it was met, and the change in the sum of pull · target.
    """
    rows, gap, change = examples.rows, 0.0, 0.0
    distance = prefetch_distance(rows)
    for position in range(selection.start, selection.stop):
        row, ahead = row_number(selection, position), row_number(selection, position + distance)
        target, weight = target_and_weight(examples, row, 0.0)
        score = dot(rows, row, ahead, coef, 0.0) + intercept + intercept_rate * change
        lack, pull = 1.0 - target * score, item(pulls, row)
        own_gap = bound * weight * max(lack, 0.0) - pull * lack
        if own_gap != 0.0:
            best = pull + lack / (squared_norm(rows, row) + intercept_rate)
            best = min(max(best, 0.0), bound * weight)
            add_row(rows, row, (best - pull) * target, coef)
            store(pulls, row, best)
            gap, change = gap + own_gap, change + (best - pull) * target
    return gap, change
