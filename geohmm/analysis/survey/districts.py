"""Class areas in districts, which may each have many points, a few or none: a composite estimator."""

import numpy as np

from geohmm.analysis.survey.estimators import Sample, sums_by
from geohmm.analysis.survey.intervals import CAUTIOUS, TAIL, Estimate, added, beta_limits, ratio

# In each district the whole sample counts as this many points. A map's errors come in whole fields and
# differ between districts, so more would make the intervals too narrow.
BORROWED = 4
MOST_ROUNDS = 500


def district_areas(
    sample: Sample, members: np.ndarray, sizes: np.ndarray, pixels: np.ndarray, whole: np.ndarray
) -> Estimate:
    """Estimates (district, class). Districts that do not overlap add up to `sample.areas()`.

    `members` holds rows of districts and of the points in them. `sizes` and `pixels` are the mapped
    areas (district, class), and `whole` those of all the ground that was sampled.
    """
    overlap = np.bincount(members[1], minlength=1).max() > 1 or sizes.sum() > 1.001 * whole.sum()
    if overlap:
        return _composite(sample, members, sizes, pixels)
    others = np.setdiff1d(np.arange(len(sample.weight)), members[1])
    members = np.hstack([members, [np.full(len(others), len(sizes)), others]])
    sizes, pixels = np.vstack([sizes, (whole - sizes.sum(0)).clip(0)]), np.vstack([pixels, whole + np.inf])
    own = _composite(sample, members, sizes, pixels)
    value = _raked(own.value, sizes.sum(1), sample.matrix().sum(0))
    limits = np.minimum(own.low, value), np.maximum(own.high, value)
    return Estimate(*(part[:-1] for part in (value, own.se, *limits)))


def _composite(sample: Sample, members: np.ndarray, sizes: np.ndarray, pixels: np.ndarray) -> Estimate:
    """Each mapped class is shared out by the district's own points and by the whole sample's rates."""
    district, point = members
    mapped, true, rates = sample.mapped[point], sample.true[point], _rates(sample)

    def by(columns: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        return sums_by(district, columns, amounts, sizes.shape)

    ones = np.ones(len(point))
    counts = by(mapped, ones)
    # A point counts for 1 on average in its district, and for less where the design put more of them.
    worth = sample.weight[point] * counts.sum(1)[district] / by(mapped, sample.weight[point]).sum(1)[district]
    prior = BORROWED * _shares(sizes) * (1 - counts / np.maximum(pixels, 1)).clip(0)
    unit = ratio(sizes, by(mapped, worth) + prior)
    weight, borrowed = worth * unit[district, mapped], prior * unit
    own_squares, borrowed_squares = by(mapped, weight**2), borrowed**2 / (prior + 1)
    parts, squares = [], own_squares + borrowed_squares
    for group in (rates > 0.5, rates <= 0.5):
        inside = group[mapped, true]
        yes = borrowed @ (rates * group) + by(true, weight * inside)
        # Residuals are from the whole sample's rates, since a few points say little of their own spread.
        variance = own_squares @ (rates**2 * group) + borrowed_squares @ (rates * (1 - rates) * group)
        variance += by(true, weight**2 * (1 - 2 * rates[mapped, true]) * inside)
        unseen = ratio(ratio(squares**2, sizes) @ group, squares @ group)  # a mean that favours heavy points
        parts.append(beta_limits(yes, sizes @ group - yes, variance, unseen, CAUTIOUS))
    found = added(*parts)
    # One wrong field can be all that the map shows of a class. So a class that is small enough for the
    # district's points to have missed may be absent, unless a point confirms it; and likewise for the rest.
    area, points, confirmed = sizes.sum(1, keepdims=True), counts.sum(1, keepdims=True), by(true, ones)
    missable = area / (points / -np.log(TAIL) + BORROWED)
    return found._replace(
        low=np.where((confirmed == 0) & (found.value < missable), 0, found.low),
        high=np.where((confirmed == points) & (area - found.value < missable), area, found.high),
    )


def _rates(sample: Sample) -> np.ndarray:
    """The share of each mapped class (row) that is truly each class; without points, the overall shares."""
    matrix = sample.matrix()
    return _shares(np.where(matrix.any(axis=1, keepdims=True), matrix, matrix.sum(0)))


def _shares(rows: np.ndarray) -> np.ndarray:
    return ratio(rows, rows.sum(1, keepdims=True))


def _raked(table: np.ndarray, row_totals: np.ndarray, column_totals: np.ndarray) -> np.ndarray:
    """Iterative proportional fitting."""
    column_totals = column_totals * row_totals.sum() / column_totals.sum()
    across, tiny = np.ones(table.shape[1]), np.finfo(float).eps * row_totals.sum() / table.size
    for _ in range(MOST_ROUNDS):
        down = row_totals / np.maximum(table @ across, tiny)
        across, before = column_totals / np.maximum(down @ table, tiny), across
        if np.allclose(across, before, rtol=1e-12, atol=0):
            break
    return down[:, None] * table * across
