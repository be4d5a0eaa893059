"""The epoch loop in Python: start the kernel, come back often, collect models as they stop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastsgd._data.features import require_finite
from fastsgd._kernels.epochs import judge_score, run_epochs, settle_l1
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.losses import LOSSES
from fastsgd._kernels.rows import SparseRows, padded
from fastsgd._kernels.schedules import Rule
from fastsgd._kernels.state import LANES, START_FIELDS, STATE_DTYPES, Recipe, Status, Weights
from fastsgd._simd.loads import Floats, aligned_zeros
from fastsgd._simd.vectors import COLUMNS_AT_ONCE
from fastsgd._solvers.shuffles import Shuffle
from fastsgd._threads import check_cancelled

_SLICE_ENTRIES = 2**24  # the work between two chances for Ctrl-C
_ROW_OVERHEAD_ENTRIES = 16
_EPOCHS_AT_ONCE = 1024
_FEWEST_TO_SHARE = 3  # a shared pass costs about this many single ones
_WIDEST_TO_SHARE = 2**17  # beyond this, sixteen models' weights miss the cache
_RAMP = np.arange(float(COLUMNS_AT_ONCE))


class Model(NamedTuple):
    """Where SGD stands. `theta` is the weights, then the intercept."""

    theta: Floats
    steps: float = 0.0
    history: Floats | None = None  # the sum of the averaged iterates
    averaged: float = 0.0

    @property
    def published(self) -> Floats:
        return (
            self.history / self.averaged
            if self.history is not None and self.averaged
            else self.theta
        )


@dataclass(slots=True)
class Run:
    """How one model's training went."""

    model: Model
    status: Status
    losses: Floats  # the mean loss of each epoch
    overshot: bool = False
    overshoots_still: bool = False  # at the final step size
    objective: float = math.nan  # of the last epoch
    validation_scores: Floats | None = None
    is_approximate: bool = False  # it only imitates a sequential run
    travel: float = math.inf  # the sum of all step sizes

    def is_ruined(self, largest: float = math.inf) -> bool:
        """`largest` is the first number that the published type cannot hold."""
        failed = self.status in (Status.overflowed, Status.abandoned)
        return failed or not all_below(self.model.published, largest)


def all_below(values: Floats, largest: float) -> bool:
    """In size; NaN is not. The sum of squares usually settles it in one pass."""
    flat = values.ravel()
    return bool(math.sqrt(np.einsum("i,i", flat, flat)) < largest or np.abs(flat).max() < largest)


class Watcher(Protocol):
    every_epoch: bool

    def epochs_ended(self, count: int, run: Run | None) -> None:
        """`run` is the run so far, for a watcher of every epoch."""


def _travel(recipe: Recipe, steps: float) -> float:
    """The integral of the schedule."""
    growth, rest = np.log1p(steps / recipe.offset), 1 - recipe.power
    if not rest:
        return recipe.rate * growth
    return recipe.rate * np.power(recipe.offset, rest) * np.expm1(rest * growth) / rest


def shared_passes(n_models: int, n_columns: int) -> list[range]:
    """Group models that visit rows in one order by the pass over X that they can share."""
    groups = []
    for first in range(0, n_models, LANES):
        group = range(first, min(first + LANES, n_models))
        if len(group) >= _FEWEST_TO_SHARE and n_columns <= _WIDEST_TO_SHARE:
            groups.append(group)
        else:
            groups += [range(model, model + 1) for model in group]
    return groups


def initial_states(recipes: Sequence[Recipe], starts: Sequence[Model]) -> Any:
    """The kernel's record, in an array of one."""
    lanes = 1 if len(recipes) == 1 else LANES
    lines = [
        (
            *recipe,
            steps,
            theta[-1],
            0.0 if history is None else history[-1],
            averaged,
            1.0,
            math.inf,
        )
        for recipe, (theta, steps, history, averaged) in zip(recipes, starts, strict=True)
    ]
    lines += lines[:1] * (lanes - len(lines))
    states = np.zeros(1, STATE_DTYPES[lanes])
    fields = states.view(np.float64)[: (len(Recipe._fields) + len(START_FIELDS)) * lanes]
    fields[:] = lines[0] if lanes == 1 else np.array(lines).T.ravel()
    states["ramp"] = _RAMP
    return states


class _Trainer:
    def __init__(
        self, examples: Examples, recipes: Sequence[Recipe], starts: Sequence[Model]
    ) -> None:
        self.examples, self.recipes = examples, recipes
        self.states = initial_states(recipes, starts)
        self.state = self.states[0]
        self.lanes = 1 if len(recipes) == 1 else LANES
        size = padded(examples.rows.n_columns) * self.lanes
        self.weights = Weights(
            aligned_zeros(size),
            aligned_zeros(size) if any(recipe.l1 for recipe in recipes) else None,
            aligned_zeros(size)
            if any(recipe.average_from < math.inf for recipe in recipes)
            else None,
        )
        self.losses: list[Floats] = []
        self.scores: list[list[float]] = [[] for _ in recipes]
        for lane, start in enumerate(starts):
            self._load(lane, start)
        if self.lanes > len(recipes):
            self.retire(slice(len(recipes), None))

    def _lane(self, array: Floats, lane: int) -> Floats:
        return array[lane : self.examples.rows.n_columns * self.lanes : self.lanes]

    def _load(self, lane: int, start: Model) -> None:
        coef = start.theta[:-1]
        self._lane(self.weights.stored, lane)[:] = coef
        self.state["squared_norm"][lane] = squares = np.einsum("i,i", coef, coef)
        if squares and self.weights.l1_received is not None:
            self.state["absolute_norm"][lane] = np.abs(coef).sum()
        if self.weights.history is not None and start.history is not None:
            self._lane(self.weights.history, lane)[:] = start.history[:-1]

    def retire(self, lanes: int | slice) -> None:
        self.state["rate"][lanes] = 0.0
        self.state["status"][lanes] = Status.converged

    def model(self, lane: int) -> Model:
        state, (stored, l1_received, history) = self.state, self.weights
        stored = self._lane(stored, lane)
        theta, total = np.empty(stored.size + 1), None
        np.multiply(stored, state["scale"][lane], out=theta[:-1])
        theta[-1] = state["intercept"][lane]
        if l1_received is not None and isinstance(self.examples.rows, SparseRows):
            settle_l1(theta[:-1], self._lane(l1_received, lane).copy(), state["l1_accrued"][lane])
        if history is not None and self.recipes[lane].average_from < math.inf:
            total = self._lane(history, lane) + state["mass"][lane] * stored
            total = np.append(total, state["intercept_history"][lane])
        return Model(theta, float(state["steps"][lane]), total, float(state["averaged"][lane]))

    def run(self, lane: int) -> Run:
        state, recipe, model = self.state, self.recipes[lane], self.model(lane)
        losses = self.losses[0] if len(self.losses) == 1 else np.concatenate(self.losses)
        run = Run(model, Status(int(state["status"][lane])), losses[:, lane].copy())
        run.objective = state["objective"][lane]
        run.travel = _travel(recipe, model.steps)
        if recipe.rule == Rule.plain:
            stable = 2.0 / LOSSES[recipe.loss].curvature
            run.overshot = bool(state["overshoot"][lane] > stable)
        if run.overshot:
            final_rate = state["rate"][lane] * (model.steps + recipe.offset) ** -recipe.power
            run.overshoots_still = bool(final_rate * state["reach"] > stable)
        if self.scores[lane]:
            run.validation_scores = np.array(self.scores[lane])
        return run


def train(
    examples: Examples,
    recipes: Sequence[Recipe],
    starts: Sequence[Model],
    shuffle: Shuffle,
    scorers: Sequence[Callable[[Floats], float]] = (),
    watcher: Watcher | None = None,
) -> list[Run]:
    """Train one model, or up to LANES in one pass. `scorers`, if any, decide when each stops."""
    trainer = _Trainer(examples, recipes, starts)
    state, rows = trainer.state, examples.rows
    row_entries = rows.values.size // rows.n_rows + _ROW_OVERHEAD_ENTRIES
    budget = _SLICE_ENTRIES // (row_entries * trainer.lanes) + 1
    epochs_at_once = min(_EPOCHS_AT_ONCE, _SLICE_ENTRIES // trainer.weights.stored.size + 1)
    if scorers or (watcher and watcher.every_epoch):
        epochs_at_once = 1

    runs: dict[int, Run] = {}
    while len(runs) < len(recipes):
        check_cancelled()
        losses = np.empty((epochs_at_once, trainer.lanes))
        ended = run_epochs(
            examples, shuffle, trainer.weights, trainer.states, bool(scorers), budget, losses
        )
        if not math.isfinite(state["input_check"]):
            require_finite(rows)
            state["input_check"] = 0.0  # only a square overflowed
        if not ended:
            continue
        trainer.losses.append(losses[:ended])
        for lane in range(len(recipes)):
            if scorers and state["status"][lane] == Status.running.value:
                trainer.scores[lane].append(scorers[lane](trainer.model(lane).theta))
                judge_score(trainer.states, lane, trainer.scores[lane][-1])
        if watcher:
            watcher.epochs_ended(ended, trainer.run(0) if watcher.every_epoch else None)
        for lane, status in enumerate(state["status"].tolist()[: len(recipes)]):
            if status != Status.running and lane not in runs:
                runs[lane] = trainer.run(lane)
                trainer.retire(lane)
    return [runs[lane] for lane in range(len(recipes))]
