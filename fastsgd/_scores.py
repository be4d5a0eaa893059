"""How good predictions are: R², D² and accuracy."""

import math
from typing import Any

import numpy as np
from sklearn import metrics

from fastsgd._data import targets as checks
from fastsgd._data.features import is_dask
from fastsgd._data.sums import inner
from fastsgd._data.targets import as_labels, as_targets, as_weights, require_domain
from fastsgd._kernels.losses import LOSSES, SQUARED_ERROR
from fastsgd._threads import CACHED_ENTRIES, blocks
from fastsgd._warnings import ignoring_overflow


@ignoring_overflow
def explained(
    y: Any, scores: Any, sample_weight: Any, loss: int = SQUARED_ERROR, parameter: float = 0.0
) -> float:
    """1 - loss / the best constant's, averaged over the targets: R², or for another loss its D²."""
    scores, y, sample_weight = _in_memory(scores, y, sample_weight)
    y = as_targets(y, len(scores), warns=False)
    _check_shapes(y.shape, scores.shape)
    if loss == SQUARED_ERROR and sample_weight is None and y.ndim == 1:  # twenty times as quick
        mean, spread, error = y.mean(), 0.0, 0.0
        for start, stop in blocks(len(y), 1, CACHED_ENTRIES):
            deviations = y[start:stop] - mean
            spread += inner(deviations, deviations)
            np.subtract(y[start:stop], scores[start:stop], out=deviations)
            error += inner(deviations, deviations)
        if spread > (1e-14 * mean) ** 2 * len(y) and math.isfinite(error):
            return 1 - error / spread
    require_domain(checks.require_finite_values(y, "y"), LOSSES[loss], parameter)
    name, keyword = LOSSES[loss].d2_score or ("r2_score", "")
    options: dict[str, Any] = {keyword: parameter} if keyword else {}
    options["sample_weight"] = None if sample_weight is None else as_weights(sample_weight, len(y))
    predicted = np.exp(scores) if LOSSES[loss].has_log_link else scores
    columns = zip(y.reshape(len(y), -1).T, predicted.reshape(len(y), -1).T, strict=True)
    return float(np.mean([getattr(metrics, name)(*pair, **options) for pair in columns]))


def _check_shapes(given: tuple[int, ...], predicted: tuple[int, ...]) -> None:
    if given != predicted:
        raise ValueError(f"y has the shape {given}, but the model predicts {predicted}.")


def _in_memory(predicted: Any, y: Any, sample_weight: Any) -> tuple[Any, ...]:
    if not is_dask(predicted):
        return predicted, y, sample_weight
    from fastsgd._data.dask_blocks import gathered

    return gathered(predicted, y, sample_weight)


def accuracy(y: Any, predicted: Any, sample_weight: Any) -> float:
    predicted, y, sample_weight = _in_memory(predicted, y, sample_weight)
    labels = as_labels(y, len(predicted))
    _check_shapes(labels.shape, predicted.shape)
    if sample_weight is not None:
        sample_weight = as_weights(sample_weight, len(labels))
    elif labels.ndim == 1 and labels.dtype.kind == predicted.dtype.kind != "O":
        return np.count_nonzero(labels == predicted) / labels.size
    return float(metrics.accuracy_score(labels, predicted, sample_weight=sample_weight))
