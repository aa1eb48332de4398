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
        terms = self.weight[:, None] * (
            areas - np.outer(self.size, self.weight @ areas / (self.weight @ self.size))
        )
        members = np.eye(self.stratum.max() + 1)[self.stratum]
        count = members @ members.sum(0)
        terms -= (
            members @ (members.T @ terms) * ((count > 1) / count)[:, None]
        )  # a lone one keeps its whole term
        return terms * np.sqrt(count / (count - 1).clip(1) * (1 - 1 / self.weight).clip(0))[:, None]


def regression_estimate(sample: Segments, mapped: np.ndarray, ground: float) -> tuple[Estimate, np.ndarray]:
    """Return the combined regression estimate (Cochran 1977, 7.10), and its efficiency over the survey alone.

    `mapped` are the map's areas of the classes on all the `ground`. The standard error is Cochran's. The
    interval is wider, as it allows for each segment's leverage and for errors that the sample missed.
    """
    scale = ground / (sample.weight @ sample.size)
    y, x = (sample.deviations(areas) * scale for areas in (sample.surveyed, sample.mapped))
    slope = ratio((x * y).sum(0), (x * x).sum(0))
    total = scale * sample.weight @ (sample.surveyed - slope * sample.mapped) + slope * mapped
    residuals, freedom = np.square(y - slope * x), max(len(y) - sample.stratum.max() - 2, 1)
    variance = residuals.sum(0) * (freedom + 1) / freedom
    jackknifed = residuals / np.square((1 - ratio(x * x, (x * x).sum(0))).clip(0.5))
    # A good map errs in few segments, so a sample that missed them must not give a narrow interval.
    largest = max(jackknifed.max(), (SLIGHT * ground / len(y)) ** 2)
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
    reach = max(sizes.sum() - np.sum(x.T @ z * (np.linalg.pinv(x.T @ x) @ x.T @ z)), 1e-12)
    between = max(overall - pooled * noise, 0) / reach * (spare < pooled)
    pull = between / (between * sizes + noise)
    xz = z.T @ x
    covariance = noise * np.linalg.pinv(x.T @ x - xz.T * pull @ xz)
    slopes = covariance @ (x.T @ y - xz.T * pull @ (z.T @ y)) / noise
    units, apart = totals[:, 0], totals - (totals[:, 0] * pull)[:, None] * xz
    predicted = totals @ slopes + units * pull * (z.T @ (y - x @ slopes))
    doubt = 2 / max(np.sum(np.square(sizes / (between * sizes + noise))), 1e-12)  # the variance of `between`
    errors = (
        noise * pull
        + 2 * doubt * noise**2 * sizes / (between * sizes + noise) ** 3
        + np.sqrt(doubt) * (sizes == 0)
    )
    return predicted, units**2 * errors + np.einsum("di,ij,dj->d", apart, covariance, apart) + noise * units


def district_estimates(
    sample: Segments, district: np.ndarray, mapped: np.ndarray, ground: np.ndarray, whole: np.ndarray | None
) -> Estimate:
    """Return the areas (district, class), scaled to add up to the `whole` ground's if that is given.

    `mapped` (district, class) and `ground` (district,) are the districts' areas.
    """
    unit, found = sample.size.max(), []
    for y, x, totals in zip(sample.surveyed.T, sample.mapped.T, mapped.T, strict=True):
        terms = np.column_stack([sample.size, x]), np.column_stack([ground, totals])
        found.append(nested_error(y / unit, terms[0] / unit, district, terms[1] / unit))
    predicted, errors = np.transpose(found, (1, 2, 0))
    predicted, errors = predicted.clip(0) * unit, errors * unit**2
    if whole is not None:
        predicted *= ratio(whole, predicted.sum(0))
    wider = CAUTION * errors + errors.mean(1, keepdims=True) / 4
    return _interval(predicted, errors, wider, max(len(district) - 2, 1), ground[:, None])
