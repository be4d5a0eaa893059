"""What solvers are given and give back. A `theta` is weights, then an intercept."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd._data.dataset import Summable
from fastsgd._data.sparse import Columns
from fastsgd._kernels.examples import Role
from fastsgd._kernels.models import STATS, Models, Settings, Status
from fastsgd._simd.types import AnyFloats, Floats
from fastsgd._solvers.certificate import Certificate
from fastsgd._solvers.reporting import Reporter

NONE_HELD_OUT = np.empty(0, np.bool_)
_FAILED = Status.overflowed.value, Status.abandoned.value


class Plan(NamedTuple):
    """What all settings of one call have in common."""

    seeds: Sequence[int] = ()  # for each role
    held_out: NDArray[np.bool_] = NONE_HELD_OUT
    reporter: Reporter | None = None
    n_jobs: int | None = None
    steps: float = 0.0  # already taken
    generator: np.random.BitGenerator | None = None  # draws each epoch's order, in place of seeds
    hopeless: Sequence[float] = ()  # for each role, a loss at which a stop rule may give up
    chooses_alpha: bool = False
    before: Sequence[Sequence["Run"]] | None = None  # on a search's path, the latest optima

    def member(self, settings: Settings, role: Role, first_model: int = 0) -> tuple[Settings, Role]:
        if self.hopeless and settings.tol >= 0:
            settings = settings._replace(hopeless_loss=self.hopeless[role.model])
        return settings, role._replace(model=first_model + role.model) if first_model else role


class Run(NamedTuple):
    """How one model's training went."""

    status: int
    losses: Floats  # the mean loss of each epoch
    overshot: bool = False
    step_sum: float = math.inf  # of all step sizes
    validation_scores: Floats | None = None
    is_rescued: bool = False
    certificate: Certificate | None = None  # if the model is an optimum
    alpha: float | None = None  # if the library chose it

    @property
    def is_ruined(self) -> bool:
        return self.status in _FAILED


class Result(NamedTuple):
    """A finished fit. The safeguard changes its models and runs in place."""

    data: Summable
    settings: Settings
    models: Models
    runs: list[Run]
    plan: Plan = Plan()


def new_models(
    coefs: AnyFloats, intercepts: Floats, averages: bool = False, copies: int = 1
) -> Models:
    """Models that have yet to take a step. They own these arrays from now on."""
    if copies > 1:
        coefs, intercepts = np.tile(coefs, (copies, 1)), np.tile(intercepts, copies)
    models = Models(coefs, intercepts, np.zeros(len(coefs), STATS), None)
    return with_averaging(models) if averages else models


def with_averaging(models: Models) -> Models:
    """Ready for averaging, from the published weights."""
    coefs = models.coefs
    averaging = np.zeros((len(coefs), 2, coefs.shape[1] + 1))
    for own, coef, intercept in zip(averaging, coefs, models.intercepts, strict=True):
        used = np.flatnonzero(coef)  # zeros that are never written take no memory
        own[:, used], own[:, -1] = coef[used], intercept
    return models._replace(averaging=averaging)


def copied(models: Models, lines: slice = slice(None)) -> Models:
    averaging = None if models.averaging is None else models.averaging[lines].copy()
    coefs, intercepts, stats, _ = models
    return Models(coefs[lines].copy("K"), intercepts[lines].copy(), stats[lines].copy(), averaging)


def assign(models: Models, model: int, columns: Columns, theta: Floats) -> slice:
    """A matrix fills several lines, which are returned. Outside `columns`, if there are any, the
    weights have to be zero already."""
    theta, where = np.atleast_2d(theta), columns if columns.size else slice(theta.shape[-1] - 1)
    own = slice(model, model + len(theta))
    models.coefs[own, where], models.intercepts[own] = theta[:, :-1], theta[:, -1]
    if models.averaging is not None:
        models.averaging[own, :, where] = theta[:, None, :-1]
        models.averaging[own, :, -1] = theta[:, -1:]
    return own


def thetas_of(models: Models, roles: Sequence[Role], columns: Columns) -> Floats:
    """Those of some consecutive roles."""
    own = slice(roles[0].model, roles[-1].model + 1)
    coefs = models.coefs[own, columns] if columns.size else models.coefs[own]
    return np.concatenate((coefs, models.intercepts[own, None]), axis=1)


def resumed(models: Models, averages: bool) -> Models:
    """For going on. Weights that are no longer the mean have been assigned, and start a new one."""
    coefs, intercepts, stats, averaging = models
    if not averages:
        return models._replace(averaging=None)
    if averaging is None or averaging.shape != (len(coefs), 2, coefs.shape[1] + 1):
        stats["averaged"] = 0.0
        return with_averaging(models)
    for model, (coef, mean) in enumerate(zip(coefs, averaging[:, 1], strict=True)):
        allowed = 1e-6 * (abs(mean[-1]) + (len(coefs) == 1) * 1e-9)
        is_near = abs(intercepts[model] - mean[-1]) <= allowed
        if not (is_near and np.array_equal(coef, mean[:-1].astype(coef.dtype, copy=False))):
            averaging[model, :, :-1], averaging[model, :, -1] = coef, intercepts[model]
            stats["averaged"][model] = 0.0
    return models


def with_more_classes(
    models: Models, places: Columns, n_classes: int, intercept: float, is_joint: bool
) -> Models:
    """The earlier classes go to `places`, and the others start with `intercept` alone. If their
    scores count only against each other, they start so far from the earlier ones' mean."""
    coefs, intercepts, stats, averaging = models
    signs = np.array([-1.0, 1.0] if len(coefs) == 1 else [1.0])  # two classes had one model
    signs /= signs.size**is_joint
    dtype = coefs.dtype if coefs.dtype == np.float32 else float
    zeros = np.zeros((n_classes, coefs.shape[1]), dtype)
    more = new_models(zeros, np.full(n_classes, intercept), averaging is not None)
    if is_joint and len(coefs) > 1:
        more.coefs[:], more.intercepts[:] = coefs.mean(axis=0), intercept + intercepts.mean()
    more.coefs[places], more.intercepts[places] = signs[:, None] * coefs, signs * intercepts
    more.stats[places] = stats
    if averaging is not None and more.averaging is not None:
        more.averaging[places] = signs[:, None, None] * averaging
    return more
