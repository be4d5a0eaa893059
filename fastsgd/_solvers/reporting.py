"""`verbose` lines and progress bars."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from fastsgd._kernels.state import Status
from fastsgd._solvers.sgd import Run


def progress_bar(wanted: bool, total: float | None, unit: str) -> AbstractContextManager[Any]:
    """A tqdm bar, or None."""
    if not wanted:
        return nullcontext()
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError(
            "progress=True needs tqdm, which is in fastsgd's 'progress' extra."
        ) from error
    return tqdm(total=total, unit=unit)


class Reporter:
    def __init__(self, verbose: bool, bar: Any) -> None:
        self.every_epoch, self._bar, self._started = verbose, bar, time.perf_counter()

    def epochs_ended(self, count: int, run: Run | None) -> None:
        if self._bar is not None:
            self._bar.update(count)
        if run:
            print(self._lines(run))

    def _lines(self, run: Run) -> str:
        coef, seconds = run.model.theta[:-1], time.perf_counter() - self._started
        score = (
            ""
            if run.validation_scores is None
            else f", Validation score: {run.validation_scores[-1]:f}"
        )
        lines = [
            f"-- Epoch {run.losses.size}",
            f"Norm: {np.hypot.reduce(coef, initial=0):.2f}, NNZs: {np.count_nonzero(coef)}, "
            f"Bias: {run.model.theta[-1]:.6f}, T: {run.model.steps:.0f}, "
            f"Avg. loss: {run.losses[-1]:f}, Objective: {run.objective:f}{score}",
            f"Total training time: {seconds:.2f} seconds.",
        ]
        if run.status == Status.converged:
            lines.append(f"Convergence after {run.losses.size} epochs took {seconds:.2f} seconds")
        return "\n".join(lines)


@contextmanager
def _reporting(verbose: bool, progress: bool, epochs: float | None) -> Iterator[Reporter]:
    with progress_bar(progress, epochs, "epoch") as bar:
        yield Reporter(verbose, bar)


def reporting(
    verbose: int, progress: bool, epochs: float | None
) -> AbstractContextManager[Reporter | None]:
    return _reporting(bool(verbose), progress, epochs) if verbose or progress else nullcontext()
