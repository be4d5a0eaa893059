"""Batch gradient descent on the mean squared error, by the cheapest of three equivalent routes."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np

from fastsgd._data import sums
from fastsgd._data.dataset import Dataset, Summable
from fastsgd._data.sparse import as_table
from fastsgd._kernels.batch.matrices import relax
from fastsgd._kernels.duality import row_loss
from fastsgd._kernels.losses import SQUARED_ERROR
from fastsgd._kernels.models import Status
from fastsgd._kernels.rows import padded
from fastsgd._simd.loads import aligned_zeros
from fastsgd._simd.types import Floats
from fastsgd._solvers.models import Run

_SLICE, _STEPS_AT_ONCE = 2**25, 2**14
_SMALL_MATRIX_ENTRIES = 2**16
_PRODUCTS_PER_ENTRY_READ = 25  # what BLAS multiplies in the time that a pass reads one entry
_TYPICAL_STEPS, _NARROW = 500, 48


class Descent:
    """With A = [X, 1], it steps on AᵀA, on AAᵀ, or if neither pays, on X itself."""

    def __init__(self, data: Summable, eta: float, n_steps: int, epsilon: float) -> None:
        self._rate, self._n_steps, self._epsilon = 2 * eta / data.n_rows, n_steps, epsilon
        n_rows, n_columns, entries = data.n_rows, data.n_columns, data.n_rows * data.row_entries
        self._on_residuals = n_rows < n_columns and isinstance(data, Dataset) and not data.is_sparse
        side = n_rows if self._on_residuals else n_columns + 1
        cost_in_passes = side * n_rows * n_columns / (_PRODUCTS_PER_ENTRY_READ * entries)
        self._matrix: Floats | None = None
        is_small = side**2 <= max(entries, _SMALL_MATRIX_ENTRIES)
        if is_small and cost_in_passes < min(n_steps, _TYPICAL_STEPS):
            if self._on_residuals:
                X = as_table(cast(Dataset, data).examples.rows).astype(np.float64, copy=False)
                product = X @ X.T + 1.0
            else:  # BLAS brings its own threads to all but narrow tables
                product = data.total(sums.gram, threaded=n_columns <= _NARROW)
            self._matrix = aligned_zeros(padded(side) ** 2)
            self._matrix.reshape(padded(side), -1)[:side, :side] = product
        self._on_residuals &= self._matrix is not None

    def run(self, part: Summable, advance: Callable[[int], object]) -> tuple[Floats, Run]:
        """Descend on one target of the data."""
        error, start = _error_and_gradient(part, np.zeros(part.n_columns + 1))
        if self._on_residuals:
            start = -sums.targets_and_weights(cast(Dataset, part).examples)[0]
        vectors = aligned_zeros(3 * padded(start.size)).reshape(3, -1)
        vector, total, _ = vectors[:, : start.size]
        vector[:], tolerance = start, self._epsilon * part.n_rows

        chunks, left, status = [], self._n_steps, Status.running
        while status == Status.running:
            if self._matrix is None:
                changes = self._step_on_rows(part, vector, total)
            else:
                changes = np.empty(min(left, _STEPS_AT_ONCE, _SLICE // self._matrix.size + 1))
                arguments = self._matrix, vectors, self._on_residuals, self._rate, tolerance
                changes = changes[: relax(*arguments, changes)]
            chunks.append(changes)
            left -= changes.size
            advance(changes.size)
            if not math.isfinite(changes[-1]):
                status = Status.overflowed
            elif abs(changes[-1]) < tolerance:
                status = Status.converged
            elif not left:
                status = Status.out_of_epochs

        if self._on_residuals:  # Aᵀ · total is the gradient at zero for the targets -total
            other = Dataset(cast(Dataset, part).examples.rows, -total)
            total = _error_and_gradient(other, np.zeros(part.n_columns + 1))[1]
        theta = -self._rate * total
        changes = np.concatenate(chunks)
        # On a quadratic, a loss that rises at all still does so at the end.
        rose = bool(changes[-1] > 1e-12 * error)
        changes[0] += error
        losses = (changes.cumsum() / (2 * part.n_rows)).clip(min=0.0)
        step_sum = self._rate * part.n_rows * losses.size
        status = status if np.isfinite(theta).all() else Status.overflowed
        return theta, Run(status, losses, rose, step_sum)

    def _step_on_rows(self, part: Summable, gradient: Floats, total: Floats) -> Floats:
        """One step, by a pass over X. Returns the change of the summed squared error."""
        total += gradient
        following = _error_and_gradient(part, -self._rate * total)[1]
        change = -self._rate * np.einsum("i,i", gradient, gradient + following)
        gradient[:] = following
        return np.array([change])


def _error_and_gradient(part: Summable, theta: Floats) -> tuple[float, Floats]:
    """The summed squared error, and Aᵀ(Aθ - y)."""
    found = part.total(sums.primal_sums, sums.NOTHING, row_loss(SQUARED_ERROR, 0.0), theta, True)
    return 2 * found.loss, found.gradient
