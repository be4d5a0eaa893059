"""SGD on blocks that cannot see each other: every block runs an epoch from the same model, and
their results are averaged by weight. The safeguard's optimiser then closes any gap that is left."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fastsgd._data.dask_blocks import BlockDataset
from fastsgd._data.dataset import Dataset, Summable
from fastsgd._data.sparse import ALL_COLUMNS
from fastsgd._kernels.epochs import judge_score
from fastsgd._kernels.shuffle import IN_ORDER
from fastsgd._kernels.state import STANDING, Models, Recipe, Role, Standing, Status
from fastsgd._simd.loads import Floats
from fastsgd._solvers.learner import PUBLISH_ALL, Learner, initial_states
from fastsgd._solvers.models import Thetas, assign, can_hold, new_models
from fastsgd._solvers.training import Plan, Run


def _local_epoch(
    recipe: Recipe, role: Role, theta: Floats, epoch: int, seed: int, block: Dataset, number: int
) -> Floats:
    """The block's weight, and that times its mean loss, last iterate and published model."""
    rows, targets, _, weights, *_ = block.examples
    if not (weight := weights.sum() if weights.size else block.n_rows):
        return np.zeros(2 + 2 * theta.size)
    if seed != IN_ORDER:
        seed = int(np.random.SeedSequence([seed, epoch, number]).generate_state(1)[0]) >> 1
    models = new_models(theta[None, :-1].copy(), theta[-1:].copy(), recipe.average_from == 0)
    learner = Learner(models, [[(recipe, role._replace(model=0))]], PUBLISH_ALL)
    learner.reseed([seed])
    loss = learner.learn(rows, targets, weights, ALL_COLUMNS, float(epoch * block.n_rows))[1]
    return weight * np.concatenate([[1.0, loss], *learner.results.thetas[0, [0, -1]]])


def train_on_blocks(
    data: Summable, recipes: Sequence[Recipe], models: Models, plan: Plan
) -> list[Run]:
    (recipe,) = recipes
    assert isinstance(data, BlockDataset)
    if 0 < recipe.average_from < np.inf:
        raise ValueError(
            "On Dask arrays, average must be True or False: blocks have no common step count."
        )
    return [_train_one(data, *plan.member(recipe, role), models, plan) for role in data.roles]


def _train_one(data: BlockDataset, recipe: Recipe, role: Role, models: Models, plan: Plan) -> Run:
    states, standings = initial_states([[(recipe, role)]]), np.zeros(1, STANDING)
    states["best"], states["current_rate"], standing = np.inf, recipe.rate, standings[0]
    theta = Thetas(models, [role.model], ALL_COLUMNS)[0]
    history, losses = np.zeros_like(theta), list[float]()
    while standing["status"] == Status.running:
        local = recipe._replace(rate=states["current_rate"].item(), max_epochs=1)
        epoch = partial(_local_epoch, local, role, theta, len(losses), plan.seeds[role.model])
        found = data.sum_over_blocks(epoch)
        losses.append(found[1] / found[0])
        theta, published = found[2:].reshape(2, -1) / found[0]
        history += published
        penalty = recipe.l1 * np.abs(theta[:-1]).sum() + recipe.l2 / 2 * theta[:-1] @ theta[:-1]
        states["epoch"] = standing["epochs"] = len(losses)
        standing["objective"], standing["steps"] = losses[-1] + penalty, len(losses) * data.n_rows
        judge_score(states, standings, 0, -standing["objective"])
        if not can_hold(models, theta):
            standing["status"] = Status.overflowed
        elif losses[-1] > recipe.hopeless_loss:
            standing["status"] = Status.abandoned
        if plan.reporter:
            plan.reporter.epoch_ended(theta, losses[-1], Standing._make(standing.tolist()))
    if recipe.average_from == 0:
        theta, standing["averaged"] = history / len(losses), standing["steps"]
    assign(models, role.model, ALL_COLUMNS, theta)
    models.standings[role.model] = standing
    return Run(int(standing["status"]), np.array(losses), is_approximate=True)
