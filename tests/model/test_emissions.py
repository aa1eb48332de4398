"""Densities and fits against SciPy."""

import numpy as np
import pytest
from scipy import ndimage, stats
from scipy.special import logsumexp

import geohmm
from geohmm.model.emissions.emission import density_class
from geohmm.model.emissions.mixture import Mixture
from geohmm.model.emissions.normal import fit_normals
from geohmm.model.emissions.univariate import FAMILIES
from geohmm.model.features.standardise import Standardise
from geohmm.model.spectra import Spectra
from geohmm.options import SELECTORS
from tests.scenes import fields, kappa, patches, voronoi

DISTINCT = {
    "normal": stats.norm(10, 2),
    "gamma": stats.gamma(3, scale=2),
    "inverse-gaussian": stats.invgauss(0.8, scale=5),
    "nakagami": stats.nakagami(0.6, scale=4),
    "weibull": stats.weibull_min(7, scale=9),
}


def to_rows(planes, count):
    return planes.transpose(0, 2, 1).reshape(-1, planes.shape[1])[:count]


def fitted(name, values):
    """An emission for one class and band, and the values as it sees them."""
    bands = Standardise.fit(values[None], logs=False)
    rows = ((values - bands.centre) / bands.spread)[:, None].astype(np.float32)
    return density_class(name).fit(name, rows, np.ones_like(rows), bands), rows, bands


def random_covariances(rng, count, bands):
    factors = rng.normal(size=(count, bands, bands + 2))
    return factors @ factors.mT


@pytest.mark.parametrize("name", DISTINCT)
def test_each_fit_matches_scipy(name):
    values, family = DISTINCT[name].rvs(3000, random_state=0), FAMILIES[name]
    expected = DISTINCT[name].dist.fit(values, **({} if name == "normal" else {"floc": 0}))
    found = family.fit(values, np.full(len(values), 1 / len(values)))
    np.testing.assert_allclose(found, [expected[0], expected[-1]], rtol=1e-3)


@pytest.mark.parametrize("name", list(DISTINCT)[1:])
def test_each_density_matches_scipy(name):
    values = DISTINCT[name].rvs(3000, random_state=0)
    emission, rows, bands = fitted(name, values)
    reference = DISTINCT[name].dist(*DISTINCT[name].dist.fit(values, floc=0))
    found = to_rows(emission.scores(Spectra.from_rows(rows)), len(rows))[:, 0] - np.log(bands.centre)
    np.testing.assert_allclose(found, reference.logpdf(values), atol=5e-3)


@pytest.mark.parametrize("selector", SELECTORS)
def test_selectors_pick_the_true_family(selector):
    picks = [
        fitted(selector, source.rvs(10_000, random_state=seed))[0].families == [[name]]
        for name, source in DISTINCT.items()
        for seed in range(8)
    ]
    assert np.mean(picks) >= 0.9


@pytest.mark.parametrize("bands", [1, 2, 5, 12])
def test_mixture_density_marginalises_like_scipy(bands):
    rng = np.random.default_rng(bands)
    means, covariances = rng.normal(size=(4, bands)), random_covariances(rng, 4, bands)
    mixture = Mixture(means, covariances, (3, 1), np.array([0.2, 0.3, 0.5, 1]), 7.0)
    rows = (3 * rng.normal(size=(80, bands))).astype(np.float32)
    rows[:, bands // 2 + 1 :][rng.random((80, bands - bands // 2 - 1)) < 0.3] = np.nan
    for row, found in zip(rows, to_rows(mixture.scores(Spectra.from_rows(rows)), 80), strict=True):
        seen = np.isfinite(row)
        parts = [
            stats.multivariate_t.logpdf(row[seen], mean[seen], covariance[seen][:, seen], 7)
            for mean, covariance in zip(means, covariances, strict=True)
        ]
        np.testing.assert_allclose(found, [logsumexp(parts[:3], b=[0.2, 0.3, 0.5]), parts[3]], atol=1e-3)


def test_a_normal_is_recovered_when_no_pixel_has_every_band():
    rng = np.random.default_rng(0)
    covariance = np.array([[1, 0.6, 0.3], [0.6, 1, -0.2], [0.3, -0.2, 1]])
    rows = rng.multivariate_normal([1, 2, -1], covariance, 30_000)
    rows[np.arange(len(rows)), rng.integers(3, size=len(rows))] = np.nan
    normal = fit_normals(rows, np.ones((len(rows), 1)))
    np.testing.assert_allclose(normal.means[0], [1, 2, -1], atol=0.03)
    np.testing.assert_allclose(normal.covariances[0], covariance, atol=0.04)


def test_the_network_separates_what_one_normal_cannot():
    image, truth, _ = fields((120, 120), classes=4, bands=1, apart=4)
    truth = truth % 2 + 1
    maps = [
        geohmm.segment(image, train=patches(truth), method="ml", emission=e) for e in ("mixture", "normal")
    ]
    assert kappa(maps[0].labels, truth) > 0.9 > 0.7 > kappa(maps[1].labels, truth)


@pytest.mark.parametrize("emission", list(geohmm.options.EMISSIONS))
@pytest.mark.parametrize("method", list(geohmm.options.METHODS))
def test_any_emission_works_with_any_method_on_values_around_zero(method, emission):
    image, truth, _ = fields((60, 60), classes=2, apart=4, across=20, holes=0.02)
    result = geohmm.segment(image - 11, classes=2, method=method, emission=emission, max_iter=3)
    seen = np.isfinite(image[0])
    assert kappa(result.labels.values[seen], truth[seen]) > 0.8
    assert not result.labels.values[~seen].any()
    if emission in SELECTORS:
        assert result.history["families"].iloc[-1] == result.model.emission.families


def test_units_and_offsets_do_not_change_the_map():
    image, truth, _ = fields((100, 100), bands=3)
    image[2] = np.exp(image[2] - 8)
    first = geohmm.segment(image, train=patches(truth))
    other = image * np.array([1000, 1e-3, 7])[:, None, None] + np.array([-5e4, 2, -300])[:, None, None]
    assert list(first.model.features.step(Standardise).floor > 0) == [False, False, True]
    assert (geohmm.segment(other, train=patches(truth)).labels != first.labels).mean() < 1e-3


@pytest.mark.parametrize("emission", ["mixture", "normal", "gamma", "weibull", "select-ks"])
def test_constant_and_repeated_bands_do_no_harm(emission):
    image, truth, _ = fields((80, 80), apart=3)
    image = np.concatenate([image, image[:1], np.full_like(image[:1], 7)])
    for source in {"train": patches(truth)}, {"classes": 3}:
        assert kappa(geohmm.segment(image, emission=emission, **source).labels, truth) > 0.9


@pytest.mark.parametrize("emission", ["mixture", "normal", "gamma", "weibull"])
@pytest.mark.parametrize("kind", ["flag", "nearly constant"])
def test_a_flag_spoils_no_map(emission, kind):
    image, truth, _ = fields((90, 90), apart=3)
    flag, side = np.zeros_like(image[:1]), 45 if kind == "flag" else 24
    flag[:, -side:, -side:] = np.random.default_rng(0).gamma(2, size=(side, side)) if kind[0] == "n" else 1
    train = patches(truth) * ((truth == 1) | (flag[0] == 0))  # only one class is ever seen with it
    for source in {"train": train}, {"classes": 3}:
        plain, flagged = (
            kappa(geohmm.segment(bands, emission=emission, **source).labels, truth)
            for bands in (image, np.concatenate([image, flag + 5 * (kind == "flag")]))
        )
        assert flagged > plain - 0.03, list(source)


@pytest.mark.parametrize("emission", ["mixture", "normal"])
def test_200_bands_and_three_pixels_in_a_class(emission):
    image, truth, _ = fields((60, 60), bands=200, apart=1)
    train = patches(truth) * (truth != 3)
    rows, cols = np.nonzero(truth == 3)
    train[rows[:: len(rows) // 3 + 1], cols[:: len(rows) // 3 + 1]] = 3
    result = geohmm.segment(image, train=train, emission=emission)
    assert result.training["pixels"].iloc[2] == 3
    assert kappa(result.labels, truth) > 0.9


def test_wild_pixels_get_a_class_and_spoil_nothing():
    image, truth, _ = fields((80, 80), apart=3)
    image[0, 9, 9::18], image[1, 10, 9::18] = 3e38, -3e38
    for method in geohmm.options.METHODS:
        for source in {"train": patches(truth)}, {"classes": 3}:
            labels = geohmm.segment(image, method=method, **source).labels.values
            assert labels.all()
            assert kappa(labels, truth) > 0.85, (method, list(source))


def test_many_correlated_bands_keep_their_fine_differences():
    """Classes differ only by a ripple that is faint beside the brightness that all bands share."""
    rng, (truth, bands) = np.random.default_rng(0), (voronoi((96, 96), 2), np.arange(100)[:, None, None])
    brightness = ndimage.gaussian_filter(rng.normal(size=truth.shape), 3) * 300
    image = brightness + 0.5 * truth * np.sin(bands) + rng.normal(size=(100, 96, 96))
    labels = geohmm.segment(image, train=patches(truth), method="ml").labels.values
    assert (labels != truth).mean() < 0.08  # the Bayes error is 0.04
