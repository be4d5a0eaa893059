"""From scikit-learn's parameters to the kernel's."""

import math
from typing import Any

from fastsgd._kernels.losses import CODES, LOSSES
from fastsgd._kernels.schedules import Rule
from fastsgd._kernels.state import Recipe

DEFAULT_EPSILON = 0.1
# By name, in the shape of scikit-learn's `loss_functions`: the loss, and its default epsilon.
REGRESSION_LOSSES = {
    loss.name: (loss, DEFAULT_EPSILON) for loss in LOSSES if not loss.needs_classes
}
CLASS_LOSSES = {loss.name: (loss, DEFAULT_EPSILON) for loss in LOSSES if loss.needs_classes}

_SLOPE_LIMIT = 1e12
_SPARSE_INTERCEPT_RATE = 0.01  # the intercept is updated far more often than a sparse weight
_PASSIVE_AGGRESSIVE = {"pa1": Rule.pa1.value, "pa2": Rule.pa2.value}


def check_combination(settings: dict[str, Any], margin_loss: str) -> None:
    schedule = settings["learning_rate"]
    if schedule == "optimal" and settings["alpha"] == 0:
        raise ValueError(
            "alpha must be above 0 with learning_rate='optimal', whose steps are 1 / (alpha t)."
        )
    if schedule in _PASSIVE_AGGRESSIVE and settings["loss"] != margin_loss:
        raise ValueError(f"Learning rate {schedule!r} only works with loss {margin_loss!r}.")
    if settings["penalty"] == "elasticnet" and settings["l1_ratio"] is None:
        raise ValueError("l1_ratio must be set when penalty is 'elasticnet'")


def _schedule(settings: dict[str, Any]) -> tuple[float, float, float]:
    """The rate, offset and power of rate / (steps + offset) ** power."""
    if settings["learning_rate"] == "optimal":
        alpha = float(settings["alpha"])
        return 1 / alpha, 1 / (alpha * math.sqrt(1 / math.sqrt(alpha))), 1.0
    return (
        settings["eta0"],
        1.0,
        settings["power_t"] if settings["learning_rate"] == "invscaling" else 0.0,
    )


def recipe_for(settings: dict[str, Any], is_sparse: bool) -> Recipe:
    penalty, tol, average = settings["penalty"], settings["tol"], settings["average"]
    alpha = 0.0 if penalty is None else float(settings["alpha"])
    l1_share = float(settings["l1_ratio"] if penalty == "elasticnet" else penalty == "l1")
    rule = _PASSIVE_AGGRESSIVE.get(settings["learning_rate"], Rule.plain.value)
    rate, offset, power = _schedule(settings)
    return Recipe(
        loss=CODES[settings["loss"]],
        epsilon=float(settings["epsilon"]),
        l1=alpha * l1_share,
        l2=alpha * (1 - l1_share),
        rule=rule,
        rate=float(rate),
        offset=offset,
        power=float(power),
        intercept_rate=(_SPARSE_INTERCEPT_RATE if is_sparse else 1.0)
        if settings["fit_intercept"]
        else 0.0,
        intercept_cost=float(settings.get("nu", 0.0)),
        slope_limit=_SLOPE_LIMIT,
        average_from=int(average) - 1 if average else math.inf,
        max_epochs=settings["max_iter"],
        tol=-math.inf if tol is None else tol,
        patience=math.inf if tol is None else settings["n_iter_no_change"],
        adaptive=settings["learning_rate"] == "adaptive",
    )
