"""The inputs of `years`: their names and order, one legend for all their classes, and the rotation table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count, product, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from geohmm.errors import GeohmmError, log, public
from geohmm.files import RASTERS, ending_of, is_path, name_of
from geohmm.io.legends import legend_of_bands, values_by_name
from geohmm.io.names import class_key, find_name
from geohmm.io.scene.bands import listed
from geohmm.io.scene.discovery import expand_pattern
from geohmm.io.scene.reader import scene_reader_of
from geohmm.io.tables import find_column, numbers, read_table, refuse_first
from geohmm.legend import Legend
from geohmm.options import MAX_CLASSES

_YEAR = r"(?<!\d)((?:19|20)\d\d)(?:\d{4})?(?!\d)"  # alone, or at the start of a date such as 20240415


class YearInput(NamedTuple):
    """One year's probabilities."""

    source: Any
    file: str  # the name of its map
    year: int | None

    @property
    def name(self) -> str:
        return Path(self.file).stem


def named_inputs(inputs: Any) -> list[YearInput]:
    """Name the inputs, and order them by the years in their names if those differ, or else as given."""
    for dim in "year", "time":
        if isinstance(inputs, xr.DataArray) and dim in inputs.dims:
            keys = enumerate(inputs[dim].values)
            inputs = {str(key)[:10]: inputs.isel({dim: at}, drop=True) for at, key in keys}
    if isinstance(inputs, Mapping):
        sources, paths = list(inputs.values()), [[re.sub(r"[/\\]", "_", f"{key}.tif")] for key in inputs]
    else:
        if is_path(inputs) or not isinstance(inputs, Sequence | np.ndarray):
            inputs = [inputs]
        sources = list(chain(*map(expand_pattern, inputs)))  # Windows leaves patterns to the program
        paths = list(map(_parts, sources, count(1)))
    if len(sources) < 2:
        raise GeohmmError(
            "give the probabilities of two years or more; for one, use `geohmm segment --from-probabilities`"
        )
    named = map(YearInput, sources, _distinct_names(paths), _years_in(paths))
    return sorted(named, key=lambda input: input.year or 0)


def steps_between(inputs: Sequence[YearInput]) -> np.ndarray:
    """Return the time from each input to the next, in multiples of the shortest."""
    gaps = np.diff([input.year or number for number, input in enumerate(inputs)])
    return np.round(gaps / gaps.min()).astype(int)


def _parts(source: Any, number: int) -> list[str]:
    """Return an input's folders, and then the plain name of its map."""
    if not is_path(source):
        return [f"{number}.tif"]
    *folders, name = re.findall(r"[^/\\:]+", public(source))
    if ending_of(name) not in (*RASTERS, ".zarr"):
        name = f"{Path(name).stem}.tif"
    return [*folders, name]


def _distinct_names(paths: list[list[str]]) -> list[str]:
    """Join names with as many of their folders as tell them apart: 2021/p.tif becomes 2021_p.tif."""
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["_".join(path[-depth:]) for path in paths]
        if len({Path(name).stem.casefold() for name in names}) == len(names):
            return names
    raise GeohmmError("two inputs have the same name; give each year once")


def _years_in(paths: list[list[str]]) -> Iterable[int | None]:
    """Find the first years that all differ, in the names or else with their folders."""
    for depth in 1, 2:
        for years in zip(*(re.findall(_YEAR, "/".join(path[-depth:])) for path in paths), strict=False):
            if len(set(years)) == len(paths):
                return map(int, years)
    return repeat(None)


def joint_legend(
    scenes: Sequence[xr.DataArray], inputs: Sequence[YearInput]
) -> tuple[Legend, list[np.ndarray]]:
    """Return all years' classes, matched by name, and for each year the class of each band."""
    names: list[str] = []
    stored = []
    for scene in sorted(scenes, key=len, reverse=True):
        keys = set(map(class_key, names))
        names += [name for name in _bands(scene) if class_key(name) not in keys]
        stored += scene.attrs.get("legends", ())
    if len(names) > MAX_CLASSES:
        raise GeohmmError(f"the years have {len(names)} classes, over {MAX_CLASSES}; name their bands alike")
    places = [
        np.array([find_name(name, names, input.name)[0] for name in _bands(scene)])
        for scene, input in zip(scenes, inputs, strict=True)
    ]
    for scene, input, classes in zip(scenes, inputs, places, strict=True):
        if len(set(classes)) < len(classes):
            raise GeohmmError(f"two bands of {input.name} have one class's name; add them up, or rename one")
        others = set(chain(*(year for year in places if year is not classes)))
        lacking = np.delete(names, classes).tolist()
        if others.isdisjoint(classes) or (lacking and not _has_names(scene)):
            raise GeohmmError(
                f"the bands of {input.name} ({listed(_bands(scene))}) cannot be matched with those of "
                f"other years ({listed([names[k] for k in sorted(others)])}); "
                "give each band its class's name as description"
            )
        if lacking:
            log.info("%s has no band for %s, so its map will have none.", input.name, listed(lacking))
    return legend_of_bands(names, stored), places


def _bands(scene: xr.DataArray) -> list[str]:
    return list(map(str, scene["band"].values))


def _has_names(scene: xr.DataArray) -> bool:
    """Return whether bands have names. Others are called 1, 2, 3, which does not say what class they lack."""
    reader = scene_reader_of(scene.data)
    described = reader and any(any(getattr(source, "descriptions", ())) for source in reader.sources)
    return bool(described) or list(scene["band"].values) != [str(k + 1) for k in range(len(scene))]


def rotation_table(rotation: np.ndarray, legend: Legend) -> pd.DataFrame:
    """Return a matrix (from, to) as a table with a row for each pair of classes."""
    table = pd.DataFrame(product(legend.names, repeat=2), columns=["from", "to"])
    return table.assign(probability=rotation.ravel())


def read_rotation(source: Any, legend: Legend) -> np.ndarray | None:
    """Read a table or "uniform" as a matrix (from, to) with rows that add up to 1; missing pairs are 0."""
    if source is None:
        return None
    rotation = np.zeros((len(legend),) * 2)
    if isinstance(source, str) and source.lower() == "uniform":
        return rotation + 1 / len(legend)
    table, where = read_table(source), name_of(source, "rotation")
    *ends, chance = columns = [find_column(table, [name]) for name in ("from", "to", "probability")]
    if None in columns:
        raise GeohmmError(
            f"{where} needs the columns from, to and probability, as rotation.csv has; add them"
        )
    names = {str(value): name for value, name, _ in legend.entries if str(value) not in legend.names}
    for end in ends:
        refuse_first(table[end][table[end].isna()], where, "give the class's name or code")
    values = [values_by_name(legend, table[end].astype(str).replace(names), where) for end in ends]
    np.add.at(
        rotation, tuple(np.searchsorted(legend.values, values)), numbers(table[chance], where).fillna(0)
    )
    for name, row in zip(legend.names, rotation, strict=True):
        if row.min() < 0 or not row.any():
            raise GeohmmError(f"{where} does not say what follows {name}; give it probabilities from 0 to 1")
        row /= row.sum()
    return rotation
