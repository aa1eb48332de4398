"""One full-covariance normal a class (Baumgartner et al. 2016, equations 6, 12 and 13)."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from math import lgamma, log, pi
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from geohmm.compute.store import Totals, exact
from geohmm.kernels import planes
from geohmm.kernels.emissions import add_moments, elliptical
from geohmm.kernels.lanes import WIDTH
from geohmm.model.emissions.emission import Density, Sampler, room_for_scores
from geohmm.model.features.standardise import SMALLEST_VARIANCE, Standardise
from geohmm.model.spectra import Spectra

GAP_ITERATIONS = 15


class Normal(Density, tag="normal"):
    means: np.ndarray  # (class, band)
    covariances: np.ndarray  # (class, band, band)

    @classmethod
    def fit(cls, name: str, rows: np.ndarray, weights: np.ndarray, units: Standardise) -> Any:
        return fit_normals(rows, weights)

    def complete_scores(self, values: np.ndarray, bands: np.ndarray) -> np.ndarray:
        classes = len(self.means)
        return self._scores(values, bands, np.zeros(classes), np.arange(classes + 1), 0.0)

    @cached_property
    def _whitening(self) -> Callable[[tuple[int, ...]], Any]:
        # With many bands or gaps, factorising again for each tile would cost more than the tile.
        remember = lru_cache(max(2, 2**23 // self.covariances.size))
        return remember(partial(_whitening, self.means, self.covariances))

    def _scores(
        self, values: np.ndarray, bands: np.ndarray, log_shares: np.ndarray, starts: np.ndarray, tails: float
    ) -> np.ndarray:
        whiten, log_scale = self._whitening(tuple(bands))
        half = len(bands) / 2
        if tails:
            constant = lgamma(tails / 2 + half) - lgamma(tails / 2) - half * log(tails * pi)
        else:
            constant = -half * log(2 * pi)
        out = room_for_scores(values, len(starts) - 1)
        constants = (constant + log_scale + log_shares).astype(np.float32)
        elliptical(values, whiten, constants, starts, tails, out)
        return out

    def statistics(
        self, spectra: Spectra, weights: np.ndarray, sampler: Sampler | None = None
    ) -> dict[str, np.ndarray]:
        """Sum the products of (pixel, 1). Missing bands enter by their expectation given the others."""
        sums = weighted_products(spectra.values, weights, self.means)
        classes, bands = self.means.shape
        for gap in spectra.gaps:
            values = gap.pack(spectra.values, gap.bands, np.nan)
            seen = weighted_products(
                values, gap.pack(weights, np.arange(classes), 0), self.means[:, gap.bands]
            )
            shared = self.covariances[:, gap.bands]
            slopes = np.linalg.solve(shared[:, :, gap.bands], shared).mT
            extend = np.zeros((classes, bands + 1, len(gap.bands) + 1))
            extend[:, :-1, :-1], extend[:, -1, -1] = slopes, 1
            sums += extend @ seen @ extend.mT
            sums[:, :-1, :-1] += seen[:, -1:, -1:] * (self.covariances - slopes @ shared)
        uncentre = np.tile(np.eye(bands + 1), (classes, 1, 1))  # centring kept the float32 sums accurate
        uncentre[:, :-1, -1] = self.means
        return {"moments": exact(uncentre @ sums @ uncentre.mT)}

    def refit(self, totals: Totals) -> Self:
        sums = totals.sum("moments")
        counts = sums[:, -1, -1].clip(0)
        averages = sums / np.maximum(counts, 1e-3)[:, None, None]
        means = averages[:, -1, :-1]
        covariances = averages[:, :-1, :-1] - means[:, :, None] * means[:, None]
        empty = counts < 0.01
        covariances[empty], means[empty] = self.covariances[empty], self.means[empty]
        # A class with few pixels for its bands makes up the number from the pooled covariance.
        borrowed = np.clip(1 - counts / (3 * means.shape[1] + 3), 0, 1)[:, None, None]
        covariances += borrowed * (pooled(counts, covariances) - covariances)
        return replace(self, means=means, covariances=invertible(covariances))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.means, self.covariances

    def reordered(self, order: np.ndarray) -> Self:
        return replace(self, means=self.means[order], covariances=self.covariances[order])

    def is_valid(self, classes: int, bands: int) -> bool:
        shaped = self.means.shape == (classes, bands) and self.covariances.shape == (classes, bands, bands)
        return shaped and bool(np.linalg.eigvalsh(self.covariances).min() > SMALLEST_VARIANCE / 2)


def fit_normals(rows: np.ndarray, weights: np.ndarray) -> Normal:
    """Fit normals to pixels (pixel, band) with `weights` (pixel, class).

    A band that a class never shows follows the other classes' regression.
    """
    spectra, members, bands = Spectra.from_rows(rows), planes.from_rows(weights, 0), rows.shape[1]
    normal = Normal(np.zeros((1, bands)), np.eye(bands)[None])
    if spectra.gaps:
        for _ in range(GAP_ITERATIONS // 3):
            normal = normal.refit(Totals(normal.statistics(spectra, members.sum(1, keepdims=True))))
    normal = normal.reordered(np.zeros(weights.shape[1], int))
    # Even complete pixels take two rounds: only the second is centred on the classes.
    for _ in range(GAP_ITERATIONS if spectra.gaps else 2):
        normal = normal.refit(Totals(normal.statistics(spectra, members)))
    return normal


def pooled(counts: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return the covariance within classes, drawn towards its diagonal as far as pixels are few for the
    bands.
    """
    within = np.average(covariances, 0, counts + 1e-9)
    # It must fade fast: classes of correlated bands differ most where the diagonal would drown them.
    doubt = 1 / (1 + (counts.sum() / len(within)) ** 3)
    return within + doubt * (np.diag(np.diag(within) + 0.01 * doubt) - within)


def invertible(covariances: np.ndarray) -> np.ndarray:
    """Raise the smallest variances of covariances, in any direction, to a floor."""
    variances, axes = np.linalg.eigh(covariances)
    floor = np.maximum(SMALLEST_VARIANCE, 1e-10 * variances[..., -1:])
    return (axes * np.maximum(variances, floor)[..., None, :]) @ axes.mT


def weighted_products(values: np.ndarray, weights: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return sums (class, band + 1, band + 1) of weighted products of (pixel - centre, 1), over complete
    pixels.
    """
    classes, bands = centres.shape
    below = np.tril_indices(bands + 1)
    lanes = planes.empty(classes, len(below[0]), WIDTH)
    lanes.fill(0)
    add_moments(values, weights, centres.astype(np.float32), planes.empty(bands + 2, values.shape[2]), lanes)
    sums = np.empty((classes, bands + 1, bands + 1))
    sums[:, *below] = sums.mT[:, *below] = lanes.sum(2, np.float64)
    return sums


def _whitening(means: np.ndarray, covariances: np.ndarray, bands: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Return the matrices that `elliptical` takes for these bands, and the logs of their determinants."""
    whiten = np.tril(np.linalg.inv(np.linalg.cholesky(covariances[:, bands][:, :, bands])))
    side = len(bands) + len(bands) % 2  # the kernel takes two rows and columns at a time
    matrices = np.zeros((len(means), side, side + 1), np.float32)
    matrices[:, : len(bands), : len(bands)] = whiten
    matrices[:, : len(bands), -1:] = -whiten @ means[:, bands, None]
    return matrices, np.log(whiten.diagonal(0, 1, 2)).sum(1)
