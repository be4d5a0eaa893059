"""The objectives that stand or fall together: one target's, or those of all classes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastsgd._data import passes
from fastsgd._data.statistics import moments, target_moments
from fastsgd._kernels.batch import Selection, count_pairs
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.losses import LOSSES
from fastsgd._kernels.state import Recipe
from fastsgd._simd.loads import Floats
from fastsgd._solvers.objective import Objective
from fastsgd._solvers.optimum import Search, hessian_cost
from fastsgd._solvers.sgd import Run
from fastsgd._solvers.shuffles import NONE_HELD_OUT
from fastsgd._threads import BLOCK_ENTRIES, map_threads

_EXAMINED_CLASSES = 4
_MOST_TO_STANDARDISE = 512
_CHEAP_HESSIAN = 8.0  # passes
_TEXT_ALLOWANCE = 30.0  # rows of unit length, as text has, are what the default penalty is made for


class Penalty(NamedTuple):
    factor: float  # for alpha
    variances: Floats | None  # if it is on standardised columns
    # Against the objective's own, on any one column:
    lightest: float
    heaviest: float


class Task(NamedTuple):
    table: Any  # with class numbers for targets, if there are classes
    objectives: Sequence[Objective]
    class_weights: Floats | None

    @classmethod
    def of(
        cls, table: Any, parts: Sequence[Any], recipe: Recipe, thetas: Any, class_weights: Any
    ) -> Self:
        pairs = zip(parts, thetas, strict=True)
        objectives = [Objective.of(part, recipe, float(theta[-1])) for part, theta in pairs]
        return cls(table, objectives, class_weights)

    @property
    def scale(self) -> float:
        """The loss of the best constant model."""
        return sum([objective.constant.value for objective in self.objectives])

    @property
    def has_classes(self) -> bool:
        return self.class_weights is not None

    @property
    def is_wide(self) -> bool:
        return hessian_cost(self.objectives[0]) > _CHEAP_HESSIAN

    @property
    def ignores_size(self) -> bool:
        """Whether users see only the classes' order, to which inflated weights do no harm."""
        has_probabilities = LOSSES[self.objectives[0].loss].log_probability
        return self.has_classes and not has_probabilities

    def subset(self, row_numbers: NDArray[Any]) -> Self:
        objectives = [
            each._replace(table=each.table.subset(row_numbers)) for each in self.objectives
        ]
        table = self.table.subset(row_numbers) if self.has_classes else objectives[0].table
        return self._replace(table=table, objectives=objectives)

    def only(self, numbers: Sequence[int]) -> Self:
        if len(numbers) == len(self.objectives):
            return self
        return self._replace(objectives=[self.objectives[number] for number in numbers])

    def changed(self, **changes: Any) -> Self:
        return self._replace(objectives=[each._replace(**changes) for each in self.objectives])

    def under(self, penalty: Penalty) -> Self:
        l1, l2 = (penalty.factor * each for each in (self.objectives[0].l1, self.objectives[0].l2))
        units = 1.0 if penalty.variances is None else np.sqrt(penalty.variances)
        return self.changed(l1=l1, l2=l2, units=units)

    def value(self, thetas: Any) -> float:
        return sum([each.value(theta) for each, theta in zip(self.objectives, thetas, strict=True)])

    def optimum(self, is_rough: bool = False) -> Floats:
        table, columns = self.table, moments(self.table)
        # Larger tables already share their rows among threads, and smaller ones gain nothing.
        is_middling = BLOCK_ENTRIES / 64 < table.n_rows * (table.row_entries + 8) < BLOCK_ENTRIES
        thetas = map_threads(
            lambda each: Search(each, columns).minimum(is_rough),
            self.objectives,
            None if is_middling else 1,
        )
        return np.array(list(thetas))

    def fitted_penalty(self) -> Penalty:
        """The penalty that weighs on this data as the objective's does on data of unit size."""
        objective, columns = self.objectives[0], moments(self.table)
        constant, variance = objective.constant, columns.variance
        if self.has_classes:
            curvature = slope = columns.weight / self.table.n_rows
        else:
            curvature = constant.curvature / LOSSES[objective.loss].curvature
            slope = math.sqrt(2 * constant.value * constant.curvature)
        if variance.size > _MOST_TO_STANDARDISE and columns.nonzeros:
            lowest = highest = _TEXT_ALLOWANCE * variance.sum() * columns.weight / columns.nonzeros
            units: Any = None
        else:
            units = variance if (lowest := variance.min()) else np.where(variance, variance, 1.0)
            lowest, highest = lowest or units.min(), units.max()

        def factor(size: float) -> float:
            by_l1 = math.sqrt(size) * slope if objective.l1 else math.inf
            return float(min(size * curvature if objective.l2 else math.inf, by_l1))

        if units is None:
            return Penalty(factor(lowest), None, factor(lowest), 0.0)
        return Penalty(factor(1.0), units, factor(lowest), factor(highest))

    def visible(self, thetas: Any) -> Floats:
        """Accuracy and mean Gini. Rows are ranked only against others of their block."""
        sums = self.table.total(_visible_sums, np.asarray(thetas), self.class_weights)
        (right, *leads), (weight, *pairs) = sums.tolist()
        ginis = [lead / count for lead, count in zip(leads, pairs, strict=True) if count] or [0.0]
        return np.array((right / weight if weight else 0.0, sum(ginis) / len(ginis)))


class Candidate(NamedTuple):
    """The models that are being judged, one for each objective, and what is known of them."""

    thetas: Sequence[Floats]
    examined: Sequence[int]  # the models that speak for all
    epochs: float = math.inf  # how much work they took
    travel: float = math.inf  # the sum of their step sizes
    running_losses: Sequence[float] = ()  # in the last epoch
    are_losses_telling: bool = False
    overshot: bool = False
    validation: NDArray[np.bool_] = NONE_HELD_OUT  # rows that they have not seen

    @classmethod
    def of(cls, runs: Sequence[Run], task: Task, validation: NDArray[np.bool_]) -> Self:
        # Running losses ignore weights, and say little of a model that one row can still upset.
        targets = target_moments(task.objectives[0].table)
        is_unweighted = targets.weight == targets.effective_rows == task.table.n_rows
        losses = [run.losses[-1] for run in runs]
        return cls(
            [run.model.published for run in runs],
            _examined(task, losses),
            runs[0].losses.size,
            runs[0].travel,
            losses,
            is_unweighted and not any(run.overshoots_still for run in runs),
            any(run.overshot for run in runs),
            validation,
        )


def _examined(task: Task, losses: Sequence[float]) -> Sequence[int]:
    """Classes share their rows and their steps. Where it would be dear to look at all, those with
    the most loss, outright or for their size, speak for the others."""
    if len(losses) <= _EXAMINED_CLASSES or not task.is_wide:
        return range(len(losses))
    relative = np.divide(losses, [objective.constant.value for objective in task.objectives])
    worst = np.column_stack([np.argsort(losses), relative.argsort()])[::-1].ravel()
    return sorted(list(dict.fromkeys(worst.tolist()))[:_EXAMINED_CLASSES])


def _visible_sums(
    examples: Examples, selection: Selection, thetas: Floats, class_weights: Floats
) -> Floats:
    """Two lines: the weight of correct rows and each model's lead in pairs, over their totals."""
    classes, weights = passes.targets_and_weights(examples, selection)
    weights *= class_weights[classes.astype(np.intp)]
    scores = passes.predictions(examples.rows, selection, thetas)
    sums = [(weights[passes.winning_class(scores) == classes].sum(), weights.sum())]
    for positive, own in enumerate(scores.T.copy(), len(thetas) == 1):
        sums.append(count_pairs(own, own.argsort(), classes, weights, float(positive)))
    return np.array(sums).T
