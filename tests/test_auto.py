"""learning_rate="auto", and the losses for counts, costs and quantiles."""

import warnings
from functools import partial

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from sklearn import linear_model, metrics, svm
from sklearn.model_selection import GridSearchCV

from benchmarks import tables
from benchmarks.real import exact, tasks
from fastsgd import RescueWarning, SGDClassifier, SGDRegressor, SGDSearchCV
from tests.oracles import Objective, class_loss
from tests.test_safeguard import LOSSES, moderate
from tests.test_streaming import stream

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}


def visits(loss="poisson"):
    task = tasks.task_from("AER/NMES1988", "visits", False)
    return task.X, task.y + (loss == "gamma")


def glm(power, X, y, alpha=1e-4, **options):
    settings = {"link": "log", "solver": "newton-cholesky", "tol": 1e-10}
    return linear_model.TweedieRegressor(power=power, alpha=alpha, **settings).fit(X, y, **options)


@pytest.mark.parametrize("name", ["boston", "diamonds", "meats"])
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet", None])
@pytest.mark.parametrize("loss", [*LOSSES, "quantile"])
def test_regressions_reach_the_optimum_on_raw_tables(loss, penalty, name):
    X, y = moderate(name, False)
    model = SGDRegressor(loss, penalty=penalty, alpha=1.1e-4, learning_rate="auto", epsilon=0.5)
    objective = Objective(model, X, y)
    for rows in X, sp.csr_array(X):
        assert objective.shortfall(model.fit(rows, y)) < 0.001
        assert not model.rescued_


@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_a_tall_table_is_right_where_its_sample_is_blind(loss, penalty):
    X, y = tables.gaussian(60_000, 4)
    rare = np.zeros((len(X), 2))
    rare[[17, 30_001], 0], rare[:, 1] = 1.0, 1e-3 * X[:, 0] * X[:, 1]
    rare[45_003, 1] = 50.0
    X, y = np.column_stack([X, rare]), y + rare @ [100.0, 3.0]
    model = SGDRegressor(loss, penalty=penalty, alpha=1e-7, learning_rate="auto").fit(X, y)
    assert Objective(model, X, y).shortfall(model) < 0.005


@pytest.mark.parametrize("loss", ["hinge", "log_loss", "modified_huber"])
@pytest.mark.parametrize("name", ["ISLR/Default", "AER/CPS1988", "modeldata/credit_data"])
def test_classifiers_reach_the_optimum_on_raw_tables(name, loss):
    task = tasks.tasks_of(name)[2]
    model = SGDClassifier(loss, learning_rate="auto", alpha=1e-9).fit(task.X, task.y)
    signs = 2 * task.y - 1
    constant = min(class_loss(loss, signs * level).mean() for level in np.linspace(-4, 4, 81))
    best = class_loss(loss, signs * exact.scores(loss, task.X, task.y, task.X, True)[:, 0]).mean()
    assert (
        class_loss(loss, signs * model.decision_function(task.X)).mean() < best + 0.005 * constant
    )


@pytest.mark.parametrize("loss", POWERS)
def test_a_smaller_tol_comes_to_scikit_learns_glm(loss):
    X, y = visits(loss)
    best, models = glm(POWERS[loss], X, y), [SGDRegressor(loss), SGDRegressor(loss, tol=1e-10)]
    assert models[0].fit(X, y).score(X, y) == pytest.approx(best.score(X, y), abs=0.005)
    assert_allclose(models[1].fit(X, y).predict(X), best.predict(X), rtol=1e-3)
    assert models[1].score(X, y) == pytest.approx(best.score(X, y), abs=1e-7)


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_quantiles_match_the_linear_programme(quantile):
    X, y = tables.real("boston")
    model = SGDRegressor("quantile", quantile=quantile, penalty="l1", alpha=0.01).fit(X, y)
    best = linear_model.QuantileRegressor(quantile=quantile, alpha=0.01).fit(X, y)
    ours, theirs = (
        metrics.mean_pinball_loss(y, each.predict(X), alpha=quantile) + 0.01 * abs(each.coef_).sum()
        for each in (model, best)
    )
    assert ours < 1.005 * theirs
    assert np.mean(y < model.predict(X)) == pytest.approx(quantile, abs=0.02)
    assert model.score(X, y) == metrics.d2_pinball_score(y, model.predict(X), alpha=quantile)


def test_exposure_is_a_rate_with_weights():
    X, counts = visits()
    exposure = np.random.default_rng(0).uniform(0.1, 3, len(X))
    model = SGDRegressor("poisson", penalty=None, tol=1e-10).fit(
        X, counts / exposure, sample_weight=exposure
    )
    best = glm(1, X, counts / exposure, 1e-7, sample_weight=exposure)
    assert_allclose(model.predict(X), best.predict(X), rtol=1e-3)


def test_the_default_penalty_does_not_flatten_a_quantile_in_dollars():
    X, y = tables.real("boston", standardised=True)
    with pytest.warns(RescueWarning, match="default penalty"):
        assert SGDRegressor("quantile").fit(X, 1e5 * y).score(X, 1e5 * y) > 0.5


@pytest.mark.parametrize("call", ["fit", "partial_fit", "score"])
@pytest.mark.parametrize(("loss", "bad"), [("poisson", -1.0), ("tweedie", -0.5), ("gamma", 0.0)])
def test_a_target_outside_the_domain_is_named(loss, bad, call):
    X, y = visits("gamma")
    model = SGDRegressor(loss).partial_fit(X, y)
    with pytest.raises(ValueError, match=f"{loss}.*y contains {bad}"):
        getattr(model, call)(X, np.append(y[1:], bad))


@pytest.mark.parametrize("chunk", [1, 500])
@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
@pytest.mark.parametrize("loss", [*POWERS, "quantile", "squared_error"])
def test_streams_are_scale_free_from_the_first_row(loss, unit, chunk):
    X, y = visits(loss)
    order = np.random.default_rng(0).permutation(len(y))
    model = SGDRegressor(loss, learning_rate="auto", quantile=0.8, penalty=None, random_state=0)
    best = model.fit(X, unit * y).score(X, unit * y)
    fresh = stream(SGDRegressor(**model.get_params()), X[order], unit * y[order], chunk)
    assert fresh.score(X, unit * y) > best - 0.04
    assert stream(model, X[order], unit * y[order], 500).score(X, unit * y) > best - 0.02
    assert not fresh.rescued_


def test_a_named_schedule_runs_in_the_ordinary_loop(small):
    X, y = small[0], np.round(np.exp(small[0] @ [0.3, -0.2, 0.1]))
    settings = {"learning_rate": "constant", "penalty": None, "shuffle": False, "tol": None}
    theta = np.zeros(4)
    for row, count in zip(np.tile(np.c_[X, np.ones(200)], (3, 1)), np.tile(y, 3), strict=True):
        theta -= 0.01 * (np.exp(row @ theta) - count) * row
    model = SGDRegressor("poisson", max_iter=3, **settings).fit(X, y)
    assert_allclose(np.append(model.coef_, model.intercept_), theta)


@pytest.mark.parametrize("call", [SGDRegressor.fit, lambda model, X, y: stream(model, X, y, 100)])
@pytest.mark.parametrize("standardised", [False, True])
def test_a_named_schedule_that_blows_up_is_rescued(call, standardised):
    X, y = visits()
    X = tables.standardise(X) if standardised else X
    model = SGDRegressor("poisson", learning_rate="constant", random_state=0)
    with pytest.warns(RescueWarning, match="auto"):
        assert call(model, X, 100 * y).score(X, 100 * y) > 0.1


def test_several_targets_l1_and_dask():
    X, y = visits()
    Y, model = np.column_stack([y, X[:, 0]]), SGDRegressor("poisson", penalty="l1", alpha=0.1)
    apart = [model.fit(X[:, 1:], column).coef_ for column in Y.T]
    assert_array_equal(model.fit(X[:, 1:], Y).coef_, apart)
    assert not model.coef_.all()
    score, blocks = model.score(X[:, 1:], Y), da.from_array(X[:, 1:], (1500, -1))
    assert model.score(blocks, Y) == pytest.approx(score)
    assert model.fit(blocks, Y).score(X[:, 1:], Y) == pytest.approx(score, abs=0.002)


@pytest.mark.parametrize("schedule", ["invscaling", "adaptive"])
def test_a_search_equals_grid_search(schedule):
    X, y = visits()
    X, grid = tables.standardise(X), {"tweedie_power": [1.2, 1.8], "alpha": [1e-3, 0.1, 1.0]}
    model = SGDRegressor("tweedie", learning_rate=schedule, random_state=0, tol=0.01)
    with warnings.catch_warnings(action="ignore", category=RescueWarning):
        ours, theirs = (cls(model, grid, cv=2).fit(X, y) for cls in (SGDSearchCV, GridSearchCV))
    scores = (each.cv_results_["mean_test_score"] for each in (ours, theirs))
    is_path = schedule == "invscaling"  # the default, which under this loss means "auto"
    assert_allclose(*scores, atol=model.tol**2 if is_path else 1e-6)


def hinge_objective(X, signs, weights, coef, intercept, l1=0.0, l2=0.0):
    losses = weights * class_loss("hinge", signs * (X @ coef + intercept))
    return losses.mean() + l1 * abs(coef).sum() + l2 * coef @ coef / 2


@pytest.mark.parametrize("alpha", [1e-4, 1e-6])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("number", [9, 10])
def test_the_hinge_loss_on_text_reaches_libsvms_optimum(number, is_weighted, alpha):
    task = tasks.text_tasks()[number]
    X, signs = task.X[:1500].astype(float), 2.0 * task.y[:1500] - 1
    weights = np.random.default_rng(0).uniform(0, 2, 1500) if is_weighted else np.ones(1500)
    exact = svm.SVC(kernel="linear", C=1 / (alpha * 1500), tol=1e-4).fit(X, signs, weights)
    ours = SGDClassifier(learning_rate="auto", alpha=alpha).fit(X, signs, sample_weight=weights)
    value = partial(hinge_objective, X, signs, weights, l2=alpha)
    constant = min(value(np.zeros(X.shape[1]), level) for level in (-1, 1))
    optimum = value(exact.coef_.toarray()[0], exact.intercept_)
    assert value(ours.coef_[0], ours.intercept_) - optimum < 0.005 * constant


def test_the_hinge_loss_on_text_without_an_intercept_reaches_liblinears_optimum():
    task = tasks.text_tasks()[9]
    X, signs = task.X, 2.0 * task.y - 1
    exact = svm.LinearSVC(loss="hinge", C=1e4 / len(signs), fit_intercept=False, random_state=0)
    ours = SGDClassifier(learning_rate="auto", fit_intercept=False).fit(X, signs)
    value = partial(hinge_objective, X, signs, 1.0, intercept=0.0, l2=1e-4)
    assert ours.intercept_ == 0
    assert value(ours.coef_[0]) - value(exact.fit(X, signs).coef_[0]) < 0.005 * value(
        0 * ours.coef_[0]
    )


def test_the_hinge_loss_with_l1_on_text_reaches_the_linear_programme():
    task = tasks.text_tasks()[9]
    X, signs = task.X[:1500], 2.0 * task.y[:1500] - 1
    signed = sp.diags_array(signs) @ sp.hstack([X, np.ones((1500, 1))])
    costs = np.r_[[1e-4] * X.shape[1], 0]
    exact = linprog(
        np.r_[costs, costs, [1 / 1500] * 1500],
        -sp.hstack([signed, -signed, sp.eye_array(1500)]),
        -np.ones(1500),
    )
    ours = SGDClassifier(learning_rate="auto", penalty="l1").fit(X, signs)
    value = hinge_objective(X, signs, 1.0, ours.coef_[0], ours.intercept_, l1=1e-4)
    assert value - exact.fun < 0.005 * (1 - abs(signs.mean()))


@pytest.mark.parametrize("loss", POWERS)
def test_far_rows_that_a_sample_misses_are_fitted(loss):
    X, delay = tables.real("flights")
    X, y = X[::3], delay[::3].clip(0) + 1
    model = SGDRegressor(loss, alpha=1e-7, learning_rate="auto").fit(X, y)
    scaled = tables.standardise(X)
    assert model.score(X, y) > glm(POWERS[loss], scaled, y, 1e-7).score(scaled, y) - 1e-5
