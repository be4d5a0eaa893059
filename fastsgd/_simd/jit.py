"""The one owner of compile options."""

from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import main_thread
from typing import Any, TypeVar

import numba
from numba.extending import overload, register_jitable, typeof_impl

from fastsgd._simd.cache import DiskCache

# Kernels never allocate, so reference counting is off. Full fastmath would remove the NaN checks.
_OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}
_INLINE_OPTIONS = {**_OPTIONS, "forceinline": True, "no_cfunc_wrapper": True}

Function = TypeVar("Function", bound=Callable[..., object])
Class = TypeVar("Class", bound=type)


def kernel(function: Function, nogil: bool = True) -> Function:
    """Make a function that Python calls: compiled on first use, cached, and free of the GIL."""
    dispatcher = numba.njit(nogil=nogil, no_cfunc_wrapper=True, **_OPTIONS)(function)
    dispatcher._cache = DiskCache(function.__name__)
    dispatcher.compile = partial(_uninterrupted, dispatcher.compile)
    return dispatcher


def _uninterrupted(build: Callable[[Any], Any], signature: Any) -> Any:
    """Ctrl-C inside the compiler can leave it broken, and signals reach only the main thread.
    Once that has ended, no pool takes work."""
    with ThreadPoolExecutor(1) as pool:
        is_exposed = main_thread().is_alive()
        return pool.submit(build, signature).result() if is_exposed else build(signature)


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


def inline_by_type(choose: Callable[..., Callable[..., Any]]) -> Any:
    """Make a helper whose body `choose` picks from the Numba types of its arguments."""

    def helper(*arguments: Any) -> Any:
        raise TypeError("Only kernels can call this function.")

    overload(helper, jit_options=_INLINE_OPTIONS, strict=False)(lambda *kinds: choose(*kinds))
    return helper
