"""From the arguments of `fit` to something to take sums over."""

from typing import Any

from fastsgd._data.dataset import Summable, in_memory
from fastsgd._data.features import is_dask


def read(
    X: Any, y: Any, sample_weight: Any, has_classes: bool = False, may_be_weightless: bool = False
) -> Summable:
    if not is_dask(X):
        return in_memory(X, y, sample_weight, has_classes, may_be_weightless)
    from fastsgd._data.dask_blocks import BlockDataset

    return BlockDataset(X, y, sample_weight, has_classes)
