"""Read xarray variables like raster files, and show readers as Dask arrays."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import xarray as xr

from geohmm.compute.cache import DISK, Block, cache
from geohmm.errors import GeohmmError
from geohmm.io.blocks import BlockKey, assemble
from geohmm.io.raster.fetch import natural_order
from geohmm.io.raster.file import is_zarr
from geohmm.io.raster.grid import Grid, spatial_dims
from geohmm.io.reader import Reader
from geohmm.window import Window

LARGE = 96 * 2**20  # bytes


class Held(NamedTuple):
    """A window of some of a variable's bands, in memory."""

    values: np.ndarray
    indexes: tuple[int, ...]  # rising
    box: Window


_held: ContextVar[Mapping[str, Held]] = ContextVar("held", default={})  # noqa: B039


@contextmanager
def holding(windows: Mapping[str, Held]) -> Iterator[None]:
    """Serve this thread's reads from `windows`, by token."""
    reset = _held.set({**_held.get(), **windows})
    try:
        yield
    finally:
        _held.reset(reset)


def is_held(variable: "ArrayRaster") -> bool:
    return variable.token in _held.get()


@dataclass(frozen=True)
class ArrayRaster:
    """`data` is read from a file when indexed, or is a Dask array. Tuples have one entry a band."""

    token: str
    name: str
    data: xr.Variable = field(compare=False, repr=False)
    dims: tuple[Any, ...]  # in the order of the bands, then y and x
    grid: Grid = field(compare=False)
    dtypes: tuple[str, ...]
    chunk_shape: tuple[int, int]  # as it is stored
    files: tuple[str, ...] = ()
    reader: Any = field(default=None, compare=False, repr=False)  # a faster way to the same values
    is_lazy: bool = False  # it is a Dask array of the user's, which opening must not compute

    def __dask_tokenize__(self) -> object:
        return self.token

    def __getstate__(self) -> dict[str, Any]:
        """Tasks are handed their chunks, so a Dask graph need not travel inside each."""
        return self.__dict__ | ({"data": None} if self.data is not None and self.data.chunks else {})

    @property
    def nodata(self) -> tuple[None, ...]:
        """None: its bands carry what the attributes declare."""
        return (None,) * len(self.dtypes)

    @property
    def is_slow(self) -> bool:
        return self.reader.slow if self.reader else bool(self.files)

    @property
    def is_chunked(self) -> bool:
        """Whether only Dask can compute it."""
        return self.reader is None and (self.data is None or self.data.chunks is not None)

    @property
    def block_shape(self) -> tuple[int, int]:
        return (256, 256) if self._has_large_chunks else self.chunk_shape

    @property
    def _has_large_chunks(self) -> bool:
        """Whether those of all bands at one place would crowd memory, as with a chunk for each date."""
        size = prod(map(min, self.chunk_shape, self.grid.shape)) * np.dtype(self.dtypes[0]).itemsize
        return bool(self.files) and not (self.reader or self.is_chunked) and size * len(self.dtypes) > LARGE

    def read(
        self, indexes: Sequence[int], rows: slice, cols: slice, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Bands, counted from 1, of a window inside the variable."""
        if held := _held.get().get(self.token):
            window = held.values[:, *Window.at(rows, cols).within(held.box).slices]
            if window.dtype.kind == "i" and "u" in self.dtypes[0]:  # NetCDF's _Unsigned
                window = window.view(self.dtypes[0])
            layers = [window[bisect_left(held.indexes, index)] for index in indexes]
            return np.stack(layers, out=out, dtype=self.dtypes[0] if out is None else None, casting="unsafe")
        if self.reader:
            values = self.reader.take([index - 1 for index in indexes]).read(Window.at(rows, cols))
        else:
            load = self._load_through_disk if self._has_large_chunks else self._load
            values = load(indexes, rows, cols).astype(self.dtypes[0], copy=False)
        if out is not None:
            out[...] = values
        return values if out is None else out

    def chunks(self, indexes: Sequence[int], rows: slice, cols: slice) -> da.Array:
        """A window (band, y, x) of a chunked variable, with the bands in one chunk."""
        part, positions = self._select(indexes, rows, cols)
        whole = part.transpose(*self.dims).data.rechunk(
            dict.fromkeys(range(part.ndim - 2), -1), method="tasks"
        )
        layers = whole.reshape(-1, *whole.shape[-2:])
        return layers if positions == list(range(len(layers))) else layers[positions].rechunk({0: -1})

    def _load(self, indexes: Sequence[int], rows: slice, cols: slice) -> np.ndarray:
        part, positions = self._select(indexes, rows, cols)
        try:
            values = part.compute().transpose(*self.dims).values
        except (OSError, RuntimeError, ValueError) as error:
            if self.is_chunked:
                raise
            raise GeohmmError(f"cannot read {self.name} ({error}); fetch it again") from None
        layers = values.reshape(-1, *values.shape[-2:])
        return layers if positions == list(range(len(layers))) else layers[positions]

    def _load_through_disk(self, indexes: Sequence[int], rows: slice, cols: slice) -> np.ndarray:
        """Each stored chunk is decoded by itself when first needed, and kept on disk."""
        window, whole, layers = Window.at(rows, cols), Window.of(self.grid.shape), dict[int, np.ndarray]()
        places = [BlockKey(box & whole) for box in window.grid_windows(*self.chunk_shape)]
        for bands in self._bands_by_chunk:
            if not set(bands).isdisjoint(indexes):
                chunks = [self._chunk(bands, place.window) for place in places]
                layers |= zip(bands, assemble(places, chunks, window), strict=True)
        return np.stack([layers[index] for index in indexes])

    def _chunk(self, bands: tuple[int, ...], window: Window) -> Block:
        size = len(bands) * window.size * self.data.dtype.itemsize
        return cache.get(
            (self.token, bands[0], window), size, DISK, lambda: self._load(bands, *window.slices)
        )

    @cached_property
    def _bands_by_chunk(self) -> list[tuple[int, ...]]:
        stored, leading = self.data.encoding.get("preferred_chunks", {}), self.dims[:-2]
        groups = defaultdict(list)
        for index, at in enumerate(np.ndindex(*(self.data.sizes[dim] for dim in leading)), 1):
            groups[tuple(k // stored.get(dim, 1) for k, dim in zip(at, leading, strict=True))].append(index)
        return [tuple(bands) for bands in groups.values()]

    def _select(self, indexes: Sequence[int], rows: slice, cols: slice) -> tuple[xr.Variable, list[int]]:
        """The least part that holds these bands, and where each is among its layers."""
        *leading, y, x = self.dims
        if not leading:
            return self.data.isel({y: rows, x: cols}), [0] * len(indexes)
        places = np.unravel_index(np.subtract(indexes, 1), [self.data.sizes[dim] for dim in leading])
        kept, within = zip(*(np.unique(place, return_inverse=True) for place in places), strict=True)
        spans = [slice(at[0], at[-1] + 1) if at[-1] - at[0] < len(at) else at for at in kept]
        part = self.data.isel({**dict(zip(leading, spans, strict=True)), y: rows, x: cols})
        return part, np.ravel_multi_index(within, [len(at) for at in kept]).tolist()


_CHUNK_SIDE = 2048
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
        wanted = [np.arange(size)[index] for index, size in zip(spatial, self.shape[1:], strict=True)]
        if any(index.size == 0 for index in wanted):
            return np.broadcast_to(self.dtype.type(0), self.shape)[key].copy()
        rows, cols = (slice(int(index.min()), int(index.max()) + 1) for index in wanted)
        within = (slice(None, None, index.step) if isinstance(index, slice) else 0 for index in spatial)
        return self.reader.read(Window.at(rows, cols))[(bands, *within)]


def lazy_array(reader: Reader, name: str) -> da.Array:
    """All bands in each chunk, and whole blocks of the file where they are small enough."""
    source = _Sliceable(reader, reader.shape, reader.dtype)
    chunks = chunks_for(reader.shape, reader.dtype, reader.block.shape)
    meta = np.empty((0, 0, 0), reader.dtype)
    return registered(da.from_array(source, chunks, name=name, asarray=False, fancy=False, meta=meta), source)


def registered(array: da.Array, maker: Any) -> da.Array:
    """Note the `maker` of an array's chunks. The array's graph keeps it alive."""
    _makers[_key(array)] = maker
    return array


def maker_of(array: Any) -> Any:
    """What was `registered` for an array; None after any operation on it."""
    return _makers.get(_key(array)) if isinstance(array, da.Array) else None


def reader_of(array: Any) -> Any:
    """The reader behind an array that `lazy_array` made, or None."""
    return maker.reader if isinstance(maker := maker_of(array), _Sliceable) else None


def _key(array: da.Array) -> tuple[str, int]:
    """A persisted array has the same name, but another layer."""
    return array.name, id(array.dask.layers.get(array.name))


def chunks_for(
    shape: tuple[int, ...], dtype: np.dtype, block: tuple[int, int] = (1, 1)
) -> tuple[int, int, int]:
    """Chunks (band, y, x) of 64 MB at most."""
    pixels = min(_CHUNK_SIDE**2, _CHUNK_BYTES // (shape[0] * dtype.itemsize))
    if block[0] * block[1] > pixels:
        block = (1, 1)
    cols = min(max(math.isqrt(pixels) // block[1], 1) * block[1], shape[2])
    return shape[0], max(min(pixels // cols, _CHUNK_SIDE) // block[0], 1) * block[0], cols


def is_dataset(path: str) -> bool:
    return is_zarr(path) or (Path(path).suffix.lower() in (".nc", ".nc4") and Path(path).is_file())


def open_dataset(path: str) -> xr.Dataset:
    """Stored values, read when they are indexed."""
    options = {"mask_and_scale": False, "decode_coords": "all", "decode_times": False, "cache": False}
    try:
        if is_zarr(path):
            dataset = xr.open_dataset(path, engine="zarr", consolidated=False, **options)  # type: ignore[arg-type]
            names = sorted(map(str, dataset.data_vars), key=natural_order)  # a store lists them in any order
            dataset = dataset[names]
            if (sidecar := Path(path, "pam.aux.xml")).exists():  # where GDAL puts the CRS of several bands
                dataset.attrs["_CRS"] = ElementTree.parse(sidecar).findtext(".//SRS")
        else:
            dataset = xr.open_dataset(Path(path).absolute(), **options)  # type: ignore[arg-type]
    except (OSError, ValueError, LookupError, TypeError, ImportError, SyntaxError) as error:
        remedy = (
            "it must be a group as xarray writes them"
            if is_zarr(path)
            else "if it is truncated, fetch it again"
        )
        raise GeohmmError(f"cannot read {path} ({str(error).splitlines()[0]}); {remedy}") from None
    for name, time in dataset.coords.items():
        with suppress(ValueError, ImportError, OverflowError):  # times such as "months since" still sort
            if "since" in str(time.attrs.get("units")):
                dataset = dataset.assign_coords(
                    {name: xr.coders.CFDatetimeCoder().decode(time.variable).load()}
                )
    return dataset


def north_up(dataset: xr.Dataset, image: xr.DataArray) -> xr.Dataset:
    """NetCDF files often start in the south, and GDAL shows them the other way up."""
    y = spatial_dims(image)[0]
    rises = y in dataset.coords and dataset[y].dtype.kind in "iuf" and dataset[y][0] < dataset[y][-1]
    return dataset.isel({y: slice(None, None, -1)}) if rises else dataset
