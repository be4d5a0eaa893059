"""The rule for a stream: it stays plain, or goes over to the scale-free learner.

Now and then a fresh scale-free learner runs beside the plain one, as its rival, and their recent
losses are compared. The plain loop itself reports what cannot wait: a far row, or a blow-up.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastsgd._data.dataset import Dataset
from fastsgd._data.features import as_rows
from fastsgd._data.sparse import as_table, occupied_columns
from fastsgd._kernels.losses import LOSSES, Loss
from fastsgd._kernels.models import RECENT, Models, Settings
from fastsgd._kernels.online.newton import LARGEST_SQUARES
from fastsgd._kernels.rows import Rows, SparseRows
from fastsgd._kernels.shuffle import permutation
from fastsgd._safeguard import thresholds as limits
from fastsgd._simd.types import Floats, Records
from fastsgd._solvers.online import Chunk, OnlineSums


def guarded(settings: Settings, choices: limits.Choices, has_classes: bool) -> Settings:
    """The plain settings, with the limits at which its loop withholds a call."""
    blown_up = limits.BLOWN_UP_CLASSES if has_classes else limits.BLOWN_UP
    return settings._replace(
        stable_step=2.0 * math.isfinite(LOSSES[settings.loss].curvature),
        unusual_row=limits.FAR_ROW,
        unusual_target=limits.FAR_TARGET,
        unusual_loss=blown_up * (1.0 if choices.has_default_steps else limits.CHOSEN_STEP_LEEWAY),
    )


def online_settings(settings: Settings, choices: limits.Choices) -> Settings:
    """Defaults presume data of unit size, so only what the caller chose carries over."""
    follows_schedule = not choices.has_default_steps and settings.average_from == math.inf
    l2 = settings.l2 * (not choices.has_default_alpha)
    return settings._replace(rate=settings.rate * follows_schedule, l2=l2)


class Rival(NamedTuple):
    models: Models  # of one group
    sums: OnlineSums


@dataclass
class Monitor:
    """What the rule remembers of a stream. It is stored with a model, and holds no rows."""

    rows_seen: float = 0.0
    next_look: float = 0.0
    alarm: float = math.inf  # a recent loss that starts an examination at once
    rows_examined: float = 0.0
    far_rows: int = 0
    rivals: dict[int, Rival] = field(default_factory=dict)  # by each group's first model

    def count(self, n_rows: int) -> bool:
        """Returns whether these examined rows call for a verdict."""
        before, self.rows_examined = self.rows_examined, self.rows_examined + n_rows
        is_due = self.rows_examined // limits.VERDICT_EVERY > before // limits.VERDICT_EVERY
        return is_due and self.rows_examined >= limits.FEWEST_EXAMINED

    def convicts(self, first: int, plain: Records, loss: Loss, has_classes: bool) -> bool:
        """Whether a group would end its examination short, even if it made no further error.
        One far row may be a bad cell, but more are something that plain steps cannot learn."""
        rival, left = self.rivals[first], max(limits.EXAMINED - self.rows_examined, 0)
        stats, shortfalls = rival.models.stats, []
        # A few errors, or their loss, prove nothing about a rare class.
        floor = limits.FEWEST_ERRORS * (1 - RECENT) * has_classes
        for measure in "loss", "errors":
            own = (plain[f"recent_{measure}"] / plain["recent_weight"]).mean()
            other = (stats[f"recent_{measure}"] / stats["recent_weight"]).mean()
            constant = (rival.sums.per_model[f"constant_{measure}"] / stats["recent_weight"]).mean()
            if has_classes and not rival.sums.is_dense:  # first steps on a word are always too long
                own = max(min(own, constant), own / limits.SPARSE_LEEWAY)
            scale = constant + floor  # zero for a constant target, which is not judged
            shortfalls.append((own - min(constant, other)) / scale if scale else 0.0)
        # Without probabilities inflated weights do no harm, unless the signal is lost among them.
        is_clear_cut = own <= (constant + floor) / 2 or not rival.sums.is_dense
        is_excused = has_classes and not loss.has_probabilities and is_clear_cut
        shortfall = min(shortfalls[0], shortfalls[1] / 2) if is_excused else shortfalls[0]
        return self.far_rows > 1 or shortfall * RECENT**left > limits.STREAM_SHORTFALL

    def end_examination(self, stats: Records, now: float) -> None:
        alarms = []
        for first, (models, sums) in self.rivals.items():
            plain = stats[first : first + len(models.coefs)]
            constant = sums.per_model["constant_loss"] / models.stats["recent_weight"]
            recent = plain["recent_loss"] / plain["recent_weight"]
            alarms += [*(2 * recent + limits.STREAM_SHORTFALL * constant)]
        self.alarm, self.rivals = np.mean(alarms).item() if alarms else math.inf, {}
        self.rows_examined, self.next_look = 0.0, now + min(2 * now, limits.LONGEST_WAIT)


def last_rows(chunk: Chunk, seed: int) -> Chunk:
    """Enough of those that plain SGD has visited last, on just the columns that they use."""
    (rows, targets, weights), n_rows = chunk, chunk[0].n_rows
    order = permutation(n_rows, seed)[-limits.EXAMINED :]
    rows = occupied_columns(as_rows(as_table(rows)[order]))[0]
    return rows, targets.reshape(n_rows, -1)[order].ravel(), weights[order[: weights.size]]


def shortened(
    rows: Rows, targets: Floats, weights: Floats, stats: Records, plain: list[int]
) -> Floats | None:
    """Weights under which the farthest row, if it is far, takes a step of ordinary size.
    `stats` are those of the `plain` targets."""
    if isinstance(rows, SparseRows):
        norms = as_table(rows).astype(float).power(2).sum(axis=1)
    else:
        norms = np.einsum("ij,ij->i", *[as_table(rows)] * 2, dtype=float)
    squares = targets.reshape(rows.n_rows, -1)[:, plain] ** 2 / stats["square_limit"]
    sizes = norms / stats["norm_limit"].min() * limits.FAR_ROW
    sizes = np.fmax(sizes, squares.max(1) * limits.FAR_TARGET)
    weights = weights.copy() if weights.size else np.ones(rows.n_rows)
    row = np.nan_to_num(sizes * weights).argmax()
    if not limits.HARMFUL_ROW < sizes[row] * weights[row] < math.inf:
        return None
    weights[row] = 1 / sizes[row]
    return weights


def require_moderate(data: Dataset) -> None:
    for values in data.examples.rows.values, data.examples.targets:
        if not np.einsum("i,i", values, values, dtype=float) < LARGEST_SQUARES:
            raise FloatingPointError
