"""What became of each class between two maps."""

from dataclasses import replace
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from geohmm.analysis.areas import format_table, note_unknown_hectares
from geohmm.analysis.maps import GAP_NAMES, align_map, checked_map, class_places, legend_of
from geohmm.analysis.zones import Zones
from geohmm.commands import checked
from geohmm.errors import GeohmmError, log
from geohmm.files import PathLike
from geohmm.io.maps.open import MAX_VALUES, LabelMap, MapSource, choose_codes
from geohmm.io.maps.write import CreationOptions, check_raster_output, to_raster
from geohmm.io.names import class_key, find_name
from geohmm.io.pixel_area import PixelAreas
from geohmm.io.tables import check_sheet_output, write_sheet
from geohmm.io.vector.read import name_of
from geohmm.io.zonal import Outlines, combinations, count_values, stack_layers
from geohmm.legend import Legend, MapLegend, default_colour, mixed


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
    """Return the ground area that went from each class of one map to each class of another.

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
        Also write the table as .csv, .xlsx, .json or .parquet.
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
        check_sheet_output(output, overwrite=overwrite, inputs=inputs)
    if map is not None:
        check_raster_output(map, overwrite=overwrite, co=co, inputs=inputs)
    districts, second = Zones(first.grid, zones, zone_field), align_map(second, first, name_of(after))
    found = Transitions(first, second, districts)
    table = districts.label(found.table())
    note_unknown_hectares(table)
    if map is not None:
        whole = Transitions(first, second) if districts else found
        to_raster(whole.as_map(), map, overwrite=overwrite, co=co)
    if output is not None:
        write_sheet(table, output, overwrite=overwrite)
    return table


def format_change(table: pd.DataFrame) -> str:
    """Lay out a table from `change` for a terminal."""
    return format_table(table.loc[:, :"hectares"])


class Transitions:
    """The pairs of classes that two maps with the same grid and chunks have on the same ground.

    `colours` has the classes of both by name. `pairs` has the maps' values `before` and `after`, and their
    places `from` and `to` among those classes, after which come the rejected pixels and nodata.
    """

    def __init__(self, first: LabelMap, second: LabelMap, zones: Zones | None = None) -> None:
        self.first, self.areas = first, PixelAreas(first.grid)
        self.layers = {"before": first.codes, "after": second.codes}
        outlines = Outlines.of((zones or Zones(first.grid)).shapes)
        self.pairs = pairs = count_values(self.layers, outlines, self.areas)
        self.colours: dict[str, str] = {}
        one, other = legend_of(first, pairs["before"]), legend_of(second, pairs["after"])
        old, new = self._add_classes(one), self._add_classes(other)
        if old and new and set(old).isdisjoint(new):
            log.warning("The maps share no class name, so all has changed; `geohmm recode` renames classes.")
        gaps = len(self.colours), len(self.colours) + 1
        pairs["from"] = np.take([*old, *gaps], class_places(first, one, pairs["before"]))
        pairs["to"] = np.take([*new, *gaps], class_places(second, other, pairs["after"]))

    def table(self) -> pd.DataFrame:
        """Return the rows of `geohmm change`, indexed by zone number."""
        table = (
            self.pairs.groupby(["zone", "from", "to"])[["pixels", "area"]].sum().reset_index(["from", "to"])
        )
        for end in ("from", "to"):
            table[end] = np.array([*self.colours, *GAP_NAMES], object)[table[end]]
        return table.assign(hectares=table.pop("area") * self.areas.hectares)

    def as_map(self) -> xr.DataArray:
        """Return a map with a class for each pair. It keeps both maps' gaps and rejected pixels."""
        pairs, classes = self.pairs.groupby(["before", "after"])[["from", "to"]].first(), len(self.colours)
        worst, values = pairs.max(axis=1), 1 + pairs["from"] * classes + pairs["to"]
        shown = sorted(set(values[worst < classes]))
        if not 0 < len(shown) < MAX_VALUES:
            raise GeohmmError(
                f"the maps have {len(shown):,} pairs of classes on the same ground, and a change map takes "
                f"1 to {MAX_VALUES - 1:,}; check their extents, or merge classes with `geohmm recode`"
            )
        legend = Legend(tuple(shown), *zip(*map(self._describe, shown), strict=True))
        dtype, nodata, rejected = choose_codes(legend, rejects=classes in set(worst))
        values = values.mask(worst == classes, rejected or nodata).mask(worst > classes, nodata)
        codes = stack_layers(self.layers).map_blocks(
            _code_pairs, values.to_dict(), dtype, drop_axis=0, meta=np.empty((0, 0), dtype)
        )
        return replace(
            self.first, codes=codes, nodata=nodata, key=MapLegend.of(legend, rejected), run=None
        ).to_array()

    def _add_classes(self, legend: Legend) -> list[int]:
        """Add the classes that are new, each in a colour that no other has, and return the places of all."""
        earlier, keys, places = list(self.colours), set(map(class_key, self.colours)), []
        for _, name, colour in legend.entries:
            if name not in self.colours and class_key(name) in keys:
                name = earlier[find_name(name, earlier, "The later map")[0]]
            offered, taken = chain([colour], map(default_colour, count())), set(self.colours.values())
            self.colours.setdefault(name, next(free for free in offered if free not in taken))
            places.append(list(self.colours).index(name))
        return places

    def _describe(self, value: int) -> tuple[str, str]:
        """Return a pair's name and colour: pale if it stayed, or else the new class's, tinted by the old."""
        old, new = (list(self.colours)[at] for at in divmod(value - 1, len(self.colours)))
        if old == new:
            return f"{old} unchanged", mixed(self.colours[old], "#ffffff", 0.8)
        return f"{old} to {new}", mixed(self.colours[new], self.colours[old], 0.25)


def _code_pairs(chunk: np.ndarray, codes: dict[tuple[int, int], int], dtype: np.dtype) -> np.ndarray:
    table, indices = combinations(chunk)
    return np.array([codes[before, after] for before, after in table], dtype)[indices]
