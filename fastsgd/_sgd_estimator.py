"""`fit` and `partial_fit` of the three SGD estimators: parameters in, attributes out."""

import inspect
import math
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from fastsgd import _messages
from fastsgd._fitting import guard, overflow_error, train_all
from fastsgd._inputs.features import refuse_dask, require_finite
from fastsgd._inputs.targets import Floats, as_initial
from fastsgd._linear_model import LinearModel
from fastsgd._memory import Memory, recall, remember
from fastsgd._one_row import RowLearner
from fastsgd._parameters import ACCEPTED, Accepted, check_parameters
from fastsgd._problems import Problem
from fastsgd._recipes import check_combination, recipe_for
from fastsgd._reporting import reporting
from fastsgd._safeguard.stream import RESTARTED
from fastsgd._safeguard.verdict import REFITTED, explain, is_ruined
from fastsgd._seeds import generator_for
from fastsgd._shuffles import NONE_HELD_OUT
from fastsgd._streaming import Outcome, after_plain_chunk, scale_free_chunk, scaling_of
from fastsgd._table import Table
from fastsgd._training import Model, Run
from fastsgd.exceptions import RescueWarning
from fastsgd.kernels.state import Recipe, Status

_STEP_AND_BUDGET = "learning_rate", "eta0", "power_t", "max_iter"


@cache
def _defaults(estimator_class: type) -> dict[str, Any]:
    """The parameters of the nearest of our own classes, whatever a subclass has added."""
    ours = next(base for base in estimator_class.__mro__ if "_accepted" in vars(base))
    return {
        name: parameter.default for name, parameter in inspect.signature(ours).parameters.items()
    }


class SGDEstimator(LinearModel, metaclass=ABCMeta):
    t_: float
    _memory: list[Memory]

    _accepted: ClassVar[dict[str, Accepted]] = ACCEPTED
    _margin_loss: ClassVar[str]
    _initial_intercept: ClassVar[float] = 0.0
    _not_pickled = "_row_learner", "_own_arrays"
    _row_learner: RowLearner | None = None
    _own_arrays: tuple[Any, Any] = (None, None)

    @abstractmethod
    def _problem(
        self, X: Any, y: Any, sample_weight: Any, may_be_weightless: bool, **options: Any
    ) -> Problem: ...

    @abstractmethod
    def _draw(self, problem: Problem) -> tuple[list[int], NDArray[np.bool_]]:
        """A shuffle seed for each part, and the rows held out for early stopping."""

    @abstractmethod
    def _attributes(
        self, problem: Problem, coefs: NDArray[Any], intercepts: Floats
    ) -> dict[str, Any]:
        """`coef_` and the other attributes whose shape is particular to the estimator."""

    def _fixed_settings(self) -> dict[str, Any]:
        """Settings that this estimator has no parameter for."""
        return {}

    def _intercepts_for_training(self, biases: NDArray[Any]) -> NDArray[Any]:
        return biases

    def _checked_settings(self) -> dict[str, Any]:
        defaults = _defaults(type(self))
        settings = {name: getattr(self, name) for name in defaults}
        changed = {name: value for name, value in settings.items() if value is not defaults[name]}
        check_parameters(type(self).__name__, changed, self._accepted)
        settings.update(self._fixed_settings())
        check_combination(settings, self._margin_loss)
        return settings

    def _seeds_and_held_out(
        self, problem: Problem, settings: dict[str, Any]
    ) -> tuple[Sequence[int | None], Any]:
        if settings["early_stopping"] and not isinstance(problem.table, Table):
            raise ValueError(
                "early_stopping is not available on Dask arrays. Stop by tol, or by max_iter."
            )
        seeds, held_out = self._draw(problem)
        return seeds if settings["shuffle"] else [None] * len(seeds), held_out

    def _held_out(self, splitter: Any, table: Table) -> NDArray[np.bool_]:
        if not self.early_stopping:
            return NONE_HELD_OUT
        random_state = self.random_state
        if isinstance(random_state, np.random.Generator):
            random_state = generator_for(random_state)
        held_out = np.zeros(table.n_rows, np.bool_)
        splits = splitter(1, test_size=self.validation_fraction, random_state=random_state)
        classes = table.examples.targets if table.n_targets == 1 else None
        held_out[next(splits.split(held_out, classes))[1]] = True
        return held_out

    def _published(self, problem: Problem) -> Floats:
        """The fitted weights and intercepts, which have to suit `problem`."""
        coefs, intercepts = self._weights()
        if len(coefs) != len(problem.parts):
            raise ValueError(
                f"coef_ holds {len(coefs)} model(s), but this y needs {len(problem.parts)}."
            )
        thetas = np.concatenate(
            [coefs, self._intercepts_for_training(intercepts)[:, None]], axis=1, dtype=np.float64
        )
        if not np.isfinite(thetas).all():
            raise ValueError("The model's coef_ or intercept is not finite.")
        return thetas

    def _initial(
        self, problem: Problem, coef_init: Any = None, intercept_init: Any = None
    ) -> Floats:
        thetas = np.zeros((len(problem.parts), problem.table.n_columns + 1))
        thetas[:, -1] = self._initial_intercept
        if self.warm_start and hasattr(self, "coef_"):
            coefs, intercepts = self._weights()
            coef_init = coefs if coef_init is None else coef_init
            intercept_init = (
                self._intercepts_for_training(intercepts)
                if intercept_init is None
                else intercept_init
            )
        if coef_init is not None:
            thetas[:, :-1] = as_initial(coef_init, "coef_init", thetas[:, :-1].shape)
        if intercept_init is not None:
            thetas[:, -1] = as_initial(intercept_init, "intercept_init", (len(thetas),))
        return thetas

    def _fit(self, X: Any, y: Any, coef_init: Any, intercept_init: Any, sample_weight: Any) -> Self:
        (finish,) = self._fit_together([self], X, y, sample_weight, coef_init, intercept_init)
        finish()
        return self

    def _fit_together(
        self,
        estimators: Sequence[Self],
        X: Any,
        y: Any,
        sample_weight: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
    ) -> list[Callable[[], None]]:
        """Train estimators that differ from this one only in numbers. Calling a result fits its own."""
        all_settings = [estimator._checked_settings() for estimator in estimators]
        settings = all_settings[0]
        if any(each["power_t"] < 0 for each in all_settings):
            message = (
                "Negative values for `power_t` are deprecated, as in scikit-learn. Use 0 or more."
            )
            warnings.warn(message, FutureWarning, stacklevel=4)
        problem = self._problem(X, y, sample_weight, may_be_weightless=settings["early_stopping"])
        starts = [Model(theta) for theta in self._initial(problem, coef_init, intercept_init)]
        recipes = [recipe_for(each, problem.table.is_sparse) for each in all_settings]
        may_give_up = settings["safeguard"] and problem.classes is None
        guarded = [
            r._replace(hopeless_loss=math.nan) if may_give_up and r.tol >= 0 else r for r in recipes
        ]
        seeds, held_out = self._seeds_and_held_out(problem, settings)
        with reporting(
            settings["verbose"], settings["progress"], settings["max_iter"] * len(starts)
        ) as watcher:
            runs = train_all(
                problem, guarded, starts, seeds, held_out, watcher, settings.get("n_jobs")
            )
        return [
            partial(estimator._finish_fit, problem, *rest)
            for estimator, *rest in zip(estimators, all_settings, recipes, runs, strict=True)
        ]

    def _finish_fit(
        self, problem: Problem, settings: dict[str, Any], recipe: Recipe, runs: list[Run]
    ) -> None:
        n_epochs = max(run.losses.size for run in runs)
        outcomes = [
            self._reviewed(problem, group, settings, recipe, runs[group], n_epochs)
            for group in problem.groups
        ]
        unfinished = [
            run.status == Status.out_of_epochs
            for o in outcomes
            if o.blew_up is None
            for run in o.runs
        ]
        if settings["tol"] is not None and any(unfinished):
            warnings.warn(_messages.OUT_OF_EPOCHS, ConvergenceWarning, stacklevel=4)
        fitted = self._fitted(problem, outcomes, 1.0 + n_epochs * problem.table.n_rows, REFITTED)
        self._commit(fitted, problem.table.n_columns, problem.names)

    def _reviewed(
        self,
        problem: Problem,
        group: slice,
        settings: dict[str, Any],
        recipe: Recipe,
        runs: list[Run],
        n_epochs: int,
    ) -> Outcome:
        rescue = None
        if settings["safeguard"]:
            defaults = _defaults(type(self))
            left_to_library = not settings["early_stopping"] and (
                any(run.status == Status.converged for run in runs)
                or all(settings[name] == defaults[name] for name in _STEP_AND_BUDGET)
            )
            rescue = guard(problem, group, recipe, runs, left_to_library)
        elif any(map(is_ruined, runs)):
            raise overflow_error(runs)
        if rescue is None:
            models = [run.model for run in runs]
            behind = float((n_epochs - max(run.losses.size for run in runs)) * problem.table.n_rows)
            return Outcome(
                np.array([model.published for model in models]), runs, remember(models, behind)
            )
        scaling = scaling_of(problem, group, recipe)
        memory = remember(
            [scaling.settled_at(scaling.from_raw(theta)) for theta in rescue.thetas],
            scaling=scaling,
        )
        return Outcome(rescue.thetas, runs, memory, rescue.blew_up)

    def _fitted(
        self, problem: Problem, outcomes: list[Outcome], t: float, remedy: str
    ) -> dict[str, Any]:
        """The attributes that follow from a call's outcomes, after warning of any rescue."""
        runs = [run for outcome in outcomes for run in outcome.runs]
        thetas = (
            outcomes[0].thetas
            if len(outcomes) == 1
            else np.concatenate([o.thetas for o in outcomes])
        )
        if not np.abs(thetas).max() < np.finfo(problem.table.dtype).max:
            raise overflow_error(runs)
        rescues = [outcome.blew_up for outcome in outcomes if outcome.blew_up is not None]
        if rescues:
            warnings.warn(
                explain(problem.table, problem.names, any(rescues), remedy),
                RescueWarning,
                stacklevel=5,
            )
        fitted = self._attributes(
            problem, thetas[:, :-1].astype(problem.table.dtype), thetas[:, -1].copy()
        )
        scores = [run.validation_scores for run in runs]
        return {
            **fitted,
            "t_": t,
            "n_iter_": max(run.losses.size for run in runs),
            "loss_curve_": _one_curve(problem, [run.losses for run in runs]),
            "validation_scores_": None if scores[0] is None else _one_curve(problem, scores),
            "rescued_": any("scaling" in outcome.memory for outcome in outcomes),
            "_memory": [outcome.memory for outcome in outcomes],
            "_own_arrays": (fitted["coef_"], fitted.get("intercept_")),
        }

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Self:
        settings = self._checked_settings()
        is_fitted = hasattr(self, "coef_")
        if is_fitted:
            self._check_names(X)
        elif settings["early_stopping"]:
            raise ValueError("early_stopping should be False with partial_fit")
        refuse_dask(X)
        settings.update(max_iter=1, tol=None)
        problem = self._problem(X, y, sample_weight, may_be_weightless=True, **options)
        table = problem.table
        if is_fitted:
            self._check_width(table.n_columns, self._weights()[0].shape[1])
        published = self._published(problem) if is_fitted else self._initial(problem)
        if table.examples.weights.size and not table.examples.weights.any():
            require_finite(table.examples.rows)
            return self

        recipe, t = recipe_for(settings, table.is_sparse), getattr(self, "t_", 1.0)
        memories = getattr(self, "_memory", None) or [remember([Model(published[0])])] * len(
            problem.groups
        )
        recalled = [
            recall(memory, published[group], t - 1.0, bool(settings["average"]))
            for memory, group in zip(memories, problem.groups, strict=True)
        ]
        seeds, held_out = self._seeds_and_held_out(problem, settings)
        if not all(scaling for _, scaling in recalled):
            starts = [model for models, _ in recalled for model in models]
            with reporting(settings["verbose"], False, 1) as watcher:
                (runs,) = train_all(
                    problem, [recipe], starts, seeds, held_out, watcher, settings.get("n_jobs")
                )
        outcomes = [
            scale_free_chunk(problem, group, recipe, models, scaling, seeds)
            if scaling
            else after_plain_chunk(
                problem, group, recipe, runs[group], memory, seeds, settings["safeguard"]
            )
            for group, memory, (models, scaling) in zip(
                problem.groups, memories, recalled, strict=True
            )
        ]
        fitted = self._fitted(problem, outcomes, t + table.n_rows, RESTARTED)
        self._reuse_own_arrays(fitted)
        names = getattr(self, "feature_names_in_", None) if is_fitted else problem.names
        self._commit(fitted, table.n_columns, names)
        if type(X) is np.ndarray and type(y) in (np.ndarray, list) and sample_weight is None:
            self._prepare_for_rows(problem, settings, recipe)
        return self

    def _reuse_own_arrays(self, fitted: dict[str, Any]) -> None:
        """Update `coef_` in place, as scikit-learn does, but never an array that came from outside."""
        old, new = self._own_arrays[0], fitted["coef_"]
        if old is not None and old is self.coef_ and old.dtype == new.dtype and old.flags.writeable:
            old[...] = new
            fitted["coef_"], fitted["_own_arrays"] = old, (old, fitted["_own_arrays"][1])

    def _prepare_for_rows(self, problem: Problem, settings: dict[str, Any], recipe: Recipe) -> None:
        table, memory = problem.table, self._memory[0]
        is_plain_row = table.n_rows == table.n_targets == 1 and "iterates" not in memory
        has_extras = (
            settings["verbose"]
            or settings.get("class_weight")
            or hasattr(self, "feature_names_in_")
        )
        if is_plain_row and not has_extras:
            self._row_learner = RowLearner(
                self.__dict__, tuple(_defaults(type(self))), recipe, memory
            )

    def sparsify(self) -> Self:
        """Store `coef_` as a SciPy sparse matrix, which saves memory if most weights are zero."""
        self.coef_ = sp.csr_matrix(self._weights()[0])
        self._row_learner, self._own_arrays = None, (None, None)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        coefs = self._weights()[0]
        if sp.issparse(self.coef_):
            self.coef_ = coefs
        return self


def _one_curve(problem: Problem, curves: list[Any]) -> Any:
    """One curve for each target; for classes their mean, a class that stopped keeping its last value."""
    if len(curves) == 1:
        return curves[0]
    if problem.classes is None:
        return curves
    longest = max(curve.size for curve in curves)
    return np.mean([curve[np.arange(longest).clip(max=curve.size - 1)] for curve in curves], axis=0)
