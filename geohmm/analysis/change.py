"""What became of each class between two maps."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from geohmm.analysis.areas import NODATA_NAME, hectare_format, note_unknown_hectares
from geohmm.analysis.background import checked_map
from geohmm.analysis.ground import Ground
from geohmm.analysis.layers import aligned
from geohmm.analysis.tally import combinations, measure, stacked, within
from geohmm.analysis.zone_layers import by_zone, read_zones
from geohmm.commands import checked
from geohmm.errors import GeohmmError
from geohmm.files import PathLike
from geohmm.io import tables
from geohmm.io.maps.open import MAX_VALUES, LabelMap, MapSource, check_value_count, choose_codes
from geohmm.io.maps.write import CreationOptions, check_raster_output, to_raster
from geohmm.io.names import class_key, find_name
from geohmm.io.vector.read import name_of
from geohmm.legend import REJECTED_NAME, Legend, MapLegend, default_colour, mixed

log = logging.getLogger("geohmm")


@checked
def change(
    before: MapSource,
    after: MapSource,
    *,
    zones: Any = None,
    zone_field: str | None = None,
    nodata: float | None = None,
    output: PathLike | None = None,
    map: PathLike | None = None,
    overwrite: bool = False,
    co: CreationOptions = None,
) -> pd.DataFrame:
    """The ground area that went from each class of one map to each class of another.

    Parameters
    ----------
    before, after
        The maps: paths, or arrays of labels. Classes are matched by name. `after` is brought onto the grid
        of `before`, by nearest neighbour.
    zones, zone_field
        Polygons, and the attribute that names them: gives a table for each.
    nodata
        A value that marks gaps in both maps, besides any that they declare.
    output
        Also write the table to a .csv or .json file.
    map
        Write a change map, with a class for each pair, to a .tif or .zarr. `sample` and `areas` take it.
    overwrite, co
        Whether to replace files that exist, and creation options of GDAL's COG driver.

    Returns
    -------
    DataFrame
        `from`, `to`, `pixels` and `hectares`, for the pairs that occur. "(rejected)" and "(no data)" stand
        for a class too, so that the hectares add up to each map's. Zones add `zone` and their own attributes.

    Examples
    --------
    >>> table = geohmm.change("clusters.tif", "map.tif")
    >>> list(table.columns)
    ['from', 'to', 'pixels', 'hectares']
    """
    first, second = checked_map(before, nodata), checked_map(after, nodata)
    inputs = [before, after, first.files, second.files, zones]
    if output is not None:
        tables.check_sheet_output(output, overwrite=overwrite, inputs=inputs)
    if map is not None:
        check_raster_output(map, overwrite=overwrite, co=co, inputs=inputs)
    districts = read_zones(zones, zone_field, first.grid)
    second = aligned(second, first, name_of(after))
    found = Transitions.of(first, second, districts.in_pixels if districts else None)
    note_unknown_hectares(found.unit_hectares)
    if map is not None:
        whole = Transitions.of(first, second) if districts else found
        to_raster(whole.as_map(first, second), map, overwrite=overwrite, co=co)
    table = by_zone(found.table(), districts)
    if output is not None:
        tables.write_sheet(table, output, overwrite=overwrite)
    return table


def format_change(table: pd.DataFrame) -> str:
    """The table for a terminal."""
    form, texts = hectare_format(table), ["zone", "from", "to"][0 if "zone" in table else 1 :]
    lines = [
        [*(str(row[column]) for column in texts), f"{row['pixels']:,}", tables.figure(row["hectares"], form)]
        for row in table.to_dict("records")
    ]
    return tables.aligned([[*texts, "pixels", "hectares"], *lines], len(texts))


@dataclass(frozen=True)
class Transitions:
    """`pairs` has the maps' values `before` and `after`, and their places `from` and `to` in `classes`.

    The two places after the classes are for rejected pixels and for nodata.
    """

    pairs: pd.DataFrame
    classes: Legend
    unit_hectares: float

    @classmethod
    def of(cls, first: LabelMap, second: LabelMap, zones: np.ndarray | None = None) -> "Transitions":
        """For maps with the same grid and blocks."""
        ground = Ground.of(first.grid)
        pairs = measure({"before": first.codes, "after": second.codes}, ground, within(zones))
        one, other = _legend(first, pairs["before"]), _legend(second, pairs["after"])
        entries: list[tuple[str, str]] = []
        places = [_join(entries, legend) for legend in (one, other)]
        if len(one) and len(other) and {*places[0].values()}.isdisjoint(places[1].values()):
            log.warning("The maps share no class name, so all has changed; `geohmm recode` renames classes.")
        for source, own, value, place in zip(
            (first, second), places, ("before", "after"), ("from", "to"), strict=True
        ):
            gaps = {source.key.rejected: len(entries), source.nodata: len(entries) + 1}
            pairs[place] = pairs[value].map(own | gaps).astype("int64")
        names, colours = (tuple(entry[at] for entry in entries) for at in (0, 1))
        return cls(pairs, Legend(tuple(range(len(entries))), names, colours), ground.unit_hectares)

    def table(self) -> pd.DataFrame:
        """Indexed by zone number."""
        sums = (
            self.pairs.groupby(["zone", "from", "to"])[["pixels", "area"]].sum().reset_index(["from", "to"])
        )
        names = np.array([*self.classes.names, REJECTED_NAME, NODATA_NAME], object)
        columns = {end: names[sums[end]] for end in ("from", "to")}
        return sums.assign(**columns, hectares=sums["area"] * self.unit_hectares).drop(columns="area")

    def as_map(self, first: LabelMap, second: LabelMap) -> xr.DataArray:
        """A class for each pair that occurs. A pixel that either map lacks or rejects is so here too."""
        pairs, classes = self.pairs.drop_duplicates(["before", "after"]), len(self.classes)
        worst = pairs[["from", "to"]].max(axis=1)
        values = 1 + pairs["from"] * classes + pairs["to"]
        shown = sorted(set(values[worst < classes].tolist()))
        if not 0 < len(shown) < MAX_VALUES:
            raise GeohmmError(
                f"the maps have {len(shown):,} pairs of classes on the same ground, and a change map takes "
                f"1 to {MAX_VALUES - 1:,}; check their extents, or merge classes with `geohmm recode`"
            )
        names, colours = zip(*(self._entry(*divmod(value - 1, classes)) for value in shown), strict=True)
        legend = Legend(tuple(shown), names, colours)
        dtype, nodata, rejected = choose_codes(legend, rejects=bool((worst == classes).any()))
        values = values.mask(worst == classes, rejected or nodata).mask(worst > classes, nodata)
        codes = dict(
            zip(zip(pairs["before"], pairs["after"], strict=True), values.to_numpy(dtype), strict=True)
        )
        both = stacked([first.codes, second.codes])
        blocks = both.map_blocks(_coded, codes, drop_axis=0, meta=np.empty((0, 0), dtype))
        key = MapLegend.of(legend, rejected)
        return replace(first, codes=blocks, nodata=nodata, key=key, run=None).to_array()

    def _entry(self, old: int, new: int) -> tuple[str, str]:
        """What stayed is pale. What changed has the colour of its new class, tinted by the old."""
        names, colours = self.classes.names, self.classes.colours
        if old == new:
            return f"{names[old]} unchanged", mixed(colours[old], "#ffffff", 0.8)
        return f"{names[old]} to {names[new]}", mixed(colours[new], colours[old], 0.25)


def _legend(source: LabelMap, values: Iterable[int]) -> Legend:
    check_value_count(len(seen := set(values)))
    return source.key.legend(seen - {source.nodata})


def _join(entries: list[tuple[str, str]], legend: Legend) -> dict[int | None, int]:
    """Add the names and colours of the classes that `entries` lacks, and return each value's place."""
    earlier = [name for name, _ in entries]
    keys, places = set(map(class_key, earlier)), {name: at for at, name in enumerate(earlier)}
    for name, colour in zip(legend.names, legend.colours, strict=True):
        if name not in places and class_key(name) in keys:
            places[name] = find_name(name, earlier, "The later map")[0]
        elif name not in places:
            places[name] = len(entries)
            taken = {own for _, own in entries}
            offered = chain([colour], map(default_colour, count()))
            entries.append((name, next(free for free in offered if free not in taken)))
    return {value: places[name] for value, name in zip(legend.values, legend.names, strict=True)}


def _coded(block: np.ndarray, codes: dict[tuple[int, int], np.integer]) -> np.ndarray:
    table, indices = combinations(block)
    return np.array([codes[before, after] for before, after in table.tolist()])[indices]
