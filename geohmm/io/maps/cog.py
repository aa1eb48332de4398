"""Write a Cloud Optimized GeoTIFF. Tasks compress the tiles, and this process only puts them in order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import rasterio
import rasterio.shutil
from dask.array.core import slices_from_chunks
from dask.system import CPU_COUNT

from geohmm.compute.runner import visit_chunks
from geohmm.io.maps.open import recut
from geohmm.io.maps.pyramid import TILE, Place, Pyramid
from geohmm.io.maps.tiff import Level, header
from geohmm.io.raster.gdal import gdal_env, gdal_scope, is_gdal_error
from geohmm.io.raster.grid import Grid
from geohmm.window import Window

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


class Draft:
    """The compressed tiles of `layer`, in a file beside `path` in the order in which they came."""

    def __init__(self, layer: OutputRaster, path: Path, *, averaged: bool) -> None:
        self.layer, self.path, self.file = layer, path, path.with_name("draft.tmp")
        self.pyramid = Pyramid(layer.grid.shape, layer.nodata or 0, averaged)
        self.spans: dict[Place, tuple[int, int]] = {}  # each tile's offset and size

    def write(
        self,
        summarise: Callable[[np.ndarray], Any] | None = None,
        collect: Callable[[Any], None] | None = None,
    ) -> None:
        """`collect` receives `summarise` of each block."""
        blocks, empty = in_whole_tiles(self.layer.values), replace(self.pyramid, quarters={})
        arguments = [(Window.at(*at[-2:]), empty, summarise) for at in slices_from_chunks(blocks.chunks)]
        with self.file.open("wb") as file:

            def append(_number: int, compressed: tuple[list[tuple[Place, bytes]], Pyramid, Any]) -> None:
                tiles, rest, summary = compressed
                for place, tile in chain(tiles, self.pyramid.merge(rest)):
                    self.spans[Place(*place)] = file.tell(), file.write(tile)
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
) -> tuple[list[tuple[Place, bytes]], Pyramid, Any]:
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
