"""Label maps as DataArrays: made from class indices, or opened from a raster, a store, tiles or an array."""

import glob
import json
import operator
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import dask.array as da
import msgspec
import numpy as np
import pandas as pd
import xarray as xr
from dask.utils import key_split

from geohmm.compute.runner import visit_chunks
from geohmm.compute.scopes import setting
from geohmm.errors import GeohmmError, log, public
from geohmm.files import RASTERS, PathLike, ending_of, is_path
from geohmm.io.maps.styles import TAGS, geohmm_tags, read_style
from geohmm.io.raster.align import Alignment
from geohmm.io.raster.array import CHUNK, open_dataset
from geohmm.io.raster.file import Raster, is_zarr
from geohmm.io.raster.gdal import keeps_handles
from geohmm.io.raster.grid import Grid, spatial_dims
from geohmm.io.raster.nodata import storables
from geohmm.io.scene.arrays import as_data_array
from geohmm.io.scene.open import open_stored
from geohmm.io.scene.region import file_and_band
from geohmm.kernels.runs import runs_in
from geohmm.legend import REJECTED, Legend, MapLegend

MapSource = PathLike | xr.DataArray | np.ndarray

MAX_VALUES = 4096  # a raster with more distinct values than this is an image, not a map
ORIGIN = "geohmm_origin"  # the attribute with a map's Dask name and nodata value, as it was opened

_CODE_TYPES = ("uint8", "uint16", "int16", "int32", "uint32", "int64")
_FLOAT_NODATA = -(2**31)  # the code for the gaps in a map of floats
# Dask's operations that select or move values and change none.
_SELECTING = ("where", "astype", "getitem", "setitem", "transpose", "rechunk", "concatenate", "stack")


class SeveralBands(GeohmmError):
    """The raster is no map, though it may hold probabilities."""


@dataclass(frozen=True)
class LabelMap:
    """A map as the analyses see it: integer codes (y, x) in chunks of bounded size."""

    codes: da.Array
    grid: Grid
    nodata: int | None
    key: MapLegend
    run: dict[str, Any] | None = None
    files: Sequence[str] = ()  # the local ones that it is read from
    declares_gaps: bool = True  # a map of floats has a `nodata` code even if it does not

    @classmethod
    def of(cls, source: MapSource, nodata: float | None = None) -> "LabelMap":
        """Open a map. `nodata` adds a value that marks gaps, and NaN says that no background does."""
        array = _read_map(source)
        attrs = array.attrs
        key, run = MapLegend.from_attrs(attrs), None
        declared = attrs.get("_FillValue"), attrs.get("nodata"), array.coords.get("nodata")
        gaps = [*storables(declared, "float64")[:1], *storables([nodata], "float64")]
        if nodata is None or np.isfinite(nodata):
            gaps += key.background
        codes, fill = _integer_codes(array.data, gaps)
        with suppress(msgspec.DecodeError):  # in a mosaic of several runs, gdalwarp writes an asterisk
            run = msgspec.json.decode(attrs.get("geohmm_run", ""), type=dict)
        files = np.ravel(attrs.get("source_files", ())).tolist()
        return cls(codes, Grid.of(array), fill, key.without(gaps), run, files, bool(gaps))

    @property
    def unclassified(self) -> tuple[int, ...]:
        """The values that are no class: nodata and rejected."""
        return tuple(code for code in (self.nodata, self.key.rejected) if code is not None)

    def check_placed(self) -> None:
        """Refuse a map whose features would come out in pixels although it has a place on the Earth."""
        if self.grid.is_unwarped:
            raise GeohmmError("the map has only control points or RPCs; warp it first, with gdalwarp -r near")

    def to_array(self) -> xr.DataArray:
        """Return the lazy map, with the marks by which `without_stale_attrs` later knows its codes."""
        dtype = self.codes.dtype
        attrs = self.key.attrs(dtype)
        if self.nodata is not None:
            attrs["_FillValue"] = dtype.type(self.nodata)
        if self.run is not None:
            attrs["geohmm_run"] = public(json.dumps(self.run))
        if self.files:
            attrs["source_files"] = list(self.files)
        attrs[ORIGIN] = f"{self.codes.name} {self.nodata}"
        array = self.grid.wrap(self.codes).rename("labels").assign_attrs(attrs)
        array.encoding["dtype"] = dtype  # as for any array that xarray opens; computations drop it
        return array

    def count(self) -> Counter[int]:
        """Count the pixels of each value but nodata."""
        counts: Counter[int] = Counter()
        calls = [()] * self.codes.npartitions
        visit_chunks(self.codes, count_values, calls, lambda _, found: counts.update(found), "Counting")
        check_value_count(len(counts))
        del counts[self.nodata]
        return counts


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


def label_array(
    indices: da.Array,
    grid: Grid,
    legend: Legend,
    *,
    rejects: bool = False,
    run: dict[str, Any] | None = None,
    others: dict[int, str] | None = None,
) -> xr.DataArray:
    """Return the lazy map, in the legend's codes, of class indices 0..K-1 (255 is nodata, 254 rejected)."""
    dtype, nodata, rejected = choose_codes(legend, rejects)
    table = np.full(256, nodata, dtype)
    table[: len(legend)] = legend.values
    if rejected is not None:
        table[REJECTED] = rejected
    codes = indices.map_blocks(look_up, table, meta=np.empty((0, 0), dtype))
    return LabelMap(codes, grid, nodata, MapLegend.of(legend, rejected, others), run).to_array()


def choose_codes(legend: Legend, rejects: bool) -> tuple[np.dtype, int, int | None]:
    """Return the smallest type that holds the classes, with its codes for nodata and for rejected pixels."""
    for name in _CODE_TYPES:
        limits = np.iinfo(name)
        nodata = limits.max if 0 in legend.values else 0
        taken = {nodata, *legend.values}
        rejected = next(code for code in count(limits.max, -1) if code not in taken)
        if limits.min <= min(taken) and max(taken) <= limits.max and nodata not in legend.values:
            return limits.dtype, nodata, rejected if rejects else None
    raise GeohmmError(f"class code {max(legend.values, key=abs)} is too large for a map; use smaller codes")


def recut(array: da.Array, chunks: Any) -> da.Array:
    """Rechunk by tasks. Left to choose a method, Dask would import distributed, which is slow."""
    return array.rechunk(chunks, method="tasks")


def count_values(chunk: np.ndarray) -> dict[int, int]:
    """Count the pixels of each value in a chunk."""
    # Maps are mostly runs of one value, and counting those is five times as fast as counting pixels.
    starts, lengths = runs_in(chunk)
    values, indices = index_values(chunk.ravel()[starts])
    counts = np.bincount(indices, lengths)
    return {int(values[index]): int(counts[index]) for index in np.flatnonzero(counts)}


def index_values(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a short table that holds every value of `codes`, and each code's position in it."""
    if codes.dtype == np.uint8:
        return np.arange(256), codes
    indices, values = pd.factorize(codes.ravel())
    check_value_count(len(values))
    return values, indices.reshape(codes.shape)


def check_value_count(count: int) -> None:
    """Refuse a raster with so many different values that it must be an image."""
    if count > MAX_VALUES:
        raise GeohmmError(
            f"the raster has over {MAX_VALUES} different values, so it is not a label map; segment it first"
        )


def look_up(indices: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return `table[indices]`. For bytes this is three times as fast as NumPy, which widens every index."""
    if table.dtype == indices.dtype == np.uint8:
        return np.frombuffer(bytearray(indices.data).translate(table.data), np.uint8).reshape(indices.shape)
    return table[indices]


def _read_map(source: MapSource) -> xr.DataArray:
    """Open a map as it is stored, (y, x), with its legend among its attributes."""
    if isinstance(source, xr.DataArray | np.ndarray):
        return _single_band(without_stale_attrs(as_data_array(source)), "the array")
    if not is_path(source):
        raise GeohmmError(
            f"a {type(source).__name__} is not a map; give a path, or labels such as result.labels"
        )
    path, band = file_and_band(os.fspath(source))
    if (of_tiles := re.fullmatch(r"(..+):([^:/\\]+)", path)) and _tiles_in(of_tiles[1]):
        path, band = of_tiles.groups()
    if is_zarr(path):
        array = _single_band(_stored_raster(path, band), path).chunk(CHUNK)
        return array.assign_attrs(geohmm_tags(array.attrs), source_files=[os.path.abspath(path)])  # noqa: PTH100
    with setting(keeps_handles, False):
        tiles = _tiles_in(path) or [path]
        if mosaic := len(tiles) > 1:
            _check_side_by_side(tiles)
        # A border of one class is no collar, and another band is no cloud mask.
        scene = open_stored(tiles, bands=band, nodata=np.nan, mask=False if band else None, mosaic=mosaic)
        array = _single_band(scene, path)
        if not mosaic:
            return array.assign_attrs(read_style(tiles[0], band))
        key = MapLegend()
        for tile in tiles:
            key = key.joined(MapLegend.from_attrs(read_style(tile, band)), tile)
        return array.assign_attrs(key.attrs())


def _stored_raster(path: str, band: str | None) -> xr.DataArray:
    """Open a Zarr store's raster of this name, or else its only one, or this band of that."""
    rasters = {name: array for name, array in open_dataset(path).data_vars.items() if array.ndim >= 2}
    if band in rasters:
        return rasters[band]
    if not rasters:
        raise GeohmmError(f"{path} holds no raster that xarray reads; convert it with gdal_translate")
    first, *others = rasters.values()
    if others:
        raise GeohmmError(f"{path} holds {len(rasters)} rasters; choose one as {path}:{first.name}")
    return open_stored(first, bands=band, nodata=np.nan, mask=False) if band else first


def _single_band(array: xr.DataArray, name: str) -> xr.DataArray:
    """Return an array as (y, x), unless it has several bands."""
    dims = spatial_dims(array)
    others = set(array.dims).difference(dims)
    if any(array.sizes[dim] != 1 for dim in others):
        raise SeveralBands(f"{name} has several bands; choose the classes, as in FILE:1 or array[0]")
    return array.squeeze(others).transpose(*dims)


def _tiles_in(path: str) -> list[str]:
    """List the rasters in a folder, or those that a pattern matches."""
    if os.path.isfile(path) or "://" in path:  # noqa: PTH113
        return []
    names = glob.glob(f"{glob.escape(path)}/*" if os.path.isdir(path) else path)  # noqa: PTH112, PTH207
    return sorted(name for name in names if ending_of(name) in (*RASTERS, ".gtif", ".img"))


def _check_side_by_side(tiles: list[str]) -> None:
    """Refuse maps of other years, or with other pixels, which would be joined without a sign."""
    import shapely

    first, outlines = Raster.open(tiles[0]).grid, []
    for tile in tiles:
        grid = Raster.open(tile).grid
        alike = grid.crs == first.crs and grid.has_transform == first.has_transform
        if not (alike and Alignment.between(first, grid, tile).shift):
            raise GeohmmError(
                f"{tiles[0]} and {tile} are not tiles of one grid; give one map, "
                "or join them with gdalwarp -r near"
            )
        outlines.append(shapely.box(*grid.bounds))
    for one, other in shapely.STRtree(outlines).query(outlines).T:
        if one != other and (outlines[one] & outlines[other]).area > outlines[one].area / 2:
            raise GeohmmError(
                f"{tiles[one]} and {tiles[other]} cover the same ground, so they are not tiles; "
                "give one map, or a pattern such as 'crops-*.tif'"
            )


def _integer_codes(data: Any, gaps: list[float]) -> tuple[da.Array, int | None]:
    """Return a map's codes in chunks of bounded size, and the one nodata value that replaces all `gaps`."""
    if not isinstance(data, da.Array):
        data = da.from_array(data, chunks=CHUNK, name=False)
    elif np.prod(data.chunksize) > 2 * CHUNK**2 or 0 in chain(*data.chunks):
        data = recut(data, CHUNK)
    if data.dtype.kind == "f":
        return data.map_blocks(_whole_numbers, gaps, meta=np.empty((0, 0), "int32")), _FLOAT_NODATA
    if data.dtype == bool:
        data = data.astype("uint8")
    if data.dtype.kind not in "iu":
        raise GeohmmError(f"the map holds {data.dtype} values; give a label map of whole numbers")
    codes = list(map(int, storables(gaps, data.dtype)))
    for other in codes[1:]:
        data = da.where(data == other, data.dtype.type(codes[0]), data)
    return data, next(iter(codes), None)


def _whole_numbers(chunk: np.ndarray, gaps: list[float]) -> np.ndarray:
    """Turn floats into codes, and refuse any that is neither a gap nor a whole number."""
    missing = ~np.isfinite(chunk) | np.isin(chunk, np.array(gaps, chunk.dtype))
    present = np.where(missing, 0, chunk)
    if len(wrong := present[(present != np.rint(present)) | (abs(present) >= -_FLOAT_NODATA)]):
        raise GeohmmError(
            f"the raster holds {wrong[0]:g}, which is not a class code; "
            "give a label map of whole numbers, or name its gaps with --nodata"
        )
    return np.where(missing, _FLOAT_NODATA, present.astype("int32"))


def without_stale_attrs(array: xr.DataArray) -> xr.DataArray:
    """Return `array` without its legend and nodata value, if its values are no longer a map's codes.

    xarray keeps attributes through every operation, so `labels == 3` would call its 1 by the name of class 1.
    """
    array = array.assign_attrs(geohmm_tags(array.attrs))
    attrs = array.attrs
    origin, _, nodata = attrs.get(ORIGIN, "").partition(" ")
    if "geohmm_legend" in attrs and not _keeps_codes(array, origin):
        log.info(
            "The array was computed from a map, so that map's class names and nodata value do not apply."
        )
        stale = [*TAGS, ORIGIN, "flag_values", "flag_meanings"]
        if not origin or str(attrs.get("_FillValue")) == nodata:  # or else it was set anew
            stale.append("_fillvalue")
        array.attrs = {name: value for name, value in attrs.items() if str(name).lower() not in stale}
    return array


def _keeps_codes(array: xr.DataArray, origin: str) -> bool:
    """Tell whether an array holds the codes of the Dask array `origin`: by its graph, or else its values."""
    data, is_untouched = array.data, "dtype" in array.encoding
    if data.dtype == bool:
        return False
    if isinstance(data, da.Array) and origin in (sources := data.dask.dependencies):
        reached = [data.name]  # the layers whose values can reach the array unchanged
        for layer in reached:
            if key_split(layer).startswith(_SELECTING):
                reached += sources[layer].difference(reached)
        # `labels.copy(data=...)` vouches for its data, but `labels += 1` keeps the encoding too.
        return origin in reached or (is_untouched and not hasattr(operator, key_split(data.name)))
    if is_untouched:
        return True
    key, found = MapLegend.from_attrs(array.attrs), pd.Series(pd.unique(array.values.ravel()))
    values = set(found.dropna()) - {array.attrs.get("_FillValue"), key.rejected}
    classes = set(key.classes or key.names)
    if classes and values - classes:
        return False
    if values == classes or found.hasnans:  # NaN comes from `where`
        return True
    if values <= {0, 1}:
        return False
    raise GeohmmError(
        "the array was computed from a map, whose class names and nodata value may no longer hold; "
        "pass labels.copy(data=array) if they do, or else array.drop_attrs(deep=False)"
    )
