"""Run tasks on threads or on the active cluster, and hand over their results as they finish."""

import json
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from functools import cache, partial
from math import prod, sqrt
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import dask.array as da
import dask.threaded
import numpy as np
from dask.core import flatten
from dask.task_spec import Alias, Task, TaskRef
from dask.typing import Key
from tqdm import tqdm

from geohmm.compute.cache import free_disk
from geohmm.compute.scopes import setting
from geohmm.errors import log
from geohmm.window import Window

if TYPE_CHECKING:
    from distributed import Client


Graph = dict[Key, Any]

LONGEST_BATCH = 64  # tasks; their results and their place in a checkpoint wait for the last of them


class Runtime(NamedTuple):
    """Where one call's tasks run. Calls in other threads have a runtime each, so nothing global changes."""

    threads: int | None
    client: "Client | None"
    held: dict[str, dict[Any, Task]]  # results that stay on the workers until the call ends


_runtime: ContextVar[Runtime] = ContextVar("runtime")


def runtime() -> Runtime:
    """Return this thread's runtime. Outside a run, that is the user's default client if there is one."""
    if found := _runtime.get(None):
        return found
    # Importing distributed takes a third of a second, and no client exists without it.
    with suppress(KeyError, AttributeError, ValueError):
        return Runtime(None, sys.modules["distributed"].default_client(), {})
    return Runtime(None, None, {})


running_on = partial(setting, _runtime)


def on_the_client() -> AbstractContextManager[None]:
    """Use threads even where there is a cluster, for work too small to send."""
    return running_on(runtime()._replace(client=None))


def active_client() -> "Client | None":
    return runtime().client


def ask(question: "Callable[[Client], dict[Any, Any]]") -> dict[Any, Any]:
    """Return the active cluster's answer, or on threads an empty one."""
    if not (client := active_client()):
        return {}
    from geohmm.compute.workers import cluster_errors

    with cluster_errors(client):
        return question(client)


def cluster_memory() -> int:
    """Return the bytes that the active cluster's workers may use together; 0 on threads."""
    workers = ask(lambda client: client.scheduler_info(-1)["workers"])
    return sum(worker["memory_limit"] or 0 for worker in workers.values())


def spare_disk() -> int:
    """Return the free bytes where results wait: here, or on workers that spill past a memory limit."""
    if not active_client():
        return free_disk()
    return sum(ask(lambda client: client.run(free_disk, on_error="ignore")).values()) * bool(cluster_memory())


def assign_workers(windows: Sequence[Window], extent: Window, block_width: int = 0) -> list[str]:
    """Give each worker a part of the scene, whichever windows are asked for. On threads, return no list.

    Parts are near to square, as the blocks along their borders are needed on both sides, unless blocks span
    the scene's width.
    """
    threads = ask(lambda client: client.nthreads())
    seats = [worker for worker in sorted(threads) for _ in range(threads[worker])]
    height, width = extent.shape
    tiers = height if block_width >= width else max(round(sqrt(len(threads) * height / width)), 1)

    def along(window: Window) -> float:
        """Return how far, from 0 to 1, its centre lies on a path through the tiers."""
        tier = (window.top + window.bottom) * tiers // (2 * height)
        return (tier + (window.left + window.right) / (2 * width)) / tiers

    return [seats[int(along(window) * len(seats))] for window in windows if seats]


def find_workers(held: Sequence[Task]) -> list[str]:
    """Return the worker that has each of these held results; "" if it has just been lost."""
    futures = [task.args[0] for task in held]
    holders = ask(lambda client: client.who_has(futures))
    return [min(holders[future.key], default="") for future in futures]


fetched = SimpleNamespace(total=0)  # the bytes that this process has fetched
_in_pool = threading.local()
IN_FLIGHT = 64  # requests


@cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    """The threads last, and so do their connections."""
    return ThreadPoolExecutor(threads, "geohmm-fetch", partial(setattr, _in_pool, "is_inside", True))


def while_waiting(action: Callable[[Any], Any], items: Iterable[Any], threads: int = IN_FLIGHT) -> list[Any]:
    """Map an action that mostly waits on a server, on more threads than there are cores."""
    is_alone = threads < 2 or hasattr(_in_pool, "is_inside")
    return list((map if is_alone else _pool(threads, os.getpid()).map)(action, items))


class _JsonProgress(tqdm):
    """Writes {"step": "Writing", "done": 3, "total": 8} to stderr where tqdm would draw its bar."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # not the blank that wipes a bar
            sys.stderr.write(json.dumps({"step": self.desc, "done": self.n, "total": self.total}) + "\n")


def progress_bar(title: str | None, total: int | None) -> tqdm:
    """Make a bar that appears once a step has lasted half a second. Without a title there is none."""
    if title is not None and os.environ.get("GEOHMM_PROGRESS") == "json":
        return _JsonProgress(desc=title, total=total, leave=False)
    quiet = title is None or log.level > logging.WARNING
    return tqdm(desc=title, total=total, disable=quiet or None, leave=False, delay=0.5, unit="")


def run(
    graph: Graph,
    tasks: Sequence[Task | TaskRef],
    consume: Callable[[int, Any], None],
    title: str | None = None,
    **batching: Any,
) -> list[list[Task]]:
    """Call `consume(task number, result)` for each task, one call at a time and in any order.

    Tasks may refer to keys of `graph`. Work waits for `consume`, so results do not pile up.
    `batching` and the return value are those of `workers.run_in_batches`, and serve only a cluster.
    """
    work = [task if isinstance(task, Task) else Task(None, same, task) for task in tasks]
    before = fetched.total
    with progress_bar(title, len(work)) as bar:

        def receive(number: int, value: Any) -> None:
            consume(number, value)
            if fetched.total > before:
                bar.set_postfix_str(f"{(fetched.total - before) / 1e6:,.0f} MB fetched", refresh=False)
            bar.update()

        if client := active_client():
            from geohmm.compute.workers import run_in_batches

            return run_in_batches(client, graph, work, receive, **batching)
        _run_on_threads(graph, work, receive)
        return []


def hold(name: str, graph: Graph, tasks: Sequence[Task | TaskRef], **batching: Any) -> list[Task]:
    """Compute arrays once in a run, and return the task arguments that find them on the cluster's workers."""
    held = runtime().held
    if name not in held:
        parts = run(graph, tasks, lambda *_: None, "Reading", fetch=len, keep=[same], **batching)
        held[name] = dict(enumerate(part for [part] in parts))
    return [*held[name].values()]


def batched(items: Any, size: int) -> list[Any]:
    """Cut a list or an array into slices of this size, and a shorter last one."""
    return [items[at : at + size] for at in range(0, len(items), size)]


def same(value: Any) -> Any:
    return value


def _run_on_threads(graph: Graph, tasks: Sequence[Task], receive: Callable[[int, Any], None]) -> None:
    lock, stopped, turns = threading.Lock(), False, iter(range(len(tasks)))

    def sink(number: int, value: Any) -> None:
        with lock:
            if not stopped:
                receive(number, value)

    def take_turn() -> None:
        sink(number := next(turns), tasks[number]())

    keys = [("geohmm-receive", number) for number in range(len(tasks))]
    if any(task.dependencies for task in tasks):
        sinks = {key: Task(key, sink, key[1], task) for key, task in zip(keys, tasks, strict=True)}
    else:  # tasks that read files go in the order given, which the cache needs
        graph, sinks = {}, {key: Task(key, take_turn) for key in keys}
    try:
        dask.threaded.get(graph | sinks, keys, num_workers=runtime().threads)
    finally:
        # After an error other threads are still running, and the consumer is about to close its file.
        with lock:
            stopped = True


def graph_of(array: da.Array) -> tuple[Graph, np.ndarray]:
    """Return an array's optimised graph, and its keys as an object array with an entry for each chunk."""
    flat = list(flatten(array.__dask_keys__()))
    keys = np.fromiter(flat, object, len(flat)).reshape(array.numblocks)
    return dict(array.__dask_optimize__(array.__dask_graph__(), flat)), keys


def visit_chunks(
    array: da.Array,
    function: Callable[..., Any],
    arguments: Sequence[tuple[Any, ...] | None],
    consume: Callable[[int, Any], None],
    title: str | None = None,
) -> None:
    """Call `consume(number, function(chunk, *arguments[number]))`. Chunks with None are never read."""
    graph, keys = graph_of(array)
    wanted = [(number, given) for number, given in enumerate(arguments) if given is not None]
    # Dask gives a fused task a new key, and leaves an alias under the old one.
    nodes = [
        graph.get(node.target) if isinstance(node := graph.get(key), Alias) else node for key in keys.flat
    ]
    # Chunks that need no others go into their tasks, which can then keep their order and travel in batches.
    if alone := all(isinstance(node, Task) and not node.dependencies for node in nodes):
        wanted.sort(key=lambda item: _z_order(*divmod(item[0], array.numblocks[-1])))
    else:
        nodes = [TaskRef(key) for key in keys.flat]
    tasks = [Task(None, function, nodes[number], *given) for number, given in wanted]
    task_bytes = max(prod(array.chunksize) * array.itemsize, 1)
    batching = {"longest": LONGEST_BATCH if alone else 1, "task_bytes": task_bytes}
    run(graph, tasks, lambda number, value: consume(wanted[number][0], value), title, **batching)


def _z_order(row: int, col: int) -> int:
    """Interleave the bits of both.

    Squares of chunks then end together, so a writer can finish their overviews.
    """
    return 2 * int(f"{row:b}", 4) + int(f"{col:b}", 4)
