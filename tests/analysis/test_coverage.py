"""Quick versions of `tests.benchmarks.coverage`."""

import numpy as np
import pytest
from scipy.stats import beta, binom

from geohmm.analysis.survey.allocation import allocate
from geohmm.analysis.survey.estimators import Sample
from tests.benchmarks.coverage import (
    Land,
    coverage,
    farmland,
    points_saved,
    rare_crop,
    samples,
    summed_variances,
)

SHARES = [0.01, 0.05, 0.3, 0.24, 0.4]


def of_one_stratum(yes, count):
    true = (np.arange(count) < yes).astype(int)
    return Sample(["no", "yes"], true * 0, true, np.full(count, 1 / count), true * 0).areas()


def test_one_stratum_has_beta_limits_that_cover_any_share():
    limits = np.array([of_one_stratum(yes, 100) for yes in range(101)])[:, 2:, 1]
    yes = np.arange(1, 100)
    assert limits[1:-1, 1] == pytest.approx(beta.ppf(0.975, yes + 0.7, 100.3 - yes), abs=1e-3)
    shares = np.linspace(0.001, 0.999, 500)[:, None]
    inside = (limits[:, 0] <= shares) & (shares <= limits[:, 1])
    held = (binom.pmf(np.arange(101), 100, shares) * inside).sum(1)
    assert held.min() > 0.93 and 0.95 < held.mean() < 0.97


@pytest.mark.parametrize("case", ["rare crop", "near-perfect map", "uneven districts"])
def test_intervals_hold_the_truth(case):
    error = 0.005 if case == "near-perfect map" else 0.15
    land = rare_crop(0.2) if case == "rare crop" else Land.of(*farmland(SHARES, error, uneven=True))
    held, widths = coverage(land, 200)
    # 91% is 2.6 standard errors under 95% with 200 samples.
    assert min(map(np.min, held.values())) >= 0.91
    assert case != "uneven districts" or widths.max() < 1.15


def test_calibrated_confidence_saves_a_fifth_of_the_points():
    rng = np.random.default_rng(0)
    mapped, confidence = rng.choice(4, 100_000) + 1, 1 - 0.6 * rng.random(100_000) ** 5
    true = np.where(rng.random(100_000) < confidence, mapped, mapped % 4 + 1)
    land = Land.of(true, mapped, confidence=confidence)
    found = np.var([sample.matrix().sum(0) for sample, _ in samples(land, 600)], axis=0).sum()
    assert found == pytest.approx(summed_variances(land, [600])[0], rel=0.12)
    assert points_saved(land) > 0.2


def test_allocation_keeps_its_total_and_its_bounds():
    rng = np.random.default_rng(0)
    for _ in range(200):
        pixels = rng.integers(1, 10 ** rng.integers(1, 8, 6))
        count, floor = rng.integers(300, 900), rng.integers(2, 50)
        quotas = allocate(count, pixels * rng.uniform(0.5, 2, 6) * 2**20, pixels, floor)
        assert quotas.sum() == min(count, pixels.sum())
        assert (quotas >= np.minimum(floor, pixels)).all() and (quotas <= pixels).all()
