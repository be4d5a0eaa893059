"""Dask arrays and frames. Workers run the ordinary kernels on their blocks; only sums travel.

Dask does all scheduling, retries and transport. Sums follow a fixed tree, and each block has its
own seed, so the number of workers never shows in a result.
"""

import copy
import os
from collections.abc import Callable, Iterable
from functools import partial, reduce
from operator import itemgetter
from tempfile import TemporaryDirectory
from typing import Any, Self
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.base import get_scheduler

from fastsgd._data.dataset import Dataset, Summable, in_memory
from fastsgd._data.features import Names, as_rows, check_shape, feature_names, require_finite
from fastsgd._data.sums import Sum, added, as_dense_rows, targets_and_weights
from fastsgd._data.targets import Labels, as_labels, as_weights, check_length, distinct, require_y
from fastsgd._kernels.batch import Selection
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.rows import SparseRows
from fastsgd._kernels.state import Role
from fastsgd._simd.loads import Floats
from fastsgd._warnings import ignoring_overflow

_FAN_IN = 16


def _has_cluster() -> bool:
    return hasattr(getattr(get_scheduler(), "__self__", None), "persist")


def _header(X: Any) -> Any:
    """A frame without rows, or for an array nothing."""
    return None if isinstance(X, da.Array) else X._meta


def _partition_values(partition: Any, names: Names) -> Any:
    if not len(partition):
        return np.empty(partition.shape)
    rows = as_rows(partition)
    require_finite(rows, names)
    return (
        as_dense_rows(rows).values.reshape(partition.shape)
        if isinstance(rows, SparseRows)
        else rows.values.reshape(partition.shape)
    )


def _frame_values(X: Any) -> Any:
    header = _header(X)
    dtype = np.float32 if {*map(str, header.dtypes)} == {"float32"} else np.float64
    meta = np.empty((0, header.shape[1]), dtype)
    return X.map_partitions(_partition_values, feature_names(header), meta=meta)


def _save(path: str, block: Any) -> tuple[int, ...]:
    np.save(path, block)
    return block.shape


def _spilled(X: Any, folder: str) -> Any:
    """The same array, computed once and then mapped from files, which are far cheaper to read."""
    blocks = X.to_delayed().ravel()
    paths = [os.path.join(folder, f"{number}.npy") for number in range(len(blocks))]
    shapes = dask.compute(*map(dask.delayed(_save), paths, blocks))
    load = dask.delayed(partial(np.load, mmap_mode="r"))
    return da.concatenate(
        [
            da.from_delayed(load(path), shape, X.dtype)
            for path, shape in zip(paths, shapes, strict=True)
        ]
    )


def _in_row_blocks(X: Any, with_sizes: bool = True) -> Any:
    if with_sizes and np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    if X.ndim != 2 or with_sizes:
        check_shape((min(X.shape[0], 1), *X.shape[1:]))  # the limit on rows holds for a block
    return X.rechunk({1: -1})


def _aligned(values: Any, X: Any) -> Any:
    """y or the weights, cut into the same rows as X."""
    if hasattr(values, "to_dask_array"):
        values = values.to_dask_array().persist()  # a number a row, and so not read again
    if not isinstance(values, da.Array):
        values = np.full(len(X), values) if np.isscalar(values) else np.asarray(values)
        check_length(values, len(X))
        return da.from_array(values, (X.chunks[0], *values.shape[1:]))
    if np.isnan(values.shape).any():
        values = values.copy().compute_chunk_sizes()
    check_length(values, len(X))
    return values.rechunk((X.chunks[0], *values.shape[1:]))


def _block(X: Any, y: Any, weights: Any, classes: Labels | None) -> Dataset:
    return in_memory(X, y, weights, False if classes is None else classes, may_be_weightless=True)


def _checked_weight(examples: Examples, selection: Selection) -> float:
    require_finite(examples.rows)
    return targets_and_weights(examples, selection)[1].sum()


@ignoring_overflow
def _on_block(function: Callable[..., Sum], role: Role | None, block: Dataset, extra: Any) -> Sum:
    return function(block.seen_as(role) if role else block, extra)


@ignoring_overflow
def _add(*terms: Sum) -> Sum:
    return reduce(added, terms)


class BlockDataset(Summable):
    """Its blocks live on Dask workers."""

    role: Role | None = None

    def __init__(self, X: Any, y: Any, sample_weight: Any, has_classes: bool) -> None:
        require_y(y)
        if (header := _header(X)) is not None:
            self.names, X = feature_names(header), _frame_values(X)
            if _has_cluster():
                X = X.persist()
            else:
                self._folder = TemporaryDirectory(dir=dask.config.get("temporary_directory", None))
                X = _spilled(X, self._folder.name)
        X = _in_row_blocks(X)
        y = _aligned(y, X)
        arrays = [X, y] if sample_weight is None else [X, y, _aligned(sample_weight, X)]
        pieces = [
            (*piece, None)[:3]
            for size, *piece in zip(
                X.chunks[0], *(array.to_delayed().ravel() for array in arrays), strict=True
            )
            if size
        ]
        if has_classes:
            labels_in = dask.delayed(lambda labels: distinct(as_labels(labels, len(labels))))
            self.classes = np.unique(
                np.concatenate(dask.compute(*(labels_in(piece[1]) for piece in pieces)))
            )
        prepare = dask.delayed(partial(_block, classes=self.classes))
        blocks = [prepare(*piece) for piece in pieces]
        # A cluster keeps the blocks, spilling as it must. Without one, each pass reads them again.
        if _has_cluster():
            blocks = dask.persist(*blocks, optimize_graph=False)
        self._blocks, self._moments = blocks, []
        self.dtype = np.dtype(np.float32 if X.dtype.newbyteorder("=") == np.float32 else np.float64)
        (self.n_rows, self.n_columns), self.row_entries = X.shape, X.shape[1] + 1
        self.n_targets = y.shape[1] if y.ndim == 2 else 1
        self.is_sparse = sp.issparse(da.utils.meta_from_array(X))
        if not self.total(_checked_weight):
            raise ValueError("Sample weights must contain at least one non-zero number.")

    def seen_as(self, role: Role) -> Self:
        return self._changed(role=role)

    def total(self, function: Callable[..., Sum], *arguments: object, threaded: bool = True) -> Sum:
        return self.sum_over_blocks(partial(_whole_block, function, arguments))

    def new_state(self) -> list[Any]:
        return [None] * len(self._blocks)

    def total_with(self, state: Any, function: Callable[..., Sum], *arguments: object) -> Sum:
        pairs = self._round(partial(_with_state, function, arguments), state)
        sums, states = (_each(itemgetter(k), pairs) for k in range(2))
        total, *state[:] = dask.persist(_tree_sum(sums), *states, optimize_graph=False)
        return total.compute()

    def sum_over_blocks(self, function: Callable[[Dataset, int], Sum]) -> Sum:
        """One round: the sum of function(block, its number)."""
        terms = self._round(function, range(len(self._blocks)))
        return _tree_sum(terms).compute(optimize_graph=False)

    def _round(self, function: Callable[[Dataset, Any], Any], extras: Iterable[Any]) -> list[Any]:
        return _each(partial(_on_block, function, self.role), self._blocks, extras)


def _each(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """A lazy `map`. Rounds under one name would look like one big group of root tasks, which Dask
    places without regard to where their blocks are."""
    task, name = dask.delayed(function), f"fastsgd-round-{uuid4().hex}"
    return [
        task(*own, dask_key_name=(name, at)) for at, own in enumerate(zip(*arguments, strict=True))
    ]


def _tree_sum(terms: list[Any]) -> Any:
    while len(terms) > 1:
        starts = range(0, len(terms), _FAN_IN)
        terms = [dask.delayed(_add)(*terms[at : at + _FAN_IN]) for at in starts]
    return terms[0]


def _with_state(
    function: Callable[..., Sum], arguments: tuple[object, ...], block: Dataset, old: Floats | None
) -> tuple[Sum, Floats]:
    """It writes to a copy, since Dask may run a task twice."""
    state = block.new_state() if old is None else old.copy()
    return function(block.examples, block.selection, state, *arguments), state


def _whole_block(
    function: Callable[..., Sum], arguments: tuple[object, ...], block: Dataset, number: int
) -> Sum:
    return function(block.examples, block.selection, *arguments)


def _apply(method: Callable[[Any], Any], empty: Any, block: Any) -> Any:
    return method(block) if block.shape[0] else empty


def map_method(estimator: Any, name: str, X: Any) -> Any:
    """The lazy result of a method that works row by row, with the model as it is now."""
    header, unnamed = _header(X), copy.deepcopy(estimator)
    estimator._check_names(np.empty((0, 0)) if header is None else header)
    vars(unnamed).pop("feature_names_in_", None)
    X = _in_row_blocks(X if header is None else _frame_values(X), with_sizes=False)
    method = getattr(unnamed, name)
    empty = method(np.zeros((1, X.shape[1]), X.dtype))[:0]
    shape = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (X.chunks[0], empty.shape[1:])}
    return X.map_blocks(partial(_apply, method, empty), meta=empty, dtype=empty.dtype, **shape)


def _beside(predicted: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """Predictions, y and the weights, with a column for each target and aligned rows."""
    require_y(y)
    if np.isnan(predicted.shape).any():  # finding its size would compute it a second time
        predicted = predicted.persist()
    predicted = _in_row_blocks(predicted[:, None] if predicted.ndim == 1 else predicted)
    y = _aligned(y, predicted)
    y = y[:, None] if y.ndim == 1 else y
    if y.shape != predicted.shape:
        raise ValueError(
            f"y has {y.shape[1]} column(s), but the model predicts {predicted.shape[1]}."
        )
    if sample_weight is None:
        return predicted, y, da.ones((len(y), 1), chunks=(y.chunks[0], 1))
    weights = _aligned(sample_weight, predicted)
    as_weights(np.array(dask.compute(weights.min(), weights.max())), 2)
    return predicted, y, weights[:, None]


def r_squared(y: Any, predicted: Any, sample_weight: Any) -> float:
    predicted, y, weights = _beside(predicted, y, sample_weight)
    mean = (weights * y).sum(axis=0) / weights.sum()
    error, spread = dask.compute(
        *((weights * (y - fit) ** 2).sum(axis=0) for fit in (predicted, mean))
    )
    if not np.isfinite(spread).all():
        raise ValueError("Input y or sample_weight contains NaN or infinity.")
    return float(np.mean(1 - np.divide(error, spread, out=(error > 0) * 1.0, where=spread > 0)))


def accuracy(y: Any, predicted: Any, sample_weight: Any) -> float:
    predicted, y, weights = _beside(predicted, y, sample_weight)
    return float(((weights * (predicted == y)).sum() / weights.sum()).compute())
