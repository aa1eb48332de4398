"""A Dask array over something that reads windows, and the way back from the array to its reader."""

import math
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import dask.array as da
import numpy as np

from geohmm.io.reader import Reader
from geohmm.window import Window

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
