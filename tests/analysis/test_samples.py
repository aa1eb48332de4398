"""Samples stay valid, or are refused, when the map or the labelling is not as it was planned."""

import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from geohmm import GeohmmError, areas, assess, recode, sample, to_raster
from geohmm.io.raster.grid import Grid
from tests.analysis.layers import labelled, pixels_of, spoilt, zone_layer
from tests.outputs.maps import as_map, command, fields

TRUTH = fields((120, 120), holes=0, speckle=0)
MAPPED = spoilt(TRUTH, 0.1)
MAP = as_map(MAPPED)
STRIPS = zone_layer(shapely.box([0, 4, 30], 0, [4, 30, 120], 120), name=list("xyz"), code=[7, 8, 9])
AS_IN_0_1_0 = ["point", "map_value", "map_class", "reference", "geometry"]


@pytest.fixture(scope="module")
def points():
    return labelled(sample(MAP, 400), TRUTH)


def estimates(labels, points, **options):
    return areas(labels, reference=points, **options)["estimate_ha"].dropna().tolist()


def by_weight(points):
    return points.groupby("reference")["weight"].sum().tolist()


def holds(table, truth):
    true = 0.09 * np.bincount(truth.ravel(), minlength=4)
    return bool(((table["low_ha"][:4] <= true) & (true <= table["high_ha"][:4])).all())


def test_any_later_map_gives_the_same_areas_and_its_own_accuracy(points):
    assert estimates(MAP, points) == pytest.approx(by_weight(points))
    for later in (as_map(TRUTH), as_map(spoilt(TRUTH, 0.3, seed=8))):
        assert estimates(later, points) == pytest.approx(by_weight(points))
    assert assess(as_map(TRUTH), points).overall_accuracy == 1
    merged = recode(MAP, {1: "a", 2: "a", 3: "c", 4: "d"})
    a, b, c, d = by_weight(points)
    assert estimates(merged, points.replace({"reference": {"b": "a"}})) == pytest.approx([a + b, c, d])


def test_points_without_weights_survive_a_sieve_but_not_a_merge():
    truth = np.zeros((100, 100), int)
    truth[:10], truth[20::4, ::8] = 1, 1
    drawn = labelled(sample(as_map(truth, "ab"), 3000), truth)[AS_IN_0_1_0]
    sieved = as_map(truth * (np.arange(100) < 10)[:, None], "ab")
    assert estimates(sieved, drawn)[1] == pytest.approx(0.09 * truth.sum(), rel=0.04)
    with pytest.raises(GeohmmError, match="drawn from a map with other classes"):
        areas(as_map(truth * 0, "ab"), reference=drawn)


@pytest.mark.parametrize("blank", ["", "0", "-1", "?", "deleted"])
def test_labelled_points_stand_in_for_the_unvisited_ones_of_their_stratum(points, blank):
    visited = (points["map_class"] != "a") | (points.index < 100)
    part = (
        points[visited]
        if blank == "deleted"
        else points.assign(reference=points["reference"].where(visited, blank))
    )
    sizes = points.groupby("stratum")["weight"].sum()
    rates = pd.crosstab(points["stratum"][visited], points["reference"], normalize="index")
    assert estimates(MAP, part) == pytest.approx(estimates(MAP, points[visited]))
    assert estimates(MAP, part) == pytest.approx((sizes @ rates).tolist(), rel=0.02)


def test_labelling_may_stop_at_any_point(points):
    assert estimates(MAP, points[:150]) == pytest.approx(
        estimates(MAP, points[:150][["reference", "geometry"]])
    )


def test_a_second_draw_adds_to_the_first_and_a_copy_adds_nothing(points):
    both = pd.concat([points, labelled(sample(MAP, 400, seed=1), TRUTH)])
    assert estimates(MAP, both) == pytest.approx(np.divide(by_weight(both), 2))
    pd.testing.assert_frame_equal(areas(MAP, reference=pd.concat([points] * 2)), areas(MAP, reference=points))
    assert holds(areas(MAP, reference=pd.concat([points, labelled(sample(MAP[:60], 300), TRUTH)])), TRUTH)


@pytest.mark.parametrize("columns", [slice(None), AS_IN_0_1_0, ["reference", "geometry"]])
def test_a_sample_of_a_part_serves_only_that_part(columns):
    part = labelled(sample(MAP[:, :30], 200), TRUTH).loc[:, columns]
    with pytest.raises(GeohmmError, match=r"cover only about 2\d% .* --zones"):
        areas(MAP, reference=part)
    within = areas(MAP, reference=part, zones=STRIPS[:2]).groupby("name")["estimate_ha"].sum()
    assert within.tolist() == pytest.approx(estimates(MAP[:, :30], part))
    assert assess(MAP, part, zones=STRIPS[:2]).headline == assess(MAP[:, :30], part).headline


def test_ground_that_the_map_has_gained_or_that_nobody_visited_is_noticed(points):
    cloudy = MAPPED.copy()
    cloudy[40:80, 40:80] = 255
    rows, cols = pixels_of(points)
    unvisited = points[cols < 100], points[(rows > 48) | (cols < 24) | (cols > 72)]
    for part in labelled(sample(as_map(cloudy), 400), TRUTH), *unvisited:
        for function in (areas, assess):
            with pytest.raises(GeohmmError, match="cover only about 8"):
                function(MAP, reference=part)


def test_a_map_that_has_lost_ground_keeps_the_points_on_the_rest(points):
    table = areas(MAP[:50], reference=points)
    assert table["estimate_ha"].sum() == pytest.approx(table["hectares"].sum()) and holds(table, TRUTH[:50])


def test_a_perfect_sample_still_has_an_interval_and_one_point_a_wide_one():
    drawn = labelled(sample(as_map(TRUTH), 200), TRUTH)
    table = areas(as_map(TRUTH), reference=drawn)
    assert (table["se_ha"] < 1e-4).all() and (table["high_ha"] - table["low_ha"] > 20).all()
    sides = table[["low_ha", "high_ha"]].sub(table["estimate_ha"], axis=0).abs()
    assert table["ci95_ha"].tolist() == pytest.approx(sides.max(axis=1).tolist())
    lone = areas(
        as_map(TRUTH), reference=drawn[(drawn["map_class"] != "a") | ~drawn["map_class"].duplicated()]
    )
    assert lone["low_ha"][0] < lone["estimate_ha"][0] / 2


def test_districts_add_up_and_one_without_points_borrows(points):
    free = next(col for col in range(120) if (0, col) not in zip(*pixels_of(points), strict=True))
    speck = shapely.box(free, 0, free + 1, 1)
    zones = zone_layer([speck, shapely.box(0, 0, 50, 120) - speck, shapely.box(50, 0, 120, 120) - speck])
    table = areas(MAP, reference=points, zones=zones)
    assert table.groupby("name")["estimate_ha"].sum().tolist() == pytest.approx(by_weight(points))
    sums = table.groupby("zone")[["estimate_ha", "hectares", "points"]].sum()
    assert sums["estimate_ha"].tolist() == pytest.approx(sums["hectares"]) and sums["points"][1] == 0
    on_class = points[points["map_value"] == MAPPED[0, free] + 1]["reference"]
    rates = [(on_class == name).mean() for name in "abcd"]
    assert (table["estimate_ha"][:4] / 0.09).tolist() == pytest.approx(rates, abs=0.02)
    assert (table["high_ha"] > table["low_ha"]).all()


def test_zones_get_points_by_the_root_of_their_area_and_none_fall_outside():
    drawn = sample(MAP, 600, zones=STRIPS)
    roots = np.sqrt([4, 26, 90])
    assert drawn.groupby("zone").size().tolist() == pytest.approx(600 * roots / roots.sum(), abs=4)
    assert drawn.groupby("zone")["weight"].sum().tolist() == pytest.approx(10.8 * roots**2, rel=0.06)
    assert (drawn["zone"] == np.array(list("xyz"))[np.digitize(pixels_of(drawn)[1], [4, 30])]).all()
    assert holds(areas(MAP, reference=labelled(drawn, TRUTH)), TRUTH)
    assert pixels_of(sample(MAP, 100, zones=STRIPS[:2]))[1].max() < 30


def test_unsure_pixels_get_more_points_of_less_weight():
    unsure = np.indices(TRUTH.shape)[0] < 30
    confidence = Grid.of(MAP).wrap(np.where(unsure, 0.5, 0.995))
    drawn = sample(MAP, 600, confidence=confidence.coarsen(x=2, y=2).mean())
    low = drawn["stratum"].str.endswith("0 to 0.6")
    assert (low == unsure[pixels_of(drawn)]).all()
    neyman = np.array([0.25, 0.75]) * np.sqrt([0.55 * 0.45, 0.03 * 0.97])
    assert low.mean() == pytest.approx(neyman[0] / neyman.sum(), abs=0.01)
    assert drawn["weight"][low].sum() == pytest.approx(0.09 * unsure.sum())
    assert (drawn["map_value"] == MAPPED[pixels_of(drawn)] + 1).all()
    with pytest.raises(GeohmmError, match="from 0 to 1"):
        sample(MAP, confidence=confidence * 100)


@pytest.mark.parametrize("name", ["p.shp", "p.csv"])
def test_weights_survive_a_file(tmp_path, name):
    to_raster(MAP, tmp_path / "map.tif")
    drawn = sample(MAP, 100, zones=STRIPS, output=tmp_path / name)
    found = estimates(as_map(TRUTH), tmp_path / name, field="map_class")
    assert found == pytest.approx(drawn.groupby("map_class")["weight"].sum().tolist())


def test_the_form_offers_the_classes_and_hides_the_map_s(tmp_path):
    to_raster(MAP, tmp_path / "map.tif")
    command("sample", tmp_path / "map.tif", "-n", 40, "-o", tmp_path / "p.gpkg")
    with closing(sqlite3.connect(tmp_path / "p.gpkg")) as file:
        style = ElementTree.fromstring(file.execute("SELECT styleQML FROM layer_styles").fetchone()[0])
    widgets = {field.get("name"): field[0] for field in style.find("fieldConfiguration")}
    offered = [option.get("value") for option in widgets["reference"].iterfind(".//*[@type='QString']")]
    assert offered == ["", *"abcd", "other"]
    assert {widgets[name].get("type") for name in ("map_value", "map_class", "stratum")} == {"Hidden"}


def test_zones_keep_their_attributes(tmp_path, points):
    zones = STRIPS.assign(Hectares=1.5, province="P")
    table = areas(MAP, zones=zones, reference=points, output=tmp_path / "zones.gpkg")
    layer = gpd.read_file(tmp_path / "zones.gpkg", layer="zones")
    assert table["code"][::4].tolist() == layer["code"].tolist() == [7, 8, 9]
    assert (table["zone_Hectares"] == 1.5).all() and (layer["province"] == "P").all()
    assert layer["b_low_ha"].tolist() == table["low_ha"][1::4].tolist() and layer["name"].tolist() == list(
        "xyz"
    )
