"""Training pixels from a label raster or from labelled features."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import tokenize

from geohmm.errors import GeohmmError, log
from geohmm.files import is_path, name_of
from geohmm.io.legends import first_codes, values_by_name, values_in
from geohmm.io.maps.open import LabelMap
from geohmm.io.names import name_key
from geohmm.io.products.granule import Band
from geohmm.io.raster.align import Alignment, Regridded
from geohmm.io.raster.array import lazy_array
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.nodata import is_missing
from geohmm.io.scene.region import open_aligned, read_aligned
from geohmm.io.vector.fields import check_class_count, clean_labels, label_field, names_by_code, other_seasons
from geohmm.io.vector.read import is_vector, numbered_features
from geohmm.kernels.patches import number_patches, run_contacts
from geohmm.kernels.runs import CELL, RUN, ranges, runs_of
from geohmm.legend import MAX_CODE, Legend, MapLegend
from geohmm.training.groups import linked
from geohmm.training.pixels import Labelled
from geohmm.window import Window

PIXELS_PER_CLASS = 200_000
_BATCH_COLUMNS = 64 * CELL


@dataclass
class Training:
    """The pixels that one source labels, in reading order. Every class of the legend has at least one.

    A patch is a polygon, a line, a point or a connected area of a label raster. Patches count from 0.
    """

    source: str  # its name in messages
    legend: Legend
    pixels: Labelled
    counts: np.ndarray  # pixels of each class, before capping
    ground: np.ndarray  # by patch: a number that overlapping patches share
    patch_features: Sequence[int] = ()  # by patch: the index of its feature, or else its own number
    features: Any = None  # for a layer, a GeoDataFrame of those with a label, indexed by their position in it


def read_training(
    train: Any,
    grid: Grid,
    field: str | None = None,
    legend: Legend | None = None,
    seed: int = 0,
    dates: Sequence[Any] = (),
) -> Training:
    """Find the pixels of `grid` that `train` labels, up to about 200,000 a class.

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
        Chooses the cells that a class keeps when it has too many pixels.
    dates
        Those of the scene. Features that are dated to another season are left out.
    """
    source = name_of(train)
    if not is_vector(train):
        if field is not None:
            raise GeohmmError(f"{source} is a raster and has no fields; leave out --field")
        return _from_raster(train, grid, legend, seed, source)
    from geohmm.io.vector.rasterize import feature_crs, feature_runs, in_pixels

    features = numbered_features(train, feature_crs(grid))
    attributes = features.drop(columns="geometry")
    field = label_field(attributes, field, source)
    outdated = other_seasons(attributes.drop(columns=field), pd.Series(dates, dtype="M8[s]"), source)
    codes, legend = _coded(attributes.drop(outdated), field, legend, source)
    features, overlaps = features.loc[codes.index], list[np.ndarray]()
    batches = feature_runs(in_pixels(features, grid, source), codes.to_numpy(), grid, source, overlaps)
    runs, counts = _capped(batches, seed, source)
    training = _training(runs, counts, legend, source)
    if lost := ", ".join(legend.only(sorted(set(codes) - set(counts.index))).names):
        log.warning("%s: no pixel of the scene is labelled %s, so the map will not have it.", source, lost)
    owners, parts = features.index.repeat(features.count_geometries()), training.ground
    ground = linked(len(owners), np.hstack(overlaps))[parts]
    return replace(training, ground=ground, features=features, patch_features=owners[parts])


def _coded(
    attributes: pd.DataFrame, field: str, given: Legend | None, source: str
) -> tuple[pd.Series, Legend]:
    """Return the pixel value of each feature that has a label, and a legend that names those values."""
    labels, names = clean_labels(attributes[field], source), names_by_code(attributes, field)
    if labels.dtype == int:
        classes = MapLegend(names).legend(labels.unique())
        return labels.map(recoding(classes, given or classes, source)), given or classes
    found = sorted(labels.unique(), key=name_key)
    names = names or dict(enumerate(found, 1))
    legend = given or MapLegend(names).legend(names)
    return labels.map(
        pd.Series(values_by_name(legend, found, source), found).map(first_codes(legend))
    ), legend


def recoding(classes: Legend, legend: Legend, source: str) -> pd.Series:
    """Return the value in `legend` for each value of a source's `classes`."""
    firsts = first_codes(legend)
    return pd.Series(
        [firsts.get(value, value) for value in values_in(legend, classes, source)], classes.values
    )


def _from_raster(train: Any, grid: Grid, given: Legend | None, seed: int, source: str) -> Training:
    """Read a label raster, unless its background could be taken for a class."""
    band, alignment = open_aligned(train, grid)
    key = LabelMap.of(train).key if is_path(train) or isinstance(train, xr.DataArray) else MapLegend()
    listed = given.values if given else ()
    unlabelled = {key.rejected, *key.background.difference(listed)} - {None}
    runs, counts = _capped(_raster_runs(band, alignment, unlabelled, source), seed, source)
    for code in {0, 255}.difference(listed):
        if counts.get(code, 0) > alignment.footprint.size / 2 and key.name_of(code) == str(code):
            raise GeohmmError(
                f"{source} is mostly {code}; declare that as its nodata if it means unlabelled, "
                "or name the classes with --legend"
            )
    rows, starts, lengths = (runs[name].astype(np.int32) for name in ("row", "col", "length"))
    runs["patch"], *_ = number_patches(runs["value"].copy(), run_contacts(rows, starts, starts + lengths))
    classes = key.only(counts.index)
    codes = recoding(classes, given or classes, source)
    runs["value"] = codes[runs["value"]]
    return _training(runs, counts.groupby(codes).sum(), given or classes, source)


def _raster_runs(band: Band, alignment: Alignment, unlabelled: set[Any], source: str) -> Iterator[np.ndarray]:
    """Yield batches of a label raster's runs in the window that it covers, without `unlabelled` values."""
    zeros = negatives = np.intp(0)  # NaN counts as negative
    covered = alignment.footprint
    covered = covered._replace(top=covered.top // CELL * CELL, left=covered.left // CELL * CELL)
    for window in covered.grid_windows(CELL, _BATCH_COLUMNS, (0, covered.left)):
        values, labelled = read_aligned(band, alignment, window & covered)
        for code in unlabelled:
            labelled &= values != code
        if values.dtype.kind != "u":
            negatives += np.count_nonzero(~(values >= 0))
            labelled &= values >= 0
        if band.nodata is None:
            zeros += np.count_nonzero(labelled & (values == 0))
            labelled &= values > 0
        if values.dtype.kind == "f":
            values = np.where(labelled, values, 0)
            if len(odd := values[(values % 1 != 0) | (values > 2**31)]):
                raise GeohmmError(
                    f"{source} holds the value {odd[0]:g}; labels must be whole numbers, or nodata"
                )
        yield runs_of(values, labelled, window.top, window.left)
    if 0 < zeros < negatives:
        raise GeohmmError(
            f"{source} has 0 beside a background of negative values or NaN; "
            "declare that background as its nodata if 0 is a class, and otherwise declare 0"
        )


def _capped(batches: Iterable[np.ndarray], seed: int, source: str) -> tuple[np.ndarray, pd.Series]:
    """Gather batches of runs, keeping about PIXELS_PER_CLASS of each value in whole cells.

    Returns the runs in reading order, and the pixels of each value before capping.
    """
    counts: Counter[int] = Counter()
    held, fresh = [np.empty(0, RUN)], 0
    for runs in batches:
        counts.update(pd.Series(runs["length"]).groupby(runs["value"]).sum().to_dict())
        check_class_count(len(counts), source)
        held.append(runs)
        fresh += len(runs)
        if fresh > max(PIXELS_PER_CLASS, len(held[0])):
            held, fresh = [_thinned(np.concatenate(held), seed)], 0
    if not counts:
        raise GeohmmError(f"{source} labels no pixel of the scene; check its values, nodata and place")
    runs = _thinned(np.concatenate(held), seed)
    return runs[np.argsort(runs["row"] << 32 | runs["col"])], pd.Series(counts).sort_index()


def _thinned(runs: np.ndarray, seed: int) -> np.ndarray:
    """Keep each value's first cells in a seeded order, so that the order of the batches does not matter."""
    places = (runs["row"] // CELL << 32 | runs["col"] // CELL).astype(np.uint64)
    order = pd.util.hash_array(places + np.random.SeedSequence(seed).generate_state(1, np.uint64))
    cells = pd.Series(runs["length"]).groupby([runs["value"], order])
    sizes = cells.sum()
    before = sizes.groupby(level=0).cumsum() - sizes
    return runs[before.to_numpy()[cells.ngroup()] < PIXELS_PER_CLASS]


def _training(runs: np.ndarray, counts: pd.Series, legend: Legend, source: str) -> Training:
    """Turn runs into pixels. `counts` are by value, and each patch's ground is its number in the runs."""
    codes, lengths = sorted(counts.index), runs["length"]
    if codes[-1] > MAX_CODE:
        raise GeohmmError(
            f"{source} has the label {codes[-1]}; use codes from 0 to {MAX_CODE}, or declare it as nodata"
        )
    if unnamed := ", ".join(map(str, np.setdiff1d(codes, legend.values))):
        raise GeohmmError(f"{source} has values that the legend lacks: {unnamed}; add them to the legend")
    ground, patches = np.unique(runs["patch"], return_inverse=True)
    rows, classes, patches = np.repeat(
        [runs["row"], np.searchsorted(codes, runs["value"]), patches], lengths, 1
    )
    pixels = Labelled(rows, ranges(runs["col"], lengths), classes, patches)
    return Training(source, legend.only(codes), pixels, counts[codes].to_numpy(), ground, range(len(ground)))


def read_labels(source: Any, grid: Grid) -> tuple[Any, float]:
    """Return a label raster's values on `grid` as a lazy (y, x) array, and the value of unlabelled pixels."""
    band, alignment = open_aligned(source, grid)
    nodata = band.nodata or 0
    fits = band.dtype.kind == "f" or np.iinfo(band.dtype).min <= nodata <= np.iinfo(band.dtype).max
    fill = np.array([nodata], band.dtype if fits else float)
    reader = Regridded(
        [(partial(_with_gaps_as, fill, band), alignment, fill)], fill.dtype, Window.of((CELL, CELL))
    )
    return lazy_array(reader, f"labels-{tokenize(band, alignment)}")[0], nodata


def _with_gaps_as(fill: np.ndarray, band: Band, window: Window) -> np.ndarray:
    values = band.read(window)
    return np.where(is_missing(values, None), fill, values)
