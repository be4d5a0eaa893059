import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import tables
from fastsgd import LinearRegression, SGDClassifier, SGDOneClassSVM, SGDRegressor
from fastsgd._data.dask_blocks import BlockDataset
from tests.marks import RESCUES
from tests.processes import run_python

X, Y = tables.gaussian(4000, 6)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # With work stealing, Dask may choose to move a block, which would hide what a fit itself sends.
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        LocalCluster(n_workers=2, **options) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def lazy(*arrays, n_blocks=4):
    return [
        da.from_array(array, (-(-len(array) // n_blocks), *array.shape[1:])) for array in arrays
    ]


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("standardised", [False, True])
@pytest.mark.parametrize("name", ["diamonds", "flights"])
@pytest.mark.filterwarnings("ignore:Sending large graph")
@RESCUES
def test_real_tables_reach_the_optimum(client, name, standardised, is_sorted):
    X, y = tables.real(name, standardised)
    order = np.argsort(y) if is_sorted else slice(None)
    model = SGDRegressor(random_state=0).fit(*lazy(X[order], y[order]))
    assert model.score(X, y) > LinearRegression().fit(X, y).score(X, y) - 0.01


@pytest.mark.parametrize("scale", [1, 100])
@RESCUES
def test_batch_descent_matches_the_fit_in_memory(client, scale):
    spread, local = (
        LinearRegression().fit_gd(*data) for data in (lazy(scale * X, Y), (scale * X, Y))
    )
    assert_allclose(spread.coef_, local.coef_, rtol=1e-9)
    assert (spread.n_iter_, spread.rescued_) == (local.n_iter_, local.rescued_)


@pytest.mark.parametrize("n_classes", [2, 3])
@RESCUES
def test_classifier(client, n_classes):
    labels = np.array(list("abc"))[tables.classes(X, n_classes)]
    order = np.argsort(labels)
    settings = {"loss": "log_loss", "class_weight": "balanced", "max_iter": 5, "random_state": 0}
    model = SGDClassifier(**settings).fit(*lazy(X[order], labels[order]))
    assert model.score(*lazy(X, labels)) == model.score(X, labels)
    assert model.score(X, labels) > SGDClassifier(**settings).fit(X, labels).score(X, labels) - 0.01
    assert_allclose(model.predict_proba(*lazy(X)).compute(), model.predict_proba(X))


def test_any_number_of_workers_gives_the_same_result(client):
    on_two = SGDRegressor(random_state=0).fit(*lazy(X, Y)).coef_
    with dask.config.set(scheduler="synchronous"):
        assert_array_equal(SGDRegressor(random_state=0).fit(*lazy(X, Y)).coef_, on_two)


def test_losing_a_worker_during_a_fit(client, monkeypatch):
    model, rounds = SGDRegressor(random_state=0), []
    expected, one_round = model.fit(*lazy(X, Y)).coef_, BlockDataset._round

    def lose_a_worker_in_the_third(table, *arguments):
        rounds.append(arguments)
        if len(rounds) == 3:
            holdings = client.has_what()
            client.restart_workers([max(holdings, key=lambda worker: len(holdings[worker]))])
        return one_round(table, *arguments)

    monkeypatch.setattr(BlockDataset, "_round", lose_a_worker_in_the_third)
    assert_array_equal(model.fit(*lazy(X, Y)).coef_, expected)
    assert len(rounds) > 3


def test_blocks_stay_on_the_workers(client):
    X = da.random.default_rng(0).standard_normal((400_000, 20), chunks=(100_000, 20)).persist()
    y = X.sum(axis=1).persist()

    def bytes_sent(dask_worker):
        return sum(entry["total"] for entry in dask_worker.transfer_outgoing_log)

    client.gather(client.compute(y.sum()))
    before = sum(client.run(bytes_sent).values())
    assert SGDRegressor(random_state=0).fit(X, y).coef_ == pytest.approx(np.ones(20), abs=0.01)
    assert sum(client.run(bytes_sent).values()) - before < X.nbytes / 100


def test_predictions_are_lazy_and_keep_the_model_of_their_time():
    model = SGDRegressor(random_state=0).fit(X, Y)
    predictions, expected = model.predict(*lazy(X)), model.predict(X)
    assert isinstance(predictions, da.Array)
    model.partial_fit(X, -Y)
    assert_allclose(predictions.compute(), expected)
    assert model.score(*lazy(X, Y, 1 + Y**2)) == pytest.approx(model.score(X, Y, 1 + Y**2))


def test_awkward_chunks_give_the_same_result():
    expected = SGDRegressor(random_state=0).fit(*lazy(X, Y)).coef_
    rows, targets = lazy(X, Y)
    everything = targets < np.inf
    for data in [
        (rows, Y),
        (rows.rechunk((1000, 2)), targets.rechunk(333)),
        (rows[everything], targets[everything]),
        (rows.rechunk(((1000, 0, 1000, 1000, 1000), 6)), targets),
    ]:
        model = SGDRegressor(random_state=0).fit(*data)
        assert_array_equal(model.coef_, expected)
        assert model.score(*data) == pytest.approx(model.score(X, Y))


@pytest.mark.parametrize(
    "settings",
    [{"average": True}, {"penalty": "l1"}, {"learning_rate": "adaptive"}, {"loss": "huber"}],
)
def test_options_weights_and_several_targets(settings):
    targets, weights = np.outer(Y, [1, -2]), np.linspace(0, 2, len(Y))
    model = SGDRegressor(random_state=0, **settings).fit(*lazy(X, targets), sample_weight=weights)
    assert model.score(*lazy(X, targets)) > LinearRegression().fit(X, Y).score(X, Y) - 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda X, y: SGDRegressor(early_stopping=True).fit(X, y),
            "early_stopping is not available",
        ),
        (lambda X, y: SGDRegressor().fit(X, y[1:]), "inconsistent numbers"),
        (lambda X, y: SGDRegressor().fit(X * np.nan, y), "NaN in columns 0, 1"),
        (lambda X, y: SGDRegressor().fit(X, y * np.nan), "y contains NaN"),
        (lambda X, y: SGDRegressor().partial_fit(X, y), "would gather"),
        (lambda X, y: LinearRegression().fit_sgd(X, y), "would gather"),
        (lambda X, y: LinearRegression().fit(X, y), "would gather"),
        (lambda X, y: SGDOneClassSVM().fit(X), "would gather"),
    ],
)
def test_what_cannot_be_done_says_so(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(*lazy(X, Y))


def test_dask_is_imported_only_for_dask_arrays():
    script = (
        "import sys, fastsgd; fastsgd.SGDRegressor().fit([[1]], [1]); print('dask' in sys.modules)"
    )
    assert run_python(script) == "False"
