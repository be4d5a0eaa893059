"""Guarding `partial_fit`, which cannot refit.

Once a stream has blown up, its model lives in standardised coordinates: columns are centred and
scaled by their running moments, no step may overshoot, and the iterates are averaged.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from fastsgd import _passes
from fastsgd._inputs.features import as_rows
from fastsgd._inputs.sparse import read_only
from fastsgd._inputs.targets import Floats
from fastsgd._safeguard.solver import WIDEST_TO_WHITEN
from fastsgd._safeguard.verdict import is_ruined, unweighted_loss
from fastsgd._shuffles import permutation, repeated_shuffle
from fastsgd._table import Summable, Table
from fastsgd._training import Model, Run, train
from fastsgd.kernels.batch import Selection
from fastsgd.kernels.examples import NO_CLASS, Examples
from fastsgd.kernels.losses import Loss
from fastsgd.kernels.rows import SparseRows
from fastsgd.kernels.schedules import Rule
from fastsgd.kernels.state import Recipe

LOSS_FACTOR = 10.0
"""A regression has blown up at this many times the loss of predicting zero."""

CLASS_LOSS_LIMIT = 1e12
"""A classifier's scores have no natural size, so only a runaway loss counts."""

RESTARTED = (
    "The weights were dropped, and the stream goes on with steps that ignore the columns' scale."
)

_RATE, _POWER = 0.1, 0.25
_STEP_CAP = 0.5  # half of the step that fits a row exactly, so that no loss overshoots


def has_blown_up(table: Table, recipe: Recipe, run: Run, zero_loss: float, largest: float) -> bool:
    if is_ruined(run, largest):
        return True
    if not run.overshot:
        return False
    loss = unweighted_loss(table, recipe, run.model.theta)
    if table.examples.positive != NO_CLASS:
        return not max(loss, run.losses[-1]) <= CLASS_LOSS_LIMIT
    return not loss <= LOSS_FACTOR * zero_loss


class Scaling(NamedTuple):
    """Running moments of the stream, and the coordinates that they define."""

    is_centred: bool  # wide sparse rows are not, to keep them sparse
    has_intercept: bool
    n_rows: float
    target_sums: Floats  # weighted: of 1, y and y²
    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, table: Summable, recipe: Recipe, is_sparse: bool) -> Self:
        has_intercept = bool(recipe.intercept_rate)
        is_centred = has_intercept and not (is_sparse and table.n_columns > WIDEST_TO_WHITEN)
        _, mean, variance = _passes.column_moments(table)
        if not np.isfinite(variance).all():
            raise FloatingPointError
        sums = table.total(_passes.target_sums)[:3]
        return cls(is_centred, has_intercept, float(table.n_rows), sums, mean, variance)

    def merged(self, new: Self) -> Self:
        sums = self.target_sums + new.target_sums
        share, gap = new.target_sums[0] / sums[0], new.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * new.variance
        return self._replace(
            n_rows=self.n_rows + new.n_rows,
            target_sums=sums,
            mean=self.mean + share * gap,
            variance=variance,
        )

    @property
    def centre(self) -> Floats:
        return self.mean if self.is_centred else np.zeros_like(self.mean)

    @property
    def spread(self) -> Floats:
        return np.sqrt(self.variance if self.is_centred else self.variance + self.mean**2)

    @property
    def factors(self) -> Floats:
        """What centred columns are multiplied by; a constant column is left out."""
        spread = self.spread
        return np.divide(1.0, spread, out=np.zeros_like(spread), where=spread > 0)

    def to_raw(self, theta: Floats) -> Floats:
        coef = theta[:-1] * self.factors
        return np.append(coef, theta[-1] - np.einsum("i,i", coef, self.centre))

    def resume_from(self, raw: Floats) -> Model:
        """A model that carries on from an optimum, as if that were the average so far."""
        theta = np.append(raw[:-1] * self.spread, raw[-1] + np.einsum("i,i", raw[:-1], self.centre))
        return Model(theta, self.n_rows, theta * self.n_rows, self.n_rows)

    def restart(self, ruined: Model, is_class: bool) -> Model:
        """No weights, and for a regression the mean target."""
        theta = np.zeros_like(ruined.theta)
        if not self.has_intercept:
            theta[-1] = ruined.theta[-1]
        elif not is_class:
            theta[-1] = self.target_sums[1] / self.target_sums[0]
        return Model(theta)


def _scale_free(recipe: Recipe, scaling: Scaling, is_class: bool) -> Recipe:
    weight, total, squares = scaling.target_sums
    # Where the slope does not grow with the error, the step has to carry the target's scale.
    target_spread, unit = math.sqrt(max(squares / weight - (total / weight) ** 2, 0.0)), 1.0
    if recipe.loss == Loss.epsilon_insensitive and not is_class:
        unit = target_spread or 1.0
    elif recipe.loss == Loss.huber and recipe.epsilon and not is_class:
        unit = max(target_spread / recipe.epsilon, 1.0)
    # The widest column's penalty: exact if all share a scale, and otherwise on the light side.
    widest = scaling.spread.max() or 1.0
    return Recipe(
        loss=recipe.loss,
        epsilon=recipe.epsilon,
        l1=recipe.l1 / widest,
        l2=recipe.l2 / widest**2,
        rule=Rule.capped.value,
        rate=_RATE * unit * scaling.n_rows / weight,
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
        values = rows.values * factors[rows.columns]
        values.flags.writeable = False
        yield examples._replace(rows=rows._replace(values=values)), seed
        return
    shuffled = Selection(permutation(rows.n_rows, seed), 0, rows.n_rows)
    for part, block in _passes.dense_blocks(rows, shuffled, scaling.centre):
        piece = as_rows(block[:, :-1] * factors)
        yield (
            Table.of(piece, *map(read_only, _passes.targets_and_weights(examples, part))).examples,
            None,
        )


def learn(table: Table, recipe: Recipe, scaling: Scaling, model: Model, seed: int | None) -> Run:
    """One pass over a chunk, with `model` in the coordinates of `scaling`."""
    recipe, loss = _scale_free(recipe, scaling, table.examples.positive != NO_CLASS), 0.0
    for examples, piece_seed in _standardised(table, scaling, seed):
        n_rows = examples.rows.n_rows
        (run,) = train(examples, [recipe], [model], repeated_shuffle(n_rows, piece_seed))
        model, loss = run.model, loss + np.nan_to_num(run.losses) * (n_rows / table.n_rows)
    return Run(model, run.status, np.asarray(loss))
