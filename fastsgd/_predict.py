"""Applying a fitted model to new rows, and scoring the result."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score, r2_score

from fastsgd._data.dataset import ALL_ROWS
from fastsgd._data.features import Names, as_rows, require_finite
from fastsgd._data.sparse import weights_at
from fastsgd._data.sums import score_rows
from fastsgd._data.targets import as_labels, as_targets, as_weights, require_finite_values
from fastsgd._data.views import FLOAT32, FLOAT64, FLOATS, flat
from fastsgd._kernels.losses import Loss
from fastsgd._kernels.rows import DenseRows, Rows, SparseRows
from fastsgd._simd.loads import AnyFloats
from fastsgd._threads import BLOCK_ENTRIES, blocks, map_threads
from fastsgd._warnings import ignoring_overflow

Coefs = AnyFloats | sp.csr_matrix

_CACHED_ENTRIES = 2**16
_MOST_MODELS_FOR_KERNEL = 8  # above this, BLAS's matrix product wins


def linear_scores(
    matrix: AnyFloats | SparseRows, coefs: Coefs, intercepts: AnyFloats, names: Names
) -> AnyFloats:
    """X · coefsᵀ + intercepts, 1-D for one model. NaN in X is looked for only if it shows."""
    (n_rows, n_columns), n_models, X = matrix.shape, intercepts.size, matrix
    if type(coefs) is not np.ndarray:
        require_finite(as_rows(X) if isinstance(X, np.ndarray) else X, names)
        matrix, coefs = weights_at(matrix, coefs)
    if coefs.dtype not in FLOATS or not coefs.flags.aligned:
        coefs = coefs.astype(FLOAT64)
    scores = np.empty(n_rows * n_models)
    if isinstance(matrix, SparseRows):
        is_finite = _kernel_scores(matrix, coefs, intercepts, scores)
    elif matrix.size * n_models < _CACHED_ENTRIES or (
        matrix.flags.c_contiguous and n_models <= _MOST_MODELS_FOR_KERNEL and n_columns > 1
    ):
        is_finite = _kernel_scores(
            DenseRows(matrix.ravel(), *matrix.shape), coefs, intercepts, scores
        )
    else:
        is_finite = _blas_scores(matrix, coefs, intercepts, scores.reshape(n_rows, n_models))
    if not is_finite:
        require_finite(as_rows(X) if isinstance(X, np.ndarray) else X, names)
    if intercepts.itemsize == 4 and coefs.dtype == matrix.dtype == FLOAT32:
        scores = scores.astype(FLOAT32)
    return scores if n_models == 1 else scores.reshape(n_rows, n_models)


@ignoring_overflow
def _blas_scores(X: AnyFloats, coefs: AnyFloats, intercepts: AnyFloats, scores: AnyFloats) -> bool:
    multiply, total = np.multiply if X.shape[1] == 1 else np.matmul, 0.0
    # In blocks, so that scores are finished while in the cache, and float32 is widened piecemeal.
    row_entries = len(coefs) + X.shape[1] * (np.result_type(X, coefs) != X.dtype)
    for start, stop in blocks(len(X), row_entries, _CACHED_ENTRIES):
        block = multiply(X[start:stop], coefs.T, out=scores[start:stop])
        block += intercepts
        total += block.sum()
    return math.isfinite(total)


def _kernel_scores(rows: Rows, coefs: AnyFloats, intercepts: AnyFloats, scores: AnyFloats) -> bool:
    coefs, intercepts, n_models = coefs.ravel(), flat(intercepts), intercepts.size
    work = (rows.values.size + 8 * rows.n_rows) * n_models
    if work < BLOCK_ENTRIES:
        return score_rows(rows, (ALL_ROWS, 0, rows.n_rows), coefs, intercepts, scores)

    def score_block(block: tuple[int, int]) -> bool:
        out = scores[block[0] * n_models : block[1] * n_models]
        return score_rows(rows, (ALL_ROWS, *block), coefs, intercepts, out)

    return all([*map_threads(score_block, blocks(rows.n_rows, work // rows.n_rows))])


def probabilities(scores: AnyFloats, loss: Loss) -> AnyFloats:
    """Each class's against the rest, scaled to add up to 1."""
    assert loss.probability
    shares = loss.probability(scores)
    if shares.ndim == 1:
        both = np.empty((shares.size, 2), shares.dtype)
        both[:, 0], both[:, 1] = 1 - shares, shares
        return both
    totals = np.add.reduce(shares, axis=1, keepdims=True)
    if np.count_nonzero(totals) < totals.size:
        shares[totals[:, 0] == 0], totals[totals == 0] = 1, shares.shape[1]
    return shares / totals


@ignoring_overflow
def r_squared(y: Any, predicted: NDArray[Any], sample_weight: Any) -> float:
    targets = as_targets(y, len(predicted), warns=False)
    if sample_weight is None and targets.shape == predicted.shape == (len(targets),):
        mean, spread, error = targets.mean(), 0.0, 0.0
        for start, stop in blocks(len(targets), 1, _CACHED_ENTRIES):
            deviations = targets[start:stop] - mean
            spread += np.einsum("i,i", deviations, deviations)
            np.subtract(targets[start:stop], predicted[start:stop], out=deviations)
            error += np.einsum("i,i", deviations, deviations)
        if spread > (1e-14 * mean) ** 2 * len(targets) and math.isfinite(error):
            return float(1 - error / spread)
    require_finite_values(targets, "y")
    weights = None if sample_weight is None else as_weights(sample_weight, len(predicted))
    return float(r2_score(targets, predicted, sample_weight=weights))


def accuracy(y: Any, predicted: NDArray[Any], sample_weight: Any) -> float:
    labels = as_labels(y, len(predicted))
    if sample_weight is None and labels.dtype.kind == predicted.dtype.kind != "O":
        return np.count_nonzero(labels == predicted) / labels.size
    return float(accuracy_score(labels, predicted, sample_weight=sample_weight))
