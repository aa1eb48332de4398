"""Suspect labels, places to label next, and ground that resembles no class."""

import logging

import geopandas as gpd
import numpy as np
import pytest
import rasterio

import geohmm
from tests.farm import Farm
from tests.scenes import fields, patches


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("farm")
    Farm(500, seed=1).write(folder)
    return folder


def test_a_wrong_label_is_named_and_flagged_with_its_own_attributes(farm, tmp_path, caplog):
    polygons = geohmm.polygonize(farm / "train.tif").query("hectares > 10").reset_index()
    polygons = polygons[["geometry"]].assign(crop=np.array(Farm().legend.names)[polygons["value"] - 1])
    wrong = polygons.index[polygons["crop"] == "woodland"][1]
    polygons.loc[wrong, "crop"] = "stubble"
    polygons["Score"] = polygons["farmer"] = polygons.index * 2
    with caplog.at_level(logging.INFO, "geohmm"):
        geohmm.segment(farm / "image.tif", train=polygons, field="crop", review=tmp_path / "review.gpkg")
    assert f"feature {wrong + 1} (stubble, like woodland)" in caplog.text
    training = gpd.read_file(tmp_path / "review.gpkg", layer="training")
    assert list(training["farmer"]) == list(polygons["farmer"]) and training["suspect"].sum() <= 2
    assert tuple(training.loc[wrong, ["label", "predicted", "suspect"]]) == ("stubble", "woodland", True)
    assert (training["label"] == training["predicted"]).mean() > 0.85


def test_places_to_label_lie_apart_in_the_doubtful_fields(tmp_path):
    image, truth, means = fields((200, 260), apart=4, across=30)
    image[:, 100:140, 60:140] = means[:2].mean(0)[:, None, None] + np.random.default_rng(0).normal(
        size=(2, 40, 80)
    )
    train = patches(truth)
    train[100:140, 60:140] = 0
    geohmm.segment(image, train=train, review=tmp_path / "review.gpkg", method="ml", chunks=1)
    places = gpd.read_file(tmp_path / "review.gpkg", layer="to_label")
    x, y = places.get_coordinates().to_numpy().T
    assert ((abs(x - 100) < 40) & (abs(y - 120) < 20))[:2].all() and not train[
        y.astype(int), x.astype(int)
    ].any()
    assert np.sort(np.maximum(abs(x - x[:, None]), abs(y - y[:, None])))[:, 1].min() >= 32
    hulls = gpd.read_file(tmp_path / "review.gpkg", layer="training")
    assert hulls.area.sum() == pytest.approx(np.count_nonzero(train), rel=0.1)


def test_a_class_left_out_of_training_is_counted_and_rejected(farm, caplog, small_cells):
    with rasterio.open(farm / "train.tif") as train, rasterio.open(farm / "truth.tif") as truth:
        train, truth = train.read(1), truth.read(1)
    with caplog.at_level(logging.INFO, "geohmm"):
        result = geohmm.segment(farm / "image.tif", train=train * (train != 4), reject_unknown=True)
    rejected = result.labels.values == 255
    assert rejected[truth == 4].mean() > 0.8 and rejected[truth != 4].mean() < 0.02
    assert f"{100 * rejected[truth > 0].mean():.1f}% of the scene resembles no trained class" in caplog.text
    again = geohmm.segment(farm / "image.tif", model=result.model, reject_unknown=True, chunks=300)
    np.testing.assert_array_equal(again.labels, result.labels)


def test_a_review_is_written_when_nothing_is_left_to_label(tmp_path):
    image, truth, _ = fields((60, 60), apart=4)
    geohmm.segment(image, train=truth, review=tmp_path / "review.gpkg")
    assert gpd.read_file(tmp_path / "review.gpkg", layer="to_label").empty
