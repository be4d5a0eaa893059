"""Row orders: scikit-learn's, and the textbook's."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd._kernels.sgd.state import Pass
from fastsgd._simd.jit import inline, kernel
from fastsgd._simd.loads import call_for_uint32, item
from fastsgd._simd.types import RowNumbers
from fastsgd._simd.vectors import rolled

# In place of a seed: no shuffling, or `Orders.numbers` already holds the orders of some epochs.
IN_ORDER, GIVEN = -1, -2
HEADER = 2
"""Otherwise it holds the seed and size of a permutation, that, the order, and the order without the
held-out rows."""


class Orders(NamedTuple):
    numbers: RowNumbers
    held_out: NDArray[np.bool_]  # empty for none


@inline
def _count_up(order: RowNumbers) -> None:
    for position in range(order.size):
        order[np.uint64(position)] = position


@inline
def _xorshift_shuffle(permutation: RowNumbers, seed: int) -> None:
    """Forward Fisher-Yates on xorshift32."""
    bits = np.uint32(seed or 1)
    for position in range(permutation.size - 1):
        bits = np.uint32(bits ^ (bits << 13))
        bits = np.uint32(bits ^ (bits >> 17))
        bits = np.uint32(bits ^ (bits << 5))
        here = np.uint64(position)
        other = here + np.uint32(bits & 0x7FFFFFFF) % np.uint32(permutation.size - position)
        permutation[here], permutation[other] = permutation[other], permutation[here]


@inline
def _permute(numbers: RowNumbers, n_rows: int, seed: int) -> None:
    """scikit-learn's permutation. One that an earlier call has left is used again."""
    if numbers[0] != np.uint32(seed) or numbers[1] != n_rows:
        numbers[0], numbers[1] = np.uint32(seed), n_rows
        _count_up(numbers[HEADER : HEADER + n_rows])
        if seed != IN_ORDER:
            _xorshift_shuffle(numbers[HEADER : HEADER + n_rows], seed)


@inline
def epoch_order(orders: Orders, n_rows: int, state: Pass) -> tuple[int, int]:
    """Where this epoch's rows are. scikit-learn applies one permutation again before each."""
    numbers, held_out, seed, first = orders.numbers, orders.held_out, int(state.seed), HEADER
    if seed == GIVEN:
        return state.epoch * n_rows % numbers.size, n_rows
    _permute(numbers, n_rows, seed)
    if state.epoch > 0 and seed != IN_ORDER:
        first, permutation, order = HEADER + n_rows, numbers[HEADER:], numbers[HEADER + n_rows :]
        previous = permutation if state.epoch == 1 else order
        # Powers of a permutation commute, so order[permutation] can be taken in place, as this.
        for position in rolled(0, 0 if state.position else n_rows, 1):
            order[np.uint64(position)] = item(permutation, item(previous, position))
    if not held_out.size:
        return first, n_rows
    visits = numbers[HEADER + 2 * n_rows :]
    if state.position == 0:
        state.n_visits = 0
        for row in numbers[first : first + n_rows]:
            visits[np.uint64(state.n_visits)] = row
            state.n_visits += not held_out[row]
    return HEADER + 2 * n_rows, state.n_visits


def _draw_permutations(orders: RowNumbers, next_uint32: int, generator_state: int) -> None:
    """NumPy's `permutation(n)` for each line, through a bit generator's C interface.

    It is backward Fisher-Yates on masked draws. A rejected draw swaps a row with itself: no branch.
    """
    for order in orders:
        _count_up(order)
        last, mask = order.size - 1, 0xFFFFFFFF
        while last > 0:
            while mask >> 1 >= last:
                mask >>= 1
            while last > mask >> 1:
                drawn = call_for_uint32(next_uint32, generator_state) & mask
                here, other = np.uint64(last), np.uint64(min(drawn, last))
                order[here], order[other] = order[other], order[here]
                last -= drawn <= last


draw_permutations, _permute_now = kernel(_draw_permutations, nogil=False), kernel(_permute)


def permutation(n_rows: int, seed: int) -> RowNumbers:
    _permute_now(numbers := np.zeros(HEADER + n_rows, np.uint32), n_rows, seed)
    return numbers[HEADER:]
