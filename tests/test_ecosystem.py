import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from fastsgd import (
    LinearRegression,
    LogisticRegression,
    SGDClassifier,
    SGDOneClassSVM,
    SGDRegressor,
)
from tests.marks import RESCUES

pytestmark = RESCUES

ESTIMATORS = [
    SGDRegressor(),
    SGDClassifier(),
    SGDClassifier("log_loss"),
    SGDClassifier("softmax"),
    LogisticRegression(),
    SGDOneClassSVM(),
    LinearRegression(),
]


def expected_failures(estimator):
    if isinstance(estimator, LinearRegression | LogisticRegression):
        return {}
    reason = "weighting a row is not the same as repeating it; scikit-learn's SGD fails this too"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_feature_name_checks(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_grid_search_in_worker_processes(small):
    ours, theirs = (
        GridSearchCV(
            make_pipeline(StandardScaler(), cls(random_state=0)),
            {"sgdregressor__alpha": [1e-4, 0.1]},
            n_jobs=2,
        )
        .fit(*small)
        .cv_results_["mean_test_score"]
        for cls in (SGDRegressor, linear_model.SGDRegressor)
    )
    assert_allclose(ours, theirs)


def test_metadata_routing(small):
    weights = np.linspace(0.1, 2, 200)
    with sklearn.config_context(enable_metadata_routing=True):
        model = SGDRegressor(random_state=0).set_fit_request(sample_weight=True)
        routed = make_pipeline(clone(model)).fit(*small, sample_weight=weights)[-1]
        assert routed.get_metadata_routing().fit.requests["sample_weight"]
    assert_array_equal(routed.coef_, model.fit(*small, sample_weight=weights).coef_)


def test_sparsified_models_predict_pickle_and_learn(small):
    X, y = small
    dense = SGDRegressor(random_state=0).fit(X, y)
    sparse = pickle.loads(pickle.dumps(clone(dense).fit(X, y).sparsify()))
    assert sparse.coef_.format == "csr"
    assert_array_equal(sparse.predict(X), dense.predict(X))
    assert_array_equal(sparse.densify().predict(X[:1]), dense.predict(X[:1]))
    assert_array_equal(sparse.sparsify().partial_fit(X, y).coef_, dense.partial_fit(X, y).coef_)


@pytest.mark.parametrize("form", [sp.csr_array, sp.csr_array.toarray])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_wide_sparsified_model_predicts_without_a_dense_copy(form, dtype):
    generator, model = np.random.default_rng(0), SGDClassifier()
    coef = sp.random_array((50, 2**16), density=0.002, rng=generator, dtype=dtype, format="csr")
    model.coef_, model.intercept_, model.classes_ = coef, np.ones(50, dtype), np.arange(50)
    X = sp.random_array((3, 2**16), density=0.01, rng=generator, dtype=dtype, format="csr")
    rows = form(X)
    assert_allclose(model.decision_function(rows), (X @ coef.T).toarray() + 1, rtol=1e-6)
    tracemalloc.start()
    model.decision_function(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 2**16 * coef.dtype.itemsize / 4
