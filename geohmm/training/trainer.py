"""From labelled pixels to an emission, tried first on folds of whole fields."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geohmm.compute.runner import on_the_client
from geohmm.engine.loop import Loop
from geohmm.engine.sample import WindowSample
from geohmm.engine.scene import Scene
from geohmm.errors import GeohmmError
from geohmm.io.scene.bands import listed
from geohmm.kernels.planes import RING
from geohmm.legend import Legend
from geohmm.methods.decoder import decoder_of
from geohmm.model.bands import Bands, Storage, onto_calendar
from geohmm.model.emissions.emission import TrainingData, density_class
from geohmm.model.emissions.mixture import tells_classes_apart
from geohmm.model.emissions.variance import FieldSample
from geohmm.model.features.features import Features
from geohmm.model.features.season import Filler, GapFill, Project, Projector, fit_discriminants
from geohmm.model.features.standardise import Standardise
from geohmm.model.model import Model
from geohmm.model.spectra import Spectra
from geohmm.training.groups import folds_of, groups_of, hold_out, variogram_range
from geohmm.training.held_out import HeldOutFields, best_share, class_table, held_out_fields, without_strays
from geohmm.training.pixels import Labelled, TrainingSet, read_labelled
from geohmm.training.pooling import Pool
from geohmm.training.samples import Samples
from geohmm.training.validation import Fold, Validation
from geohmm.transfer.novelty import MARGIN, known_radius, nearest
from geohmm.transfer.radiometry import normalise_radiometry
from geohmm.window import Window

log = logging.getLogger("geohmm")

MANY_BANDS = range(13, 41)  # as in a season, densities alone are seldom best; with more, the network overfits
USUAL_SHARE = 0.6  # of the network, there


class Fit(NamedTuple):
    features: Features
    emission: Any


class Trial(NamedTuple):
    """The outcome of fitting without each fold in turn."""

    fits: dict[int, Fit]
    share: float  # of the network
    scores: np.ndarray  # (class, pixel); NaN for a pixel in no fold
    densities: np.ndarray  # the same without the network


@dataclass(frozen=True)
class Trainer:
    """Fits and validates on `pixels`."""

    emission: str
    legend: Legend
    counts: np.ndarray  # labelled pixels of each class, read or not
    pixels: TrainingSet
    steps: Features | GapFill  # those that gave the pixels' values
    windows: WindowSample  # stored values round many of the pixels
    storage: Storage  # of those windows
    filler: Filler | None  # for a season, turns them into features
    ground: np.ndarray  # by field: a number that those on the same ground share
    roughness: np.ndarray | None = None  # of the pixels, if the steps measure it

    @cached_property
    def sites(self) -> np.ndarray:
        """Each pixel's ground, where points that lie close together count as one."""
        pixels = self.pixels
        ground = self.ground[pixels.fields]
        return groups_of(ground, pixels.classes, pixels.rows, pixels.cols, variogram_range(self.windows))

    @cached_property
    def groups(self) -> np.ndarray:
        """The sites, cut where their scene or class differs."""
        scenes, classes = self.pixels.scenes, self.pixels.classes
        keys = (self.sites * (scenes.max() + 1) + scenes) * len(self.legend) + classes
        return np.unique(keys, return_inverse=True)[1]

    @cached_property
    def folds(self) -> np.ndarray:
        """Each pixel's fold; -1 for the only site of a class."""
        return folds_of(self.sites, self.pixels.classes)

    @property
    def features(self) -> Features:
        """All the model's steps, with a season's fitted projection."""
        return self._final.features if self.filler else self.steps  # type: ignore[return-value]

    def fit(self) -> Any:
        """Return the emission."""
        return self._final.emission

    @cached_property
    def held_out_fields(self) -> HeldOutFields:
        return held_out_fields(self._trial.scores, self._trial.densities, self.pixels, self.groups)

    def validate(
        self, model: Model, loop: Loop, windows: WindowSample, *, choose_priors: bool
    ) -> tuple[Model, pd.DataFrame]:
        """Tune the model on held-out fields, and return it with a row for each class.

        The context parameters come from a few iterations on the `windows`, which is near enough. If the
        `loop` would adapt the emissions and held-out fields show no gain from that, it is told not to.
        """
        with on_the_client():
            model = loop.sketch(model, windows.passes(model))
        shares = loop.shares[-1] if choose_priors and decoder_of(model).learns_priors else None
        model, confusion = self._validation.tuned(model, shares)
        if loop.adapt and (adapted := self._validation.adapted(model, loop)):
            model, confusion = adapted
        elif loop.adapt:
            log.info("Held-out fields show no gain from --adapt, so the classes stay as trained.")
            loop.adapt = False
        return model, self.table(confusion)

    def scene_fields(self) -> HeldOutFields:
        """Return the held-out fields on the scene itself, whose ids are the pool's patches."""
        here = np.isin(self.held_out_fields.ids, self.pixels.fields[self.pixels.scenes == 0])
        return HeldOutFields(*(part[here] for part in self.held_out_fields))

    def radius(self) -> float:
        """Return the distance within which nearly all pixels of a class lie, in fields seen or held out."""

        def distances(fit: Fit, chosen: np.ndarray | slice) -> np.ndarray:
            rows = self.planes_of(fit.features, self.pixels.values[chosen])
            return nearest(fit.emission, Spectra.from_rows(rows))

        seen = MARGIN * known_radius(distances(self._final, slice(None)))
        held_out = [distances(fit, self.folds == fold) for fold, fit in self._trial.fits.items()]
        # One odd field must not make all ground familiar.
        return float(np.clip(known_radius(np.concatenate(held_out)), seen, 4 * seen)) if held_out else seen

    def table(self, confusion: np.ndarray) -> pd.DataFrame:
        """A row for each class, from held-out counts (true, mapped)."""
        classes = len(self.legend)
        fields = np.bincount(np.unique(self.sites * classes + self.pixels.classes) % classes)
        return class_table(self.legend, self.counts, fields, confusion)

    @cached_property
    def _areas(self) -> np.ndarray:
        """The labelled pixels that each one read stands for."""
        return (self.counts.clip(1) / np.bincount(self.pixels.classes))[self.pixels.classes]

    @cached_property
    def _final(self) -> Fit:
        fields = self.held_out_fields
        mistaken = fields.ids[fields.mistaken & density_class(self.emission).robust]
        return self._fit(np.isin(self.pixels.fields, mistaken, invert=True), self._trial.share)

    def _fit(self, chosen: np.ndarray, share: float) -> Fit:
        pixels, features = self.pixels, self.steps
        rows = pixels.values if self.roughness is None else np.column_stack([pixels.values, self.roughness])
        sample = FieldSample.of(rows, pixels.classes, self.groups, self._areas * chosen)
        noise: np.ndarray | float = 0
        if isinstance(features, GapFill):
            assert self.filler
            sample = without_strays(sample)
            project, noise = fit_discriminants(sample, self.filler.features)
            features = Features.of_season(features, project)
        sample = sample._replace(rows=self.planes_of(features, sample.rows))
        planes, units = self.planes_of(features, pixels.values[chosen]), features.step(Standardise)
        data = TrainingData(
            planes, pixels.classes[chosen], units, sample, self.roughness is not None, noise, share
        )
        return Fit(features, density_class(self.emission).train(self.emission, data))

    def planes_of(self, features: Features, rows: np.ndarray) -> np.ndarray:
        """What an emission with these `features` sees of some of the pixels' values."""
        return features.step(Project).apply(rows) if self.filler else rows

    @cached_property
    def _trial(self) -> Trial:
        pixels, tested = self.pixels, self.folds >= 0
        densities, logits = np.full((2, len(self.legend), len(tested)), np.nan, np.float32)
        fits = {fold: self._fit(self.folds != fold, 1) for fold in np.unique(self.folds[tested]).tolist()}
        for fold, (features, emission) in fits.items():
            held = np.flatnonzero(self.folds == fold)
            roughness = None if self.roughness is None else self.roughness[held]
            spectra = Spectra.from_rows(self.planes_of(features, pixels.values[held]), roughness)
            for scores, part in (densities, emission.blended(0)), (logits, emission):
                scores[:, held] = np.hstack(list(part.scores(spectra)))[:, : len(held)]
        if not density_class(self.emission).robust:
            return Trial(fits, 0, densities, densities)
        share = USUAL_SHARE if self.filler or pixels.values.shape[1] in MANY_BANDS else 0.0
        if fits:
            held_out = densities[:, tested], logits[:, tested]
            share = best_share(*held_out, pixels.classes[tested], self.groups[tested], share)
        fits = {fold: Fit(features, emission.blended(share)) for fold, (features, emission) in fits.items()}
        return Trial(fits, share, (1 - share) * densities + share * logits, densities)

    @cached_property
    def _validation(self) -> Validation:
        folds = []
        for number, (features, emission) in self._trial.fits.items():
            windows, storage = self.windows, self.storage
            if self.filler:
                projector = Projector(self.filler, features.step(Project))
                windows, storage = windows.through(projector, projector.storage.nodata), projector.storage
            folds.append(Fold(self.folds == number, features, emission, windows, storage))
        return Validation(folds, self.pixels, self.groups, self._areas, self._trial.scores)


def read_trainer(
    scene: Scene, pool: Pool, emission: str, steps: Features | GapFill, share: float | None
) -> tuple[Trainer, Labelled | None]:
    """Return the trainer, and the pixels that `holdout` keeps from it."""
    seed, classes = scene.seed, len(pool.legend)
    labelled, samples, held_out, counts = pool.labelled, pool.samples, None, pool.counts
    if share:
        if not pool.sources:
            raise GeohmmError(
                "--holdout needs fields on this scene, and samples have none; add some or drop it"
            )
        parts = [labelled, *(one.labelled for one in samples)]
        rows, cols, every, fields = map(np.concatenate, zip(*parts, strict=True))
        groups = groups_of(pool.ground[fields], every, rows, cols, variogram_range(scene.windows))
        held = hold_out(groups, every, len(labelled.rows), share, seed)
        counts = np.round(counts * (1 - np.bincount(every, held, classes) / np.bincount(every)))
        held, *others = np.split(held, np.cumsum([len(part.rows) for part in parts[:-1]]))
        labelled, held_out = labelled.take(~held), labelled.take(held)
        samples = [one._replace(pixels=one.pixels.take(~at)) for one, at in zip(samples, others, strict=True)]
    filler = steps.on(scene.calendar, scene.bands, scene.storage) if isinstance(steps, GapFill) else None
    sets, windows = [_brought(one, scene, steps) for one in samples if len(one.pixels.rows)], scene.windows
    if pool.sources:
        values_at = partial(of_pixels, filler) if filler else partial(of_tile, steps, scene.storage)
        local, richest = read_labelled(scene.source, labelled, classes, values_at, seed)
        sets, windows = [local, *sets], windows if windows.is_scene else richest
    pixels = TrainingSet(*map(np.concatenate, zip(*sets, strict=True)))
    check_classes(pixels, pool)
    roughness = None
    if isinstance(steps, Features):
        outliers = steps.outliers(pixels.values)
        often = np.bincount(pixels.classes, outliers) > 0.1 * np.bincount(pixels.classes)
        pixels = pixels.take(~outliers | often[pixels.classes])
        if steps.usual_roughness is not None:
            pixels, roughness = pixels._replace(values=pixels.values[:, :-1]), pixels.values[:, -1]
            if not tells_classes_apart(roughness, pixels.classes):
                steps, roughness = steps.without_roughness(), None
    trainer = Trainer(
        emission,
        pool.legend,
        counts.astype(int),
        pixels,
        steps,
        windows,
        scene.storage,
        filler,
        pool.ground,
        roughness,
    )
    return trainer, held_out


def check_classes(pixels: TrainingSet, pool: Pool) -> None:
    if len(lost := np.setdiff1d(np.arange(len(pool.legend)), pixels.classes)):
        raise GeohmmError(
            f"all training pixels of {', '.join(pool.legend.names[k] for k in lost)} are nodata or "
            "masked; label them where the scene has data, or remove the class"
        )


def of_pixels(function: Callable[..., Any], stored: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> Any:
    return function(stored[:, rows, cols]).T.astype(np.float32, copy=False)


def of_tile(steps: Any, storage: Storage, stored: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> Any:
    """(pixel, plane), and then the roughness of complete pixels if the steps measure it."""
    block = Window.of(stored.shape[1:])
    window = (
        Window(rows.min(), rows.max() + 1, cols.min(), cols.max() + 1) if len(rows) else Window.of((1, 1))
    )
    window = window.grown(steps.reach) & block
    spectra = steps.spectra(stored[:, *window.slices], storage)
    rows, cols = rows - window.top + RING, cols - window.left + RING
    values = spectra.values[rows, :, cols]
    if spectra.roughness is None:
        return values
    return np.column_stack([values, spectra.roughness[rows, 0, cols] + 0 * values.sum(1)])


def _brought(samples: Samples, scene: Scene, steps: Features | GapFill) -> TrainingSet:
    """Resample and normalise samples to this scene."""
    calendar = scene.calendar
    chosen, observed = _paired(calendar, samples)
    values = np.ascontiguousarray(samples.pixels.values[:, chosen].T)
    fields = len(np.unique(samples.pixels.fields))
    gain, shift, _ = normalise_radiometry(
        scene.radiometry, calendar, observed, values, fields, samples.source, whole=False
    )
    storage = Storage(gain, shift, np.full(len(gain), np.nan))
    if isinstance(steps, GapFill):
        rows = steps.on(calendar, observed, storage)(values).T
    else:
        cols = np.arange(values.shape[1])
        rows = of_tile(steps, storage, values[:, None], 0 * cols, cols)
    return samples.pixels._replace(values=rows).take(np.isfinite(rows).any(1))


def _paired(calendar: Bands, samples: Samples) -> tuple[np.ndarray, Bands]:
    found, dated = samples.bands, calendar.is_dated and samples.bands.is_dated
    wanted, offered = (each.variables if dated else each.names for each in (calendar, found))
    if lacking := sorted({*wanted} - {*offered}):
        raise GeohmmError(
            f"{samples.source} lacks the scene's {listed(lacking)}; extract and map with the same --bands"
        )
    if dated:
        return onto_calendar(calendar, found, samples.source)
    if calendar.is_dated != found.is_dated and len(calendar.images()) > 1:
        raise GeohmmError(
            f"only one of {samples.source} and the scene has dates; give both theirs with --dates"
        )
    return np.array([found.names.index(name) for name in wanted]), calendar


def extract_samples(scene: Scene, pool: Pool, token: str) -> Samples:
    """Read the physical values of the pixels that training would use. `token` identifies the scene."""
    values_at = partial(of_pixels, scene.storage.physical)
    pixels, _ = read_labelled(scene.source, pool.labelled, len(pool.legend), values_at, scene.seed)
    check_classes(pixels, pool)
    fields = pool.ground[pixels.fields] * len(pool.legend) + pixels.classes  # those that overlap are one
    pixels = pixels._replace(fields=np.unique(fields, return_inverse=True)[1])
    return Samples(pixels, scene.bands, pool.legend, token, scene.grid)
