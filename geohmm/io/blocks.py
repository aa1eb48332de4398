"""Cut windows out of a scene's blocks, decoding each block about once although halos overlap."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, groupby
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from geohmm.compute.cache import Block, BlockCache, CacheBudget
from geohmm.compute.runner import IN_FLIGHT, batched, while_waiting
from geohmm.io.reader import Mapped, PerPixel, Pixels
from geohmm.window import Window

SMALLEST_BLOCK = 256  # smaller blocks are cached in groups of this side
WIDEST_BLOCK = 1024  # wider blocks are taken for TIFF strips, and grouped by few rows
PART_BYTES = 16 * 2**20  # that one call to the reader decodes, where blocks and files allow
FETCHED_BYTES = 192 * 2**20  # of the blocks that are being fetched at once
LARGEST_BLOCK = 160 * 2**20  # of all bands, that a thread holds in memory


class BlockKey(NamedTuple):
    """Where a block lies."""

    window: Window
    band: int = 0  # its first
    scene: str = ""  # the name of its array, where the cache needs one


def assemble(keys: Sequence[BlockKey], blocks: Sequence[Block], window: Window) -> np.ndarray:
    """Cut a window (band, y, x) from blocks that cover it."""
    out = np.empty(
        (keys[-1].band + blocks[-1].shape[0], *window.shape),
        np.result_type(*{block.dtype for block in blocks}),
    )
    for (place, band, _), block in zip(keys, blocks, strict=True):
        if not (shared := place & window).is_empty:
            bands = slice(band, band + block.shape[0])
            out[bands, *shared.within(window).slices] = block[:, *shared.within(place).slices]
    return out


class CachedReader:
    """Reads files through a cache. It is small, so tasks carry it with them."""

    def __init__(self, pixels: Pixels, cache: BlockCache) -> None:
        reader = pixels.reader
        assert reader
        self.cache, self.name, self.extent = cache, pixels.array.name, pixels.extent
        self.pixel_bytes, self.corner = pixels.pixel_bytes, (reader.block.top, reader.block.left)
        (rows, cols), height = reader.block.shape, SMALLEST_BLOCK
        if cols > WIDEST_BLOCK:
            height = min(height // 4, ceil(PART_BYTES / (cols * pixels.stored.pixel_bytes)))
        self.block_shape = ceil(height / rows) * rows, ceil(SMALLEST_BLOCK / cols) * cols
        self.block_bytes = prod(self.block_shape) * self.pixel_bytes
        is_remote = getattr(reader, "is_remote", False)
        self.parts = {0: reader.read}  # by first band
        if isinstance(reader, Mapped):
            self.parts = {0: partial(CachedReader(reader.pixels, cache).apply, reader.apply)}
        elif self.block_bytes > PART_BYTES or is_remote:
            most = len(pixels.array) * PART_BYTES // (4 * self.block_bytes)
            readers = reader.split(1 if is_remote else max(most, 1))
            firsts = accumulate((part.shape[0] for part in readers), initial=0)
            self.parts = {first: part.read for first, part in zip(firsts, readers, strict=False)}
        widest = max(self.pixel_bytes, pixels.stored.pixel_bytes)
        self.side_by_side = max(PART_BYTES // (prod(self.block_shape) * widest), 1)
        room = FETCHED_BYTES * len(self.parts) // (self.block_bytes * self.side_by_side)
        self.threads = is_remote * min(room, IN_FLIGHT)

    def decode_block(self, key: BlockKey) -> np.ndarray:
        """Read a block without the cache."""
        return self.parts[key.band](key.window)

    def read(self, budget: CacheBudget, window: Window) -> np.ndarray:
        """Read a window. Blocks that other threads are decoding are awaited last, so all decode at once."""
        rows = list(self._rows(window))
        request = partial(self.cache.request, budget=budget, decode=self._decode)
        futures = chain(*while_waiting(request, rows, self.threads))
        return assemble([*chain(*rows)], [future.result() for future in futures], window)

    def apply(self, function: PerPixel, window: Window) -> np.ndarray:
        """Apply a function to a window. It uses the blocks that are cached, and caches no others."""

        def blocks_of(row: list[BlockKey]) -> Iterable[tuple[BlockKey, Block]]:
            found = {key: future.result() for key in row if (future := self.cache.blocks.get(key))}
            lacking = [key for key in row if key not in found]
            for key, values in zip(lacking, self._decode(lacking), strict=True):
                found[key] = self.cache.spill(values) if self.block_bytes > LARGEST_BLOCK else values
            return found.items()

        found = dict(chain(*while_waiting(blocks_of, self._rows(window), self.threads)))
        return function(partial(assemble, [*found], [*found.values()]), window)

    def fetching_ahead(self, windows: Sequence[Window]) -> list[Window]:
        """Put a block's first window before the rest of the last block's, so that the line is never idle."""
        blocks: dict[Window, int] = {}
        turns = {}
        for window in windows:
            block = next(window.grid_windows(*self.block_shape, self.corner))
            is_first = block not in blocks
            turns[window] = blocks.setdefault(block, len(blocks)) - is_first, not is_first
        return sorted(windows, key=turns.__getitem__)

    def _rows(self, window: Window) -> Iterator[list[BlockKey]]:
        """Group small blocks that lie side by side, as each call to GDAL has its cost."""
        blocks = [block & self.extent for block in window.grid_windows(*self.block_shape, self.corner)]
        for band in self.parts:
            for _, row in groupby(blocks, lambda block: block.top):
                yield from batched([BlockKey(block, band, self.name) for block in row], self.side_by_side)

    def _decode(self, keys: list[BlockKey]) -> Iterator[np.ndarray]:
        """Decode some blocks of one row, with one read for each run of neighbours."""
        start = 0
        for stop, key in enumerate(keys, 1):
            if stop == len(keys) or keys[stop].window.left != key.window.right:
                span = key.window._replace(left=keys[start].window.left)
                values = self.parts[key.band](span)
                yield from (values[:, *each.window.within(span).slices] for each in keys[start:stop])
                start = stop
