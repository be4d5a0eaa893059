"""SGDOneClassSVM."""

from typing import Any, ClassVar, Self, get_args

import numpy as np
from sklearn.base import OutlierMixin

from fastsgd._base import SGDEstimator
from fastsgd._data.targets import as_initial
from fastsgd._docs import documented
from fastsgd._kernels.state import Models
from fastsgd._parameters import ACCEPTED, BasicSchedule, one_of
from fastsgd._seeds import RandomStateLike, one_class_seeds
from fastsgd._settings import CLASS_LOSSES
from fastsgd._simd.loads import Floats

_SIGNS, _ONE = np.array([-1, 1], np.int32), np.ones(1)


@documented
class SGDOneClassSVM(OutlierMixin, SGDEstimator):
    """A linear one-class support vector machine fitted by stochastic gradient descent.

    It takes the parameters of scikit-learn's class of the same name.
    Its `safeguard` corrects the offset of a `fit` that flags far more or fewer rows
    than `nu`.
    """

    offset_: Floats

    loss_functions: ClassVar = {"hinge": CLASS_LOSSES["hinge"]}
    _accepted: ClassVar = {
        **ACCEPTED,
        "learning_rate": one_of(get_args(BasicSchedule)),
    }
    _intercept_name = "offset_"
    _draw_seeds = one_class_seeds

    def __init__(
        self,
        nu: float = 0.5,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        random_state: RandomStateLike = None,
        learning_rate: BasicSchedule = "optimal",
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
        return self._fit(X, ..., coef_init, intercept_init, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows, going on from the current model. `y` is ignored."""
        return self._partial_fit(X, ..., sample_weight)

    def decision_function(self, X: Any) -> Any:
        """Positive for inliers and negative for outliers."""
        return self._scores(X)

    def score_samples(self, X: Any) -> Any:
        """`decision_function` without its offset."""
        return self._scores(X) + self.offset_

    def predict(self, X: Any) -> Any:
        """+1 for inliers and -1 for outliers."""
        return _SIGNS.take(self._scores(X) >= 0.0)

    def _bias(self) -> Any:
        return -self.offset_

    def _intercepts(self) -> Any:
        return _ONE - self.offset_

    def _published(self, models: Models) -> Floats:
        return _ONE - models.intercepts
