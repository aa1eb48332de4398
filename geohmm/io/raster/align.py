"""Bring a raster onto another grid, by nearest neighbour.

Which source pixel is taken depends on the target pixel alone, never on the window that is read.
GDAL's warper does not promise that, and chunking would show in the map.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from operator import or_
from typing import Any

import dask.array as da
import numpy as np
from affine import Affine
from dask.base import tokenize
from pyproj import Transformer
from rasterio.warp import transform_bounds

from geohmm.errors import GeohmmError
from geohmm.io.raster.array import lazy_array
from geohmm.io.raster.gdal import is_gdal_error
from geohmm.io.raster.grid import PIXEL_TOLERANCE, Grid, apply, compose
from geohmm.io.raster.nodata import write_nodata
from geohmm.io.reader import Pixels, Reader, ReadWindow
from geohmm.window import Window

Bounds = tuple[float, float, float, float]

_LATTICE = 8  # pixels between exactly reprojected positions
_transformer = lru_cache(maxsize=16)(Transformer.from_crs)


@dataclass(frozen=True)
class Alignment:
    """Reads a raster that lies on the grid `source` as if it were on `target`."""

    source: Grid
    target: Grid
    footprint: Window  # the part of the target that holds the source; it may be empty
    shift: tuple[int, int] | None = (
        None  # rows and columns from target to source, if that is all that differs
    )
    systems: tuple[str, str] | None = None  # the target's CRS and the source's, if they differ

    @classmethod
    def between(cls, source: Grid, target: Grid, name: str) -> "Alignment":
        """Align two grids. Refuse a raster, called `name`, whose place on the target cannot be known."""
        window = footprint(source, target) & target.extent
        if source.has_transform and target.has_transform:
            if _crs_differ(source, target):
                return cls(source, target, window, systems=(str(target.crs), str(source.crs)))
            return cls(source, target, window, _whole_shift(source, target))
        pairs = (source.gcps, target.gcps), (source.rpcs, target.rpcs)
        if source.shape != target.shape or any(one and other and one != other for one, other in pairs):
            raise GeohmmError(
                f"{name} ({describe(source)}) cannot be aligned with the scene ({describe(target)}); "
                "warp both to one grid first, for example with gdalwarp"
            )
        return cls(source, target, window, (0, 0))

    def __dask_tokenize__(self) -> object:
        return self.source.key, self.target.key

    @cached_property
    def covers_target(self) -> bool:
        """Whether every target pixel has a source pixel."""
        rows, cols = (np.array([0, size - 1]) for size in self.target.shape)
        return not self.systems and bool(self.source.extent.holds(*self._locate(rows, cols)).all())

    def shifted(self, window: Window) -> Window | None:
        """Return the source's part of a target window, if the grids differ by a shift and it has any."""
        if self.shift and not (part := window.moved(*self.shift) & self.source.extent).is_empty:
            return part
        return None

    def read(self, read: ReadWindow, window: Window, fill: np.ndarray) -> tuple[np.ndarray, Any]:
        """Read a window of the target through `read`, which gives the source's values (band, y, x).

        Return the values, with each band's `fill` outside the source, and where (y, x) that is.
        """
        part = self.shifted(window)
        if part and part.shape == window.shape:
            return read(part), np.False_
        row, col = self._locate(np.arange(window.top, window.bottom), np.arange(window.left, window.right))
        outside = ~self.source.extent.holds(row, col)
        if part or outside.all():
            values = np.empty((len(fill), *window.shape), fill.dtype)
            if part:
                values[:, *part.within(window.moved(*self.shift)).slices] = read(part)  # type: ignore[misc]
        else:
            (row, *rows), (col, *cols) = map(_within_span, (row, col), self.source.shape)
            values = read(Window(*rows, *cols))
            if row.shape[1] == 1 and col.shape[0] == 1:  # two takes are several times faster than one gather
                values = values.take(col[0], axis=2).take(row[:, 0], axis=1)
            else:
                values = values[:, row, col]
        write_nodata(values, outside, fill)
        return values, outside

    def _locate(self, rows: np.ndarray, cols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the source row and column under each target pixel's centre. They broadcast to (y, x)."""
        if self.shift is not None:
            return rows[:, None] + self.shift[0], cols[None, :] + self.shift[1]
        if self.systems:
            col, row = self._reproject(rows, cols, _transformer(*self.systems, always_xy=True))
        else:
            move = compose(~self.source.transform, self.target.transform)
            down, across = rows[:, None] + 0.5, cols[None, :] + 0.5
            if move.b or move.d:
                col, row = apply(move, across, down)
            else:
                col, row = move.a * across + move.c, move.e * down + move.f
        return _whole(row), _whole(col)

    def _reproject(
        self, rows: np.ndarray, cols: np.ndarray, transformer: Transformer
    ) -> tuple[np.ndarray, np.ndarray]:
        """Reproject a lattice that is fixed on the target, and interpolate between its nodes."""
        down, across = (np.arange(i[0] // _LATTICE, i[-1] // _LATTICE + 2) * _LATTICE for i in (rows, cols))
        xs, ys = apply(self.target.transform, across[None, :] + 0.5, down[:, None] + 0.5)
        with np.errstate(invalid="ignore"):  # positions off the Earth are infinite
            lattice = np.stack(apply(~self.source.transform, *transformer.transform(xs, ys)))
            col, row = _interpolate(_interpolate(lattice, cols - across[0]).swapaxes(1, 2), rows - down[0])
        return col.T, row.T


def window_over(grid: Grid, bounds: Bounds) -> Window:
    """Return the smallest window that holds `bounds`. It may reach past the grid."""
    return _covering(~grid.transform, *np.meshgrid(bounds[::2], bounds[1::2]))


def footprint(grid: Grid, target: Grid) -> Window:
    """Return the window of `target` that holds `grid`. It may reach past the target."""
    if not (grid.has_transform and target.has_transform):
        return target.extent
    if not _crs_differ(grid, target):
        return _covering(compose(~target.transform, grid.transform), *grid.corners)
    try:
        bounds = transform_bounds(grid.crs, target.crs, *grid.bounds)
    except Exception as error:
        if not is_gdal_error(error):
            raise
        raise GeohmmError(
            f"there is no transformation from {crs_name(grid)} to {crs_name(target)}; correct the inputs' CRS"
        ) from error
    # A world map has no meaningful outline in a local projection; it simply holds the whole target.
    back = np.array(transform_bounds(target.crs, grid.crs, *target.bounds))
    corners = np.transpose(apply(~grid.transform, back[::2], back[1::2]))
    if ((corners >= 0) & (corners <= grid.shape[::-1])).all() or not np.isfinite(bounds).all():
        return target.extent
    return window_over(target, bounds)


def shared_ground(grid: Grid, other: Grid) -> float:
    """Return the share of the smaller grid that both cover."""
    (west, south, east, north), edges = grid.bounds, other.bounds
    is_apart = west > edges[2] or south > edges[3] or east < edges[0] or north < edges[1]
    if is_apart and grid.wkt == other.wkt and grid.has_transform and other.has_transform:  # the quick way
        return 0
    return shared_part(footprint(grid, other), other.extent)


def shared_part(one: Window, other: Window) -> float:
    """Return the share of the smaller window that both cover."""
    both = one & other
    return 0 if both.is_empty else both.size / min(one.size, other.size)


def same_ground(one: Grid, other: Grid) -> bool:
    """Return whether the edges agree to a twentieth of the size.

    Clips to one outline differ by a pixel too.
    """
    west, south, east, north = one.bounds
    pixel = max(abs(grid.transform.determinant) for grid in (one, other)) ** 0.5
    tolerance = 0.05 * min(east - west, north - south) + (pixel if one.shape != other.shape else 0)
    return np.allclose(one.bounds, other.bounds, rtol=0, atol=tolerance) and one.crs == other.crs


def union(grids: Sequence[Grid]) -> Grid:
    """Return the grid that holds all of these, in the first one's CRS and with its finest pixels."""
    alike = [grid for grid in grids if not _crs_differ(grid, grids[0])]
    finest = min(abs(grid.transform.determinant) for grid in alike)
    base = next(grid for grid in alike if abs(grid.transform.determinant) < finest * 1.001)
    return base.window(reduce(or_, (footprint(grid, base) for grid in grids)))


def parse_bounds(aoi: Any) -> Bounds:
    """Parse the option `aoi`, where it is four numbers or a string of them."""
    try:
        west, south, east, north = map(
            float, re.split(r"[,\s]+", aoi.strip()) if isinstance(aoi, str) else aoi
        )
    except (TypeError, ValueError) as error:
        raise GeohmmError(
            f"--aoi is {aoi}; give a vector file, or bounds as west,south,east,north"
        ) from error
    if not (west < east and south < north and np.isfinite([west, south, east, north]).all()):
        raise GeohmmError(f"--aoi {aoi} encloses nothing; the order is west,south,east,north")
    return west, south, east, north


def no_overlap(name: str, extent: str, grid: Grid) -> GeohmmError:
    return GeohmmError(
        f"{name} ({extent}) does not overlap the scene ({describe(grid)}); "
        "check the place, the CRS and the order of x and y"
    )


def describe(grid: Grid) -> str:
    """Describe a grid's size and place, for messages."""
    size = f"{grid.shape[1]} x {grid.shape[0]} px"
    if grid.has_transform:
        return f"{size}, {describe_bounds(grid.bounds)} in {crs_name(grid)}"
    if grid.gcps:
        return f"{size}, control points only"
    return f"{size}, {'RPCs only' if grid.rpcs else 'not georeferenced'}"


def describe_bounds(bounds: Sequence[float]) -> str:
    west, south, east, north = bounds
    return f"x {west:.8g} to {east:.8g}, y {south:.8g} to {north:.8g}"


def crs_name(grid: Grid) -> str:
    if grid.crs is None:
        return "no CRS"
    return ":".join(grid.crs.to_authority() or ()) or grid.crs.to_proj4()


def _crs_differ(one: Grid, other: Grid) -> bool:
    """Compare CRS. A raster with none, such as one with a world file, is taken to share the other's."""
    return one.crs is not None and other.crs is not None and one.crs != other.crs


def _whole_shift(source: Grid, target: Grid) -> tuple[int, int] | None:
    """Return the whole rows and columns from target to source, if they give every pixel's place."""
    move, corners = compose(~source.transform, target.transform), target.corners[:, :3]
    right, down = round(move.c), round(move.f)
    error = np.abs(apply(move, *corners) - corners - [[right], [down]]).max()
    return (down, right) if error < PIXEL_TOLERANCE else None


def _covering(transform: Affine, xs: np.ndarray, ys: np.ndarray) -> Window:
    """Return the smallest window that holds some points, which `transform` turns into pixel positions."""
    across, down = (
        (math.floor(at.min() + PIXEL_TOLERANCE), math.ceil(at.max() - PIXEL_TOLERANCE))
        for at in apply(transform, xs, ys)
    )
    return Window(*down, *across)


def _whole(positions: np.ndarray) -> np.ndarray:
    # The nudge settles centres that fall on a source pixel's edge, which rounding would scatter.
    return np.floor(np.nan_to_num(positions + 1e-6, nan=-1, posinf=-1, neginf=-1)).astype(np.intp)


def _within_span(index: np.ndarray, size: int) -> tuple[np.ndarray, int, int]:
    """Count indices from the start of the span that holds the valid ones.

    Return them, its start and its end.
    """
    valid = index[(index >= 0) & (index < size)]
    first, last = int(valid.min()), int(valid.max())
    return index.clip(first, last) - first, first, last + 1


def _interpolate(lattice: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Interpolate linearly along the last axis."""
    node, remainder = np.divmod(offsets, _LATTICE)
    return lattice.take(node, -1) + np.diff(lattice).take(node, -1) * (remainder / _LATTICE)


def common_grid(grids: Sequence[Grid], names: Sequence[str]) -> Grid:
    """Return the grid that holds several scenes.

    Refuse one that shows other ground than the one before it.
    """
    for before, grid, name in zip(grids, grids[1:], names[1:], strict=False):
        if grid.has_transform != before.has_transform or not shared_ground(grid, before):
            raise GeohmmError(
                f"{name} ({describe(grid)}) shows other ground than the input before it "
                f"({describe(before)}); give the same place, georeferenced alike"
            )
    return union(grids) if grids[0].has_transform else grids[0]


@dataclass(frozen=True)
class Regridded:
    """A `Reader` of the bands of several rasters on one grid.

    Each part is what reads a raster on its own grid, its alignment, and its bands' values outside it.
    """

    parts: Sequence[tuple[ReadWindow, Alignment, np.ndarray]]
    dtype: np.dtype
    block: Window
    slow: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return sum(len(fill) for *_, fill in self.parts), *self.parts[0][1].target.shape

    def read(self, window: Window) -> np.ndarray:
        values = [alignment.read(read, window, fill)[0] for read, alignment, fill in self.parts]
        return np.concatenate(values, dtype=self.dtype)

    def split(self, most: int) -> Sequence[Reader]:
        return [replace(self, parts=[part]) for part in self.parts]


def stack_on_grid(scenes: Sequence[Pixels], alignments: Sequence[Alignment]) -> Pixels:
    """Join the scenes' bands on one grid, by nearest neighbour. Off its grid a band is nodata, or else 0."""
    parts = [
        (scene.read, alignment, np.nan_to_num(scene.nodata).astype(scene.array.dtype))
        for scene, alignment in zip(scenes, alignments, strict=True)
    ]
    down, right = alignments[0].shift or (0, 0)
    dtype = np.result_type(*(scene.array.dtype for scene in scenes))
    reader = Regridded(
        parts, dtype, scenes[0].block.moved(-down, -right), any(scene.slow for scene in scenes)
    )
    nodata = np.concatenate([scene.nodata for scene in scenes])
    name = tokenize([scene.array.name for scene in scenes], alignments)
    if all(scene.reader for scene in scenes):
        return Pixels(lazy_array(reader, f"stack-{name}"), nodata, reader)
    # Dask arrays stay in the graph where they can, so that each of their chunks is computed once.
    arrays = [scene.array for scene in scenes]
    for at, part in enumerate(reader.split(1)):
        if arrays[at].shape != part.shape or alignments[at].shift != (0, 0):
            arrays[at] = lazy_array(part, f"regridded-{name}-{at}")
    return Pixels(da.concatenate(arrays), nodata)
