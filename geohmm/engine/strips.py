"""Give a cluster one Dask task for each strip of neighbouring tasks."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import ceil
from operator import getitem
from typing import Any, NamedTuple
from uuid import uuid4

import dask
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.optimization import cull
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future, as_completed

from geohmm.engine.process import tuned
from geohmm.engine.runner import Graph, same
from geohmm.engine.workers import check_version, cluster_errors, next_result, staff
from geohmm.version import __version__

WAVE_BYTES = 128 * 2**20  # for each thread, that are submitted at once; two waves may be under way
ROUND = 2 / 3  # of the tasks that are left, that one strip for each thread takes together

_configuring = threading.Lock()  # overlapping changes to Dask's settings would restore each other's

Part = Callable[[Any], Any]


class Strip(NamedTuple):
    numbers: tuple[int, ...]  # of its tasks
    home: str  # the worker that it goes to, if any; an idle one may still take it


def strips_of(count: int, threads: int, longest: int, *, even: bool = False) -> Iterator[range]:
    """Long strips share most halo blocks, and short ones at the end let all threads finish together.

    `even` ones leave no short strip for an idle worker to take, unless their own is far behind.
    """
    if even:
        strips = min(ceil(count / (threads * longest)) * threads, count)
        yield from (range(k * count // strips, (k + 1) * count // strips) for k in range(strips))
        return
    start = 0
    while left := count - start:
        length = min(ceil(ROUND * left / threads), max(left // threads, 1), longest)
        for _ in range(threads):
            if strip := range(start, start := min(start + length, count)):
                yield strip


def _in_turns(homes: Sequence[str], threads: Mapping[str, int], longest: int, even: bool) -> list[Strip]:
    """Each home's strips, in an order that keeps all homes at work."""
    numbers: dict[str, list[int]] = defaultdict(list)
    for number, home in enumerate(homes):
        numbers[home].append(number)
    turns = [
        (span.start / len(own), Strip(tuple(own[span.start : span.stop]), home))
        for home, own in numbers.items()
        for span in strips_of(len(own), threads.get(home) or sum(threads.values()), longest, even=even)
    ]
    return [strip for _, strip in sorted(turns)]


def run_in_strips(
    client: Client,
    graph: Graph,
    tasks: Sequence[Task],
    receive: Callable[[int, Any], None],
    *,
    longest: int = 1,
    even: bool = False,
    task_bytes: int = 1,
    homes: Sequence[str] = (),
    fetch: Part = same,
    keep: Sequence[Part] = (),
) -> list[list[Task]]:
    """Call `receive(number, fetch(result))` for each task, which moves about `task_bytes` to or from here.

    Each part `keep[k](result)` stays on the workers. Item [number][k] of the return value, a task on
    its strip's future, stands for it as an argument of later tasks.
    Without `homes`, a worker for each task, the scheduler chooses.
    """
    with cluster_errors(client):
        threads = staff(client)
    room = max(WAVE_BYTES // task_bytes, 1)
    waiting = _in_turns(homes or [""] * len(tasks), threads, min(longest, room), even)[::-1]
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
                    for strip, futures in _submit(client, graph, tasks, wave, [fetch, *keep]).items():
                        running[futures[0]] = strip.numbers
                        finished.add(futures[0])
                        for place, number in enumerate(strip.numbers):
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


def release(kept: Iterable[Task]) -> None:
    """Let go of kept results now. An array that refers to them may wait long for the garbage collector."""
    for task in kept:
        task.args[0].release()


def _submit(
    client: Client, graph: Graph, tasks: Sequence[Task], strips: Sequence[Strip], parts: Sequence[Part]
) -> dict[Strip, list[Future]]:
    """For each strip, the future of each part of its results."""
    name, wanted = uuid4().hex, []
    layer: Graph = {}
    homes: dict[Key, str] = {}
    inputs: set[Key] = set()
    for turn, (numbers, home) in enumerate(strips):
        own, whole = [tasks[number] for number in numbers], (f"strip-{name}", turn)
        if home:
            homes[whole] = home
        needed = list({key for task in own for key in task.dependencies})
        inputs.update(needed)
        layer[whole] = Task(whole, partial(_run_strip, __version__, own, needed), List(*map(TaskRef, needed)))
        wanted.append([whole if part is same else (f"part{k}-{name}", turn) for k, part in enumerate(parts)])
        for key, part in zip(wanted[-1], parts, strict=True):
            layer.setdefault(key, Task(key, _each, part, TaskRef(whole)))
    layer |= cull(graph, [key for key in inputs if key in graph])[0]
    placed = {key: layer.pop(key) for key in homes}
    layers = {
        name: MaterializedLayer(layer),
        f"placed-{name}": MaterializedLayer(placed, {"workers": homes.get, "allow_other_workers": True}),
    }
    # Dask would hash a plain dict, pixels and all.
    layered = HighLevelGraph(layers, {key: set() for key in layers})
    # A wave carries labels or pixels on purpose, and is bounded.
    with _configuring, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        futures = client.get(layered, wanted, sync=False, fifo_timeout=0)
    return dict(zip(strips, futures, strict=True))


def _run_strip(version: str, tasks: Sequence[Task], keys: Sequence[Key], values: Sequence[Any]) -> list[Any]:
    check_version("a worker", __version__, version)  # it may have joined after the others were checked
    inputs = dict(zip(keys, values, strict=True))
    with tuned(worker=True):
        return [task(inputs) for task in tasks]


def _each(part: Part, results: list[Any]) -> list[Any]:
    return [part(result) for result in results]
