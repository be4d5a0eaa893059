"""Least squares by orthogonal factorisation of centred, scaled columns."""

import numpy as np

from fastsgd._data import sums
from fastsgd._data.dataset import Dataset
from fastsgd._data.features import require_finite
from fastsgd._simd.types import Floats

_MOST_DENSE_ENTRIES = 2**27
# Exact dependence leaves singular values near 1e-16; NIST's Filip set has real ones near 1e-10.
_RANK_TOLERANCE = 1e-13
# Large residuals cost digits as the condition number squared. Between these, one correction
# regains them; beyond, the correction itself is no longer accurate.
_REFINED_CONDITIONS = 1e2, 1e6


def least_squares(data: Dataset) -> Floats:
    """A theta for each target. Of many solutions, it is the shortest in scaled coordinates."""
    rows, n_columns = data.examples.rows, data.n_columns
    if data.is_sparse and min(data.n_rows, n_columns) * n_columns > _MOST_DENSE_ENTRIES:
        raise ValueError(
            f"A sparse X with {n_columns} columns is too wide to factorise. Use fit_gd or fit_sgd."
        )
    require_finite(rows)
    mean, factors = _centre_and_scale(data)
    targets = data.examples.targets.reshape(data.n_rows, -1)
    target_mean = targets.mean(axis=0)

    # The triangle of [A, y] holds both R and Qᵀy, and can be grown a block of rows at a time.
    triangle = np.empty((0, n_columns + 1 + data.n_targets))
    for part, block in sums.dense_blocks(data.examples, mean):
        stack = np.empty((len(triangle) + len(block), triangle.shape[1]), order="F")
        stack[: len(triangle)] = triangle
        np.multiply(block, factors, out=stack[len(triangle) :, : n_columns + 1])
        stack[len(triangle) :, n_columns + 1 :] = targets[part.start : part.stop] - target_mean
        triangle = np.asarray(np.linalg.qr(stack, mode="r"))[: n_columns + 1]
    design, projected = np.hsplit(triangle, [n_columns + 1])
    left, values, right = np.linalg.svd(design, full_matrices=False)
    rank = np.count_nonzero(values > _RANK_TOLERANCE * values[0])
    to_theta = right[:rank] / values[:rank, None] * factors
    thetas = projected.T @ left[:, :rank] @ to_theta
    thetas[:, -1] += target_mean
    if _REFINED_CONDITIONS[0] < values[0] / values[rank - 1] < _REFINED_CONDITIONS[1]:
        thetas += _residual_products(data, mean, thetas) @ to_theta.T @ to_theta
    thetas[:, -1] -= thetas[:, :-1] @ mean
    return thetas


def _centre_and_scale(data: Dataset) -> tuple[Floats, Floats]:
    """Column means, and factors for [X - mean, 1] from the ranges, as squares could overflow."""
    blocks = (a[:, :-1] for _, a in sums.dense_blocks(data.examples, np.zeros(data.n_columns)))
    totals, lowest, highest = np.stack([(a.sum(0), a.min(0), a.max(0)) for a in blocks], axis=1)
    mean, ranges = (totals / data.n_rows).sum(0), highest.max(0) - lowest.min(0)
    # A column that varies only by rounding is constant, and is left out.
    factors = np.divide(1.0, ranges, out=np.zeros_like(mean), where=ranges > 1e-15 * np.abs(mean))
    if not np.isfinite([mean, ranges, factors]).all():
        raise ValueError("X has values at the very limits of float64. Scale it first.")
    return mean, np.append(factors, 1.0)


def _residual_products(data: Dataset, mean: Floats, thetas: Floats) -> Floats:
    """(y - Aθ)ᵀA for the centred A, in extended precision where the platform has it."""
    targets = data.examples.targets.reshape(data.n_rows, -1)
    products = np.zeros(thetas.shape, np.longdouble)
    for part, block in sums.dense_blocks(data.examples, 0 * mean):
        centred = block.astype(np.longdouble) - np.append(mean, 0.0)
        products += (targets[part.start : part.stop] - centred @ thetas.T).T @ centred
    return products.astype(np.float64)
