"""Label maps as DataArrays: made from class indices, or opened from any label raster.

xarray keeps attributes through every operation, so `labels == 3` would call its 1 by the name of class 1.
"""

import glob
import json
import logging
import operator
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import msgspec
import numpy as np
import pandas as pd
import xarray as xr
from dask.utils import key_split

from geohmm.compute.runner import each_chunk
from geohmm.errors import GeohmmError, public
from geohmm.files import PathLike
from geohmm.io.maps.styles import OWN_TAGS, own_tags, read_style
from geohmm.io.raster.array import open_dataset
from geohmm.io.raster.file import Raster, is_zarr
from geohmm.io.raster.gdal import closing_after_reads
from geohmm.io.raster.grid import PIXEL_TOLERANCE, Grid, compose, spatial_dims
from geohmm.io.scene.arrays import as_data_array
from geohmm.io.scene.open import open_scene
from geohmm.io.scene.region import file_and_band
from geohmm.kernels.runs import runs_in
from geohmm.legend import REJECTED, Legend, MapLegend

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


log = logging.getLogger("geohmm")

ORIGIN = "geohmm_origin"  # the map's Dask name and nodata value, as it was opened
_DESCRIBING = (*OWN_TAGS, ORIGIN, "flag_values", "flag_meanings")
# Dask's operations that select or move values and change none.
_SELECTING = ("where", "astype", "getitem", "setitem", "transpose", "rechunk", "concatenate", "stack")


def marked(array: xr.DataArray) -> xr.DataArray:
    """Record a lazy map's Dask name and nodata value, to tell later what still holds its codes."""
    array.attrs[ORIGIN] = f"{array.data.name} {array.attrs.get('_FillValue')}"
    array.encoding["dtype"] = array.dtype  # as for any array that xarray opens; computations drop it
    return array


def without_stale_attrs(array: xr.DataArray) -> xr.DataArray:
    """`array` without its legend and nodata value if its values are no longer the map's codes."""
    attrs = array.attrs | own_tags(array.attrs)
    origin, _, nodata = attrs.get(ORIGIN, "").partition(" ")
    if "geohmm_legend" not in attrs or _keeps_codes(array, origin, attrs):
        return array.assign_attrs(attrs)
    log.info("The array was computed from a map, so that map's class names and nodata value do not apply.")
    was_set_anew = origin and str(attrs.get("_FillValue")) != nodata
    stale = _DESCRIBING if was_set_anew else (*_DESCRIBING, "_fillvalue")
    array = array.copy(deep=False)
    array.attrs = {name: value for name, value in attrs.items() if str(name).lower() not in stale}
    return array


def _keeps_codes(array: xr.DataArray, origin: str, attrs: dict) -> bool:
    is_untouched = "dtype" in array.encoding
    if array.dtype == bool:
        return False
    if isinstance(array.data, da.Array) and origin in (sources := array.data.dask.dependencies):
        if _selects_from(origin, array.data.name, sources):
            return True
        # `labels.copy(data=...)` vouches for its data, but `labels += 1` keeps the encoding too.
        return is_untouched and not hasattr(operator, key_split(array.data.name))
    return is_untouched or _has_only_the_codes(array, attrs)


def _selects_from(origin: str, name: str, sources: dict[str, set[str]]) -> bool:
    """Whether values can reach the Dask layer `name` from `origin` unchanged."""
    reached, waiting = {name}, [name]
    while waiting:
        if key_split(layer := waiting.pop()).startswith(_SELECTING):
            waiting += sources[layer] - reached
            reached |= sources[layer]
    return origin in reached


def _has_only_the_codes(array: xr.DataArray, attrs: dict) -> bool:
    """An array in memory has no history, so its values decide."""
    key, found = MapLegend.from_attrs(attrs), pd.unique(array.to_numpy().ravel())
    values = set(found[~np.isnan(found)].tolist()) - {attrs.get("_FillValue"), key.rejected}
    classes = set(key.classes or key.names)
    is_masked = np.isnan(found).any()  # by `where`
    if (classes and not values <= classes) or (values <= {0, 1} and values != classes and not is_masked):
        return False
    if is_masked or values == classes:
        return True
    raise GeohmmError(
        "the array was computed from a map, whose class names and nodata value may no longer hold; "
        "pass labels.copy(data=array) if they do, or else array.drop_attrs(deep=False)"
    )


MAX_VALUES = 4096  # a raster with more distinct values than this is an image, not a map
_CODE_TYPES = ("uint8", "uint16", "int16", "int32", "uint32", "int64")


@dataclass(frozen=True)
class LabelMap:
    """A map as the analyses see it: integer codes (y, x) in blocks of bounded size."""

    codes: da.Array
    grid: Grid
    nodata: int | None
    key: MapLegend
    run: dict[str, Any] | None = None
    files: tuple[str, ...] = ()  # the local ones that it is read from
    declares_gaps: bool = True  # a map of floats has a `nodata` code even if it does not

    @classmethod
    def of(cls, source: MapSource, nodata: float | None = None) -> "LabelMap":
        """`nodata` marks gaps besides the declared value; NaN says that not even a background does."""
        array = read_map(source)
        key = MapLegend.from_attrs(array.attrs)
        given = (
            _declared_nodata(array),
            nodata,
            key.background if nodata is None or np.isfinite(nodata) else None,
        )
        gaps = [gap for gap in given if gap is not None and np.isfinite(gap)]
        codes, fill = _integer_codes(_in_blocks(array.data), gaps)
        files = tuple(np.atleast_1d(array.attrs.get("source_files", ())).tolist())
        return cls(
            codes, Grid.of(array), fill, key.without(gaps), _recorded_run(array.attrs), files, bool(gaps)
        )

    @property
    def unclassified(self) -> tuple[int, ...]:
        """The values that are no class: nodata and rejected."""
        return tuple(code for code in (self.nodata, self.key.rejected) if code is not None)

    def check_placed(self) -> None:
        """Refuse a map whose features would come out in pixels although it has a place on the Earth."""
        if not self.grid.has_transform and (self.grid.gcps or self.grid.rpcs):
            raise GeohmmError("the map has only control points or RPCs; warp it first, with gdalwarp -r near")

    def to_array(self) -> xr.DataArray:
        array = self.grid.wrap(self.codes, ("y", "x")).rename("labels")
        array.attrs |= self.key.attrs(self.codes.dtype)
        if self.nodata is not None:
            array.attrs["_FillValue"] = self.codes.dtype.type(self.nodata)
        if self.run is not None:
            array.attrs["geohmm_run"] = public(json.dumps(self.run))
        if self.files:
            array.attrs["source_files"] = list(self.files)
        return marked(array)

    def count(self) -> Counter[int]:
        """Pixels of each value but nodata."""
        counts: Counter[int] = Counter()
        blocks = self.codes.map_blocks(count_values, meta=np.empty((0, 0), object))
        each_chunk(blocks, lambda _slices, found: counts.update(found), "Counting")
        check_value_count(len(counts))
        counts.pop(self.nodata, None)  # type: ignore[arg-type]
        return counts


def label_array(
    indices: da.Array, grid: Grid, legend: Legend, *, rejects: bool = False, run: dict[str, Any] | None = None
) -> xr.DataArray:
    """The lazy map, in the legend's codes, of class indices 0..K-1 (255 is nodata, 254 rejected)."""
    dtype, nodata, rejected = choose_codes(legend, rejects)
    table = np.full(256, nodata, dtype)
    table[: len(legend)] = legend.values
    if rejected is not None:
        table[REJECTED] = rejected
    codes = indices.map_blocks(look_up, table, meta=np.empty((0, 0), dtype))
    return LabelMap(codes, grid, nodata, MapLegend.of(legend, rejected), run).to_array()


def open_map(source: MapSource, *, nodata: float | None = None) -> xr.DataArray:
    """Open any label raster, lazily.

    Parameters
    ----------
    source
        A one-band raster of whole numbers, a Zarr store, a folder or pattern of tiles, or an array.
    nodata
        A value that marks gaps, besides any that the map declares. By default a 0 that other software
        calls Unclassified or Background does; NaN keeps that as a class.

    Returns
    -------
    xarray.DataArray
        Integer codes (y, x) with the CRS, the nodata value and the legend.

    Examples
    --------
    >>> geohmm.open_map("map.tif").dims
    ('y', 'x')
    """
    return LabelMap.of(source, nodata).to_array()


def choose_codes(legend: Legend, rejects: bool) -> tuple[np.dtype, int, int | None]:
    """The smallest dtype that holds the classes, with its nodata code and its code for rejected pixels."""
    for name in _CODE_TYPES:
        limits = np.iinfo(name)
        nodata = limits.max if 0 in legend.values else 0
        taken = {nodata, *legend.values}
        rejected = next(code for code in range(limits.max, limits.min, -1) if code not in taken)
        if limits.min <= min(taken) and max(taken) <= limits.max and nodata not in legend.values:
            return np.dtype(name), nodata, rejected if rejects else None
    raise GeohmmError(f"class code {max(legend.values, key=abs)} is too large for a map; use smaller codes")


def recut(array: da.Array, chunks: Any) -> da.Array:
    """Rechunk by tasks. Left to choose a method, Dask would import distributed, which is slow."""
    return array.rechunk(chunks, method="tasks")


def count_values(block: np.ndarray) -> dict[int, int]:
    """Pixels of each value in a block."""
    # Maps are mostly runs of one value, and counting those is five times as fast as counting pixels.
    starts, lengths = runs_in(block)
    values, indices = index_values(block.ravel()[starts])
    counts = np.bincount(indices, lengths)
    return {int(values[index]): int(counts[index]) for index in np.flatnonzero(counts)}


def index_values(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A short table that holds every value of `codes`, and each code's position in it."""
    if codes.dtype == np.uint8:
        return np.arange(256), codes
    indices, values = pd.factorize(codes.ravel())
    check_value_count(len(values))
    return values, indices.reshape(codes.shape)


def check_value_count(count: int) -> None:
    if count > MAX_VALUES:
        raise GeohmmError(
            f"the raster has over {MAX_VALUES} different values, so it is not a label map; segment it first"
        )


def look_up(indices: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`table[indices]`. For bytes this is three times as fast as NumPy, which widens every index."""
    if table.dtype == indices.dtype == np.uint8:
        return np.frombuffer(bytearray(indices.data).translate(table.data), np.uint8).reshape(indices.shape)
    return table[indices]


def _recorded_run(attrs: dict) -> dict[str, Any] | None:
    """None if there is none, as in a mosaic of several runs, where gdalwarp writes an asterisk."""
    try:
        return msgspec.json.decode(attrs.get("geohmm_run", ""), type=dict)
    except msgspec.DecodeError:
        return None


def _declared_nodata(array: xr.DataArray) -> float | None:
    for declared in (array.attrs.get("_FillValue"), array.attrs.get("nodata"), array.coords.get("nodata")):
        if declared is not None and np.isfinite(float(declared)):
            return float(declared)
    return None


def _in_blocks(data: Any) -> da.Array:
    if not isinstance(data, da.Array):
        return da.from_array(data, chunks=BLOCK, name=False)
    fits = np.prod(data.chunksize) <= 2 * BLOCK**2 and min(map(min, data.chunks)) > 0
    return data if fits else recut(data, BLOCK)


def _integer_codes(data: da.Array, gaps: list[float]) -> tuple[da.Array, int | None]:
    """The codes, with one nodata value in place of all `gaps`."""
    data = data.astype("uint8") if data.dtype.kind == "b" else data
    if data.dtype.kind in "iu":
        limits = np.iinfo(data.dtype)
        codes = [int(gap) for gap in dict.fromkeys(gaps) if gap % 1 == 0 and limits.min <= gap <= limits.max]
        for other in codes[1:]:
            data = da.where(data == other, data.dtype.type(codes[0]), data)
        return data, codes[0] if codes else None
    if data.dtype.kind != "f":
        raise GeohmmError(f"the map holds {data.dtype} values; give a label map of whole numbers")
    fill = int(np.iinfo("int32").min)
    return data.map_blocks(_whole_numbers, gaps, fill, meta=np.empty((0, 0), "int32")), fill


def _whole_numbers(block: np.ndarray, gaps: list[float], fill: int) -> np.ndarray:
    missing = ~np.isfinite(block) | np.isin(block, np.array(gaps, block.dtype))
    present = np.where(missing, 0, block)
    if (wrong := (present != np.rint(present)) | (np.abs(present) >= -fill)).any():
        raise GeohmmError(
            f"the raster holds {present[wrong][0]:g}, which is not a class code; "
            "give a label map of whole numbers, or name its gaps with --nodata"
        )
    return np.where(missing, np.int32(fill), present.astype("int32"))
