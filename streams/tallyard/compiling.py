"""Compiles kernels on first use, and keeps them on disk for the next process."""

import logging
import os
import stat
import tempfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

Words = NDArray[np.int64]
Flags = NDArray[np.bool_]
Vector = NDArray[np.float64]
Table = np.ndarray[tuple[int, int], np.dtype[np.float64]]
WordTable = np.ndarray[tuple[int, int], np.dtype[np.int64]]
ByteTable = np.ndarray[tuple[int, int], np.dtype[np.uint8]]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_TYPES = {
    int: numba.int64,
    float: numba.float64,
    bool: numba.boolean,
    Vector: numba.float64[::1],
    Table: numba.float64[:, ::1],
    WordTable: numba.int64[:, ::1],
    ByteTable: numba.uint8[:, ::1],
    Words: numba.int64[::1],
    Flags: numba.boolean[::1],
    NDArray[np.int32]: numba.int32[::1],
}
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_kernels: list[Any] = []


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads a kernel without first importing numba's whole compiler, which only a miss needs."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return self._load_overload(signature, context)
        except (AttributeError, OSError):  # another numba, or a file that cannot be read
            return super().load_overload(signature, context)
        except (EOFError, UnpicklingError):  # cut short by a crash or a full disk
            self.flush()
            return None


def kernel(function: _Function) -> _Function:
    """An entry point. It allocates nothing, which spares it counting references to arrays."""
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):08x}"
    compiled = numba.njit(function, **_OPTIONS)
    try:
        compiled._cache = _QuickCache(compiled.py_func)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        _cache_in_temporary_folder(compiled)
    _kernels.append(compiled)
    return cast(_Function, compiled)


@cache
def _checksum(folder: Path) -> int:
    """Numba notices a change only in a kernel's own file, not in the files beside it."""
    return zlib.crc32(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py")))))


def helper(function: _Function) -> _Function:
    """A part of kernels, never called from Python, and copied into each caller."""
    return _part(function, forceinline=True)


def routine(function: _Function) -> _Function:
    """A part of kernels that is too large to copy."""
    return _part(function, forceinline=False)


def section(function: _Function) -> _Function:
    """A part with one caller. Each level of calls compiles all below it again; this adds none."""
    return cast(_Function, numba.njit(function, inline="always", **_OPTIONS))


def _part(function: _Function, forceinline: bool) -> _Function:
    """Left to itself, numba would compile it again for each constant that it is called with."""
    compiled = numba.njit(function, forceinline=forceinline, no_cpython_wrapper=True, **_OPTIONS)
    template = compiled.get_call_template
    compiled.get_call_template = lambda _, keywords: template(_signature(function), keywords)
    return cast(_Function, compiled)


def _signature(function: Callable[..., Any]) -> tuple[Any, ...]:
    hints = function.__annotations__
    return tuple(_type_of(hint) for name, hint in hints.items() if name != "return")


def _type_of(hint: Any) -> Any:
    if hint in _TYPES:
        return _TYPES[hint]
    return numba.types.NamedTuple([*map(_type_of, hint.__annotations__.values())], hint)


def compile_all() -> None:
    for compiled in _kernels:
        if not compiled.overloads:
            compiled.compile(_signature(compiled.py_func))
        compiled.disable_compile()  # an int given for a float is converted, not compiled for


@cache
def compile_all_if_uncached() -> None:
    """So that the one long wait comes at the start, and not when the first claim has to wait."""
    files = (getattr(compiled._cache, "_cache_file", None) for compiled in _kernels)
    if not all(file and os.path.exists(file._index_path) for file in files):
        compile_all()


def _cache_in_temporary_folder(compiled: Any) -> None:
    """Cached code is run, so only a folder that nobody else can write will do."""
    configured = numba.config.CACHE_DIR
    try:
        folder = Path(tempfile.gettempdir(), f"tallyard-kernels-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o22:
            numba.config.CACHE_DIR = str(folder)
            compiled._cache = _QuickCache(compiled.py_func)
    except (OSError, RuntimeError):
        return  # each process compiles for itself
    finally:
        numba.config.CACHE_DIR = configured


class _Announcer(event.Listener):  # type: ignore[misc]
    announced = False

    def on_start(self, started: Any) -> None:
        if not self.announced and started.data["dispatcher"] in _kernels:
            self.announced = True
            logging.getLogger("tallyard.placement").warning(
                "compiling the kernels; this takes up to a minute, and they are then cached"
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
