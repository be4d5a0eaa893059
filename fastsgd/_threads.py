"""Running kernels on Python threads. Callers cut work by its size alone, never by the number of
threads, so results do not depend on it."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

import joblib
import numba
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_ENTRIES = 2**22
"""Enough entries of X to be worth a thread."""
CACHED_ENTRIES = 2**16

_worker = threading.local()


@cache
def _machine() -> tuple[int, list[Any]]:
    cores = min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)
    return cores, ThreadpoolController().lib_controllers


def thread_limit() -> int:
    """The tightest of the CPU quota, Numba's limit, and the BLAS and OpenMP limits now in force."""
    cores, libraries = _machine()
    return min([cores, *(library.num_threads for library in libraries)])


def check_cancelled() -> None:
    """Lets Ctrl-C, or an error in another thread, end a worker's long loop."""
    if "cancelled" in vars(_worker) and _worker.cancelled.is_set():
        raise CancelledError


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None = None
) -> Generator[Result, None, None]:
    """`map`, on threads. Nested calls run in the worker that makes them."""
    if len(items) < 2 or "cancelled" in vars(_worker):
        n_threads = 1
    elif n_jobs is None:
        n_threads = thread_limit()
    else:  # as in joblib, -1 is every core
        n_threads = n_jobs if n_jobs > 0 else max(joblib.cpu_count() + 1 + n_jobs, 1)
    if n_threads == 1:
        for item in items:
            check_cancelled()
            yield function(item)
        return
    # No pool outlives a call, so there are no threads to lose in a fork.
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(n_threads, "", partial(setattr, _worker, "cancelled", cancelled))
    try:
        context = contextvars.copy_context()  # it holds NumPy's error state
        # Workers stay only a little ahead of the consumer, so results cannot pile up.
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(context.copy().run, function, item))
            if len(pending) > n_threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def blocks(
    n_rows: int, row_entries: int, block_entries: int = BLOCK_ENTRIES
) -> list[tuple[int, int]]:
    """Cut the rows into even ranges of at most about `block_entries` entries."""
    count = n_rows * row_entries // block_entries + 1
    count = min(n_rows, count + count % 2 * (count > 1))  # an odd one out would leave cores idle
    return [(n_rows * block // count, n_rows * (block + 1) // count) for block in range(count)]
