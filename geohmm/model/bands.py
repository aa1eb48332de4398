"""The bands of a scene or a model, when they make a season, and the calendar that its model keeps."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta

import numpy as np
import pandas as pd
from msgspec import Struct
from msgspec.structs import astuple, force_setattr, replace

from geohmm.errors import GeohmmError
from geohmm.io.scene.names import sensor_of

# Days in one revisit of Landsat. Images so near stand for one date, and undated ones lie so far apart.
SAME_DATE = 16


class Bands(Struct, frozen=True, forbid_unknown_fields=True):
    """Each band is one variable, such as red, in one acquisition."""

    names: tuple[str, ...]
    variables: tuple[str, ...]
    acquisitions: tuple[int, ...]  # from 1 in order of time; 0 for a timeless layer
    times: tuple[date | None, ...]
    sensors: tuple[str, ...] = ()  # a sensor's variables have their gaps together

    def __post_init__(self) -> None:
        if not self.sensors:
            force_setattr(self, "sensors", tuple(map(sensor_of, self.variables)))

    @classmethod
    def plain(cls, names: Sequence[str]) -> "Bands":
        """Describe the bands of one undated image."""
        return cls(tuple(names), tuple(names), (1,) * len(names), (None,) * len(names))

    def __len__(self) -> int:
        return len(self.names)

    def take(self, chosen: Sequence[int] | np.ndarray) -> "Bands":
        return Bands(*(tuple(column[band] for band in chosen) for column in astuple(self)))

    def extended(self, like: Sequence[int], variables: Iterable[str]) -> "Bands":
        """Add further `variables`, with the dates and sensors of the bands `like`."""
        return replace(self.take([*range(len(self)), *like]), variables=(*self.variables, *variables))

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
        return sorted(filter(None, set(self.times)))

    @property
    def days(self) -> np.ndarray:
        """Each band's day since the first date; undated images are taken to be evenly spaced."""
        if not self.is_dated:
            return np.array(self.acquisitions, float) * SAME_DATE
        first = self.dates[0]
        return np.array([(time - first).days if time else 0 for time in self.times], float)

    def series(self) -> dict[str, np.ndarray]:
        """Return, for each variable, its bands in order of time."""
        found: dict[str, list[int]] = {variable: [] for variable in self.variables}
        for band in np.argsort(self.days, kind="stable").tolist():
            found[self.variables[band]].append(band)
        return {variable: np.array(bands) for variable, bands in found.items()}

    @property
    def variable_numbers(self) -> np.ndarray:
        """Each band's place in `series`."""
        return pd.factorize(np.array(self.variables))[0]

    def images(self) -> list[dict[str, int]]:
        """Return, for each acquisition, the band of each of its variables."""
        found: dict[int, dict[str, int]] = {}
        for band, (variable, number) in enumerate(zip(self.variables, self.acquisitions, strict=True)):
            if number:
                found.setdefault(number, {})[variable] = band
        return [found[number] for number in sorted(found)]

    @property
    def image_numbers(self) -> np.ndarray:
        """For each band, a number that those of one sensor and acquisition share."""
        sensors, numbers = np.unique(self.sensors, return_inverse=True)
        return np.array(self.acquisitions) * len(sensors) + numbers

    def smoothing(self, days: float) -> np.ndarray:
        """Return a matrix (band, band) whose columns are Gaussian means over the dates of one variable."""
        near = np.exp(-0.5 * (abs(np.subtract.outer(self.days, self.days)) / days).clip(max=8) ** 2)
        near *= np.equal.outer(self.variables, self.variables)
        return near / near.sum(0)

    def is_sound(self) -> bool:
        return {len(column) for column in astuple(self)} == {len(self)} and any(self.acquisitions)


FEW_DATES = 4  # up to here, gaps have so few patterns that densities marginalise them out exactly
FEW_BANDS = 8
MOST_DATES = 80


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
    if is_season(bands) or bands.dates or len(imaged) <= FEW_BANDS:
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


def into_year_of(calendar: Bands, observed: Bands, source: str = "the scene") -> Bands:
    """Move dated bands by the whole years that bring most of a calendar's dates near one of theirs."""
    first, last = (observed.dates[end].year - calendar.dates[-1 - end].year for end in (0, -1))
    moved = [observed.moved(-round(365.25 * years)) for years in range(first - 1, last + 2)]
    near = np.array([(days_apart(calendar, one).min(1) <= SAME_DATE).sum() for one in moved])
    if not near.any():
        raise other_months(calendar, observed, source)
    if (2 * near > near.max()).sum() > 1:
        raise GeohmmError(
            f"{source} has the season's months in several years; choose one with --season START/END"
        )
    return moved[near.argmax()]


def days_apart(one: Bands, other: Bands) -> np.ndarray:
    """Return the days between bands (one, other); infinite unless both are the same dated variable."""
    days = (np.array(each.times, "M8[D]") for each in (one, other))
    gaps = abs(np.subtract.outer(*days)) / np.timedelta64(1, "D")
    return np.where(np.equal.outer(one.variables, other.variables) & (gaps >= 0), gaps, np.inf)


def other_months(calendar: Bands, observed: Bands, source: str = "the scene") -> GeohmmError:
    return GeohmmError(
        f"the classes need images {_described(calendar.dates, '%d %B')} of any year, and {source} has "
        f"clear ones {_described(observed.dates, '%d %B %Y')}; give images that cover those months, "
        "or train on these"
    )


def _described(dates: list[date], form: str) -> str:
    days = [f"{day:{form}}".lstrip("0") for day in dates]
    return "on or near " + ", ".join(days) if len(days) <= FEW_DATES else f"from {days[0]} to {days[-1]}"


def nearest_bands(calendar: Bands, observed: Bands) -> np.ndarray:
    """Return a band for each of a few dates' bands. The closest pairs go first, and no band serves twice."""
    gaps = days_apart(calendar, into_year_of(calendar, observed))
    gaps[np.equal.outer(calendar.variables, observed.variables) & calendar.timeless[:, None]] = 0
    close, chosen = gaps <= SAME_DATE, np.full(len(calendar), -1)
    for band, other in np.argwhere(close)[np.argsort(gaps[close], kind="stable")]:
        if chosen[band] < 0 and other not in chosen:
            chosen[band] = other
    if chosen.min() < 0:
        raise other_months(calendar, observed)
    return chosen
