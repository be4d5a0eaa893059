"""The textbook LinearRegression."""

import math
from typing import Any, Literal, Self, cast

import numpy as np

from fastsgd._data.dataset import Dataset, Summable
from fastsgd._data.features import refuse_dask, require_finite
from fastsgd._data.reading import read
from fastsgd._docs import documented
from fastsgd._kernels.models import Models, Settings
from fastsgd._model import LinearRegressor, one_curve, proved_gap
from fastsgd._parameters import check_parameters
from fastsgd._safeguard.fits import guard
from fastsgd._safeguard.thresholds import Choices
from fastsgd._seeds import RandomStateLike, bit_generator_for, generator_for
from fastsgd._simd.types import Floats
from fastsgd._solvers.gradient_descent import Descent
from fastsgd._solvers.least_squares import least_squares
from fastsgd._solvers.models import Plan, Result, new_models
from fastsgd._solvers.reporting import progress_bar, reporting
from fastsgd._solvers.sgd import train
from fastsgd._warnings import ignoring_overflow

_ETA, _STEPS = 0.01, 1e4
_EPOCHS, _T0, _T1 = 5, 5, 50


@documented
class LinearRegression(LinearRegressor):
    """Linear regression by least squares, batch gradient descent or stochastic gradient descent.

    Attributes
    ----------
    coef_, intercept_
        A vector and a float; for a 2-D y, a line and a number for each target.
    loss_curve_, n_iter_
        After a gradient fit: the mean squared error of each step or epoch, and their number.
    rescued_
        Whether the model comes from the safeguard.
    dual_gap_
        After a rescue, the mean squared error is proved to be this near the least; else None.
    """

    @property
    def _theta(self) -> Floats | None:
        """The tutorials' vector: the intercept, then the weights. None before a fit."""
        if not hasattr(self, "coef_"):
            return None
        return np.concatenate([np.expand_dims(self.intercept_, -1), self.coef_], axis=-1)

    def fit(self, X: Any, y: Any) -> Self:
        """The same as `fit_normal`."""
        return self.fit_normal(X, y)

    @ignoring_overflow
    def fit_normal(self, X_train: Any, y_train: Any) -> Self:
        """Least squares, by a QR factorisation. Dependent columns are allowed."""
        refuse_dask(X_train)
        data = cast(Dataset, read(X_train, y_train, None))
        models = _as_models(least_squares(data))
        return self._publish(data, models, {"rescued_": False, "dual_gap_": None})

    @ignoring_overflow
    def fit_gd(
        self,
        X_train: Any,
        y_train: Any,
        eta: float = _ETA,
        n_iters: float = _STEPS,
        epsilon: float = 1e-8,
        *,
        safeguard: bool = True,
        progress: bool = False,
    ) -> Self:
        """Batch gradient descent from zero, in steps of eta · 2/m · Aᵀ(Aθ - y) with A = [1, X].

        It stops after `n_iters` steps, or once the mean squared error changes by under `epsilon`.
        """
        check_parameters("fit_gd", locals())
        data, n_steps = read(X_train, y_train, None), math.ceil(n_iters)
        with progress_bar(progress, n_steps * data.n_models, "step") as bar:
            descent = Descent(data, float(eta), n_steps, float(epsilon))
            results = [descent.run(data.part(role), bar.update) for role in data.roles]
            thetas, runs = zip(*results, strict=True)
        if isinstance(data, Dataset) and any(run.is_ruined for run in runs):
            require_finite(data.examples.rows)
        choices = Choices((eta, n_iters) == (_ETA, _STEPS)) if safeguard else None
        models = _as_models(np.array(thetas))
        return self._finish(Result(data, Settings(), models, [*runs]), choices)

    fit_bgd = fit_gd

    @ignoring_overflow
    def fit_sgd(
        self,
        X_train: Any,
        y_train: Any,
        n_iters: float = _EPOCHS,
        t0: float = _T0,
        t1: float = _T1,
        *,
        init: Literal["zeros", "normal"] = "zeros",
        random_state: RandomStateLike = None,
        safeguard: bool = True,
        progress: bool = False,
    ) -> Self:
        """Stochastic gradient descent: `n_iters` shuffled epochs, with the rate t0 / (t + t1).

        `init` is "zeros" or "normal". With `random_state=None` it makes the textbook's draws
        from NumPy's global generator.
        """
        check_parameters("fit_sgd", locals())
        refuse_dask(X_train)
        data, n_epochs = read(X_train, y_train, None), math.ceil(n_iters)
        # The textbook's loss is the squared error, which is twice the kernel's.
        settings = Settings(
            rate=2.0 * t0, t0=t1, power=1.0, max_epochs=n_epochs, survives_overflow=True
        )
        models = new_models(np.zeros((data.n_models, data.n_columns)), np.zeros(data.n_models))
        generator = None if random_state is None else generator_for(random_state)
        if init == "normal":
            start = generator_for(generator).randn(data.n_columns + 1)
            models.intercepts[:], models.coefs[:] = start[0], start[1:]
        with reporting(0, progress, n_epochs * data.n_models) as reporter:
            plan = Plan(reporter=reporter, generator=bit_generator_for(generator))
            runs = train(data, [settings], models, plan)
        choices = Choices((n_iters, t0, t1) == (_EPOCHS, _T0, _T1)) if safeguard else None
        return self._finish(Result(data, settings, models, runs), choices)

    def _finish(self, result: Result, choices: Choices | None) -> Self:
        data, _, models, runs, _ = result
        curves = [2 * run.losses for run in runs]  # the kernels' loss is half the squared error
        if choices:
            guard(result, choices)
        gap = proved_gap(data, runs)
        fitted = {
            "rescued_": any([run.is_rescued for run in runs]),
            "dual_gap_": None if gap is None else 2 * gap,
            "loss_curve_": one_curve(data, curves),
            "n_iter_": max(map(len, curves)),
        }
        return self._publish(data, models, fitted)

    def _publish(self, data: Summable, models: Models, fitted: dict[str, Any]) -> Self:
        lines = 0 if data.n_models == 1 else slice(None)
        fitted.update(coef_=models.coefs[lines], intercept_=models.intercepts[lines])
        return self._commit(fitted, data.n_columns, data.names)


def _as_models(thetas: Floats) -> Models:
    return new_models(thetas[:, :-1].copy(), thetas[:, -1].copy())
