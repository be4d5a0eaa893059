"""Arrow tables, and frames on disk."""

import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import BaggingRegressor

from fastsgd import SGDClassifier, SGDRegressor, train_test_split
from tests.marks import RESCUES
from tests.processes import run_python


@pytest.fixture
def frame(small):
    return pd.DataFrame(small[0], columns=[*"abc"]).assign(flag=np.arange(200) % 2 == 0, y=small[1])


@pytest.mark.parametrize("cls", [pa.Table, pa.RecordBatch])
def test_arrow(frame, cls):
    X, y = frame[[*"abc"]], frame.y
    table = cls.from_pandas(X)
    model, expected = (
        SGDRegressor(random_state=0).fit(rows, y).partial_fit(rows, y) for rows in (table, X)
    )
    assert_array_equal(model.predict(table), expected.predict(X))
    assert model.feature_names_in_.tolist() == [*"abc"]
    assert len(train_test_split(table, y)[1]) == 40
    with pytest.raises(ValueError, match="'b'"):
        model.fit(cls.from_pandas(X.assign(b="text")), y)


@pytest.mark.parametrize("model", [SGDRegressor(), SGDRegressor("quantile"), SGDClassifier()])
def test_a_dask_frame_is_read_once_and_keeps_its_names(frame, model):
    reads = []
    if isinstance(model, SGDClassifier):
        frame["y"] = np.where(frame.y > 5, "high", "low")
    lazy = dd.from_map(
        lambda at: reads.append(at) or frame[at : at + 50], range(0, 200, 50), meta=frame[:0]
    )
    X = lazy.drop(columns="y")
    model.fit(X, lazy.y)
    assert len(reads) <= 2 * 4  # X and y
    predicted = model.predict(X)
    assert len(reads) <= 2 * 4
    assert_array_equal(predicted.compute(), model.predict(frame.drop(columns="y")))
    assert model.score(X, lazy.y) > 0.9
    with pytest.raises(ValueError, match="order"):
        model.predict(X[["c", "b", "a", "flag"]])
    with pytest.raises(ValueError, match="Negative"):
        model.score(X, lazy.y, sample_weight=np.linspace(-1, 9, 200))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_parquet_several_times_a_cap_on_memory(tmp_path):
    generator = np.random.default_rng(0)
    for part in range(48):
        values = generator.integers(100, size=(50_000, 40), dtype=np.int8)
        frame = pd.DataFrame(values.astype(float)).add_prefix("x")
        frame.assign(y=frame.x0 - 2 * frame.x1).to_parquet(tmp_path / f"{part}.parquet")
    script = """
    import resource, sys, dask, dask.dataframe as dd
    from fastsgd import SGDRegressor

    dask.config.set(scheduler="synchronous")
    def fit(files):
        frame = dd.read_parquet(sys.argv[1] + files)
        return SGDRegressor(learning_rate="auto").fit(frame.drop(columns="y"), frame.y)
    fit("/*0.parquet")
    cap = 1024 * int(open("/proc/self/status").read().split("VmData:")[1].split()[0]) + 2**28
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))  # 256 MB for 768 MB of values
    print(*fit("/*.parquet").coef_[:2])
    """
    output = run_python(script, tmp_path, ARROW_DEFAULT_MEMORY_POOL="system")
    assert_allclose([*map(float, output.split())], [1, -2], rtol=1e-3)


@pytest.mark.parametrize("X", ["rows.csv", iter([[1.0], [2.0]])])
def test_a_path_or_an_iterator_is_pointed_to_dask_and_partial_fit(X):
    with pytest.raises(TypeError, match=r"Dask.*partial_fit"):
        SGDRegressor().fit(X, [1, 2])


def test_a_datetime_column_is_named(frame):
    with pytest.raises((TypeError, ValueError), match="'when'"):
        SGDRegressor().fit(frame.assign(when=np.datetime64("2020-01-01", "ns")), frame.y)


def test_sparsify_follows_the_sparse_interface_and_densify_keeps_the_shape(small):
    model = SGDRegressor().fit(*small)
    with sklearn.config_context(sparse_interface="sparray"):
        assert isinstance(model.sparsify().coef_, sp.sparray)
    assert model.densify().coef_.shape == (3,)


@RESCUES
def test_bagging_few_rows_with_early_stopping(small):
    X, y = small
    bag = BaggingRegressor(SGDRegressor(early_stopping=True), 60, random_state=0)
    assert bag.fit(X[:30], y[:30]).score(X, y) > 0.9
