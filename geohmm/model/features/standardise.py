"""Stored values to planes that spread by about 1 round 0."""

from typing import Self

import numpy as np
from msgspec.structs import replace

from geohmm.io.raster.nodata import Storage
from geohmm.kernels import planes
from geohmm.kernels.planes import LARGEST, RING, standardise
from geohmm.model.bands import Bands
from geohmm.model.features.step import Step
from geohmm.model.spectra import Spectra, fewest_bands

SKEWED = 3.0
SMALLEST_VARIANCE = 1e-6  # that a class has in any direction; constant and repeated bands would have none


class Standardise(Step, tag="standardise"):
    """`z = (physical - centre) / spread`, or `log(max(z, floor))` where floor > 0. Arrays are (band,)."""

    centre: np.ndarray
    spread: np.ndarray
    floor: np.ndarray
    limit: float = LARGEST  # larger standardised values are faults, to be labelled but not fitted to
    timeless: tuple[int, ...] = ()  # bands, such as elevation, that classify no pixel alone

    @classmethod
    def identity(cls, bands: int) -> Self:
        return cls(np.zeros(bands), np.ones(bands), np.zeros(bands))

    @classmethod
    def fit(cls, sample: np.ndarray, *, logs: bool, timeless: tuple[int, ...] = ()) -> Self:
        """Fit to `sample` (band, pixel) of physical values; with `logs`, skewed bands are taken in logs."""
        bands = [np.sort(band[np.isfinite(band)]) for band in sample]
        centre, spread, floor, far = np.array([_standard(band, logs) for band in bands]).T
        # A class may never show a flag's other value, and would then be ruled out wherever that occurs.
        # In these units every class varies by at least the flag's step, so it counts, but only a little.
        steps = np.array([_step_of_flag(band) for band in bands])
        for band in np.flatnonzero(steps) if not steps.all() else ():
            centre[band], floor[band] = bands[band][len(bands[band]) // 2], 0
            spread[band] = steps[band] / np.sqrt(SMALLEST_VARIANCE)
        return cls(centre, spread, floor, 10 * max(float(far.max()), 100.0), timeless)

    def spectra(self, stored: np.ndarray, storage: Storage) -> Spectra:
        """Make a tile that holds `stored` (band, y, x) inside its ring."""
        bands, rows, cols = stored.shape
        shape = planes.padded(rows + 2 * RING), planes.padded(cols + 2 * RING)
        values, present = planes.empty(shape[0], bands, shape[1]), np.zeros(shape, np.uint16)
        values[:RING] = values[RING + rows :] = values[..., :RING] = values[..., RING + cols :] = np.nan
        gain, shift = storage.scale / self.spread, (storage.offset - self.centre) / self.spread
        standardise(np.ascontiguousarray(stored), storage.nodata, gain, shift, values, present)
        for band in np.flatnonzero(self.floor):
            values[:, band] = np.log(np.maximum(values[:, band], np.float32(self.floor[band])))
        if self.timeless:
            imaged = present - np.isfinite(values[:, self.timeless]).sum(1)
            unseen = imaged < fewest_bands(bands - len(self.timeless))
            np.copyto(values, np.nan, where=unseen[:, None])
            present[unseen] = 0
        return Spectra(values, present)

    def invert(self, means: np.ndarray, bands: Bands) -> tuple[np.ndarray, np.ndarray]:
        logged = self.floor > 0
        physical = np.where(logged, np.exp(means * logged), means) * self.spread + self.centre
        return physical, np.diag(np.where(logged, 1, self.spread))

    def reordered(self, order: np.ndarray) -> Self:
        return replace(self, centre=self.centre[order], spread=self.spread[order], floor=self.floor[order])

    def planes_from(self, planes: int, bands: Bands) -> int | None:
        sound = (
            self.centre.shape == self.spread.shape == self.floor.shape == (planes,)
            and (self.spread > 0).all()
            and (self.floor >= 0).all()
            and set(self.timeless) < set(range(planes))
        )
        return planes if sound else None


def _step_of_flag(ordered: np.ndarray) -> float:
    """Return how far the other values lie in a band that is nearly constant or has just a few; else 0."""
    if not len(ordered):
        return 0
    counts = np.diff(starts := np.flatnonzero(np.diff(ordered, prepend=-np.inf)), append=len(ordered))
    if counts.max() < 0.9 * len(ordered) and np.sort(counts)[-4:].sum() < 0.995 * len(ordered):
        return 0
    usual = ordered[starts[counts.argmax()]]
    others = np.abs(ordered[ordered != usual] - usual)
    return float(np.quantile(others, 0.9, method="nearest") if len(others) else abs(usual) or 1)


def _standard(values: np.ndarray, logs: bool) -> tuple[float, float, float, float]:
    """Return the centre, spread, floor, and the standardised size of nearly all values.

    None depends on the unit.
    """
    if not len(values):
        return 0, 1, 0, 0
    lowest, low, median, high, highest = np.quantile(
        values, [0.001, 0.05, 0.5, 0.95, 0.999], method="nearest"
    )
    deviations = values.clip(lowest, highest)
    deviations -= deviations.mean()
    squares = deviations * deviations
    if logs and median > lowest and np.mean(squares * deviations) > SKEWED * squares.mean() ** 1.5:
        margin = max(0.25 * (low - lowest), 0.002 * (median - lowest))
        spread = median - lowest + margin
        return lowest - margin, spread, margin / spread, 0
    spread = (high - low) / 3.3 or (highest - lowest) / 2 or np.ptp(values) / 2 or 1
    return median, spread, 0, max(highest - median, median - lowest) / spread
