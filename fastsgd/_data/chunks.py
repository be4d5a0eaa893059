"""The checked arguments of a `partial_fit` call."""

from collections.abc import Sequence

import numpy as np

from fastsgd._kernels.rows import DenseRows, Rows, SparseRows
from fastsgd._simd.loads import Floats

Chunk = tuple[Rows, Floats, Floats]
"""Rows, their flat targets, and their weights, which are empty if all are 1."""

Piece = tuple[np.ndarray, ...]
"""A chunk copied to plain arrays: targets, weights, values and, if sparse, columns and starts."""


def as_piece(rows: Rows, targets: Floats, weights: Floats) -> Piece:
    piece = targets.copy(), weights.copy() if weights.size else weights, rows.values.copy()
    return (*piece, rows.columns.copy(), rows.starts.copy()) if type(rows) is SparseRows else piece


def joined(pieces: Sequence[Piece], n_columns: int, n_targets: int) -> Chunk:
    targets, weights, values = (np.concatenate([piece[k] for piece in pieces]) for k in range(3))
    n_rows = targets.size // n_targets
    if 0 < weights.size < n_rows:
        weights = np.concatenate(
            [w if w.size else np.ones(y.size // n_targets) for y, w, *_ in pieces]
        )
    if max(map(len, pieces)) == 3:
        return DenseRows(values, n_rows, n_columns), targets, weights
    structures = [piece[3:] or _full_structure(piece[2].size, n_columns) for piece in pieces]
    columns, starts = (
        np.concatenate(each, dtype=np.int32) for each in zip(*structures, strict=True)
    )
    is_first = np.zeros(starts.size, bool)
    is_first[np.cumsum([0, *(own.size for _, own in structures[:-1])])] = True
    lengths = np.diff(starts, prepend=0)[~is_first]
    starts = np.append(0, lengths.cumsum()).astype(np.int32)
    return SparseRows(values, columns, starts, n_rows, n_columns), targets, weights


def _full_structure(size: int, n_columns: int) -> Piece:
    return np.arange(size) % n_columns, np.arange(0, size + 1, n_columns)
