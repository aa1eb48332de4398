"""Bring pixels to tasks through Dask's graph, a key for each chunk."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import product
from operator import call
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef

from geohmm.box import Box
from geohmm.engine.blocks import Blocks, Place, cut
from geohmm.engine.cache import Block, Room, cache, room_for_all
from geohmm.engine.pixels import Mapped, Pixels
from geohmm.engine.runner import Graph, active_client, cluster_memory, graph_of, run, same

# A graph, and for a box the task argument that becomes its `Windows`.
Feed = tuple[Graph, Callable[[Box], Any]]

PIXEL_SHARE = 0.25  # of a cluster's memory, that a scene's pixels may take for a whole run
SIDE = 512  # of chunks that are made here, at least


def held(places: Sequence[Place], blocks: Sequence[Any]) -> Task:
    """The task argument that becomes a `Windows` on blocks, which may be task arguments too."""
    return Task(None, partial, cut, places, List(*blocks))


def fits_cluster(pixels: Pixels) -> bool:
    return pixels.array.nbytes < PIXEL_SHARE * cluster_memory()


def is_computed(pixels: Pixels) -> bool:
    """Whether the array's graph holds its values or their futures, rather than the steps to read them."""
    nodes = list(pixels.array.dask.values())
    size = sum(node.size for node in nodes if isinstance(node, np.ndarray))
    return size >= pixels.array.size or any(isinstance(node, TaskRef) for node in nodes)


def chunk_feed(pixels: Pixels, *, once: bool) -> Feed:
    """With `once`, a chunk is computed once in a run, and waits in the cache or on a cluster with room."""
    graph, edges, node_at = _chunks(pixels, once)
    chunks, places = {}, {}
    for at in product(*(range(len(edge) - 1) for edge in edges)):
        places[at] = Place(edges[0][at[0]], Box(*edges[1][at[1] : at[1] + 2], *edges[2][at[2] : at[2] + 2]))
        chunks[at] = node_at(at, places[at])
    if once and (pixels.reader or not is_computed(pixels)):
        if not active_client():
            room = room_for_all(pixels.array.nbytes)
            chunks = {at: _cached((pixels.array.name, places[at]), room, chunks[at]) for at in chunks}
        elif fits_cluster(pixels):
            return {}, partial(_around, edges, places, _on_workers(pixels, graph, places, chunks))
    name = f"chunk-{uuid4().hex}"
    for at, node in chunks.items():
        if not isinstance(node, TaskRef):
            graph[name, *at] = Task((name, *at), node.func, *node.args)
            chunks[at] = TaskRef((name, *at))
    return graph, partial(_around, edges, places, chunks)


def _chunks(pixels: Pixels, once: bool) -> tuple[Graph, list[list[int]], Callable[[Any, Place], Any]]:
    """A graph, the chunks' edges on each axis, and what gives the chunk at an index and a place."""
    key, bands = f"reader-{uuid4().hex}", len(pixels.array)
    if not pixels.reader:
        graph, keys = graph_of(pixels.array)
        edges = [np.cumsum((0, *sizes)).tolist() for sizes in pixels.array.chunks]
        return graph, edges, lambda at, _: TaskRef(keys[at])
    if isinstance(mapped := pixels.reader, Mapped):
        graph, windows = chunk_feed(mapped.pixels, once=once)
        graph[key] = DataNode(key, mapped.apply)
        edges = [[0, bands], *([*range(0, size, SIDE), size] for size in pixels.shape)]
        return graph, edges, lambda _, place: Task(None, call, TaskRef(key), windows(place.box), place.box)
    files = Blocks(pixels, cache)
    edges = [[*files.parts, bands]]
    for size, unit, corner in zip(pixels.shape, files.unit, files.corner, strict=True):
        step = -(-SIDE // unit) * unit
        edges.append([0, *range(corner % step or step, size, step), size])
    return {key: DataNode(key, files)}, edges, lambda _, place: Task(None, Blocks.read, TaskRef(key), place)


def _around(edges: list[list[int]], places: dict[Any, Place], chunks: dict[Any, Any], box: Box) -> Task:
    rows = range(bisect_right(edges[1], box.top) - 1, bisect_left(edges[1], box.bottom))
    cols = range(bisect_right(edges[2], box.left) - 1, bisect_left(edges[2], box.right))
    near = list(product(range(len(edges[0]) - 1), rows, cols))
    return held([places[at] for at in near], [chunks[at] for at in near])


def _cached(key: Hashable, room: Room, chunk: Any) -> Task:
    return Task(None, block.result) if (block := cache.find(key)) else Task(None, _put, key, room, chunk)


def _put(key: Hashable, room: Room, chunk: np.ndarray) -> Block:
    block, claimed = cache.claim(key, chunk.nbytes, room)
    if claimed:
        cache.fill(block, chunk, room)
    return block.result()


def _on_workers(
    pixels: Pixels, graph: Graph, places: dict[Any, Place], chunks: dict[Any, Any]
) -> dict[Any, Task]:
    """The client's cache holds their futures, until the run ends."""
    if (name := pixels.array.name) not in cache.on_workers:
        homes = Blocks(pixels, cache).homes([box for _, box in places.values()]) if pixels.reader else []
        kept = run(graph, [*chunks.values()], lambda *_: None, "Reading", homes=homes, fetch=len, keep=[same])
        cache.on_workers[name] = {at: chunk for at, [chunk] in zip(chunks, kept, strict=True)}
    return cache.on_workers[name]
