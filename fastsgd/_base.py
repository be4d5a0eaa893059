"""`fit` of the SGD estimators: parameters in, attributes out."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.exceptions import ConvergenceWarning

from fastsgd._data.dataset import Dataset, Summable
from fastsgd._data.features import require_finite
from fastsgd._data.reading import read
from fastsgd._data.sparse import ALL_COLUMNS, densified
from fastsgd._data.targets import as_initial, require_finite_values
from fastsgd._kernels.losses import CODES, LOSSES
from fastsgd._kernels.models import Models, Status
from fastsgd._model import LinearModel, one_curve, proved_gap
from fastsgd._parameters import Accepted, check_parameters
from fastsgd._safeguard import notices
from fastsgd._safeguard.fits import guard, hopeless_loss
from fastsgd._safeguard.thresholds import Choices
from fastsgd._seeds import SeedDraw
from fastsgd._settings import UNUSED, Parameters, check_combination, plan_for, settings_for
from fastsgd._simd.types import AnyFloats, Floats
from fastsgd._solvers.models import Plan, Result, Run, copied, new_models
from fastsgd._solvers.online import OnlineSums
from fastsgd._solvers.optimum import TOLERANCE
from fastsgd._solvers.path import solve
from fastsgd._solvers.reporting import reporting
from fastsgd._solvers.sgd import train
from fastsgd._stream import StreamState
from fastsgd._warnings import ignoring_overflow, warn


def _defaults_of(estimator_class: Any) -> Parameters:
    """Those of the nearest of our classes, whatever a subclass has added."""
    ours = next(base for base in estimator_class.__mro__ if "_accepted" in vars(base))
    return {field.name: field.default for field in fields(ours)}


defaults_of: Callable[[type], Parameters] = cache(_defaults_of)


class SGDEstimator(LinearModel):
    """Attributes
    ----------
    coef_ : ndarray
        The weights, with a line for each class or target if there are several.
    intercept_ : ndarray
        What is added to each model's score. A one-class model has `offset_`, which is taken off.
    alpha_ : float or ndarray
        What `alpha="auto"` or the safeguard chose, for standardised data; for each target or label.
    n_iter_, t_ : int, float
        The epochs of the last call, and one more than the rows visited so far.
    loss_curve_, validation_scores_ : ndarray
        The mean training loss of each epoch, and under early stopping the validation score.
    progressive_loss_ : float
        After `partial_fit`, the mean loss of recent rows, each taken before it was learnt.
    rescued_ : bool
        Whether the model comes from the safeguard.
    dual_gap_ : float, ndarray or None
        After "auto" or a rescue, the objective is proved to be this near its optimum.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of columns, and a frame's names for them.
    """

    _accepted: ClassVar[dict[str, Accepted]]
    _draw_seeds: ClassVar[SeedDraw]
    _has_classes: ClassVar = False
    _intercept_name: ClassVar = "intercept_"
    _first_intercept: ClassVar = 0.0
    _not_pickled = "_stream", "_own_coef"

    @ignoring_overflow
    def _fit(self, X: Any, y: Any, coef_init: Any, intercept_init: Any, sample_weight: Any) -> Self:
        p = self._checked_parameters()
        data = self._read(p, X, y, sample_weight)
        if not isinstance(data, Dataset):  # blocks cannot take turns at a step
            if p["early_stopping"]:
                raise ValueError("early_stopping is not available on Dask arrays.")
            p["learning_rate"], p["tol"] = "auto", p["tol"] or TOLERANCE
        data, start = self._start(p, data, coef_init, intercept_init)
        (result,) = self._train([p], data, start)
        self._guard(p, result)
        return self._publish(p, result)

    def _checked_parameters(self) -> Parameters:
        defaults = defaults_of(type(self))
        changed = {k: v for k, v in vars(self).items() if v is not defaults.get(k, v)}
        check_parameters(type(self).__name__, changed, self._accepted)
        p = self._completed(UNUSED | defaults | changed)
        check_combination(p, self._has_classes)
        return p

    def _completed(self, p: Parameters) -> Parameters:
        """Where scikit-learn has no run to reproduce, the default schedule means "auto"."""
        is_new = not LOSSES[CODES[p["loss"]]].is_in_sklearn
        if p["alpha"] == "auto" or (is_new and self._choices(p).has_default_steps):
            p["learning_rate"] = "auto"
        return p

    def _choices(self, p: Parameters, counts_budget: bool = False) -> Choices:
        defaults, schedule = defaults_of(type(self)), p["learning_rate"]
        names = ["eta0", "power_t"] * (schedule != "optimal") + ["max_iter"] * counts_budget
        is_default = all([p[name] == defaults[name] for name in ("learning_rate", *names)])
        has_default_alpha = p["alpha"] == defaults.get("alpha") and p["penalty"] is not None
        has_auto = "learning_rate" in vars(self)
        return Choices(is_default or schedule == "auto", has_default_alpha, has_auto)

    def _read(self, p: Parameters, X: Any, y: Any, sample_weight: Any) -> Summable:
        may_be_weightless = p["early_stopping"] and p["learning_rate"] != "auto"
        data = read(X, y, sample_weight, self._has_classes, may_be_weightless)
        return data if data.classes is None else data.set_classes(data.classes, p["class_weight"])

    def _start(
        self, p: Parameters, data: Summable, coef_init: Any = None, intercept_init: Any = None
    ) -> tuple[Summable, Models]:
        """The first models, and the data without the columns that neither they nor a row use."""
        is_warm = p["warm_start"] and hasattr(self, "coef_")
        coefs, intercepts = self._current(data, is_warm)
        if coef_init is not None:
            coefs = as_initial(coef_init, "coef_init", coefs.shape).astype(data.dtype)
        if intercept_init is not None:
            intercepts = as_initial(intercept_init, "intercept_init", intercepts.shape).copy()
        if data.is_sparse:
            is_cold = coef_init is None and not is_warm
            # Sparse rows read all of a column's weights together.
            if is_cold and p["learning_rate"] == "auto":
                coefs = coefs.reshape(coefs.shape[::-1]).T
            data = data.occupied(ALL_COLUMNS if is_cold else np.flatnonzero(coefs.any(axis=0)))
        return data, new_models(coefs.copy() if is_warm else coefs, intercepts)

    def _current(self, data: Summable, is_warm: bool) -> tuple[AnyFloats, Floats]:
        """The fitted weights and intercepts if warm, and otherwise those that SGD starts from."""
        intercepts = np.zeros(data.n_models) + self._first_intercept
        if not is_warm:
            return np.zeros((intercepts.size, data.n_columns), data.dtype), intercepts
        coefs, coef = self._weights()[0], self.coef_
        self._check_width(data.n_columns, coefs.shape[1])
        if (count := coefs.shape[0]) != data.n_models:
            raise ValueError(f"coef_ holds {count} model(s), but this y needs {data.n_models}.")
        intercepts[:] = np.ravel(self._intercepts())
        is_own = coef is vars(self).get("_own_coef", self)
        if is_own and coef.dtype == data.dtype and coef.flags.carray:
            # A view would be left dangling if the caller resized the array.
            return coef if coef.ndim == 2 else coefs, intercepts
        coefs = require_finite_values(np.array(densified(coefs), data.dtype, order="C"), "coef_")
        return coefs, require_finite_values(intercepts, "intercept_")

    def _train(
        self,
        every: Sequence[Parameters],
        data: Summable,
        start: Models,
        before: list[list[Run]] | None = None,
    ) -> list[Result]:
        """A result for each of some parameters that differ only in numbers, and so share passes.
        "auto" takes one at a time, and can start from the latest runs `before`."""
        p, is_auto = every[0], every[0]["learning_rate"] == "auto"
        if min([each["power_t"] for each in every]) < 0:
            warn("Negative values for `power_t` are deprecated. Use 0 or more.", FutureWarning)
        grid, size = [settings_for(each, data.is_sparse) for each in every], data.n_models
        data.require_domain(LOSSES[grid[0].loss], grid[0].parameter)
        models = new_models(*start[:2], any([each["average"] for each in every]), len(grid))
        with reporting(p["verbose"], p["progress"], p["max_iter"] * size) as reporter:
            plan = Plan(reporter=reporter, n_jobs=p["n_jobs"], chooses_alpha=p["alpha"] == "auto")
            plan = plan._replace(before=before)
            if not is_auto:
                plan = plan_for(p, data, type(self)._draw_seeds, reporter)
                if self._may_abandon(p) and max([settings.tol for settings in grid]) >= 0:
                    plan = plan._replace(hopeless=[hopeless_loss(data.part(r)) for r in data.roles])
            try:
                runs = (solve if is_auto else train)(data, grid, models, plan)
            except FloatingPointError:
                if isinstance(data, Dataset):
                    require_finite(data.examples.rows)
                raise notices.overflow_error() from None
        if len(grid) == 1:
            return [Result(data, grid[0], models, runs, plan)]
        parts = [slice(at, at + size) for at in range(0, len(runs), size)]
        pairs = zip(grid, parts, strict=True)
        return [Result(data, s, copied(models, part), runs[part], plan) for s, part in pairs]

    def _may_abandon(self, p: Parameters) -> bool:
        """Without probabilities, a classifier's huge loss may only mean inflated weights."""
        return p["safeguard"] and (not self._has_classes or hasattr(self, "predict_proba"))

    def _guard(self, p: Parameters, result: Result) -> None:
        if p["safeguard"]:
            guard(result, self._choices(p, counts_budget=True))

    def _publish(self, p: Parameters, result: Result) -> Self:
        data, settings, models, runs, _ = result
        kept = [run for run in runs if not run.is_rescued]
        if any([run.is_ruined and not run.certificate for run in kept]):
            raise notices.overflow_error(runs)
        is_excused = len(kept) < len(runs) and self._choices(p, True).has_default_steps
        statuses = [run.status for run in (kept if is_excused else runs)]
        if settings.tol >= 0 and Status.out_of_epochs in statuses:
            warn(
                "Maximum number of iteration reached before convergence: the loss was still "
                "falling. Raise max_iter or tol.",
                ConvergenceWarning,
            )
        stats, n_epochs = models.stats, max([run.losses.size for run in runs])
        stats["recent_loss"] = stats["recent_errors"] = stats["recent_weight"] = 0.0
        if data.n_targets > 1:
            stats["steps_behind"] = (n_epochs - stats["epochs"]) * data.n_rows
        state = StreamState(stats, models.averaging if p["average"] else None)
        is_auto = p["learning_rate"] == "auto"
        for first in range(data.n_targets):
            if runs[first].certificate and (is_auto or runs[first].is_rescued):
                seen = data.n_rows, data.row_entries, data.moments, data.columns
                sums = state.online[first] = OnlineSums.after(*seen, p["fit_intercept"])
                sums.is_asked_for = is_auto
        scores = [run.validation_scores for run in runs if run.validation_scores is not None]
        coef = self._as_coef(models.coefs)
        fitted = {
            "coef_": coef,
            self._intercept_name: self._published(models),
            "n_iter_": n_epochs,
            "t_": 1.0 + n_epochs * data.n_rows,
            "loss_curve_": one_curve(data, [run.losses for run in runs]),
            "validation_scores_": one_curve(data, scores) if scores else None,
            "rescued_": len(kept) < len(runs),
            "dual_gap_": proved_gap(data, runs),
            "_state": state,
            "_own_coef": coef,
        }
        if any(alphas := [run.alpha for run in runs]) or p["alpha"] == "auto":
            fitted["alpha_"] = np.array(alphas, float) if data.n_targets > 1 else alphas[0]
        if data.classes is not None:
            fitted["multilabel_"] = data.n_targets > 1
            fitted["classes_"] = np.arange(data.n_targets) if data.n_targets > 1 else data.classes
        return self._commit(fitted, models.coefs.shape[1], data.names)

    def _as_coef(self, coefs: AnyFloats) -> AnyFloats:
        return coefs if self._has_classes or len(coefs) > 1 else coefs[0]

    def _intercepts(self) -> Any:
        """Those that SGD works on, from the public attribute."""
        return self.intercept_

    def _published(self, models: Models) -> AnyFloats:
        """That attribute, from the models."""
        return models.intercepts.copy()

    def sparsify(self) -> Self:
        """Store `coef_` as a SciPy sparse matrix, which saves memory if most weights are zero."""
        wants_array = get_config().get("sparse_interface") == "sparray"
        self.coef_ = (sp.csr_array if wants_array else sp.csr_matrix)(self._weights()[0])
        for name in self._not_pickled:
            self.__dict__.pop(name, None)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        if sp.issparse(coefs := self._weights()[0]):
            self.coef_ = self._as_coef(densified(coefs))
        return self
