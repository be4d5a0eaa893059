"""SGD on blocks that cannot see each other: every block runs an epoch from the same model, and
their results are averaged by weight. The safeguard's optimiser then closes any gap that is left."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fastsgd import _passes
from fastsgd._inputs.targets import Floats
from fastsgd._safeguard.objective import Classification, Task
from fastsgd._safeguard.screen import SOUND, WIDEST_FOR_NEWTON, newton_gain
from fastsgd._safeguard.solver import optimum
from fastsgd._safeguard.verdict import Rescue, is_ruined
from fastsgd._shuffles import repeated_shuffle
from fastsgd._table import Table
from fastsgd._training import Model, Run, Watcher, initial_states, train
from fastsgd.kernels.epochs import judge_score
from fastsgd.kernels.state import Recipe, Status

_CLOSE_ENOUGH = 0.002


def _local_epoch(
    recipe: Recipe, theta: Floats, epoch: int, seed: int | None, block: Table, number: int
) -> Floats:
    """The block's weight, and that times its mean loss, its last iterate and its published model."""
    weight = _passes.target_sums(block.examples, block.selection)[0]
    if not weight:
        return np.zeros(2 + 2 * theta.size)
    if seed is not None:
        seed = int(np.random.SeedSequence([seed, epoch, number]).generate_state(1)[0])
    start = Model(theta, steps=float(epoch * block.n_rows))
    (run,) = train(block.examples, [recipe], [start], repeated_shuffle(block.n_rows, seed))
    return weight * np.concatenate([[1.0], run.losses, run.model.theta, run.model.published])


def train_on_blocks(
    part: Any, recipe: Recipe, start: Model, seed: int | None, watcher: Watcher | None
) -> Run:
    if 0 < recipe.average_from < np.inf:
        raise ValueError(
            "On Dask arrays, average must be True or False: blocks have no common step count."
        )
    states, theta, history = (
        initial_states([recipe], [start]),
        start.theta,
        np.zeros_like(start.theta),
    )
    state, run = states[0], Run(start, Status.running, np.empty(0))
    while run.status == Status.running:
        local = recipe._replace(rate=state["rate"][0], max_epochs=1, hopeless_loss=np.inf)
        sums = part.sum_over_blocks(partial(_local_epoch, local, theta, run.losses.size, seed))
        state["epoch"] += 1
        with np.errstate(all="ignore"):
            loss, (theta, published) = sums[1] / sums[0], sums[2:].reshape(2, -1) / sums[0]
            objective = (
                loss
                + recipe.l1 * np.abs(theta[:-1]).sum()
                + recipe.l2 / 2 * theta[:-1] @ theta[:-1]
            )
            history = history + published
        judge_score(states, 0, -objective)
        status = Status(int(state["status"][0])) if np.isfinite(theta).all() else Status.overflowed
        model = Model(theta, steps=float(state["epoch"] * part.n_rows))
        if recipe.average_from == 0:
            model = model._replace(history=history * part.n_rows, averaged=model.steps)
        run = Run(model, status, np.append(run.losses, loss), is_approximate=True)
        if watcher:
            watcher.epochs_ended(1, partial(tuple, (run, objective)))
    return run


def review_on_blocks(task: Task, runs: Sequence[Run]) -> Rescue | None:
    """Like `verdict.review`, from sums alone. Approximate runs are also polished, in place."""
    if any(map(is_ruined, runs)):
        return Rescue(optimum(task), blew_up=True)
    plain, is_class = (
        np.array([run.model.published for run in runs]),
        isinstance(task, Classification),
    )
    tolerance = _CLOSE_ENOUGH if runs[0].is_approximate else SOUND
    if plain.shape[1] <= WIDEST_FOR_NEWTON and all(
        newton_gain(
            objective, theta, objective.evaluate(theta, with_gradient=True).gradient, is_class
        )
        <= _CLOSE_ENOUGH
        for objective, theta in zip(task.objectives, plain, strict=True)
    ):
        return None
    best = optimum(task)
    shortfall = task.error(plain) - task.error(best)
    if not shortfall <= SOUND:
        return Rescue(best, blew_up=runs[0].overshot or not shortfall < 1.0)
    if shortfall > tolerance:
        for run, theta in zip(runs, best, strict=True):
            run.model = Model(theta, run.model.steps)
    return None
