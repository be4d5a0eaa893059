"""The rule for a stream: it stays plain, or goes over to the scale-free learner.

Now and then a window of rows is collected, on which a fresh scale-free learner shows what could be
had. The plain loop itself reports what cannot wait: a bad cell, or a blow-up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fastsgd._data import sums
from fastsgd._data.chunks import Chunk, Piece, as_piece, joined
from fastsgd._data.dataset import Dataset
from fastsgd._data.sparse import as_scipy
from fastsgd._kernels.losses import LOSSES
from fastsgd._kernels.online_newton import LARGEST_VALUE
from fastsgd._kernels.rows import SparseRows
from fastsgd._kernels.state import Models, Oddity, Recipe, Role
from fastsgd._safeguard import thresholds as limits
from fastsgd._safeguard.thresholds import Choices
from fastsgd._safeguard.visible import ignores_size, visible, visible_scores, visible_sums
from fastsgd._simd.loads import Floats, Records
from fastsgd._solvers.models import Thetas, new_models
from fastsgd._solvers.optimum import Problem
from fastsgd._solvers.scale_free import ScaleFreeLearner, Scales


def guarded(recipe: Recipe, choices: Choices, has_classes: bool) -> Recipe:
    """The plain recipe, with the limits at which its loop withholds a call."""
    blown_up = limits.BLOWN_UP_CLASSES if has_classes else limits.BLOWN_UP
    return recipe._replace(
        stable_step=2.0 * math.isfinite(LOSSES[recipe.loss].curvature),
        unusual_row=limits.BAD_ROW,
        unusual_target=limits.BAD_TARGET,
        unusual_loss=blown_up
        if choices.has_default_steps
        else blown_up * limits.CHOSEN_STEP_LEEWAY,
    )


def scale_free_recipe(recipe: Recipe, choices: Choices) -> Recipe:
    """Defaults presume data of unit size, so only what the caller chose carries over."""
    follows_schedule = not choices.has_default_steps and recipe.average_from == math.inf
    return recipe._replace(
        rate=recipe.rate * follows_schedule, l2=recipe.l2 * (not choices.has_default_alpha)
    )


@dataclass
class Watch:
    """What the rule remembers of a stream. It is stored with a model."""

    rows_seen: float = 0.0
    next_window: float = 0.0
    alarm: float = math.inf  # a recent loss that opens a window at once
    rows_left_out: float = 0.0
    window: list[Piece] = field(default_factory=list)
    window_rows: int = 0
    window_width: int = 0
    last_look: float = 0.0
    # For each group that is in doubt, its latest shortfall and the row by which it has to be sound.
    doubts: dict[int, tuple[float, float]] = field(default_factory=dict)

    def collect(self, chunk: Chunk, n_targets: int) -> Chunk | None:
        """Add a chunk that has been learnt. Returns the window once it is full."""
        rows = chunk[0]
        if self.window_rows + rows.n_rows < limits.WINDOW_ROWS:
            self.window.append(as_piece(*chunk))
            self.window_rows += rows.n_rows
            self.window_width, self.next_window = rows.n_columns, 0.0
            return None
        window = self.with_window(chunk, n_targets)
        self.forget_window()
        return window

    def forget_window(self) -> None:
        self.window, self.window_rows = [], 0

    def was_sound(self, first_model: int) -> bool:
        return self.last_look > 0 and first_model not in self.doubts

    def with_window(self, chunk: Chunk, n_targets: int) -> Chunk:
        if not self.window or chunk[0].n_rows > limits.MOST_WINDOW_ROWS:
            return chunk
        return joined([*self.window, as_piece(*chunk)], chunk[0].n_columns, n_targets)

    def failures(
        self,
        window: Dataset,
        n_new: int,
        groups: Sequence[list[Role]],
        recipe: Recipe,
        models: Models,
    ) -> list[list[Role]]:
        """The groups that stay short of the scale-free learner. It also plans the next window."""
        now = self.rows_seen + n_new
        failed, alarms, gap = [], [], now - self.last_look
        for roles in groups:
            shortfall, at_zero, alarm = _shortfalls(window, roles, recipe, models)
            alarms.append(alarm)
            doubt = self.doubts.pop(roles[0].model, None)
            if shortfall <= limits.STREAM_SHORTFALL:
                continue
            before, deadline = doubt or (math.inf, max(2 * now, limits.GRACE_ROWS))
            if not self.last_look:
                before, deadline = at_zero, limits.GRACE_ROWS
            # It is excused while, falling as it does, it would be sound by its deadline.
            fall = shortfall / max(before, shortfall)
            self.doubts[roles[0].model] = shortfall, deadline
            if not shortfall * fall ** max((deadline - now) / gap, 0) <= limits.STREAM_SHORTFALL:
                failed.append(roles)
        is_hasty = self.doubts or now < limits.GRACE_ROWS / 2
        self.next_window = 0.0 if is_hasty else now + min(now, limits.LONGEST_WAIT)
        self.alarm, self.last_look = sum(alarms) / len(alarms), now
        return failed

    def bad_rows(self, chunk: Chunk, standings: Records) -> NDArray[np.intp]:
        """The few rows, if there are such, that made a call unusual."""
        rows, targets, _ = chunk
        if isinstance(rows, SparseRows):
            norms = as_scipy(rows).astype(float).power(2).sum(axis=1)
        else:
            X = rows.values.reshape(rows.n_rows, -1)
            norms = np.einsum("ij,ij->i", X, X, dtype=float)
        norm_limit = standings["norm_limit"].min()
        if (standings["oddities"] > Oddity.row).any():  # harm has been done, so less will do
            norm_limit *= limits.HARMFUL_ROW / limits.BAD_ROW
        is_bad = norms > norm_limit
        if targets.size == rows.n_rows * len(standings):
            is_bad |= (targets.reshape(rows.n_rows, -1) ** 2 > standings["square_limit"]).any(
                axis=1
            )
        allowed = limits.BAD_ROWS_AT_FIRST + limits.BAD_SHARE * (self.rows_seen + rows.n_rows)
        return np.flatnonzero(is_bad & (self.rows_left_out + is_bad.sum() <= allowed))


def require_moderate(data: Dataset) -> None:
    for values in data.examples.rows.values, data.examples.targets:
        if (
            values.size
            and not -LARGEST_VALUE < float(values.min()) <= float(values.max()) < LARGEST_VALUE
        ):
            raise FloatingPointError


def _shortfalls(
    window: Dataset, roles: list[Role], recipe: Recipe, models: Models
) -> tuple[float, float, float]:
    """That of the plain models, that of zero weights, and a recent loss that would be alarming."""
    numbers = [role.model for role in roles]
    standings = models.standings[numbers]
    recent = float((standings["recent_loss"] / standings["recent_weight"]).sum())
    thetas = Thetas(models, numbers, window.columns)
    task = Problem.of(window, roles, recipe._replace(l1=0.0, l2=0.0), models.intercepts, False)
    weight = task.objectives[0].data.target_moments.weight / window.n_rows
    alarm = (2 * recent + limits.STREAM_SHORTFALL * task.scale / weight) / len(roles)
    # Progressive losses lag behind a model that is still learning, so within limits it gets the
    # better figure.
    progressive, is_narrow = recent * weight, window.n_columns < window.n_rows / 4
    plain = min(max(task.value(thetas), progressive / limits.PROGRESSIVE_LAG), progressive)
    if not plain > limits.STREAM_SHORTFALL * task.scale > 0:
        return 0.0, 0.0, alarm

    rival, later, scores = _rival(window, roles, recipe, thetas)
    if is_narrow:  # what it loses by having had only these rows
        rival /= 1 + 1.5 * window.n_columns / window.n_rows
    best = min(task.scale, rival * weight)
    shortfall = (plain - best) / task.scale
    if ignores_size(task) and shortfall > limits.STREAM_SHORTFALL:
        assert window.class_weights is not None
        own = visible(later, thetas)
        sums_of_rival = visible_sums(later.examples, later.selection, scores, window.class_weights)
        gain = (visible_scores(sums_of_rival) - own).max()
        # Under a loss above the constant's, ranks are as erratic as the weights; but not if
        # they are clear-cut, nor on text, where a step moves only a few.
        if (
            plain <= task.scale
            or own[1] >= limits.CLEAR_CUT_GINI
            or (window.is_sparse and not is_narrow)
        ):
            return gain * limits.STREAM_SHORTFALL / limits.STREAM_VISIBLE_GAIN, 1.0, alarm
    at_zero = task.value(np.zeros((len(roles), 1)))
    return shortfall, (at_zero - best) / task.scale, alarm


def _rival(
    window: Dataset, roles: list[Role], recipe: Recipe, thetas: Thetas
) -> tuple[float, Dataset, Floats]:
    """A fresh scale-free learner's recent loss, the later rows, and its scores before each."""
    intercepts = (
        np.zeros(len(roles)) if recipe.intercept_rate else np.array([t[-1] for t in thetas])
    )
    models = new_models(np.zeros((len(roles), window.n_columns), window.dtype), intercepts)
    own = [role._replace(model=k) for k, role in enumerate(roles)]
    scales = Scales.unknown(window.n_columns, window.row_entries)
    learner = ScaleFreeLearner(models, own, recipe, scales, window.classes is not None)
    order = learner.shuffled(window.n_rows, 1)
    order = window.row_numbers[order] if window.row_numbers.size else order
    (rows, targets, _, weights, *_), half = window.examples, order.size // 3
    scores = np.zeros((order.size - half, len(roles)))
    for part, out in (order[:half], sums.NOTHING), (order[half:], scores.reshape(-1)):
        models.standings["recent_loss"] = models.standings["recent_weight"] = 0.0
        learner.learn(rows, targets, weights, part, 0.0, out)
    loss = (models.standings["recent_loss"] / models.standings["recent_weight"]).sum()
    return loss if loss >= 0 else math.inf, window.subset(order[half:]), scores
