"""The recipes of docs/architecture.md, followed step by step."""

import numpy as np
import pytest
from scipy import ndimage

import geohmm
from geohmm import options
from geohmm.model.emissions.normal import Normal
from geohmm.model.features.step import Step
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
