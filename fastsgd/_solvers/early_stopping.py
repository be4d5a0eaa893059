"""Holding rows out, and scoring a model on them after each epoch."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd import _messages
from fastsgd._data import passes
from fastsgd._data.features import require_finite
from fastsgd._data.table import Table
from fastsgd._kernels.examples import NO_CLASS
from fastsgd._simd.loads import Floats


def hold_out(table: Any, splitter: Any) -> NDArray[np.bool_]:
    """A mask of the test rows of a scikit-learn splitter's first split."""
    if not isinstance(table, Table):
        raise ValueError("early_stopping is not available on Dask arrays. Stop by tol or max_iter.")
    require_finite(table.examples.rows)  # training will never visit these rows
    held_out = np.zeros(table.n_rows, np.bool_)
    classes = table.examples.targets if table.n_targets == 1 else None
    held_out[next(splitter.split(held_out, classes))[1]] = True
    return held_out


def validator(part: Table, held_out: NDArray[np.bool_]) -> Callable[[Floats], float]:
    """Accuracy or R² on the held-out rows, weighted by sample but not by class."""
    rows = part.viewed(positive_weight=1.0, negative_weight=1.0).subset(np.flatnonzero(held_out))
    targets, weights = passes.targets_and_weights(rows.examples, rows.selection)
    if not weights.any():
        raise ValueError(_messages.WEIGHTLESS_VALIDATION)

    def mean(values: NDArray[Any]) -> float:
        return float(np.einsum("i,i", weights, values) / weights.sum())

    def predict(theta: Floats) -> Floats:
        return passes.predictions(rows.examples.rows, rows.selection, theta[None]).ravel()

    if part.examples.positive != NO_CLASS:
        return lambda theta: mean((predict(theta) > 0) == (targets > 0))
    spread = mean((targets - mean(targets)) ** 2)
    if not np.ptp(targets[weights > 0]):  # R² is undefined, so all targets set its scale
        spread = float(passes.targets_and_weights(part.examples, part.selection)[0].var())
    return lambda theta: 1 - mean((predict(theta) - targets) ** 2) / (spread or 1.0)
