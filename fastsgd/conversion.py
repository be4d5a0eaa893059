"""To and from scikit-learn's own classes, and into their place."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.base import BaseEstimator, clone
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline

from fastsgd._docs import documented
from fastsgd._kernels.losses import CODES, LOSSES
from fastsgd.classifier import Perceptron, SGDClassifier
from fastsgd.linear_regression import LinearRegression
from fastsgd.one_class import SGDOneClassSVM
from fastsgd.regressor import SGDRegressor

_DROP_INS = Perceptron, SGDClassifier, SGDOneClassSVM, SGDRegressor
# Taken at import, since `patch_sklearn` replaces them.
_THEIRS = {cls: getattr(linear_model, cls.__name__) for cls in (*_DROP_INS, LinearRegression)}
_BY_LOSS = {
    loss.name: getattr(linear_model, f"{loss.name.title()}Regressor")
    for loss in LOSSES
    if loss.metric
}
_FITTED = "coef_", "intercept_", "offset_", "classes_", "t_", "n_iter_"
_INPUT = "n_features_in_", "feature_names_in_"


@documented
def to_sklearn(model: BaseEstimator) -> BaseEstimator:
    """A copy of a model in scikit-learn's own classes, which predicts the same.

    The quantile and log-link losses become `QuantileRegressor` and the GLMs, and several targets a
    `MultiOutputRegressor`.
    """
    return _converted(model, _as_theirs, (*_THEIRS,))


@documented
def from_sklearn(model: BaseEstimator) -> BaseEstimator:
    """A copy of a scikit-learn model in fastsgd's classes; the reverse of `to_sklearn`."""
    return _converted(
        model, _as_ours, (*_THEIRS.values(), *_BY_LOSS.values(), MultiOutputRegressor)
    )


def patch_sklearn() -> None:
    """Make `sklearn.linear_model` hand out fastsgd's SGD classes and `Perceptron`.

    Call it before the code that imports them.
    """
    for cls in _DROP_INS:
        setattr(linear_model, cls.__name__, cls)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`, for later imports."""
    for cls in _DROP_INS:
        setattr(linear_model, cls.__name__, _THEIRS[cls])


def _converted(model: Any, convert: Callable[[Any], Any], kinds: tuple[type, ...]) -> Any:
    def each(step: Any) -> Any:
        if not isinstance(step, Pipeline):
            return convert(step) if isinstance(step, kinds) else copy.deepcopy(step)
        pipeline = copy.copy(step)
        pipeline.steps = [(name, each(inner)) for name, inner in step.steps]
        return pipeline

    if not isinstance(model, (*kinds, Pipeline)):
        names = ", ".join(kind.__name__ for kind in kinds)
        raise TypeError(
            f"Cannot convert {type(model).__module__}.{type(model).__name__}: expected a Pipeline "
            f"or one of {names}. For a search, convert its best_estimator_."
        )
    return each(model)


def _built(cls: type, parameters: dict[str, Any]) -> Any:
    accepted = inspect.signature(cls).parameters
    return cls(**copy.deepcopy({name: parameters[name] for name in accepted if name in parameters}))


def _with_attributes(target: Any, source: Any, names: tuple[str, ...] = _FITTED + _INPUT) -> Any:
    for name in names:
        if name in vars(source):
            setattr(target, name, copy.deepcopy(getattr(source, name)))
    return target


def _as_theirs(model: Any) -> Any:
    if isinstance(model, SGDRegressor) and hasattr(model, "coef_") and len(model.intercept_) > 1:
        whole, parts = MultiOutputRegressor(None), []
        for line in range(len(model.intercept_)):
            part = _with_attributes(clone(model), model)
            part.coef_, part.intercept_ = model.coef_[line], model.intercept_[line : line + 1]
            parts.append(_as_theirs(part))
        whole.estimator, whole.estimators_ = clone(parts[0]), parts
        return _with_attributes(whole, model, _INPUT)
    if getattr(model, "loss", None) in _BY_LOSS:
        return _as_exact_solver(model)
    parameters = model.get_params()
    if parameters.get("learning_rate") == "auto":
        del parameters["learning_rate"]
    if parameters.get("eta0") == 0:
        del parameters["eta0"]
    cls = next(theirs for ours, theirs in _THEIRS.items() if isinstance(model, ours))
    return _with_attributes(_built(cls, parameters), model)


def _as_exact_solver(model: SGDRegressor) -> Any:
    needed = "l2" if LOSSES[CODES[model.loss]].has_log_link else "l1"
    cls, is_fitted = _BY_LOSS[model.loss], hasattr(model, "coef_")
    if model.penalty not in (needed, None) and not is_fitted:
        raise ValueError(
            f"{cls.__name__} has only penalty={needed!r}, so it would not fit the same model. "
            "Fit this one first, and convert the result."
        )
    parameters: dict[str, Any] = {
        "fit_intercept": model.fit_intercept,
        "alpha": model.alpha * bool(model.penalty),
    }
    parameters |= {"quantile": model.quantile, "power": model.tweedie_power, "link": "log"}
    solver = _built(cls, parameters)
    if is_fitted:
        solver.fit([[0.0], [0.0]], [1.0, 1.0])  # a GLM sets up its link as it fits
        _with_attributes(solver, model, ("n_iter_", *_INPUT))
        solver.coef_ = np.array(
            model.coef_.toarray() if sp.issparse(model.coef_) else model.coef_
        ).ravel()
        solver.intercept_ = float(model.intercept_[0])
    return solver


def _as_ours(model: Any) -> Any:
    if isinstance(model, MultiOutputRegressor):
        parts = [from_sklearn(part) for part in getattr(model, "estimators_", [model.estimator])]
        if not isinstance(parts[0], SGDRegressor):
            raise TypeError(
                "Only a MultiOutputRegressor of SGDRegressor or a GLM can be converted."
            )
        if len(parts) > 1:
            coefs = np.vstack([part.densify().coef_ for part in parts])
            parts[0].coef_, parts[0].intercept_ = coefs, np.hstack([p.intercept_ for p in parts])
        return _with_attributes(parts[0], model, _INPUT)
    parameters = model.get_params()
    for loss, cls in _BY_LOSS.items():
        if isinstance(model, cls):
            power = parameters.get("power", 1.5)
            if power < 1 or parameters.get("link") == "identity":
                raise ValueError(
                    "fastsgd's Tweedie loss needs a log link and a power of at least 1."
                )
            kept = {
                name: parameters[name]
                for name in ("alpha", "fit_intercept", "quantile")
                if name in parameters
            }
            penalty = "l2" if LOSSES[CODES[loss]].has_log_link else "l1"
            ours = _with_attributes(
                _built(
                    SGDRegressor, kept | {"loss": loss, "penalty": penalty, "tweedie_power": power}
                ),
                model,
            )
            if hasattr(ours, "coef_"):
                ours.intercept_ = np.atleast_1d(ours.intercept_)
            return ours
    cls = next(ours for ours, theirs in _THEIRS.items() if isinstance(model, theirs))
    return _with_attributes(_built(cls, parameters), model)
