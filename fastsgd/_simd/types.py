"""What kernels work on: the processor's vectors, and types for mypy. Numba infers its own."""

import platform
from typing import Protocol

import numba
import numpy as np
from numba.core.codegen import get_host_cpu_features
from numpy.typing import NDArray

_CHOSEN = numba.config.CPU_FEATURES
_FEATURES = (get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")

HAS_MASKED_LOADS = "+avx2" in _FEATURES or "+avx512f" in _FEATURES
DOUBLES_IN_A_REGISTER = 8 if "+avx512f" in _FEATURES else 4 if HAS_MASKED_LOADS else 2
HAS_32_REGISTERS = "+avx512f" in _FEATURES or platform.machine().lower() in ("aarch64", "arm64")


Floats = NDArray[np.float64]
AnyFloats = NDArray[np.floating]
Indices = NDArray[np.signedinteger]
RowNumbers = NDArray[np.uint32]
Records = NDArray[np.void]

Real = float
"""A float64 or a vector of them, which has the same arithmetic."""


class Record(Protocol):
    """One of `Records`, with a number in each field. Numba checks the names as it compiles."""

    def __getattr__(self, name: str) -> float: ...
    def __setattr__(self, name: str, value: float) -> None: ...
