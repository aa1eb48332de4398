"""The model that a run starts from: trained, clustered or another classifier's."""

import logging
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from geohmm.api.classifier import fitted_and_predicted
from geohmm.api.prepared import Prepared
from geohmm.api.settings import given_map, priors_for
from geohmm.api.training import read_trainer
from geohmm.api.unknown import tell_uncovered
from geohmm.choices import FAMILIES, SELECTORS, AnyDecoding, BpOptions
from geohmm.errors import GeohmmError
from geohmm.io.maps.probabilities import legend_of_bands
from geohmm.io.scene.bands import listed
from geohmm.legend import Legend
from geohmm.limits import MAX_CLASSES
from geohmm.methods.decoder import decoder_class
from geohmm.model.bands import Bands
from geohmm.model.calendar import is_season
from geohmm.model.conversion import fit_conversion
from geohmm.model.emissions.emission import fit_emission
from geohmm.model.emissions.probabilities import Probabilities, add_up_evenly
from geohmm.model.emissions.univariate import FEWEST_PIXELS
from geohmm.model.features.axes import fit_projection
from geohmm.model.features.features import Features
from geohmm.model.features.filters import Denoise
from geohmm.model.features.season import Fill, Project, Projector
from geohmm.model.features.standardise import Standardise
from geohmm.model.model import Model
from geohmm.model.start import first_clusters
from geohmm.training.pixels import Labelled
from geohmm.training.pooling import Pool, read_pool
from geohmm.training.trainer import Trainer

log = logging.getLogger("geohmm")

COVERAGE = 0.62
AXES_SAMPLE = 10_000


class FirstLabels(NamedTuple):
    """A map to start from, and its value for each class."""

    source: Any
    values: tuple[int, ...]


class Beginning(NamedTuple):
    model: Model
    scene: Prepared  # what the passes read: for a season its planes, for a classifier its probabilities
    trainer: Trainer | None = None
    held_out: Labelled | None = None
    labels: FirstLabels | None = None
    table: pd.DataFrame | None = None  # of held-out accuracy, if it is known already


def trained(scene: Prepared, decoding: AnyDecoding, pool: Pool) -> Beginning:
    source, init, estimator = scene.settings.source, scene.settings.fitting.init, scene.settings.estimator
    emission = "" if estimator is not None else scene.settings.method.emission or "mixture"
    method, bands = scene.settings.method, scene.bands
    steps: Fill | Features
    if pool.samples and (method.denoise or method.domain_conversion):
        raise GeohmmError(
            "samples hold single pixels, which cannot be filtered; drop --denoise or --domain-conversion"
        )
    if not is_season(bands):
        steps = _features(scene, emission, decoding, filtering=not pool.samples, trained=True)
    elif method.denoise or method.domain_conversion:
        # A filter needs whole planes before training can see it, so their axes cannot depend on the labels.
        bands, (scene, steps) = scene.calendar, _on_principal_axes(scene)
    else:
        bands, steps = scene.calendar, _fill(scene)
    trainer, held_out = read_trainer(scene, pool, emission, steps)
    labels = FirstLabels(init, trainer.legend.values) if given_map(init) else None
    if estimator is not None:
        planes, table = fitted_and_predicted(scene, estimator, trainer)
        beginning = from_probabilities(planes, decoding, trainer)
        return beginning._replace(held_out=held_out, labels=labels, table=table)
    _check_enough(trainer, scene.bands)
    model = Model(
        legend=trainer.legend,
        bands=bands,
        features=trainer.features,
        emission=trainer.fit(),
        priors=priors_for(source.priors, trainer.legend, trainer.counts),
        decoding=decoding,
    )
    if trainer.filler:
        fill = replace(model.features.step(Fill), coverage=_needed_coverage(trainer))
        filler = fill.on(scene.calendar, scene.bands, scene.storage)
        tell_uncovered(filler, scene)
        scene = scene.projected(Projector(filler, model.features.step(Project)))
        model = model.but(features=model.features.but(fill))
    return Beginning(model, scene, trainer, held_out, labels)


def clustered(scene: Prepared, decoding: AnyDecoding) -> Beginning:
    settings, bands = scene.settings, scene.bands
    emission, init = settings.method.emission or "mixture", settings.fitting.init
    wanted = settings.source.classes if isinstance(settings.source.classes, int) else None
    if is_season(bands):
        bands, (scene, features) = scene.calendar, _on_principal_axes(scene)
    else:
        features = _features(scene, emission, decoding)
    labels = None
    if given_map(init):
        pool = read_pool([init], scene.scene, field=None, legend=None, seed=settings.fitting.seed)
        start, _ = read_trainer(scene, pool, emission, features)
        if wanted not in (None, len(start.legend)):
            raise GeohmmError(
                f"the --init map has {len(start.legend)} classes; pass that number as --classes"
            )
        rows, weights = start.pixels.values, np.eye(len(start.legend))[start.pixels.classes]
        labels = FirstLabels(init, start.legend.values)
    else:
        how = init or decoder_class(decoding.method).start
        rows, weights = first_clusters(scene.spectra(features), features, how, wanted, settings.fitting.seed)
    legend = Legend.of(range(1, weights.shape[1] + 1))
    model = Model(
        legend=legend,
        bands=bands,
        features=features,
        emission=fit_emission(emission, rows, weights, features.step(Standardise)),
        priors=priors_for(settings.source.priors, legend, None),
        decoding=decoding,
    )
    if not labels:
        model = model.but(emission=model.density.reordered(dark_to_bright(model)))
    return Beginning(model, scene, labels=labels)


def _on_principal_axes(scene: Prepared) -> tuple[Prepared, Features]:
    """A season's planes and steps, found without labels."""
    fill = _fill(scene)
    filler = fill.on(scene.calendar, scene.bands, scene.storage)
    rows = filler(scene.windows.sample(AXES_SAMPLE)).T
    project = fit_projection(rows[np.isfinite(rows).any(1)])
    scene = scene.projected(Projector(filler, project))
    return scene, _filtered(Features.of_season(fill, project), scene, by_default=False)


def dark_to_bright(model: Model) -> np.ndarray:
    return np.argsort(model.means.sum(1), kind="stable")


def from_probabilities(scene: Prepared, decoding: AnyDecoding, trainer: Trainer | None = None) -> Beginning:
    """The scene has a band for each class, those of a `trainer` if there is one."""
    names = [str(name) for name in scene.scene["band"].values]
    if not 2 <= len(names) <= MAX_CLASSES or np.nanmin(scene.sample) < -1e-3:
        raise GeohmmError(
            f"--from-probabilities needs a band for each of 2 to {MAX_CLASSES} classes and no negative "
            "values; check the input"
        )
    if not add_up_evenly(scene.sample):
        log.warning("The bands do not add up to the same in every pixel; check that they are probabilities.")
    legend = trainer.legend if trainer else legend_of_bands(names, [scene.scene])
    priors: Any = scene.settings.source.priors
    if priors is None:
        # Each pixel's probabilities hold the classifier's priors, which context would count many times over.
        shares = np.nansum(scene.sample, 1).clip(0)
        shares = (shares / max(shares.sum(), 1e-30)).clip(1e-3)
        priors = "equal" if decoding.method == "ml" else shares ** (-1 / 3)
    unit = np.full(len(names), np.nansum(scene.sample, 0).max() or 1)
    model = Model(
        legend=legend,
        bands=Bands.plain(names),
        features=Features.of(replace(Standardise.identity(len(names)), spread=unit)),
        emission=Probabilities(),
        priors=priors_for(priors, legend, trainer.counts if trainer else None),
        decoding=decoding,
        strength=1.5,
    )
    return Beginning(model, scene)


def _needed_coverage(trainer: Trainer) -> float:
    """A pixel that misses months cannot be told from one of another crop, unless training has such pixels."""
    assert trainer.filler
    own = trainer.pixels.take(trainer.pixels.scenes == 0)
    rows, cols = trainer.windows.locate(own.rows, own.cols)
    found = trainer.filler.coverage(trainer.windows.values[:, rows[rows >= 0], cols[rows >= 0]])
    low = np.nanquantile(np.append(found, 1), 0.02)
    return float(np.clip(low - 0.1, 0, COVERAGE))


def _fill(scene: Prepared) -> Fill:
    return Fill.fit(scene.calendar, scene.sample[np.isin(scene.bands.names, scene.calendar.names)])


def _features(
    scene: Prepared, emission: str, decoding: AnyDecoding, *, filtering: bool = True, trained: bool = False
) -> Features:
    """The steps of a scene that is no season."""
    timeless = tuple(np.flatnonzero(scene.bands.timeless).tolist())
    features = Features.of(Standardise.fit(scene.sample, logs=emission == "mixture", timeless=timeless))
    smooths = isinstance(decoding, BpOptions) and decoding.smoothing > 0
    usual = filtering and smooths and emission == "mixture"
    return _filtered(features, scene, by_default=usual, measuring=usual and trained)


def _filtered(features: Features, scene: Prepared, *, by_default: bool, measuring: bool = False) -> Features:
    """With the filter that the options choose; `by_default` says whether to denoise if they are silent."""
    method = scene.settings.method
    if method.domain_conversion:
        spectra, classes = scene.spectra(features), scene.settings.source.classes
        wanted, seed = classes if isinstance(classes, int) else None, scene.settings.fitting.seed
        return features.then(fit_conversion(spectra, features, method.neighbours or 4, wanted, seed))
    if by_default if method.denoise is None else method.denoise:
        return features.then(Denoise.fit(scene.spectra(features), measuring=measuring))
    return features


def _check_enough(trainer: Trainer, bands: Bands) -> None:
    names, pixels = np.array(trainer.legend.names), trainer.pixels
    scarce = names[np.bincount(pixels.classes) < FEWEST_PIXELS]
    if len(scarce) and trainer.emission in FAMILIES + SELECTORS:
        raise GeohmmError(
            f"--emission {trainer.emission} needs more than the one training pixel of {', '.join(scarce)}; "
            "label more, or use the default emission"
        )
    if trainer.filler:
        return
    seen = np.array([np.isfinite(pixels.values[pixels.classes == k]).any(0) for k in range(len(names))])
    unseen: dict[str, list[str]] = {}
    for band in np.flatnonzero(~seen.all(0)):
        unseen.setdefault(", ".join(names[~seen[:, band]]), []).append(bands.names[band])
    for lacking, own in unseen.items():
        log.warning("No training pixel of %s has band %s, so the other bands stand in.", lacking, listed(own))
