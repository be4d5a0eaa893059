"""Batch gradient descent on the mean squared error, by the cheapest of three equivalent routes."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastsgd._inputs.features import as_rows
from fastsgd._inputs.targets import Floats
from fastsgd._tables import passes
from fastsgd._tables.passes import GRADIENT, LOSS
from fastsgd._tables.table import Summable, Table
from fastsgd._threads import BLOCK_ENTRIES, blocks
from fastsgd._training.sgd import Model, Run
from fastsgd.kernels.descent import relax
from fastsgd.kernels.losses import Loss
from fastsgd.kernels.rows import Rows
from fastsgd.kernels.state import Status

_SLICE_ENTRIES, _STEPS_AT_ONCE = 2**25, 2**14
_SMALL_MATRIX_ENTRIES = 2**16
_PRODUCTS_PER_ENTRY_READ = 25  # what BLAS multiplies in the time that a pass reads one entry
_TYPICAL_STEPS = 500


class Descent:
    """With A = [X, 1], it steps on AᵀA, on AAᵀ, or if neither pays, on X itself."""

    def __init__(self, table: Summable, eta: float, n_steps: int, epsilon: float) -> None:
        self._rate, self._n_steps, self._epsilon = 2 * eta / table.n_rows, n_steps, epsilon
        n_rows, n_columns, entries = table.n_rows, table.n_columns, table.n_rows * table.row_entries
        self._on_residuals = n_rows < n_columns and isinstance(table, Table) and not table.is_sparse
        side = n_rows if self._on_residuals else n_columns + 1
        cost_in_passes = side * n_rows * n_columns / (_PRODUCTS_PER_ENTRY_READ * entries)
        self._matrix: Rows | None = None
        if side**2 <= max(entries, _SMALL_MATRIX_ENTRIES) and cost_in_passes < min(
            n_steps, _TYPICAL_STEPS
        ):
            product = (
                _row_products(table)
                if self._on_residuals
                else table.total(passes.gram, np.zeros(n_columns))
            )
            self._matrix = as_rows(product)

    def run(self, part: Any, advance: Callable[[int], Any] | None = None) -> Run:
        """Descend on one target of the table."""
        theta = np.zeros(part.n_columns + 1)
        error, gradient = _error_and_gradient(part, theta)
        stepper = self._on_matrix if self._matrix is not None else self._on_rows
        chunks, n_steps, status = [], 0, Status.running
        for changes in stepper(part, theta, gradient):
            chunks.append(changes)
            n_steps += changes.size
            if advance:
                advance(changes.size)
            if not math.isfinite(changes[-1]):
                status = Status.overflowed
            elif abs(changes[-1]) < self._epsilon * part.n_rows:
                status = Status.converged
            elif n_steps >= self._n_steps:
                status = Status.out_of_epochs
            if status != Status.running:
                break
        changes = np.concatenate(chunks)
        # On a quadratic, a loss that rises at all still does so at the end.
        rose = bool(changes[-1] > 1e-12 * error)
        changes[0] += error
        return Run(
            Model(theta), status, np.maximum(changes.cumsum() / (2 * part.n_rows), 0.0), rose, rose
        )

    def _on_matrix(self, part: Any, theta: Floats, gradient: Floats) -> Iterator[Floats]:
        """Yields the changes of the summed squared error, some steps at a time, and keeps `theta`."""
        matrix: Any = self._matrix
        vectors, left = np.zeros((3, matrix.n_rows)), self._n_steps
        if self._on_residuals:
            vectors[0] = -passes.targets_and_weights(part.examples, part.selection)[0]
        else:
            vectors[0] = gradient
        while True:
            changes = np.empty(min(left, _STEPS_AT_ONCE, _SLICE_ENTRIES // matrix.values.size + 1))
            taken = relax(
                matrix,
                vectors,
                self._on_residuals,
                self._rate,
                self._epsilon * part.n_rows,
                changes,
            )
            left -= taken
            theta[:] = -self._rate * (
                _combine_rows(part, vectors[1]) if self._on_residuals else vectors[1]
            )
            yield changes[:taken]

    def _on_rows(self, part: Any, theta: Floats, gradient: Floats) -> Iterator[Floats]:
        while True:
            previous = gradient
            theta -= self._rate * previous
            gradient = _error_and_gradient(part, theta)[1]
            yield np.array([-self._rate * np.einsum("i,i", previous, previous + gradient)])


def _error_and_gradient(part: Summable, theta: Floats) -> tuple[float, Floats]:
    """The summed squared error, and Aᵀ(Aθ - y)."""
    sums = part.total(passes.loss_sums, Loss.squared_error.value, 0.0, theta, 0.0, True)
    return 2 * sums[LOSS], sums[GRADIENT]


def _row_products(table: Any) -> Floats:
    """AAᵀ, from a few columns at a time, since float32 has to be widened."""
    rows = table.examples.rows
    X = rows.values.reshape(rows.n_rows, rows.n_columns)
    chosen = table.row_numbers if table.row_numbers.size else slice(None)
    products = np.ones((table.n_rows, table.n_rows))
    for start, stop in blocks(table.n_columns, table.n_rows, max(BLOCK_ENTRIES, products.size)):
        columns = X[chosen, start:stop].astype(np.float64, copy=False)
        products += columns @ columns.T
    return products


def _combine_rows(table: Table, factors: Floats) -> Floats:
    """Aᵀ · factors, which is the gradient at zero for the targets -factors."""
    targets = np.zeros(table.examples.rows.n_rows)
    targets[table.row_numbers if table.row_numbers.size else slice(None)] = -factors
    targets.flags.writeable = False
    view = table.viewed(targets=targets, stride=1, first=0)
    return _error_and_gradient(view, np.zeros(table.n_columns + 1))[1]
