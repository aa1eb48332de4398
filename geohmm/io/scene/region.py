"""The part of a scene to map: `aoi` keeps an area and `mask` leaves one out. Labels are opened like masks."""

import os
import re
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import Any

import numpy as np
import xarray as xr
from rasterio.warp import transform_bounds

from geohmm.errors import GeohmmError, log, public
from geohmm.files import is_path, name_of
from geohmm.io.products.granule import Band, Granule, Naming
from geohmm.io.products.quality_layers import Flags, layer_of
from geohmm.io.raster.align import (
    Alignment,
    Bounds,
    describe,
    describe_bounds,
    no_overlap,
    parse_bounds,
    window_over,
)
from geohmm.io.raster.array import ArrayRaster
from geohmm.io.raster.file import Raster, files_behind
from geohmm.io.raster.gdal import is_remote
from geohmm.io.raster.grid import Grid, spatial_dims
from geohmm.io.raster.nodata import is_missing
from geohmm.io.scene.arrays import as_data_array, declared_nodata
from geohmm.io.scene.bands import choose, parse_bands
from geohmm.io.scene.reader import Mask
from geohmm.io.vector.read import is_vector, read_features
from geohmm.window import Window


def open_aligned(source: Any, grid: Grid) -> tuple[Band, Alignment]:
    """Open labels or a mask, from a file, FILE:BAND or an array. It must be one band that overlaps `grid`.

    A band that is chosen by the name of a quality layer has that layer's `flags`.
    """
    name, (path, choice) = name_of(source), file_and_band(source)
    if choice:
        raster, index = open_band(path, choice)
        layer = layer_of(raster.descriptions[index - 1] or "")
        band = Band("", raster, index, flags=layer.flags if layer else None)
    elif is_path(source):
        band = Band("", Raster.open(path))
    elif isinstance(source, list | tuple) and np.ndim(source) < 2:
        raise GeohmmError("labels and masks come as one file or array, not as a list; merge them first")
    else:
        band = Band("", _as_raster(as_data_array(source), name))
    if not choice and (count := band.opened.count) != 1:
        raise GeohmmError(f"{name} has {count} bands; labels and masks need one, which FILE:BAND chooses")
    if band.dtype.kind not in "iuf":
        raise GeohmmError(f"{name} holds {band.dtype} values; labels and masks need numbers")
    alignment = Alignment.between(band.opened.grid, grid, name)
    if alignment.footprint.is_empty:
        raise no_overlap(name, describe(alignment.source), grid)
    return band, alignment


def read_aligned(band: Band, alignment: Alignment, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return a window (y, x) of labels or of a mask, and where it has a value."""
    (values,), outside = alignment.read(band.read, window, np.zeros(1, band.dtype))
    return values, ~(is_missing(values, band.nodata) | outside)


def _as_raster(array: xr.DataArray, name: str) -> ArrayRaster:
    """Describe an array that tasks carry with them and read by window."""
    grid, data = Grid.of(array), array.variable.transpose(..., *spatial_dims(array))
    dtypes = (str(array.dtype).replace("bool", "uint8"),) * (array.size // grid.extent.size)
    return ArrayRaster(
        name=name,
        token=data,
        data=data,
        dims=data.dims,
        grid=grid,
        dtypes=dtypes,
        nodata=(declared_nodata(array),),
    )


def file_and_band(source: Any) -> tuple[Any, str | None]:
    """Split FILE:BAND. Anything else, such as a URL or GDAL's name for a variable, has no band."""
    if is_path(source) and not os.path.exists(source):  # noqa: PTH110
        found = re.fullmatch(r"(.+\.\w{2,7}):([^:/\\]+)", os.fspath(source))
        if found and (is_remote(found[1]) or os.path.exists(found[1])):  # noqa: PTH110
            return found[1], found[2]
    return source, None


def source_and_values(source: Any) -> tuple[Any, str | None]:
    """Split FILE=VALUES or FILE:BAND=VALUES."""
    is_text = is_path(source) and not os.path.exists(source)  # noqa: PTH110
    found = is_text and re.fullmatch(r"([^?]+\.\w{2,7}(?::[^:/\\=]+)?)=([^/\\]+)", os.fspath(source))
    return (found[1], found[2]) if found else (source, None)


def open_band(path: str, band: str) -> tuple[Raster, int]:
    """Return the raster and the index of a band or variable, by its name or number."""
    raster = Raster.open(path)
    names = raster.descriptions or [re.split("[:/]", name)[-1] for name in raster.subdatasets]
    namings = [Naming(name or str(number), number=number) for number, name in enumerate(names, 1)]
    at = namings.index(choose(namings, parse_bands(band), path)[0])
    return (raster, at + 1) if raster.count else (Raster.open(raster.subdatasets[at]), 1)


def masks_in(mask: Any) -> list[Any]:
    """List the masks of the option, which takes one or several."""
    if isinstance(mask, list | tuple) and not any(isinstance(one, list | tuple) for one in mask):
        return list(mask)
    return [] if mask is None else [mask]


def keeps_clouds(mask: Any) -> bool:
    """Return whether `mask=False`, or `--mask none`, turns a product's own cloud mask off."""
    return any(one is False or (isinstance(one, str) and one.lower() == "none") for one in masks_in(mask))


def without_mask_band(granules: list[Granule], mask: Any) -> list[Granule]:
    """Take the bands of the input that `mask="FILE:BAND"` names out of the default bands."""
    named = (file_and_band(source_and_values(one)[0]) for one in masks_in(mask))
    opened = [open_band(path, name) for path, name in named if name]
    masks = [(raster.file, index) for raster, index in opened]

    def marked(band: Band) -> Band:
        is_mask = (getattr(band.raster, "file", None), band.index) in masks
        return replace(band, default=False) if is_mask else band

    return [granule.with_bands(map(marked, granule.bands)) for granule in granules]


def is_raster(aoi: Any) -> bool:
    """Return whether an area of interest is a raster, and neither polygons nor bounds."""
    if is_path(aoi):
        return not is_vector(aoi) and bool(re.search(r"\.[a-z]\w+([:=?]|/?$)", os.fspath(aoi), re.IGNORECASE))
    return isinstance(aoi, xr.DataArray | np.ndarray) and aoi.ndim > 1


def area_to_search(aoi: Any) -> Any:
    """Return polygons or bounds as they are, and for a raster its bounds in degrees."""
    if not is_raster(aoi):
        return aoi
    source = file_and_band(source_and_values(aoi)[0])[0]
    grid = Raster.open(source).grid if is_path(source) else Grid.of(as_data_array(source))
    return transform_bounds(grid.crs, "EPSG:4326", *grid.bounds) if grid.crs else None


def region_of(grid: Grid, aoi: Any, mask: Any) -> tuple[Mask, list[str], list[str]]:
    """Return what the options leave out of a grid, the words for that, and the files that they name."""
    window, parts = grid.extent, []
    if is_raster(aoi):
        band, alignment = _open_values(aoi, grid)
        window &= alignment.footprint
        parts.append((f"outside {name_of(aoi)}", partial(_read_mask, band, alignment, False)))
    elif aoi is not None and is_vector(aoi):
        import shapely

        shapes = _pixel_shapes(aoi, grid)
        window &= window_over(Grid(grid.shape), shapely.total_bounds(shapes))
        if window.is_empty or not shapely.area(shapes).any():
            raise GeohmmError(
                f"{name_of(aoi)} encloses no part of the scene; "
                "give --aoi polygons that overlap it, and check their CRS"
            )
        parts.append((f"outside {name_of(aoi)}", partial(_burn, shapes, 0)))
    elif aoi is not None:
        window = _bounds_window(parse_bounds(aoi), grid)
    for one in filterfalse(keeps_clouds, masks_in(mask)):
        if is_vector(one):
            part = partial(_burn, _pixel_shapes(one, grid), 1)
        else:
            part = partial(_read_mask, *_open_values(one, grid), True)
        parts.append((f"inside {name_of(one)}", part))
    sources = (file_and_band(source_and_values(one)[0])[0] for one in (aoi, *masks_in(mask)))
    files = [
        file
        for one in sources
        if isinstance(one, str | os.PathLike | xr.DataArray)
        for file in files_behind(one)
    ]
    return Mask(tuple(part for _, part in parts), window), [public(words) for words, _ in parts], files


def _open_values(source: Any, grid: Grid) -> tuple[Band, Alignment]:
    source, values = source_and_values(source)
    band, alignment = open_aligned(source, grid)
    return replace(band, flags=Flags.parse(values)) if values else band, alignment


def _read_mask(band: Band, alignment: Alignment, side: bool, window: Window) -> np.ndarray:
    """Return where a raster has its flags' values, or else is not 0; unless `side`, all other pixels.

    Its own gaps have no value.
    """
    values, present = read_aligned(band, alignment, window)
    return (present & (band.flags.flagged(values) if band.flags else values != 0)) == side


def _burn(shapes: np.ndarray, side: int, window: Window) -> np.ndarray:
    """Return the pixels inside some polygons if `side` is 1, and those outside if it is 0."""
    import shapely

    from geohmm.io.vector.rasterize import burn

    left, top, right, bottom = shapely.bounds(shapes).T
    near = (left <= window.right) & (right >= window.left) & (top <= window.bottom) & (bottom >= window.top)
    return burn(shapes[near], np.ones(near.sum(), int), window, "uint8") == side


def _pixel_shapes(source: Any, grid: Grid) -> np.ndarray:
    """Read the polygons that meet the grid, in pixel coordinates."""
    from geohmm.io.vector.rasterize import feature_crs, in_pixels, on_grid

    shapes = in_pixels(read_features(source, feature_crs(grid)), grid, name_of(source))
    return shapes[on_grid(shapes, grid)]


def _bounds_window(bounds: Bounds, grid: Grid) -> Window:
    """Return the window of bounds in the grid's CRS, or else in degrees."""
    window = window_over(grid, bounds) & grid.extent
    if not window.is_empty:
        return window
    if grid.crs and (np.abs(bounds) <= (180, 90, 180, 90)).all():
        projected = transform_bounds("EPSG:4326", grid.crs, *bounds)
        if (
            np.isfinite(projected).all()
            and not (window := window_over(grid, projected) & grid.extent).is_empty
        ):
            log.info("Taking the area of interest as longitude and latitude.")
            return window
    raise no_overlap("--aoi", describe_bounds(bounds), grid)
