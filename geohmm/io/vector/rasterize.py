"""Put points, lines and polygons on a raster's pixels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasterio.features import rasterize
from rasterio.transform import GCPTransformer, RPCTransformer

from geohmm.errors import log
from geohmm.io.raster.align import describe_bounds, no_overlap
from geohmm.io.raster.grid import Grid, apply
from geohmm.kernels.runs import CELL, runs_of
from geohmm.window import Window

_CHUNK = 4 * CELL


def feature_crs(grid: Grid) -> CRS | None:
    """Return the CRS that features must have for `in_pixels`."""
    if not grid.is_unwarped:
        return grid.crs
    return grid.gcp_crs if grid.gcps else CRS.from_epsg(4326)


def in_pixels(features: Any, grid: Grid, source: str) -> np.ndarray:
    """Return a GeoDataFrame's geometries in (column, row) coordinates, unless they all miss the grid."""

    def to_pixels(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
        if not grid.is_unwarped:
            cols, rows = apply(~grid.transform, xs, ys)
        else:
            heights = np.full_like(xs, getattr(grid.rpcs, "height_off", 0))
            with GCPTransformer(grid.control_points) if grid.gcps else RPCTransformer(grid.rpcs) as locator:
                rows, cols = locator.rowcol(xs, ys, heights, op=float)
        if grid == Grid(grid.shape) and features.total_bounds[3] <= 0:
            rows = -rows  # as QGIS and ArcGIS count them
        # Binary fractions survive the shift to a window exactly, so every window burns the same pixels.
        return np.round(np.multiply([cols, rows], 2**20)) / 2**20

    shapes = shapely.transform(features.geometry.to_numpy(), to_pixels, interleaved=False)
    if not on_grid(shapes, grid).any():
        raise no_overlap(source, describe_bounds(features.total_bounds), grid)
    return shapes


def on_grid(shapes: np.ndarray, grid: Grid) -> np.ndarray:
    """Find the shapes, in pixel coordinates, that meet the grid."""
    return shapely.intersects(shapes, shapely.box(0, 0, *reversed(grid.shape)))


def burn(shapes: np.ndarray, values: np.ndarray, window: Window, dtype: str) -> np.ndarray:
    """Give each pixel of a window the value of the last shape that holds its centre, or else 0."""
    pixels = np.zeros(window.shape, dtype)
    if len(shapes):
        # Rows are negated because rasterio warns of a transform that looks like the identity.
        flipped = shapely.transform(shapes, lambda points: points * (2, -2))
        transform = Affine(2, 0, 2 * window.left, 0, -2, -2 * window.top)
        rasterize(zip(flipped, values.tolist(), strict=True), out=pixels, transform=transform)
    return pixels


def feature_runs(
    shapes: np.ndarray, classes: np.ndarray, grid: Grid, source: str, overlaps: list | None = None
) -> Iterator[np.ndarray]:
    """Yield batches of runs with the shapes' classes. Their patches number the shapes' parts from 0.

    Pixels that two classes claim are left out. `overlaps` gains the pairs of parts that share any other.
    """
    if outside := np.sum(~on_grid(shapes, grid)):
        log.warning("%s: %d of %d features lie outside the raster.", source, outside, len(shapes))
    parts, owners = shapely.get_parts(shapes, return_index=True)
    small = (
        (shapely.get_dimensions(parts) == 2) & (shapely.area(shapes)[owners] < 4) & ~shapely.is_empty(parts)
    )
    for at in np.flatnonzero(small):  # one that holds no pixel's centre becomes a point inside it
        left, top, right, bottom = np.floor(parts[at].bounds) + 0.5
        centres = np.meshgrid(np.arange(left, right + 1)[:64], np.arange(top, bottom + 1)[:64])
        if not shapely.contains_xy(parts[at], *centres).any():
            parts[at] = parts[at].representative_point()
    classes, tree, disputed = classes[owners], shapely.STRtree(parts), 0
    for window in grid.extent.cut(_CHUNK):
        near = tree.query(shapely.box(window.left, window.top, window.right, window.bottom))
        if not len(near):
            continue
        # Burnt in rising and in falling order of class, the two differ just where parts overlap.
        near = near[np.lexsort([near, classes[near]])]
        highest, lowest = (burn(parts[order], order + 1, window, "int32") for order in (near, near[::-1]))
        shared = np.nonzero(highest != lowest)
        pairs = np.stack([highest[shared], lowest[shared]]) - 1
        agree = np.equal(*classes[pairs])
        if overlaps is not None:
            overlaps.append(np.unique(pairs[:, agree], axis=1))
        highest[shared] = np.where(agree, highest[shared], 0)
        disputed += np.sum(~agree)
        runs = runs_of(highest, highest > 0, window.top, window.left)
        runs["patch"] -= 1
        runs["value"] = classes[runs["patch"]]
        yield runs
    if disputed:
        log.warning("%s: left out %d pixels where different classes overlap.", source, disputed)
