"""Weighted moments of a table's columns and targets, computed once for each table."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from fastsgd._data import passes
from fastsgd._data.table import Summable
from fastsgd._data.targets import Floats
from fastsgd._kernels.batch import Selection
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.losses import Loss

Result = TypeVar("Result")

WIDEST_FOR_COVARIANCE = 512
_NARROW = 48
_CANCELLED = 1e-4  # a variance that is less of the mean square is summed again, around the mean


class Moments(NamedTuple):
    weight: float
    mean: Floats
    variance: Floats  # exactly zero for a constant column


def _once_per_table(function: Callable[[Summable], Result]) -> Callable[[Summable], Result]:
    results: WeakKeyDictionary[Summable, Result] = WeakKeyDictionary()

    @wraps(function)
    def remembering(table: Summable) -> Result:
        if (result := results.get(table)) is None:
            result = results[table] = function(table)
        return result

    return remembering


@_once_per_table
def moments(table: Summable) -> Moments:
    """Raises FloatingPointError if the table has no weight, or values whose squares overflow."""
    mean = np.zeros(table.n_columns)
    for _ in range(2):
        sums = table.total(passes.deviation_sums, mean)
        weight = sums[0, 0]
        shift, squares = sums[1:] / weight
        mean, variance = mean + shift, squares - shift**2
        if (variance >= _CANCELLED * squares).all():
            break
    if not np.isfinite(variance + mean**2).all():
        raise FloatingPointError
    return Moments(weight, mean, np.where(variance <= (1e-14 * mean) ** 2, 0.0, variance))


@_once_per_table
def target_moments(table: Summable) -> tuple[float, float, float]:
    """The total weight, and the targets' mean and variance: the squared error of a constant."""
    mean = 0.0
    for _ in range(2):
        sums = table.total(
            passes.loss_sums,
            Loss.squared_error.value,
            0.0,
            np.array((mean,)),
            0.0,
            True,
            threaded=False,
        )
        weight = sums[passes.WEIGHT]
        shift, squares = -sums[-1] / weight, 2 * sums[passes.LOSS] / weight
        mean, variance = mean + shift, squares - shift**2
        if variance >= _CANCELLED * squares:
            break
    return weight, mean, 0.0 if variance <= (1e-14 * mean) ** 2 else variance


def _estimated_gram(
    examples: Examples, selection: Selection, every: int, *arguments: Any
) -> Floats:
    chosen = np.arange(selection.start, selection.stop, every, dtype=np.uint32)
    share = chosen.size / (selection.stop - selection.start)
    return passes.gram(examples, Selection(chosen, 0, chosen.size), *arguments) / share


def gram(table: Summable, centre: Floats, reweigh: Any = None, every: int = 1) -> Floats:
    """`passes.gram` over the table, or as estimated from `every` so many rows of a whole one."""
    function, thinning = (passes.gram, ()) if every == 1 else (_estimated_gram, (every,))
    # BLAS brings its own threads to all but narrow tables.
    return table.total(function, *thinning, centre, reweigh, threaded=centre.size <= _NARROW)


@_once_per_table
def covariance(table: Summable) -> Floats:
    weight, mean, _ = moments(table)
    return gram(table, mean)[:-1, :-1] / weight
