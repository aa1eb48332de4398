"""The model that a run starts from: trained, clustered or another classifier's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
from msgspec.structs import replace

from geohmm.engine.run import index_classes
from geohmm.engine.scene import Scene
from geohmm.errors import GeohmmError, log
from geohmm.io.legends import legend_of_bands
from geohmm.io.scene.bands import listed
from geohmm.legend import Legend
from geohmm.methods.decoder import decoder_class
from geohmm.model.bands import Bands, is_season
from geohmm.model.clusters import first_clusters, fit_conversion
from geohmm.model.emissions.emission import Probabilities, add_up_evenly, density_class, one_hot
from geohmm.model.features.features import Features
from geohmm.model.features.filters import Denoise
from geohmm.model.features.season import Filler, GapFill, Project, Projector, fit_projection
from geohmm.model.features.standardise import Standardise
from geohmm.model.model import Model, parse_priors
from geohmm.options import MAX_CLASSES, STARTS, AnyDecoding, Classes, Method
from geohmm.training.classifier import fit_and_predict
from geohmm.training.labels import read_labels
from geohmm.training.pixels import Labelled
from geohmm.training.pooling import Pool, read_pool
from geohmm.training.trainer import Trainer, read_trainer
from geohmm.transfer.novelty import report_dates

AXES_SAMPLE = 10_000


class InitialState(NamedTuple):
    """What a run starts from."""

    model: Model
    scene: Scene  # what the passes read: for a season its planes, for a classifier its probabilities
    trainer: Trainer | None = None
    held_out: Labelled | None = None
    labels: da.Array | None = None  # class indices of a map to start from
    table: pd.DataFrame | None = None  # of held-out accuracy, if it is known already


def train(
    scene: Scene, pool: Pool, source: Classes, method: Method, decoding: AnyDecoding, init: Any
) -> InitialState:
    """Fit a model, or the user's estimator, to the training data."""
    bands, filters = scene.calendar, method.denoise or method.domain_conversion
    is_estimator = not isinstance(method.emission, str | None)
    name = "normal" if is_estimator else method.emission or "mixture"
    if pool.samples and filters:
        raise GeohmmError(
            "samples hold single pixels, which cannot be filtered; drop --denoise or --domain-conversion"
        )
    steps: GapFill | Features
    of_seasons = bands.is_dated and any(is_season(samples.bands) for samples in pool.samples)
    if of_seasons or (is_season(bands) and not filters):
        fill, _, rows = _fit_fill(scene)
        steps = fill.fading_to(np.ma.masked_invalid(rows).mean(0).filled(0))
    else:
        # A filter needs whole planes before training can see it, so their axes cannot depend on the labels.
        scene, steps = _fit_features(scene, name, method, decoding, None, pool)
    trainer, held_out = read_trainer(scene, pool, name, steps, source.holdout)
    labels = _first_labels(init, scene, trainer.legend)
    if is_estimator:
        planes, table = fit_and_predict(scene, method.emission, trainer)
        model = smooth_probabilities(planes, decoding, source.priors, trainer.legend, trainer.counts)
        return InitialState(model, planes, None, held_out, labels, table)
    _check_enough(trainer, bands)
    features = trainer.features
    if trainer.season:
        scene = scene.project(Projector(trainer.season.filler, features.step(Project)))
    priors = parse_priors(source.priors, trainer.legend, trainer.counts)
    model = Model(
        legend=trainer.legend,
        bands=bands,
        features=features,
        emission=trainer.fit(),
        priors=priors,
        decoding=decoding,
    )
    return InitialState(model, scene, trainer, held_out, labels)


def cluster(scene: Scene, source: Classes, method: Method, decoding: AnyDecoding, init: Any) -> InitialState:
    """Find the first clusters on the scene's windows, or take them from a map."""
    bands, name, labels = scene.calendar, method.emission or "mixture", None
    wanted = source.classes if isinstance(source.classes, int) else None
    scene, features = _fit_features(scene, name, method, decoding, wanted, None)
    if _is_map(init):
        start, _ = read_trainer(
            scene, read_pool([init], scene, field=None, legend=None), name, features, None
        )
        if wanted not in (None, len(start.legend)):
            raise GeohmmError(
                f"the --init map has {len(start.legend)} classes; pass that number as --classes"
            )
        rows, weights = start.pixels.values, one_hot(start.pixels.classes)
        labels = _first_labels(init, scene, start.legend)
    else:
        how = init or decoder_class(decoding.method).start
        rows, weights = first_clusters(scene.spectra(features), features, how, wanted, scene.seed)
    legend = Legend.of(range(1, weights.shape[1] + 1))
    emission = density_class(name).fit(name, rows, weights, features.step(Standardise))
    priors = parse_priors(source.priors, legend, None)
    model = Model(
        legend=legend, bands=bands, features=features, emission=emission, priors=priors, decoding=decoding
    )
    if labels is None:
        model = model.replace(emission=emission.reordered(model.dark_to_bright()))
    return InitialState(model, scene, labels=labels)


def smooth_probabilities(
    scene: Scene,
    decoding: AnyDecoding,
    priors: Any,
    legend: Legend | None = None,
    counts: np.ndarray | None = None,
    stored: Sequence[str] = (),
) -> Model:
    """Make the model for a scene that has a band of probabilities for each class.

    Without a `legend`, the classes are the bands, with the codes that the `stored` legends give them.
    """
    names = scene.named_bands.names
    if not 2 <= len(names) <= MAX_CLASSES or np.nanmin(scene.sample) < -1e-3:
        raise GeohmmError(
            f"--from-probabilities needs a band for each of 2 to {MAX_CLASSES} classes and no negative "
            "values; check the bands, and declare a negative fill value with --nodata"
        )
    if not add_up_evenly(scene.sample):
        log.warning("The bands do not add up to the same in every pixel; check that they are probabilities.")
    if priors is None and decoding.method != "ml":
        # Each pixel's probabilities hold the classifier's priors, which context would count many times over.
        shares = np.nansum(scene.sample, 1).clip(0)
        priors = (shares / max(shares.sum(), 1e-30)).clip(1e-3) ** (-1 / 3)
    unit = np.full(len(names), np.nansum(scene.sample, 0).max() or 1)
    legend = legend or legend_of_bands(names, stored)
    return Model(
        legend=legend,
        bands=Bands.plain(names),
        features=Features.of(replace(Standardise.identity(len(names)), spread=unit)),
        emission=Probabilities(),
        priors=parse_priors(priors, legend, counts),
        decoding=decoding,
        strength=1.5,
    )


def _is_map(init: Any) -> bool:
    return init is not None and not (isinstance(init, str) and init in STARTS)


def _first_labels(init: Any, scene: Scene, legend: Legend) -> da.Array | None:
    if not _is_map(init):
        return None
    return read_labels(init, scene.grid)[0].map_blocks(index_classes, np.array(legend.values), dtype=np.uint8)


def _fit_fill(scene: Scene) -> tuple[GapFill, Filler, np.ndarray]:
    """Return the step, its filler for this scene, and a sample of the features (pixel, feature)."""
    fill = GapFill.fit(scene.calendar, scene.sample[np.isin(scene.bands.names, scene.calendar.names)])
    report_dates(filler := fill.on(scene.calendar, scene.bands, scene.storage), scene)
    return fill, filler, filler(scene.windows.sample(AXES_SAMPLE)).T


def _fit_features(
    scene: Scene, emission: str, method: Method, decoding: AnyDecoding, classes: int | None, pool: Pool | None
) -> tuple[Scene, Features]:
    """Fit the steps that need no labels.

    Return them with the scene that they read: for a season, its planes.
    """
    robust, denoises = density_class(emission).robust, False
    if is_season(scene.bands):
        fill, filler, rows = _fit_fill(scene)
        project = fit_projection(rows[np.isfinite(rows).any(1)])
        scene, features = scene.project(Projector(filler, project)), Features.of_season(fill, project)
    else:
        timeless = tuple(np.flatnonzero(scene.bands.timeless).tolist())
        features = Features.of(Standardise.fit(scene.sample, logs=robust, timeless=timeless))
        denoises = bool(robust and getattr(decoding, "smoothing", 0) and not (pool and pool.samples))
    if method.domain_conversion:
        spectra = scene.spectra(features)
        features = features.then(
            fit_conversion(spectra, features, method.neighbours or 4, classes, scene.seed)
        )
    elif method.denoise or (denoises and method.denoise is None):
        features = features.then(Denoise.fit(scene.spectra(features), measuring=denoises and bool(pool)))
    return scene, features


def _check_enough(trainer: Trainer, bands: Bands) -> None:
    names, pixels = np.array(trainer.legend.names), trainer.pixels
    if len(scarce := names[np.bincount(pixels.classes) < density_class(trainer.emission).fewest_pixels]):
        raise GeohmmError(
            f"--emission {trainer.emission} needs more than the one training pixel of {', '.join(scarce)}; "
            "label more, or use the default emission"
        )
    if trainer.season:
        return
    seen = pd.DataFrame(np.isfinite(pixels.values)).groupby(pixels.classes).any().to_numpy()
    unseen: dict[str, list[str]] = {}
    for band in np.flatnonzero(~seen.all(0)):
        unseen.setdefault(", ".join(names[~seen[:, band]]), []).append(bands.names[band])
    for lacking, missing in unseen.items():
        log.warning(
            "No training pixel of %s has band %s, so the other bands stand in; label some where it has data.",
            lacking,
            listed(missing),
        )
