"""Decode held-out fields with their neighbours: bp's strength, calibration and accuracy."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from geohmm.compute.runner import Graph, on_the_client, run
from geohmm.engine.loop import Loop
from geohmm.engine.sample import WindowSample
from geohmm.kernels import planes
from geohmm.kernels.planes import RING
from geohmm.methods.decoder import Tile, decoder_of
from geohmm.model.bands import Storage
from geohmm.model.calibration import ClassShares, fit_calibration, softmax, usual_calibration
from geohmm.model.emissions.variance import SIZE_POWER
from geohmm.model.features.features import Features
from geohmm.model.features.filters import neighbour_steps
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
        steps, squares = neighbour_steps(values, 1, len(values), 1, values.shape[2], every=8)
        return squares / steps.clip(1)


@dataclass(frozen=True)
class Validation:
    folds: list[Fold]
    pixels: TrainingSet
    groups: np.ndarray
    areas: np.ndarray  # the labelled pixels that each of `pixels` stands for
    scores: np.ndarray  # (class, pixel), held out

    def tuned(self, model: Model) -> tuple[Model, np.ndarray]:
        """Return the model with its strength and temperature, and held-out pixels (true, mapped)."""
        if not self.folds:
            return _uncalibrated(model), np.zeros((len(model.legend),) * 2, int)
        return self._judged(*self._smoothed(model))

    def class_shares(self, is_network: bool) -> ClassShares:
        """Return the labels' shares, with the temperature at which held-out fields favour them as priors."""
        (classes, tested), groups = (self.pixels.classes, np.isfinite(self.scores[0])), self.groups
        weights = self.areas * np.bincount(groups, self.areas)[groups] ** (SIZE_POWER - 1)
        counts = np.bincount(classes, weights) / weights.sum() * (groups.max() + 1) + PRIOR_FIELDS
        labelled, tried = counts / counts.sum(), PRIOR_TEMPERATURES[is_network]
        mapped = [np.argmax(self._local_scores + heat * np.log(labelled)[:, None], 0) for heat in tried]
        return ClassShares(labelled, tried[choose((mapped != classes) * weights * tested, groups)])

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
        return self._judged(model, both[1]) if choose(self._errors(both), self.groups[self._tested]) else None

    def _errors(self, posteriors: np.ndarray) -> np.ndarray:
        """Mark the wrong pixels (model, tested pixel) among those that were decoded with their neighbours."""
        return 1.0 * (posteriors.argmax(1) != self.pixels.classes[self._tested]) * self._shown[self._tested]

    def _smoothed(self, model: Model) -> tuple[Model, np.ndarray]:
        """Return the model with its strength, and its posteriors. Strengths are tried a step at a time."""
        decoder, posteriors, best = decoder_of(model), dict[float, np.ndarray](), 1.0
        weaker = decoder.weaker * (len(np.unique(self.groups[self._shown])) >= MANY_GROUPS)
        steps, shown = [*weaker[::-1], *decoder.strengths], self._shown[self._tested]
        while trying := [
            one for one in steps if abs(steps.index(one) - steps.index(best)) < 2 and one not in posteriors
        ]:
            found = self._posteriors([model.replace(strength=strength) for strength in trying], self.folds)
            posteriors.update(zip(trying, found, strict=True))
            tried = [strength for strength in (*decoder.strengths, *weaker) if strength in posteriors]
            costs = SMALL_PLOTS * np.outer([min(steps.index(one), len(weaker)) for one in tried], shown)
            errors = self._errors(np.array([posteriors[strength] for strength in tried]))
            best = tried[choose(errors + costs, self.groups[self._tested])]
        return model.replace(strength=best), posteriors[best]

    def _judged(self, model: Model, posterior: np.ndarray) -> tuple[Model, np.ndarray]:
        truth, classes = self.pixels.classes[self._tested], len(model.legend)
        confusion = np.bincount(truth * classes + posterior.argmax(0), minlength=classes**2)
        decoder, tested = decoder_of(model), np.flatnonzero(self._tested)
        used = np.flatnonzero(self._shown[tested] | (not decoder.parameters))
        if not len(used):
            return _uncalibrated(model), confusion.reshape(classes, classes)
        few, _, fields = few_of(self.groups[tested[used]])
        pixels = tested[used[few]]
        scores = self.scores[:, pixels] + decoder.log_priors[:, None] if decoder.parameters else None
        fields *= (
            self.areas[tested].sum() / self.areas.sum()
        )  # they say nothing of classes that were not tested
        # Classes count between their labelled areas and equally, as they may in the map.
        weights = np.sqrt(self.areas[pixels])
        temperature, pixel_weight = fit_calibration(
            posterior[:, used[few]],
            scores,
            self.pixels.classes[pixels],
            weights,
            fields,
            _usual_temperature(model),
        )
        return model.replace(temperature=temperature, own_weight=pixel_weight), confusion.reshape(
            classes, classes
        )

    @cached_property
    def _tested(self) -> np.ndarray:
        return np.any([fold.held for fold in self.folds], 0)

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        return self.folds[0].windows.locate(self.pixels.rows, self.pixels.cols)

    @cached_property
    def _shown(self) -> np.ndarray:
        """The held-out pixels that lie in the windows."""
        if not self.folds:
            return np.zeros(len(self.groups), bool)
        return self._tested & (self._places[0] >= 0) & (self.pixels.scenes == 0)

    @cached_property
    def _local_scores(self) -> np.ndarray:
        """Scores averaged over the near pixels of a field."""
        pixels = self.pixels
        across = pixels.cols.max() // NEAR + 1
        squares = np.unique(pixels.rows // NEAR * across + pixels.cols // NEAR, return_inverse=True)[1]
        _, near, sizes = np.unique(
            self.groups * len(squares) + squares, return_inverse=True, return_counts=True
        )
        return np.array([(np.bincount(near, scores) / sizes)[near] for scores in self.scores], np.float32)

    def _posteriors(self, models: list[Model], folds: list[Fold]) -> np.ndarray:
        """(model, class, tested pixel), each from the fold that holds the pixel out."""
        classes, (rows, cols) = len(models[0].legend), self._places
        posteriors = np.zeros((len(models), classes, len(rows)), np.float32)
        if (unseen := self._tested & ~self._shown).any():
            for posterior, decoder in zip(posteriors, map(decoder_of, models), strict=True):
                scores = self._local_scores if decoder.parameters else self.scores
                posterior[:, unseen] = softmax(scores[:, unseen] + decoder.log_priors[:, None])
        graph: Graph = {}
        members: list[np.ndarray] = []
        for fold in folds:
            variants = [_as_in(fold, model) for model in models]
            for cell in fold.windows.cells(classes):
                if len(held := np.flatnonzero(cell.holds(rows, cols) & fold.held & self._shown)):
                    tile, key = ("spectra", id(fold.features), *cell), ("test", len(members))
                    stored, places = (
                        fold.windows.values[:, *cell.slices],
                        (rows[held] - cell.top, cols[held] - cell.left),
                    )
                    graph[tile] = Task(tile, fold.features.spectra, stored, fold.storage)
                    graph[key] = Task(key, _decoded, variants, TaskRef(tile), places)
                    members.append(held)

        def keep(number: int, found: np.ndarray) -> None:
            posteriors[:, :, members[number]] = found

        with on_the_client():
            run(graph, [TaskRef(("test", number)) for number in range(len(members))], keep)
        return posteriors[:, :, self._tested]


def _usual_temperature(model: Model) -> float:
    """bp counts each pixel's evidence along four chains."""
    return (7 if model.decoding.method == "bp" else 2) * (1 + model.emission.is_network)


def _uncalibrated(model: Model) -> Model:
    """Without held-out pixels, the calibration that such a method usually needs."""
    context = bool(decoder_of(model).parameters)
    temperature, pixel_weight = usual_calibration(_usual_temperature(model), context=context)
    return model.replace(temperature=temperature, own_weight=pixel_weight)


def _as_in(fold: Fold, model: Model) -> Model:
    """Return the model with the fold's emission.

    A season's planes are the fold's own, and so is their noise.
    """
    context = model.context | ({"noise": fold.noise} if fold.features.is_season else {})
    return model.replace(features=fold.features, emission=fold.emission, context=context)


def _decoded(models: list[Model], spectra: Spectra, places: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Posteriors (model, class, pixel) at the rows and columns `places`. The models share their emission."""
    tile = Tile(spectra, (-RING, -RING), Window.of(spectra.present.shape).grown(-RING)[:])
    scores, found = models[0].emission.scores(spectra), []
    for decoder in map(decoder_of, models):
        labels, _, posterior = decoder.decode(tile, planes.copy(scores), None, range(decoder.sweeps_per_pass))
        if posterior is None:
            posterior = decoder.posterior(tile, planes.copy(scores), labels)
        found.append(posterior[places[0] + RING, :, places[1] + RING].T)
    return np.array(found)
