"""Passes over several years of one scene: a sample of pixels' chains for EM, then all labels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import List, Task

from geohmm.box import Box
from geohmm.engine.layout import Layout
from geohmm.engine.pixels import Pixels
from geohmm.engine.reading import Source, Windows
from geohmm.engine.runner import run
from geohmm.engine.spool import Packed, Spool, pack
from geohmm.engine.tiles import tile_of
from geohmm.kernels import planes
from geohmm.kernels.planes import RING
from geohmm.legend import NODATA
from geohmm.methods.decoder import decoder_of
from geohmm.methods.years import Chain, Year
from geohmm.model.totals import Totals

SAMPLED = 2**24  # pixels; a scene of no more is sampled all over, a larger one around its windows
SQUARE = 512  # the side of what is read for the sample, a common size of files' blocks
SAMPLE_VALUES = 2_000_000
SAMPLE_PIXELS = 60_000
SETTLED = 0.005  # the divergence in nats from the whole scene's rotation that is not worth another pass


@dataclass(frozen=True)
class Years:
    """All that a task needs besides its pixels."""

    years: tuple[Year, ...]
    chain: Chain
    layout: Layout

    @property
    def halo(self) -> int:
        """The halo of `bp`. Its outermost pixels weigh so little that the chain's filter needs no more."""
        return max(decoder_of(year.model).halo(1) for year in self.years)

    def stride(self, pixels: int) -> int:
        """The spacing of a lattice over this many `pixels` that gives a sample of the allowed size."""
        return math.ceil(math.sqrt(pixels / min(SAMPLE_PIXELS, SAMPLE_VALUES // self.chain.shares.size)))

    def run(self, pixels: Sequence[Pixels], windows: Sequence[Box]) -> "Labelled":
        """EM on a sample, then a pass; and another, if the whole scene shows that the sample misled.

        The blocks under `windows` are in the cache already.
        """
        boxes, is_large = self.layout.scene.cut(SQUARE), self.layout.scene.size > SAMPLED
        boxes = [box for box in boxes if not is_large or any(not (box & own).is_empty for own in windows)]
        found: dict[Box, np.ndarray] = {}
        work = partial(_lattice, self, self.stride(sum(box.size for box in boxes)))
        sources = [Source(own, together=len(pixels)) for own in pixels]
        _visit(sources, boxes, work, found.__setitem__, 0, "Learning")
        chain = self.chain.fitted(_joined(found))
        labels, totals, sample = replace(self, chain=chain)._pass(pixels, "Pass 1")
        if is_large and (whole := self.chain.fitted(sample)).divergence(chain) > SETTLED:
            labels, totals, _ = replace(self, chain=whole)._pass(pixels, "Pass 2")
            return Labelled(labels, whole.learn(totals), 2)
        return Labelled(labels, chain.learn(totals), 1)

    def _pass(
        self, pixels: Sequence[Pixels], title: str
    ) -> tuple[list[dict[Box, Packed]], Totals, np.ndarray]:
        sources = [Source(own, self.layout.chunk, together=len(pixels)) for own in pixels]
        tasks, spool, totals, sample = self.layout.scene.cut(self.layout.chunk), Spool(), Totals(), {}

        def keep(task: Box, result: tuple[list[Packed], Totals, dict[Box, np.ndarray]]) -> None:
            for number, packed in enumerate(result[0]):
                spool.put(number, task, packed)
            totals.add(result[1])
            sample.update(result[2])

        _visit(sources, tasks, partial(_decode, self), keep, self.halo, title)
        labels = [{task: spool.labels(number, task) for task in tasks} for number in range(len(pixels))]
        return labels, totals, _joined(sample)


class Labelled(NamedTuple):
    labels: list[dict[Box, Packed]]  # each year's class indices, by task
    chain: Chain  # after an M step on the counts of all pixels
    passes: int


def _joined(parts: dict[Box, np.ndarray]) -> np.ndarray:
    """Samples (year, y, class, x) as one (year, pixel, class), in an order that no chunking changes."""
    rows = [parts[box].swapaxes(2, 3) for box in sorted(parts)]
    return np.concatenate([own.reshape(len(own), own[0, ..., 0].size, own.shape[3]) for own in rows], 1)


def _visit(
    sources: Sequence[Source],
    boxes: Sequence[Box],
    work: Callable[[Sequence[Windows], Box], Any],
    consume: Callable[[Box, Any], None],
    halo: int,
    title: str,
) -> None:
    """As `Source.visit`, with a `Windows` for each source."""
    boxes, scene = sources[0].in_reading_order(boxes), sources[0].scene
    graphs, feeds = zip(*(source.feed() for source in sources), strict=True)
    tasks = [Task(None, work, List(*(feed(box.grown(halo) & scene) for feed in feeds)), box) for box in boxes]
    graph = {key: node for own in graphs for key, node in own.items()}
    sharing = min((source.sharing for source in sources), key=lambda own: own["longest"])
    run(graph, tasks, lambda number, result: consume(boxes[number], result), title, **sharing)


def _lattice(step: Years, stride: int, windows: Sequence[Windows], cell: Box) -> np.ndarray:
    """Evidence (year, y, class, x) of every `stride`-th row and column, from a mosaic of 3 x 3 patches."""
    rows, cols = (
        (np.arange(min(stride, size) // 2, size, stride)[:, None] + [-1, 0, 1]).ravel().clip(0, size - 1)
        for size in cell.shape
    )
    classes, found = step.chain.shares.shape[1], []
    for year, read in zip(step.years, windows, strict=True):
        spectra = year.model.features.spectra(read(cell).take(rows, 1).take(cols, 2), year.storage)
        evidence = planes.empty(len(spectra.values), classes, spectra.values.shape[2])
        year.evidence(spectra, evidence)
        found.append(evidence[RING + 1 : RING + len(rows) : 3, :, RING + 1 : RING + len(cols) : 3].copy())
    return np.array(found)


def _decode(
    step: Years, windows: Sequence[Windows], task: Box
) -> tuple[list[Packed], Totals, dict[Box, np.ndarray]]:
    labels, totals, sample = np.full((len(step.years), *task.shape), NODATA, np.uint8), Totals(), {}
    for cell in task.cut(step.layout.cell):
        if found := _decode_cell(step, windows, cell, labels[:, *cell.within(task).slices]):
            counts, sample[cell] = found
            totals.add(counts)
    return [pack(own, 0) for own in labels], totals, sample


def _decode_cell(
    step: Years, windows: Sequence[Windows], cell: Box, labels: np.ndarray
) -> tuple[Totals, np.ndarray] | None:
    """Fill in `labels`. Returns the cell's counts, and its evidence on the scene's lattice."""
    around = cell.grown(step.halo) & step.layout.scene
    tiles = [
        tile_of(read, cell, around, year.model.features, year.storage)
        for year, read in zip(step.years, windows, strict=True)
    ]
    (rows, cols), core = tiles[0].spectra.present.shape, Box(*tiles[0].core)
    mapped = [tile.spectra.present[core.slices].any() for tile in tiles]
    if not any(mapped):
        return None
    evidence = planes.empty(len(tiles), rows, step.chain.shares.shape[1], cols)
    for year, tile, own in zip(step.years, tiles, evidence, strict=True):
        year.evidence(tile.spectra, own)
    stride = step.stride(step.layout.scene.size)
    top, left = core.top + -cell.top % stride, core.left + -cell.left % stride
    sample = evidence[:, top : core.bottom : stride, :, left : core.right : stride].copy()
    totals = step.chain.follow(evidence, core)
    for number in np.flatnonzero(mapped):
        year, table = step.years[number], np.full(256, NODATA, np.uint8)
        table[: len(year.places)] = year.places
        labels[number] = table.take(year.labels(tiles[number], evidence[number])[core.slices])
    return totals, sample
