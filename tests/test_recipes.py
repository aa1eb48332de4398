"""The recipes of docs/architecture.md, followed step by step."""

import numpy as np
import pytest
from scipy import ndimage

import geohmm
from geohmm import options
from geohmm.io.products import catalogue, quality_layers, reflectance
from geohmm.methods.decoder import Decoder
from geohmm.model.emissions.normal import Normal
from geohmm.model.features.step import Step
from tests.io.made import described, physical, write
from tests.scenes import fields, log_likelihoods, plain_model

IMAGE, TRUTH, MEANS = fields((110, 130))


class Median(Step, tag="median"):
    reach = 2

    def transform(self, spectra):
        filtered = ndimage.median_filter(np.nan_to_num(spectra.values), (5, 1, 5), mode="constant")
        spectra.values[:] = np.where(np.isnan(spectra.values), np.nan, filtered)
        return spectra

    def planes_from(self, planes, bands):
        return planes


class NearestMean(Normal, tag="nearest-mean"):
    @classmethod
    def fit(cls, name, rows, weights, units):
        means = weights.T @ rows / weights.sum(0)[:, None]
        return cls(means.astype(float), np.tile(np.diag(units.spread**-2), (len(means), 1, 1)))


class MeanScores(Decoder):
    def halo(self, sweeps):
        return 1

    def posterior(self, tile, scores, labels=None):
        means = ndimage.correlate(np.nan_to_num(scores), np.full((3, 1, 3), 1 / 9), mode="constant")
        scores[:] = np.where(np.isnan(scores), np.nan, means)
        return super().posterior(tile, scores)


class MeanScoresOptions(options.Decoding, frozen=True, tag="mean-scores"):
    decoder = f"{__name__}:MeanScores"


@pytest.mark.usefixtures("small_cells")
def test_a_new_decoder_gets_its_halo_and_leaves_no_seams(monkeypatch):
    monkeypatch.setitem(options.METHODS, "mean-scores", MeanScoresOptions)
    labels = geohmm.segment(IMAGE, model=plain_model(MEANS), method="mean-scores", chunks=48).labels
    means = ndimage.uniform_filter(log_likelihoods(IMAGE, MEANS), (3, 3, 1), mode="constant")
    np.testing.assert_array_equal(labels, means.argmax(2) + 1)


def test_a_new_sensor_opens_as_reflectance_without_its_clouds(tmp_path, monkeypatch):
    product = catalogue.Product("Kestrel", {"red": "K3", "nir": "K4"}, (2e-4, 0.0), sign="kestrel")
    layer = quality_layers.QualityLayer("KMASK", quality_layers.Flags.parse("7", "KMASK cloud"))
    monkeypatch.setattr(reflectance, "EXPORTS", (product, *catalogue.EXPORTS))
    monkeypatch.setattr(quality_layers, "LAYERS", (layer, *quality_layers.LAYERS))
    stored = np.random.default_rng(0).integers(500, 2000, (3, 40, 40), "uint16")
    stored[2] = np.where(TRUTH[:40, :40] == 1, 7, 1)
    scene = geohmm.open_scene(described(write(tmp_path / "kestrel.tif", stored), ["K3", "K4", "KMASK"]))
    assert scene["variable"].values.tolist() == ["red", "nir"]
    np.testing.assert_allclose(physical(scene), np.where(stored[2] == 7, np.nan, stored[:2] * 2e-4), 1e-6)


@pytest.mark.usefixtures("small_cells")
def test_a_new_feature_step_runs_on_every_tile_with_the_halo_that_it_needs():
    model = plain_model(MEANS)
    labels = geohmm.segment(
        IMAGE, model=model.replace(features=model.features.then(Median())), chunks=48
    ).labels
    filtered = ndimage.median_filter(IMAGE, (1, 5, 5), mode="constant")
    np.testing.assert_array_equal(labels, log_likelihoods(filtered, MEANS).argmax(2) + 1)


def test_a_new_emission_is_trained_validated_and_decoded(monkeypatch):
    monkeypatch.setitem(options.EMISSIONS, "nearest-mean", f"{__name__}:NearestMean")
    result = geohmm.segment(IMAGE, train=TRUTH, emission="nearest-mean", method="ml")
    means = np.array([IMAGE[:, value == TRUTH].mean(1) for value in (1, 2, 3)])
    assert np.mean(result.labels.values != log_likelihoods(IMAGE, means).argmax(2) + 1) < 0.002
    assert result.training["held_out_accuracy"].min() > 0.5
