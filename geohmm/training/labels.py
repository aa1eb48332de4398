"""Training pixels from a label raster or from labelled features."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import tokenize

from geohmm.errors import GeohmmError
from geohmm.io.legends import MAX_CODE, LegendSource, read_legend, values_by_name, values_in
from geohmm.io.maps.open import LabelMap
from geohmm.io.maps.styles import read_style
from geohmm.io.names import name_key, tidy
from geohmm.io.raster.align import clip, footprint
from geohmm.io.raster.array import lazy_array
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.region import Overlay, file_and_band
from geohmm.io.vector.fields import check_class_count, clean_labels, label_field, names_by_code, of_season
from geohmm.io.vector.read import is_vector, name_of, numbered_features
from geohmm.kernels.patches import number_patches, run_contacts
from geohmm.kernels.runs import CELL, RUN, ranges, runs_of
from geohmm.legend import Legend, MapLegend
from geohmm.training.groups import linked
from geohmm.window import Window

log = logging.getLogger("geohmm")

PIXELS_PER_CLASS = 200_000
_BATCH_COLUMNS = 64 * CELL
_BACKGROUNDS = (0, 255)


@dataclass(frozen=True)
class Training:
    """Labelled pixels in reading order. Every class of the legend has at least one."""

    rows: np.ndarray
    cols: np.ndarray
    classes: np.ndarray  # index into the legend
    patches: np.ndarray  # from 0: the pixel's polygon, point or connected area
    counts: np.ndarray  # pixels of each class before capping
    legend: Legend
    ground: np.ndarray  # (patch,): a number that overlapping patches share
    # These two are None for a label raster.
    features: Any = None  # GeoDataFrame of the labelled features, indexed by position in the source
    patch_features: np.ndarray | None = None  # (patch,): the index in `features` of each patch's feature


def read_training(
    train: Any,
    grid: Grid,
    *,
    field: str | None = None,
    legend: LegendSource | None = None,
    seed: int = 0,
    dates: Any = (),
) -> Training:
    """The pixels of `grid` that `train` labels, up to about 200,000 a class.

    Parameters
    ----------
    train
        A label raster on any grid, a vector file, a table of points, a GeoDataFrame, a DataArray or
        a NumPy array. In a raster with no nodata value, 0 is unlabelled.
    field
        The attribute that holds the class, if there are several candidates.
    legend
        Names and colours for integer labels, or codes and colours for text labels.
    seed
        Chooses the blocks that a class keeps when it has too many pixels.
    dates
        Those of the scene. Features that are dated to another season are left out.
    """
    source = name_of(train)
    given = None if legend is None else read_legend(legend)
    if is_vector(train):
        return _from_features(train, grid, field, given, seed, source, dates)
    if field is not None:
        raise GeohmmError(f"{source} is a raster and has no fields; leave out --field")
    return _from_raster(train, grid, given, seed, source)


def _from_features(
    train: Any, grid: Grid, field: str | None, given: Legend | None, seed: int, source: str, dates: Any
) -> Training:
    from geohmm.io.vector.rasterize import feature_crs, feature_runs, in_pixels, part_owners

    features = numbered_features(train, feature_crs(grid))
    attributes = features.drop(columns="geometry")
    field = label_field(attributes, field, source)
    current = of_season(attributes.drop(columns=field), pd.Series(dates), source)
    codes, known = _coded(attributes[current], field, given, source)
    features = features.loc[codes.index]
    shapes = in_pixels(features, grid, source)
    overlaps = [np.zeros((2, 0), int)]
    batches = feature_runs(shapes, codes.to_numpy(np.int64), grid, source, overlaps)
    runs, values, counts = capped(batches, PIXELS_PER_CLASS, seed, source)
    training = _pixels(runs, values, runs["value"], counts, known, source)
    if lost := ", ".join(MapLegend.of(known).only(set(codes) - set(counts)).names):
        log.warning("%s: no pixel of the scene is labelled %s, so the map will not have it.", source, lost)
    owners, parts = part_owners(shapes), np.unique(runs["value"]) - 1
    ground = linked(len(owners), np.hstack(overlaps) - 1)[parts]
    return replace(
        training, ground=ground, features=features, patch_features=features.index.to_numpy()[owners[parts]]
    )


def _from_raster(train: Any, grid: Grid, given: Legend | None, seed: int, source: str) -> Training:
    layer = Overlay.open(train, grid)
    if isinstance(train, str | os.PathLike) and (parts := file_and_band(train))[1]:
        key = MapLegend.from_attrs(read_style(*parts))
    else:
        key = LabelMap.of(train).key if isinstance(train, str | os.PathLike | xr.DataArray) else MapLegend()
    listed = set(given.values if given else ())
    named = listed | {value for value in key.names if key.name_of(value) != str(value)}
    unlabelled = {code for code in {key.rejected} | ({key.background} - listed) if code is not None}
    runs, values, counts = capped(
        _raster_runs(layer, unlabelled, named, source), PIXELS_PER_CLASS, seed, source
    )
    own = key.only(counts)
    recoded = _recoded(own, given or own, source)
    values = np.array(recoded, int)[np.searchsorted(own.values, values)]
    counts = Counter({new: counts[old] for old, new in zip(own.values, recoded, strict=True)})
    return _pixels(runs, values, connected(runs), counts, given or own, source)


def _pixels(
    runs: np.ndarray,
    values: np.ndarray,
    patches: np.ndarray,
    counts: Counter[int],
    known: Legend,
    source: str,
) -> Training:
    """From the class value and the patch of each run."""
    codes, lengths = sorted(counts), runs["length"]
    if not codes:
        raise GeohmmError(f"{source} labels no pixel of the scene; check its values, nodata and place")
    if codes[-1] > MAX_CODE:
        raise GeohmmError(
            f"{source} has the label {codes[-1]}; use codes from 0 to {MAX_CODE}, or declare it as nodata"
        )
    if unnamed := ", ".join(str(code) for code in codes if code not in known.values):
        raise GeohmmError(f"{source} has values that the legend lacks: {unnamed}; add them to the legend")
    numbers, patches = np.unique(patches, return_inverse=True)
    return Training(
        rows=np.repeat(runs["row"], lengths),
        cols=ranges(runs["col"], lengths),
        classes=np.repeat(np.searchsorted(codes, values), lengths),
        patches=np.repeat(patches, lengths),
        counts=np.array([counts[code] for code in codes]),
        legend=MapLegend.of(known).only(codes),
        ground=numbers,
    )


def read_labels(source: Any, grid: Grid) -> tuple[Any, float]:
    """A label raster's values on `grid` as a lazy (y, x) Dask array, and the value of unlabelled pixels."""
    layer = Overlay.open(source, grid)
    nodata = layer.nodata or 0
    fits = layer.dtype.kind == "f" or np.iinfo(layer.dtype).min <= nodata <= np.iinfo(layer.dtype).max
    reader = _LabelReader(layer, np.dtype(layer.dtype if fits else float), nodata)
    return lazy_array(reader, f"labels-{tokenize(layer)}")[0], nodata


@dataclass(frozen=True)
class _LabelReader:
    layer: Overlay
    dtype: np.dtype
    nodata: float
    block, slow = Window.of((CELL, CELL)), False

    @property
    def shape(self) -> tuple[int, int, int]:
        return (1, *self.layer.alignment.target.shape)

    def split(self, most: int) -> list["_LabelReader"]:
        return [self]

    def read(self, window: Window) -> np.ndarray:
        values, present = self.layer.read(*window.slices)
        return np.where(present, values, self.dtype.type(self.nodata))[None]


def _raster_runs(
    layer: Overlay, unlabelled: set[int], named: set[int], source: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of runs and their values. Refuses a raster whose background could be taken for a class."""
    grid = layer.alignment.target
    down, across = clip(footprint(layer.alignment.source, grid), grid.shape) or (slice(0, 0), slice(0, 0))
    seen: Counter[int] = Counter()  # pixels of each usual background, with -1 for negatives and NaN
    for top in range(down.start // CELL * CELL, down.stop, CELL):
        for left in range(across.start // CELL * CELL, across.stop, _BATCH_COLUMNS):
            window = (
                slice(top, min(top + CELL, down.stop)),
                slice(left, min(left + _BATCH_COLUMNS, across.stop)),
            )
            values, labelled = layer.read(*window)
            for code in unlabelled:
                labelled &= values != code
            if values.dtype.kind != "u":
                seen[-1] += int(np.count_nonzero(~(values >= 0)))
                labelled &= values >= 0
            for code in _BACKGROUNDS:
                seen[code] += int(np.count_nonzero(labelled & (values == code)))
            if layer.nodata is None:
                labelled &= values > 0
            if values.dtype.kind == "f":
                values = _whole_values(values, labelled, source)
            runs = runs_of(values, labelled, top, left)
            yield runs, runs["value"]
    if layer.nodata is None and 0 < seen.pop(0, 0) < seen[-1]:
        raise GeohmmError(
            f"{source} has 0 beside a background of negative values or NaN; "
            "declare that background as its nodata if 0 is a class, and otherwise declare 0"
        )
    for code in set(_BACKGROUNDS) - named:
        if seen[code] > (down.stop - down.start) * (across.stop - across.start) / 2:
            raise GeohmmError(
                f"{source} is mostly {code}; declare that as its nodata if it means unlabelled, "
                "or name the classes with --legend"
            )


def _whole_values(values: np.ndarray, labelled: np.ndarray, source: str) -> np.ndarray:
    values = np.where(labelled, values, -1)
    if len(odd := values[(values % 1 != 0) | (np.abs(values) > 2**31)]):
        raise GeohmmError(f"{source} holds the value {odd[0]:g}; labels must be whole numbers, or nodata")
    return values.astype(np.int64)


def _coded(attributes: Any, field: str, given: Legend | None, source: str) -> tuple[Any, Legend]:
    """The pixel value of each feature that has a label, and a legend that names those values."""
    labels, paired = clean_labels(attributes[field], source), names_by_code(attributes, field)
    if labels.dtype.kind == "i":
        found = sorted(labels.unique())
        own = Legend.of(found, [tidy(paired.get(code, code)) for code in found])
        values = _recoded(own, given or own, source)
    else:
        found = sorted(labels.unique(), key=name_key)
        names = paired or dict(enumerate(found, 1))
        own = Legend.of(list(names), [tidy(name) for name in names.values()])
        values = values_by_name(given or own, found, source)
    return labels.map(dict(zip(found, values, strict=True))), given or own


def _recoded(own: Legend, legend: Legend, source: str) -> list[int]:
    values = values_in(legend, own, source)
    if len(set(values)) < len(values):
        raise GeohmmError(f"{source} gives one name to several values; merge them with `geohmm recode`")
    return values


def capped(
    batches: Iterable[tuple[np.ndarray, np.ndarray]], cap: int, seed: int, source: str
) -> tuple[np.ndarray, np.ndarray, Counter[int]]:
    """From batches of runs and their classes, keep about `cap` pixels a class, in whole blocks.

    Returns the runs in reading order, their classes, and each class's pixels before capping. A class
    keeps the blocks that come first in a seeded order, so the order of the batches does not matter.
    """
    counts: Counter[int] = Counter()
    held = [(np.empty(0, RUN), np.empty(0, np.int64))]
    fresh = 0
    for runs, classes in batches:
        present, index = np.unique(classes, return_inverse=True)
        counts.update(
            dict(zip(present.tolist(), np.bincount(index, runs["length"]).astype(int).tolist(), strict=True))
        )
        check_class_count(len(counts), source)
        held.append((runs, classes))
        fresh += len(runs)
        if fresh > max(cap, len(held[0][0])):
            held, fresh = [_thinned(held, cap, seed)], 0
    runs, classes = _thinned(held, cap, seed)
    order = np.argsort(runs["row"] << 32 | runs["col"])
    return runs[order], classes[order], counts


def connected(runs: np.ndarray) -> np.ndarray:
    """For runs in reading order, a number that those of one value share if they touch along an edge."""
    row, start, length = (runs[name].astype(np.int32) for name in ("row", "col", "length"))
    return number_patches(runs["value"].copy(), run_contacts(row, start, start + length))[0]


def _thinned(held: list[tuple[np.ndarray, np.ndarray]], cap: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    runs, classes = (np.concatenate(parts) for parts in zip(*held, strict=True))
    keep = np.ones(len(runs), bool)
    for value in np.unique(classes):
        members = np.flatnonzero(classes == value)
        lengths = runs["length"][members]
        if lengths.sum() > cap:
            ranks = _block_ranks(runs["row"][members] // CELL, runs["col"][members] // CELL, seed)
            block = np.unique(ranks, return_inverse=True)[1]
            sizes = np.bincount(block, lengths)
            keep[members] = (np.cumsum(sizes) - sizes < cap)[block]
    return runs[keep], classes[keep]


def _block_ranks(rows: np.ndarray, cols: np.ndarray, seed: int) -> np.ndarray:
    """A seeded hash of each block's position (the SplitMix64 finaliser)."""
    mixed = (rows << 32 | cols).astype(np.uint64) + np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return mixed
