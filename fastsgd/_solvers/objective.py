"""What a fit was asked to minimise. A model `theta` is its weights, then its intercept."""

import math
from typing import NamedTuple, Self

import numpy as np

from fastsgd._data.dataset import Dataset, Summable
from fastsgd._data.sums import NOTHING, LossSums, inner, loss_sums, quantile_sum
from fastsgd._kernels.losses import LOSSES, SHARP, Rounding, solved_code
from fastsgd._kernels.state import Recipe
from fastsgd._simd.loads import Floats


class Constant(NamedTuple):
    """The best model without weights. It sets the scale of everything else."""

    intercept: float
    value: float  # a NumPy float, by which one may divide even if it is zero
    curvature: float  # of a parabola with this value and the same mean squared slope

    @property
    def typical_error(self) -> float:
        return np.sqrt(self.value / self.curvature)


class Objective(NamedTuple):
    """The weighted loss over the number of rows, plus the penalty."""

    data: Summable
    loss: int
    epsilon: float
    l1: float
    l2: float
    fixed_intercept: float | None
    constant: Constant
    units: Floats | float = 1.0  # the penalty is on the weights times these

    @classmethod
    def of(cls, data: Summable, recipe: Recipe, intercept: float) -> Self:
        """`intercept` counts only if the recipe does not fit one."""
        loss = solved_code(recipe.loss)
        fixed = None if recipe.intercept_rate else intercept if math.isfinite(intercept) else 0.0
        constant = _best_constant(data, loss, recipe.epsilon)
        return cls(data, loss, recipe.epsilon, recipe.l1, recipe.l2, fixed, constant)

    def sums(
        self,
        theta: Floats,
        rounding: Rounding = SHARP,
        with_gradient: bool = False,
        offsets: Floats = NOTHING,
    ) -> LossSums:
        arguments = self.loss, self.epsilon, theta, rounding, with_gradient, offsets
        return self.data.total(loss_sums, *arguments)

    def mean_loss(self, theta: Floats) -> float:
        return self.sums(theta).loss / self.data.n_rows

    def penalty(self, theta: Floats) -> float:
        coef = theta[:-1] * self.units
        return 0.5 * self.l2 * inner(coef, coef) + (self.l1 and self.l1 * np.abs(coef).sum())

    def value(self, theta: Floats) -> float:
        return self.mean_loss(theta) + self.penalty(theta)

    def row_losses(self, theta: Floats) -> Floats:
        data, losses = self.data, np.empty(self.data.n_rows)
        assert isinstance(data, Dataset)
        arguments = data.examples, data.selection, self.loss, self.epsilon, theta
        loss_sums(*arguments, row_losses=losses)
        return losses


def _best_constant(data: Summable, loss: int, epsilon: float) -> Constant:
    """If it fits perfectly, zero sets the scale. Overflowing targets raise FloatingPointError."""
    record, (weight, _, mean, variance) = LOSSES[loss], data.target_moments
    if not math.isfinite(mean * mean + variance):
        raise FloatingPointError
    share = weight / data.n_rows
    if record.is_quadratic:
        return Constant(mean, np.float64(share * (variance or mean * mean) / 2), share)

    def sums_at(intercept: float) -> LossSums:
        return data.total(loss_sums, loss, epsilon, np.array((intercept,)), threaded=False)

    options = [record.link(mean)]
    if record.is_margin:
        options = [math.copysign(1.0, mean)]
    elif (
        record.has_corner
        and (quantiles := data.total(quantile_sum, record.best_quantile(epsilon), threaded=False))[
            0
        ]
    ):
        options.append(quantiles[1] / quantiles[0])
    sums, intercept = min(((sums_at(each), each) for each in options), key=lambda x: x[0].loss)
    if not (variance and sums.loss):
        sums = sums_at(0.0)
    curvature = 0.5 * sums.squared_slope / sums.loss if sums.loss else share
    return Constant(intercept, np.float64(sums.loss / data.n_rows), curvature)
