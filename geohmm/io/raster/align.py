"""Bring a raster onto another grid, by nearest neighbour.

Which source pixel is taken depends on the target pixel alone, never on the window that is read.
GDAL's warper does not promise that, and chunking would show in the map.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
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
from geohmm.io.reader import Derived, Pixels, Reader
from geohmm.window import Window

Bounds = tuple[float, float, float, float]
ReadSource = Callable[[slice, slice], np.ndarray]

_LATTICE = 8  # pixels between exactly reprojected positions


@dataclass(frozen=True)
class Alignment:
    """How to read a raster on `source` as if it were on `target`."""

    source: Grid
    target: Grid
    shift: tuple[int, int] | None  # rows and columns from target to source, if that is all that differs
    systems: tuple[str, str] | None = None  # the target's CRS and the source's, if they differ

    @classmethod
    def between(cls, source: Grid, target: Grid, name: str) -> "Alignment":
        """Refuses a raster, called `name`, whose place on the target cannot be known."""
        if source.has_transform and target.has_transform:
            if _crs_differ(source, target):
                return cls(source, target, None, (str(target.crs), str(source.crs)))
            return cls(source, target, _whole_shift(source, target))
        pairs = (source.gcps, target.gcps), (source.rpcs, target.rpcs)
        if source.shape != target.shape or any(one and other and one != other for one, other in pairs):
            raise GeohmmError(
                f"{name} ({describe(source)}) cannot be aligned with the scene ({describe(target)}); "
                "warp both to one grid first, for example with gdalwarp"
            )
        return cls(source, target, (0, 0))

    @property
    def covers_target(self) -> bool:
        """Whether every target pixel has a source pixel."""
        if self.systems:
            return False
        rows, cols = (np.array([0, size - 1]) for size in self.target.shape)
        return bool(self._inside(*self._locate(rows, cols)).all())

    def shifted(self, window: Window) -> Window | None:
        """The source's part of a target window, if they are on one lattice and it has any."""
        if self.shift is None:
            return None
        box = window.within(Window(-self.shift[0], 0, -self.shift[1], 0)) & Window.of(self.source.shape)
        return None if box.is_empty else box

    def read(self, read: ReadSource, rows: slice, cols: slice) -> tuple[np.ndarray, np.ndarray | None] | None:
        """A target window's values (..., y, x), and where it lies off the source (None if nowhere).

        Returns None if all of it does.
        """
        if self.shift is not None:
            down, right = self.shift
            window = slice(rows.start + down, rows.stop + down), slice(cols.start + right, cols.stop + right)
            return self._read_shifted(read, window)
        row, col = self._locate(np.arange(rows.start, rows.stop), np.arange(cols.start, cols.stop))
        inside = self._inside(row, col)
        if not inside.any():
            return None
        (row, row_span), (col, col_span) = (
            _within_span(index, size) for index, size in zip((row, col), self.source.shape, strict=True)
        )
        values = read(row_span, col_span)
        if row.shape[1] == 1 and col.shape[0] == 1:  # two takes are several times faster than one gather
            values = values.take(col[0], axis=-1).take(row[:, 0], axis=-2)
        else:
            values = values[..., row, col]
        return values, None if inside.all() else ~inside

    def _read_shifted(
        self, read: ReadSource, window: tuple[slice, slice]
    ) -> tuple[np.ndarray, np.ndarray | None] | None:
        clipped = clip(window, self.source.shape)
        if clipped is None:
            return None
        values = read(*clipped)
        if clipped == window:
            return values, None
        margins = [(c.start - w.start, w.stop - c.stop) for c, w in zip(clipped, window, strict=True)]
        outside = np.pad(np.zeros(values.shape[-2:], bool), margins, constant_values=True)
        return np.pad(values, [(0, 0)] * (values.ndim - 2) + margins), outside

    def _inside(self, row: np.ndarray, col: np.ndarray) -> np.ndarray:
        height, width = self.source.shape
        return ((row >= 0) & (row < height)) & ((col >= 0) & (col < width))

    def _locate(self, rows: np.ndarray, cols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Source row and column under each target pixel's centre, as arrays that broadcast to (y, x)."""
        if self.shift is not None:
            return rows[:, None] + self.shift[0], cols[None, :] + self.shift[1]
        if self.systems:
            col, row = self._reproject(rows, cols, _transformer(*self.systems))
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
        down, across = (np.arange(i[0] // _LATTICE, i[-1] // _LATTICE + 2) * _LATTICE for i in (rows, cols))
        xs, ys = apply(self.target.transform, across[None, :] + 0.5, down[:, None] + 0.5)
        with np.errstate(invalid="ignore"):  # positions off the Earth are infinite
            lattice = np.stack(apply(~self.source.transform, *transformer.transform(xs, ys)))
            col, row = _interpolate(_interpolate(lattice, cols - across[0]).swapaxes(1, 2), rows - down[0])
        return col.T, row.T


def clip(window: tuple[slice, slice], shape: tuple[int, int]) -> tuple[slice, slice] | None:
    """The part of a window that lies on a raster, if any."""
    shared = Window.at(*window) & Window.of(shape)
    return None if shared.is_empty else shared.slices


def window_over(grid: Grid, bounds: Bounds) -> tuple[slice, slice]:
    """The smallest window that holds `bounds`; it may reach past the grid."""
    west, south, east, north = bounds
    cols, rows = apply(~grid.transform, np.array([west, east] * 2), np.array([south, south, north, north]))
    return _covering(rows), _covering(cols)


def footprint(grid: Grid, target: Grid) -> tuple[slice, slice]:
    """The window of `target` that holds `grid`."""
    if not (grid.has_transform and target.has_transform):
        return slice(0, target.shape[0]), slice(0, target.shape[1])
    if _crs_differ(grid, target):
        return _reprojected_footprint(grid, target)
    height, width = grid.shape
    move = compose(~target.transform, grid.transform)
    cols, rows = apply(move, np.array([0, width] * 2), np.array([0, 0, height, height]))
    return _covering(rows), _covering(cols)


def shared_ground(grid: Grid, other: Grid) -> float:
    """The share of the smaller one that both cover."""
    (west, south, east, north), edges = grid.bounds, other.bounds
    is_apart = west > edges[2] or south > edges[3] or east < edges[0] or north < edges[1]
    if is_apart and grid.wkt == other.wkt and grid.has_transform and other.has_transform:  # the quick way
        return 0
    window = footprint(grid, other)
    shared = clip(window, other.shape)
    return (
        Window.at(*shared).size / min(Window.at(*window).size, Window.of(other.shape).size) if shared else 0
    )


def same_ground(one: Grid, other: Grid) -> bool:
    """Whether the edges agree to a twentieth of the size. Clips to one outline also differ by a pixel."""
    west, south, east, north = one.bounds
    pixel = max(abs(grid.transform.determinant) for grid in (one, other)) ** 0.5
    tolerance = 0.05 * min(east - west, north - south) + (pixel if one.shape != other.shape else 0)
    near = all(abs(a - b) <= tolerance for a, b in zip(one.bounds, other.bounds, strict=True))
    return near and one.crs == other.crs


def union(grids: Sequence[Grid]) -> Grid:
    """The grid that holds all of these, in the CRS of the first, with the finest pixels found in that CRS."""
    alike = [grid for grid in grids if not _crs_differ(grid, grids[0])]
    finest = min(abs(grid.transform.determinant) for grid in alike)
    base = next(grid for grid in alike if abs(grid.transform.determinant) < finest * 1.001)
    rows, cols = (
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*(footprint(grid, base) for grid in grids), strict=True)
    )
    return base.window(rows, cols)


def parse_bounds(aoi: Any) -> Bounds:
    """The option `aoi`, where it is four numbers or a string of them."""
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
    """Size and place, for messages."""
    size = f"{grid.shape[1]} x {grid.shape[0]} px"
    if grid.has_transform:
        return f"{size}, {describe_bounds(grid.bounds)} in {crs_name(grid)}"
    return (
        f"{size}, {'control points only' if grid.gcps else 'RPCs only' if grid.rpcs else 'not georeferenced'}"
    )


def describe_bounds(bounds: Sequence[float]) -> str:
    west, south, east, north = bounds
    return f"x {west:.8g} to {east:.8g}, y {south:.8g} to {north:.8g}"


def crs_name(grid: Grid) -> str:
    if grid.crs is None:
        return "no CRS"
    return ":".join(grid.crs.to_authority() or ()) or grid.crs.to_proj4()


def _crs_differ(one: Grid, other: Grid) -> bool:
    """A raster with no CRS, such as one with a world file, is taken to share the other's."""
    return one.crs is not None and other.crs is not None and one.crs != other.crs


def _reprojected_footprint(grid: Grid, target: Grid) -> tuple[slice, slice]:
    try:
        bounds = transform_bounds(grid.crs, target.crs, *grid.bounds)
    except Exception as error:
        if not is_gdal_error(error):
            raise
        raise GeohmmError(
            f"there is no transformation from {crs_name(grid)} to {crs_name(target)}; correct the inputs' CRS"
        ) from error
    # A world map has no meaningful outline in a local projection; it simply holds the whole target.
    west, south, east, north = transform_bounds(target.crs, grid.crs, *target.bounds)
    corners = apply(~grid.transform, np.array([west, east]), np.array([south, north]))
    holds_target = all(
        ((at >= 0) & (at <= size)).all() for at, size in zip(corners, grid.shape[::-1], strict=True)
    )
    if holds_target or not np.isfinite(bounds).all():
        return slice(0, target.shape[0]), slice(0, target.shape[1])
    return window_over(target, bounds)


def _whole_shift(source: Grid, target: Grid) -> tuple[int, int] | None:
    move = compose(~source.transform, target.transform)
    shift = Affine.translation(round(move.c), round(move.f))
    corners = np.array([0, target.shape[1], 0]), np.array([0, 0, target.shape[0]])
    error = np.abs(np.subtract(apply(move, *corners), apply(shift, *corners))).max()
    return (round(move.f), round(move.c)) if error < PIXEL_TOLERANCE else None


def _covering(positions: np.ndarray) -> slice:
    return slice(math.floor(positions.min() + PIXEL_TOLERANCE), math.ceil(positions.max() - PIXEL_TOLERANCE))


def _whole(positions: np.ndarray) -> np.ndarray:
    # The nudge settles centres that fall on a source pixel's edge, which rounding would scatter.
    return np.floor(np.nan_to_num(positions + 1e-6, nan=-1, posinf=-1, neginf=-1)).astype(np.intp)


def _within_span(index: np.ndarray, size: int) -> tuple[np.ndarray, slice]:
    """Indices counted from the start of the span that holds the valid ones, and that span."""
    valid = index[(index >= 0) & (index < size)]
    first, last = int(valid.min()), int(valid.max())
    return index.clip(first, last) - first, slice(first, last + 1)


def _interpolate(lattice: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Linear interpolation along the last axis."""
    node, remainder = np.divmod(offsets, _LATTICE)
    return lattice.take(node, -1) + np.diff(lattice).take(node, -1) * (remainder / _LATTICE)


@lru_cache(maxsize=16)
def _transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


def common_grid(grids: Sequence[Grid], names: Sequence[str]) -> Grid:
    """Refuses a scene that shows other ground than the one before it."""
    for before, grid, name in zip(grids, grids[1:], names[1:], strict=False):
        if grid.has_transform != before.has_transform or not clip(footprint(grid, before), before.shape):
            raise GeohmmError(
                f"{name} ({describe(grid)}) shows other ground than the input before it "
                f"({describe(before)}); give the same place, georeferenced alike"
            )
    return union(grids) if grids[0].has_transform else grids[0]


def stack_on_grid(scenes: Sequence[Pixels], alignments: Sequence[Alignment]) -> Pixels:
    """Join the scenes' bands on one grid, by nearest neighbour. Off its grid a band is nodata, or else 0."""
    readers = [*map(_Regridded, scenes, alignments)]
    nodata, name = (
        np.concatenate([one.nodata for one in scenes]),
        tokenize([one.array.name for one in scenes], alignments),
    )
    if all(one.reader for one in scenes):
        reader = _Stack(readers, np.result_type(*(one.dtype for one in readers)))
        return Pixels(lazy_array(reader, f"stack-{name}"), nodata, reader)
    # Dask arrays stay in the graph where they can, so that each of their chunks is computed once.
    arrays = [
        one.pixels.array
        if one.pixels.array.shape == one.shape and one.alignment.shift == (0, 0)
        else lazy_array(one, f"regridded-{name}-{number}")
        for number, one in enumerate(readers)
    ]
    return Pixels(da.concatenate(arrays), nodata)


class _Regridded(Derived):
    def __init__(self, pixels: Pixels, alignment: Alignment) -> None:
        super().__init__(pixels, (len(pixels.array), *alignment.target.shape), pixels.array.dtype)
        self.alignment, (down, right) = alignment, alignment.shift or (0, 0)
        self.block = self.block.within(Window(down, 0, right, 0))

    def read(self, window: Window) -> np.ndarray:
        fill = np.nan_to_num(self.pixels.nodata).astype(self.dtype)[:, None, None]
        found = self.alignment.read(lambda *slices: self.pixels.read(Window.at(*slices)), *window.slices)
        if found is None:
            return np.tile(fill, window.shape)
        values, outside = found
        return values if outside is None else np.where(outside, fill, values)


class _Stack(Derived):
    def __init__(self, parts: Sequence[_Regridded], dtype: np.dtype) -> None:
        super().__init__(parts[0].pixels, (sum(part.shape[0] for part in parts), *parts[0].shape[1:]), dtype)
        self.parts, self.block, self.slow = parts, parts[0].block, any(part.slow for part in parts)

    def read(self, window: Window) -> np.ndarray:
        return np.concatenate([part.read(window) for part in self.parts], dtype=self.dtype)

    def split(self, most: int) -> Sequence[Reader]:
        return [_Stack([part], self.dtype) for part in self.parts]
