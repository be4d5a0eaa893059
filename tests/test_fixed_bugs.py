"""Where scikit-learn 1.9 is wrong, the right value."""

import warnings

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score

from fastsgd import InvalidParameterError, SGDClassifier, SGDRegressor
from tests.marks import RESCUES
from tests.oracles import eager_sgd

IN_ORDER = {"shuffle": False, "learning_rate": "constant", "tol": None}


def regressor(**settings):
    return SGDRegressor(**{"random_state": 0, "safeguard": False, **settings})


def theta(model):
    return np.append(model.coef_, model.intercept_)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_averaging_under_l1_is_the_mean_of_the_iterates(small, l1_ratio):
    model = regressor(
        penalty="elasticnet", l1_ratio=l1_ratio, alpha=0.5, average=True, max_iter=20, **IN_ORDER
    )
    iterates = eager_sgd(*small, 0.01, 20, l1=0.5 * l1_ratio, l2=0.5 * (1 - l1_ratio))
    assert_allclose(theta(model.fit(*small)), iterates.mean(axis=0), rtol=1e-9)


def test_a_warm_fit_starts_a_new_average_from_coef(small):
    X, y = small
    model = regressor(
        warm_start=True, average=True, eta0=1e-12, max_iter=1, penalty=None, **IN_ORDER
    )
    model.fit(X[:2], y[:2], coef_init=np.ones(3))
    assert_allclose([model.fit(X[:2], y[:2]).coef_ for _ in range(3)], 1.0)


def test_early_stopping_scores_the_real_weights(small):
    X, y = small
    model = regressor(early_stopping=True, alpha=0.1, learning_rate="constant").fit(X, y)
    held_out = np.random.RandomState(0).permutation(200)[:20]
    assert model.validation_scores_[-1] == pytest.approx(
        r2_score(y[held_out], model.predict(X[held_out]))
    )


def test_an_average_that_never_started_is_not_published(small):
    settings = {"early_stopping": True, "max_iter": 5, "tol": None}
    assert_allclose(*(theta(regressor(average=a, **settings).fit(*small)) for a in (950, False)))


def test_float32_averaging_is_accurate(small):
    X, y = small
    model = regressor(average=True, alpha=0.01, learning_rate="constant", max_iter=500, tol=None)
    assert_allclose(theta(model.fit(X.astype("f4"), y)), theta(model.fit(X, y)), atol=1e-6)


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_the_callers_weights_are_never_written(small, call):
    X, y = small
    start = np.ones(3)
    model = regressor().fit(X, y, coef_init=start)
    model.coef_ = start
    for rows in slice(0, 1), slice(1, 2), slice(None):
        getattr(model, call)(X[rows], y[rows])
    assert_array_equal(start, 1)


@pytest.mark.parametrize("average", [False, True])
def test_a_memory_mapped_model_learns_on(small, tmp_path, average):
    X, y = small
    model = regressor(average=average).fit(X, y)
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(mapped.predict(np.tile(X, (50, 1))), model.predict(np.tile(X, (50, 1))))
    for rows in slice(0, 1), slice(1, 2), slice(None):
        assert_array_equal(*(theta(m.partial_fit(X[rows], y[rows])) for m in (mapped, model)))


def test_a_warm_fit_honours_coef_init(small):
    model = regressor(warm_start=True).fit(*small).set_params(eta0=1e-12, max_iter=1)
    assert_allclose(model.fit(*small, coef_init=[7, 8, 9]).coef_, [7, 8, 9])
    with pytest.raises(ValueError, match="coef_init"):
        model.fit(*small, coef_init=[7, 8])


@pytest.mark.parametrize("edges", [[3], [3, 7]])
def test_averaged_chunks_equal_one_pass(small, edges):
    X, labels = small[0], np.digitize(small[1], edges)
    whole, chunked = (
        SGDClassifier("log_loss", average=True, max_iter=1, **IN_ORDER) for _ in range(2)
    )
    for rows in np.split(np.arange(200), 20):
        chunked.partial_fit(X[rows], labels[rows], classes=np.unique(labels))
    assert_allclose(theta(chunked), theta(whole.fit(X, labels)))


@RESCUES
def test_log_loss_early_stopping_counts_both_classes(small):
    X, y = small
    model = SGDClassifier("log_loss", early_stopping=True, random_state=0).fit(X, y > 5)
    assert model.validation_scores_[-1] >= 0.95


@pytest.mark.parametrize("dtypes", [("f8", "f4"), ("f4", "f8")])
@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_the_dtype_may_change_between_calls(small, call, dtypes):
    X, y = small
    mixed, same = regressor(warm_start=True), regressor(warm_start=True)
    for dtype in dtypes:
        getattr(mixed, call)(X.astype(dtype), y)
        getattr(same, call)(X, y)
    assert mixed.coef_.dtype == dtypes[1]
    assert_allclose(theta(mixed), theta(same), rtol=1e-5)


def test_averaging_may_start_between_calls(small):
    model = regressor(penalty=None, **IN_ORDER).partial_fit(*small)
    model.set_params(average=True).partial_fit(*small)
    assert_allclose(theta(model), eager_sgd(*small, 0.01, 2)[200:].mean(axis=0))


@pytest.mark.parametrize("n_rows", [1, 200])
def test_parameters_are_checked_on_every_call(small, n_rows):
    X, y = (data[:n_rows] for data in small)
    with pytest.raises(InvalidParameterError, match="eta0"):
        regressor().partial_fit(X, y).set_params(eta0=-1.0).partial_fit(X, y)


@pytest.mark.parametrize("safeguard", [False, True])
def test_a_failed_fit_does_not_look_fitted(small, safeguard):
    X, y = small
    model = regressor(safeguard=safeguard)
    with pytest.raises(ValueError, match="overflow occurred at epoch #1"):
        model.fit(X * 1e300, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_converging_on_the_last_epoch_is_no_cause_for_a_warning(small):
    needed = regressor().fit(*small).n_iter_
    with warnings.catch_warnings(action="error"):
        assert regressor(max_iter=needed).fit(*small).n_iter_ == needed


def test_one_validation_row_can_stop_a_fit(small):
    X, y = small
    model = regressor(early_stopping=True, max_iter=2000).fit(X[:10], y[:10])
    assert np.isfinite(model.validation_scores_).all()
    assert model.n_iter_ < 2000


def test_rows_without_weight_do_not_steer_the_stop_rule(small):
    X, y = small
    weights = np.arange(220) < 200
    near, far = (
        regressor().fit(np.vstack([X, X[:20]]), np.append(y, y[:20] + shift), sample_weight=weights)
        for shift in (0, 1000)
    )
    assert_array_equal(near.loss_curve_, far.loss_curve_)


def test_negative_weights_are_refused(small):
    with pytest.raises(ValueError, match="Negative"):
        regressor().fit(*small, sample_weight=-np.ones(200))


@RESCUES
def test_the_optimal_schedule_on_unit_scale(small):
    model = SGDRegressor(learning_rate="optimal", random_state=0).fit(*small)
    assert_allclose(model.coef_, [1, -2, 3], atol=0.05)


def test_a_rarely_seen_sparse_column_pays_its_l1_penalty(small):
    X, y = small
    X[1:, 0] = 0
    model = regressor(penalty="l1", alpha=10, max_iter=1, **IN_ORDER)
    assert model.fit(sp.csr_array(X), y, coef_init=[5, 0, 0]).coef_[0] == 0
    sparse, dense = (
        model.set_params(alpha=1).fit(rows, y, coef_init=[5, 0, 0]).coef_[0]
        for rows in (sp.csr_array(X), X)
    )
    assert sparse == pytest.approx(dense)


def test_a_numpy_generator_is_a_random_state(small):
    first, second = (
        regressor(random_state=np.random.default_rng(0), early_stopping=True).fit(*small)
        for _ in range(2)
    )
    assert_array_equal(first.coef_, second.coef_)


def test_a_chunk_without_weight_changes_nothing(small):
    X, y = small
    model = regressor().partial_fit(X, y)
    before = theta(model), model.t_
    model.partial_fit(X, y, sample_weight=np.zeros(200))
    assert_array_equal(theta(model), before[0])
    assert model.t_ == before[1]

    classifier = SGDClassifier().partial_fit(X, y > 5, classes=[False, True], sample_weight=0)
    assert classifier.partial_fit(X, y > 5).t_ == 201


@pytest.mark.parametrize("settings", [{}, {"learning_rate": "auto"}, {"alpha": "auto"}])
def test_overflowing_columns_are_named_even_if_the_target_is_constant(settings):
    with pytest.raises(ValueError, match="overflow"):
        SGDRegressor(**settings).fit([[1e299], [-1e299]], [0.2, 0.2])
