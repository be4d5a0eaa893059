"""The textbook train_test_split."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastsgd._data.sparse import check_structure
from fastsgd._data.targets import check_length
from fastsgd._docs import documented
from fastsgd._parameters import check_parameters


@documented
def train_test_split(
    X: Any, y: Any, test_ratio: float = 0.2, seed: int | None = None, **others: Any
) -> tuple[Any, Any, Any, Any]:
    """Return X_train, X_test, y_train, y_test. A `seed` seeds NumPy's global generator.

    The test rows are the first int(m * test_ratio) of one permutation. Frames stay frames.
    """
    if others:
        raise TypeError(
            f"This is the textbook's train_test_split(X, y, test_ratio, seed). For "
            f"{', '.join(others)}, use sklearn.model_selection.train_test_split."
        )
    check_parameters("train_test_split", locals())
    X, y = (data if hasattr(data, "shape") else np.asarray(data) for data in (X, y))
    if sp.issparse(X):
        check_structure(X)
    check_length(y, X.shape[0])
    if seed is not None:
        np.random.seed(seed)
    test, train = np.split(np.random.permutation(len(y)), [int(len(y) * test_ratio)])
    return take_rows(X, train), take_rows(X, test), take_rows(y, train), take_rows(y, test)


def take_rows(data: Any, rows: Any) -> Any:
    """Rows of an array, sparse matrix, frame or list, by number or mask, in the same container."""
    if data is None:
        return None
    if isinstance(rows, slice) or (rows := np.asarray(rows)).dtype == bool:
        rows = np.arange(data.shape[0] if hasattr(data, "shape") else len(data))[rows]
    if isinstance(data, (list, tuple)):
        return [data[row] for row in rows]
    if sp.issparse(data):
        return data.tocsr()[rows]
    if type(data) is np.ndarray and data.flags.c_contiguous:
        return data.take(rows, axis=0)  # quicker than indexing
    return data.take(rows) if hasattr(data, "column_names") else getattr(data, "iloc", data)[rows]
