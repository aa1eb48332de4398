"""A granule is one place on one date: the bands of a product, a raster or an array, with their masks."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any

import dask.array as da
import numpy as np

from geohmm.io.products.catalogue import Product
from geohmm.io.products.quality_layers import Flags
from geohmm.io.raster.array import ArrayRaster
from geohmm.io.raster.file import BandSource, Raster
from geohmm.io.raster.gdal import is_remote
from geohmm.io.raster.grid import Grid
from geohmm.window import Window

TIMELESS = 0  # the `step` of a layer such as a DEM


@dataclass(frozen=True, eq=False)
class Naming:
    """What a band answers to in the option `bands`."""

    name: str
    _: KW_ONLY
    aliases: tuple[str, ...] = ()
    number: int | None = None
    default: bool = True  # it is used unless the option says otherwise


@dataclass(frozen=True, eq=False)
class Band(Naming):
    """One band of a file or array: imagery, or with `flags` a mask.

    Its `name` is its variable, the same on every date, or empty while it has none.
    Physical value = stored value * scale + offset.
    """

    raster: BandSource | str  # a product's files are opened once their bands are chosen
    index: int = 1
    scale: float = 1.0
    offset: float = 0.0
    fills: tuple[float, ...] = ()  # stored values that mean "no data"
    absent: bool = False  # the product should have this file, and does not
    valid: tuple[float, float] | None = None  # stored values outside this range mean "no data" too
    suspect: tuple[float, ...] = ()  # undeclared values that cannot be ground
    ceiling: int | None = None  # greater values are read as this, which frees one to mark gaps
    flags: Flags | None = None  # which of its values mark gaps in other bands
    sensor: str = ""  # if empty, its variable tells whether it is optical or radar

    @cached_property
    def opened(self) -> BandSource:
        return Raster.open(self.raster) if isinstance(self.raster, str) else self.raster

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.opened.dtypes[self.index - 1])

    @property
    def nodata(self) -> float | None:
        """The value that its file declares."""
        return self.opened.nodata[self.index - 1]

    @property
    def is_unscaled(self) -> bool:
        """Whether it holds whole numbers in unknown units."""
        return self.scale == 1 and self.dtype.kind != "f"

    @property
    def is_outline(self) -> bool:
        """Whether a mask is an alpha band or the file's own, and no quality layer.

        It then marks every gap.
        """
        return not self.name

    def called(self, name: str, *aliases: str) -> "Band":
        """Return the band under a new name. It still answers to the old one."""
        known = dict.fromkeys((self.name, *aliases, *self.aliases))
        return replace(self, name=name, aliases=tuple(filter(None, known)))

    def read(self, window: Window) -> np.ndarray:
        """Read stored values (1, y, x) on the band's own grid."""
        return self.opened.read([self.index], window)


@dataclass(frozen=True, eq=False)
class Granule:
    """Bands that share a place, a date and masks. Like a band it equals only itself, so it can be a key."""

    name: str  # its path, or what messages call it
    bands: tuple[Band, ...]
    masks: tuple[Band, ...] = ()
    product: Product | None = None
    date: str | None = None  # YYYY-MM-DD
    files: tuple[str, ...] = ()  # all of a product's, used or not: no output may replace them
    tile: bool = False  # it is joined to the others of its date without being asked
    step: int | None = None  # its place in a series, from 1
    reopened: bool = False  # it comes from `open_scene`, so its names are settled
    untouched: bool = False  # it is reopened with its values unchanged, so its gaps are settled too
    is_stated: bool = False  # it comes from a band table
    batch: str = ""  # a catalogue's items that were processed alike share it
    joint_fills: tuple[float, ...] = ()  # undeclared values that are gaps where all its bands hold one

    @cached_property
    def grid(self) -> Grid:
        return min(self.bands, key=lambda band: band.absent).opened.grid

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names of its default bands."""
        return tuple(band.name for band in self.bands if band.default)

    @cached_property
    def stem(self) -> str:
        """Its file's name without the suffix, or the name of its variable in a container."""
        return PurePosixPath(self.name.rpartition(":")[2] if '":' in self.name else self.name).stem

    @property
    def when(self) -> tuple[str | None, int | None]:
        return self.date, self.step

    @property
    def is_timeless(self) -> bool:
        return self.step == TIMELESS

    @property
    def is_remote(self) -> bool:
        return any(is_remote(getattr(band.raster, "name", band.raster)) for band in self.bands[:1])

    @property
    def is_lazy(self) -> bool:
        """Whether reading it would compute a Dask array of the user's."""
        return any(getattr(band.raster, "is_lazy", False) for band in self.bands)

    def with_bands(self, bands: Iterable[Band], **changes: Any) -> "Granule":
        return replace(self, bands=tuple(bands), **changes)


def numbered_bands(bands: Iterable[Band]) -> tuple[Band, ...]:
    return tuple(replace(band, number=n) for n, band in enumerate(bands, 1))


def read_samples(bands: Sequence[Band], windows: Sequence[Window]) -> list[np.ndarray]:
    """Read stored values (band, y, x) of each window. Dask arrays take one computation for them all."""
    parts = []
    for source, group in groupby(bands, lambda band: band.opened):
        indexes = [band.index for band in group]
        read = source.select if isinstance(source, ArrayRaster) and source.is_chunked else source.read
        parts.append([read(indexes, window) for window in windows])
    return [np.concatenate(layers) for layers in zip(*da.compute(*parts), strict=True)]


def iso_date(digits: str) -> str | None:
    """Return the date that a year with its day, or with month and day, stands for."""
    try:
        return datetime.strptime(digits, "%Y%j" if len(digits) == 7 else "%Y%m%d").date().isoformat()
    except ValueError:
        return None
