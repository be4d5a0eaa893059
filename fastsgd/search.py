"""SGDSearchCV."""

import time
from contextlib import closing, suppress
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils import indexable

from fastsgd._data.features import refuse_dask
from fastsgd._data.sparse import check_structure
from fastsgd._parameters import check_parameters
from fastsgd._search.batches import (
    Batch,
    Trained,
    batches_of,
    configured,
    final_prefix,
    final_step,
    train_batch,
)
from fastsgd._search.results import Trial, tabulate
from fastsgd._seeds import draw
from fastsgd._solvers.reporting import progress_bar
from fastsgd._threads import map_threads
from fastsgd._warnings import warn
from fastsgd.splitting import take_rows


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
        final_step(self.estimator)
        checked = "n_jobs", "verbose", "error_score", "return_train_score", "progress", "refit"
        check_parameters("SGDSearchCV", {name: getattr(self, name) for name in checked})
        refuse_dask(X)
        if sp.issparse(X):
            check_structure(X)
        candidates = list(ParameterGrid(self.param_grid))
        batches, scorer = batches_of(self.estimator, candidates), self._scorer()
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
        is_unseeded = any(final_step(batch.template).random_state is None for batch in batches)
        seeds = draw(None, len(folds)) if is_unseeded else [0] * len(folds)
        jobs = [(batch, fold) for fold in range(len(folds)) for batch in batches]

        def train(job: tuple[Batch, int]) -> Trained:
            batch, fold = job
            train, test = (
                [take_rows(data, rows) for data in (X, y, sample_weight)] for rows in folds[fold]
            )
            return train_batch(batch, train, test, seeds[fold])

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

    def _try(self, trained: Trained, candidate: int, scorer: Any) -> Trial:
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
                {}
                if sample_weight is None
                else {final_prefix(self.estimator) + "sample_weight": sample_weight}
            )
            fitted["best_estimator_"] = estimator = configured(
                self.estimator, candidates[best]
            ).fit(X, y, **weights)
            fitted["refit_time_"] = time.perf_counter() - started
            if hasattr(estimator, "feature_names_in_"):
                fitted["feature_names_in_"] = estimator.feature_names_in_
        return fitted
