"""What a fit was asked to minimise, and how models are compared under it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastsgd._data import passes
from fastsgd._data.passes import GRADIENT, LOSS, SQUARED_SLOPE
from fastsgd._data.statistics import target_moments
from fastsgd._data.targets import Floats
from fastsgd._kernels.batch import Selection
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.losses import Loss
from fastsgd._kernels.state import Recipe


class Constant(NamedTuple):
    """The best model without weights."""

    intercept: float
    value: float
    curvature: float  # of a quadratic with this value and the same mean squared slope


class Evaluation(NamedTuple):
    value: float
    loss: float  # without the penalty
    gradient: Floats  # without the L1 penalty


@dataclass
class Objective:
    """The weighted loss over the number of rows, plus the penalty."""

    table: Any  # a Summable; a Table wherever rows are picked from it
    loss: int
    epsilon: float
    l1: float
    l2: float
    fixed_intercept: float | None

    @classmethod
    def of(cls, table: Any, recipe: Recipe, theta: Floats) -> Self:
        # Zero weights minimise the perceptron loss, so its rescue borrows the hinge's margin.
        loss = Loss.hinge.value if recipe.loss == Loss.perceptron else recipe.loss
        fixed = (
            None if recipe.intercept_rate else float(theta[-1]) if np.isfinite(theta[-1]) else 0.0
        )
        return cls(table, loss, recipe.epsilon, recipe.l1, recipe.l2, fixed)

    def loss_sums(
        self, theta: Floats, rounding: float = 0.0, with_gradient: bool = False
    ) -> Floats:
        arguments = self.loss, self.epsilon, theta, rounding, with_gradient
        return (
            self.table.total(passes.loss_sums, *arguments, threaded=theta.size > 1)
            / self.table.n_rows
        )

    def evaluate(
        self, theta: Floats, rounding: float = 0.0, with_gradient: bool = False
    ) -> Evaluation:
        sums, coef = self.loss_sums(theta, rounding, with_gradient), theta[:-1]
        value, gradient = sums[LOSS], sums[GRADIENT]
        if self.l2:
            value += 0.5 * self.l2 * np.einsum("i,i", coef, coef)
            if with_gradient:
                gradient[:-1] += self.l2 * coef
        if self.l1:
            value += self.l1 * np.abs(coef).sum()
        return Evaluation(value, sums[LOSS], gradient)

    @cached_property
    def constant(self) -> Constant:
        """The better of the mean and the median; if that fits perfectly, zero sets the scale."""
        weight, mean, variance = target_moments(self.table)
        share = weight / self.table.n_rows
        if self.loss == Loss.squared_error:
            return Constant(mean, share * (variance or mean**2) / 2, share)
        options = mean, self.table.total(passes.median_sum, threaded=False) / weight
        results = [(self.loss_sums(np.array([option])), option) for option in options]
        sums, intercept = min(results, key=lambda result: result[0][LOSS])
        if not (variance and sums[LOSS]):
            sums = self.loss_sums(np.zeros(1))
        return Constant(intercept, sums[LOSS], 0.5 * sums[SQUARED_SLOPE] / sums[LOSS])


class Regression(NamedTuple):
    """One target. Its error is the objective, over that of the best constant."""

    objectives: list[Objective]

    def subset(self, row_numbers: Any) -> "Regression":
        return Regression([replace(o, table=o.table.subset(row_numbers)) for o in self.objectives])

    def error(self, thetas: Floats) -> float:
        (objective,) = self.objectives
        return objective.evaluate(thetas[0]).value / objective.constant.value

    def row_errors(self, thetas: Floats) -> Floats:
        (objective,) = self.objectives
        examples, selection = objective.table.examples, objective.table.selection
        targets, weights = passes.targets_and_weights(examples, selection)
        predicted = passes.predictions(examples.rows, selection, thetas).ravel()
        return (
            weights
            * passes.losses_and_slopes(objective.loss, objective.epsilon, targets, predicted)[0]
        )


def _mistakes(
    examples: Examples, selection: Selection, thetas: Floats, class_weights: Floats
) -> Floats:
    """Two lines: each row's weight if it is misclassified, and its weight."""
    classes, weights = passes.targets_and_weights(examples, selection)
    weights *= class_weights[classes.astype(np.intp)]
    wrong = passes.winning_class(passes.predictions(examples.rows, selection, thetas)) != classes
    return np.array([weights * wrong, weights])


def _mistake_sums(*arguments: Any) -> Floats:
    return _mistakes(*arguments).sum(axis=1)


class Classification(NamedTuple):
    """One objective for each row of `coef_`. The error is the weighted share of mistakes."""

    objectives: list[Objective]
    table: Any  # with class numbers for targets
    class_weights: Floats

    def subset(self, row_numbers: Any) -> "Classification":
        objectives = Regression(self.objectives).subset(row_numbers).objectives
        return Classification(objectives, self.table.subset(row_numbers), self.class_weights)

    def error(self, thetas: Floats) -> float:
        wrong, weight = self.table.total(_mistake_sums, thetas, self.class_weights)
        return float(wrong / weight)

    def row_errors(self, thetas: Floats) -> Floats:
        return _mistakes(self.table.examples, self.table.selection, thetas, self.class_weights)[0]


Task = Regression | Classification
