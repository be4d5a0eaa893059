"""Setting up the row orders of a run."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd._kernels.shuffle import FreshShuffle, RepeatedShuffle, RowNumbers, xorshift_shuffle
from fastsgd._threads import check_cancelled

Shuffle = RepeatedShuffle | FreshShuffle

NONE_HELD_OUT = np.empty(0, np.bool_)
_ROWS_AT_ONCE = 2**22


def permutation(n_rows: int, seed: int | None) -> RowNumbers:
    """scikit-learn's permutation for a shuffle seed; empty for None, which is no shuffling."""
    if seed is None:
        return np.empty(0, np.uint32)
    rows, state = np.arange(n_rows, dtype=np.uint32), seed or 1
    for start in range(0, n_rows - 1, _ROWS_AT_ONCE):
        check_cancelled()
        state = xorshift_shuffle(rows, state, start, min(start + _ROWS_AT_ONCE, n_rows - 1))
    return rows


def repeated_shuffle(
    n_rows: int, seed: int | None, held_out: NDArray[np.bool_] = NONE_HELD_OUT
) -> RepeatedShuffle:
    order = np.arange(n_rows, dtype=np.uint32)
    visits = np.empty(n_rows - np.count_nonzero(held_out), np.uint32) if held_out.size else order
    return RepeatedShuffle(visits, order, permutation(n_rows, seed), held_out)


def fresh_shuffle(n_rows: int, bit_generator: Any) -> FreshShuffle:
    """The caller keeps `bit_generator` alive, and holds its lock, while the shuffle is in use."""
    interface = bit_generator.ctypes
    next_uint32 = ctypes.cast(interface.next_uint32, ctypes.c_void_p).value
    return FreshShuffle(np.empty(n_rows, np.uint32), next_uint32 or 0, interface.state_address)
