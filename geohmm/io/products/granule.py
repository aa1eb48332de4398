"""A granule is one place on one date: the bands of a product, a raster or an array, with their masks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from geohmm.io.products.quality_layers import Flags
from geohmm.io.raster.array import ArrayRaster
from geohmm.io.raster.file import Raster
from geohmm.io.raster.grid import Grid

TIMELESS = 0  # the `step` of a layer such as a DEM


class Naming(NamedTuple):
    """What a band answers to. `name` is its variable, the same on every date, or empty while it has none."""

    name: str
    aliases: tuple[str, ...] = ()
    number: int | None = None
    default: bool = True


@dataclass(frozen=True)
class Band:
    """One band of a file or array. Physical value = stored value * scale + offset."""

    naming: Naming
    raster: Raster | ArrayRaster | str  # a product's files are opened once their bands are chosen
    index: int = 1
    scale: float = 1.0
    offset: float = 0.0
    fills: tuple[float, ...] = ()  # stored values that mean "no data"
    absent: bool = False  # the product should have this file, and does not
    valid: tuple[float, float] | None = None  # stored values outside this range mean "no data" too
    suspect: tuple[float, ...] = ()  # undeclared values that cannot be ground
    ceiling: int | None = None  # greater values are read as this, which frees one to mark gaps

    @property
    def opened(self) -> Raster | ArrayRaster:
        return Raster.open(self.raster) if isinstance(self.raster, str) else self.raster

    @property
    def dtype(self) -> str:
        return self.opened.dtypes[self.index - 1]

    def called(self, name: str, *aliases: str) -> "Band":
        """The band under a new name. It still answers to the old one."""
        known = dict.fromkeys((self.naming.name, *aliases, *self.naming.aliases))
        return self.with_naming(name=name, aliases=tuple(filter(None, known)))

    def with_naming(self, **changes: Any) -> "Band":
        return replace(self, naming=self.naming._replace(**changes))


@dataclass(frozen=True)
class FlagBand:
    """A band of flags, or with no `index` the file's own mask."""

    raster: Raster | ArrayRaster | str
    index: int | None
    flags: Flags
    name: str = ""  # of the quality layer
    is_outline: bool = False  # an alpha band or the file's mask, which marks every gap and no cloud

    @property
    def opened(self) -> Raster | ArrayRaster:
        return Raster.open(self.raster) if isinstance(self.raster, str) else self.raster

    def read(self, rows: slice, cols: slice) -> np.ndarray:
        """True at gaps."""
        source = self.opened
        if self.index is None:
            assert isinstance(source, Raster)
            return self.flags.flagged(source.read_mask(rows, cols))
        return self.flags.flagged(source.read([self.index], rows, cols)[0])


@dataclass(frozen=True)
class Granule:
    name: str  # its path, or what messages call it
    bands: tuple[Band, ...]
    flags: tuple[FlagBand, ...] = ()
    product: str | None = None
    date: str | None = None  # YYYY-MM-DD
    files: tuple[str, ...] = ()  # all of a product's, used or not: no output may replace them
    tile: bool = False  # it is joined to the others of its date without being asked
    step: int | None = None  # its place in a series, from 1
    reopened: bool = False  # it comes from `open_scene`, so its names are settled
    untouched: bool = False  # it is reopened with its values unchanged, so its gaps are settled too
    joint_fills: tuple[float, ...] = ()  # undeclared values that are gaps where all its bands hold one

    @cached_property
    def grid(self) -> Grid:
        return min(self.bands, key=lambda band: band.absent).opened.grid

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names of its default bands."""
        return tuple(band.naming.name for band in self.bands if band.naming.default)


def numbered_bands(bands: Iterable[Band]) -> tuple[Band, ...]:
    return tuple(band.with_naming(number=n) for n, band in enumerate(bands, 1))


def iso_date(digits: str) -> str | None:
    """The date that a year with its day, or with month and day, stands for."""
    try:
        return datetime.strptime(digits, "%Y%j" if len(digits) == 7 else "%Y%m%d").date().isoformat()
    except ValueError:
        return None
