import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from fastsgd import (
    LinearRegression,
    LossCurveDisplay,
    SGDClassifier,
    SGDRegressor,
    SGDSearchCV,
    reference,
)
from tests.marks import RESCUES
from tests.oracles import eager_sgd


def test_the_sgd_curve_is_the_mean_loss_before_each_step(small):
    X, y = small
    model = SGDRegressor(
        shuffle=False, learning_rate="constant", penalty=None, max_iter=3, tol=None
    ).fit(X, y)
    before = np.vstack([np.zeros(4), eager_sgd(X, y, 0.01, 3)[:-1]]).reshape(3, 200, 4)
    errors = (before[..., :3] * X).sum(axis=2) + before[..., 3] - y
    assert_allclose(model.loss_curve_, (errors**2).mean(axis=1) / 2)
    assert model.validation_scores_ is None


@pytest.mark.parametrize("n_rows", [2, 200])
def test_the_descent_curve_is_the_mean_squared_error_after_each_step(small, n_rows):
    X, y = (data[:n_rows] for data in small)
    steps = (reference.LinearRegression().fit_gd(X, y, n_iters=n) for n in range(1, 8))
    expected = [np.mean((model.predict(X) - y) ** 2) for model in steps]
    assert_allclose(LinearRegression().fit_gd(X, y, n_iters=7).loss_curve_, expected)


def test_a_least_squares_fit_drops_an_earlier_curve(small):
    model = LinearRegression().fit_sgd(*small)
    assert model.loss_curve_.shape == (5,)
    with pytest.raises(ValueError, match="no loss_curve_"):
        LossCurveDisplay.from_estimator(model.fit(*small))


@RESCUES
def test_the_display_draws_both_curves(small):
    X, y = small
    model = SGDClassifier(early_stopping=True, random_state=0).fit(X, np.digitize(y, [3, 7]))
    display = LossCurveDisplay.from_estimator(make_pipeline(model), color="red")
    assert_array_equal(
        display.lines_[0].get_xydata().T, [np.arange(model.n_iter_) + 1, model.loss_curve_]
    )
    assert_array_equal(display.score_ax_.lines[0].get_ydata(), model.validation_scores_)


def test_the_display_draws_a_line_for_each_target(small):
    X, y = small
    assert (
        len(LossCurveDisplay.from_estimator(SGDRegressor().fit(X, np.outer(y, [1, 2]))).lines_) == 2
    )
    with pytest.raises(NotFittedError):
        LossCurveDisplay.from_estimator(SGDRegressor())


@pytest.mark.parametrize(
    ("fit", "count"),
    [
        (lambda X, y, on: SGDRegressor(max_iter=7, tol=None, progress=on).fit(X, y), "7/7"),
        (lambda X, y, on: LinearRegression().fit_sgd(X, y, progress=on), "5/5"),
        (lambda X, y, on: LinearRegression().fit_gd(X, y, n_iters=9, progress=on), "9/9"),
        (
            lambda X, y, on: SGDSearchCV(SGDRegressor(), {"alpha": [1, 2]}, progress=on).fit(X, y),
            "10/10",
        ),
    ],
)
def test_progress_bars_are_opt_in(small, capsys, fit, count):
    fit(*small, False)
    assert capsys.readouterr().err == ""
    fit(*small, True)
    assert count in capsys.readouterr().err


@pytest.mark.parametrize(("scale", "label"), [(1, "mine"), (1000, "mine, discarded run")])
@RESCUES
def test_the_curve_of_a_rescued_fit_is_labelled_as_discarded(small, scale, label):
    model = SGDRegressor(random_state=0).fit(scale * small[0], small[1])
    assert LossCurveDisplay.from_estimator(model, name="mine").lines_[0].get_label() == label
