"""Searches that follow a path, and the penalty that chooses itself."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, metrics
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine, make_classification
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, cross_val_predict
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import fastsgd
from benchmarks import tables
from benchmarks.penalty import choice
from benchmarks.real import tasks
from fastsgd import SGDClassifier, SGDRegressor, SGDSearchCV
from fastsgd._data.reading import read
from fastsgd._kernels.losses import CODES
from fastsgd._kernels.models import Settings
from fastsgd._solvers.held_out import HeldOut
from fastsgd._solvers.models import new_models
from fastsgd._solvers.optimum import Problem

pytestmark = pytest.mark.filterwarnings("error:The solver gave up")

PENALTIES = pytest.mark.parametrize("kind", ["l2", "l1", "elasticnet"])
DIABETES = load_diabetes(return_X_y=True, scaled=False)


def text(name, n_rows=2000):
    task = next(each for each in tasks.text_tasks() if name in each.name)
    return task.X[:n_rows], task.y[:n_rows]


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("name", ["boston", "meats", "text"])
def test_a_path_has_the_scores_of_elastic_net_cv(name, l1_ratio):
    X, y = text("(year)") if name == "text" else tables.real(name, standardised=True)
    y, folds = scale(y), KFold(3, shuffle=True, random_state=0)
    alphas = np.abs(X.T @ y).max() / len(y) * np.geomspace(1, 0.02, 6)
    settings = {"l1_ratio": l1_ratio, "alphas": alphas, "tol": 1e-7, "max_iter": 10**6}
    exact = linear_model.ElasticNetCV(cv=folds, **settings).fit(X, y)
    model = SGDRegressor(penalty="elasticnet", l1_ratio=l1_ratio, learning_rate="auto", tol=1e-5)
    grid = {"alpha": alphas[[2, 5, 0, 4, 1, 3]]}
    search = SGDSearchCV(model, grid, cv=folds, scoring="neg_mean_squared_error").fit(X, y)
    expected = exact.mse_path_.mean(axis=1)[[2, 5, 0, 4, 1, 3]]
    assert_allclose(-search.cv_results_["mean_test_score"], expected, rtol=1e-3)
    assert search.best_params_["alpha"] == exact.alpha_


@pytest.mark.parametrize(
    ("model", "grid", "scoring"),
    [
        (SGDRegressor("poisson"), {"penalty": ["l1", "l2", None]}, None),
        (SGDRegressor("quantile"), {"quantile": [0.2, 0.7]}, None),
        (SGDRegressor("huber", learning_rate="auto"), {"epsilon": [1.0, 50.0]}, None),
        (SGDClassifier("softmax"), {"penalty": ["l1", "l2"]}, "neg_log_loss"),
        (SGDClassifier("log_loss", learning_rate="auto"), {}, "neg_log_loss"),
        (SGDClassifier(learning_rate="auto"), {"fit_intercept": [True, False]}, None),
    ],
)
def test_a_path_has_the_scores_of_grid_search(model, grid, scoring):
    X, y = load_wine(return_X_y=True) if isinstance(model, SGDClassifier) else DIABETES
    grid = grid | {"alpha": [0.003, "auto", 0.3, 0.03], "tol": [1e-6]}
    ours, theirs = (
        cls(model, grid, cv=3, scoring=scoring).fit(scale(X), y).cv_results_
        for cls in (SGDSearchCV, GridSearchCV)
    )
    assert np.isfinite(ours["share_rescued"]).all()  # so it was not GridSearchCV's code that ran
    assert_allclose(ours["mean_test_score"], theirs["mean_test_score"], atol=1e-3)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_an_l1_fit_on_text_meets_the_optimality_conditions(fit_intercept, is_weighted):
    X, y = text("on paper")
    weights = np.random.default_rng(0).integers(3, size=len(y)) if is_weighted else np.ones(len(y))
    settings = {"penalty": "l1", "alpha": 2e-4, "tol": 1e-7, "fit_intercept": fit_intercept}
    model = SGDClassifier("softmax", **settings).fit(X, y, sample_weight=weights)
    gradient = X.T @ (weights * (model.predict_proba(X)[:, 1] - y)) / len(y) / model.alpha
    coef = model.coef_[0]
    assert 10 < np.count_nonzero(coef) < 1000
    assert_allclose(gradient[coef != 0], -np.sign(coef[coef != 0]), atol=1e-3)
    assert np.abs(gradient).max() < 1 + 1e-3


@np.errstate(all="ignore")
def held_out_loss(X, y, loss, l2):
    data, has_classes = read(X, y, None, loss == "log_loss"), loss == "log_loss"
    data = data.set_classes(data.classes, None) if has_classes else data
    models = new_models(np.zeros((1, X.shape[1])), np.zeros(1))
    problem = Problem.of(data, data.roles, Settings(CODES[loss], l2=l2), models)
    return HeldOut(problem).loss(problem)


def test_leaving_one_out_is_exact_under_squared_error():
    X, y = scale(DIABETES[0][:60]), DIABETES[1][:60]
    unseen = cross_val_predict(linear_model.Ridge(0.05 * 60), X, y, cv=LeaveOneOut())
    assert held_out_loss(X, y, "squared_error", 0.05) == pytest.approx(
        np.mean((unseen - y) ** 2) / 2
    )


def test_leaving_one_out_is_near_under_log_loss():
    X, y = load_breast_cancer(return_X_y=True)
    X, y, peer = scale(X)[::4], y[::4], linear_model.LogisticRegression(C=1 / 143 / 0.01)
    unseen = cross_val_predict(peer, X, y, cv=LeaveOneOut(), method="predict_proba")
    assert held_out_loss(X, y, "log_loss", 0.01) == pytest.approx(metrics.log_loss(y, unseen), 0.1)


def test_leaving_one_out_takes_the_hessian_that_the_solver_did_without():
    X, y = make_classification(3000, 250, n_informative=30, random_state=0)
    peer = linear_model.LogisticRegression(C=1 / 3.0, tol=1e-8).fit(X, y)
    A, p = np.c_[X, np.ones(3000)], peer.predict_proba(X)[:, 1]
    hessian = A.T * p * (1 - p) @ A + np.diag([3.0] * 250 + [0.0])
    q = np.sum(A * np.linalg.solve(hessian, A.T).T, axis=1)
    unseen = peer.decision_function(X) + (p - y) * q / (1 - p * (1 - p) * q)
    expected = np.logaddexp(0, (1 - 2 * y) * unseen).mean()
    assert held_out_loss(X, y, "log_loss", 0.001) == pytest.approx(expected, 0.01)


@PENALTIES
@pytest.mark.parametrize("loss", ["squared_error", "quantile", "poisson", "gamma"])
def test_a_regression_ignores_all_units(loss, kind):
    (X, y), generator = DIABETES, np.random.default_rng(0)
    weights, factors = generator.uniform(0.5, 2, len(y)), 10.0 ** generator.uniform(-6, 6, 10)
    model = SGDRegressor(loss, penalty=kind, alpha="auto", tol=1e-8)
    expected, alpha = model.fit(X, y, sample_weight=weights).predict(X), model.alpha_
    other = (X + 7) * factors
    model.fit(other, 1e5 * y, sample_weight=1e-4 * weights)
    assert model.alpha_ == pytest.approx(alpha)
    assert_allclose(model.predict(other) / 1e5, expected, rtol=1e-3)


@PENALTIES
@pytest.mark.parametrize("loss", ["hinge", "log_loss", "softmax", "modified_huber"])
@pytest.mark.parametrize("is_text", [False, True])
def test_a_classifier_ignores_all_units(is_text, loss, kind):
    X, y = text("on paper", 600) if is_text else load_wine(return_X_y=True)
    other = X @ sp.diags_array(2.0 ** np.random.default_rng(0).integers(-20, 20, X.shape[1]))
    first, second = (SGDClassifier(loss, penalty=kind, alpha="auto") for _ in range(2))
    first.fit(X, y), second.fit(other, y, sample_weight=np.full(len(y), 1024.0))
    assert second.alpha_ == pytest.approx(first.alpha_)
    assert np.mean(first.predict(X) == second.predict(other)) > 0.995


@pytest.mark.parametrize("kind", ["l2", "l1"])
def test_alpha_refers_to_standardised_data(kind):
    X, y = DIABETES
    model = SGDRegressor(penalty=kind, alpha="auto").fit(X, y)
    peer = linear_model.Ridge(model.alpha_ * len(y))
    peer = linear_model.Lasso(model.alpha_, tol=1e-12, max_iter=10**6) if kind == "l1" else peer
    assert_allclose(model.coef_ * X.std(0) / y.std(), peer.fit(scale(X), scale(y)).coef_, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Liblinear")
@pytest.mark.parametrize("name", ["ISLR/Hitters", "ISLR/OJ", "modeldata/meats", "AER/CPS1988"])
@pytest.mark.thorough
def test_real_tasks_are_near_a_tuned_pipeline(name):
    lines = [line for task in tasks.tasks_of(name) for line in choice.records(task)]
    if name == "modeldata/meats":  # it has too few rows for the recipe
        lines = [*choice.records(tasks.Task(name, "raw", *tables.real("meats"), False))]
    for line in lines:
        assert line["fastsgd quality"] > line["tuned quality"] - choice.NEAR, line


@pytest.mark.parametrize("n_rows", [400, 40_000])
@pytest.mark.parametrize("flaw", ["wild cell", "wild target", "rare class", "collinear", "noise"])
def test_flaws_do_not_spoil_the_choice(flaw, n_rows):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((n_rows + 20_000, 8))
    signal = X[:, 0] * (flaw != "noise")
    y, model = signal + 0.3 * generator.standard_normal(len(X)), SGDRegressor("quantile")
    if flaw == "collinear":  # the signal is all in a difference
        X[:, 0], model = X[:, 1] + 1e-4 * signal, SGDRegressor()
    elif flaw == "noise":
        model = SGDRegressor()
    elif flaw in ("wild cell", "rare class"):
        y, model = y > (2.0 if flaw == "rare class" else 0.0), SGDClassifier("log_loss")
    if flaw == "wild cell":
        X[np.argmax(y), 0] = 1e7
    elif flaw == "wild target":
        y[3] = 1e9
    model.set_params(alpha="auto").fit(X[:n_rows], y[:n_rows])
    X, y = X[n_rows:], y[n_rows:]
    if y.dtype == bool:
        constant = metrics.log_loss(y, np.full(len(y), y.mean()))
        assert metrics.log_loss(y, model.predict_proba(X)) < 0.45 * constant
    else:
        assert metrics.r2_score(y, model.predict(X)) > (-0.02 if flaw == "noise" else 0.9)


def test_few_rows_for_many_columns_get_a_heavy_penalty():
    X, y = tables.gaussian(5150, 140, noise=1.0)
    model = SGDRegressor(alpha="auto").fit(X[:150], y[:150])
    assert model.score(X[150:], y[150:]) > 0.15
    assert linear_model.LinearRegression().fit(X[:150], y[:150]).score(X[150:], y[150:]) < -1


@pytest.mark.parametrize("n_rows", [600, 12_000])
@pytest.mark.parametrize("loss", ["log_loss", "softmax"])
def test_every_container_and_number_of_threads_gives_the_same_model(loss, n_rows):
    X = tables.gaussian(n_rows, 12)[0]
    y, model = tables.classes(X, 3), SGDClassifier(loss, alpha="auto")
    coef, expected = model.fit(X, y).coef_, model.predict_proba(X)
    with threadpool_limits(1):
        assert_array_equal(model.fit(X, y).coef_, coef)
    for rows in sp.csc_array(X), X.astype(np.float32):
        assert_allclose(model.fit(rows, y).predict_proba(X), expected, atol=2e-3)
    blocks = model.fit(da.from_array(X, (n_rows // 2 + 1, -1)), y)  # whose folds are others
    assert np.mean(blocks.predict(X) == expected.argmax(1)) > 0.98


def test_each_target_gets_its_own_alpha():
    X, y = DIABETES
    targets = np.c_[y, np.random.default_rng(0).standard_normal(len(y)), np.ones(len(y))]
    model = SGDRegressor(alpha="auto").fit(X, targets)
    for k, target in enumerate(targets.T):
        alone = SGDRegressor(alpha="auto").fit(X, target)
        assert model.alpha_[k] == pytest.approx(alone.alpha_)
        assert_allclose(model.coef_[k], alone.coef_, atol=1e-9)
    assert model.alpha_[1] > 10 * model.alpha_[0]


@pytest.mark.parametrize("n_columns", [1, 3, 3000])
@pytest.mark.parametrize("n_rows", [1, 2, 3, 7])
def test_tiny_tables(n_rows, n_columns):
    X, y = tables.gaussian(n_rows, n_columns)
    for loss in "squared_error", "huber":
        assert SGDRegressor(loss, alpha="auto").fit(X, y).predict(X).mean() == pytest.approx(
            y.mean(), abs=1
        )
    for loss in ("hinge", "softmax") if n_rows > 1 else ():
        assert np.isfinite(
            SGDClassifier(loss, alpha="auto").fit(X, np.arange(n_rows) % 3).coef_
        ).all()


def test_no_penalty_leaves_nothing_to_choose():
    model = SGDRegressor(penalty=None, alpha="auto").fit(*DIABETES)
    assert model.alpha_ == 0
    assert_allclose(model.coef_, linear_model.LinearRegression().fit(*DIABETES).coef_, rtol=1e-6)


def test_it_takes_no_draws_and_survives_storage_and_conversion():
    state, (X, y) = np.random.get_state()[1:3], DIABETES
    for loss in "squared_error", "poisson":
        model = SGDRegressor(loss, alpha="auto").fit(X, y)
        for twin in pickle.loads(pickle.dumps(model)), fastsgd.to_sklearn(model):
            assert_allclose(twin.predict(X), model.predict(X))
    both = SGDRegressor("poisson", alpha="auto").fit(X, np.c_[y, y[::-1]])
    assert_allclose(fastsgd.to_sklearn(both).predict(X), both.predict(X))
    assert np.random.get_state()[2] == state[1]
    assert not hasattr(model.set_params(alpha=1.0).fit(X, y), "alpha_")


def test_partial_fit_says_what_to_use():
    model = SGDRegressor(alpha="auto")
    with pytest.raises(ValueError, match="Use fit, or a number"):
        model.partial_fit(*DIABETES)
    assert not hasattr(model, "coef_")


def tall(flaw):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((900, 6))
    y = X @ [1.0, -1.0, 0.5, 0.0, 2.0, 0.3] + rng.standard_normal(900)
    if flaw == "offset and constant":
        X[:, 0], X[:, 3] = X[:, 0] + 1e6, 7.0
    elif flaw == "repeated column":
        X[:, 3] = X[:, 2]
    elif flaw == "signal in a tiny difference":
        X[:, 4] = 1e6 * X[:, 3] + X[:, 4]
        X[:, 3] *= 1e6
    elif flaw == "wild row":
        X[5, :2] = 1e6
    return X, y


@pytest.mark.parametrize("loss", ["log_loss", "softmax", "poisson"])
def test_an_uneven_grid_does_not_lead_an_extrapolated_path_astray(loss):
    generator = np.random.default_rng(0)
    X = generator.lognormal(0, 1.5, (300, 20))
    y = generator.poisson(np.sqrt(X[:, 0])).clip(max=2)
    kind = SGDRegressor if loss == "poisson" else SGDClassifier
    model = kind(loss, learning_rate="auto", tol=1e-8)
    grid = {"alpha": [1e6, 1e-3, 0.9e-3, 0.9e-3, 1e-8], "tol": [1e-8, 1e-7]}
    scoring = "neg_mean_poisson_deviance" if loss == "poisson" else "neg_log_loss"
    ours, theirs = (
        cls(model, grid, cv=2, scoring=scoring, return_train_score=True).fit(X, y).cv_results_
        for cls in (SGDSearchCV, GridSearchCV)
    )
    assert np.isfinite(ours["share_rescued"]).all()
    assert_allclose(ours["mean_train_score"], theirs["mean_train_score"], atol=1e-5)


@PENALTIES
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "flaw",
    [None, "offset and constant", "repeated column", "signal in a tiny difference", "wild row"],
)
def test_a_path_on_a_tall_table_fits_its_rows_as_well_as_separate_fits(flaw, fit_intercept, kind):
    X, y = tall(flaw)
    weights = np.random.default_rng(1).integers(0, 4, len(y))
    model = SGDRegressor(penalty=kind, learning_rate="auto", fit_intercept=fit_intercept, tol=1e-5)
    settings = {"cv": 2, "return_train_score": True}
    ours, theirs = (
        cls(model, {"alpha": [0.3, 0.003]}, **settings).fit(X, y, sample_weight=weights).cv_results_
        for cls in (SGDSearchCV, GridSearchCV)
    )
    assert np.isfinite(ours["share_rescued"]).all()
    assert_allclose(ours["mean_train_score"], theirs["mean_train_score"], atol=1e-3)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (SGDClassifier("log_loss", random_state=0), "Class"),
        (SGDClassifier("modified_huber", random_state=0), "Class"),
        (SGDClassifier("softmax"), "Class"),
        (SGDRegressor(random_state=0), "Cortisol"),
    ],
)
def test_the_default_penalty_does_not_let_an_optimum_overfit(model, target):
    """With two rows for each column, its optimum does worse on unseen rows than a constant."""
    has_classes = isinstance(model, SGDClassifier)
    (X, y), (unseen, truth) = tasks.task_from("modeldata/ad_data", target, has_classes).split()

    def loss(fitted):
        if has_classes:
            return metrics.brier_score_loss(truth, fitted.predict_proba(unseen)[:, 1])
        return metrics.mean_squared_error(truth, fitted.predict(unseen))

    with pytest.warns(fastsgd.RescueWarning, match='alpha="auto"'):
        fitted = clone(model).fit(X, y)
    obeyed = clone(model).set_params(learning_rate="auto", safeguard=False).fit(X, y)
    assert loss(fitted) < min(truth.var(), 0.8 * loss(obeyed))


def test_a_fit_without_a_penalty_is_given_none_however_few_its_rows():
    X, y = tasks.task_from("modeldata/ad_data", "Cortisol", False).split()[0]
    model = SGDRegressor(penalty=None, learning_rate="auto").fit(X, y)
    assert not model.rescued_
    assert model.score(X, y) == pytest.approx(linear_model.LinearRegression().fit(X, y).score(X, y))
