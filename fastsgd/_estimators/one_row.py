"""`partial_fit` on one dense row, with everything that can be prepared kept from call to call."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import numba
import numpy as np

from fastsgd._data.features import LARGEST
from fastsgd._estimators.seeds import skipper
from fastsgd._kernels import one_row
from fastsgd._kernels.examples import NO_CLASS
from fastsgd._kernels.rows import padded
from fastsgd._kernels.state import Recipe
from fastsgd._safeguard.stream import CLASS_LOSS_LIMIT, LOSS_FACTOR
from fastsgd._simd.loads import aligned_zeros
from fastsgd._solvers.sgd import Model, initial_states


class RowLearner:
    """Updates an estimator's own `coef_` and `intercept_` in place, until its settings change."""

    @staticmethod
    def suits(fitted: dict[str, Any], X: Any, y: Any) -> bool:
        """Whether more calls like this one could take the short cut."""
        is_plain_row = type(X) is np.ndarray and len(X) == 1 and X.dtype == fitted["coef_"].dtype
        has_extras = (
            fitted["verbose"] or fitted.get("class_weight") or "feature_names_in_" in fitted
        )
        memory, *other_targets = fitted["_memory"]
        return (
            is_plain_row
            and _only_item(y) is not None
            and not (has_extras or other_targets or "iterates" in memory)
        )

    def __init__(self, fitted: dict[str, Any], parameters: tuple[str, ...], recipe: Recipe) -> None:
        self._read_parameters = itemgetter(*parameters)
        self._parameters = self._read_parameters(fitted)
        self._coef, self._intercept = fitted["coef_"], fitted["intercept_"]
        coefs = np.atleast_2d(self._coef)
        n_models, n_columns = coefs.shape
        self._shape, self._dtype = (1, n_columns), coefs.dtype

        numbers = np.zeros(one_row.ROW + n_columns)
        self._row = numbers[one_row.ROW :].reshape(self._shape)
        is_class = "classes_" in fitted
        numbers[one_row.FIRST_CLASS] = float(n_models == 1) if is_class else NO_CLASS
        numbers[one_row.LARGEST_WEIGHT] = LARGEST[coefs.dtype]
        numbers[one_row.LOSS_FACTOR] = LOSS_FACTOR
        if not fitted["safeguard"]:
            numbers[one_row.LOSS_FLOOR] = np.finfo(float).max
        elif is_class:
            numbers[one_row.LOSS_FLOOR] = CLASS_LOSS_LIMIT
        self._target_of: Callable[[Any], Any] = _as_number
        if is_class:
            self._target_of = {
                label: float(k) for k, label in enumerate(fitted["classes_"].tolist())
            }.get

        self._skip_draws = skipper(fitted["random_state"], max(n_models, 2))

        arrays = (
            numbers,
            np.zeros(1, np.uint32),
            aligned_zeros(n_models * padded(n_columns)).reshape(n_models, -1),
            aligned_zeros(padded(n_columns)) if recipe.l1 else None,
            initial_states([recipe], [Model(np.zeros(1))]).repeat(n_models),
            coefs,
            self._intercept,
            fitted["_memory"][0]["zero_loss"],
        )
        # The compiled entry point, called directly, saves finding the arguments' types each time.
        signature = tuple(numba.typeof(argument) for argument in (*arrays, 0.0, 0.0))
        self._learn = partial(one_row.learn_row.compile(signature), *arrays)

    def learn(self, fitted: dict[str, Any], X: Any, y: Any) -> bool:
        """False, with nothing changed, if this call needs the general path."""
        if (
            type(X) is not np.ndarray
            or X.shape != self._shape
            or X.dtype != self._dtype
            or fitted["coef_"] is not self._coef
            or fitted["intercept_"] is not self._intercept
            or self._read_parameters(fitted) != self._parameters
        ):
            return False
        target = self._target_of(_only_item(y))
        if target is None:
            return False
        self._row[...] = X
        loss = self._learn(fitted["t_"] - 1.0, target)
        if loss != loss:
            return False
        if self._skip_draws:
            self._skip_draws()
        fitted["t_"] += 1.0
        fitted["loss_curve_"] = np.array((loss,))
        return True


def _only_item(y: Any) -> Any:
    if type(y) is np.ndarray:
        return y.item() if y.shape == (1,) else None
    return y[0] if type(y) is list and len(y) == 1 and np.isscalar(y[0]) else None


def _as_number(value: Any) -> Any:
    return value if isinstance(value, (float, int, np.floating, np.integer)) else None
