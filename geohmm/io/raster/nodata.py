"""Gaps are encoded in the values: find them, and write them."""

import math
from collections.abc import Iterable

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
