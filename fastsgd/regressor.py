"""SGDRegressor."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from sklearn.utils import Tags

from fastsgd._base import SGDEstimator
from fastsgd._data.features import is_dask
from fastsgd._docs import documented
from fastsgd._kernels.losses import CODES, LOSSES
from fastsgd._model import LinearRegressor
from fastsgd._parameters import ACCEPTED, PenaltyName, RegressionLoss, Schedule, one_of
from fastsgd._predict import d_squared, lazy_d_squared
from fastsgd._seeds import RandomStateLike, regressor_seeds
from fastsgd._settings import DEFAULT_EPSILON, REGRESSION_LOSSES, loss_parameter

_LOG_LINKED = [loss.name for loss in LOSSES if loss.has_log_link]


@documented
class SGDRegressor(LinearRegressor, SGDEstimator):
    """A linear regression fitted by stochastic gradient descent.

    It takes the parameters of scikit-learn's class of the same name, and with the same seed finds
    the same coefficients. y may also have a column for each of several targets.
    """

    loss_functions: ClassVar = REGRESSION_LOSSES
    _accepted: ClassVar = {**ACCEPTED, "loss": one_of(loss_functions)}
    _draw_seeds = regressor_seeds

    def __init__(
        self,
        loss: RegressionLoss = "squared_error",
        *,
        penalty: PenaltyName | None = "l2",
        alpha: float = 0.0001,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = DEFAULT_EPSILON,
        random_state: RandomStateLike = None,
        learning_rate: Schedule = "invscaling",
        eta0: float = 0.01,
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = False,
        quantile: float = 0.5,
        tweedie_power: float = 1.5,
        safeguard: bool = True,
        progress: bool = False,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.verbose = verbose
        self.epsilon = epsilon
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.average = average
        self.quantile = quantile
        self.tweedie_power = tweedie_power
        self.safeguard = safeguard
        self.progress = progress

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train until the stop rule fires or `max_iter` epochs have passed."""
        return self._fit(X, y, coef_init, intercept_init, sample_weight)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows, going on from the current model."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Any:
        """The fitted mean or quantile, with a column for each target if there are several."""
        if type(X) is not ndarray and is_dask(X):
            return self._lazily("predict", X)
        return np.exp(self._scores(X)) if self.loss in _LOG_LINKED else self._scores(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² or, for the quantile and log-link losses, the matching D²; averaged over targets."""
        loss = LOSSES[CODES[self.loss]]
        if not loss.metric:
            return super().score(X, y, sample_weight)
        if is_dask(X):
            self.predict(X)  # lazy, but it checks the columns
            return lazy_d_squared(
                X, y, sample_weight, *self._weights(), self.loss, loss_parameter(loss, self)
            )
        return d_squared(y, self.predict(X), sample_weight, loss, loss_parameter(loss, self))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in _LOG_LINKED
        return tags
