"""Checking and rearranging the caller's arrays."""

from typing import Any

import numpy as np

from fastsgd._kernels.rows import SparseRows, extent
from fastsgd._simd.jit import kernel
from fastsgd._simd.loads import item
from fastsgd._simd.vectors import count_bits

_TILE_ROWS = 64


@kernel
def scan_columns(columns: Any, starts: Any) -> tuple[int, int, int]:
    """The lowest and highest column of a CSR matrix, and how often a row's columns fail to rise."""
    lowest = highest = columns[0]
    falls = 0
    for entry in range(1, columns.size):
        column = columns[np.uint64(entry)]
        lowest, highest = min(lowest, column), max(highest, column)
        falls += column <= columns[np.uint64(entry - 1)]
    for row in range(1, starts.size - 1):
        first = item(starts, row)
        if 0 < first < item(starts, row + 1):
            falls -= item(columns, first) <= item(columns, first - 1)
    return lowest, highest, falls


@kernel
def has_duplicates(rows: SparseRows, last_seen: Any) -> bool:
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
def transpose(columns: Any, rows: Any, start: int, stop: int) -> None:
    """rows[start:stop] = columns.T[start:stop], in tiles that stay in the cache."""
    for tile in range(start, stop, _TILE_ROWS):
        for column in range(columns.shape[0]):
            for row in range(tile, min(tile + _TILE_ROWS, stop)):
                rows[np.uint64(row), np.uint64(column)] = columns[np.uint64(column), np.uint64(row)]


@kernel
def renumber_columns(columns: Any, number_of: Any, renumbered: Any, distinct: Any) -> int:
    """Number columns as they first appear; `number_of` starts as zeros. Returns their count."""
    count = 0
    for entry in range(columns.size):
        column = np.uint64(columns[entry])
        if number_of[column] == 0:
            distinct[count] = column
            count += 1
            number_of[column] = count
        renumbered[entry] = number_of[column] - 1
    return count


@kernel
def mark_columns(columns: Any, marks: Any) -> None:
    """Set a bit for each column that occurs."""
    for entry in range(columns.size):
        column = np.uint64(item(columns, entry))
        marks[column >> np.uint64(6)] |= np.uint64(1) << (column & np.uint64(63))


@kernel
def rank_columns(columns: Any, marks: Any, marked_before: Any, ranks: Any, distinct: Any) -> None:
    """Number each column by the marked ones below it, and list those."""
    for entry in range(columns.size):
        column = np.uint64(item(columns, entry))
        word, below = (
            column >> np.uint64(6),
            (np.uint64(1) << (column & np.uint64(63))) - np.uint64(1),
        )
        rank = np.uint64(marked_before[word]) + count_bits(marks[word] & below)
        ranks[np.uint64(entry)], distinct[rank] = rank, column
