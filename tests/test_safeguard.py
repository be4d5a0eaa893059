"""Default fits reach their optimum where plain SGD does not, and are untouched where it does."""

import warnings
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

from benchmarks import tables
from fastsgd import LinearRegression, RescueWarning, SGDClassifier, SGDRegressor
from tests.marks import RESCUES
from tests.oracles import Objective

pytestmark = RESCUES

LOSSES = "squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"


def assert_right(model, objective):
    assert objective.shortfall(model) <= (0.005 if model.rescued_ else 0.10)


@pytest.mark.parametrize("standardised", [False, True])
@pytest.mark.parametrize("name", tables.REAL_TABLES)
@pytest.mark.thorough
def test_default_fits_on_real_tables(name, standardised):
    X, y = tables.real(name, standardised)
    penalised, plain = Objective(SGDRegressor(), X, y), Objective(LinearRegression(), X, y)
    for rows in X, sp.csr_array(X):
        assert_right(LinearRegression().fit_gd(rows, y), plain)
        for seed in range(3):
            assert_right(SGDRegressor(random_state=seed).fit(rows, y), penalised)
            assert_right(LinearRegression().fit_sgd(rows, y, random_state=seed), plain)


@cache
def moderate(name, standardised):
    """At most 5,000 rows, which keeps the reference optimiser quick."""
    X, y = tables.real(name, standardised)
    step = len(X) // 5000 + 1
    return X[::step], y[::step]


@pytest.mark.parametrize("standardised", [False, True])
@pytest.mark.parametrize("name", tables.REAL_TABLES)
@pytest.mark.parametrize("twist", ["heavy", "tiny y", "huge y", "year", "unix time", "optimal"])
def test_awkward_scales(name, standardised, twist):
    X, y = moderate(name, standardised)
    times = np.random.default_rng(0).random(len(X))
    extra = {"year": 1990 + np.round(30 * times), "unix time": 1.7e9 + 3e7 * times}
    X = np.column_stack([X, extra[twist]]) if twist in extra else X
    y = y * {"tiny y": 1e-6, "huge y": 1e6}.get(twist, 1)
    weight = 1000.0 if twist == "heavy" else 1.0
    model = SGDRegressor(learning_rate="optimal" if twist == "optimal" else "invscaling")
    objective = Objective(model, X, y, weight)
    for seed, rows in enumerate([X, X, sp.csr_array(X)]):
        model.set_params(random_state=seed).fit(rows, y, sample_weight=weight)
        assert_right(model, objective)


@pytest.mark.parametrize("standardised", [False, pytest.param(True, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("name", tables.REAL_TABLES)
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet", None])
@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_and_penalty(loss, penalty, name, standardised):
    X, y = moderate(name, standardised)
    X = X[:, ::3] if name == "ames" else X
    model = SGDRegressor(loss, penalty=penalty, alpha=1.1e-4, random_state=0).fit(X, y)
    assert_right(model, Objective(model, X, y))


def test_sparse_text():
    generator, n_rows, n_words = np.random.default_rng(0), 3000, 1500
    spam = generator.random(n_rows) < 0.15
    common = 1 / np.arange(1, n_words + 1)
    topics = np.array([common, common * generator.lognormal(0, 1.5, n_words)])
    counts = generator.multinomial(15, (topics / topics.sum(axis=1, keepdims=True))[spam * 1])
    X, y = TfidfTransformer().fit_transform(counts), spam * 1.0
    model = SGDRegressor(random_state=0).fit(X, y)
    assert model.rescued_
    assert_right(model, Objective(model, X, y))


def test_l1_rescue_has_exact_zeros():
    X, y = tables.real("boston")
    model = SGDRegressor(penalty="l1", alpha=1.0, random_state=0).fit(X, y)
    lasso = linear_model.Lasso(alpha=1.0, tol=1e-10, max_iter=10**5).fit(X, y)
    assert model.rescued_
    assert not lasso.coef_.all()
    assert_array_equal(model.coef_ == 0, lasso.coef_ == 0)
    assert_allclose(model.coef_, lasso.coef_, atol=1e-3)


def test_rescue_keeps_a_fixed_intercept():
    X, y = tables.real("boston")
    model = SGDRegressor(fit_intercept=False, random_state=0).fit(X, y, intercept_init=7.0)
    ridge = linear_model.Ridge(1e-4 * len(X), fit_intercept=False).fit(X, y - 7)
    assert model.intercept_ == 7
    assert_allclose(model.coef_, ridge.coef_, rtol=1e-2, atol=1e-4)


def test_damage_on_rows_that_a_sample_misses_is_found():
    X, y = tables.gaussian(200_000, 5)
    rare = np.zeros(len(X))
    rare[[17, 70_001, 150_003]] = 0.01
    X, y = np.column_stack([X, rare]), y + 3e4 * rare
    model = SGDRegressor(random_state=0).fit(X, y)
    assert_right(model, Objective(model, X, y))


@pytest.mark.parametrize("shape", [(60, 500), (200, 150), (200, 200), (300, 200), (400, 1000)])
@pytest.mark.parametrize("scale", [1.0, 0.3, 0.05])
def test_wide_noisy_data_is_not_overfitted(shape, scale):
    for seed in range(3):
        X, y = tables.gaussian(shape[0] + 2000, shape[1], noise=2.0, seed=seed)
        train, test = (scale * X[2000:], y[2000:]), (scale * X[:2000], y[:2000])
        theirs = linear_model.SGDRegressor(random_state=seed).fit(*train).score(*test)
        assert SGDRegressor(random_state=seed).fit(*train).score(*test) >= theirs - 0.01


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
@pytest.mark.parametrize(
    "loss", ["hinge", "log_loss", "squared_hinge", "modified_huber", "perceptron"]
)
def test_classifier_on_raw_data(load, loss):
    X, y = load(return_X_y=True)
    best = LinearSVC(C=1 / (1e-4 * len(X)), tol=1e-8, max_iter=10**5).fit(X, y).score(X, y)
    for seed in range(5):
        assert SGDClassifier(loss, random_state=seed).fit(X, y).score(X, y) >= best - 0.10


def test_one_warning_names_the_column():
    frame, y = tables.real_frame("boston")
    with pytest.warns(RescueWarning, match="unstable.*'TAX'") as caught:
        model = SGDRegressor(random_state=0).fit(frame, y)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert isinstance(caught[0].message, ConvergenceWarning)
    assert model.rescued_


def test_a_sound_fit_is_untouched_and_silent():
    X, y = tables.real("boston", standardised=True)
    with warnings.catch_warnings(action="error"):
        model = SGDRegressor(random_state=0).fit(X, y)
    assert not model.rescued_
    assert_array_equal(model.coef_, SGDRegressor(random_state=0, safeguard=False).fit(X, y).coef_)


@pytest.mark.parametrize(
    "settings", [{"max_iter": 1, "warm_start": True}, {"max_iter": 2, "tol": None, "eta0": 1e-5}]
)
def test_a_stable_run_on_the_callers_budget_is_plain(small, settings):
    X, y = small
    model = SGDRegressor(random_state=0, **settings).fit(X, y)
    assert model.score(X, y) < 0.8
    assert_allclose(
        model.coef_, linear_model.SGDRegressor(random_state=0, **settings).fit(X, y).coef_
    )


def test_safeguard_off_is_the_plain_algorithm():
    X, y = tables.real("boston")
    assert SGDRegressor(random_state=0, safeguard=False).fit(X, y).score(X, y) < -1e10
    assert not np.isfinite(LinearRegression().fit_gd(X, y, safeguard=False).loss_curve_[-1])


@pytest.mark.parametrize("scale", [100, 0.01], ids=["blows up", "stalls"])
@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y, on: SGDRegressor(safeguard=on).fit(X, y),
        lambda X, y, on: LinearRegression().fit_sgd(X, y, safeguard=on),
    ],
)
def test_no_draws_from_the_callers_generator(fit, scale):
    X, y = tables.gaussian(300, 20)
    X *= scale
    next_draws = []
    for is_on in True, False:
        np.random.seed(0)
        assert fit(X, y, is_on).rescued_ == is_on
        next_draws.append(np.random.rand())
    assert next_draws[0] == next_draws[1]


@pytest.mark.parametrize("name", ["boston", "diamonds", "ames"])
def test_going_on_after_a_rescue(name):
    X, y = tables.real(name)
    model = SGDRegressor(random_state=0, warm_start=True).fit(X, y)
    best = model.score(X, y)
    assert model.fit(X, y).score(X, y) > best - 0.005
    for start in range(0, len(X), 100):
        model.partial_fit(X[start : start + 100], y[start : start + 100])
    assert model.score(X, y) > best - 0.05


def test_a_classifier_goes_on_after_a_rescue():
    X, y = load_wine(return_X_y=True)
    model = SGDClassifier(random_state=0).fit(X, y)
    assert model.rescued_
    assert model.partial_fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_many_classes_on_mostly_empty_columns_are_judged_as_on_the_others(seed):
    X = sp.random_array((2000, 40), density=0.2, rng=seed, format="csr")
    y = (X @ np.random.default_rng(seed).standard_normal((40, 5))).argmax(axis=1)
    spread = sp.csr_array((X.data, 500 * X.indices, X.indptr), (2000, 20_000))
    for alpha in 1e-3, 1e-6:  # sound, and not
        model = SGDClassifier("log_loss", alpha=alpha, random_state=0)
        narrow, wide = (clone(model).fit(rows, y) for rows in (X, spread))
        assert narrow.rescued_ == wide.rescued_ == (alpha < 1e-3)
        assert_allclose(wide.predict_proba(spread), narrow.predict_proba(X), atol=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_a_hinge_fit_near_a_constant_optimum_still_ranks_the_rows(seed):
    generator = np.random.default_rng(seed)
    X = generator.standard_normal((20_000, 3))
    y = X[:, 0] + 4 * generator.standard_normal(len(X)) > 8
    model = SGDClassifier(random_state=seed, n_iter_no_change=100).fit(X, y)
    assert roc_auc_score(y, model.decision_function(X)) > roc_auc_score(y, X[:, 0]) - 0.05


def test_without_a_penalty_text_is_rescued_only_where_sgd_stalls():
    generator = np.random.default_rng(0)
    X = TfidfTransformer().fit_transform(generator.random((3000, 3000)) < 3 / np.arange(9, 3009))
    y = X[:, :20] @ generator.standard_normal(20)
    for loss in "hinge", "log_loss":
        ours, theirs = (
            cls(loss, penalty=None, random_state=0).fit(X, y > 0)
            for cls in (SGDClassifier, linear_model.SGDClassifier)
        )
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert linear_model.SGDRegressor(penalty=None, random_state=0).fit(X, y).score(X, y) < 0.5
    assert SGDRegressor(penalty=None, random_state=0).fit(X, y).score(X, y) > 0.99
