"""Each target of a 2-D y gets the result of its own separate fit."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.exceptions import DataConversionWarning
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

from benchmarks import tables
from fastsgd import LinearRegression, SGDRegressor
from tests.marks import RESCUES


def many_targets(n_targets, n_rows=400):
    generator = np.random.default_rng(0)
    X = tables.gaussian(n_rows, 11)[0]
    Y = X @ generator.standard_normal((11, n_targets)) + generator.standard_normal(
        (n_rows, n_targets)
    )
    return X, Y * np.geomspace(0.1, 10, n_targets)


def assert_separate(fit, X, Y):
    together, apart = fit(X, Y), [fit(X, y) for y in Y.T]
    assert_allclose(together.coef_, [model.coef_ for model in apart], rtol=1e-7, atol=1e-9)
    assert_allclose(together.intercept_, np.ravel([model.intercept_ for model in apart]), atol=1e-8)
    assert together.score(X, Y) == pytest.approx(
        r2_score(Y, np.column_stack([m.predict(X) for m in apart]))
    )
    return together, apart


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n_targets", [2, 5, 16, 18, 35])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"penalty": "elasticnet", "average": 500, "alpha": 0.01},
        {"loss": "huber", "learning_rate": "adaptive", "epsilon": 1.0},
        {"early_stopping": True, "alpha": 3.0, "learning_rate": "constant"},
        {"loss": "epsilon_insensitive", "learning_rate": "pa2"},
    ],
)
def test_fit_then_partial_fit(settings, n_targets, container):
    X, Y = many_targets(n_targets)
    X = container(X)
    together, apart = assert_separate(
        lambda X, y: SGDRegressor(random_state=0, **settings).fit(X, y), X, Y
    )
    assert [curve.size for curve in together.loss_curve_] == [model.n_iter_ for model in apart]
    assert together.n_iter_ == max(model.n_iter_ for model in apart)
    expected = [model.partial_fit(X, y).coef_ for model, y in zip(apart, Y.T, strict=True)]
    assert_allclose(together.partial_fit(X, Y).coef_, expected, rtol=1e-7, atol=1e-9)


@RESCUES
def test_each_target_has_its_own_safeguard():
    X, Y = many_targets(4, 2000)
    X, Y = 0.1 * X, Y * [1e-6, 100, 100, 100]
    together, apart = assert_separate(lambda X, y: SGDRegressor(random_state=0).fit(X, y), X, Y)
    assert [model.rescued_ for model in apart] == [True, False, False, False]
    assert together.rescued_


@RESCUES
def test_a_stream_that_blows_up():
    X, Y = many_targets(4)
    assert_separate(
        lambda X, y: SGDRegressor(random_state=0).partial_fit(X, y).partial_fit(X, y), 100 * X, Y
    )


@pytest.mark.parametrize("n_targets", [2, 20])
@pytest.mark.parametrize("method", ["fit_normal", "fit_gd", "fit_sgd"])
def test_linear_regression(method, n_targets):
    options = {"random_state": 0, "init": "normal", "t1": 500} if method == "fit_sgd" else {}
    assert_separate(
        lambda X, y: getattr(LinearRegression(), method)(X, y, **options), *many_targets(n_targets)
    )


def test_one_column_is_flattened_with_a_warning(small):
    X, y = small
    with pytest.warns(DataConversionWarning):
        assert SGDRegressor().fit(X, y[:, None]).predict(X).shape == (200,)


def test_the_number_of_targets_cannot_change_in_a_stream():
    X, Y = many_targets(3)
    with pytest.raises(ValueError, match="holds 3 model"):
        SGDRegressor().partial_fit(X, Y).partial_fit(X, Y[:, :2])


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_targets_that_share_the_solvers_passes_reach_their_own_optima(layout):
    generator = np.random.default_rng(0)
    X = generator.normal(0.01, 0.04, (300, 600))
    Y = X @ generator.standard_normal((600, 19)) * np.geomspace(1e-3, 1e3, 19) + 5
    Y[:, 4] = 2.0
    model = SGDRegressor(learning_rate="auto", alpha=1e-3).fit(layout(X), Y)
    exact = Ridge(1e-3 * 300).fit(X, Y)
    ours, least = (
        ((Y - each.predict(X)) ** 2).mean(0) / 2 + 1e-3 * (each.coef_**2).sum(1) / 2
        for each in (model, exact)
    )
    assert (ours - least <= model.dual_gap_ + 1e-12).all()
    assert (model.dual_gap_ <= 1e-3 * ours + 1e-12).all()
