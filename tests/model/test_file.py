"""The model file, and applying a saved model."""

import json

import numpy as np
import pytest
import xarray as xr

import geohmm
from geohmm import GeohmmError
from geohmm.options import METHODS
from tests.scenes import fields, patches

IMAGE, TRUTH, _ = fields((70, 80), bands=3)


def named(image, names):
    return xr.DataArray(image, {"band": list(names)}, ("band", "y", "x"))


@pytest.mark.parametrize(("method", "emission"), [*((m, "mixture") for m in METHODS), ("cep", "select-kl")])
def test_a_saved_model_comes_back_equal_and_is_applied_unchanged(tmp_path, method, emission):
    first = geohmm.segment(IMAGE, train=patches(TRUTH), method=method, emission=emission)
    first.model.save(tmp_path / "model.json")
    again = geohmm.segment(IMAGE, model=tmp_path / "model.json")
    assert again.model == geohmm.load_model(tmp_path / "model.json") == first.model
    assert (again.labels != first.labels).mean() <= (0 if method in ("bp", "cep", "ml") else 0.05)


def test_another_method_learns_its_own_context_and_adapt_moves_the_emissions():
    model = geohmm.fit(IMAGE, train=patches(TRUTH), method="cep")
    assert list(geohmm.fit(IMAGE, model=model, method="icm").context) == ["beta"]
    moved = geohmm.fit(IMAGE + 0.4, model=model, adapt=True).means - model.means
    assert moved.mean() == pytest.approx(0.4, abs=0.1)


def test_bands_are_matched_by_name_and_a_misfit_is_refused():
    model = geohmm.fit(named(IMAGE, ["red", "nir", "swir1"]), train=patches(TRUTH))
    expected = geohmm.segment(IMAGE, model=model).labels
    shuffled = named(IMAGE[[2, 0, 0, 1]], ["swir1", "blue", "red", "nir"])
    np.testing.assert_array_equal(geohmm.segment(shuffled, model=model).labels, expected)
    with pytest.raises(GeohmmError, match=r"red, nir, swir1.*red, nir, blue"):
        geohmm.segment(named(IMAGE, ["red", "nir", "blue"]), model=model)
    with pytest.raises(GeohmmError, match=r"red, nir, swir1.*1, 2"):
        geohmm.segment(IMAGE[:2], model=model)


@pytest.mark.parametrize(("gain", "shift"), [(1e4, 0), (1e4, 1000), (1, 0.1), (1 / 2.75e-5, 0.2 / 2.75e-5)])
def test_a_usual_encoding_is_converted_exactly(gain, shift):
    reflectance = 0.15 + IMAGE / 100
    first = geohmm.segment(reflectance, train=patches(TRUTH))
    moved = geohmm.segment(reflectance * gain + shift, model=first.model)
    assert (moved.labels != first.labels).mean() < 1e-3


@pytest.mark.parametrize(("gain", "shift"), [(1, 1.5), (1.3, -2), (2, -7)])
def test_any_other_gain_or_offset_is_refused(gain, shift):
    with pytest.raises(GeohmmError, match="resembles no class"):
        geohmm.segment(IMAGE * gain + shift, model=geohmm.fit(IMAGE, train=patches(TRUTH)))


def test_a_scene_that_no_gain_explains_is_refused():
    image, truth, _ = fields((70, 80), bands=3, apart=8)
    model = geohmm.fit(image, train=patches(truth))
    with pytest.raises(GeohmmError, match="train on it"):
        geohmm.segment(
            np.random.default_rng(0).normal(500, 1, image.shape) * [[[1]], [[30]], [[-1]]], model=model
        )


def test_a_scene_of_one_class_is_not_spread_over_the_others():
    image, truth, means = fields((120, 120), bands=3, apart=4)
    model = geohmm.fit(image, train=patches(truth))
    calm = means[1][:, None, None] + np.random.default_rng(1).normal(0, 0.4, (3, 300, 300))
    assert (geohmm.segment(calm, model=model).labels == 2).all()


def test_a_model_of_probabilities_has_no_means_and_cannot_adapt():
    probabilities = geohmm.segment(IMAGE, train=patches(TRUTH)).probabilities
    model = geohmm.fit(probabilities, from_probabilities=True)
    for asking in (lambda: model.means, lambda: geohmm.segment(probabilities, model=model, adapt=True)):
        with pytest.raises(GeohmmError, match="another classifier"):
            asking()


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["version"], 4),
        (["version"], 1),
        (["format"], "other"),
        (["priors"], [1, 1]),
        (["priors"], [1, 1, "many"]),
        (["priors"], [1, 1, None]),
        (["priors"], {"a": 1}),
        (["features", "steps", 0, "spread"], [1, 0, 1]),
        (["features", "steps"], []),
        (["bands", "acquisitions"], [1]),
        (["legend", "colours"], ["red", "<b>", ""]),
        (["legend", "values"], [1, 1, 2]),
        (["emission", "kind"], "pickle"),
        (["emission", "sizes"], [1, 1, 5]),
        (["emission", "means"], [[1, 2], [3]]),
        (["emission", "covariances"], np.zeros((3, 3, 3)).tolist()),
        (["context", "transitions"], [0.5, 0.5]),
        (["decoding", "method"], "magic"),
        (["decoding", "paths"], 10**9),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, path, value):
    document = part = json.loads(geohmm.fit(IMAGE, classes=3, method="cep", max_iter=1).to_json())
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    (tmp_path / "bad.json").write_text(json.dumps(document))
    with pytest.raises(GeohmmError, match=r"bad\.json"):
        geohmm.load_model(tmp_path / "bad.json")


@pytest.mark.parametrize("content", [b"", b"{", b"\x80\x04\x95", b"[" * 100_000])
def test_a_file_that_is_no_model_is_refused(tmp_path, content):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(GeohmmError, match=r"bad\.json"):
        geohmm.load_model(tmp_path / "bad.json")
