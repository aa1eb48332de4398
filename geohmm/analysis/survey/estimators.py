"""Area and accuracy from a stratified sample (Stehman 2014, Int. J. Remote Sens. 35, 4923-4939).

Where the strata are the map's classes, these are the estimators of Olofsson et al. (2014).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from geohmm.analysis.survey.intervals import CAUTIOUS, Estimate, added, beta_limits, ratio, share_of_sum


@dataclass(frozen=True)
class Sample:
    """Labelled points, with classes numbered from 0. A `weight` is the area that a point stands for."""

    strata: np.ndarray
    weight: np.ndarray
    mapped: np.ndarray
    true: np.ndarray
    classes: int

    def matrix(self) -> np.ndarray:
        """The area of each pair of classes (map, reference)."""
        return sums_by(self.mapped, self.true, self.weight, (self.classes, self.classes))

    def areas(self) -> Estimate:
        """The true area of each class."""
        return self._total(*self._sums(self.true))

    def overall_accuracy(self) -> Estimate:
        return Estimate(*(part[0] for part in self._agreement(0, classes=1)))

    def users_accuracy(self) -> Estimate:
        return self._agreement(self.mapped)

    def producers_accuracy(self) -> Estimate:
        """Hits and omissions lie in different strata, and weigh differently, so each gets its own limits."""
        right, mapped = self.mapped == self.true, self._sums(self.mapped)[0]
        hits, misses = self._sums(self.true, right), self._sums(self.true, ~right)
        hit = self._total(*hits, possible=mapped > 0)
        miss = self._total(*misses, possible=mapped < mapped.sum(1, keepdims=True))
        both = self._variance([(1.0, *hits), (1.0, *misses)]).sum(0)
        return share_of_sum(hit, miss, covariance=(both - hit.se**2 - miss.se**2) / 2)

    def _total(self, yes: np.ndarray, squares: np.ndarray, possible: np.ndarray | bool = True) -> Estimate:
        """The area of a kind of point: what the strata that are mostly of that kind keep, plus the rest."""
        size, size_squares = self._sums(0, classes=1)
        variance = self._variance([(1.0, yes, squares)])
        parts = []
        for group in (yes > size / 2, (yes <= size / 2) & possible):
            area, rest, spread = ((part * group).sum(0) for part in (yes, size - yes, variance))
            parts.append(beta_limits(area, rest, spread, unseen=(size_squares / size * group).max(0)))
        return added(*parts)

    def _agreement(self, groups: np.ndarray | int, classes: int | None = None) -> Estimate:
        """The share of each group's area where map and reference agree: a ratio estimator."""
        right = self.mapped == self.true
        hits, misses = (self._sums(groups, chosen, classes) for chosen in (right, ~right))
        hit, miss = hits[0].sum(0), misses[0].sum(0)
        share = ratio(hit, hit + miss)
        variance = self._variance([(1 - share, *hits), (-share, *misses)]).sum(0)
        heaviest = ratio(hits[1] + misses[1], hits[0] + misses[0]).max(0)
        return beta_limits(hit, miss, variance, heaviest, CAUTIOUS).over(hit + miss)

    def _variance(self, kinds: list[tuple[np.ndarray | float, np.ndarray, np.ndarray]]) -> np.ndarray:
        """n / (n - 1) Σ w² (z - mean z)² by (stratum, class), for a z that is constant on each kind of point.

        A kind is its z with the Σ w and Σ w² of its points; z is 0 on all others.
        """
        size, size_squares = self._sums(0, classes=1)
        count = np.bincount(self._rows)[:, None]
        mean = sum(z * area for z, area, _ in kinds) / size
        spread = sum(z * (z - 2 * mean) * squares for z, _, squares in kinds) + mean**2 * size_squares
        return spread * count / np.maximum(count - 1, 1)

    def _sums(
        self, columns: np.ndarray | int, chosen: np.ndarray | bool = True, classes: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Σ w and Σ w² of the chosen points, by (stratum, column)."""
        shape, weight = (self._rows.max() + 1, classes or self.classes), self.weight * chosen
        return sums_by(self._rows, columns, weight, shape), sums_by(self._rows, columns, weight**2, shape)

    @cached_property
    def _rows(self) -> np.ndarray:
        """The strata from 0. One point has no variance, so such strata are collapsed, which overstates it."""
        rows = np.unique(self.strata, return_inverse=True)[1]
        count = np.bincount(rows)
        alone = count == 1
        partners = np.flatnonzero(alone) if alone.sum() > 1 else np.flatnonzero(~alone)
        if alone.any() and len(partners):
            rows[alone[rows]] = partners[np.bincount(rows, self.weight)[partners].argmin()]
        return np.unique(rows, return_inverse=True)[1]


def sums_by(
    rows: np.ndarray, columns: np.ndarray | int, amounts: np.ndarray | None, shape: tuple[int, int]
) -> np.ndarray:
    flat = np.bincount(rows * shape[1] + columns, amounts, shape[0] * shape[1])
    return flat.astype(float, copy=False).reshape(shape)


def cohens_kappa(matrix: np.ndarray) -> float:
    """Agreement beyond chance; NaN where map and reference are one and the same class."""
    shares = matrix / matrix.sum()
    chance = shares.sum(axis=0) @ shares.sum(axis=1)
    return float((shares.trace() - chance) / (1 - chance)) if chance < 1 else np.nan
