"""`partial_fit` on a sparse chunk that touches few of very many columns, as hashed text does.

Training sees only the touched columns, and one more that no row touches. That one starts at 1, and
so ends as the factor by which every untouched weight has shrunk.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastsgd._data.features import require_finite
from fastsgd._data.views import read_only
from fastsgd._estimators.memory import Memory
from fastsgd._estimators.problems import Problem
from fastsgd._kernels.layout import renumber_columns
from fastsgd._kernels.state import Recipe
from fastsgd._simd.loads import Floats

_FEWEST_COLUMNS, _COLUMNS_PER_ENTRY = 2**15, 4


class Narrowed(NamedTuple):
    problem: Problem
    columns: NDArray[np.int64]

    @staticmethod
    def suits(problem: Problem, recipe: Recipe, memories: list[Memory]) -> bool:
        rows = problem.table.examples.rows
        is_wide = rows.n_columns >= max(_FEWEST_COLUMNS, _COLUMNS_PER_ENTRY * rows.values.size)
        only_shrinks = not recipe.l1 and recipe.average_from == math.inf
        return is_wide and only_shrinks and not any("iterates" in memory for memory in memories)

    @classmethod
    def of(cls, problem: Problem) -> Self:
        rows = problem.table.examples.rows
        require_finite(rows)  # while columns still have their own numbers
        renumbered, columns = np.empty_like(rows.columns), np.empty(rows.columns.size, np.int64)
        count = renumber_columns(
            rows.columns, np.zeros(rows.n_columns, np.uint32), renumbered, columns
        )
        rows = rows._replace(columns=read_only(renumbered, renumbered.dtype), n_columns=count + 1)
        parts = [part.viewed(rows=rows) for part in problem.parts]
        return cls(
            problem._replace(table=problem.table.viewed(rows=rows), parts=parts), columns[:count]
        )

    def thetas(self, coefs: NDArray[Any], intercepts: NDArray[Any]) -> Floats:
        return np.column_stack([coefs.take(self.columns, axis=1), np.ones(len(coefs)), intercepts])

    def write(self, coefs: NDArray[Any], narrow: NDArray[Any]) -> None:
        for new, coef in zip(np.atleast_2d(narrow), np.atleast_2d(coefs), strict=True):
            coef *= new[-1]
            coef[self.columns] = new[:-1]
