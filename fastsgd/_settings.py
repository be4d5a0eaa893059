"""From an estimator's parameters to what the solvers are told."""

import math
from typing import NamedTuple

from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

from fastsgd._data.dataset import ClassWeight, Summable
from fastsgd._kernels.losses import CODES, LOSSES, Loss
from fastsgd._kernels.schedules import Rule
from fastsgd._kernels.shuffle import IN_ORDER
from fastsgd._kernels.state import Recipe
from fastsgd._seeds import RandomStateLike, SeedDraw, generator_for
from fastsgd._solvers.early_stopping import hold_out
from fastsgd._solvers.learner import NONE_HELD_OUT
from fastsgd._solvers.reporting import Reporter
from fastsgd._solvers.training import Plan
from fastsgd.exceptions import InvalidParameterError

DEFAULT_EPSILON = 0.1
# By name, in the shape of scikit-learn's `loss_functions`: the loss, and its default epsilon.
REGRESSION_LOSSES = {
    loss.name: (loss, DEFAULT_EPSILON) for loss in LOSSES if not loss.needs_classes
}
CLASS_LOSSES = {loss.name: (loss, DEFAULT_EPSILON) for loss in LOSSES if loss.needs_classes}

_SLOPE_LIMIT = 1e12
_SPARSE_INTERCEPT_RATE = 0.01  # the intercept is updated far more often than a sparse weight
_PASSIVE_AGGRESSIVE = {"pa1": Rule.pa1.value, "pa2": Rule.pa2.value}
_PLAIN = Rule.plain.value


class Settings(NamedTuple):
    """Checked parameters. The defaults are for estimators that lack one."""

    average: bool | int
    eta0: float
    fit_intercept: bool
    learning_rate: str
    max_iter: int
    power_t: float
    progress: bool
    random_state: RandomStateLike
    safeguard: bool
    shuffle: bool
    tol: float | None
    verbose: int
    warm_start: bool
    alpha: float = 0.0
    class_weight: ClassWeight = None
    early_stopping: bool = False
    epsilon: float = 0.0
    l1_ratio: float | None = None
    loss: str = "hinge"
    n_iter_no_change: int = 5
    n_jobs: int | None = None
    nu: float = 0.0
    penalty: str | None = "l2"
    quantile: float = 0.5
    tweedie_power: float = 1.5
    validation_fraction: float = 0.0


def loss_parameter(loss: Loss, settings: object) -> float:
    if loss.needs_classes:
        return 0.0
    return float(
        getattr(settings, loss.parameter) if isinstance(loss.parameter, str) else loss.parameter
    )


def check_combination(settings: Settings, has_classes: bool) -> None:
    schedule = settings.learning_rate
    if not settings.eta0 and schedule not in ("optimal", "auto"):
        raise InvalidParameterError(
            f"The 'eta0' parameter must be above 0 with learning_rate={schedule!r}. Got 0 instead."
        )
    if schedule == "optimal" and not (settings.alpha or settings.nu):
        raise ValueError(
            "alpha must be above 0 with learning_rate='optimal', whose steps are 1 / (alpha t)."
        )
    if schedule in _PASSIVE_AGGRESSIVE:
        (needed,) = (
            loss.name
            for loss in LOSSES
            if loss.suits_passive_aggressive and loss.needs_classes == has_classes
        )
        if settings.loss != needed:
            raise ValueError(f"Learning rate {schedule!r} only works with loss {needed!r}.")
    if settings.penalty == "elasticnet" and settings.l1_ratio is None:
        raise ValueError("l1_ratio must be set when penalty is 'elasticnet'")


def recipe_for(settings: Settings, is_sparse: bool) -> Recipe:
    penalty, tol, schedule = settings.penalty, settings.tol, settings.learning_rate
    loss, alpha = CODES[settings.loss], float(settings.nu or settings.alpha)
    rate = float(settings.eta0)
    offset = 1.0
    power = float(settings.power_t) * (schedule == "invscaling")
    if schedule == "optimal":
        rate, offset, power = 1 / alpha, 1 / (alpha * math.sqrt(1 / math.sqrt(alpha))), 1.0
    l1_share = float(settings.l1_ratio or 0.0 if penalty == "elasticnet" else penalty == "l1")
    alpha *= penalty is not None
    return Recipe(
        loss=loss,
        epsilon=loss_parameter(LOSSES[loss], settings),
        l1=alpha * l1_share,
        l2=alpha * (1 - l1_share),
        rule=_PASSIVE_AGGRESSIVE.get(schedule, _PLAIN),
        rate=rate,
        offset=offset,
        power=power,
        intercept_rate=(_SPARSE_INTERCEPT_RATE if is_sparse else 1.0)
        * bool(settings.fit_intercept),
        intercept_cost=float(settings.nu),
        slope_limit=_SLOPE_LIMIT,
        average_from=int(settings.average) - 1 if settings.average else math.inf,
        max_epochs=settings.max_iter,
        tol=-math.inf if tol is None else tol,
        patience=math.inf if tol is None else settings.n_iter_no_change,
        has_objective=tol is not None or settings.verbose > 0,
        adaptive=schedule == "adaptive",
    )


def plan_for(
    settings: Settings, data: Summable, draw_seeds: SeedDraw, reporter: Reporter | None
) -> Plan:
    """It makes the call's random draws."""
    held_out, source = NONE_HELD_OUT, settings.random_state

    def split() -> None:
        nonlocal held_out
        splitter = ShuffleSplit if data.classes is None else StratifiedShuffleSplit
        share = settings.validation_fraction
        held_out = hold_out(data, splitter(1, test_size=share, random_state=generator_for(source)))

    seeds = draw_seeds(source, data.n_models, split if settings.early_stopping else None, True)
    return Plan(
        seeds if settings.shuffle else [IN_ORDER] * len(seeds), held_out, reporter, settings.n_jobs
    )
