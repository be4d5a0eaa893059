"""Sparse X. Neither SciPy's conversions nor the kernels check bounds, so the structure is checked
here before either sees it."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from fastsgd._data.views import read_only
from fastsgd._kernels.layout import has_duplicates, mark_columns, rank_columns, scan_columns
from fastsgd._kernels.rows import SparseRows


def as_sparse_rows(X: Any) -> SparseRows:
    """CSR rows without duplicate entries; a well-formed float CSR matrix is not copied."""
    if X.dtype.kind not in "fiub":
        kind = "Complex" if X.dtype.kind == "c" else "Non-numeric"
        raise ValueError(f"{kind} data not supported in X.")
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if X.format != "csr":
        check_structure(X)
        X = X.tocsr()
    columns, starts, is_sorted = _checked_structure(X, *X.shape)
    rows = SparseRows(read_only(X.data[: columns.size], dtype), columns, starts, *X.shape)
    if not is_sorted and has_duplicates(rows, np.zeros(rows.n_columns, np.uint32)):
        merged = as_scipy(rows).copy()
        merged.sum_duplicates()
        return as_sparse_rows(merged)
    return rows


def as_scipy(rows: SparseRows) -> Any:
    return sp.csr_array(
        (rows.values, rows.columns, rows.starts), shape=(rows.n_rows, rows.n_columns)
    )


def _malformed(X: Any, fault: str) -> ValueError:
    return ValueError(f"X is a malformed {X.format.upper()} matrix: {fault}.")


def _checked_structure(X: Any, n_lines: int, line_length: int) -> tuple[Any, Any, bool]:
    """The indices and the pointers of a compressed matrix, and whether each line's indices rise."""
    if any(array.ndim != 1 or array.dtype.kind not in "iu" for array in (X.indices, X.indptr)):
        raise _malformed(X, "indices and indptr must be 1-D arrays of integers")
    if X.data.ndim != (3 if X.format == "bsr" else 1):
        raise _malformed(X, "data has the wrong number of dimensions")
    dtype = np.int32 if X.indices.dtype == X.indptr.dtype == np.int32 else np.int64
    starts = read_only(X.indptr, dtype)
    if starts.size != n_lines + 1 or starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise _malformed(X, f"indptr must have {n_lines + 1} values that start at 0 and never fall")
    if starts[-1] > min(X.indices.size, len(X.data)):
        raise _malformed(X, "indptr points past the end of indices or data")
    indices = read_only(X.indices[: starts[-1]], dtype)
    lowest, highest, falls = scan_columns(indices, starts) if indices.size else (0, 0, 0)
    if lowest < 0 or highest >= line_length:
        raise _malformed(
            X, f"index {lowest if lowest < 0 else highest} is out of range [0, {line_length})"
        )
    return indices, starts, falls == 0


def check_structure(X: Any) -> None:
    n_rows, n_columns = X.shape
    if X.format == "csr":
        _checked_structure(X, n_rows, n_columns)
    elif X.format == "csc":
        _checked_structure(X, n_columns, n_rows)
    elif X.format == "bsr":
        _checked_structure(X, n_rows // X.blocksize[0], n_columns // X.blocksize[1])
    elif X.format == "coo":
        sp.coo_array((X.data, X.coords), shape=X.shape)  # these constructors check their input
    elif X.format == "dia":
        sp.dia_array((X.data, X.offsets), shape=X.shape)
    elif X.format == "lil":
        lengths = [*map(len, X.rows)]
        if len(lengths) != n_rows or lengths != [*map(len, X.data)]:
            raise _malformed(X, "rows and data must have lists of equal length for each row")


def occupied_columns(
    rows: SparseRows, also: NDArray[Any]
) -> tuple[SparseRows, NDArray[Any]] | None:
    """The rows without their empty columns, bar those in `also`, and the columns that are left.
    None if that would not halve the width."""
    marks, extra = (
        np.zeros(rows.n_columns // 64 + 1, np.uint64),
        read_only(also, rows.columns.dtype),
    )
    for columns in rows.columns, extra:
        mark_columns(columns, marks)
    counts = np.bitwise_count(marks)
    so_far = counts.cumsum(dtype=np.uint32)
    if not 0 < so_far[-1] <= rows.n_columns // 2:
        return None
    distinct, before = np.empty(so_far[-1], np.intp), so_far - counts
    for columns in extra, rows.columns:
        rank_columns(columns, marks, before, ranks := np.empty_like(columns), distinct)
    return rows._replace(columns=read_only(ranks, ranks.dtype), n_columns=distinct.size), distinct
