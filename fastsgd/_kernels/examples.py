"""Selected rows, with their targets and weights."""

from typing import NamedTuple

import numpy as np

from fastsgd._kernels.rows import Rows, prefetch_range
from fastsgd._simd.jit import holds_inputs, inline
from fastsgd._simd.loads import item, load_up_to, prefetch
from fastsgd._simd.runs import last
from fastsgd._simd.types import Floats, Real, RowNumbers
from fastsgd._simd.vectors import filled, minimum, width

NO_CLASS = -1.0
ALL_ROWS: RowNumbers = np.empty(0, np.uint32)


class Role(NamedTuple):
    """Which model learns, and from which column of the targets.

    With a `positive` class the targets are class numbers, read as +1 for it and -1 for the rest.
    """

    model: int
    first: int = 0
    positive: float = NO_CLASS
    positive_weight: float = 1.0
    negative_weight: float = 1.0


_FIRST, _NONE = Role(0), np.empty(0)


@holds_inputs
class Examples(NamedTuple):
    """Row i has the target `targets[i * stride + role.first]`; other models' targets follow it.

    Its rows are row_numbers[start:stop], or start to stop themselves if there are no numbers.
    """

    rows: Rows
    targets: Floats
    stride: int
    weights: Floats  # empty if every row weighs 1
    role: Role
    row_numbers: RowNumbers
    start: int
    stop: int


def examples_of(
    rows: Rows, targets: Floats = _NONE, weights: Floats = _NONE, order: RowNumbers = ALL_ROWS
) -> Examples:
    stride, stop = targets.size // rows.n_rows, order.size or rows.n_rows
    return tuple.__new__(Examples, (rows, targets, stride, weights, _FIRST, order, 0, stop))


@inline
def row_number(examples: Examples, position: int) -> int:
    position = min(position, examples.stop - 1)
    return item(examples.row_numbers, position) if examples.row_numbers.size else position


@inline
def stored_targets(examples: Examples, row: int, skipped: int, lanes: Real) -> Real:
    """Numbers or class numbers. Several columns, less some `skipped`, go in a lane each."""
    if examples.stride == 1:
        return filled(lanes, item(examples.targets, row))
    at = row * examples.stride + examples.role.first + skipped
    return load_up_to(examples.targets, at, examples.targets.size - at, lanes)


@inline
def target_and_weight(examples: Examples, row: int, lanes: Real) -> tuple[Real, float]:
    """Labels that share a pass have no class weights."""
    weight, role = item(examples.weights, row) if examples.weights.size else 1.0, examples.role
    target = stored_targets(examples, row, 0, lanes)
    if role.positive == NO_CLASS:
        return target, weight
    # A choice would be compiled to a branch, which shuffled classes defeat.
    is_other = minimum(abs(target - role.positive), 1.0)
    share = last(is_other, 0.0)
    weight *= share * role.negative_weight + (1.0 - share) * role.positive_weight
    return 1.0 - 2.0 * is_other, weight


@inline
def prefetch_target(examples: Examples, row: int, lanes: Real) -> None:
    at = row * examples.stride + examples.role.first
    prefetch(examples.targets, at)
    if width(lanes) > 1:
        prefetch_range(examples.targets, at, at + width(lanes))
    if examples.weights.size:
        prefetch(examples.weights, row)
