"""The report's tables, as the templates take them."""

from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from geohmm.analysis.accuracy import Assessment
from geohmm.analysis.report.frame import Frame
from geohmm.analysis.report.rounding import percent, significant, with_interval
from geohmm.analysis.zones import Zones
from geohmm.legend import Legend, mixed

COLUMNS = 8  # classes in each of at most two tables of districts, and the number that get a small map
MOST_DISTRICTS = 400  # rows; `areas` gives any number
MOST_NAMED = 30  # districts whose names are on the map
GREY = "#888888"


def area_rows(table: pd.DataFrame, legend: Legend) -> dict[str, Any]:
    """Classes from the largest down, with their colours, and their bars in percent of the longest."""
    table, colours = _sized(table), dict(zip(legend.values, legend.colours, strict=True))
    ends = "size", "low", "high"
    longest, total = table[["size", "high"]].max(axis=None), table["size"].sum()
    rows = [
        row | _cell(row, total) | {
            "colour": colours.get(row["value"], ""), "mapped": significant(row["amount"], out_of=total),
            "share": _share(row, total or np.nan),
            "bar": [round(100 * np.nan_to_num(row[end]) / (longest or 1), 2) for end in ends],
        }
        for row in table.sort_values("size", ascending=False, kind="stable").to_dict("records")
    ]  # fmt: skip
    unit = "pixels" if table["hectares"].hasnans else "ha"
    return {"rows": rows, "adjusted": "estimate_ha" in table, "unit": unit, "total": significant(total)}


def district_parts(
    table: pd.DataFrame, zones: Zones, classes: list[dict[str, Any]], frame: Frame
) -> dict[str, Any]:
    """`table` is indexed by zone number, and `classes` are rows from `area_rows`."""
    table = _sized(table)
    totals = table.groupby(level=0)[["size", *table.filter(["points"])]].sum()
    if "segments" in table:
        totals["points"] = table.groupby(level=0)["segments"].first()
    on_map = totals[totals["size"] > 0]
    listed = on_map.nlargest(MOST_DISTRICTS, "size").sort_index()
    # A class may be known by its name alone, and several may share a name.
    by_class = table.groupby([table["value"].fillna(0), "name"])
    classes = [dict(entry) for entry in classes if entry["size"] > 0]
    columns, small = classes[: 2 * COLUMNS], frame.outlines(zones.shapes, 3)
    for at, entry in enumerate(columns):
        rows = by_class.get_group((entry["value"] or 0, entry["name"]))
        entry["cells"] = list(map(_cell, rows.loc[listed.index].to_dict("records"), listed["size"]))
        if at < COLUMNS:
            entry |= _choropleth(rows["size"] / totals["size"], small, entry["colour"] or GREY)
    places = frame.label_places(zones.shapes) if len(zones) <= MOST_NAMED else []
    return {
        "districts": [
            {"name": zones.names[at], "total": significant(row["size"]), "points": row.get("points")}
            for at, row in listed.to_dict("index").items()
        ],
        "unlisted": len(on_map) - len(listed),
        "unlisted_classes": len(classes) > len(columns),
        "district_tables": [columns[at : at + COLUMNS] for at in range(0, len(columns), COLUMNS)],
        "borders": "".join(frame.outlines(zones.shapes, 0.7)),
        "names": [(name, *place) for name, place in zip(zones.names, places, strict=False) if place],
    }


def accuracy_parts(accuracy: Assessment) -> dict[str, Any]:
    counts = accuracy.confusion.to_numpy()
    users, producers = (
        [percent(*row) for row in accuracy.intervals(whose)] for whose in ("users", "producers")
    )
    return {
        "accuracy": accuracy, "users": users, "producers": producers, "checked": f"{counts.sum():,}",
        "overall": percent(accuracy.overall_accuracy, accuracy.overall_low, accuracy.overall_high),
        "counts": counts.tolist(), "shades": counts / np.maximum(counts.sum(axis=1, keepdims=True), 1),
    }  # fmt: skip


def _sized(table: pd.DataFrame) -> pd.DataFrame:
    """Add the best `size` of each class, and its limits. Pixels stand in for hectares that are unknown."""
    if table["hectares"].hasnans:
        table = table.drop(columns=["estimate_ha", "low_ha", "high_ha"], errors="ignore")
    amount = table["hectares"].fillna(table["pixels"])
    size = table.get("estimate_ha", amount.where(table["percent"].notna()))
    return table.assign(
        amount=amount, size=size, low=table.get("low_ha", np.nan), high=table.get("high_ha", np.nan)
    )


def _share(row: dict[Any, Any], total: float) -> str:
    """Estimates are in whole percent, unless they are under one."""
    share = row["size"] / total
    return f"{100 * share:.0f}" if row["high"] > 0 and share >= 0.01 else percent(share)[0]


def _cell(row: dict[Any, Any], total: float) -> dict[str, str]:
    if not row["high"] > row["low"]:
        return {"figure": significant(row["size"], out_of=total), "interval": ""}
    figure, interval = with_interval(row["size"], row["low"], row["high"])
    return {"figure": figure, "interval": interval}


def _choropleth(shares: pd.Series, paths: list[str], colour: str) -> dict[str, Any]:
    """From white for none of a district to a dark shade of the class's colour for the highest share."""
    shares, darkest = shares.dropna(), mixed(colour, "#000000", 0.2)
    top = ceil(max([1, *100 * shares]))
    fills = [(paths[at], mixed("#ffffff", darkest, 100 * share / top)) for at, share in shares.items()]
    return {"fills": fills, "darkest": darkest, "top": top}
