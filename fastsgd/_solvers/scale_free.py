"""The scale-free learner, for streams on which plain steps fail."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import scipy.sparse as sp

from fastsgd._data.dataset import ALL_ROWS
from fastsgd._data.features import as_rows, require_finite
from fastsgd._data.sparse import ALL_COLUMNS, Columns
from fastsgd._data.sums import NOTHING, Moments, as_dense_rows
from fastsgd._data.targets import require_finite_values
from fastsgd._kernels import scale_free
from fastsgd._kernels.batch import Selection
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.losses import LOSSES
from fastsgd._kernels.rows import DenseRows, Rows, padded
from fastsgd._kernels.scale_free import CENTRE, EXTENT, FIGURES, LAST_SEEN, LINES, SQUARES
from fastsgd._kernels.shuffle import HEADER, IN_ORDER, RowNumbers, fill_permutation
from fastsgd._kernels.state import Models, Recipe, Role
from fastsgd._simd.jit import entry_point
from fastsgd._simd.loads import Floats, Records, aligned_zeros

TUNING = [1.0, 0.5, 1.0, 2.0, 0.66, 0.02, 2.0, 2.0]
_WIDEST_FOR_INVERSE = 40  # a row then still costs less than in scikit-learn
_SPARSEST_TO_CENTRE = 8  # columns for each stored entry


@dataclass
class Scales:
    """What the learner knows of the columns. It is stored with a model."""

    figures: Records
    lines: Floats
    columns: Columns = field(default_factory=lambda: ALL_COLUMNS)  # if `lines` has only some
    inverse: Floats = field(default_factory=lambda: np.empty((0, 0)))
    debts: Floats = field(default_factory=lambda: np.empty((0, 0)))

    @classmethod
    def unknown(cls, n_columns: int, row_entries: float) -> Self:
        figures = np.zeros(1, FIGURES)
        figures["is_sparse"] = n_columns > max(
            _WIDEST_FOR_INVERSE, _SPARSEST_TO_CENTRE * row_entries
        )
        return cls(figures, np.empty((LINES, 0)))

    @classmethod
    def after(
        cls, n_rows: float, row_entries: float, moments: Moments, columns: Columns, is_centred: bool
    ) -> Self:
        """As if it had seen the rows of a fit."""
        _, _, mean, variance = moments
        scales = cls.unknown(int(columns[-1]) + 1 if columns.size else mean.size, row_entries)
        scales.lines, scales.columns = np.zeros((LINES, mean.size)), columns
        if is_centred and not scales.figures["is_sparse"]:
            scales.lines[CENTRE] = mean
        else:
            variance = variance + mean * mean
        scales.lines[SQUARES], scales.lines[EXTENT] = n_rows * variance, np.sqrt(variance)
        scales.lines[LAST_SEEN] = scales.figures["rows"] = scales.figures["mass"] = n_rows
        scales.figures["n_used"] = np.count_nonzero(variance)
        return scales

    def occupied(self) -> Self:
        """For storing: without the columns that no row has used."""
        if self.columns.size or not self.figures["is_sparse"] or not self.lines.size:
            return self
        columns = np.union1d(np.flatnonzero(self.lines[LAST_SEEN]), [0])
        return type(self)(self.figures, self.lines[:, columns], columns, self.inverse, self.debts)

    def fit_to(self, n_columns: int, n_models: int, has_l1: bool) -> scale_free.Metric:
        """Make room for these columns and models; the caller may have added some."""
        side = padded(n_columns)
        if self.columns.size or self.lines.shape[1] != side or self.lines[EXTENT, n_columns:].any():
            lines, known = aligned_zeros(LINES * side).reshape(LINES, side), self.columns
            known = known if known.size else np.arange(self.lines.shape[1])
            known = known[known < n_columns]
            lines[:, known] = self.lines[:, : known.size]
            self.lines, self.columns, self.inverse = lines, ALL_COLUMNS, np.empty((0, 0))
        if has_l1 or n_columns > _WIDEST_FOR_INVERSE or self.figures["is_sparse"]:
            self.inverse = np.empty((0, 0))
        elif not self.inverse.size:
            squares, self.inverse = self.lines[SQUARES], aligned_zeros(side**2).reshape(side, side)
            np.fill_diagonal(self.inverse, 1 / np.where(squares > 1e-300, squares, np.inf))
        if self.debts.shape != (shape := (n_models, side) if has_l1 else (0, 0)):
            self.debts = np.zeros(shape)
        return scale_free.Metric(self.figures, self.lines, self.inverse.reshape(-1), self.debts)


class ScaleFreeLearner:
    """Changes its models in place. `learn` takes rows of one kind, and any number of them.

    A recipe's schedule, unless its rate is zero, says how quickly old rows are forgotten.
    """

    def __init__(
        self,
        models: Models,
        roles: Sequence[Role],
        recipe: Recipe,
        scales: Scales,
        has_classes: bool,
    ) -> None:
        loss, n_columns = LOSSES[recipe.loss], models.coefs.shape[1]
        self._method = scale_free.Method(
            recipe.loss,
            recipe.loss if loss.solved_as is None else loss.solved_as,
            recipe.epsilon,
            has_classes,
            loss.has_corner,
            bool(recipe.intercept_rate),
            *(recipe.l1, recipe.l2, recipe.rate, recipe.offset, recipe.power),
            tuple(TUNING),
        )
        self._buffers = (
            np.array(roles, float),
            models._replace(hidden=None),
            scales.fit_to(n_columns, len(roles), bool(recipe.l1)),
            aligned_zeros(scale_free.SCRATCH_LINES * padded(n_columns)).reshape(
                -1, padded(n_columns)
            ),
            np.empty((len(roles), 3)),
        )
        self._takes_dense = not scales.figures["is_sparse"]
        self._numbers = np.zeros(HEADER, np.uint32)
        self._entry = None

    def shuffled(self, n_rows: int, seed: int) -> RowNumbers:
        if n_rows == 1 or seed == IN_ORDER:
            return ALL_ROWS
        if self._numbers.size < HEADER + n_rows:
            self._numbers = np.zeros(HEADER + n_rows, np.uint32)
        fill_permutation(self._numbers, n_rows, seed)
        return self._numbers[HEADER : HEADER + n_rows]

    def learn(
        self,
        rows: Rows,
        targets: Floats,
        sample_weights: Floats,
        order: RowNumbers,
        steps: float,
        scores: Floats = NOTHING,
    ) -> float:
        """The mean loss. Values that are too large raise FloatingPointError, and change nothing."""
        if (type(rows) is DenseRows) != self._takes_dense:
            rows = _in_the_other_layout(rows)
        examples = Examples(rows, targets, targets.size // rows.n_rows, sample_weights)
        selection = Selection(order, 0, order.size or rows.n_rows)
        arguments = examples, selection, steps, self._method, *self._buffers, scores
        if self._entry is None:
            kind = rows.kind, self._buffers[1].coefs.dtype
            self._entry = entry_point(scale_free.learn_scale_free, kind, *arguments)
        loss = self._entry(*arguments)
        if not loss < math.inf:
            require_finite(rows)
            require_finite_values(targets, "y")
            raise FloatingPointError
        return loss


def _in_the_other_layout(rows: Rows) -> Rows:
    if isinstance(rows, DenseRows):
        return as_rows(sp.csr_array(rows.values.reshape(rows.n_rows, -1)))
    return as_dense_rows(rows)
