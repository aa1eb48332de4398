"""Read a large TIFF of one compressed strip, which GDAL would decode whole, in memory, for each window."""

import functools
import struct
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import numpy as np
from isal.igzip_lib import DECOMP_ZLIB, IgzipDecompressor, IsalError
from rasterio.io import DatasetReader, MemoryFile
from rasterio.windows import Window as RasterioWindow

from geohmm.compute.cache import DISK, Block, cache
from geohmm.errors import GeohmmError
from geohmm.io.blocks import BlockKey, assemble
from geohmm.io.raster.gdal import GdalFile
from geohmm.window import Window

LARGE = 64 * 2**20  # bytes of pixels; a smaller file is simply one block
BLOCK_BYTES = 4 * 2**20  # of rows that are decoded at once
STREAMED_ROWS = 2000  # GDAL streams only a taller strip
DEFLATE = "ADOBE_DEFLATE", "DEFLATE"
PREDICTED = (*DEFLATE, "LZW", "LZMA", "ZSTD")  # PackBits ignores a predictor
PLAIN_COLOURS = "MINISWHITE", "MINISBLACK", "RGB", "PALETTE"  # GDAL converts the others

Take = Callable[[np.ndarray], None]  # receives each block as rows of bytes


@dataclass(frozen=True)
class OneStrip:
    """Where the compressed strips of such a TIFF lie, and how they are encoded."""

    file: GdalFile
    shape: tuple[int, int, int]  # (row, column, band) of a strip
    dtype: np.dtype  # in the file's byte order
    codec: Any  # a member of tifffile.COMPRESSION
    predictor: int
    spans: tuple[tuple[int, int], ...]  # the offset and size of the strip, or of each band's

    @classmethod
    def of(cls, file: GdalFile, dataset: DatasetReader) -> "OneStrip | None":
        """Return None for any other file, and for any layout that GDAL decodes in a special way."""
        (rows, cols), size = dataset.shape, sum(np.dtype(dtype).itemsize for dtype in dataset.dtypes)
        is_large = rows > STREAMED_ROWS and rows * cols * size > LARGE
        is_striped = is_large and dataset.block_shapes[0] in (dataset.shape, (1, cols))
        if not (is_striped and dataset.driver == "GTiff" and Path(file.path).is_file()):
            return None
        import tifffile  # GDAL does not report every tag that it applies

        with tifffile.TiffFile(file.path) as tiff:
            page, dtype = tiff.pages.first, np.dtype(dataset.dtypes[0]).newbyteorder(tiff.byteorder)  # type: ignore[arg-type]
        codec, colours = (getattr(code, "name", "") for code in (page.compression, page.photometric))
        is_plain = (
            codec in (*PREDICTED, "PACKBITS")
            and page.predictor in (1, 2, 3)
            and colours in PLAIN_COLOURS
            and (page.fillorder, page.bitspersample, page.is_tiled) == (1, 8 * dtype.itemsize, False)
        )
        if not (is_plain and page.rowsperstrip >= rows and all((*page.dataoffsets, *page.databytecounts))):
            return None
        spans = tuple(zip(page.dataoffsets, page.databytecounts, strict=True))
        predictor = int(page.predictor) if codec in PREDICTED else 1
        return cls(file, (rows, cols, dataset.count // len(spans)), dtype, page.compression, predictor, spans)

    def read(self, indexes: Sequence[int], window: Window) -> list[np.ndarray]:
        """Read bands, counted from 1. A strip is decoded when first needed, and kept on disk for the run."""
        blocks = Window.of(self.shape).rows_of(step := max(BLOCK_BYTES // self._row_bytes, 1))
        near = slice(window.top // step, (window.bottom - 1) // step + 1)

        @functools.cache
        def cut(strip: int) -> np.ndarray:
            keys = [(block, self.file, strip) for block in blocks]
            futures = cache.request(keys, DISK, partial(self._decode, strip, blocks))
            return assemble(
                [*map(BlockKey, blocks[near])], [future.result() for future in futures[near]], window
            )

        return [cut(strip)[band] for strip, band in (divmod(index - 1, self.shape[2]) for index in indexes)]

    def _decode(
        self, strip: int, windows: list[Window], wanted: list[tuple[Window, GdalFile, int]]
    ) -> list[Block]:
        """Cut a strip into blocks on disk. Only one thread can decode it, so a second does all the rest."""
        blocks: list[Future[Block]] = []

        def take(stored: np.ndarray) -> None:
            wait(blocks[-2:-1])
            blocks.append(helper.submit(lambda: cache.spill(self._values(stored).transpose(2, 0, 1))))

        decode = self._inflate if self.codec.name in DEFLATE else self._stream
        with ThreadPoolExecutor(1) as helper:
            try:
                decode(*self.spans[strip], windows, take)
            except (GeohmmError, IsalError, EOFError):  # type: ignore[misc]
                raise GeohmmError(
                    f"cannot read {self.file}: it is cut short or damaged; fetch it again"
                ) from None
        return [blocks[windows.index(key[0])].result() for key in wanted]

    @property
    def _row_bytes(self) -> int:
        return prod(self.shape[1:]) * self.dtype.itemsize

    def _inflate(self, offset: int, _size: int, windows: Sequence[Window], take: Take) -> None:
        """Decode Deflate with ISA-L, which is three times as fast as the zlib that GDAL streams with."""
        inflater = IgzipDecompressor(DECOMP_ZLIB)
        with Path(self.file.path).open("rb") as file:
            file.seek(offset)

            def inflated(most: int) -> bytes:
                given = file.read(BLOCK_BYTES // 4) if inflater.needs_input else b""
                piece = inflater.decompress(given, most)
                if not (given or piece or inflater.eof or file.peek(1)):
                    raise EOFError
                return piece

            for window in windows:
                pieces, lacking = [], window.shape[0] * self._row_bytes
                while lacking:
                    pieces.append(inflated(lacking))
                    lacking -= len(pieces[-1])
                take(np.frombuffer(b"".join(pieces), np.uint8).reshape(window.shape[0], -1))
            while not inflater.eof:  # damage can lengthen the stream, whose checksum is at its end
                inflated(BLOCK_BYTES)

    def _stream(self, offset: int, size: int, windows: Sequence[Window], take: Take) -> None:
        """Let GDAL decode the strip.

        It streams only bytes, so it is shown a TIFF of bytes around the strip.
        """

        def read(dataset: DatasetReader) -> None:
            for window in windows:
                take(dataset.read(1, window=RasterioWindow(0, window.top, self._row_bytes, window.shape[0])))

        header = _header(self.shape[0], self._row_bytes, self.codec, size)
        with MemoryFile(header) as start:
            regions = _region(start.name, 0, 0, len(header)) + _region(
                self.file.path, offset, len(header), size
            )
            with MemoryFile(f"<VSISparseFile>{regions}</VSISparseFile>".encode()) as joined:
                replace(self.file, path=f"/vsisparse/{joined.name}").use(read, shared=False)

    def _values(self, stored: np.ndarray) -> np.ndarray:
        """Turn rows of bytes into values (row, column, band), with TIFF's predictors undone."""
        rows, size, native = len(stored), self.dtype.itemsize, self.dtype.newbyteorder("=")
        shape = (rows, *self.shape[1:])
        if self.predictor == 3:  # differences of bytes, in planes from the most significant
            planes = stored.reshape(rows, -1, shape[2]).cumsum(1, np.uint8).reshape(rows, size, -1)
            big_endian = planes.transpose(0, 2, 1).copy().view(native.newbyteorder(">"))
            return big_endian.reshape(shape).astype(native)
        values = stored.view(self.dtype).reshape(shape).astype(native, copy=False)
        if self.predictor == 2:  # differences of whole numbers, which wrap round
            return values.view(f"u{size}").cumsum(1, f"u{size}").view(native)
        return values


def _header(rows: int, row_bytes: int, codec: int, size: int) -> bytes:
    """Return the header of a BigTIFF of one band of bytes, whose strip follows."""
    tags = {256: row_bytes, 257: rows, 258: 8, 259: codec, 262: 1, 273: 192, 278: rows, 279: size}
    entries = b"".join(struct.pack("<HHQQ", tag, 16, 1, value) for tag, value in tags.items())
    return b"II" + struct.pack("<HHHQQ", 43, 8, 0, 16, len(tags)) + entries + bytes(8)


def _region(path: str, source: int, destination: int, size: int) -> str:
    return (
        f"<SubfileRegion><Filename>{escape(path)}</Filename><SourceOffset>{source}</SourceOffset>"
        f"<DestinationOffset>{destination}</DestinationOffset><RegionLength>{size}</RegionLength></SubfileRegion>"
    )
