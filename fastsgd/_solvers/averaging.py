"""SGD on blocks that cannot see each other: every block runs an epoch from the same model, and
their results are averaged by weight. The safeguard's optimiser then closes any gap that is left."""

from functools import partial
from typing import Any

import numpy as np

from fastsgd._data.table import Table
from fastsgd._kernels.epochs import judge_score
from fastsgd._kernels.state import Recipe, Status
from fastsgd._simd.loads import Floats
from fastsgd._solvers.sgd import Model, Run, Watcher, initial_states, train
from fastsgd._solvers.shuffles import repeated_shuffle


def _local_epoch(
    recipe: Recipe, theta: Floats, epoch: int, seed: int | None, block: Table, number: int
) -> Floats:
    """The block's weight, and that times its mean loss, last iterate and published model."""
    weight = block.examples.weights.sum() if block.examples.weights.size else block.n_rows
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
        loss, (theta, published) = sums[1] / sums[0], sums[2:].reshape(2, -1) / sums[0]
        objective = (
            loss + recipe.l1 * np.abs(theta[:-1]).sum() + recipe.l2 / 2 * theta[:-1] @ theta[:-1]
        )
        history = history + published
        judge_score(states, 0, -objective)
        status = Status(int(state["status"][0])) if np.isfinite(theta).all() else Status.overflowed
        if loss > recipe.hopeless_loss:
            status = Status.abandoned
        model = Model(theta, steps=float(state["epoch"] * part.n_rows))
        if recipe.average_from == 0:
            model = model._replace(history=history * part.n_rows, averaged=model.steps)
        run = Run(
            model, status, np.append(run.losses, loss), objective=objective, is_approximate=True
        )
        if watcher:
            watcher.epochs_ended(1, run if watcher.every_epoch else None)
    return run
