"""Dask arrays and frames. Workers run the ordinary kernels on their blocks; only sums travel.

Dask does all scheduling, retries and transport. Sums follow a fixed tree, so the number of workers
never shows in a result.
"""

import copy
import re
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

from fastsgd._data import features
from fastsgd._data.dataset import Dataset, Summable, in_memory
from fastsgd._data.features import Names, as_rows, check_shape, is_dask, require_finite
from fastsgd._data.sparse import as_table, densified
from fastsgd._data.sums import Sum, added, targets_and_weights
from fastsgd._data.targets import Labels, as_labels, check_length, distinct, require_y
from fastsgd._data.views import cells_of
from fastsgd._kernels.examples import Examples, Role
from fastsgd._simd.types import Floats
from fastsgd._warnings import ignoring_overflow

_FAN_IN = 16


def _has_cluster() -> bool:
    return hasattr(getattr(get_scheduler(), "__self__", None), "persist")


def _header(X: Any) -> Any:
    """A frame without rows, or for an array nothing."""
    return None if isinstance(X, da.Array) else X._meta


def _partition_values(partition: Any, names: Names) -> Any:
    if not len(partition):
        return np.empty(partition.shape, np.float32)
    rows = as_rows(partition)
    require_finite(rows, names)
    return densified(as_table(rows))


def _shuffles(tasks: Any) -> frozenset[str]:
    """The steps of a graph that order rows differently each time that it is computed."""
    names = {key if isinstance(key, str) else key[0] for key in tasks.__dask_graph__()}
    return frozenset(name for name in names if re.search("diskshuffle|p2p", name, re.IGNORECASE))


def _partitions(collections: list[Any]) -> list[list[Any]]:
    """Frames are put into one expression, since Dask would otherwise shuffle each on its own."""
    frames = [each for each in collections if _header(each) is not None]
    if len(frames) < 2 or len({frame.npartitions for frame in frames}) > 1:
        return [[*np.ravel(each.to_delayed(_header(each) is not None))] for each in collections]
    options = {"align_dataframes": False, "enforce_metadata": False, "transform_divisions": False}
    joint = frames[0].map_partitions(lambda *own: own, *frames[1:], meta=(None, object), **options)
    parts, places = joint.to_delayed(), {id(frame): k for k, frame in enumerate(frames)}
    return [
        [part[places[id(each)]] for part in parts] if id(each) in places else _partitions([each])[0]
        for each in collections
    ]


def _kept(read: Callable[[Any], Any], path: str | None, partition: Any) -> tuple[Any, Any]:
    """Its values or, given a path, the file that they are now in; and their shape and type."""
    values = read(partition)
    if path:
        np.save(path, values)
    return path or values.copy(), (values.shape, values.dtype)


def _computed_together(
    inputs: list[Any], read: Callable[[Any], Any], folder: str = ""
) -> list[Any]:
    """Frames, and arrays that come out of a shuffle, as arrays that are computed once, and in one
    graph. `read` is for the first one's partitions, which go to files if there is a `folder`."""
    lazy = {k: each for k, each in enumerate(inputs) if is_dask(each)}
    if not any(_header(each) is not None or _shuffles(each) for each in lazy.values()):
        return inputs
    whole_rows = [v.rechunk({1: -1}) if getattr(v, "chunks", ())[1:] else v for v in lazy.values()]
    parts = dict(zip(lazy, _partitions(whole_rows), strict=True))
    given = [k for k, each in enumerate(inputs) if not (each is None or np.isscalar(each))]
    if len({_shuffles(parts[k][0]) if k in parts else frozenset() for k in given}) > 1:
        raise ValueError(
            "X, y and the weights do not come out of one Dask shuffle, so their rows may be in "
            "different orders. Pass columns of one DataFrame, or persist() it first."
        )
    keep, load = dask.delayed(_kept), dask.delayed(partial(np.load, mmap_mode="r"))
    tasks = {
        k: [
            keep(cells_of if k else read, f"{folder}/{n}.npy" if folder and not k else None, part)
            for n, part in enumerate(own)
        ]
        for k, own in parts.items()
    }
    (kept,) = dask.persist(tasks, optimize_graph=False)
    (forms,) = dask.compute({k: [pair[1] for pair in pairs] for k, pairs in kept.items()})
    arrays = list(inputs)
    for k, pairs in kept.items():
        blocks = [
            da.from_delayed(load(pair[0]) if folder and not k else pair[0], *form)
            for pair, form in zip(pairs, forms[k], strict=True)
        ]
        arrays[k] = da.concatenate([block for block in blocks if len(block)] or blocks)
    return arrays


def _in_row_blocks(X: Any, with_sizes: bool = True) -> Any:
    if with_sizes and np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    if X.ndim != 2 or with_sizes:
        check_shape((min(X.shape[0], 1), *X.shape[1:]))  # the limit on rows holds for a block
    return X.rechunk({1: -1})


def _aligned(values: Any, X: Any) -> Any:
    """y or the weights, cut into the same rows as X."""
    if not isinstance(values, da.Array):
        if np.isscalar(values):
            return da.full(len(X), values, chunks=X.chunks[:1])
        values = as_labels(values, len(X)) if sp.issparse(values) else cells_of(values)
        check_length(values, len(X))
        return da.from_array(values, (X.chunks[0], *values.shape[1:]))
    if np.isnan(values.shape).any():
        values = values.copy().compute_chunk_sizes()
    check_length(values, len(X))
    return values.rechunk((X.chunks[0], *values.shape[1:]))


def _block(X: Any, y: Any, weights: Any, classes: Labels | None) -> Dataset:
    return in_memory(X, y, weights, False if classes is None else classes, may_be_weightless=True)


def _checked_weight(examples: Examples) -> float:
    require_finite(examples.rows)
    return targets_and_weights(examples)[1].sum()


@ignoring_overflow
def _on_block(function: Callable[..., Sum], role: Role, block: Dataset, extra: Any) -> Sum:
    return function(block.seen_as(role), extra)


@ignoring_overflow
def _add(*terms: Sum) -> Sum:
    return reduce(added, terms)


class BlockDataset(Summable):
    """Its blocks live on Dask workers."""

    def __init__(self, X: Any, y: Any, sample_weight: Any, has_classes: bool) -> None:
        require_y(y)
        header, folder = _header(X), ""
        self.names = features.feature_names(header)
        if not _has_cluster():  # files are far cheaper to read again than their sources
            self._folder = TemporaryDirectory(dir=dask.config.get("temporary_directory", None))
            folder = self._folder.name
        read = np.asarray if header is None else partial(_partition_values, names=self.names)
        X, y, sample_weight = _computed_together([X, y, sample_weight], read, folder)
        X = _in_row_blocks(X)
        y = _aligned(y, X)
        arrays = [X, y] if sample_weight is None else [X, y, _aligned(sample_weight, X)]
        sized = zip(X.chunks[0], *(array.to_delayed().ravel() for array in arrays), strict=True)
        pieces = [(*piece, None)[:3] for size, *piece in sized if size]
        if has_classes:
            labels_in = dask.delayed(lambda labels: distinct(as_labels(labels, len(labels))))
            found = dask.compute(*(labels_in(piece[1]) for piece in pieces))
            self.classes = np.unique(np.concatenate(found))
        prepare = dask.delayed(partial(_block, classes=self.classes))
        blocks = [prepare(*piece) for piece in pieces]
        # A cluster keeps the blocks, spilling as it must. Without one, each pass reads them again.
        if _has_cluster():
            blocks = dask.persist(*blocks, optimize_graph=False)
        self._blocks, self.shared = blocks, {}
        self.dtype = np.dtype(np.float32 if X.dtype.newbyteorder("=") == np.float32 else np.float64)
        (self.n_rows, self.n_columns), self.row_entries = X.shape, X.shape[1] + 1
        self.n_targets = y.shape[1] if y.ndim == 2 else 1
        self.is_sparse = sp.issparse(da.utils.meta_from_array(X))
        if not self.total(_checked_weight):
            raise ValueError("Sample weights must contain at least one non-zero number.")

    def seen_as(self, role: Role) -> Self:
        return self._changed(role=role)

    def fold(self, number: int) -> tuple[Self, Self]:
        pairs = self._round(lambda block, _: block.fold(number), self.new_state())
        train, test = (self._changed(_blocks=[p[k] for p in pairs], shared={}) for k in (0, 1))
        test.n_rows = test.total(lambda examples: examples.stop)
        train.n_rows -= test.n_rows
        return train, test

    def total(self, function: Callable[..., Sum], *arguments: object, threaded: bool = True) -> Sum:
        state = self.new_state()
        terms = self._round(lambda own, _: function(own.examples, *arguments), state)
        return _tree_sum(terms).compute(optimize_graph=False)

    def new_state(self, n_lines: int = 3) -> list[Any]:
        return [n_lines] * len(self._blocks)

    def total_with(self, state: Any, function: Callable[..., Sum], *arguments: object) -> Sum:
        pairs = self._round(partial(_with_state, function, arguments), state)
        sums, states = (_each(itemgetter(k), pairs) for k in range(2))
        total, *state[:] = dask.persist(_tree_sum(sums), *states, optimize_graph=False)
        return total.compute()

    def _round(self, function: Callable[[Dataset, Any], Any], extras: Iterable[Any]) -> list[Any]:
        return _each(partial(_on_block, function, self.role), self._blocks, extras)


def _each(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """A lazy `map`. Rounds under one name would look like one big group of root tasks, which Dask
    places without regard to where their blocks are."""
    task, name = dask.delayed(function), f"fastsgd-round-{uuid4().hex}"
    numbered = enumerate(zip(*arguments, strict=True))
    return [task(*own, dask_key_name=(name, at)) for at, own in numbered]


def _tree_sum(terms: list[Any]) -> Any:
    while len(terms) > 1:
        starts = range(0, len(terms), _FAN_IN)
        terms = [dask.delayed(_add)(*terms[at : at + _FAN_IN]) for at in starts]
    return terms[0]


def _with_state(
    function: Callable[..., Sum], arguments: tuple[object, ...], block: Dataset, old: Floats | int
) -> tuple[Sum, Floats]:
    """It writes to a copy, since Dask may run a task twice."""
    state = block.new_state(old) if isinstance(old, int) else old.copy()
    return function(block.examples, state, *arguments), state


def _apply(method: Callable[[Any], Any], empty: Any, names: Names, block: Any) -> Any:
    if not block.shape[0]:
        return empty
    return method(_partition_values(block, names) if hasattr(block, "iloc") else block)


def _with_index(function: Callable[[Any], Any], partition: Any) -> Any:
    import pandas as pd

    values = function(partition)
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, partition.index)


def map_prediction(estimator: Any, X: Any, finish: object, arguments: tuple[object, ...]) -> Any:
    """The lazy result of `_predict`, with the model as it is now.

    It is an array, unless a frame's rows have no fixed order. Then it has that frame's index.
    """
    header, unnamed = _header(X), copy.deepcopy(estimator)
    estimator._check_names(np.empty((0, 0)) if header is None else header)
    names = vars(unnamed).pop("feature_names_in_", None)

    def method(rows: Any) -> Any:
        return unnamed._predict(rows, finish, *arguments)

    if header is None:
        X = _in_row_blocks(X, with_sizes=False)
        row = np.zeros((1, X.shape[1]), X.dtype)
    else:
        is_single = {*map(str, header.dtypes)} == {"float32"}
        row = np.zeros((1, header.shape[1]), np.float32 if is_single else float)
    empty = method(row)[:0]
    function = partial(_apply, method, empty, names)
    if header is None:
        shape = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (X.chunks[0], empty.shape[1:])}
        return X.map_blocks(function, meta=empty, dtype=empty.dtype, **shape)
    if _shuffles(X.optimize()):
        return X.map_partitions(partial(_with_index, function), meta=_with_index(function, header))
    return X.map_partitions(function, meta=empty)


def gathered(predicted: Any, y: Any, sample_weight: Any) -> tuple[Any, ...]:
    """In memory, and row by row in the same order."""
    return dask.compute(*_computed_together([predicted, y, sample_weight], cells_of))
