"""Estimators that regress each segment's surveyed area of a crop on its mapped area."""

from typing import Any, NamedTuple

import numpy as np

from geohmm.analysis.survey.intervals import TAIL, Estimate, ratio

CAUTION, SLIGHT = 1.5, 0.05  # the least that gave 95% coverage in simulated surveys


class Segments(NamedTuple):
    """A stratified random sample of segments. A `weight` is the number of segments that one stands for."""

    surveyed: np.ndarray  # (segment, class) areas
    mapped: np.ndarray
    size: np.ndarray
    weight: np.ndarray
    stratum: np.ndarray

    def deviations(self, areas: np.ndarray) -> np.ndarray:
        """Return terms (segment, class) whose squares add up to the variance of the areas' estimated totals.

        Totals are ratios to the ground's known area, since segments on its edge are smaller.
        """
        shares = self.weight @ areas / (self.weight @ self.size)
        terms = self.weight[:, None] * (areas - np.outer(self.size, shares))
        members = np.eye(self.stratum.max() + 1)[self.stratum]
        count = members @ members.sum(0)
        # The only segment of a stratum keeps its whole term.
        terms -= members @ (members.T @ terms) * ((count > 1) / count)[:, None]
        return terms * np.sqrt(count / (count - 1).clip(1) * (1 - 1 / self.weight).clip(0))[:, None]


def regression_estimate(sample: Segments, mapped: np.ndarray, ground: float) -> tuple[Estimate, np.ndarray]:
    """Return the combined regression estimate (Cochran 1977, 7.10), and its efficiency over the survey alone.

    `mapped` are the map's areas of the classes on all the `ground`. The standard error is Cochran's. The
    interval is wider, as it allows for each segment's leverage and for errors that the sample missed.
    """
    scale = ground / (sample.weight @ sample.size)
    y, x = (sample.deviations(areas) * scale for areas in (sample.surveyed, sample.mapped))
    spread = np.square(x).sum(0)
    slope = ratio((x * y).sum(0), spread)
    total = scale * sample.weight @ (sample.surveyed - slope * sample.mapped) + slope * mapped
    strata = sample.stratum[sample.size > 0]  # segments off the ground tell nothing of its errors
    residuals, freedom = np.square(y - slope * x), max(len(strata) - len(set(strata)) - 1, 1)
    variance = residuals.sum(0) * (freedom + 1) / freedom
    jackknifed = residuals / np.square((1 - ratio(x * x, spread)).clip(0.5))
    # A good map errs in few segments, so a sample that missed them must not give a narrow interval.
    largest = max(jackknifed.max(), (SLIGHT * ground / len(strata)) ** 2)
    unseen = largest * (CAUTION * np.cbrt(ratio(variance, variance.max())) + SLIGHT)
    estimate = _interval(total, variance, jackknifed.sum(0) + unseen, freedom, ground)
    return estimate, ratio((y * y).sum(0), variance)


def _interval(
    total: np.ndarray, variance: np.ndarray, wider: np.ndarray, freedom: int, most: Any
) -> Estimate:
    from scipy.special import stdtrit

    half = stdtrit(freedom, 1 - TAIL) * np.sqrt(wider)
    value, low, high = np.clip([total, total - half, total + half], 0, most)
    return Estimate(value, np.sqrt(variance), low, high)


def nested_error(
    y: np.ndarray, x: np.ndarray, district: np.ndarray, totals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Predict each district's total of `y`, with its mean squared error (Battese, Harter and Fuller 1988).

    The model is `y = x b + size v[district] + e`, where the size is the first column of `x` (segment, term)
    and `totals` (district, term) are the districts' sums of `x`. The variances of v and e are Henderson's
    fitting of constants, and the error is that of Prasad and Rao (1990) with the district's own e.
    """
    z = np.eye(len(totals))[district] * x[:, :1]
    sizes, both = np.square(z).sum(0), np.hstack([x, z])
    spare, pooled = (len(y) - np.linalg.matrix_rank(terms) for terms in (both, x))
    within, overall = (np.square(y - terms @ np.linalg.lstsq(terms, y)[0]).sum() for terms in (both, x))
    noise = (within / spare if spare > 1 else overall / max(pooled, 1)) + 1e-12
    xx, xz = x.T @ x, z.T @ x
    reach = max(sizes.sum() - np.sum(xz @ np.linalg.pinv(xx) * xz), 1e-12)
    between = max(overall - pooled * noise, 0) / reach * (spare < pooled)
    both_errors = between * sizes + noise
    pull = between / both_errors
    covariance = noise * np.linalg.pinv(xx - xz.T * pull @ xz)
    slopes = covariance @ (x.T @ y - xz.T * pull @ (y @ z)) / noise
    units = totals[:, 0]
    apart = totals - (units * pull)[:, None] * xz
    predicted = apart @ slopes + units * pull * (y @ z)
    doubt = 2 / max(np.sum(np.square(sizes / both_errors)), 1e-12)  # the variance of `between`
    errors = noise * pull + 2 * doubt * noise**2 * sizes / both_errors**3 + np.sqrt(doubt) * (sizes == 0)
    return predicted, units**2 * errors + (apart @ covariance * apart).sum(1) + noise * units


def district_estimates(
    sample: Segments, district: np.ndarray, mapped: np.ndarray, whole: np.ndarray | None
) -> Estimate:
    """Return the areas (district, class), scaled to add up to the `whole` ground's if that is given.

    `mapped` are the map's areas (district, class).
    """
    unit, ground = sample.size.max(), mapped.sum(1)
    found = [
        nested_error(y / unit, np.c_[sample.size, x] / unit, district, np.c_[ground, totals] / unit)
        for y, x, totals in zip(sample.surveyed.T, sample.mapped.T, mapped.T, strict=True)
    ]
    predicted, errors = np.transpose(found, (1, 2, 0))
    predicted, errors = predicted.clip(0) * unit, errors * unit**2
    if whole is not None:
        predicted *= ratio(whole, predicted.sum(0))
    wider = CAUTION * errors + errors.mean(1, keepdims=True) / 4
    return _interval(predicted, errors, wider, max(len(district) - 2, 1), ground[:, None])
