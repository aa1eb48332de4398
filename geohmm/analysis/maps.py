"""Open maps for analysis, bring other rasters onto them, and read their pixels."""

from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from itertools import count
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import pandas as pd
import shapely
import xarray as xr
from dask.array.core import slices_from_chunks
from dask.task_spec import Task

from geohmm.compute.runner import visit_chunks
from geohmm.errors import GeohmmError, log
from geohmm.io.maps.open import LabelMap, MapSource, check_value_count, recut
from geohmm.io.raster.align import Alignment, describe, no_overlap
from geohmm.io.scene.fill import FILLS
from geohmm.io.scene.open import show_scene
from geohmm.io.zonal import Outlines, chunk_windows
from geohmm.kernels.patches import paint_runs
from geohmm.legend import REJECTED_NAME, Legend
from geohmm.training.labels import read_labels
from geohmm.window import Window

NODATA_NAME = "(no data)"
GAP_NAMES = (REJECTED_NAME, NODATA_NAME)  # wherever classes are listed, these two come last


def checked_map(labels: MapSource, nodata: float | None) -> LabelMap:
    """Open a map, and refuse it if a usual fill value may be gaps that it does not declare.

    Such a value is a class if it has a name, or if the map is a mask of two values. It is also one if it is
    numbered next to another class and is no collar, which would hold half of the map's edge.
    """
    source = LabelMap.of(labels, nodata)
    if nodata is not None or source.declares_gaps or source.key.classes:
        return source
    counts, codes = source.count(), source.codes
    if len(counts) < 2 or set(counts) in ({0, 1}, {0, 255}) or counts.total() < codes.size:
        return source
    for fill in unnamed_fills(source, counts):
        if counts.keys().isdisjoint([fill - 1, fill + 1]) or _edge_share(codes, fill) >= 0.5:
            raise GeohmmError(
                f"the map declares no nodata, and its {fill} may be gaps or a class; "
                f"pass --nodata {fill} for gaps, or --nodata nan for a class"
            )
        log.warning("The map declares no nodata, and %d lies among its classes, so it counts as one.", fill)
    return source


def unnamed_fills(source: LabelMap, values: Container[int]) -> list[int]:
    """Return those of a map's `values` that other software uses for gaps, and that have no name."""
    return [fill for fill in FILLS if fill in values and source.key.name_of(fill) == str(fill)]


def legend_of(source: LabelMap, values: pd.Series) -> Legend:
    """Return the classes of a map in which these `values` were found."""
    check_value_count(len(seen := values.unique()))
    return source.key.legend(seen[seen != source.nodata])


def whole_legend(source: LabelMap) -> Legend:
    """Return all the classes of a map, which is read only if it does not list them."""
    return source.key.legend(source.key.classes or source.count())


def class_places(source: LabelMap, legend: Legend, values: pd.Series) -> np.ndarray:
    """Return the place of each of a map's `values` in its legend; -2 if it is rejected and -1 for nodata."""
    places = dict(zip([source.key.rejected, source.nodata, *legend.values], count(-2), strict=False))
    return values.map(places).to_numpy(np.int64)


def align_map(other: LabelMap, like: LabelMap, name: str) -> LabelMap:
    """Put `other` on the grid and chunks of `like`, by nearest neighbour, with nodata where it does not
    reach.
    """
    if other.grid != like.grid:
        if Alignment.between(other.grid, like.grid, name).footprint.is_empty:
            raise no_overlap(name, describe(other.grid), like.grid)
        if other.nodata is None:
            other = replace(other, codes=other.codes.astype(np.int64), nodata=-(2**31))
        other = replace(other, codes=read_labels(other.to_array(), like.grid)[0], grid=like.grid)
    return replace(other, codes=recut(other.codes, like.codes.chunks))


def physical(scene: xr.DataArray) -> da.Array:
    """Return the scaled values (band, y, x) of a scene from `open_stored`, with NaN in its gaps."""
    return recut(show_scene(scene).data, {0: -1}).astype(np.float32)


def gather(array: da.Array, title: str = "Reading") -> np.ndarray:
    """Compute a selection of a map's pixels, such as `codes.vindex[rows, cols]`, on threads or on the
    cluster.
    """
    values = np.empty(array.shape, array.dtype)
    slices = slices_from_chunks(array.chunks)
    # The copy lets go of the whole chunk, which a strided view would keep alive.
    visit_chunks(
        array, np.array, [()] * len(slices), lambda at, part: np.copyto(values[slices[at]], part), title
    )
    return values


def build_chunks(like: da.Array, make: Callable[..., Any], arguments: Iterable[tuple]) -> da.Array:
    """Return the lazy array, chunked as `like`, whose chunks are `make(*their arguments)`, row by row."""
    name = f"{make.__name__.strip('_')}-{uuid4().hex}"
    keys = [(name, *at) for at in np.ndindex(like.numblocks)]
    graph = {key: Task(key, make, *given) for key, given in zip(keys, arguments, strict=True)}
    return da.Array(graph, name, like.chunks, like.dtype)


def zone_numbers(zones: np.ndarray, like: da.Array) -> da.Array:
    """Return each pixel's zone from 1, or 0. Of zones that overlap, the smallest lies on top."""
    order = np.argsort(-shapely.area(zones), kind="stable")
    numbers = (order + 1).astype(np.min_scalar_type(len(zones)))
    parts = [(*part, numbers) for part in Outlines.of(zones[order]).split(chunk_windows(like))]
    return build_chunks(like.astype(numbers.dtype), _paint_zones, parts)


def _paint_zones(window: Window, outlines: Outlines, numbers: np.ndarray) -> np.ndarray:
    chunk, (zone, row, start, stop, _) = np.zeros(window.shape, numbers.dtype), outlines.spans(window).T
    paint_runs(chunk, row, start, stop, numbers[zone])
    return chunk


def _edge_share(codes: da.Array, value: int) -> float:
    return np.mean(np.concatenate(dask.compute(codes[0], codes[-1], codes[:, 0], codes[:, -1])) == value)
