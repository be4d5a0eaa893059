"""Batches take other kernels than single rows do. All agree with NumPy and scikit-learn."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

from fastsgd import from_sklearn


def with_repeated_columns(X):
    """Each value as two halves, unsorted."""
    n_rows, n_columns = X.shape
    columns, starts = np.tile(np.arange(n_columns), 2 * n_rows), np.arange(n_rows + 1)
    return sp.csr_array((np.c_[X, X].ravel() / 2, columns, 2 * n_columns * starts), X.shape)


def pair(loss, n_classes, n_columns):
    generator, theirs = np.random.default_rng(0), linear_model.SGDClassifier(loss)
    n_models = 1 if n_classes == 2 else n_classes
    theirs.classes_, theirs.n_features_in_ = np.arange(n_classes), n_columns
    theirs.coef_ = generator.standard_normal((n_models, n_columns))
    theirs.intercept_ = generator.standard_normal(n_models)
    return from_sklearn(theirs), theirs


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, with_repeated_columns])
@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
@pytest.mark.parametrize("n_classes", [2, 3, 8, 9, 25])
@pytest.mark.parametrize("shape", [(1, 5), (33, 5), (1001, 5), (301, 40)])
def test_scores_classes_and_probabilities(container, loss, n_classes, shape):
    X = np.random.default_rng(1).standard_normal(shape).clip(min=0)
    ours, theirs = pair(loss, n_classes, shape[1])
    scores = X @ theirs.coef_.T + theirs.intercept_
    assert_allclose(ours.decision_function(container(X)).reshape(scores.shape), scores, atol=1e-13)
    assert_array_equal(ours.predict(container(X)), theirs.predict(X))
    assert_allclose(ours.predict_proba(container(X)), theirs.predict_proba(X), atol=1e-13)


def test_blocks_on_threads_keep_to_their_own_rows():
    X = np.random.default_rng(1).standard_normal((1_000_003, 2))
    ours, theirs = pair("hinge", 3, 2)
    assert_allclose(ours.decision_function(X), X @ theirs.coef_.T + theirs.intercept_, atol=1e-13)


def test_the_first_of_tied_classes_wins():
    ours, _ = pair("hinge", 4, 3)
    ours.intercept_ = np.array([0.0, 1.0, 1.0, 1.0])
    assert_array_equal(ours.predict(np.zeros((1000, 3))), 1)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_a_nan_in_a_batch_is_named(container):
    X = np.ones((1000, 3))
    X[-1, 2] = np.nan
    with pytest.raises(ValueError, match="NaN in column 2"):
        pair("hinge", 3, 3)[0].predict(container(X))
