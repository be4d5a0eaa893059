from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from benchmarks import tables
from fastsgd import InvalidParameterError, LinearRegression, reference, train_test_split
from tests.marks import RESCUES

BOTH = pytest.mark.parametrize("cls", [LinearRegression, reference.LinearRegression])
WIDTHS = 1, 2, 7, 8, 9, 15, 16, 17, 31, 33, 100


def theta(model):
    return np.append(model.coef_, model.intercept_)


def tutorial_data(standardised=True):
    X_train, X_test, y_train, y_test = train_test_split(*tables.real("boston"), seed=666)
    if standardised:
        X_train, X_test = tables.standardise(X_train), tables.standardise(X_test, like=X_train)
    return (X_train, y_train), (X_test, y_test)


@BOTH
@pytest.mark.parametrize(
    ("method", "standardised", "options", "published"),
    [
        ("fit_normal", False, {}, 0.8129802602658),
        ("fit_gd", True, {}, 0.8129880620122),
        ("fit_bgd", False, {"eta": 1e-6}, 0.2755663485339),
    ],
)
def test_published_batch_scores(cls, method, standardised, options, published):
    train, test = tutorial_data(standardised)
    assert getattr(cls(), method)(*train, **options).score(*test) == pytest.approx(
        published, abs=1e-8
    )


@BOTH
@pytest.mark.parametrize(
    ("init", "published"),
    [
        ("normal", [0.7865171620468, 0.8085728716574, 0.8129484613272]),
        ("zeros", [0.7923329555425, 0.8132440489441, 0.8131685005930]),
    ],
)
def test_published_sgd_scores(cls, init, published):
    train, test = tutorial_data()
    scores = [cls().fit_sgd(*train, n_iters, init=init).score(*test) for n_iters in (2, 50, 100)]
    assert_allclose(scores, published, atol=1e-8, rtol=0)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n_columns", WIDTHS)
@pytest.mark.parametrize("n_rows", [1, 2, 20, 257, 1000])
def test_gradient_fits_match_the_reference(n_rows, n_columns, container):
    X, y = tables.gaussian(n_rows, n_columns)
    for method, options in [
        ("fit_gd", {"eta": 0.002, "n_iters": 300.0, "epsilon": 1e-4}),
        ("fit_gd", {"eta": 0.002, "n_iters": 1}),
        ("fit_sgd", {"t1": 1000, "init": "normal", "random_state": 3}),
    ]:
        ours = getattr(LinearRegression(), method)(container(X), y, safeguard=False, **options)
        expected = getattr(reference.LinearRegression(), method)(X, y, **options)
        assert_allclose(theta(ours), theta(expected), rtol=1e-9, atol=1e-12)
        assert np.ndim(ours.intercept_) == 0


def test_batch_descent_on_uncentred_columns():
    X, y = tables.gaussian(500, 4)
    arguments = X + 1e4, y + 1e6, 1e-9, 2000, 0
    expected = reference.LinearRegression().fit_gd(*arguments).coef_
    assert_allclose(
        LinearRegression().fit_gd(*arguments, safeguard=False).coef_, expected, rtol=1e-9
    )


@pytest.mark.parametrize("n_rows", [1, 2, 3, 64, 65, 1000])
@RESCUES
def test_sgd_leaves_the_global_generator_where_the_textbook_does(n_rows):
    X, y = tables.gaussian(n_rows, 2)
    next_draws = []
    for cls in LinearRegression, reference.LinearRegression:
        np.random.seed(5)
        cls().fit_sgd(X, y, init="normal")
        next_draws.append(np.random.randn(3))
    assert_array_equal(*next_draws)


def exact_least_squares(X, y):
    A = np.vectorize(Fraction)(np.column_stack([X, np.ones(len(X)), y]))
    system = A[:, :-1].T @ A
    for pivot in range(len(system)):
        system[pivot] /= system[pivot, pivot]
        for row in set(range(len(system))) - {pivot}:
            system[row] -= system[row, pivot] * system[pivot]
    return system[:, -1].astype(float)


@pytest.mark.parametrize(
    ("x", "degree", "noise"),
    [
        (np.linspace(-8.8, -3.1, 82), 10, 0.003),
        (np.arange(21.0), 5, 2e4),
        (np.linspace(1.5e5, 3e6, 40), 2, 1e-4),
    ],
)
def test_ill_conditioned_polynomials_to_six_digits(x, degree, noise):
    X = x[:, None] ** np.arange(1, degree + 1)
    y = np.tanh(x / np.ptp(x) * 8 + 8) + noise * np.random.default_rng(0).standard_normal(len(x))
    assert_allclose(
        theta(LinearRegression().fit_normal(X, y)), exact_least_squares(X, y), rtol=1e-6
    )


@pytest.mark.parametrize("n_rows", [1, 5, 300, 40_000])
def test_dependent_columns_give_a_least_squares_solution(n_rows):
    X, y = tables.gaussian(n_rows, 6)
    X = np.column_stack([X, X[:, 0], np.full(n_rows, 0.1), np.eye(3)[np.arange(n_rows) % 3]])
    A = np.column_stack([X, np.ones(n_rows)])
    model = LinearRegression().fit(X, y)
    assert_allclose(model.predict(X), A @ np.linalg.lstsq(A, y)[0], atol=1e-9)
    assert np.abs(model.coef_).max() < 10


def test_split_takes_the_first_rows_of_one_permutation():
    X, y = np.arange(22).reshape(11, 2), np.arange(11)
    order = np.random.RandomState(0).permutation(11)
    parts = train_test_split(X, y, test_ratio=0.25, seed=0)
    for part, expected in zip(
        parts, (X[order[2:]], X[order[:2]], order[2:], order[:2]), strict=True
    ):
        assert_array_equal(part, expected)


def test_split_keeps_frames_and_splits_them_by_position():
    frame = pd.DataFrame({"a": range(10)}, index=range(10, 0, -1))
    X_train, _, y_train, _ = train_test_split(frame, frame["a"], seed=1)
    assert_array_equal(X_train["a"], np.random.RandomState(1).permutation(10)[2:])
    assert y_train.equals(X_train["a"])


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("fit_gd", {"eta": 0}),
        ("fit_gd", {"n_iters": np.nan}),
        ("fit_gd", {"epsilon": -1}),
        ("fit_sgd", {"n_iters": 0}),
        ("fit_sgd", {"t1": "50"}),
        ("fit_sgd", {"init": "ones"}),
    ],
)
def test_bad_parameters_are_named(small, method, options):
    with pytest.raises(InvalidParameterError, match=next(iter(options))):
        getattr(LinearRegression(), method)(*small, **options)


@BOTH
def test_predicting_needs_a_fit(cls, small):
    with pytest.raises(NotFittedError):
        cls().predict(small[0])
