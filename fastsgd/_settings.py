"""From an estimator's parameters to what the solvers are told."""

import math
from typing import Any

from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

from fastsgd._data.dataset import Summable
from fastsgd._kernels.losses import CODES, LOSSES, Loss
from fastsgd._kernels.models import Settings
from fastsgd._kernels.sgd.schedules import Rule
from fastsgd._kernels.shuffle import IN_ORDER
from fastsgd._seeds import SeedDraw, generator_for
from fastsgd._solvers.early_stopping import hold_out
from fastsgd._solvers.models import NONE_HELD_OUT, Plan
from fastsgd._solvers.reporting import Reporter
from fastsgd.exceptions import InvalidParameterError

Parameters = dict[str, Any]
"""An estimator's, checked, and with `UNUSED` for those that it lacks."""

UNUSED = {"class_weight": None, "early_stopping": False, "n_jobs": None}
DEFAULT_EPSILON = 0.1
# By name, in the shape of scikit-learn's `loss_functions`: the loss, and its default epsilon.
LOSS_FUNCTIONS = {loss.name: (loss, DEFAULT_EPSILON) for loss in LOSSES}

_SLOPE_LIMIT = 1e12
_SPARSE_INTERCEPT_RATE = 0.01  # the intercept is updated far more often than a sparse weight
_RULES = {rule.name: rule.value for rule in Rule}


def loss_parameter(loss: Loss, p: Parameters) -> float:
    if loss.needs_classes:
        return 0.0
    return float(p[loss.parameter] if isinstance(loss.parameter, str) else loss.parameter)


def check_combination(p: Parameters, has_classes: bool) -> None:
    schedule = p["learning_rate"]
    if not p["eta0"] and schedule not in ("optimal", "auto"):
        raise InvalidParameterError(
            f"The 'eta0' parameter must be above 0 with learning_rate={schedule!r}. Got 0 instead."
        )
    if schedule == "optimal" and not p["alpha"]:
        raise ValueError(
            "alpha must be above 0 with learning_rate='optimal', whose steps are 1 / (alpha t)."
        )
    if p["loss"] == "softmax" and schedule != "auto":
        raise ValueError('loss="softmax" takes no plain steps. Leave learning_rate as it is.')
    needed = "hinge" if has_classes else "epsilon_insensitive"
    if schedule in _RULES and p["loss"] != needed:
        raise ValueError(f"Learning rate {schedule!r} only works with loss {needed!r}.")
    if p["penalty"] == "elasticnet" and p["l1_ratio"] is None:
        raise ValueError("l1_ratio must be set when penalty is 'elasticnet'")


def settings_for(p: Parameters, is_sparse: bool) -> Settings:
    penalty, tol, schedule = p["penalty"], p["tol"], p["learning_rate"]
    loss, alpha = CODES[p["loss"]], 1.0 if p["alpha"] == "auto" else float(p["alpha"])
    rate, t0, power = float(p["eta0"]), 1.0, float(p["power_t"]) * (schedule == "invscaling")
    if schedule == "optimal":  # Bottou's: 1 / (alpha (t + t0)), from a first rate of alpha^(-1/4)
        rate, t0, power = 1 / alpha, 1 / (alpha * math.sqrt(1 / math.sqrt(alpha))), 1.0
    l1_share = float(p["l1_ratio"] if penalty == "elasticnet" else penalty == "l1")
    alpha *= penalty is not None
    return Settings(
        loss=loss,
        parameter=loss_parameter(LOSSES[loss], p),
        l1=alpha * l1_share,
        l2=alpha * (1 - l1_share),
        rule=_RULES.get(schedule, _RULES["plain"]),
        rate=rate,
        t0=t0,
        power=power,
        intercept_rate=(_SPARSE_INTERCEPT_RATE if is_sparse else 1.0) * bool(p["fit_intercept"]),
        intercept_cost=p.get("intercept_cost", 0.0),
        slope_limit=_SLOPE_LIMIT,
        average_from=int(p["average"]) - 1 if p["average"] else math.inf,
        max_epochs=p["max_iter"],
        tol=-math.inf if tol is None else tol,
        patience=math.inf if tol is None else p["n_iter_no_change"],
        has_objective=tol is not None or p["verbose"] > 0,
        adaptive=schedule == "adaptive",
    )


def plan_for(
    p: Parameters, data: Summable, draw_seeds: SeedDraw, reporter: Reporter | None
) -> Plan:
    """It makes the call's random draws."""
    held_out, source = NONE_HELD_OUT, p["random_state"]

    def split() -> None:
        nonlocal held_out
        is_stratified = data.classes is not None and data.n_targets == 1
        splitter = StratifiedShuffleSplit if is_stratified else ShuffleSplit
        share = p["validation_fraction"]
        held_out = hold_out(data, splitter(1, test_size=share, random_state=generator_for(source)))

    seeds = draw_seeds(source, len(data.groups[0]), split if p["early_stopping"] else None)
    return Plan(seeds if p["shuffle"] else [IN_ORDER] * len(seeds), held_out, reporter, p["n_jobs"])
