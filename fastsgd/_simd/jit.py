"""The one owner of compile options and of the disk cache."""

import hashlib
import types
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.registry import cpu_target
from numba.extending import overload, register_jitable, typeof_impl

# Kernels never allocate, so reference counting is off. Full fastmath would remove the NaN checks.
_OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}
_INLINE_OPTIONS = {**_OPTIONS, "forceinline": True, "no_cfunc_wrapper": True}

Function = TypeVar("Function", bound=Callable[..., object])
Class = TypeVar("Class", bound=type)


def kernel(function: Function, nogil: bool = True) -> Function:
    """Make a function that Python calls: compiled on first use, cached, and free of the GIL."""
    dispatcher = numba.njit(nogil=nogil, no_cfunc_wrapper=True, **_OPTIONS)(function)
    dispatcher._cache = _CachePerSignature(function)
    return dispatcher


def inline(function: Function) -> Function:
    """Make a helper that kernels call."""
    return register_jitable(**_INLINE_OPTIONS)(function)


def subroutine(function: Function) -> Function:
    """Make a helper that is too long to copy into each caller."""
    return register_jitable(**_INLINE_OPTIONS | {"forceinline": False})(function)


_ENTRY_POINTS: dict[tuple[object, Hashable], Any] = {}


def entry_point(compiled: Function, kind: Hashable, *arguments: object) -> Function:
    """A kernel for arguments of these types, without the microseconds spent on finding them.

    `kind` has to tell apart all the types that occur, since nothing checks later arguments. Only
    their being writable may differ.
    """
    entry = _ENTRY_POINTS.get((compiled, kind))
    if entry is None:
        signature = tuple(map(numba.typeof, arguments))
        entry = _ENTRY_POINTS[compiled, kind] = compiled.compile(signature)  # type: ignore[attr-defined]
    return entry


def holds_inputs(record_class: Class) -> Class:
    """Type a NamedTuple's arrays as read-only, so that writable ones do not compile anew."""

    def find_type(record: Any, context: Any) -> Any:
        kinds = [typeof_impl(field, context) for field in record]
        kinds = [k.copy(readonly=True) if isinstance(k, numba.types.Array) else k for k in kinds]
        return numba.types.BaseTuple.from_types(kinds, record_class)

    typeof_impl.register(record_class)(find_type)
    return record_class


def is_none(kind: Any) -> bool:
    return isinstance(kind, numba.types.NoneType)


def inline_by_type(choose: Callable[..., Callable[..., Any]]) -> Any:
    """Make a helper whose body `choose` picks from the Numba types of its arguments."""

    def helper(*arguments: Any) -> Any:
        raise TypeError("Only kernels can call this function.")

    overload(helper, jit_options=_INLINE_OPTIONS, strict=False)(lambda *kinds: choose(*kinds))
    return helper


@cache
def _build_identity() -> str:
    """Everything besides the signature that decides what machine code a kernel becomes."""
    package = Path(__file__).parents[1]
    paths = sorted([*package.glob("_simd/*.py"), *package.glob("_kernels/**/*.py")])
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
