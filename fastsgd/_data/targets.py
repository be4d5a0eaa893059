"""y, sample weights and starting weights."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import type_of_target, unique_labels

from fastsgd._data.sparse import as_sparse_rows, as_table
from fastsgd._data.views import FLOAT64, Scalar, cells_of, flat, with_nan_for_nat
from fastsgd._kernels.losses import Loss
from fastsgd._simd.types import Floats
from fastsgd._warnings import warn

Labels = NDArray[Any]

NO_WEIGHTS = np.empty(0)
_FEWEST, _FEW_LABELS = 16, 200  # up to so many, a dict is quicker than a cast, or than a search


def _as_floats(values: Any, name: str) -> Floats:
    """C-ordered and aligned."""
    if type(values) is not ndarray:
        if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
            raise ValueError(f"Input {name} contains masked values.")
        try:
            cells = cells_of(values)
            values = cells if cells.ndim else values
        except ValueError:
            pass
    if type(values) is not ndarray or values.dtype.kind not in "fiub" or not values.ndim:
        values = np.asarray(values) if isinstance(values, np.ndarray) else values
        options = {"ensure_2d": False, "ensure_all_finite": False, "input_name": name}
        values = with_nan_for_nat(check_array(values, dtype=FLOAT64, **options))
    return flat(values) if values.ndim == 1 else flat(values).reshape(values.shape)


def require_finite_values(values: NDArray[Scalar], name: str) -> NDArray[Scalar]:
    if np.count_nonzero(np.isfinite(values)) != values.size:
        message = f"Input {name} contains {'NaN' if np.isnan(values).any() else 'infinity'}."
        raise ValueError(message)
    return values


def require_domain(targets: Floats, loss: Loss, parameter: float) -> None:
    if not loss.has_log_link:
        return
    lowest, allows_zero = targets.item(targets.argmin()), parameter < 2
    if lowest < 0 or (lowest == 0 and not allows_zero):
        bound = "at least 0" if allows_zero else "above 0"
        message = f"loss={loss.name!r} needs every y to be {bound}, but y contains {lowest}."
        raise ValueError(message)


def require_y(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def check_length(values: Any, n_rows: int) -> None:
    if len(values) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_rows}, {len(values)}]"
        )


def as_targets(y: Any, n_rows: int, warns: bool = True) -> Floats:
    """Regression targets: 1-D, or 2-D with at least two columns. Not yet checked for NaN."""
    if type(y) is ndarray and y.dtype is FLOAT64 and y.shape == (n_rows,) and y.flags.carray:
        return y
    require_y(y)
    targets = _as_floats(y, "y")
    if targets.shape == (n_rows,):
        return targets
    if targets.ndim > 2 or targets.shape[1:] == (0,):
        message = f"y must be 1-D, or 2-D with a column for each target; got shape {targets.shape}."
        raise ValueError(message)
    check_length(targets, n_rows)
    if targets.shape[1:] == (1,):
        if warns:
            message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
            warn(message, DataConversionWarning)
        return targets.reshape(-1)
    return targets


def is_multilabel(y: Any) -> bool:
    shape: Any = np.shape(y[:1]) if isinstance(y, list | tuple) else getattr(y, "shape", ())
    return len(shape) == 2 and shape[-1] > 1


def as_labels(y: Any, n_rows: int) -> Labels:
    """1-D, or a 0/1 matrix with a column for each of several labels."""
    require_y(y)
    if is_multilabel(y):
        y = as_table(as_sparse_rows(y)).toarray() if sp.issparse(y) else _as_floats(y, "y")
        check_length(y, n_rows)
        if not np.array_equal(y, y != 0):
            message = "y should be a 1d array, or a matrix of 0 and 1 with a column for each label."
            raise ValueError(message)
        return y
    if type(y) is not ndarray or y.ndim != 1 or y.dtype.kind not in "iubU":
        # That keeps the type of a nullable pandas column, which scikit-learn would make float.
        y = column_or_1d(cells_of(y) if hasattr(y, "to_numpy") else y, warn=True)
        y = check_array(y, dtype=None, ensure_2d=False, input_name="y")
        if y.dtype.kind in "mM" and np.isnat(y).any():
            raise ValueError("Input y contains NaT.")
        kind = "binary" if y.dtype.kind in "iubU" else type_of_target(y, input_name="y")
        if kind not in ("binary", "multiclass"):
            message = f"Unknown label type: {kind}. A classifier needs discrete classes in y."
            raise ValueError(message)
    check_length(y, n_rows)
    return y


def distinct(labels: Labels) -> Labels:
    if labels.ndim > 1:
        return np.arange(2)
    if labels.dtype.kind in "ib" and labels.min() >= 0 and labels.max() < labels.size:
        return np.flatnonzero(np.bincount(labels)).astype(labels.dtype)  # no sorting
    return np.unique(labels)


class Classes:
    """Sorted labels, and their numbers. Those of a multi-label y are its columns' numbers."""

    def __init__(self, labels: Labels, is_multilabel: bool = False) -> None:
        self.labels, self.listed, self.is_multilabel = labels, labels.tolist(), is_multilabel
        self._number_of = {label: float(k) for k, label in enumerate(self.listed)}.__getitem__
        self._are_numbers = self.listed == [*range(labels.size)]

    def are(self, given: Any) -> bool:
        if type(given) is not list:
            given = np.asarray(given if hasattr(given, "shape") else [*given]).tolist()
        return given == self.listed or np.array_equal(unique_labels(given), self.labels)

    def numbers(self, y: Any, n_rows: int) -> Floats:
        if self.is_multilabel:
            return self._checked(y, n_rows).ravel()
        are_integers = type(y) is ndarray and y.dtype.kind in "ib"
        if are_integers and self._are_numbers and y.shape == (n_rows,) and n_rows > _FEWEST:
            if y.min() >= 0 and y.max() < len(self.listed):
                return y.astype(float)
        elif n_rows <= _FEW_LABELS:
            try:  # whatever is amiss gets its error below
                cells = y if type(y) is list else (getattr(y, "tolist", None) or y.to_list)()
                if len(cells) == n_rows:
                    return np.array([*map(self._number_of, cells)])
            except (AttributeError, KeyError, TypeError):
                pass
        return _class_numbers(self._checked(y, n_rows), self.labels)

    def _checked(self, y: Any, n_rows: int) -> Labels:
        if ((labels := as_labels(y, n_rows)).ndim > 1) != self.is_multilabel:
            raise ValueError(f"y has the shape {labels.shape}, unlike that of the earlier calls.")
        return labels


def _class_numbers(labels: Labels, classes: Labels) -> Floats:
    numbers = np.searchsorted(classes, labels).clip(max=classes.size - 1)
    known = classes[numbers] == labels
    if not known.all():
        message = f"y has labels that are not among the classes: {np.unique(labels[~known])}."
        raise ValueError(message)
    return flat(numbers)


def as_weights(sample_weight: Any, n_rows: int, allow_all_zero: bool = False) -> Floats:
    if sample_weight is None:
        return NO_WEIGHTS
    if type(sample_weight) is not ndarray and np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _as_floats(sample_weight, "sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}.")
    lowest, highest = weights.item(weights.argmin()), weights.item(weights.argmax())  # min is slow
    if not 0 <= lowest <= highest < np.inf:
        require_finite_values(weights, "sample_weight")
        raise ValueError("Negative values in sample_weight are not supported.")
    if not (allow_all_zero or highest):
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def as_initial(values: Any, name: str, shape: tuple[int, ...]) -> Floats:
    """`coef_init` and its like, as `shape`; with one model, any shape of the right size will do."""
    initial = require_finite_values(_as_floats(np.atleast_1d(values), name), name)
    if initial.shape != shape and (shape[0] != 1 or initial.size != shape[-1]):
        message = f"Provided {name} does not match dataset: expected {shape}, got {initial.shape}."
        raise ValueError(message)
    return initial.reshape(shape)
