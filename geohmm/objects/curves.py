"""What a season's clear values give without labels: cloud-free images, and the timing of growth."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Self

import numpy as np

from geohmm.engine.scene import Scene
from geohmm.errors import GeohmmError
from geohmm.indices import INDICES
from geohmm.io.raster.nodata import Storage
from geohmm.io.scene.bands import listed
from geohmm.kernels.cycles import find_cycles
from geohmm.model.bands import Bands
from geohmm.model.features.season import Filler, GapFill
from geohmm.options import MAX_BANDS

STEP, SMOOTHING = 4, 6.0  # days


def dated(variables: Sequence[str], days: Sequence[date | None]) -> Bands:
    """Describe images of these variables on these days."""
    rows = [(f"{name}_{day}", name, at, day) for at, day in enumerate(days, 1) for name in variables]
    return Bands(*zip(*rows, strict=True))


def _interpolating(observed: Bands, wanted: Bands) -> Filler:
    return GapFill.plain(wanted).on(wanted, observed, Storage.plain(len(observed)))


def _days(bands: Bands, step: int, what: str) -> list[date]:
    """List every so many days from the first date, up to the last."""
    if not bands.is_dated:
        raise GeohmmError(f"{what} goes by dates, and the images have none; give them with --dates")
    return [bands.dates[0] + timedelta(day) for day in range(0, int(bands.days.max()) + 1, step)]


@dataclass(frozen=True)
class Clearer:
    """Turns stored values (band, ...) into physical ones (band, pixel), with NaN for gaps and spikes."""

    storage: Storage
    filler: Filler

    @classmethod
    def of(cls, scene: Scene) -> Self:
        bands = scene.bands
        return cls(
            scene.storage, GapFill.fit(bands, scene.sample).on(bands, bands, Storage.plain(len(bands)))
        )

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        values = self.storage.physical(stored.reshape(len(stored), -1)).astype(np.float32, copy=False)
        np.putmask(values, self.filler.spikes(values), np.nan)
        return values


@dataclass(frozen=True)
class Composite:
    """The median of each period's clear values. A period without any is interpolated."""

    clear: Clearer
    members: list[np.ndarray]  # the bands behind each median
    names: Sequence[str]
    filler: Filler | None

    @classmethod
    def of(cls, scene: Scene, every: int | None) -> Self:
        bands = scene.bands
        series = {name: at for name, at in bands.series().items() if not bands.timeless[at[0]]}
        if every is None:
            return cls(Clearer.of(scene), [*series.values()], [*series], None)
        periods, period = dated([*series], _days(bands, every, "--every")), bands.days // every
        if len(periods) > MAX_BANDS:
            raise GeohmmError(f"that makes {len(periods):,} bands, over {MAX_BANDS:,}; raise --every")
        members = [at[period[at] == number] for number in range(len(periods.dates)) for at in series.values()]
        return cls(Clearer.of(scene), members, periods.names, _interpolating(periods, periods))

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        values = self.clear(stored)
        medians = np.full((len(self.members), values.shape[1]), np.nan, np.float32)
        for median, bands in zip(medians, self.members, strict=True):
            if len(bands):
                ranked = np.sort(values[bands].T)  # gaps come last
                count, pixels = np.isfinite(ranked).sum(1), np.arange(len(ranked))
                median[:] = (ranked[pixels, (count - 1) // 2] + ranked[pixels, count // 2]) / 2
        return (self.filler(medians) if self.filler else medians).reshape(-1, *stored.shape[1:])


def greenness(bands: Bands) -> tuple[str, np.ndarray]:
    """Choose what shows growth best. Return its name, and for each date its one or two bands."""
    images, variables = bands.images(), dict.fromkeys(np.array(bands.variables)[~bands.timeless].tolist())
    for name, needed in (
        ("ndvi", ["ndvi"]),
        ("ndvi", INDICES["ndvi"].bands),
        *((one, [one]) for one in variables),
    ):
        if found := [[image[one] for one in needed] for image in images if {*needed} <= {*image}]:
            return name, np.array(found)
    raise GeohmmError("the input has only timeless layers; give images")


def curves_of(values: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return `greenness` (date, pixel) from physical values (band, pixel)."""
    first, *second = values[sources.T]
    return (first - second[0]) / (abs(first) + abs(second[0])).clip(1e-9) if second else first


@dataclass(frozen=True)
class Phenology:
    """Turns stored values into the `MEASURES` of growth. Day 1 is the `new_year` before the first date."""

    clear: Clearer
    sources: np.ndarray
    filler: Filler
    smoothing: np.ndarray
    new_year: date

    @classmethod
    def of(cls, scene: Scene) -> Self:
        bands, (name, sources) = scene.bands, greenness(scene.bands)
        calendar = dated([name], _days(bands.take(sources[:, 0]), STEP, "phenology"))
        others = {*np.array(bands.variables)[~bands.timeless]}
        if name != "ndvi" and len(others) > 1:
            raise GeohmmError(
                f"without red and nir, any of {listed(sorted(others))} may show growth; name one with --bands"
            )
        if len(sources) <= 3:
            raise GeohmmError(
                f"phenology needs four dates or more, and the input has {len(sources)}; add some"
            )
        observed = dated([name], bands.take(sources[:, 0]).times)
        smoothing, new_year = (
            calendar.smoothing(SMOOTHING).astype(np.float32),
            date(calendar.dates[0].year, 1, 1),
        )
        return cls(Clearer.of(scene), sources, _interpolating(observed, calendar), smoothing, new_year)

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        observed = curves_of(self.clear(stored), self.sources)
        observed[:, np.isfinite(observed).sum(0) <= 3] = np.nan
        found = find_cycles(self.filler(observed).T @ self.smoothing)
        found[:3] = np.rint(found[:3] * STEP + (self.filler.features.dates[0] - self.new_year).days + 1)
        return found.reshape(-1, *stored.shape[1:])
