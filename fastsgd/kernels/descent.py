"""Batch gradient descent on squared error, without X.

With A = [1, X], the gradient AᵀAθ - Aᵀy and the residual Aθ - y both follow v ← v - rate · M v,
where M is AᵀA for the one and AAᵀ for the other. θ follows from the sum of all the v.
"""

import math
from typing import Any

from fastsgd.kernels.jit import kernel
from fastsgd.kernels.memory import item, store
from fastsgd.kernels.rows import DenseRows, dot


@kernel
def relax(
    matrix: DenseRows, vectors: Any, is_residual: bool, rate: float, tolerance: float, changes: Any
) -> int:
    """Step until `changes`, of the summed squared error, is full, or one is small or not finite.

    `vectors` holds v, the running sum, and scratch space. Returns the number of steps taken.
    """
    vector, total, moves = vectors[0], vectors[1], vectors[2]
    for step in range(changes.size):
        for row in range(matrix.n_rows):
            store(moves, row, rate * dot(matrix, row, row, vector, 0.0))
        # The change is a product of small terms, never a difference of two large losses.
        change = 0.0
        for row in range(matrix.n_rows):
            old, move = item(vector, row), item(moves, row)
            change -= (move if is_residual else rate * old) * (2.0 * old - move)
            store(total, row, item(total, row) + old)
            store(vector, row, old - move)
        changes[step] = change
        if abs(change) < tolerance or not math.isfinite(change):
            return step + 1
    return changes.size
