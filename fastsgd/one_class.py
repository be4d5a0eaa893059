"""SGDOneClassSVM."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin

from fastsgd._data.targets import as_initial
from fastsgd._estimators import problems
from fastsgd._estimators.parameters import ACCEPTED, one_of
from fastsgd._estimators.problems import Problem
from fastsgd._estimators.recipes import CLASS_LOSSES
from fastsgd._estimators.seeds import RandomStateLike, draw_seed, generator_for, skip_seed
from fastsgd._estimators.sgd_base import SGDEstimator
from fastsgd._simd.loads import Floats
from fastsgd._solvers.shuffles import NONE_HELD_OUT


class SGDOneClassSVM(OutlierMixin, SGDEstimator):
    """A linear one-class support vector machine fitted by stochastic gradient descent.

    It takes the parameters of scikit-learn's class of the same name, and `progress` as in
    `SGDRegressor`. It is always the plain algorithm: there is no safeguard.
    """

    offset_: Floats

    loss_functions: ClassVar = {"hinge": CLASS_LOSSES["hinge"]}
    _accepted: ClassVar = {
        **ACCEPTED,
        "learning_rate": one_of(["constant", "optimal", "invscaling", "adaptive"]),
    }
    _margin_loss = "hinge"
    _initial_intercept = 1.0  # the intercept is 1 - offset_

    def __init__(
        self,
        nu: float = 0.5,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        random_state: RandomStateLike = None,
        learning_rate: str = "optimal",
        eta0: float = 0.01,
        power_t: float = 0.5,
        warm_start: bool = False,
        average: bool | int = False,
        *,
        safeguard: bool = True,
        progress: bool = False,
    ) -> None:
        self.nu = nu
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.verbose = verbose
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.warm_start = warm_start
        self.average = average
        self.safeguard = safeguard
        self.progress = progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        coef_init: Any = None,
        offset_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train until the stop rule fires or `max_iter` epochs have passed. `y` is ignored."""
        intercept_init = (
            None if offset_init is None else 1 - as_initial(offset_init, "offset_init", (1,))
        )
        return self._fit(X, None, coef_init, intercept_init, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows, going on from the current model. `y` is ignored."""
        return self._partial_fit(X, None, sample_weight)

    def decision_function(self, X: Any) -> Any:
        """Positive for inliers and negative for outliers."""
        return self._scores(X)

    def score_samples(self, X: Any) -> Any:
        """`decision_function` without its offset."""
        return self._scores(X) + self.offset_

    def predict(self, X: Any) -> Any:
        """+1 for inliers and -1 for outliers."""
        return np.where(self._scores(X) >= 0, np.int32(1), np.int32(-1))

    def _bias(self) -> Any:
        return -self.offset_

    def _fixed_settings(self) -> dict[str, Any]:
        return {
            "loss": "hinge",
            "epsilon": 0.0,
            "penalty": "l2",
            "alpha": self.nu,
            "early_stopping": False,
            "n_iter_no_change": 5,
        }

    def _problem(
        self, X: Any, y: Any, sample_weight: Any, may_be_weightless: bool, **options: Any
    ) -> Problem:
        return problems.one_class(X, sample_weight, may_be_weightless)

    def _draw(self, problem: Problem) -> tuple[list[int], NDArray[np.bool_]]:
        seed = draw_seed(generator_for(self.random_state))
        skip_seed(
            np.random
        )  # scikit-learn takes this draw from the global generator, whatever the seed
        return [seed], NONE_HELD_OUT

    def _attributes(
        self, problem: Problem, coefs: NDArray[Any], intercepts: Floats
    ) -> dict[str, Any]:
        return {"coef_": coefs[0], "offset_": 1 - intercepts}
