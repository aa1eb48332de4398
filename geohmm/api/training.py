"""The training pixels of a run: read on its scene, or brought onto its bands from others."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from geohmm.api.matching import matching
from geohmm.api.prepared import Prepared
from geohmm.box import Box
from geohmm.errors import GeohmmError
from geohmm.io.scene.bands import listed
from geohmm.kernels.planes import RING
from geohmm.model.bands import Bands, Storage
from geohmm.model.calendar import onto_calendar
from geohmm.model.emissions.texture import tells_classes_apart
from geohmm.model.features.features import Features
from geohmm.model.features.season import Fill
from geohmm.training.groups import groups_of, reach_of
from geohmm.training.holdout import hold_out
from geohmm.training.pixels import Labelled, read_labelled
from geohmm.training.pooling import Pool
from geohmm.training.samples import Samples
from geohmm.training.trainer import Trainer
from geohmm.training.training_set import TrainingSet


def read_trainer(
    scene: Prepared, pool: Pool, emission: str, steps: Features | Fill
) -> tuple[Trainer, Labelled | None]:
    """The trainer, and the pixels that `holdout` keeps from it."""
    seed, share, classes = scene.settings.fitting.seed, scene.settings.source.holdout, len(pool.legend)
    labelled, samples, held_out, counts = pool.labelled, pool.samples, None, pool.counts
    if share:
        if not pool.sources:
            raise GeohmmError(
                "--holdout needs fields on this scene, and samples have none; add some or drop it"
            )
        parts = [labelled, *(one.labelled for one in samples)]
        rows, cols, every, fields = map(np.concatenate, zip(*parts, strict=True))
        groups = groups_of(pool.ground[fields], every, rows, cols, reach_of(scene.windows))
        held = hold_out(groups, every, len(labelled.rows), share, seed)
        counts = np.round(counts * (1 - np.bincount(every, held, classes) / np.bincount(every)))
        held, *others = np.split(held, np.cumsum([len(part.rows) for part in parts[:-1]]))
        labelled, held_out = labelled.take(~held), labelled.take(held)
        samples = [one._replace(pixels=one.pixels.take(~at)) for one, at in zip(samples, others, strict=True)]
    filler = steps.on(scene.calendar, scene.bands, scene.storage) if isinstance(steps, Fill) else None
    sets, windows = [_brought(one, scene, steps) for one in samples if len(one.pixels.rows)], scene.windows
    if pool.sources:
        values_at = partial(of_pixels, filler) if filler else partial(of_tile, steps, scene.storage)
        own, richest = read_labelled(scene.source, labelled, classes, values_at, seed)
        sets, windows = [own, *sets], windows if windows.is_scene else richest
    pixels = TrainingSet(*map(np.concatenate, zip(*sets, strict=True)))
    check_classes(pixels, pool)
    roughness = None
    if isinstance(steps, Features):
        wild = steps.wild(pixels.values)
        often = np.bincount(pixels.classes, wild) > 0.1 * np.bincount(pixels.classes)
        pixels = pixels.take(~wild | often[pixels.classes])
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
    block = Box.of(stored.shape[1:])
    box = Box(rows.min(), rows.max() + 1, cols.min(), cols.max() + 1) if len(rows) else Box.of((1, 1))
    box = box.grown(steps.reach) & block
    spectra = steps.spectra(stored[:, *box.slices], storage)
    rows, cols = rows - box.top + RING, cols - box.left + RING
    values = spectra.values[rows, :, cols]
    if spectra.roughness is None:
        return values
    return np.column_stack([values, spectra.roughness[rows, 0, cols] + 0 * values.sum(1)])


def _brought(samples: Samples, scene: Prepared, steps: Features | Fill) -> TrainingSet:
    """Samples as the scene's own features: on its calendar, and with its gain and offset."""
    season = isinstance(steps, Fill)
    calendar = scene.calendar if season else scene.bands
    chosen, observed = _paired(calendar, samples)
    values = np.ascontiguousarray(samples.pixels.values[:, chosen].T)
    fields = len(np.unique(samples.pixels.fields))
    gain, shift, _ = matching(
        scene.radiometry, calendar, observed, values, fields, samples.source, whole=False
    )
    storage = Storage(gain, shift, np.full(len(gain), np.nan))
    if isinstance(steps, Fill):
        rows = steps.on(calendar, observed, storage)(values).T
    elif steps.reach:
        raise GeohmmError(
            "samples hold single pixels, which cannot be filtered; drop --denoise or --domain-conversion"
        )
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
