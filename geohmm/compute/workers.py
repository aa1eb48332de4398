"""Run tasks on a cluster in batches, check its workers, and put their failures into one line."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from math import ceil
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import dask
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.optimization import cull
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future, KilledWorker, as_completed
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from geohmm.compute.cluster import tuned
from geohmm.compute.runner import Graph, same, while_waiting
from geohmm.errors import GeohmmError, log
from geohmm.version import __version__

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
    """Wait for the next future and its result.

    Unlike `next`, this does not wait for ever on an empty cluster.
    """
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


WAVE_BYTES = 128 * 2**20  # for each thread, that are submitted at once; two waves may be under way
FEWEST_BATCHES = 10
ROUND = 2 / 3  # of the tasks that are left, that one batch for each thread takes together

_configuring = threading.Lock()  # overlapping changes to Dask's settings would restore each other's

Part = Callable[[Any], Any]


class Batch(NamedTuple):
    numbers: tuple[int, ...]  # of its tasks
    worker: str  # the worker that it goes to, if any; an idle one may still take it


def split_batches(count: int, threads: int, longest: int, *, even: bool = False) -> Iterator[range]:
    """Split the tasks. Long batches share most halo blocks, and short ones at the end let all threads finish
    together.

    `even` ones leave no short batch for an idle worker to take, unless their worker is far behind.
    """
    if even:
        batches = min(ceil(count / (threads * longest)) * threads, count)
        yield from (range(k * count // batches, (k + 1) * count // batches) for k in range(batches))
        return
    start = 0
    while left := count - start:
        length = min(ceil(ROUND * left / threads), max(left // threads, 1), longest)
        for _ in range(threads):
            if batch := range(start, start := min(start + length, count)):
                yield batch


def _in_turns(workers: Sequence[str], threads: Mapping[str, int], longest: int, even: bool) -> list[Batch]:
    """Return each worker's batches, in an order that keeps all workers at work."""
    numbers: dict[str, list[int]] = defaultdict(list)
    for number, worker in enumerate(workers):
        numbers[worker].append(number)
    turns = [
        (span.start / len(mine), Batch(tuple(mine[span.start : span.stop]), worker))
        for worker, mine in numbers.items()
        for span in split_batches(len(mine), threads.get(worker) or sum(threads.values()), longest, even=even)
    ]
    return [batch for _, batch in sorted(turns)]


def run_in_batches(
    client: Client,
    graph: Graph,
    tasks: Sequence[Task],
    receive: Callable[[int, Any], None],
    *,
    longest: int = 1,
    even: bool = False,
    at_once: int = 1,
    task_bytes: int = 1,
    workers: Sequence[str] = (),
    fetch: Part = same,
    keep: Sequence[Part] = (),
) -> list[list[Task]]:
    """Call `receive(number, fetch(result))` for each task, which moves about `task_bytes` to or from here.

    Each part `keep[k](result)` stays on the workers. Item [number][k] of the return value, a task on
    its batch's future, stands for it as an argument of later tasks.
    Without `workers`, a worker for each task, the scheduler chooses. A batch runs `at_once` of its tasks
    together, which suits those that wait on a server.
    """
    with cluster_errors(client):
        threads = wait_for_workers(client)
    room = max(WAVE_BYTES // task_bytes, 1)
    if not even:  # a batch that has begun cannot be shared with workers that join later
        longest = min(longest, ceil(len(tasks) / FEWEST_BATCHES))
    waiting = _in_turns(workers or [""] * len(tasks), threads, min(longest, room), even)[::-1]
    room *= sum(threads.values())
    running: dict[Future, tuple[int, ...]] = {}
    kept: list[list[Task]] = [[] for _ in tasks]
    finished = as_completed(loop=client.loop, with_results=True, raise_errors=False)
    try:
        while waiting or running:
            with cluster_errors(client):
                if waiting and sum(map(len, running.values())) <= room:
                    wave, left = [], room
                    while waiting and (left := left - len(waiting[-1].numbers)) >= 0:
                        wave.append(waiting.pop())
                    for batch, futures in _submit(
                        client, graph, tasks, wave, [fetch, *keep], at_once
                    ).items():
                        running[futures[0]] = batch.numbers
                        finished.add(futures[0])
                        for place, number in enumerate(batch.numbers):
                            kept[number] = [Task(None, getitem, part, place) for part in futures[1:]]
                    continue
                future, results = next_result(client, finished)
            for number, result in zip(running.pop(future), results, strict=True):
                receive(number, result)
        return kept.copy()
    finally:
        for future in running:  # a traceback would keep the work alive
            future.release()
        kept.clear()


def _submit(
    client: Client,
    graph: Graph,
    tasks: Sequence[Task],
    batches: Sequence[Batch],
    parts: Sequence[Part],
    at_once: int,
) -> dict[Batch, list[Future]]:
    """Submit the batches, and return for each the futures of the parts of its results."""
    name, wanted = uuid4().hex, []
    layer: Graph = {}
    workers: dict[Key, str] = {}
    inputs: set[Key] = set()
    for turn, (numbers, worker) in enumerate(batches):
        members, whole = [tasks[number] for number in numbers], (f"batch-{name}", turn)
        if worker:
            workers[whole] = worker
        needed = list({key for task in members for key in task.dependencies})
        inputs.update(needed)
        layer[whole] = Task(
            whole, partial(_run_batch, __version__, at_once, members, needed), List(*map(TaskRef, needed))
        )
        wanted.append([whole if part is same else (f"part{k}-{name}", turn) for k, part in enumerate(parts)])
        for key, part in zip(wanted[-1], parts, strict=True):
            layer.setdefault(key, Task(key, _each, part, TaskRef(whole)))
    layer |= cull(graph, list(inputs & graph.keys()))[0]
    placed = {key: layer.pop(key) for key in workers}
    layers = {
        name: MaterializedLayer(layer),
        f"placed-{name}": MaterializedLayer(placed, {"workers": workers.get, "allow_other_workers": True}),
    }
    # Dask would hash a plain dict, pixels and all.
    layered = HighLevelGraph(layers, {key: set() for key in layers})
    # A wave carries labels or pixels on purpose, and is bounded.
    with _configuring, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        futures = client.get(layered, wanted, sync=False, fifo_timeout=0)
    return dict(zip(batches, futures, strict=True))


def _run_batch(
    version: str, at_once: int, tasks: Sequence[Task], keys: Sequence[Key], values: Sequence[Any]
) -> list[Any]:
    check_version("a worker", __version__, version)  # it may have joined after the others were checked
    inputs = dict(zip(keys, values, strict=True))
    with tuned(worker=True):
        return while_waiting(lambda task: task(inputs), tasks, at_once)


def _each(part: Part, results: list[Any]) -> list[Any]:
    return [part(result) for result in results]
