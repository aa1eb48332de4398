"""Describe DataArrays, Datasets and NumPy arrays as granules."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from geohmm.errors import GeohmmError, log
from geohmm.io.products.granule import TIMELESS, Band, Granule, numbered_bands
from geohmm.io.products.quality_layers import layer_of
from geohmm.io.raster.array import ArrayRaster, chunks_for, reader_of
from geohmm.io.raster.file import Raster, files_behind, stored_legend
from geohmm.io.raster.gdal import stamp
from geohmm.io.raster.grid import Grid, decode_attributes, spatial_dims
from geohmm.io.scene.names import dates_in, occurrences, spectral_word, terrain_word
from geohmm.io.scene.reader import SceneReader, scene_reader_of

LARGE_CHUNKS = 96 * 2**20  # bytes of all bands at one place, beyond which stored chunks are kept on disk
NODATA_ATTRIBUTES = ("_FillValue", "nodata", "missing_value")
_PLACES = ("lat", "lon", "latitude", "longitude", "xc", "yc")


@dataclass(frozen=True)
class Dimensions:
    """What each 2-D layer of a DataArray is. Lists have one entry a layer, in the order of `dims`."""

    array: xr.DataArray
    siblings: int = 0  # the images in its Dataset, itself included

    @cached_property
    def dims(self) -> tuple[Hashable, ...]:
        """All but y and x, with time first."""
        spatial = spatial_dims(self.array)
        return tuple(
            sorted((dim for dim in self.array.dims if dim not in spatial), key=self._is_time, reverse=True)
        )

    @cached_property
    def band(self) -> Hashable | None:
        """The dimension of the bands. A Dataset's variables are its bands, so there it must look like one."""
        for dim in reversed(self.dims):
            is_marked = str(dim).lower().startswith("band") or self.array[dim].dtype.kind in "OSU"
            is_only_image = self.siblings == 1 and (is_marked or len(self.dims) > 1)
            is_band = not self.siblings or is_only_image or (is_marked and self.array.sizes[dim] > 1)
            if is_band and not self._is_time(dim) and (is_marked or self.array.sizes[dim] > 1):
                return dim
        return None

    @cached_property
    def identities(self) -> list[tuple[str, int]]:
        """The variable and acquisition of each layer, if they come from `open_scene`."""
        if not {"acquisition", "variable"} <= set(self.array.coords) - set(self.dims):
            return []
        return list(
            zip(*(self.each(self.array[name].variable) for name in ("variable", "acquisition")), strict=True)
        )

    @cached_property
    def is_scene(self) -> bool:
        """Whether it is one opened scene, and not several that were concatenated."""
        if not self.identities or len(set(self.identities)) < len(self.identities):
            return False
        images = {
            (step, date) for (_, step), date in zip(self.identities, self._moments[1], strict=True) if step
        }
        steps = {step for step, _ in images}
        return len(steps) == len(images) or (len(steps) == 1 and all(date for _, date in images))

    def each(self, values: xr.Variable) -> list[Any]:
        return values.set_dims({dim: self.array.sizes[dim] for dim in self.dims}).values.ravel().tolist()

    def namings(self) -> list[tuple[str, tuple[str, ...]]]:
        """Return each layer's variable and its aliases."""
        name, coordinate, labels = (
            str(self.array.name or ""),
            self.array.coords.get("band"),
            xr.Variable((), ""),
        )
        is_known = spectral_word(name) or terrain_word(name) or layer_of(name)
        if self.band is not None and not self.identities:
            labels = xr.Variable(self.band, np.array(self._labels(self.band), object))
        elif not self.identities and (is_known or (self.siblings and not name.startswith("__"))):
            labels = xr.Variable((), name)
        elif coordinate is not None and (
            self.identities or (coordinate.size == 1 and coordinate.item() != 1)
        ):
            labels = coordinate.variable.astype(str)
        if not self.identities:
            return [(label, ()) for label in self.each(labels)]
        is_series = any(step > 1 for _, step in self.identities)
        return [  # the bands may have been renamed since the scene was opened
            (
                name if label in ("", str(step)) else label.removesuffix(f"_{step}"),
                (label or (f"{name}_{step}" if is_series and step else name),),
            )
            for label, (name, step) in zip(self.each(labels), self.identities, strict=True)
        ]

    def times(self) -> Iterator[tuple[int | None, str | None]]:
        """Yield each layer's place in the series, from 1, and its date."""
        keys, dates = self._moments
        steps: Sequence[int | None] = [step for _, step in self.identities]
        if not self.identities:
            ranks = {moment: rank for rank, moment in enumerate(sorted(set(keys)), 1)}
            steps = [ranks[key] if len(ranks) > 1 else None for key in keys]
        elif not self.is_scene:
            counts = occurrences([name for name, _ in self.identities])
            steps = [step and count for step, count in zip(steps, counts, strict=True)]
        return zip(steps, dates, strict=True)

    @cached_property
    def _moments(self) -> tuple[list[Any], list[str | None]]:
        """A key that sorts the layers by time, and their dates."""
        series = {dim: self.array.sizes[dim] for dim in self.dims if dim != self.band}
        places = self.each(xr.Variable(series, np.arange(prod(series.values())).reshape([*series.values()])))
        names = sorted(self.array.coords, key=lambda name: name not in series)
        clocks = (self.array[name].variable for name in names if self._is_time(name))
        clock = next((clock for clock in clocks if set(clock.dims) <= set(self.dims)), xr.Variable((), 0))
        times = self.each(clock if clock.dtype.kind in "iuf" else clock.astype(str))
        texts = list(dict.fromkeys(map(str, times)))
        found = dict(zip(texts, dates_in(texts), strict=True))
        dates = [found[str(time)].date for time in times]
        is_ordered = clock.dtype.kind in "Miuf" or all(dates)
        return [
            (day or "~", is_ordered and time, place)
            for day, time, place in zip(dates, times, places, strict=True)
        ], dates

    def _is_time(self, name: Hashable) -> bool:
        return str(name).lower() in ("time", "date", "t") or self.array[name].dtype.kind == "M"

    def _labels(self, dim: Hashable) -> list[str]:
        count, described = self.array.sizes[dim], self.array.attrs.get("long_name", ())
        labels: list[Any] = self.array[dim].values.tolist()
        # rioxarray keeps band descriptions here. A few bands that count from 1 may have been renumbered.
        numbers = list(range(1, len(described) + 1)) if isinstance(described, tuple | list) else []
        if set(labels) <= set(numbers) and (labels != numbers[:count] or count == len(numbers)):
            return [described[int(number) - 1] or "" for number in labels]
        if labels[0] == 0 or labels == list(range(1, count + 1)):
            return [""] * count
        return [label.decode() if isinstance(label, bytes) else str(label) for label in labels]


def as_data_array(source: Any, dims: tuple[str, ...] | None = None) -> xr.DataArray:
    """Wrap an array as a DataArray. A masked array gets NaN at its gaps."""
    if isinstance(source, np.ma.MaskedArray):
        values = np.ma.filled(source.astype(np.promote_types(source.dtype, np.float32)), np.nan)
        return xr.DataArray(values, dims=dims, attrs={"nodata": np.nan})
    return source if isinstance(source, xr.DataArray) else xr.DataArray(source, dims=dims)


def declared_nodata(array: xr.DataArray) -> float | None:
    """Return the nodata value in the attributes, or NaN if xarray has already put NaN in its place."""
    if values := _nodata_values(array):
        return values[0]
    return np.nan if array.dtype.kind == "f" and "_FillValue" in array.encoding else None


def granules_of_array(source: Any, name: str, *, is_file: bool = False) -> list[Granule]:
    """Return a granule for each date.

    If `name` is the Dataset's file, it is read by window and not by Dask.
    """
    path = name if is_file else None
    files, siblings = tuple(files_behind(path or source)), 0
    if isinstance(source, xr.Dataset):
        arrays = images_in(source)
        if not (siblings := len(arrays)):
            raise GeohmmError(
                f"{name} has no variable with y and x dimensions; give a Dataset that holds images"
            )
    else:
        arrays = [_labelled(source)]
    grid = Grid.of(max(arrays, key=lambda array: "grid_mapping" in array.encoding | array.attrs))
    members = defaultdict(list)
    for array in map(decode_attributes, arrays):
        dimensions = Dimensions(array, siblings)
        for band, when in zip(
            _bands(dimensions, _variable(dimensions, grid, path, files)), dimensions.times(), strict=True
        ):
            members[when].append(band)
    is_series, reopened = any(step for step, _ in members), Dimensions(arrays[0]).is_scene
    untouched = bool(arrays[0].chunks and scene_reader_of(arrays[0].data))
    granules = []
    for (step, date), bands in sorted(members.items(), key=lambda item: item[0][0] or np.inf):
        if is_series and not step:
            step, date = TIMELESS, None
        granules.append(
            Granule(
                name,
                numbered_bands(bands),
                date=date,
                files=files,
                step=step,
                reopened=reopened,
                untouched=untouched,
            )
        )
    return granules


def images_in(dataset: xr.Dataset) -> list[xr.DataArray]:
    """Return the variables on the grid of the largest, with what the Dataset declares for all of them."""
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
    if mappings:
        shared["grid_mapping"] = mappings[0]
    return [
        array.assign_attrs({k: v for k, v in shared.items() if k not in array.attrs | array.encoding})
        for array in arrays
        if spatial <= set(array.dims)
    ]


def _labelled(array: Any) -> xr.DataArray:
    """Name the dimensions of a plain array: (y, x), (band, y, x), (y, x, band) or (time, band, y, x)."""
    if isinstance(array, xr.DataArray):
        return array
    if array.ndim not in (2, 3, 4):
        raise GeohmmError(
            f"the array has shape {array.shape}; an image is (y, x), (band, y, x) or (time, band, y, x)"
        )
    if array.ndim == 3 and array.shape[2] <= 16 < min(array.shape[:2]):
        log.info("Taking the last axis of the %s array as its bands.", array.shape)
        return as_data_array(array, ("y", "x", "band"))
    return as_data_array(array, ("time", "band", "y", "x")[-array.ndim :])


def _variable(dimensions: Dimensions, grid: Grid, path: str | None, files: tuple[str, ...]) -> ArrayRaster:
    """Choose how an array is read: from its file, by the reader that made it, or as Dask's chunks."""
    array, name = dimensions.array, path or "the array"
    if array.dtype.kind not in "biuf":
        raise GeohmmError(f"{name} holds {array.dtype} values; convert them to real numbers first")
    kind = array.dtype.str[1:]
    if array.attrs.get("_Unsigned") == "true":
        kind = kind.replace("i", "u")
    dtype, count = np.dtype({"b1": "u1", "f2": "f4"}.get(kind, kind)), array.size // grid.extent.size
    (y, x), data, stored = spatial_dims(array), array.variable, array.encoding.get("preferred_chunks", {})
    block = stored.get(y, 1), stored.get(x, grid.shape[1])
    raster = partial(
        ArrayRaster, name=name, data=data, dims=(*dimensions.dims, y, x), grid=grid,
        dtypes=(str(dtype),) * count, nodata=(None,) * count, legend=stored_legend(array.attrs),
    )  # fmt: skip
    if path:
        raster = partial(raster, variable=str(array.name))
        raster = partial(raster, token=(path, stamp(path), array.name), files=files, is_slow=bool(files))
        if files and prod(map(min, block, grid.shape)) * dtype.itemsize * count > LARGE_CHUNKS:
            return raster(large_chunks=block)
        return raster(block_shape=block)
    if not data.chunks:
        data = data.chunk(dict(zip((y, x), chunks_for((count, *grid.shape), dtype)[1:], strict=True)))
    token = data.data.name, data.dims, dtype
    if array.dims[-2:] == (y, x) and isinstance(reader := reader_of(data.data), SceneReader):
        return raster(token=token, reader=reader, block_shape=reader.block.shape, is_slow=reader.slow)
    legend = stored_legend(array.attrs)
    for file in files[:1]:  # arithmetic may have dropped the attributes
        with suppress(GeohmmError):
            legend = legend or Raster.open(file).legend
    return raster(
        token=token, legend=legend, data=data, block_shape=block, is_chunked=True, is_lazy=bool(array.chunks)
    )


def _bands(dimensions: Dimensions, variable: ArrayRaster) -> list[Band]:
    array, attrs = dimensions.array, dimensions.array.attrs

    def numbers(coordinate: str, otherwise: Any) -> list[float]:
        if coordinate in array.coords and set(array[coordinate].dims) <= set(dimensions.dims):
            return dimensions.each(array[coordinate].variable.astype(float))
        values, count = np.array(otherwise, float).ravel(), variable.count
        if len(values) not in (1, count) and len(set(values)) > 1:
            raise GeohmmError(
                f"{variable.name} has {count} bands but {len(values)} {coordinate}s; "
                "correct or drop that attribute"
            )
        return np.resize(values, count).tolist()

    scale = numbers("scale", attrs.get("scales", attrs.get("scale_factor", 1.0)))
    offset = numbers("offset", attrs.get("offsets", attrs.get("add_offset", 0.0)))
    # An attribute can name another gap than the coordinate, as after rioxarray's `reproject`.
    nodata, fills = numbers("nodata", np.nan), _nodata_values(array)
    is_unsigned = variable.dtypes[0].startswith("u") and array.dtype.kind == "i"
    if is_unsigned:
        fills = [fill % 256**array.dtype.itemsize for fill in fills]
    valid = _valid_range(array, is_unsigned)
    is_stated = dimensions.identities and "sensor" in array.coords
    sensors = dimensions.each(array["sensor"].variable if is_stated else xr.Variable((), ""))
    return [
        Band(
            name,
            variable,
            at + 1,
            scale[at],
            offset[at],
            (nodata[at], *fills),
            valid=valid,
            aliases=aliases,
            sensor=sensors[at],
        )
        for at, (name, aliases) in enumerate(dimensions.namings())
    ]


def _nodata_values(array: xr.DataArray) -> list[float]:
    given = (array.attrs.get(name) for name in NODATA_ATTRIBUTES)
    return [float(value) for values in given if values is not None for value in np.ravel(values)]


def _valid_range(array: xr.DataArray, is_unsigned: bool) -> tuple[float, float] | None:
    """Return CF's valid_range, valid_min and valid_max, in the units of the array's values."""
    attrs, encoding = array.attrs, array.encoding
    given = attrs.get("valid_range", (attrs.get("valid_min"), attrs.get("valid_max")))
    given = given.replace(",", " ").split() if isinstance(given, str) else list(np.ravel(given))
    if len(given) != 2 or given == [None, None] or (array.dtype.kind == "f" and "dtype" not in encoding):
        return None  # arithmetic keeps the attributes, but not the encoding
    limits = np.where([limit is None for limit in given], (-np.inf, np.inf), np.array(given, float))
    if is_unsigned and limits[0] > limits[1]:
        limits %= 256**array.dtype.itemsize
    packing = {"scale_factor": 1, "add_offset": 0}
    scale, offset = (float((packing | encoding | attrs)[name]) for name in packing)
    # The limits of packed values are physical if they are floats.
    is_physical = any(isinstance(limit, float | np.floating) for limit in given)
    if packing.keys() & encoding:  # xarray has unpacked the values
        limits = (limits if is_physical else limits * scale + offset) + np.array([-0.5, 0.5]) * scale
    elif is_physical and array.dtype.kind != "f":
        limits = np.rint((limits - offset) / scale)
    return (float(limits.min()), float(limits.max()))
