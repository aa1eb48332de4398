"""Read xarray variables like raster files, and show readers as Dask arrays."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.base import normalize_token

from geohmm.errors import unreadable
from geohmm.io.raster.fetch import natural_order
from geohmm.io.raster.file import BandSource, is_zarr, stack_into
from geohmm.io.reader import Reader
from geohmm.window import Window


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrayRaster(BandSource):
    """An xarray variable, with every layer of its other dimensions as a band.

    `data` is read from a file when indexed, or is a Dask array.
    """

    token: Any  # identifies the values
    data: xr.Variable = field(repr=False)
    dims: tuple[Any, ...]  # in the order of the bands, then y and x
    variable: str = ""  # its name in a file
    large_chunks: tuple[int, int] | None = None  # the shape of stored chunks that would crowd memory
    reader: Any = field(default=None, repr=False)  # a faster way to the same values

    def __dask_tokenize__(self) -> object:
        return normalize_token(self.token)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the Dask graph behind where tasks are handed their chunks or have a reader."""
        return self.__dict__ | ({"data": None} if self.is_chunked or self.reader else {})

    def read(self, indexes: Sequence[int], window: Window, out: np.ndarray | None = None) -> np.ndarray:
        if not self.large_chunks:
            return stack_into(out, self.decode(indexes, window))
        layers: dict[int, np.ndarray] = {}
        for bands in self._bands_by_chunk:
            if not set(bands).isdisjoint(indexes):
                layers |= zip(
                    bands, self.read_cached(self.token, bands, window, self.large_chunks), strict=True
                )
        return stack_into(out, [layers[index] for index in indexes])

    def decode(self, indexes: Sequence[int], window: Window) -> np.ndarray:
        if self.reader:
            return self.reader.take([index - 1 for index in indexes]).read(window)
        if self.data.chunks:
            return self.select(indexes, window).compute(scheduler="synchronous")
        try:
            return self.select(indexes, window)
        except (OSError, RuntimeError, ValueError) as error:
            raise unreadable(self.name, error, "fetch it again") from None

    def select(self, indexes: Sequence[int], window: Window) -> Any:
        """Index the least part that holds these bands, and return them (band, y, x). Dask stays lazy."""
        sizes = [1, *(self.data.sizes[dim] for dim in self.dims[:-2])]
        places = np.unravel_index(np.subtract(indexes, 1), sizes)
        kept, within = zip(*(np.unique(place, return_inverse=True) for place in places), strict=True)
        spans = [slice(at[0], at[-1] + 1) if at[-1] - at[0] < len(at) else at for at in kept[1:]]
        part = self.data.isel(dict(zip(self.dims, (*spans, *window.slices), strict=True)))
        if part.chunks:
            values = part.transpose(*self.dims).data.rechunk(
                dict.fromkeys(range(len(spans)), -1), method="tasks"
            )
        else:
            values = part.compute().transpose(*self.dims).values
        layers = values.reshape(-1, *window.shape).astype(self.dtypes[0], copy=False)
        order = np.ravel_multi_index(within, [len(at) for at in kept]).tolist()
        return layers if order == list(range(len(layers))) else layers[order]

    @cached_property
    def _bands_by_chunk(self) -> list[list[int]]:
        """The numbers of the bands that are stored together."""
        stored, leading = self.data.encoding.get("preferred_chunks", {}), self.dims[:-2]
        groups = defaultdict(list)
        for index, at in enumerate(np.ndindex(*(self.data.sizes[dim] for dim in leading)), 1):
            groups[tuple(k // stored.get(dim, 1) for k, dim in zip(at, leading, strict=True))].append(index)
        return list(groups.values())


CHUNK = 2048  # the longest side of a lazy array's chunks
_CHUNK_BYTES = 64 * 2**20

_makers: WeakValueDictionary[tuple[str, int], Any] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class _Sliceable:
    """A reader indexed like an array. Dask folds slicing into the read, so a small slice reads little."""

    reader: Reader
    shape: tuple[int, int, int]
    dtype: np.dtype
    ndim = 3

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        bands, *spatial = (*key, slice(None), slice(None))[:3]
        rows, cols = (np.arange(size)[index] for index, size in zip(spatial, self.shape[1:], strict=True))
        if not rows.size * cols.size:
            return np.broadcast_to(self.dtype.type(0), self.shape)[key].copy()
        window = Window(*map(int, (rows.min(), rows.max() + 1, cols.min(), cols.max() + 1)))
        within = (slice(None, None, index.step) if isinstance(index, slice) else 0 for index in spatial)
        return self.reader.read(window)[bands, *within]


def lazy_array(reader: Reader, name: str) -> da.Array:
    """Show a reader as a Dask array. A chunk has all bands, and whole blocks if they are small enough."""
    source = _Sliceable(reader, reader.shape, reader.dtype)
    chunks = chunks_for(reader.shape, reader.dtype, reader.block.shape)
    meta = np.empty((0, 0, 0), reader.dtype)
    return registered(da.from_array(source, chunks, name=name, asarray=False, fancy=False, meta=meta), source)


def registered(array: da.Array, maker: Any) -> da.Array:
    """Note the `maker` of an array's chunks. The array's graph keeps it alive."""
    _makers[_key(array)] = maker
    return array


def maker_of(array: Any) -> Any:
    """Return what was `registered` for an array, or None after any operation on it."""
    return _makers.get(_key(array)) if isinstance(array, da.Array) else None


def reader_of(array: Any) -> Any:
    """Return the reader behind an array that `lazy_array` made, or None."""
    return maker.reader if isinstance(maker := maker_of(array), _Sliceable) else None


def read_windows(array: da.Array, windows: Sequence[Window]) -> Iterable[np.ndarray]:
    """Read a few windows of an array.

    A reader is asked for just those, where Dask would read whole chunks.
    """
    if reader := reader_of(array):
        return map(reader.read, windows)
    return da.compute(*(array[:, *window.slices] for window in windows))


def _key(array: da.Array) -> tuple[str, int]:
    """Identify an array. A persisted one has the same name, but another layer."""
    return array.name, id(array.dask.layers.get(array.name))


def chunks_for(
    shape: tuple[int, ...], dtype: np.dtype, block: tuple[int, int] = (1, 1)
) -> tuple[int, int, int]:
    """Choose chunks (band, y, x) of 64 MB at most."""
    pixels = min(CHUNK**2, _CHUNK_BYTES // (shape[0] * dtype.itemsize))
    if block[0] * block[1] > pixels:
        block = (1, 1)
    cols = min(max(math.isqrt(pixels) // block[1], 1) * block[1], shape[2])
    return shape[0], max(min(pixels // cols, CHUNK) // block[0], 1) * block[0], cols


def open_dataset(path: str) -> xr.Dataset:
    """Open a Zarr store or a NetCDF file as stored values, which are read when they are indexed."""
    options: dict[str, Any] = {
        "mask_and_scale": False,
        "decode_coords": "all",
        "decode_times": False,
        "cache": False,
    }
    remedy = "if it is truncated, fetch it again"
    try:
        if is_zarr(path):
            remedy = "check the path, and that it is a group as xarray writes them"
            dataset = xr.open_dataset(path, engine="zarr", consolidated=False, **options)
            names = sorted(map(str, dataset.data_vars), key=natural_order)  # a store lists them in any order
            dataset = dataset[names]
            if (sidecar := Path(path, "pam.aux.xml")).exists():  # where GDAL puts the CRS of several bands
                dataset.attrs["_CRS"] = ElementTree.parse(sidecar).findtext(".//SRS")
            for root in filter(is_zarr, Path(path).parents):  # EOPF keeps it with the whole product
                about = xr.open_dataset(root, engine="zarr", consolidated=False).attrs.get(
                    "other_metadata", {}
                )
                if code := about.get("horizontal_CRS_code", about.get("horizontal_crs_code")):
                    dataset.attrs["_CRS"] = code
        else:
            dataset = xr.open_dataset(Path(path).absolute(), **options)
    except (OSError, ValueError, LookupError, TypeError, ImportError, SyntaxError) as error:
        raise unreadable(path, error, remedy) from None
    for name, time in dataset.coords.items():
        units = str(time.attrs.get("units"))
        with suppress(ValueError, ImportError, OverflowError):  # other times still sort
            if time.ndim == 1 and (start := re.match(r"months since (\d+-\d+-\d+)", units)):
                days = [
                    pd.Timestamp(start[1]) + pd.DateOffset(months=int(count // 1), days=int(count % 1 * 30))
                    for count in time.values
                ]
                dataset = dataset.assign_coords({name: (time.dims, pd.DatetimeIndex(days))})
            elif "since" in units:
                dataset = dataset.assign_coords(
                    {name: xr.coders.CFDatetimeCoder().decode(time.variable).load()}
                )
    return dataset
