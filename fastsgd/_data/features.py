"""X."""

import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, time, timedelta
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from fastsgd._data.sparse import as_sparse_rows
from fastsgd._data.views import FLOAT32, FLOAT64, FLOATS, cells_of, new_tuple, with_nan_for_nat
from fastsgd._kernels.rows import DenseRows, Rows, SparseRows
from fastsgd._simd.types import AnyFloats
from fastsgd._threads import BLOCK_ENTRIES, blocks
from fastsgd.exceptions import InvalidParameterError

Names = NDArray[np.object_] | None

SIZE_LIMIT = 2**31 - 1
_SMALL_ENTRIES = 2**15
_MOST_NAMED = 5


def is_dask(X: Any) -> bool:
    """An array or a frame."""
    return hasattr(type(X), "__dask_graph__")


def refuse_dask(X: Any) -> None:
    if is_dask(X):
        raise TypeError(
            "This call would gather the whole Dask collection. Use fit of SGDRegressor or "
            "SGDClassifier, or LinearRegression.fit_gd; or pass one computed block at a time."
        )


def column_labels(X: Any) -> list[object]:
    """Those of a frame, and otherwise none."""
    if hasattr(type(X), "collect_schema") and not hasattr(type(X), "shape"):
        message = "X is a lazy frame. Call collect() once, and take both X and y from the result."
        raise InvalidParameterError(message)
    labels = X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", [])
    return labels.tolist() if hasattr(labels, "tolist") else list(labels)


def feature_names(X: Any) -> Names:
    if not hasattr(type(X), "columns"):
        return None
    labels = column_labels(X)
    if set(map(type, labels)) == {str} and len({*labels}) == len(labels):
        return np.array(labels, dtype=object)
    recorder = BaseEstimator()  # scikit-learn words the complaint, if there is one
    validate_data(recorder, X, skip_check_array=True)
    return getattr(recorder, "feature_names_in_", None)


def as_rows(X: Any) -> Rows:
    """X for the kernels. It is not yet checked for NaN, which they find for free."""
    is_array = type(X) is ndarray and X.ndim == 2 and 0 < X.size <= SIZE_LIMIT
    if not (is_array and X.dtype in FLOATS and X.flags.carray):
        X = as_matrix(X)
        if type(X) is SparseRows:
            return X
        if X.size >= _SMALL_ENTRIES and not X.flags.c_contiguous:
            X = _in_row_order(X)
    n_rows, n_columns = X.shape
    return new_tuple(DenseRows, (X.ravel(), n_rows, n_columns))


def as_matrix(X: Any, may_repeat: bool = False) -> AnyFloats | SparseRows:
    """Sparse rows, or a 2-D float32 or float64 array in any order."""
    if type(X) is not ndarray or X.dtype not in FLOATS or not X.flags.aligned:
        refuse_dask(X)
        X = _frame_values(X) if hasattr(type(X), "columns") else X
        if type(X) is not ndarray and sp.issparse(X):
            check_shape(X.shape)
            return as_sparse_rows(X, may_repeat)
        X = _as_floats(X)
    if X.ndim != 2 or not 0 < X.size <= SIZE_LIMIT:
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
            message = f"Found array with 0 {unit} (shape={shape}) while a minimum of 1 is required."
            raise ValueError(message)
        if size > SIZE_LIMIT:
            raise ValueError(f"X has {size} {unit}, and the limit is {SIZE_LIMIT}.")


def _float_type(*dtypes: np.dtype[Any] | NDArray[Any]) -> np.dtype[np.floating]:
    return FLOAT32 if np.result_type(*dtypes).char == "f" else FLOAT64


def _frame_values(X: Any) -> Any:
    """An array or, for a pandas frame of sparse columns alone, a sparse matrix."""
    if hasattr(X, "iloc"):
        # Asking for the types takes longer than a small call. A view shows that they are all one.
        if 1 < len(X.columns) < _SMALL_ENTRIES / (len(X) + 1):
            cells = X.to_numpy()
            if cells.dtype in FLOATS and not cells.flags.writeable:
                return cells
        dtypes = {*X.dtypes.to_numpy()}
        if dtypes and all([isinstance(each, np.dtype) and each.kind in "fiub" for each in dtypes]):
            return X.to_numpy(_float_type(*dtypes))
        if dtypes and hasattr(X, "sparse"):
            return X.sparse.to_coo()
        labels, columns = X.columns, [column for _, column in X.items()]
    elif hasattr(X, "get_columns"):  # polars, whose Series take long to become arrays
        if len(dtypes := {*X.dtypes}) == 1 and dtypes.pop().is_float():
            return X.to_numpy()
        labels, columns = X.columns, [column.to_numpy() for column in X.get_columns()]
    else:
        labels = column_labels(X)
        columns = [X[label] for label in labels]
    check_shape(X.shape)
    return np.stack(own := _numeric(labels, map(cells_of, columns)), dtype=_float_type(*own)).T


def _numeric(labels: Iterable[object], columns: Iterable[NDArray[Any]]) -> list[NDArray[Any]]:
    """The columns as numbers. The error names those that are not."""
    numbers, text, dates = [], [], []
    for label, column in zip(labels, columns, strict=True):
        first = column[0] if column.dtype == object else None
        try:
            if column.dtype.kind in "mM" or isinstance(first, date | time | timedelta):
                dates.append(label)
            else:
                numbers.append(column if column.dtype.kind in "fiub" else _to_floats(column))
        except (ValueError, TypeError) as error:
            text.append(label)
            cause = error
    faults = []
    if text:
        faults += [f"{_listed(text)} ({cause}). Encode text with OneHotEncoder"]
    if dates:
        faults += [f"{_listed(dates)} (times). Turn them into numbers with a FunctionTransformer"]
    if faults:
        message = "; nor in ".join(faults)
        raise InvalidParameterError(f"X is not numeric in {message}, in a ColumnTransformer.")
    return numbers


def _as_floats(X: Any) -> AnyFloats:
    if isinstance(X, (str, os.PathLike, Iterator)):
        raise InvalidParameterError(
            f"X is a {type(X).__name__}, not a table. To learn from files or a stream, pass a Dask "
            "DataFrame to fit, or one chunk at a time to partial_fit."
        )
    is_masked = type(X) is not ndarray and np.ma.is_masked(X)
    cells = np.where(X.mask, np.nan, X.data) if is_masked else np.asarray(X)
    check_shape(cells.shape)
    if cells.dtype.kind not in "fiub":
        try:
            cells = with_nan_for_nat(_to_floats(cells))
        except (ValueError, TypeError):
            _numeric(range(cells.shape[1]), cells.T)
            raise
    matrix = cells.astype(_float_type(cells.dtype), copy=False)
    return matrix if matrix.flags.aligned else matrix.copy()


def _to_floats(cells: NDArray[Any]) -> AnyFloats:
    return check_array(cells, dtype=FLOAT64, ensure_all_finite=False, ensure_2d=False)


def _in_row_order(matrix: AnyFloats) -> AnyFloats:
    """In tiles that stay in the cache."""
    rows, width = np.empty(matrix.shape, matrix.dtype), matrix[0].size
    for start, stop in blocks(len(rows), width, max(_SMALL_ENTRIES, 64 * width)):
        rows[start:stop] = matrix[start:stop]
    return rows


def require_finite(rows: Rows, names: Names = None) -> None:
    is_bad, has_nan = np.zeros(rows.n_columns, bool), False
    for start in range(0, rows.values.size, BLOCK_ENTRIES):
        finite = np.isfinite(rows.values[start : start + BLOCK_ENTRIES])
        if not finite.all():
            entries = start + np.flatnonzero(~finite)
            at = rows.columns[entries] if isinstance(rows, SparseRows) else entries % rows.n_columns
            is_bad[at] = True
            has_nan |= bool(np.isnan(rows.values[entries]).any())
    if is_bad.any():
        columns = _listed((np.flatnonzero(is_bad) if names is None else names[is_bad]).tolist())
        found, marked = ("NaN", "") if has_nan else ("infinity", "make it NaN, and ")
        raise ValueError(
            f"Input X contains {found} in {columns}. To go on, {marked}fill it with SimpleImputer."
        )


def _listed(labels: Sequence[object]) -> str:
    rest = f" and {len(labels) - _MOST_NAMED} more" * (len(labels) > _MOST_NAMED)
    return f"column{'s' * (len(labels) > 1)} {', '.join(map(repr, labels[:_MOST_NAMED]))}{rest}"
