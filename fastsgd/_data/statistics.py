"""Weighted moments of a table's columns and targets, computed once for each table."""

import math
from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from fastsgd._data import passes
from fastsgd._data.table import Summable
from fastsgd._kernels.losses import SQUARED_ERROR
from fastsgd._simd.loads import Floats

Result = TypeVar("Result")

WIDEST_FOR_COVARIANCE = 512
_NARROW = 48
_CANCELLED = 1e-4  # a variance that is less of the mean square is summed again, around the mean


class TargetMoments(NamedTuple):
    weight: float
    effective_rows: float  # so many rows of equal weight would give as certain a mean
    mean: float
    variance: float


def _once_per_table(function: Callable[[Summable], Result]) -> Callable[[Summable], Result]:
    results: WeakKeyDictionary[Summable, Result] = WeakKeyDictionary()

    @wraps(function)
    def remembering(table: Summable) -> Result:
        if (result := results.get(table)) is None:
            result = results[table] = function(table)
        return result

    return remembering


@_once_per_table
def moments(table: Summable) -> passes.Moments:
    """Raises FloatingPointError if the table has values whose squares overflow."""
    result: passes.Moments = table.total(passes.column_moments)
    if not math.isfinite(result.variance.sum() + np.einsum("i,i", result.mean, result.mean)):
        raise FloatingPointError
    return result


@_once_per_table
def target_moments(table: Summable) -> TargetMoments:
    """They follow from the squared error of a constant."""
    mean = 0.0
    for _ in range(2):
        sums = table.total(passes.loss_sums, SQUARED_ERROR, 0.0, np.array((mean,)), threaded=False)
        if not sums.weight:
            return TargetMoments(0.0, 0.0, 0.0, 0.0)
        shift, squares = -sums.slope / sums.weight, 2 * sums.loss / sums.weight
        mean, variance = mean + shift, squares - shift * shift
        if variance >= _CANCELLED * squares:
            break
    variance = 0.0 if variance <= 1e-28 * mean * mean else variance
    n_rows = (
        sums.weight / sums.squared_weight * sums.weight if sums.squared_weight else table.n_rows
    )
    return TargetMoments(sums.weight, n_rows, mean, variance)


def gram(table: Summable, centre: Floats) -> Floats:
    # BLAS brings its own threads to all but narrow tables.
    return table.total(passes.gram, centre, threaded=centre.size <= _NARROW)


@_once_per_table
def covariance(table: Summable) -> Floats:
    columns = moments(table)
    return gram(table, columns.mean)[:-1, :-1] / columns.weight
