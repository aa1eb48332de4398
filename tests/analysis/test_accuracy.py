import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from sklearn.metrics import cohen_kappa_score, confusion_matrix

from geohmm import GeohmmError, areas, assess, sample, to_raster
from tests.analysis.layers import labelled, pixels_of, spoilt, zone_layer
from tests.outputs.maps import THIRTY_METRES, as_map, command, fields, write_plain


def test_olofsson_2014_through_the_command_line(tmp_path):
    counts = [[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]]
    heights = [80, 60, 1280, 2580]
    codes = np.repeat(np.arange(1, 5, dtype="uint8"), heights)[:, None].repeat(2500, 1)
    write_plain(tmp_path / "map.tif", codes, compress="deflate")
    places, true = [], []
    for bottom, row in zip(np.cumsum(heights), counts, strict=True):
        places += [shapely.Point(7 * at + 0.5, bottom - 0.5) for at in range(sum(row))]
        true += np.repeat([1, 2, 3, 4], row).tolist()
    zone_layer(places, truth=true).to_crs(4326).to_file(tmp_path / "points.gpkg")
    arguments = (tmp_path / "map.tif", "--reference", tmp_path / "points.gpkg", "--field", "truth")

    assert "285,769.93" in command("areas", *arguments, "-o", tmp_path / "areas.csv")
    table = pd.read_csv(tmp_path / "areas.csv")
    assert table["estimate_ha"].tolist() == pytest.approx(
        [21157.76, 11686.15, 285769.93, 581386.15], abs=0.01
    )
    assert table["points"].tolist() == [75, 75, 165, 325]
    assert ((table["high_ha"] - table["low_ha"]) / (2 * 1.96 * table["se_ha"]))[2:].between(1, 1.15).all()
    assert (1.96 * table["se_ha"]).tolist() == pytest.approx([6157.63, 3755.83, 15509.84, 16281.66], abs=0.01)
    result = json.loads(command("assess", *arguments, "--json"))
    assert result["confusion"]["counts"] == counts
    assert (result["overall_accuracy"], 1.96 * result["overall_se"]) == pytest.approx(
        (0.946512, 0.018484), abs=1e-6
    )
    published = [
        [0.880000, 0.074041, 0.748661, 0.213310], [0.733333, 0.100757, 0.847156, 0.254408],
        [0.927273, 0.039745, 0.934509, 0.034324], [0.963077, 0.020534, 0.961609, 0.018362],
    ]  # fmt: skip
    found = pd.DataFrame(result["classes"])[
        ["users_accuracy", "users_se", "producers_accuracy", "producers_se"]
    ]
    assert np.allclose(found * [1, 1.96, 1, 1.96], published, atol=1e-6, rtol=0)


def test_stehman_2014_whose_strata_are_not_the_map_s_classes():
    """The paper's 40 points and results, as the R package mapaccuracy records them."""
    mapped = "AAAAAAABBB" + "ABBBBBBBBB" + "BBCCCCCCBB" + "DDDDDDDDDD"
    true = "AAAAACBABC" + "ABBBBBAABB" + "CCCCCDDBBA" + "DDDDDDDCCB"
    labels = as_map(np.array(["ABCD".index(name) for name in mapped]).reshape(5, 8), "ABCD")
    rows, cols = np.divmod(np.arange(40), 8)
    points = zone_layer(
        shapely.points(cols + 0.5, rows + 0.5),
        reference=list(true),
        stratum=np.repeat([1, 2, 3, 4], 10),
        weight=np.repeat([4000, 3000, 2000, 1000], 10),
    )
    result = assess(labels, points)
    shares = result.areas[["estimate_ha", "se_ha"]].to_numpy() / 3.6
    of_b = result.classes.loc["B", ["users_accuracy", "users_se", "producers_accuracy", "producers_se"]]
    # The package's finite population correction, which geohmm leaves out, is in the fifth decimal.
    assert [*shares[0], *shares[2]] == pytest.approx([0.35, 0.08225, 0.2, 0.06428], abs=5e-5)
    assert [result.overall_accuracy, result.overall_se] == pytest.approx([0.63, 0.08464], abs=5e-5)
    assert of_b.tolist() == pytest.approx([0.57447, 0.12478, 0.79412, 0.11655], abs=5e-5)


def test_a_sample_of_every_pixel_gives_the_true_areas_by_zone_with_rejected_pixels_shared_out():
    truth = fields((30, 40), holes=0, speckle=0.5)
    mapped = np.where(fields((30, 40), seed=3, holes=0.1) == 255, 254, spoilt(truth))
    labels = as_map(np.where(mapped == 3, 0, mapped), "abc")
    zones = zone_layer([shapely.box(0, 0, 15, 30), shapely.box(15, 0, 40, 30)])
    table = areas(labels, zones=zones, reference=labelled(sample(labels, 1200), truth))
    assert table["name"].tolist() == ["a", "b", "c", "d", "(rejected)"] * 2
    expected = [0.09 * np.bincount(part.ravel()) for part in (truth[:, :15], truth[:, 15:])]
    assert table["estimate_ha"].dropna().tolist() == pytest.approx(np.concatenate(expected))


def test_a_class_without_points_gives_no_estimate():
    truth = fields((30, 30), holes=0)
    points = labelled(sample(as_map(truth), 100), truth).query("map_class != 'b'")
    with pytest.raises(GeohmmError, match="no reference point lies on b"):
        areas(as_map(truth), reference=points)
    result = assess(as_map(truth), points)
    assert not result.area_weighted and "no reference point lies on b" in result.note


@pytest.mark.parametrize("form", ["same grid", "finer grid", "other codes"])
def test_a_reference_raster_agrees_with_scikit_learn(tmp_path, form):
    truth = fields((50, 60))
    mapped = np.where(fields((50, 60), seed=2) == 255, 255, spoilt(truth % 255))
    reference = (
        as_map(np.where(truth == 255, 255, 3 - truth), "dcba") if form == "other codes" else as_map(truth)
    )
    if form == "finer grid":
        finer, transform = reference.to_numpy().repeat(3, 0).repeat(3, 1), Affine(10, 0, 3e5, 0, -10, 3e6)
        reference = write_plain(tmp_path / "truth.tif", finer, transform=transform, nodata=0)
    result = assess(as_map(mapped, chunks=23), reference)
    both = (mapped != 255) & (truth != 255)
    assert np.array_equal(result.confusion, confusion_matrix(mapped[both], truth[both]))
    assert result.kappa == pytest.approx(cohen_kappa_score(mapped[both], truth[both]))
    assert result.to_dict()["overall_ci95"] is None


def test_polygons_get_no_intervals_and_say_why():
    mapped = np.array([[0, 0, 1, 1], [0, 254, 0, 255]])
    result = assess(
        as_map(mapped, "ab"), zone_layer([shapely.box(0, 0, 2, 2), shapely.box(2, 0, 4, 2)], crop=["A", "b"])
    )
    assert result.confusion.to_numpy().tolist() == [[3, 1], [0, 2], [1, 0]]
    assert result.overall_accuracy == pytest.approx(5 / 7) and np.isnan(result.overall_ci95)
    assert "not a random sample" in str(result)


def test_matching_is_optimal_where_greed_is_not():
    clusters = np.repeat([0, 0, 1, 2], [5, 4, 4, 1])[None]
    truth = as_map(np.repeat([0, 1, 0, 1], [5, 4, 4, 1])[None], ["soy", "maize"])
    result = assess(as_map(clusters, "123"), truth, match=True)
    assert result.matches == {"1": "maize", "2": "soy"}
    assert result.overall_accuracy == pytest.approx(8 / 14)
    assert result.confusion.to_numpy().tolist() == [[4, 0, 0], [5, 4, 0], [0, 1, 0]]


def test_matching_points_undoes_a_shuffle_of_the_classes():
    truth = fields((40, 40), holes=0)
    mapped = spoilt(truth)
    points, clusters = labelled(sample(as_map(mapped), 200), truth), as_map((mapped + 1) % 4, "1234")
    with pytest.raises(GeohmmError, match="--match"):
        assess(clusters, points)
    matched, plain = assess(clusters, points, match=True), assess(as_map(mapped), points)
    pd.testing.assert_frame_equal(matched.classes, plain.classes)


def test_samples_are_seeded_stratified_and_blind_to_chunks():
    indices = fields((90, 90), 3)
    indices[0, :9] = 3
    points = sample(as_map(indices), 300, min_per_class=20)
    assert points.equals(sample(as_map(indices, chunks=(17, 40)), 300, min_per_class=20))
    assert not points.equals(sample(as_map(indices), 300, min_per_class=20, seed=1))
    assert (indices[pixels_of(points)] + 1 == points["map_value"]).all() and points.geometry.is_unique
    sizes = np.bincount(indices.ravel())[:3]
    assert np.bincount(points["map_value"])[1:].tolist() == pytest.approx(
        [*291 * sizes / sizes.sum(), 9], abs=1
    )
    assert len(sample(as_map(indices * 0), target_se=0.01, expected_accuracy=0.9)) == 900


def test_samples_follow_ground_area_not_pixels():
    labels = as_map(np.zeros((900, 300)), "a", crs="EPSG:4326", transform=Affine(0.1, 0, 0, 0, -0.1, 90))
    assert (sample(labels, 2000).geometry.y < 30).mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("name", ["p.gpkg", "p.shp", "p.geojson", "p.parquet", "p.csv"])
def test_a_sample_file_is_refused_until_it_is_labelled(tmp_path, name):
    to_raster(as_map(fields((30, 30)), transform=THIRTY_METRES), tmp_path / "map.tif")
    command("sample", tmp_path / "map.tif", "-n", 40, "-o", tmp_path / name)
    with pytest.raises(GeohmmError, match=r"'reference' .* is empty"):
        assess(tmp_path / "map.tif", tmp_path / name)
    assert assess(tmp_path / "map.tif", tmp_path / name, field="map_class").overall_accuracy == pytest.approx(
        1
    )
    if name == "p.gpkg":
        assert len(gpd.read_file(tmp_path / name, layer="p")) == 40
