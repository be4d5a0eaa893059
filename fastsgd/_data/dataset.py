"""Checked training data, as something to take sums over."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.utils.class_weight import compute_class_weight

from fastsgd._data import sums
from fastsgd._data import targets as checks
from fastsgd._data.features import Names, as_rows, feature_names, require_finite
from fastsgd._data.sparse import ALL_COLUMNS, Columns, as_sparse_rows, as_table, occupied_columns
from fastsgd._data.sums import NOTHING, Sum
from fastsgd._kernels.batch.scans import ROWS_AT_ONCE
from fastsgd._kernels.duality import row_loss
from fastsgd._kernels.examples import Examples, Role, examples_of
from fastsgd._kernels.losses import CODES, LOSSES, SQUARED_ERROR, Loss
from fastsgd._kernels.rows import Rows, SparseRows
from fastsgd._kernels.shuffle import permutation
from fastsgd._simd.types import Floats
from fastsgd._threads import BLOCK_ENTRIES, blocks, map_threads

ClassWeight = dict[object, float] | str | None

FOLDS = 5
_ROW_OVERHEAD_ENTRIES, _SPARSE_ENTRY = 24, 5
_GOLDEN_RATIO = 0.6180339887498949
_SQUARED_ERROR = row_loss(SQUARED_ERROR, 0.0)
_CANCELLED = 1e-4  # a variance that is less of the mean square is summed again, around the mean


class TargetMoments(NamedTuple):
    weight: float
    effective_rows: float  # so many rows of equal weight would give as certain a mean
    mean: float
    variance: float


class Summable(Protocol):
    """All that batch descent, the optimum and the safeguard need, so they run on Dask too."""

    n_rows: int
    n_columns: int
    n_targets: int
    row_entries: int
    dtype: np.dtype[np.floating]
    is_sparse: bool
    suits_coordinates: bool = False  # a transposed copy pays under L1
    is_worth_threads: bool = False  # for whole solves. Dask has its own workers
    names: Names = None
    classes: checks.Labels | None = None  # the targets are then class numbers
    class_weights: Any = None  # a line for each target
    columns: Columns = ALL_COLUMNS  # of the caller's X, if the empty ones are left out
    role: Role = Role(0)
    shared: dict[object, Any]  # sums that all views of the same rows have in common
    _target_moments: TargetMoments | None = None

    def total(self, function: Callable[..., Sum], *arguments: object, threaded: bool = True) -> Sum:
        """The sum of function(examples, *arguments) over blocks of rows.

        `threaded` is false for a function that would gain nothing from threads.
        """

    def new_state(self, n_lines: int = 3) -> Any:
        """Padded lines of zeros, with a number for each row, kept where the rows are."""

    def total_with(self, state: Any, function: Callable[..., Sum], *arguments: object) -> Sum:
        """The sum of function(examples, state, *arguments), which may write `state`."""

    def seen_as(self, role: Role) -> Self:
        """The same rows, with the targets of one model."""

    def fold(self, number: int) -> tuple[Self, Self]:
        """Rows to train on, and one of `FOLDS` parts to test on, with its share of every class."""

    def _changed(self, **changes: object) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = {**self.__dict__, "_target_moments": None, **changes}
        return twin

    @property
    def row_cost(self) -> int:
        """What a pass spends on a row, in entries of a dense one."""
        return _ROW_OVERHEAD_ENTRIES + self.row_entries * (_SPARSE_ENTRY if self.is_sparse else 1)

    @property
    def n_models(self) -> int:
        n_classes = 0 if self.classes is None else self.classes.size
        return n_classes if n_classes > 2 else self.n_targets

    @property
    def roles(self) -> list[Role]:
        """One for each row of `coef_`."""
        if self.class_weights is None:
            return [Role(target, target) for target in range(self.n_targets)]
        weights = self.class_weights.tolist()
        if len(weights[0]) == 2:
            return [Role(k, k, 1.0, positive, other) for k, (other, positive) in enumerate(weights)]
        return [Role(k, 0, float(k), weight) for k, weight in enumerate(weights[0])]

    @property
    def groups(self) -> list[list[Role]]:
        """The models that stand or fall together: all classes, or each target or label alone."""
        return [[role] for role in self.roles] if self.n_targets > 1 else [self.roles]

    def of_target(self, target: int) -> Self:
        return self if self.n_targets == 1 else self.seen_as(Role(0, target))

    def part(self, role: Role) -> Self:
        return self.of_target(role.first) if self.classes is None else self.seen_as(role)

    def set_classes(
        self, classes: checks.Labels, class_weight: ClassWeight, by_weight: bool = False
    ) -> Self:
        """Under "balanced" it counts the rows or, `by_weight`, their sample weights."""
        if classes.size < 2:
            message = f"The number of classes has to be greater than one; got {classes.size} class"
            raise ValueError(message)
        if class_weight is None:
            weights = np.ones(classes.size)
        elif class_weight == "balanced":
            totals = self.total(class_totals, classes.size, by_weight)
            weights = totals[0].sum() / (classes.size * np.where(totals, totals, np.inf))
        else:
            weights = compute_class_weight(class_weight, classes=classes, y=classes)
            if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
                message = "class_weight must be finite, not negative and not all zero"
                raise ValueError(f"{message}; got {class_weight}.")
        self.classes, self.class_weights = classes, weights + np.zeros((self.n_targets, 1))
        return self

    def require_domain(self, loss: Loss, parameter: float) -> None:
        if loss.has_log_link:
            self.total(_check_domain, loss.name, parameter, threaded=False)

    def sample(self, size: float) -> Self:
        """About so many rows; or all, if that is over half of them or they are not at hand."""
        return self

    def occupied(self, also: Columns = ALL_COLUMNS) -> Self:
        """Without the columns that neither a row nor `also` uses, if they are many and at hand."""
        return self

    @property
    def moments(self) -> sums.Moments:
        """Of the columns. Values whose squares overflow raise FloatingPointError."""
        if "moments" not in self.shared:
            found = self.total(sums.column_moments)
            if not math.isfinite(sums.inner(found.mean, found.mean) + found.variance.max()):
                raise FloatingPointError
            self.shared["moments"] = found
        return self.shared["moments"]

    @property
    def target_moments(self) -> TargetMoments:
        if self._target_moments is None:
            self._target_moments = self._sum_targets()
        return self._target_moments

    def _sum_targets(self) -> TargetMoments:
        """The moments follow from the squared error of a constant."""
        mean = 0.0
        for _ in range(2):
            constant = np.array((mean,))
            found = self.total(sums.primal_sums, NOTHING, _SQUARED_ERROR, constant, threaded=False)
            if not (weight := found.weight):
                return TargetMoments(0.0, 0.0, 0.0, 0.0)
            shift, squares = -found.slope / weight, 2 * found.loss / weight
            mean, variance = mean + shift, squares - shift * shift
            if variance >= _CANCELLED * squares:
                break
        n_rows = weight / found.squared_weight * weight if found.squared_weight else self.n_rows
        return TargetMoments(weight, n_rows, mean, variance * (variance > 1e-28 * mean * mean))


class Dataset(Summable):
    """Examples in memory, or a subset of them."""

    def __init__(self, rows: Rows, targets: Floats, weights: Floats = checks.NO_WEIGHTS) -> None:
        self.n_rows, self.n_columns = rows.n_rows, rows.n_columns
        self.n_targets, self.shared = targets.size // rows.n_rows, {}
        self.examples = examples_of(rows, targets.ravel(), weights)
        self.row_entries = rows.values.size // rows.n_rows + 1
        self.dtype, self.is_sparse = rows.values.dtype, isinstance(rows, SparseRows)
        self.suits_coordinates = self.is_sparse or self.n_rows < self.n_columns
        self.is_worth_threads = self.n_rows * self.row_cost > BLOCK_ENTRIES / 64

    def total(self, function: Callable[..., Sum], *arguments: object, threaded: bool = True) -> Sum:
        # A block's result may be as long as the weights, which has to be small beside the block.
        block_entries = max(BLOCK_ENTRIES, 64 * self.n_columns)
        if self.n_rows * self.row_cost < block_entries:
            return function(self.examples, *arguments)
        # Parts begin on the kernels' blocks, so that no two write to the same one.
        whole, size = self.examples, ROWS_AT_ONCE
        cuts = blocks(-(-self.n_rows // size), size * self.row_cost, block_entries)
        parts = [whole._replace(start=size * a, stop=min(size * b, self.n_rows)) for a, b in cuts]
        n_jobs = None if threaded else 1
        results = map_threads(lambda part: function(part, *arguments), parts, n_jobs)
        return reduce(sums.added, results)

    def new_state(self, n_lines: int = 3) -> Floats:
        return np.zeros(n_lines * (self.n_rows + -self.n_rows % ROWS_AT_ONCE))

    def total_with(self, state: Any, function: Callable[..., Sum], *arguments: object) -> Sum:
        return self.total(function, state, *arguments)

    def seen_as(self, role: Role) -> Self:
        return self._changed(examples=self.examples._replace(role=role), role=role)

    def with_chunk(self, rows: Rows, targets: Floats, weights: Floats) -> Self:
        """Other rows, with the same names and classes."""
        return self._changed(**vars(type(self)(rows, targets, weights)))

    def emptied(self) -> Self:
        """Just what describes the examples, so that the caller's arrays can be freed."""
        return self._changed(examples=None)

    def subset(self, row_numbers: NDArray[np.integer]) -> Self:
        own = self.examples.row_numbers
        chosen = own[row_numbers] if own.size else row_numbers.astype(np.uint32)
        examples = self.examples._replace(row_numbers=chosen, stop=chosen.size)
        return self._changed(n_rows=chosen.size, examples=examples, shared={})

    def sample(self, size: float) -> Self:
        if 2 * size > self.n_rows:
            return self
        strata = np.arange(int(size))  # a row from each, at an offset that has no period
        chosen = ((strata + strata * _GOLDEN_RATIO % 1.0) * (self.n_rows / strata.size)).astype(int)
        return self.subset(chosen)

    def fold(self, number: int) -> tuple[Self, Self]:
        order, firsts = np.arange(self.n_rows), np.arange(0, self.n_rows, FOLDS)
        if self.classes is not None:
            targets = sums.targets_and_weights(self.examples)[0]
            order = targets.astype(np.int16).argsort(kind="stable")
        # A row from each run of five, at a random offset.
        places = firsts + (number + permutation(firsts.size, 1)) % FOLDS
        test = np.sort(order[places[places < self.n_rows]])
        return self.subset(np.delete(np.arange(self.n_rows), test)), self.subset(test)

    @property
    def transposed(self) -> SparseRows:
        """A float64 copy, with a line for each column."""
        if "columns" not in self.shared:
            table, numbers = as_table(self.examples.rows), self.examples.row_numbers
            lines = csr_array((table[numbers] if numbers.size else table).T, dtype=float)
            self.shared["columns"] = as_sparse_rows(lines, may_repeat=True)
        return self.shared["columns"]

    def occupied(self, also: Columns = ALL_COLUMNS) -> Self:
        rows, columns = occupied_columns(self.examples.rows, also)
        if not columns.size:
            return self
        require_finite(self.examples.rows)  # while columns still have their own numbers
        examples, size = self.examples._replace(rows=rows), rows.n_columns
        return self._changed(examples=examples, n_columns=size, columns=columns, shared={})


def _check_domain(examples: Examples, loss: str, parameter: float) -> int:
    targets = examples.targets[examples.start * examples.stride : examples.stop * examples.stride]
    checks.require_domain(targets, LOSSES[CODES[loss]], parameter)
    return 0


def class_totals(examples: Examples, size: int, by_weight: bool) -> Floats:
    """The count or the weight of each class's rows, with a line for each target."""
    totals = []
    for target in range(examples.stride):
        own = examples._replace(role=Role(0, target))
        numbers, weights = sums.targets_and_weights(own)
        totals.append(np.bincount(numbers.astype(np.intp), weights if by_weight else None, size))
    return np.array(totals, float)


def in_memory(
    X: Any, y: Any, sample_weight: Any, classes: checks.Labels | bool, may_be_weightless: bool
) -> Dataset:
    """`classes` are the labels, or say whether to find them in y."""
    rows, labels = as_rows(X), None
    if (names := feature_names(X)) is not None:
        require_finite(rows, names)
    if classes is False:
        targets = checks.require_finite_values(checks.as_targets(y, rows.n_rows), "y")
    else:
        y = checks.as_labels(y, rows.n_rows)
        labels = checks.distinct(y) if classes is True else classes
        targets = checks.Classes(labels, y.ndim > 1).numbers(y, rows.n_rows)
    data = Dataset(rows, targets, checks.as_weights(sample_weight, rows.n_rows, may_be_weightless))
    data.names, data.classes = names, labels
    return data
