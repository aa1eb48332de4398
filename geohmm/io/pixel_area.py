"""The true ground area of pixels, in any CRS."""

from typing import NamedTuple

import numpy as np
import pyproj

from geohmm.io.raster.grid import Grid, apply
from geohmm.window import Window

# Areas are whole numbers of this fraction of a nominal pixel, so they add up alike in any order.
UNITS_PER_PIXEL = 2**20
MAX_DRIFT = 1e-4  # how much the area of a pixel may change within a cell that shares one value
_PROBES = 17
_EARTH = pyproj.Geod(ellps="WGS84")


class CellAreas(NamedTuple):
    """A window's pixel areas. Those in `row` from `edges[n]` to the next edge are `table[rows[row], n]`."""

    table: np.ndarray
    rows: np.ndarray
    edges: np.ndarray


class PixelAreas:
    """Pixel areas on the ellipsoid, which are constant on cells that start at the grid's first pixel.

    Without a CRS every pixel weighs the same, and `pixel_m2`, a pixel's nominal area, is NaN.
    """

    to_lonlat: pyproj.Transformer | None = None

    def __init__(self, grid: Grid) -> None:
        self.grid, self.cell, self.pixel_m2 = grid, grid.shape, np.nan
        if not (grid.crs and grid.has_transform):
            return
        crs = pyproj.CRS(grid.crs).to_2d()
        self.pixel_m2 = abs(grid.transform.determinant) * crs.axis_info[0].unit_conversion_factor ** 2
        if crs.geodetic_crs is None or crs.ellipsoid is None:  # a local site grid is flat
            return
        self.major, self.minor = crs.ellipsoid.semi_major_metre, crs.ellipsoid.semi_minor_metre
        # MODIS and its like put WGS 84 latitudes on a sphere, whose areas are up to 0.9% off.
        if self.major == self.minor and abs(self.major / _EARTH.a - 1) < 0.01:
            self.major, self.minor = _EARTH.a, _EARTH.b
        if crs.is_geographic:
            self.pixel_m2 *= self.major**2
        self.to_lonlat = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True)
        self.radians = crs.geodetic_crs.axis_info[0].unit_conversion_factor
        self.cell = self._even_cell(0), self._even_cell(1)

    @property
    def hectares(self) -> float:
        """The hectares in one unit of area; NaN if they are unknown."""
        return self.pixel_m2 / UNITS_PER_PIXEL / 1e4

    @property
    def hectares_or_pixels(self) -> float:
        """One unit of area in a sample's weights, where pixels stand in for unknown hectares."""
        return np.nan_to_num(self.hectares, nan=1 / UNITS_PER_PIXEL)

    def within(self, window: Window) -> CellAreas:
        """Return the areas of a window's pixels."""
        rows, cols = (
            np.arange(span.start // side * side, span.stop + side, side).clip(max=size)
            for span, side, size in zip(window.slices, self.cell, self.grid.shape, strict=True)
        )
        scale = self.scale(
            *np.meshgrid((rows[:-1] + rows[1:]) / 2, (cols[:-1] + cols[1:]) / 2, indexing="ij")
        )
        return CellAreas(
            np.rint(scale * UNITS_PER_PIXEL).astype(np.int64),
            (np.arange(window.top, window.bottom) - rows[0]) // self.cell[0],
            cols.clip(window.left, window.right) - window.left,
        )

    @np.errstate(invalid="ignore")
    def scale(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Return ground area over nominal area at positions in pixels; 0 off the Earth."""
        if not self.to_lonlat:
            return np.ones(rows.shape)
        area = np.linalg.norm(np.cross(*self.sides(rows, cols)), axis=-1)
        return np.nan_to_num(area / self.pixel_m2, posinf=0)

    @np.errstate(invalid="ignore")
    def sides(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Return the moves to the next row and to the next column, as Earth-centred vectors in metres.

        Such vectors know neither poles nor an antimeridian. The grid must lie on the Earth.
        """
        assert self.to_lonlat
        # Steps of 50 m are long against rounding in the projection and short against its curvature.
        step = 50 / np.sqrt(self.pixel_m2)
        rows, cols = np.add.outer([step, 0, -step, 0], rows), np.add.outer([0, step, 0, -step], cols)
        lon, lat = np.multiply(
            self.to_lonlat.transform(*apply(self.grid.transform, cols, rows)), self.radians
        )
        radius = np.hypot(self.major * np.cos(lat), self.minor * np.sin(lat))
        from_axis, north = self.major**2 * np.cos(lat) / radius, self.minor**2 * np.sin(lat) / radius
        places = np.stack([from_axis * np.cos(lon), from_axis * np.sin(lon), north], -1)
        return (places[:2] - places[2:]) / (2 * step)

    def central_sides(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the metres to the next row and column at the grid's centre, and how far north those lie."""
        if not self.to_lonlat:
            return np.full(2, np.sqrt(self.pixel_m2)), np.full(2, np.nan)
        moves = self.sides(*np.divide(self.grid.shape, 2))
        return np.linalg.norm(moves, axis=1), moves[:, 2]

    def _even_cell(self, axis: int) -> int:
        """Return the number of pixels along an axis over which their area hardly changes."""
        size = self.grid.shape[axis]
        probes = (np.linspace(0.5, side - 0.5, _PROBES) for side in self.grid.shape)
        scale = self.scale(*np.meshgrid(*probes, indexing="ij"))
        if not scale.all():
            return 1
        drift = np.abs(np.diff(np.log(scale), axis=axis)).max() * (_PROBES - 1)
        return size if drift <= MAX_DRIFT else max(1, int(size * MAX_DRIFT / drift))
