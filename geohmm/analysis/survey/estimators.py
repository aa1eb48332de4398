"""Area and accuracy from a stratified sample (Stehman 2014, Int. J. Remote Sens. 35, 4923-4939).

Where the strata are the map's classes, these are the estimators of Olofsson et al. (2014). Districts, which
may each have many points, a few or none, get a composite estimator.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from geohmm.analysis.survey.intervals import (
    CAUTIOUS,
    TAIL,
    Estimate,
    add_estimates,
    beta_limits,
    ratio,
    share_of_sum,
)

# In each district the whole sample counts as this many points. A map's errors come in whole fields and
# differ between districts, so more would make the intervals too narrow.
BORROWED = 4
MOST_ROUNDS = 500


@dataclass(frozen=True)
class Crosstab:
    """Pairs of a `mapped` and a `true` class, as places in `names`. The `weight` of a pair is its pixels.

    The names are the map's classes, then any that only the reference has, the rejected pixels and nodata.
    """

    names: list[str]
    mapped: np.ndarray
    true: np.ndarray
    weight: np.ndarray

    def matrix(self) -> np.ndarray:
        """Return the weight of each pair of classes (map, reference)."""
        return sums_by(self.mapped, self.true, self.weight, (len(self.names),) * 2)

    def counts(self) -> np.ndarray:
        """Return the confusion matrix (map, reference)."""
        return self.matrix().astype(int)

    @np.errstate(invalid="ignore")
    def accuracies(self) -> list[Estimate]:
        """Return the overall, user's and producer's accuracy. Only a random sample has intervals."""
        counts = self.matrix()
        shares = counts.trace() / counts.sum(), *(counts.diagonal() / counts.sum(axis) for axis in (1, 0))
        return [Estimate(share, *[share * np.nan] * 3) for share in shares]

    def kappa(self) -> float:
        """Return Cohen's agreement beyond chance; NaN where map and reference are one and the same class."""
        shares = (matrix := self.matrix()) / matrix.sum()
        chance = shares.sum(0) @ shares.sum(1)
        return float((shares.trace() - chance) / (1 - chance)) if chance < 1 else np.nan

    def coding_doubt(self) -> str:
        """Return a complaint if another pairing of the classes agrees far better, or else an empty text."""
        counts = self.counts()[:-2, :-2]
        if counts.sum() < 30 or (given := counts.trace() / counts.sum()) >= 0.6:
            return ""
        from scipy.optimize import linear_sum_assignment

        best = counts[linear_sum_assignment(counts, True)].sum() / counts.sum()
        if best < given + 0.3:
            return ""
        return (
            f"the reference agrees with {given:.0%} of the map, but with {best:.0%} in another pairing "
            "of classes; "
            "check --field and the codes, which `assess --match` pairs and `geohmm recode` changes"
        )


@dataclass(frozen=True)
class Sample(Crosstab):
    """The labelled points of a stratified random sample. A `weight` is the area that a point stands for."""

    strata: np.ndarray

    def counts(self) -> np.ndarray:
        return sums_by(self.mapped, self.true, None, (len(self.names),) * 2)

    def areas(self) -> Estimate:
        """Estimate the true area of each class."""
        return self._total(self._sums(self.true))

    def accuracies(self) -> list[Estimate]:
        right, mapped = self.mapped == self.true, self._sums(self.mapped)[0]
        # A class's hits and omissions lie in different strata, and weigh differently, so each gets limits.
        hits, misses = self._sums(self.true, right), self._sums(self.true, ~right)
        hit, miss = self._total(hits, mapped > 0), self._total(misses, mapped < mapped.sum(1, keepdims=True))
        covariance = (self._variance((1, hits), (1, misses)).sum(0) - hit.se**2 - miss.se**2) / 2
        overall = Estimate(*(part[0] for part in self._agreement(0)))
        return [overall, self._agreement(self.mapped), share_of_sum(hit, miss, covariance)]

    def _total(self, sums: np.ndarray, possible: np.ndarray | bool = True) -> Estimate:
        """Estimate the area of a kind of point: what the strata that are mostly of that kind keep, plus the
        rest.
        """
        yes, (size, size_squares), variance = sums[0], self._strata_sums, self._variance((1, sums))
        parts = []
        for group in (yes > size / 2, (yes <= size / 2) & possible):
            area, rest, spread = ((part * group).sum(0) for part in (yes, size - yes, variance))
            parts.append(beta_limits(area, rest, spread, unseen=(size_squares / size * group).max(0)))
        return add_estimates(*parts)

    @np.errstate(invalid="ignore")
    def _agreement(self, groups: np.ndarray | int) -> Estimate:
        """Estimate the share of each group's area where map and reference agree, as a ratio."""
        right = self.mapped == self.true
        hits, misses = self._sums(groups, right), self._sums(groups, ~right)
        hit, miss, (area, squares) = hits[0].sum(0), misses[0].sum(0), hits + misses
        share = ratio(hit, hit + miss)
        variance = self._variance((1 - share, hits), (-share, misses)).sum(0)
        return Estimate(
            *beta_limits(hit, miss, variance, ratio(squares, area).max(0), CAUTIOUS) / (hit + miss)
        )

    def _variance(self, *kinds: tuple[np.ndarray | int, np.ndarray]) -> np.ndarray:
        """Return n / (n - 1) Σ w² (z - mean z)² by (stratum, class), for a z that is constant on each kind of
        point.

        A kind is its z with the `_sums` of its points; z is 0 on all others.
        """
        (size, size_squares), count = self._strata_sums, np.bincount(self._rows)[:, None]
        mean = sum(z * sums[0] for z, sums in kinds) / size
        spread = sum(z * (z - 2 * mean) * sums[1] for z, sums in kinds) + mean**2 * size_squares
        return spread * count / np.maximum(count - 1, 1)

    def _sums(self, columns: np.ndarray | int, chosen: np.ndarray | bool = True) -> np.ndarray:
        """Return Σ w and Σ w² of the chosen points, each by (stratum, column)."""
        shape = self._rows.max() + 1, len(self.names)
        return np.array(
            [sums_by(self._rows, columns, self.weight**power * chosen, shape) for power in (1, 2)]
        )

    @cached_property
    def _strata_sums(self) -> np.ndarray:
        return self._sums(0)[..., :1]

    @cached_property
    def _rows(self) -> np.ndarray:
        """The strata from 0. One point has no variance, so such strata are collapsed, which overstates it."""
        _, rows, count = np.unique(self.strata, return_inverse=True, return_counts=True)
        alone = count == 1
        if len(partners := np.flatnonzero(alone if alone.sum() > 1 else ~alone)):
            rows[alone[rows]] = partners[np.bincount(rows, self.weight)[partners].argmin()]
        return np.unique(rows, return_inverse=True)[1]


def sums_by(
    rows: np.ndarray, columns: np.ndarray | int, amounts: ArrayLike | None, shape: tuple[int, ...]
) -> np.ndarray:
    """Add up `amounts` in a table of this shape, or without them count the entries."""
    return np.bincount(rows * shape[1] + columns, amounts, np.prod(shape)).reshape(shape)


def district_areas(
    sample: Sample, members: np.ndarray, sizes: np.ndarray, pixels: np.ndarray, whole: np.ndarray
) -> Estimate:
    """Estimate areas (district, class). Districts that do not overlap add up to `sample.areas()`.

    `members` holds rows of districts and of the points in them. `sizes` and `pixels` are the mapped
    areas (district, class), and `whole` those of all the ground that was sampled.
    """
    district, point = members
    if len(set(point)) < len(point) or sizes.sum() > 1.001 * whole.sum():
        return _composite(sample, district, point, sizes, pixels)
    # The ground outside the districts is one more.
    of_point = np.full(len(sample.weight), len(sizes))
    of_point[point] = district
    sizes, pixels = np.vstack([sizes, (whole - sizes.sum(0)).clip(0)]), np.vstack([pixels, whole + np.inf])
    value, se, low, high = _composite(sample, of_point, slice(None), sizes, pixels)
    value = _fit_totals(value, sizes.sum(1), sample.matrix().sum(0))
    return Estimate(*(part[:-1] for part in (value, se, np.minimum(low, value), np.maximum(high, value))))


def _composite(
    sample: Sample, district: np.ndarray, point: np.ndarray | slice, sizes: np.ndarray, pixels: np.ndarray
) -> Estimate:
    """Share out each mapped class by the district's points together with the whole sample's rates."""
    mapped, true, weight = sample.mapped[point], sample.true[point], sample.weight[point]
    matrix = sample.matrix()
    # The share of each mapped class (row) that is truly each class; without points, the overall shares.
    rates = _shares(np.where(matrix.any(axis=1, keepdims=True), matrix, matrix.sum(0)))
    by = partial(sums_by, district, shape=sizes.shape)
    counts = by(mapped, None)
    points = counts.sum(1, keepdims=True)
    # A point counts for 1 on average in its district, and for less where the design put more of them.
    worth = weight * points[district, 0] / by(mapped, weight).sum(1)[district]
    prior = BORROWED * _shares(sizes) * (1 - counts / np.maximum(pixels, 1)).clip(0)
    unit = ratio(sizes, by(mapped, worth) + prior)
    weight, borrowed = worth * unit[district, mapped], prior * unit
    local_squares, borrowed_squares = by(mapped, weight**2), borrowed**2 / (prior + 1)
    parts, squares = [], local_squares + borrowed_squares
    for group in (rates > 0.5, rates <= 0.5):
        inside, chosen = group[mapped, true], rates * group
        yes = borrowed @ chosen + by(true, weight * inside)
        # Residuals are from the whole sample's rates, since a few points say little of their spread.
        variance = local_squares @ chosen**2 + borrowed_squares @ (chosen * (1 - rates))
        variance += by(true, weight**2 * (1 - 2 * rates[mapped, true]) * inside)
        unseen = ratio(ratio(squares**2, sizes) @ group, squares @ group)  # a mean that favours heavy points
        parts.append(beta_limits(yes, sizes @ group - yes, variance, unseen, CAUTIOUS))
    value, _, low, high = found = add_estimates(*parts)
    # One wrong field can be all that the map shows of a class. So a class that is small enough for the
    # district's points to have missed may be absent, unless a point confirms it; and likewise for the rest.
    area, confirmed = sizes.sum(1, keepdims=True), by(true, None)
    missable = area / (points / -np.log(TAIL) + BORROWED)
    low[(confirmed == 0) & (value < missable)] = 0
    np.copyto(high, area, where=(confirmed == points) & (area - value < missable))
    return found


def _shares(rows: np.ndarray) -> np.ndarray:
    return ratio(rows, rows.sum(1, keepdims=True))


def _fit_totals(table: np.ndarray, row_totals: np.ndarray, column_totals: np.ndarray) -> np.ndarray:
    """Scale a table's rows and columns to these totals, by iterative proportional fitting."""
    column_totals = column_totals * row_totals.sum() / column_totals.sum()
    for _ in range(MOST_ROUNDS):
        table = table * ratio(row_totals, table.sum(1))[:, None]
        table *= ratio(column_totals, table.sum(0))
        if np.allclose(table.sum(1), row_totals, rtol=1e-12, atol=0):
            break
    return table
