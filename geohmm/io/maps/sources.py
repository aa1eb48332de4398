"""A map's pixels and attributes, from a raster, a store, a folder of tiles or an array."""

import glob
import os
import re
from pathlib import Path

import numpy as np
import xarray as xr

from geohmm.errors import GeohmmError
from geohmm.files import PathLike
from geohmm.io.maps.derived import without_stale_attrs
from geohmm.io.maps.map_legend import MapLegend
from geohmm.io.maps.styles import own_tags, read_style
from geohmm.io.raster.file import Raster
from geohmm.io.raster.gdal import closing_after_reads
from geohmm.io.raster.grid import PIXEL_TOLERANCE, compose, spatial_dims
from geohmm.io.raster.source_files import is_zarr
from geohmm.io.scene.arrays import as_data_array
from geohmm.io.scene.open import open_scene
from geohmm.io.scene.overlay import file_and_band
from geohmm.io.scene.xarray_files import open_dataset

MapSource = PathLike | xr.DataArray | np.ndarray

BLOCK = 2048
_TILE_ENDINGS = (".tif", ".tiff", ".gtif", ".img")


class SeveralBands(GeohmmError):
    """Not a map, though it may hold probabilities."""


def read_map(source: MapSource) -> xr.DataArray:
    """The map as it is stored, (y, x)."""
    if isinstance(source, xr.DataArray | np.ndarray):
        return _single_band(without_stale_attrs(as_data_array(source)), "the array")
    if not isinstance(source, str | os.PathLike):
        raise GeohmmError(
            f"a {type(source).__name__} is not a map; give a path, or labels such as result.labels"
        )
    path, band = file_and_band(os.fspath(source))
    if (of_tiles := re.fullmatch(r"(..+):([^:/\\]+)", path)) and _tiles_in(of_tiles[1]):
        path, band = of_tiles.groups()
    if is_zarr(path):
        rasters = [array for array in open_dataset(path).data_vars.values() if array.ndim >= 2]
        if named := [array for array in rasters if array.name == band]:
            rasters, band = named, None
        if not rasters:
            raise GeohmmError(f"{path} holds no raster that xarray reads; convert it with gdal_translate")
        if len(rasters) > 1:
            raise GeohmmError(f"{path} holds {len(rasters)} rasters; choose one as {path}:{rasters[0].name}")
        chosen = open_scene(rasters[0], bands=band, nodata=np.nan, mask=False) if band else rasters[0]
        array = _single_band(chosen, path).chunk(BLOCK)
        return array.assign_attrs(own_tags(array.attrs), source_files=[os.path.abspath(path)])  # noqa: PTH100
    with closing_after_reads():
        tiles = _tiles_in(path) or [path]
        if len(tiles) > 1:
            _check_side_by_side(tiles)
        # A border of one class is no collar, and another band is no cloud mask.
        scene = open_scene(
            tiles, bands=band, nodata=np.nan, mask=False if band else None, mosaic=len(tiles) > 1
        )
        return _single_band(scene, path).assign_attrs(_joined_style(tiles, band, scene.dtype))


def _single_band(array: xr.DataArray, name: str) -> xr.DataArray:
    y, x = spatial_dims(array)
    if array.size != array.sizes[y] * array.sizes[x]:
        raise SeveralBands(f"{name} has several bands; choose the one with the classes, as in FILE:1")
    return array.squeeze([dim for dim in array.dims if dim not in (y, x)]).transpose(y, x)


def _tiles_in(path: str) -> list[str]:
    """The rasters in a folder, or those that a pattern matches."""
    if os.path.isfile(path) or "://" in path:  # noqa: PTH113
        return []
    names = glob.glob(f"{glob.escape(path)}/*" if os.path.isdir(path) else path)  # noqa: PTH112, PTH207
    return sorted(name for name in names if Path(name).suffix.lower() in _TILE_ENDINGS)


def _check_side_by_side(tiles: list[str]) -> None:
    """Maps of other years, or with other pixels, would be joined without a sign."""
    import shapely

    grids = [Raster.open(tile).grid for tile in tiles]
    first = grids[0]
    for tile, grid in zip(tiles, grids, strict=True):
        a, b, col, d, e, row = compose(~first.transform, grid.transform)[:6]
        errors = [*(np.array([a - 1, b, d, e - 1]) * max(grid.shape)), col - round(col), row - round(row)]
        if grid.crs != first.crs or np.abs(errors).max() > PIXEL_TOLERANCE:
            raise GeohmmError(
                f"{tiles[0]} and {tile} are not tiles of one grid; give one map, "
                "or join them with gdalwarp -r near"
            )
    boxes = shapely.box(*np.transpose([grid.bounds for grid in grids]))
    for one, other in shapely.STRtree(boxes).query(boxes).T:
        if one != other and boxes[one].intersection(boxes[other]).area > boxes[one].area / 2:
            raise GeohmmError(
                f"{tiles[one]} and {tiles[other]} cover the same ground, so they are not tiles; "
                "give one map, or a pattern such as 'crops-*.tif'"
            )


def _joined_style(tiles: list[str], band: str | None, dtype: np.dtype) -> dict:
    styles = [read_style(tile, band) for tile in tiles]
    if len(tiles) == 1:
        return styles[0]
    joined = MapLegend()
    for tile, style in zip(tiles, styles, strict=True):
        joined = joined.joined(MapLegend.from_attrs(style), tile)
    return joined.attrs(dtype)
