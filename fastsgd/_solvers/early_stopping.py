"""Holding rows out, and scoring a model on them after each epoch."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import BaseShuffleSplit

from fastsgd import _messages
from fastsgd._data import sums
from fastsgd._data.dataset import Dataset, Summable
from fastsgd._data.features import require_finite
from fastsgd._kernels.losses import LOSSES
from fastsgd._kernels.state import Recipe, Role
from fastsgd._simd.loads import Floats
from fastsgd._solvers.objective import Objective


def hold_out(data: Summable, splitter: BaseShuffleSplit) -> NDArray[np.bool_]:
    """A mask of the test rows of a scikit-learn splitter's first split."""
    if not isinstance(data, Dataset):
        raise ValueError("early_stopping is not available on Dask arrays. Stop by tol or max_iter.")
    require_finite(data.examples.rows)  # training will never visit these rows
    held_out = np.zeros(data.n_rows, np.bool_)
    classes = data.examples.targets if data.n_targets == 1 else None
    held_out[next(splitter.split(held_out, classes))[1]] = True
    return held_out


def validator(
    data: Dataset, recipe: Recipe, role: Role, held_out: NDArray[np.bool_]
) -> Callable[[Floats], float]:
    """Accuracy, R² or D² on the held-out rows, weighted by sample but not by class."""
    part = data.seen_as(role._replace(positive_weight=1.0, negative_weight=1.0))
    rows = part.subset(np.flatnonzero(held_out))
    targets, weights = sums.targets_and_weights(rows.examples, rows.selection)
    if not weights.any():  # as in a small bootstrap sample; the rows with weight then stand in
        rows = part
        targets, weights = sums.targets_and_weights(rows.examples, rows.selection)
    if not weights.any():
        raise ValueError(_messages.WEIGHTLESS_VALIDATION)

    if LOSSES[recipe.loss].metric:
        objective = Objective.of(rows, recipe, 0.0, is_capped=False)
        return lambda theta: 1 - objective.mean_loss(theta) / (objective.constant.value or 1.0)
    total = weights.sum()

    def mean(values: Floats | NDArray[np.bool_]) -> float:
        return sums.inner(weights, values.astype(float, copy=False)) / total

    def predict(theta: Floats) -> Floats:
        return sums.predictions(rows.examples.rows, rows.selection, [theta]).ravel()

    if data.classes is not None:
        return lambda theta: mean((predict(theta) > 0) == (targets > 0))
    spread = mean((targets - mean(targets)) ** 2)
    if not np.ptp(targets[weights > 0]):  # R² is undefined, so all targets set its scale
        spread = float(sums.targets_and_weights(part.examples, part.selection)[0].var())
    return lambda theta: 1 - mean((predict(theta) - targets) ** 2) / (spread or 1.0)
