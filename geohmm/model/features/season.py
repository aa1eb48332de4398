"""The steps of a season: fill gaps onto the model's calendar, add indices, and project."""

from dataclasses import dataclass
from itertools import chain, pairwise, starmap
from operator import ne
from typing import Annotated, Self

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from geohmm.indices import INDICES, REFLECTANCE
from geohmm.io.raster.nodata import Storage
from geohmm.kernels import planes
from geohmm.kernels.lanes import WIDTH
from geohmm.kernels.season import NO_PLANE, RUN, TALLIES, Plan, Room, fill, fill_and_project, observe
from geohmm.model.bands import SAME_DATE, Bands
from geohmm.model.features.standardise import Standardise
from geohmm.model.features.step import Step

# Normalised differences, which need no unit.
DIFFERENCES = (INDICES["ndvi"].bands, INDICES["ndmi"].bands, ("swir1", "swir2"), ("green", "red"))
SPIKE = 1.0  # times the range of the middle 80% of a season's values
QUANTUM = 1 / 512  # planes spread by about 1, and are kept as int16 to halve the cache that they need


class GapFill(Step, tag="fill"):
    """Interpolate each variable linearly in time onto the model's bands, which are its calendar.

    First each date gains the `differences` `(a - b) / (|a| + |b|)` as variables, and the others are taken
    as they are, in square roots or in logs. Arrays are (variable,), in the order of `Bands.series`.
    """

    differences: tuple[tuple[str, str], ...]
    gain: np.ndarray  # value = physical x gain + shift, before all else
    shift: np.ndarray
    roots: tuple[bool, ...]
    floor: np.ndarray  # above 0, a variable such as radar power is taken in logs from there up
    spikes: np.ndarray  # above 0, an image is a gap where this variable jumps by more, as under a cloud
    # With these means (feature,), a value fades to its mean over `fading` days from the nearest clear date,
    # and each sensor's weights on the calendar follow as further features.
    usual: np.ndarray | None = None
    fading: tuple[float, float] = (float(SAME_DATE), 40.0)
    # Models of format 2 saw no gaps in training, so they map only pixels with enough dates and mean weight.
    fewest: int = 1
    coverage: Annotated[float, Meta(ge=0, le=1)] = 0.0

    @classmethod
    def plain(cls, calendar: Bands) -> Self:
        """Return the step that only interpolates."""
        zeros = np.zeros(len(calendar.series()))
        return cls((), zeros + 1, zeros, (False,) * len(zeros), zeros, zeros)

    @classmethod
    def fit(cls, calendar: Bands, sample: np.ndarray) -> Self:
        """`sample` (band, pixel) holds physical values of the calendar's bands."""
        images, series = calendar.images(), calendar.series()
        differences = tuple((a, b) for a, b in DIFFERENCES if any({a, b} <= {*image} for image in images))
        roots, floors, spikes = [], [], []
        for variable, bands in series.items():
            values = sample[bands, :: len(bands)].ravel()
            values = values[np.isfinite(values)]
            reflects = bool(REFLECTANCE.fullmatch(variable))
            # The spread of reflectance grows with its level, and square roots even that out.
            roots.append(reflects and bool(np.count_nonzero(values < 0) < 0.1 * len(values)))
            power = not reflects and len(bands) > 1 and len(values) and values.min() > 0
            floors.append(
                values.min() / 2 if power and Standardise.fit(values[None], logs=True).floor[0] else 0
            )
            # Crops change little in the blue, which a cloud, haze or snow lifts most.
            is_guide = variable == "blue" and len(bands) > 1 and len(values)
            spikes.append(SPIKE * np.ptp(np.quantile(values, [0.1, 0.9])) if is_guide else 0)
        ones = np.ones(len(series))
        return cls(differences, ones, 0 * ones, (*roots,), floors * ones, spikes * ones)

    def fading_to(self, means: np.ndarray) -> Self:
        """Return the step with the features' `means` as their usual values."""
        return replace(self, usual=means.astype(float))

    def planes_from(self, planes: int, bands: Bands) -> int | None:
        shapes = {np.shape(array) for array in (self.gain, self.shift, self.roots, self.floor, self.spikes)}
        sound = shapes == {(len(bands.series()),)} and min(self.floor) >= 0 < min(self.gain)
        sound &= self.usual is None or self.usual.shape == (len(self.with_indices(bands)),)
        return len(self.features(bands)) if sound and self.fading[0] < self.fading[1] else None

    def features(self, calendar: Bands) -> Bands:
        """Describe the features: the bands, their indices, and the weights of each sensor's dates."""
        values, weighed = self.with_indices(calendar), self._weighed(calendar)
        return values.extended(weighed, (f"seen {values.sensors[at]}" for at in weighed))

    def _weighed(self, calendar: Bands) -> list[int]:
        """Return the bands of each sensor's first variable, if values fade."""
        firsts: dict[str, np.ndarray] = {}
        for bands in calendar.series().values():
            if self.usual is not None and not calendar.timeless[bands[0]]:
                firsts.setdefault(calendar.sensors[bands[0]], bands)
        return [*chain(*firsts.values())]

    def with_indices(self, bands: Bands) -> Bands:
        """Describe these bands and then their indices."""
        pairs, names = self._pairs(bands), bands.variables
        return bands.extended([a for a, _ in pairs], (f"{names[a]} - {names[b]}" for a, b in pairs))

    def _pairs(self, bands: Bands) -> list[tuple[int, int]]:
        images = bands.images()
        return [(image[a], image[b]) for a, b in self.differences for image in images if {a, b} <= {*image}]

    def invert(self, means: np.ndarray, bands: Bands) -> tuple[np.ndarray, np.ndarray]:
        variables, values = bands.variable_numbers, means[:, : len(bands)]
        logged, roots, gain = self.floor[variables] > 0, np.array(self.roots)[variables], self.gain[variables]
        slopes = np.where(logged, 1, np.where(roots, 2 * abs(values), 1) / gain)
        values = np.where(logged, np.exp(values * logged), values ** (1 + roots))
        return (values - self.shift[variables]) / gain, np.eye(means.shape[1], len(bands)) * slopes[:, None]

    def on(self, calendar: Bands, observed: Bands, storage: Storage) -> "Filler":
        """Prepare to fill a scene that has some of the calendar's variables, on dates of the same year."""
        features, offered = self.with_indices(calendar), self.with_indices(observed)
        wanted, found = features.series(), offered.series()
        targets, sources = list(wanted.values()), [found.get(name, np.zeros(0, int)) for name in wanted]
        lead = (observed.dates[0] - calendar.dates[0]).days if calendar.is_dated else 0
        days, target_days = (offered.days + lead) * ~offered.timeless, features.days
        gain, shift = np.ones(len(observed)), np.zeros(len(observed))
        for variable, bands in enumerate(sources[: len(self.gain)]):
            gain[bands], shift[bands] = self.gain[variable], self.shift[variable]
        indices, weighed = (0, len(wanted) - len(self.gain)), self._weighed(calendar)
        timings = [
            (features.sensors[b[0]], *days[a], None, *target_days[b])
            for a, b in zip(sources, targets, strict=True)
        ]
        source, target = np.concatenate(sources), np.concatenate(targets)
        seen = np.full(len(features), len(features) + len(weighed))
        seen[weighed] = len(features) + np.arange(len(weighed))
        plan = Plan(
            gain=(storage.scale * gain).astype(np.float32),
            shift=(storage.offset * gain + shift).astype(np.float32),
            nodata=storage.nodata,
            images=observed.image_numbers,
            pairs=np.array(self._pairs(observed), np.int64).reshape(-1, 2),
            spikes=self.spikes.astype(np.float32),
            roots=np.pad(self.roots, indices),
            floors=np.pad(self.floor, indices).astype(np.float32),
            timed=~features.timeless[[slots[0] for slots in targets]],
            alike=np.flatnonzero([True, *starmap(ne, pairwise(timings)), True]),
            first_source=np.cumsum([0, *map(len, sources)]),
            sources=source,
            source_days=days[source].astype(np.float32),
            first_target=np.cumsum([0, *map(len, targets)]),
            targets=target,
            target_days=target_days[target].astype(np.float32),
            later=np.zeros(0, int),  # `shifted` finds it
            seen=seen[target],
            reach=self.fading,
            fades=self.usual is not None,
            usual=np.array(np.zeros(len(features)) if self.usual is None else self.usual, np.float32),
            fewest=self.fewest,
            coverage=self.coverage,
        )
        return Filler(plan, self.features(calendar)).shifted(0)


class Project(Step, tag="project"):
    """`planes = (features - centre) @ matrix`. Each plane should spread by about 1, and is cut off at 64."""

    centre: np.ndarray  # (feature,); it stands in for a missing feature
    matrix: np.ndarray  # (feature, plane)
    inverse: np.ndarray  # (plane, feature): the regression of features on planes, for class profiles

    @classmethod
    def of(cls, centre: np.ndarray, matrix: np.ndarray, rows: np.ndarray) -> Self:
        """`rows` (pixel, feature) are typical features."""
        centred = np.nan_to_num(rows[:: -(-len(rows) // 4000)] - centre)
        planes = centred @ matrix
        return cls(centre, matrix, np.linalg.pinv(planes.T @ planes, hermitian=True) @ (planes.T @ centred))

    def invert(self, means: np.ndarray, bands: Bands) -> tuple[np.ndarray, np.ndarray]:
        return self.centre + means @ self.inverse, self.inverse

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """Planes (pixel, plane) of features (pixel, feature)."""
        centre, matrix = self.centre.astype(np.float32), self.matrix.astype(np.float32)
        parts = (part - centre for part in np.array_split(rows, len(rows) // 1024 + 1))  # each fits the cache
        return np.vstack([np.where(np.isnan(part), 0, part) @ matrix for part in parts], dtype=np.float32)

    def planes_from(self, planes: int, bands: Bands) -> int | None:
        sound = self.matrix.ndim == 2 and self.centre.shape == self.matrix.shape[:1] == (planes,)
        sound = sound and self.inverse.shape == self.matrix.shape[::-1]
        return self.matrix.shape[1] if sound else None


@dataclass(frozen=True)
class Filler:
    """Turns one scene's stored values (band, ...) into features (feature, ...)."""

    plan: Plan
    features: Bands  # the variable and time of each feature

    def arguments(self, stored: np.ndarray) -> tuple[np.ndarray, Plan, Room]:
        """Return what the kernels take first."""
        plan, rows = self.plan, len(self.plan.gain) + len(self.plan.pairs)
        dates = np.diff(plan.first_source).max() + 1
        shapes = (rows, RUN), rows, (dates, RUN), len(plan.targets), (rows + 1, WIDTH), (len(TALLIES), RUN)
        room = Room._make([*(planes.copy(np.zeros(shape)) for shape in shapes), np.zeros(rows, np.uintp)])
        nodata = plan.nodata.astype(np.promote_types(stored.dtype, np.float32))
        return np.ascontiguousarray(stored).reshape(len(stored), -1), plan._replace(nodata=nodata), room

    def shifted(self, days: float) -> "Filler":
        """Return the filler for a season whose dates are this much later."""
        plan = self.plan
        source_days = plan.source_days + np.repeat(plan.timed, np.diff(plan.first_source)) * np.float32(days)
        sources = np.split(source_days, plan.first_source[1:-1])
        targets = np.split(plan.target_days, plan.first_target[1:-1])
        places = map(np.add, plan.first_target, map(np.searchsorted, targets, sources))
        return Filler(plan._replace(source_days=source_days, later=np.concatenate([*places])), self.features)

    def spikes(self, stored: np.ndarray) -> np.ndarray:
        """Return where values (band, pixel), with NaN for gaps, are left out as spikes."""
        (flat, plan, room), kept = self.arguments(stored), []
        for start in range(0, stored.shape[1], RUN):
            observe(flat, start, plan, room)
            kept.append(np.isfinite(room.observed[: len(stored)]))
        return np.isfinite(stored) & ~np.hstack(kept)[:, : stored.shape[1]]

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        out = np.zeros((stored[0].size, len(self.features) + 1), np.float32)
        out[:, : len(self.plan.usual)] = self.plan.usual
        fill(*self.arguments(stored), out)
        return out.T[:-1].reshape(len(self.features), *stored.shape[1:])


@dataclass(frozen=True)
class Projector:
    """Turns one scene's stored values (band, ...) into planes (plane, ...), stored as `storage` says."""

    filler: Filler
    project: Project

    @property
    def storage(self) -> Storage:
        ones = np.ones(self.project.matrix.shape[1])
        return Storage(QUANTUM * ones, 0 * ones, NO_PLANE * ones)

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        plan, centre, count = self.filler.plan, self.project.centre, self.project.matrix.shape[1]
        matrix = np.pad(self.project.matrix / QUANTUM, [(0, 1), (0, -count % WIDTH)])
        # A missing feature is taken at its centre.
        usual = np.pad(plan.usual, (0, len(centre) - len(plan.usual))) if plan.fades else centre
        slopes, out = matrix[plan.targets], np.empty((count, stored[0].size), np.int16)
        terms = np.array([slopes, matrix[plan.seen] - usual[plan.targets, None] * slopes])
        start = np.tile((usual - centre) @ matrix[:-1], (RUN, 1))
        for first in range(0, count, WIDTH):
            parts = (planes.copy(part[..., first : first + WIDTH]) for part in (terms, start))
            fill_and_project(*self.filler.arguments(stored), *parts, out[first : first + WIDTH])
        return out.reshape(count, *stored.shape[1:])


PRINCIPAL_AXES = 12


def fit_projection(rows: np.ndarray) -> Project:
    """Return the principal axes of standardised features (pixel, feature), for clusters."""
    centre, scales, standard = standardise_rows(rows, np.full(len(rows), 1 / len(rows), np.float32))
    variances, axes = np.linalg.eigh((standard.T @ standard).astype(float) / len(rows))
    axes = axes[:, ::-1][:, :PRINCIPAL_AXES] / np.sqrt(max(variances[-1], 1e-12))
    return Project.of(centre, scales[:, None] * axes, rows)


def standardise_rows(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return centres, scales, and `(rows - centre) x scale` with 0 for gaps. `weights` sum to 1."""
    missing = np.isnan(rows)
    origin = np.nan_to_num(np.fmax.reduce(rows[:: len(rows) // 64 + 1]))  # keeps float32 sums accurate
    centred = (rows - origin).astype(np.float32, copy=False)
    centred[missing] = 0
    mean = weights @ centred / (weights @ ~missing).clip(1e-30)
    centred -= mean
    centred[missing] = 0
    # A flag that few training pixels have must not be magnified.
    spread = np.maximum(np.sqrt(weights @ np.square(centred)), np.ptp(centred, axis=0) / 20).astype(float)
    centre = origin.astype(float) + mean
    scales = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6 * np.abs(centre))
    centred *= scales.astype(np.float32)
    return centre, scales, centred
