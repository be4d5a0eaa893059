"""The scale-free learner, for streams on which plain steps fail."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import scipy.sparse as sp

from fastsgd._data.dataset import ALL_ROWS, Summable
from fastsgd._data.features import as_rows, require_finite
from fastsgd._data.sparse import ALL_COLUMNS, Columns
from fastsgd._data.sums import NOTHING, Moments, as_dense_rows
from fastsgd._data.targets import require_finite_values
from fastsgd._data.views import new_tuple
from fastsgd._kernels import online_newton
from fastsgd._kernels.batch import Selection
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.losses import LOSSES, solved_code
from fastsgd._kernels.metric import FIGURES, Lines, Metric
from fastsgd._kernels.rows import DenseRows, Rows, padded
from fastsgd._kernels.shuffle import HEADER, IN_ORDER, RowNumbers, fill_permutation
from fastsgd._kernels.state import Models, Recipe, Role
from fastsgd._simd.jit import entry_point
from fastsgd._simd.loads import Floats, Records, aligned_zeros

# What a column is presumed to have had, in rows, with the whole inverse and with its diagonal.
_PRIORS, _CLASS_PRIORS = (0.5, 2.0), (20.0, 10.0)
_N_LINES = len(Lines._fields)
_WIDEST_FOR_INVERSE = 32  # a row then still costs less than in scikit-learn
_ROWS_PER_COLUMN = 40  # enough for the scales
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
    def unknown(cls, n_columns: int, row_entries: float, is_asked_for: bool = False) -> Self:
        figures = np.zeros(1, FIGURES)
        figures["is_asked_for"] = is_asked_for
        figures["is_sparse"] = n_columns > max(
            _WIDEST_FOR_INVERSE, _SPARSEST_TO_CENTRE * row_entries
        )
        return cls(figures, np.empty((_N_LINES, 0)))

    @classmethod
    def after(
        cls, n_rows: float, row_entries: float, moments: Moments, columns: Columns, is_centred: bool
    ) -> Self:
        """As if it had seen the rows of a fit."""
        _, _, mean, variance = moments
        scales = cls.unknown(int(columns[-1]) + 1 if columns.size else mean.size, row_entries)
        scales.lines, scales.columns = np.zeros((_N_LINES, mean.size)), columns
        lines, figures = Lines(*scales.lines), scales.figures
        if is_centred and not figures["is_sparse"]:
            lines.centre[:] = mean
        else:
            variance = variance + mean * mean
        variance = variance * (variance > 1e-300)
        lines.squares[:], lines.largest[:] = n_rows * variance, np.sqrt(variance)
        np.divide(1.0, lines.squares, lines.compliance, where=variance > 0)
        lines.last_seen[:] = figures["rows"] = figures["mass"] = figures["last_absorbed"] = n_rows
        figures["n_used"] = np.count_nonzero(variance)
        return scales

    @classmethod
    def of(cls, data: Summable, is_centred: bool) -> Self:
        moments = data.sample(_ROWS_PER_COLUMN * max(data.n_columns, 100)).moments
        return cls.after(data.n_rows, data.row_entries, moments, data.columns, is_centred)

    def occupied(self) -> Self:
        """For storing: without the columns that no row has used."""
        if self.columns.size or not self.figures["is_sparse"] or not self.lines.size:
            return self
        columns = np.union1d(np.flatnonzero(self.lines.any(axis=0)), [0])
        return type(self)(self.figures, self.lines[:, columns], columns, self.inverse, self.debts)

    def fit_to(self, n_columns: int, n_models: int, has_l1: bool) -> Metric:
        """Make room for these columns and models; the caller may have added some."""
        side = padded(n_columns)
        if (
            self.columns.size
            or self.lines.shape[1] != side
            or Lines(*self.lines).largest[n_columns:].any()
        ):
            lines, known = aligned_zeros(_N_LINES * side).reshape(_N_LINES, side), self.columns
            known = known if known.size else np.arange(self.lines.shape[1])
            known = known[known < n_columns]
            lines[:, known] = self.lines[:, : known.size]
            self.lines, self.columns, self.inverse = lines, ALL_COLUMNS, np.empty((0, 0))
        if has_l1 or n_columns > _WIDEST_FOR_INVERSE or self.figures["is_sparse"]:
            self.inverse = np.empty((0, 0))
        elif not self.inverse.size:
            self.inverse = aligned_zeros(side**2).reshape(side, side)
            np.fill_diagonal(self.inverse, Lines(*self.lines).compliance)
        if self.debts.shape != (shape := (n_models, side) if has_l1 else (0, 0)):
            self.debts = np.zeros(shape)
        scratch = aligned_zeros(2 * side).reshape(2, side)
        return Metric(self.figures, Lines(*self.lines), self.inverse.reshape(-1), *scratch)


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
        metric = scales.fit_to(n_columns, len(roles), bool(recipe.l1))
        self._method = online_newton.Method(
            recipe.loss,
            solved_code(recipe.loss),
            recipe.epsilon,
            has_classes,
            loss.has_log_link,
            loss.has_corner,
            loss.is_quadratic,
            bool(recipe.intercept_rate),
            (_CLASS_PRIORS if has_classes or loss.has_log_link else _PRIORS)[
                not metric.inverse.size
            ],
            *(recipe.l1, recipe.l2, recipe.rate, recipe.offset, recipe.power),
        )
        trials = np.zeros(len(roles), online_newton.TRIAL)
        trials.view(float).reshape(len(roles), -1)[:, : len(Role._fields)] = roles
        self._takes_dense = not scales.figures["is_sparse"]
        copy = aligned_zeros(len(roles) * padded(n_columns) * self._takes_dense).reshape(
            len(roles), -1
        )
        self._buffers = trials, models._replace(hidden=None), metric, copy, scales.debts
        self._numbers = np.zeros(HEADER, np.uint32)
        self._entry: Callable[..., float] | None = None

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
        selection = new_tuple(Selection, (order, 0, order.size or rows.n_rows))
        arguments = examples, selection, steps, self._method, *self._buffers, scores
        if self._entry is None:
            kind = rows.kind, self._buffers[1].coefs.dtype
            self._entry = entry_point(online_newton.learn_scale_free, kind, *arguments)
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
