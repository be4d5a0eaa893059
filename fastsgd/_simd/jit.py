"""The one owner of compile options and of the disk cache."""

import hashlib
import types
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.registry import cpu_target
from numba.extending import overload, register_jitable

# Kernels never allocate, so reference counting is off. Full fastmath would remove the NaN checks.
_OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}
_INLINE_OPTIONS = {**_OPTIONS, "forceinline": True, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Make a function that Python calls: compiled on first use, cached, and free of the GIL."""
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    dispatcher._cache = _CachePerSignature(function)
    return dispatcher


def inline(function: Callable[..., Any]) -> Any:
    """Make a helper that kernels call."""
    return register_jitable(**_INLINE_OPTIONS)(function)


def inline_by_type(choose: Callable[[Any], Callable[..., Any]]) -> Any:
    """Make a helper whose body `choose` picks from the Numba type of its first argument."""

    def helper(*arguments: Any) -> Any:
        raise TypeError("Only kernels can call this function.")

    overload(helper, jit_options=_INLINE_OPTIONS, strict=False)(lambda *kinds: choose(kinds[0]))
    return helper


@cache
def _build_identity() -> str:
    """Everything besides the signature that decides what machine code a kernel becomes."""
    package = Path(__file__).parents[1]
    paths = sorted([*package.glob("_simd/*.py"), *package.glob("_kernels/*.py")])
    sources = [path.read_bytes() for path in paths]
    target = cpu_target.target_context.codegen().magic_tuple()
    tools = numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK
    return hashlib.sha256(repr((sources, target, tools)).encode()).hexdigest()


class _CachePerSignature(NullCache):
    """Numba's disk cache, with files of their own for each build and signature.

    Numba alone misses edits to helpers in other files, and processes that add different signatures
    to one index at once can leave it pointing at the wrong code. A cache that cannot be read or
    written, for whatever reason, only costs a compilation.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _files(self, signature: Any) -> FunctionCache:
        digest = hashlib.sha256(f"{_build_identity()}{signature}".encode()).hexdigest()
        renamed = types.FunctionType(self._function.__code__, self._function.__globals__)
        renamed.__qualname__ = f"{self._function.__name__}_{digest[:20]}"
        return FunctionCache(renamed)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        with suppress(Exception):
            return self._files(signature).load_overload(signature, target_context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            files = self._files(signature)
            files.flush()  # replaces a damaged index
            files.save_overload(signature, compiled)
