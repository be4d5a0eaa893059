"""Applying a fitted model to new rows, and scoring the result."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score, r2_score

from fastsgd._data.features import as_dense, as_rows, is_sparse, require_finite
from fastsgd._data.table import ALL_ROWS
from fastsgd._data.targets import as_labels, as_targets, as_weights
from fastsgd._data.views import read_only
from fastsgd._kernels.batch import Selection, predict_rows
from fastsgd._kernels.rows import Rows
from fastsgd._simd.loads import Floats
from fastsgd._threads import blocks, map_threads
from fastsgd._warnings import ignoring_overflow

_FEWEST_ENTRIES_FOR_KERNEL = 2**14  # below this, BLAS is as quick and needs no compiling
_CACHED_ENTRIES = 2**16
_MOST_MODELS_FOR_KERNEL = 8  # above this, BLAS's matrix product wins


def as_predictable(X: Any) -> Any:
    """Sparse rows, or a float array in any order."""
    return as_rows(X) if is_sparse(X) else as_dense(X)


@ignoring_overflow
def linear_scores(
    data: Any, coefs: NDArray[Any], intercepts: NDArray[Any], names: Any
) -> NDArray[Any]:
    """X · coefsᵀ + intercepts. NaN in X is looked for only if it shows in the result."""
    is_dense = isinstance(data, np.ndarray)
    dtype = np.result_type(
        data.dtype if is_dense else data.values.dtype, coefs.dtype, intercepts.dtype
    )
    if is_dense and (
        data.size < _FEWEST_ENTRIES_FOR_KERNEL
        or len(coefs) > _MOST_MODELS_FOR_KERNEL
        or data.shape[1] == 1
        or not data.flags.c_contiguous
    ):
        scores, is_finite = _numpy_scores(data, coefs, intercepts, dtype)
    else:
        scores, is_finite = _kernel_scores(as_rows(data) if is_dense else data, coefs, intercepts)
    if not is_finite:
        require_finite(as_rows(data) if is_dense else data, names)
    return scores.astype(dtype, copy=False)


def _numpy_scores(
    X: NDArray[Any], coefs: NDArray[Any], intercepts: NDArray[Any], dtype: Any
) -> tuple[NDArray[Any], bool]:
    scores, total = np.empty((len(X), len(coefs)), dtype), 0.0
    multiply = np.multiply if X.shape[1] == 1 else np.matmul
    # In blocks, so that scores are finished while in the cache, and float32 is widened piecemeal.
    row_entries = len(coefs) + X.shape[1] * (np.result_type(X, coefs) != X.dtype)
    for start, stop in blocks(len(X), row_entries, _CACHED_ENTRIES):
        block = multiply(X[start:stop], coefs.T, out=scores[start:stop])
        block += intercepts
        total += block.sum()
    return scores, math.isfinite(total)


def _kernel_scores(
    rows: Rows, coefs: NDArray[Any], intercepts: NDArray[Any]
) -> tuple[Floats, bool]:
    scores = np.empty((rows.n_rows, len(coefs)))
    coefs = read_only(coefs, np.float32 if coefs.dtype == np.float32 else np.float64)
    intercepts = np.array(intercepts, np.float64)

    def predict_block(block: tuple[int, int]) -> Any:
        return predict_rows(
            rows, Selection(ALL_ROWS, *block), coefs, intercepts, scores[slice(*block)]
        )

    row_work = (rows.values.size // rows.n_rows + 8) * len(coefs)
    return scores, sum(map_threads(predict_block, blocks(rows.n_rows, row_work))) == 0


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
    weights = None if sample_weight is None else as_weights(sample_weight, len(predicted))
    return float(r2_score(targets, predicted, sample_weight=weights))


def accuracy(y: Any, predicted: NDArray[Any], sample_weight: Any) -> float:
    labels = as_labels(y, len(predicted))
    if sample_weight is None and labels.dtype.kind == predicted.dtype.kind != "O":
        return np.count_nonzero(labels == predicted) / labels.size
    return float(accuracy_score(labels, predicted, sample_weight=sample_weight))
