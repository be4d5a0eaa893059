"""Whatever it is given, a fit ends in finite weights or a ValueError, and harms nothing."""

import os
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

from fastsgd import LinearRegression, SGDClassifier, SGDRegressor, reference
from tests.marks import RESCUES
from tests.processes import run_python

pytestmark = RESCUES

# Each variant compiles anew under bounds checks, so that run keeps to the one with every feature.
CHECKS_BOUNDS = os.environ.get("NUMBA_BOUNDSCHECK") == "1"
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)
LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    sp.csr_array,
    lambda X: np.repeat(X, 2, 1)[:, ::2],
]
EXTREMES = [1.0, 1.0, 1.0, 0.0, 1e-300, 1e-30, 1e6, 1e30, 1e150, 1e300]


@st.composite
def datasets(draw, scales=EXTREMES):
    generator = np.random.default_rng(draw(st.integers(0, 100)))
    shape = draw(st.sampled_from([1, 2, 3, 9, 40, 257, 4200])), draw(st.integers(1, 35))
    X = generator.standard_normal(shape) * (
        generator.random(shape) < draw(st.sampled_from([0.1, 1.0]))
    )
    y = (X[:, 0] + generator.standard_normal(len(X))) * draw(st.sampled_from(scales))
    X[:, : draw(st.integers(1, 35))] *= draw(st.sampled_from(scales))
    return X, y


options = st.fixed_dictionaries(
    {
        "penalty": st.sampled_from(
            ["elasticnet"] if CHECKS_BOUNDS else ["l2", "l1", "elasticnet", None]
        ),
        "average": st.sampled_from([True, 20] if CHECKS_BOUNDS else [False, False, True, 20]),
        "alpha": st.sampled_from([1e-300, 1e-4, 1e-4, 1.0, 1e30]),
        "eta0": st.sampled_from([1e-300, 0.01, 0.01, 5.0, 1e300]),
        "power_t": st.sampled_from([0, 0.25, 1, 500]),
        "epsilon": st.sampled_from([0, 0.1, 1e30]),
        "learning_rate": st.sampled_from(["constant", "optimal", "invscaling", "adaptive", "auto"]),
        "fit_intercept": st.booleans(),
        "early_stopping": st.sampled_from([False, False, True]),
        "safeguard": st.sampled_from([True, True, False]),
        "max_iter": st.sampled_from([1, 12]),
    }
)


def is_justified(message, X, y, weights, settings):
    if "overflow" in message:
        is_huge = max(np.abs(X).max(), np.abs(y).max()) > 1e29 or np.all(weights == 1e30)
        return is_huge or not settings["safeguard"]
    if "greater than one" in message or "at least one non-zero" in message or "all zero" in message:
        return len(y) == 1
    return settings["early_stopping"] and len(y) < 40  # too few rows to split


@seeded
@given(datasets(), options, st.data())
def test_finite_weights_or_a_value_error(dataset, settings, data):
    X, y = dataset
    cls = data.draw(st.sampled_from([SGDRegressor, SGDClassifier]))
    model = cls(data.draw(st.sampled_from(list(cls.loss_functions))), random_state=0, **settings)
    if cls is SGDClassifier:
        y = np.arange(len(y)) % data.draw(st.integers(2, 3))
    elif data.draw(st.booleans()):
        y = np.column_stack([y, -y, y[::-1]])
    if model.loss in ("poisson", "gamma", "tweedie"):
        y = np.abs(y) + 1e-300
    # Each mix of these compiles anew, so float32 gets the plain loops and the one with them all.
    features = settings["average"], y.ndim > 1, settings["penalty"] in ("l1", "elasticnet")
    has_float32 = not CHECKS_BOUNDS and (all(features) or not any(features[:2]))
    if has_float32 and np.abs(X).max() < 1e38 and data.draw(st.booleans()):
        X = X.astype(np.float32)
    rows, before = data.draw(st.sampled_from(LAYOUTS))(X.copy()), y.copy()
    weights = data.draw(st.sampled_from([None, None, 1e-30, 1e30, np.arange(len(y)) % 2]))
    for call in model.fit, model.partial_fit:
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                call(rows, y, sample_weight=weights)
        except ValueError as error:
            if not is_justified(str(error), X, y, weights, settings):
                raise
            break
        assert np.isfinite(np.append(model.coef_, model.intercept_)).all()
        with np.errstate(over="ignore", invalid="ignore"):
            assert len(model.predict(rows)) == len(y)
    assert_array_equal(rows.toarray() if sp.issparse(rows) else rows, X)
    assert_array_equal(y, before)


@seeded
@given(
    datasets(scales=[1.0, 1e-3]),
    st.sampled_from(LAYOUTS),
    st.sampled_from(["fit_gd", "fit_normal"]),
)
def test_batch_fits_predict_like_the_reference(dataset, layout, method):
    X, y = dataset
    options = {"n_iters": 20} if method == "fit_gd" else {}
    ours = getattr(LinearRegression(), method)(
        layout(X), y, **options, **({"safeguard": False} if options else {})
    )
    expected = getattr(reference.LinearRegression(), method)(X, y, **options)
    assert_allclose(ours.predict(X), expected.predict(X), atol=1e-8)


def test_one_row_streams_of_any_width():
    for n_columns in range(1, 18):
        X = np.random.default_rng(0).standard_normal((5, n_columns))
        ours, theirs = (
            cls(penalty="l1", alpha=0.05) for cls in (SGDRegressor, linear_model.SGDRegressor)
        )
        for row in X[:, None]:
            for model in ours, theirs:
                model.partial_fit(row, row[:, 0])
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-12)


@pytest.mark.thorough
def test_all_of_these_with_bounds_checks():
    script = """
    import numba, numpy as np, pytest, sys
    from fastsgd._simd.loads import load

    with pytest.raises(IndexError):  # the checks reach hand-written loads
        numba.njit(lambda values: load(values, 3, 0.0))(np.zeros(3))
    sys.exit(pytest.main(["-q", "-x", sys.argv[1], "-k", "not bounds_checks"]))
    """
    assert "3 passed" in run_python(script, __file__, NUMBA_BOUNDSCHECK=1)
