"""How kernels are compiled, and how they share torch's number of threads."""

import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np
import torch
from numpy.typing import NDArray

P = ParamSpec("P")
T = TypeVar("T")
Matrix = NDArray[np.float32]
# The counter of a parallel loop is unsigned, and arithmetic that mixes it with signed integers would give floats.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Where Numba finds no OpenMP, its own pool ends the process if two threads use it at once.
_ONE_AT_A_TIME = threading.Lock()
_SOURCES = zlib.crc32(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))


def part(function: Callable[P, T]) -> Callable[P, T]:
    """Compiles a function that only kernels call. It cannot make arrays, and so need not count references."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compiles a function whose `prange` loop runs on as many threads as torch has. Its result must not depend on them.

    With one thread no pool is started, so that a process can still fork.
    """
    serial, parallel = _cached(function, parallel=False), _cached(function, parallel=True)

    def call(*arguments: Any) -> None:
        threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
        if threads == 1:
            serial(*arguments)
        else:
            with _ONE_AT_A_TIME:
                numba.set_num_threads(threads)
                parallel(*arguments)

    return call


def _cached(function: Callable[..., None], parallel: bool) -> Callable[..., None]:
    """Numba's cache sees neither options nor changes in other files that a kernel calls, so both go into the name."""
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ += f"_{_SOURCES:x}{'_parallel' * parallel}"
    compiled = numba.njit(parallel=parallel, **_OPTIONS)(copy)
    with suppress(RuntimeError):  # there is no folder that can be written
        compiled.enable_caching()
    return compiled
