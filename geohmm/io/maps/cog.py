"""Write a Cloud Optimized GeoTIFF. Tasks compress its blocks, and this process only puts them in order.

GDAL cannot take blocks that are compressed already, so it writes only the tags, and the directories that list
the blocks are laid out here.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, product
from pathlib import Path
from struct import Struct
from typing import Any

import dask.array as da
import numpy as np
import rasterio
import rasterio.shutil
from dask.array.core import slices_from_chunks
from dask.system import CPU_COUNT
from isal import isal_zlib

from geohmm.compute.runner import visit_chunks
from geohmm.io.maps.open import count_values, recut
from geohmm.io.raster.gdal import gdal_env, gdal_scope, is_gdal_error
from geohmm.io.raster.grid import Grid
from geohmm.window import Window

BLOCK = 512
CACHE_BYTES = 64 * 2**20  # GDAL's default is 5% of the machine's memory
CLASSIC_BYTES = 2**32 - 2**24  # of blocks, past which a file is a BigTIFF

# A block's level, row and column. Level 0 is the image, 1 the overview of half its size, and so on.
BlockIndex = tuple[int, int, int]
Span = tuple[int, int]  # a block's offset and size in the draft, where blocks lie as they came

_SUBFILE, _WIDTH, _HEIGHT, _OFFSETS, _SIZES, _NODATA = 254, 256, 257, 324, 325, 42113
_LONG, _LONG8 = 4, 16
_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 7: 1, 11: 4, 12: 8, 16: 8}
# By version number, for TIFF and BigTIFF: an offset's type, and the forms of an offset, count and entry.
_VERSIONS = {42: (_LONG, "<I", "<H", "<HHI4s"), 43: (_LONG8, "<Q", "<Q", "<HHQ8s")}

# https://gdal.org/drivers/raster/cog.html#header-ghost-area; a last zero makes its length even.
_GHOST_AREA = (
    b"GDAL_STRUCTURAL_METADATA_SIZE=000140 bytes\nLAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\n"
    b"BLOCK_LEADER=SIZE_AS_UINT4\nBLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n \0"
)


class CogDraft:
    """Computes `values` (y, x) or (band, y, x), and keeps their compressed blocks in a file beside `path`.

    The `counts` of a label map's values are then known, for the colours that `finish` needs.
    """

    def __init__(self, values: da.Array, nodata: float | None, path: Path) -> None:
        self.dtype, self.nodata = values.dtype, nodata
        self.path, self.file = path, path.with_name("draft.tmp")
        self.shapes = [np.array(values.shape[-2:])]  # of each level, down to one that is a single block
        while self.shapes[-1].max() > BLOCK:
            self.shapes.append((self.shapes[-1] + 1) // 2)
        self.counts: Counter[int] = Counter()
        self.spans: dict[BlockIndex, Span] = {}
        rest = _Pyramid(self.shapes, nodata or 0)  # for the blocks that lie over several chunks
        with self.file.open("wb") as file:

            def append(_number: int, part: _Pyramid) -> None:
                self.counts.update(part.counts)
                for index, half in part.halves.items():
                    rest.add_half(index, half)
                for index, block in (part.blocks | rest.blocks).items():
                    self.spans[index] = file.tell(), file.write(block)
                rest.blocks.clear()

            write_chunks(values, _Pyramid.of_chunk, append, self.shapes, rest.fill)

    def finish(
        self,
        grid: Grid,
        band_names: list[str],
        tags: dict[str, str],
        options: dict[str, str],
        colours: dict[int, Any] | None = None,
    ) -> None:
        """Make the file itself. With creation `options`, GDAL's COG driver then compresses it again."""
        is_float, plain = self.dtype.kind == "f", self.path.with_name("plain.tmp") if options else self.path
        with gdal_writing():
            with rasterio.open(
                plain, "w", "GTiff", count=len(band_names), dtype=self.dtype, nodata=self.nodata,
                tiled=True, blockxsize=BLOCK, blockysize=BLOCK, interleave="pixel", endianness="little",
                compress="deflate", predictor=3 if is_float else 1, sparse_ok=True,
                bigtiff=("no", "yes")[self.file.stat().st_size > CLASSIC_BYTES], **grid.profile,
            ) as empty:  # fmt: skip
                empty.descriptions = band_names
                empty.update_tags(**tags)
                if colours and np.can_cast(self.dtype, np.uint16):  # no other type has a colour table
                    empty.write_colormap(1, colours)
            with rasterio.open(plain) as written:  # GDAL only logs a write that fails as a file closes
                if tags.keys() - written.tags():
                    raise OSError("the file was cut short")
        levels: list[list[Span]] = [[] for _ in self.shapes]
        for (level, _, _), span in sorted(self.spans.items()):
            levels[level].append(span)
        plain.write_bytes(_header(plain.read_bytes(), self.shapes, levels))
        with self.file.open("rb") as draft, plain.open("ab") as file:
            for offset, size in chain(*reversed(levels)):
                draft.seek(offset)
                file.write(draft.read(size))
        self.file.unlink()
        if options:
            _compress_again(plain, self.path, options, is_float)


def write_chunks(
    values: da.Array, compress: Callable[..., Any], consume: Callable[[int, Any], None], *arguments: Any
) -> None:
    """Call `compress(chunk, its window, *arguments)` in tasks, and `consume(number, its result)` here."""
    # Chunks hold all bands and split no block, so that each block is written once.
    chunks = dict.fromkeys(range(values.ndim - 2), -1)
    for axis in -2, -1:
        sizes = values.chunks[axis]
        if 0 in sizes or any(size % BLOCK for size in sizes[:-1]):
            chunks[axis] = max(1, round(max(sizes) / BLOCK)) * BLOCK
    values = recut(values, chunks)
    calls = [(Window.at(*slices[-2:]), *arguments) for slices in slices_from_chunks(values.chunks)]
    visit_chunks(values, compress, calls, consume, "Writing")


def padded_blocks(chunk: np.ndarray, window: Window, fill: float) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield the row, column and values (band, y, x) of each block of a chunk, filled past the edges."""
    for part in window.cut(BLOCK):
        block = np.array(chunk[..., *part.within(window).slices], ndmin=3, copy=None)
        if part.shape != (BLOCK, BLOCK):
            block = np.pad(block, [(0, 0), *((0, BLOCK - size) for size in part.shape)], constant_values=fill)
        yield part.top // BLOCK, part.left // BLOCK, block


@dataclass
class _Pyramid:
    """Compresses a raster's blocks in any order, and each block of an overview once its parts have come."""

    shapes: list[np.ndarray]
    fill: float
    blocks: dict[BlockIndex, bytes] = field(default_factory=dict)  # as they lie in the file
    halves: dict[BlockIndex, np.ndarray] = field(default_factory=dict)  # that wait for their neighbours
    counts: dict[int, int] | None = None  # of a chunk of labels

    @classmethod
    def of_chunk(cls, chunk: np.ndarray, window: Window, shapes: list[np.ndarray], fill: float) -> "_Pyramid":
        """Compress all the blocks that one chunk completes."""
        pyramid = cls(shapes, fill)
        for row, col, block in padded_blocks(chunk, window, fill):
            pyramid.add((0, row, col), block)
        if chunk.dtype.kind != "f":
            pyramid.counts = count_values(chunk)
        return pyramid

    def add(self, index: BlockIndex, block: np.ndarray) -> None:
        """Compress a block, between the leader and the trailer that the ghost area promises."""
        data = isal_zlib.compress(_stored(block), 1)
        self.blocks[index] = b"".join([len(data).to_bytes(4, "little"), data, data[-4:]])
        if index[0] + 1 < len(self.shapes):
            block = _halved(block)  # so that no whole block waits for the levels above it
            self.add_half(index, block)

    def add_half(self, index: BlockIndex, half: np.ndarray) -> None:
        """Take a block at half its size, and compress the one above it if this is its last part."""
        self.halves[index] = half
        level, row, col = index
        rows, cols = self.shapes[level] / BLOCK
        neighbours = product({row, row ^ 1}, {col, col ^ 1})
        parts = [(level, down, across) for down, across in neighbours if down < rows and across < cols]
        if self.halves.keys() >= set(parts):
            self.add((level + 1, row // 2, col // 2), self._joined(parts, half))

    def _joined(self, parts: list[BlockIndex], like: np.ndarray) -> np.ndarray:
        """No caller holds on to the result, so it is freed before the levels above it are made."""
        above = np.full((len(like), 2, BLOCK // 2, 2, BLOCK // 2), self.fill, like.dtype)
        for level, down, across in parts:
            above[:, down % 2, :, across % 2] = self.halves.pop((level, down, across))
        return above.reshape(-1, BLOCK, BLOCK)


def _halved(block: np.ndarray) -> np.ndarray:
    """Halve a block: floats by the mean of the known values, and labels by taking one, to invent no class."""

    def sums(values: np.ndarray) -> np.ndarray:
        rows = values[:, ::2] + values[:, 1::2]
        return rows[..., ::2] + rows[..., 1::2]

    if block.dtype.kind != "f":
        return block[:, ::2, ::2].copy()
    if not (gaps := np.isnan(block)).any():
        return sums(block) / 4
    with np.errstate(invalid="ignore"):
        return sums(np.where(gaps, 0, block)) / (4 - sums(gaps.view(np.uint8)))


def _stored(block: np.ndarray) -> np.ndarray:
    """Return a block's bytes. Floats go through TIFF's predictor 3: byte planes, then differences."""
    block = np.ascontiguousarray(block, block.dtype.newbyteorder("<"))
    if block.dtype.kind != "f":
        return block  # labels have one band
    bands = len(block)
    planes = np.empty((BLOCK, block.itemsize, BLOCK, bands), np.uint8)
    for band, values in enumerate(block[..., None].view(np.uint8)):
        planes[..., band] = values[..., ::-1].mT
    rows = planes.reshape(BLOCK, -1)
    rows[:, bands:] = rows[:, bands:] - rows[:, :-bands]
    return rows


def _header(template: bytes, shapes: list[np.ndarray], levels: list[list[Span]]) -> bytes:
    """Return all that precedes the blocks, which follow from the smallest overview to the image.

    `template` is a little-endian TIFF or BigTIFF with the image's tags. Each level has a shape, and the
    spans of its blocks in the draft, row by row.
    """
    offset_type, *forms = _VERSIONS[template[2]]
    word, count, entry = map(Struct, forms)
    tags, [start] = {}, word.unpack_from(template, word.size)
    for number in range(*count.unpack_from(template, start)):
        tag, kind, length, value = entry.unpack_from(template, start + count.size + number * entry.size)
        if (size := length * _TYPE_BYTES[kind]) > word.size:
            value = template[word.unpack(value)[0] :]
        tags[tag] = kind, value[:size]

    def numbers(values: Any, kind: int = _LONG) -> tuple[int, bytes]:
        return kind, np.asarray(values, f"<u{_TYPE_BYTES[kind]}").tobytes()

    def lay_out(end: int) -> bytearray:
        out = bytearray(template[: 2 * word.size] + _GHOST_AREA)
        link, long_values, directory = word.size, [], dict(tags)
        for (rows, cols), spans in zip(shapes, levels, strict=True):
            _, sizes = np.transpose(spans)
            end -= sizes.sum()
            directory |= {_WIDTH: numbers(cols), _HEIGHT: numbers(rows), _SIZES: numbers(sizes - 8)}
            directory[_OFFSETS] = numbers(end + sizes.cumsum() - sizes + 4, offset_type)
            word.pack_into(out, link, len(out))
            out += count.pack(len(directory))
            for tag, (kind, value) in sorted(directory.items()):
                out += entry.pack(tag, kind, len(value) // _TYPE_BYTES[kind], value)
                if len(value) > word.size:
                    long_values.append((len(value), len(out) - word.size, value))
            link = len(out)
            out += bytes(word.size)
            # An overview has TIFF's own tags, and of the private ones only the nodata value.
            directory = {tag: tags[tag] for tag in tags if tag < 2**15 or tag == _NODATA} | {
                _SUBFILE: numbers(1)
            }
        # Short ones first, so that a reader's first request has all but the lists of blocks.
        for size, place, value in sorted(long_values):
            word.pack_into(out, place, len(out))
            out += value + bytes(size % 2)
        return out

    total = sum(size for _, size in chain(*levels))
    return bytes(lay_out(total + len(lay_out(total))))


def _compress_again(plain: Path, path: Path, options: dict[str, str], is_float: bool) -> None:
    """Pass a finished file through GDAL's COG driver, with the user's creation options."""
    defaults = {
        "COMPRESS": "DEFLATE", "BIGTIFF": "IF_SAFER", "NUM_THREADS": CPU_COUNT,
        "OVERVIEWS": "IGNORE_EXISTING", "RESAMPLING": "NEAREST",
    }  # fmt: skip
    if is_float:
        defaults.update(RESAMPLING="AVERAGE", PREDICTOR="YES")
    if "COMPRESS" not in options:
        defaults.update(LEVEL=1)
    with gdal_writing():
        rasterio.shutil.copy(plain, path, driver="COG", **defaults | options)
        # GDAL only logs a write that fails as a file closes, and missing blocks would read as nodata.
        size = path.stat().st_size
        with rasterio.open(path) as dataset:
            for (row, col), _ in dataset.block_windows(1):
                offset, length = (
                    int(dataset.get_tag_item(f"BLOCK_{item}_{col}_{row}", "TIFF", 1) or 0)
                    for item in ("OFFSET", "SIZE")
                )
                if not 0 < length <= size - offset:
                    raise OSError("the file was cut short")
        rasterio.shutil.delete(plain)


@contextmanager
def gdal_writing() -> Iterator[None]:
    """Raise GDAL's errors as OSError, which `staged` reports."""
    try:
        with gdal_scope(CACHE_BYTES), gdal_env():
            yield
    except Exception as error:
        if getattr(error, "strerror", None) or not is_gdal_error(error):
            raise
        raise OSError(str(error.__cause__ or error)) from error
