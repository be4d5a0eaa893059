"""From the results of a call to an estimator's attributes, warnings and errors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastsgd import _messages
from fastsgd._data.features import LARGEST, column_label
from fastsgd._data.statistics import moments
from fastsgd._estimators.memory import Memory, remember
from fastsgd._estimators.problems import Problem
from fastsgd._safeguard.fits import Verdict
from fastsgd._simd.loads import Floats
from fastsgd._solvers.sgd import Run, all_below
from fastsgd._warnings import warn
from fastsgd.exceptions import RescueWarning

REFITTED = "The model was refitted to the optimum of the same objective."
LIGHTENED = (
    "The default penalty does not suit the units of this data, so the model was refitted to "
    "the optimum for alpha={alpha:.3g}"
)
RESTARTED = (
    "The weights were dropped, and the stream goes on with steps that ignore the columns' scale."
)


class Outcome(NamedTuple):
    """What a call of `fit` or `partial_fit` made of one group of models."""

    thetas: Floats
    runs: Sequence[Run]
    memory: Memory
    verdict: Verdict | None = None  # None unless this call changed the plain result


def plain_outcome(
    runs: Sequence[Run], steps_behind: float, zero_loss: Floats | None = None
) -> Outcome:
    models = [run.model for run in runs]
    thetas = (
        models[0].published[None] if len(models) == 1 else np.array([m.published for m in models])
    )
    return Outcome(thetas, runs, remember(models, steps_behind, zero_loss))


def overflow_error(runs: Sequence[Run]) -> ValueError:
    epoch = min((run.losses.size for run in runs), default=1)
    return ValueError(_messages.OVERFLOW.format(epoch=epoch))


def warn_of_rescue(problem: Problem, blew_up: bool, remedy: str) -> None:
    """The warning names a column that is far larger than the others."""
    happened = "stalled far from the optimum."
    if blew_up:
        happened = "was unstable: its steps were too large for these rows."
        _, _, mean, variance = moments(problem.table)
        sizes = np.hypot(mean, np.sqrt(variance))
        column = int(sizes.argmax())
        if sizes[column] > 10 and (sizes.size == 1 or sizes[column] > 3 * np.median(sizes)):
            label = column_label(
                problem.columns[column] if problem.width else column, problem.names
            )
            happened += f" Column {label} has values of about {sizes[column]:.3g}."
    warn(
        f"Plain gradient descent {happened} {remedy} safeguard=False keeps the plain result.",
        RescueWarning,
    )


def one_curve(problem: Problem, curves: list[Any]) -> Any:
    """A curve for each target; for classes their mean, in which one that stopped stays level."""
    if len(curves) == 1:
        return curves[0]
    if problem.classes is None:
        return curves
    longest = max(curve.size for curve in curves)
    return np.mean([curve[np.arange(longest).clip(max=curve.size - 1)] for curve in curves], axis=0)


def summarise(
    problem: Problem, outcomes: list[Outcome], remedy: str
) -> tuple[Floats, dict[str, Any]]:
    """All thetas, and the attributes that every SGD estimator has, after warning of any rescue."""
    runs = [run for outcome in outcomes for run in outcome.runs]
    thetas = (
        outcomes[0].thetas if len(outcomes) == 1 else np.concatenate([o.thetas for o in outcomes])
    )
    if not all_below(thetas, LARGEST[problem.table.dtype]):
        raise overflow_error(runs)
    if rescues := [each for each in outcomes if each.verdict and each.verdict.is_rescue]:
        if penalty := next(filter(None, (each.verdict.penalty for each in rescues)), None):
            remedy = LIGHTENED.format(alpha=1e-4 * penalty.factor)
            remedy += "." if penalty.variances is None else " on standardised columns."
        blew_up = any(run.overshot or run.is_ruined() for each in rescues for run in each.runs)
        warn_of_rescue(problem, blew_up or remedy == RESTARTED, remedy)
    scores = [run.validation_scores for run in runs]
    return thetas, {
        "n_iter_": max(run.losses.size for run in runs),
        "loss_curve_": one_curve(problem, [run.losses for run in runs]),
        "validation_scores_": None
        if any(s is None for s in scores)
        else one_curve(problem, scores),
        "rescued_": bool(rescues) or any("scaling" in outcome.memory for outcome in outcomes),
        "_memory": [outcome.memory for outcome in outcomes],
    }
