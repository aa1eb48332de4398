"""Standardised pixels, some of which may lack bands."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from geohmm.kernels import planes
from geohmm.kernels.planes import gap_runs, move_runs
from geohmm.options import MAX_BANDS

_BAND_KEYS = np.random.default_rng(0).integers(2**63, size=MAX_BANDS)


def fewest_bands(bands: int) -> int:
    """Return how many bands a pixel needs to be classified: a quarter of the bands, or three."""
    return min(-(-bands // 4), 3)


class Gap(NamedTuple):
    """The pixels that have the same incomplete set of `bands`."""

    bands: np.ndarray
    runs: np.ndarray  # (run, 4), starting with row, start and stop

    def pack(self, source: np.ndarray, channels: np.ndarray, fill: float) -> np.ndarray:
        """Return these pixels' `channels` of `source`, as planes of their own."""
        packed = planes.room_for((self.runs[:, 2] - self.runs[:, 1]).sum(), len(channels))
        packed[-1] = fill
        move_runs(source, self.runs, channels, packed, False)
        return packed

    def unpack(self, packed: np.ndarray, target: np.ndarray) -> None:
        """Undo `pack`, for all channels."""
        move_runs(target, self.runs, np.arange(packed.shape[1]), packed, True)


@dataclass
class Spectra:
    values: np.ndarray  # planes (y, band, x)
    present: np.ndarray  # (y, x), the number of bands that each pixel has
    roughness: np.ndarray | None = None  # planes (y, 1, x), if the model measures it

    @classmethod
    def from_rows(cls, rows: np.ndarray, roughness: np.ndarray | None = None) -> "Spectra":
        values = planes.from_rows(rows)
        rough = None if roughness is None else planes.from_rows(roughness[:, None])
        return cls(values, np.isfinite(values).sum(1), rough)

    @cached_property
    def valid(self) -> np.ndarray:
        return self.present >= fewest_bands(self.values.shape[1])

    @cached_property
    def gaps(self) -> list[Gap]:
        incomplete = self.valid & (self.present < self.values.shape[1])
        if not incomplete.any():
            return []
        runs = gap_runs(self.values, incomplete, _BAND_KEYS)
        runs = runs[np.argsort(runs[:, 3], kind="stable")]
        groups = np.split(runs, np.flatnonzero(np.diff(runs[:, 3])) + 1)
        return [
            Gap(np.flatnonzero(np.isfinite(self.values[group[0, 0], :, group[0, 1]])), group)
            for group in groups
        ]
