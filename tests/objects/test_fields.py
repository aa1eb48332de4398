"""Field boundaries, one crop a parcel, and registers."""

import base64
import re

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from rasterio.features import rasterize

import geohmm
from geohmm import GeohmmError
from tests.farm import PROFILE
from tests.objects.conftest import TRUTH, field_numbers


def painted(layer, values):
    return rasterize(
        zip(layer.geometry, values, strict=True), TRUTH.shape, transform=PROFILE["transform"], dtype="int32"
    )


@pytest.fixture(scope="module")
def found(season):
    return geohmm.fields(season)


def test_fields_match_the_true_ones_and_tile_the_ground(found, register):
    numbers, true = painted(found, found["field"]), field_numbers()
    shared = pd.crosstab(true.ravel(), numbers.ravel())
    unions = np.add.outer(shared.sum(axis=1).to_numpy(), shared.sum().to_numpy()) - shared
    assert ((shared / unions).max(axis=1)[register["number"]] > 0.5).mean() > 0.85
    assert found.is_valid.all() and found["pixels"].min() >= 20
    assert (
        found["pixels"].sum() == (numbers > 0).sum() >= 0.995 * (TRUTH > 0).sum()
        and not numbers[TRUTH == 0].any()
    )


def test_fields_cross_seams_and_ignore_chunks(found, season, tmp_path):
    numbers = painted(found, found["field"])
    assert np.mean(numbers[383] == numbers[384]) > 0.85 < np.mean(numbers[:, 383] == numbers[:, 384])
    geohmm.fields(season, tmp_path / "fields.gpkg", chunks=1000, threads=1)
    assert gpd.read_file(tmp_path / "fields.gpkg").geom_equals_exact(found, 0).all()


def test_flat_fields_of_one_image_are_found_exactly_and_need_metres_for_an_area():
    truth = np.add.outer(np.arange(500) // 100 * 7, np.arange(450) // 150) + 5
    assert geohmm.fields(np.array([truth, -truth], "f4"))["pixels"].tolist() == [15_000] * 15
    with pytest.raises(GeohmmError, match="needs hectares"):
        geohmm.fields(truth.astype("f4"), min_area=1)


def test_each_parcel_gets_one_class_and_other_ground_its_usual_one(season, register):
    train, given = register[::3][["crop", "geometry"]], register[register.index % 10 > 0]
    plain, pooled = (geohmm.segment(season, train=train, parcels=parcels) for parcels in (None, given))
    numbers, labels = painted(given, given["number"]), pooled.labels.values
    inside = numbers > 0
    assert (pd.Series(labels[inside]).groupby(numbers[inside]).nunique() == 1).all()
    np.testing.assert_array_equal(labels[~inside], plain.labels.values[~inside])
    assert (labels != TRUTH)[inside].mean() < 0.03
    chances = pooled.probabilities.values[:, inside]
    np.testing.assert_array_equal(chances.argmax(0) + 1, labels[inside])
    np.testing.assert_allclose(chances.max(0), pooled.confidence.values[inside])

    hidden = np.indices(TRUTH.shape)[0] < 200
    again = geohmm.segment(season, model=pooled.model, parcels=given, mask=hidden, chunks=256, reject=0.9)
    assert not again.labels.values[hidden].any()
    np.testing.assert_array_equal(again.labels.values == 255, again.confidence.values < 0.9)


def test_a_parcel_of_two_crops_is_flagged_and_a_doubtful_one_is_not():
    labels = np.ones((20, 60), np.uint8)
    labels[:, 12:20] = labels[:2, 20:40] = 2
    layer = gpd.GeoDataFrame(geometry=shapely.box([0, 20, 40], 0, [20, 40, 60], 20))
    assert geohmm.parcels(labels, layer)["mixed"].tolist() == [True, False, False]
    second = np.where(labels == 2, 0.9, 0.1)
    second[:, 40:] = np.resize([0.45, 0.55], 20)
    assert geohmm.parcels(np.array([1 - second, second]), layer)["mixed"].tolist() == [True, False, False]


def test_codes_of_one_name_are_one_class_in_training_references_and_declarations(
    season, register, tmp_path, caplog
):
    numbers, names = pd.factorize(register["crop"], sort=True)
    coded = register[["geometry"]].assign(code=100 * numbers + 101 + register.index // 3 % 2)
    legend = {100 * at + last: name for at, name in enumerate(names) for last in (101, 102)}
    train = coded[::3].copy()
    train.loc[0, "code"], legend[999] = 999, "hops"
    model = geohmm.fit(season, train=train, legend=legend)
    assert model.legend.values == (101, 201, 301, 401, 501, 601, 999)
    assert re.search("Too few fields to learn hops .* --legend", caplog.text)
    geohmm.segment(season, tmp_path / "map.tif", model=model, probabilities=tmp_path / "p.tif")
    assessed = geohmm.assess(tmp_path / "map.tif", coded, field="code")
    assert list(assessed.classes.index) == [*names, "hops"] and assessed.overall_accuracy > 0.85
    for path in "map.tif", "p.tif":
        agrees = geohmm.parcels(tmp_path / path, coded, declared="code")["agrees"]
        assert agrees.notna().all() and agrees.mean() > 0.85


def test_the_review_draws_each_suspect_with_its_names_as_text(season, register, tmp_path):
    train = register[::2][["crop", "geometry"]].reset_index(drop=True).replace("woodland", "<b>wood")
    train.loc[wrong := train["crop"].eq("<b>wood").idxmax(), "crop"] = "stubble"
    geohmm.segment(season, train=train, review=tmp_path / "review.gpkg")
    page = (tmp_path / "review_curves.html").read_text()
    chart = base64.b64decode(re.search('base64,([^"]+)', page)[1]).decode()
    assert f"Feature {wrong + 1}<" in chart and "like &lt;b&gt;wood" in chart and "<b>" not in page
    assert (
        chart.count("Feature ") == gpd.read_file(tmp_path / "review.gpkg", layer="training")["suspect"].sum()
    )
