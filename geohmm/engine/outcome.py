"""The labels of a finished run and its probabilities, as lazy arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import getitem
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from geohmm.box import Box
from geohmm.engine.layout import Layout
from geohmm.engine.passes import Passes
from geohmm.engine.reading import Windows
from geohmm.engine.runner import Graph, visit_blocks
from geohmm.engine.spool import Packed, Spool, pack, unpack
from geohmm.engine.tiles import Pass, certainty, framed
from geohmm.legend import NODATA, REJECTED
from geohmm.methods.decoder import Decoded


@dataclass(frozen=True)
class Outcome:
    """`step` made the labels that `passes` holds; its class `order[k]` is shown as class k."""

    step: Pass
    passes: Passes
    order: np.ndarray

    def labels(self, reject: float | None = None) -> da.Array:
        """Class indices. Pixels with less confidence than `reject` are rejected."""
        layout, stored = self.passes.layout, self.passes.labels
        if reject:
            own = _lazy(layout, {}, lambda task: (unpack, stored[task].whole, task.shape), np.uint8)
            rejected = da.where(self.confidence() < reject, np.uint8(REJECTED), own)
            stored = spooled(rejected, layout, 0, "Rejecting")
        table = np.arange(256, dtype=np.uint8)
        table[self.order] = np.arange(len(self.order))
        return _lazy(layout, {}, lambda task: (_relabelled, stored[task].whole, task.shape, table), np.uint8)

    def confidence(self) -> da.Array:
        return self._planes(np.array(0))

    def probabilities(self) -> da.Array:
        return self._planes(1 + self.order)

    def _planes(self, wanted: np.ndarray) -> da.Array:
        """Planes of `tiles.certainty`. Tasks whose pass did not keep them decode their cells again."""
        passes, key = self.passes, f"model-{uuid4().hex}"
        kept = passes.certainties if wanted.max() < passes.planes else {}
        graph, windows = passes.source.lazy_feed()
        graph[key] = DataNode(key, self.step)

        def work(task: Box) -> tuple[Any, ...]:
            if task in kept:
                return getitem, kept[task], wanted
            last = passes.last(self.step, task)
            return _decode_again, TaskRef(key), windows(self.step.around(task)), task, last, wanted

        return _lazy(passes.layout, graph, work, np.float32, *wanted.shape)


def spooled(labels: da.Array, layout: Layout, rim: int, title: str | None = None) -> dict[Box, Packed]:
    """Compute class indices into a spool of their own."""
    spool, tasks = Spool(), layout.scene.cut(layout.chunk)
    blocks = labels.rechunk(layout.chunk, method="tasks")
    visit_blocks(
        blocks, pack, [(rim,)] * len(tasks), lambda at, packed: spool.put(0, tasks[at], packed), title
    )
    return {task: spool.labels(0, task) for task in tasks}


def _lazy(
    layout: Layout, graph: Graph, work: Callable[[Box], tuple[Any, ...]], dtype: type, *bands: int
) -> da.Array:
    name = f"geohmm-{uuid4().hex}"
    for task in layout.scene.cut(layout.chunk):
        key: Any = (name, *[0] * len(bands), task.top // layout.chunk, task.left // layout.chunk)
        graph[key] = Task(key, *work(task))
    shape = (*bands, *layout.scene.shape)
    return da.Array(graph, name, (*bands, layout.chunk, layout.chunk), dtype, shape=shape)


def _relabelled(blob: bytes, shape: tuple[int, int], table: np.ndarray) -> np.ndarray:
    labels = unpack(blob, shape)
    return labels.copy() if (np.diff(table) == 1).all() else table[labels]


def _decode_again(
    step: Pass, windows: Windows, task: Box, packed: Sequence[bytes], wanted: np.ndarray
) -> np.ndarray:
    known, labels = step.last_labels(task, packed)
    out = np.full((*wanted.shape, *task.shape), np.nan, np.float32)
    for cell in step.cells(task):
        if (labels[cell.within(known).slices] != NODATA).any():
            tile = step.tile(windows, cell)
            around = framed(tile, known, labels, step.around(cell))
            scores = step.model.emission.scores(tile.spectra)
            out[..., *cell.within(task).slices] = certainty(step, tile, scores, Decoded(around))[wanted]
    return out
