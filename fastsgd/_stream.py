"""The learners behind `partial_fit`, which last until a setting or the kind of input changes."""

import math
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from fastsgd._data.dataset import Dataset
from fastsgd._data.sparse import ALL_COLUMNS, occupied_columns
from fastsgd._data.targets import require_domain
from fastsgd._kernels.examples import Role
from fastsgd._kernels.losses import LOSSES
from fastsgd._kernels.models import Models
from fastsgd._kernels.sgd.epochs import Reply
from fastsgd._kernels.sgd.finish import Anomaly
from fastsgd._kernels.shuffle import IN_ORDER
from fastsgd._safeguard import notices, streams
from fastsgd._safeguard.streams import Monitor, Rival
from fastsgd._safeguard.thresholds import EXAMINED, VERDICT_EVERY, Choices
from fastsgd._seeds import SeedDraw, is_shared, skipper
from fastsgd._settings import Parameters, plan_for, settings_for
from fastsgd._simd.types import Floats, Records
from fastsgd._solvers.learner import PUBLISH_ALL, PUBLISH_USUAL, Figures, Learner
from fastsgd._solvers.models import copied, new_models
from fastsgd._solvers.online import Chunk, OnlineLearner, OnlineSums
from fastsgd._solvers.reporting import reporting
from fastsgd._solvers.sgd import FEWEST_ENTRIES_FOR_THREADS, train
from fastsgd._warnings import ignoring_overflow

_WITHHELD = Reply.withheld.value


@dataclass
class StreamState:
    """What an estimator keeps for `partial_fit` besides its public attributes."""

    stats: Records
    averaging: Floats | None = None
    online: dict[int, OnlineSums] = field(default_factory=dict)  # by each group's first model
    monitor: Monitor = field(default_factory=Monitor)


class Stream:
    """Changes `models` and its `state` in place, but not in a call that fails.

    `like` is a chunk of the kind that will come. Without `choices` there is no safeguard.
    """

    def __init__(
        self,
        like: Dataset,
        p: Parameters,
        choices: Choices | None,
        draw_seeds: SeedDraw,
        models: Models,
        before: StreamState,
    ) -> None:
        self._like, self._p, self._choices, self.models = like.emptied(), p, choices, models
        self._groups = {roles[0].model: roles for roles in like.groups}
        self._draw_seeds, n_seeds = draw_seeds, like.n_models // like.n_targets
        self._has_classes, self._has_targets = like.classes is not None, like.n_targets > 1
        # scikit-learn leaves L1 debts on sparse rows unpaid, and in a stream that is much of them.
        self._settings = settings_for(p, like.is_sparse)._replace(settles_l1=False)
        self._loss, is_auto = LOSSES[self._settings.loss], p["learning_rate"] == "auto"
        known = before.online.items() if choices else ()
        online = {first: sums for first, sums in known if is_auto or not sums.is_asked_for}
        for first in self._groups if is_auto else ():
            online.setdefault(first, OnlineSums(like.n_columns, like.row_entries, True))
        self._monitor = monitor = before.monitor
        self.state = StreamState(models.stats, models.averaging, online, monitor)
        shapes = {rival.models.coefs.shape for rival in monitor.rivals.values()}
        if not choices or shapes != {(len(self._groups[0]), like.n_columns)}:
            monitor.rivals, monitor.rows_examined = {}, 0.0
        if choices:
            self._settings = streams.guarded(self._settings, choices, self._has_classes)
            self._online_settings = streams.online_settings(self._settings, choices)
        self._is_monitored = bool(choices and choices.has_default_steps)
        self._is_ordinary, source = not (p["verbose"] or p["early_stopping"]), p["random_state"]
        self._skip_draws = skipper(source, draw_seeds, n_seeds) if self._is_ordinary else None
        is_fixed = p["shuffle"] and not is_shared(source)
        self._seeds = draw_seeds(source, n_seeds, None) if is_fixed else [IN_ORDER] * n_seeds
        self.loss, self.losses = np.zeros(1), np.zeros((like.n_models, 1))
        self._assign_learners()

    def _assign_learners(self) -> None:
        online, monitor = self.state.online, self._monitor
        self.is_rescued = not all(sums.is_asked_for for sums in online.values())
        self._plain_groups = [first for first in self._groups if first not in online]
        passes = [[(self._settings, role)] for k in self._plain_groups for role in self._groups[k]]
        self._plain_models = [role.model for ((_, role),) in passes]
        self._plain = Learner(self.models, passes, PUBLISH_USUAL) if passes else None
        self._online = {k: self._learner(self.models, self._groups[k], online[k]) for k in online}
        monitor.rivals = {k: rival for k, rival in monitor.rivals.items() if k not in online}
        self._rivals: dict[int, OnlineLearner] = {}
        self._reseed(self._seeds)
        # So large a chunk is worth threads or lanes, and a copy of the weights.
        self._entries_to_share = math.inf if self._is_ordinary else 0
        if self._is_ordinary and len(passes) > 1 and not online:
            enough = FEWEST_ENTRIES_FOR_THREADS / (len(passes) ** 2 if self._has_targets else 1)
            self._entries_to_share = max(enough, 4 * self._like.n_columns)

    def _learner(self, models: Models, roles: list[Role], sums: OnlineSums) -> OnlineLearner:
        is_rival = models is not self.models
        roles = [role._replace(model=k) for k, role in enumerate(roles)] if is_rival else roles
        settings = self._online_settings
        return OnlineLearner(models, roles, settings, sums, self._has_classes, is_rival)

    def _reseed(self, seeds: list[int]) -> None:
        self._seeds = seeds
        if self._plain:
            self._plain.seeds[:] = seeds  # one for all, or one for each class

    def learn(self, chunk: Chunk, steps: float) -> None:
        """Leaves the mean loss in `loss` and, with several targets, each one's in `losses`."""
        n_rows, online = chunk[0].n_rows, self._online
        if self._loss.has_log_link:
            require_domain(chunk[1], self._loss, self._settings.parameter)
        if self._skip_draws:
            if n_rows == 1 or not self._p["shuffle"]:
                self._skip_draws()
            else:
                self._reseed(self._draw_seeds(self._p["random_state"], len(self._seeds), None))
        if self._plain:
            monitor = self._monitor
            reply, self.loss[0], recent = self._learn_plainly(chunk, steps)
            is_due = monitor.rows_seen >= monitor.next_look or recent > monitor.alarm
            if reply == _WITHHELD:
                self.loss[0] = self._handle_anomaly(chunk, steps)
            elif monitor.rivals or (self._is_monitored and is_due):
                self._examine(chunk, steps)
            monitor.rows_seen += n_rows
        for first in online:
            loss = online[first].learn(chunk, self._seeds[0], steps)
            self.losses[first, 0] = self.loss[0] = loss

    def _learn_plainly(self, chunk: Chunk, steps: float) -> Figures:
        rows, targets, weights = chunk
        learner = self._plain
        assert learner
        if rows.values.size >= self._entries_to_share:
            return self._train_as_in_fit(chunk, steps, learner)
        columns = ALL_COLUMNS
        if self._like.is_sparse:
            rows, columns = occupied_columns(rows, spare=1)
        figures = learner.learn(rows, targets, weights, columns, steps)
        if self._has_targets:
            self.losses[self._plain_models] = learner.curves
        return figures

    @ignoring_overflow
    def _train_as_in_fit(self, chunk: Chunk, steps: float, learner: Learner) -> Figures:
        data, trial = self._like.with_chunk(*chunk), copied(self.models)
        draw_seeds = (lambda *_: self._seeds) if self._is_ordinary else self._draw_seeds
        with reporting(self._p["verbose"], False, 1) as reporter:
            plan = plan_for(self._p, data, draw_seeds, reporter)._replace(steps=steps)
            runs = train(data, [self._settings], trial, plan)
        plain = self._plain_models
        learner.stats[:] = stats = trial.stats[plain]
        self.losses[plain] = [runs[model].losses for model in plain]
        if learner.mode == PUBLISH_USUAL and stats["anomalies"].any():
            return _WITHHELD, 0.0, 0.0
        for own, new in zip(self.models, trial, strict=True):
            if own is not None and new is not None:
                own[plain] = new[plain]
        recent = np.mean(stats["recent_loss"] / stats["recent_weight"])
        return Reply.published.value, self.losses[plain].mean(), recent

    @ignoring_overflow
    def _handle_anomaly(self, chunk: Chunk, steps: float) -> float:
        """A regression's far row takes a shorter step. Whatever else does harm is switched.

        A classifier's far row may be the one to learn from, so that only starts an examination.
        """
        assert self._plain
        if not self._choices:
            raise notices.overflow_error()
        stats, monitor, plain = self._plain.stats.copy(), self._monitor, self._plain_models
        weights = None if self._has_classes else streams.shortened(*chunk, stats, plain)
        if weights is not None:
            reply, loss, _ = self._learn_plainly((*chunk[:2], weights), steps)
            if reply != _WITHHELD:
                monitor.far_rows += 1
                if monitor.rivals or monitor.far_rows > 1:
                    self._examine(chunk, steps)
                return loss
            monitor.rivals, self._rivals = {}, {}  # they have learnt rows of another scale
        harmed = np.compress(stats["anomalies"] > Anomaly.row * self._has_classes, plain)
        failed = harmed.tolist() if self._has_targets else [0] * bool(harmed.size)
        loss = self._switch(failed, chunk, steps, blew_up=True) if failed else 0.0
        if self._plain:
            self._plain.mode = PUBLISH_ALL
            loss = self._learn_plainly(chunk, steps)[1]
            self._plain.mode = PUBLISH_USUAL
            if monitor.rivals or self._is_monitored or self._has_classes:
                self._examine(chunk, steps)
        return loss

    def _own(self, first: int) -> slice:
        return slice(first, first + len(self._groups[first]))

    def _rival(self, first: int, n_columns: int) -> Rival:
        """A group's, which is made if there is none."""
        like, rivals = self._like, self._monitor.rivals
        if first not in rivals:
            fixed = self.models.intercepts[self._own(first)] * (not self._settings.intercept_rate)
            models = new_models(np.zeros((fixed.size, n_columns), like.dtype), fixed)
            rivals[first] = Rival(models, OnlineSums(like.n_columns, like.row_entries))
        return rivals[first]

    def _examine(self, chunk: Chunk, steps: float) -> None:
        """Rivals learn the chunk too. A long one is an examination in itself, on its last rows."""
        monitor, n_rows, shown, seeds = self._monitor, chunk[0].n_rows, chunk, self._seeds
        if n_rows > 2 * EXAMINED:
            shown, seeds = streams.last_rows(chunk, seeds[0]), [IN_ORDER] * len(seeds)
            monitor.rivals, self._rivals = {}, {}
        # The row that raised the alarm is a bad one to take the columns' ranges from.
        is_skipped = monitor.rows_seen and n_rows < VERDICT_EVERY and not monitor.rivals
        for first in self._plain_groups:
            if first not in self._rivals:
                models, sums = self._rival(first, shown[0].n_columns)
                self._rivals[first] = self._learner(models, self._groups[first], sums)
            with suppress(FloatingPointError):  # values that only plain steps can take
                if not is_skipped:
                    self._rivals[first].learn(shown, seeds[0], steps)
        if monitor.count(n_rows):
            self._judge(chunk, steps, shown is chunk)

    @ignoring_overflow
    def _judge(self, chunk: Chunk, steps: float, is_whole: bool) -> None:
        monitor, stats, kind = self._monitor, self.models.stats, (self._loss, self._has_classes)
        failed = [k for k in self._plain_groups if monitor.convicts(k, stats[self._own(k)], *kind)]
        for first in () if is_whole else failed:  # it starts again, on all of the chunk
            del monitor.rivals[first]
            self._rival(first, self._like.n_columns)
        with suppress(FloatingPointError):
            if failed:
                self._switch(failed, chunk, steps, stats["overshoot"][failed[0]] > 2, is_whole)
        if monitor.rows_examined >= EXAMINED:
            monitor.end_examination(stats, monitor.rows_seen + chunk[0].n_rows)
            self._rivals = {}

    def _switch(
        self, groups: list[int], chunk: Chunk, steps: float, blew_up: bool, is_learnt: bool = False
    ) -> float:
        """Hand these groups to their rivals, or else to new learners. Returns the chunk's loss."""
        data, models, monitor, loss = self._like.with_chunk(*chunk), self.models, self._monitor, 0.0
        streams.require_moderate(data)
        notices.warn_of_rescue(data.occupied().sample(EXAMINED), blew_up, notices.SWITCHED)
        for first in groups:
            was_sound = first not in monitor.rivals and monitor.alarm < math.inf
            rival, self.state.online[first] = self._rival(first, data.n_columns)
            own = self._own(first)
            for array, new in () if was_sound else zip(models[:2], rival[:2], strict=True):
                np.copyto(array[own], new, where=array[own] != new)  # zeros take no memory
            models.stats[own] = rival.stats
        self._assign_learners()
        for first in () if is_learnt else groups:
            self.losses[first] = loss = self._online[first].learn(chunk, self._seeds[0], steps)
        return loss
