"""Decode some rows of large GeoTIFFs on a spare core, while Python imports and reads the labels.

The command imports this module first, so it must need none of xarray, Dask and numba.
"""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from geohmm.box import Box
from geohmm.engine.cache import Block, cache
from geohmm.errors import GeohmmError
from geohmm.io.raster.gdal import File, stamp
from geohmm.io.raster.handles import gdal_scope

WORTH_BYTES = 32 * 2**20  # of files
MOST_BYTES = 2**30  # decoded, on disk
STRIP_BYTES = 128 * 2**20
SIDE = 256
ELSEWHERE = ("aoi", "threads", "workers", "scheduler")  # options under which the rows may be of no use

# By path and stamp: the shape of a grid's boxes, and those that are decoded.
_decoded: dict[tuple[str, object], tuple[tuple[int, int], dict[Box, Block]]] = {}
_stops: list[threading.Event] = []  # one for each reader at work


@contextmanager
def reading_ahead(inputs: Iterable[str], options: Mapping[str, Any]) -> Iterator[None]:
    """Decode until `stop_reading_ahead`, and keep the rows for `decoded_ahead` until the block ends."""
    paths = [Path(name).absolute() for name in inputs if name.lower().endswith((".tif", ".tiff"))]
    paths = [path for path in paths if os.path.isfile(path)]  # noqa: PTH113 (a URL may be too long a name)
    wanted = not (_stops or any(options.get(name) for name in ELSEWHERE)) and (os.cpu_count() or 1) > 1
    if not wanted or sum(path.stat().st_size for path in paths) < WORTH_BYTES:
        yield
        return
    stop = threading.Event()
    reader = threading.Thread(target=_read, args=([File.at(path.as_posix()) for path in paths], stop))
    with gdal_scope():
        _stops.append(stop)
        reader.start()
        try:
            yield
        finally:
            stop.set()
            reader.join()
            _decoded.clear()
            cache.clear()  # it holds the last temporary file
            _stops.remove(stop)


def stop_reading_ahead() -> None:
    """The run's own threads now want every core."""
    for stop in _stops:
        stop.set()


def decoded_ahead(path: str, indexes: list[int], window: Box, out: np.ndarray | None) -> np.ndarray | None:
    """Bands, counted from 1, of a window; None unless all of it was decoded."""
    if not _decoded or (key := (path, stamp(path))) not in _decoded:
        return None
    shape, blocks = _decoded[key]
    boxes = list(window.grid_boxes(*shape))
    if not boxes or not all(box in blocks for box in boxes):
        return None
    out = np.empty((len(indexes), *window.shape), blocks[boxes[0]].dtype) if out is None else out
    for box in boxes:
        values = blocks[box][:, *(box & window).within(box).slices]
        for layer, index in zip(out, indexes, strict=True):
            layer[(box & window).within(window).slices] = values[index - 1]
    return out


def _read(files: list[File], stop: threading.Event) -> None:
    left = MOST_BYTES

    def read_strips(dataset: DatasetReader) -> None:
        nonlocal left
        # A strip is one call, as the importing thread is slow to hand back the GIL. It is kept in pieces.
        height = -(-SIDE // dataset.block_shapes[0][0]) * dataset.block_shapes[0][0]
        size = height * dataset.width * sum(np.dtype(kind).itemsize for kind in dataset.dtypes)
        if dataset.driver != "GTiff" or not dataset.compression or size > STRIP_BYTES:
            return
        scene, blocks = Box.of(dataset.shape), dict[Box, Block]()
        _decoded[file.path, file.version] = (height, 2 * SIDE), blocks
        strips = [strip & scene for strip in scene.grid_boxes(height, scene.right)]
        # From the middle out, as the ends of a scene are largely empty.
        for strip in sorted(strips, key=lambda strip: abs(strip.top + strip.bottom - scene.bottom)):
            if stop.is_set() or (left := left - size) < 0:
                return stop.set()
            values = dataset.read(window=Window.from_slices(*strip.slices))
            for box in strip.grid_boxes(height, 2 * SIDE):
                blocks[box] = cache.to_disk(values[..., box.left : box.right], MOST_BYTES)

    for file in files:
        with suppress(GeohmmError, IndexError, TypeError):  # the run itself explains a file that is unfit
            if not stop.is_set():
                file.use(read_strips, shared=False)
