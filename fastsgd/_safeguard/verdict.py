"""Whether a finished fit is left alone or replaced by the optimum."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastsgd import _passes
from fastsgd._inputs.features import column_label
from fastsgd._inputs.sparse import read_only
from fastsgd._inputs.targets import Floats
from fastsgd._safeguard.held_out import Retrain, optimum_generalises
from fastsgd._safeguard.objective import Regression, Task
from fastsgd._safeguard.screen import SOUND, is_sound
from fastsgd._safeguard.solver import optimum
from fastsgd._statistics import moments
from fastsgd._table import Summable, Table
from fastsgd._training import Run
from fastsgd.kernels.losses import Loss
from fastsgd.kernels.state import Recipe, Status

_HOPELESS = 1000.0
_ZERO_MODEL = np.zeros(1)


class Rescue(NamedTuple):
    thetas: Floats
    blew_up: bool


def unweighted_loss(table: Table, recipe: Recipe, theta: Floats = _ZERO_MODEL) -> float:
    """The mean loss of the rows that have any weight, as the per-sample loop reckons it."""
    weights, n_rows = table.examples.weights, table.n_rows
    if weights.size:
        table, n_rows = table.viewed(weights=read_only(weights > 0)), np.count_nonzero(weights)
    return float(
        table.total(_passes.loss_sums, recipe.loss, recipe.epsilon, theta)[_passes.LOSS] / n_rows
    )


def hopeless_loss(table: Table, recipe: Recipe) -> float:
    """The loss above which a regression under a stop rule is not worth finishing."""
    return _HOPELESS * unweighted_loss(table, recipe) or np.inf


def is_ruined(run: Run, largest: float = np.inf) -> bool:
    """`largest` is the first number that the published type cannot hold."""
    failed = run.status in (Status.overflowed, Status.abandoned)
    return failed or not np.abs(run.model.published).max() < largest


def needs_review(recipe: Recipe, runs: Sequence[Run], left_to_library: bool) -> bool:
    # Long steps are how these two losses are normally run, and cannot feed on themselves.
    can_run_away = recipe.loss not in (Loss.hinge, Loss.perceptron)
    return left_to_library or any(
        (run.overshot and can_run_away) or run.is_approximate or is_ruined(run) for run in runs
    )


def review(task: Task, runs: Sequence[Run], retrain: Retrain) -> Rescue | None:
    """The rescue that these runs need, if any. It raises FloatingPointError on overflowing data."""
    plain = np.array([run.model.published for run in runs])
    overshot = any(run.overshot for run in runs)
    if any(map(is_ruined, runs)):
        return Rescue(optimum(task), blew_up=True)
    # The running loss ignores weights, and says little of a model that one row can still upset.
    is_telling = not (runs[0].overshoots_still or task.objectives[0].table.examples.weights.size)
    if is_sound(task, plain, runs[0].losses[-1] if is_telling else None):
        return None
    best, plain_error = optimum(task), task.error(plain)
    if plain_error - task.error(best) <= SOUND or task.objectives[0].constant.value == 0:
        return None
    is_worthless = overshot and isinstance(task, Regression) and not plain_error <= 1.0
    if is_worthless or optimum_generalises(task, plain, retrain, needs_proof=not overshot):
        return Rescue(best, blew_up=overshot)
    return None


def explain(table: Summable, names: Any, blew_up: bool, remedy: str) -> str:
    """The warning's text. It names a column that is far larger than the others."""
    _, mean, variance = moments(table)
    sizes = np.hypot(mean, np.sqrt(variance))
    column, culprit = int(sizes.argmax()), ""
    if blew_up and sizes[column] > 10 and (sizes.size == 1 or sizes[column] > 3 * np.median(sizes)):
        culprit = f" Column {column_label(column, names)} has values of about {sizes[column]:.3g}."
    happened = (
        "was unstable: its steps were too large for these rows"
        if blew_up
        else "stalled far from the optimum"
    )
    return f"Plain gradient descent {happened}.{culprit} {remedy} safeguard=False keeps the plain result."


REFITTED = "The model was refitted by minimising the same objective with L-BFGS-B."
