"""The part of a scene to map: `aoi` keeps an area and `mask` leaves one out."""

import logging
import os
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from rasterio.warp import transform_bounds

from geohmm.errors import GeohmmError
from geohmm.io.products.granule import Band, Granule, Naming
from geohmm.io.products.quality_layers import Flags, layer_of
from geohmm.io.raster.align import (
    Alignment,
    Bounds,
    clip,
    describe,
    describe_bounds,
    footprint,
    no_overlap,
    parse_bounds,
    window_over,
)
from geohmm.io.raster.file import Raster, files_behind
from geohmm.io.raster.gdal import is_remote
from geohmm.io.raster.grid import Grid, spatial_dims
from geohmm.io.raster.nodata import is_missing
from geohmm.io.scene.arrays import as_data_array, declared_nodata
from geohmm.io.scene.bands import choose, parse_bands
from geohmm.io.scene.reader import Mask
from geohmm.io.vector.read import is_vector, name_of, read_features
from geohmm.window import Window

log = logging.getLogger("geohmm")

_WITH_FILES = str | os.PathLike | xr.DataArray


@dataclass(frozen=True)
class Overlay:
    """`nodata` is the declared value, if any."""

    source: Raster | xr.Variable
    alignment: Alignment
    dtype: np.dtype
    nodata: float | None
    index: int = 1
    flags: Flags | None = None  # how to read a band that was chosen by a quality layer's name

    @classmethod
    def open(cls, source: Any, grid: Grid) -> "Overlay":
        """Refuses anything but one band that overlaps `grid`."""
        name = name_of(source)
        held: Raster | xr.Variable
        index, layer = 1, None
        if isinstance(source, str | os.PathLike):
            path, band = file_and_band(source)
            held, index = open_band(path, band) if band else (Raster.open(path), 1)
            layer = layer_of(held.descriptions[index - 1] or "") if band else None
            own, count = held.grid, 1 if band else held.count
            dtype, nodata = held.dtypes[index - 1 :], held.nodata[index - 1 :]
        elif isinstance(source, list | tuple) and np.ndim(source) < 2:
            raise GeohmmError("labels and masks come as one file or array, not as a list; merge them first")
        else:
            array = as_data_array(source)
            own, dtype, nodata = Grid.of(array), (str(array.dtype),), (declared_nodata(array),)
            held = array.variable.transpose(..., *spatial_dims(array))
            count = held.size // (own.shape[0] * own.shape[1])
        if count != 1:
            raise GeohmmError(f"{name} has {count} bands; labels and masks need one, which FILE:BAND chooses")
        if np.dtype(dtype[0]).kind not in "biuf":
            raise GeohmmError(f"{name} holds {dtype[0]} values; labels and masks need numbers")
        alignment = Alignment.between(own, grid, name)
        if clip(footprint(own, grid), grid.shape) is None:
            raise no_overlap(name, describe(own), grid)
        stored = np.dtype("uint8" if dtype[0] == "bool" else dtype[0])
        return cls(held, alignment, stored, nodata[0], index, layer.flags if layer else None)

    def read(self, rows: slice, cols: slice) -> tuple[np.ndarray, np.ndarray]:
        """A window's values, and where it has one."""
        found = self.alignment.read(self._read_own, rows, cols)
        if found is None:
            shape = (rows.stop - rows.start, cols.stop - cols.start)
            return np.zeros(shape, self.dtype), np.zeros(shape, bool)
        values, outside = found
        present = ~is_missing(values, self.nodata)
        return values, present if outside is None else present & ~outside

    def _read_own(self, rows: slice, cols: slice) -> np.ndarray:
        if isinstance(self.source, Raster):
            return self.source.read([self.index], rows, cols)[0]
        window = self.source[..., rows, cols].compute(scheduler="synchronous")
        return window.values.reshape(window.shape[-2:]).astype(self.dtype)


def file_and_band(source: Any) -> tuple[Any, str | None]:
    """The two parts of FILE:BAND. Anything else, such as a URL or GDAL's name for a variable, has no band."""
    if isinstance(source, str | os.PathLike) and not os.path.exists(source):  # noqa: PTH110
        found = re.fullmatch(r"(.+\.\w{2,7}):([^:/\\]+)", os.fspath(source))
        if found and (is_remote(found[1]) or os.path.exists(found[1])):  # noqa: PTH110
            return found[1], found[2]
    return source, None


def open_band(path: str, band: str) -> tuple[Raster, int]:
    """The raster and index of a band or variable, by its name or number."""
    raster = Raster.open(path)
    variables = [name.rpartition(":")[2].rpartition("/")[2] for name in raster.subdatasets]
    names = [name or str(number) for number, name in enumerate(raster.descriptions or variables, 1)]
    namings = [Naming(name, (), number) for number, name in enumerate(names, 1)]
    at = choose(namings, parse_bands(band), path)[0]
    return (raster, at + 1) if raster.count else (Raster.open(raster.subdatasets[at]), 1)


@dataclass(frozen=True)
class Region:
    grid: Grid
    screens: tuple[Mask, ...]
    notes: tuple[str, ...]
    files: tuple[str, ...]


@dataclass(frozen=True)
class MaskScreen:
    layer: Overlay

    def gaps(self, rows: slice, cols: slice) -> np.ndarray:
        values, present = self.layer.read(rows, cols)
        return present & (self.layer.flags.flagged(values) if self.layer.flags else values != 0)


@dataclass(frozen=True)
class ShapeScreen:
    shapes: np.ndarray  # in pixel coordinates
    keep_inside: bool

    def gaps(self, rows: slice, cols: slice) -> np.ndarray:
        import shapely

        from geohmm.io.vector.rasterize import burn

        left, top, right, bottom = shapely.bounds(self.shapes).T
        near = (left <= cols.stop) & (right >= cols.start) & (top <= rows.stop) & (bottom >= rows.start)
        inside = burn(self.shapes[near], np.ones(near.sum(), int), Window.at(rows, cols), "uint8").view(bool)
        return ~inside if self.keep_inside else inside


def keeps_clouds(mask: Any) -> bool:
    """`mask=False`, or `--mask none`, turns a product's own cloud mask off."""
    return mask is False or (isinstance(mask, str) and mask.lower() == "none")


def without_mask_band(granules: list[Granule], mask: Any) -> list[Granule]:
    """A band of the input that `mask="FILE:BAND"` names is no feature."""
    path, name = file_and_band(mask)
    if name is None:
        return granules
    raster, index = open_band(path, name)

    def marked(band: Band) -> Band:
        is_mask = isinstance(band.raster, Raster) and (band.raster.file, band.index) == (raster.file, index)
        return band.with_naming(default=False) if is_mask else band

    return [replace(granule, bands=tuple(map(marked, granule.bands))) for granule in granules]


def region_of(grid: Grid, aoi: Any, mask: Any) -> Region:
    window = slice(0, grid.shape[0]), slice(0, grid.shape[1])
    screens: dict[str, Mask] = {}  # by what they leave out
    if aoi is not None and is_vector(aoi):
        window, screens[f"outside {name_of(aoi)}"] = _polygon_window(aoi, grid)
    elif aoi is not None:
        window = _bounds_window(parse_bounds(aoi), grid)
    sources = (file_and_band(source)[0] for source in (aoi, mask) if source is not None)
    files = [file for source in sources if isinstance(source, _WITH_FILES) for file in files_behind(source)]
    if mask is not None and not keeps_clouds(mask):
        screens[f"inside {name_of(mask)}"] = _mask_screen(mask, grid)
    shifted = tuple(_Shifted(screen, window[0].start, window[1].start) for screen in screens.values())
    return Region(grid.window(*window), shifted, tuple(screens), tuple(files))


@dataclass(frozen=True)
class _Shifted:
    """A screen for the whole scene, seen from a window of it."""

    screen: Mask
    top: int
    left: int

    def gaps(self, rows: slice, cols: slice) -> np.ndarray:
        return self.screen.gaps(
            slice(rows.start + self.top, rows.stop + self.top),
            slice(cols.start + self.left, cols.stop + self.left),
        )


def _mask_screen(mask: Any, grid: Grid) -> Mask:
    if is_vector(mask):
        return ShapeScreen(_pixel_shapes(mask, grid), keep_inside=False)
    return MaskScreen(Overlay.open(mask, grid))


def _pixel_shapes(source: Any, grid: Grid) -> np.ndarray:
    from geohmm.io.vector.rasterize import feature_crs, in_pixels, on_grid

    features = read_features(source, feature_crs(grid))
    shapes = in_pixels(features, grid, name_of(source))
    return shapes[on_grid(shapes, grid)]


def _polygon_window(aoi: Any, grid: Grid) -> tuple[tuple[slice, slice], Mask]:
    import shapely

    shapes = _pixel_shapes(aoi, grid)
    window = clip(window_over(Grid(grid.shape), tuple(shapely.total_bounds(shapes))), grid.shape)
    if window is None or not shapely.area(shapes).any():
        raise GeohmmError(f"{name_of(aoi)} encloses no part of the scene; an area of interest needs polygons")
    return window, ShapeScreen(shapes, keep_inside=True)


def _bounds_window(bounds: Bounds, grid: Grid) -> tuple[slice, slice]:
    window = clip(window_over(grid, bounds), grid.shape)
    if window is None and grid.crs and (np.abs(bounds) <= (180, 90, 180, 90)).all():
        projected = transform_bounds("EPSG:4326", grid.crs, *bounds)
        if np.isfinite(projected).all() and (window := clip(window_over(grid, projected), grid.shape)):
            log.info("Taking the area of interest as longitude and latitude.")
    if window is None:
        raise no_overlap("--aoi", describe_bounds(bounds), grid)
    return window
