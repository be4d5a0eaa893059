"""SGDClassifier, and the two classes that are thin layers over it."""

from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from fastsgd._base import SGDEstimator, defaults_of
from fastsgd._data.dataset import Summable
from fastsgd._data.reading import read
from fastsgd._data.sparse import densified
from fastsgd._data.targets import Classes, Labels, is_multilabel
from fastsgd._docs import documented
from fastsgd._kernels.losses import CODES, LOSSES
from fastsgd._kernels.models import STATS, Models
from fastsgd._parameters import ACCEPTED, Accepted, ClassLoss, PenaltyName, Schedule, one_of
from fastsgd._predict import probabilities
from fastsgd._scores import accuracy
from fastsgd._seeds import RandomStateLike, classifier_seeds
from fastsgd._settings import LOSS_FUNCTIONS, Parameters
from fastsgd._simd.types import AnyFloats
from fastsgd._solvers.models import with_more_classes
from fastsgd._supervised import SupervisedEstimator

_ZERO = np.zeros(())  # quicker to compare with than 0.0
_WITH_PROBABILITIES = [loss.name for loss in LOSSES if loss.has_probabilities]
_SOLVERS = "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"
_L1_RATIOS = {"l2": 0.0, "l1": 1.0}


def _labels(scores: AnyFloats, classes: Labels, is_multilabel: bool) -> Labels:
    if is_multilabel:
        return (scores > _ZERO).astype(int)
    return classes.take(scores > _ZERO if scores.ndim == 1 else scores.argmax(1))


def _has_probabilities(model: Any) -> bool:
    if model.loss not in _WITH_PROBABILITIES:
        raise AttributeError(f"probability estimates are not available for loss={model.loss!r}")
    return True


@documented
class _Classifier(ClassifierMixin, SGDEstimator):
    _has_classes = True
    multilabel_ = False

    def decision_function(self, X: Any) -> Any:
        """A score for each class; with two classes, that of the second."""
        return self._predict(X)

    def predict(self, X: Any) -> Any:
        """The class with the highest score; or for each of several labels, 0 or 1."""
        return self._predict(X, _labels, self.__dict__.get("classes_"), self.multilabel_)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Any:
        """Of each class or label, for the losses "log_loss", "softmax" and "modified_huber"."""
        return self._predict(X, probabilities, CODES[self.loss], self.multilabel_)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. With several labels, all of a row's have to be right."""
        return accuracy(y, self.predict(X), sample_weight)

    def _published(self, models: Models) -> AnyFloats:
        coefs, intercepts, _, _ = models
        is_single = coefs.itemsize == 4 and len(coefs) > 1
        return intercepts.astype(np.float32) if is_single else intercepts.copy()


@documented
@dataclass(eq=False, repr=False)
class SGDClassifier(_Classifier, SupervisedEstimator):
    """A linear classifier fitted by stochastic gradient descent, one class against the rest.

    It takes the parameters of scikit-learn's class of the same name, and with the same seed finds
    the same coefficients. `classes_` holds the sorted labels.

    With `loss="softmax"` all classes are fitted together. y may also be a 0/1 matrix with a column
    for each of several labels; `multilabel_` is then true, and `classes_` numbers the columns.
    """

    loss_functions: ClassVar = {k: v for k, v in LOSS_FUNCTIONS.items() if v[0].is_in_sklearn}
    _accepted: ClassVar = {**ACCEPTED, "loss": one_of(get_args(ClassLoss))}
    _draw_seeds = classifier_seeds

    loss: ClassLoss = "hinge"
    _: KW_ONLY
    n_jobs: int | None = None
    learning_rate: Schedule = "optimal"
    power_t: float = 0.5
    class_weight: dict[Any, float] | Literal["balanced"] | None = None

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows. The first call needs all `classes` of the stream,
        unless y has a column for each label.
        """
        kept, labels = self.__dict__.get("_stream"), self.__dict__.get("classes_")
        if has_labels := is_multilabel(y) if labels is None else self.multilabel_:
            classes, labels = None, np.arange(np.shape(y)[1]) if labels is None else labels
        if labels is None and classes is None:
            self._check_stream_start()
            raise ValueError("classes must be passed on the first call to partial_fit.")
        known = kept and kept[1].form[-1]
        if not known or known.labels is not labels:
            given = unique_labels(np.asarray(classes)) if labels is None else labels
            known = Classes(given, has_labels)
        if labels is not None and classes is not None and not known.are(classes):
            raise ValueError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                f"was: {labels!r}"
            )
        self._partial_fit(X, y, sample_weight, known)
        # A chunk without weight fits nothing, but declares them.
        self.classes_, self.multilabel_ = known.labels, has_labels
        return self

    def add_classes(self, labels: Any) -> Self:
        """Let later calls of `partial_fit` contain these labels. Known ones are ignored.

        Earlier classes keep their scores, and `classes_` stays sorted. A new class starts as one
        that has been as good as absent. Under softmax, two classes get half of their score each.
        """
        coefs, intercepts = self._weights()
        if self.multilabel_:
            raise ValueError("add_classes is not available for a multi-label model.")
        old, new = self.classes_, unique_labels(self.classes_, np.atleast_1d(labels))
        if new.size == old.size:
            return self
        coefs = densified(coefs)
        state, t = vars(self).get("_state"), vars(self).get("t_", 1.0)
        absent = LOSSES[CODES[self._checked_parameters()["loss"]]].link(2 / (t + 1) - 1)
        stats = state.stats if state else np.zeros(intercepts.size, STATS)
        models = Models(coefs, intercepts.astype(float), stats, state and state.averaging)
        places, is_joint = new.searchsorted(old), self.loss == "softmax"
        models = with_more_classes(models, places, new.size, absent, is_joint)
        if state:
            state.stats, state.averaging = models.stats, models.averaging
        self.classes_, self.coef_, self.intercept_ = new, models.coefs, self._published(models)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@documented
@dataclass(eq=False, repr=False)
class Perceptron(SGDClassifier):
    """`SGDClassifier` with the perceptron loss and a constant step, as in scikit-learn."""

    _accepted: ClassVar = SGDClassifier._accepted

    loss: ClassLoss = field(default="perceptron", init=False)
    learning_rate: Schedule = field(default="constant", init=False)
    power_t: float = field(default=0.5, init=False)
    epsilon: float = field(default=0.0, init=False)
    average: bool | int = field(default=False, init=False)
    _: KW_ONLY
    penalty: PenaltyName | None = None
    eta0: float = 1.0
    random_state: RandomStateLike = 0


@documented
@dataclass(eq=False, repr=False)
class LogisticRegression(_Classifier):
    """`SGDClassifier(loss="softmax")`, with the parameters of scikit-learn's class of this name.

    It minimises C · Σ weight · loss + l1_ratio · |w|₁ + (1 - l1_ratio) · |w|² / 2, whatever the
    columns' units, and proves how near it came.
    """

    loss: ClassVar = "softmax"
    _accepted: ClassVar = ACCEPTED | {
        "C": Accepted(lambda v: isinstance(v, Real) and float(v) > 0, "a number above 0"),
        "max_iter": Accepted(lambda value: isinstance(value, Integral), "an int"),
        "penalty": ACCEPTED["penalty"] | one_of(["deprecated"]),
        "solver": one_of(_SOLVERS),
    }

    penalty: str | None = "deprecated"
    _: KW_ONLY
    C: float = 1.0
    l1_ratio: float | None = 0.0
    dual: bool = False
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: float = 1
    class_weight: dict[Any, float] | Literal["balanced"] | None = None
    random_state: RandomStateLike = None
    solver: str = "lbfgs"
    max_iter: int = 100
    verbose: int = 0
    warm_start: bool = False
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Go to the optimum."""
        self._fit(X, y, None, None, sample_weight)
        self.n_iter_: Any = np.array([self.n_iter_], np.int32)
        self.intercept_ = self.intercept_.astype(self.coef_.dtype)
        return self

    def _completed(self, p: Parameters) -> Parameters:
        p["l1_ratio"] = _L1_RATIOS.get(p["penalty"], p["l1_ratio"])
        if p["penalty"] == "deprecated":
            p["penalty"] = "elasticnet" if p["l1_ratio"] else "l2"
        fixed = {"loss": self.loss, "learning_rate": "auto", "safeguard": False}
        return defaults_of(SGDClassifier) | p | fixed

    def _read(self, p: Parameters, X: Any, y: Any, sample_weight: Any) -> Summable:
        """Only now is alpha known."""
        data = read(X, y, sample_weight, has_classes=True)
        if data.classes is None or data.n_targets > 1:
            raise ValueError("y should be a 1d array. SGDClassifier takes several labels.")
        p["alpha"] = 1 / (float(p["C"]) * data.n_rows)
        return data.set_classes(data.classes, p["class_weight"], by_weight=True)
