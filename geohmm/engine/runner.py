"""Run tasks on threads or on the active cluster, and hand over results as they finish."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import dask.array as da
import dask.threaded
import numpy as np
from dask.array.core import slices_from_chunks
from dask.core import flatten
from dask.task_spec import Alias, Task, TaskRef
from dask.typing import Key

from geohmm.engine.cache import free_disk
from geohmm.engine.progress import progress_bar

if TYPE_CHECKING:
    from distributed import Client

Graph = dict[Key, Any]


class Place(NamedTuple):
    """Where one call's tasks run. Calls in other threads have their own, so nothing global changes."""

    threads: int | None = None
    client: "Client | None" = None


_place: ContextVar[Place | None] = ContextVar("place", default=None)


@contextmanager
def running_on(threads: int | None, client: "Client | None") -> Iterator[None]:
    """Send this thread's tasks to `client`, or with None to local threads."""
    token = _place.set(Place(threads, client))
    try:
        yield
    finally:
        _place.reset(token)


def on_the_client() -> AbstractContextManager[None]:
    """Use threads even where there is a cluster, for work too small to send."""
    return running_on((_place.get() or Place()).threads, None)


def active_client() -> "Client | None":
    if place := _place.get():
        return place.client
    # Importing distributed takes a third of a second, and no client exists without it.
    try:
        return sys.modules["distributed"].default_client()
    except (KeyError, AttributeError, ValueError):
        return None


def ask(question: "Callable[[Client], dict[Any, Any]]") -> dict[Any, Any]:
    """The active cluster's answer; an empty one on threads."""
    if not (client := active_client()):
        return {}
    from geohmm.engine.workers import cluster_errors

    with cluster_errors(client):
        return question(client)


def cluster_memory() -> int:
    """The bytes that the active cluster's workers may use together; 0 on threads."""
    if not (client := active_client()):
        return 0
    return sum(worker["memory_limit"] or 0 for worker in client.scheduler_info(-1)["workers"].values())


def spare_disk() -> int:
    """The free bytes where results wait: here, or on a cluster whose workers spill past a memory limit."""
    if not active_client():
        return free_disk()
    free = ask(lambda client: client.run(free_disk, on_error="ignore"))
    return sum(free.values()) if cluster_memory() else 0


def run(
    graph: Graph,
    tasks: Sequence[Task | TaskRef],
    consume: Callable[[int, Any], None],
    title: str | None = None,
    **on_cluster: Any,
) -> list[list[Task]]:
    """Call `consume(task number, result)` for each task, one call at a time and in any order.

    Tasks may refer to keys of `graph`. Work waits for `consume`, so results do not pile up.
    `on_cluster` and the return value are those of `strips.run_in_strips`.
    """
    work = [task if isinstance(task, Task) else Task(None, same, task) for task in tasks]
    with progress_bar(title, len(work)) as bar:

        def receive(number: int, value: Any) -> None:
            consume(number, value)
            bar.update()

        if client := active_client():
            from geohmm.engine.strips import run_in_strips

            return run_in_strips(client, graph, work, receive, **on_cluster)
        _run_on_threads(graph, work, receive)
        return []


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
    else:  # tasks that read files go in their own order, which the block cache needs
        graph, sinks = {}, {key: Task(key, take_turn) for key in keys}
    try:
        dask.threaded.get(graph | sinks, keys, num_workers=(_place.get() or Place()).threads)
    finally:
        # After an error other threads are still running, and the consumer is about to close its file.
        with lock:
            stopped = True


def graph_of(array: da.Array) -> tuple[Graph, np.ndarray]:
    """An array's optimised graph, and its keys as an object array with one entry per block."""
    flat = list(flatten(array.__dask_keys__()))
    keys = np.fromiter(flat, object, len(flat)).reshape(array.numblocks)
    return dict(array.__dask_optimize__(array.__dask_graph__(), flat)), keys


def visit_blocks(
    array: da.Array,
    function: Callable[..., Any],
    arguments: Sequence[tuple[Any, ...] | None],
    consume: Callable[[int, Any], None],
    title: str | None = None,
) -> None:
    """Call `consume(number, function(block, *arguments[number]))`; blocks with None are never read."""
    graph, keys = graph_of(array)
    wanted = [(number, given) for number, given in enumerate(arguments) if given is not None]
    # Blocks that need no others go into their tasks, which can then keep their order and travel in strips.
    nodes = [_node(graph, key) for key in keys.flat]
    alone = all(isinstance(node, Task) and not node.dependencies for node in nodes)
    if alone:  # squares of blocks end together, so a writer can soon finish their overviews
        wanted.sort(key=lambda item: _z_order(*divmod(item[0], array.numblocks[-1])))
    blocks = nodes if alone else [TaskRef(key) for key in keys.flat]
    tasks = [Task(None, function, blocks[number], *given) for number, given in wanted]
    sharing = {"longest": 64 if alone else 1, "task_bytes": max(prod(array.chunksize) * array.itemsize, 1)}
    run(graph, tasks, lambda number, value: consume(wanted[number][0], value), title, **sharing)


def _node(graph: Graph, key: Key) -> Any:
    """Dask gives a fused task a new key, and leaves an alias under the old one."""
    return graph.get(node.target) if isinstance(node := graph.get(key), Alias) else node


def _z_order(row: int, col: int) -> int:
    """The bits of both, interleaved."""
    return 2 * int(f"{row:b}", 4) + int(f"{col:b}", 4)


def each_block(
    array: da.Array, consume: Callable[[tuple[slice, ...], Any], None], title: str | None = None
) -> None:
    """Compute an array block by block, calling `consume(slices, block)`."""
    slices = slices_from_chunks(array.chunks)
    visit_blocks(array, same, [()] * len(slices), lambda number, block: consume(slices[number], block), title)
