"""The penalty that weighs on some data as the default does on data of unit size."""

import math
from typing import NamedTuple

import numpy as np

from fastsgd._kernels.losses import LOSSES
from fastsgd._simd.loads import Floats
from fastsgd._solvers.optimum import Problem

_MOST_TO_STANDARDISE = 512
_TEXT_ALLOWANCE = 30.0  # rows of unit length, as text has, are what the default penalty is made for


class Penalty(NamedTuple):
    factor: float  # for alpha
    variances: Floats | None  # if it is on standardised columns
    # Against the problem's own, on any one column:
    lightest: float
    heaviest: float

    def applied_to(self, problem: Problem) -> Problem:
        own, units = problem.objectives[0], 1.0 if self.variances is None else self.variances**0.5
        return problem.changed(l1=self.factor * own.l1, l2=self.factor * own.l2, units=units)


def fitted_penalty(problem: Problem) -> Penalty:
    objective, columns = problem.objectives[0], problem.data.moments
    constant, variance = objective.constant, columns.variance
    if problem.data.classes is not None:
        curvature = slope = columns.weight / problem.data.n_rows
    else:
        curvature = constant.curvature / min(LOSSES[objective.loss.code].curvature, 2.0)
        slope = constant.slope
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
