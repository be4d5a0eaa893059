"""What the caller is told of a rescue, or of data beyond rescue."""

from collections.abc import Sequence

import numpy as np

from fastsgd import _messages
from fastsgd._data.dataset import Summable
from fastsgd._data.features import column_label
from fastsgd._safeguard.penalty import Penalty
from fastsgd._safeguard.thresholds import DEFAULT_ALPHA
from fastsgd._solvers.training import Run
from fastsgd._warnings import warn
from fastsgd.exceptions import RescueWarning

REFITTED = "The model was refitted to the optimum of the same objective."
_REPENALISED = "The default penalty does not suit the units of this data"
OFFSET = "The offset was moved, so that a share of nu of the rows lies outside."
SWITCHED = (
    "Its steps were dropped, and the stream goes on with ones that ignore the columns' scale."
)
LEFT_OUT = (
    "Row {row} of this chunk has a value far beyond all before it, and would have thrown the "
    "weights away. It was left out, as any more such rows will be while they are rare."
)


def repenalised(penalty: Penalty) -> str:
    columns = " on standardised columns" * penalty.is_standardised
    return (
        f"{_REPENALISED}, so the model was refitted to "
        f"the optimum for alpha={DEFAULT_ALPHA * penalty.factor:.3g}{columns}."
    )


def overflow_error(runs: Sequence[Run] = ()) -> ValueError:
    epoch = min((run.losses.size for run in runs), default=1)
    return ValueError(_messages.OVERFLOW.format(epoch=epoch))


def warn_of_rescue(data: Summable, blew_up: bool, remedy: str, has_auto: bool = True) -> None:
    """The warning names a column that is far larger than the others."""
    happened = "stalled far from the optimum."
    if blew_up:
        happened = "was unstable: its steps were too large for these rows."
        sizes = np.hypot(data.moments.mean, np.sqrt(data.moments.variance))
        column = int(sizes.argmax())
        if sizes[column] > 10 and (sizes.size == 1 or sizes[column] > 3 * np.median(sizes)):
            label = column_label(data.columns[column] if data.columns.size else column, data.names)
            happened += f" Column {label} has values of about {sizes[column]:.3g}."
    message = f"Plain gradient descent {happened} {remedy} safeguard=False keeps the plain result"
    message += ', and learning_rate="auto" skips the plain run.' if has_auto else "."
    if remedy.startswith(_REPENALISED) and not blew_up:
        message = f"{remedy} safeguard=False keeps the default penalty."
    warn(message, RescueWarning)
