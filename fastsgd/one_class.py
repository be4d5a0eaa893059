"""SGDOneClassSVM."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self, get_args

import numpy as np
from sklearn.base import OutlierMixin

from fastsgd._data.dataset import Summable
from fastsgd._data.features import refuse_dask
from fastsgd._data.targets import as_initial
from fastsgd._docs import documented
from fastsgd._kernels.models import Models
from fastsgd._parameters import ACCEPTED, BasicSchedule, one_of
from fastsgd._partial_fit import StreamingEstimator
from fastsgd._safeguard.fits import guard_offset
from fastsgd._seeds import RandomStateLike, draw, one_class_seeds
from fastsgd._settings import LOSS_FUNCTIONS, Parameters
from fastsgd._simd.types import Floats
from fastsgd._solvers.models import Result

_SIGNS, _ONE = np.array([-1, 1], np.int32), np.ones(1)
_AS_HINGE = {"loss": "hinge", "penalty": "l2", "n_iter_no_change": 5}


@documented
@dataclass(eq=False, repr=False)
class SGDOneClassSVM(OutlierMixin, StreamingEstimator):
    """A linear one-class support vector machine fitted by stochastic gradient descent.

    It minimises mean max(0, 1 - x · w - b) + nu · b + nu |w|² / 2, and `offset_` is 1 - b. It takes
    the parameters of scikit-learn's class of the same name. Its `safeguard` corrects the offset of
    a `fit` that flags far more or fewer rows than `nu`.
    """

    loss_functions: ClassVar = {"hinge": LOSS_FUNCTIONS["hinge"]}
    _accepted: ClassVar = {**ACCEPTED, "learning_rate": one_of(get_args(BasicSchedule))}
    _intercept_name = "offset_"
    _first_intercept = 1.0
    _draw_seeds = one_class_seeds

    nu: float = 0.5
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 1e-3
    shuffle: bool = True
    verbose: int = 0
    random_state: RandomStateLike = None
    learning_rate: BasicSchedule = "optimal"
    eta0: float = 0.01
    power_t: float = 0.5
    warm_start: bool = False
    average: bool | int = False
    _: KW_ONLY
    safeguard: bool = True
    progress: bool = False

    def fit(
        self,
        X: Any,
        y: Any = None,
        coef_init: Any = None,
        offset_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train until the stop rule fires or `max_iter` epochs have passed. `y` is ignored."""
        start = None if offset_init is None else 1 - as_initial(offset_init, "offset_init", (1,))
        self._fit(X, y, coef_init, start, sample_weight)
        draw(None, 1)  # scikit-learn's also draws from the global generator, whatever its seed
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows, going on from the current model. `y` is ignored."""
        self._partial_fit(X, _ones(X), sample_weight)
        draw(None, 1)
        return self

    def decision_function(self, X: Any) -> Any:
        """Positive for inliers and negative for outliers."""
        return self._predict(X)

    def score_samples(self, X: Any) -> Any:
        """`decision_function` without its offset."""
        return self._predict(X) - self._bias()

    def predict(self, X: Any) -> Any:
        """+1 for inliers and -1 for outliers."""
        return self._predict(X, _signs)

    def _completed(self, p: Parameters) -> Parameters:
        nu = float(p["nu"])
        return p | _AS_HINGE | {"alpha": nu, "intercept_cost": nu}

    def _read(self, p: Parameters, X: Any, y: Any, sample_weight: Any) -> Summable:
        refuse_dask(X)
        return super()._read(p, X, _ones(X), sample_weight)

    def _may_abandon(self, p: Parameters) -> bool:
        return False

    def _guard(self, p: Parameters, result: Result) -> None:
        if p["safeguard"]:
            guard_offset(result, self._choices(p, counts_budget=True))

    def _stream_choices(self, p: Parameters) -> None:
        return None

    def _bias(self) -> Any:
        return -self.offset_

    def _intercepts(self) -> Any:
        return _ONE + self._bias()

    def _published(self, models: Models) -> Floats:
        return _ONE - models.intercepts


def _ones(X: Any) -> Floats:
    return np.ones((X if hasattr(X, "shape") else np.asarray(X)).shape[:1])


def _signs(scores: Floats) -> Any:
    return _SIGNS.take(scores >= 0.0)
