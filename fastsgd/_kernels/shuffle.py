"""Row orders: scikit-learn's, and the textbook's."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fastsgd._simd.jit import inline, inline_by_type, kernel
from fastsgd._simd.loads import item

RowNumbers = NDArray[np.uint32]


class RepeatedShuffle(NamedTuple):
    """scikit-learn's order: one permutation, applied again before every epoch."""

    visits: RowNumbers  # the order without the held-out rows; the same array if there are none
    order: RowNumbers
    permutation: RowNumbers  # empty for no shuffling
    held_out: NDArray[np.bool_]  # empty for none


class FreshShuffle(NamedTuple):
    """NumPy's `permutation(n)` for every epoch, through a bit generator's C interface."""

    visits: RowNumbers
    next_uint32: int
    generator_state: int


@kernel
def xorshift_shuffle(permutation: RowNumbers, state: int, start: int, stop: int) -> int:
    """Forward Fisher-Yates on xorshift32, for some positions. Returns the state to go on from."""
    bits = np.uint32(state)
    for position in range(start, stop):
        bits = np.uint32(bits ^ (bits << 13))
        bits = np.uint32(bits ^ (bits >> 17))
        bits = np.uint32(bits ^ (bits << 5))
        here = np.uint64(position)
        other = here + np.uint32(bits & 0x7FFFFFFF) % np.uint32(permutation.size - position)
        permutation[here], permutation[other] = permutation[other], permutation[here]
    return int(bits)


@intrinsic
def _draw(typing: Any, function: Any, state: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = ir.IntType(8).as_pointer()
        callee = builder.inttoptr(
            values[0], ir.FunctionType(ir.IntType(32), [address]).as_pointer()
        )
        return builder.call(callee, [builder.inttoptr(values[1], address)])

    return types.uint32(function, state), generate


@inline
def _leave_out(order: RowNumbers, held_out: Any, visits: RowNumbers) -> None:
    kept = 0
    for row in order:
        if not held_out[row]:
            visits[kept] = row
            kept += 1


def _repeat(shuffle: RepeatedShuffle) -> None:
    order, permutation = shuffle.order, shuffle.permutation
    # Powers of a permutation commute, so order[permutation] can be taken in place, as this.
    for position in range(permutation.size):
        order[position] = item(permutation, item(order, position))
    if shuffle.held_out.size:
        _leave_out(order, shuffle.held_out, shuffle.visits)


def _redraw(shuffle: FreshShuffle) -> None:
    """Backward Fisher-Yates on masked draws. A rejected draw swaps a row with itself: no branch."""
    order = shuffle.visits
    for position in range(order.size):
        order[position] = position
    last, mask = order.size - 1, 0xFFFFFFFF
    while last > 0:
        while mask >> 1 >= last:
            mask >>= 1
        while last > mask >> 1:
            drawn = _draw(shuffle.next_uint32, shuffle.generator_state) & mask
            here, other = np.uint64(last), np.uint64(min(drawn, last))
            order[here], order[other] = order[other], order[here]
            last -= drawn <= last


next_order = inline_by_type(
    lambda kind: _redraw if kind.instance_class is FreshShuffle else _repeat
)
