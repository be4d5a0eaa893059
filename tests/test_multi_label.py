"""Each label gets the result of its own fit."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier

import fastsgd
from fastsgd import LogisticRegression, SGDClassifier, SGDSearchCV
from tests.marks import RESCUES

GENERATOR = np.random.default_rng(0)
X = GENERATOR.standard_normal((300, 8))
Y = (X @ GENERATOR.standard_normal((8, 19)) + GENERATOR.logistic(size=(300, 19)) > 1).astype(int)


@pytest.mark.parametrize("X", [X, np.tile(X, 40) / 6], ids=["narrow", "wide"])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
def test_plain_fits_are_scikit_learns(X, layout, loss):
    settings = {"loss": loss, "alpha": 0.01, "random_state": 0}
    ours = SGDClassifier(safeguard=False, **settings).fit(layout(X), Y)
    theirs = OneVsRestClassifier(linear_model.SGDClassifier(**settings)).fit(layout(X), Y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-8)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.score(X, Y) == theirs.score(X, Y)
    assert_array_equal(ours.classes_, theirs.classes_)
    if loss == "log_loss":
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-8)


@RESCUES
@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "log_loss", "class_weight": "balanced"},
        {"loss": "modified_huber", "class_weight": {0: 1, 1: 3}, "average": True},
        {"loss": "softmax", "penalty": "l1"},
    ],
)
def test_guarded_fits_are_separate_fits(settings, scale):
    model, weights = SGDClassifier(random_state=0, **settings), np.arange(300) % 3
    together = clone(model).fit(scale * X, Y[:, :5], sample_weight=weights)
    for coef, curve, y in zip(together.coef_, together.loss_curve_, Y.T, strict=False):
        assert_allclose(coef, model.fit(scale * X, y, sample_weight=weights).coef_[0], rtol=1e-5)
        assert curve.size == model.loss_curve_.size


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
def test_labels_that_share_the_solvers_passes_reach_their_own_optima(layout, loss):
    wide = layout(np.hstack([X, np.random.default_rng(1).normal(0, 0.2, (300, 600))]) / 6)
    model = SGDClassifier(loss, alpha=1e-3, learning_rate="auto", class_weight="balanced")
    together = clone(model).fit(wide, Y)
    for label in 0, 9, 18:
        model.set_params(tol=1e-6).fit(wide, Y[:, label])
        # The objective is alpha-strongly convex in the weights.
        distance = np.sum((together.coef_[label] - model.coef_[0]) ** 2)
        assert 1e-3 * distance / 2 <= 1.1 * together.dual_gap_[label] < 1e-3


@RESCUES
@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("loss", ["hinge", "log_loss", "softmax"])
def test_streams_are_separate_streams(loss, scale):
    models = [SGDClassifier(loss, random_state=0) for _ in range(4)]
    for rows in [*np.split(np.arange(300), 6)] * 2:
        models[3] = pickle.loads(pickle.dumps(models[3].partial_fit(scale * X[rows], Y[rows, :3])))
        for model, y in zip(models[:3], Y.T, strict=False):
            model.partial_fit(scale * X[rows], y[rows], classes=[0, 1])
    assert_allclose(models[3].coef_, np.vstack([each.coef_ for each in models[:3]]), rtol=1e-6)
    assert_allclose(models[3].progressive_loss_, [each.progressive_loss_ for each in models[:3]])


@RESCUES
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("hold", [sp.csr_array, sp.csc_matrix, pd.DataFrame, np.ndarray.tolist])
def test_any_kind_of_y(hold, method):
    clean, other = (getattr(SGDClassifier(random_state=0), method)(X, y) for y in (Y, hold(Y > 0)))
    assert_array_equal(clean.coef_, other.coef_)
    assert other.score(X, hold(Y)) == metrics.accuracy_score(Y, clean.predict(X))


def test_dask():
    blocks, model = da.from_array(X, (100, 8)), SGDClassifier("softmax", class_weight="balanced")
    expected = clone(model).fit(X, Y[:, :3])
    for y in da.from_array(Y[:, :3]), sp.csr_array(Y[:, :3]):
        assert_allclose(model.fit(blocks, y).coef_, expected.coef_, rtol=1e-6)
        assert model.score(blocks, y) == expected.score(X, Y[:, :3])


@RESCUES
@pytest.mark.parametrize("loss", ["hinge", "log_loss", "softmax"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"class_weight": "balanced"}, {"learning_rate": "auto"}, {"early_stopping": True}],
)
def test_a_label_may_be_never_or_always_set(settings, loss):
    y = np.column_stack([np.zeros(300), Y[:, 0], np.ones(300)])
    predicted = SGDClassifier(loss, random_state=0, **settings).fit(X, y).predict(X)
    assert_array_equal(predicted[:, [0, 2]], y[:, [0, 2]])
    assert np.mean(predicted[:, 1] == y[:, 1]) > 0.7


def test_what_is_no_matrix_of_labels_is_refused():
    with pytest.raises(ValueError, match="matrix of 0 and 1"):
        SGDClassifier().fit(X, 2 * Y)
    with pytest.raises(ValueError, match="SGDClassifier takes several labels"):
        LogisticRegression().fit(X, Y)
    three = SGDClassifier("softmax").fit(X, np.arange(300) % 3)
    labelled = SGDClassifier("softmax").fit(X, Y[:, :3])
    for model, y in (three, Y[:, :3]), (labelled, Y[:, 0]), (labelled, Y):
        before = model.coef_.copy()
        with pytest.raises(ValueError, match=r"earlier calls|this y needs"):
            model.partial_fit(X, y)
        assert_array_equal(model.coef_, before)
    assert labelled.fit(X, Y[:, 0]).predict(X).shape == (300,)


@RESCUES
@pytest.mark.parametrize("loss", ["log_loss", "softmax"])
def test_to_sklearn(loss):
    model = SGDClassifier(loss, random_state=0).fit(X, Y)
    theirs = fastsgd.to_sklearn(model)
    assert_allclose(theirs.predict_proba(X), model.predict_proba(X))
    assert_array_equal(theirs.predict(X), model.predict(X))


@RESCUES
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("safeguard", [True, False])
def test_searches(class_weight, safeguard):
    model = SGDClassifier(
        "log_loss", class_weight=class_weight, safeguard=safeguard, random_state=0
    )
    grid = {"alpha": [0.01, 0.1, 1]}
    ours, theirs = (
        cls(model, grid, scoring="roc_auc").fit(X, Y[:, :4]).cv_results_["mean_test_score"]
        for cls in (SGDSearchCV, GridSearchCV)
    )
    assert_allclose(ours, theirs)
