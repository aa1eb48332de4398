"""Choose where tasks run, and tune the process for them while they do."""

import ctypes
import logging
import multiprocessing
import os
import platform
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

from geohmm.compute.cache import cache
from geohmm.compute.runner import Runtime, active_client, running_on
from geohmm.compute.scopes import SharedScope
from geohmm.errors import GeohmmError, log
from geohmm.files import Scratch

if TYPE_CHECKING:
    from distributed import Client


LARGE = 2**25  # bytes; the largest allocation that glibc will learn to reuse
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_scope = SharedScope()
_runs = SharedScope()  # cached blocks stay until the last of the runs that overlap in time has ended


def tuned(*, worker: bool = False) -> AbstractContextManager[None]:
    """Use one BLAS thread, and keep freed planes for the next tile."""
    return _scope.entered(_tune, worker)


def _tune(worker: bool) -> None:
    # A threaded BLAS sums in an order that depends on its number of threads.
    _scope.undo.enter_context(threadpool_limits(1))
    # Otherwise every tile's planes go back to the system and return zeroed, page by page: a tenth
    # of a pass. glibc stops that by itself, for all smaller arrays, once it has freed this one.
    np.empty(LARGE - 2**16, np.uint8)
    if worker:
        _suspend_trimming()


def _suspend_trimming() -> None:
    """Dask's nanny fixes glibc's thresholds through the environment, which would cost a third of a pass."""
    if (trim := os.environ.get("MALLOC_TRIM_THRESHOLD_", "")).isdigit():
        _keep_freed(LARGE, 2 * LARGE)
        _scope.undo.callback(_keep_freed, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 2**17)), int(trim))


def free_promptly() -> None:
    """Give freed blocks back to the system in this run, as each fetching thread would keep its own."""
    _keep_freed(LARGE // 32, LARGE // 8)
    _scope.undo.callback(_keep_freed, LARGE, 2 * LARGE)


def _keep_freed(largest: int, total: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, largest)
        mallopt(_M_TRIM_THRESHOLD, total)


CONNECTING = 10  # seconds


@contextmanager
def compute_on(
    threads: int | None = None, workers: int | None = None, scheduler: str | None = None
) -> Iterator[None]:
    """Run on `threads`, on local worker processes, on a scheduler's workers or on the active client."""
    if workers and scheduler:
        raise GeohmmError(
            "--workers starts local processes and --scheduler joins a cluster; give one of them"
        )
    with _runs.entered(_runs.undo.callback, cache.clear), tuned(), ExitStack() as stack:
        client = None if threads else active_client()
        if workers:
            client = stack.enter_context(_local_cluster(workers, threads or max(CPU_COUNT // workers, 1)))
        elif scheduler:
            client = stack.enter_context(_connect(scheduler))
        stack.enter_context(running_on(where := Runtime(threads, client, {})))
        if client:
            with suppress(KeyError):  # the scheduler serves no pages
                if client.dashboard_link and (client.cluster is None or find_spec("bokeh")):
                    log.info("Dashboard: %s", client.dashboard_link)
            stack.callback(_clear_workers, client, where.held)
        yield


def check_workers(probe: Callable[[], object], files: Iterable[str]) -> None:
    """Refuse a cluster on which some worker has another geohmm, lacks these files or fails the `probe`."""
    if client := active_client():
        from geohmm.compute.workers import check_cluster

        check_cluster(client, probe, [str(Path(file).absolute()) for file in files])


@contextmanager
def _local_cluster(workers: int, threads: int) -> Iterator["Client"]:
    from distributed import Client

    with ExitStack() as stack:
        scratch = stack.enter_context(Scratch())
        with _children_deaf_to_ctrl_c():
            client = Client(
                n_workers=workers,
                threads_per_worker=threads,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                # Asked for pages that it cannot serve, the scheduler edits Dask's settings.
                scheduler_kwargs={"dashboard": bool(find_spec("bokeh")), "local_directory": str(scratch)},
                silence_logs=logging.CRITICAL,
                direct_to_workers=True,
                set_as_default=False,
                local_directory=str(scratch),
                # Dask's sampling profiler would run in every process, for a page that nobody opens.
                config={"distributed.worker.profile.enabled": False},
            )
            stack.enter_context(client)
        yield client


@contextmanager
def _children_deaf_to_ctrl_c() -> Iterator[None]:
    """Block Ctrl-C in new workers.

    A terminal interrupts the workers too, and each would print a traceback. They inherit this mask.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    multiprocessing.get_context("spawn").Lock()  # starts Python's resource tracker, which lifts the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _connect(scheduler: str) -> "Client":
    from distributed import Client

    try:
        return Client(scheduler, timeout=CONNECTING, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GeohmmError(f"no Dask scheduler answers at {scheduler}; check the address and port") from error


def _clear_workers(client: "Client", held: dict[str, dict[Any, Any]]) -> None:
    """Free their held results and cached blocks, without waiting long for a worker that is busy or gone."""
    with suppress(Exception):  # the cluster may be what failed
        for results in held.values():
            while results:  # an array that refers to one may wait long for the garbage collector
                results.popitem()[1].args[0].release()
        client.sync(client.run, cache.clear, on_error="ignore", callback_timeout=0.5)
