"""What each parameter accepts."""

import math
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from fastsgd.exceptions import InvalidParameterError

PenaltyName = Literal["l2", "l1", "elasticnet"]
BasicSchedule = Literal["constant", "optimal", "invscaling", "adaptive"]
Schedule = Literal[BasicSchedule, "pa1", "pa2", "auto"]
_SharedLoss = Literal[
    "squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"
]
RegressionLoss = Literal[_SharedLoss, "quantile", "poisson", "gamma", "tweedie"]
ClassLoss = Literal[
    "hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron", "softmax", _SharedLoss
]


class Accepted(NamedTuple):
    test: Callable[[Any], Any]
    description: str

    def __or__(self, other: "Accepted") -> "Accepted":
        text = f"{self.description}, or {other.description}"
        return Accepted(lambda value: self.test(value) or other.test(value), text)


def number(bounds: str, test: Callable[[Any], bool]) -> Accepted:
    kinds, text = (float, int, Real), f"a finite number {bounds}".strip()
    return Accepted(lambda v: isinstance(v, kinds) and math.isfinite(v) and test(v), text)


def integer(bounds: str, test: Callable[[Any], bool]) -> Accepted:
    return Accepted(lambda v: isinstance(v, (int, Integral)) and test(v), f"an int {bounds}")


def one_of(options: Collection[str]) -> Accepted:
    text = f"a str among {{{', '.join(map(repr, options))}}}"
    return Accepted(lambda value: isinstance(value, str) and value in options, text)


def instance(description: str, *kinds: type) -> Accepted:
    return Accepted(lambda value: isinstance(value, kinds), description)


NONE = instance("None", type(None))
BOOLEAN = instance("a bool", bool, np.bool_)
POSITIVE = number("above 0", lambda value: value > 0)
NON_NEGATIVE = number("of at least 0", lambda value: value >= 0)
COUNT = integer("of at least 1", lambda value: value >= 1)
SEED = integer("in [0, 2**32)", lambda value: 0 <= value < 2**32)

ACCEPTED: dict[str, Accepted] = {
    **dict.fromkeys(("epsilon", "eta0"), NON_NEGATIVE),
    **dict.fromkeys(("eta", "n_iters", "t0", "t1", "intercept_scaling"), POSITIVE),
    **dict.fromkeys(("max_iter", "n_iter_no_change"), COUNT),
    **dict.fromkeys(("early_stopping", "fit_intercept", "progress", "return_train_score"), BOOLEAN),
    **dict.fromkeys(("safeguard", "shuffle", "warm_start", "dual"), BOOLEAN),
    "alpha": NON_NEGATIVE | one_of(["auto"]),
    "average": COUNT | BOOLEAN,
    "class_weight": instance("a dict", dict) | one_of(["balanced"]) | NONE,
    "error_score": instance("a number", Real) | one_of(["raise"]),
    "init": one_of(["zeros", "normal"]),
    "l1_ratio": number("in [0, 1]", lambda value: 0 <= value <= 1) | NONE,
    "learning_rate": one_of(get_args(Schedule)),
    "n_jobs": integer("other than 0", lambda value: value != 0) | NONE,
    "nu": number("in (0, 1]", lambda value: 0 < value <= 1),
    "penalty": one_of(get_args(PenaltyName)) | NONE,
    "power_t": number("", lambda value: True),
    "quantile": number("in (0, 1)", lambda value: 0 < value < 1),
    "random_state": SEED
    | instance("a NumPy generator", np.random.RandomState, np.random.Generator)
    | NONE,
    "refit": BOOLEAN | instance("a metric's name", str) | Accepted(callable, "a callable"),
    "seed": SEED | NONE,
    "test_ratio": number("in [0, 1]", lambda value: 0 <= value <= 1),
    "tol": NON_NEGATIVE | NONE,
    "tweedie_power": number("of at least 1", lambda value: value >= 1),
    "validation_fraction": number("in (0, 1)", lambda value: 0 < value < 1),
    "verbose": integer("of at least 0", lambda value: value >= 0) | BOOLEAN,
}


def check_parameters(
    owner: str, values: Mapping[str, Any], accepted: Mapping[str, Accepted] = ACCEPTED
) -> None:
    """Values under other names are passed over."""
    for name, value in values.items():
        if name in accepted and not accepted[name].test(value):
            raise InvalidParameterError(
                f"The {name!r} parameter of {owner} must be {accepted[name].description}. "
                f"Got {value!r} instead."
            )
