"""Whether the optimum predicts unseen rows better than the plain fit, by cross-validation."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastsgd._data.targets import Floats
from fastsgd._safeguard.objective import Task
from fastsgd._safeguard.solver import optimum

Retrain = Callable[[NDArray[np.bool_]], Floats]
"""Repeats the plain run without the rows in a mask, and without the caller's random generator."""

_FOLDS = 5
_ROWS_PER_COLUMN_TO_TRUST = 40  # the optimum then overfits by less than any rescue gains
_DECISIVE_ERRORS = 4.0


def optimum_generalises(task: Task, plain: Floats, retrain: Retrain, needs_proof: bool) -> bool:
    """With `needs_proof` the gain has to exceed its standard error; without, a tie is enough."""
    table = task.objectives[0].table
    if table.n_rows >= _ROWS_PER_COLUMN_TO_TRUST * table.n_columns:
        return True
    if table.n_rows < _FOLDS:
        return not needs_proof
    folds = np.random.default_rng(0).permutation(table.n_rows) % _FOLDS
    plain_errors, fold_gains = task.row_errors(plain), []
    for fold in range(_FOLDS):
        held_out = folds == fold
        seen, unseen = task.subset(np.flatnonzero(~held_out)), task.subset(np.flatnonzero(held_out))
        # A repeat is luckier or unluckier than the run being judged, so it only says how much worse
        # that run would do on rows it had not seen. If the repeat blows up, it says nothing.
        repeat = retrain(held_out)
        training_error = seen.row_errors(repeat).mean()
        expected = plain_errors[held_out]
        if training_error <= 2 * plain_errors.mean():
            expected = unseen.row_errors(repeat) + (plain_errors.mean() - training_error)
        try:
            fold_gains.append(expected - unseen.row_errors(optimum(seen, rough=True)))
        except FloatingPointError:  # all the weight was in this fold
            return not needs_proof
        gains = np.concatenate(fold_gains)
        gain, standard_error = gains.mean(), gains.std() / math.sqrt(gains.size)
        if gains.size >= 100 and abs(gain) > _DECISIVE_ERRORS * standard_error:
            break
    return bool(gain > standard_error if needs_proof else gain >= 0)
