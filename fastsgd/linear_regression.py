"""The textbook LinearRegression."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from fastsgd._data.features import refuse_dask, require_finite
from fastsgd._data.table import Table
from fastsgd._estimators import problems
from fastsgd._estimators.guarding import guard
from fastsgd._estimators.linear_model import LinearRegressor
from fastsgd._estimators.outcomes import REFITTED, one_curve, warn_of_rescue
from fastsgd._estimators.parameters import check_parameters
from fastsgd._estimators.problems import Problem
from fastsgd._estimators.seeds import RandomStateLike, bit_generator_of, generator_for
from fastsgd._kernels.state import Recipe, Status
from fastsgd._safeguard.fits import Choices
from fastsgd._simd.loads import Floats
from fastsgd._solvers.descent import Descent
from fastsgd._solvers.least_squares import least_squares
from fastsgd._solvers.reporting import progress_bar, reporting
from fastsgd._solvers.sgd import Model, Run, shared_passes, train
from fastsgd._solvers.shuffles import fresh_shuffle
from fastsgd._warnings import ignoring_overflow

_ETA, _STEPS = 0.01, 1e4
_EPOCHS, _T0, _T1 = 5, 5, 50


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
    """

    def fit(self, X: Any, y: Any) -> Self:
        """The same as `fit_normal`."""
        return self.fit_normal(X, y)

    @ignoring_overflow
    def fit_normal(self, X_train: Any, y_train: Any) -> Self:
        """Least squares, by a QR factorisation. Dependent columns are allowed."""
        refuse_dask(X_train)
        problem = problems.regression(X_train, y_train)
        return self._publish(problem, least_squares(problem.table), {"rescued_": False})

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
        settings = {
            "eta": eta,
            "n_iters": n_iters,
            "epsilon": epsilon,
            "safeguard": safeguard,
            "progress": progress,
        }
        check_parameters("fit_gd", settings)
        problem = problems.regression(X_train, y_train)
        descent_on = partial(
            Descent, eta=float(eta), n_steps=math.ceil(n_iters), epsilon=float(epsilon)
        )

        with progress_bar(progress, math.ceil(n_iters) * len(problem.parts), "step") as bar:
            descent = descent_on(problem.table)
            runs = [descent.run(part, bar.update if progress else None) for part in problem.parts]
        if isinstance(problem.table, Table) and any(
            run.status == Status.overflowed for run in runs
        ):
            require_finite(problem.table.examples.rows)
        return self._finish(problem, runs, Recipe(), safeguard, (eta, n_iters) == (_ETA, _STEPS))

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
        init: str = "zeros",
        random_state: RandomStateLike = None,
        safeguard: bool = True,
        progress: bool = False,
    ) -> Self:
        """Stochastic gradient descent: `n_iters` shuffled epochs, with the rate t0 / (t + t1).

        `init` is "zeros" or "normal". With `random_state=None` it makes the textbook's draws
        from NumPy's global generator.
        """
        settings = {
            "n_iters": n_iters,
            "t0": t0,
            "t1": t1,
            "init": init,
            "random_state": random_state,
        }
        check_parameters("fit_sgd", {**settings, "safeguard": safeguard, "progress": progress})
        refuse_dask(X_train)
        problem = problems.regression(X_train, y_train)
        table, generator, n_epochs = problem.table, generator_for(random_state), math.ceil(n_iters)
        # The textbook's loss is the squared error, which is twice the kernel's.
        recipe = Recipe(
            rate=2.0 * t0, offset=t1, power=1.0, max_epochs=n_epochs, survives_overflow=True
        )
        start = np.zeros(table.n_columns + 1)
        if init == "normal":
            start = np.roll(generator.randn(start.size), -1)

        runs: list[Run] = []
        bits, passes = (
            bit_generator_of(generator),
            shared_passes(len(problem.parts), table.n_columns),
        )
        first_state = bits.state if len(passes) > 1 else None
        with reporting(0, progress, n_epochs * len(passes)) as watcher:
            for group in passes:
                if first_state:  # every target sees the same orders
                    bits.state = first_state
                with bits.lock:
                    shuffle, examples = (
                        fresh_shuffle(table.n_rows, bits),
                        problem.parts[group.start].examples,
                    )
                    runs += train(
                        examples,
                        [recipe] * len(group),
                        [Model(start)] * len(group),
                        shuffle,
                        watcher=watcher,
                    )
        return self._finish(
            problem, runs, recipe, safeguard, (n_iters, t0, t1) == (_EPOCHS, _T0, _T1)
        )

    def _finish(
        self,
        problem: Problem,
        runs: Sequence[Run],
        recipe: Recipe,
        safeguard: bool,
        has_default_steps: bool,
    ) -> Self:
        thetas, rescues = np.array([run.model.theta for run in runs]), []
        for group, run in zip(problem.groups, runs, strict=True):
            if safeguard and (
                rescue := guard(problem, group, recipe, [run], Choices(has_default_steps))
            ):
                thetas[group] = rescue.thetas
                rescues.append(run.overshot or run.is_ruined())
        if rescues:
            warn_of_rescue(problem, any(rescues), REFITTED)
        curves = [2 * run.losses for run in runs]  # the kernels' loss is half the squared error
        fitted = {
            "rescued_": bool(rescues),
            "loss_curve_": one_curve(problem, curves),
            "n_iter_": max(curve.size for curve in curves),
        }
        return self._publish(problem, thetas, fitted)

    def _publish(self, problem: Problem, thetas: Floats, fitted: dict[str, Any]) -> Self:
        if len(thetas) == 1:
            fitted.update(coef_=thetas[0, :-1].copy(), intercept_=thetas[0, -1])
        else:
            fitted.update(coef_=thetas[:, :-1].copy(), intercept_=thetas[:, -1].copy())
        self._commit(fitted, problem.table.n_columns, problem.names)
        return self
