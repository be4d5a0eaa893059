"""Compiled kernels on disk, with a file for each build and signature.

Numba's own cache misses edits to helpers in other files, ignores a folder that is read-only, and
sets up the whole compiler just to load. A file that cannot be read or written, for whatever reason,
only costs a compilation.
"""

import hashlib
import marshal
import pickle
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import llvmlite
import numba
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import user_cache_dir


@cache
def _build_identity(codegen: Any) -> str:
    """Everything besides the signature that decides what machine code a kernel becomes. A frozen
    application has no sources."""
    names = sorted(n for n in [*sys.modules] if n.startswith(("fastsgd._simd", "fastsgd._kernels")))
    loaders: Any = [(name, sys.modules[name].__loader__) for name in names]
    code = [own.get_source(name) or marshal.dumps(own.get_code(name), 2) for name, own in loaders]
    tools = sys.version, numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK
    return hashlib.sha256(pickle.dumps((code, repr((codegen.magic_tuple(), tools))))).hexdigest()


@cache
def _announce() -> None:
    if "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()):
        print("fastsgd is compiling its loops, which takes some seconds, once.", file=sys.stderr)


class DiskCache(caching.NullCache):
    def __init__(self, name: str) -> None:
        self._name = name

    def _paths(self, signature: Any, context: Any) -> list[Path]:
        own, users = Path(__file__).parents[1] / "__pycache__", user_cache_dir("fastsgd", False)
        # A frozen application's own folder may not outlast the process.
        folders = [users, own] if getattr(sys, "frozen", False) else [own, users]
        folders = [numba.config.CACHE_DIR] if numba.config.CACHE_DIR else folders
        with suppress(Exception):  # a loader may show neither source nor code
            digest = hashlib.sha256(f"{_build_identity(context.codegen())}{signature}".encode())
            return [Path(at, f"{self._name}-{digest.hexdigest()[:20]}.kernel") for at in folders]
        return []

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._paths(signature, context):
            with suppress(Exception):
                return compiler.CompileResult._rebuild(context, *pickle.loads(path.read_bytes()))
        return _announce()

    def save_overload(self, signature: Any, compiled: Any) -> None:
        for path in self._paths(signature, compiled.target_context):
            with suppress(Exception):
                path.parent.mkdir(parents=True, exist_ok=True)
                draft = path.with_suffix(f".{uuid4().hex}")  # others must not read half a file
                draft.write_bytes(serialize.dumps(compiled._reduce()))
                draft.replace(path)
                return
