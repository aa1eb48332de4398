"""Read one granule on the scene's grid, with every gap marked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Protocol

import numpy as np

from geohmm.io.products.granule import Band, FlagBand, Granule
from geohmm.io.raster.align import Alignment
from geohmm.io.raster.nodata import is_missing, write_nodata
from geohmm.io.scene.fill import ENOUGH_BANDS
from geohmm.window import Window


class Mask(Protocol):
    """Marks gaps across bands: a quality layer, a mask file or polygons."""

    def gaps(self, rows: slice, cols: slice) -> np.ndarray:
        """True at the pixels of a window to leave out."""


def all_gaps(screens: Sequence[Mask], rows: slice, cols: slice) -> np.ndarray | None:
    """Where any of the screens marks a gap; None if there are none."""
    gaps = None
    for screen in screens:
        found = screen.gaps(rows, cols)
        gaps = found if gaps is None else gaps | found
    return gaps


# How to read a band on the scene's grid, and the part of the scene that it covers.
Aligner = Callable[[Band | FlagBand], tuple[Alignment, Window]]


@dataclass(frozen=True)
class FlagScreen:
    """A band of flags on the scene's grid. What it does not cover is a gap."""

    band: FlagBand
    alignment: Alignment

    def gaps(self, rows: slice, cols: slice) -> np.ndarray:
        found = self.alignment.read(self.band.read, rows, cols)
        if found is None:
            return np.ones(Window.at(rows, cols).shape, bool)
        flagged, outside = found
        return flagged if outside is None else flagged | outside


@dataclass(frozen=True)
class BandGroup:
    """Bands on one grid, which are resampled together."""

    bands: tuple[Band, ...]
    alignment: Alignment

    def read_into(self, out: np.ndarray, nodata: Sequence[float], rows: slice, cols: slice) -> None:
        def read(own_rows: slice, own_cols: slice) -> np.ndarray:
            shape = (len(out), *Window.at(own_rows, own_cols).shape)
            # On the scene's own lattice GDAL decodes straight into place.
            values = out if self.alignment.shift and shape == out.shape else np.empty(shape, out.dtype)
            start = 0
            for _, group in groupby(self.bands, lambda band: (id(band.raster), band.dtype)):
                indexes = [band.index for band in group]
                self.bands[start].opened.read(
                    indexes, own_rows, own_cols, values[start : start + len(indexes)]
                )
                start += len(indexes)
            for layer, band in zip(values, self.bands, strict=True):
                if band.ceiling and layer.max() > band.ceiling:
                    np.minimum(layer, band.ceiling, out=layer)
            return values

        found = self.alignment.read(read, rows, cols)
        if found is None:
            return write_nodata(out, np.ones(out.shape[1:], bool), nodata)
        values, outside = found
        if values is not out:
            out[...] = values
        if outside is not None:
            write_nodata(out, outside, nodata)


@dataclass(frozen=True)
class GranuleReader:
    """Reads a granule's bands into the rows `slots` of its image."""

    slots: tuple[int, ...]
    groups: tuple[BandGroup, ...]
    screens: tuple[FlagScreen, ...]
    window: Window  # the part of the scene that it covers
    joint_fills: tuple[float, ...]
    rescaling: tuple[tuple[float, float], ...]  # each band's gain and shift to its image's scaling, if needed

    @classmethod
    def of(cls, granule: Granule, variables: dict[str, Band], align: Aligner) -> "GranuleReader":
        """`variables` are the image's rows, each with the band whose scaling it has."""
        slot_of = {name: slot for slot, name in enumerate(variables)}
        bands = sorted(granule.bands, key=lambda band: slot_of[band.naming.name])
        groups = [tuple(group) for _, group in groupby(bands, lambda band: id(align(band)[0]))]
        edges = np.array([align(group[0])[1] for group in groups])
        rescaling = [
            (band.scale / to.scale, (band.offset - to.offset) / to.scale)
            for band, to in ((band, variables[band.naming.name]) for band in bands)
        ]
        return cls(
            tuple(slot_of[band.naming.name] for band in bands),
            tuple(BandGroup(group, align(group[0])[0]) for group in groups),
            tuple(FlagScreen(flag, align(flag)[0]) for flag in granule.flags),
            Window(*np.where([True, False] * 2, edges.min(0), edges.max(0)).tolist()),
            granule.joint_fills,
            tuple(rescaling) if set(rescaling) != {(1, 0)} else (),
        )

    @property
    def bands(self) -> list[Band]:
        return [band for group in self.groups for band in group.bands]

    @property
    def has_gaps(self) -> bool:
        """Whether it has any beyond its bands' own values for them."""
        return bool(self.screens or self.joint_fills) or not all(
            group.alignment.covers_target for group in self.groups
        )

    def read_into(self, out: np.ndarray, nodata: Sequence[float], rows: slice, cols: slice) -> None:
        if (Window.at(rows, cols) & self.window).is_empty:
            return write_nodata(out, np.ones(out.shape[1:], bool), nodata)
        gaps = all_gaps(self.screens, rows, cols)
        if gaps is None or not gaps.all():  # under cloud there is nothing to decode
            start = 0
            for group in self.groups:
                stop = start + len(group.bands)
                group.read_into(out[start:stop], nodata[start:stop], rows, cols)
                start = stop
            self._mark_fills(out, nodata)
            for values, (gain, shift) in zip(out, self.rescaling, strict=False):
                values *= gain
                values += shift
        if gaps is not None:
            write_nodata(out, gaps, nodata)

    def _mark_fills(self, out: np.ndarray, nodata: Sequence[float]) -> None:
        together = len(out) if len(out) >= ENOUGH_BANDS else 1
        for start in range(0, len(out), together):
            bands, markers = out[start : start + together], nodata[start : start + together]
            for fill in map(out.dtype.type, self.joint_fills):
                if (bands[0] == fill).any():
                    write_nodata(bands, (bands == fill).all(0), markers)
        for values, band, marker in zip(out, self.bands, nodata, strict=True):
            fills = [fill for fill in (*band.fills, *band.suspect) if fill != marker]
            if not fills and not band.valid:
                continue
            # Two quick passes mostly show that there is nothing to do.
            least, most = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
            for fill in (fill for fill in fills if least <= fill <= most):
                write_nodata(values[None], is_missing(values, fill), [marker])
            if band.valid and (least < band.valid[0] or most > band.valid[1]):
                write_nodata(values[None], (values < band.valid[0]) | (values > band.valid[1]), [marker])
