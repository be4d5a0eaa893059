"""SGDClassifier."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, softmax
from sklearn.base import ClassifierMixin
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from fastsgd import _messages
from fastsgd._data.features import is_dask
from fastsgd._data.passes import winning_class
from fastsgd._estimators import problems
from fastsgd._estimators.parameters import ACCEPTED, one_of
from fastsgd._estimators.prediction import accuracy
from fastsgd._estimators.problems import Problem
from fastsgd._estimators.recipes import CLASS_LOSSES, DEFAULT_EPSILON, REGRESSION_LOSSES
from fastsgd._estimators.seeds import (
    SEED_LIMIT,
    RandomStateLike,
    draw_seed,
    generator_for,
    skip_seed,
)
from fastsgd._estimators.sgd_base import SGDEstimator
from fastsgd._simd.loads import Floats


def _has_probabilities(classifier: Any) -> bool:
    if classifier.loss not in ("log_loss", "modified_huber"):
        raise AttributeError(
            f"probability estimates are not available for loss={classifier.loss!r}"
        )
    return True


class SGDClassifier(ClassifierMixin, SGDEstimator):
    """A linear classifier fitted by stochastic gradient descent, one class against the rest.

    It takes the parameters of scikit-learn's class of the same name, and with the same seed finds
    the same coefficients. `safeguard`, `progress`, `loss_curve_`, `validation_scores_` and
    `rescued_` are as in `SGDRegressor`. With `n_jobs=None` the classes use all allowed threads.
    """

    classes_: NDArray[Any]

    loss_functions: ClassVar = {**CLASS_LOSSES, **REGRESSION_LOSSES}
    _accepted: ClassVar = {**ACCEPTED, "loss": one_of(loss_functions)}
    _margin_loss = "hinge"

    def __init__(
        self,
        loss: str = "hinge",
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
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        learning_rate: str = "optimal",
        eta0: float = 0.01,
        power_t: float = 0.5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: dict[Any, float] | str | None = None,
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
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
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

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows. The first call needs all `classes` of the stream."""
        known: Any = self.__dict__.get("classes_")
        if classes is not None and known is None:
            known = unique_labels(classes)
        elif classes is not None and not _are_the_same(classes, known):
            raise ValueError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                f"was: {known!r}"
            )
        learner = self._row_learner
        if learner and sample_weight is None and learner.learn(self.__dict__, X, y):
            return self
        self._partial_fit(X, y, sample_weight, classes=known)
        self.classes_ = known  # a chunk without weight fits nothing, but does declare the classes
        return self

    def decision_function(self, X: Any) -> Any:
        """A score for each class; with two classes, that of the second."""
        if type(X) is not np.ndarray and is_dask(X):
            return self._lazily("decision_function", X)
        return self._scores(X)

    def predict(self, X: Any) -> Any:
        """The class with the highest score."""
        if type(X) is not np.ndarray and is_dask(X):
            return self._lazily("predict", X)
        scores = self._scores(X)
        if len(scores) == 1:
            winner = int(scores.item() > 0 if scores.ndim == 1 else scores.argmax())
            return self.classes_[winner : winner + 1].copy()
        return self.classes_.take(winning_class(scores.reshape(len(scores), -1)))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Any:
        """Class probabilities, for the losses "log_loss" and "modified_huber"."""
        if is_dask(X):
            return self._lazily("predict_proba", X)
        scores = self._scores(X)
        if scores.ndim == 1:
            positive = expit(scores) if self.loss == "log_loss" else (scores.clip(-1, 1) + 1) / 2
            return np.column_stack([1 - positive, positive])
        if self.loss == "log_loss":
            return softmax(log_expit(scores), axis=1)
        shares = scores.clip(-1, 1) + 1
        shares[~shares.any(axis=1)] = 1
        return shares / shares.sum(axis=1, keepdims=True)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy."""
        if is_dask(X):
            from fastsgd._data.dask_blocks import accuracy as lazy_accuracy

            return lazy_accuracy(y, self.predict(X), sample_weight)
        return accuracy(y, self.predict(X), sample_weight)

    def _problem(
        self, X: Any, y: Any, sample_weight: Any, may_be_weightless: bool, **options: Any
    ) -> Problem:
        classes = options.get("classes")
        if "classes" in options and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if "classes" in options and self.class_weight == "balanced":
            raise ValueError(_messages.BALANCED_STREAM)
        return problems.classification(
            X, y, sample_weight, self.class_weight, classes, may_be_weightless
        )

    def _draw(self, problem: Problem) -> tuple[list[int], NDArray[np.bool_]]:
        if len(problem.parts) == 1:
            generator = generator_for(self.random_state)
            skip_seed(generator)
            held_out = self._held_out(problem, StratifiedShuffleSplit)
            return [draw_seed(generator)], held_out
        held_out, seeds = self._held_out(problem, StratifiedShuffleSplit), []
        for class_seed in generator_for(self.random_state).randint(
            SEED_LIMIT, size=len(problem.parts)
        ):
            generator = generator_for(class_seed)
            skip_seed(generator)
            seeds.append(draw_seed(generator))
        return seeds, held_out

    def _attributes(
        self, problem: Problem, coefs: NDArray[Any], intercepts: Floats
    ) -> dict[str, Any]:
        intercept = intercepts if len(coefs) == 1 else intercepts.astype(coefs.dtype)
        return {"coef_": coefs, "intercept_": intercept, "classes_": problem.classes}


def _are_the_same(classes: Any, known: Any) -> bool:
    given = classes.tolist() if type(classes) is np.ndarray else list(classes)
    return given == known.tolist() or np.array_equal(unique_labels(classes), known)
