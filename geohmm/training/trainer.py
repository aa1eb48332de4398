"""From training pixels to an emission, tried first on folds of whole fields."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geohmm.engine.loop import Loop
from geohmm.engine.sample import WindowSample
from geohmm.legend import Legend
from geohmm.model.bands import Storage
from geohmm.model.emissions.emission import fit_emission
from geohmm.model.emissions.hierarchy import FieldSample
from geohmm.model.emissions.mixture import Mixture
from geohmm.model.features.axes import fit_discriminants
from geohmm.model.features.features import Features
from geohmm.model.features.season import Fill, Filler, Project, Projector
from geohmm.model.features.standardise import Standardise
from geohmm.model.model import Model
from geohmm.model.spectra import Spectra
from geohmm.training.groups import folds_of, groups_of, reach_of
from geohmm.training.held_out import HeldOutFields, best_share, held_out_fields
from geohmm.training.strays import without_strays
from geohmm.training.table import class_table
from geohmm.training.training_set import TrainingSet
from geohmm.training.validation import Fold, Validation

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
    steps: Features | Fill  # those that gave the pixels' values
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
        return groups_of(ground, pixels.classes, pixels.rows, pixels.cols, reach_of(self.windows))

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
        return self.steps if isinstance(self.steps, Features) else self._final.features

    @property
    def planes(self) -> np.ndarray:
        """What the emission sees of the pixels: (pixel, plane)."""
        return self.planes_of(self.features, self.pixels.values)

    @property
    def fold_fits(self) -> dict[int, Fit]:
        """For each fold, what was fitted without it."""
        return self._trial.fits

    def fit(self) -> Any:
        """The emission."""
        return self._final.emission

    @cached_property
    def held_out_fields(self) -> HeldOutFields:
        return held_out_fields(self._trial.scores, self._trial.densities, self.pixels, self.groups)

    def validated(self, model: Model, shares: np.ndarray | None) -> tuple[Model, pd.DataFrame]:
        """The model as held-out fields tune it, and a row for each class.

        With the classes' `shares` of the scene, priors that lean towards them are tried too.
        """
        model, confusion = self._validation.tuned(model, shares)
        return model, self.table(confusion)

    def adapted(self, model: Model, loop: Loop) -> tuple[Model, pd.DataFrame] | None:
        """The calibration and table for a `loop` that adapts; None unless held-out fields show a gain."""
        found = self._validation.adapted(model, loop)
        return found and (found[0], self.table(found[1]))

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
        mistaken = fields.ids[fields.mistaken] if self.emission == "mixture" else []
        return self._fit(np.isin(self.pixels.fields, mistaken, invert=True), self._trial.share)

    def _fit(self, chosen: np.ndarray, share: float) -> Fit:
        pixels, features = self.pixels, self.steps
        rows = pixels.values if self.roughness is None else np.column_stack([pixels.values, self.roughness])
        sample = FieldSample.of(rows, pixels.classes, self.groups, self._areas * chosen)
        noise: np.ndarray | float = 0
        if isinstance(features, Fill):
            assert self.filler
            sample = without_strays(sample)
            project, noise = fit_discriminants(sample, self.filler.features)
            features = Features.of_season(features, project)
        if self.emission == "mixture":
            sample = sample._replace(rows=self.planes_of(features, sample.rows))
            return Fit(features, Mixture.of_fields(sample, share, noise, rough=rows is not pixels.values))
        members = np.eye(len(self.legend), dtype=np.float32)[pixels.classes[chosen]]
        planes = self.planes_of(features, pixels.values[chosen])
        return Fit(features, fit_emission(self.emission, planes, members, features.step(Standardise)))

    def planes_of(self, features: Features, rows: np.ndarray) -> np.ndarray:
        """What an emission with these `features` sees of some of the pixels' values."""
        return features.step(Project).apply(rows) if self.filler else rows

    @cached_property
    def _trial(self) -> Trial:
        pixels, tested, blends = self.pixels, self.folds >= 0, self.emission == "mixture"
        densities, logits = np.full((2, len(self.legend), len(tested)), np.nan, np.float32)
        fits = {fold: self._fit(self.folds != fold, 1) for fold in np.unique(self.folds[tested]).tolist()}
        for fold, (features, emission) in fits.items():
            held = np.flatnonzero(self.folds == fold)
            roughness = None if self.roughness is None else self.roughness[held]
            spectra = Spectra.from_rows(self.planes_of(features, pixels.values[held]), roughness)
            for scores, part in (densities, emission.blended(0) if blends else emission), (logits, emission):
                scores[:, held] = np.hstack(list(part.scores(spectra)))[:, : len(held)]
        if not blends:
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
