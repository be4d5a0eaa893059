"""Whole runs of SGD, of every model of a dataset under one setting or many."""

import math
from collections.abc import Callable, Sequence
from ctypes import c_void_p, cast
from functools import partial
from operator import methodcaller

import numpy as np

from fastsgd._data.dataset import Dataset, Summable
from fastsgd._kernels.losses import LOSSES
from fastsgd._kernels.models import Models, Settings, Stats, Status
from fastsgd._kernels.sgd.epochs import Mode, judge_score
from fastsgd._kernels.shuffle import GIVEN, HEADER, Orders, draw_permutations
from fastsgd._simd.jit import entry_point
from fastsgd._simd.types import Floats
from fastsgd._solvers.early_stopping import validator
from fastsgd._solvers.learner import PUBLISH_ALL, Learner, Members, shared_passes
from fastsgd._solvers.models import NONE_HELD_OUT, Plan, Run
from fastsgd._threads import map_threads

FEWEST_ENTRIES_FOR_THREADS = 2**20
_WIDEST_FOR_LABELS = 256
_EPOCHS_AT_ONCE, _DRAWN_ROWS_AT_ONCE = 256, 2**16


def train(data: Summable, grid: Sequence[Settings], models: Models, plan: Plan) -> list[Run]:
    """`models` has a line for each role under the first settings, then the second, and so on."""
    assert isinstance(data, Dataset)
    roles = data.roles
    table = [
        [plan.member(settings, role, r * len(roles)) for role in roles]
        for r, settings in enumerate(grid)
    ]
    # The lanes of a pass over several columns of y hold those columns, and share one weight a row.
    # Labels stop at very different epochs, which on wide rows wastes more than a shared pass saves.
    is_wide = data.n_columns > _WIDEST_FOR_LABELS and not (data.is_sparse or grid[0].l1)
    has_labels = data.n_targets > 1 and data.classes is not None
    is_uneven = has_labels and ((is_wide and grid[0].tol >= 0) or (data.class_weights != 1).any())
    if len(models.coefs) == 1 or is_uneven or (plan.reporter and plan.reporter.is_verbose):
        passes: list[Members] = [[member] for line in table for member in line]
    else:  # several targets share a pass, or else several settings
        lines = table if data.n_targets > 1 else zip(*table, strict=True)
        passes = [each for line in lines for each in shared_passes(line, data.n_columns)]
    if len(passes) == 1:
        return _Trainer(data, models, passes[0], plan).run()

    sure_epochs = min(grid[0].max_epochs, grid[0].patience + 1)
    work = sure_epochs * data.n_rows * (data.row_entries + 16) * len(passes)
    is_small = work < FEWEST_ENTRIES_FOR_THREADS
    generator = plan.generator
    first_state = generator and generator.state

    def run_pass(members: Members) -> list[Run]:
        if generator and first_state:  # every target sees the same orders
            generator.state = first_state
        return _Trainer(data, models, members, plan).run()

    n_jobs = 1 if is_small or plan.reporter or generator else plan.n_jobs
    numbered = {
        role.model: run
        for runs, members in zip(map_threads(run_pass, passes, n_jobs), passes, strict=True)
        for (_, role), run in zip(members, runs, strict=True)
    }
    return [numbered[model] for model in range(len(numbered))]


class _Trainer:
    """One pass, with all that happens between its epochs."""

    def __init__(self, data: Dataset, models: Models, members: Members, plan: Plan) -> None:
        self._data, self._members, self._plan = data, members, plan
        mode, self._curves = PUBLISH_ALL, [np.empty((len(members), 0))]
        self._ring = _DRAWN_ROWS_AT_ONCE // data.n_rows + 1 if plan.generator else _EPOCHS_AT_ONCE
        if plan.held_out.size or plan.reporter:
            mode, self._ring = mode | Mode.report | Mode.validate * bool(plan.held_out.size), 1
        self._learner = learner = Learner(models, [members], int(mode), self._ring)
        self._validators: list[Callable[[Floats], float]] = []
        self._scores: list[list[float]] = [[] for _ in members]
        self._epochs = 0
        first = members[0][1].model
        learner.seeds[:] = GIVEN if plan.generator else plan.seeds[first % len(plan.seeds)]
        if plan.held_out.size:
            self._validators = [validator(data, *member, plan.held_out) for member in members]
            numbers = np.zeros(HEADER + 3 * data.n_rows, np.uint32)
            learner.take_orders(Orders(numbers, plan.held_out))
        elif plan.generator:
            ring = int(min(self._ring, members[0][0].max_epochs))
            learner.take_orders(Orders(np.empty(ring * data.n_rows, np.uint32), NONE_HELD_OUT))
            self._draw_orders(plan.generator)

    def run(self) -> list[Run]:
        learner, (rows, targets, _, sample_weights, *_) = self._learner, self._data.examples
        learner.on_epoch = self._after_epochs
        try:
            learner.learn(rows, targets, sample_weights, self._data.columns, self._plan.steps)
        finally:
            learner.on_epoch = None  # a cycle would keep the buffers until the next collection
        curves = np.concatenate([*self._curves, learner.results.curves], axis=1)
        grid, stats = [settings for settings, _ in self._members], learner.results.stats.tolist()
        return [*map(_run, grid, map(Stats._make, stats), curves, self._scores)]

    def _after_epochs(self) -> None:
        learner, plan = self._learner, self._plan
        results, epoch = learner.results, int(learner.states["epoch"][0])
        if epoch % self._ring:
            return
        self._epochs = epoch
        self._curves.append(results.curves.copy())
        for lane, score in enumerate(self._validators):
            if learner.states["status"][0, lane] == Status.running.value:
                self._scores[lane].append(score(results.thetas[lane, 0]))
                judge_score(learner.states, results.stats, lane, self._scores[lane][-1])
        if plan.reporter:
            stat = Stats._make(results.stats[0].tolist())
            theta, loss = results.thetas[0, 0], results.curves[0, 0]
            plan.reporter.epoch_ended(theta, loss, stat, self._scores[0])
        if plan.generator and Status.running.value in learner.states["status"]:
            self._draw_orders(plan.generator)

    def _draw_orders(self, generator: np.random.BitGenerator) -> None:
        left = int(self._members[0][0].max_epochs) - self._epochs
        orders = self._learner.orders.numbers.reshape(-1, self._data.n_rows)[:left]
        interface = generator.ctypes
        address = cast(interface.next_uint32, c_void_p).value or 0
        arguments = orders, address, interface.state_address
        draw = partial(entry_point(draw_permutations, None, *arguments), *arguments)
        # With no Python code in between, no other thread can fork while the lock is held.
        calls: list[Callable[[], object]] = [generator.lock.acquire, draw, generator.lock.release]
        list(map(methodcaller("__call__"), calls))


def _run(settings: Settings, stat: Stats, curve: Floats, scores: list[float]) -> Run:
    stable = 2.0 / LOSSES[settings.loss].curvature  # other rules than the plain one note none
    losses, step_sum = curve[: int(stat.epochs)].copy(), _step_sum(settings, stat.steps)
    validation = np.array(scores) if scores else None
    return Run(int(stat.status), losses, stat.overshoot > stable, step_sum, validation)


def _step_sum(settings: Settings, steps: float) -> float:
    """The integral of the schedule."""
    growth, rest = math.log1p(steps / settings.t0), 1 - settings.power
    if rest and settings.t0 == 1:
        growth = math.expm1(min(rest * growth, 700)) / rest
    return settings.rate * growth
