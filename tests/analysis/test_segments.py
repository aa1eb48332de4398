"""Surveys of square segments, and their estimators against plain versions of the published formulas."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from scipy import stats

import geohmm
from geohmm import GeohmmError
from geohmm.analysis.survey.regression import Segments, nested_error, regression_estimate
from tests.io.made import NORTH, UTM, WEST, at
from tests.scenes import voronoi

FIELDS = voronoi((410, 400), 250, 12)
TRUTH = (FIELDS % 4 + 1).astype(np.uint8)
MAPPED = np.where(FIELDS < 25, 1, TRUTH)


def placed(labels):
    array = xr.DataArray(labels, dims=("y", "x")).rio.write_crs(UTM).rio.write_transform(at())
    return array.rio.write_nodata(0)


def surveyed(squares):
    parts = squares.drop(columns="reference").overlay(
        geohmm.polygonize(placed(TRUTH))[["value", "geometry"]], keep_geom_type=True
    )
    return parts.rename(columns={"value": "reference"})


@pytest.fixture(scope="module")
def survey():
    return surveyed(geohmm.sample(placed(MAPPED), 60, segments=600))


@pytest.fixture(scope="module")
def districts():
    edges = WEST + 30 * np.array([0, 20, 150, 400])
    boxes = shapely.box(edges[:-1], NORTH - 30 * 410, edges[1:], NORTH)
    return gpd.GeoDataFrame({"name": list("abc")}, geometry=boxes, crs=UTM)


def test_segments_are_squares_whose_weights_give_the_frame(tmp_path, districts):
    squares = geohmm.sample(placed(MAPPED), 60, segments=600, output=tmp_path / "segments.gpkg")
    assert squares["weight"].sum() == pytest.approx(21 * 20) and squares["stratum"].nunique() == 6
    assert set(squares.area) <= {600 * 600, 600 * 300} and squares.union_all().area == squares.area.sum()
    assert (gpd.read_file(tmp_path / "segments.gpkg", layer="segments")["reference"] == "").all()
    by_zone = geohmm.sample(placed(MAPPED), 20, segments=600, zones=districts)
    assert by_zone["stratum"].value_counts().min() == 2 and set(by_zone["stratum"]) == set("abc")
    with pytest.raises(GeohmmError, match="holds 420 segments"):
        geohmm.sample(placed(MAPPED), 500, segments=600)
    with pytest.raises(GeohmmError, match="raise -n to 10"):
        geohmm.sample(placed(MAPPED), 5, segments=600)


def test_the_estimate_is_cochrans_regression_estimate():
    rng, (count, frame) = np.random.default_rng(0), (40, 900)
    x = rng.uniform(0, 100, count)
    y, ones = 5 + 0.8 * x + rng.normal(0, 6, count), np.ones(count)
    sample = Segments(y[:, None], x[:, None], 100 * ones, frame / count * ones, np.zeros(count, int))
    found, [efficiency] = regression_estimate(sample, np.array([48.0 * frame]), 100 * frame)
    line = stats.linregress(x, y)
    variance = (
        frame**2
        * (1 - count / frame)
        / count
        * np.square(y - line.intercept - line.slope * x).sum()
        / (count - 2)
    )
    np.testing.assert_allclose(
        [found.value[0], found.se[0] ** 2], [frame * (line.intercept + line.slope * 48), variance]
    )
    assert efficiency == pytest.approx((count - 2) / (count - 1) / (1 - line.rvalue**2))


def test_segments_off_the_ground_do_not_narrow_the_interval():
    y, x = np.random.default_rng(0).uniform(0, 100, (2, 12, 1))
    sample = Segments(y, x, np.full(12, 100), np.full(12, 9.0), np.zeros(12, int))
    off = Segments(0 * y, 0 * x, 0 * sample.size, sample.weight, sample.stratum + 1)
    both = Segments(*map(np.concatenate, zip(sample, off, strict=True)))
    np.testing.assert_allclose(
        *(regression_estimate(one, np.array([5e3]), 10_800)[0] for one in (sample, both))
    )


def test_districts_get_the_best_linear_unbiased_predictor():
    rng, district = np.random.default_rng(1), np.repeat(range(8), [1, 1, 2, 3, 4, 5, 6, 8])
    x, z = np.column_stack([np.ones(30), rng.uniform(0, 9, 30)]), np.eye(9)[district]
    y = x @ [2, 0.7] + rng.normal(0, 1, 8)[district] + rng.normal(0, 0.5, 30)
    totals = np.column_stack([np.full(9, 500), rng.uniform(1500, 3000, 9)])
    # Henderson's third method, and then generalised least squares with the whole covariance matrix.
    hat, full = (terms @ np.linalg.pinv(terms) for terms in (x, np.hstack([x, z])))
    noise = y @ (y - full @ y) / (30 - 9)
    between = (y @ (y - hat @ y) - 28 * noise) / np.trace(z.T @ (z - hat @ z))
    precision = np.linalg.inv(noise * np.eye(30) + between * z @ z.T)
    slopes = np.linalg.solve(x.T @ precision @ x, x.T @ precision @ y)
    predicted, errors = nested_error(y, x, district, totals)
    np.testing.assert_allclose(
        predicted, totals @ slopes + 500 * between * z.T @ precision @ (y - x @ slopes)
    )
    assert errors[8] > errors[0] > errors[7]


def test_intervals_hold_the_truth():
    rng, hits = np.random.default_rng(0), []
    y, x = (
        np.eye(5)[one[:400]][..., 1:].reshape(20, 20, 20, 20, 4).sum((1, 3)).reshape(400, 4)
        for one in (TRUTH, MAPPED)
    )
    for _ in range(300):
        chosen = rng.choice(400, 50, replace=False)
        sample = Segments(y[chosen], x[chosen], np.full(50, 400), np.full(50, 8.0), np.zeros(50, int))
        found, _ = regression_estimate(sample, x.sum(0), y.sum())
        hits.append((found.low <= y.sum(0)) & (y.sum(0) <= found.high))
    assert np.mean(hits, 0).min() >= 0.93


def test_a_survey_corrects_the_map_and_its_districts_add_up(survey, districts, tmp_path):
    table, true = geohmm.areas(placed(MAPPED), reference=survey), geohmm.areas(placed(TRUTH))["hectares"]
    assert (
        true.between(table["low_ha"], table["high_ha"]).all() and table["hectares"][0] > table["high_ha"][0]
    )
    assert (table["efficiency"] > 1.5).all() and (table["segments"] == 60).all()
    parts = geohmm.areas(placed(MAPPED), reference=survey, zones=districts)
    np.testing.assert_allclose(parts.groupby("value")["estimate_ha"].sum(), table["estimate_ha"])
    assert parts.groupby("zone")["segments"].first().sum() == 60
    geohmm.areas(placed(MAPPED), reference=survey, zones=districts, output=tmp_path / "districts.gpkg")
    geohmm.report(placed(MAPPED), tmp_path / "report.html", reference=survey, zones=districts)
    assert "regression on the map, from 60 surveyed segments" in (tmp_path / "report.html").read_text()


def test_an_offices_own_layer_and_unvisited_segments(survey):
    def estimates(layer, **options):
        return geohmm.areas(placed(MAPPED), reference=layer, **options)["estimate_ha"]

    names = {"segment": "SEGMENT", "stratum": "Stratum", "reference": "crop"}
    own = survey.drop(columns="stratum_segments").rename(columns=names).to_crs(4326)
    pd.testing.assert_series_equal(estimates(own, field="crop"), estimates(survey), rtol=1e-3)
    blank = survey.assign(reference=survey["reference"].where(survey["segment"] <= 45))
    pd.testing.assert_series_equal(estimates(blank), estimates(blank.dropna()))


def test_a_shapefile_keeps_the_sizes_of_the_strata(survey, tmp_path):
    (visited := survey[survey["segment"] <= 40]).to_file(tmp_path / "survey.shp")
    tables = (geohmm.areas(placed(MAPPED), reference=one) for one in (visited, tmp_path / "survey.shp"))
    pd.testing.assert_frame_equal(*tables)


def test_fields_drawn_on_top_of_the_squares_are_cut_to_them(survey):
    squares, fields = geohmm.sample(placed(MAPPED), 60, segments=600), geohmm.polygonize(placed(TRUTH))
    fields = fields[["geometry"]].assign(reference=fields["name"])
    near = fields.intersection(squares.union_all()).area > 0
    tables = (
        geohmm.areas(placed(MAPPED), reference=one) for one in (survey, pd.concat([squares, fields[near]]))
    )
    pd.testing.assert_frame_equal(*tables)
    with pytest.raises(GeohmmError, match="must lie on a square"):
        geohmm.areas(placed(MAPPED), reference=pd.concat([squares, fields]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda parts: parts[["reference", "geometry"]], "random sample"),
        (
            lambda parts: parts.drop(columns="stratum_segments").assign(weight=1),
            "stand for 1.% of the ground",
        ),
        (lambda parts: parts[parts["stratum"] > 2], "stand for 6.% of the ground"),
        (
            lambda parts: parts.assign(reference=parts["reference"].where(parts["reference"] > 1)),
            "leave gaps",
        ),
        (lambda parts: pd.concat([parts, parts]), "or overlap"),
        (
            lambda parts: parts.assign(weight=np.arange(len(parts)) + 1),
            "its segment's number, stratum and weight",
        ),
    ],
)
def test_polygons_that_are_no_probability_sample_are_refused(survey, spoil, message):
    with pytest.raises(GeohmmError, match=message):
        geohmm.areas(placed(MAPPED), reference=spoil(survey))
