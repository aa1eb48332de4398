"""A map's patches as polygons, whole across the seams between chunks."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from geohmm.analysis.maps import checked_map
from geohmm.commands import checked
from geohmm.compute.runner import progress_bar
from geohmm.files import PathLike
from geohmm.io.blocks import SMALLEST_BLOCK
from geohmm.io.maps.open import LabelMap, MapSource, recut
from geohmm.io.pixel_area import PixelAreas
from geohmm.io.raster.array import CHUNK
from geohmm.io.raster.gdal import gdal_scope
from geohmm.io.raster.grid import apply
from geohmm.io.vector.write import LayerStyle, Stream, as_frame, check_features_output, write_layers
from geohmm.io.zonal import chunk_windows, map_chunks
from geohmm.kernels.patches import Runs, follow_rings
from geohmm.legend import MapLegend
from geohmm.window import Window

if TYPE_CHECKING:
    import geopandas as gpd

# Fixed chunks give features the same order however the map was chunked. A row of them is in memory at once.
CHUNK_SHAPE = (SMALLEST_BLOCK, CHUNK)
SCHEMA = pa.schema(
    {"value": pa.int64(), "name": pa.string(), "pixels": pa.int64(), "hectares": pa.float64(),
     "geometry": pa.large_binary()}
)  # fmt: skip


@checked
def polygonize(
    labels: MapSource, output: PathLike | None = None, *, nodata: float | None = None, overwrite: bool = False
) -> "gpd.GeoDataFrame | None":
    """Make one polygon for each patch of a class. Nodata and rejected pixels get none.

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
    batches = trace_map(source, style)
    if output is None:
        return as_frame(pa.Table.from_batches(batches, SCHEMA), source.grid.crs)
    layer = Stream(batches, SCHEMA, "Polygon", source.grid.crs, style)
    write_layers({Path(output).stem: layer}, output, overwrite=overwrite)
    return None


def trace_map(source: LabelMap, style: LayerStyle | None = None) -> Iterator[pa.RecordBatch]:
    """Yield the polygons of each row of chunks. Patches that reach its last row of pixels wait for the next.

    Only at the end is it known which classes the map has, so `style` is filled then.
    """
    areas, codes = PixelAreas(source.grid), recut(source.codes, CHUNK_SHAPE)
    rows = [list(row) for _, row in groupby(chunk_windows(codes), attrgetter("top"))]
    waiting: list[Runs] = []
    seen: set[int] = set()
    # In one scope the file stays open, with the blocks that two rows of chunks share.
    with gdal_scope(), progress_bar("Tracing", len(rows)) as bar:
        for number, windows in enumerate(rows):
            arguments = [(window, areas, source.key, source.unclassified) for window in windows]
            inside, cut = zip(*map_chunks(codes.blocks[number], _trace_chunk, arguments, None), strict=True)
            runs, bottom = Runs.join([*waiting, *cut]), windows[0].bottom
            across, *waiting = _trace(
                runs, (runs.row == bottom - 1) & (bottom < len(codes)), areas, source.key
            )
            for batch in (*inside, across):
                seen.update(np.unique(batch["value"]))
                yield batch
            bar.update()
    if style:
        for value, name, colour in source.key.legend(seen).entries:
            style.colours[value], style.labels[value] = colour, name


def _trace_chunk(
    chunk: np.ndarray, window: Window, areas: PixelAreas, key: MapLegend, left_out: tuple[int, ...]
) -> tuple[pa.RecordBatch, Runs]:
    runs = Runs.of(chunk, window, areas.within(window), left_out)
    return _trace(runs, runs.touch(window), areas, key)


def _trace(
    runs: Runs, may_go_on: np.ndarray, areas: PixelAreas, key: MapLegend
) -> tuple[pa.RecordBatch, Runs]:
    """Return the polygons of the patches that have no run that `may_go_on`, and the runs of the others."""
    pieces, contacts = runs.pieces()
    patch, patches = pieces.merge(contacts)
    is_open = np.isin(patch, patch[may_go_on])
    order = np.flatnonzero(~is_open)[np.argsort(patch[~is_open], kind="stable")]
    closed, patch = runs.take(order), patch[order]
    vertices, ring_offsets, ring_run = follow_rings(*closed[:3], _partners(closed, patch))
    numbers, shells = np.unique(patch[ring_run], return_index=True)
    polygons = shapely.from_ragged_array(
        shapely.GeometryType.POLYGON,
        np.column_stack(apply(areas.grid.transform, *vertices.T.astype(float))),
        (ring_offsets, np.append(shells, len(ring_run))),
    )
    value, area, pixels, _ = patches.take(numbers)
    index, values = pd.factorize(value)
    names = pa.array(map(key.name_of, values), pa.string()).take(index)
    columns = [
        value,
        names,
        pixels,
        pa.array(area * areas.hectares, from_pandas=True),
        shapely.to_wkb(polygons),
    ]
    return pa.record_batch(columns, schema=SCHEMA), runs.take(is_open)


def _partners(runs: Runs, patch: np.ndarray) -> np.ndarray:
    """Pair off the corners of a patch's runs, from left to right along each grid line.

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
