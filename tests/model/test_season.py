"""The filling and projecting kernels against NumPy, and the rules of the calendar."""

from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geohmm import GeohmmError
from geohmm.io.raster.nodata import Storage
from geohmm.model.bands import Bands, calendar_of, into_year_of, is_season, with_dates_by_gaps
from geohmm.model.features.season import GapFill, Project, Projector


def dated(days, variables=("red", "nir"), year=2024):
    rows = [
        (f"{name}_{number}", name, number, date(year, 1, 1) + timedelta(int(day)))
        for number, day in enumerate(days, 1)
        for name in variables
    ]
    return Bands(*zip(*rows, strict=True))


def interpolated(series, days, wanted):
    seen = np.isfinite(series)
    return np.interp(wanted, days[seen], series[seen]) if seen.any() else np.full(len(wanted), np.nan)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 30), st.integers(5, 20), st.integers(1, 330), st.floats(0, 0.9))
def test_filling_is_numpy_interp_and_projecting_is_a_product(seed, dates, wanted, pixels, cloudy):
    rng = np.random.default_rng(seed)
    days, calendar_days = (np.sort(rng.choice(200, count, replace=False)) for count in (dates, wanted))
    observed, calendar = (dated(each, ("red", "nir", "vv")) for each in (days, calendar_days))
    stored = rng.integers(1100, 6000, (dates, 3, pixels)).astype(np.uint16)
    stored[rng.random(stored.shape) < cloudy] = 7
    storage = Storage(*np.repeat([[1e-4], [-0.1], [7]], 3 * dates, 1))
    fill = GapFill.fit(calendar, rng.uniform(0.1, 0.5, (3 * wanted, 99)))
    if fades := seed % 2:
        fill = fill.fading_to(usual := rng.random(4 * wanted))
    filler = fill.on(calendar, observed, storage)

    red, nir, vv = np.where(stored == 7, np.nan, stored * 1e-4 - 0.1).swapaxes(0, 1)
    series = np.array([np.sqrt(red), np.sqrt(nir), vv, (nir - red) / (nir + red)])
    filled = np.apply_along_axis(interpolated, 1, series, days, calendar_days)
    expected = np.vstack([filled[:3].swapaxes(0, 1).reshape(-1, pixels), filled[3]])
    if fades:
        apart = abs(calendar_days[:, None] - days)[:, :, None]
        weights = np.interp(np.where(np.isfinite(series)[:, None], apart, 99).min(2), [16, 40], [1, 0])
        each = np.vstack([weights[:3].swapaxes(0, 1).reshape(-1, pixels), weights[3]])
        expected = np.vstack(
            [usual[:, None] + np.nan_to_num(expected - usual[:, None]) * each, *weights[::2]]
        )
    enough = np.isfinite(series).any((0, 1))
    expected[:, ~enough] = np.nan
    np.testing.assert_allclose(filler(stored.reshape(-1, pixels)), expected, atol=1e-5)

    centre, matrix = rng.random(len(expected)), rng.normal(size=(len(expected), 1 + seed % 9))
    projector = Projector(filler, Project.of(centre, matrix, expected.T))
    planes = np.where(enough, matrix.T @ np.nan_to_num(expected - centre[:, None]), np.nan)
    found = projector.storage.physical(projector(stored.reshape(-1, pixels)))
    np.testing.assert_allclose(found, planes, atol=1.1e-3)


def test_radar_power_is_filled_in_logs():
    bands, rng = dated(range(0, 50, 10), ["vv"]), np.random.default_rng(0)
    fill = GapFill.fit(bands, np.exp(rng.normal(0, 1.5, (5, 9000))))
    filled = fill.on(bands, bands, Storage.plain(5))(np.array([[1], [np.nan], [100], [1], [1]]))
    assert fill.invert(filled.T, bands)[0][0, 1] == pytest.approx(10, rel=1e-4)


def test_a_long_series_is_thinned_evenly():
    calendar = calendar_of(dated(range(0, 317)))
    assert set(np.diff(calendar.days[::2])) == {4} and calendar.dates[-1] == date(2024, 11, 12)


def test_a_date_that_is_far_bluer_than_both_its_neighbours_is_a_gap_for_its_sensor_alone():
    bands = dated(range(0, 50, 10), ["blue", "nir", "vv"])
    fill = GapFill.fit(bands, np.random.default_rng(0).uniform(0.02, 0.08, (15, 999)))
    series = (
        np.array([[3, 4, 30, 5, 6], [3, 4, 8, 5, 6], [30, np.nan, 4, 5, 30], [3, 4, 30, 30, np.nan]]) / 100
    )
    found = fill.on(bands, bands, Storage.plain(15)).spikes(series.T.repeat(3, 0)).reshape(5, 3, 4)
    assert [np.flatnonzero(pixel).tolist() for pixel in found[:, 1].T] == [[2], [], [0, 4], []]
    assert (found[:, 0] == found[:, 1]).all() and not found[:, 2].any()


def test_any_part_of_a_season_finds_its_year_even_across_new_year_and_two_seasons_need_a_choice():
    calendar = dated(range(280, 460, 12))
    for days in range(285, 460, 9), [285]:
        assert into_year_of(calendar, dated(days, year=2016)).dates[0] == date(2024, 10, 12)
    with pytest.raises(GeohmmError, match="--season"):
        into_year_of(calendar, dated(range(280, 830, 12)))
    with pytest.raises(GeohmmError, match="from 7 October to 24 March"):
        into_year_of(calendar, dated(range(130, 240, 12)))


def test_an_undated_stack_is_a_series_only_if_its_gaps_are_many():
    stack, clouds = Bands.plain([str(n) for n in range(24)]), np.random.default_rng(0).random((8, 500)) < 0.3
    series = with_dates_by_gaps(stack, np.where(clouds.repeat(3, 0), np.nan, 1))
    assert series.variables == ("0", "1", "2") * 8 and is_season(series)
    assert with_dates_by_gaps(stack, np.where(clouds[:2].repeat(12, 0), np.nan, 1)) == stack
