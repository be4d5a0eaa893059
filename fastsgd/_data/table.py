"""Training data, as something to take sums over."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fastsgd._data.features import as_features
from fastsgd._data.targets import (
    NO_WEIGHTS,
    Floats,
    as_class_numbers,
    as_labels,
    as_targets,
    as_weights,
    distinct,
)
from fastsgd._kernels.batch import Selection
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.rows import Rows, SparseRows
from fastsgd._kernels.shuffle import RowNumbers
from fastsgd._threads import BLOCK_ENTRIES, blocks, map_threads

ALL_ROWS: RowNumbers = np.empty(0, np.uint32)
_ROW_OVERHEAD_ENTRIES = 8


class Summable(Protocol):
    """All that batch descent and the safeguard's optimiser need, so they run on Dask too."""

    n_rows: int
    n_columns: int
    row_entries: int

    def total(self, function: Callable[..., Any], *arguments: Any, threaded: bool = True) -> Any:
        """The sum of function(examples, selection, *arguments) over blocks of rows.

        `threaded` is false for a function that would gain nothing from threads.
        """

    def viewed(self, **changes: Any) -> Self:
        """The same rows, with other fields of `Examples`."""


class Table:
    """Examples in memory, or the subset of them with the given row numbers."""

    def __init__(self, examples: Examples, row_numbers: RowNumbers = ALL_ROWS) -> None:
        rows = examples.rows
        self.examples, self.row_numbers = examples, row_numbers
        self.n_rows = row_numbers.size or rows.n_rows
        self.n_columns = rows.n_columns
        self.row_entries = rows.values.size // rows.n_rows + 1

    @classmethod
    def of(cls, rows: Rows, targets: Floats, weights: Floats = NO_WEIGHTS) -> Self:
        return cls(Examples(rows, targets.reshape(-1), targets.size // rows.n_rows, weights))

    @property
    def n_targets(self) -> int:
        return self.examples.stride

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.examples.rows.values.dtype

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.examples.rows, SparseRows)

    @property
    def selection(self) -> Selection:
        return Selection(self.row_numbers, 0, self.n_rows)

    def total(self, function: Callable[..., Any], *arguments: Any, threaded: bool = True) -> Any:
        row_entries = _ROW_OVERHEAD_ENTRIES + self.row_entries
        # A block's result may be as long as the weights, which has to be small beside the block.
        block_entries = max(BLOCK_ENTRIES, 4 * self.n_columns)
        if self.n_rows * row_entries < block_entries:
            return function(self.examples, self.selection, *arguments)
        results = map_threads(
            lambda block: function(self.examples, Selection(self.row_numbers, *block), *arguments),
            blocks(self.n_rows, row_entries, block_entries),
            None if threaded else 1,
        )
        return reduce(operator.add, results)

    def viewed(self, **changes: Any) -> Self:
        return type(self)(self.examples._replace(**changes), self.row_numbers)

    def subset(self, row_numbers: NDArray[Any]) -> Self:
        return type(self)(self.examples, row_numbers.astype(np.uint32))


def regression_table(
    X: Any, y: Any, sample_weight: Any, may_be_weightless: bool = False
) -> tuple[Table, Any]:
    rows, names = as_features(X)
    targets = as_targets(y, rows.n_rows)
    return Table.of(rows, targets, as_weights(sample_weight, rows.n_rows, may_be_weightless)), names


def class_table(
    X: Any, y: Any, sample_weight: Any, classes: Any, may_be_weightless: bool = False
) -> tuple[Table, Any, Any]:
    rows, names = as_features(X)
    labels = as_labels(y, rows.n_rows)
    classes = distinct(labels) if classes is None else classes
    weights = as_weights(sample_weight, rows.n_rows, may_be_weightless)
    return Table.of(rows, as_class_numbers(labels, classes), weights), names, classes
