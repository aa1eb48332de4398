"""Several sources of training data under one legend."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

import numpy as np
import pandas as pd
from dask.base import tokenize

from geohmm.engine.scene import Scene
from geohmm.errors import GeohmmError, log
from geohmm.io.legends import read_legend
from geohmm.io.names import class_key
from geohmm.io.vector.read import is_vector
from geohmm.legend import Legend
from geohmm.training.groups import linked, ranks
from geohmm.training.labels import Training, read_training
from geohmm.training.pixels import Labelled, TrainingSet
from geohmm.training.samples import Samples, is_samples, read_samples


@dataclass(frozen=True)
class Pool:
    """All training data. Classes index `legend`, and the patches of each source follow those of the last."""

    legend: Legend
    counts: np.ndarray  # pixels of each class
    labelled: Labelled  # those on this scene, each once
    sources: list[Training]  # of those
    samples: list[Samples]  # from other scenes; their fields are numbered after the patches
    ground: np.ndarray  # by patch or field: a number that those on the same ground share


def read_pool(
    sources: Sequence[Any], scene: Scene, *, field: str | None, legend: Any, fewest: int = 2
) -> Pool:
    """Read labels and samples, with `fewest` classes or more. Of several, only layers have a `field`."""
    if not sources:
        raise GeohmmError("the list of training data is empty; give a file of labelled fields")
    given, labels = None if legend is None else read_legend(legend), []
    for source in filterfalse(is_samples, sources):
        named = field if len(sources) == 1 or is_vector(source) else None
        labels.append(read_training(source, scene.grid, named, given, scene.seed, scene.named_bands.times))
    samples = [read_samples(source, given) for source in filter(is_samples, sources)]
    parts = labels + [one.to_training(scene.grid) for one in samples]
    whole, places = _one_legend(parts)
    if len(whole) < fewest:
        raise GeohmmError(f"the training data has one class, {whole.names[0]}; label two or more")

    counts, ground = np.zeros(len(whole), int), np.zeros(0, int)
    for part, place in zip(parts, places, strict=True):
        np.add.at(counts, place, part.counts)
        rows, cols, classes, patches = part.pixels
        part.pixels = Labelled(rows, cols, place[classes], patches + len(ground))
        ground = np.append(ground, len(ground) + ranks(part.ground))
    pixels = Labelled(*map(np.concatenate, zip(*(part.pixels for part in parts), strict=True)))
    origin = np.arange(len(parts)).repeat([len(part.pixels.rows) for part in parts])
    scenes = [tokenize(scene.pixels.array.name)] * len(labels) + [one.scene for one in samples]
    kept = np.ones(len(origin), bool)
    if len(parts) > 1:
        table = pd.DataFrame(pixels._asdict()).assign(source=origin, scene=ranks(scenes)[origin])
        ground, kept = _share_ground(table, ground)
    np.subtract.at(counts, pixels.classes[~kept], 1)

    pooled = []
    for number, one in enumerate(samples, len(labels)):
        rows, cols, classes, fields = parts[number].pixels
        moved = TrainingSet(one.pixels.values, classes, fields, np.full_like(rows, number + 1), rows, cols)
        if (fresh := kept[origin == number]).any():
            pooled.append(one._replace(pixels=moved.take(fresh)))
        if not one.grid and len(set(scenes)) > 1:
            log.warning(
                "%s does not record its grid. If that is not this scene's, held-out accuracy may be too "
                "high; run `geohmm extract` again.",
                one.source,
            )
    return Pool(whole, counts, pixels.take(kept & (origin < len(labels))), labels, pooled, ground)


def _one_legend(parts: list[Training]) -> tuple[Legend, list[np.ndarray]]:
    """Return one legend, and each source's classes' places in it.

    Classes are matched by name. They keep their codes if all sources agree on those, and their colours if no
    two have the same.
    """
    if len(parts) == 1 and (only := parts[0].legend).is_sound():
        return only, [np.arange(len(only))]
    examples = {part.legend.names == tuple(map(str, part.legend.values)): part.source for part in parts[::-1]}
    if len(examples) > 1:
        raise GeohmmError(
            f"{examples[True]} has class codes and {examples[False]} has names; "
            "give a --legend that pairs them"
        )
    firsts: dict[str, tuple[str, str]] = {}
    codes = set()
    for part in parts:
        for value, name, colour in part.legend.entries:
            firsts.setdefault(class_key(name), (name, colour))
            codes.add((value, class_key(name)))
    if not len(codes) == len(firsts) == len(dict(codes)):
        codes = set(enumerate(sorted(firsts), 1))
    values, keys = zip(*sorted(codes), strict=True)
    names, colours = zip(*map(firsts.get, keys), strict=True)
    whole = Legend.of(values, names, colours if len(set(colours)) == len(colours) else ())
    return whole, [np.array([keys.index(class_key(name)) for name in part.legend.names]) for part in parts]


def _share_ground(pixels: pd.DataFrame, ground: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `ground` once the sources' fields are joined, and which of their pixels count.

    `pixels` has the columns of `Labelled`, a `source` and a `scene`. A field joins the larger one of another
    source that covers most of it; joining all that overlap would chain whole maps of two years into one
    field. A pixel counts unless an earlier source has it in the same scene, or as part of other ground.
    """
    patches, columns = pixels["patches"], ["source", "ground"]
    pixels["ground"] = ground[patches]
    fields = pixels.groupby(columns)
    # Samples are thinned, and may be coarser than the scene, so cells are as wide as their pixels lie apart.
    spread = 12 * fields["rows"].std(ddof=0) * fields["cols"].std(ddof=0) / fields.size()
    side = max(int(spread.groupby("source").median().max() ** 0.5), 1)
    by_size = pixels.iloc[np.argsort(-fields["rows"].transform("size"), kind="stable")]
    top = by_size.groupby([by_size["rows"] // side, by_size["cols"] // side])[columns].transform("first")
    covered = by_size.assign(cover=top["ground"])[by_size["source"] != top["source"]]
    links = covered.value_counts(["ground", "cover"]).index.to_frame().drop_duplicates("ground")
    ground = linked(len(ground), links.to_numpy().T)[ground]

    pixels["ground"] = ground[patches]
    is_first = pixels.groupby(["rows", "cols"])[columns].transform("first") == pixels[columns]
    is_new = pixels.groupby(["scene", "rows", "cols"])["source"].transform("first") == pixels["source"]
    return ground, np.array(is_new & is_first.any(axis=1))
