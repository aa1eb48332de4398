"""A saved model, or another classifier's probabilities, meets a new scene or legend."""

import numpy as np
import pytest
import rioxarray
from sklearn.naive_bayes import GaussianNB

import geohmm
from geohmm import GeohmmError
from tests.io.made import COMMON, LANDSAT_8, described, fields, landsat, write

TRUTH, IMAGE = fields()
NAMES = {1: "corn", 2: "forest", 3: "soy"}
MOVED = {10: "Soy", 20: "corn", 30: "forest"}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return described(write(tmp_path_factory.mktemp("named") / "scene.tif", IMAGE), COMMON)


@pytest.fixture(scope="module")
def first(scene):
    return geohmm.segment(scene, train=TRUTH, legend=NAMES)


@pytest.mark.parametrize("source", ["model", "train", "probabilities"])
@pytest.mark.parametrize("legend", [MOVED, {1: "Soy", 2: "corn", 3: "forest"}])
def test_a_legend_follows_the_names_that_classes_have(scene, first, source, legend):
    soy, corn, forest = legend
    if source == "probabilities":
        scene, given = first.probabilities, {"from_probabilities": True}
    else:
        given = {source: first.model if source == "model" else first.labels}
    result = geohmm.segment(scene, legend=legend, **given)
    expected = np.array([0, corn, forest, soy])[TRUTH]
    np.testing.assert_array_equal(result.labels, expected)
    np.testing.assert_array_equal(result.probabilities.sel(band="Soy") > 0.5, expected == soy)
    np.testing.assert_array_equal(geohmm.segment(scene, model=result.model).labels, expected)


def test_a_legend_renames_by_value_but_never_moves_only_some_names(scene, first):
    renamed = geohmm.segment(scene, model=first.model, legend=NAMES | {1: "maize"})
    assert renamed.model.legend.names == ("maize", "forest", "soy")
    with pytest.raises(GeohmmError, match="the legend lacks: corn"):
        geohmm.segment(scene, model=first.model, legend={1: "soy", 2: "forest", 3: "maize"})


def test_a_few_dates_take_the_nearest_of_any_year_or_are_refused(tmp_path):
    def dated(image, *days):
        return [landsat(tmp_path / day, image, name=LANDSAT_8.replace("20240115", day)) for day in days]

    other = IMAGE[::-1]
    model = geohmm.fit([*dated(IMAGE, "20231220"), *dated(other, "20240225")], train=TRUTH)
    later = [*dated(other, "20241101", "20250218"), *dated(IMAGE, "20250103", "20250401")]
    np.testing.assert_array_equal(geohmm.segment(later, model=model).labels, TRUTH)
    with pytest.raises(GeohmmError, match="20 December, 25 February"):
        geohmm.segment([later[0], later[3]], model=model)
    with pytest.raises(GeohmmError, match="--dates"):
        geohmm.segment(np.concatenate([IMAGE, other]), model=model)


def test_without_dates_another_number_of_images_is_refused():
    model = geohmm.fit(np.stack([IMAGE, IMAGE[::-1]]), train=TRUTH)
    for count in 1, 3:
        with pytest.raises(GeohmmError, match="the model has the bands"):
            geohmm.segment(np.stack([IMAGE] * count), model=model)


def test_bands_that_were_picked_by_number_are_picked_again(tmp_path):
    plain = write(tmp_path / "plain.tif", IMAGE)
    fitted = geohmm.segment(plain, train=TRUTH, bands="4,3,2")
    np.testing.assert_array_equal(geohmm.segment(plain, model=fitted.model).labels, fitted.labels)


def test_pairing_by_position_is_announced(first, notes):
    geohmm.segment(IMAGE, model=first.model)
    assert "1 as blue, 2 as green" in notes.text and "unlike" not in notes.text


def test_rioxarray_s_bands_keep_their_names_when_reordered(scene, first):
    backwards = rioxarray.open_rasterio(scene).sel(band=[6, 5, 4, 3, 2, 1])
    np.testing.assert_array_equal(geohmm.segment(backwards, model=first.model).labels, TRUTH)


def test_sentinel_2_s_offset_is_taken_off(first, notes):
    np.testing.assert_array_equal(geohmm.segment(IMAGE + 1000, model=first.model).labels, TRUTH)
    assert "swir2 of the scene: x 1 -1000" in notes.text


def test_imagery_given_as_probabilities_is_pointed_out(first, notes):
    geohmm.segment(first.probabilities, from_probabilities=True)
    assert "do not add up" not in notes.text
    geohmm.segment(IMAGE * TRUTH, from_probabilities=True)
    assert "do not add up" in notes.text


def test_bands_that_are_chosen_for_a_model_count_in_the_order_given(tmp_path):
    model = geohmm.fit(IMAGE[:3], train=TRUTH)
    np.testing.assert_array_equal(geohmm.segment(IMAGE[2::-1], model=model, bands="3,2,1").labels, TRUTH)
    numbered = described(write(tmp_path / "a.tif", IMAGE), [f"band_{number}" for number in range(1, 7)])
    fitted = geohmm.segment(numbered, train=TRUTH, bands="band_2,band_3,band_4")
    np.testing.assert_array_equal(geohmm.segment(numbered, model=fitted.model).labels, fitted.labels)


def test_priors_are_in_the_order_of_the_legend_s_values(first):
    unsure = first.probabilities * 0 + 1
    labels = geohmm.segment(unsure, from_probabilities=True, legend=MOVED, priors=[9, 1, 1]).labels
    assert (labels.values == 10).all()


def test_a_classifier_s_model_takes_no_imagery_and_its_result_outlives_a_refit():
    classifier = GaussianNB().fit(pixels := IMAGE[:3].reshape(3, -1).T, TRUTH.ravel())
    result = geohmm.segment(IMAGE[:3], emission=classifier)
    classifier.fit(pixels, TRUTH.ravel() % 3 + 1)
    np.testing.assert_array_equal(
        geohmm.segment(result.probabilities, model=result.model).labels, result.labels
    )
    with pytest.raises(GeohmmError, match="holds no classifier"):
        geohmm.segment(IMAGE[:3], model=result.model)
