"""The report's charts, as SVG."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from geohmm.io.markup import xml_text
from geohmm.legend import Legend, mixed

MOST_CLASSES = 16  # the largest are drawn
FEWEST_PIXELS = 5  # of a class in a band; fewer are the fringe of a cloud
PANELS_ACROSS = 4

# Text is left to the browser, which has fonts for every script, and a `$` in a name is not mathematics.
_STYLE = {
    "svg.fonttype": "none", "svg.hashsalt": "geohmm", "text.parse_math": False, "font.size": 9,
    "axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": "#8c959f",
}  # fmt: skip
_ABOVE = {"frameon": False, "alignment": "left", "fontsize": 8, "labelspacing": 0.1, "borderpad": 0}


def profiles(image: xr.DataArray, codes: np.ndarray, legend: Legend, *, is_series: bool) -> bytes | None:
    """A panel for each class: its median by date or by band, in a ribbon that holds half of its pixels."""
    x, values = np.arange(1, len(image) + 1), image.to_numpy()
    if dated := is_series and not image["time"].isnull().any():
        x = image["time"].to_numpy()
    largest = sorted(legend.entries, key=lambda entry: -np.count_nonzero(codes == entry[0]))
    curves = []
    for value, name, colour in largest[:MOST_CLASSES]:
        pixels = values[:, codes == value]
        known = np.isfinite(pixels).sum(1)
        if (seen := known >= max(FEWEST_PIXELS, known.max() / 20)).sum() > 1:
            curves.append(
                (xml_text(name), colour, x[seen], *np.nanpercentile(pixels[seen], [25, 50, 75], axis=1))
            )
    if not curves:
        return None
    svg, rows = io.BytesIO(), ceil(len(curves) / PANELS_ACROSS)
    columns = ceil(len(curves) / rows)
    letters = 130 // columns
    with _figure(svg, (9.2, 0.3 + 1.65 * rows)) as figure:
        first, *_ = axes = _panels(figure, len(curves), rows, columns, sharex=True)
        for ax, (name, colour, days, *quartiles) in zip(axes, curves, strict=True):
            for _, _, other, _, median, _ in curves:
                ax.plot(other, median, color="#dde1e6", linewidth=0.7, zorder=0)
            _ribbon(ax, days, quartiles, colour, marker="o", markersize=2.5 * (len(x) < 50))
            ax.set_title(name if len(name) <= letters else name[: letters - 1] + "…", loc="left", size=9)
            ax.tick_params(labelbottom=True, labelsize=8)
        if dated:
            _by_month(first)
        else:
            ticks = x[:: ceil(len(x) / (24 // columns))]
            labels = image["acquisition" if is_series else "variable"].to_numpy()[ticks - 1]
            first.set_xticks(ticks, [xml_text(str(label))[:8] for label in labels])
    return svg.getvalue()


def suspects(curves: pd.DataFrame, fields: pd.DataFrame, classes: Any, legend: Legend) -> bytes:
    """A panel for each of the `fields`: its row of `curves`, over the grouped curves of two `classes`."""
    svg, rows = io.BytesIO(), ceil(len(fields) / 3)
    colours = legend.colour_by_name
    quartiles = {name: members.quantile([0.25, 0.5, 0.75]).dropna(axis=1) for name, members in classes}
    with _figure(svg, (9.2, 2.3 * rows)) as figure:
        for ax, (number, field) in zip(_panels(figure, len(fields), rows, 3), fields.iterrows(), strict=True):
            for role, name, line in ("labelled", field["label"], "-"), ("like", field["predicted"], "--"):
                if name in quartiles:
                    part, label = quartiles[name], xml_text(f"{role} {name}")[:40]
                    _ribbon(ax, part.columns, part.to_numpy(), colours[name], linestyle=line, label=label)
            ax.plot(curves.loc[number].dropna(), color="black", marker="o", markersize=2.5)
            ax.legend(loc="lower left", bbox_to_anchor=(0, 1), title=f"Feature {number + 1}", **_ABOVE)
            if isinstance(curves.columns, pd.DatetimeIndex):
                _by_month(ax)
    return svg.getvalue()


def accuracy_by_date(rows: dict[str, Any], legend: Legend) -> bytes | None:
    """A line for each of the `classes` that the map still has, from their accuracies under each date."""
    names, colours = rows.pop("classes", ()), legend.colour_by_name
    if len(rows) < 2 or not {*names} <= {*colours}:
        return None
    svg, days, table = io.BytesIO(), np.array([*rows], "M8[D]"), 100 * np.array([*rows.values()], float).T
    with _figure(svg, (9.2, 3.4)) as figure:
        ax = figure.subplots()
        lines = [
            ax.plot(days, row, color=colours[name])[0]
            for name, row in zip(names[:MOST_CLASSES], table, strict=False)
        ]
        lines += ax.plot(days, table[-1], color="black", linewidth=2.5)
        ax.set(xlabel="last image", ylabel="held-out accuracy, %", ylim=(0, 101))
        labels = [xml_text(name)[:30] for name in (*names[:MOST_CLASSES], "all classes")]
        figure.legend(lines, labels, loc="outside right upper", frameon=False)
        _by_month(ax)
    return svg.getvalue()


def _panels(figure: Figure, count: int, rows: int, columns: int, *, sharex: bool = False) -> np.ndarray:
    axes = figure.subplots(rows, columns, sharex=sharex, sharey=True, squeeze=False).ravel()
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def _ribbon(ax: Any, x: Any, quartiles: Any, colour: str, **line: Any) -> None:
    low, median, high = quartiles
    ax.fill_between(x, low, high, color=colour, alpha=0.35, linewidth=0)
    ax.plot(x, median, color=mixed(colour, "#000000", 0.25), **line)


def _by_month(ax: Any) -> None:
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=2, maxticks=6))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, show_offset=False))


def convergence(history: list[dict[str, Any]]) -> bytes | None:
    """The share of pixels whose class changed in each iteration, if there are enough for a curve."""
    steps = [(at, row) for at, row in enumerate(history, 1) if row.get("changed") is not None]
    if len(steps) < 3:
        return None
    svg = io.BytesIO()
    with _figure(svg, (5.6, 3)) as figure:
        ax = figure.subplots()
        for stage, name in (("windows", "sample windows"), ("full", "whole scene")):
            if points := [(at, 100 * row["changed"]) for at, row in steps if row.get("stage") == stage]:
                ax.plot(*zip(*points, strict=True), marker="o", markersize=4, label=name, clip_on=False)
        ax.set_yscale("symlog", linthresh=0.01)
        ax.yaxis.set_major_formatter("{x:g}%")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set(xlabel="iteration", ylabel="pixels that changed class", ylim=(0, 100))
        ax.legend(frameon=False)
    return svg.getvalue()


@contextmanager
def _figure(svg: io.BytesIO, size: tuple[float, float]) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=size, layout="constrained")
        yield figure
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
