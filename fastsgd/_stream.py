"""The learners behind `partial_fit`, which last until a setting or the kind of input changes."""

import math
from contextlib import suppress

import numpy as np

from fastsgd._data.chunks import Chunk
from fastsgd._data.dataset import Dataset
from fastsgd._data.sparse import ALL_COLUMNS, occupied_columns
from fastsgd._data.targets import require_domain
from fastsgd._kernels.epochs import Reply
from fastsgd._kernels.losses import LOSSES
from fastsgd._kernels.rows import Rows
from fastsgd._kernels.shuffle import IN_ORDER
from fastsgd._kernels.state import Models, Oddity, Role
from fastsgd._memory import Memory
from fastsgd._safeguard import notices, streams
from fastsgd._safeguard.thresholds import MOST_WINDOW_ROWS, Choices
from fastsgd._seeds import SeedDraw, is_shared, skipper
from fastsgd._settings import Settings, plan_for, recipe_for
from fastsgd._simd.loads import Floats
from fastsgd._solvers.learner import PUBLISH_ALL, PUBLISH_USUAL, Learner
from fastsgd._solvers.models import copied
from fastsgd._solvers.reporting import reporting
from fastsgd._solvers.scale_free import ScaleFreeLearner, Scales
from fastsgd._solvers.training import FEWEST_ENTRIES_FOR_THREADS, train
from fastsgd._warnings import ignoring_overflow, warn

_WITHHELD = Reply.withheld.value


class Stream:
    """Changes `models` and `memory` in place, but not in a call that fails.

    `like` is a chunk of the kind that will come. Without `choices` there is no safeguard.
    """

    def __init__(
        self,
        like: Dataset,
        settings: Settings,
        choices: Choices | None,
        draw_seeds: SeedDraw,
        models: Models,
        memory: Memory,
    ) -> None:
        self.models, self.memory, self._watch = models, memory, memory.watch
        self._like, self._settings, self._choices = like.emptied(), settings, choices
        self._groups, self._draw_seeds = like.groups, draw_seeds
        # scikit-learn leaves L1 debts on sparse rows unpaid, and in a stream that is much of them.
        self._recipe = recipe_for(settings, like.is_sparse)._replace(settles_l1=False)
        self._loss = LOSSES[self._recipe.loss]
        if choices:
            self._recipe = streams.guarded(self._recipe, choices, like.classes is not None)
            self._scale_free_recipe = streams.scale_free_recipe(self._recipe, choices)
        self._is_watched = bool(choices and choices.has_default_steps)
        self._is_ordinary = not (settings.verbose or settings.early_stopping)
        n_models = len(models.coefs)
        self._skip_draws = (
            skipper(settings.random_state, draw_seeds, n_models) if self._is_ordinary else None
        )
        self._seeds = [IN_ORDER] * n_models
        self._are_seeds_fixed = not (settings.shuffle and is_shared(settings.random_state))
        self._is_sparse, self._has_targets = like.is_sparse, like.n_targets > 1
        self.loss, self.losses = np.zeros(1), np.zeros((n_models, 1))
        if self._watch.window_width != like.n_columns:
            self._watch.forget_window()
        self._assign_learners()
        if self._are_seeds_fixed and settings.shuffle:
            self._reseed(draw_seeds(settings.random_state, len(models.coefs), None, False))

    def _assign_learners(self) -> None:
        rescued, has_classes = self.memory.rescued, self._like.classes is not None
        self.is_rescued = not all(scales.figures["is_asked_for"] for scales in rescued.values())
        self._plain_groups = [roles for roles in self._groups if roles[0].model not in rescued]
        self._plain_models = [role.model for roles in self._plain_groups for role in roles]
        passes = [[(self._recipe, role)] for roles in self._plain_groups for role in roles]
        self._plain = Learner(self.models, passes, PUBLISH_USUAL) if passes else None
        self._scale_free = {
            first: ScaleFreeLearner(
                self.models, roles, self._scale_free_recipe, rescued[first], has_classes
            )
            for roles in self._groups
            if (first := roles[0].model) in rescued
        }
        self._reseed(self._seeds)
        # So large a chunk is worth threads or lanes, and a copy of the weights.
        self._entries_to_share = math.inf if self._is_ordinary else 0
        if self._is_ordinary and len(passes) > 1 and not rescued:
            enough = FEWEST_ENTRIES_FOR_THREADS / (len(passes) ** 2 if self._has_targets else 1)
            self._entries_to_share = max(enough, 4 * self._like.n_columns)

    def _reseed(self, seeds: list[int]) -> None:
        self._seeds = seeds
        if self._plain:
            self._plain.reseed(
                [seeds[k] for k in self._plain_models] if self._scale_free else seeds
            )

    def learn(self, rows: Rows, targets: Floats, weights: Floats, steps: float) -> None:
        """Leaves the mean loss in `loss` and, with several targets, each one's in `losses`."""
        n_rows, rescued = rows.n_rows, self._scale_free
        if self._loss.has_log_link:
            require_domain(targets, self._loss, self._recipe.epsilon)
        if self._skip_draws:
            if n_rows == 1 or self._are_seeds_fixed:
                self._skip_draws()
            else:
                self._reseed(
                    self._draw_seeds(self._settings.random_state, len(self._seeds), None, True)
                )
        if self._plain:
            watch = self._watch
            reply, self.loss[0], recent = self._learn_plainly(rows, targets, weights, steps)
            if reply == _WITHHELD:
                self.loss[0] = self._handle_oddity((rows, targets, weights), steps)
            elif self._is_watched and (
                watch.rows_seen >= watch.next_window or recent > watch.alarm
            ):
                window = watch.collect((rows, targets, weights), self._like.n_targets)
                if window:
                    self._examine(window, n_rows, steps)
            watch.rows_seen += n_rows
        for first in rescued:
            learner = rescued[first]
            order = learner.shuffled(n_rows, self._seeds[first])
            self.losses[first, 0] = self.loss[0] = learner.learn(
                rows, targets, weights, order, steps
            )

    def _learn_plainly(
        self, rows: Rows, targets: Floats, weights: Floats, steps: float
    ) -> tuple[int, float, float]:
        learner = self._plain
        assert learner
        if rows.values.size >= self._entries_to_share:
            return self._train_as_in_fit((rows, targets, weights), steps, learner)
        columns = ALL_COLUMNS
        if self._is_sparse:
            rows, columns = occupied_columns(rows, spare=1)
        figures = learner.learn(rows, targets, weights, columns, steps)
        if self._has_targets:
            self.losses[self._plain_models] = learner.curves
        return figures

    @ignoring_overflow
    def _train_as_in_fit(
        self, chunk: Chunk, steps: float, learner: Learner
    ) -> tuple[int, float, float]:
        data, trial, settings = self._like.with_chunk(*chunk), copied(self.models), self._settings
        with reporting(settings.verbose, False, 1) as reporter:
            if self._is_ordinary:
                plan = plan_for(settings, data, lambda *_: self._seeds, reporter)
            else:
                plan = plan_for(settings, data, self._draw_seeds, reporter)
            runs = train(data, [self._recipe], trial, plan._replace(steps=steps))
        plain = self._plain_models
        learner.standings[:] = standings = trial.standings[plain]
        self.losses[plain] = [runs[model].losses for model in plain]
        if learner.mode == PUBLISH_USUAL and standings["oddities"].any():
            return _WITHHELD, 0.0, 0.0
        for own, new in zip(self.models, trial, strict=True):
            if own is not None and new is not None:
                own[plain] = new[plain]
        recent = np.mean(standings["recent_loss"] / standings["recent_weight"])
        return Reply.published.value, self.losses[plain].mean(), recent

    @ignoring_overflow
    def _handle_oddity(self, chunk: Chunk, steps: float) -> float:
        """Learn without a bad row if that helps; else switch what blew up, and accept the rest."""
        assert self._plain
        if not self._choices:
            raise notices.overflow_error()
        (rows, targets, weights), watch = chunk, self._watch
        standings = self._plain.standings.copy()
        if (bad := watch.bad_rows(chunk, standings)).size:
            spared = weights.copy() if weights.size else np.ones(rows.n_rows)
            spared[bad], loss = 0.0, 0.0
            reply = Reply.published.value
            if spared.any():
                reply, loss, _ = self._learn_plainly(rows, targets, spared, steps)
            if reply != _WITHHELD:
                if not watch.rows_left_out:
                    warn(notices.LEFT_OUT.format(row=bad[0]))
                watch.rows_left_out += bad.size
                return loss
        blown = {
            k
            for k, own in zip(self._plain_models, standings, strict=True)
            if own["oddities"] > Oddity.row
        }
        loss = 0.0
        if failed := [
            roles for roles in self._plain_groups if blown & {role.model for role in roles}
        ]:
            is_enough = rows.n_rows >= watch.window_rows
            window = chunk if is_enough else watch.with_window(chunk, self._like.n_targets)
            loss = self._switch(failed, window, steps, blew_up=True)
        if self._plain:
            self._plain.mode = PUBLISH_ALL
            loss = self._learn_plainly(*chunk, steps)[1]
            self._plain.mode = PUBLISH_USUAL
        return loss

    @ignoring_overflow
    def _examine(self, window: Chunk, n_new: int, steps: float) -> None:
        data, watch = self._like.with_chunk(*window).occupied(), self._watch
        if data.n_rows > MOST_WINDOW_ROWS:
            data = data.subset(np.arange(MOST_WINDOW_ROWS) * data.n_rows // MOST_WINDOW_ROWS)
        with suppress(FloatingPointError):  # values that only plain steps can take
            failed = watch.failures(
                data, n_new, self._plain_groups, self._scale_free_recipe, self.models
            )
            if failed:
                overshoot = self.models.standings["overshoot"][failed[0][0].model]
                self._switch(failed, window, steps, blew_up=overshoot > 2)

    def _switch(
        self, groups: list[list[Role]], window: Chunk, steps: float, blew_up: bool
    ) -> float:
        """Hand these groups to scale-free learners, which start with the window's rows."""
        data, models, loss = self._like.with_chunk(*window), self.models, 0.0
        sample = data.occupied().subset(
            np.arange(0, data.n_rows, data.n_rows // MOST_WINDOW_ROWS + 1)
        )
        streams.require_moderate(data)
        notices.warn_of_rescue(sample, blew_up, notices.SWITCHED)
        for roles in groups:
            first, own = roles[0].model, slice(roles[0].model, roles[-1].model + 1)
            if not self._watch.was_sound(first):
                models.coefs[own] = 0.0
                models.intercepts[own] *= not self._recipe.intercept_rate
            models.standings[own] = 0.0
            self.memory.rescued[first] = Scales.unknown(data.n_columns, data.row_entries)
            learner = ScaleFreeLearner(
                models,
                roles,
                self._scale_free_recipe,
                self.memory.rescued[first],
                data.classes is not None,
            )
            order = learner.shuffled(data.n_rows, self._seeds[first])
            self.losses[first] = loss = learner.learn(*window, order, steps)
        self._assign_learners()
        if not self._plain:
            self._watch.forget_window()
        return loss
