"""Calling a C function by its address."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic


@intrinsic
def call_for_uint32(typing: Any, function: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.IntType(32), [address]).as_pointer()
        return builder.call(
            builder.inttoptr(values[0], kind), [builder.inttoptr(values[1], address)]
        )

    return types.uint32(function, pointer), generate
