"""Checking the caller's sparse matrices, and numbering the columns that they use."""

import numpy as np
from numpy.typing import NDArray

from fastsgd._kernels.rows import SparseRows, extent
from fastsgd._simd.jit import kernel
from fastsgd._simd.loads import item
from fastsgd._simd.types import Indices
from fastsgd._simd.vectors import count_bits

Words = NDArray[np.uint64]


MALFORMED, SORTED, UNSORTED = range(3)


@kernel
def scan_structure(rows: SparseRows) -> int:
    """Whether compressed rows, or columns, can be read. Nothing about them is trusted."""
    columns, starts = rows.columns, rows.starts
    if starts.size != rows.n_rows + 1 or item(starts, 0) != 0:
        return MALFORMED
    falls = 0
    for row in range(rows.n_rows):
        falls += starts[np.uint64(row + 1)] < starts[np.uint64(row)]
    count = item(starts, rows.n_rows)
    if falls or count > min(columns.size, rows.values.size):
        return MALFORMED
    lowest = highest = columns[0] if count else columns.dtype.type(0)
    for entry in range(1, count):
        column = columns[np.uint64(entry)]
        lowest, highest = min(lowest, column), max(highest, column)
        falls += column <= columns[np.uint64(entry - 1)]
    if count and (lowest < 0 or highest >= rows.n_columns):
        return MALFORMED
    for row in range(1, rows.n_rows):
        first = item(starts, row)
        if 0 < first < item(starts, row + 1):
            falls -= item(columns, first) <= item(columns, first - 1)
    return UNSORTED if falls else SORTED


@kernel
def has_duplicates(rows: SparseRows, last_seen: NDArray[np.uint32]) -> bool:
    """`last_seen` starts as zeros, one for each column."""
    for row in range(rows.n_rows):
        first, end = extent(rows, row)
        for entry in range(first, end):
            column = np.uint64(item(rows.columns, entry))
            if last_seen[column] == row + 1:
                return True
            last_seen[column] = row + 1
    return False


@kernel
def mark_columns(columns: Indices, marks: Words) -> None:
    """Set a bit for each column that occurs."""
    for entry in range(columns.size):
        column = item(columns, entry)
        marks[np.uint64(column >> 6)] |= np.uint64(1 << (column & 63))


@kernel
def rank_columns(columns: Indices, marks: Words, at: Words, ranks: Indices, out: Indices) -> None:
    """Number each column by the marked ones below it, and list those in `out`. `at` counts the
    marks in earlier words."""
    for entry in range(columns.size):
        column = item(columns, entry)
        word, below = np.uint64(column >> 6), np.uint64((1 << (column & 63)) - 1)
        rank = at[word] + count_bits(marks[word] & below)
        ranks[np.uint64(entry)], out[rank] = rank, column
