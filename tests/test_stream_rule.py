"""The safeguard of partial_fit: real tables, drift, bad cells, and weights set by the caller."""

import copy
import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.metrics import log_loss

from benchmarks.real import exact, streams, tasks
from benchmarks.real.quality import SHORT, measures, scores_of
from fastsgd import RescueWarning, SGDClassifier, SGDRegressor
from tests.marks import RESCUES
from tests.test_streaming import stream

pytestmark = RESCUES

SLOPES = np.array([1.0, 2.0, 3.0])


def gaussian(n_rows, n_columns=3):
    X = np.random.default_rng(0).standard_normal((n_rows, n_columns))
    return X, X[:, :3] @ SLOPES


def frauds(seed):
    generator = np.random.default_rng(seed)
    X = np.c_[generator.normal(size=(20_000, 3)), generator.uniform(0, 50, 20_000)]
    is_fraud = generator.permutation(20_000) < 15
    X[is_fraud, 3] = generator.uniform(5000, 20_000, 15)
    return X, is_fraud


def rescued(**settings):
    X, y = gaussian(2000)
    model = stream(SGDRegressor(random_state=0, **settings), 100 * X, 100 * y, 100)
    assert model.rescued_
    return model


@pytest.mark.parametrize(
    "name",
    ["AER/CPS1988", "COUNT/rwm1984", "Ecdat/Tobacco", "ISLR/Default", "modeldata/mlc_churn"],
)
@pytest.mark.thorough
def test_one_shuffled_pass_over_real_tables(name):
    for task in tasks.tasks_of(name):
        for line in streams.shuffled_records(task):
            assert line["fastsgd quality"] > line["exact quality"] - SHORT, line


@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
@pytest.mark.parametrize(
    ("name", "target"), [("modeldata/hpc_cv", "obs"), ("AER/Municipalities", "year")]
)
def test_unlucky_first_rows_do_no_lasting_harm(name, target, loss):
    task = tasks.task_from(name, target, True)
    (X, y), (X_test, y_test) = task.split()
    best = measures(loss, y_test, exact.scores(loss, X, y, X_test, True))["quality"]
    for seed in range(8):
        order = np.random.default_rng(seed).permutation(len(y))
        for chunk in 64, 1000:
            model = streams.after_one_pass(streams.fastsgd, task, loss, X[order], y[order], chunk)
            assert measures(loss, y_test, scores_of(model, X_test))["quality"] > best - SHORT


@pytest.mark.parametrize("seed", [117, 120])
def test_a_wide_regression_with_skewed_columns(seed):
    task = tasks.task_from("modeldata/cells", "eq_ellipse_oblate_vol_ch_1", False)
    (X, y), test = task.split()
    order = np.random.default_rng(seed).permutation(len(y))
    model = SGDRegressor(learning_rate="auto", random_state=0).partial_fit(X[order], y[order])
    assert model.score(*test) > 0.8


def test_a_late_outlier_is_not_taken_for_a_shift():
    X, y = gaussian(3000)
    noisy = y + np.random.default_rng(1).standard_normal(len(y))
    noisy[-3] += 30
    model = SGDRegressor(learning_rate="auto", shuffle=False).partial_fit(X, noisy)
    assert abs(model.intercept_[0]) < 0.15


def test_right_weights_survive_a_young_column_that_widens():
    X, _ = gaussian(10)
    X[4:] *= 100
    model = SGDRegressor(learning_rate="auto").partial_fit(np.zeros((1, 3)), [0.0])
    model.coef_ = SLOPES.copy()
    assert_allclose(stream(model, X, X @ SLOPES, 1).coef_, SLOPES)


@pytest.mark.parametrize(
    ("name", "target", "has_classes", "score"),
    [("COUNT/rwm1984", "self", True, 0.93), ("Ecdat/Tobacco", "lnx", False, 0.38)],
)
def test_raw_tables_in_file_order(name, target, has_classes, score):
    task = tasks.task_from(name, target, has_classes)
    loss = "hinge" if has_classes else "squared_error"
    with pytest.warns(RescueWarning) as caught:
        model = streams.after_one_pass(streams.fastsgd, task, loss, task.X, task.y, 100)
    assert len(caught) == 1
    assert model.score(task.X, task.y) > score


@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
@pytest.mark.parametrize("number", [2, 5, 11])
def test_hashed_text_equals_scikit_learns(number, loss):
    task = tasks.text_tasks()[number]
    (X, y), _ = task.split()
    ours, theirs = (
        streams.after_one_pass(library, task, loss, X[:3000], y[:3000], 500)
        for library in (streams.fastsgd, linear_model)
    )
    assert_allclose(ours.coef_[:, X.indices], theirs.coef_[:, X.indices], atol=1e-8)


@pytest.mark.parametrize("chunk", [1, 100])
def test_a_long_sound_stream_is_silent_and_plain(chunk):
    X, y = gaussian(6000, 10)
    y += 5 + np.random.default_rng(1).standard_normal(len(y))
    for cls, targets, options in (
        (SGDRegressor, y, {}),
        (SGDClassifier, X[:, 0] > 0, {"classes": [0, 1]}),
    ):
        with warnings.catch_warnings(action="error"):
            guarded, plain = (
                stream(cls(random_state=0, safeguard=is_on), X, targets, chunk, **options)
                for is_on in (True, False)
            )
        assert_array_equal(guarded.coef_, plain.coef_)


def test_a_stalled_stream_is_rescued():
    X, y = gaussian(3000)
    assert stream(SGDRegressor(), X / 1000, y, 100).score(X / 1000, y) > 0.99


def test_a_constant_rate_keeps_forgetting():
    x = np.random.default_rng(0).normal(100, 30, (20_000, 1))
    y = x[:, 0] * np.repeat([2, -2], 10_000)
    model = stream(SGDRegressor(learning_rate="constant"), x, y, 100)
    assert model.rescued_
    assert_allclose(model.coef_, -2, atol=0.01)


@pytest.mark.parametrize("chunk", [1, 100])
@pytest.mark.parametrize("scale", [1, 100], ids=["plain", "rescued"])
@pytest.mark.parametrize("schedule", ["invscaling", "constant"])
@pytest.mark.parametrize("bad", ["X", "y"])
def test_one_bad_cell_does_no_lasting_harm(bad, schedule, scale, chunk):
    X, y = gaussian(7000)
    X *= scale
    rows, targets = X.copy(), y.copy()
    rows[5000, 1], targets[5000] = (999 * scale, y[5000]) if bad == "X" else (X[5000, 1], 1e7)
    model = stream(SGDRegressor(learning_rate=schedule), rows, targets, chunk)
    assert model.rescued_ == (scale > 1)
    assert model.score(X, y) > 0.999


@pytest.mark.parametrize("chunk", [1, 100, 5000])
@pytest.mark.parametrize("schedule", ["invscaling", "constant"])
def test_three_bad_targets_do_no_lasting_harm(schedule, chunk):
    X, y = gaussian(10_000)
    targets = y.copy()
    targets[[5000, 6000, 8000]] = 1e7
    assert stream(SGDRegressor(learning_rate=schedule), X, targets, chunk).score(X, y) > 0.999


@pytest.mark.parametrize("chunk", [1, 100])
@pytest.mark.parametrize("schedule", ["optimal", "constant", "auto"])
@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
def test_one_bad_cell_does_a_classifier_no_lasting_harm(loss, schedule, chunk):
    X, y = gaussian(8000)
    rows, model = X.copy(), SGDClassifier(loss, learning_rate=schedule)
    rows[5000, 2] = -99999 * np.sign(y[5000])
    assert stream(model, rows, y > 0, chunk, classes=[0, 1]).score(X, y > 0) > 0.96


@pytest.mark.parametrize("chunk", [50, 1000, 20_000])
@pytest.mark.parametrize("schedule", ["invscaling", "constant", "auto"])
def test_a_rare_flag_gets_its_weight(schedule, chunk):
    X, y = gaussian(200_000)
    flag = np.arange(len(y)) % 2020 == 1500
    y += 5000 * flag + np.random.default_rng(1).standard_normal(len(y))
    model = stream(SGDRegressor(learning_rate=schedule), np.c_[X, flag], y, chunk)
    if (schedule, chunk) == ("constant", 20_000):  # the flags of a first chunk look usual
        assert model.coef_[3] == pytest.approx(5000 * (1 - 0.99**99), rel=0.1)
    else:
        assert_allclose(model.coef_, [1, 2, 3, 5000], rtol=0.005, atol=0.25)


@pytest.mark.parametrize("chunk", [64, 1000])
@pytest.mark.parametrize("schedule", ["optimal", "constant", "auto"])
@pytest.mark.parametrize("seed", range(3))
def test_rare_frauds_are_found(seed, schedule, chunk):
    X, is_fraud = frauds(seed)
    model = stream(SGDClassifier(learning_rate=schedule), X, is_fraud, chunk, classes=[0, 1])
    assert_array_equal(model.predict(X), is_fraud)


def test_rare_frauds_are_found_under_log_loss():
    missed = 0
    for X, is_fraud in map(frauds, range(10)):
        model = stream(SGDClassifier("log_loss"), X, is_fraud, 1000, classes=[0, 1])
        missed += np.count_nonzero(model.predict(X) != is_fraud)
    assert missed <= 5  # of 150


@pytest.mark.parametrize("n_columns", [30, 50, 300])
def test_rare_counts_add_up_to_their_total(n_columns):
    X = gaussian(50_000, n_columns)[0]
    counts = np.random.default_rng(1).poisson(np.exp(X[:, :3] @ [0.5, 0.3, -0.3] - 4.5))
    for seed in range(20 if n_columns < 100 else 3):
        model = stream(SGDRegressor("poisson", random_state=seed), X, counts, 1000)
        assert model.predict(X).sum() == pytest.approx(counts.sum(), rel=0.1)
        assert model.score(X, counts) > 0.02


@pytest.mark.parametrize("seed", range(3))
def test_counts_on_real_heavy_tailed_columns(seed):
    (X, y), test = tasks.task_from("modeldata/check_times", "testthat_size", False).split()
    best = measures("poisson", test[1], exact.scores("poisson", X, y, test[0], False))["quality"]
    assert stream(SGDRegressor("poisson", random_state=seed), X, y, 500).score(*test) > best - SHORT


def test_counts_can_follow_a_fit_on_zeros():
    X = gaussian(20_000)[0]
    model = SGDRegressor("poisson").fit(X[:200], np.zeros(200))
    assert -30 < model.intercept_[0] < -10
    stream(model, X, np.random.default_rng(1).poisson(np.exp(X @ SLOPES / 10)), 100)
    assert_allclose([*model.coef_, *model.intercept_], [0.1, 0.2, 0.3, 0], atol=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_a_category_that_comes_with_a_rare_flag_does_not_run_away(seed):
    generator, n_rows = np.random.default_rng(seed), 60_000
    flag, x = generator.random(n_rows) < 3e-4, generator.normal(size=n_rows)
    categories = np.where(flag, 0, generator.integers(1, 2000, n_rows))
    one_hot = sp.csr_array((np.ones(n_rows), categories, np.arange(n_rows + 1)))
    X = sp.hstack([one_hot, np.c_[x, (flag - flag.mean()) / flag.std()]], "csr")
    y = generator.random(n_rows) < 1 / (1 + np.exp(1 - x))
    model = stream(SGDClassifier("log_loss", learning_rate="auto"), X, y, 1000, classes=[0, 1])
    assert np.abs(model.coef_).max() < 1.5
    assert np.abs(model.decision_function(X) - (x - 1)).max() < 2.5


def test_the_default_gain_follows_drift():
    X, y = gaussian(30_000)
    y[20_000:] *= -1
    model = stream(SGDRegressor(learning_rate="auto"), X, y, 100)
    assert_allclose(model.coef_, -SLOPES, atol=0.01)


@pytest.mark.parametrize("safeguard", [True, False])
def test_a_model_holds_no_rows(safeguard):
    X, y = gaussian(384, 20_000)
    model = stream(SGDRegressor(), X / 200, y, 64).set_params(safeguard=safeguard)
    size = len(pickle.dumps(model.partial_fit(X[:1] / 200, y[:1])))
    assert size < X[0].nbytes * (6.5 if safeguard else 1.1)


@pytest.mark.parametrize("n_rows", [100, 300_000])
@pytest.mark.parametrize("schedule", ["invscaling", "auto"])
def test_ctrl_c_leaves_a_chunk_learnt_whole_or_not_at_all(schedule, n_rows, monkeypatch):
    X, y = gaussian(n_rows, 60)
    model = stream(SGDRegressor(learning_rate=schedule, random_state=0), *gaussian(2000, 60), 500)
    model.partial_fit(X, y)
    before, after = copy.deepcopy(model), copy.deepcopy(model).partial_fit(X, y + 1)
    stream_ = model._stream[0]
    learner = stream_._plain or stream_._online[0]
    kernel = learner._entry

    def interrupted(*arguments):
        kernel(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(learner, "_entry", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X, y + 1)
    expected = after if n_rows == 100 or schedule == "auto" else before
    assert model.t_ == expected.t_
    assert_array_equal(model.predict(X[:9]), expected.predict(X[:9]))


def test_drift_after_a_bad_cell():
    X, y = gaussian(30_000)
    X[5000, 0], y[20_000:] = 999, -y[20_000:]
    model = stream(SGDRegressor(learning_rate="constant"), X, y, 100)
    assert model.score(X[-1000:], y[-1000:]) > 0.999


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("is_rescued", [False, True])
def test_assigned_weights_are_where_the_next_step_starts(is_rescued, average):
    model = (
        rescued(average=average)
        if is_rescued
        else SGDRegressor(average=average).fit(*gaussian(200))
    )
    model.coef_, row = np.full(3, 50.0), np.array([[1.0, -2.0, 3.0]])
    assert_allclose(model.partial_fit(row, row @ model.coef_).coef_, 50, rtol=1e-3)


def test_reading_gradients():
    X, y = gaussian(600)
    model = SGDRegressor(learning_rate="constant", eta0=1, penalty=None).partial_fit(X[:1], y[:1])
    for row, target in zip(X, y, strict=True):
        model.coef_, model.intercept_ = np.zeros(3), np.zeros(1)
        assert_allclose(model.partial_fit([row], [target]).coef_, target * row)


@pytest.mark.parametrize("safeguard", [False, True])
def test_a_tiny_step_after_a_rescue_barely_moves(safeguard):
    model, (X, y) = rescued(), gaussian(100)
    before = model.coef_.copy()
    model.set_params(safeguard=safeguard, learning_rate="constant", eta0=1e-12).partial_fit(X, -y)
    assert_allclose(model.coef_, before, rtol=1e-5)
    assert model.rescued_ == safeguard


@pytest.mark.parametrize("added", [1, 60])
def test_columns_can_be_added_after_a_rescue(added):
    model, (X, y) = rescued(), gaussian(5000, 3 + added)
    model.coef_, model.n_features_in_ = np.append(model.coef_, np.zeros(added)), 3 + added
    stream(model, 100 * X, 100 * (y + 4 * X[:, 3]), 100)
    assert_allclose(model.coef_[:4], [1, 2, 3, 4], atol=0.15)


@pytest.mark.parametrize("n_columns", [8, 60])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("penalty", "l1_ratio"), [("l2", 0.0), ("elasticnet", 0.5), ("l1", 1.0)])
def test_a_chosen_penalty_is_obeyed_after_a_rescue(penalty, l1_ratio, container, n_columns):
    X, y = gaussian(20_000, n_columns)
    X, y = 100 * X, 100 * y
    settings = {"alpha": 3000.0, "l1_ratio": l1_ratio}
    model = stream(SGDRegressor(penalty=penalty, random_state=0, **settings), container(X), y, 500)
    best = linear_model.ElasticNet(**settings) if l1_ratio else linear_model.Ridge(3000.0 * len(y))
    assert_allclose(model.coef_, best.fit(X, y).coef_, atol=0.1)
    assert not (l1_ratio and model.coef_[3:].any())


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_storing_a_stream_between_calls_changes_nothing(container):
    X, y = gaussian(1500)
    X, labels = container(30 * X + 100), y > 4
    kept = stream(SGDClassifier("log_loss", random_state=0), X, labels, 50, classes=[0, 1])
    stored = SGDClassifier("log_loss", random_state=0)
    for start in range(0, 1500, 50):
        stored.partial_fit(X[start : start + 50], labels[start : start + 50], classes=[0, 1])
        stored = pickle.loads(pickle.dumps(stored))
    assert stored.rescued_
    assert_array_equal(stored.coef_, kept.coef_)


def test_the_kind_of_input_may_change_with_every_call():
    X, y = gaussian(3000, 50)
    model, kinds = SGDRegressor(), [np.float32, sp.csr_array, np.ndarray.tolist]
    for call, rows in enumerate(np.split(np.arange(3000), 60)):
        model.partial_fit(kinds[call % 3](X[rows] / 1000), y[rows], [None, 2.0][call % 2])
    assert model.score(X / 1000, y) > 0.95


def test_each_target_is_rescued_on_its_own():
    X, y = gaussian(4000)
    Y = np.column_stack([y, y + 1e4, -y])
    together = stream(SGDRegressor(random_state=0), X, Y, 100)
    apart = [stream(SGDRegressor(random_state=0), X, column, 100) for column in Y.T]
    assert [model.rescued_ for model in apart] == [False, True, False]
    assert_allclose(together.coef_, [model.coef_ for model in apart])
    assert_allclose(together.progressive_loss_, [model.progressive_loss_ for model in apart])


@pytest.mark.parametrize("scale", [1, 1000], ids=["plain", "rescued"])
def test_progressive_loss_is_a_fading_mean_of_losses_before_learning(scale):
    X, y = gaussian(900)
    model, losses = SGDRegressor().partial_fit(scale * X[:300], y[:300]), []
    start = model.progressive_loss_
    for row, target in zip(scale * X[300:, None], y[300:], strict=True):
        losses.append((model.predict(row)[0] - target) ** 2 / 2)
        model.partial_fit(row, [target])
    expected = np.average([start] * 300 + losses, weights=(255 / 256) ** np.arange(900)[::-1])
    assert model.progressive_loss_ == pytest.approx(expected)
    assert not hasattr(model.fit(X, y), "progressive_loss_")


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("first", ["bd", "bcd"])
def test_add_classes(first, scale, average):
    X = gaussian(12_000, 4)[0]
    X, labels = scale * X, np.array([*"abcd"])[X.argmax(axis=1)]
    known = np.isin(labels, [*first])
    model = SGDClassifier("log_loss", random_state=0, average=average)
    stream(model, X[known], labels[known], 100, classes=[*first])
    before = model.decision_function(X)
    before = np.column_stack([-before, before]) if before.ndim == 1 else before
    assert model.add_classes(["c", "a", "d"]).classes_.tolist() == [*"abcd"]
    assert_allclose(model.decision_function(X)[:, np.isin(model.classes_, [*first])], before)
    stream(model, X, labels, 100)
    assert model.score(X, labels) > 0.85
    assert log_loss(labels, model.predict_proba(X)) < 0.5


def test_classes_may_be_a_lazy_array():
    lazy = pytest.importorskip("dask.array").from_array(np.array([0, 1]))
    X, y = gaussian(200)
    assert stream(SGDClassifier(), X, (y > 0) * 1, 100, classes=lazy).t_ == 201


@pytest.mark.parametrize("n_rows", [1, 50])
@pytest.mark.parametrize(
    "make", [rescued, lambda: SGDRegressor(average=True, random_state=0).fit(*gaussian(99))]
)
def test_a_shallow_copy_learns_on_its_own(make, n_rows):
    X, y = gaussian(n_rows)
    model = make().partial_fit(X, y)
    twin, before = copy.copy(model), model.predict(X)
    model.partial_fit(X, y + 1)
    assert_array_equal(twin.predict(X), before)
    assert_array_equal(twin.partial_fit(X, y + 1).predict(X), model.predict(X))


@pytest.mark.parametrize("bad", [np.nan, 1e200])
def test_a_bad_chunk_leaves_a_rescued_stream_as_it_was(bad):
    model, (X, y) = rescued(), gaussian(50)
    before, X[-1, 2] = copy.deepcopy(model), bad
    with pytest.raises(ValueError, match=r"NaN in column 2|overflow"):
        model.partial_fit(X, y)
    np.testing.assert_equal(model.__getstate__(), before.__getstate__())
