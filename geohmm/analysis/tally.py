"""Count the pixels and the ground area of each value of a map, whole or by zone."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd

from geohmm.analysis.blocks import Window, gather_blocks, windows_of
from geohmm.analysis.ground import UNITS_PER_PIXEL, Ground
from geohmm.analysis.zones import Outlines, Spans, outlines_by_window
from geohmm.io.maps.open import LabelMap, check_value_count, index_values, recut
from geohmm.kernels.counts import tally_spans
from geohmm.legend import Legend

ByWindow = Callable[[list[Window]], Iterable[Outlines | Spans | None]]


@dataclass(frozen=True)
class Tally:
    """Arrays (zone, column): a column for each class, then one for rejected pixels and one for nodata."""

    legend: Legend
    pixels: np.ndarray
    weights: np.ndarray  # in proportion to ground area, and known even without a CRS
    unit_hectares: float

    def rows(self, zones: slice) -> "Tally":
        return replace(self, pixels=self.pixels[zones], weights=self.weights[zones])

    def with_classes(self, count: int) -> "Tally":
        """With empty columns after the legend's, up to `count` classes."""
        added = [len(self.legend)] * (count + 2 - self.pixels.shape[1])
        pixels, weights = (np.insert(part, added, 0, axis=1) for part in (self.pixels, self.weights))
        return replace(self, pixels=pixels, weights=weights)


def tally(labels: LabelMap, zones: np.ndarray | None = None) -> Tally:
    """`zones` are polygons in pixel coordinates, which may overlap; without them the map is one zone."""
    return tally_within(labels, 1 if zones is None else len(zones), within(zones))


def tally_within(labels: LabelMap, zones: int, by_window: ByWindow) -> Tally:
    """`by_window` gives the zones' part in each of the map's blocks."""
    ground = Ground.of(labels.grid)
    found = measure({"value": labels.codes}, ground, by_window)
    check_value_count(len(seen := set(found["value"].unique().tolist())))
    legend = labels.key.legend(seen - {labels.nodata})
    places = {value: at for at, value in enumerate((*legend.values, labels.key.rejected, labels.nodata))}
    table = np.zeros((zones, len(legend) + 2, 2), np.int64)
    cells = found["zone"].to_numpy(), found["value"].map(places).to_numpy(np.int64)
    np.add.at(table, cells, found[["pixels", "area"]].to_numpy())
    return Tally(legend, table[..., 0], table[..., 1], ground.unit_hectares)


def within(zones: np.ndarray | None) -> ByWindow:
    return (lambda windows: map(_whole, windows)) if zones is None else partial(outlines_by_window, zones)


def measure(layers: dict[str, da.Array], ground: Ground, by_window: ByWindow) -> pd.DataFrame:
    """A row for each combination of the layers' values in each `block` and `zone`, with `pixels` and `area`.

    The layers have the same blocks. Areas are in the units of `ground`.
    """
    windows = windows_of(next(iter(layers.values())))
    parts = zip(windows, by_window(windows), strict=True)
    arguments = [(at, window, ground, part) if part else None for at, (window, part) in enumerate(parts)]
    found = gather_blocks(stacked(list(layers.values())), _measure_block, arguments, "Measuring")
    columns = ["block", "zone", *layers, "pixels", "area"]
    rows = [np.empty((0, len(columns)), np.int64), *(rows for rows in found if rows is not None)]
    return pd.DataFrame(np.concatenate(rows), columns=columns)


def stacked(layers: Sequence[da.Array]) -> da.Array:
    """Layers with the same blocks as one array, whose blocks `combinations` takes."""
    return layers[0] if len(layers) == 1 else recut(da.stack(layers), {0: -1})


def combinations(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A table (row, layer) that holds every combination of values in a block, and each pixel's row in it.

    The first two layers must have as few values as maps do.
    """
    first, *others = block.reshape(-1, *block.shape[-2:])
    values, indices = index_values(first)
    table = values[:, None].astype(np.int64)
    for number, layer in enumerate(others):
        own, values = pd.factorize(layer.ravel()) if number else index_values(layer)[::-1]
        joined = indices.ravel().astype(np.min_scalar_type(len(table) * len(values))) * len(values)
        indices, pairs = pd.factorize(joined + own.ravel().astype(joined.dtype))
        table = np.column_stack([table[pairs // len(values)], values[pairs % len(values)].astype(np.int64)])
    return table, indices.reshape(first.shape)


def hectares_or_pixels(unit_hectares: float) -> float:
    """What one unit of area is in a sample's weights: pixels stand in where hectares are unknown."""
    return unit_hectares if np.isfinite(unit_hectares) else 1 / UNITS_PER_PIXEL


def _whole(window: Window) -> Outlines:
    """The left and right edges of a block."""
    rows, cols = window
    return Outlines(
        np.array([[x, rows.start, x, rows.stop] for x in (cols.start, cols.stop)]), np.zeros(2, int)
    )


def _measure_block(
    block: np.ndarray, number: int, window: Window, ground: Ground, outlines: Outlines | Spans
) -> np.ndarray:
    spans = outlines.spans(*window)
    zones, spans[:, 0] = np.unique(spans[:, 0], return_inverse=True)
    table, indices = combinations(block)
    totals = np.zeros((len(zones), len(table), 2), np.int64)
    tally_spans(np.ascontiguousarray(indices), spans, *ground.weights(*window), totals)
    zone, row = np.nonzero(totals[..., 0])
    return np.column_stack([np.full(len(row), number), zones[zone], table[row], totals[zone, row]])
