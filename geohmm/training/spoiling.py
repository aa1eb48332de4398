"""Spoiled copies of training series, so that a model has seen the trouble that other ground will have.

docs/accuracy.md gives the error without each kind.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from geohmm.model.bands import Bands
from geohmm.model.features.season import Filler

GAIN = 0.05  # the standard deviation of a copy's brightness
BAND_GAIN = 0.02  # and of each band's, both through the season and on each date
VEILED = 0.05  # of the dates, under haze or shadow that no mask marks
MOST_DROPPED = 0.3  # of the dates
CUT_OFF, LONG_GAP, LOST_SENSOR, LIKE_SCENE = 0.4, 0.1, 0.1, 0.25  # shares of the copies
MENDED = 0.5  # of the copies
GAP_DAYS = 30, 100
SHIFTS = np.array([-20, -6, -3, -1, 0, 0, 1, 3, 6, 20])  # days by which a field is early or late


@dataclass(frozen=True)
class Spoiler:
    """Spoils and fills series of physical values of `bands`. `scene` (band, pixel) samples all the ground."""

    filler: Filler
    bands: Bands
    scene: np.ndarray

    def features(self, series: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the features (pixel, feature) of one spoiled copy of each series (pixel, band)."""
        spoiled = self._veiled(_mended(series, classes, rng), rng)
        lost = self._lost(len(series), rng) & ~self.bands.timeless
        # A copy keeps some observation.
        lost[(lost | np.isnan(spoiled) | self.bands.timeless).all(1)] = False
        spoiled[lost] = np.nan
        parts = zip(np.array_split(spoiled, len(SHIFTS)), SHIFTS, strict=True)
        return np.hstack([self.filler.shifted(days)(part.T) for part, days in parts]).T

    def _veiled(self, series: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Give reflectance other gains, and a few optical dates haze or shadow that no mask marks."""
        count, variables, images = len(series), self.bands.variable_numbers, self.bands.image_numbers
        reflects = self.filler.plan.roots[variables]
        gains = rng.normal(0, GAIN, (count, 1)) + rng.normal(0, BAND_GAIN, (count, max(variables) + 1))
        gains = gains.astype(np.float32)[:, variables] + BAND_GAIN * rng.standard_normal(
            series.shape, np.float32
        )
        veils = rng.uniform(-1, 1, (count, images.max() + 1)).astype(np.float32)
        veils = (veils * (rng.random(veils.shape) < VEILED))[:, images]
        veils *= np.equal(self.bands.sensors, "optical") & ~self.bands.timeless
        # Reflectance goes up to half way to a cloud's or to 0, and an index all the way to its extremes.
        extremes = pd.DataFrame(series[:500].T).groupby(np.where(reflects, -1, variables))
        low, high = (extremes.transform(end).agg(end, axis=1).to_numpy() for end in ("min", "max"))
        moves = np.where(veils > 0, high, low * ~reflects) - series
        return series * (1 + gains * reflects) + np.nan_to_num(abs(veils) * moves) * (
            1 - reflects / np.float32(2)
        )

    def _lost(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Choose the values (copy, band) that become gaps."""
        days, images = self.bands.days, self.bands.image_numbers
        names, sensors = np.unique(self.bands.sensors, return_inverse=True)
        lost = (rng.random((count, images.max() + 1)) < rng.uniform(0, MOST_DROPPED, (count, 1)))[:, images]
        kind = np.searchsorted(
            np.cumsum([CUT_OFF, LONG_GAP, LOST_SENSOR, LIKE_SCENE]), rng.random((count, 1))
        )
        day = rng.uniform(days.min(), days.max(), (count, 1))
        of_sensor = sensors == rng.integers(len(names), size=(count, 1))
        lost |= (kind == 0) & (days > day)
        lost |= (kind == 1) & of_sensor & (abs(days - day) < rng.uniform(*GAP_DAYS, (count, 1)) / 2)
        lost |= (kind == 2) & of_sensor
        return np.where(
            kind == 3, np.isnan(self.scene.T)[rng.integers(self.scene.shape[1], size=count)], lost
        )


def _mended(series: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fill the gaps of some series from well-seen ones of their class, so that gaps mark no class."""
    order, counts = np.argsort(classes, kind="stable"), np.bincount(classes)
    places = (np.cumsum(counts) - counts)[classes] + rng.integers(counts[classes], size=(8, len(classes)))
    offered = order[places]
    donors = offered[np.isfinite(series).sum(1)[offered].argmax(0), range(len(classes))]
    return np.where(np.isnan(series) & (rng.random((len(series), 1)) < MENDED), series[donors], series)
