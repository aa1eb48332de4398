"""What the methods achieve on generated images."""

import numpy as np
import pytest

import geohmm
from tests.farm import Farm
from tests.scenes import fields, kappa, patches, voronoi

CONTEXTUAL = ["bp", "cep", "pcvt", "icm", "local-posterior"]


@pytest.fixture(scope="module")
def two_classes():
    return fields((256, 256), classes=2, bands=1, apart=1.5, across=24)[:2]


@pytest.mark.parametrize("trained", [True, False])
@pytest.mark.parametrize("method", CONTEXTUAL)
def test_context_lifts_kappa_from_a_half(two_classes, method, trained):
    image, truth = two_classes
    source = {"train": patches(truth)} if trained else {"classes": 2}
    needed = 0.83 if (method, trained) == ("cep", False) else 0.88
    assert kappa(geohmm.segment(image, method=method, **source).labels, truth) >= needed


def test_maximum_likelihood_reaches_the_bayes_limit_of_single_pixels(two_classes):
    image, truth = two_classes
    labels = geohmm.segment(image, method="ml", train=patches(truth)).labels
    assert kappa(labels, truth) == pytest.approx(0.547, abs=0.02)  # 2 Phi(0.75) - 1


def test_cep_in_four_directions(two_classes):
    image, truth = two_classes
    assert kappa(geohmm.segment(image, method="cep", directions=4, classes=2).labels, truth) >= 0.96


@pytest.mark.parametrize(
    ("shape", "conversion", "limit"),
    [("disc", False, 0.0059), ("disc", True, 0.0037), ("chess", False, 0.0262)],
)
def test_local_posteriors_reach_the_errors_of_table_1(shape, conversion, limit):
    y, x = np.indices((512, 512))
    truth = np.hypot(y - 256, x - 256) < 160 if shape == "disc" else (y // 32 + x // 32) % 2
    image = np.random.default_rng(0).normal(120 + 30 * truth, 20)
    labels = geohmm.segment(image, classes=2, method="local-posterior", domain_conversion=conversion).labels
    assert (labels.values - 1 != truth).mean() <= limit


@pytest.mark.parametrize("diagonal", [False, True])
def test_a_distinct_track_one_pixel_wide_survives(diagonal):
    image, truth, means = fields((160, 160), classes=3, bands=4, across=30)
    y, x = np.indices(truth.shape)
    track = (y + diagonal * x) % 53 == 20
    image[:, track] = (means.max(0) + 3)[:, None] + np.random.default_rng(1).normal(size=(4, track.sum()))
    truth[track] = 4
    labels = geohmm.segment(image, train=patches(truth, 12, 30)).labels.values
    assert (labels[track] == 4).mean() >= 0.9
    assert (labels[~track] == 4).mean() < 0.002


def test_clusters_find_the_crops_and_their_number():
    image, truth, _ = Farm(384, classes=4).rows(0, 384)
    result = geohmm.segment(image, nodata=0, classes="auto")
    assert len(result.model.legend) == 4
    assert kappa(result.labels.values[truth > 0], truth[truth > 0]) > 0.9
    assert (np.diff(result.model.means.sum(1)) > 0).all()


def test_confidence_is_calibrated_and_rejection_follows_it():
    image, truth, train = Farm(512).rows(0, 512)
    result = geohmm.segment(image, nodata=0, train=train)
    confidence, right = result.confidence.values[truth > 0], (result.labels.values == truth)[truth > 0]
    assert np.abs(np.bincount((confidence * 10).astype(int), right - confidence)).sum() / len(right) < 0.05
    np.testing.assert_allclose(result.probabilities.max("band").values[truth > 0], confidence)
    rejected = geohmm.segment(image, nodata=0, train=train, reject=0.7).labels.values
    np.testing.assert_array_equal(rejected[truth > 0] == 255, confidence < 0.7)
    assert np.isnan(result.confidence.values[truth == 0]).all()


def test_more_smoothing_gives_fewer_borders():
    image, truth, _ = fields((128, 128), apart=0.6)
    model = geohmm.fit(image, train=patches(truth))
    maps = [geohmm.segment(image, model=model, smoothing=factor).labels for factor in (0.1, 1, 5)]
    borders = [np.count_nonzero(np.diff(labels)) for labels in maps]
    assert borders[0] > borders[1] > borders[2]


def test_cep_keeps_a_rare_class_in_heavy_noise_and_says_when_hard_updates_lose_it(caplog):
    y, x = np.indices((128, 128))
    truth = 1 + ((abs(x - 64) < 12) | (abs(y - 64) < 8))
    image = 0.8 * truth + np.random.default_rng(0).normal(size=truth.shape)
    assert kappa(geohmm.segment(image, train=truth, method="cep").labels, truth) > 0.6
    assert [message.split(" to ")[0] for message in caplog.messages] == ["Too few fields"]
    geohmm.segment(image, train=truth, method="cep", update="hard")
    assert "Hardly any pixel has class 2" in caplog.text


def test_priors_keep_rare_classes_from_spreading_over_a_noisy_scene():
    parcels, errors = np.arange(1024).reshape(32, 32).repeat(8, 0).repeat(8, 1), []
    for rng in map(np.random.default_rng, range(3)):
        truth = rng.choice([1, 2, 3], 1024, p=[0.8, 0.1, 0.1]).astype(np.uint8)[parcels]
        image = rng.normal(size=(2, 256, 256)) / 2 + 0.7 * rng.normal(size=(2, 1024))[:, parcels]
        image += 2 * np.stack([truth == 2, truth == 3])
        results = [geohmm.segment(image, train=patches(truth, 8, 16), priors=p) for p in (None, "equal")]
        errors.append([(result.labels.values != truth).mean() for result in results])
        assert np.ptp(results[1].model.priors) == 0
    chosen, equal = np.mean(errors, 0)
    assert chosen < 0.95 * equal


def test_priors_stay_near_equal_where_classes_are_clear():
    image, _, train = Farm(384).rows(0, 384)
    assert np.ptp(geohmm.segment(image, nodata=0, train=train).model.priors) < 0.05


@pytest.mark.parametrize("points", [10, 50])
def test_a_class_of_a_few_points_holds_its_ground_beside_well_trained_ones(points):
    """The other class has a sharp sub-class inside the scarce one, as mislabelled pixels give it."""
    truth, recalls = voronoi((192, 192), 2, across=32), []
    for rng in map(np.random.default_rng, range(4)):
        apart = (truth == 2) & (voronoi((192, 192), 3, across=8, seed=1) > 1)
        image = rng.normal(size=(4, 192, 192)) * np.where(apart, 3, 1) + 4 * apart
        train = patches(truth) * (truth == 2)
        train.flat[rng.choice(np.flatnonzero(truth == 1), points)] = 1
        recalls.append((geohmm.segment(image, train=train).labels.values[truth == 1] == 1).mean())
    assert np.mean(recalls) > 0.8


def test_no_smoothing_is_pixel_by_pixel():
    image, truth, _ = fields((64, 64))
    plain, unsmoothed = (
        {"train": truth, "priors": "equal"} | more for more in ({"method": "ml"}, {"smoothing": 0})
    )
    np.testing.assert_array_equal(
        geohmm.segment(image, **unsmoothed).labels, geohmm.segment(image, **plain).labels
    )
