"""Decode held-out fields with their neighbours: bp's strength, priors, calibration and accuracy."""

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
from geohmm.model.calibration import fit_calibration, softmax, usual_calibration
from geohmm.model.emissions.variance import SIZE_POWER
from geohmm.model.features.features import Features
from geohmm.model.features.filters import neighbour_steps
from geohmm.model.model import Model
from geohmm.model.spectra import Spectra
from geohmm.training.held_out import few_of
from geohmm.training.pixels import TrainingSet
from geohmm.window import Window

# Over this range of held-out error, priors come to lean on the scene. Clear classes gain nothing by them.
DOUBTS = 0.05, 0.15
PRIOR_POWER = 0.4  # the full shares would spread a common class over a like one, and bias areas
AGREEMENT = 4, 10  # over this range of factors off the map, a share of the labels comes to mean nothing
NEAR = 16  # the side of the squares in which a field's pixels stand in for neighbours that were not read
CLEAR, MANY_GROUPS = 0.1, 20  # the held-out error and groups that can show less smoothing to be enough
AFFORDABLE = 0.002  # held-out error, with its standard error, that is given up to keep small plots
SURE = 2.0  # standard errors by which adapting has to win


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

    def tuned(self, model: Model, shares: np.ndarray | None) -> tuple[Model, np.ndarray]:
        """Return the model with its strength, priors and temperature, and held-out pixels (true, mapped)."""
        if not self.folds:
            return _uncalibrated(model), np.zeros((len(model.legend),) * 2, int)
        if shares is not None:
            model = model.replace(priors=self._adjust_priors(model.priors, shares.clip(0.01)))
        return self._judged(*self._smoothed(model))

    def _adjust_priors(self, priors: np.ndarray, mapped: np.ndarray) -> np.ndarray:
        """Multiply priors by tempered class frequencies: those `mapped`, and the labelled where
        they agree.
        """
        wrong = self._local_scores[:, self._tested].argmax(0) != self.pixels.classes[self._tested]
        weights = self.areas * np.bincount(self.groups, self.areas)[self.groups] ** (SIZE_POWER - 1)
        gaps = np.log(np.bincount(self.pixels.classes, weights) / weights.sum() / mapped)
        shares = mapped * np.exp(gaps / 2 * np.interp(abs(gaps), np.log(AGREEMENT), (1, 0)))
        priors = priors * shares ** np.interp(wrong.mean(), DOUBTS, (0, PRIOR_POWER))
        return priors / priors.sum()

    def adapted(self, model: Model, loop: Loop) -> tuple[Model, np.ndarray] | None:
        """Accept adaptation by `loop` if it gains two standard errors; return what `tuned` does."""
        if not self._shown.any():
            return None
        folds = []
        for fold in self.folds:
            trial = replace(loop, storage=fold.storage, history=[], shares=[])
            with on_the_client():
                passes = fold.windows.passes(model)
                folds.append(
                    replace(fold, emission=trial.converge(_as_in(fold, model), passes, "windows").emission)
                )
        [before], [after] = (self._posteriors([model], trial) for trial in (self.folds, folds))
        truth, areas = self.pixels.classes[self._tested], self.areas[self._tested]
        gains = areas * (after.argmax(0) == truth) - areas * (before.argmax(0) == truth)
        by_group = np.bincount(self.groups[self._tested], gains)
        return self._judged(model, after) if by_group.sum() > SURE * np.linalg.norm(by_group) else None

    def _smoothed(self, model: Model) -> tuple[Model, np.ndarray]:
        """Return the model with its strength, and its posteriors.

        Smoothing costs small plots, so it has to pay.
        """
        decoder, truth = decoder_of(model), self.pixels.classes[self._tested]
        (usual, *stronger), shown = decoder.strengths, self._shown[self._tested]
        posteriors: dict[float, np.ndarray] = {}

        def decode(*strengths: float) -> None:
            found = self._posteriors([model.replace(strength=strength) for strength in strengths], self.folds)
            posteriors.update(zip(strengths, found, strict=True))

        def wrong(strength: float) -> np.ndarray:
            if strength not in posteriors:
                decode(strength)
            return 1.0 * (posteriors[strength].argmax(0) != truth) * shown

        def most_lost(strength: float, other: float) -> float:
            """Return the pixels that one strength loses to the other, plus a standard error that counts
            groups.
            """
            losses = np.bincount(self.groups[self._tested], wrong(strength) - wrong(other))
            return losses.sum() + np.linalg.norm(losses)

        decode(usual, *stronger[:1], *decoder.weaker[:1])
        lowest = usual
        for strength in stronger:
            if wrong(strength).sum() >= wrong(lowest).sum():
                break
            lowest = strength
        best = next((tried for tried in (lowest, *stronger[:1]) if most_lost(tried, usual) < 0), usual)
        many = len(np.unique(self.groups[self._shown])) >= MANY_GROUPS
        for strength in decoder.weaker if many and wrong(lowest).sum() < CLEAR * shown.sum() else ():
            if most_lost(strength, lowest) > AFFORDABLE * shown.sum():
                break
            best = strength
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
    return 7 if model.decoding.method == "bp" else 2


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
