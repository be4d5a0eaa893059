"""SGDSearchCV."""

import copy
import threading
import time
import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import indexable

from fastsgd._data.features import refuse_dask
from fastsgd._data.sparse import check_structure
from fastsgd._docs import documented
from fastsgd._parameters import check_parameters
from fastsgd._safeguard.notices import advice
from fastsgd._search import batches
from fastsgd._search.batches import final_prefix, final_step, is_shareable
from fastsgd._search.results import Trial, tabulate
from fastsgd._seeds import draw
from fastsgd._settings import Parameters
from fastsgd._solvers.reporting import progress_bar
from fastsgd._threads import map_threads
from fastsgd._warnings import warn
from fastsgd.exceptions import RescueWarning
from fastsgd.splitting import take_rows


class _WeightsToLastStep(Pipeline):
    """GridSearchCV weights its scores only by an argument of this very name."""

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        params[final_prefix(self) + "sample_weight"] = params.pop("sample_weight")
        return super().fit(X, y, **params)


@documented
@dataclass(eq=False, repr=False)
class SGDSearchCV(GridSearchCV):
    """GridSearchCV for fastsgd's SGD estimators: up to 16 settings share each pass over X. Where
    fits go to the optimum, they follow a path from the heaviest penalty down.

    Parameters and results are those of GridSearchCV, whose own code runs any search in which passes
    cannot be shared, or in which something fails.
    """

    estimator: Any
    param_grid: Any
    _: KW_ONLY
    cv: Any = None
    scoring: Any = None
    refit: Any = True
    n_jobs: int | None = None
    verbose: int = 0
    pre_dispatch: int | str = "2*n_jobs"
    error_score: Any = np.nan
    return_train_score: bool = False
    progress: bool = False

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every setting on every fold, and refit the best on all rows."""
        check_parameters("SGDSearchCV", vars(self))
        refuse_dask(X)
        if sp.issparse(X):
            check_structure(X)
        with warnings.catch_warnings(action="ignore", category=RescueWarning):
            fitted = self._fitted(X, y, params)
        results = fitted["cv_results_"]
        share = results.setdefault("share_rescued", np.full(len(results["params"]), np.nan))
        is_best_rescued = getattr(final_step(fitted.get("best_estimator_")), "rescued_", False)
        if is_best_rescued or share.mean() > 0:
            fits = [f"{share.mean():.0%} of the search's fits"] * bool(share.mean() > 0)
            fits += ["the best model"] * is_best_rescued
            warn(
                f"The safeguard refitted {' and '.join(fits)}. "
                f"{advice(True)}\nPlain gradient descent or the default penalty did not suit them.",
                RescueWarning,
            )
        for name in _fitted_attributes(self):
            delattr(self, name)
        self.__dict__.update(fitted)
        return self

    def _fitted(self, X: Any, y: Any, params: dict[str, Any]) -> dict[str, Any]:
        twin, failure = copy.copy(self), None
        if self._can_share(params):
            groups, weights = params.pop("groups", None), params.get("sample_weight")
            X, y, groups, weights = indexable(X, y, groups, weights)
            splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
            twin.cv = list(splitter.split(X, y, groups))
            try:
                if fitted := self._search(X, y, weights, twin.cv):
                    return fitted
            except Exception as error:  # GridSearchCV knows what a failed fit or score calls for
                failure = error
        takes_weights = "sample_weight" in params and not get_config()["enable_metadata_routing"]
        if takes_weights := takes_weights and isinstance(self.estimator, Pipeline):
            twin.estimator, kind = copy.copy(self.estimator), type(self.estimator)
            twin.estimator.__class__ = type(kind.__name__, (_WeightsToLastStep, kind), {})
        fitted = _fitted_attributes(GridSearchCV.fit(twin, X, y, **params))
        means = [own for name, own in twin.cv_results_.items() if name.startswith("mean_t")]
        if failure and np.isfinite(means).all():  # so the fault was in the shared passes
            raise failure
        if takes_weights and self.refit:
            twin.best_estimator_.__class__ = kind
        return fitted | {"scorer_": self._scorer()} if takes_weights else fitted

    def _can_share(self, params: dict[str, Any]) -> bool:
        """Whether nothing could tell the shared passes from separate fits."""
        scorings = self.scoring.values() if isinstance(self.scoring, dict) else [self.scoring]
        return (
            set(params) <= {"groups", "sample_weight"}
            and not get_config()["enable_metadata_routing"]
            and self.verbose < 2
            and batches.has_only_parameters(self)
            and is_shareable(self.estimator)
            and not (isinstance(self.estimator, Pipeline) and any(map(callable, scorings)))
        )

    def _search(self, X: Any, y: Any, weights: Any, folds: list[Any]) -> dict[str, Any] | None:
        candidates, scorer = list(ParameterGrid(self.param_grid)), self._scorer()
        groups, config = batches.batches_of(self.estimator, candidates), get_config()
        is_clear = not isinstance(scorer, dict) or self.refit is False or self.refit in scorer
        can_share = all(is_shareable(batch.template) for batch in groups)
        if not (folds and can_share and (is_clear or callable(self.refit))):
            return None
        # Drawn here, so that np.random.seed decides the result whichever thread comes first.
        is_unseeded = any(final_step(batch.template).random_state is None for batch in groups)
        seeds = draw(None, len(folds)) if is_unseeded else [0] * len(folds)
        jobs = [(batch, fold) for fold in range(len(folds)) for batch in groups]

        scoring = threading.Lock()  # a scorer need not be safe for threads

        def try_batch(job: tuple[batches.Batch, int]) -> dict[int, Trial]:
            (batch, fold), own, started = job, {}, time.perf_counter()
            train, test = ([take_rows(each, at) for each in (X, y, weights)] for at in folds[fold])
            with config_context(**config):
                arguments = train, test, seeds[fold], self.return_train_score
                for candidate, model in batches.train_batch(batch, *arguments):
                    with scoring:
                        fitted, score = time.perf_counter(), _score(scorer, model, *test)
                        seconds = time.perf_counter() - fitted
                        seen = _score(scorer, model, *train) if self.return_train_score else None
                    own[candidate] = Trial(0.0, seconds, score, seen, model.rescued_)
            scored = sum([trial.score_time for trial in own.values()])
            seconds = (time.perf_counter() - started - scored) / len(own)
            return {at: trial._replace(fit_time=seconds) for at, trial in own.items()}

        trials: list[list[Trial]] = [[] for _ in candidates]
        with progress_bar(self.progress, len(candidates) * len(folds), "fit") as bar:
            for results in map_threads(try_batch, jobs, self.n_jobs):
                for candidate, trial in results.items():
                    trials[candidate].append(trial)
                bar.update(len(results))
        if self.verbose:
            print(f"Fitting {len(folds)} folds for each of {len(candidates)} candidates")
        fitted = self._conclude(candidates, trials, X, y, weights)
        return {**fitted, "scorer_": scorer, "n_splits_": len(folds)}

    def _scorer(self) -> Any:
        scoring = self.scoring
        if isinstance(scoring, (list, tuple, set)):
            scoring = {name: name for name in scoring}
        if isinstance(scoring, dict):
            return {name: check_scoring(self.estimator, each) for name, each in scoring.items()}
        return check_scoring(self.estimator, scoring)

    def _conclude(
        self, candidates: list[Parameters], trials: list[list[Trial]], X: Any, y: Any, weights: Any
    ) -> dict[str, Any]:
        first = trials[0][0].test
        metrics = list(first) if isinstance(first, dict) else None
        results = tabulate(candidates, trials, metrics)
        fitted: dict[str, Any] = {"cv_results_": results, "multimetric_": metrics is not None}
        if callable(self.refit):
            fitted["best_index_"] = best = self.refit(results)
        elif metrics is None or self.refit:
            metric = "score" if metrics is None else self.refit
            fitted["best_index_"] = best = results[f"rank_test_{metric}"].argmin()
            fitted["best_score_"] = results[f"mean_test_{metric}"][best]
        else:
            return fitted
        fitted["best_params_"] = dict(enumerate(candidates))[best]
        if self.refit:
            started = time.perf_counter()
            estimator = batches.configured(self.estimator, candidates[best])
            name = final_prefix(estimator) + "sample_weight"
            options = {} if weights is None else {name: weights}
            fitted["best_estimator_"] = estimator.fit(X, y, **options)
            fitted["refit_time_"] = time.perf_counter() - started
            if hasattr(estimator, "feature_names_in_"):
                fitted["feature_names_in_"] = estimator.feature_names_in_
        return fitted


def _fitted_attributes(search: GridSearchCV) -> dict[str, Any]:
    return {name: value for name, value in vars(search).items() if name.endswith("_")}


def _score(scorer: Any, model: Any, X: Any, y: Any, weights: Any) -> Any:
    if isinstance(scorer, dict):
        return {name: _score(each, model, X, y, weights) for name, each in scorer.items()}
    return scorer(model, X, y) if weights is None else scorer(model, X, y, sample_weight=weights)
