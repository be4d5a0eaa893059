"""Data as people hold it gives the result of a clean array; bad data gives a clear error."""

import copy
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import tables
from fastsgd import LinearRegression, SGDClassifier, SGDOneClassSVM, SGDRegressor
from tests.marks import RESCUES

FITS = {
    "SGDRegressor": lambda X, y: SGDRegressor(random_state=0).fit(X, y),
    "early stopping": lambda X, y: SGDRegressor(random_state=0, early_stopping=True).fit(X, y),
    "partial_fit": lambda X, y: SGDRegressor(random_state=0).partial_fit(X, y),
    "SGDClassifier": lambda X, y: SGDClassifier(random_state=0).fit(X, y),
    "SGDOneClassSVM": lambda X, y: SGDOneClassSVM(random_state=0).fit(X),
    "fit_normal": lambda X, y: LinearRegression().fit_normal(X, y),
    "fit_gd": lambda X, y: LinearRegression().fit_gd(X, y),
    "fit_sgd": lambda X, y: LinearRegression().fit_sgd(X, y, random_state=0),
}
EVERY_FIT = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
SUPERVISED = pytest.mark.parametrize("fit", [name for name in FITS if name != "SGDOneClassSVM"])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[:] = array
    return shifted


def pandas(array):
    return pd.Series(array) if array.ndim == 1 else pd.DataFrame(array).add_prefix("c")


FORMS = {
    "list": lambda a: a.tolist(),
    "int": lambda a: a.astype(np.int16),
    "bool": lambda a: a.astype(bool),
    "float16": lambda a: a.astype(np.float16),
    "object": lambda a: a.astype(object) if a.ndim == 2 else a,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=0)[::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "big-endian": lambda a: a.astype(">f8"),
    "read-only": read_only,
    "unaligned": unaligned,
    "masked": np.ma.masked_invalid,
    "pandas": pandas,
    "nullable": lambda a: pandas(a).astype("Int64"),
    "arrow": lambda a: pandas(a).astype("double[pyarrow]"),
    "polars": lambda a: pl.Series(a) if a.ndim == 1 else pl.DataFrame(a),
}


@pytest.fixture
def binary():
    X = np.random.default_rng(0).integers(2, size=(120, 5)).astype(float)
    return X, (X @ [2, -1, 1, 0, 1] > 1) * 1.0


@EVERY_FIT
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_dense_forms(binary, fit, form):
    X, y = binary
    model, clean = fit(form(X), form(y)), fit(X, y)
    assert_array_equal(model.coef_, clean.coef_)
    assert_allclose(model.predict(form(X)), clean.predict(X), atol=1e-12)
    assert_allclose(model.predict(form(X[:1])), clean.predict(X[:1]), atol=1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4"])
def test_large_column_major_input(dtype):
    X, y = tables.gaussian(70_001, 37)
    ours, clean = (
        SGDRegressor(random_state=0).fit(rows, y)
        for rows in (np.asfortranarray(X, dtype), X.astype(dtype[-2:]))
    )
    assert_array_equal(ours.coef_, clean.coef_)
    assert_allclose(ours.predict(np.asfortranarray(X, dtype)), clean.predict(X), atol=1e-5)


def with_wide_indices(X):
    X = X.copy()
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def reversed_entries(X):
    flipped = X[::-1]
    return sp.csr_array((flipped.data[::-1], flipped.indices[::-1], X.indptr), X.shape)


def halved_twice(X):
    return sp.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), X.indptr * 2), X.shape)


@EVERY_FIT
@pytest.mark.parametrize(
    "form",
    [
        *(sp.csr_matrix, sp.csc_array, sp.coo_matrix, sp.lil_array, sp.dok_array, sp.bsr_array),
        *(with_wide_indices, reversed_entries, halved_twice, lambda X: X.astype(bool)),
    ],
)
@RESCUES
def test_sparse_forms(binary, fit, form):
    X, y = sp.csr_array(binary[0]), binary[1]
    given = form(X)
    before = copy.deepcopy(given)
    model, clean = fit(given, y), fit(X, y)
    assert_allclose(model.coef_, clean.coef_, atol=1e-9)
    assert_allclose(model.predict(given), clean.predict(binary[0]), atol=1e-9)
    if given.format == "csr":
        assert_array_equal(given.indices, before.indices)


@RESCUES
def test_a_sparse_matrix_without_entries():
    model = SGDRegressor(random_state=0).fit(sp.csr_array((50, 4)), np.full(50, 3.0))
    assert_allclose(model.predict(sp.csr_array((2, 4))), 3.0)


@EVERY_FIT
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize(
    ("form", "column"),
    [(np.asarray, "3"), (sp.csr_array, "3"), (pandas, "'c3'"), (pl.DataFrame, "'column_3'")],
)
@RESCUES
def test_a_missing_value_is_refused_and_its_column_named(binary, fit, value, word, form, column):
    X, y = binary
    model = fit(form(X), y)
    X[np.random.RandomState(0).permutation(120)[0], 3] = value  # a validation row, if there are any
    for call in lambda: fit(form(X), y), lambda: model.predict(form(X)):
        with pytest.raises(ValueError, match=f"{word} in column {column}"):
            call()


@pytest.mark.parametrize("n_rows", [1, 100, 100_000])
@pytest.mark.parametrize("order", "CF")
def test_predict_finds_nan_under_a_zero_weight(small, n_rows, order):
    model = SGDRegressor().fit(*small)
    model.coef_[1], X = 0.0, np.ones((n_rows, 3), order=order)
    X[-1, 1] = np.nan
    with pytest.raises(ValueError, match="NaN in column 1"):
        model.predict(X)


@pytest.mark.parametrize(
    ("X", "column"),
    [
        (pd.DataFrame({"a": [1, 2], "city": ["x", "y"]}), "'city'"),
        (pd.DataFrame({"a": pd.array([1, None]), "city": ["x", "y"]}), "'city'"),
        (pd.DataFrame({"a": [1, 2], "day": pd.to_datetime(["2020-01-01"] * 2)}), "'day'"),
        (pd.DataFrame({"a": [1, 2], "gap": pd.array([1, None])}), "'gap'"),
        (pl.DataFrame({"a": [1, 2], "city": ["x", "y"]}), "'city'"),
        (pl.DataFrame({"a": [1, 2], "gap": [1, None]}), "'gap'"),
        ([[1, "x"], [2, "y"]], "1"),
        (np.ma.masked_equal([[1, 0], [2, 3]], 0), "1"),
    ],
)
def test_an_unusable_column_is_named(X, column):
    with pytest.raises((ValueError, TypeError), match=f"(?i)column {column}"):
        SGDRegressor().fit(X, [1, 2])


@SUPERVISED
@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.empty((0, 3)), [], "0 sample"),
        (np.empty((4, 0)), [0, 1, 0, 1], "0 feature"),
        (np.ones(4), [0, 1, 0, 1], "2D array"),
        (np.ones((4, 2, 2)), [0, 1, 0, 1], "2D array"),
        (np.ones((4, 2)), [0, 1, 0], "inconsistent numbers of samples"),
        (np.ones((4, 2)), [0, 1, 0, np.nan], "y contains NaN"),
        (np.ones((4, 2)), None, "requires y"),
        (np.ones((4, 2)) * 1j, [0, 1, 0, 1], "Complex"),
        (np.broadcast_to(1, (2**31, 2)), [0, 1], "the limit is"),
        (sp.coo_array((2, 2**31)), [0, 1], "the limit is"),
    ],
)
def test_bad_shapes_and_targets(fit, X, y, message):
    with pytest.raises(ValueError, match=message):
        FITS[fit](X, y)


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_a_failed_call_leaves_the_model_as_it_was(small, call):
    X, y = small
    model = SGDRegressor(warm_start=True, average=True).fit(X, y)
    before = copy.deepcopy(model)
    X[-1, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        getattr(model, call)(X, y)
    np.testing.assert_equal(model.__getstate__(), before.__getstate__())


@EVERY_FIT
@pytest.mark.parametrize(("dtype", "scale"), [("f8", 1), ("f4", 30)])
@RESCUES
def test_a_memory_mapped_file_is_never_copied(tmp_path, fit, dtype, scale):
    data, y = tables.gaussian(100_000, 100)
    (scale * data).astype(dtype).tofile(tmp_path / "X")
    X, y = np.memmap(tmp_path / "X", dtype, "r", shape=data.shape), (y > 0) * 1.0
    fit(X, y).predict(X)  # compiling allocates too
    tracemalloc.start()
    predictions = fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    assert_array_equal(predictions, fit(np.array(X), y).predict(X))


@pytest.mark.parametrize("form", [pl.DataFrame, lambda X: pandas(X).astype("Float32")])
def test_float32_frames_stay_float32(small, form):
    assert SGDRegressor().fit(form(small[0].astype("f4")), small[1]).coef_.dtype == np.float32


def test_a_frame_of_sparse_columns_is_sparse(binary):
    X, y = binary
    frame = pandas(X).astype(pd.SparseDtype(float, 0))
    model, clean = (FITS["SGDRegressor"](rows, y) for rows in (frame, sp.csr_array(X)))
    assert_allclose(model.predict(frame), clean.predict(X))


@pytest.mark.parametrize(("nullable", "plain"), [("Int64", np.int64), ("boolean", np.bool_)])
def test_nullable_labels_keep_their_type(binary, nullable, plain):
    X, y = binary
    assert SGDClassifier().fit(X, pd.Series(y).astype(nullable)).predict(X).dtype == plain


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_least_squares_on_extreme_scales(small, scale):
    X, y = small
    assert_allclose(
        LinearRegression().fit(scale * X, y).coef_ * scale, LinearRegression().fit(X, y).coef_
    )


@SUPERVISED
@pytest.mark.parametrize("form", [np.asarray, pd.Series, pl.Series])
@pytest.mark.parametrize("unit", ["M8[ms]", "m8[ms]"])
def test_a_missing_time_is_not_a_number(binary, fit, form, unit):
    X, y = binary
    times = y.astype(int).astype(unit)
    times[5] = "NaT"
    with pytest.raises(ValueError, match=r"y contains Na[NT]"):
        FITS[fit](X, form(times))
    with pytest.raises(ValueError, match="NaN in column 0"):
        FITS[fit](times[:, None], y)
