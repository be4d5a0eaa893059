"""Models leave for scikit-learn's classes and come back, and the tools for those then work."""

import inspect
import pickle
import re
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, linear_model
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastsgd
from fastsgd import Perceptron, SGDClassifier, SGDRegressor, from_sklearn, to_sklearn
from tests.processes import run_python

X = pd.DataFrame(np.random.default_rng(0).standard_normal((300, 3)), columns=[*"abc"])
Y = np.exp(0.3 * X.a - 0.2 * X.b).to_numpy()
LABELS = np.array([*"xyz"])[X.to_numpy().argmax(axis=1)]
CASES = {
    "regressor": (SGDRegressor(random_state=0), Y),
    "auto": (SGDRegressor(learning_rate="auto"), Y),
    "targets": (SGDRegressor(random_state=0), np.c_[Y, 2 * Y]),
    "count targets": (SGDRegressor("poisson"), np.c_[Y, 2 * Y]),
    **{loss: (SGDRegressor(loss), Y) for loss in ("quantile", "poisson", "gamma", "tweedie")},
    "classifier": (SGDClassifier("log_loss", alpha=0.01, random_state=0), LABELS),
    "perceptron": (Perceptron(), LABELS),
    "one class": (fastsgd.SGDOneClassSVM(random_state=0), None),
    "wrapped targets": (MultiOutputRegressor(SGDRegressor(random_state=0)), np.c_[Y, 2 * Y]),
    "selector": (make_pipeline(SelectFromModel(SGDRegressor()), SGDRegressor()), Y),
    "search": (fastsgd.SGDSearchCV(SGDRegressor(), {"alpha": [0.01, 0.1]}), Y),
    "textbook": (fastsgd.LinearRegression(), Y),
}


def outputs(model):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.filterwarnings("error::UserWarning", "ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_there_and_back_predicts_the_same(name, in_pipeline):
    model, y = clone(CASES[name][0]), CASES[name][1]
    model = (make_pipeline(StandardScaler(), model) if in_pipeline else model).fit(X, y)
    theirs = to_sklearn(model)
    assert b"fastsgd" not in pickle.dumps(theirs)
    for converted in theirs, from_sklearn(theirs):
        assert_allclose(outputs(converted), outputs(model), atol=1e-12)


@pytest.mark.parametrize(("name", "y"), [("SGDRegressor", Y), ("SGDClassifier", LABELS)])
def test_an_unaveraged_stream_goes_on_exactly(name, y):
    options = {"classes": np.unique(y)} if name == "SGDClassifier" else {}
    ours, theirs = (
        getattr(library, name)(random_state=0).partial_fit(X[:99], y[:99], **options)
        for library in (fastsgd, linear_model)
    )
    moved = [from_sklearn(theirs), to_sklearn(ours)]
    for model in moved:
        assert_allclose(
            model.partial_fit(X[99:], y[99:]).coef_,
            clone(theirs).partial_fit(X[:99], y[:99], **options).partial_fit(X[99:], y[99:]).coef_,
        )


def test_unfitted_models_and_refusals():
    assert to_sklearn(SGDRegressor("huber", alpha=0.5)).get_params()["alpha"] == 0.5
    old = from_sklearn(linear_model.SGDClassifier(eta0=0.0, alpha=0.01, random_state=0))
    theirs = linear_model.SGDClassifier(alpha=0.01, random_state=0)
    assert_allclose(old.fit(X, LABELS).coef_, theirs.fit(X, LABELS).coef_)
    with pytest.raises(ValueError, match="Fit this one first"):
        to_sklearn(SGDRegressor("poisson", penalty="l1"))
    with pytest.raises(TypeError, match="Ridge"):
        from_sklearn(linear_model.Ridge())


@pytest.mark.parametrize("name", ["regressor", "targets", "poisson", "classifier"])
def test_onnx(name):
    import onnxruntime
    import skl2onnx

    model, rows = clone(CASES[name][0]), X.to_numpy(np.float32)
    graph = skl2onnx.to_onnx(to_sklearn(model.fit(rows, CASES[name][1])), rows[:1])
    result = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": rows})[0]
    expected = model.predict(rows)
    assert_array_equal(result, expected) if name == "classifier" else assert_allclose(
        result.reshape(expected.shape), expected, 1e-4
    )


def test_mlflow_skops_and_eli5(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    import eli5
    import mlflow.sklearn
    import skops.io

    model = SGDRegressor(random_state=0).fit(X, Y)
    mlflow.sklearn.save_model(to_sklearn(model), tmp_path / "model")
    stored = skops.io.dumps(to_sklearn(model))
    for loaded in mlflow.sklearn.load_model(str(tmp_path / "model")), skops.io.loads(stored):
        assert_allclose(loaded.predict(X), model.predict(X))
    weights = eli5.explain_weights_df(to_sklearn(model), feature_names=[*"abc"])
    assert_allclose(weights.set_index("feature").weight[[*"abc"]], model.coef_)


def test_patching():
    original = linear_model.SGDRegressor
    fastsgd.patch_sklearn()
    try:
        assert linear_model.SGDRegressor is SGDRegressor
        assert type(to_sklearn(linear_model.SGDRegressor())) is original
    finally:
        fastsgd.unpatch_sklearn()
    assert linear_model.SGDRegressor is original


@pytest.mark.parametrize("settings", [{}, {"penalty": "l1", "eta0": 0.1}])
def test_the_perceptron_equals_scikit_learns(settings):
    ours = Perceptron(safeguard=False, **settings).fit(X, LABELS)
    theirs = linear_model.Perceptron(**settings).fit(X, LABELS)
    assert_allclose(ours.coef_, theirs.coef_)
    assert ours.get_params().items() >= theirs.get_params().items()
    assert not hasattr(ours, "predict_proba")


def test_the_tutorials_theta():
    model = fastsgd.LinearRegression()
    assert model._theta is None
    assert_array_equal(model.fit(X, Y)._theta, [model.intercept_, *model.coef_])


@pytest.mark.parametrize("name", [name for name in fastsgd.__all__ if name != "reference"])
def test_help_names_every_parameter(name):
    thing = getattr(fastsgd, name)
    methods = [m for n, m in inspect.getmembers(thing, inspect.isroutine) if not n.startswith("_")]
    own = [m for m in methods if (getattr(m, "__module__", None) or "").startswith("fastsgd")]
    for each in (
        [thing, *own] if not (isinstance(thing, type) and issubclass(thing, Exception)) else []
    ):
        for parameter in inspect.signature(each).parameters.keys() - {"self"}:
            assert re.search(rf"^\**{parameter} : ", inspect.getdoc(each), re.MULTILINE), each
    assert thing.__doc__


@pytest.mark.parametrize("cls", [SGDRegressor, SGDClassifier])
def test_the_type_of_loss_lists_every_loss(cls):
    assert {*get_args(inspect.signature(cls).parameters["loss"].annotation)} == {
        *cls.loss_functions,
        *["softmax"] * (cls is SGDClassifier),
    }


class Logistic(SGDClassifier):
    def __init__(self, alpha=0.01):
        super().__init__("log_loss", alpha=alpha, random_state=0)


class Shouting(Logistic):
    def predict(self, X):
        return np.char.upper(super().predict(X))


def test_a_subclass_is_converted_faithfully_or_refused():
    model = Logistic().fit(X, LABELS)
    assert_allclose(to_sklearn(model).predict_proba(X), model.predict_proba(X))
    with pytest.raises(TypeError, match="its own predict"):
        to_sklearn(Shouting())


@pytest.mark.parametrize("settings", [{"fit_intercept": False}, {"positive": True}])
def test_settings_that_fastsgd_lacks_are_refused(settings):
    with pytest.raises(ValueError, match="neither positive nor fit_intercept"):
        from_sklearn(linear_model.LinearRegression(**settings))


def test_metadata_requests_are_kept():
    with config_context(enable_metadata_routing=True):
        model = linear_model.SGDRegressor().set_fit_request(sample_weight="importance")
    for converted in from_sklearn(model), to_sklearn(from_sklearn(model)):
        assert converted.get_metadata_routing().fit.requests["sample_weight"] == "importance"


@pytest.mark.parametrize("interface", ["sparray", "spmatrix"])
def test_sparsified_models(interface):
    with config_context(sparse_interface=interface):
        theirs = linear_model.SGDRegressor(random_state=0).fit(X, Y)
        expected, ours = theirs.predict(X), from_sklearn(theirs.sparsify())
    assert_allclose(ours.predict(X), expected)
    assert to_sklearn(ours).coef_.shape == (3,)
    assert_allclose(to_sklearn(ours).predict(X), expected)
    assert ours.partial_fit(X, Y).coef_.shape == (3,)


@pytest.mark.thorough
def test_exporters_that_are_imported_after_patching(tmp_path):
    script = """
    import os, sys, numpy as np, fastsgd
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.chdir(sys.argv[1])
    fastsgd.patch_sklearn()
    import eli5, mlflow.sklearn, skl2onnx, skops.io
    from sklearn.linear_model import SGDRegressor

    X = np.eye(3, dtype="f4")
    model = fastsgd.to_sklearn(SGDRegressor(learning_rate="auto").fit(X, [1, 2, 3]).sparsify())
    skl2onnx.to_onnx(model, X)
    mlflow.sklearn.save_model(model, "model", pip_requirements=[])
    skops.io.loads(skops.io.dumps(model))
    print(SGDRegressor.__module__, len(eli5.explain_weights_df(model)))
    """
    assert run_python(script, tmp_path).endswith("fastsgd.regressor 4")
