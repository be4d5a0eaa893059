"""Grouping a search's candidates by the pass or path that they can share, and training them."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from fastsgd._kernels.sgd.state import LANES
from fastsgd._partial_fit import StreamingEstimator
from fastsgd._solvers.models import Run, copied
from fastsgd._warnings import ignoring_overflow

_SHARING_A_PASS = (
    *("alpha", "average", "epsilon", "eta0", "l1_ratio", "max_iter"),
    *("n_iter_no_change", "nu", "penalty", "power_t", "quantile", "tol"),
)


class Batch(NamedTuple):
    template: Any
    numbers: dict[int, dict[str, Any]]  # what each candidate changes in the final step


def final_step(estimator: Any) -> Any:
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


def has_only_parameters(estimator: Any) -> bool:
    """And not, say, callbacks."""
    known = {*estimator.get_params(deep=False), "_state", *StreamingEstimator._not_pickled}
    return all(name in known or name.endswith("_") for name in vars(estimator))


def is_shareable(estimator: Any) -> bool:
    """One of our classes, or a plain Pipeline that ends in one. A subclass may fit otherwise."""
    step = estimator[-1] if type(estimator) is Pipeline else estimator
    return (
        isinstance(step, StreamingEstimator)
        and type(step).__module__.startswith("fastsgd.")
        and all(map(has_only_parameters, (estimator, step)))
        and not get_tags(estimator).input_tags.pairwise
    )


def final_prefix(estimator: Any) -> str:
    return f"{estimator.steps[-1][0]}__" if isinstance(estimator, Pipeline) else ""


def configured(estimator: Any, parameters: dict[str, Any]) -> Any:
    return clone(estimator).set_params(**clone(parameters, safe=False))


def batches_of(estimator: Any, candidates: list[dict[str, Any]]) -> list[Batch]:
    sharing = {final_prefix(estimator) + name: name for name in _SHARING_A_PASS}
    groups = defaultdict(list)
    for at, candidate in enumerate(candidates):
        key = tuple((name, name in sharing or id(value)) for name, value in candidate.items())
        groups[key].append(at)
    shared = [{sharing[k]: v for k, v in each.items() if k in sharing} for each in candidates]
    batches = []
    for members in groups.values():
        template = configured(estimator, candidates[members[0]])  # refuses unknown parameters
        members.sort(key=lambda at: _place_on_path(**shared[at]))
        step = final_step(template)
        size = len(members) if step._checked_parameters()["learning_rate"] == "auto" else LANES
        for first in range(0, len(members), size):
            numbers = {at: shared[at] for at in members[first : first + size]}
            batches.append(Batch(template, numbers))
    return batches


def _place_on_path(alpha: Any = 0.0, **others: Any) -> tuple[str, float]:
    return repr(others), 0.0 if alpha == "auto" else -alpha


def train_batch(
    batch: Batch, train: list[Any], test: list[Any], seed: int, scores_train: bool
) -> Iterator[tuple[int, Any]]:
    """Each candidate, and its fitted model. The rows in `train` and `test` become those that such a
    model takes. Optima follow a path, and only the latest two are kept."""
    step = final_step(batch.template)
    # Copies share a generator, as the clones of GridSearchCV would share its draws.
    random_state = seed if step.random_state is None else copy.deepcopy(step.random_state)
    models = {candidate: copy.copy(step) for candidate in batch.numbers}
    for candidate, numbers in batch.numbers.items():
        vars(models[candidate]).update(numbers, random_state=random_state)
    X, y, weights = train
    if step is not batch.template and len(batch.template) > 1:
        transformers = clone(batch.template[:-1])
        X, test[0] = transformers.fit_transform(X, y), transformers.transform(test[0])
        if scores_train:  # some transformers give other rows than they did while fitting
            train[0] = transformers.transform(train[0])
    every = [model._checked_parameters() for model in models.values()]
    data, start = step._start(every[0], step._read(every[0], X, y, weights))
    is_path, before = "auto" in [p["learning_rate"] for p in every], list[list[Run]]()
    run = ignoring_overflow(step._train)
    results = [] if is_path else run(every, data, start)
    for candidate, p in zip(batch.numbers, every, strict=True):
        result = (run([p], data, copied(start), before) if is_path else results).pop(0)
        is_on_path = p["learning_rate"] == "auto" and p["alpha"] != "auto"
        before = [*before[-1:], [*result.runs]] if is_on_path else []
        ignoring_overflow(step._guard)(p, result)
        yield candidate, models.pop(candidate)._publish(p, result)
