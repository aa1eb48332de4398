"""The inputs of `years`: their names and order, one legend for all their classes, and the rotation table."""

import glob
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from geohmm.errors import GeohmmError, public
from geohmm.io.legends import values_by_name
from geohmm.io.maps.probabilities import legend_of_bands
from geohmm.io.names import class_key, find_name
from geohmm.io.raster.fetch import natural_order
from geohmm.io.scene.bands import listed
from geohmm.io.scene.reader import scene_reader_of
from geohmm.io.tables import find_column, numbers, read_table
from geohmm.legend import Legend
from geohmm.options import MAX_CLASSES

log = logging.getLogger("geohmm")

_YEAR = re.compile(r"(?<!\d)((?:19|20)\d\d)(?:\d{4})?(?!\d)")
_RASTER = (".tif", ".tiff", ".zarr")


class YearInput(NamedTuple):
    source: Any
    file: str  # the name of its map
    year: int | None

    @property
    def name(self) -> str:
        return Path(self.file).stem


def named_inputs(inputs: Any) -> list[YearInput]:
    """In the order of the years in their names if each has its own, and otherwise as given."""
    if isinstance(inputs, xr.DataArray) and (
        dim := next((d for d in ("year", "time") if d in inputs.dims), None)
    ):
        keys = [str(key)[:10] for key in inputs[dim].values]
        inputs = {key: inputs.isel({dim: at}, drop=True) for at, key in enumerate(keys)}
    if isinstance(inputs, Mapping):
        sources, paths = list(inputs.values()), [[re.sub(r"[/\\]", "_", f"{key}.tif")] for key in inputs]
    else:
        given = (
            inputs if isinstance(inputs, Sequence | np.ndarray) and not isinstance(inputs, str) else [inputs]
        )
        sources = [source for item in given for source in _expanded(item)]
        paths = [_parts(source, number) for number, source in enumerate(sources, 1)]
    if len(sources) < 2:
        raise GeohmmError(
            "give the probabilities of two years or more; for one, use `geohmm segment --from-probabilities`"
        )
    files = _distinct_names(paths)
    years = _years_in([path[-1] for path in paths]) or _years_in(["/".join(path[-2:]) for path in paths])
    if not years:
        return [YearInput(source, file, None) for source, file in zip(sources, files, strict=True)]
    return sorted(map(YearInput, sources, files, years), key=lambda input: input.year or 0)


def steps_between(inputs: Sequence[YearInput]) -> np.ndarray:
    """From each input to the next, in units of the shortest gap."""
    gaps = np.diff([input.year or number for number, input in enumerate(inputs)])
    return np.round(gaps / gaps.min()).astype(int)


def _expanded(item: Any) -> list[Any]:
    """Windows leaves patterns to the program."""
    if not isinstance(item, str | os.PathLike) or os.path.exists(item):  # noqa: PTH110  (URLs make Path raise)
        return [item]
    return [*sorted(glob.glob(os.fspath(item)), key=natural_order)] or [item]  # noqa: PTH207


def _parts(source: Any, number: int) -> list[str]:
    if not isinstance(source, str | os.PathLike):
        return [f"{number}.tif"]
    path = os.fspath(source)
    *folders, name = re.split(
        r"[/\\:]+", public(path if "://" in path else Path(path).absolute()).rstrip("/")
    )
    return [*folders, name if Path(name).suffix.lower() in _RASTER else f"{Path(name).stem}.tif"]


def _distinct_names(paths: Sequence[Sequence[str]]) -> list[str]:
    """With as many of their folders as tell them apart: 2021/p.tif becomes 2021_p.tif."""
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["_".join(path[-depth:]) for path in paths]
        if len({Path(name).stem.casefold() for name in names}) == len(names):
            return names
    raise GeohmmError("two inputs have the same name; give each year once")


def _years_in(names: Sequence[str]) -> list[int]:
    """Each name's first year that not all names have, if those all differ."""
    found = [[int(year) for year in _YEAR.findall(name)] for name in names]
    for years in zip(*found, strict=False):
        if len(set(years)) == len(names):
            return list(years)
    return []


def joint_legend(
    scenes: Sequence[xr.DataArray], inputs: Sequence[YearInput]
) -> tuple[Legend, list[np.ndarray]]:
    """All years' classes, matched by name, and for each year the class of each band."""
    bands = [[str(name) for name in scene["band"].values] for scene in scenes]
    names: list[str] = []
    for fullest in sorted(bands, key=len, reverse=True):
        names += [name for name in fullest if class_key(name) not in map(class_key, names)]
    if len(names) > MAX_CLASSES:
        raise GeohmmError(f"the years have {len(names)} classes, over {MAX_CLASSES}; name their bands alike")
    places = [
        np.array([find_name(name, names, input.name)[0] for name in own])
        for own, input in zip(bands, inputs, strict=True)
    ]
    for number, (scene, input, own) in enumerate(zip(scenes, inputs, places, strict=True)):
        if len(set(own)) < len(own):
            raise GeohmmError(f"two bands of {input.name} have one class's name; add them up, or rename one")
        others = {place for other in places[:number] + places[number + 1 :] for place in other}
        if others.isdisjoint(own) or (len(own) < len(names) and not _has_names(scene)):
            raise GeohmmError(
                f"the bands of {input.name} ({listed(bands[number])}) cannot be matched with those of "
                f"other years ({listed([names[k] for k in sorted(others)])}); "
                "give each band its class's name as description"
            )
        if lacking := [name for k, name in enumerate(names) if k not in own]:
            log.info("%s has no band for %s, so its map will have none.", input.name, listed(lacking))
    stored = [text for scene in sorted(scenes, key=len, reverse=True) for text in scene.attrs["legends"]]
    return legend_of_bands(names, stored), places


def _has_names(scene: xr.DataArray) -> bool:
    """Bands without names are called 1, 2, 3, which does not say which class they lack."""
    reader = scene_reader_of(scene.data)
    described = reader and any(any(getattr(band.opened, "descriptions", ())) for band, _ in reader.sources)
    return bool(described) or list(scene["band"].values) != [str(k + 1) for k in range(len(scene))]


COLUMNS = ("from", "to", "probability")


def rotation_table(rotation: np.ndarray, legend: Legend) -> pd.DataFrame:
    pairs = pd.MultiIndex.from_product([legend.names] * 2, names=COLUMNS[:2])
    return pd.Series(rotation.ravel(), pairs, name=COLUMNS[2]).reset_index()


def read_rotation(source: Any, legend: Legend) -> np.ndarray | None:
    """(from, to) with rows that add up to 1, from a table or "uniform". A pair without a row never occurs."""
    if source is None:
        return None
    if isinstance(source, str) and source.lower() == "uniform":
        return np.full((len(legend),) * 2, 1 / len(legend))
    table, where = read_table(source), "the rotation" if isinstance(source, pd.DataFrame) else source
    before, after, chance = columns = [find_column(table, [name]) for name in COLUMNS]
    if None in columns:
        raise GeohmmError(
            f"{where} needs the columns from, to and probability, as rotation.csv has; add them"
        )
    ends = [
        np.searchsorted(legend.values, values_by_name(legend, table[end].astype(str), where))
        for end in (before, after)
    ]
    rotation = np.zeros((len(legend),) * 2)
    np.add.at(rotation, tuple(ends), numbers(table[chance], where).fillna(0))
    if (unsound := (rotation < 0).any(1) | (rotation.sum(1) <= 0)).any():
        name = legend.names[unsound.argmax()]
        raise GeohmmError(f"{where} does not say what follows {name}; give it probabilities from 0 to 1")
    return rotation / rotation.sum(1, keepdims=True)
