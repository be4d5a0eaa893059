"""Grouping a search's candidates by the pass that they can share, and training one such batch."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from fastsgd._base import SGDEstimator
from fastsgd._kernels.state import LANES

_SHARING_A_PASS = (
    *("alpha", "average", "epsilon", "eta0", "l1_ratio", "max_iter"),
    *("n_iter_no_change", "nu", "penalty", "power_t", "quantile", "tol"),
)


class Batch(NamedTuple):
    template: Any
    numbers: dict[int, dict[str, Any]]  # what each candidate changes in the final step


class Trained(NamedTuple):
    """A batch on one fold. Each candidate has an error, or a call that finishes its fit."""

    models: dict[int, Any]
    finishers: dict[int, Callable[[], None]]
    errors: dict[int, Exception]
    train: list[Any]  # X, y and the weights
    test: list[Any]
    seconds_each: float


def final_step(estimator: Any) -> Any:
    step = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    if not isinstance(step, SGDEstimator):
        raise TypeError(
            "SGDSearchCV needs one of fastsgd's SGD estimators, or a Pipeline that ends in one; "
            f"got {type(step).__module__}.{type(step).__name__}. Use GridSearchCV for others."
        )
    return step


def final_prefix(estimator: Any) -> str:
    return f"{estimator.steps[-1][0]}__" if isinstance(estimator, Pipeline) else ""


def configured(estimator: Any, parameters: dict[str, Any]) -> Any:
    return clone(estimator).set_params(**clone(parameters, safe=False))


def batches_of(estimator: Any, candidates: list[dict[str, Any]]) -> list[Batch]:
    sharing = {final_prefix(estimator) + name: name for name in _SHARING_A_PASS}
    groups = defaultdict(list)
    for at, candidate in enumerate(candidates):
        key = tuple(
            (name, None if name in sharing else id(value)) for name, value in candidate.items()
        )
        groups[key].append(at)
    batches = []
    for members in groups.values():
        template = configured(estimator, candidates[members[0]])  # refuses unknown parameters
        final_step(template)
        for first in range(0, len(members), LANES):
            numbers = {
                at: {
                    sharing[name]: value
                    for name, value in candidates[at].items()
                    if name in sharing
                }
                for at in members[first : first + LANES]
            }
            batches.append(Batch(template, numbers))
    return batches


def train_batch(batch: Batch, train: list[Any], test: list[Any], seed: int) -> Trained:
    started, step = time.perf_counter(), final_step(batch.template)
    # Copies share a generator, as the clones of GridSearchCV would share its draws.
    random_state = seed if step.random_state is None else copy.deepcopy(step.random_state)
    models, finishers = {}, {}
    errors: dict[int, Exception] = {}
    for candidate, numbers in batch.numbers.items():
        models[candidate] = model = copy.copy(step)
        vars(model).update(numbers, random_state=random_state)
        try:
            model._checked_settings()
        except ValueError as error:
            errors[candidate] = error
    valid = {candidate: model for candidate, model in models.items() if candidate not in errors}
    try:
        if step is not batch.template and len(batch.template) > 1:
            transformers = clone(batch.template[:-1])
            train[0] = transformers.fit_transform(*train[:2])
            test[0] = transformers.transform(test[0])
        X, y, weights = train[0], ... if hasattr(step, "nu") else train[1], train[2]
        if estimators := list(valid.values()):
            finishers = dict(
                zip(valid, estimators[0]._fit_together(estimators, X, y, weights), strict=True)
            )
    except (ValueError, TypeError) as error:
        errors |= dict.fromkeys(valid, error)
    return Trained(
        models, finishers, errors, train, test, (time.perf_counter() - started) / len(models)
    )
