"""Vector features on a raster's pixels."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasterio.features import rasterize
from rasterio.transform import GCPTransformer, RPCTransformer

from geohmm.io.raster.align import describe_bounds, no_overlap
from geohmm.io.raster.grid import Grid, apply
from geohmm.kernels.runs import CELL, runs_of
from geohmm.window import Window

log = logging.getLogger("geohmm")

_TILE = 4 * CELL


def feature_crs(grid: Grid) -> CRS | None:
    """The CRS that features must have for `in_pixels`."""
    if grid.has_transform or not (grid.gcps or grid.rpcs):
        return grid.crs
    return grid.gcp_crs if grid.gcps else CRS.from_epsg(4326)


def in_pixels(features: Any, grid: Grid, source: str) -> np.ndarray:
    """A GeoDataFrame's geometries in (column, row) coordinates. Refuses features that all miss the grid."""
    shapes = shapely.transform(
        features.geometry.to_numpy(), lambda points: _snapped(_to_pixels(points, grid))
    )
    if grid == Grid(grid.shape) and features.total_bounds[3] <= 0:
        shapes = shapely.transform(shapes, lambda points: points * (1, -1))  # as QGIS and ArcGIS count rows
    if not on_grid(shapes, grid).any():
        raise no_overlap(source, describe_bounds(features.total_bounds), grid)
    return shapes


def on_grid(shapes: np.ndarray, grid: Grid) -> np.ndarray:
    return shapely.intersects(shapes, shapely.box(0, 0, grid.shape[1], grid.shape[0]))


def burn(shapes: np.ndarray, values: np.ndarray, rows: slice, cols: slice, dtype: str) -> np.ndarray:
    """A window with each shape's value where it holds the pixel's centre; later shapes lie on top."""
    window = np.zeros((rows.stop - rows.start, cols.stop - cols.start), dtype)
    if len(shapes):
        # Rows are negated because rasterio warns of a transform that looks like the identity.
        flipped = shapely.transform(shapes, lambda points: points * (2, -2))
        transform = Affine(2, 0, 2 * cols.start, 0, -2, -2 * rows.start)
        rasterize(zip(flipped, values.tolist(), strict=True), out=window, transform=transform)
    return window


def feature_runs(
    shapes: np.ndarray, classes: np.ndarray, grid: Grid, source: str, overlaps: list | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of runs whose values number the features' parts from 1, and the runs' classes.

    Pixels that two classes claim are left out. `overlaps` gains the pairs of parts that share any other.
    """
    if outside := int((~on_grid(shapes, grid)).sum()):
        log.warning("%s: %d of %d features lie outside the raster.", source, outside, len(shapes))
    parts, owners = _burnable_parts(shapes)
    order = np.argsort(classes[owners], kind="stable")
    parts, numbers = parts[order], order + 1
    class_of = np.concatenate([[-1], classes[owners]])
    tree = shapely.STRtree(parts)
    disputed = 0
    for rows, cols in (tile.slices for tile in Window.of(grid.shape).cut(_TILE)):
        near = np.sort(tree.query(shapely.box(cols.start, rows.start, cols.stop, rows.stop)))
        if not len(near):
            continue
        # Burnt in rising and in falling order of class, the two differ just where classes overlap.
        highest, lowest = (burn(parts[n], numbers[n], rows, cols, "int32") for n in (near, near[::-1]))
        shared = np.nonzero(highest != lowest)
        conflict = class_of[highest[shared]] != class_of[lowest[shared]]
        if overlaps is not None:
            overlaps.append(np.unique([highest[shared][~conflict], lowest[shared][~conflict]], axis=1))
        highest[shared[0][conflict], shared[1][conflict]] = 0
        disputed += int(conflict.sum())
        runs = runs_of(highest, highest > 0, rows.start, cols.start)
        yield runs, class_of[runs["value"]]
    if disputed:
        log.warning("%s: left out %d pixels where different classes overlap.", source, disputed)


def part_owners(shapes: np.ndarray) -> np.ndarray:
    """Which of `shapes` each part belongs to, in the order in which `feature_runs` numbers the parts."""
    parts, owners = shapely.get_parts(shapes, return_index=True)
    return owners[~shapely.is_empty(parts)]


def _burnable_parts(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Single parts and their features. A polygon that holds no pixel centre becomes a point inside it."""
    parts, owners = shapely.get_parts(shapes), part_owners(shapes)
    parts = parts[~shapely.is_empty(parts)]
    for index in np.flatnonzero((shapely.get_dimensions(parts) == 2) & (shapely.area(shapes)[owners] < 4)):
        left, top, right, bottom = np.floor(parts[index].bounds)
        centres = np.meshgrid(np.arange(left, right + 1)[:64] + 0.5, np.arange(top, bottom + 1)[:64] + 0.5)
        if not shapely.contains_xy(parts[index], *centres).any():
            parts[index] = parts[index].representative_point()
    return parts, owners


def _snapped(points: np.ndarray) -> np.ndarray:
    """Binary fractions survive the shift to a window exactly, so every window burns the same pixels."""
    return np.round(points * 2**20) / 2**20


def _to_pixels(points: np.ndarray, grid: Grid) -> np.ndarray:
    xs, ys = points.T
    if grid.has_transform or not (grid.gcps or grid.rpcs):
        return np.column_stack(apply(~grid.transform, xs, ys))
    height = grid.rpcs.height_off if grid.rpcs else 0
    with GCPTransformer(grid.control_points) if grid.gcps else RPCTransformer(grid.rpcs) as transformer:
        rows, cols = transformer.rowcol(xs, ys, zs=np.full(len(xs), height), op=float)
    return np.column_stack([cols, rows])
