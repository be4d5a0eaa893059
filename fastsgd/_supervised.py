"""The parameters that the regressor and the classifier share."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from fastsgd._docs import documented
from fastsgd._parameters import PenaltyName
from fastsgd._partial_fit import StreamingEstimator
from fastsgd._seeds import RandomStateLike
from fastsgd._settings import DEFAULT_EPSILON


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class SupervisedEstimator(StreamingEstimator):
    penalty: PenaltyName | None = "l2"
    alpha: float | Literal["auto"] = 0.0001
    l1_ratio: float | None = 0.15
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 1e-3
    shuffle: bool = True
    verbose: int = 0
    epsilon: float = DEFAULT_EPSILON
    random_state: RandomStateLike = None
    eta0: float = 0.01
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    warm_start: bool = False
    average: bool | int = False
    safeguard: bool = True
    progress: bool = False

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
