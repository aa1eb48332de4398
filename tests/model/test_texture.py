"""Roughness, and what it says of a class."""

import numpy as np
import pytest
from scipy import ndimage, stats

import geohmm
from geohmm.io.raster.nodata import Storage
from geohmm.kernels import planes
from geohmm.kernels.planes import RING
from geohmm.model.emissions.mixture import TEXTURE_TAILS, WEIGHT, Texture
from geohmm.model.emissions.variance import FieldSample, VarianceComponents
from geohmm.model.features.features import Features
from geohmm.model.features.filters import SMOOTHEST, Denoise
from geohmm.model.features.standardise import Standardise
from geohmm.model.spectra import Spectra
from tests.scenes import fields, patches, voronoi


def grainy(seed=0, size=240):
    """Classes 1 and 2 have the same spectra, but those of 1 vary slowly. Class 3 is smooth and bright."""
    generator, truth = np.random.default_rng(seed), voronoi((size, size), 3, across=40, seed=seed)
    rough = generator.normal(size=(3, size, size))
    smooth = ndimage.gaussian_filter(generator.normal(size=rough.shape), (0, 1.5, 1.5))
    image = np.where(truth == 2, rough, smooth / smooth.std()) + 6 * (truth == 3)
    return image.astype(np.float32), truth


@pytest.mark.parametrize("shape", [(23, 61), (1, 9)])
def test_roughness_matches_its_formula(shape):
    image, _, _ = fields(shape, bands=3, across=6, holes=0.1)
    noise, framed = np.array([0.7, 1, 2]), np.pad(image, [(0, 0), (1, 1), (1, 1)], constant_values=np.nan)
    steps = [step for step in np.ndindex(3, 3) if step != (1, 1)]
    others = np.array([framed[:, y : y + shape[0], x : x + shape[1]] for y, x in steps])
    contrasts = np.ma.masked_invalid(np.mean((others - image) ** 2 / noise[:, None, None], 1))
    expected = -np.log((1 / (SMOOTHEST + contrasts)).mean(0).filled(np.nan))
    spectra = Features.of(Standardise.identity(3), Denoise(noise, 0)).spectra(image, Storage.plain(3))
    found = spectra.roughness[RING : RING + shape[0], 0, RING : RING + shape[1]]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_texture_is_a_student_density_about_each_class_s_regression():
    generator, classes = np.random.default_rng(0), np.arange(6000) % 2
    rows, lines = generator.normal(size=(6000, 2)), np.array([[0.5, 0, 1], [0, -1, -2]])
    centres = lines[:, :2] @ rows.T + lines[:, 2:]
    roughness = centres[classes, np.arange(6000)] + np.array([0.3, 0.6])[classes] * generator.normal(
        size=6000
    )
    sample = FieldSample.of(np.column_stack([rows, roughness]), classes, np.arange(6000), np.ones(6000))
    texture = Texture.of(VarianceComponents.of(sample))
    np.testing.assert_allclose(texture.lines, lines, atol=0.05)
    np.testing.assert_allclose(texture.spreads, [0.3, 0.6], rtol=0.06)

    rows[0, 1] = roughness[1] = np.nan
    scores = planes.from_rows(np.zeros((30, 2)))
    Texture(lines, texture.spreads).add(Spectra.from_rows(rows[:30], roughness[:30]), scores)
    expected = WEIGHT * stats.t.logpdf(
        roughness[2:30], TEXTURE_TAILS, centres[:, 2:30], texture.spreads[:, None]
    )
    assert not scores[0, :, :2].any()
    np.testing.assert_allclose(np.diff(scores[0, :, 2:30], axis=0), np.diff(expected, axis=0), atol=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_texture_parts_like_spectra_and_spares_edges_that_training_avoids(seed, tmp_path):
    image, truth = grainy(seed)
    inside = ndimage.minimum_filter(truth, 7) == ndimage.maximum_filter(truth, 7)
    result = geohmm.segment(image, train=patches(truth, 12, 24) * inside, save_model=tmp_path / "model.json")
    labels = result.labels.values
    spectral = result.model.replace(features=result.model.features.without_roughness())
    assert np.mean(labels != truth) < min(
        0.02, np.mean(geohmm.segment(image, model=spectral).labels != truth)
    )
    between_smooth = ~inside & (ndimage.maximum_filter(truth == 2, 7) == 0)
    assert np.mean(labels[between_smooth] == 2) < 0.01
    np.testing.assert_array_equal(geohmm.segment(image, model=tmp_path / "model.json").labels, labels)


def test_a_noisier_scene_is_mapped_by_its_spectra():
    model = geohmm.fit(grainy()[0], train=patches(grainy()[1], 12, 24))
    image = grainy(1)[0]
    noisier = image + 0.4 * np.random.default_rng(5).standard_normal(image.shape, np.float32)
    assert geohmm.segment(image, model=model).model.features.usual_roughness == model.features.usual_roughness
    assert geohmm.segment(noisier, model=model).model.features.usual_roughness is None


def test_texture_is_left_out_where_it_cannot_help_or_be_learnt():
    even, known, _ = fields((200, 200), bands=3, across=40)
    image, truth = grainy()
    for model in geohmm.fit(even, train=known), geohmm.fit(image, train=patches(truth, 1, 20)):
        assert model.emission.texture is model.features.usual_roughness is None
