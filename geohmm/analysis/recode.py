"""Merge, name and recolour a map's classes from a table."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd
import xarray as xr

from geohmm.commands import checked
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, name_of
from geohmm.io.legends import read_colours, read_legend_table
from geohmm.io.maps.open import LabelMap, MapSource, choose_codes, index_values, look_up
from geohmm.io.maps.write import CreationOptions, check_raster_output, to_raster
from geohmm.io.names import name_key, tidy
from geohmm.io.scene.bands import listed
from geohmm.io.tables import find_column, numbers
from geohmm.legend import MAX_CODE, REJECTED_NAME, Legend, MapLegend, default_colours

_OLD_COLUMNS = ("value", "old_value", "old", "from", "cluster", "code", "id")
_NEW_COLUMNS = ("new_value", "new", "to", "new_code")
_NAME_COLUMNS = ("new_name", "name", "class_name", "class", "crop", "label")
_DROPPED = ("nodata", "no data", "(no data)")


@checked
def recode(
    labels: MapSource,
    legend: PathLike | pd.DataFrame | Mapping[int, str],
    *,
    nodata: float | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    co: CreationOptions = None,
) -> xr.DataArray:
    """Name and merge classes: the values that share a name in `legend` become one.

    Parameters
    ----------
    labels
        A map, as for `open_map`.
    legend
        A table with the columns `value` and `name`, and optionally `new_value` and `colour`; or a mapping
        from values to names or to new values. It must list every value on the map, and the name `nodata`
        removes one. A class without a `new_value` keeps the lowest of its old values.
    nodata
        A value of the map that marks gaps, besides any that it declares.
    output
        A .tif or .zarr to write the new map to.
    overwrite, co
        As for `to_raster`.

    Returns
    -------
    xarray.DataArray
        The new map, lazy.

    Examples
    --------
    >>> import numpy as np
    >>> geohmm.recode(np.array([[1, 2, 3]]), {1: "soy", 2: "maize", 3: "soy"}).values.tolist()
    [[1, 2, 1]]
    """
    source = LabelMap.of(labels, nodata)
    if output is not None:
        check_raster_output(output, overwrite=overwrite, co=co, inputs=[labels, source.files, legend])
    where = name_of(legend, "legend")
    rows = _read_rows(legend, source.key, where)
    rows = rows[(rows["old"] != source.nodata) & (rows["key"] != REJECTED_NAME)]
    if missing := sorted(source.count().keys() - {*rows["old"], *source.unclassified}):
        raise GeohmmError(
            f"{where} has no row for the map's values {listed(missing)}; "
            "add them, with the name nodata for any to remove"
        )
    classes, new_of_old = _merge(rows[~rows["key"].isin(_DROPPED)], where)
    dtype, fill, rejected = choose_codes(classes, source.key.rejected not in (None, *rows["old"]))
    if rejected is not None:
        new_of_old[source.key.rejected] = rejected
    codes = source.codes.map_blocks(_translate, new_of_old, dtype.type(fill), meta=np.empty((0, 0), dtype))
    result = replace(source, codes=codes, nodata=fill, key=MapLegend.of(classes, rejected)).to_array()
    if output is not None:
        to_raster(result, output, overwrite=overwrite, co=co)
    return result


def _read_rows(
    legend: PathLike | pd.DataFrame | Mapping[int, str], key: MapLegend, where: str
) -> pd.DataFrame:
    """Columns old, new, name, key, colour and old_colour, indexed by line."""
    if isinstance(legend, Mapping):
        entries = [
            (old, to, None) if isinstance(to, Integral) else (old, None, to or "nodata")
            for old, to in legend.items()
        ]
        legend = pd.DataFrame(entries, columns=["value", "new", "name"])
    table = read_legend_table(legend)
    old, new, name = (find_column(table, names) for names in (_OLD_COLUMNS, _NEW_COLUMNS, _NAME_COLUMNS))
    if not old or not (name or new):
        raise GeohmmError(f"{where} has the columns {', '.join(table)}; it needs value and name")
    table = table[table[old].notna()]  # such as the nodata row of a table from `areas`
    rows = pd.DataFrame(
        {"old": numbers(table[old], where), "new": numbers(table[new], where) if new else np.nan}
    )
    target = rows["new"].fillna(rows["old"])
    # A class that merely changes its value keeps its name; merged ones go by their new value.
    named = rows["old"].map({value: name for value, name in key.names.items() if name != str(value)})
    alone = ~(target.duplicated(keep=False) | named.map(name_key).duplicated(keep=False))
    codes = named.astype(object).where(alone).fillna(target.map("{:.0f}".format))
    rows["name"] = (table[name].astype(object).fillna(codes) if name else codes).map(tidy)
    rows["key"], rows["colour"] = rows["name"].map(name_key), read_colours(table, where)
    # A cluster's colour means nothing, so a name such as water brings its key.
    is_plain = named.isna() & rows["name"].map(lambda name: default_colours([name]) != default_colours([""]))
    rows["old_colour"] = rows["old"].map(key.colours).mask(is_plain & bool(key.classes))
    for bad, fault in (
        (rows["old"] % 1 != 0, "the value is not a whole number; correct it"),
        (rows["old"].duplicated(), "the value has a row already; keep one"),
        (~rows["new"].fillna(0).isin(range(MAX_CODE + 1)), f"give a whole new value from 0 to {MAX_CODE}"),
    ):
        if bad.any():
            raise GeohmmError(f"{where} line {bad.idxmax()}: {fault}")
    return rows.astype({"old": "int64"})


def _merge(rows: pd.DataFrame, where: str) -> tuple[Legend, dict]:
    """The new classes, and the new value of each old one."""
    if rows.empty:
        raise GeohmmError(f"{where} leaves no class; name at least one")
    groups = rows.groupby("key", sort=False)
    if (split := groups["new"].nunique() > 1).any():
        raise GeohmmError(f"{where} gives {split.idxmax()!r} several new values; give one to each name")
    classes = groups[["new", "name", "colour", "old_colour"]].first()
    classes = classes.assign(new=classes["new"].fillna(groups["old"].min()).astype(int)).sort_values("new")
    if len(shared := classes[classes["new"].duplicated(keep=False)]):
        first, second = shared["name"].iloc[:2]
        raise GeohmmError(
            f"{where} gives {first!r} and {second!r} the value {shared['new'].iloc[0]}; "
            "give them one name or different new values"
        )
    colours = classes["colour"].combine_first(classes["old_colour"]).astype(object).fillna("")
    legend = Legend.of(list(classes["new"]), list(classes["name"]), colours)
    return legend, rows.set_index("old")["key"].map(classes["new"]).to_dict()


def _translate(block: np.ndarray, new_of_old: dict[int, int], nodata: np.integer) -> np.ndarray:
    values, indices = index_values(block)
    return look_up(
        indices, np.array([new_of_old.get(value, nodata) for value in values.tolist()], nodata.dtype)
    )
