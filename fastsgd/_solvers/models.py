"""The weights that solvers start from and write to. A `theta` is weights, then an intercept."""

from collections.abc import Sequence

import numpy as np

from fastsgd._data.sparse import Columns
from fastsgd._kernels.state import STANDING, Models
from fastsgd._simd.loads import AnyFloats, Floats


def new_models(coefs: AnyFloats, intercepts: Floats, averages: bool = False) -> Models:
    """Models that have yet to take a step. They own these arrays from now on."""
    models = Models(coefs, intercepts, np.zeros(len(coefs), STANDING), None)
    return with_hidden(models) if averages else models


def with_hidden(models: Models) -> Models:
    """Ready for averaging, from the published weights."""
    coefs = models.coefs
    hidden = np.zeros((len(coefs), 2, coefs.shape[1] + 1))
    for own, coef, intercept in zip(hidden, coefs, models.intercepts, strict=True):
        used = np.flatnonzero(coef)  # zeros that are never written take no memory
        own[:, used], own[:, -1] = coef[used], intercept
    return models._replace(hidden=hidden)


def copied(models: Models, lines: slice = slice(None)) -> Models:
    hidden = None if models.hidden is None else models.hidden[lines].copy()
    coefs, intercepts, standings, _ = models
    return Models(coefs[lines].copy(), intercepts[lines].copy(), standings[lines].copy(), hidden)


def can_hold(models: Models, thetas: Floats) -> bool:
    """False for NaN, and for what would overflow the weights' type."""
    return bool(np.abs(thetas).max() < np.finfo(models.coefs.dtype).max)


def assign(models: Models, model: int, columns: Columns, theta: Floats) -> None:
    """Outside `columns`, if there are any, the weights have to be zero already."""
    where = columns if columns.size else slice(theta.size - 1)
    models.coefs[model, where], models.intercepts[model] = theta[:-1], theta[-1]
    if models.hidden is not None:
        models.hidden[model][:, where], models.hidden[model, :, -1] = theta[:-1], theta[-1]


class Thetas(Sequence[Floats]):
    """Some of the published models. Each is copied out only when it is asked for."""

    def __init__(self, models: Models, numbers: Sequence[int], columns: Columns) -> None:
        self._models, self._numbers, self._columns = models, numbers, columns

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> Floats:  # type: ignore[override]
        model = self._numbers[index]
        coef = self._models.coefs[model]
        theta = np.empty((self._columns.size or coef.size) + 1)
        theta[:-1] = coef[self._columns] if self._columns.size else coef
        theta[-1] = self._models.intercepts[model]
        return theta


def resumed(models: Models, averages: bool) -> Models:
    """For going on. Weights that are no longer the mean have been assigned, and start a new one."""
    coefs, intercepts, standings, hidden = models
    if not averages:
        return models._replace(hidden=None)
    if hidden is None or hidden.shape != (len(coefs), 2, coefs.shape[1] + 1):
        standings["averaged"] = 0.0
        return with_hidden(models)
    for model, (coef, mean) in enumerate(zip(coefs, hidden[:, 1], strict=True)):
        is_near = abs(intercepts[model] - mean[-1]) <= 1e-6 * (
            abs(mean[-1]) + (len(coefs) == 1) * 1e-9
        )
        if not (is_near and np.array_equal(coef, mean[:-1].astype(coef.dtype, copy=False))):
            hidden[model, :, :-1], hidden[model, :, -1] = coef, intercepts[model]
            standings["averaged"][model] = 0.0
    return models


def with_more_classes(models: Models, places: Columns, n_classes: int, intercept: float) -> Models:
    """The earlier classes go to `places`, and the others start with `intercept` alone."""
    coefs, intercepts, standings, hidden = models
    signs = np.array([-1.0, 1.0] if len(coefs) == 1 else [1.0])  # two classes had one model
    dtype = coefs.dtype if coefs.dtype == np.float32 else float
    more = new_models(
        np.zeros((n_classes, coefs.shape[1]), dtype),
        np.full(n_classes, intercept),
        hidden is not None,
    )
    more.coefs[places], more.intercepts[places] = signs[:, None] * coefs, signs * intercepts
    more.standings[places] = standings
    if hidden is not None and more.hidden is not None:
        more.hidden[places] = signs[:, None, None] * hidden
    return more
