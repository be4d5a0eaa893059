"""SGDSearchCV."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import indexable

from fastsgd._estimators.parameters import check_parameters
from fastsgd._estimators.search_results import Trial, tabulate
from fastsgd._estimators.seeds import draw_seed
from fastsgd._estimators.sgd_base import SGDEstimator
from fastsgd._inputs.features import refuse_dask
from fastsgd._inputs.sparse import check_structure
from fastsgd._threads import map_threads
from fastsgd._training.reporting import progress_bar
from fastsgd._warnings import warn
from fastsgd.kernels.state import LANES
from fastsgd.splitting import take_rows

_SHARING_A_PASS = (
    *("alpha", "average", "epsilon", "eta0", "l1_ratio", "max_iter"),
    *("n_iter_no_change", "nu", "penalty", "power_t", "tol"),
)


class _Batch(NamedTuple):
    """Candidates that differ only in what one pass over the data can vary."""

    template: Any
    numbers: dict[int, dict[str, Any]]  # by candidate


class _Trained(NamedTuple):
    """A batch on one fold. Each candidate has an error, or a call that finishes its fit."""

    models: dict[int, Any]
    finishers: dict[int, Callable[[], None]]
    errors: dict[int, Exception]
    train: list[Any]  # X, y and the weights
    test: list[Any]
    seconds_each: float


def _final_step(estimator: Any) -> Any:
    step = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    if not isinstance(step, SGDEstimator):
        raise TypeError(
            "SGDSearchCV needs one of fastsgd's SGD estimators, or a Pipeline that ends in one; "
            f"got {type(step).__module__}.{type(step).__name__}. Use GridSearchCV for others."
        )
    return step


class SGDSearchCV(GridSearchCV):
    """GridSearchCV for fastsgd's SGD estimators: up to 16 settings share each pass over X.

    Parameters and results are those of GridSearchCV. `estimator` may also be a Pipeline that ends
    in an SGD estimator. `n_jobs` counts threads, and None means all that are allowed.
    `progress=True` shows a tqdm bar.
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        cv: Any = None,
        scoring: Any = None,
        refit: Any = True,
        n_jobs: int | None = None,
        verbose: int = 0,
        error_score: Any = np.nan,
        return_train_score: bool = False,
        progress: bool = False,
    ) -> None:
        super().__init__(
            estimator,
            param_grid,
            cv=cv,
            scoring=scoring,
            refit=refit,
            n_jobs=n_jobs,
            verbose=verbose,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.progress = progress

    def fit(self, X: Any, y: Any = None, *, groups: Any = None, sample_weight: Any = None) -> Self:
        """Score every setting on every fold, and refit the best on all rows."""
        _final_step(self.estimator)
        checked = "n_jobs", "verbose", "error_score", "return_train_score", "progress", "refit"
        check_parameters("SGDSearchCV", {name: getattr(self, name) for name in checked})
        refuse_dask(X)
        if sp.issparse(X):
            check_structure(X)
        candidates = list(ParameterGrid(self.param_grid))
        batches, scorer = self._batches(candidates), self._scorer()
        if isinstance(scorer, dict):
            self._refit_metric(list(scorer))
        X, y, groups, sample_weight = indexable(X, y, groups, sample_weight)
        folds = list(
            check_cv(self.cv, y, classifier=is_classifier(self.estimator)).split(X, y, groups)
        )
        if not folds or not candidates:
            raise ValueError("There is nothing to fit: cv or param_grid is empty.")
        if self.verbose:
            print(f"Fitting {len(folds)} folds for each of {len(candidates)} candidates")

        # Drawn here, so that np.random.seed decides the result whichever thread comes first.
        is_unseeded = any(_final_step(batch.template).random_state is None for batch in batches)
        seeds = [draw_seed(np.random) if is_unseeded else 0 for _ in folds]
        jobs = [(batch, fold) for fold in range(len(folds)) for batch in batches]

        def train(job: tuple[_Batch, int]) -> _Trained:
            batch, fold = job
            train, test = (
                [take_rows(data, rows) for data in (X, y, sample_weight)] for rows in folds[fold]
            )
            return self._train(batch, train, test, seeds[fold])

        # Threads only train, which needs no GIL; this one scores their models meanwhile.
        trials: list[list[Trial]] = [[] for _ in candidates]
        with (
            progress_bar(self.progress, len(candidates) * len(folds), "fit") as bar,
            closing(map_threads(train, jobs, self.n_jobs)) as results,
        ):
            for trained in results:
                for candidate in trained.models:
                    trials[candidate].append(self._try(trained, candidate, scorer))
                if self.progress:
                    bar.update(len(trained.models))
        fitted = self._conclude(candidates, trials, X, y, sample_weight)
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = {**kept, **fitted, "scorer_": scorer, "n_splits_": len(folds)}
        return self

    @property
    def _prefix(self) -> str:
        return f"{self.estimator.steps[-1][0]}__" if isinstance(self.estimator, Pipeline) else ""

    def _configured(self, parameters: dict[str, Any]) -> Any:
        return clone(self.estimator).set_params(**clone(parameters, safe=False))

    def _batches(self, candidates: list[dict[str, Any]]) -> list[_Batch]:
        sharing = {self._prefix + name: name for name in _SHARING_A_PASS}
        groups = defaultdict(list)
        for at, candidate in enumerate(candidates):
            key = tuple(
                (name, None if name in sharing else id(value)) for name, value in candidate.items()
            )
            groups[key].append(at)
        batches = []
        for members in groups.values():
            template = self._configured(candidates[members[0]])  # refuses unknown parameters
            _final_step(template)
            for first in range(0, len(members), LANES):
                numbers = {
                    at: {
                        sharing[name]: value
                        for name, value in candidates[at].items()
                        if name in sharing
                    }
                    for at in members[first : first + LANES]
                }
                batches.append(_Batch(template, numbers))
        return batches

    def _scorer(self) -> Any:
        scoring = self.scoring
        if isinstance(scoring, (list, tuple, set)):
            scoring = {name: name for name in scoring}
        if isinstance(scoring, dict):
            return {name: check_scoring(self.estimator, each) for name, each in scoring.items()}
        return check_scoring(self.estimator, scoring)

    def _refit_metric(self, metrics: list[str] | None) -> str | None:
        if metrics is None or self.refit in metrics:
            return "score" if metrics is None else self.refit
        if self.refit is not False and not callable(self.refit):
            raise ValueError(
                f"With several metrics, refit must be one of {metrics}, a callable or False."
            )
        return None

    def _failed(self, error: Exception) -> Trial:
        if self.error_score == "raise":
            raise error
        return Trial(error=error)

    def _train(self, batch: _Batch, train: list[Any], test: list[Any], seed: int) -> _Trained:
        started, step = time.perf_counter(), _final_step(batch.template)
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
            if estimators := list(valid.values()):
                finishers = dict(
                    zip(valid, estimators[0]._fit_together(estimators, *train), strict=True)
                )
        except (ValueError, TypeError) as error:
            errors |= dict.fromkeys(valid, error)
        return _Trained(
            models, finishers, errors, train, test, (time.perf_counter() - started) / len(models)
        )

    def _try(self, trained: _Trained, candidate: int, scorer: Any) -> Trial:
        if candidate in trained.errors:
            return self._failed(trained.errors[candidate])
        model, started = trained.models[candidate], time.perf_counter()
        try:
            trained.finishers[candidate]()
        except ValueError as error:
            return self._failed(error)
        fitted, test_score = time.perf_counter(), self._score(scorer, model, *trained.test)
        times = trained.seconds_each + fitted - started, time.perf_counter() - fitted
        train_score = (
            self._score(scorer, model, *trained.train) if self.return_train_score else None
        )
        return Trial(*times, test_score, train_score)

    def _score(self, scorer: Any, model: Any, X: Any, y: Any, sample_weight: Any) -> Any:
        if isinstance(scorer, dict):
            return {
                name: self._score(each, model, X, y, sample_weight) for name, each in scorer.items()
            }
        try:
            if sample_weight is not None:
                with suppress(TypeError):  # not every scorer takes weights
                    return scorer(model, X, y, sample_weight=sample_weight)
            return scorer(model, X, y)
        except ValueError as error:
            self._failed(error)
            warn(f"Scoring failed, and counts as {self.error_score}: {error}")
            return self.error_score

    def _conclude(
        self,
        candidates: list[dict[str, Any]],
        trials: list[list[Trial]],
        X: Any,
        y: Any,
        sample_weight: Any,
    ) -> dict[str, Any]:
        everything = [trial for line in trials for trial in line]
        errors = [trial.error for trial in everything if trial.error]
        if len(errors) == len(everything):
            raise ValueError(
                f"All the {len(errors)} fits failed. The first: {errors[0]}"
            ) from errors[0]
        if errors:
            message = (
                f"{len(errors)} fits failed out of {len(everything)}, and score {self.error_score}."
            )
            warn(f"{message} The first: {errors[0]}", FitFailedWarning)
        metrics = next(
            (list(trial.test) for trial in everything if isinstance(trial.test, dict)), None
        )
        results = tabulate(
            candidates, trials, metrics, np.nan if self.error_score == "raise" else self.error_score
        )
        fitted: dict[str, Any] = {"cv_results_": results, "multimetric_": metrics is not None}

        if callable(self.refit):
            fitted["best_index_"] = best = self.refit(results)
        elif metric := self._refit_metric(metrics):
            fitted["best_index_"] = best = results[f"rank_test_{metric}"].argmin()
            fitted["best_score_"] = results[f"mean_test_{metric}"][best]
        else:
            return fitted
        fitted["best_params_"] = candidates[best]
        if self.refit:
            started = time.perf_counter()
            weights = (
                {} if sample_weight is None else {self._prefix + "sample_weight": sample_weight}
            )
            fitted["best_estimator_"] = estimator = self._configured(candidates[best]).fit(
                X, y, **weights
            )
            fitted["refit_time_"] = time.perf_counter() - started
            if hasattr(estimator, "feature_names_in_"):
                fitted["feature_names_in_"] = estimator.feature_names_in_
        return fitted
