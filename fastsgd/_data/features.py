"""X."""

import os
import struct
from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from numpy.typing import DTypeLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from fastsgd._data.sparse import as_sparse_rows
from fastsgd._data.views import FLOAT32, FLOAT64, FLOATS, new_tuple, read_only, with_nan_for_nat
from fastsgd._kernels.layout import transpose
from fastsgd._kernels.rows import DenseRows, Rows, SparseRows
from fastsgd._simd.loads import AnyFloats
from fastsgd._threads import BLOCK_ENTRIES, blocks, map_threads
from fastsgd.exceptions import InvalidParameterError

Names = NDArray[np.object_] | None
DTypes = DTypeLike | tuple[DTypeLike, ...]

SIZE_LIMIT = 2**31 - 1
_SMALL_ENTRIES = 2**15  # below this, scikit-learn's checks cost more than any conversion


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
    labels = X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", [])
    return labels.tolist() if hasattr(labels, "tolist") else list(labels)


def feature_names(X: Any) -> Names:
    if not hasattr(X, "columns"):
        return None
    if (
        (labels := column_labels(X))
        and set(map(type, labels)) == {str}
        and len({*labels}) == len(labels)
    ):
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
        matrix = _plain_numbers(X)
        if matrix is None and (sp.issparse(X) or _is_sparse_frame(X)):
            check_shape(X.shape)
            return as_sparse_rows(X if sp.issparse(X) else X.sparse.to_coo(), may_repeat)
        X = _converted(X) if matrix is None else matrix
    if X.ndim != 2 or not 0 < X.size <= SIZE_LIMIT:
        check_shape(X.shape)
    return X


def _is_sparse_frame(X: Any) -> bool:
    """A pandas frame of sparse columns alone. Looking at the first is ten times quicker."""
    if not (hasattr(type(X), "sparse") and X.ndim == 2 and len(X.columns)):
        return False
    first = getattr(X[X.columns[0]], "dtype", None)
    return not isinstance(first, np.dtype) and hasattr(X, "sparse")


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) == 2 and 0 < shape[0] <= SIZE_LIMIT and 0 < shape[1] <= SIZE_LIMIT:
        return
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


def _plain_numbers(X: Any) -> AnyFloats | None:
    """The values of a list, an array or a small frame, if they are evidently numbers."""
    try:
        if type(X) is list and X and type(X[0]) in (list, tuple):  # three times quicker than NumPy
            packed = bytearray().join(starmap(struct.Struct(f"{len(X[0])}d").pack, X))
            return np.ndarray((len(X), len(X[0])), FLOAT64, packed)
        if is_frame := hasattr(X, "to_numpy"):
            if len(shape := X.shape) != 2 or shape[0] * shape[1] > _SMALL_ENTRIES:
                return None
            cells = X.to_numpy()
            # Sparse columns cannot give the read-only view that a frame of one type does.
            if (cells.flags.writeable or shape[1] == 1) and _is_sparse_frame(X):
                return None
        elif type(X) is list or type(X) is ndarray:
            cells = np.asarray(X)
        else:
            return None
        kind = cells.dtype.kind
        if cells.ndim == 2 and (kind in "fiub" or (kind == "O" and is_frame and _is_mixed(cells))):
            check_shape(cells.shape)
            is_single = kind == "f" and cells.itemsize == 4
            matrix = cells.astype(FLOAT32 if is_single else FLOAT64, copy=False)
            return matrix if matrix.flags.aligned else matrix.copy()
    except (ValueError, TypeError, struct.error):
        pass
    return None


def _is_mixed(cells: NDArray[np.object_]) -> bool:
    """Whether they are objects only because some columns are boolean, as dummies are."""
    return cells.size > 0 and bool in map(type, cells[0])


def _converted(X: Any) -> AnyFloats:
    refuse_dask(X)
    if isinstance(X, (str, os.PathLike, Iterator)):
        raise InvalidParameterError(
            f"X is a {type(X).__name__}, not a table. To learn from files or a stream, pass a Dask "
            "DataFrame to fit, or one chunk at a time to partial_fit."
        )
    dtypes: DTypes = FLOATS
    own = getattr(X, "dtypes", [None]) if hasattr(X, "columns") else [getattr(X, "dtype", None)]
    kinds = {str(kind).lower() for kind in own}
    if kinds == {"float32"}:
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
    if not all(kind.startswith(("float", "int", "uint", "bool")) for kind in kinds):
        matrix = with_nan_for_nat(matrix)
    return np.require(matrix, requirements="A")


def _to_floats(X: Any, dtypes: DTypes = FLOATS, ensure_2d: bool = True) -> AnyFloats:
    return check_array(
        X, dtype=dtypes, ensure_all_finite=False, ensure_2d=ensure_2d, input_name="X"
    )


def _first_unreadable_column(X: Any) -> Any:
    columns: Iterable[tuple[Any, NDArray[Any]]]
    if hasattr(X, "columns"):
        columns = ((name, np.asarray(X[name])) for name in column_labels(X))
    else:
        cells = X if isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
        columns = enumerate(cells.T) if cells.ndim == 2 else ()
    for name, column in columns:
        try:
            if column.dtype.kind in "mM":
                return name
            if column.dtype.kind not in "fiub":
                _to_floats(column.astype(object), np.float64, ensure_2d=False)
        except (ValueError, TypeError):
            return name
    return None


def _in_row_order(matrix: AnyFloats) -> AnyFloats:
    if not matrix.flags.f_contiguous:
        return np.ascontiguousarray(matrix)
    columns, rows = read_only(matrix.T), np.empty(matrix.shape, matrix.dtype)
    list(map_threads(lambda block: transpose(columns, rows, *block), blocks(*matrix.shape)))
    return rows


def require_finite(rows: Rows, names: Names = None) -> None:
    for start in range(0, rows.values.size, BLOCK_ENTRIES):
        finite = np.isfinite(rows.values[start : start + BLOCK_ENTRIES])
        if not finite.all():
            entry = start + int(finite.argmin())
            column = (
                int(rows.columns[entry]) if isinstance(rows, SparseRows) else entry % rows.n_columns
            )
            found = "NaN" if np.isnan(rows.values[entry]) else "infinity"
            raise ValueError(f"Input X contains {found} in column {column_label(column, names)}.")


def column_label(column: int, names: Names) -> str:
    return str(column) if names is None else repr(str(names[column]))
