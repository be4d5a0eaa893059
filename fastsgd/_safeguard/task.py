"""The objectives that stand or fall together: one target's, or those of all classes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from fastsgd._data import sums
from fastsgd._data.dataset import Dataset, Summable
from fastsgd._data.sums import ThetaList
from fastsgd._kernels.batch import Selection, count_pairs
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.losses import LOSSES
from fastsgd._kernels.state import Recipe, Role
from fastsgd._simd.loads import Floats
from fastsgd._solvers.learner import NONE_HELD_OUT
from fastsgd._solvers.objective import Objective
from fastsgd._solvers.optimum import hessian_cost, minimise, threads_for
from fastsgd._solvers.training import Run
from fastsgd._threads import map_threads

_MOST_TO_STANDARDISE = 512
_CHEAP_HESSIAN = 8.0  # passes
_TEXT_ALLOWANCE = 30.0  # rows of unit length, as text has, are what the default penalty is made for


class Penalty(NamedTuple):
    factor: float  # for alpha
    variances: Floats | None  # if it is on standardised columns
    # Against the objective's own, on any one column:
    lightest: float
    heaviest: float


class Verdict(NamedTuple):
    thetas: Floats
    is_rescue: bool = True  # and not just the polish of an approximate run
    penalty: Penalty | None = None  # if not the objective's own


class Task(NamedTuple):
    data: Summable  # with class numbers for targets, if there are classes
    objectives: Sequence[Objective]

    @classmethod
    def of(cls, data: Summable, roles: Sequence[Role], recipe: Recipe, thetas: ThetaList) -> Self:
        objectives = [
            Objective.of(data.part(role), recipe, 0.0 if recipe.intercept_rate else thetas[k][-1])
            for k, role in enumerate(roles)
        ]
        return cls(objectives[0].data if data.classes is None else data, objectives)

    @property
    def scale(self) -> float:
        """The loss of the best constant model."""
        return sum([objective.constant.value for objective in self.objectives])

    @property
    def has_classes(self) -> bool:
        return self.data.classes is not None

    @property
    def is_wide(self) -> bool:
        return hessian_cost(self.objectives[0]) > _CHEAP_HESSIAN

    @property
    def ignores_size(self) -> bool:
        """Whether users see only the classes' order, to which inflated weights do no harm."""
        has_probabilities = LOSSES[self.objectives[0].loss].has_probabilities
        return self.has_classes and not has_probabilities

    def subset(self, row_numbers: NDArray[np.integer] | Floats) -> Self:
        data = cast(Dataset, self.data).subset(row_numbers)
        objectives = [
            each._replace(data=data.with_targets_of(cast(Dataset, each.data)))
            for each in self.objectives
        ]
        return type(self)(data, objectives)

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

    def value(self, thetas: ThetaList) -> float:
        return sum([each.value(theta) for each, theta in zip(self.objectives, thetas, strict=True)])

    def optimum(self, is_rough: bool = False) -> Floats:
        thetas = map_threads(
            lambda each: minimise(each, is_rough=is_rough)[0],
            self.objectives,
            threads_for(self.data),
        )
        return np.array(list(thetas))

    def fitted_penalty(self) -> Penalty:
        """The penalty that weighs on this data as the objective's does on data of unit size."""
        objective, columns = self.objectives[0], self.data.moments
        constant, variance = objective.constant, columns.variance
        if self.has_classes:
            curvature = slope = columns.weight / self.data.n_rows
        else:
            curvature = constant.curvature / min(LOSSES[objective.loss].curvature, 2.0)
            slope = math.sqrt(2 * constant.value * constant.curvature)
        if variance.size > _MOST_TO_STANDARDISE and columns.nonzeros:
            lowest = highest = _TEXT_ALLOWANCE * variance.sum() * columns.weight / columns.nonzeros
            units = None
        else:
            units = variance if (lowest := variance.min()) else np.where(variance, variance, 1.0)
            lowest, highest = lowest or units.min(), units.max()

        def factor(size: float) -> float:
            by_l1 = math.sqrt(size) * slope if objective.l1 else math.inf
            return float(min(size * curvature if objective.l2 else math.inf, by_l1))

        if units is None:
            return Penalty(factor(lowest), None, factor(lowest), 0.0)
        return Penalty(factor(1.0), units, factor(lowest), factor(highest))

    def visible(self, thetas: ThetaList) -> Floats:
        """Accuracy and mean Gini. Rows are ranked only against others of their block."""
        return visible_scores(self.data.total(_visible_sums_of, thetas, self.data.class_weights))


class Candidate(NamedTuple):
    """The models that are being judged, one for each objective, and what is known of them."""

    thetas: ThetaList
    examined: Sequence[int]  # the models that speak for all
    epochs: float = math.inf  # how much work they took
    travel: float = math.inf  # the sum of their step sizes
    running_losses: Sequence[float] = ()  # in the last epoch
    are_losses_telling: bool = False
    overshot: bool = False
    validation: NDArray[np.bool_] = NONE_HELD_OUT  # rows that they have not seen

    @classmethod
    def of(
        cls, thetas: ThetaList, runs: Sequence[Run], task: Task, validation: NDArray[np.bool_]
    ) -> Self:
        # Running losses ignore weights, and say little of a model that one row can still upset.
        targets = task.objectives[0].data.target_moments
        is_unweighted = targets.weight == targets.effective_rows == task.data.n_rows
        losses = [run.losses[-1] for run in runs]
        return cls(
            thetas,
            spokesmen(task, losses) if len(runs) > 1 and task.is_wide else range(len(runs)),
            runs[0].losses.size,
            runs[0].travel,
            losses,
            is_unweighted and not any(run.overshoots_still for run in runs),
            any(run.overshot for run in runs),
            validation,
        )


def spokesmen(task: Task, losses: Sequence[float]) -> Sequence[int]:
    """Classes share their rows and their steps. Where it would be dear to look at all, those with
    the most loss, outright or for their size, speak for the others."""
    if len(losses) <= 3:
        return range(len(task.objectives))
    relative = np.divide(losses, [objective.constant.value for objective in task.objectives])
    worst = np.column_stack([np.argsort(losses), relative.argsort()])[::-1].ravel()
    return sorted(list(dict.fromkeys(worst.tolist()))[: 2 + len(losses) // 12])


def _visible_sums_of(
    examples: Examples, selection: Selection, thetas: ThetaList, class_weights: Floats
) -> Floats:
    scores = sums.predictions(examples.rows, selection, thetas)
    return visible_sums(examples, selection, scores, class_weights)


def visible_sums(
    examples: Examples, selection: Selection, scores: Floats, class_weights: Floats
) -> Floats:
    """Two lines: the weight of correct rows and each model's lead in pairs, over their totals."""
    classes, weights = sums.targets_and_weights(examples, selection)
    weights *= class_weights[classes.astype(np.intp)]
    pairs = [(weights[sums.winning_class(scores) == classes].sum(), weights.sum())]
    for positive, own in enumerate(scores.T.copy(), scores.shape[1] == 1):
        pairs.append(count_pairs(own, own.argsort(), classes, weights, float(positive)))
    return np.array(pairs).T


def visible_scores(totals: Floats) -> Floats:
    (right, *leads), (weight, *pairs) = totals.tolist()
    ginis = [lead / count for lead, count in zip(leads, pairs, strict=True) if count] or [0.0]
    return np.array((right / weight if weight else 0.0, sum(ginis) / len(ginis)))
