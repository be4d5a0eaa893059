"""Least squares by orthogonal factorisation of centred, scaled columns."""

import numpy as np
import scipy.linalg

from fastsgd import _passes
from fastsgd._inputs.features import require_finite
from fastsgd._inputs.targets import Floats
from fastsgd._statistics import moments
from fastsgd._table import Table

_MOST_DENSE_ENTRIES = 2**27
# Exact dependence leaves singular values near 1e-16; NIST's Filip set has real ones near 1e-10.
_RANK_TOLERANCE = 1e-13


def least_squares(table: Table) -> Floats:
    """A theta for each target. Of many solutions, it is the shortest in scaled coordinates."""
    rows, n_columns = table.examples.rows, table.n_columns
    if table.is_sparse and min(table.n_rows, n_columns) * n_columns > _MOST_DENSE_ENTRIES:
        raise ValueError(
            f"A sparse X with {n_columns} columns is too wide to factorise. Use fit_gd or fit_sgd."
        )
    require_finite(rows)
    try:
        _, mean, variance = moments(table)
    except FloatingPointError:
        raise ValueError("X has values whose squares overflow. Scale it first.") from None
    factors = np.append(
        np.divide(1.0, np.sqrt(variance), out=np.zeros(n_columns), where=variance > 0), 1.0
    )
    targets = table.examples.targets.reshape(table.n_rows, -1)
    target_mean = targets.mean(axis=0)

    # The triangle of [A, y] holds both R and Qᵀy, and can be grown a block of rows at a time.
    triangle = np.empty((0, n_columns + 1 + table.n_targets))
    for part, block in _passes.dense_blocks(rows, table.selection, mean):
        stack = np.empty((len(triangle) + len(block), triangle.shape[1]), order="F")
        stack[: len(triangle)] = triangle
        np.multiply(block, factors, out=stack[len(triangle) :, : n_columns + 1])
        stack[len(triangle) :, n_columns + 1 :] = targets[part.start : part.stop] - target_mean
        triangle = scipy.linalg.qr(stack, overwrite_a=True, mode="raw", check_finite=False)[1][
            : n_columns + 1
        ]
    design, projected = np.hsplit(triangle, [n_columns + 1])
    thetas = scipy.linalg.lstsq(design, projected, cond=_RANK_TOLERANCE)[0].T * factors
    thetas[:, -1] += target_mean - thetas[:, :-1] @ mean
    return thetas
