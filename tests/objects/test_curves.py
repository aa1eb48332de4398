"""Observed series, phenology and composites, against NumPy and pandas."""

import warnings

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from openpyxl import load_workbook

import geohmm
from geohmm import GeohmmError
from tests.benchmarks.fields import curve_errors, curves
from tests.objects.conftest import field_numbers


def test_series_are_zonal_means_of_the_clear_pixels(season, register):
    scene, table = geohmm.open_scene(season), geohmm.series(season, register.to_crs(4326))
    assert list(table.columns[:5]) == ["feature", "number", "crop", "date", "blue"]
    red = scene[scene["variable"] == "red"]
    pixels = pd.DataFrame(red.values.reshape(len(red), -1).T, columns=pd.DatetimeIndex(red["time"]).date)
    fields = pixels.groupby(field_numbers().ravel())
    means = fields.mean().loc[register["number"]].stack().dropna()
    found = table.set_index(["number", "date"])
    assert len(found) == len(means)
    np.testing.assert_allclose(found.loc[means.index, "red"], means, atol=1e-6)
    shares = fields.count().div(fields.size(), axis=0).stack()
    np.testing.assert_allclose(found["clear"], shares[found.index], atol=1e-6)


def test_a_point_has_its_pixels_series_and_a_workbook_keeps_text(tmp_path):
    cube = np.arange(3 * 4 * 5, dtype="f4").reshape(3, 4, 5)
    cube[1, 2, 3] = np.nan
    points = gpd.GeoDataFrame({"date": ["=1+1"], "id": [10**17 + 1]}, geometry=[shapely.Point(3.2, 2.9)])
    table = geohmm.series(cube, points, tmp_path / "series.xlsx", dates="2024-03-01,2024-04-01,2024-05-01")
    assert table.iloc[:, -2].tolist() == [13, 53]
    row = load_workbook(tmp_path / "series.xlsx").active[2]
    assert [(cell.value, cell.data_type) for cell in row[1:4]] == [
        ("=1+1", "s"),
        (str(10**17 + 1), "s"),
        ("2024-03-01", "s"),
    ]


def test_phenology_finds_the_timing_and_the_double_crops_under_cloud():
    start, end, recall, precision = curve_errors(seed=0)
    assert max(start, end) <= 7 and min(recall, precision) >= 0.85


def test_a_parcels_phenology_has_dates_and_is_blank_past_the_season(tmp_path):
    dates = pd.date_range("2023-11-01", periods=21, freq="10D")
    rise = np.interp(range(21), [4, 8, 12, 16], [0.2, 0.8, 0.8, 0.2])
    cube = np.array([rise, np.maximum.accumulate(rise), 0 * rise + 0.7]).T[:, None].repeat(2, 1)
    layer = gpd.GeoDataFrame(geometry=shapely.box([0, 1, 2, 9], 0, [1, 2, 3, 10], 2))
    found = geohmm.phenology(cube, tmp_path / "p.csv", parcels=layer, dates=dates).drop(columns="geometry")
    assert found.loc[0, ["start", "end", "cycles"]].tolist() == ["2023-12-31", "2024-03-20", 1]
    assert found.loc[1, "start"] == "2023-12-31" and pd.isna(found.loc[1, "end"])
    assert found.loc[2, "cycles"] == 0 and found.loc[3].isna().all()
    assert geohmm.phenology(cube, dates=dates).sel(band="end")[0, 0] == 365 + 80
    with pytest.raises(GeohmmError, match="--dates"):
        geohmm.phenology(cube)


def test_composites_are_medians_with_empty_periods_interpolated(tmp_path):
    cube, dates, _ = curves(seed=1, side=12)
    period = (dates - dates[0]).days // 30
    with warnings.catch_warnings(action="ignore"):
        medians = np.array([np.nanmedian(cube[period == at], 0) for at in range(period.max() + 1)])
    np.testing.assert_allclose(geohmm.composite(cube, dates=dates)[0], np.nanmedian(cube, 0), atol=1e-6)
    geohmm.composite(cube, tmp_path / "monthly.tif", dates=dates, every=30)
    expected = pd.DataFrame(medians.reshape(len(medians), -1)).interpolate(limit_direction="both")
    written = geohmm.open_scene(tmp_path / "monthly.tif")
    assert np.isnan(medians).any()
    np.testing.assert_allclose(written.values.reshape(len(medians), -1), expected, atol=1e-6)
    assert list(pd.DatetimeIndex(written["time"])) == list(pd.date_range(dates[0], dates[-1], freq="30D"))


def test_an_input_is_never_written_over(season, register, tmp_path):
    register.to_parquet(tmp_path / "register.parquet")
    with pytest.raises(GeohmmError, match="input"):
        geohmm.series(season, tmp_path / "register.parquet", tmp_path / "register.parquet", overwrite=True)
    with pytest.raises(GeohmmError, match="input"):
        geohmm.composite(season, season[0], overwrite=True)


def test_series_come_back_whole_from_parquet(season, register, tmp_path):
    table = geohmm.series(season, register, tmp_path / "series.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "series.parquet"), table, check_dtype=False)
