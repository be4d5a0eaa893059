"""`fit` and `partial_fit` of the three SGD estimators: parameters in, attributes out."""

import inspect
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from fastsgd._data.features import refuse_dask, require_finite
from fastsgd._data.targets import as_initial
from fastsgd._estimators.fitting import Plan, train_all
from fastsgd._estimators.guarding import conclude_fit
from fastsgd._estimators.linear_model import LinearModel
from fastsgd._estimators.narrowing import Narrowed
from fastsgd._estimators.one_row import RowLearner
from fastsgd._estimators.outcomes import REFITTED, RESTARTED, Outcome, summarise
from fastsgd._estimators.parameters import Accepted, check_parameters
from fastsgd._estimators.problems import Problem
from fastsgd._estimators.recipes import check_combination, recipe_for
from fastsgd._estimators.seeds import generator_for
from fastsgd._estimators.streaming import learn_chunk
from fastsgd._kernels.state import Recipe
from fastsgd._safeguard.fits import Choices
from fastsgd._simd.loads import Floats
from fastsgd._solvers.early_stopping import hold_out
from fastsgd._solvers.sgd import Model, Run
from fastsgd._solvers.shuffles import NONE_HELD_OUT
from fastsgd._warnings import ignoring_overflow, warn

_STEP_AND_BUDGET = "learning_rate", "eta0", "power_t", "max_iter"


@cache
def _defaults(estimator_class: type) -> dict[str, Any]:
    """The parameters of the nearest of our own classes, whatever a subclass has added."""
    ours = next(base for base in estimator_class.__mro__ if "_accepted" in vars(base))
    return {name: each.default for name, each in inspect.signature(ours).parameters.items()}


def _as_thetas(coefs: NDArray[Any], intercepts: Floats) -> Floats:
    return np.concatenate((coefs, intercepts[:, None]), axis=1, dtype=np.float64)


class SGDEstimator(LinearModel, metaclass=ABCMeta):
    _accepted: ClassVar[dict[str, Accepted]]
    _margin_loss: ClassVar[str]  # the one that pa1 and pa2 need
    _initial_intercept: ClassVar[float] = 0.0

    _not_pickled = "_row_learner", "_own_coef"
    _row_learner: RowLearner | None = None
    _own_coef: Any = None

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

    def sparsify(self) -> Self:
        """Store `coef_` as a SciPy sparse matrix, which saves memory if most weights are zero."""
        self.coef_ = sp.csr_matrix(self._weights()[0])
        self._row_learner = self._own_coef = None
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        coefs = self._weights()[0]
        if sp.issparse(self.coef_):
            self.coef_ = coefs
        return self

    def _fit(self, X: Any, y: Any, coef_init: Any, intercept_init: Any, sample_weight: Any) -> Self:
        (finish,) = self._fit_together([self], X, y, sample_weight, coef_init, intercept_init)
        finish()
        return self

    @ignoring_overflow
    def _fit_together(
        self, estimators: Sequence[Self], X: Any, y: Any, sample_weight: Any, *initial: Any
    ) -> list[Callable[[], None]]:
        """Train estimators that differ from this one in numbers only. Each result fits its own."""
        settings = [estimator._checked_settings() for estimator in estimators]
        if any(each["power_t"] < 0 for each in settings):
            warn("Negative values for `power_t` are deprecated. Use 0 or more.", FutureWarning)
        problem = self._problem(X, y, sample_weight, settings[0]["early_stopping"])
        problem, starts = self._start(problem, *initial)
        recipes = [recipe_for(each, problem.table.is_sparse) for each in settings]
        plan = self._plan(problem, settings[0])
        runs = train_all(problem, recipes, starts, plan)
        return [
            partial(estimator._finish_fit, problem, each, recipe, own, plan)
            for estimator, each, recipe, own in zip(
                estimators, settings, recipes, runs, strict=True
            )
        ]

    @ignoring_overflow
    def _finish_fit(
        self,
        problem: Problem,
        settings: dict[str, Any],
        recipe: Recipe,
        runs: list[Run],
        plan: Plan,
    ) -> None:
        defaults = _defaults(type(self))
        has_default_steps = all(settings[name] == defaults[name] for name in _STEP_AND_BUDGET)
        choices = Choices(has_default_steps, settings["alpha"] == defaults.get("alpha"))
        outcomes = conclude_fit(problem, recipe, runs, plan.safeguard and choices, plan.held_out)
        self._commit(
            self._fitted(problem, outcomes, 1.0, REFITTED),
            problem.width or problem.table.n_columns,
            problem.names,
        )

    @ignoring_overflow
    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Self:
        settings = {**self._checked_settings(), "max_iter": 1, "tol": None, "progress": False}
        refuse_dask(X)
        if is_fitted := hasattr(self, "coef_"):
            self._check_names(X)
        elif settings["early_stopping"]:
            raise ValueError("early_stopping should be False with partial_fit")
        problem = self._problem(X, y, sample_weight, True, **options)
        table = problem.table
        coefs, intercepts = self._current(problem, is_warm=True)
        if table.examples.weights.size and not table.examples.weights.any():
            require_finite(table.examples.rows)
            return self

        recipe, t = recipe_for(settings, table.is_sparse), getattr(self, "t_", 1.0)
        plan, memories = self._plan(problem, settings), getattr(self, "_memory", [])
        learn = partial(learn_chunk, recipe=recipe, plan=plan, memories=memories, steps=t - 1)
        # coef_ is updated in place, as in scikit-learn, unless the array came from outside.
        own = self._own_coef
        in_place = (
            is_fitted and own is self.coef_ and own.dtype == table.dtype and own.flags.writeable
        )
        narrow = None
        if in_place and not plan.verbose and Narrowed.suits(problem, recipe, memories):
            narrow = Narrowed.of(problem)
            outcomes = learn(narrow.problem, narrow.thetas(coefs, intercepts))
        if narrow is None or any(outcome.verdict for outcome in outcomes):
            narrow, outcomes = None, learn(problem, _as_thetas(coefs, intercepts))
        fitted = self._fitted(problem, outcomes, t, RESTARTED)
        if in_place:
            (narrow.write if narrow else np.copyto)(own, fitted["coef_"])
            fitted["coef_"] = fitted["_own_coef"] = own
        names = getattr(self, "feature_names_in_", None) if is_fitted else problem.names
        self._commit(fitted, table.n_columns, names)
        if sample_weight is None and RowLearner.suits(self.__dict__, X, y):
            self._row_learner = RowLearner(self.__dict__, tuple(_defaults(type(self))), recipe)
        return self

    def _checked_settings(self) -> dict[str, Any]:
        defaults = _defaults(type(self))
        settings = {name: getattr(self, name) for name in defaults}
        changed = {name: value for name, value in settings.items() if value is not defaults[name]}
        check_parameters(type(self).__name__, changed, self._accepted)
        settings.update(self._fixed_settings())
        check_combination(settings, self._margin_loss)
        return settings

    def _plan(self, problem: Problem, settings: dict[str, Any]) -> Plan:
        seeds, held_out = self._draw(problem)
        return Plan(
            seeds if settings["shuffle"] else [None] * len(seeds),
            held_out,
            settings["safeguard"],
            settings["verbose"],
            settings["progress"],
            settings.get("n_jobs"),
        )

    def _held_out(self, problem: Problem, splitter: Any) -> NDArray[np.bool_]:
        if not self.early_stopping:
            return NONE_HELD_OUT
        source = self.random_state
        source = generator_for(source) if isinstance(source, np.random.Generator) else source
        return hold_out(
            problem.table, splitter(1, test_size=self.validation_fraction, random_state=source)
        )

    def _current(self, problem: Problem, is_warm: bool) -> tuple[NDArray[Any], Floats]:
        """The weights and intercept of each part: those fitted if warm, and otherwise zeros."""
        shape = len(problem.parts), problem.table.n_columns
        if not (is_warm and hasattr(self, "coef_")):
            return np.zeros(shape), np.zeros(shape[0]) + self._initial_intercept
        coefs, biases = self._weights()
        self._check_width(shape[1], coefs.shape[1])
        if len(coefs) != shape[0]:
            raise ValueError(f"coef_ holds {len(coefs)} model(s), but this y needs {shape[0]}.")
        return coefs, np.add(biases, self._initial_intercept, dtype=np.float64)

    def _start(
        self, problem: Problem, coef_init: Any = None, intercept_init: Any = None
    ) -> tuple[Problem, list[Model]]:
        coefs, intercepts = self._current(problem, self.warm_start)
        if coef_init is not None:
            coefs = as_initial(coef_init, "coef_init", coefs.shape)
        if intercept_init is not None:
            intercepts = as_initial(intercept_init, "intercept_init", intercepts.shape)
        is_cold = coef_init is None and not (self.warm_start and hasattr(self, "coef_"))
        problem = problem.occupied(None if is_cold else coefs)
        if problem.width:
            coefs = (
                np.zeros((len(coefs), problem.columns.size))
                if is_cold
                else coefs[:, problem.columns]
            )
        return problem, [Model(theta) for theta in _as_thetas(coefs, intercepts)]

    def _fitted(
        self, problem: Problem, outcomes: list[Outcome], t: float, remedy: str
    ) -> dict[str, Any]:
        thetas, fitted = summarise(problem, outcomes, remedy)
        coefs, intercepts = thetas[:, :-1].astype(problem.table.dtype), thetas[:, -1].copy()
        fitted.update(self._attributes(problem, problem.widened(coefs), intercepts))
        for memory in fitted["_memory"] if problem.width else ():
            for name in {"iterates", "histories"} & set(memory):
                memory[name] = problem.widened(memory[name], 1)
            if scaling := memory.get("scaling"):
                scaling.update({n: problem.widened(scaling[n]) for n in ("mean", "variance")})
                scaling.update(covariance=None)
        fitted.update(t_=t + fitted["n_iter_"] * problem.table.n_rows, _own_coef=fitted["coef_"])
        return fitted
