"""Loads, stores and prefetches on flat arrays. Floats arrive as float64 whatever their storage.

Offsets never wrap around. With NUMBA_BOUNDSCHECK=1 every lane that is read or written is checked.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fastsgd._simd.vectors import (
    DOUBLE,
    INT32,
    INT64,
    broadcast,
    call_llvm,
    count_of,
    real_type,
    shaped,
)

Floats = NDArray[np.float64]
AnyFloats = NDArray[np.float32] | Floats
Indices = NDArray[np.int32] | NDArray[np.int64]
Records = NDArray[np.void]
Record = Any
"""One of `Records`. Only Numba knows its fields, and checks them as it compiles."""

CACHE_LINE = 64
_BYTES = ir.IntType(8).as_pointer()


def aligned_zeros(size: int) -> Any:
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
    return builder.bitcast(
        pointer, (ir.VectorType(element, count) if count > 1 else element).as_pointer()
    )


def _widened(builder: Any, value: Any) -> Any:
    wide = shaped(DOUBLE, value)
    return value if value.type == wide else builder.fpext(value, wide)


def _loader(count: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dtype = signature.args[0].dtype
        pointer = _pointer(context, builder, signature, values, count, INT64(count))
        value = builder.load(pointer, align=dtype.bitwidth // 8)
        if isinstance(dtype, types.Integer):
            return context.cast(builder, value, dtype, types.int64)
        return _widened(builder, value)

    return generate


@intrinsic
def item(typing: Any, array: Any, offset: Any) -> Any:
    """One element, as an int64 or a float64."""
    result = types.int64 if isinstance(array.dtype, types.Integer) else types.float64
    return result(array, offset), _loader(1)


@intrinsic
def load(typing: Any, array: Any, offset: Any, like: Any) -> Any:
    """As many elements as `like` has lanes."""
    return real_type(count_of(like))(array, offset, like), _loader(count_of(like))


def _first_lanes(context: Any, builder: Any, signature: Any, values: Any, count: int) -> list[Any]:
    """The pointer, alignment and mask for the first values[2] lanes."""
    is_short = builder.icmp_signed("<", values[2], INT64(count))
    used = builder.select(is_short, values[2], INT64(count))
    lanes = ir.Constant(ir.VectorType(INT64, count), list(range(count)))
    return [
        _pointer(context, builder, signature, values, count, used),
        INT32(signature.args[0].dtype.bitwidth // 8),
        builder.icmp_signed("<", lanes, broadcast(builder, values[2], count)),
    ]


@intrinsic
def load_up_to(typing: Any, array: Any, offset: Any, available: Any, like: Any) -> Any:
    """Like `load`, but lanes past the first `available`, at least one, are zero and never read."""
    count = count_of(like)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zeros = ir.Constant(ir.VectorType(context.get_data_type(array.dtype), count), None)
        name = f"llvm.masked.load.v{count}f{array.dtype.bitwidth}.p0"
        arguments = [*_first_lanes(context, builder, signature, values, count), zeros]
        return _widened(builder, call_llvm(builder, name, zeros.type, arguments))

    return real_type(count)(array, offset, types.int64, like), generate if count > 1 else _loader(1)


def _narrowed(builder: Any, value: Any, dtype: Any) -> Any:
    return (
        value if dtype == types.float64 else builder.fptrunc(value, shaped(ir.FloatType(), value))
    )


def _write(context: Any, builder: Any, signature: Any, values: Any) -> None:
    count, dtype = count_of(signature.args[-1]), signature.args[0].dtype
    pointer = _pointer(context, builder, signature, values, count, INT64(count))
    builder.store(_narrowed(builder, values[-1], dtype), pointer, align=dtype.bitwidth // 8)


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write every lane of `value` into an array of floats."""
    return types.void(array, offset, real_type(count_of(value))), _write


def _field_writer(field: Any, value: Any, adds: bool) -> tuple[Any, Any]:
    kind = real_type(count_of(value))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        located, where = types.void(field, types.int64, kind), [values[0], INT64(0)]
        value = values[1]
        if adds:
            old = _loader(count_of(kind))(context, builder, located, where)
            value = builder.fadd(old, value, flags=["contract"])
        _write(context, builder, located, [*where, value])

    return types.void(field, kind), generate


@intrinsic
def put(typing: Any, field: Any, value: Any) -> Any:
    """Set a field of a record."""
    return _field_writer(field, value, adds=False)


@intrinsic
def add(typing: Any, field: Any, value: Any) -> Any:
    """Add to a field of a record."""
    return _field_writer(field, value, adds=True)


@intrinsic
def get(typing: Any, field: Any) -> Any:
    """A field of a record, which holds one number for each model."""
    (count,) = field.shape

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _loader(count)(
            context, builder, types.void(field, types.int64), [values[0], INT64(0)]
        )

    return real_type(count)(field), generate


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Ask for an element's cache line. This is a hint, and harmless at any offset."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(_pointer(context, builder, signature, values, 1, None), _BYTES)
        read, keep_in_all_caches, data = INT32(0), INT32(3), INT32(1)
        call_llvm(
            builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, read, keep_in_all_caches, data]
        )

    return types.void(array, offset), generate
