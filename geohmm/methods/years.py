"""A hidden Markov model over rows, columns and years: `bp` in each year, and a chain through each pixel."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from geohmm.compute.store import Totals, exact
from geohmm.io.raster.nodata import Storage
from geohmm.kernels import planes
from geohmm.kernels.counts import Core
from geohmm.kernels.lanes import WIDTH
from geohmm.kernels.years import Links, Sums, log_probabilities, pass_years, reweigh
from geohmm.methods.decoder import Tile, decoder_of
from geohmm.model.features.filters import Denoise
from geohmm.model.model import Model
from geohmm.model.spectra import Spectra

RAREST = 1e-4  # of the learnt transitions, so that strong evidence can show one that EM never met
SHARPNESS = 0.1, 30.0
LEAP = 1.5  # over-relaxation of the sharpness's Newton step, which EM alone takes slowly
ITERATIONS = 40
SCALINGS = 20


class Year(NamedTuple):
    """One year's probabilities, and how `segment` would smooth them."""

    model: Model
    storage: Storage
    places: np.ndarray  # each band's class among those of all years
    denoise: Denoise

    @classmethod
    def of(
        cls, model: Model, storage: Storage, places: np.ndarray, classes: int, sample: np.ndarray
    ) -> "Year":
        """Prepare a year. `sample` holds stored values (band, y, x), whose noise sets the filter."""
        spectra = model.features.spectra(sample, storage)
        logs = planes.empty(len(spectra.values), classes, spectra.values.shape[2])
        log_probabilities(spectra.values, places, logs)
        return cls(model, storage, places, Denoise.fit(Spectra(logs, spectra.present)))

    def evidence(self, spectra: Spectra, out: np.ndarray) -> None:
        """Fill `out` with log-probabilities, averaged over like neighbours.

        One pixel's noisy evidence would never outweigh a rare transition, which a whole field's does.
        """
        log_probabilities(spectra.values, self.places, out)
        self.denoise.apply(out)

    def labels(self, tile: Tile, factors: np.ndarray) -> np.ndarray:
        """Decode columns and rows, given the other years' `factors`. Labels are this year's bands."""
        weighed = planes.empty(*tile.spectra.values.shape)
        reweigh(tile.spectra.values, self.places, factors, weighed)
        scores = self.model.emission.scores(Spectra(weighed, tile.spectra.present))
        return decoder_of(self.model).decode(tile, scores, None, range(1)).labels


@dataclass(frozen=True)
class Chain:
    """How a pixel's class follows from the year before."""

    rotation: np.ndarray  # (from, to), with rows that add up to 1
    sharpness: np.ndarray  # (year,), the power that calibrates a year's probabilities
    shares: np.ndarray  # (year, class), their mean once calibrated; 0 for a class that the year lacks
    steps: np.ndarray  # (year - 1,), how many times `rotation` acts between two inputs
    is_given: bool = False  # the rotation is the user's, and stays

    @classmethod
    def first(cls, has: np.ndarray, steps: np.ndarray, rotation: np.ndarray | None) -> "Chain":
        """Return EM's start for years that have the classes `has` (year, class): by default, no link."""
        uniform = np.full((has.shape[1],) * 2, 1 / has.shape[1])
        first = uniform if rotation is None else rotation
        return cls(first, np.ones(len(has)), _normalise(has * 1.0), steps, rotation is not None)

    @cached_property
    def lifts(self) -> np.ndarray:
        """Return `P(from, to) / (P(from) P(to))` for each step, as probabilities hold their priors already.

        Iterative proportional fitting keeps the rotation's odds ratios and gives each year its own shares,
        so a crop may spread in one year, or be absent from it.
        """
        moves = np.array([np.linalg.matrix_power(self.rotation, step) for step in self.steps]).clip(1e-7)
        before, after = self.shares[:-1, :, None], self.shares[1:, None]
        lifts = moves / (before * moves).sum(1, keepdims=True)
        for _ in range(SCALINGS):
            lifts /= (lifts * after).sum(2, keepdims=True)
            lifts /= (lifts * before).sum(1, keepdims=True)
        return lifts

    def follow(self, evidence: np.ndarray, core: Core) -> Totals:
        """Replace `evidence` (year, y, class, x) by the other years' factors, and count over the `core`."""
        years, height, classes, width = evidence.shape
        rows, cols = np.zeros(height, np.float32), np.zeros(width, np.float32)
        rows[core[0] : core[1]] = cols[core[2] : core[3]] = 1
        parts = self.sharpness, self.shares, self.lifts, self.steps == 1
        shapes = (classes, classes), (years, classes), (years, 2)
        sums = Sums(*(np.zeros((*shape, WIDTH), np.float32) for shape in shapes))
        pass_years(
            evidence, Links(*(np.ascontiguousarray(part, np.float32) for part in parts)), rows, cols, sums
        )
        return Totals({name: exact(lanes.sum(-1, float)) for name, lanes in sums._asdict().items()})

    def learn(self, totals: Totals) -> "Chain":
        """Take EM's M step. The sharpness takes one step of Newton's method."""
        slope, curvature = totals.sum("newton").T
        leap = (LEAP * slope / (curvature.clip(0) + 1) / self.sharpness).clip(-0.5, 0.5)
        shares = _normalise((totals.sum("shares") + 1e-3) * (self.shares > 0))
        # One pixel's worth of independent years stands in for a class that is never seen.
        rotation = _normalise(_normalise(totals.sum("pairs") + shares.mean(0)) + RAREST)
        return replace(
            self,
            rotation=self.rotation if self.is_given else rotation,
            sharpness=(self.sharpness * np.exp(leap)).clip(*SHARPNESS),
            shares=shares,
        )

    def fitted(self, sample: np.ndarray) -> "Chain":
        """Return the chain after EM on some pixels' evidence (year, pixel, class)."""
        evidence = np.array([planes.from_rows(rows) for rows in sample])
        chain, core = self, (0, evidence.shape[1], 0, evidence.shape[3])
        for _ in range(ITERATIONS):
            chain = chain.learn(chain.follow(planes.copy(evidence), core))
        return chain

    def divergence(self, other: "Chain") -> float:
        """Return the Kullback-Leibler divergence of the `other` rotation from this, for one transition."""
        ratios = (self.rotation + 1e-30) / (other.rotation + 1e-30)
        return float(self.shares.mean(0) @ (self.rotation * np.log(ratios)).sum(1))


def _normalise(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(-1, keepdims=True)
