"""Products over bands of the five univariate families (Baumgartner et al. 2016, section 3.3)."""

from collections.abc import Callable
from functools import cached_property
from math import lgamma, log, pi
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from geohmm.compute.store import SAMPLE, Totals
from geohmm.kernels.emissions import univariate
from geohmm.model.emissions.emission import Density, Sampler, room_for_scores
from geohmm.model.features.standardise import SMALLEST_VARIANCE, Standardise
from geohmm.model.spectra import Spectra

Parameters = tuple[float, float]
LARGEST_SHAPE = 1e6  # a constant band has no finite one


class Family(NamedTuple):
    """`fit(values, weights that sum to 1)` maximises the likelihood.

    The two parameters are those of the `scipy.stats` distribution: shape and scale, or for the
    normal, location and scale. `terms` turns them into the terms of the `univariate` kernel.
    """

    scipy_name: str
    fit: Callable[[np.ndarray, np.ndarray], Parameters]
    terms: Callable[[float, float], dict[int, float]]

    def call(self, function: str, parameters: Parameters, *values: np.ndarray) -> Any:
        """Call a function of the SciPy distribution, such as `cdf`."""
        from scipy import stats  # half a second that only the selectors need spend

        return getattr(getattr(stats, self.scipy_name), function)(*values, parameters[0], scale=parameters[1])


def _fit_normal(values: np.ndarray, weights: np.ndarray) -> Parameters:
    mean = weights @ values
    return mean, max(np.sqrt(weights @ (values - mean) ** 2), LARGEST_SHAPE**-0.5)


def _fit_gamma(values: np.ndarray, weights: np.ndarray) -> Parameters:
    from scipy.special import digamma, polygamma

    mean = weights @ values
    gap = max(log(mean) - weights @ np.log(values), 0.5 / LARGEST_SHAPE)
    shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    for _ in range(4):
        shape -= (log(shape) - digamma(shape) - gap) / (1 / shape - polygamma(1, shape))
    return shape, mean / shape


def _fit_inverse_gaussian(values: np.ndarray, weights: np.ndarray) -> Parameters:
    mean = weights @ values
    scale = 1 / max(weights @ (1 / values) - 1 / mean, 1 / LARGEST_SHAPE)
    return mean / scale, scale


def _fit_nakagami(values: np.ndarray, weights: np.ndarray) -> Parameters:
    """Fit a gamma density to the squares, which have one."""
    shape, scale = _fit_gamma(values**2, weights)
    return shape, np.sqrt(shape * scale)


def _fit_weibull(values: np.ndarray, weights: np.ndarray) -> Parameters:
    logs = np.log(values / values.max())
    mean = weights @ logs
    largest = LARGEST_SHAPE**0.5
    shape = 1.28 / max(np.sqrt(weights @ (logs - mean) ** 2), 1.28 / largest)
    for _ in range(50):  # Newton's method on the profile likelihood
        tilted = weights * np.exp(shape * logs)
        tilted /= tilted.sum()
        first = tilted @ logs
        step = (first - mean - 1 / shape) / (tilted @ (logs - first) ** 2 + 1 / shape**2)
        before, shape = shape, min(max(shape - step, shape / 2), largest)
        if abs(shape - before) < 1e-8 * shape:
            break
    return shape, values.max() * (weights @ np.exp(shape * logs)) ** (1 / shape)


FAMILIES = {
    "normal": Family(
        "norm", _fit_normal, lambda mean, sd: {0: mean, 1: -log(sd) - log(2 * pi) / 2, 4: -0.5 / sd**2}
    ),
    "gamma": Family(
        "gamma", _fit_gamma, lambda a, scale: {1: -lgamma(a) - a * log(scale), 2: a - 1, 3: -1 / scale}
    ),
    "inverse-gaussian": Family(
        "invgauss",
        _fit_inverse_gaussian,
        lambda mu, scale: {0: mu * scale, 1: log(scale / (2 * pi)) / 2, 2: -1.5, 5: -0.5 / (mu**2 * scale)},
    ),
    "nakagami": Family(
        "nakagami",
        _fit_nakagami,
        lambda m, scale: {1: log(2) + m * log(m / scale**2) - lgamma(m), 2: 2 * m - 1, 4: -m / scale**2},
    ),
    "weibull": Family(
        "weibull_min",
        _fit_weibull,
        lambda c, scale: {1: log(c) - c * log(scale), 2: c - 1, 6: c, 7: -c * log(scale)},
    ),
}


BINS = 64


def _bayes(family: Family, parameters: Parameters, values: np.ndarray, weights: np.ndarray) -> float:
    return -weights @ family.call("logpdf", parameters, values)


def _kolmogorov_smirnov(
    family: Family, parameters: Parameters, values: np.ndarray, weights: np.ndarray
) -> float:
    """Return the statistic itself, since its p-value underflows on large samples."""
    excess = np.cumsum(weights) - family.call("cdf", parameters, values)
    return max(excess.max(), (weights - excess).max())


def _kullback_leibler(
    family: Family, parameters: Parameters, values: np.ndarray, weights: np.ndarray
) -> float:
    """Compute the divergence over bins of about equal weight, whose edges lie between distinct values."""
    cumulative = np.cumsum(weights)
    rises = np.flatnonzero(np.diff(values))
    if not len(rises):
        return 0
    nearest = np.searchsorted(cumulative[rises], np.arange(1, BINS) / BINS)
    cuts = rises[np.unique(np.minimum(nearest, len(rises) - 1))]
    edges = (values[cuts] + values[cuts + 1]) / 2
    seen = np.diff(cumulative[cuts], prepend=0, append=1).clip(1e-300)
    expected = np.diff(family.call("cdf", parameters, edges), prepend=0, append=1).clip(1e-300)
    return seen @ np.log(seen / expected)


MISFITS = {"select-bayes": _bayes, "select-ks": _kolmogorov_smirnov, "select-kl": _kullback_leibler}


MARGIN = 0.05  # in standardised units, between the lowest value of a shifted band and its zero


class Univariate(Density, tag="univariate"):
    """Densities are those of `1 + gain x standardised value`: the physical value over the band's median.

    A band with zeros or negative values is first shifted to lie just above zero. Values under
    `floor`, which is half the lowest value fitted, are raised to it.
    """

    rule: str  # a family or a selector
    gain: np.ndarray  # (band,)
    floor: np.ndarray
    families: list[list[str]]  # (class, band)
    parameters: np.ndarray  # (class, band, 2)
    fewest_pixels = 2

    @classmethod
    def fit(cls, name: str, rows: np.ndarray, weights: np.ndarray, units: Standardise) -> Self:
        lowest = np.fmin.reduce(rows, initial=0).astype(float)
        zero = -units.centre / units.spread
        gain = -1 / np.where(zero < lowest - 1e-5, zero, lowest - MARGIN)
        classes = weights.shape[1]
        blank = cls(name, gain, (1 + gain * lowest) / 2, [["normal"] * len(gain)], np.ones((1, len(gain), 2)))
        # A class that never shows a band takes that band's density from all classes together.
        together = blank._fitted(rows, weights.sum(1, keepdims=True))
        return together.reordered(np.zeros(classes, int))._fitted(rows, weights)

    def _fitted(self, rows: np.ndarray, weights: np.ndarray) -> Self:
        families, parameters = [list(names) for names in self.families], self.parameters.copy()
        for band, column in enumerate(rows.T):
            order = np.argsort(column)[: np.isfinite(column).sum()]
            values = np.maximum(1 + self.gain[band] * column[order], self.floor[band])
            for k, shares in enumerate(weights[order].T.astype(float)):
                used = shares > 1e-3
                if shares.sum() >= self.fewest_pixels and used.any():
                    varied = self._varied(values[used], shares[used] / shares[used].sum(), band)
                    families[k][band], parameters[k, band] = self._choose(*varied)
        return replace(self, families=families, parameters=parameters)

    def _varied(self, values: np.ndarray, weights: np.ndarray, band: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the values, or if they vary less than any class may, two that lie so far apart."""
        mean, least = weights @ values, self.gain[band] * np.sqrt(SMALLEST_VARIANCE)
        if weights @ (values - mean) ** 2 >= least**2:
            return values, weights
        return np.array([max(mean - least, mean / 2), mean + least]), np.full(2, 0.5)

    def _choose(self, values: np.ndarray, weights: np.ndarray) -> tuple[str, Parameters]:
        if self.rule in FAMILIES:
            return self.rule, FAMILIES[self.rule].fit(values, weights)
        fits = {name: family.fit(values, weights) for name, family in FAMILIES.items()}
        return min(
            fits.items(), key=lambda fit: MISFITS[self.rule](FAMILIES[fit[0]], fit[1], values, weights)
        )

    @cached_property
    def _terms(self) -> np.ndarray:
        terms = np.zeros((*self.parameters.shape[:2], 8), np.float32)
        for k, band in np.ndindex(terms.shape[:2]):
            for place, term in FAMILIES[self.families[k][band]].terms(*self.parameters[k, band]).items():
                terms[k, band, place] = term
        return terms

    def complete_scores(self, values: np.ndarray, bands: np.ndarray) -> np.ndarray:
        out = room_for_scores(values, len(self.families))
        gain, floor = self.gain[bands].astype(np.float32), self.floor[bands].astype(np.float32)
        univariate(values, gain, floor, np.ascontiguousarray(self._terms[:, bands]), out)
        return out

    def statistics(self, spectra: Spectra, weights: np.ndarray, sampler: Sampler) -> dict[str, np.ndarray]:
        """Take a sample, since Weibull and the selectors have no sufficient statistics."""
        rows, cols, positions = sampler(spectra.valid)
        return {SAMPLE: np.column_stack([positions, spectra.values[rows, :, cols], weights[rows, :, cols]])}

    def refit(self, totals: Totals) -> Self:
        return self._fitted(*np.hsplit(totals.sample(), [len(self.gain)]))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        both = np.empty_like(self.parameters)
        for k, band in np.ndindex(both.shape[:2]):
            both[k, band] = FAMILIES[self.families[k][band]].call("stats", tuple(self.parameters[k, band]))
        variances = both[..., 1] / self.gain**2
        return (both[..., 0] - 1) / self.gain, variances[..., None] * np.eye(len(self.gain))

    def reordered(self, order: np.ndarray) -> Self:
        return replace(self, families=[self.families[k] for k in order], parameters=self.parameters[order])

    def is_valid(self, classes: int, bands: int) -> bool:
        return (
            self.rule in FAMILIES | MISFITS
            and self.gain.shape == self.floor.shape == (bands,)
            and self.parameters.shape == (classes, bands, 2)
            and [sum(name in FAMILIES for name in names) for names in self.families] == [bands] * classes
            and all((array > 0).all() for array in (self.gain, self.floor, self.parameters))
        )

    @property
    def name(self) -> str:
        return self.rule

    def choices(self) -> dict[str, Any]:
        return {"families": self.families} if self.rule in MISFITS else {}
