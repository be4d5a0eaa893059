"""Running moments of a stream, and the standardised coordinates that they define."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastsgd._data import passes
from fastsgd._data.statistics import WIDEST_FOR_COVARIANCE, covariance, moments, target_moments
from fastsgd._data.table import Summable
from fastsgd._kernels.losses import LOSSES, SHARP
from fastsgd._kernels.state import Recipe
from fastsgd._simd.loads import Floats
from fastsgd._solvers.sgd import Model


class Scaling(NamedTuple):
    is_centred: bool  # wide sparse rows are not, to keep them sparse
    has_intercept: bool
    n_rows: float
    weight: float
    target_mean: float
    target_variance: float
    mean: Floats
    variance: Floats
    # The columns' covariance with each other and, last, with y. Kept where it decides the optimum.
    covariance: Floats | None

    @classmethod
    def of(cls, table: Summable, recipe: Recipe, is_sparse: bool, is_class: bool) -> Self:
        has_intercept, is_narrow = (
            bool(recipe.intercept_rate),
            table.n_columns <= WIDEST_FOR_COVARIANCE,
        )
        (weight, _, mean, variance), products = moments(table), None
        _, _, target_mean, target_variance = target_moments(table)
        if is_narrow and LOSSES[recipe.loss].is_quadratic and not (recipe.l1 or is_class):
            mean_model = np.append(np.zeros_like(mean), target_mean)
            gradient = table.total(
                passes.loss_sums, recipe.loss, 0.0, mean_model, SHARP, True
            ).gradient
            products = np.column_stack(
                [covariance(table), (gradient[-1] * mean - gradient[:-1]) / weight]
            )
        is_centred = has_intercept and (is_narrow or not is_sparse)
        return cls(
            is_centred,
            has_intercept,
            float(table.n_rows),
            weight,
            target_mean,
            target_variance,
            mean,
            variance,
            products,
        )

    def merged(self, new: Self) -> Self:
        share = new.weight / (self.weight + new.weight)
        gap, target_gap = new.mean - self.mean, new.target_mean - self.target_mean

        def pooled(old: Any, added: Any, between: Any) -> Any:
            return (1 - share) * (old + share * between) + share * added

        products = None
        if self.covariance is not None and new.covariance is not None:
            gaps = np.outer(gap, np.append(gap, target_gap))
            products = pooled(self.covariance, new.covariance, gaps)
        return self._replace(
            n_rows=self.n_rows + new.n_rows,
            weight=self.weight + new.weight,
            target_mean=self.target_mean + share * target_gap,
            target_variance=pooled(self.target_variance, new.target_variance, target_gap**2),
            mean=self.mean + share * gap,
            variance=pooled(self.variance, new.variance, gap**2),
            covariance=products,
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

    def from_raw(self, raw: Floats) -> Floats:
        return np.append(raw[:-1] * self.spread, raw[-1] + np.einsum("i,i", raw[:-1], self.centre))

    def settled_at(self, theta: Floats) -> Model:
        """A model that carries on as if `theta` were the average of all steps so far."""
        return Model(theta, self.n_rows, theta * self.n_rows, self.n_rows)

    def restart(self, ruined: Model, is_class: bool) -> Model:
        """No weights, and for a regression the mean target."""
        theta = np.zeros_like(ruined.theta)
        if not self.has_intercept:
            theta[-1] = ruined.theta[-1] if np.isfinite(ruined.theta[-1]) else 0.0
        elif not is_class:
            theta[-1] = self.target_mean
        return Model(theta)
