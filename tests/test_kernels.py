import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_tweedie_deviance

from fastsgd._kernels.duality import dual_terms, exact_terms, row_loss, smoothed
from fastsgd._kernels.losses import CODES, LOSSES, loss_terms, tweedie_terms
from fastsgd._kernels.shuffle import permutation
from fastsgd._simd.elementary import exp, log
from fastsgd._solvers.conjugate_gradients import Hessian, conjugate_gradients
from fastsgd._solvers.quadratic import Cholesky
from tests.oracles import class_loss, regression_loss

EVERY_LOSS = pytest.mark.parametrize(
    "code",
    [pytest.param(code, id=loss.name) for code, loss in enumerate(LOSSES) if not loss.has_log_link],
)


def direct(code, targets, predictions):
    if LOSSES[code].needs_classes:
        return class_loss(LOSSES[code].name.replace("softmax", "log_loss"), targets * predictions)
    return regression_loss(LOSSES[code].name, predictions - targets, 0.3)


@np.vectorize
@njit
def terms(code, target, prediction):
    return loss_terms(code, 0.3, target, prediction)


@njit
def tangents(loss, target, score, dual):
    own = exact_terms(loss, target, score)
    at_own_slope = dual_terms(loss, target, score, own, own[1])[1]
    return own[0], at_own_slope, dual_terms(loss, target, score, own, dual)[1]


@EVERY_LOSS
def test_values_and_their_derivatives(code):
    generator = np.random.default_rng(0)
    targets, predictions = generator.choice([-1.0, 1.0], 500), 3 * generator.standard_normal(500)
    predictions[:2] = 900, -900
    values, slopes = terms(code, targets, predictions)
    assert_allclose(values, direct(code, targets, predictions), atol=1e-14)
    above, below = (direct(code, targets, predictions + side) for side in (1e-6, -1e-6))
    assert_allclose(slopes, (above - below) / 2e-6, rtol=1e-6, atol=1e-7)
    above, below = (terms(code, targets, predictions + side)[1] for side in (1e-6, -1e-6))
    assert ((above - below) / 2e-6).max() <= LOSSES[code].curvature + 1e-6


@pytest.mark.parametrize("name", ["huber", "epsilon_insensitive", "hinge", "quantile"])
def test_rounded_corners_stay_close_and_have_the_right_slope(name):
    scores, code = np.linspace(-2, 4, 601), CODES[name]
    rounded = njit(lambda loss, score: smoothed(loss, 1.0, score, 0.5))
    values, slopes, _ = np.transpose([rounded(row_loss(code, 0.3), score) for score in scores])
    half_range = 1.0 if name == "epsilon_insensitive" else 0.5
    assert_allclose(values, direct(code, 1.0, scores), atol=0.5 * half_range**2 / 2 + 1e-12)
    assert_allclose(slopes, np.gradient(values, scores), atol=0.01)


@pytest.mark.parametrize("code", [code for code, loss in enumerate(LOSSES) if loss.conjugate])
def test_a_conjugate_gives_back_its_loss_and_no_tangent_is_above_it(code):
    generator, loss = np.random.default_rng(0), row_loss(code, 0.3)
    for target, score, dual in generator.normal(0, 3, (200, 3)):
        target = np.sign(target)
        value, at_own_slope, at_other = tangents(loss, target, score, dual)
        assert value == at_own_slope == pytest.approx(direct(code, target, score), 1e-14, 1e-14)
        assert at_other <= value


@pytest.mark.parametrize("power", [1.0, 1.2, 1.9, 2.0, 3.0])
def test_tweedie_is_half_the_deviance_with_its_derivatives(power):
    tweedie = np.vectorize(njit(lambda y, log_mean: tweedie_terms(power, y, log_mean)))
    generator = np.random.default_rng(0)
    y, log_means = generator.poisson(2.0, 200) + 0.1 * (power >= 2), generator.standard_normal(200)
    values, slopes, curvatures = tweedie(y, log_means)
    deviances = [
        mean_tweedie_deviance([a], [b], power=power)
        for a, b in zip(y, np.exp(log_means), strict=True)
    ]
    assert_allclose(2 * values, deviances, atol=1e-12)
    above, below = (np.array(tweedie(y, log_means + side)) for side in (1e-6, -1e-6))
    assert_allclose(slopes, (above - below)[0] / 2e-6, rtol=1e-6, atol=1e-7)
    if power <= 2:  # beyond, the loss is not convex, and the curvature is an upper bound
        assert_allclose(curvatures, (above - below)[1] / 2e-6, rtol=1e-6)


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


@pytest.mark.parametrize("size", [1, 3, 4, 5, 8, 31, 32, 33, 64, 70, 129])
def test_cholesky_solves_across_its_blocks(size):
    generator = np.random.default_rng(size)
    root, vector = generator.standard_normal((size, size)), generator.standard_normal(size)
    matrix, diagonal = root @ root.T, generator.uniform(0.5, 1, size)
    diagonal[size // 2 :: 9] = np.inf  # these variables stay at zero
    free, expected = diagonal < np.inf, np.zeros(size)
    expected[free] = np.linalg.solve((matrix + np.diag(diagonal))[free][:, free], vector[free])
    factor = Cholesky(matrix, diagonal)
    for _ in "factorised", "reused":
        assert_allclose(factor.solve(vector, np.ones(size, bool)), expected, atol=1e-11)


def test_cholesky_solves_a_stack_whose_matrices_have_different_free_variables():
    generator = np.random.default_rng(0)
    roots, vectors = generator.standard_normal((3, 11, 11)), generator.standard_normal((3, 11))
    matrices = roots @ roots.swapaxes(1, 2)
    factors = Cholesky(matrices, np.ones((3, 11)))
    for is_free in generator.random((4, 3, 11)) < 0.4:
        expected = np.zeros((3, 11))
        for matrix, vector, free, line in zip(matrices, vectors, is_free, expected, strict=True):
            line[free] = np.linalg.solve((matrix + np.eye(11))[free][:, free], vector[free])
        for _ in "factorised", "reused":
            assert_allclose(factors.solve(vectors, is_free), expected, atol=1e-12)


def test_conjugate_gradients_stop_once_the_slopes_that_they_leave_are_cheap_enough():
    generator = np.random.default_rng(0)
    root, gradient = generator.standard_normal((30, 90)), generator.standard_normal(30)
    matrix, zeros, prices = root @ root.T, np.zeros(30), generator.uniform(1, 2, 30)
    hessian = Hessian(matrix.dot, lambda slopes, free: slopes, np.ones(30), prices)
    effort = 0.0, np.inf, 1e-3, 100
    step, is_done, left = conjugate_gradients(
        hessian, (zeros, 0 * zeros, 0.0), gradient, zeros[:0], effort
    )
    assert is_done
    assert left == pytest.approx(prices @ (gradient + matrix @ step) ** 2)
    assert 1e-5 < left < 1e-3
