"""Cut windows out of a scene's blocks, decoding each block about once although halos overlap."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import groupby
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from geohmm.box import Box
from geohmm.engine.cache import Block, Cache, Room
from geohmm.engine.homes import homes_by_place
from geohmm.engine.pixels import Mapped, PerPixel, Pixels, Windows

UNIT = 256  # smaller blocks are cached in groups of this side
STRIP = 1024  # wider blocks are taken for strips
PART_BYTES = 16 * 2**20  # that one call to the reader decodes, where blocks and files allow
LARGEST_BLOCK = 160 * 2**20  # of all bands, that a thread holds in memory


class Place(NamedTuple):
    """Where a block lies in the scene."""

    band: int  # its first
    box: Box


def cut(places: Sequence[Place], blocks: Sequence[Block], window: Box) -> np.ndarray:
    """A window (band, y, x) from blocks that cover it."""
    out = np.empty((places[-1].band + blocks[-1].shape[0], *window.shape), blocks[0].dtype)
    for (band, box), block in zip(places, blocks, strict=True):
        if not (shared := box & window).is_empty:
            bands = slice(band, band + block.shape[0])
            out[bands, *shared.within(window).slices] = block[:, *shared.within(box).slices]
    return out


class Blocks:
    """Reads files through a cache. It is small, so tasks carry it with them."""

    def __init__(self, pixels: Pixels, cache: Cache) -> None:
        assert pixels.reader
        self.cache, self.name, self.scene = cache, pixels.array.name, Box.of(pixels.shape)
        self.pixel_bytes, block = pixels.pixel_bytes, pixels.reader.block
        rows, cols = block.shape
        height = UNIT if cols <= STRIP else min(UNIT // 4, ceil(PART_BYTES / (cols * self.pixel_bytes)))
        self.unit = ceil(height / rows) * rows, ceil(UNIT / cols) * cols
        self.corner = block.top, block.left
        self.block_bytes = prod(self.unit) * self.pixel_bytes
        self.parts = {0: pixels.reader.read}  # by first band
        if isinstance(mapped := pixels.reader, Mapped):
            stored = Blocks(mapped.pixels, cache)
            self.unit, self.block_bytes = stored.unit, prod(stored.unit) * self.pixel_bytes
            self.parts = {0: partial(_mapped, mapped.apply, stored)}
        elif self.block_bytes > PART_BYTES and hasattr(pixels.reader, "split"):
            readers = pixels.reader.split(ceil(len(pixels.array) * PART_BYTES / self.block_bytes))
            firsts = np.cumsum([0, *(reader.shape[0] for reader in readers)]).tolist()
            self.parts = {first: reader.read for first, reader in zip(firsts, readers, strict=False)}
        self.run = max(PART_BYTES // (prod(self.unit) * max(self.pixel_bytes, pixels.stored.pixel_bytes)), 1)

    def homes(self, boxes: Sequence[Box]) -> list[str]:
        return homes_by_place(boxes, self.scene, striped=self.unit[1] >= self.scene.right)

    def read(self, place: Place) -> np.ndarray:
        return self.parts[place.band](*place.box.slices)

    def window(self, room: Room, window: Box) -> np.ndarray:
        """Blocks that other threads are decoding are awaited last, or neighbours would decode in turn."""
        found: dict[Place, Future[Block]] = {}
        for run in self._runs(window):
            size = self.pixel_bytes // len(self.parts)
            claims = {
                place: self.cache.claim((self.name, place), place.box.size * size, room) for place in run
            }
            found |= {place: block for place, (block, _) in claims.items()}
            mine = {place: block for place, (block, claimed) in claims.items() if claimed}
            try:
                for place, values in self._decoded(run, mine):
                    self.cache.fill(mine[place], values, room)
            except BaseException as error:
                self.cache.clear()
                for block in mine.values():
                    if not block.done():
                        block.set_exception(error)
                raise
        return cut(list(found), [block.result() for block in found.values()], window)

    def once(self, window: Box) -> Windows:
        """For blocks that nothing else will need: those that the cache lacks do not enter it."""
        found: dict[Place, Block] = {}
        for run in self._runs(window):
            cached = {place: block for place in run if (block := self.cache.find((self.name, place)))}
            found |= {place: block.result() for place, block in cached.items()}
            for place, values in self._decoded(run, set(run) - set(cached)):
                found[place] = self.cache.to_disk(values) if self.block_bytes > LARGEST_BLOCK else values
        return partial(cut, list(found), list(found.values()))

    def _runs(self, window: Box) -> Iterator[list[Place]]:
        """Small blocks side by side are read together, as each call to GDAL has its cost."""
        boxes = [box & self.scene for box in window.grid_boxes(*self.unit, self.corner)]
        for band in self.parts:
            for _, row in groupby(boxes, lambda box: box.top):
                places = [Place(band, box) for box in row]
                yield from (places[start : start + self.run] for start in range(0, len(places), self.run))

    def _decoded(self, run: list[Place], wanted: Iterable[Place]) -> Iterator[tuple[Place, np.ndarray]]:
        for stretch in (list(part) for taken, part in groupby(run, set(wanted).__contains__) if taken):
            span = stretch[0].box._replace(right=stretch[-1].box.right)
            values = self.read(Place(stretch[0].band, span))
            yield from ((place, values[:, *place.box.within(span).slices]) for place in stretch)


def _mapped(apply: PerPixel, stored: Blocks, rows: slice, cols: slice) -> np.ndarray:
    return apply(stored.once(box := Box.at(rows, cols)), box)
