"""What every fitted model shares: checking new rows, predicting, and pickling."""

import math
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from fastsgd._data.features import FLOATS, is_dask
from fastsgd._estimators.prediction import as_predictable, linear_scores, r_squared

FORMAT_VERSION = 2
_OPTIONAL_ATTRIBUTES = "feature_names_in_", "loss_curve_", "n_iter_"


class LinearModel(BaseEstimator):
    coef_: Any
    intercept_: Any
    n_features_in_: int

    _not_pickled: ClassVar[tuple[str, ...]] = ()

    def _bias(self) -> Any:
        return self.intercept_

    def _weights(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """A line of weights and an intercept for each model. Callers can assign both, so check."""
        name = type(self).__name__
        if not hasattr(self, "coef_"):
            raise NotFittedError(f"This {name} instance is not fitted yet. Fit it before using it.")
        coefs = np.atleast_2d(
            self.coef_.toarray() if sp.issparse(self.coef_) else np.asarray(self.coef_)
        )
        intercepts = np.asarray(self._bias()).reshape(-1)
        if intercepts.size == 1:
            intercepts = intercepts.repeat(len(coefs))
        expected = intercepts.size, getattr(self, "n_features_in_", coefs.shape[1])
        if coefs.shape != expected:
            raise ValueError(
                f"coef_ of this {name} has shape {coefs.shape}, but {expected} is expected."
            )
        return coefs, intercepts

    def _check_names(self, X: Any) -> None:
        if hasattr(self, "feature_names_in_") or not (type(X) is np.ndarray or sp.issparse(X)):
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)

    def _check_width(self, n_columns: int, expected: int) -> None:
        if n_columns != expected:
            raise ValueError(
                f"X has {n_columns} features, but {type(self).__name__} "
                f"is expecting {expected} features as input."
            )

    def _scores(self, X: Any) -> NDArray[Any]:
        """X · coef_ + intercept_: 1-D for one model, and otherwise a column for each."""
        fitted = self.__dict__
        coef = fitted.get("coef_")
        # One plain row is all overhead, so it gets the fewest checks that are still safe.
        if (
            type(X) is type(coef) is np.ndarray
            and X.shape == (1, fitted.get("n_features_in_"))
            and X.dtype is coef.dtype
            and X.dtype in FLOATS
            and "feature_names_in_" not in fitted
            and coef.shape[-1:] == X.shape[1:]
        ):
            scores = coef.dot(X[0]) + self._bias() if coef.ndim == 2 else X.dot(coef) + self._bias()
            if scores.shape == (coef.size // X.size,) and math.isfinite(sum(scores.tolist())):
                return scores if scores.size == 1 else scores[None]

        coefs, intercepts = self._weights()
        self._check_names(X)
        data = as_predictable(X)
        n_columns = data.shape[1] if isinstance(data, np.ndarray) else data.n_columns
        self._check_width(n_columns, coefs.shape[1])
        scores = linear_scores(data, coefs, intercepts, fitted.get("feature_names_in_"))
        return scores.reshape(-1) if len(coefs) == 1 else scores

    def _lazily(self, method: str, X: Any) -> Any:
        from fastsgd._data.dask_blocks import map_method

        return map_method(self, method, X)

    def _commit(self, fitted: dict[str, Any], n_columns: int, names: Any) -> None:
        """Replace every fitted attribute in one step, so that a failed fit changes nothing."""
        kept = self.__dict__.copy()
        for name in (*_OPTIONAL_ATTRIBUTES, *self._not_pickled):
            kept.pop(name, None)
        if names is not None:
            kept["feature_names_in_"] = names
        self.__dict__ = {**kept, **fitted, "n_features_in_": n_columns}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: value for name, value in self.__dict__.items() if name not in self._not_pickled
        }
        return {**state, "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This model was stored in format {version}, "
                f"and this fastsgd reads up to {FORMAT_VERSION}. Upgrade fastsgd."
            )
        if version < 2 and "nu" in state:
            state["safeguard"] = True
        self.__dict__.update(state)


class LinearRegressor(RegressorMixin, LinearModel):
    def predict(self, X: Any) -> Any:
        """X · coef_ + intercept_, with a column for each target if there are several."""
        if type(X) is not np.ndarray and is_dask(X):
            return self._lazily("predict", X)
        return self._scores(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        if is_dask(X):
            from fastsgd._data.dask_blocks import r_squared as lazy_r_squared

            return lazy_r_squared(y, self.predict(X), sample_weight)
        return r_squared(y, self.predict(X), sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
