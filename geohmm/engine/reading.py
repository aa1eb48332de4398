"""Bring a scene's pixels to tasks: from files through the block cache, or from the chunks of a Dask array."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import ceil
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from geohmm.box import Box
from geohmm.engine.blocks import UNIT, Blocks, Place, cut
from geohmm.engine.cache import DISK_BYTES, Cache, Room, cache, room_for_all
from geohmm.engine.chunks import Feed, chunk_feed, fits_cluster, is_computed
from geohmm.engine.pixels import Pixels
from geohmm.engine.pixels import Windows as Windows
from geohmm.engine.runner import active_client, run

ROW_BYTES = 120 * 2**20  # of blocks under a row of tasks, that a panel aims for
SAMPLED_BYTES = 3 * 2**30  # of disk for blocks that a sample has decoded and a pass will want
PANEL_BLOCKS = 16  # at least, as the blocks beside a panel are decoded twice
LONGEST_STRIP = 64  # tasks; their results and their place in a checkpoint wait for the last of them


def assemble(window: Box, boxes: Sequence[Box], pieces: Sequence[np.ndarray]) -> np.ndarray:
    """A window (y, x) from pieces that cover it."""
    return cut([Place(0, box) for box in boxes], [piece[None] for piece in pieces], window)[0]


class Source:
    """A scene, for a pass of square tasks of side `height`, or else for boxes in no set pattern.

    The cache is sized for `together` such scenes, that each task reads side by side.
    """

    def __init__(self, pixels: Pixels, height: int | None = None, together: int = 1) -> None:
        self.pixels, self.scene, self.height, self.together = pixels, Box.of(pixels.shape), height, together
        self.files = Blocks(pixels, cache) if pixels.stored.reader else None
        self.panel = self._panel(self.files, height) if self.files and height else self.scene.right

    def _column_bytes(self, files: Blocks, height: int) -> int:
        """Of the blocks in one column of pixels, that a row of tasks and the next one both need."""
        rows = files.unit[0]
        return (height + max(rows, UNIT) if rows < height else 3 * rows) * files.pixel_bytes * self.together

    def _panel(self, files: Blocks, height: int) -> int:
        """The width of the panels in which tasks take the scene, so that a row of them fits the cache."""
        wanted = max(ROW_BYTES // self._column_bytes(files, height), PANEL_BLOCKS * files.unit[1])
        step, width = max(height, files.unit[1]), self.scene.right
        return ceil(width / ceil(width / max(wanted // step, 1) / step) / step) * step

    def _room(self, files: Blocks, again: bool) -> Room:
        everything = room_for_all(self.pixels.array.nbytes * self.together)
        if self.pixels.slow or not everything.on_disk:
            return everything
        if not self.height:
            return Room(SAMPLED_BYTES, files.block_bytes, on_disk=True)
        width = min(self.panel + 2 * files.unit[1], self.scene.right)
        rows = width * self._column_bytes(files, self.height)
        task = max(self.height**2 * files.pixel_bytes, files.block_bytes) * self.together
        # On a cluster each thread has a strip of its own.
        room = Room(0, rows + task) if active_client() else Room(rows + task, task)
        if not room_for_all(rows + task).on_disk:
            return room
        return Room(DISK_BYTES if again else room.shared, room.per_thread, on_disk=True)

    def in_reading_order(self, boxes: Sequence[Box]) -> list[Box]:
        return sorted(boxes, key=lambda box: (box.left // self.panel, box.top, box.left))

    @property
    def _streams(self) -> bool:
        """Whether tasks read files for themselves. Slow blocks that fit a cluster move within it."""
        return bool(self.files) and not (self.pixels.slow and fits_cluster(self.pixels.stored))

    @property
    def sharing(self) -> dict[str, Any]:
        """How a cluster takes its tasks. A strip shares a file's blocks, but needs all its chunks at once."""
        if self._streams:
            return {"longest": LONGEST_STRIP}
        stored = self.pixels.stored
        sent = (self.height or UNIT) ** 2 * stored.pixel_bytes if is_computed(stored) else 1
        return {"longest": 2, "task_bytes": sent}

    def homes(self, boxes: Sequence[Box]) -> list[str]:
        """Blocks that are slow to get stay with the worker that got them, so later tasks should go there."""
        return self.files.homes(boxes) if self.files and self.pixels.slow else []

    def feed(self, *, again: bool = False) -> Feed:
        """`again` says that more passes will follow."""
        if self.files and self._streams:
            windows = partial(self.files.window, self._room(self.files, again))
            return {}, lambda _: windows
        return chunk_feed(self.pixels, once=True)

    def lazy_feed(self) -> Feed:
        """For a Dask array, whose tasks come in any order. It has a cache of its own, which goes with it."""
        if not self.files:
            return chunk_feed(self.pixels, once=False)
        files, key = Blocks(self.pixels, Cache()), f"reader-{uuid4().hex}"
        windows = partial(files.window, Source(self.pixels)._room(files, again=False))
        return {key: DataNode(key, windows)}, lambda _: TaskRef(key)

    def visit(
        self,
        boxes: Sequence[Box],
        work: Callable[..., Any],
        consume: Callable[[Box, Any], None],
        *,
        extras: Mapping[Box, Any] | None = None,
        halo: int = 0,
        title: str | None = None,
    ) -> None:
        """Call `work(windows, box[, its extra])` for each box, and `consume(box, result)` on the client."""
        boxes, (graph, windows) = self.in_reading_order(boxes), self.feed()
        tasks = [
            Task(None, work, windows(box.grown(halo) & self.scene), box, *([extras[box]] if extras else []))
            for box in boxes
        ]
        sharing = self.sharing | {"homes": self.homes(boxes)}
        run(graph, tasks, lambda number, result: consume(boxes[number], result), title, **sharing)
