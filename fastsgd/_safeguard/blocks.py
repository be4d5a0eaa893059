"""The verdict on a fit whose rows are out of reach, from sums alone."""

from collections.abc import Sequence

import numpy as np

from fastsgd._safeguard.objective import Task
from fastsgd._safeguard.screen import SOUND, newton_gains_below
from fastsgd._safeguard.solver import optimum
from fastsgd._safeguard.verdict import Rescue
from fastsgd._solvers.sgd import Model, Run

_CLOSE_ENOUGH = 0.002
_ROWS_PER_COLUMN = 2000  # for the curvature, which only has to be roughly right


def review_on_blocks(task: Task, runs: Sequence[Run]) -> Rescue | None:
    """The rescue that finite runs need, if any. Approximate runs are also polished, in place."""
    plain = np.array([run.model.published for run in runs])
    tolerance = _CLOSE_ENOUGH if runs[0].is_approximate else SOUND
    every = task.objectives[0].table.n_rows // (_ROWS_PER_COLUMN * plain.shape[1]) + 1
    if newton_gains_below(_CLOSE_ENOUGH, task, plain, every):
        return None
    best = optimum(task)
    shortfall = task.error(plain) - task.error(best)
    if not shortfall <= SOUND:
        return Rescue(best, blew_up=runs[0].overshot or not shortfall < 1.0)
    if shortfall > tolerance:
        for run, theta in zip(runs, best, strict=True):
            run.model = Model(theta, run.model.steps)
    return None
