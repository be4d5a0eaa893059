"""exp and log, good to a few units in the last place. Unlike the C library's, they vectorise."""

import math
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from fastsgd._simd.jit import inline
from fastsgd._simd.types import Real
from fastsgd._simd.vectors import DOUBLE, INT64, broadcast, clip, count_of, elementwise, shaped

_LN2, _SQRT2 = math.log(2), math.sqrt(2)
# ln 2 in two parts, the first short enough to multiply by an exponent exactly.
_LN2_HEAD, _LN2_TAIL = 0.693145751953125, 1.4286068203094173e-06
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
# Adding this rounds to a whole number, and leaves it, biased, in the lowest bits.
_ROUNDER = 1.5 * 2.0**_MANTISSA_BITS + _EXPONENT_BIAS
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(14))
_ARTANH_SERIES = tuple(2 / (2 * power + 1) for power in range(11))


@intrinsic
def polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Estrin's scheme, whose chain of dependent operations is only logarithmic in the degree."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        power, fused = values[0], ["contract"]
        terms = cgutils.unpack_tuple(builder, values[1])
        terms = [broadcast(builder, term, count_of(x)) for term in terms]
        while len(terms) > 1:
            pairs = [
                builder.fadd(low, builder.fmul(high, power, flags=fused), flags=fused)
                for low, high in zip(terms[::2], terms[1::2], strict=False)
            ]
            terms, power = pairs + terms[2 * len(pairs) :], builder.fmul(power, power)
        return terms[0]

    return x(x, coefficients), generate


@intrinsic
def _two_to_the(typing: Any, rounded: Any) -> Any:
    """2 ** k, given k + _ROUNDER."""

    def emit(builder: Any, value: Any) -> Any:
        bits = builder.bitcast(value, shaped(INT64, value))
        return builder.bitcast(builder.shl(bits, bits.type(_MANTISSA_BITS)), value.type)

    return elementwise(emit, rounded)


@intrinsic
def _biased_exponent(typing: Any, positive: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        bits = builder.bitcast(value, shaped(INT64, value))
        exponent = builder.lshr(bits, ir.Constant(bits.type, _MANTISSA_BITS))
        return builder.sitofp(exponent, shaped(DOUBLE, value))

    return elementwise(emit, positive)


@inline
def exp(x: Real) -> Real:
    """e ** x, with x held to the range where the result is a normal number."""
    x = clip(x, -700.0, 700.0)
    rounded = x * (1 / _LN2) + _ROUNDER
    exponent = rounded - _ROUNDER
    remainder = x - exponent * _LN2_HEAD - exponent * _LN2_TAIL
    return polynomial(remainder, _EXP_SERIES) * _two_to_the(rounded)


@inline
def log(x: Real) -> Real:
    """The natural logarithm of a positive normal number."""
    exponent = _biased_exponent(x * _SQRT2) - _EXPONENT_BIAS
    mantissa = x * _two_to_the(_ROUNDER - exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return exponent * _LN2 + ratio * polynomial(ratio * ratio, _ARTANH_SERIES)
