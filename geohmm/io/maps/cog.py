"""Write a Cloud Optimized GeoTIFF. Tasks compress its blocks, and this process only puts them in order."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import rasterio
import rasterio.shutil
from dask.array.core import slices_from_chunks
from dask.system import CPU_COUNT
from isal import isal_zlib

from geohmm.compute.runner import visit_chunks
from geohmm.io.maps.open import recut
from geohmm.io.raster.gdal import gdal_env, gdal_scope, is_gdal_error
from geohmm.io.raster.grid import Grid
from geohmm.window import Window

_SUBFILE, _WIDTH, _HEIGHT, _TILE_OFFSETS, _TILE_SIZES = 254, 256, 257, 324, 325
# The tags that say how pixels are stored; an overview has no others.
_STORAGE = {258, 259, 262, 277, 284, 317, 320, 322, 323, 338, 339, 42113}
_LONG, _LONG8 = 4, 16
_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 7: 1, 11: 4, 12: 8, 16: 8}

# https://gdal.org/drivers/raster/cog.html#header-ghost-area
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_GHOST = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%s" % (len(_LAYOUT), _LAYOUT)


class _Entry(NamedTuple):
    type: int
    value: bytes


class Level(NamedTuple):
    """The image or an overview."""

    shape: tuple[int, int]
    sizes: np.ndarray  # of its `framed` tiles, row by row


def framed(tile: bytes) -> bytes:
    """A tile as it lies in the file: after its size, and before its last four bytes again."""
    return b"".join([len(tile).to_bytes(4, "little"), tile, tile[-4:]])


def header(template: bytes, levels: Sequence[Level]) -> bytes:
    """All that precedes the tiles, which follow from the smallest overview to the image.

    `template` is a little-endian TIFF or BigTIFF with the image's tags.
    """
    big = template[2] == 43
    word, count = (struct.Struct(code) for code in (("<Q", "<Q") if big else ("<I", "<H")))
    entry = struct.Struct(f"<HH{word.format[1]}{word.size}s")

    tags, [start] = {}, word.unpack_from(template, word.size)
    for number in range(count.unpack_from(template, start)[0]):
        tag, kind, length, value = entry.unpack_from(template, start + count.size + number * entry.size)
        size, [at] = length * _TYPE_BYTES[kind], word.unpack(value)
        tags[tag] = _Entry(kind, value[:size] if size <= word.size else template[at : at + size])

    def numbers(values: object, kind: int = _LONG) -> _Entry:
        return _Entry(kind, np.asarray(values, f"<u{_TYPE_BYTES[kind]}").tobytes())

    def laid_out(first_tile: int) -> bytes:
        directories: list[dict[int, _Entry]] = []
        end = first_tile + sum(int(level.sizes.sum()) for level in levels)
        for (rows, cols), sizes in levels:
            end -= int(sizes.sum())
            overview = {tag: tags[tag] for tag in _STORAGE & tags.keys()} | {_SUBFILE: numbers(1)}
            directories.append(
                (overview if directories else tags)
                | {
                    _WIDTH: numbers(cols),
                    _HEIGHT: numbers(rows),
                    _TILE_OFFSETS: numbers(end + sizes.cumsum() - sizes + 4, _LONG8 if big else _LONG),
                    _TILE_SIZES: numbers(sizes - 8),
                }
            )
        out = bytearray(template[: word.size] + bytes(word.size) + _even(_GHOST))
        link, long_values = word.size, []
        for directory in directories:
            word.pack_into(out, link, len(out))
            out += count.pack(len(directory))
            for tag, (kind, value) in sorted(directory.items()):
                out += entry.pack(tag, kind, len(value) // _TYPE_BYTES[kind], value)
                if len(value) > word.size:
                    long_values.append((len(out) - word.size, value))
            link = len(out)
            out += bytes(word.size)
        # Short ones first, so that a reader's first request has all but the lists of tiles.
        for place, value in sorted(long_values, key=lambda item: len(item[1])):
            word.pack_into(out, place, len(out))
            out += _even(value)
        return bytes(out)

    return laid_out(len(laid_out(0)))


def _even(value: bytes) -> bytes:
    return value + bytes(len(value) % 2)


TILE = 512
HALF = TILE // 2


class BlockIndex(NamedTuple):
    level: int  # 0 for the image, 1 for the overview of half its size, and so on
    row: int
    col: int


Tiles = Iterator[tuple[BlockIndex, bytes]]


def padded_tiles(block: np.ndarray, window: Window, fill: float) -> Iterator[tuple[int, int, np.ndarray]]:
    """The row, column and values of each tile of a block (..., y, x) that splits none."""
    for part in window.cut(TILE):
        tile = block[..., *part.within(window).slices]
        if part.shape != (TILE, TILE):
            margins = [(0, 0)] * (block.ndim - 2) + [(0, TILE - size) for size in part.shape]
            tile = np.pad(tile, margins, constant_values=fill)
        yield part.top // TILE, part.left // TILE, tile


@dataclass
class Pyramid:
    """A task fills one with its block, and the client's takes the `quarters` that are left over."""

    shape: tuple[int, int]
    fill: float
    averaged: bool  # or else overviews take the nearest pixel, which invents no class
    quarters: dict[BlockIndex, dict[tuple[int, int], np.ndarray]] = field(default_factory=dict)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Of each level, down to one that is a single tile."""
        shapes = [self.shape]
        while max(shapes[-1]) > TILE:
            shapes.append((ceil(shapes[-1][0] / 2), ceil(shapes[-1][1] / 2)))
        return shapes

    def add_block(self, block: np.ndarray, window: Window) -> Tiles:
        for row, col, tile in padded_tiles(block.reshape(-1, *window.shape), window, self.fill):
            yield from self._climb(BlockIndex(0, row, col), tile)

    def merge(self, other: "Pyramid") -> Tiles:
        for place, quarters in other.quarters.items():
            yield from self._climb(place, self._joined(place, quarters))

    def _climb(self, place: BlockIndex, tile: np.ndarray | None) -> Tiles:
        """A tile, and each one above it that it completes."""
        while tile is not None:
            yield place, framed(isal_zlib.compress(_stored(tile), 1))
            if place.level + 1 == len(self.shapes):
                return
            (row, down), (col, across) = divmod(place.row, 2), divmod(place.col, 2)
            place = BlockIndex(place.level + 1, row, col)
            half = _averaged(tile) if self.averaged else tile[:, ::2, ::2].copy()
            tile = self._joined(place, {(down, across): half})

    def _joined(self, place: BlockIndex, quarters: dict[tuple[int, int], np.ndarray]) -> np.ndarray | None:
        """The tile at `place`, if these are the last of its quarters."""
        found = self.quarters[place] = self.quarters.get(place, {}) | quarters
        rows, cols = self.shapes[place.level]
        if len(found) < (1 + (rows > place.row * TILE + HALF)) * (1 + (cols > place.col * TILE + HALF)):
            return None
        tile = np.full((len(found[0, 0]), TILE, TILE), self.fill, found[0, 0].dtype)
        for (down, across), half in self.quarters.pop(place).items():
            tile[:, down * HALF : (down + 1) * HALF, across * HALF : (across + 1) * HALF] = half
        return tile


def _averaged(tile: np.ndarray) -> np.ndarray:
    """The mean of the known values in each square of four."""

    def sums(values: np.ndarray) -> np.ndarray:
        rows = values[:, ::2] + values[:, 1::2]
        return rows[..., ::2] + rows[..., 1::2]

    if not (gaps := np.isnan(tile)).any():
        return sums(tile) / 4
    with np.errstate(invalid="ignore"):
        return sums(np.where(gaps, 0, tile)) / (4 - sums(gaps.view(np.uint8)))


def _stored(tile: np.ndarray) -> np.ndarray:
    """Bands interleaved by pixel. Floats go through TIFF's predictor 3: byte planes, then differences."""
    tile = np.ascontiguousarray(tile, tile.dtype.newbyteorder("<"))
    if tile.dtype.kind != "f":
        return np.ascontiguousarray(tile.transpose(1, 2, 0))
    bands, size = len(tile), tile.itemsize
    planes = np.empty((TILE, size, TILE, bands), np.uint8)
    for band, values in enumerate(tile.view(np.uint8).reshape(bands, TILE, TILE, size)):
        planes[..., band] = values[..., ::-1].transpose(0, 2, 1)
    rows = planes.reshape(TILE, -1)
    rows[:, bands:] = rows[:, bands:] - rows[:, :-bands]
    return rows


CACHE_BYTES = 64 * 2**20  # GDAL's default is 5% of the machine's memory
CLASSIC_BYTES = 2**32 - 2**24  # of tiles, past which a file is a BigTIFF


class OutputRaster(NamedTuple):
    """`values` is (y, x) or (band, y, x)."""

    values: da.Array
    grid: Grid
    nodata: float | None
    band_names: tuple[str, ...]
    tags: dict[str, str]


def in_whole_tiles(values: da.Array) -> da.Array:
    """`values` in blocks that hold all bands and split no tile, so that each tile is written once."""
    chunks: list[Any] = [-1] * (values.ndim - 2)
    for sizes in values.chunks[-2:]:
        aligned = all(size % TILE == 0 for size in sizes[:-1]) and min(sizes) > 0
        chunks.append(sizes if aligned else max(1, round(max(sizes) / TILE)) * TILE)
    return recut(values, tuple(chunks))


class CogDraft:
    """The compressed tiles of `layer`, in a file beside `path` in the order in which they came."""

    def __init__(self, layer: OutputRaster, path: Path, *, averaged: bool) -> None:
        self.layer, self.path, self.file = layer, path, path.with_name("draft.tmp")
        self.pyramid = Pyramid(layer.grid.shape, layer.nodata or 0, averaged)
        self.spans: dict[BlockIndex, tuple[int, int]] = {}  # each tile's offset and size

    def write(
        self,
        summarise: Callable[[np.ndarray], Any] | None = None,
        collect: Callable[[Any], None] | None = None,
    ) -> None:
        """`collect` receives `summarise` of each block."""
        blocks, empty = in_whole_tiles(self.layer.values), replace(self.pyramid, quarters={})
        arguments = [(Window.at(*at[-2:]), empty, summarise) for at in slices_from_chunks(blocks.chunks)]
        with self.file.open("wb") as file:

            def append(_number: int, compressed: tuple[list[tuple[BlockIndex, bytes]], Pyramid, Any]) -> None:
                tiles, rest, summary = compressed
                for place, tile in chain(tiles, self.pyramid.merge(rest)):
                    self.spans[BlockIndex(*place)] = file.tell(), file.write(tile)
                if collect:
                    collect(summary)

            visit_chunks(blocks, _compressed, arguments, append, "Writing")

    def finish(self, options: dict[str, str], colours: dict[int, Any] | None = None) -> None:
        """Make the file itself. With creation `options`, GDAL's COG driver then compresses it again."""
        plain = self.path.with_name("plain.tmp") if options else self.path
        shapes, places = self.pyramid.shapes, sorted(self.spans)
        levels = [
            Level(shape, np.array([self.spans[place][1] for place in places if place.level == level]))
            for level, shape in enumerate(shapes)
        ]
        self._write_tags(plain, colours)
        plain.write_bytes(header(plain.read_bytes(), levels))
        with self.file.open("rb") as draft, plain.open("ab") as file:
            for place in sorted(places, key=lambda place: -place.level):
                offset, size = self.spans[place]
                draft.seek(offset)
                file.write(draft.read(size))
        self.file.unlink()
        if options:
            self._recompress(plain, options)

    def _write_tags(self, path: Path, colours: dict[int, Any] | None) -> None:
        """GDAL knows how to say the grid and the rest, so it writes the file first, without a tile."""
        layer = self.layer
        profile = layer.grid.profile | {
            "driver": "GTiff", "count": len(layer.band_names), "dtype": layer.values.dtype,
            "nodata": layer.nodata, "tiled": True, "blockxsize": TILE, "blockysize": TILE,
            "compress": "deflate", "predictor": 3 if layer.values.dtype.kind == "f" else 1,
            "interleave": "pixel", "endianness": "little", "sparse_ok": True,
            "bigtiff": "yes" if self.file.stat().st_size > CLASSIC_BYTES else "no",
        }  # fmt: skip
        with gdal_writing():
            with rasterio.open(path, "w", **profile) as empty:
                empty.descriptions = layer.band_names
                empty.update_tags(**layer.tags)
                if colours:
                    empty.write_colormap(1, colours)
            with rasterio.open(path) as written:  # GDAL only logs a write that fails as a file is closed
                if not layer.tags.keys() <= written.tags().keys():
                    raise OSError("the file was cut short")

    def _recompress(self, plain: Path, options: dict[str, str]) -> None:
        defaults = {"COMPRESS": "DEFLATE", "BIGTIFF": "IF_SAFER", "NUM_THREADS": str(CPU_COUNT)}
        defaults |= {"OVERVIEWS": "IGNORE_EXISTING", "RESAMPLING": "NEAREST"}
        if self.pyramid.averaged:
            defaults |= {"RESAMPLING": "AVERAGE", "PREDICTOR": "YES"}
        if "COMPRESS" not in options:
            defaults["LEVEL"] = "1"
        with gdal_writing():
            rasterio.shutil.copy(plain, self.path, driver="COG", **(defaults | options))
            _check_complete(self.path)
            rasterio.shutil.delete(plain)


def _compressed(
    block: np.ndarray, window: Window, empty: Pyramid, summarise: Callable[[np.ndarray], Any] | None
) -> tuple[list[tuple[BlockIndex, bytes]], Pyramid, Any]:
    pyramid = replace(empty, quarters={})
    return list(pyramid.add_block(block, window)), pyramid, summarise and summarise(block)


@contextmanager
def gdal_writing() -> Iterator[None]:
    """GDAL's errors as OSError, which `staged` reports."""
    try:
        with gdal_scope(CACHE_BYTES), gdal_env():
            yield
    except Exception as error:
        if getattr(error, "strerror", None) or not is_gdal_error(error):
            raise
        raise OSError(str(error.__cause__ or error)) from error


def _check_complete(path: Path) -> None:
    """GDAL only logs a write that fails while a file is closed, and missing tiles would read as nodata."""
    size = path.stat().st_size
    with rasterio.open(path) as dataset:
        for (row, col), _ in dataset.block_windows(1):
            items = (f"BLOCK_{item}_{col}_{row}" for item in ("OFFSET", "SIZE"))
            offset, length = (int(dataset.get_tag_item(item, "TIFF", bidx=1) or 0) for item in items)
            if length == 0 or offset + length > size:
                raise OSError("the file was cut short")
