"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from geohmm.errors import log

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use and cache on disk. Kernels are serial and free the GIL: Dask owns the threads."""
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS, **options)(function)
    except RuntimeError:  # neither the install nor the user's cache folder can be written
        return numba.njit(nogil=True, **_OPTIONS, **options)(function)


def borrowing(function: Callable[..., Any]) -> Any:
    """Compile a kernel that makes no array. It counts no references, which for a tuple of arrays is slow."""
    return kernel(function, _nrt=False)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It is merged into them, so vectors stay in registers."""
    options: Any = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(**options)(function)


# Makes a function that emits LLVM code. Kernels call it without its first argument.
intrinsic: Any = numba.extending.intrinsic


class _CompileNotice(event.Listener):
    """Explains the wait, once."""

    told = False

    def on_start(self, started: event.Event) -> None:
        if not self.told and started.data["dispatcher"].py_func.__module__.startswith("geohmm."):
            self.told = True
            log.info("Compiling for this processor; later runs skip this step.")

    def on_end(self, _ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
