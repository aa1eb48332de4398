"""Describe DataArrays, Datasets and NumPy arrays as granules."""

import logging
from collections import defaultdict
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize

from geohmm.errors import GeohmmError
from geohmm.io.products.granule import TIMELESS, Band, Granule, numbered_bands
from geohmm.io.raster.array import ArrayRaster
from geohmm.io.raster.gdal import stamp
from geohmm.io.raster.grid import Grid, decode_attributes, spatial_dims
from geohmm.io.raster.lazy import chunks_for, reader_of
from geohmm.io.raster.source_files import files_behind
from geohmm.io.scene.arithmetic import without_stale_storage
from geohmm.io.scene.dimensions import Dimensions
from geohmm.io.scene.graph import scene_reader_of
from geohmm.io.scene.reader import SceneReader

log = logging.getLogger("geohmm")

NODATA_ATTRIBUTES = ("_FillValue", "nodata", "missing_value")
_PLACES = ("lat", "lon", "latitude", "longitude", "xc", "yc")


def is_array(source: object) -> bool:
    return isinstance(source, xr.DataArray | xr.Dataset | np.ndarray | da.Array)


def as_data_array(source: Any, dims: tuple[str, ...] | None = None) -> xr.DataArray:
    """A masked array gets NaN at its gaps."""
    if isinstance(source, np.ma.MaskedArray):
        values = np.ma.filled(source.astype(np.promote_types(source.dtype, np.float32)), np.nan)
        return xr.DataArray(values, dims=dims, attrs={"nodata": np.nan})
    return source if isinstance(source, xr.DataArray) else xr.DataArray(source, dims=dims)


def declared_nodata(array: xr.DataArray) -> float | None:
    """The nodata value in the attributes; NaN if xarray has already put NaN in its place."""
    if values := _nodata_values(array):
        return values[0]
    return np.nan if array.dtype.kind == "f" and "_FillValue" in array.encoding else None


def granules_of_array(source: Any, name: str, *, is_file: bool = False) -> list[Granule]:
    """A granule for each date. If `name` is the Dataset's file, it is read by window and not by Dask."""
    path = name if is_file else None
    files = tuple(files_behind(path or source))
    if isinstance(source, xr.Dataset):
        arrays = images_in(source)
        if not arrays:
            raise GeohmmError(f"{name} has no variable with y and x dimensions to use as a band")
    else:
        arrays = [without_stale_storage(source if isinstance(source, xr.DataArray) else _labelled(source))]
    grid = Grid.of(max(arrays, key=lambda array: "grid_mapping" in array.encoding | array.attrs))
    members = defaultdict(list)
    for array in map(decode_attributes, arrays):
        dimensions = Dimensions(array, len(arrays) * isinstance(source, xr.Dataset))
        bands = _bands(dimensions, _variable(dimensions, grid, path, files))
        for band, when in zip(bands, dimensions.times(), strict=True):
            members[when].append(band)
    is_series = any(step for step, _ in members)
    reopened = Dimensions(arrays[0]).is_scene
    untouched = not path and bool(arrays[0].chunks and scene_reader_of(arrays[0].data))
    granules = []
    for (step, date), bands in sorted(members.items(), key=lambda item: item[0][0] or np.inf):
        granule = Granule(
            name,
            numbered_bands(bands),
            date=date,
            files=files,
            step=step,
            reopened=reopened,
            untouched=untouched,
        )
        granules.append(replace(granule, date=None, step=TIMELESS) if is_series and not step else granule)
    return granules


def images_in(dataset: xr.Dataset) -> list[xr.DataArray]:
    """The variables on the grid of the largest, with what the Dataset declares for all of them."""
    mappings = [
        name for name, one in dataset.data_vars.items() if {"crs_wkt", "spatial_ref"} & set(one.attrs)
    ]
    dataset = dataset.set_coords(mappings)
    arrays = [
        array
        for name, array in dataset.data_vars.items()
        if array.ndim > 1 and array.dtype.kind in "biufc" and str(name).lower() not in _PLACES
    ]
    if not arrays:
        return []
    spatial = set(spatial_dims(max(arrays, key=lambda array: array.size)))
    kept = (*NODATA_ATTRIBUTES, "crs", "_CRS", "transform")
    shared = {name: value for name, value in dataset.attrs.items() if name in kept or ":" in name}
    shared |= {"grid_mapping": mappings[0]} if mappings else {}
    return [
        array.assign_attrs(
            {k: v for k, v in shared.items() if k not in array.attrs and k not in array.encoding}
        )
        for array in arrays
        if spatial <= set(array.dims)
    ]


def _labelled(array: Any) -> xr.DataArray:
    """A plain array of (y, x), (band, y, x), (y, x, band) or (time, band, y, x)."""
    if array.ndim not in (2, 3, 4):
        raise GeohmmError(
            f"the array has shape {array.shape}; an image is (y, x), (band, y, x) or (time, band, y, x)"
        )
    if array.ndim == 3 and array.shape[2] <= 16 < min(array.shape[:2]):
        log.info("Taking the last axis of the %s array as its bands.", array.shape)
        return as_data_array(array, ("y", "x", "band"))
    return as_data_array(array, ("time", "band", "y", "x")[-array.ndim :])


def _variable(dimensions: Dimensions, grid: Grid, path: str | None, files: tuple[str, ...]) -> ArrayRaster:
    array = dimensions.array
    if array.dtype.kind not in "biuf":
        raise GeohmmError(f"{path or 'the array'} holds {array.dtype} values; an image needs real numbers")
    spatial, data = spatial_dims(array), array.variable
    count = array.size // (grid.shape[0] * grid.shape[1])
    kind = array.dtype.str[1:].replace("i", "u" if array.attrs.get("_Unsigned") == "true" else "i")
    dtype = np.dtype({"b1": "u1", "f2": "f4"}.get(kind, kind))
    reader = reader_of(data.data) if data.chunks and array.dims[-2:] == spatial else None
    reader = reader if isinstance(reader, SceneReader) else None
    stored = array.encoding.get("preferred_chunks", {})
    block = (
        reader.block.shape if reader else (stored.get(spatial[0], 1), stored.get(spatial[1], grid.shape[1]))
    )
    if not path and data.chunks is None:
        data = data.chunk(dict(zip(spatial, chunks_for((count, *grid.shape), dtype)[1:], strict=True)))
    token = tokenize((path, stamp(path), array.name) if path else (data.data.name, data.dims, str(dtype)))
    return ArrayRaster(
        token, path or "the array", data, (*dimensions.dims, *spatial), grid, (str(dtype),) * count,
        block, files if path else (), reader, is_lazy=array.chunks is not None and reader is None,
    )  # fmt: skip


def _bands(dimensions: Dimensions, variable: ArrayRaster) -> list[Band]:
    array, attrs = dimensions.array, dimensions.array.attrs

    def numbers(coordinate: str, otherwise: Any) -> list[float]:
        if coordinate in array.coords and set(array[coordinate].dims) <= set(dimensions.dims):
            return dimensions.each(array[coordinate].variable.astype(float))
        values, count = np.array(otherwise, float).ravel(), len(variable.dtypes)
        if len(values) not in (1, count) and len(set(values)) > 1:
            raise GeohmmError(
                f"{variable.name} has {count} bands but {len(values)} {coordinate}s; correct them"
            )
        return np.resize(values, count).tolist()

    scale = numbers("scale", attrs.get("scales", attrs.get("scale_factor", 1.0)))
    offset = numbers("offset", attrs.get("offsets", attrs.get("add_offset", 0.0)))
    # An attribute can name another gap than the coordinate, as after rioxarray's `reproject`.
    nodata, fills = numbers("nodata", np.nan), _nodata_values(array)
    if variable.dtypes[0].startswith("u") and array.dtype.kind == "i":
        fills = [fill % 256**array.dtype.itemsize for fill in fills]
    valid = _valid_range(array, variable.dtypes[0])
    return [
        Band(naming, variable, at + 1, scale[at], offset[at], (nodata[at], *fills), valid=valid)
        for at, naming in enumerate(dimensions.namings())
    ]


def _nodata_values(array: xr.DataArray) -> list[float]:
    given = (array.attrs.get(name) for name in NODATA_ATTRIBUTES)
    return [float(value) for values in given if values is not None for value in np.ravel(values)]


def _valid_range(array: xr.DataArray, dtype: str) -> tuple[float, float] | None:
    """CF's valid_range, valid_min and valid_max, in the units of the array's values."""
    attrs, encoding = array.attrs, array.encoding
    given = attrs.get("valid_range", (attrs.get("valid_min"), attrs.get("valid_max")))
    given = given.replace(",", " ").split() if isinstance(given, str) else list(np.ravel(given))
    if len(given) != 2 or given == [None, None] or (array.dtype.kind == "f" and "dtype" not in encoding):
        return None  # arithmetic keeps the attributes, but not the encoding
    limits = np.array([(-np.inf, np.inf)[at] if given[at] is None else given[at] for at in (0, 1)], float)
    if dtype.startswith("u") and array.dtype.kind == "i" and limits[0] > limits[1]:
        limits %= 256**array.dtype.itemsize
    scale, offset = (
        float((encoding | attrs).get(name, usual)) for name, usual in (("scale_factor", 1), ("add_offset", 0))
    )
    is_unpacked = bool({"scale_factor", "add_offset"} & set(encoding))
    # The limits of packed values are physical if they are floats.
    is_physical = any(isinstance(limit, float | np.floating) for limit in given)
    if is_unpacked:
        limits = (limits if is_physical else limits * scale + offset) + np.array([-0.5, 0.5]) * scale
    elif is_physical and array.dtype.kind != "f":
        limits = np.rint((limits - offset) / scale)
    return (float(limits.min()), float(limits.max()))
