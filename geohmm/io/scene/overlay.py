"""A single band, from a file or an array, read on a scene's grid: labels and masks."""

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from geohmm.errors import GeohmmError
from geohmm.io.products.granule import Naming
from geohmm.io.products.quality_layers import Flags, layer_of
from geohmm.io.raster.align import Alignment, clip, describe, footprint, no_overlap
from geohmm.io.raster.file import Raster
from geohmm.io.raster.gdal import is_remote
from geohmm.io.raster.grid import Grid, spatial_dims
from geohmm.io.raster.nodata import is_missing
from geohmm.io.scene.arrays import as_data_array, declared_nodata
from geohmm.io.scene.bands import choose, parse_bands
from geohmm.io.vector.read import name_of


@dataclass(frozen=True)
class Overlay:
    """`nodata` is the declared value, if any."""

    source: Raster | xr.Variable
    alignment: Alignment
    dtype: np.dtype
    nodata: float | None
    index: int = 1
    flags: Flags | None = None  # how to read a band that was chosen by a quality layer's name

    @classmethod
    def open(cls, source: Any, grid: Grid) -> "Overlay":
        """Refuses anything but one band that overlaps `grid`."""
        name = name_of(source)
        held: Raster | xr.Variable
        index, layer = 1, None
        if isinstance(source, str | os.PathLike):
            path, band = file_and_band(source)
            held, index = open_band(path, band) if band else (Raster.open(path), 1)
            layer = layer_of(held.descriptions[index - 1] or "") if band else None
            own, count = held.grid, 1 if band else held.count
            dtype, nodata = held.dtypes[index - 1 :], held.nodata[index - 1 :]
        elif isinstance(source, list | tuple) and np.ndim(source) < 2:
            raise GeohmmError("labels and masks come as one file or array, not as a list; merge them first")
        else:
            array = as_data_array(source)
            own, dtype, nodata = Grid.of(array), (str(array.dtype),), (declared_nodata(array),)
            held = array.variable.transpose(..., *spatial_dims(array))
            count = held.size // (own.shape[0] * own.shape[1])
        if count != 1:
            raise GeohmmError(f"{name} has {count} bands; labels and masks need one, which FILE:BAND chooses")
        if np.dtype(dtype[0]).kind not in "biuf":
            raise GeohmmError(f"{name} holds {dtype[0]} values; labels and masks need numbers")
        alignment = Alignment.between(own, grid, name)
        if clip(footprint(own, grid), grid.shape) is None:
            raise no_overlap(name, describe(own), grid)
        stored = np.dtype("uint8" if dtype[0] == "bool" else dtype[0])
        return cls(held, alignment, stored, nodata[0], index, layer.flags if layer else None)

    def read(self, rows: slice, cols: slice) -> tuple[np.ndarray, np.ndarray]:
        """A window's values, and where it has one."""
        found = self.alignment.read(self._read_own, rows, cols)
        if found is None:
            shape = (rows.stop - rows.start, cols.stop - cols.start)
            return np.zeros(shape, self.dtype), np.zeros(shape, bool)
        values, outside = found
        present = ~is_missing(values, self.nodata)
        return values, present if outside is None else present & ~outside

    def _read_own(self, rows: slice, cols: slice) -> np.ndarray:
        if isinstance(self.source, Raster):
            return self.source.read([self.index], rows, cols)[0]
        window = self.source[..., rows, cols].compute(scheduler="synchronous")
        return window.values.reshape(window.shape[-2:]).astype(self.dtype)


def file_and_band(source: Any) -> tuple[Any, str | None]:
    """The two parts of FILE:BAND. Anything else, such as a URL or GDAL's name for a variable, has no band."""
    if isinstance(source, str | os.PathLike) and not os.path.exists(source):  # noqa: PTH110
        found = re.fullmatch(r"(.+\.\w{2,7}):([^:/\\]+)", os.fspath(source))
        if found and (is_remote(found[1]) or os.path.exists(found[1])):  # noqa: PTH110
            return found[1], found[2]
    return source, None


def open_band(path: str, band: str) -> tuple[Raster, int]:
    """The raster and index of a band or variable, by its name or number."""
    raster = Raster.open(path)
    variables = [name.rpartition(":")[2].rpartition("/")[2] for name in raster.subdatasets]
    names = [name or str(number) for number, name in enumerate(raster.descriptions or variables, 1)]
    namings = [Naming(name, (), number) for number, name in enumerate(names, 1)]
    at = choose(namings, parse_bands(band), path)[0]
    return (raster, at + 1) if raster.count else (Raster.open(raster.subdatasets[at]), 1)
