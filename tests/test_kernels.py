import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

from fastsgd._data.passes import losses_and_slopes
from fastsgd._kernels.losses import Loss, loss_and_slope
from fastsgd._simd.elementary import exp, log
from fastsgd._solvers.shuffles import permutation
from tests.oracles import class_loss, regression_loss


def direct(loss, targets, predictions):
    if loss >= Loss.hinge:
        return class_loss(loss.name, targets * predictions)
    return regression_loss(loss.name, predictions - targets, 0.3)


@pytest.mark.parametrize("loss", Loss)
def test_values_and_slopes(loss):
    generator = np.random.default_rng(0)
    targets, predictions = generator.choice([-1.0, 1.0], 500), 3 * generator.standard_normal(500)
    predictions[:2] = 900, -900
    values, slopes = losses_and_slopes(loss.value, 0.3, targets, predictions)
    assert_allclose(values, direct(loss, targets, predictions), atol=1e-14)
    above, below = (direct(loss, targets, predictions + side) for side in (1e-6, -1e-6))
    assert_allclose(slopes, (above - below) / 2e-6, rtol=1e-6, atol=1e-7)


def test_rounded_corners_stay_close_and_have_the_right_slope():
    rounded = njit(lambda loss, prediction: loss_and_slope(loss, 0.3, 0.5, 1.0, prediction))
    predictions = np.linspace(-2, 4, 601)
    for loss in Loss.huber, Loss.epsilon_insensitive, Loss.hinge:
        values, slopes = np.array([rounded(loss.value, p) for p in predictions]).T
        assert_allclose(values, direct(loss, 1.0, predictions), atol=0.25 + 1e-12, rtol=0)
        assert_allclose(slopes, np.gradient(values, predictions), atol=0.01)


def test_exp_and_log():
    both = njit(lambda x: (exp(x), log(exp(x))))
    arguments = np.append(np.linspace(-700, 700, 2001), np.linspace(-2, 2, 2001))
    powers, logarithms = np.array([both(x) for x in arguments]).T
    assert_allclose(powers, np.exp(arguments), rtol=1e-15)
    assert_allclose(logarithms, np.log(powers), rtol=1e-15)


@pytest.mark.parametrize(
    ("seed", "expected"),
    [
        (209652396, [1, 2, 0, 3, 7, 5, 4, 6]),
        (0, [1, 4, 3, 2, 5, 6, 0, 7]),
        (1, [1, 4, 3, 2, 5, 6, 0, 7]),
    ],
)
def test_known_shuffles(seed, expected):
    assert_array_equal(permutation(8, seed), expected)
