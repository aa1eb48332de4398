"""Choose where tasks run, and check a cluster before the long work starts."""

import logging
import multiprocessing
import signal
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from dask.system import CPU_COUNT

from geohmm.engine.cache import cache
from geohmm.engine.pixels import Pixels
from geohmm.engine.process import tuned
from geohmm.engine.runner import active_client, running_on
from geohmm.errors import GeohmmError
from geohmm.files import Scratch

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("geohmm")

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
    with ExitStack() as stack:
        stack.enter_context(cache.in_use())
        stack.enter_context(tuned())
        client = None if threads else active_client()
        if workers:
            client = stack.enter_context(_local_cluster(workers, threads or max(CPU_COUNT // workers, 1)))
        elif scheduler:
            client = stack.enter_context(_connect(scheduler))
        stack.enter_context(running_on(threads, client))
        if client:
            with suppress(KeyError):  # the scheduler serves no pages
                if client.dashboard_link and (client.cluster is None or find_spec("bokeh")):
                    log.info("Dashboard: %s", client.dashboard_link)
            if not workers:
                stack.callback(_clear_workers, client)
        yield


def check_workers(pixels: Pixels, files: Iterable[str]) -> None:
    """Refuse a cluster on which some worker has another geohmm or cannot read the input."""
    if client := active_client():
        from geohmm.engine.workers import check_cluster, size_of

        paths = (str(Path(file).absolute()) for file in files)
        reader = None if pixels.slow else pixels.reader  # one pixel would cost a block of every file
        check_cluster(client, reader, {path: size_of(path) for path in paths})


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
    """A terminal interrupts the workers too, and each would print a traceback. They inherit this mask."""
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


def _clear_cache() -> None:
    cache.clear()


def _clear_workers(client: "Client") -> None:
    """Free their kept results and cached blocks, without waiting long for a worker that is busy or gone."""
    from geohmm.engine.strips import release

    with suppress(Exception):  # the cluster may be what failed
        for kept in cache.on_workers.values():
            release(kept.values())
        client.sync(client.run, _clear_cache, on_error="ignore", callback_timeout=0.5)
