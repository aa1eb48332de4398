"""Settings of the whole process, which last only while geohmm is at work in it."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from threadpoolctl import threadpool_limits

LARGE = 2**25  # bytes; the largest allocation that glibc will learn to reuse
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_lock = threading.Lock()
_undo = ExitStack()
_users = 0


@contextmanager
def tuned(*, worker: bool = False) -> Iterator[None]:
    """One BLAS thread, and freed planes kept for the next tile. The last user to leave undoes both."""
    global _users
    with _lock:
        if not _users:
            # A threaded BLAS sums in an order that depends on its number of threads.
            _undo.enter_context(threadpool_limits(1))
            # Otherwise every tile's planes go back to the system and return zeroed, page by page: a tenth
            # of a pass. glibc stops that by itself, for all smaller arrays, once it has freed this one.
            np.empty(LARGE - 2**16, np.uint8)
            if worker:
                _suspend_trimming()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def _suspend_trimming() -> None:
    """Dask's nanny fixes glibc's thresholds through the environment, which would cost a third of a pass."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if trim.isdigit() and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, LARGE)
        mallopt(_M_TRIM_THRESHOLD, 2 * LARGE)
        _undo.callback(mallopt, _M_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 2**17)))
        _undo.callback(mallopt, _M_TRIM_THRESHOLD, int(trim))
