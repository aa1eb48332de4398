"""Decode held-out fields with their neighbours: bp's strength, calibration and accuracy."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from dask.task_spec import Task, TaskRef

from geohmm.compute.runner import Graph, on_the_client, run
from geohmm.engine.loop import Loop
from geohmm.engine.sample import WindowSample
from geohmm.io.raster.nodata import Storage
from geohmm.kernels import planes
from geohmm.kernels.planes import RING
from geohmm.methods.decoder import Tile, decoder_of
from geohmm.model.calibration import USUAL_PIXEL_WEIGHT, ClassShares, fit_calibration, softmax
from geohmm.model.emissions.variance import field_weights
from geohmm.model.features.features import Features
from geohmm.model.features.filters import neighbour_noise
from geohmm.model.model import Model
from geohmm.model.spectra import Spectra
from geohmm.training.held_out import choose, few_of
from geohmm.training.pixels import TrainingSet
from geohmm.window import Window

NEAR = 16  # the side of the squares in which a field's pixels stand in for neighbours that were not read
MANY_GROUPS = 20  # that can show less smoothing to be enough
SMALL_PLOTS = 0.002  # the error that a step of smoothing is taken to cost in plots, which labels seldom show
PRIOR_FIELDS = 1  # that is added to each class, as a few labels say little of the shares
PRIOR_TEMPERATURES = (0.4, 0.1, 1.0, 2.0, 4.0), (2.0,)  # for densities, in order of preference, and a network


@dataclass(frozen=True)
class Fold:
    """What was fitted without the `held` pixels, and the windows as it reads them."""

    held: np.ndarray
    features: Features
    emission: Any
    windows: WindowSample
    storage: Storage

    @cached_property
    def noise(self) -> np.ndarray:
        """The mean squared difference of neighbours in each of a season's planes."""
        values = self.windows.values.swapaxes(0, 1) * self.storage.scale.astype(np.float32)[:, None]
        return neighbour_noise(values, every=8)


@dataclass(frozen=True)
class Validation:
    folds: list[Fold]
    pixels: TrainingSet
    groups: np.ndarray
    areas: np.ndarray  # the labelled pixels that each of `pixels` stands for
    scores: np.ndarray  # (class, pixel), held out
    tested: np.ndarray  # the pixels that some fold holds out
    places: tuple[np.ndarray, np.ndarray]  # their rows and columns in the windows, or -1

    def tuned(self, model: Model) -> tuple[Model, np.ndarray]:
        """Return the model with its strength and temperature, and held-out pixels (true, mapped)."""
        return self._judged(*self._smoothed(model))

    def class_shares(self, is_network: bool) -> ClassShares:
        """Return the labels' shares, with the temperature at which held-out fields favour them as priors."""
        classes, groups, weights = self.pixels.classes, self.groups, field_weights(self.groups, self.areas)
        counts = np.bincount(classes, weights) / weights.sum() * (groups.max() + 1) + PRIOR_FIELDS
        labelled, tried = counts / counts.sum(), PRIOR_TEMPERATURES[is_network]
        mapped = [np.argmax(self._local_scores + heat * np.log(labelled)[:, None], 0) for heat in tried]
        return ClassShares(labelled, tried[choose((mapped != classes) * weights * self.tested, groups)])

    def adapted(self, model: Model, loop: Loop) -> tuple[Model, np.ndarray] | None:
        """Return what `tuned` does, if held-out fields favour adaptation by `loop`."""
        if not self._shown.any():
            return None
        folds = []
        for fold in self.folds:
            trial = replace(loop, storage=fold.storage, history=[], shares=[])
            with on_the_client():
                emission = trial.converge(_as_in(fold, model), fold.windows.passes(model), "windows").emission
            folds.append(replace(fold, emission=emission))
        both = np.vstack([self._posteriors([model], trial) for trial in (self.folds, folds)])
        return self._judged(model, both[1]) if choose(self._errors(both), self.groups[self.tested]) else None

    def _errors(self, posteriors: np.ndarray) -> np.ndarray:
        """Mark the wrong pixels (model, tested pixel) among those that were decoded with their neighbours."""
        return 1.0 * (posteriors.argmax(1) != self.pixels.classes[self.tested]) * self._shown[self.tested]

    def _smoothed(self, model: Model) -> tuple[Model, np.ndarray]:
        """Return the model with its strength, and its posteriors. Strengths are tried a step at a time."""
        decoder, posteriors, best = decoder_of(model), dict[float, np.ndarray](), 1.0
        weaker = decoder.weaker * (len(np.unique(self.groups[self._shown])) >= MANY_GROUPS)
        steps, shown = [*weaker[::-1], *decoder.strengths], self._shown[self.tested]
        while trying := [
            one for one in steps if abs(steps.index(one) - steps.index(best)) < 2 and one not in posteriors
        ]:
            found = self._posteriors([model.replace(strength=strength) for strength in trying], self.folds)
            posteriors.update(zip(trying, found, strict=True))
            tried = [strength for strength in (*decoder.strengths, *weaker) if strength in posteriors]
            costs = SMALL_PLOTS * np.outer([min(steps.index(one), len(weaker)) for one in tried], shown)
            errors = self._errors(np.array([posteriors[strength] for strength in tried]))
            best = tried[choose(errors + costs, self.groups[self.tested])]
        return model.replace(strength=best), posteriors[best]

    def _judged(self, model: Model, posterior: np.ndarray) -> tuple[Model, np.ndarray]:
        """Return the calibrated model, and the held-out pixels (true, mapped)."""
        decoder, tested = decoder_of(model), np.flatnonzero(self.tested)
        confusion = np.zeros((decoder.classes, decoder.classes), int)
        np.add.at(confusion, (self.pixels.classes[tested], posterior.argmax(0)), 1)
        # bp counts each pixel's evidence along four chains.
        usual = (7 if model.decoding.method == "bp" else 2) * (1 + model.emission.is_network)
        weight = USUAL_PIXEL_WEIGHT * bool(decoder.parameters)
        temperature = usual + weight
        if len(used := np.flatnonzero(self._shown[tested] | (not decoder.parameters))):
            few, _, fields = few_of(self.groups[tested[used]])
            pixels = tested[used[few]]
            scores = self.scores[:, pixels] + decoder.log_priors[:, None] if decoder.parameters else None
            fields *= self.areas[tested].sum() / self.areas.sum()  # they say nothing of untested classes
            # Classes count between their labelled areas and equally, as they may in the map.
            truth, weights = self.pixels.classes[pixels], np.sqrt(self.areas[pixels])
            temperature, weight = fit_calibration(
                posterior[:, used[few]], scores, truth, weights, fields, usual
            )
        return model.replace(temperature=temperature, own_weight=weight), confusion

    @cached_property
    def _shown(self) -> np.ndarray:
        """The held-out pixels that lie in the windows."""
        return self.tested & (self.places[0] >= 0) & (self.pixels.scenes == 0)

    @cached_property
    def _local_scores(self) -> np.ndarray:
        """Scores averaged over the near pixels of a field."""
        near = [self.groups, self.pixels.rows // NEAR, self.pixels.cols // NEAR]
        return pd.DataFrame(self.scores.T).groupby(near).transform("mean").to_numpy().T

    def _posteriors(self, models: list[Model], folds: list[Fold]) -> np.ndarray:
        """(model, class, tested pixel), each from the fold that holds the pixel out."""
        classes, (rows, cols) = len(models[0].legend), self.places
        posteriors = np.zeros((len(models), classes, len(rows)), np.float32)
        if (unseen := self.tested & ~self._shown).any():
            for posterior, decoder in zip(posteriors, map(decoder_of, models), strict=True):
                scores = self._local_scores if decoder.parameters else self.scores
                posterior[:, unseen] = softmax(scores[:, unseen] + decoder.log_priors[:, None])
        graph: Graph = {}
        tasks, members = [], []
        for fold in folds:
            variants = [_as_in(fold, model) for model in models]
            for cell in fold.windows.cells(classes):
                if len(held := np.flatnonzero(cell.holds(rows, cols) & fold.held & self._shown)):
                    tile = "spectra", id(fold.features), *cell
                    stored = fold.windows.values[:, *cell.slices]
                    places = rows[held] - cell.top + RING, cols[held] - cell.left + RING
                    graph[tile] = Task(tile, fold.features.spectra, stored, fold.storage)
                    tasks.append(Task(None, _decoded, variants, TaskRef(tile), *places))
                    members.append(held)

        def keep(number: int, found: np.ndarray) -> None:
            posteriors[:, :, members[number]] = found

        with on_the_client():
            run(graph, tasks, keep)
        return posteriors[:, :, self.tested]


def _as_in(fold: Fold, model: Model) -> Model:
    """Return the model with the fold's emission.

    A season's planes are the fold's own, and so is their noise.
    """
    context = model.context | ({"noise": fold.noise} if fold.features.is_season else {})
    return model.replace(features=fold.features, emission=fold.emission, context=context)


def _decoded(models: list[Model], spectra: Spectra, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """Posteriors (model, class, pixel) at some places in a tile. The models share their emission."""
    tile = Tile(spectra, (-RING, -RING), Window.of(spectra.present.shape).grown(-RING)[:])
    scores, found = models[0].emission.scores(spectra), []
    for decoder in map(decoder_of, models):
        labels, _, posterior = decoder.decode(tile, planes.copy(scores), None, range(decoder.sweeps_per_pass))
        if posterior is None:
            posterior = decoder.posterior(tile, planes.copy(scores), labels)
        found.append(posterior[rows, :, cols].T)
    return np.array(found)
