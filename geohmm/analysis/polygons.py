"""A map's patches as polygons, whole across the borders of blocks."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from geohmm.analysis.background import checked_map
from geohmm.analysis.blocks import Window, gather_blocks, windows_of
from geohmm.analysis.ground import Ground
from geohmm.analysis.patches import Runs, join
from geohmm.commands import checked
from geohmm.compute.runner import progress_bar
from geohmm.files import PathLike
from geohmm.io.maps.open import LabelMap, MapSource, recut
from geohmm.io.raster.gdal import gdal_scope
from geohmm.io.raster.grid import apply
from geohmm.io.vector.write import LayerStyle, Stream, as_frame, check_features_output, write_layers
from geohmm.kernels.patches import follow_rings, number_patches, sum_by_patch

if TYPE_CHECKING:
    import geopandas as gpd

# Fixed blocks give features the same order however the map was chunked. A strip of them is in memory at once.
BLOCK_SHAPE = (256, 2048)
SCHEMA = pa.schema(
    {"value": pa.int64(), "name": pa.string(), "pixels": pa.int64(), "hectares": pa.float64(),
     "geometry": pa.large_binary()}
)  # fmt: skip


class Fields(NamedTuple):
    value: np.ndarray
    pixels: np.ndarray
    hectares: np.ndarray
    wkb: pa.Array


@checked
def polygonize(
    labels: MapSource, output: PathLike | None = None, *, nodata: float | None = None, overwrite: bool = False
) -> "gpd.GeoDataFrame | None":
    """One polygon for each patch of a class. Nodata and rejected pixels get none.

    Parameters
    ----------
    labels
        A map, as for `open_map`.
    output
        A .gpkg, .parquet, .shp or .geojson that the polygons are streamed to.
    nodata
        A value of the map that marks gaps, besides any that it declares; NaN if every value is a class.
    overwrite
        Replace an earlier file.

    Returns
    -------
    geopandas.GeoDataFrame or None
        The polygons with their class and ground hectares; None if they went to `output`.

    Examples
    --------
    >>> list(geohmm.polygonize("map.tif").columns)
    ['value', 'name', 'pixels', 'hectares', 'geometry']
    """
    source = checked_map(labels, nodata)
    if output is not None:
        check_features_output(output, overwrite=overwrite, inputs=[labels, source.files])
    source.check_placed()
    style = LayerStyle("value")
    batches = _batches(source, style)
    if output is None:
        return as_frame(pa.Table.from_batches(batches, SCHEMA), source.grid.crs)
    layer = Stream(batches, SCHEMA, "Polygon", source.grid.crs, style)
    write_layers({Path(output).stem: layer}, output, overwrite=overwrite)
    return None


def _batches(source: LabelMap, style: LayerStyle) -> Iterator[pa.RecordBatch]:
    """The polygons. Only after the last is it known which classes the map has, so `style` is filled then."""
    seen: set[int] = set()
    for fields in _trace_map(source):
        seen.update(np.unique(fields.value).tolist())
        yield _as_batch(fields, source)
    legend = source.key.legend(seen)
    style.colours.update(zip(legend.values, legend.colours, strict=True))
    style.labels.update(zip(legend.values, legend.names, strict=True))


def _as_batch(fields: Fields, source: LabelMap) -> pa.RecordBatch:
    values, index = np.unique(fields.value, return_inverse=True)
    names = pa.array([source.key.name_of(value) for value in values.tolist()], pa.string()).take(index)
    hectares = pa.array(fields.hectares, from_pandas=True)
    return pa.record_batch([fields.value, names, fields.pixels, hectares, fields.wkb], schema=SCHEMA)


def _trace_map(source: LabelMap) -> Iterator[Fields]:
    """Strip by strip; patches that reach a strip's last row wait for the next."""
    ground, codes = Ground.of(source.grid), recut(source.codes, BLOCK_SHAPE)
    windows, across = windows_of(codes), codes.numblocks[1]
    waiting: list[Runs] = []
    # In one scope the file stays open, with the tiles that two strips share.
    with gdal_scope(), progress_bar("Tracing", codes.numblocks[0]) as bar:
        for strip in range(codes.numblocks[0]):
            arguments = [
                (window, ground, source.unclassified) for window in windows[strip * across :][:across]
            ]
            traced = gather_blocks(codes.blocks[strip], _trace_block, arguments, None)
            yield from (fields for fields, _ in traced)
            runs, bottom = join(waiting + [cut for _, cut in traced]), windows[strip * across][0].stop
            closed, still_open = _split(runs, (runs.row == bottom - 1) & (bottom < codes.shape[0]), ground)
            waiting = [still_open]
            yield closed
            bar.update()


def _trace_block(
    block: np.ndarray, window: Window, ground: Ground, left_out: tuple[int, ...]
) -> tuple[Fields, Runs]:
    runs = Runs.of(block, ground.weights(*window), left_out)
    top, left = window[0].start, window[1].start
    placed = runs._replace(row=runs.row + top, start=runs.start + left, stop=runs.stop + left)
    return _split(placed, runs.touch_edge(block.shape), ground)


def _split(runs: Runs, may_go_on: np.ndarray, ground: Ground) -> tuple[Fields, Runs]:
    """The polygons of the patches that are complete, and the runs of the others."""
    patch, first = number_patches(runs.value, runs.contacts())
    is_open = np.zeros(len(first), bool)
    is_open[patch[may_go_on]] = True
    closed = np.flatnonzero(~is_open[patch])
    closed = closed[np.argsort(patch[closed], kind="stable")]
    renumbered = (np.cumsum(~is_open, dtype=np.int32) - 1)[patch[closed]]
    return _trace(runs.take(closed), renumbered, ground), runs.take(is_open[patch])


def _trace(runs: Runs, patch: np.ndarray, ground: Ground) -> Fields:
    """`runs` are sorted by `patch`, which counts from 0 without gaps."""
    first = np.flatnonzero(np.diff(patch, prepend=-1))
    vertices, ring_offsets, ring_run = follow_rings(runs.row, runs.start, runs.stop, _partners(runs, patch))
    polygons = shapely.from_ragged_array(
        shapely.GeometryType.POLYGON,
        np.column_stack(apply(ground.transform, *vertices.T.astype(float))),
        (ring_offsets, np.searchsorted(patch[ring_run], np.arange(len(first) + 1))),
    )
    return Fields(
        runs.value[first],
        sum_by_patch(patch, runs.stop - runs.start, len(first)),
        sum_by_patch(patch, runs.area, len(first)) * ground.unit_hectares,
        pa.array(shapely.to_wkb(polygons), pa.large_binary()),
    )


def _partners(runs: Runs, patch: np.ndarray) -> np.ndarray:
    """Along each grid line of a patch, the corners of its runs pair off from left to right.

    Where a patch touches itself at a corner, putting left ends before right ends joins the two pixels,
    so that no ring crosses itself and the polygon is valid.
    """
    top = np.cumsum((np.diff(runs.row, prepend=0) != 0) | (np.diff(patch, prepend=0) != 0)) + patch
    left, right = runs.start.astype(np.int64) * 2, runs.stop.astype(np.int64) * 2 + 1
    corners = np.concatenate([(top + down) << 32 | end for end in (left, right) for down in (0, 1)])
    order = np.argsort(corners, kind="stable")
    partner = np.empty_like(order)
    partner[order[::2]], partner[order[1::2]] = order[1::2], order[::2]
    return partner
