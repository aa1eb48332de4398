"""Run passes over a scene, keep their labels, and give those back as lazy arrays."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import call, getitem, itemgetter
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef

from geohmm.compute.cache import cache
from geohmm.compute.runner import (
    Graph,
    active_client,
    assign_workers,
    find_workers,
    hold,
    run,
    runtime,
    spare_disk,
    visit_chunks,
)
from geohmm.compute.store import LabelStore, Packed, Totals, pack, unpack
from geohmm.engine.cells import Layout, ModelPass, Pass, Prior
from geohmm.io.blocks import SMALLEST_BLOCK, BlockKey
from geohmm.io.reader import Pixels
from geohmm.io.source import Feed, Source, fits_cluster, reading_from
from geohmm.window import Window

LINEAGE = 10  # passes that a lost worker's labels may have to be computed through again
BATCH_BYTES = 96 * 2**20  # of a Dask task's held pixels or certainties, which move and spill together
SURVEY_EVERY = 6  # a survey takes one block in this many
SURVEY_BLOCKS = 32, 400  # at least and at most


class Passes:
    """Runs passes over one scene, and remembers the last one's labels.

    Labels go to the `store`, if there is one. On a cluster they stay on the workers, and so do the pixels of
    an array that fits there. The first `planes` of `ModelPass.certainty` are kept for the outputs.
    """

    prior: Prior | None = None  # of each pixel of this scene

    def __init__(
        self, pixels: Pixels, layout: Layout, store: LabelStore | None = None, planes: int = 0
    ) -> None:
        self.source = Source(pixels, layout.chunk)
        self.layout, self.store, self.planes = layout, store, planes
        self.chunks = self.source.in_reading_order(layout.chunks)
        self.labels: dict[Window, Packed] = {}
        self.number, self.is_stored = 0, True
        self.certainties: dict[Window, Any] = {}  # of the last pass; those on workers go when the run ends
        self._workers: dict[Window, str] = {}  # the one that has each chunk's pixels
        if store:
            store.resume(self.chunks)

    def survey(self, seed: int) -> "Passes | None":
        """Return passes over blocks that are spread evenly over a large scene; None for a small one."""
        layout = Layout(self.layout.extent, SMALLEST_BLOCK, SMALLEST_BLOCK)
        blocks = layout.chunks
        if (count := min(len(blocks) // SURVEY_EVERY, SURVEY_BLOCKS[-1])) < SURVEY_BLOCKS[0]:
            return None
        # One at random from each stretch of the grid.
        chosen = (np.arange(count) + np.random.default_rng(seed).random(count)) * len(blocks) / count
        survey = Passes(self.source.pixels, layout)
        survey.source, survey.chunks = Source(self.source.pixels), [blocks[int(number)] for number in chosen]
        return survey

    def run(self, step: Pass, title: str | None = None) -> Totals:
        """Make a pass, or take it from the checkpoint, and return its statistics."""
        self.number += 1
        self.certainties.clear()
        store, labels = self.store, dict[Window, Packed]()
        # Labels that start again from the store have no lineage.
        on_workers = bool(store and active_client() and (self.number == 1 or self.number % LINEAGE != 1))
        self.is_stored = not store or store.durable or not on_workers or self.number == 1
        if not store or (totals := store.totals(self.number)) is None:
            totals = self._compute(step, labels, on_workers, title)
        if store and self.is_stored:
            store.finish(self.number, totals)
            labels = store.labels(self.number, self.chunks) | labels
        self.labels = labels
        return totals

    def _compute(
        self, step: Pass, labels: dict[Window, Packed], on_workers: bool, title: str | None
    ) -> Totals:
        totals, chunks, store = Totals(), [], self.store
        for chunk in self.chunks:
            if store and (done := store.chunk_totals(self.number, chunk)) is not None:
                totals.add(done)
            else:
                chunks.append(chunk)

        def consume(number: int, result: Any) -> None:
            totals.add(result[0])
            if not store:
                labels[chunks[number]] = result[1]
            elif self.is_stored:
                store.put(self.number, chunks[number], result[1], result[0])
            if keeping and result[2:]:  # a cluster holds them itself
                self.certainties[chunks[number]] = cache.spill(result[2])

        (graph, feed), batching = self._feed(step, chunks)
        keep: list[Any] = [_whole] * on_workers + [_rim] * (on_workers and step.rim > 0)
        keeping, plane_bytes = False, 4 * self.planes * self.layout.chunk**2
        if (
            plane_bytes
            and isinstance(step, ModelPass)
            and step.decoder.ready
            and plane_bytes * len(self.chunks) < spare_disk() / 4
        ):
            step, keeping = replace(step, kept=self.planes), True
            keep.append(itemgetter(2))
            batching["longest"] = max(min(batching["longest"], BATCH_BYTES // plane_bytes), 1)
        tasks = [
            Task(None, step.run, feed(step.around(chunk)), chunk, self.last(step, chunk)) for chunk in chunks
        ]
        fetch = itemgetter(slice(1 + self.is_stored))
        kept = run(graph, tasks, consume, title, fetch=fetch, keep=keep, **batching)
        for chunk, parts in zip(chunks, kept, strict=False):  # there are none on threads
            if keeping:
                runtime().held[str(id(self))] = self.certainties
                self.certainties[chunk] = parts.pop()
            if parts:
                labels[chunk] = Packed(*[*parts, b""][:2])
        if on_workers and batching.get("workers"):  # a chunk that an idle worker took stays there
            self._workers |= zip(chunks, find_workers([labels[chunk].whole for chunk in chunks]), strict=True)
        return totals

    def _feed(self, step: Pass, chunks: list[Window]) -> tuple[Feed, dict[str, Any]]:
        """Return the feed of pixels, and how a cluster takes the tasks for these chunks."""
        source, batching = self.source, self.source.batching(chunks)
        graph, feed = source.feed(again=step.repeats or self.number > 1)
        if not source.files and fits_cluster(source.pixels):
            # Each worker holds its chunks with their halos, so that no pixel moves between passes.
            windows = [step.around(chunk) for chunk in self.chunks]
            tasks = [Task(None, call, feed(window), window) for window in windows]
            batching["workers"] = assign_workers(self.chunks, source.extent)
            held = hold(f"{id(self)} {step.halo}", graph, tasks, **batching)
            self._workers = dict(zip(self.chunks, find_workers(held), strict=True))
            reads = {at: reading_from([BlockKey(at)], [part]) for at, part in zip(windows, held, strict=True)}
            longest = max(BATCH_BYTES // (source.pixels.pixel_bytes * self.layout.chunk**2), 1)
            graph, feed, batching = {}, reads.__getitem__, {"longest": longest, "even": True}
        if self._workers:
            batching["workers"] = [self._workers.get(chunk, "") for chunk in chunks]
        return (graph, feed), batching

    def last(self, step: Pass, chunk: Window) -> List:
        """Return the task argument that becomes the last labels of a chunk and its neighbours' rims."""
        sources = (other for other in step.label_sources(chunk) if self.labels)
        return List(*(self.labels[other][other != chunk] for other in sources))

    def bring_home(self) -> None:
        """Store the last pass's labels, so that they outlive the cluster, and leave nothing there."""
        assert self.store
        if not self.is_stored:
            put, tasks = self.store.put, [Task(None, Packed, *self.labels[chunk]) for chunk in self.chunks]
            longest = self.source.batching(())["longest"]
            run(
                {},
                tasks,
                lambda number, packed: put(self.number, self.chunks[number], packed),
                longest=longest,
            )
        self.labels = self.store.labels(self.number, self.chunks)

    def lazy_labels(self, decode: Callable[[Any, tuple[int, int]], np.ndarray] = unpack) -> da.Array:
        """Return the last labels (y, x), which `decode` makes of each chunk's bytes and shape."""
        return lazy_chunks(
            self.layout, {}, lambda chunk: (decode, self.labels[chunk].whole, chunk.shape), np.uint8
        )

    def lazy_certainty(self, step: ModelPass, wanted: np.ndarray) -> da.Array:
        """Return planes of `step.certainty`. Chunks whose pass did not keep them are decoded again."""
        (graph, feed), key = self.source.lazy_feed(), f"model-{uuid4().hex}"
        graph[key] = DataNode(key, step)

        def work(chunk: Window) -> tuple[Any, ...]:
            if chunk in self.certainties and wanted.max() < self.planes:
                return getitem, self.certainties[chunk], wanted
            return (
                ModelPass.decode_again,
                TaskRef(key),
                wanted,
                feed(step.around(chunk)),
                chunk,
                self.last(step, chunk),
            )

        return lazy_chunks(self.layout, graph, work, np.float32, *wanted.shape)


def store_labels(
    labels: da.Array, layout: Layout, rim: int, title: str | None = None
) -> dict[Window, Packed]:
    """Compute class indices (y, x) into a store of their own."""
    store, chunks = LabelStore(), layout.chunks
    labels = labels.rechunk(layout.chunk, method="tasks")
    visit_chunks(
        labels, pack, [(rim,)] * len(chunks), lambda at, packed: store.put(0, chunks[at], packed), title
    )
    return store.labels(0, chunks)


def lazy_chunks(
    layout: Layout, graph: Graph, work: Callable[[Window], Sequence[Any]], dtype: type, *bands: int
) -> da.Array:
    """Make a Dask array from the function and arguments that `work` gives for each chunk."""
    name = f"geohmm-{uuid4().hex}"
    for chunk in layout.chunks:
        key: Any = (name, *[0] * len(bands), chunk.top // layout.chunk, chunk.left // layout.chunk)
        graph[key] = Task(key, *work(chunk))
    shape = (*bands, *layout.extent.shape)
    return da.Array(graph, name, (*bands, layout.chunk, layout.chunk), dtype, shape=shape)


def _whole(result: tuple[Any, ...]) -> bytes:
    return result[1].whole


def _rim(result: tuple[Any, ...]) -> bytes:
    return result[1].rim
