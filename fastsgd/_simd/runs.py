"""Runs: vectors along rows or columns. With a model in each lane, a run is a single number."""

from collections.abc import Callable, Iterable
from typing import Any

import numba
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from fastsgd._simd import vectors
from fastsgd._simd.vectors import COLUMNS_AT_ONCE, DOUBLE, INT32, WIDEST, Vector, count_of


def _run(lanes: Any, count: int) -> tuple[Any, Any]:
    result = vectors.real_type(1 if isinstance(lanes, Vector) else count)
    return result(lanes), lambda context, *_: context.get_constant_null(result)


@intrinsic
def column_run(typing: Any, lanes: Any) -> Any:
    """Zeros for as many columns as one step covers: a vector holds either columns or models."""
    return _run(lanes, COLUMNS_AT_ONCE)


@intrinsic
def wide_run(typing: Any, lanes: Any) -> Any:
    """The same, but two registers of them where those are narrow."""
    return _run(lanes, min(2 * COLUMNS_AT_ONCE, WIDEST))


def _along_run(emit: Callable[..., Any], value: Any, lanes: Any, is_reduced: bool = True) -> Any:
    """An intrinsic that works along a vector of columns, and leaves anything else as it is."""
    if count_of(lanes) > 1 or count_of(value) == 1:
        return value(value, lanes), lambda context, builder, signature, values: values[0]
    result = types.float64 if is_reduced else value
    return result(value, lanes), lambda _, builder, __, values: emit(builder, values[0])


def shuffled(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(lanes))


@intrinsic
def collapse(typing: Any, value: Any, lanes: Any) -> Any:
    """One number for each model: the sum over a vector of columns."""

    def emit(builder: Any, run: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{value.count}f64"
        return vectors.call_llvm(builder, name, DOUBLE, [DOUBLE(-0.0), run], fastmath=["reassoc"])

    return _along_run(emit, value, lanes)


@intrinsic
def highest(typing: Any, value: Any, lanes: Any) -> Any:
    name = f"llvm.vector.reduce.fmax.v{count_of(value)}f64"
    return _along_run(lambda b, run: vectors.call_llvm(b, name, DOUBLE, [run]), value, lanes)


@intrinsic
def last(typing: Any, value: Any, lanes: Any) -> Any:
    return _along_run(lambda b, run: b.extract_element(run, INT32(value.count - 1)), value, lanes)


def _running(instruction: str, neutral: float, value: Any, lanes: Any) -> Any:
    def emit(builder: Any, run: Any) -> Any:
        count, shift, padding = value.count, 1, ir.Constant(run.type, neutral)
        while shift < count:
            moved = shuffled(builder, padding, run, range(count - shift, 2 * count - shift))
            run, shift = getattr(builder, instruction)(run, moved), 2 * shift
        return run

    return _along_run(emit, value, lanes, is_reduced=False)


@intrinsic
def running_product(typing: Any, value: Any, lanes: Any) -> Any:
    return _running("fmul", 1.0, value, lanes)


@intrinsic
def running_sum(typing: Any, value: Any, lanes: Any) -> Any:
    return _running("fadd", -0.0, value, lanes)


@intrinsic
def shifted(typing: Any, value: Any, first: Any, lanes: Any) -> Any:
    """For each of a run, the value of the one before it."""
    count = count_of(value) // count_of(lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if count == 1:
            return values[1]
        before = vectors.broadcast(builder, values[1], count)
        return shuffled(builder, before, values[0], range(count - 1, 2 * count - 1))

    return value(value, vectors.real_type(count_of(lanes)), lanes), generate


@intrinsic
def collapse_four(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """A vector of the sums of four vectors, in half the instructions of four reductions."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def merge(first: Any, second: Any, size: int, count: int) -> Any:
            """Add neighbouring runs of `size` lanes, and take the results from each in turn."""
            whole = first.type.count
            starts = [side + start for start in range(0, whole, 2 * size) for side in (0, whole)]
            picks = [start + lane for start in starts for lane in range(size)][:count]
            others = shuffled(builder, first, second, [pick + size for pick in picks])
            return builder.fadd(shuffled(builder, first, second, picks), others)

        pairs = merge(values[0], values[1], 1, a.count), merge(values[2], values[3], 1, a.count)
        sums = shuffled(builder, *pairs, range(4)) if a.count == 2 else merge(*pairs, 2, a.count)
        while sums.type.count > 4:
            sums = merge(sums, sums, sums.type.count // 2, sums.type.count // 2)
        return builder.fpext(sums, ir.VectorType(DOUBLE, 4))

    return Vector(4)(a, b, c, d), generate


@intrinsic
def ramp(typing: Any, like: Any) -> Any:
    """0, 1, 2 and so on, in the lanes of `like`."""
    count = count_of(like)
    lanes = ir.Constant(ir.VectorType(DOUBLE, count), [*map(float, range(count))])
    return vectors.real_type(count)(like), lambda *_: lanes if count > 1 else DOUBLE(0.0)


@intrinsic
def unpacked(typing: Any, run: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = [builder.extract_element(values[0], INT32(lane)) for lane in range(run.count)]
        return context.make_tuple(builder, signature.return_type, lanes)

    return numba.types.UniTuple(types.float64, run.count)(run), generate
