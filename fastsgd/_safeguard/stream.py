"""Guarding `partial_fit`, which cannot refit.

Once a stream has blown up, its model lives in standardised coordinates: columns are centred and
scaled by their running moments. Squared error on a narrow table then takes Newton steps, which no
row order can mislead. Everything else takes SGD steps that cannot overshoot, and averages them.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastsgd._data import passes
from fastsgd._data.features import as_rows
from fastsgd._data.table import Table
from fastsgd._data.views import read_only
from fastsgd._kernels.batch import Selection
from fastsgd._kernels.examples import NO_CLASS, Examples
from fastsgd._kernels.losses import HUBER, INSENSITIVE
from fastsgd._kernels.rows import SparseRows
from fastsgd._kernels.schedules import Rule
from fastsgd._kernels.state import Recipe, Status
from fastsgd._safeguard.scaling import Scaling
from fastsgd._simd.loads import Floats
from fastsgd._solvers.sgd import Model, Run, train
from fastsgd._solvers.shuffles import permutation, repeated_shuffle

LOSS_FACTOR = 10.0
"""A regression has blown up at this many times the loss of predicting zero."""

CLASS_LOSS_LIMIT = 1e12
"""A classifier's scores have no natural size, so only a runaway loss counts."""

_ZERO_MODEL = np.zeros(1)
_RATE, _POWER = 0.1, 0.25
_STEP_CAP = 0.5  # half of the step that fits a row exactly, so that no loss overshoots


def typical_loss(table: Table, recipe: Recipe, theta: Floats = _ZERO_MODEL) -> float:
    """The loss of `theta`, averaged by weight."""
    sums = table.total(
        passes.loss_sums, recipe.loss, recipe.epsilon, theta, threaded=theta.size > 1
    )
    return sums.loss / sums.weight if sums.weight else 0.0


def has_blown_up(table: Table, recipe: Recipe, run: Run, zero_loss: float) -> bool:
    if not run.overshot:
        return False
    loss = typical_loss(table, recipe, run.model.theta)
    if table.examples.positive != NO_CLASS:
        return not max(loss, run.losses[-1]) <= CLASS_LOSS_LIMIT
    return not loss <= LOSS_FACTOR * zero_loss


def _scale_free(recipe: Recipe, scaling: Scaling, is_class: bool) -> Recipe:
    # Where the slope does not grow with the error, the step has to carry the target's scale.
    target_spread, unit = math.sqrt(scaling.target_variance), 1.0
    if recipe.loss == INSENSITIVE and not is_class:
        unit = target_spread or 1.0
    elif recipe.loss == HUBER and recipe.epsilon and not is_class:
        unit = max(target_spread / recipe.epsilon, 1.0)
    # The widest column's penalty: exact if all share a scale, and otherwise on the light side.
    widest = scaling.spread.max() or 1.0
    return Recipe(
        loss=recipe.loss,
        epsilon=recipe.epsilon,
        l1=recipe.l1 / widest,
        l2=recipe.l2 / widest**2,
        rule=Rule.capped.value,
        rate=_RATE * unit * scaling.n_rows / scaling.weight,
        power=_POWER,
        step_cap=_STEP_CAP * unit,
        intercept_rate=float(scaling.has_intercept),
        average_from=0.0,
    )


def _standardised(
    table: Table, scaling: Scaling, seed: int | None
) -> Iterator[tuple[Examples, int | None]]:
    """The chunk in pieces, each with the seed that shuffles it."""
    examples, factors = table.examples, scaling.factors
    rows = examples.rows
    if isinstance(rows, SparseRows) and not scaling.is_centred:
        values = read_only(rows.values * factors[rows.columns])
        yield examples._replace(rows=rows._replace(values=values)), seed
        return
    shuffled = Selection(permutation(rows.n_rows, seed), 0, rows.n_rows)
    for part, block in passes.dense_blocks(rows, shuffled, scaling.centre):
        piece = as_rows(block[:, :-1] * factors)
        yield (
            Table.of(piece, *map(read_only, passes.targets_and_weights(examples, part))).examples,
            None,
        )


def _newton_step(recipe: Recipe, scaling: Scaling, products: Floats, theta: Floats) -> Floats:
    """Towards the optimum of all rows so far; damped, as the first few can be fitted too well."""
    factors, intercept = scaling.factors, scaling.target_mean
    if not scaling.has_intercept:
        intercept = theta[-1]
        products = products + np.outer(
            scaling.mean, np.append(scaling.mean, scaling.target_mean - intercept)
        )
    hessian = products[:, :-1] * factors * factors[:, None]
    damping = max(factors.size / scaling.n_rows**2, 1e-10)
    l2 = recipe.l2 * scaling.n_rows / scaling.weight
    hessian[np.diag_indices_from(hessian)] += l2 * factors**2 + damping
    return np.append(
        np.linalg.solve(hessian, products[:, -1] * factors + damping * theta[:-1]), intercept
    )


def learn(table: Table, recipe: Recipe, scaling: Scaling, model: Model, seed: int | None) -> Run:
    """One pass over a chunk, with `model` in the coordinates of `scaling`."""
    if scaling.covariance is not None:
        loss_before = typical_loss(table, recipe, scaling.to_raw(model.published))
        model = scaling.settled_at(
            _newton_step(recipe, scaling, scaling.covariance, model.published)
        )
        return Run(model, Status.out_of_epochs, np.array([loss_before]))
    recipe, loss = _scale_free(recipe, scaling, table.examples.positive != NO_CLASS), np.zeros(1)
    for examples, piece_seed in _standardised(table, scaling, seed):
        n_rows = examples.rows.n_rows
        (run,) = train(examples, [recipe], [model], repeated_shuffle(n_rows, piece_seed))
        model, loss = run.model, loss + np.nan_to_num(run.losses) * (n_rows / table.n_rows)
    return Run(model, run.status, loss)
