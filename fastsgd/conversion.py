"""To and from scikit-learn's own classes, and into their place."""

import copy
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from sklearn import config_context, linear_model
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelBinarizer

from fastsgd._data.sparse import densified
from fastsgd._docs import documented
from fastsgd._settings import settings_for
from fastsgd.classifier import LogisticRegression, Perceptron, SGDClassifier
from fastsgd.linear_regression import LinearRegression
from fastsgd.one_class import SGDOneClassSVM
from fastsgd.regressor import SGDRegressor
from fastsgd.search import SGDSearchCV

_DROP_INS = {cls.__name__: cls for cls in (Perceptron, SGDClassifier, SGDOneClassSVM, SGDRegressor)}
_OURS = *_DROP_INS.values(), LinearRegression, LogisticRegression
_THEIRS = {cls: vars(linear_model)[cls.__name__] for cls in _OURS}
# These look scikit-learn's classes up by name, and know no others.
_EXPORTERS = "eli5", "mlflow", "skl2onnx", "skops"
_PENALTIES = {"quantile": "l1", "tweedie": "l2", "poisson": "l2", "gamma": "l2"}
_BY_LOSS = {loss: getattr(linear_model, f"{loss.title()}Regressor") for loss in _PENALTIES}
_ONLY_OURS = {"learning_rate": "auto", "eta0": 0}
_FITTED = "coef_", "intercept_", "offset_", "classes_", "t_", "n_iter_"
_INPUT = "n_features_in_", "feature_names_in_"


@documented
def to_sklearn(model: BaseEstimator) -> BaseEstimator:
    """A copy of a model in scikit-learn's own classes, which predicts the same.

    The quantile and log-link losses become `QuantileRegressor` and the GLMs, and softmax a
    `LogisticRegression`. Several targets become a `MultiOutputRegressor`, and several labels a
    `OneVsRestClassifier`.
    """
    return _converted(model, _as_theirs, (*_THEIRS, SGDSearchCV))


@documented
def from_sklearn(model: BaseEstimator) -> BaseEstimator:
    """A copy of a scikit-learn model in fastsgd's classes; the reverse of `to_sklearn`."""
    kinds = *_THEIRS.values(), *_BY_LOSS.values(), MultiOutputRegressor
    return _converted(model, _as_ours, kinds)


class _Patched(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        frame = inspect.currentframe() if name in _DROP_INS else None
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] not in _EXPORTERS:
            frame = frame.f_back
        is_ours = name in _DROP_INS and not frame
        return _DROP_INS[name] if is_ours else super().__getattribute__(name)


def patch_sklearn() -> None:
    """Make `sklearn.linear_model` hand out fastsgd's SGD classes and `Perceptron`.

    Call it before the code that imports them.
    """
    linear_model.__class__ = _Patched


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`, for later imports."""
    linear_model.__class__ = ModuleType


def _converted(model: Any, convert: Callable[[Any], Any], kinds: tuple[type, ...]) -> Any:
    """A copy in which every instance of `kinds`, however deep, is converted."""
    found = []

    def each(value: Any) -> Any:
        if isinstance(value, kinds):
            found.append(_require_plain(value, kinds))
            if not isinstance(value, SGDSearchCV):
                return convert(value)
        if type(value) in (list, tuple):
            return type(value)(map(each, value))
        if isinstance(value, dict) or (isinstance(value, np.ndarray) and value.dtype == object):
            twin = copy.copy(value)
            for key in value if isinstance(value, dict) else np.ndindex(value.shape):
                twin[key] = each(value[key])
            return twin
        if not (isinstance(value, BaseEstimator) or "sklearn.metrics" in type(value).__module__):
            return copy.deepcopy(value)
        twin = object.__new__(GridSearchCV if isinstance(value, kinds) else type(value))
        vars(twin).update(each(vars(value)))
        held = [*map(type, vars(twin).values())]
        if hasattr(value, "get_support") and MultiOutputRegressor in held:
            raise ValueError("A selector needs coef_, which several targets lose in scikit-learn.")
        return twin

    result = each(model)
    if not (found or isinstance(model, Pipeline)):
        raise TypeError(
            f"Cannot convert {type(model).__module__}.{type(model).__name__}: it neither is nor "
            f"holds one of {', '.join(kind.__name__ for kind in kinds)}."
        )
    return result


def _require_plain(model: Any, kinds: tuple[type, ...]) -> type:
    """Its nearest class among `kinds`. A subclass may only have fixed some parameters."""
    for cls in type(model).__mro__:
        if cls in kinds:
            break
        if own := [n for n, v in vars(cls).items() if inspect.isfunction(v) and n != "__init__"]:
            raise TypeError(f"Converted, {type(model).__name__} would lose its own {own[0]}.")
    return cls


def _built(cls: type, parameters: dict[str, Any]) -> Any:
    accepted = inspect.signature(cls).parameters
    return cls(**copy.deepcopy({name: parameters[name] for name in accepted if name in parameters}))


def _with_attributes(target: Any, source: Any, names: tuple[str, ...] = _FITTED + _INPUT) -> Any:
    for name in names:
        if name in vars(source):
            setattr(target, name, copy.deepcopy(getattr(source, name)))
    with config_context(enable_metadata_routing=True):
        for method in "fit", "partial_fit", "score":
            known, asked = _requests(target, method), _requests(source, method)
            if asked := {name: asked[name] for name in known if asked.get(name) is not None}:
                getattr(target, f"set_{method}_request")(**asked)
    return target


def _requests(model: Any, method: str) -> dict[str, object]:
    return getattr(getattr(model.get_metadata_routing(), method, None), "requests", {})


def _as_theirs(model: Any) -> Any:
    if hasattr(model, "coef_") and not isinstance(model.coef_, np.ndarray):  # exporters need that
        model = copy.copy(model)
        model.coef_ = model._as_coef(densified(model._weights()[0]))
    has_targets = isinstance(model, SGDRegressor) and np.size(vars(model).get("intercept_", 0)) > 1
    if has_targets or getattr(model, "multilabel_", False):
        return _as_separate_models(model, has_targets)
    if vars(model).get("alpha") == "auto":
        model = copy.copy(model).set_params(alpha=vars(model).get("alpha_", SGDRegressor.alpha))
    if isinstance(model, SGDClassifier) and model.loss == "softmax":
        model = _as_logistic_regression(model)
    if getattr(model, "loss", None) in _BY_LOSS:
        return _as_exact_solver(model)
    # `get_params` would miss those that a subclass has fixed.
    parameters = {k: v for k, v in vars(model).items() if k not in _ONLY_OURS or v != _ONLY_OURS[k]}
    cls = next(theirs for ours, theirs in _THEIRS.items() if isinstance(model, ours))
    return _with_attributes(_built(cls, parameters), model)


def _as_separate_models(model: Any, has_targets: bool) -> Any:
    parts = [_with_attributes(clone(model), model) for _ in model.intercept_]
    for part, coef, intercept in zip(parts, model.coef_, model.intercept_, strict=True):
        part.coef_, part.intercept_ = part._as_coef(coef[None]), np.array([intercept])
        vars(part).update({} if has_targets else {"classes_": np.arange(2)})
    parts = [*map(_as_theirs, parts)]
    whole = (MultiOutputRegressor if has_targets else OneVsRestClassifier)(clone(parts[0]))
    whole.estimators_ = parts
    if not has_targets:
        whole.label_binarizer_ = LabelBinarizer().fit(np.eye(len(parts), dtype=int))
    return _with_attributes(whole, model, ("classes_", *_INPUT))


def _as_logistic_regression(model: SGDClassifier) -> LogisticRegression:
    """C is 1 / (alpha · rows). A fit's rows follow from `t_`, and a stream's are all so far."""
    if not hasattr(model, "coef_"):
        raise ValueError("C depends on the number of rows. Fit this model first, and convert that.")
    _, _, l1, l2, *_ = settings_for(model._checked_parameters(), False)
    twin = LogisticRegression(C=np.inf, solver="saga" if l1 else "lbfgs")
    twin.class_weight, twin.fit_intercept = model.class_weight, model.fit_intercept
    if l1 or l2:
        twin.C, twin.l1_ratio = model.n_iter_ / (model.t_ - 1) / (l1 + l2), l1 / (l1 + l2)
    _with_attributes(twin, model).n_iter_ = np.array([model.n_iter_], np.int32)
    return twin


def _as_exact_solver(model: SGDRegressor) -> Any:
    cls, needed, is_fitted = _BY_LOSS[model.loss], _PENALTIES[model.loss], hasattr(model, "coef_")
    if model.penalty not in (needed, None) and not is_fitted:
        raise ValueError(
            f"{cls.__name__} has only penalty={needed!r}, so it would not fit the same model. "
            "Fit this one first, and convert the result."
        )
    parameters = {"alpha": model.alpha * bool(model.penalty), "power": model.tweedie_power}
    parameters |= {"fit_intercept": model.fit_intercept, "quantile": model.quantile}
    solver = _with_attributes(_built(cls, {**parameters, "link": "log"}), model, ())
    if is_fitted:
        solver.fit([[0.0], [0.0]], [1.0, 1.0])  # a GLM sets up its link as it fits
        _with_attributes(solver, model, ("n_iter_", *_INPUT))
        solver.coef_ = model.coef_.flatten()
        solver.intercept_ = float(model.intercept_[0])
    return solver


def _as_ours(model: Any) -> Any:
    if isinstance(model, MultiOutputRegressor):
        parts = [from_sklearn(part) for part in getattr(model, "estimators_", [model.estimator])]
        if not isinstance(parts[0], SGDRegressor):
            raise TypeError("A MultiOutputRegressor has to hold an SGDRegressor or a GLM.")
        if len(parts) > 1:
            coefs = np.vstack([part.densify().coef_ for part in parts])
            parts[0].coef_, parts[0].intercept_ = coefs, np.hstack([p.intercept_ for p in parts])
        return _with_attributes(parts[0], model, _INPUT)
    if isinstance(model, _THEIRS[LinearRegression]) and (model.positive or not model.fit_intercept):
        raise ValueError("fastsgd's LinearRegression has neither positive nor fit_intercept=False.")
    for loss, cls in _BY_LOSS.items():
        if isinstance(model, cls):
            return _from_exact_solver(model, loss)
    cls = next(ours for ours, theirs in _THEIRS.items() if isinstance(model, theirs))
    return _with_attributes(_built(cls, vars(model)), model)


def _from_exact_solver(model: Any, loss: str) -> SGDRegressor:
    power = getattr(model, "power", 1.5)
    if power < 1 or getattr(model, "link", "log") == "identity":
        raise ValueError("fastsgd's Tweedie loss needs a log link and a power of at least 1.")
    ours = SGDRegressor(alpha=model.alpha, fit_intercept=model.fit_intercept, tweedie_power=power)
    ours.set_params(loss=loss, penalty=_PENALTIES[loss], quantile=getattr(model, "quantile", 0.5))
    if hasattr(_with_attributes(ours, model), "coef_"):
        ours.intercept_ = np.atleast_1d(ours.intercept_)
    return ours
