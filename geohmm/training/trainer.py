"""From labelled pixels to an emission, tried first on folds of whole fields."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from geohmm.compute.runner import on_the_client
from geohmm.engine.loop import Loop
from geohmm.engine.sample import WINDOW, WindowSample
from geohmm.engine.scene import Scene
from geohmm.errors import GeohmmError, log
from geohmm.io.raster.nodata import Storage
from geohmm.io.reader import ReadWindow
from geohmm.kernels.planes import RING
from geohmm.legend import Legend
from geohmm.methods.decoder import decoder_of
from geohmm.model.bands import Bands, into_year_of
from geohmm.model.emissions.emission import TrainingData, density_class
from geohmm.model.emissions.mixture import tells_classes_apart
from geohmm.model.emissions.network import Network
from geohmm.model.emissions.variance import FieldSample, field_weights
from geohmm.model.features.features import Features
from geohmm.model.features.season import Filler, GapFill, Project, Projector
from geohmm.model.features.standardise import Standardise
from geohmm.model.model import Model
from geohmm.model.spectra import Spectra
from geohmm.training.groups import folds_of, groups_of, hold_out, ranks, variogram_range
from geohmm.training.held_out import HeldOutFields, choose, class_table, few_of, held_out_fields, log_losses
from geohmm.training.perceptron import BALANCE, DRAWN, FEW_FEATURES, Draws, steps_for, train_networks
from geohmm.training.pixels import Labelled, TrainingSet, ValuesAt, read_labelled
from geohmm.training.pooling import Pool
from geohmm.training.samples import Samples
from geohmm.training.spoiling import Spoiler
from geohmm.training.validation import Fold, Validation
from geohmm.transfer.novelty import MARGIN, known_radius, nearest
from geohmm.transfer.saved import with_priors
from geohmm.transfer.values import onto_scene
from geohmm.window import Window

GAP_SPREAD = 0.1  # of what spoiling does to a season's planes, that its densities allow for
# In order of preference, for few features and for many.
NETWORK_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0), (0.75, 0.5, 1.0, 0.25, 0.0)


class Fit(NamedTuple):
    features: Features
    emission: Any

    def blended(self, share: float) -> "Fit":
        return Fit(self.features, self.emission.blended(share))


class Trial(NamedTuple):
    """The outcome of fitting to all fields, and without each fold in turn."""

    final: Fit
    fits: dict[int, Fit]
    scores: np.ndarray  # (class, pixel); NaN for a pixel in no fold


class Season(NamedTuple):
    """What the training of a season needs besides its filled features."""

    filler: Filler  # of the scene's stored values
    series: np.ndarray  # (pixel, band): the training pixels' physical values
    spoiler: Spoiler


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
    season: Season | None
    ground: np.ndarray  # by field: a number that those on the same ground share
    roughness: np.ndarray | None  # of the pixels, if the steps measure it
    seed: int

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
        return ranks((self.sites * (scenes.max() + 1) + scenes) * len(self.legend) + classes)

    @cached_property
    def folds(self) -> np.ndarray:
        """Each pixel's fold; -1 for the only site of a class."""
        return folds_of(self.sites, self.pixels.classes)

    @property
    def features(self) -> Features:
        """All the model's steps, with a season's fitted projection."""
        return self._trial.final.features if self.season else self.steps  # type: ignore[return-value]

    @property
    def fits(self) -> dict[int, Fit]:
        """What was fitted without each fold."""
        return self._trial.fits

    def fit(self) -> Any:
        """Return the emission."""
        return self._trial.final.emission

    def validate(
        self, model: Model, loop: Loop, planes: Scene, *, choose_priors: bool
    ) -> tuple[Model, pd.DataFrame]:
        """Tune the model on held-out fields, and return it with a row for each class.

        The context parameters come from a few iterations on the scene's windows, which is near enough. If the
        `loop` would adapt the emissions and held-out fields show no gain from that, it is told not to.
        """
        validation = self._validation()
        if choose_priors and (decoder_of(model).learns_priors or model.emission.is_network):
            shares = validation.class_shares(bool(self.season) and model.emission.is_network)
            model = with_priors(model.replace(shares=shares), planes)
        with on_the_client():
            model = loop.sketch(model, planes.windows.passes(model))
        model, confusion = validation.tuned(model)
        if loop.adapt and (adapted := validation.adapted(model, loop)):
            model, confusion = adapted
        elif loop.adapt:
            log.info("Held-out fields show no gain from --adapt, so the classes stay as trained.")
            loop.adapt = False
        return model, self.table(confusion)

    def scene_fields(self) -> HeldOutFields:
        """Return the held-out fields on the scene itself, whose ids are the pool's patches."""
        fields = held_out_fields(self._trial.scores, self.pixels, self.groups)
        here = np.isin(fields.ids, self.pixels.fields[self.pixels.scenes == 0])
        return HeldOutFields(*(part[here] for part in fields))

    def radius(self) -> float:
        """Return the distance within which nearly all pixels of a class lie, in fields seen or held out."""

        def distances(fit: Fit, rows: np.ndarray) -> np.ndarray:
            return nearest(fit.emission, Spectra.from_rows(self.planes_of(fit.features, rows)))

        final, fits, _ = self._trial
        rows, folds = self.pixels.values[:: (step := len(self.folds) // 6000 + 1)], self.folds[::step]
        radius = seen = MARGIN * known_radius(distances(final, rows))
        if held_out := [distances(fit, rows[folds == fold]) for fold, fit in fits.items() if fold in folds]:
            # One odd field must not make all ground familiar.
            most = 4 * max(seen, np.nanmedian(pooled := np.concatenate(held_out)))
            radius = float(np.clip(known_radius(pooled), seen, most))
        return radius

    def table(self, confusion: np.ndarray) -> pd.DataFrame:
        """A row for each class, from held-out counts (true, mapped)."""
        classes = len(self.legend)
        fields = np.bincount(np.unique(self.sites * classes + self.pixels.classes) % classes)
        return class_table(self.legend, self.counts, fields, confusion)

    @cached_property
    def areas(self) -> np.ndarray:
        """The labelled pixels that each one read stands for."""
        return (self.counts.clip(1) / np.bincount(self.pixels.classes))[self.pixels.classes]

    @cached_property
    def _left_out(self) -> np.ndarray:
        """The fold that each fit goes without. No pixel is in the first, which gives the final fit."""
        return np.union1d(-2, self.folds[self.folds >= 0])

    @cached_property
    def _draws(self) -> Draws:
        """Draw pixels for the networks. Large fields, classes and sources count for less than their size."""
        (values, classes, _, scenes, *_), rng = self.pixels, np.random.default_rng(self.seed)
        weights = field_weights(self.groups, self.areas)
        firsts = np.unique(self.groups, return_index=True)[1]
        for kinds in classes * (scenes.max() + 1) + scenes, classes:
            fields = np.bincount(kinds[firsts])
            weights *= (fields**BALANCE)[kinds] / np.bincount(kinds, weights)[kinds]
        at = rng.choice(len(weights), DRAWN * steps_for(fields.sum()), p=weights / weights.sum())
        spoiled = (
            self.season.spoiler.features(self.season.series[at], classes[at], rng)
            if self.season
            else values[at]
        )
        # Two classes are told apart within a source that has both, if one does, and so not by their years.
        has = np.zeros((scenes.max() + 1, len(fields)), bool)
        has[scenes, classes] = True
        rivals = has[scenes[at]] | ~(has.T @ has)[classes[at]]
        return Draws(
            values[at], spoiled, classes[at], rivals, self.folds[at] != self._left_out[:, None], fields
        )

    def _fit(self, fold: int, project: Project | None, network: Network | None) -> Fit:
        """Fit to the pixels outside a fold."""
        pixels, features, chosen = self.pixels, self.steps, self.folds != fold
        if isinstance(features, GapFill):
            assert project
            features = Features.of_season(features, project)
        elif project and network:
            network = network.after(project.centre, project.matrix)
        rows = self.planes_of(features, pixels.values)
        columns = rows if self.roughness is None else np.column_stack([rows, self.roughness])
        sample = FieldSample.of(columns, pixels.classes, self.groups, self.areas * chosen)
        units, texture = features.step(Standardise), self.roughness is not None
        data = TrainingData(
            rows[chosen], pixels.classes[chosen], units, sample, texture, network, bool(self.season)
        )
        emission = density_class(self.emission).train(self.emission, data)
        if self.season and emission.is_network:  # ground with other gaps is not unknown ground
            moves = (self._draws.spoiled - self._draws.clean)[:2000] @ features.step(Project).matrix
            emission = replace(
                emission, covariances=emission.covariances + GAP_SPREAD * moves.T @ moves / len(moves)
            )
        return Fit(features, emission)

    def planes_of(self, features: Features, rows: np.ndarray) -> np.ndarray:
        """Return what an emission with these `features` sees of some of the pixels' values."""
        return features.step(Project).apply(rows) if self.season else rows

    @cached_property
    def _trial(self) -> Trial:
        pixels, tested, robust = (
            self.pixels,
            np.flatnonzero(self.folds >= 0),
            density_class(self.emission).robust,
        )
        networks: list[Any] = [(None, None)] * len(self._left_out)
        if self.season or robust:
            inputs = (
                self.season.filler.features
                if self.season
                else Bands.plain([*map(str, range(pixels.values.shape[1]))])
            )
            networks = train_networks(self._draws, inputs, np.random.default_rng(self.seed))
        fits = {fold: self._fit(fold, *found) for fold, found in zip(self._left_out, networks, strict=True)}
        final = fits.pop(self._left_out[0])
        if self.season or not robust:
            return Trial(final, fits, self._scores(fits, 1.0))
        shares = NETWORK_SHARES[pixels.values.shape[1] > FEW_FEATURES]
        share, logits, densities = shares[0], self._scores(fits, 1.0), self._scores(fits, 0.0)
        if fits:
            few, weights, _ = few_of(self.groups[tested])
            few = tested[few]
            bias = np.log(np.bincount(pixels.classes[few], weights, len(self.legend)) + 1e-9)[:, None]
            blends = (share * logits[:, few] + (1 - share) * densities[:, few] for share in shares)
            losses = [log_losses(scores, pixels.classes[few], weights, bias)[1] for scores in blends]
            share = shares[choose(np.array(losses), self.groups[few])]
        fits = {fold: fit.blended(share) for fold, fit in fits.items()}
        return Trial(final.blended(share), fits, share * logits + (1 - share) * densities)

    def _scores(self, fits: dict[int, Fit], share: float) -> np.ndarray:
        """Score each pixel by the fit that has not seen it, with this share for its network."""
        scores = np.full((len(self.legend), len(self.folds)), np.nan, np.float32)
        for fold, (features, emission) in fits.items():
            held = self.folds == fold
            rows = self.planes_of(features, self.pixels.values[held])
            roughness = None if self.roughness is None else self.roughness[held]
            scores[:, held] = emission.blended(share).row_scores(rows, roughness)
        return scores

    def _validation(self) -> Validation:
        folds = []
        for number, (features, emission) in self._trial.fits.items():
            windows, storage = self.windows, self.storage
            if self.season:
                projector = Projector(self.season.filler, features.step(Project))
                windows, storage = windows.through(projector, projector.storage.nodata), projector.storage
            folds.append(Fold(self.folds == number, features, emission, windows, storage))
        places = self.windows.locate(self.pixels.rows, self.pixels.cols)
        return Validation(
            folds, self.pixels, self.groups, self.areas, self._trial.scores, self.folds >= 0, places
        )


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
    sets, windows = [_brought(one, scene, steps) for one in samples if len(one.pixels.rows)], scene.windows
    if pool.sources:
        values_at: ValuesAt = partial(of_tile, steps, scene.storage)
        if isinstance(steps, GapFill):
            values_at = partial(of_pixels, scene.storage)
        local, richest = read_labelled(scene.source, labelled, classes, values_at, seed)
        sets, windows = [local, *sets], windows if windows.is_scene else richest
    pixels, season, roughness = TrainingSet(*map(np.concatenate, zip(*sets, strict=True))), None, None
    if isinstance(steps, GapFill):
        filler = steps.on(scene.calendar, scene.bands, Storage.plain(len(scene.bands)))
        pixels = pixels.take(np.isfinite(pixels.values[:, ~scene.bands.timeless]).any(1))
        spoiler = Spoiler(filler, scene.bands, scene.sample)
        season = Season(steps.on(scene.calendar, scene.bands, scene.storage), pixels.values, spoiler)
        pixels = pixels._replace(values=filler(pixels.values.T).T)
    check_classes(pixels, pool)
    for one in samples if season else ():
        _check_comparable(one, pixels, scene)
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
        season,
        pool.ground,
        roughness,
        seed,
    )
    return trainer, held_out


def _check_comparable(samples: Samples, pixels: TrainingSet, scene: Scene) -> None:
    """Refuse samples of another year that share no class with the other training data."""
    others = pixels.classes[~np.isin(pixels.scenes, samples.pixels.scenes)]
    is_apart = len(others) and not np.isin(samples.pixels.classes, others).any()
    if is_apart and samples.bands.is_dated and into_year_of(scene.bands, samples.bands) != samples.bands:
        raise GeohmmError(
            f"{samples.source} has no class that the other training data has, so its year cannot be told "
            "from its crops; extract some of the other classes from that year too"
        )


def check_classes(pixels: TrainingSet, pool: Pool) -> None:
    if len(lost := np.setdiff1d(np.arange(len(pool.legend)), pixels.classes)):
        raise GeohmmError(
            f"all training pixels of {', '.join(pool.legend.names[k] for k in lost)} are nodata or "
            "masked; label them where the scene has data, or remove the class"
        )


def of_pixels(storage: Storage, read: ReadWindow, block: Window, rows: np.ndarray, cols: np.ndarray) -> Any:
    """Return the physical values (pixel, band) at some places. Only the block's parts with any are read."""
    values = np.empty((len(rows), len(storage.nodata)), np.float32)
    for part in block.cut(WINDOW):
        if (at := part.holds(rows, cols)).any():
            values[at] = storage.physical(read(part)[:, rows[at] - part.top, cols[at] - part.left]).T
    return values


def of_tile(steps: Any, storage: Storage, read: ReadWindow, block: Window, rows: Any, cols: Any) -> Any:
    """Return (pixel, plane), and then the roughness of complete pixels if the steps measure it."""
    window = Window(rows.min(), rows.max() + 1, cols.min(), cols.max() + 1) if len(rows) else block
    window = window.grown(steps.reach) & block
    spectra = steps.spectra(read(window), storage)
    rows, cols = rows - window.top + RING, cols - window.left + RING
    values = spectra.values[rows, :, cols]
    if spectra.roughness is None:
        return values
    return np.column_stack([values, spectra.roughness[rows, 0, cols] + 0 * values.sum(1)])


def _brought(samples: Samples, scene: Scene, steps: Features | GapFill) -> TrainingSet:
    """Return the samples with the values that `read_labelled` would give on this scene."""
    values = onto_scene(samples.pixels.values.T, samples.bands, scene, samples.source)
    cols = np.arange(values.shape[1])
    if isinstance(steps, Features):
        row, plain = values[:, None], Storage.plain(len(values))
        values = of_tile(steps, plain, lambda _: row, Window.of(row.shape[1:]), 0 * cols, cols).T
    return samples.pixels._replace(values=values.T).take(np.isfinite(values).any(0))


def extract_samples(scene: Scene, pool: Pool, token: str) -> Samples:
    """Read the physical values of the pixels that training would use. `token` identifies the scene."""
    values_at = partial(of_pixels, scene.storage)
    pixels, _ = read_labelled(scene.source, pool.labelled, len(pool.legend), values_at, scene.seed)
    check_classes(pixels, pool)
    fields = pool.ground[pixels.fields] * len(pool.legend) + pixels.classes  # those that overlap are one
    pixels = pixels._replace(fields=ranks(fields))
    return Samples(pixels, scene.bands, pool.legend, token, scene.grid)
