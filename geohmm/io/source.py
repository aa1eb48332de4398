"""Bring a scene's pixels to tasks: from files through the cache, or as the chunks of a Dask array."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, product
from math import ceil
from operator import call
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef

from geohmm.compute.cache import DISK, Block, BlockCache, CacheBudget, budget_for, cache
from geohmm.compute.runner import (
    LONGEST_BATCH,
    Graph,
    active_client,
    assign_workers,
    cluster_memory,
    graph_of,
    hold,
    run,
)
from geohmm.io.blocks import SMALLEST_BLOCK, BlockKey, CachedReader, assemble
from geohmm.io.reader import Mapped, Pixels
from geohmm.window import Window

# A graph, and for a window the task argument that becomes its `ReadWindow`.
Feed = tuple[Graph, Callable[[Window], Any]]

ROW_BYTES = 120 * 2**20  # of blocks under one row of chunks; a wider scene is taken in columns
SAMPLED_BYTES = 6 * 2**30  # of disk for blocks that a sample has decoded and a pass will want
NARROWEST_COLUMN = 16  # blocks, as those beside a column are decoded twice
PIXEL_SHARE = 0.25  # of a cluster's memory, that a scene's pixels may take for a whole run
SMALLEST_CHUNK = 2 * SMALLEST_BLOCK  # of those that are made here; also a common size of files' blocks


def fits_cluster(pixels: Pixels) -> bool:
    """Return whether the active cluster can hold these pixels for a whole run."""
    return pixels.array.nbytes < PIXEL_SHARE * cluster_memory()


def reading_from(keys: Sequence[BlockKey], blocks: Sequence[Any]) -> Task:
    """Return the task argument that becomes a `ReadWindow` on blocks, which may be task arguments too."""
    return Task(None, partial, assemble, keys, List(*blocks))


class Source:
    """Schedules a scene's reads and sizes their cache.

    With `chunk` it serves a pass of square tasks of that side, and otherwise windows in no set pattern.
    """

    def __init__(self, pixels: Pixels, chunk: int | None = None) -> None:
        self.pixels, self.extent, self.chunk = pixels, pixels.extent, chunk
        self.files = pixels.stored.reader and CachedReader(pixels, cache)
        # The scene is taken in columns of this width, so that the blocks under a row of chunks fit the cache.
        self.width = self.extent.right
        if self.files and chunk:
            rows, cols = self.files.block_shape
            shared_rows = chunk + max(rows, SMALLEST_BLOCK) if rows < chunk else 3 * rows
            self.column_bytes = shared_rows * pixels.pixel_bytes  # that one row of chunks and the next need
            wanted, step = max(ROW_BYTES // self.column_bytes, NARROWEST_COLUMN * cols), max(chunk, cols)
            self.width = ceil(self.width / ceil(self.width / max(wanted // step, 1) / step) / step) * step

    def _budget(self, files: CachedReader, again: bool) -> CacheBudget:
        everything = budget_for(self.pixels.array.nbytes)
        if self.pixels.slow or not everything.on_disk:
            return everything
        if not self.chunk:
            return CacheBudget(SAMPLED_BYTES, files.block_bytes, on_disk=True)
        task = max(self.chunk**2 * files.pixel_bytes, files.block_bytes)
        row = task + self.column_bytes * min(self.width + 2 * files.block_shape[1], self.extent.right)
        on_disk = budget_for(row).on_disk
        if on_disk and again:
            return DISK
        # On a cluster each thread has a batch of its own.
        return CacheBudget(0, row, on_disk) if active_client() else CacheBudget(row, task, on_disk)

    def in_reading_order(self, windows: Sequence[Window]) -> list[Window]:
        return sorted(windows, key=lambda window: (window.left // self.width, window.top, window.left))

    @property
    def _streams(self) -> bool:
        """Whether tasks read files for themselves. Slow blocks that fit a cluster move within it."""
        return bool(self.files) and not (self.pixels.slow and fits_cluster(self.pixels.stored))

    def batching(self, windows: Sequence[Window]) -> dict[str, Any]:
        """Say how a cluster takes the tasks for these windows, as options of `run`.

        A batch shares a file's blocks, but needs all its Dask chunks at once. Blocks that are slow to get
        stay with the worker that got them, so later tasks go there too.
        """
        options: dict[str, Any] = {"longest": LONGEST_BATCH if self._streams else 2}
        if self.files and self.pixels.slow:
            options["workers"] = assign_workers(windows, self.extent, self.files.block_shape[1])
        elif not self.files and _is_computed(self.pixels.stored):
            options["task_bytes"] = (self.chunk or SMALLEST_BLOCK) ** 2 * self.pixels.stored.pixel_bytes
        return options

    def feed(self, *, again: bool = False) -> Feed:
        """Feed the tasks of one pass. `again` says that more passes will follow."""
        if self.files and self._streams:
            read = partial(self.files.read, self._budget(self.files, again))
            return {}, lambda _: read
        return _chunk_feed(self.pixels, once=True)

    def lazy_feed(self) -> Feed:
        """Feed a Dask array, whose tasks come in any order. It has a cache of its own, which goes with it."""
        if not self.files:
            return _chunk_feed(self.pixels, once=False)
        files, key = CachedReader(self.pixels, BlockCache()), f"reader-{uuid4().hex}"
        read = partial(files.read, Source(self.pixels)._budget(files, again=False))
        return {key: DataNode(key, read)}, lambda _: TaskRef(key)

    def map(
        self,
        work: Callable[..., Any],
        windows: Sequence[Window],
        *arguments: Sequence[Any],
        halo: int = 0,
        title: str | None = None,
    ) -> list[Any]:
        """Return `work(read, window, *its arguments)` for each window.

        `read` reaches `halo` pixels further.
        """
        graph, feed = self.feed()
        calls = dict(zip(windows, zip(windows, *arguments, strict=True), strict=True))
        ordered, found = self.in_reading_order(windows), dict[Window, Any]()
        if self.files and self.files.threads:
            ordered = self.files.fetching_ahead(ordered)
        tasks = [Task(None, work, feed(at.grown(halo) & self.extent), *calls[at]) for at in ordered]
        title = title or ("Fetching" if self.pixels.slow else None)
        run(
            graph,
            tasks,
            lambda at, result: found.update({ordered[at]: result}),
            title,
            **self.batching(ordered),
        )
        return [found[window] for window in windows]


def _is_computed(pixels: Pixels) -> bool:
    """Return whether the array's graph holds its values or their futures, and not the steps to read them."""
    nodes = list(pixels.array.dask.values())
    size = sum(node.size for node in nodes if isinstance(node, np.ndarray))
    return size >= pixels.array.size or any(isinstance(node, TaskRef) for node in nodes)


def _chunk_feed(pixels: Pixels, *, once: bool) -> Feed:
    """Feed tasks through Dask's graph, with a key for each chunk.

    With `once`, a chunk is computed once in a run, and waits in the cache or on a cluster with room.
    """
    graph, edges, node_of = _chunks(pixels, once)
    name, keys = pixels.array.name, {}
    for spans in product(*(enumerate(pairwise(edge)) for edge in edges)):
        at, (bands, rows, cols) = zip(*spans, strict=True)
        keys[at] = BlockKey(Window(*rows, *cols), bands[0], name)
    chunks = {at: node_of(at, key) for at, key in keys.items()}
    keeps = once and (pixels.reader or not _is_computed(pixels))
    if keeps and fits_cluster(pixels):
        source = Source(pixels)
        options = {"workers": source.batching([key.window for key in keys.values()]).get("workers", ())}
        if source.files and (at_once := source.files.threads):
            options.update(at_once=at_once, longest=at_once, even=True)
        chunks = dict(zip(keys, hold(name, graph, [*chunks.values()], **options), strict=True))
        graph = {}
    else:
        label = f"chunk-{uuid4().hex}"
        for at, node in chunks.items():
            if keeps and not active_client():
                node = Task(None, _keep, keys[at], budget_for(pixels.array.nbytes), node)
                if future := cache.blocks.get(keys[at]):
                    node = Task(None, future.result)
            if isinstance(node, Task):
                graph[label, *at] = Task((label, *at), node.func, *node.args)
                chunks[at] = TaskRef((label, *at))

    def feed(window: Window) -> Task:
        rows = range(bisect_right(edges[1], window.top) - 1, bisect_left(edges[1], window.bottom))
        cols = range(bisect_right(edges[2], window.left) - 1, bisect_left(edges[2], window.right))
        near = list(product(range(len(edges[0]) - 1), rows, cols))
        return reading_from([keys[at] for at in near], [chunks[at] for at in near])

    return graph, feed


def _chunks(pixels: Pixels, once: bool) -> tuple[Graph, list[list[int]], Callable[[Any, BlockKey], Any]]:
    """Return a graph, the chunks' edges on each axis, and what gives the chunk at an index."""
    name, bands = f"reader-{uuid4().hex}", len(pixels.array)
    if not pixels.reader:
        graph, keys = graph_of(pixels.array)
        edges = [np.cumsum((0, *sizes)).tolist() for sizes in pixels.array.chunks]
        return graph, edges, lambda at, _: TaskRef(keys[at])
    if isinstance(pixels.reader, Mapped):
        graph, feed = _chunk_feed(pixels.reader.pixels, once=once)
        graph[name] = DataNode(name, pixels.reader.apply)
        edges = [[0, bands], *([*range(0, size, SMALLEST_CHUNK), size] for size in pixels.extent.shape)]
        return graph, edges, lambda _, key: Task(None, call, TaskRef(name), feed(key.window), key.window)
    files = CachedReader(pixels, cache)
    edges = [[*files.parts, bands]]
    for size, side, corner in zip(pixels.extent.shape, files.block_shape, files.corner, strict=True):
        step = ceil(SMALLEST_CHUNK / side) * side
        edges.append([0, *range(corner % step or step, size, step), size])
    return (
        {name: DataNode(name, files.decode_block)},
        edges,
        lambda _, key: Task(None, call, TaskRef(name), key),
    )


def _keep(key: BlockKey, budget: CacheBudget, chunk: np.ndarray) -> Block:
    return cache.get(key, budget, lambda: chunk)
