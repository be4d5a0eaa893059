"""Loads, stores and prefetches on flat arrays. Floats arrive as float64, except in a `register`.

Offsets never wrap around. With NUMBA_BOUNDSCHECK=1 every lane that is read or written is checked.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from fastsgd._simd import vectors
from fastsgd._simd.jit import inline
from fastsgd._simd.types import HAS_MASKED_LOADS, AnyFloats, Floats, Real
from fastsgd._simd.vectors import COLUMNS_AT_ONCE, DOUBLE, INT32, INT64, Singles, Vector, count_of

CACHE_LINE = 64
_BYTES = ir.IntType(8).as_pointer()


def aligned_zeros(size: int) -> Floats:
    """float64 zeros that start on a cache line, so that no vector store straddles two."""
    spare = np.zeros(size + CACHE_LINE // 8)
    first = -ctypes.addressof(ctypes.c_char.from_buffer(spare.data)) % CACHE_LINE // 8
    return spare[first : first + size]


def _pointer(context: Any, builder: Any, signature: Any, values: Any, count: int, used: Any) -> Any:
    """Point at `count` elements from an array's offset, of which the first `used` are touched."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    offset = context.cast(builder, values[1], signature.args[1], types.int64)
    if context.enable_boundscheck and used is not None:
        for end in offset, builder.add(offset, builder.sub(used, INT64(1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    pointer = builder.gep(array.data, [offset])
    element = context.get_data_type(signature.args[0].dtype)
    kind = ir.VectorType(element, count) if count > 1 else element
    return builder.bitcast(pointer, kind.as_pointer())


def _widened(builder: Any, value: Any) -> Any:
    return builder.fpext(value, vectors.shaped(DOUBLE, value))


@intrinsic
def register(typing: Any, array: Any) -> Any:
    """Zeros that fill a register, in the array's own precision."""
    is_single = array.dtype == types.float32
    result = Singles(2 * COLUMNS_AT_ONCE) if is_single else Vector(COLUMNS_AT_ONCE)
    return result(array), lambda context, *_: context.get_constant_null(result)


def _loader(count: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dtype = signature.args[0].dtype
        pointer = _pointer(context, builder, signature, values, count, INT64(count))
        value = builder.load(pointer, align=dtype.bitwidth // 8)
        if isinstance(dtype, types.Integer):
            return context.cast(builder, value, dtype, types.int64)
        return value if isinstance(signature.return_type, Singles) else _widened(builder, value)

    return generate


@intrinsic
def item(typing: Any, array: Any, offset: Any) -> Any:
    """One element, as an int64 or a float64."""
    result = types.int64 if isinstance(array.dtype, types.Integer) else types.float64
    return result(array, offset), _loader(1)


@intrinsic
def load(typing: Any, array: Any, offset: Any, like: Any) -> Any:
    """As many elements as `like` has lanes."""
    return vectors.type_like(like)(array, offset, like), _loader(count_of(like))


def _first_lanes(context: Any, builder: Any, signature: Any, values: Any, count: int) -> Any:
    dtype, available = signature.args[0].dtype, values[2]
    zeros = ir.Constant(ir.VectorType(context.get_data_type(dtype), count), None)
    size = dtype.bitwidth // 8
    used = vectors.call_llvm(builder, "llvm.smin.i64", INT64, [available, INT64(count)])
    touched = vectors.call_llvm(builder, "llvm.smax.i64", INT64, [used, INT64(1)])
    pointer = _pointer(context, builder, signature, values, count, touched)
    integer = ir.IntType(dtype.bitwidth)
    limit = available if integer == INT64 else builder.trunc(used, integer)
    limit = vectors.broadcast(builder, limit, count)
    mask = builder.icmp_signed("<", ir.Constant(limit.type, list(range(count))), limit)
    if HAS_MASKED_LOADS:
        name = f"llvm.masked.load.v{count}f{dtype.bitwidth}.p0"
        return vectors.call_llvm(builder, name, zeros.type, [pointer, INT32(size), mask, zeros])
    # LLVM would branch on every lane. Reading the first element again takes no branch.
    elements, lanes = builder.bitcast(pointer, zeros.type.element.as_pointer()), zeros
    for lane in map(INT64, range(count)):
        at = builder.select(builder.icmp_signed("<", lane, available), lane, INT64(0))
        value = builder.load(builder.gep(elements, [at]), align=size)
        lanes = builder.insert_element(lanes, value, lane)
    return builder.select(mask, lanes, zeros)


@intrinsic
def load_up_to(typing: Any, array: Any, offset: Any, available: Any, like: Any) -> Any:
    """Like `load`, but lanes past the first `available` are zero. `offset` must be in range."""
    count = count_of(like)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _widened(builder, _first_lanes(context, builder, signature, values, count))

    signature = vectors.real_type(count)(array, offset, types.int64, like)
    return signature, generate if count > 1 else _loader(1)


@inline
def load_before(array: AnyFloats, at: int, end: int, like: Real) -> Real:
    """Lanes from `end` on are zero. Of a loop's loads, only the last pays for the mask."""
    is_whole = vectors.usually(at + vectors.width(like) <= end)
    return load(array, at, like) if is_whole else load_up_to(array, at, end - at, like)


def _write(context: Any, builder: Any, signature: Any, values: Any) -> None:
    count, dtype = count_of(signature.args[-1]), signature.args[0].dtype
    pointer = _pointer(context, builder, signature, values, count, INT64(count))
    narrow = vectors.shaped(context.get_data_type(dtype), values[-1])
    builder.store(builder.fptrunc(values[-1], narrow), pointer, align=dtype.bitwidth // 8)


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write every lane of `value` into an array of floats."""
    return types.void(array, offset, vectors.type_like(value)), _write


@inline
def put(field: Floats, value: Real) -> None:
    """Set a field of a record."""
    store(field, 0, value)


@inline
def add(field: Floats, value: Real) -> None:
    store(field, 0, load(field, 0, value) + value)


@intrinsic
def get(typing: Any, field: Any) -> Any:
    """A field of a record, which holds one number for each model."""
    (count,), located = field.shape, types.void(field, types.int64)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _loader(count)(context, builder, located, [values[0], INT64(0)])

    return vectors.real_type(count)(field), generate


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Ask for an element's cache line. This is a hint, and harmless at any offset."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(_pointer(context, builder, signature, values, 1, None), _BYTES)
        options = INT32(0), INT32(3), INT32(1)  # to read, to keep in the cache, and data
        vectors.call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, *options])

    return types.void(array, offset), generate


@intrinsic
def call_for_uint32(typing: Any, function: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = builder.inttoptr(values[0], ir.FunctionType(INT32, [_BYTES]).as_pointer())
        return builder.call(function, [builder.inttoptr(values[1], _BYTES)])

    return types.uint32(function, pointer), generate
