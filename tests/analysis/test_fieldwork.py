"""A point's weight follows from how it was drawn and labelled: in several draws, in part, or under cloud."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from rasterio.vrt import WarpedVRT

from geohmm import GeohmmError, areas, assess, report, sample, to_raster
from geohmm.io.raster.grid import Grid
from tests.analysis.layers import labelled, pixels_of, zone_layer
from tests.benchmarks.coverage import Province
from tests.outputs.maps import as_map

# One mapped class on either side of row 64. West of column 32 all is truly "c", so that weights
# which are right give the true areas, whichever pixels are drawn.
ROWS, COLS = np.indices((128, 128))
MAPPED = (ROWS >= 64).astype(int)
TRUTH = np.where(COLS < 32, 2, MAPPED)
TRUE_HA = 0.09 * np.bincount(TRUTH.ravel())
MAP = as_map(MAPPED, "abc")
ZONES = zone_layer(shapely.box([0, 32], 0, [32, 128], 128), name=["west", "east"])
CLOUD = (abs(ROWS - 50) < 30) & (abs(COLS - 40) < 28)
CLOUDY = as_map(np.where(CLOUD, 255, MAPPED), "abc")
NEWER_THAN_0_2_0 = ["draw", "frame", "zone_sum", "part_sum"]


def drawn(count, labels=MAP, **design):
    return labelled(sample(labels, count, **design), TRUTH)


def estimates(points, labels=MAP, **options):
    table = areas(labels, reference=points, **options).dropna(subset="estimate_ha")
    return table.groupby("name")["estimate_ha"].sum().to_numpy()


def in_west(points):
    return pixels_of(points)[1] < 32


def as_in_0_2_0(points):
    return points.drop(columns=NEWER_THAN_0_2_0, errors="ignore")


@pytest.fixture(scope="module")
def province():
    return Province(seed=1)


@pytest.fixture(scope="module")
def topped_up():
    return pd.concat([drawn(400), drawn(300, zones=ZONES[:1])], ignore_index=True)


@pytest.mark.parametrize("name", ["topped up, whole map", "uneven", "a fifth under cloud"])
@pytest.mark.slow
def test_intervals_hold_the_truth(province, name):
    errors, held = province.trial(name, 20)
    assert len(held) == 20 and held.mean() >= 0.88
    assert (abs(errors.sum(1).mean(0)) < 3 * errors.sum(1).std(0) / np.sqrt(20)).all()


def test_a_point_weighs_the_inverse_of_all_draws_densities_at_its_place(topped_up):
    weight = pd.Series(1 / (400 / 128 + in_west(topped_up) * 300 / 32))
    weight *= 0.09 * 64 * 128 / weight.groupby(topped_up["map_class"]).transform("sum")
    assert estimates(topped_up) == pytest.approx(weight.groupby(topped_up["reference"]).sum().to_numpy())
    right = topped_up["reference"] == topped_up["map_class"]
    assert assess(MAP, topped_up).overall_accuracy == pytest.approx(weight[right].sum() / weight.sum())


def test_a_top_up_narrows_its_district_s_interval(topped_up):
    before, after = (areas(MAP, reference=part, zones=ZONES) for part in (topped_up[:400], topped_up))
    assert after["ci95_ha"].iloc[-1] < before["ci95_ha"].iloc[-1] / 2


@pytest.mark.filterwarnings("ignore:More than one layer")
@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".csv", ".geojson", ".parquet"])
def test_draws_are_told_apart_in_any_file(tmp_path, suffix):
    paths = [tmp_path / f"{name}{suffix}" for name in ("first", "second", "both")]
    draws = [sample(MAP, 200, output=paths[0]), sample(MAP, 100, zones=ZONES[:1], output=paths[1])]
    read = {".csv": pd.read_csv, ".parquet": gpd.read_parquet}.get(suffix, gpd.read_file)
    points = labelled(pd.concat(draws, ignore_index=True), TRUTH)
    both = pd.concat(map(read, paths[:2]), ignore_index=True).assign(reference=points["reference"])
    getattr(both, {".csv": "to_csv", ".parquet": "to_parquet"}.get(suffix, "to_file"))(paths[2], index=False)
    assert estimates(paths[2]) == pytest.approx(estimates(points))


def test_draws_serve_a_cropped_or_reprojected_map(tmp_path, topped_up):
    assert estimates(topped_up, MAP[:, 16:64]) == pytest.approx(92.16 * np.array([2, 2, 2]), rel=0.15)
    to_raster(MAP, tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as file, WarpedVRT(file, crs="EPSG:4326") as warped:
        moved = as_map(warped.read(1) - 1, "abc", crs=warped.crs.to_wkt(), transform=warped.transform)
    assert estimates(topped_up, moved) == pytest.approx(estimates(topped_up), rel=0.03)


def test_a_class_that_one_draw_left_unlabelled_rests_on_the_other(topped_up):
    kept = topped_up[(topped_up.index < 400) | (topped_up["map_class"] == "a")]
    assert estimates(kept)[1] == pytest.approx(TRUE_HA[1], rel=0.05)


def test_a_top_up_stands_in_for_the_first_draw_s_points_in_its_district(topped_up):
    assert estimates(topped_up[(topped_up.index >= 400) | ~in_west(topped_up)]) == pytest.approx(
        TRUE_HA, rel=0.03
    )


def test_the_map_s_classes_and_the_zones_may_be_hidden_from_the_labeller(topped_up):
    blind = topped_up.drop(columns=["map_value", "map_class", "zone"])
    assert estimates(blind) == pytest.approx(estimates(topped_up))


def test_an_older_sample_can_be_topped_up_but_older_top_ups_are_refused(topped_up):
    first, second = topped_up[:400], topped_up[400:]
    assert estimates(pd.concat([as_in_0_2_0(first), second])) == pytest.approx(estimates(topped_up))
    damaged = topped_up.assign(frame=topped_up["frame"].str[:80])
    for points in as_in_0_2_0(topped_up), pd.concat([first, as_in_0_2_0(second)]), damaged:
        with pytest.raises(GeohmmError, match="give the draw that covers all the ground"):
            estimates(points)


@pytest.mark.parametrize("written", [as_in_0_2_0, pd.DataFrame.copy])
def test_districts_may_be_drawn_one_by_one(written):
    points = pd.concat([drawn(300, zones=ZONES[:1]), drawn(100, zones=ZONES[1:])])
    assert estimates(written(points)) == pytest.approx(TRUE_HA)


def test_a_draw_among_scattered_clouds_can_be_topped_up_but_not_joined_to_one_without_them():
    specks = as_map(np.where(np.random.default_rng(0).random(MAPPED.shape) < 0.3, 255, MAPPED), "abc")
    first = drawn(800, specks)
    found = estimates(pd.concat([first, drawn(300, specks, zones=ZONES[:1])]), specks)
    assert found == pytest.approx(0.7 * TRUE_HA, rel=0.12)
    with pytest.raises(GeohmmError, match="do not tell exactly where"):
        estimates(pd.concat([first, drawn(400)]))


@pytest.mark.parametrize("left", ["blank", "deleted", "blank in 0.2.0", "deleted in 0.2.0"])
def test_districts_may_be_labelled_at_different_rates(left):
    points = drawn(600, zones=ZONES)
    points = as_in_0_2_0(points) if "0.2.0" in left else points
    visited = ~in_west(points) | (points.index % 5 == 0)
    blank = points.assign(reference=points["reference"].where(visited, ""))
    points = blank if "blank" in left else points[visited]
    assert estimates(points, zones=ZONES) == pytest.approx(TRUE_HA, rel=0.005)
    assert assess(MAP, points, zones=ZONES).overall_accuracy == pytest.approx(0.75, abs=0.002)
    if left == "deleted in 0.2.0":
        with pytest.raises(GeohmmError, match=r"unevenly.*--zones"):
            estimates(points)
    else:
        assert estimates(points) == pytest.approx(TRUE_HA, rel=0.005)


@pytest.mark.parametrize("columns", [slice(None), ["point", "map_value", "reference", "geometry"]])
def test_zones_correct_the_rates_of_a_sample_that_was_drawn_without_them(columns):
    points = drawn(600).loc[:, columns]
    points = points[~in_west(points) | (points.index % 5 == 0)]
    assert estimates(points, zones=ZONES) == pytest.approx(TRUE_HA, rel=0.005)
    assert assess(MAP, points, zones=ZONES[:1]).overall_accuracy == 0
    with pytest.raises(GeohmmError, match=r"unevenly.*--zones"):
        estimates(points)


def test_a_district_that_nobody_labelled_is_refused_until_it_is_left_out_or_topped_up():
    strip = shapely.box(0, 0, 6, 128)  # too thin to be seen as a void among the points
    zones = zone_layer([strip, shapely.box(6, 0, 128, 128)], name=["strip", "rest"])
    points = drawn(300, zones=zones).query("zone == 'rest'")
    for given in (None, zones):
        with pytest.raises(GeohmmError, match="cover only about 95%"):
            estimates(points, zones=given)
    assert estimates(points, zones=zones[1:]).sum() == pytest.approx(0.09 * 122 * 128)
    both = estimates(pd.concat([points, drawn(50, zones=zones[:1])]))
    assert both == pytest.approx(TRUE_HA, rel=0.1) and both.sum() == pytest.approx(TRUE_HA.sum())


def test_many_small_zones_may_lack_points_by_chance():
    x, y = np.indices((16, 16)).reshape(2, -1) * 8
    zones = zone_layer(shapely.box(x, y, x + 8, y + 8))
    first, second = (drawn(400, zones=zones, seed=seed) for seed in (0, 1))
    for points in first[:200], first[::2], pd.concat([first, second[:200]]):
        assert estimates(points) == pytest.approx(TRUE_HA, rel=0.2)


def test_nodata_in_zones_is_a_stratum(tmp_path):
    points = drawn(600, CLOUDY, zones=ZONES)
    clouded = points["stratum"] == "(no data)"
    assert (clouded == CLOUD[pixels_of(points)]).all()
    assert points["weight"][clouded].sum() == pytest.approx(0.09 * CLOUD.sum())
    by_weight = points.groupby("reference")["weight"].sum().to_numpy()
    assert estimates(points, CLOUDY, zones=ZONES) == pytest.approx(by_weight)
    assert estimates(points) == pytest.approx(by_weight)  # the clouds have cleared
    assert estimates(points, CLOUDY).sum() == pytest.approx(0.09 * (~CLOUD).sum())
    table = areas(CLOUDY, reference=points, zones=ZONES)
    assert table.query("name == '(no data)'")["points"].sum() == clouded.sum()

    result, clear = assess(CLOUDY, points, zones=ZONES), points[~clouded]
    right = np.average(clear["reference"] == clear["map_class"], weights=clear["weight"])
    assert result.overall_accuracy == pytest.approx(right) and result.confusion.sum().sum() == len(clear)
    assert result.areas["estimate_ha"].dropna().tolist() == pytest.approx(by_weight)
    assert assess(CLOUDY, points, zones=ZONES, match=True).overall_accuracy == pytest.approx(right)
    report(CLOUDY, tmp_path / "r.html", reference=points, zones=ZONES)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "1,470 ha within the districts" in page and "without data is included" in page


def test_a_zone_wholly_under_cloud_has_areas_but_no_accuracy():
    points, zone = drawn(600), zone_layer([shapely.box(40, 30, 60, 60)])
    assert estimates(points, CLOUDY, zones=zone) == pytest.approx([54, 0, 0])
    with pytest.raises(GeohmmError, match="no data at any labelled point"):
        assess(CLOUDY, points, zones=zone)


def test_points_from_the_clear_map_or_from_the_clouds_alone_cover_the_clouds(caplog):
    cloudy_draw = drawn(400, CLOUDY)
    clouds = drawn(100, CLOUDY, zones=zone_layer([shapely.box(13, 21, 68, 80)]))
    for points in drawn(600), pd.concat([cloudy_draw, clouds]):
        for labels in MAP, CLOUDY:
            found = estimates(points, labels, zones=ZONES)
            assert found.sum() == pytest.approx(TRUE_HA.sum()) and found == pytest.approx(TRUE_HA, rel=0.15)
    assert "leave out" not in caplog.text
    assert estimates(cloudy_draw, CLOUDY, zones=ZONES).sum() == pytest.approx(0.09 * (~CLOUD).sum())
    assert f"leave out {CLOUD.sum()} pixels" in caplog.text


@pytest.mark.parametrize(
    "design",
    [{}, {"min_per_class": 90}, {"zones": ZONES}, {"confidence": Grid.of(MAP).wrap(COLS / 128)}],
    ids=["floors", "high floors", "zones", "confidence"],
)
def test_the_target_standard_error_is_met_and_not_by_far(design):
    rare = as_map(np.where(CLOUD, 255, np.where(ROWS < 9, 1 + COLS % 3, 0)))
    points = sample(rare, target_se=0.02, expected_accuracy=0.7, **design)
    weight = points.query("stratum != '(no data)'")["weight"]
    assert 0.0198 < np.sqrt(0.7 * 0.3 * (weight**2).sum()) / weight.sum() <= 0.02


def test_a_target_beyond_reach_takes_every_pixel_and_an_accuracy_needs_a_target():
    assert len(sample(MAP[60:70, :10], target_se=0.01)) == 100
    assert len(sample(CLOUDY, target_se=0.05, zones=zone_layer([shapely.box(20, 30, 60, 70)]))) == 64
    with pytest.raises(GeohmmError, match="needs --target-se"):
        sample(MAP, expected_accuracy=0.9)
