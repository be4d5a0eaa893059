"""Weighted moments of a table's columns, computed once for each table."""

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from fastsgd._inputs.targets import Floats
from fastsgd._tables import passes
from fastsgd._tables.table import Summable

Result = TypeVar("Result")

WIDEST_FOR_COVARIANCE = 512


class Moments(NamedTuple):
    weight: float
    mean: Floats
    variance: Floats  # exactly zero for a constant column


def _once_per_table(function: Callable[[Summable], Result]) -> Callable[[Summable], Result]:
    results: WeakKeyDictionary[Summable, Result] = WeakKeyDictionary()

    @wraps(function)
    def remembering(table: Summable) -> Result:
        if table not in results:
            results[table] = function(table)
        return results[table]

    return remembering


@_once_per_table
def moments(table: Summable) -> Moments:
    """Raises FloatingPointError if the table has no weight, or values whose squares overflow."""
    mean = np.zeros(table.n_columns)
    for _ in range(2):  # the second pass, around the first one's mean, does not cancel
        sums = table.total(passes.deviation_sums, mean)
        weight = sums[0, 0]
        shift, squares = sums[1:] / weight
        mean = mean + shift
    variance = squares - shift**2
    if not np.isfinite(variance + mean**2).all():
        raise FloatingPointError
    return Moments(weight, mean, np.where(variance <= (1e-14 * mean) ** 2, 0.0, variance))


@_once_per_table
def covariance(table: Summable) -> Floats:
    weight, mean, _ = moments(table)
    return table.total(passes.gram, mean)[:-1, :-1] / weight
