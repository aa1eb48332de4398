"""Zonal statistics: count a map's values, or pool a scene's pixels, within polygons that may overlap.

A pixel belongs to a zone if its centre does. Each chunk's task turns the zones' edges into spans of pixels
along the rows and reduces those, and chunks that no zone reaches are never read. GDAL's rasteriser would give
an overlapped pixel to one zone only, and one call for each zone takes several times as long as reading the
map.

A pixel is an inner one if its four neighbours belong to the zone too. It is then unlikely to be mixed with
the next field, and can be given more weight.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import shapely
from dask.array.core import slices_from_chunks

from geohmm.compute.runner import batched, visit_chunks
from geohmm.io.blocks import SMALLEST_BLOCK
from geohmm.io.maps.open import index_values, recut
from geohmm.io.pixel_area import PixelAreas
from geohmm.io.raster.grid import Grid
from geohmm.io.reader import Pixels, ReadWindow
from geohmm.io.source import Source
from geohmm.kernels.counts import count_spans, sum_spans
from geohmm.kernels.runs import ranges
from geohmm.window import Window

INNER_WEIGHT = 4  # of an inner pixel, against one on a zone's edge
POOLED = SMALLEST_BLOCK  # the side of the windows that are pooled, which a season's bands must fit


class Outlines(NamedTuple):
    """The edges (x0, y0, x1, y1) of zones in pixel coordinates, each pointing down the rows.

    Each edge has its `zone`, and the `left` and `right` ends of the polygon that it bounds.
    """

    edges: np.ndarray
    zone: np.ndarray
    left: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, zones: np.ndarray) -> "Outlines":
        """Take the edges of polygons in pixel coordinates, which are numbered from 0."""
        parts, zone_of_part = zones, np.arange(len(zones))
        if (shapely.get_type_id(zones) != shapely.GeometryType.POLYGON).any():  # this copies every shape
            parts, zone_of_part = shapely.get_parts(zones, return_index=True)
        rings, part_of_ring = shapely.get_rings(parts, return_index=True)
        points, ring = shapely.get_coordinates(rings, return_index=True)
        first = np.flatnonzero(np.diff(ring) == 0)
        # Neighbours then compute the very same crossings, so no pixel falls in both or in neither.
        rises = points[first, 1] > points[first + 1, 1]
        edges, part = np.hstack([points[first + rises], points[first + ~rises]]), part_of_ring[ring[first]]
        return cls(edges, zone_of_part[part], *shapely.bounds(parts)[part, ::2].T)

    @classmethod
    def of_spans(cls, zone: np.ndarray, row: np.ndarray, start: np.ndarray, stop: np.ndarray) -> "Outlines":
        """Take the two ends of each span of pixels, for zones that are rasterised already."""
        edges = np.column_stack([start, row, start, row + 1, stop, row, stop, row + 1])
        return cls(edges.reshape(-1, 4), *np.repeat([zone, start, stop], 2, axis=1))

    def take(self, chosen: np.ndarray) -> "Outlines":
        return Outlines(*(column[chosen] for column in self))

    def split(self, windows: Sequence[Window]) -> Iterator[tuple[Window, "Outlines"]]:
        """Yield each window of a grid, with the edges that decide the zones in and just around it."""
        for window in windows:
            top, bottom, left, right = window.grown(1)
            if window.left == 0:  # a new row
                crossing = self.take((self.edges[:, 1] < bottom) & (self.edges[:, 3] > top))
            yield window, crossing.take((crossing.left < right) & (crossing.right > left))

    def spans(self, window: Window, inner_weight: int = 1) -> np.ndarray:
        """Return rows of (zone, row, start, stop, weight) of covered pixels, from the window's corner."""
        tile = window.grown(1)  # the halo tells a zone's edge from the window's
        height, width = window.shape
        first, last = _first_centres(self.edges.T[1::2], tile.top, tile.bottom)
        row, (x0, y0, x1, y1) = ranges(first, last - first), self.edges.T.repeat(last - first, axis=1)
        col = _first_centres(x0 + (row + tile.top + 0.5 - y0) * (x1 - x0) / (y1 - y0), tile.left, tile.right)
        # Along a row of a zone, crossings alternate between entering and leaving.
        crossings = np.sort((self.zone.repeat(last - first) * (height + 2) + row) * (width + 3) + col)
        kinds = {1: crossings}
        if inner_weight > 1:
            inner = _erode(crossings, width + 3)
            kinds = {1: np.sort(np.append(crossings, inner)), inner_weight: inner}
        found = []
        for weight, crossings in kinds.items():
            line, col = np.divmod(crossings, width + 3)
            zone, row = np.divmod(line[::2], height + 2)
            start, stop = (col - 1).clip(0, width).reshape(-1, 2).T
            spans = np.column_stack([zone, row - 1, start, stop, np.full_like(row, weight)])
            found.append(spans[(row > 0) & (row <= height) & (start < stop)])
        return np.concatenate(found)


def count_values(
    layers: dict[str, da.Array], zones: Outlines, areas: PixelAreas | None = None, inner_weight: int = 1
) -> pd.DataFrame:
    """Count the combinations of values that integer layers (y, x) with the same chunks have in each zone.

    The table has `zone`, a column for each layer, `pixels`, and their `area` in the units of `areas`, in
    which an inner pixel counts `inner_weight` times. Without `areas` all pixels are alike. A combination may
    have several rows, which are to be added up. `top` and `left` tell the chunk that a row comes from.
    """
    stack, columns = stack_layers(layers), ["top", "left", "zone", *layers, "pixels", "area"]
    areas, split = areas or PixelAreas(Grid(stack.shape[-2:])), zones.split(chunk_windows(stack))
    parts = [(window, near, areas, inner_weight) if len(near.zone) else None for window, near in split]
    found = map_chunks(stack, _count_chunk, parts, "Measuring")
    return pd.DataFrame(np.vstack([np.empty((0, len(columns)), np.int64), *found]), columns=columns)


def _as_rows(means: np.ndarray, _clear: np.ndarray) -> np.ndarray:
    return means.T


def pool_pixels(
    pixels: Pixels,
    zones: np.ndarray,
    reduce: Callable[[np.ndarray, np.ndarray], np.ndarray] = _as_rows,
    inner_weight: int = INNER_WEIGHT,
) -> np.ndarray:
    """Return a row `reduce(means, clear)` for each of the polygons `zones`, in pixel coordinates.

    `means` (band, zone) are those of the clear stored values, or NaN, and `clear` is their share of the
    zone's pixels. A zone is reduced by the task that reads it, unless it lies in several windows.
    """
    corners = np.nan_to_num(shapely.bounds(zones)) // POOLED
    is_cut, source = (corners[:, :2] != corners[:, 2:]).any(1), Source(pixels)
    near = {at: part for at, part in Outlines.of(zones).split(pixels.extent.cut(POOLED)) if len(part.zone)}
    work = partial(_pool_window, pixels.nodata, reduce, inner_weight)
    rows = reduce(*np.full((2, len(pixels.nodata), 1), [[[np.nan]], [[0]]])).repeat(len(zones), 0)
    cut = np.flatnonzero(is_cut)
    totals = np.zeros((3, len(pixels.nodata) + 1, len(cut)))
    # A few hundred windows at a time, as each hands back the sums of the zones that it cuts.
    for windows in batched(list(near), POOLED):
        parts = [(near[at], np.unique(near[at].zone[is_cut[near[at].zone]])) for at in windows]
        for whole, found, others, sums in source.map(work, windows, parts, title="Pooling"):
            rows[whole] = found
            totals[..., cut.searchsorted(others)] += sums
    for some in batched(np.arange(len(cut)), 2**10):
        rows[cut[some]] = reduce(*_means(totals[..., some]))
    return rows


def _pool_window(
    nodata: np.ndarray,
    reduce: Callable[[np.ndarray, np.ndarray], np.ndarray],
    inner_weight: int,
    read: ReadWindow,
    window: Window,
    part: tuple[Outlines, np.ndarray],
) -> tuple[Any, ...]:
    spans = Outlines(*part[0]).spans(window, inner_weight)
    spans[:, 0], present = pd.factorize(spans[:, 0])
    values, everywhere = np.ascontiguousarray(read(window)), np.ones((1, *window.shape), np.uint8)
    gaps = nodata.astype(np.promote_types(values.dtype, np.float32)).astype(float)
    totals = np.hstack(
        [sum_spans(*one, spans, len(present)) for one in ((values, gaps), (everywhere, np.zeros(1)))]
    )
    is_cut = np.isin(present, part[1])
    found = reduce(*_means(totals[..., ~is_cut])) if not is_cut.all() else np.nan
    return present[~is_cut], found, present[is_cut], totals[..., is_cut]


@np.errstate(invalid="ignore")
def _means(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The last band of `totals` is clear everywhere."""
    sums, weights, pixels = totals
    return sums[:-1] / weights[:-1], pixels[:-1] / pixels[-1].clip(1)


def stack_layers(layers: dict[str, da.Array]) -> da.Array:
    """Join layers with the same chunks as one array, whose chunks `combinations` takes."""
    first, *others = layers.values()
    return recut(da.stack([first, *others]), {0: -1}) if others else first


def combinations(chunk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a table (row, layer) that holds every combination of values in a chunk, and each pixel's row.

    The first two layers must have as few values as maps do.
    """
    first, *others = chunk.reshape(-1, *chunk.shape[-2:])
    values, indices = index_values(first)
    table = values[:, None].astype(np.int64)
    for number, layer in enumerate(others):
        places, values = pd.factorize(layer.ravel()) if number else index_values(layer.ravel())[::-1]
        kind = np.min_scalar_type(len(table) * len(values))
        indices, pairs = pd.factorize(indices.ravel().astype(kind) * len(values) + places.astype(kind))
        earlier, place = np.divmod(pairs, len(values))
        table = np.column_stack([table[earlier], values[place].astype(np.int64)])
    return table, indices.reshape(first.shape)


def chunk_windows(array: da.Array) -> list[Window]:
    """Return the windows of an array's chunks, row by row."""
    return [Window.at(*slices) for slices in slices_from_chunks(array.chunks[-2:])]


def map_chunks(
    array: da.Array, work: Callable[..., Any], arguments: Sequence[tuple | None], title: str | None
) -> list[Any]:
    """Return `work(chunk, *its arguments)` in the order of the chunks. Those with None are left out."""
    results: dict[int, Any] = {}
    visit_chunks(array, work, arguments, results.__setitem__, title)
    return [results[number] for number in sorted(results)]


def _count_chunk(
    chunk: np.ndarray, window: Window, zones: Outlines, areas: PixelAreas, inner_weight: int
) -> np.ndarray:
    table, indices = combinations(chunk)
    spans = zones.spans(window, inner_weight)
    found = count_spans(np.ascontiguousarray(indices), len(table), spans, *areas.within(window))
    corner = np.tile(window[::2], (len(found), 1))
    return np.column_stack([corner, found[:, 0], table[found[:, 1]], found[:, 2:]])


def _first_centres(positions: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return the first pixel whose centre is not before each position, counted from `start` up to `stop`."""
    return np.ceil(positions - 0.5).clip(start, stop).astype(np.int64) - start


def _erode(crossings: np.ndarray, width: int) -> np.ndarray:
    """Return the crossings of the inner pixels, for sorted crossings on rows of this width, laid end to end.

    An inner pixel lies in five spans at once: one of its zone, and one of each copy that is moved by a pixel.
    """
    starts, stops = np.sort(
        np.add.outer(crossings.reshape(-1, 2).T, [0, 1, -1, width, -width]).reshape(2, -1)
    )
    return np.column_stack([starts[4:], stops[:-4]])[starts[4:] < stops[:-4]].ravel()
