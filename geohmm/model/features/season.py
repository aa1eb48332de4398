"""The steps of a season: fill gaps onto the model's calendar, add indices, and project."""

import re
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from geohmm.indices import INDICES
from geohmm.kernels import planes
from geohmm.kernels.lanes import WIDTH
from geohmm.kernels.season import NO_PLANE, PLANES_AT_ONCE, RUN, Plan, fill, fill_and_project
from geohmm.model.bands import Bands, Storage
from geohmm.model.emissions.variance import FieldSample
from geohmm.model.features.standardise import Standardise
from geohmm.model.features.step import Step
from geohmm.model.spectra import fewest_bands

# Normalised differences, which need no unit.
DIFFERENCES = (INDICES["ndvi"].bands, INDICES["ndmi"].bands, ("swir1", "swir2"), ("green", "red"))
# The spread of reflectance grows with its level, and square roots even that out.
REFLECTANCE = re.compile(r"coastal|blue|green|red|rededge\d|nir\d*|swir\d|mir")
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
    # The share of the calendar that must lie near a pixel's clear dates, or it is nodata.
    coverage: Annotated[float, Meta(ge=0, le=1)] = 0.0

    @classmethod
    def fit(cls, calendar: Bands, sample: np.ndarray) -> Self:
        """`sample` (band, pixel) holds physical values of the calendar's bands."""
        images, series = calendar.images(), calendar.series()
        differences = tuple((a, b) for a, b in DIFFERENCES if any({a, b} <= {*image} for image in images))
        roots, floors = [], []
        for variable, bands in series.items():
            values = sample[bands, :: len(bands)].ravel()
            values = values[np.isfinite(values)]
            reflects = bool(REFLECTANCE.fullmatch(variable))
            roots.append(reflects and bool(np.count_nonzero(values < 0) < 0.1 * len(values)))
            power = not reflects and len(bands) > 1 and len(values) and values.min() > 0
            floors.append(
                values.min() / 2 if power and Standardise.fit(values[None], logs=True).floor[0] else 0
            )
        return cls(
            differences, np.ones(len(series)), np.zeros(len(series)), (*roots,), np.array(floors, float)
        )

    def planes_from(self, planes: int, bands: Bands) -> int | None:
        shaped = self.gain.shape == self.shift.shape == self.floor.shape == (len(self.roots),)
        sound = shaped and len(self.roots) == len(bands.series()) and (self.floor >= 0).all()
        return len(self.with_indices(bands)) if sound and (self.gain > 0).all() else None

    def corrected(self, gain: np.ndarray, shift: np.ndarray, bands: Bands) -> Self:
        """Return the step for a scene whose physical values (band,) need `gain x value + shift` first."""
        first = [series[0] for series in bands.series().values()]
        return replace(self, gain=self.gain * gain[first], shift=self.gain * shift[first] + self.shift)

    def with_indices(self, bands: Bands) -> Bands:
        """These bands and then their indices. For the calendar, that describes the features."""
        pairs = self._pairs(bands)
        both = bands.take([*range(len(bands)), *(a for a, _ in pairs)])
        variables = [f"{bands.variables[a]} - {bands.variables[b]}" for a, b in pairs]
        return replace(both, variables=(*bands.variables, *variables))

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
        """For a scene that has the calendar's variables, on dates of the calendar's own year."""
        features, offered = self.with_indices(calendar), self.with_indices(observed)
        wanted, found = features.series(), offered.series()
        targets, sources = list(wanted.values()), [found[variable] for variable in wanted]
        lead = (observed.dates[0] - calendar.dates[0]).days if calendar.is_dated else 0
        days, target_days = offered.days + lead, features.days
        gain, shift = np.ones(len(observed)), np.zeros(len(observed))
        for variable, bands in enumerate(sources[: len(self.gain)]):
            gain[bands], shift[bands] = self.gain[variable], self.shift[variable]
        earlier = [
            np.searchsorted(days[bands], target_days[slots], "right")
            for bands, slots in zip(sources, targets, strict=True)
        ]
        indices = 0, len(wanted) - len(self.gain)
        plan = Plan(
            gain=(storage.scale * gain).astype(np.float32),
            shift=(storage.offset * gain + shift).astype(np.float32),
            nodata=np.array(storage.nodata),
            pairs=np.array(self._pairs(observed), np.int64).reshape(-1, 2),
            roots=np.pad(self.roots, indices),
            floors=np.pad(self.floor, indices).astype(np.float32),
            timed=~features.timeless[[slots[0] for slots in targets]],
            first_source=np.cumsum([0, *map(len, sources)]),
            sources=np.concatenate(sources),
            source_days=days[np.concatenate(sources)].astype(np.float32),
            first_target=np.cumsum([0, *map(len, targets)]),
            targets=np.concatenate(targets),
            target_days=target_days[np.concatenate(targets)].astype(np.float32),
            earlier=np.concatenate(earlier),
            fewest=fewest_bands(max(map(len, targets))),
            coverage=float(np.float32(self.coverage)),
        )
        return Filler(plan, features)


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
    dtype = np.dtype(np.float32)

    def room(self) -> tuple[np.ndarray, ...]:
        """Return the kernels' `observed`, `nearest` and `features`."""
        plan = self.plan
        shapes = (
            (len(plan.gain) + len(plan.pairs), RUN),
            (np.diff(plan.first_source).max() + 1, 4, WIDTH),
            (len(plan.targets) + 1, WIDTH),
        )
        return tuple(planes.copy(np.zeros(shape, np.float32)) for shape in shapes)

    def coverage(self, stored: np.ndarray) -> np.ndarray:
        """Return the share of the calendar that lies near each pixel's clear dates; NaN if it has too few."""
        return self(stored, 1)[-1]

    def __call__(self, stored: np.ndarray, more: int = 0) -> np.ndarray:
        out = np.empty((len(self.features) + more, *stored.shape[1:]), self.dtype)
        fill(_flat(stored), self.plan, *self.room(), _flat(out))
        return out


@dataclass(frozen=True)
class Projector:
    """Turns one scene's stored values (band, ...) into planes (plane, ...), stored as `storage` says."""

    filler: Filler
    project: Project
    dtype = np.dtype(np.int16)

    @property
    def storage(self) -> Storage:
        ones = np.ones(self.project.matrix.shape[1])
        return Storage(QUANTUM * ones, 0 * ones, NO_PLANE * ones)

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        count = self.project.matrix.shape[1]
        matrix = np.pad(self.project.matrix / QUANTUM, [(0, 0), (0, -count % PLANES_AT_ONCE)])
        centre, matrix = self.project.centre.astype(np.float32), matrix.astype(np.float32, order="C")
        out = np.empty((count, *stored.shape[1:]), self.dtype)
        fill_and_project(_flat(stored), self.filler.plan, *self.filler.room(), centre, matrix, _flat(out))
        return out


def _flat(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values).reshape(len(values), -1)


PRINCIPAL_AXES = 12
SMOOTHING_DAYS = 8.0  # about as much as fields and years differ in their timing
HAZE = 0.2  # each date may be off by this much of the variance within classes, whatever other dates show
RIDGE = 0.01
FEW_PIXELS = 2  # the ridge grows by this over the number of pixels


def fit_projection(rows: np.ndarray) -> Project:
    """Return the principal axes of standardised features (pixel, feature), for clusters."""
    centre, scales, standard = _standardised(rows, np.full(len(rows), 1 / len(rows), np.float32))
    variances, axes = np.linalg.eigh((standard.T @ standard).astype(float) / len(rows))
    axes = axes[:, ::-1][:, :PRINCIPAL_AXES] / np.sqrt(max(variances[-1], 1e-12))
    return Project.of(centre, scales[:, None] * axes, rows)


def fit_discriminants(sample: FieldSample, features: Bands) -> tuple[Project, np.ndarray]:
    """Fisher's discriminant axes and a few principal axes, of features that are smoothed in time.

    Also the covariance (plane, plane) that regularises them. With it, a class spreads by up to 1.
    """
    weights = (sample.weights / sample.weights.sum()).astype(np.float32)
    centre, scales, standard = _standardised(sample.rows, weights)
    smooth, shares = _smoothing(features), np.bincount(sample.classes, weights)
    members = (sample.classes == np.arange(len(shares))[:, None]) * weights
    means = (members @ standard) / shares[:, None] @ smooth
    standard *= np.sqrt(weights)[:, None]
    total = smooth.T @ (standard.T @ standard) @ smooth
    within = total - (means.T * shares) @ means
    ridge = RIDGE + FEW_PIXELS / len(standard)
    noise = HAZE * _same_date(within, features) + ridge * np.eye(len(within))
    within += noise
    discriminants = np.linalg.solve(within, (means[1:] - means[0]).T)
    axes = np.linalg.qr(np.hstack([discriminants, np.linalg.eigh(total)[1][:, -PRINCIPAL_AXES:]]))[0]
    variances, turn = np.linalg.eigh(axes.T @ within @ axes)
    axes = axes @ turn / np.sqrt(variances)
    # Very distinct classes must still lie well inside the range that planes are stored in.
    axes /= max(np.abs(means @ axes).max() / 24, 1)
    typical = sample.rows[:: len(standard) // 1000 + 1]
    return Project.of(centre, scales[:, None] * (smooth @ axes), typical), axes.T @ noise @ axes


def _standardised(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centres, scales, and `(rows - centre) x scale` with 0 for a missing feature. `weights` sum to 1."""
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


def _smoothing(features: Bands) -> np.ndarray:
    """(feature, feature): each column is a Gaussian mean over the dates of one variable."""
    if not features.is_dated:
        return np.eye(len(features))
    variables, days = np.array(features.variable_numbers), features.days
    near = np.exp(-0.5 * np.minimum((days[:, None] - days) / SMOOTHING_DAYS, 10).clip(-10) ** 2)
    near *= variables[:, None] == variables
    return near / near.sum(0)


def _same_date(covariance: np.ndarray, features: Bands) -> np.ndarray:
    """For features of one date, the covariance of their variables, averaged over all dates; else 0."""
    variables, dates = np.array(features.variable_numbers), np.array(features.acquisitions)
    same, members = dates[:, None] == dates, np.eye(variables.max() + 1)[variables]
    members /= np.sqrt(members.sum(0))
    return (members.T @ (covariance * same) @ members)[np.ix_(variables, variables)] * same
