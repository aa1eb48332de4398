"""The part of a scene to map: `aoi` keeps an area and `mask` leaves one out."""

import logging
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from rasterio.warp import transform_bounds

from geohmm.errors import GeohmmError
from geohmm.io.products.granule import Band, Granule
from geohmm.io.raster.align import Bounds, clip, describe_bounds, no_overlap, parse_bounds, window_over
from geohmm.io.raster.file import Raster
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.source_files import files_behind
from geohmm.io.scene.granule_reader import Mask
from geohmm.io.scene.overlay import Overlay, file_and_band, open_band
from geohmm.io.vector.read import is_vector, name_of, read_features

log = logging.getLogger("geohmm")

_WITH_FILES = str | os.PathLike | xr.DataArray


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
        inside = burn(self.shapes[near], np.ones(near.sum(), int), rows, cols, "uint8").view(bool)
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
