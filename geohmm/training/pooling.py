"""Several sources of training data under one legend."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from dask.base import tokenize

from geohmm.engine.scene import Scene
from geohmm.errors import GeohmmError
from geohmm.io.legends import read_legend, values_in
from geohmm.io.names import class_key
from geohmm.io.vector.read import is_vector, name_of
from geohmm.legend import Legend, MapLegend
from geohmm.training.groups import counted, shared_ground
from geohmm.training.labels import Training, read_training
from geohmm.training.pixels import Labelled, TrainingSet
from geohmm.training.samples import Samples, is_samples, read_samples

log = logging.getLogger("geohmm")


@dataclass(frozen=True)
class Pool:
    """Classes are indices into `legend` throughout."""

    legend: Legend
    counts: np.ndarray  # pixels of each class
    labelled: Labelled  # those on this scene; the patches of each source follow those of the last
    patch_classes: np.ndarray
    sources: list[Training]  # of those
    samples: list[Samples]  # from other scenes; their fields are numbered after the patches
    ground: np.ndarray  # by patch or field: a number that those on the same ground share


def read_pool(
    sources: Sequence[Any],
    scene: Scene,
    *,
    field: str | None,
    legend: Any,
    fewest: int = 2,
) -> Pool:
    """With several sources, `field` is for those that have fields."""
    if not sources:
        raise GeohmmError("the list of training data is empty; give a file of labelled fields")
    grid, seed, dates = scene.grid, scene.seed, np.array(scene.named_bands.times, "M8[s]")
    own, samples, names = [], [], []
    for source in sorted(sources, key=is_samples):
        if is_samples(source):
            samples.append(read_samples(source))
        else:
            named = field if len(sources) == 1 or is_vector(source) else None
            own.append(read_training(source, grid, field=named, legend=legend, seed=seed, dates=dates))
        names.append(samples[-1].source if samples else name_of(source))
    legends = [*(one.legend for one in own), *(_renamed(one, legend) for one in samples)]
    whole, places = _joined(legends, names)
    if len(whole) < fewest:
        raise GeohmmError(f"the training data has one class, {whole.names[0]}; label two or more")
    tokens = [tokenize(scene.pixels.array.name)] * len(own) + [one.scene for one in samples]
    counts, ground, tables = np.zeros(len(whole), int), np.zeros(0, int), []
    for number, place in enumerate(places):
        if number < len(own):
            one = own[number]
            rows, cols, classes, fields, alike = one.rows, one.cols, one.classes, one.patches, one.ground
            np.add.at(counts, place, one.counts - np.bincount(classes))  # those past the cap
        else:
            sample = samples[number - len(own)]
            (rows, cols), classes = sample.places_on(grid), sample.pixels.classes
            alike, fields = np.unique(sample.pixels.fields, return_inverse=True)
        tables.append(Labelled(rows, cols, place[classes], fields + len(ground)))
        ground = np.append(ground, len(ground) + np.unique(alike, return_inverse=True)[1])
    labelled = Labelled(*map(np.concatenate, zip(*tables, strict=True)))
    origin = np.arange(len(tables)).repeat([len(table.rows) for table in tables])
    patch_classes, kept = np.zeros(len(ground), int), np.ones(len(origin), bool)
    patch_classes[labelled.patches] = labelled.classes
    if len(tables) > 1:
        scenes = np.unique(tokens, return_inverse=True)[1][origin]
        pixels = pd.DataFrame(labelled._asdict() | {"source": origin, "scene": scenes})
        ground = shared_ground(pixels, ground)
        kept = counted(pixels, ground)
    counts += np.bincount(labelled.classes[kept], minlength=len(whole))
    fresh = []
    for number, sample in enumerate(samples, len(own)):
        (rows, cols, classes, fields), at = tables[number], origin == number
        moved = TrainingSet(sample.pixels.values, classes, fields, origin[at] + 1, rows, cols)
        if kept[at].any():
            fresh.append(sample._replace(pixels=moved.take(kept[at])))
        if not sample.grid and len(set(tokens)) > 1:
            log.warning(
                "%s does not record its grid. If that is not this scene's, held-out accuracy may be too "
                "high; run `geohmm extract` again.",
                sample.source,
            )
    patches = sum(len(one.ground) for one in own)
    labelled = labelled.take(kept & (origin < len(own)))
    return Pool(whole, counts, labelled, patch_classes[:patches], own, fresh, ground)


def _renamed(samples: Samples, legend: Any) -> Legend:
    """Their classes, in their own order, as a legend table codes and names them."""
    if legend is None:
        return samples.legend
    given = read_legend(legend)
    each = [MapLegend.of(given).only([value]) for value in values_in(given, samples.legend, samples.source)]
    return Legend(*(tuple(getattr(one, part)[0] for one in each) for part in ("values", "names", "colours")))


def _joined(legends: list[Legend], sources: list[str]) -> tuple[Legend, list[np.ndarray]]:
    """One legend, and each class's place in it. Classes are matched by name; codes stay if all agree."""
    if len(legends) == 1 and legends[0].is_sound():
        return legends[0], [np.arange(len(legends[0]))]
    nameless = [one.names == tuple(map(str, one.values)) for one in legends]
    if any(nameless) and not all(nameless):
        raise GeohmmError(
            f"{sources[nameless.index(True)]} has class codes and {sources[nameless.index(False)]} has "
            "names; give a --legend that pairs them"
        )
    classes: dict[str, tuple[int, str, str]] = {}
    codes = set()
    for one in legends:
        for value, name, colour in zip(one.values, one.names, one.colours, strict=True):
            classes.setdefault(class_key(name), (value, name, colour))
            codes.add((class_key(name), value))
    agree = len(codes) == len(classes) == len({value for _, value in codes})
    keys = sorted(classes, key=lambda key: classes[key][0]) if agree else sorted(classes)
    values, names, colours = zip(*(classes[key] for key in keys), strict=True)
    whole = Legend.of(values if agree else range(1, len(keys) + 1), names)
    if len(set(colours)) == len(colours):
        whole = Legend(whole.values, whole.names, colours)
    return whole, [np.array([keys.index(class_key(name)) for name in one.names]) for one in legends]
