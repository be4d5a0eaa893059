"""A fit's data, checked and laid out as one table for each row of `coef_`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.class_weight import compute_class_weight

from fastsgd._data.features import as_features, is_dask, require_finite
from fastsgd._data.passes import targets_and_weights
from fastsgd._data.sparse import occupied_columns
from fastsgd._data.table import Table, class_table, regression_table
from fastsgd._data.targets import as_weights
from fastsgd._data.views import read_only
from fastsgd._kernels.batch import Selection
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.state import Recipe
from fastsgd._safeguard.scaling import Scaling
from fastsgd._simd.loads import Floats


class Problem(NamedTuple):
    table: Any  # a Table, or its Dask counterpart
    parts: list[Any]
    names: NDArray[Any] | None
    classes: NDArray[Any] | None = None
    class_weights: Floats | None = None
    columns: NDArray[Any] | None = None  # of the caller's X, if the empty ones are left out
    width: int = 0  # of the caller's X, in that case

    def occupied(self, starts: NDArray[Any] | None) -> "Problem":
        """Without the columns that neither a row nor a starting weight uses, if they are many."""
        table = self.table
        if not (isinstance(table, Table) and table.is_sparse and table.n_columns > 1024):
            return self
        used = np.empty(0) if starts is None else np.flatnonzero(starts.any(axis=0))
        if not (found := occupied_columns(table.examples.rows, used)):
            return self
        require_finite(table.examples.rows)  # while columns still have their own numbers
        parts = [part.viewed(rows=found[0]) for part in self.parts]
        return self._replace(
            table=table.viewed(rows=found[0]), parts=parts, columns=found[1], width=table.n_columns
        )

    def widened(self, values: NDArray[Any], extra: int = 0) -> NDArray[Any]:
        """With zeros for the empty columns. The last `extra` values are not columns'."""
        if self.columns is None:
            return values
        wide = np.zeros((*values.shape[:-1], self.width + extra), values.dtype)
        wide[..., np.append(self.columns, self.width + np.arange(extra))] = values
        return wide

    @property
    def groups(self) -> list[slice]:
        """The parts that stand or fall together: all classes, or each target alone."""
        if self.classes is not None:
            return [slice(0, len(self.parts))]
        return [slice(part, part + 1) for part in range(len(self.parts))]

    def scaling(self, group: slice, recipe: Recipe) -> Scaling:
        is_class = self.classes is not None
        table = self.table if is_class else self.parts[group.start]
        return Scaling.of(table, recipe, self.table.is_sparse, is_class)


def regression(
    X: Any, y: Any, sample_weight: Any = None, may_be_weightless: bool = False
) -> Problem:
    table: Any
    if is_dask(X):
        from fastsgd._data.dask_blocks import BlockTable

        table, names = BlockTable.of(X, y, sample_weight, is_classification=False)[0], None
    else:
        table, names = regression_table(X, y, sample_weight, may_be_weightless)
    return Problem(
        table, [table] + [table.viewed(first=k) for k in range(1, table.n_targets)], names
    )


def classification(
    X: Any, y: Any, sample_weight: Any, class_weight: Any, classes: Any, may_be_weightless: bool
) -> Problem:
    table: Any
    if is_dask(X):
        from fastsgd._data.dask_blocks import BlockTable

        (table, classes), names = BlockTable.of(X, y, sample_weight, is_classification=True), None
    else:
        table, names, classes = class_table(X, y, sample_weight, classes, may_be_weightless)
    if classes.size < 2:
        raise ValueError(
            f"The number of classes has to be greater than one; got {classes.size} class"
        )
    weights = _class_weights(class_weight, classes, table)
    if classes.size == 2:
        parts = [table.viewed(positive=1.0, positive_weight=weights[1], negative_weight=weights[0])]
    else:
        parts = [
            table.viewed(positive=float(k), positive_weight=weights[k]) for k in range(classes.size)
        ]
    return Problem(table, parts, names, classes, weights)


def _count_classes(examples: Examples, selection: Selection, n_classes: int) -> NDArray[Any]:
    return np.bincount(
        targets_and_weights(examples, selection)[0].astype(np.intp), minlength=n_classes
    )


def _class_weights(class_weight: Any, classes: NDArray[Any], table: Any) -> Floats:
    if class_weight is None:
        return np.ones(classes.size)
    if class_weight == "balanced":
        return table.n_rows / (classes.size * table.total(_count_classes, classes.size))
    weights = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError(
            f"class_weight must be finite, not negative and not all zero; got {class_weight}."
        )
    return weights


def one_class(X: Any, sample_weight: Any, may_be_weightless: bool) -> Problem:
    rows, names = as_features(X)
    weights = as_weights(sample_weight, rows.n_rows, may_be_weightless)
    table = Table(Examples(rows, read_only(np.ones(1)), 0, weights))
    return Problem(table, [table], names)
