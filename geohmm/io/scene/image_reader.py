"""Read one image of a scene: join its granules, share its clouds, and derive its indices.

An image's rows are the variables that are read of it; a slot is a band's place in the scene.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from geohmm.indices import Index
from geohmm.io.raster.nodata import is_missing, write_nodata
from geohmm.io.scene.granule_reader import GranuleReader
from geohmm.window import Window

LIFT = 32768
INDEX_LIMIT = 3.0  # a ratio is unbounded near a zero denominator


class BandStorage(NamedTuple):
    """Physical value = stored value * scale + offset."""

    scale: float
    offset: float
    nodata: float

    def lifted(self) -> "BandStorage":
        return BandStorage(self.scale, self.offset - LIFT * self.scale, self.nodata + LIFT)

    @classmethod
    def of_index(cls, dtype: np.dtype) -> "BandStorage":
        """Steps of 0.0001 in an integer type of 16 bits or more."""
        return {"f": cls(1, 0, np.nan), "i": cls(1e-4, 0, -32768), "u": cls(1e-4, -3.2, 0)}[dtype.kind]


class Output(NamedTuple):
    """Band `slot` of the scene is one of an image's rows, or an index of several."""

    slot: int
    rows: tuple[int, ...]
    formula: Index | None


@dataclass(frozen=True)
class ImageReader:
    granules: tuple[GranuleReader, ...]
    storage: tuple[BandStorage, ...]  # of each row
    outputs: tuple[Output, ...]
    leaders: tuple[int, ...]  # where all these rows are missing, so are the followers
    followers: tuple[int, ...]
    is_lifted: bool = False  # it is read as int16, and raised by 32768 to fit a uint16 scene

    def read_into(self, scene: np.ndarray, rows: slice, cols: slice) -> None:
        """Fill the image's bands of `scene` (band, y, x), in place where their order allows."""
        is_plain = [(one.rows, one.formula) for one in self.outputs] == [
            ((row,), None) for row in range(len(self.storage))
        ]
        view = _view(scene, [output.slot for output in self.outputs]) if is_plain else None
        values = np.empty((len(self.storage), *scene.shape[1:]), scene.dtype) if view is None else view
        self._read(values.view(np.int16) if self.is_lifted else values, rows, cols)
        if self.is_lifted:
            values += LIFT  # wraps round, as two's complement does
        for slot, inputs, index in self.outputs if view is None else ():
            if index:
                _derive(
                    scene[slot], index, [values[row] for row in inputs], [self.storage[row] for row in inputs]
                )
            else:
                scene[slot] = values[inputs[0]]

    def _read(self, out: np.ndarray, rows: slice, cols: slice) -> None:
        nodata = np.array([storage.nodata for storage in self.storage])
        wanted, filled = Window.at(rows, cols), set[int]()
        for granule in sorted(self.granules, key=lambda granule: (wanted & granule.window).is_empty):
            slots, is_first = list(granule.slots), granule.slots[0] not in filled
            box = wanted if is_first else wanted & granule.window
            if box.is_empty:
                continue
            window = out[:, *box.within(wanted).slices]
            view = _view(window, slots)
            held = window[slots] if view is None else view
            (GranuleReader.read_into if is_first else _fill_gaps)(
                granule, held, nodata[slots].tolist(), *box.slices
            )
            if view is None:
                window[slots] = held
            filled.update(slots)
        if self.followers:
            clouds = np.logical_and.reduce([is_missing(out[row], nodata[row]) for row in self.leaders])
            for row in self.followers:
                write_nodata(out[row : row + 1], clouds, nodata[row : row + 1])


def _view(array: np.ndarray, places: Sequence[int]) -> np.ndarray | None:
    """`array[places]` without a copy, if they are evenly spaced."""
    span = range(places[0], places[-1] + 1, max(places[1] - places[0], 1) if len(places) > 1 else 1)
    return array[span.start : span.stop : span.step] if list(span) == list(places) else None


def _fill_gaps(
    granule: GranuleReader, held: np.ndarray, nodata: Sequence[float], rows: slice, cols: slice
) -> None:
    """In a mosaic a pixel comes whole from the first scene that has the most of its bands."""
    lacking = _missing_bands(held, nodata)
    if lacking.any():
        part = np.empty(held.shape, held.dtype)
        granule.read_into(part, nodata, rows, cols)
        np.copyto(held, part, where=_missing_bands(part, nodata) < lacking)


def _missing_bands(values: np.ndarray, nodata: Sequence[float]) -> np.ndarray:
    count = np.zeros(values.shape[1:], np.uint16)
    for band, marker in zip(values, nodata, strict=True):
        count += is_missing(band, marker)
    return count


def _derive(
    out: np.ndarray, index: Index, bands: Sequence[np.ndarray], storage: Sequence[BandStorage]
) -> None:
    """sum(above x physical) / (sum(below x physical) + constant), stored as `BandStorage.of_index` says."""
    above, below = np.zeros(out.shape, np.float32), np.full(out.shape, index.constant, np.float32)
    gaps = np.zeros(out.shape, bool)
    with np.errstate(all="ignore"):
        for values, (scale, offset, nodata), up, down in zip(
            bands, storage, index.above, index.below, strict=True
        ):
            gaps |= is_missing(values, nodata)
            physical = values * np.float32(scale) + np.float32(offset)
            above += np.float32(up) * physical
            below += np.float32(down) * physical
        above /= below
    gaps |= ~np.isfinite(above)
    scale, offset, nodata = BandStorage.of_index(out.dtype)
    stored = (above.clip(-INDEX_LIMIT, INDEX_LIMIT) - np.float32(offset)) / np.float32(scale)
    out[...] = np.where(gaps, np.float32(nodata), stored if out.dtype.kind == "f" else np.rint(stored))
