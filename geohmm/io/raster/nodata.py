"""Gaps are encoded in the values: find them, and write them."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np


def storables(values: Iterable[float | None], dtype: np.dtype | str) -> tuple[float, ...]:
    """Return the distinct finite values among these that a band of this type can hold, as it stores them."""
    given = [float(value) for value in values if value is not None]
    if np.dtype(dtype).kind == "f":
        with np.errstate(over="ignore"):
            return tuple(dict.fromkeys(filter(math.isfinite, np.array(given, dtype).tolist())))
    limits = np.iinfo(dtype)
    return tuple(
        dict.fromkeys(value for value in given if value.is_integer() and limits.min <= value <= limits.max)
    )


def is_missing(values: np.ndarray, nodata: float | None) -> np.ndarray:
    """Return where values are not finite or equal `nodata`."""
    missing = ~np.isfinite(values)
    for stored in storables([nodata], values.dtype):
        missing |= values == values.dtype.type(stored)
    return missing


def write_nodata(values: Iterable[np.ndarray], gaps: np.ndarray | np.bool_, nodata: Iterable[float]) -> None:
    """Write each band's nodata value into `values` (band, y, x) at `gaps` (y, x)."""
    if not gaps.any():
        return
    keep, everywhere = None, gaps.all()
    for band, value in zip(values, nodata, strict=True):
        if everywhere:
            band.fill(value)
        elif value == 0 and band.dtype.kind != "f":  # as in Landsat and Sentinel; several times faster
            if keep is None:
                keep = (~gaps).astype(band.dtype)
            band *= keep
        else:
            np.copyto(band, band.dtype.type(value), where=gaps)


def with_nan_gaps(stored: np.ndarray, nodata: np.ndarray) -> np.ndarray:
    """Return stored values (band, ...) as floats, with NaN for gaps."""
    values = stored.astype(np.promote_types(stored.dtype, np.float32))
    for band, gap in zip(values, nodata.astype(values.dtype), strict=True):
        np.putmask(band, (band == gap) | np.isinf(band), np.nan)
    return values


class Storage(NamedTuple):
    """How a scene stores each band: physical value = stored x scale + offset."""

    scale: np.ndarray
    offset: np.ndarray
    nodata: np.ndarray

    @classmethod
    def of(cls, scene: Any) -> "Storage":
        """Read the coordinates of a stored scene."""
        return cls(*(np.array(scene[name], float) for name in cls._fields))

    @classmethod
    def plain(cls, bands: int) -> "Storage":
        """Describe physical values, with NaN for gaps."""
        return cls(np.ones(bands), np.zeros(bands), np.full(bands, np.nan))

    def physical(self, stored: np.ndarray) -> np.ndarray:
        """Return the physical values of `stored` (band, ...), with NaN for gaps."""
        values = with_nan_gaps(stored, self.nodata)
        for band, scale, offset in zip(values, self.scale.tolist(), self.offset.tolist(), strict=True):
            band *= scale
            band += offset
        return values
