"""A scene's reader as a Dask array."""

from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize

from geohmm.errors import GeohmmError
from geohmm.io.raster.align import describe
from geohmm.io.raster.array import Held, holding
from geohmm.io.raster.lazy import lazy_array, maker_of, reader_of, registered
from geohmm.io.scene.reader import SceneReader
from geohmm.window import Window


class _FromChunks:
    """Makes a chunk of the scene from those of its sources. Dask would take a dataclass apart."""

    def __init__(self, reader: SceneReader) -> None:
        self.reader = reader

    def __call__(self, *chunks: np.ndarray, block_info: Any = None) -> np.ndarray:
        window = Window(*(edge for span in block_info[None]["array-location"][1:] for edge in span))
        chunked = (source for source in self.reader.arrays if source[0].is_chunked)
        held = {
            variable.token: Held(values, indexes, alignment.shifted(window) or window)
            for (variable, indexes, alignment), values in zip(chunked, chunks, strict=True)
        }
        with holding(held):
            return self.reader.read(window)


def array_of(reader: SceneReader) -> da.Array:
    """Files are read by window. Dask arrays stay in the graph, so a cluster computes each chunk once."""
    if (unchanged := _unchanged(reader)) is not None:
        return unchanged
    name, arrays = f"scene-{tokenize(reader)}", []
    for variable, indexes, alignment in (source for source in reader.arrays if source[0].is_chunked):
        window = alignment.shifted(Window.of(reader.grid.shape))
        if window is None or window.shape != reader.grid.shape:
            raise GeohmmError(
                f"{variable.name} and the scene are on different grids ({describe(variable.grid)}; "
                f"{describe(reader.grid)}); align them with rio.reproject_match, or pass the files"
            )
        arrays.append(variable.chunks(indexes, *window.slices))
    if not arrays:
        return lazy_array(reader, name)
    chunks = (reader.shape[:1], *arrays[0].chunks[1:])
    arrays = [array.rechunk((-1, *chunks[1:]), method="tasks") for array in arrays]
    maker, meta = _FromChunks(reader), np.empty((0, 0, 0), reader.dtype)
    return registered(
        da.map_blocks(maker, *arrays, name=name, chunks=chunks, dtype=reader.dtype, meta=meta), maker
    )


def scene_reader_of(array: Any) -> SceneReader | None:
    """The reader of an array that `array_of` made, even if only Dask can run it."""
    reader = maker.reader if isinstance(maker := maker_of(array), _FromChunks) else reader_of(array)
    return reader if isinstance(reader, SceneReader) else None


def _unchanged(reader: SceneReader) -> da.Array | None:
    """The Dask array that the reader merely copies, as when a scene is opened again."""
    if len(reader.arrays) != 1 or reader.screens:
        return None
    variable, indexes, _ = reader.arrays[0]
    copied: dict[int, int] = {}
    for image in reader.images:
        for granule in image.granules:
            for row, band in zip(granule.slots, granule.bands, strict=True):
                is_marked = {*band.fills, *band.suspect} <= {image.storage[row].nodata} and not band.valid
                if band.raster is not variable or not is_marked or granule.has_gaps or image.followers:
                    return None
                copied |= {
                    one.slot: band.index for one in image.outputs if one.rows == (row,) and not one.formula
                }
    order = [copied.get(slot) for slot in range(len(reader.storage))]
    is_whole = order == list(range(1, len(variable.dtypes) + 1)) and variable.grid.shape == reader.grid.shape
    if not is_whole or variable.data.chunks is None or variable.data.dtype != reader.dtype:
        return None
    return variable.chunks(indexes, slice(None), slice(None))
