"""Label maps as DataArrays: made from class indices, or opened from any label raster."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

import dask.array as da
import msgspec
import numpy as np
import pandas as pd
import xarray as xr

from geohmm.compute.runner import each_chunk
from geohmm.errors import GeohmmError, public
from geohmm.io.maps.derived import marked
from geohmm.io.maps.map_legend import MapLegend
from geohmm.io.maps.sources import BLOCK, MapSource, read_map
from geohmm.io.raster.grid import Grid
from geohmm.kernels.runs import runs_in
from geohmm.legend import REJECTED, Legend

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
