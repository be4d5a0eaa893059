"""y, sample weights and starting weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import type_of_target

from fastsgd._data.views import read_only, with_nan_for_nat
from fastsgd._simd.loads import Floats
from fastsgd._warnings import warn

NO_WEIGHTS = read_only(())


def _as_floats(values: Any, name: str) -> Floats:
    """A finite, read-only, C-ordered float64 array."""
    if np.ma.is_masked(values):
        raise ValueError(f"Input {name} contains masked values.")
    if type(values) is not np.ndarray or values.dtype.kind not in "fiub":
        values = check_array(
            np.asarray(values) if isinstance(values, np.ndarray) else values,
            dtype=np.float64,
            ensure_2d=False,
            ensure_all_finite=False,
            input_name=name,
        )
        values = with_nan_for_nat(values)
    array = read_only(values)
    if np.count_nonzero(np.isfinite(array)) != array.size:
        raise ValueError(f"Input {name} contains {'NaN' if np.isnan(array).any() else 'infinity'}.")
    return array


def require_y(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def check_length(values: Any, n_rows: int) -> None:
    if len(values) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_rows}, {len(values)}]"
        )


def as_targets(y: Any, n_rows: int, warns: bool = True) -> Floats:
    """Regression targets: 1-D, or 2-D with at least two columns."""
    require_y(y)
    targets = _as_floats(y, "y")
    if targets.ndim > 2 or targets.shape[1:] == (0,):
        raise ValueError(
            f"y must be 1-D, or 2-D with a column for each target; got shape {targets.shape}."
        )
    check_length(targets, n_rows)
    if targets.shape[1:] == (1,):
        if warns:
            message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
            warn(message, DataConversionWarning)
        return targets.reshape(-1)
    return targets


def as_labels(y: Any, n_rows: int) -> NDArray[Any]:
    require_y(y)
    if type(y) is not np.ndarray or y.ndim != 1 or y.dtype.kind not in "iubU":
        # NumPy keeps the type of a nullable pandas column, which scikit-learn would make float.
        y = column_or_1d(np.asarray(y) if hasattr(y, "iloc") else y, warn=True)
        y = check_array(y, dtype=None, ensure_2d=False, input_name="y")
        if y.dtype.kind in "mM" and np.isnat(y).any():
            raise ValueError("Input y contains NaT.")
        kind = "binary" if y.dtype.kind in "iubU" else type_of_target(y, input_name="y")
        if kind not in ("binary", "multiclass"):
            raise ValueError(
                f"Unknown label type: {kind}. A classifier needs discrete classes in y."
            )
    check_length(y, n_rows)
    return y


def distinct(labels: NDArray[Any]) -> NDArray[Any]:
    if labels.dtype.kind in "ib" and labels.min() >= 0 and labels.max() < labels.size:
        return np.flatnonzero(np.bincount(labels)).astype(labels.dtype)  # no sorting
    return np.unique(labels)


def as_class_numbers(labels: NDArray[Any], classes: NDArray[Any]) -> Floats:
    if labels.dtype.kind in "iub" and np.array_equal(classes, np.arange(classes.size)):
        numbers, known = labels, (labels >= 0) & (labels < classes.size)
    else:
        numbers = np.searchsorted(classes, labels).clip(max=classes.size - 1)
        known = classes[numbers] == labels
    if not known.all():
        raise ValueError(
            f"y has labels that are not among the classes: {np.unique(labels[~known])}."
        )
    return _as_floats(numbers, "y")


def as_weights(sample_weight: Any, n_rows: int, allow_all_zero: bool = False) -> Floats:
    if sample_weight is None:
        return NO_WEIGHTS
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _as_floats(sample_weight, "sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}.")
    if weights.min() < 0:
        raise ValueError("Negative values in sample_weight are not supported.")
    if not allow_all_zero and not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def as_initial(values: Any, name: str, shape: tuple[int, ...]) -> Floats:
    """`coef_init` and its like, as `shape`; with one model, any shape of the right size will do."""
    initial = _as_floats(np.atleast_1d(values), name)
    if initial.shape != shape and (shape[0] != 1 or initial.size != shape[-1]):
        raise ValueError(
            f"Provided {name} does not match dataset: expected {shape}, got {initial.shape}."
        )
    return initial.reshape(shape)
