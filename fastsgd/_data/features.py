"""X."""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from fastsgd._data.sparse import as_sparse_rows
from fastsgd._data.views import read_only, with_nan_for_nat
from fastsgd._kernels.layout import transpose
from fastsgd._kernels.rows import DenseRows, Rows, SparseRows
from fastsgd._threads import BLOCK_ENTRIES, blocks, map_threads

SIZE_LIMIT = 2**31 - 1
FLOATS = np.dtype(np.float64), np.dtype(np.float32)
LARGEST = {dtype: float(np.finfo(dtype).max) for dtype in FLOATS}


class Features(NamedTuple):
    rows: Rows
    names: NDArray[Any] | None


def is_dask(X: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(X, sys.modules["dask.array"].Array)


def is_sparse(X: Any) -> bool:
    """A SciPy sparse matrix, or a pandas frame of sparse columns alone."""
    if type(X) is np.ndarray:
        return False
    return sp.issparse(X) or (
        hasattr(X, "columns") and hasattr(getattr(X, "sparse", None), "to_coo")
    )


def refuse_dask(X: Any) -> None:
    if is_dask(X):
        raise TypeError(
            "This call would gather the whole Dask array. Use fit of SGDRegressor or "
            "SGDClassifier, or LinearRegression.fit_gd; or pass one computed block at a time."
        )


def as_features(X: Any) -> Features:
    """X for training. Arrays are not yet checked for NaN: the first epoch finds it for free."""
    refuse_dask(X)
    names = feature_names(X)
    rows = as_rows(X)
    if names is not None:
        require_finite(rows, names)
    return Features(rows, names)


def feature_names(X: Any) -> NDArray[Any] | None:
    if type(X) is np.ndarray or sp.issparse(X):
        return None
    recorder = BaseEstimator()
    validate_data(recorder, X, skip_check_array=True)
    return getattr(recorder, "feature_names_in_", None)


def as_rows(X: Any) -> Rows:
    if is_sparse(X):
        check_shape(X.shape)
        return as_sparse_rows(X if sp.issparse(X) else X.sparse.to_coo())
    matrix = as_dense(X)
    if not matrix.flags.c_contiguous:
        matrix = _in_row_order(matrix)
    return DenseRows(read_only(matrix, matrix.dtype).reshape(-1), *matrix.shape)


def as_dense(X: Any) -> NDArray[Any]:
    """A 2-D float32 or float64 array, in any order."""
    if type(X) is not np.ndarray or X.dtype not in FLOATS or not X.flags.aligned:
        X = _converted(X)
    check_shape(X.shape)
    return X


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array instead. Reshape your data: "
            "X.reshape(-1, 1) for one feature, X.reshape(1, -1) for one sample."
        )
    for size, unit in zip(shape, ("sample(s)", "feature(s)"), strict=True):
        if size == 0:
            raise ValueError(
                f"Found array with 0 {unit} (shape={shape}) while a minimum of 1 is required."
            )
        if size > SIZE_LIMIT:
            raise ValueError(f"X has {size} {unit}, and the limit is {SIZE_LIMIT}.")


def _converted(X: Any) -> NDArray[Any]:
    dtypes: Any = FLOATS
    if hasattr(X, "columns") and all(str(dtype).lower() == "float32" for dtype in X.dtypes):
        dtypes = np.float32
    if isinstance(X, np.ndarray):
        if X.ndim == 2:
            check_shape(X.shape)
        if X.dtype.newbyteorder("=") == np.float32:
            dtypes = np.float32
        X = np.where(X.mask, np.nan, X.data) if np.ma.is_masked(X) else np.asarray(X)  # type: ignore[attr-defined]
    try:
        matrix = _to_floats(X, dtypes)
    except (ValueError, TypeError) as error:
        column = _first_unreadable_column(X)
        if column is None:
            raise
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"Column {column!r} of X is not numeric: {error}") from error
    if getattr(getattr(X, "dtype", None), "kind", "O") in "mMO":
        matrix = with_nan_for_nat(matrix)
    return np.require(matrix, requirements="A")


def _to_floats(X: Any, dtypes: Any = FLOATS, ensure_2d: bool = True) -> NDArray[Any]:
    return check_array(
        X, dtype=dtypes, ensure_all_finite=False, ensure_2d=ensure_2d, input_name="X"
    )


def _first_unreadable_column(X: Any) -> Any:
    columns: Iterable[tuple[Any, NDArray[Any]]]
    if hasattr(X, "columns"):
        columns = ((name, np.asarray(X[name])) for name in X.columns)
    else:
        cells = X if isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
        columns = enumerate(cells.T) if cells.ndim == 2 else ()
    for name, column in columns:
        try:
            if column.dtype.kind not in "fiub":
                _to_floats(column.astype(object), np.float64, ensure_2d=False)
        except (ValueError, TypeError):
            return name
    return None


def _in_row_order(matrix: NDArray[Any]) -> NDArray[Any]:
    # Below this size NumPy's copy costs less than loading a kernel.
    if not matrix.flags.f_contiguous or matrix.size < 2**15:
        return np.ascontiguousarray(matrix)
    columns, rows = read_only(matrix.T, matrix.dtype), np.empty(matrix.shape, matrix.dtype)
    list(map_threads(lambda block: transpose(columns, rows, *block), blocks(*matrix.shape)))
    return rows


def require_finite(rows: Rows, names: Any = None) -> None:
    for start in range(0, rows.values.size, BLOCK_ENTRIES):
        finite = np.isfinite(rows.values[start : start + BLOCK_ENTRIES])
        if not finite.all():
            entry = start + int(finite.argmin())
            column = (
                int(rows.columns[entry]) if isinstance(rows, SparseRows) else entry % rows.n_columns
            )
            found = "NaN" if np.isnan(rows.values[entry]) else "infinity"
            raise ValueError(f"Input X contains {found} in column {column_label(column, names)}.")


def column_label(column: int, names: Any) -> str:
    return str(column) if names is None else repr(str(names[column]))
