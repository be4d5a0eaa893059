"""A float64 vector type for kernels, and arithmetic that takes scalars and vectors alike.

A formula written with these functions serves one number, a run of columns, or one model in each
lane. They emit generic LLVM vectors, so they are right on any CPU.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import RefType, iternext_impl
from numba.core.types.common import SimpleIteratorType
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastsgd._simd.jit import inline
from fastsgd._simd.types import DOUBLES_IN_A_REGISTER, Real

COLUMNS_AT_ONCE, WIDEST = DOUBLES_IN_A_REGISTER, 8
DOUBLE, INT32, INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    element: Any = DOUBLE

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"{type(self).__name__}{count}")


class Singles(Vector):
    """float32 lanes, for nothing but products and sums."""

    element = ir.FloatType()


class Mask(Vector):
    element = ir.IntType(1)


@register_model(Vector)
@register_model(Singles)
@register_model(Mask)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(kind.element, kind.count))


def count_of(*kinds: Any) -> int:
    return max(kind.count if isinstance(kind, Vector) else 1 for kind in kinds)


def real_type(count: int) -> Any:
    return Vector(count) if count > 1 else types.float64


def type_like(kind: Any) -> Any:
    return kind if isinstance(kind, Vector) else types.float64


def shaped(element: Any, like: Any) -> Any:
    """The LLVM type with as many `element`s as the LLVM value `like` has."""
    is_vector = isinstance(like.type, ir.VectorType)
    return ir.VectorType(element, like.type.count) if is_vector else element


def broadcast(builder: Any, scalar: Any, count: int) -> Any:
    if count == 1:
        return scalar
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    first = builder.insert_element(empty, scalar, INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(INT32, count), None))


def call_llvm(builder: Any, name: str, result: Any, arguments: list[Any], **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, **options)


def _aligned(context: Any, builder: Any, kinds: Any, values: Any, count: int) -> list[Any]:
    """Convert numbers to the lanes' type, and repeat them to `count` lanes."""
    scalar = types.float32 if Singles(count) in kinds else types.float64
    return [
        value
        if isinstance(kind, Vector)
        else broadcast(builder, context.cast(builder, value, kind, scalar), count)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define_operator(function: Any, result: type[Vector], emit: Callable[..., Any]) -> None:
    def result_type(left: Any, right: Any) -> Vector | None:
        count, is_single = count_of(left, right), Singles in (type(left), type(right))
        return (Singles if is_single else result)(count) if count > 1 else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        count = signature.return_type.count
        return emit(builder, *_aligned(context, builder, signature.args, values, count))

    type_callable(function)(lambda context: result_type)
    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *operands)(generate)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    compare = ir.IRBuilder.fcmp_unordered if symbol == "!=" else ir.IRBuilder.fcmp_ordered
    return lambda builder, a, b: compare(builder, symbol, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), Vector, _arithmetic(_instruction))
    _define_operator(getattr(operator, f"i{_name}"), Vector, _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "ne": "!="}.items():
    _define_operator(getattr(operator, _name), Mask, _comparison(_symbol))


def elementwise(emit: Callable[..., Any], *kinds: Any) -> tuple[Any, Any]:
    """The signature and code generator of an intrinsic that works lane by lane."""
    count = count_of(*kinds)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_aligned(context, builder, signature.args, values, count))

    return real_type(count)(*kinds), generate


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    count = count_of(condition, chosen, otherwise)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        options = _aligned(context, builder, signature.args[1:], values[1:], count)
        return builder.select(values[0], *options)

    return real_type(count)(condition, chosen, otherwise), generate


@intrinsic
def maximum(typing: Any, value: Any, floor: Any) -> Any:
    """The larger of the two; a NaN `value` stays NaN."""
    return elementwise(lambda b, x, y: b.select(b.fcmp_ordered(">", y, x), y, x), value, floor)


@intrinsic
def minimum(typing: Any, value: Any, ceiling: Any) -> Any:
    """The smaller of the two; a NaN `value` stays NaN."""
    return elementwise(lambda b, x, y: b.select(b.fcmp_ordered("<", y, x), y, x), value, ceiling)


@inline
def clip(value: Real, low: Real, high: Real) -> Real:
    return minimum(maximum(value, low), high)


def _llvm_function(function: str, builder: Any, value: Any) -> Any:
    lanes = f"v{value.type.count}" if isinstance(value.type, ir.VectorType) else ""
    return call_llvm(builder, f"llvm.{function}.{lanes}f64", value.type, [value])


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    return elementwise(partial(_llvm_function, "sqrt"), value)


def _define_unary(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda context: lambda kind: kind if type(kind) is Vector else None)
    lower_builtin(function, Vector)(lambda _, builder, __, values: emit(builder, values[0]))


_define_unary(abs, partial(_llvm_function, "fabs"))
_define_unary(operator.neg, ir.IRBuilder.fneg)


@intrinsic
def filled(typing: Any, like: Any, value: Any) -> Any:
    """`value` in every lane of `like`."""
    return elementwise(lambda builder, _, x: x, like, value)


@intrinsic
def width(typing: Any, value: Any) -> Any:
    return types.int64(value), lambda *_: INT64(count_of(value))


def _any_lane(builder: Any, condition: Any, kind: Any) -> Any:
    bits = builder.bitcast(condition, ir.IntType(count_of(kind)))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


@intrinsic
def anywhere(typing: Any, condition: Any) -> Any:
    return types.boolean(condition), lambda _, b, __, values: _any_lane(b, values[0], condition)


def _expected(condition: Any, outcome: bool) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        holds = _any_lane(builder, values[0], condition)
        return call_llvm(builder, "llvm.expect.i1", holds.type, [holds, holds.type(outcome)])

    return types.boolean(condition), generate


@intrinsic
def rarely(typing: Any, condition: Any) -> Any:
    """`anywhere`, for a branch that should stay a branch, out of the way of the usual path."""
    return _expected(condition, False)


@intrinsic
def usually(typing: Any, condition: Any) -> Any:
    return _expected(condition, True)


def _hidden(builder: Any, index: Any) -> Any:
    return builder.asm(ir.FunctionType(INT64, [INT64]), "", "=r,0", [index], side_effect=False)


@intrinsic
def opaque(typing: Any, index: Any) -> Any:
    """An index that LLVM cannot see through, which keeps it from unrolling the index's loop."""
    return types.int64(types.int64), lambda _, builder, __, values: _hidden(builder, values[0])


class _Rolled(SimpleIteratorType):
    """It points to the last index, the stop and the step."""


register_model(_Rolled)(models.OpaqueModel)


@intrinsic
def rolled(typing: Any, start: Any, stop: Any, step: Any) -> Any:
    """`range`, with an `opaque` index and a positive step."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields = cgutils.pack_array(builder, [builder.sub(values[0], values[2]), *values[1:]])
        return builder.bitcast(cgutils.alloca_once_value(builder, fields), cgutils.voidptr_t)

    return _Rolled("rolled", types.int64)(*[types.int64] * 3), generate


@lower_builtin("iternext", _Rolled)
@iternext_impl(RefType.UNTRACKED)
def _advance(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    pointer = builder.bitcast(values[0], INT64.as_pointer())
    last, stop, step = (builder.load(builder.gep(pointer, [INT64(k)])) for k in range(3))
    builder.store(index := _hidden(builder, builder.add(last, step)), pointer)
    result.set_valid(builder.icmp_signed("<", index, stop))
    result.yield_(index)


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda _, builder, __, values: builder.ctpop(values[0])
