"""The bands of a scene or a model, when they make a season, and the calendar that its model keeps."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from geohmm.errors import GeohmmError
from geohmm.kernels.season import NEAR


class Storage(NamedTuple):
    """How a scene stores each band: physical value = stored x scale + offset."""

    scale: np.ndarray
    offset: np.ndarray
    nodata: np.ndarray

    @classmethod
    def plain(cls, bands: int) -> "Storage":
        """Describe physical values, with NaN for gaps."""
        return cls(np.ones(bands), np.zeros(bands), np.full(bands, np.nan))

    def physical(self, stored: np.ndarray) -> np.ndarray:
        """Return the physical values of `stored` (band, pixel), with NaN for gaps."""
        missing = (stored == self.nodata[:, None]) | np.isinf(stored)
        return np.where(missing, np.nan, stored * self.scale[:, None] + self.offset[:, None])


class Bands(Struct, frozen=True, forbid_unknown_fields=True):
    """Each band is one variable, such as red, in one acquisition."""

    names: tuple[str, ...]
    variables: tuple[str, ...]
    acquisitions: tuple[int, ...]  # from 1 in order of time; 0 for a timeless layer
    times: tuple[date | None, ...]

    @classmethod
    def plain(cls, names: Sequence[str]) -> "Bands":
        """Describe the bands of one undated image."""
        return cls(tuple(names), tuple(names), (1,) * len(names), (None,) * len(names))

    def __len__(self) -> int:
        return len(self.names)

    def take(self, chosen: Sequence[int] | np.ndarray) -> "Bands":
        return Bands(*(tuple(column[band] for band in chosen) for column in astuple(self)))

    def moved(self, days: int) -> "Bands":
        return replace(self, times=tuple(time and time + timedelta(days) for time in self.times))

    @property
    def timeless(self) -> np.ndarray:
        return np.array(self.acquisitions) == 0

    @property
    def is_dated(self) -> bool:
        return all(time or not number for time, number in zip(self.times, self.acquisitions, strict=True))

    @property
    def dates(self) -> list[date]:
        return sorted({time for time in self.times if time})

    @property
    def days(self) -> np.ndarray:
        """Each band's day since the first date; without dates, the number of its acquisition."""
        if not self.is_dated:
            return np.array(self.acquisitions, float)
        first = self.dates[0]
        return np.array([(time - first).days if time else 0 for time in self.times], float)

    def series(self) -> dict[str, np.ndarray]:
        """Return, for each variable, its bands in order of time."""
        found: dict[str, list[int]] = {variable: [] for variable in self.variables}
        for band in np.argsort(self.days, kind="stable").tolist():
            found[self.variables[band]].append(band)
        return {variable: np.array(bands) for variable, bands in found.items()}

    @property
    def variable_numbers(self) -> list[int]:
        """Each band's place in `series`."""
        numbers = {variable: number for number, variable in enumerate(dict.fromkeys(self.variables))}
        return [numbers[variable] for variable in self.variables]

    def images(self) -> list[dict[str, int]]:
        """Return, for each acquisition, the band of each of its variables."""
        found: dict[int, dict[str, int]] = {}
        for band, (variable, number) in enumerate(zip(self.variables, self.acquisitions, strict=True)):
            if number:
                found.setdefault(number, {})[variable] = band
        return [found[number] for number in sorted(found)]

    def is_sound(self) -> bool:
        return {len(column) for column in astuple(self)} == {len(self)} and any(self.acquisitions)


FEW_DATES = 4  # up to here, gaps have so few patterns that densities marginalise them out exactly
FEW_BANDS = 8
MOST_DATES = 36
SAME_DATE = 16  # days between two images that still stand for one date: one revisit of Landsat
END_MARGIN = 10  # days that a series may be held level past its first or last date
MOST_UNCOVERED = 0.2  # of a calendar's span


def is_season(bands: Bands) -> bool:
    return len(bands.images()) > FEW_DATES and max(map(len, bands.series().values())) > FEW_DATES


def calendar_of(bands: Bands) -> Bands:
    """Return the scene's own dates, thinned evenly where a variable has very many."""
    if not bands.is_dated:
        return bands
    days, kept = bands.days, []
    for series in bands.series().values():
        distinct, first = np.unique(days[series], return_index=True)
        wanted = (
            distinct if len(distinct) <= MOST_DATES else np.linspace(distinct[0], distinct[-1], MOST_DATES)
        )
        kept.extend(series[first[np.abs(distinct - wanted[:, None]).argmin(1)]])
    return bands.take(np.unique(kept))


def with_dates_by_gaps(bands: Bands, sample: np.ndarray) -> Bands:
    """Describe an undated stack whose bands have many different gaps as a series.

    A date's bands share their gaps, so it is the longest run of bands that always do. `sample` is
    (band, pixel), with NaN gaps.
    """
    imaged = np.flatnonzero(~bands.timeless)
    gaps = np.isnan(sample[imaged])
    if is_season(bands) or len(bands.dates) > 1 or len(imaged) <= FEW_BANDS:
        return bands
    changes = (gaps[1:] != gaps[:-1]).mean(1)
    starts = np.flatnonzero(changes > changes.max() / 20) + 1  # a few dark pixels may lack single bands
    if len(starts) < FEW_DATES:
        return bands
    run = int(np.gcd.reduce([*starts, len(imaged)]))
    variables, acquisitions = list(bands.variables), list(bands.acquisitions)
    for position, band in enumerate(imaged):
        variables[band], acquisitions[band] = bands.names[imaged[position % run]], position // run + 1
    return replace(bands, variables=(*variables,), acquisitions=(*acquisitions,), times=(None,) * len(bands))


def onto_calendar(calendar: Bands, observed: Bands, source: str = "the scene") -> tuple[np.ndarray, Bands]:
    """Return the dated bands that serve a dated calendar, and those bands with dates in the calendar's year.

    A season takes every date near its span. Otherwise each band of the calendar takes its nearest.
    """
    first, last = (observed.dates[end].year - calendar.dates[-1 - end].year for end in (0, -1))
    serving = _covering if is_season(calendar) else _nearest
    found = []
    for years in range(first - 1, last + 2):
        moved = observed.moved(-round(365.25 * years))
        if (chosen := serving(calendar, moved)) is not None:
            found.append((chosen, moved.take(chosen)))
    if not found:
        raise GeohmmError(
            f"the classes need images {_described(calendar.dates, '%d %B')} of any year, and {source} has "
            f"clear ones {_described(observed.dates, '%d %B %Y')}; give images that cover those months, "
            "or train on these"
        )
    if len(found) > 1:
        raise GeohmmError(
            f"{source} covers the model's months in {len(found)} years; choose one with --season START/END"
        )
    return found[0]


def _described(dates: list[date], form: str) -> str:
    if len(dates) <= FEW_DATES:
        return "on or near " + ", ".join(f"{day:{form}}".lstrip("0") for day in dates)
    gaps = np.diff([day.toordinal() for day in dates])
    hole = f", with none for {gaps.max()} days" * bool(gaps.max() > 2 * NEAR)
    return "from " + " to ".join(f"{day:{form}}".lstrip("0") for day in (dates[0], dates[-1])) + hole


def _ordinals(bands: Bands) -> np.ndarray:
    return np.array([time.toordinal() if time else 0 for time in bands.times])


def _covering(calendar: Bands, observed: Bands) -> np.ndarray | None:
    """Return the bands that cover a calendar, or None.

    A day is uncovered if it lies past the series' ends, or much further from a date than in training."""
    wanted, have, offered = _ordinals(calendar), _ordinals(observed), observed.series()
    kept: list[int] = []
    for variable, bands in calendar.series().items():
        found, days = offered.get(variable, np.zeros(0, int)), wanted[bands]
        if not calendar.timeless[bands[0]]:
            found = found[(have[found] >= days[0] - NEAR) & (have[found] <= days[-1] + NEAR)]
        if not len(found):
            return None
        if len(bands) > 1:
            span = np.arange(days[0], days[-1] + 1)
            now, then = (np.abs(span[:, None] - each).min(1) for each in (have[found], days))
            outside = (span < have[found[0]] - END_MARGIN) | (span > have[found[-1]] + END_MARGIN)
            if np.mean(outside | (now > then + NEAR / 2 + END_MARGIN)) > MOST_UNCOVERED:
                return None
        elif days[0] and np.abs(have[found] - days[0]).min() > NEAR:
            return None
        kept.extend(found)
    return np.sort(kept)


def _nearest(calendar: Bands, observed: Bands) -> np.ndarray | None:
    """Pair bands with a calendar. The closest pairs go first, and no band serves twice."""
    gaps = np.abs(_ordinals(calendar)[:, None] - _ordinals(observed))
    close = (np.array(calendar.variables)[:, None] == np.array(observed.variables)) & (gaps <= SAME_DATE)
    chosen, taken = np.full(len(calendar), -1), set()
    for band, other in np.argwhere(close)[np.argsort(gaps[close], kind="stable")]:
        if chosen[band] < 0 and other not in taken:
            chosen[band] = other
            taken.add(other)
    return chosen if chosen.min() >= 0 else None
