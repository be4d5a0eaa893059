"""What the processor that kernels are compiled for can do."""

import platform

import numba
from numba.core.codegen import get_host_cpu_features

_CHOSEN = numba.config.CPU_FEATURES
_FEATURES = (get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")

HAS_MASKED_LOADS = "+avx2" in _FEATURES or "+avx512f" in _FEATURES
DOUBLES_IN_A_REGISTER = 8 if "+avx512f" in _FEATURES else 4 if HAS_MASKED_LOADS else 2
HAS_32_REGISTERS = "+avx512f" in _FEATURES or platform.machine().lower() in ("aarch64", "arm64")
