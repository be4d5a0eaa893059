"""Softmax against scikit-learn's exact solvers, and `LogisticRegression` over it."""

import pickle
import tracemalloc
import warnings

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax
from sklearn import datasets, linear_model, metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

import fastsgd
from fastsgd import LogisticRegression, SGDClassifier, SGDSearchCV
from fastsgd._solvers import newton
from tests.marks import RESCUES
from tests.oracles import penalties

pytestmark = pytest.mark.filterwarnings("error:The solver gave up")

FLAWS = (
    *("none", "wild cell", "rare class", "weightless class", "collinear", "odd units"),
    *("separable", "uneven weights", "wide", "text", "many classes"),
)


def drawn(flaw, seed=0):
    """X, y and weights. Wide tables take dual ascent, and the others Newton's method."""
    generator = np.random.default_rng([seed, FLAWS.index(flaw)])
    n_rows, n_columns = {"wide": (120, 300), "text": (400, 3000)}.get(flaw, (500, 6))
    n_classes = 37 if flaw == "many classes" else 3 + 2 * seed
    X = generator.standard_normal((n_rows, n_columns))
    X *= generator.random(X.shape) < (0.01 if flaw == "text" else 1)
    X /= np.linalg.norm(X, axis=1, keepdims=True) if n_columns > 6 else 1
    scores = X @ generator.normal(0, 1 + 2 * (n_columns > 6), (n_columns, n_classes))
    y = (scores + generator.gumbel(size=scores.shape) * (flaw != "separable")).argmax(1)
    weights = generator.lognormal(0, 2 * (flaw == "uneven weights"), n_rows)
    if flaw == "wild cell":
        X[7, 1] = 99999
    if flaw == "rare class":
        y[3] = n_classes
    if flaw == "weightless class":
        weights[y == 1] = 0
    if flaw == "collinear":
        X = np.column_stack([X + 30 * X[:, :1], X[:, 0], np.ones(n_rows)])
    if flaw == "odd units":
        X = (X + generator.normal(0, 10, n_columns)) * 10 ** generator.uniform(-2, 3, n_columns)
    return sp.csr_array(X) if flaw == "text" else X, np.unique(y, return_inverse=True)[1], weights


def objective(model, X, y, weights, l1, l2):
    coef = np.asarray(model.coef_, float)
    losses = -log_softmax(X @ coef.T + model.intercept_, axis=1)[np.arange(len(y)), y]
    return np.mean(weights * losses) + l1 * abs(coef).sum() + l2 * (coef**2).sum() / 2


def exact(X, y, weights, **settings):
    solver = "newton-cholesky" if X.shape[1] < 100 else "newton-cg"
    settings = {"solver": solver, "tol": 1e-10, "max_iter": 3000, "random_state": 0} | settings
    with warnings.catch_warnings(action="ignore"):
        return linear_model.LogisticRegression(**settings).fit(X, y, sample_weight=weights)


def assert_proved(model, peer, X, y, weights, tol=1e-3):
    """Its bound is below the peer's objective, and near its own."""
    ours, theirs = (objective(m, X, y, weights, *penalties(model)) for m in (model, peer))
    assert ours - model.dual_gap_ <= theirs * (1 + 1e-7)
    assert model.dual_gap_ <= tol * ours


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("flaw", FLAWS)
def test_it_proves_the_optimum(flaw, fit_intercept, seed):
    X, y, weights = drawn(flaw, seed)
    model = SGDClassifier("softmax", alpha=1e-3, fit_intercept=fit_intercept).fit(
        X, y, sample_weight=weights
    )
    peer = exact(X, y, weights, C=1e3 / len(y), fit_intercept=fit_intercept)
    assert_proved(model, peer, X, y, weights)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("flaw", ["none", "rare class", "uneven weights", "wide", "text"])
def test_l1_penalties(flaw, l1_ratio):
    X, y, weights = drawn(flaw)
    alpha = 2e-3 if flaw == "text" else 0.01
    model = SGDClassifier("softmax", penalty="elasticnet", l1_ratio=l1_ratio, alpha=alpha)
    model.fit(X, y, sample_weight=weights)
    peer = exact(X, y, weights, C=1 / alpha / len(y), l1_ratio=l1_ratio, solver="saga", tol=1e-6)
    assert_proved(model, peer, X, y, weights)
    assert np.count_nonzero(model.coef_) <= 1.2 * np.count_nonzero(peer.coef_) + 1


@pytest.mark.parametrize("flaw", ["none", "collinear", "odd units", "wild cell"])
def test_no_penalty(flaw):
    X, y, weights = drawn(flaw)
    model = LogisticRegression(C=np.inf).fit(X, y)
    spread = np.subtract(*np.percentile(X, [75, 25], axis=0))
    tame = (X - np.median(X, axis=0)) / np.where(spread, spread, 1)
    peer = exact(tame, y, weights, C=np.inf, solver="newton-cg")
    assert objective(model, X, y, 1, 0, 0) <= objective(peer, tame, y, 1, 0, 0) * (1 + 1e-4)


@pytest.mark.parametrize("flaw", ["none", "wide"])
def test_class_weights_are_sample_weights(flaw):
    X, y, weights = drawn(flaw)
    factors = np.array([0.2, 1.0, 5.0])
    model = SGDClassifier("softmax", alpha=1e-3, class_weight=dict(enumerate(factors)))
    peer = exact(X, y, weights * factors[y], C=1e3 / len(y))
    assert_proved(model.fit(X, y), peer, X, y, factors[y])


@pytest.mark.parametrize("flaw", ["none", "wide", "text"])
def test_every_kind_of_input(flaw, tmp_path):
    X, y, weights = drawn(flaw, 1)
    peer, dense = exact(X, y, weights, C=1e3 / len(y)), sp.csr_array(X).toarray()
    np.save(tmp_path / "X.npy", dense)
    kinds = [
        dense.astype("f4"),
        np.asfortranarray(dense),
        sp.coo_array(X),
        sp.csr_array(X, dtype="f4"),
    ]
    kinds += [np.load(tmp_path / "X.npy", mmap_mode="r"), da.from_array(dense, (70, -1))]
    for kind in kinds:
        model = SGDClassifier("softmax", alpha=1e-3).fit(kind, y)
        assert model.coef_.dtype == kind.dtype
        assert_proved(model, peer, X, y, weights, tol=1.01e-3)
        assert_allclose(np.asarray(model.predict_proba(kind)), peer.predict_proba(X), atol=0.05)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_separable_classes_take_few_steps(n_classes):
    """Their scores have far to go, and plain Newton steps would each add only about 1."""
    generator = np.random.default_rng(0)
    y = generator.integers(n_classes, size=2000)
    X = np.column_stack([generator.standard_normal((2000, 3)), 10 * np.eye(n_classes)[y]])
    model = LogisticRegression().fit(X, y)
    assert_allclose(model.coef_, exact(X, y, None).coef_, atol=1e-4)
    assert model.n_iter_[0] <= 10


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_a_row_without_weight_plays_no_part_whatever_it_holds(layout):
    X, y, weights = drawn("none")
    X[5], weights[5] = 1e300, 0.0
    model = LogisticRegression().fit(layout(X), y, weights)
    X[5] = 0.0
    assert_allclose(model.coef_, exact(X, y, weights).coef_, atol=1e-4)


def test_a_solver_that_gives_up_says_so(monkeypatch):
    monkeypatch.setattr(newton, "_MOST_STEPS", 1)
    with pytest.warns(ConvergenceWarning, match="gave up"):
        LogisticRegression().fit(*drawn("odd units")[:2])


@pytest.mark.parametrize("flaw", ["none", "wide"])
def test_a_warm_start_is_used(flaw):
    X, y, weights = drawn(flaw)
    model = SGDClassifier("softmax", alpha=1e-3, warm_start=True, tol=1e-6).fit(X, y)
    assert model.set_params(tol=1e-3).fit(X, y).n_iter_ <= 2
    model.set_params(alpha=2e-3).fit(X, y)
    assert_proved(model, exact(X, y, weights, C=500 / len(y)), X, y, weights)


@RESCUES
@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_the_default_penalty_suits_any_units(scale):
    X, y = datasets.load_iris(return_X_y=True)
    assert SGDClassifier("softmax").fit(scale * X, y).score(scale * X, y) > 0.97


def test_two_classes_give_logistic_regression():
    X, y, _ = drawn("none")
    joint = SGDClassifier("softmax", random_state=0).fit(X, y == 0)
    single = SGDClassifier("log_loss", learning_rate="auto", random_state=0).fit(X, y == 0)
    assert_array_equal(joint.predict_proba(X), single.predict_proba(X))
    assert_array_equal(joint.partial_fit(X, y == 0).coef_, single.partial_fit(X, y == 0).coef_)


@pytest.mark.parametrize("n_classes", [3, 8, 9, 37])
def test_probabilities(n_classes):
    model = SGDClassifier("softmax").fit(np.eye(n_classes), range(n_classes))
    X = np.random.default_rng(0).normal(0, [[1], [10], [1e4]], (3, n_classes))
    expected = softmax(X @ model.coef_.T + model.intercept_, axis=1)
    assert_allclose(model.predict_proba(X), expected, rtol=1e-9, atol=1e-80)


def test_plain_steps_are_refused():
    with pytest.raises(ValueError, match="takes no plain steps"):
        SGDClassifier("softmax", learning_rate="constant").fit(*drawn("none")[:2])


@pytest.mark.parametrize("loss", ["softmax", "log_loss"])
def test_threads_do_not_show(loss):
    X, y = datasets.make_blobs(30_000, 150, centers=20, cluster_std=30, random_state=0)
    results = []
    for n_threads in 1, 2:
        with threadpool_limits(n_threads):
            model = SGDClassifier(loss, alpha=1e-3, learning_rate="auto").fit(X / 300, y)
            results.append((model.coef_.tobytes(), model.dual_gap_))
    assert results[0] == results[1]


def test_memory_is_about_a_float32_for_each_row_and_class():
    X, y = datasets.make_blobs(20_000, 30, centers=300, cluster_std=5, random_state=0)
    X, model = X / 40, SGDClassifier("softmax", safeguard=False).fit(X[:900] / 40, y[:900])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 4 * 20_000 * 300


def streamed(model, X, y, size=50):
    for at in range(0, len(y), size):
        model.partial_fit(X[at : at + size], y[at : at + size], classes=np.unique(y))
    return model


@RESCUES
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("schedule", ["optimal", "auto"])
def test_a_stream_is_as_good_as_under_log_loss(layout, schedule):
    X, y = datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = layout(X[order]), y[order]
    joint = streamed(SGDClassifier("softmax", random_state=0), X[:1400], y[:1400])
    apart = SGDClassifier("log_loss", learning_rate=schedule, random_state=0)
    streamed(apart, X[:1400], y[:1400])
    ours, theirs = (metrics.log_loss(y[1400:], m.predict_proba(X[1400:])) for m in (joint, apart))
    assert ours <= theirs
    assert joint.score(X[1400:], y[1400:]) > 0.9


def test_progressive_loss_is_that_of_each_row_before_it_is_learnt():
    X, y, _ = drawn("none")
    model = streamed(SGDClassifier("softmax"), X[:100], y[:100])
    for row in range(100, 120):
        expected = -model.predict_log_proba(X[row : row + 1])[0, y[row]]
        model.partial_fit(X[row : row + 1], y[row : row + 1])
        assert model.loss_curve_[0] == pytest.approx(expected)


@pytest.mark.parametrize("n_known", [2, 3])
def test_added_classes_leave_the_probabilities_and_are_learnt(n_known):
    X, y, _ = drawn("odd units", 1)
    model = streamed(SGDClassifier("softmax", random_state=0), X[y < n_known], y[y < n_known])
    before = model.predict_proba(X)
    model = pickle.loads(pickle.dumps(model.add_classes(range(5))))
    assert_allclose(model.predict_proba(X)[:, :n_known], before, atol=0.02)
    best = LogisticRegression().fit(X, y).score(X, y)
    assert streamed(streamed(model, X, y), X, y).score(X, y) > best - 0.05


@pytest.mark.parametrize("settings", [{}, {"penalty": "l1", "alpha": 0.01}, {"penalty": None}])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_to_sklearn_predicts_and_refits_the_same(settings, n_classes):
    X, y, _ = drawn("none")
    model = SGDClassifier("softmax", **settings).fit(X, y % n_classes)
    theirs = fastsgd.to_sklearn(model)
    assert type(theirs) is linear_model.LogisticRegression
    assert_allclose(theirs.predict_proba(X), model.predict_proba(X), rtol=1e-9)
    assert_allclose(theirs.fit(X, y % n_classes).coef_, model.coef_, atol=0.01)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
def test_logistic_regression_is_scikit_learns(load, class_weight):
    X, y = load(return_X_y=True)
    weights, settings = np.arange(len(y)) % 3 + 0.5, {"C": 0.3, "class_weight": class_weight}
    ours, theirs = (
        LogisticRegression(**settings).fit(X, y, weights),
        exact(X, y, weights, **settings),
    )
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)
    assert ours.get_params() == linear_model.LogisticRegression(**settings).get_params()
    for name in "coef_", "intercept_", "n_iter_", "classes_":
        own, other = getattr(ours, name), getattr(theirs, name)
        assert (own.shape, own.dtype) == (other.shape, other.dtype)
    back = fastsgd.from_sklearn(theirs)
    assert type(back) is LogisticRegression
    assert_allclose(back.predict_proba(X), theirs.predict_proba(X), rtol=1e-8)
    assert_allclose(fastsgd.to_sklearn(ours).predict_proba(X), ours.predict_proba(X), rtol=1e-8)


def test_patch_sklearn_leaves_logistic_regression_alone():
    fastsgd.patch_sklearn()
    try:
        assert linear_model.LogisticRegression.__module__.startswith("sklearn")
    finally:
        fastsgd.unpatch_sklearn()


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (SGDClassifier("softmax", tol=1e-5), {"alpha": [1e-3, 1]}),
        (LogisticRegression(), {"C": [1e-3, 1]}),
    ],
)
def test_searches(model, grid):
    ours, theirs = (
        cls(model, grid, scoring="neg_log_loss").fit(*drawn("none")[:2]).cv_results_
        for cls in (SGDSearchCV, GridSearchCV)
    )
    is_path = "alpha" in grid  # whose fits start elsewhere, and agree to their tolerance
    tolerance = model.tol if is_path else 1e-7
    assert_allclose(ours["mean_test_score"], theirs["mean_test_score"], rtol=tolerance)
