"""`verbose` lines and progress bars."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastsgd._kernels.models import Stats, Status
from fastsgd._simd.types import Floats


def progress_bar(wanted: bool, total: float | None, unit: str) -> AbstractContextManager[Any]:
    """A tqdm bar, or one that shows nothing."""
    if not wanted:
        return nullcontext(SimpleNamespace(update=lambda count: None))
    from tqdm.auto import tqdm

    return tqdm(total=total, unit=unit)


class Reporter:
    def __init__(self, is_verbose: bool, bar: Any) -> None:
        self.is_verbose, self._bar, self._started = is_verbose, bar, time.perf_counter()

    def solved(self, values: Floats) -> None:
        self._bar.update(values.size)
        if self.is_verbose:
            print(f"Reached an objective of {values[-1]:f} in {values.size} steps.")

    def epoch_ended(
        self, theta: Floats, loss: float, stat: Stats, scores: Sequence[float] = ()
    ) -> None:
        self._bar.update(1)
        if not self.is_verbose:
            return
        coef, seconds = theta[:-1], time.perf_counter() - self._started
        score = f", Validation score: {scores[-1]:f}" if scores else ""
        print(
            f"-- Epoch {stat.epochs:.0f}\n"
            f"Norm: {np.hypot.reduce(coef, initial=0):.2f}, NNZs: {np.count_nonzero(coef)}, "
            f"Bias: {theta[-1]:.6f}, T: {stat.steps:.0f}, "
            f"Avg. loss: {loss:f}, Objective: {stat.objective:f}{score}\n"
            f"Total training time: {seconds:.2f} seconds."
        )
        if stat.status == Status.converged:
            print(f"Convergence after {stat.epochs:.0f} epochs took {seconds:.2f} seconds")


@contextmanager
def reporting(verbose: int, progress: bool, epochs: float) -> Iterator[Reporter | None]:
    with progress_bar(progress, epochs, "epoch") as bar:
        yield Reporter(bool(verbose), bar) if verbose or progress else None
