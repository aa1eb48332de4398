"""Accuracy by date, last year's model on part of a season, and last year's map as a prior."""

import logging

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import geohmm
from geohmm import GeohmmError
from tests.api.test_season import NAMES, TRAIN, TRUTH, cube, error
from tests.io.made import UTM, at
from tests.scenes import patches, plain_model, voronoi


def test_accuracy_by_date_is_kept_quoted_and_drawn(tmp_path, caplog):
    result = geohmm.segment(cube(2023), train=TRAIN, legend=NAMES, save_model=tmp_path / "model.json")
    table = result.by_date
    assert list(table.columns) == [*NAMES.values(), "(all classes)"] and len(table) == 12
    assert table.iloc[0, -1] < 0.7 < 0.85 < table.iloc[-1, -1]
    same_year = geohmm.segment(cube(2023), model=result.model, season=(None, table.index[5]))
    assert 1 - error(same_year) == pytest.approx(table.iloc[5, -1], abs=0.1)

    with caplog.at_level(logging.INFO, "geohmm"):
        june = geohmm.segment(cube(2024), model=tmp_path / "model.json", season="2024-01-01/2024-06-30")
    pd.testing.assert_frame_equal(june.by_date, table)
    assert "June, held-out fields were mapped" in caplog.text and "another year, 2023" in caplog.text
    assert (june.labels.values[TRUTH > 0] > 0).mean() > 0.99
    for name, found in ("june", june), ("same", same_year):
        geohmm.report(found.labels, tmp_path / f"{name}.html")
        page = (tmp_path / f"{name}.html").read_text()
        assert "Images up to" in page and "Accuracy through the season" in page
        assert ("another year" in page) == (name == "june")


def test_ground_with_no_clear_date_yet_counts_as_wrong():
    season = cube(2023)
    for band in season.values():
        band[:4, :, :128] = 0
    result = geohmm.segment(season, train=TRAIN)
    day = result.by_date.index[3]
    early = geohmm.segment(season, model=result.model, season=(None, day))
    assert result.by_date.loc[day].iloc[-1] == pytest.approx(1 - error(early), abs=0.12)
    assert result.by_date.loc[day].iloc[-1] < 0.6


def placed(values, transform=None):
    array = xr.DataArray(values, dims=("band", "y", "x")[-values.ndim :])
    return array.rio.write_crs(UTM).rio.write_transform(transform or at())


FIELDS = voronoi((600, 600), 255, 10).astype(int)
LAST = FIELDS % 3 + 1
NOW = np.where(FIELDS < 30, FIELDS // 3 % 3, LAST % 3) + 1
# Fields differ as much as classes do, which no smoothing can mend.
IMAGE = placed(
    (np.eye(3)[NOW - 1] * 1.5 + np.random.default_rng(0).normal(size=(256, 3))[FIELDS]).transpose(2, 0, 1)
)
MODEL = plain_model(np.eye(3) * 1.5)
ROTATION = pd.DataFrame(
    [(a, b, 0.9 if b == a % 3 + 1 else 0.05) for a in (1, 2, 3) for b in (1, 2, 3)],
    columns=["from", "to", "probability"],
)


def wrong(**options):
    return (geohmm.segment(IMAGE, **options).labels.values != NOW).mean()


@pytest.mark.parametrize(
    "options",
    [
        {"model": MODEL},
        {"model": MODEL, "rotation": ROTATION},
        {"train": patches(NOW, 3, 30), "method": "ml"},
    ],
)
def test_last_years_map_helps_and_a_shuffled_one_does_no_harm(options):
    plain = wrong(**options | {"rotation": None})
    assert wrong(previous=placed(LAST), **options) < 0.6 * plain
    assert wrong(previous=placed(LAST[::-1].T), **options) < plain + 0.01


def test_anyones_map_on_another_grid_gives_the_same_labels_for_any_chunks(tmp_path):
    coarse = placed(np.array([0, 70, 5, 212], np.uint8)[LAST[::2, :400:2]], at() * at().scale(2))
    geohmm.to_raster(coarse.rio.write_nodata(0), tmp_path / "last.tif")
    one, other = (
        geohmm.segment(IMAGE, model=MODEL, previous=tmp_path / "last.tif", chunks=side)
        for side in (512, 1024)
    )
    np.testing.assert_array_equal(one.labels, other.labels)
    np.testing.assert_array_equal(one.probabilities.values.argmax(0) + 1, one.labels)
    plain = geohmm.segment(IMAGE, model=MODEL).labels.values
    np.testing.assert_array_equal(one.labels.values[:, 400:], plain[:, 400:])
    assert (one.labels.values != NOW)[:, :400].mean() < 0.7 * (plain != NOW).mean()
    with pytest.raises(GeohmmError, match="none of the rotation's classes"):
        geohmm.segment(IMAGE, model=MODEL, previous=tmp_path / "last.tif", rotation=ROTATION)
    with pytest.raises(GeohmmError, match="input"):
        geohmm.segment(
            IMAGE, tmp_path / "last.tif", model=MODEL, previous=tmp_path / "last.tif", overwrite=True
        )


def test_a_checkpoint_serves_only_the_previous_map_that_it_was_made_with(tmp_path):
    for name, last in ("last", LAST), ("other", LAST % 3 + 1):
        geohmm.to_raster(placed(last.astype("u1")), tmp_path / f"{name}.tif")
    options = {"model": MODEL, "checkpoint": tmp_path / "progress"}
    first = geohmm.segment(IMAGE, previous=tmp_path / "last.tif", **options).labels.values
    np.testing.assert_array_equal(
        geohmm.segment(IMAGE, previous=tmp_path / "last.tif", **options).labels, first
    )
    with pytest.raises(GeohmmError, match="other input or settings"):
        geohmm.segment(IMAGE, previous=tmp_path / "other.tif", **options)
