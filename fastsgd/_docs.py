"""The help text of parameters, each written once. `Owner.name` gives a name another meaning in one
class or function.

C : float
    The inverse strength of the penalty. Infinity means none.
X : array-like, frame, sparse matrix or Dask collection of shape (n_samples, n_features)
    The rows. Only some calls take Dask collections; the others say so.
X_train : array-like, frame, sparse matrix or Dask collection of shape (n_samples, n_features)
    The rows to learn from.
y : array-like of shape (n_samples,) or (n_samples, n_targets)
    The targets or labels. A one-class model ignores them.
y_train : array-like of shape (n_samples,) or (n_samples, n_targets)
    The targets.
alpha : float or "auto"
    The strength of the penalty. Under "optimal" it also sets the step size. With "auto", `fit`
    chooses it by the loss on unseen rows, whatever the data's units, and goes to the optimum.
average : bool or int
    Publish the mean of the iterates, from this step on.
ax : matplotlib Axes
    Where to draw. None makes a new figure.
class_weight : dict or "balanced"
    A factor for the weight of each label's rows. "balanced" makes all classes weigh the same in
    total.
classes : array-like
    Every label of the stream. The first call needs them.
coef_init : array-like
    The weights to start from. The array is never written.
cv : int, splitter or iterable
    The folds, as for GridSearchCV.
dual : bool
    Accepted, and plays no part.
early_stopping : bool
    Hold some rows out, and stop when their score no longer rises.
epsilon : float
    The error at which the Huber loss turns linear, or within which the insensitive losses
    charge nothing.
LinearRegression.epsilon : float
    Stop once the mean squared error changes by less.
error_score : float or "raise"
    The score of a fit that fails.
estimator : estimator
    The model.
eta : float
    The step size.
eta0 : float
    The first step size, or for "pa1" and "pa2" the aggressiveness.
fit_intercept : bool
    Learn the intercept. Otherwise it stays where it starts.
init : {"zeros", "normal"}
    How the weights start.
intercept_init : array-like
    The intercepts to start from.
intercept_scaling : float
    Accepted, and plays no part: the intercept is never penalised.
LogisticRegression.l1_ratio : float
    The share of L1 in the penalty.
l1_ratio : float
    The share of L1 in the "elasticnet" penalty.
labels : array-like
    The labels to add.
learning_rate : str
    The step size at step t. "constant" is eta0, "invscaling" eta0 / t^power_t, and "optimal" 1
    / (alpha (t + t0)). "adaptive" divides it by 5 whenever progress stalls. "pa1" and "pa2" are
    the passive-aggressive rules. "auto" needs no step size or scaling: `fit` goes straight to
    the optimum, and `partial_fit` takes scale-free steps.
SGDOneClassSVM.learning_rate : {"optimal", "constant", "invscaling", "adaptive"}
    The schedule of step sizes, as in `SGDClassifier`, with nu for alpha.
line_options : dict
    Passed on to matplotlib's `plot`.
SGDClassifier.loss : str
    "hinge" is a linear SVM and "log_loss" logistic regression. "softmax" is multinomial logistic
    regression, and always runs as "auto". There are also "modified_huber", "squared_hinge",
    "perceptron", "squared_error", "huber" and the two insensitive losses.
SGDRegressor.loss : str
    "squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive", "quantile",
    or on a log link "poisson", "gamma" or "tweedie". For the last four, the default schedule
    means "auto".
loss_curve : array or list of arrays
    The training loss of each epoch.
max_iter : int
    The most epochs that `fit` runs.
LogisticRegression.max_iter : int
    Accepted, and plays no part.
model : estimator
    Fitted or not, alone or inside others. It is left as it is.
n_iter_no_change : int
    So many epochs in a row without a gain of `tol` end the fit.
n_iters : float
    The most steps of `fit_gd`, or the epochs of `fit_sgd`.
n_jobs : int
    The number of threads. None means all that are allowed.
name : str
    The label of the curve.
nu : float
    The share of training rows to leave outside, in (0, 1].
offset_init : array-like
    The offset to start from.
others : dict
    Refused, with a pointer to scikit-learn's function of this name.
param_grid : dict or list of dicts
    The values to try for each parameter.
params : dict
    `groups`, `sample_weight`, and anything else for the estimator's `fit`.
penalty : {"l2", "l1", "elasticnet"} or None
    What the size of the weights costs.
LogisticRegression.penalty : {"l2", "l1", "elasticnet"} or None
    If given, it overrides `l1_ratio` and, if None, `C`.
power_t : float
    The exponent of the "invscaling" schedule.
pre_dispatch : int or str
    As for GridSearchCV, where that runs the search.
progress : bool
    Show a tqdm bar.
quantile : float
    The quantile that the "quantile" loss fits, in (0, 1).
random_state : int, RandomState or Generator
    The source of shuffles and splits. None is NumPy's global generator.
LogisticRegression.random_state : int, RandomState or Generator
    Accepted, and plays no part: the result is always the same.
refit : bool, str or callable
    Fit the best setting on all rows; or how to choose it.
return_train_score : bool
    Score the training rows of each fold too.
safeguard : bool
    Replace a result that blew up or stalled by a right one, with a warning.
sample_weight : array-like of shape (n_samples,)
    How much each row counts; not negative.
scoring : str, callable, list or dict
    The metrics. None is the estimator's `score`.
seed : int
    Seeds NumPy's global generator.
shuffle : bool
    Visit the rows in a new order in each epoch.
solver : str
    Accepted, and plays no part: the method follows from the data.
t0 : float
    The numerator of the step size t0 / (t + t1).
t1 : float
    What the step size's denominator starts from.
test_ratio : float
    The share of rows to test on.
tol : float or None
    The least gain of an epoch that counts; None runs all epochs. Under "auto", the largest gap
    to the optimum, as a share of the objective or of its gain over a constant.
LogisticRegression.tol : float
    The largest gap to the optimum, as a share of the objective or of its gain over a constant.
tweedie_power : float
    The variance power of the "tweedie" loss: 1 is Poisson, 2 gamma.
validation_fraction : float
    The share of rows that `early_stopping` holds out.
validation_scores : array or list of arrays
    The validation score after each epoch.
verbose : int
    Above 0, print how the work goes.
warm_start : bool
    Let `fit` start from the current weights.
"""

import inspect
import re
from collections.abc import Callable
from typing import TypeVar

Documented = TypeVar("Documented", bound=Callable[..., object])

_ENTRY = re.compile(r"^(\S+) : (.*)((?:\n    .*)+)", re.MULTILINE)
_ENTRIES = {name: (kind, text) for name, kind, text in _ENTRY.findall(__doc__ or "")}


def _with_parameters(text: str | None, function: Callable[..., object], owner: str) -> str:
    lines = []
    for name, parameter in inspect.signature(function).parameters.items():
        if entry := _ENTRIES.get(f"{owner}.{name}") or _ENTRIES.get(name):
            is_optional = parameter.default is not parameter.empty
            default = f", default={parameter.default!r}" * is_optional
            stars = "**" * (parameter.kind is parameter.VAR_KEYWORD)
            lines.append(f"{stars}{name} : {entry[0]}{default}{entry[1]}")
    head, *rest = re.split(r"\n\n(?=\w+\n-{3})", inspect.cleandoc(text or ""), maxsplit=1)
    section = ["\n".join(["Parameters", "----------", *lines])] if lines else []
    return "\n\n".join([head, *section, *rest])


def documented(thing: Documented) -> Documented:
    """Add a Parameters section to a function, or to a class and its own public methods. A class
    also gets the Attributes sections of its private bases."""
    if not isinstance(thing, type):
        thing.__doc__ = _with_parameters(thing.__doc__, thing, thing.__name__)
        return thing
    for name, own in vars(thing).items():
        method = own if callable(own) else getattr(own, "__wrapped__", own)  # of a descriptor
        if inspect.isfunction(method) and method.__name__ == name and not name.startswith("_"):
            method.__doc__ = _with_parameters(method.__doc__, method, thing.__name__)
    if "__init__" in vars(thing) and not thing.__module__.startswith("fastsgd._"):
        texts = [inspect.cleandoc(base.__doc__ or "") for base in thing.__mro__]
        shared = [own for own in texts if own.startswith("Attributes")]
        text = _with_parameters(thing.__doc__, vars(thing)["__init__"], thing.__name__)
        thing.__doc__ = "\n\n".join([text, *shared])
    return thing
