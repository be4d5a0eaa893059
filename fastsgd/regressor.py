"""SGDRegressor."""

from typing import Any, ClassVar, Self

from fastsgd._base import SGDEstimator
from fastsgd._model import LinearRegressor
from fastsgd._parameters import ACCEPTED, one_of
from fastsgd._seeds import RandomStateLike, regressor_seeds
from fastsgd._settings import DEFAULT_EPSILON, REGRESSION_LOSSES


class SGDRegressor(LinearRegressor, SGDEstimator):
    """A linear regression fitted by stochastic gradient descent.

    It takes the parameters of scikit-learn's class of the same name, and with the same seed finds
    the same coefficients. y may also have a column for each of several targets.

    Parameters
    ----------
    safeguard : bool, default=True
        Replace a fit that blew up or stalled by the optimum of its objective, with a warning.
    progress : bool, default=False
        Show a tqdm bar during `fit`.

    Attributes
    ----------
    coef_, intercept_, n_iter_, t_, n_features_in_, feature_names_in_
        As in scikit-learn.
    loss_curve_
        The mean training loss of each epoch of the last call; a list of such for several targets.
    validation_scores_
        R² on the validation rows after each epoch; None without early stopping.
    progressive_loss_
        After `partial_fit`: the mean loss of recent rows, each taken before it was learnt.
    rescued_
        Whether the model comes from the safeguard.
    """

    loss_functions: ClassVar = REGRESSION_LOSSES
    _accepted: ClassVar = {**ACCEPTED, "loss": one_of(loss_functions)}
    _draw_seeds = regressor_seeds

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 0.0001,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = DEFAULT_EPSILON,
        random_state: RandomStateLike = None,
        learning_rate: str = "invscaling",
        eta0: float = 0.01,
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = False,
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
