"""Applying a fitted model to new rows."""

import math
from typing import Any, TypeAlias, cast

import numpy as np
import scipy.sparse as sp
from numpy import empty, ndarray
from scipy.special import expit

from fastsgd._data.features import Names, as_matrix, as_rows, require_finite
from fastsgd._data.sparse import as_sparse_rows, as_table, densified
from fastsgd._data.sums import score_rows
from fastsgd._data.views import FLOAT32, flat
from fastsgd._kernels.batch.softmax import fill_probabilities
from fastsgd._kernels.examples import examples_of
from fastsgd._kernels.losses import MODIFIED_HUBER, SOFTMAX
from fastsgd._kernels.rows import Rows, SparseRows, padded
from fastsgd._simd.jit import entry_point
from fastsgd._simd.types import AnyFloats, Floats
from fastsgd._threads import BLOCK_ENTRIES, CACHED_ENTRIES, blocks, map_threads
from fastsgd._warnings import ignoring_overflow

Coefs: TypeAlias = AnyFloats | sp.csr_matrix

# With more models, BLAS wins. So many entries for each column repay SciPy's copy of the weights.
_MOST_MODELS_FOR_KERNEL, _ENTRIES_A_COPY = 8, 4


def linear_scores(
    matrix: AnyFloats | Rows, coefs: Coefs, intercepts: AnyFloats, names: Names
) -> AnyFloats:
    """X · coefsᵀ + intercepts, 1-D for one model. NaN in X is looked for only if it shows."""
    n_models, is_single, is_finite = intercepts.size, intercepts.itemsize == 4, False
    entries = matrix.values.size if type(matrix) is SparseRows and n_models > 1 else 0
    if type(coefs) is not ndarray:
        table = as_table(as_sparse_rows(coefs, may_repeat=True))
        coefs = table.toarray() if math.prod(table.shape) <= CACHED_ENTRIES else table
    if type(coefs) is not ndarray:
        scores = densified(as_table(_as_rows(matrix)) @ coefs.T) + intercepts.astype(float)
    elif isinstance(matrix, ndarray):
        scores, is_finite = _blas_scores(matrix, coefs.reshape(n_models, -1), intercepts)
    elif entries and (coefs.flags.f_contiguous or entries > _ENTRIES_A_COPY * coefs.shape[1]):
        scores = np.add(product := as_table(matrix) @ coefs.T, intercepts, out=product)
    elif entries > CACHED_ENTRIES:
        parts = map_threads(lambda coef: _one_model(matrix, coef), [*coefs])
        scores = np.add(np.transpose([*parts]), intercepts, order="C")
    else:
        n_rows, biases = matrix.n_rows, flat(intercepts) if is_single else intercepts
        scores, coefs = empty(n_rows * n_models), coefs.ravel()
        if (matrix.values.size + 8 * n_rows) * n_models < BLOCK_ENTRIES:
            is_finite = score_rows(examples_of(matrix), coefs, biases, scores)
        else:
            is_finite = _in_blocks(matrix, coefs, biases, scores.reshape(n_rows, -1))
    if not is_finite:
        require_finite(_as_rows(matrix), names)
    if is_single and coefs.dtype == FLOAT32 == getattr(matrix, "values", cast(Any, matrix)).dtype:
        scores = scores.astype(FLOAT32, copy=False)
    return scores.ravel() if n_models == 1 else scores.reshape(-1, n_models)


def _as_rows(matrix: AnyFloats | Rows) -> Rows:
    return as_rows(matrix) if isinstance(matrix, ndarray) else matrix


def as_predictable(X: Any, n_models: int) -> AnyFloats | Rows:
    """Rows for the kernel, or an array where BLAS is quicker."""
    if type(X) is not ndarray or X.size * n_models >= CACHED_ENTRIES:
        X = as_matrix(X, may_repeat=True)
        if type(X) is SparseRows:
            return X
        suits_kernel = X.flags.c_contiguous and n_models <= _MOST_MODELS_FOR_KERNEL
        if X.size * n_models >= CACHED_ENTRIES and not (suits_kernel and X.shape[1] > 1):
            return X
    return as_rows(X)


@ignoring_overflow
def _blas_scores(X: AnyFloats, coefs: AnyFloats, intercepts: AnyFloats) -> tuple[Floats, bool]:
    scores, total = np.empty((len(X), len(coefs))), 0.0
    multiply = np.multiply if X.shape[1] == 1 else np.matmul
    # In blocks, so that scores are finished while in the cache, and float32 is widened piecemeal.
    row_entries = len(coefs) + X.shape[1] * (np.result_type(X, coefs) != X.dtype)
    for start, stop in blocks(len(X), row_entries, CACHED_ENTRIES):
        block = multiply(X[start:stop], coefs.T, out=scores[start:stop])
        block += intercepts
        total += block.sum()
    return scores.ravel(), math.isfinite(total)


def _one_model(rows: Rows, coef: AnyFloats) -> Floats:
    coef[:: 8 if rows.values.size * 8 > coef.size else coef.size].sum()  # brings it into the cache
    scores = empty(rows.n_rows)
    score_rows(examples_of(rows), coef.ravel(), np.zeros(1), scores)
    return scores


def _in_blocks(rows: Rows, coefs: AnyFloats, intercepts: AnyFloats, scores: Floats) -> bool:
    def fill(part: tuple[int, int]) -> bool:
        examples = examples_of(rows)._replace(start=part[0], stop=part[1])
        return score_rows(examples, coefs, intercepts, scores[slice(*part)].ravel())

    row_entries = (rows.values.size // rows.n_rows + 8) * intercepts.size
    return all([*map_threads(fill, blocks(rows.n_rows, row_entries))])


def probabilities(scores: AnyFloats, loss: int, is_multilabel: bool) -> AnyFloats:
    if loss == MODIFIED_HUBER or scores.ndim == 1 or is_multilabel:
        own = (scores.clip(-1, 1) + 1) / 2 if loss == MODIFIED_HUBER else expit(scores)
        if scores.ndim == 1 or is_multilabel:
            return own if is_multilabel else np.array((1 - own, own)).T
        own[np.einsum("ij->i", own) == 0] = 1.0
        return np.divide(own, np.einsum("ij->i", own)[:, None], out=own)
    out = empty(scores.size + 2 * padded(scores.shape[1]))
    arguments = loss == SOFTMAX, flat(scores), scores.shape[1], out
    entry_point(fill_probabilities, None, *arguments)(*arguments)
    return ndarray(scores.shape, float, out).astype(scores.dtype, copy=False)
