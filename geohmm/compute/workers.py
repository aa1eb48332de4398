"""Wait for a cluster's workers, check them, and put their failures into one line."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker, as_completed
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from geohmm.errors import GeohmmError
from geohmm.version import __version__

log = logging.getLogger("geohmm")

PATIENCE = 600  # seconds without any worker; batch queues and new machines take minutes


@contextmanager
def cluster_errors(client: Client) -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise GeohmmError(
            "workers keep dying on one task; give them more memory or lower --chunks"
        ) from error
    except Exception as error:
        if (
            isinstance(error, CancelledError | ClosedClientError | CommClosedError)
            or client.status != "running"
        ):
            raise GeohmmError(
                "the scheduler is gone or dropped the work; check the cluster and run again"
            ) from error
        raise


def wait_for_workers(client: Client) -> dict[str, int]:
    """Return the number of threads on each worker, once there is one."""
    if not client.nthreads():
        log.info("Waiting for a worker to join the cluster.")
    demand, deadline = None, time.monotonic() + PATIENCE
    while not (threads := client.nthreads()):
        if time.monotonic() > deadline:
            raise GeohmmError(f"the cluster has had no worker for {PATIENCE} s; start some and run again")
        demand = demand or client.submit(int, pure=False)  # an adaptive cluster grows only for a task
        time.sleep(0.2)
    return threads


def next_result(client: Client, finished: as_completed) -> tuple[Future, Any]:
    """Wait for the next future and its result. Unlike `next`, this does not wait for ever on an empty cluster."""
    started = checked = time.monotonic()
    while not finished.has_ready():
        time.sleep(min(0.002 + (time.monotonic() - started) / 20, 0.05))
        if time.monotonic() > checked + 1:
            wait_for_workers(client)
            checked = time.monotonic()
    future, result = next(finished)
    if future.status == "error":
        _check_versions(client)  # an unfit worker may have joined
        raise result[1].with_traceback(result[2])
    if isinstance(result, BaseException):  # cancelled
        raise result
    return future, result


def check_cluster(client: Client, probe: Callable[[], object], paths: Iterable[str]) -> None:
    """Check each machine's version of geohmm, and that each worker has these files and passes the `probe`."""
    sizes = {path: size_of(path) for path in paths}
    with cluster_errors(client):
        check_version("the scheduler", client.run_on_scheduler(_version_probe()))
        wait_for_workers(client)
        _check_versions(client)
        for worker, error in client.run(_try_input, probe, sizes, on_error="return").items():
            if isinstance(error, Exception) and not isinstance(error, OSError):
                raise GeohmmError(f"worker {worker} needs the input under the same path or URL, but {error}")


def size_of(path: str) -> int | None:
    """Return a file's size: 0 for a folder, and None for what is missing or closed to this user."""
    try:
        return 0 if Path(path).is_dir() else Path(path).stat().st_size
    except OSError:
        return None


def check_version(who: str, found: object, wanted: str = __version__) -> None:
    if found != wanted:
        has = f"geohmm {found}" if isinstance(found, str) else "no geohmm"
        raise GeohmmError(f"{who} has {has}; install geohmm {wanted} on the scheduler and every worker")


def _check_versions(client: Client) -> None:
    for worker, found in client.run(_version_probe(), on_error="return").items():
        if not isinstance(found, OSError):  # or it has just died
            check_version(f"worker {worker}", found)


def _version_probe() -> Callable[[], str | None]:
    def version() -> str | None:  # local, so that it is sent whole and runs where geohmm is missing
        try:
            from geohmm.version import __version__
        except ImportError:
            return None
        return __version__

    return version


def _try_input(probe: Callable[[], object], sizes: Mapping[str, int | None]) -> None:
    for path, size in sizes.items():
        if (found := size_of(path)) != size:
            raise GeohmmError(f"it has {'no' if found is None else 'another'} {path}; copy or mount it there")
    probe()
