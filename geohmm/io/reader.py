"""The one protocol by which pixels are read, and readers that are made from other readers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import dask.array as da
import numpy as np

from geohmm.window import Window

ReadWindow = Callable[[Window], np.ndarray]  # gives the values (band, y, x) of a window

ROWS_BYTES = 8 * 2**20  # of stored values that a per-pixel function gets at once


class Reader(Protocol):
    """Reads windows straight from files. It is small, picklable and safe to call from any thread."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of bands, rows and columns."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the stored values."""

    @property
    def block(self) -> Window:
        """One of the smallest windows that are decoded without waste. It may lie off the scene."""

    @property
    def slow(self) -> bool:
        """Whether blocks cost far more to get again than to keep on disk."""

    def read(self, window: Window) -> np.ndarray:
        """Return the stored values (band, y, x) of a window that lies inside the scene."""

    def split(self, most: int) -> "Sequence[Reader]":
        """Return readers of about `most` consecutive bands each, to read a large block in parts."""


@dataclass(frozen=True)
class Pixels:
    """Stored values (band, y, x). A value is missing if it is not finite or equals its band's `nodata`.

    It reads like a `Reader`, though slowly if only Dask can compute it.
    """

    array: da.Array
    nodata: np.ndarray  # float64 (band,), NaN for a band without such a value
    reader: Reader | None = None  # a faster way to the very same values

    @property
    def extent(self) -> Window:
        return Window.of(self.array.shape[1:])

    @property
    def stored(self) -> "Pixels":
        """The scene that these pixels are a function of, or else themselves."""
        return self.reader.pixels.stored if isinstance(self.reader, Mapped) else self

    @property
    def block(self) -> Window:
        return self.reader.block if self.reader else Window.of((512, 512))

    @property
    def slow(self) -> bool:
        return bool(self.reader and self.reader.slow)

    @property
    def pixel_bytes(self) -> int:
        return len(self.array) * self.array.itemsize

    def probe(self) -> Callable[[], object]:
        """Return a call that reads one pixel, unless that would cost a slow block of every file."""
        return partial(self.reader.read, Window.of((1, 1))) if self.reader and not self.slow else int

    def read(self, window: Window) -> np.ndarray:
        if self.reader:
            return self.reader.read(window)
        return self.array[:, *window.slices].compute(scheduler="synchronous")


@dataclass(frozen=True)
class PerPixel:
    """`function` turns stored values (band, y, x) into (plane, y, x) of `dtype`, each pixel by itself."""

    function: Callable[[np.ndarray], np.ndarray]
    planes: int
    dtype: np.dtype
    pixel_bytes: int  # of the stored values

    def __call__(self, read: ReadWindow, window: Window) -> np.ndarray:
        out = np.empty((self.planes, *window.shape), self.dtype)
        for rows in window.rows_of(max(ROWS_BYTES // (window.shape[1] * self.pixel_bytes), 1)):
            out[:, *rows.within(window).slices] = self.function(read(rows))
        return out


class Mapped:
    """A reader of features or class probabilities: a function of each pixel of another scene.

    Its blocks are cached, so halos do not compute them again, and are made from any stored blocks that are
    decoded already.
    """

    def __init__(
        self, pixels: Pixels, function: Callable[[np.ndarray], np.ndarray], planes: int, dtype: np.dtype
    ) -> None:
        self.pixels, self.shape, self.dtype = pixels, (planes, *pixels.extent.shape), dtype
        self.block, self.slow = pixels.block, pixels.slow
        self.apply = PerPixel(function, planes, dtype, pixels.pixel_bytes)

    def read(self, window: Window) -> np.ndarray:
        stored = self.pixels.read(window)
        return self.apply(lambda rows: np.ascontiguousarray(stored[:, *rows.within(window).slices]), window)

    def split(self, most: int) -> Sequence[Reader]:
        return [self]
