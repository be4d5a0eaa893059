"""What the caller is told of a rescue, or of data beyond rescue."""

from collections.abc import Sequence

import numpy as np

from fastsgd._data.dataset import Summable
from fastsgd._solvers.models import Run
from fastsgd._warnings import warn
from fastsgd.exceptions import RescueWarning

REFITTED = "The model was refitted to an optimum"
REPENALISED = 'The model was refitted with alpha="auto", whose choice is in alpha_'
OFFSET = "The offset was moved, so that a share of nu of the rows lies outside"
SWITCHED = "The stream goes on with steps that ignore the columns' scale"


def overflow_error(runs: Sequence[Run] = ()) -> ValueError:
    epoch = min((run.losses.size for run in runs), default=1)
    return ValueError(
        f"Floating-point under-/overflow occurred at epoch #{epoch}: the values of X or y are too "
        "large for these steps. Scale them first."
    )


def warn_of_rescue(data: Summable, blew_up: bool, remedy: str, has_auto: bool = True) -> None:
    """One line says what was done and what to pass. The other says why, and names a column that
    is far larger than the rest."""
    cause = "Plain gradient descent stalled far from the optimum"
    if blew_up:
        cause = "Plain gradient descent was unstable on these rows"
        sizes = np.hypot(data.moments.mean, np.sqrt(data.moments.variance))
        column = int(sizes.argmax())
        if sizes[column] > 10 and (sizes.size == 1 or sizes[column] > 3 * np.median(sizes)):
            number = int(data.columns[column]) if data.columns.size else column
            label = number if data.names is None else data.names[number]
            cause += f": column {label!r} has values of about {sizes[column]:.3g}"
    elif remedy == REPENALISED:
        cause = "The default penalty does not suit the units or the size of this data"
    warn(f"{remedy}. {advice(has_auto)}\n{cause}.", RescueWarning)


def advice(has_auto: bool) -> str:
    shortcut = 'learning_rate="auto" to go straight there, or ' * has_auto
    return f"Pass {shortcut}safeguard=False for the plain result."
