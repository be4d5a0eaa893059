"""The solver against independent ones, on tables with flaws: its bound is a bound, and what users
read is right."""

import warnings

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor, TweedieDistribution
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import linear_model, metrics, svm
from sklearn.exceptions import ConvergenceWarning

from benchmarks import tables
from benchmarks.real import tasks
from fastsgd import LinearRegression, RescueWarning, SGDClassifier, SGDRegressor
from fastsgd._solvers import dual, newton, optimum
from fastsgd._solvers.certificate import Certificate
from tests.marks import RESCUES
from tests.oracles import class_loss, penalties, regression_loss

pytestmark = pytest.mark.filterwarnings("error:The solver gave up")

CLASS_LOSSES = "hinge", "log_loss", "squared_hinge", "modified_huber"
FLAWS = (
    *("none", "wild cell", "wild target", "heavy tails", "weak signal", "strong signal"),
    *("collinear", "wide", "odd units", "rare class", "uneven weights"),
)
EVERY_FLAW = pytest.mark.parametrize("flaw", FLAWS)
SEEDS = pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.thorough)])


def drawn(flaw, seed, loss):
    """X, y and weights that average 1."""
    generator = np.random.default_rng([seed, FLAWS.index(flaw)])
    n_rows, n_columns = (80, 700) if flaw == "wide" else (600, generator.integers(3, 12))
    X = generator.standard_normal((n_rows, n_columns))
    signal = X[:, :3] @ generator.normal(0.6, 0.1, 3) * {"weak signal": 0.02}.get(flaw, 1)
    noise = generator.standard_t(1.5 if flaw == "heavy tails" else 50, n_rows)
    y = signal + noise * {"strong signal": 1e-3}.get(flaw, 1)
    if loss in CLASS_LOSSES:
        y = 2.0 * (y > np.quantile(y, 0.98 if flaw == "rare class" else 0.5)) - 1
    elif loss in ("poisson", "tweedie", "gamma"):
        mean = np.exp(y.clip(-6, 6) - 4 * (flaw == "rare class"))
        y = mean if loss == "gamma" else generator.poisson(mean) * 1.0
    if flaw == "wild target" and loss not in CLASS_LOSSES:
        y[7] = 1e4
    if flaw == "wild cell":
        X[y.argmax(), 1] = 1e3 if loss in ("poisson", "tweedie", "gamma") else 99999
    if flaw == "collinear":
        X += 30 * generator.standard_normal((n_rows, 1))
    if flaw == "odd units":
        X = (X + generator.normal(0, 10, n_columns)) * 10 ** generator.uniform(-2, 3, n_columns)
    weights = generator.lognormal(0, 2 * (flaw == "uneven weights"), n_rows)
    return X, y, weights / weights.mean()


def auto(loss, **settings):
    cls = SGDClassifier if loss in CLASS_LOSSES else SGDRegressor
    return cls(loss, **{"learning_rate": "auto", "alpha": 1e-3, **settings})


def objective(model, X, y, weights, coef, intercept):
    coef, (l1, l2), loss = np.ravel(coef), penalties(model), model.loss
    scores = X @ coef + np.ravel(intercept)[0]
    penalty = l1 * abs(coef).sum() + l2 * coef @ coef / 2
    if loss in CLASS_LOSSES:
        return np.mean(weights * class_loss(loss, y * scores)) + penalty
    if power := {"poisson": 1, "tweedie": model.tweedie_power, "gamma": 2}.get(loss):
        means = np.exp(scores).clip(1e-300)
        return (
            metrics.mean_tweedie_deviance(y, means, sample_weight=weights, power=power) / 2
            + penalty
        )
    parameter = model.quantile if loss == "quantile" else model.epsilon
    return np.mean(weights * regression_loss(loss, scores - y, parameter)) + penalty


def quietly_fitted(peer, X, y, weights):
    with warnings.catch_warnings(action="ignore"):
        return peer.fit(X, y, sample_weight=weights)


def glum(family, l1_ratio=0.0):
    link = "auto" if family == "binomial" else "log"
    settings = {"alpha": 1e-3, "l1_ratio": l1_ratio, "gradient_tol": 1e-9}
    return GeneralizedLinearRegressor(family=family, link=link, **settings)


LIBLINEAR = {"fit_intercept": False, "tol": 1e-6, "max_iter": 20_000, "random_state": 0}
PEERS = {
    "ridge": (auto("squared_error"), lambda n: linear_model.Ridge(1e-3 * n, solver="svd")),
    "lasso": (
        auto("squared_error", penalty="l1", alpha=0.02),
        lambda n: linear_model.Lasso(0.02, tol=1e-10, max_iter=20_000),
    ),
    "elastic net": (
        auto("squared_error", penalty="elasticnet", alpha=0.05),
        lambda n: linear_model.ElasticNet(0.05, l1_ratio=0.15, tol=1e-10, max_iter=20_000),
    ),
    "quantile": (
        auto("quantile", quantile=0.8, penalty="l1", alpha=0.02),
        lambda n: linear_model.QuantileRegressor(quantile=0.8, alpha=0.02),
    ),
    "insensitive": (
        auto("epsilon_insensitive", fit_intercept=False),
        lambda n: svm.LinearSVR(epsilon=0.1, C=1e3 / n, **LIBLINEAR),
    ),
    "squared insensitive": (
        auto("squared_epsilon_insensitive", fit_intercept=False),
        lambda n: svm.LinearSVR(
            epsilon=0.1, C=1e3 / n, loss="squared_epsilon_insensitive", dual=False, **LIBLINEAR
        ),
    ),
    "hinge": (
        auto("hinge", fit_intercept=False),
        lambda n: svm.LinearSVC(loss="hinge", C=1e3 / n, **LIBLINEAR),
    ),
    "squared hinge, L1": (
        auto("squared_hinge", penalty="l1", alpha=0.02, fit_intercept=False),
        lambda n: svm.LinearSVC(penalty="l1", C=50 / n, **LIBLINEAR),
    ),
    "logistic": (
        auto("log_loss"),
        lambda n: linear_model.LogisticRegression(C=1e3 / n, solver="newton-cg", tol=1e-10),
    ),
    "poisson": (auto("poisson"), lambda n: glum("poisson")),
    "tweedie": (auto("tweedie"), lambda n: glum(TweedieDistribution(1.5))),
    "gamma, elastic net": (auto("gamma", penalty="elasticnet"), lambda n: glum("gamma", 0.15)),
}


@SEEDS
@EVERY_FLAW
@pytest.mark.parametrize("family", PEERS)
def test_no_peer_gets_under_the_bound_and_the_gap_is_within_tol(family, flaw, seed):
    template, peer = PEERS[family]
    X, y, weights = drawn(flaw, seed, template.loss)
    peer = quietly_fitted(peer(len(y)), X, y, weights)
    theirs = objective(template, X, y, weights, peer.coef_, peer.intercept_)
    at_zero = objective(template, X, y, weights, np.zeros(X.shape[1]), 0.0)
    for tol, rows in (0.3, X), (1e-3, X), (1e-3, sp.csr_array(X)):
        model = type(template)(**template.get_params() | {"tol": tol})
        model.fit(rows, y, sample_weight=weights)
        ours = objective(model, X, y, weights, model.coef_, model.intercept_)
        assert ours - model.dual_gap_ <= theirs * (1 + 1e-10)
        assert 0 <= model.dual_gap_ <= tol * ours + 1e-9 * at_zero


@EVERY_FLAW
@pytest.mark.parametrize("loss", ["huber", "modified_huber", "hinge", "quantile"])
def test_a_loose_bound_is_under_a_tight_solution(loss, flaw):
    X, y, weights = drawn(flaw, 0, loss)
    models = [auto(loss, tol=tol).fit(X, y, sample_weight=weights) for tol in (0.5, 0.01, 1e-6)]
    values = np.array([objective(m, X, y, weights, m.coef_, m.intercept_) for m in models])
    assert (values - [model.dual_gap_ for model in models]).max() <= values.min() * (1 + 1e-10)


@SEEDS
@pytest.mark.parametrize("flaw", sorted({*FLAWS} - {"wide", "strong signal", "wild cell"}))
@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "poisson"])
def test_coefficients_are_statsmodels_to_a_hundredth_of_a_standard_error(loss, flaw, seed):
    X, y, weights = drawn(flaw, seed, loss)
    family = {"log_loss": sm.families.Binomial, "poisson": sm.families.Poisson}
    design, response = np.c_[X, np.ones(len(X))], y > 0 if loss == "log_loss" else y
    glm = sm.GLM(response, design, family.get(loss, sm.families.Gaussian)(), var_weights=weights)
    best, model = glm.fit(tol=1e-12), auto(loss, penalty=None).fit(X, y, sample_weight=weights)
    assert (abs(np.append(model.coef_, model.intercept_) - best.params) < best.bse / 100).all()


@SEEDS
@EVERY_FLAW
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_totals_balance_and_quantiles_cover_their_share(penalty, flaw, seed):
    X, y, weights = drawn(flaw, seed, "poisson")
    model = auto("poisson", penalty=penalty, alpha=0.02).fit(X, y, sample_weight=weights)
    assert weights @ model.predict(X) == pytest.approx(weights @ y, rel=2e-6)
    X, y, weights = drawn(flaw, seed, "log_loss")
    model = auto("log_loss", penalty=penalty, alpha=0.02).fit(X, y, sample_weight=weights)
    assert weights @ model.predict_proba(X)[:, 1] == pytest.approx(weights @ (y > 0), rel=2e-6)
    X, y, weights = drawn(flaw, seed, "quantile")
    model = auto("quantile", quantile=0.9, penalty=penalty, alpha=0.02)
    errors = model.fit(X, y, sample_weight=weights).predict(X) - y
    # Rows that the fit passes through count for either side.
    below, above = (np.average(errors > side * y.std(), weights=weights) for side in (1e-4, -1e-4))
    assert below - 1.01 / len(y) <= 0.9 <= above + 1.01 / len(y)


@SEEDS
@pytest.mark.parametrize("flaw", sorted({*FLAWS} - {"wide"}))
def test_the_lasso_chooses_the_columns_of_the_exact_path(flaw, seed):
    X, y, _ = drawn(flaw, seed, "squared_error")
    model = auto("squared_error", penalty="l1", alpha=0.03).fit(X, y)
    best = quietly_fitted(linear_model.Lasso(0.03, tol=1e-14, max_iter=10**6), X, y, None)
    assert_array_equal(model.coef_ == 0, best.coef_ == 0)
    assert_allclose(model.coef_, best.coef_, rtol=1e-5)


@pytest.mark.parametrize("penalty", ["l2", "elasticnet", "l1"])
@pytest.mark.parametrize("number", [9, 10])
def test_log_loss_on_text_against_saga(number, penalty):
    task, model = tasks.text_tasks()[number], auto("log_loss", penalty=penalty, alpha=3e-4)
    X, y, (l1, l2) = task.X[::4], 2.0 * task.y[::4] - 1, penalties(model)
    X = X[:, np.unique(X.indices)]
    settings = {"C": 1 / (3e-4 * len(y)), "l1_ratio": l1 / (l1 + l2), "tol": 1e-6, "max_iter": 300}
    peer = linear_model.LogisticRegression(solver="saga", random_state=0, **settings)
    ours, theirs = (
        objective(model, X, y, 1.0, each.coef_, each.intercept_)
        for each in (model.fit(X, y), quietly_fitted(peer, X, y, None))
    )
    assert ours - model.dual_gap_ <= theirs
    assert model.dual_gap_ <= 1e-3 * ours
    assert expit(model.decision_function(X)).mean() == pytest.approx(np.mean(y > 0), rel=2e-6)
    # Words of a single text are equal columns, so the zeros are checked by their own condition.
    coef = model.set_params(tol=1e-7).fit(X, y).coef_[0]
    gradient = (expit(model.decision_function(X)) - (y > 0)) @ X / len(y) + l2 * coef
    excess = abs(gradient + l1 * np.sign(coef)) - l1 * (coef == 0)
    # A larger one would let a step along that column alone gain more than the gap.
    assert (excess <= np.sqrt(2 * model.dual_gap_ * (X.power(2).mean(axis=0) / 4 + l2))).all()
    assert (coef == 0).any() == bool(l1)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("loss", ["hinge", "log_loss", "quantile", "poisson"])
def test_dask_and_mapped_files_give_the_result_in_memory(loss, penalty, tmp_path):
    X, y, weights = drawn("odd units", 0, loss)
    np.save(tmp_path / "X.npy", X)
    local = auto(loss, penalty=penalty).fit(X, y, sample_weight=weights)
    for rows in np.load(tmp_path / "X.npy", mmap_mode="r"), da.from_array(X, (250, -1)):
        model = auto(loss, penalty=penalty).fit(rows, y, sample_weight=weights)
        assert_allclose(model.coef_, local.coef_, rtol=1e-6)


@pytest.fixture
def line():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(5000, 3))
    return X, X @ [1, 2, 3] + generator.normal(size=5000), generator


@RESCUES
@pytest.mark.parametrize("settings", [{"learning_rate": "auto"}, {"random_state": 0}])
def test_a_signal_in_the_noise_of_collinear_columns(line, settings):
    factors, noise = (line[2].normal(size=(5000, width)) for width in (10, 400))
    X = factors @ line[2].normal(size=(10, 400)) + 0.1 * noise
    y = factors[:, 0] + noise @ line[2].normal(size=400) / 20 + 0.1 * line[2].normal(size=5000)
    ours, ridge = (
        model.fit(X[:4000], y[:4000]).score(X[4000:], y[4000:])
        for model in (SGDRegressor(**settings), linear_model.Ridge(0.4))
    )
    assert ours == pytest.approx(ridge, abs=1e-3)


@RESCUES
@pytest.mark.parametrize("wild", [999_999, 1e7, -1e37])
def test_a_wild_target_moves_no_robust_fit(line, wild):
    X, y, _ = line
    y[7] = wild
    for model in SGDRegressor("quantile"), SGDRegressor("huber", learning_rate="auto"):
        assert_allclose(model.fit(X, y).coef_, [1, 2, 3], atol=0.04)
    model = SGDRegressor("huber", random_state=0).fit(1000 * X, y)
    assert_allclose(1000 * model.coef_, [1, 2, 3], atol=0.04)


@pytest.mark.parametrize("wild", [99_999, 1e10, 1e20])
@pytest.mark.parametrize("loss", CLASS_LOSSES)
def test_a_wild_cell_on_its_own_side_moves_no_classifier(line, loss, wild):
    X, labels = line[0], line[1] > 0
    flawed = X.copy()
    flawed[labels.argmax(), 2] = wild
    assert SGDClassifier(loss, learning_rate="auto").fit(flawed, labels).score(X, labels) > 0.914


def test_coverage_under_a_strong_signal_and_under_heavy_tails(line):
    X, signal = line[0], line[0] @ [1, 2, 3]
    for quantile, y in (0.9, 99 * signal + line[1]), (0.1, signal + line[2].lognormal(0, 3, 5000)):
        model = SGDRegressor("quantile", quantile=quantile).fit(X, y)
        assert np.mean(y < model.predict(X)) == pytest.approx(quantile, abs=0.001)


def test_the_lasso_keeps_small_weights_beside_a_large_one(line):
    y = line[0] @ [1000, 1, 0.5] + 0.1 * line[2].normal(size=5000)
    model = auto("squared_error", penalty="l1", alpha=0.01).fit(line[0], y)
    assert_allclose(model.coef_, [999.99, 0.99, 0.49], atol=0.005)


@pytest.fixture
def claims():
    generator = np.random.default_rng(0)
    X, exposure = generator.normal(size=(100_000, 6)), generator.uniform(0.01, 1, 100_000)
    return X, generator.poisson(exposure * np.exp(0.3 * X[:, 0] - 4)), exposure


def test_the_total_of_rare_claims(claims):
    X, counts, exposure = claims
    model = SGDRegressor("poisson").fit(X, counts / exposure, sample_weight=exposure)
    assert exposure @ model.predict(X) == pytest.approx(counts.sum(), rel=2e-6)
    assert not model.rescued_


def test_the_default_penalty_flattens_no_optimum(line, claims):
    (X, y, generator), warns = line, lambda: pytest.warns(RescueWarning, match="default penalty")
    with warns():
        assert SGDRegressor(learning_rate="auto").fit(1e-3 * X, y).score(1e-3 * X, y) > 0.93
    groups = generator.integers(8, size=5000)
    costs = (generator.random(5000) < 0.08 + 0.03 * groups) * generator.gamma(2, 1000, 5000)
    with warns():
        model = SGDRegressor("quantile", quantile=0.9).fit(np.eye(8)[groups], costs)
    # The chosen penalty shrinks the groups' own quantiles, within their standard errors.
    own = np.array([np.quantile(costs[groups == group], 0.9) for group in range(8)])
    scores = (own[groups], model.predict(np.eye(8))[groups])
    best, ours = (metrics.d2_pinball_score(costs, each, alpha=0.9) for each in scores)
    assert ours > 0.98 * best
    X, counts, exposure = claims
    with warns():
        model = SGDRegressor("poisson").fit(
            X, counts / exposure, sample_weight=exposure / exposure.sum()
        )
    assert model.coef_[0] == pytest.approx(0.3, abs=0.07)


@pytest.mark.parametrize("settings", [{"safeguard": False}, {"alpha": 1.0001e-4}])
def test_a_chosen_penalty_is_obeyed_under_auto(line, settings):
    X, y = 1e-3 * line[0], line[1]
    model = SGDRegressor(learning_rate="auto", **settings).fit(X, y)
    assert_allclose(model.coef_, linear_model.Ridge(model.alpha * len(y)).fit(X, y).coef_)


@pytest.mark.parametrize("settings", [{"learning_rate": "auto"}, {"random_state": 0}])
def test_rows_of_unit_length_keep_the_default_penalty(settings):
    X = tables.gaussian(3000, 300)[0]
    X, y = X / np.linalg.norm(X, axis=1, keepdims=True), tables.classes(X, 2)
    model = SGDClassifier("log_loss", **settings).fit(X, y)
    best = linear_model.LogisticRegression(C=1e4 / len(y), tol=1e-8).fit(X, y)
    assert_allclose(model.predict_proba(X), best.predict_proba(X), atol=0.1)


@pytest.mark.parametrize(("tol", "least", "most"), [(1e-5, 1e-8, 1e-5), (None, 1e-13, 1e-9)])
def test_separable_classes_without_a_penalty_end_within_tol_of_no_loss(tol, least, most):
    X = np.random.default_rng(0).standard_normal((800, 60))
    model = auto("log_loss", penalty=None, tol=tol).fit(X, X[:, 0] > 1.4)
    assert least < model.loss_curve_[-1] <= model.dual_gap_ * (1 + 1e-9) < most


@pytest.mark.parametrize("loss", ["softmax", "log_loss", "hinge"])
def test_and_not_before_a_rare_class_is_separated_too(loss):
    generator = np.random.default_rng(0)
    y = np.append(generator.integers(2, size=20_000), [2, 2])
    X = np.eye(3)[y][:, 1:] * [1, 0.1] + generator.uniform(0, 0.09, (len(y), 2))
    model = SGDClassifier(loss, penalty=None, learning_rate="auto", tol=0.01)
    assert_array_equal(model.fit(X, y).predict(X), y)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, da.from_array])
@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
def test_a_category_without_events_leaves_a_proof_and_the_fit_of_the_other_rows(loss, form):
    X, y, _ = drawn("none", 0, loss)
    is_apart = np.arange(len(y)) < 12
    y = np.where(is_apart, 0.0, y.clip(min=0))
    model = auto(loss, penalty=None).fit(form(np.c_[X, is_apart]), y)
    family = sm.families.Binomial() if loss == "log_loss" else sm.families.Poisson()
    best = sm.GLM(y[~is_apart], sm.add_constant(X[~is_apart], prepend=False), family).fit()
    assert_allclose([*model.coef_.ravel()[:-1], *model.intercept_], best.params, atol=1e-4)
    excess = model.loss_curve_[-1] - best.deviance / 2 / len(y)
    assert 0 < excess <= model.dual_gap_ * (1 + 1e-6) < 1e-3


@pytest.fixture
def epochs_of_ascent(monkeypatch):
    """Newton's method may not take over."""
    rows, visit = [], dual.DualAscent._visit
    monkeypatch.delattr(optimum, "Newton")
    monkeypatch.setattr(dual.DualAscent, "_visit", lambda a, b: rows.append(b.size) or visit(a, b))
    return lambda: sum(rows) / rows[0]


@pytest.mark.parametrize("unit", [1.0, 1e4])
def test_dual_ascent_under_a_light_penalty(epochs_of_ascent, unit):
    """Without its proximal term, epochs would grow in proportion to C."""
    task = tasks.text_tasks()[9]
    X, y, weights = task.X, 2.0 * task.y - 1, np.full(len(task.y), unit)
    model = auto("hinge", alpha=unit / (300 * len(y))).fit(X, y, sample_weight=weights)
    peer = svm.SVC(C=300, kernel="precomputed", tol=1e-4).fit((X @ X.T).toarray(), y)
    coef = peer.dual_coef_ @ X[peer.support_]
    ours = objective(model, X, y, weights, model.coef_, model.intercept_)
    assert ours - model.dual_gap_ <= objective(model, X, y, weights, coef, peer.intercept_)
    assert model.dual_gap_ <= 1e-3 * ours
    assert epochs_of_ascent() < 300


def test_dual_ascent_on_nearly_orthogonal_rows(epochs_of_ascent):
    """They need no proximal term, whatever the penalty. One would only slow them."""
    X, y = tables.gaussian(200, 3000)
    model = auto("hinge", alpha=2e-4).fit(X, y > 0)
    peer = svm.SVC(C=1 / (2e-4 * len(y)), kernel="linear", tol=1e-6).fit(X, y > 0)
    assert_allclose(model.decision_function(X), peer.decision_function(X), atol=0.01)
    assert epochs_of_ascent() < 150


def test_classes_that_share_dual_ascent_need_under_two_proofs_each(monkeypatch):
    proofs, prove = [], Certificate.prove
    monkeypatch.setattr(Certificate, "prove", lambda *a: proofs.append(1) or prove(*a))
    task = next(task for task in tasks.text_tasks() if task.y.max() == 9 and task.form == "counts")
    auto("log_loss", alpha=1e-4, safeguard=False).fit(task.X, task.y)
    assert 10 <= len(proofs) < 20


def test_a_start_is_used():
    X, y, _ = drawn("heavy tails", 0, "poisson")
    cold = auto("poisson", warm_start=True).fit(X, y)
    steps, coef = cold.n_iter_, cold.coef_
    given = auto("poisson").fit(X, y, coef_init=coef, intercept_init=cold.intercept_)
    for model in given, cold.fit(X, y):
        assert model.n_iter_ <= 2 < steps
        assert_allclose(model.coef_, coef, atol=1e-5)
    assert_allclose(auto("poisson").fit(X, y, coef_init=1e3 + coef).coef_, coef, atol=1e-5)


@RESCUES
def test_dual_gap_is_set_for_an_optimum_and_for_nothing_else(line):
    X, y, _ = line
    assert SGDRegressor(random_state=0).fit(X, y).dual_gap_ is None
    for model in (
        SGDRegressor(random_state=0).fit(1e3 * X, y),
        LinearRegression().fit_gd(1e3 * X, y),
    ):
        assert 0 <= model.dual_gap_ < 1e-9
    model = SGDRegressor(random_state=0).fit(X * [1, 1, 1e-2], np.c_[X[:, 0], y])
    assert_array_equal(np.isnan(model.dual_gap_), [True, False])
    assert auto("squared_error").fit(X, y).partial_fit(X, y).dual_gap_ is None


def test_a_solver_that_gives_up_says_so_and_its_bound_still_holds(monkeypatch):
    X, y, weights = drawn("none", 0, "quantile")
    best = auto("quantile").fit(X, y)
    monkeypatch.setattr(newton, "_MOST_STEPS", 2)
    with pytest.warns(ConvergenceWarning, match="gave up"):
        model = auto("quantile").fit(X, y)
    ours, least = (objective(m, X, y, weights, m.coef_, m.intercept_) for m in (model, best))
    assert ours - model.dual_gap_ <= least < ours


def test_without_a_bound_a_first_order_test_stands_in():
    X, y = tables.gaussian(500, 4)
    rare = np.arange(500) < 5
    labels, X = np.random.default_rng(0).integers(3, size=500) * ~rare, np.c_[X, rare]
    model = SGDClassifier("softmax", penalty=None).fit(X, labels)
    assert_allclose((model.predict_proba(X) - np.eye(3)[labels]).T @ X / 500, 0, atol=1e-7)
    costs = np.exp(y)
    peer = linear_model.TweedieRegressor(power=3, alpha=0, link="log", tol=1e-9).fit(X, costs)
    model = auto("tweedie", tweedie_power=3.0, penalty=None).fit(X, costs)
    assert model.score(X, costs) == pytest.approx(peer.score(X, costs), abs=1e-3)
