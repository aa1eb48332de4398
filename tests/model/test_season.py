"""The filling and projecting kernels against NumPy, and the rules of the calendar."""

from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geohmm import GeohmmError
from geohmm.model.bands import Bands, Storage, calendar_of, is_season, onto_calendar, with_dates_by_gaps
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
    filler = fill.on(calendar, observed, storage)

    red, nir, vv = np.where(stored == 7, np.nan, stored * 1e-4 - 0.1).swapaxes(0, 1)
    series = np.array([np.sqrt(red), np.sqrt(nir), vv, (nir - red) / (nir + red)])
    filled = np.apply_along_axis(interpolated, 1, series, days, calendar_days)
    expected = np.vstack([filled[:3].swapaxes(0, 1).reshape(-1, pixels), filled[3]])
    enough = np.isfinite(series).sum(1).max(0) >= min(3, np.ceil(wanted / 4))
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
    calendar = calendar_of(dated(range(0, 351)))
    assert set(np.diff(calendar.days[::2])) == {10} and calendar.dates[-1] == date(2024, 12, 16)


@pytest.mark.parametrize(
    ("days", "covers"),
    [
        (range(100, 290, 16), True),
        (range(0, 365, 30), True),
        (range(60, 210, 10), False),
        (range(180, 330, 10), False),
        ([95, 105, 115, 265, 275, 285], False),
    ],
)
def test_which_dates_cover_a_calendar(days, covers):
    calendar, observed = dated(range(100, 281, 10)), dated(days, year=2019)
    if covers:
        moved = onto_calendar(calendar, observed)[1]
        assert 0 <= (calendar.dates[0] - moved.dates[0]).days <= 32
    else:
        with pytest.raises(GeohmmError, match="from 10 April to 7 October"):
            onto_calendar(calendar, observed)


def test_a_season_may_cross_new_year_and_two_seasons_need_a_choice():
    calendar = dated(range(280, 460, 12))
    assert onto_calendar(calendar, dated(range(285, 460, 9), year=2016))[1].dates[0] == date(2024, 10, 12)
    with pytest.raises(GeohmmError, match="--season"):
        onto_calendar(calendar, dated(range(280, 830, 12)))


def test_an_undated_stack_is_a_series_only_if_its_gaps_are_many():
    stack, clouds = Bands.plain([str(n) for n in range(24)]), np.random.default_rng(0).random((8, 500)) < 0.3
    series = with_dates_by_gaps(stack, np.where(clouds.repeat(3, 0), np.nan, 1))
    assert series.variables == ("0", "1", "2") * 8 and is_season(series)
    assert with_dates_by_gaps(stack, np.where(clouds[:2].repeat(12, 0), np.nan, 1)) == stack
