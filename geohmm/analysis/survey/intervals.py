"""95% limits that hold even where a sample finds few errors, or none.

Estimate ± 1.96 standard errors does not: with no error in the sample it has no width at all.
"""

from typing import NamedTuple

import numpy as np

TAIL = 0.025
# Points added on the far side of a limit. Jeffreys adds 0.5 and falls to 91% for a rare error;
# Clopper and Pearson add 1 and are needlessly wide.
MID_P = 0.7
CAUTIOUS = 0.85  # for accuracies and districts, which rest on a few dozen points


class Estimate(NamedTuple):
    """A figure with its standard error and its 95% interval."""

    value: np.ndarray
    se: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def below(self) -> np.ndarray:
        return self.value - self.low

    @property
    def above(self) -> np.ndarray:
        return self.high - self.value

    def parts(self, name: str) -> dict[str, np.ndarray]:
        """Return the figure under this `name`, `ci95` for the interval's longer side, and the rest."""
        value, se, low, high = self
        return {name: value, "ci95": np.maximum(self.below, self.above), "se": se, "low": low, "high": high}


def beta_limits(
    yes: np.ndarray, no: np.ndarray, variance: np.ndarray, unseen: np.ndarray, far: float = MID_P
) -> Estimate:
    """Return the area `yes`, out of `yes + no`, with limits from a beta distribution of the same variance.

    `unseen` is the weight of an error that the sample could have missed (Fay and Feuer's gamma interval
    takes the largest). For x of n points of one weight, the limits are close to
    quantiles of Beta(x + 1 - far, n - x + far) and Beta(x + far, n - x + 1 - far).
    """
    no, variance = no.clip(0), variance.clip(0)
    below, above = _rise(no, yes, variance, unseen, far), _rise(yes, no, variance, unseen, far)
    return Estimate(yes, np.sqrt(variance), yes - below, yes + above)


def add_estimates(first: Estimate, second: Estimate) -> Estimate:
    """Add independent estimates by MOVER: the distances to their limits add in quadrature."""
    value = first.value + second.value
    below, above = np.hypot(first.below, second.below), np.hypot(first.above, second.above)
    return Estimate(value, np.hypot(first.se, second.se), (value - below).clip(0), value + above)


@np.errstate(invalid="ignore", divide="ignore")
def share_of_sum(part: Estimate, rest: Estimate, covariance: np.ndarray) -> Estimate:
    """Return part / (part + rest), by MOVER for a ratio (Fieller's quadratic); NaN where both are 0."""
    total, correlation = part.value + rest.value, ratio(covariance, part.se * rest.se).clip(-1, 0)

    def highest(one: Estimate, other: Estimate) -> np.ndarray:
        a, b = (
            other.value**2 - other.below**2,
            one.value * other.value - correlation * one.above * other.below,
        )
        root = b + np.sqrt((b**2 - a * (one.value**2 - one.above**2)).clip(0))  # the odds are root / a
        return np.where(a > 0, root / (root + a), total / total)

    share = part.value / total
    variance = ((1 - share) * part.se) ** 2 + (share * rest.se) ** 2 - 2 * share * (1 - share) * covariance
    return Estimate(share, np.sqrt(variance.clip(0)) / total, 1 - highest(rest, part), highest(part, rest))


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Return `part / whole`, and 0 where `whole` is 0."""
    return np.divide(part, whole, out=np.zeros(part.shape), where=whole > 0)


def _rise(
    yes: np.ndarray, no: np.ndarray, variance: np.ndarray, unseen: np.ndarray, far: float
) -> np.ndarray:
    """Return the distance from the estimate `yes` to its upper beta limit."""
    from scipy.special import betaincinv

    rise, free = np.zeros(yes.shape), (no > 1e-9 * yes) & (unseen > 0)
    yes, no, variance, unseen = (part[free] for part in (yes, no, variance, unseen))
    a, b = yes + far * unseen, no + (1 - far) * unseen
    share = a / (a + b)
    variance = variance + unseen**2 * (far * (1 - share) ** 2 + (1 - far) * share**2)
    weight = variance / (a * (1 - share))  # of a point in a simple random sample with this variance
    rise[free] = (yes + no) * betaincinv(a / weight, b / weight, 1 - TAIL) - yes
    return rise.clip(0)
