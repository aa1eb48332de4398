"""Pick a sample's pixels, from cells of ground that are alike in class, confidence and district."""

from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import shapely

from geohmm.analysis.blocks import Window, build_blocks, gather_blocks, windows_of
from geohmm.analysis.ground import Ground
from geohmm.analysis.layers import aligned, physical
from geohmm.analysis.survey.allocation import CONFIDENCE_CUTS
from geohmm.analysis.tally import combinations, stacked
from geohmm.analysis.zones import Outlines, outlines_by_window
from geohmm.errors import GeohmmError
from geohmm.io.maps.open import LabelMap
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.open import open_scene
from geohmm.io.vector.read import name_of
from geohmm.kernels.runs import ranges, runs_in
from geohmm.legend import MapLegend

BLOCK = 2048  # fixed, so that a seed gives the same points however the map was chunked
CANDIDATES = 20  # for each point, where pixels differ in area


def confidence_levels(confidence: Any, source: LabelMap) -> da.Array:
    """Each pixel's level, from 0 for the least sure and for those without a confidence."""
    scene, name = open_scene(confidence, nodata=np.nan), name_of(confidence)
    levels = physical(scene).map_blocks(_levels, name, drop_axis=0, meta=np.empty((0, 0), np.uint8))
    return aligned(LabelMap(levels, Grid.of(scene), 0, MapLegend()), source, name).codes


def zone_numbers(zones: np.ndarray, like: da.Array) -> da.Array:
    """Each pixel's zone from 1, or 0. Where zones overlap it is the smallest, which needs points most."""
    order, windows = np.argsort(-shapely.area(zones), kind="stable"), windows_of(like)
    numbers = (order + 1).astype(np.min_scalar_type(len(zones)))
    parts = zip(windows, outlines_by_window(zones[order], windows), strict=True)
    return build_blocks(like.astype(numbers.dtype), _paint, [(*part, numbers) for part in parts])


def draw(
    layers: dict[str, da.Array],
    found: pd.DataFrame,
    cells: pd.DataFrame,
    ground: Ground,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """The cells' rows, once for each of their `points`, shuffled, with the pixel's `row` and `col`.

    `found` has each cell's pixels in each block. A pixel's chance is in proportion to its ground area.
    """
    keys, cells = list(layers), cells[cells["points"] > 0].reset_index(drop=True)
    counts = np.minimum(cells["pixels"], CANDIDATES * cells["points"]).to_numpy()
    # Number all these cells' pixels, cell by cell and within that block by block.
    firsts = cells["pixels"].cumsum() - cells["pixels"]
    picks = zip(firsts, cells["pixels"], counts, strict=True)
    numbers = np.concatenate([first + np.sort(rng.choice(n, k, replace=False)) for first, n, k in picks])
    pieces = cells[keys].reset_index().merge(found, on=keys).sort_values(["index", "block"])
    starts = (pieces["pixels"].cumsum() - pieces["pixels"]).to_numpy()
    piece = starts.searchsorted(numbers, "right") - 1
    wanted = np.column_stack([pieces[keys].to_numpy()[piece], numbers - starts[piece]])
    members = pd.Series(piece).groupby(pieces["block"].to_numpy()[piece]).indices
    windows = windows_of(layers["value"])
    arguments = [
        (window, wanted[members[at]]) if at in members else None for at, window in enumerate(windows)
    ]
    located = gather_blocks(stacked(list(layers.values())), _locate, arguments, "Sampling")
    places = np.empty((len(numbers), 2), np.int64)
    for block, at in members.items():
        places[at] = located[block]

    chances = np.split(ground.scale(*(places.T + 0.5)) + 1e-12, counts.cumsum()[:-1])
    chosen = [
        first + rng.choice(len(chance), points, replace=False, p=chance / chance.sum())
        for first, chance, points in zip(counts.cumsum() - counts, chances, cells["points"], strict=True)
    ]
    drawn = cells.loc[cells.index.repeat(cells["points"])].reset_index(drop=True)
    drawn[["row", "col"]] = places[np.concatenate(chosen)]
    return drawn.iloc[rng.permutation(len(drawn))].reset_index(drop=True)


def _levels(block: np.ndarray, name: str) -> np.ndarray:
    best = np.fmax.reduce(block)
    if (wrong := (best < 0) | (best > 1.001)).any():
        raise GeohmmError(
            f"{name} holds {best[wrong][0]:g}; --confidence takes confidence or probabilities from 0 to 1"
        )
    return sum((best >= cut).view(np.uint8) for cut in CONFIDENCE_CUTS)  # type: ignore[return-value]


def _paint(window: Window, outlines: Outlines | None, numbers: np.ndarray) -> np.ndarray:
    rows, cols = window
    block = np.zeros((rows.stop - rows.start, cols.stop - cols.start), numbers.dtype)
    if outlines:
        zone, row, start, stop = outlines.spans(rows, cols).T
        block.put(ranges(row * block.shape[1] + start, stop - start), numbers[zone].repeat(stop - start))
    return block


def _locate(block: np.ndarray, window: Window, wanted: np.ndarray) -> np.ndarray:
    """(row, column) for each row of `wanted`: the layers' values, then a rank among such pixels."""
    table, indices = combinations(block)
    cell = pd.MultiIndex.from_arrays(table.T).get_indexer(pd.MultiIndex.from_arrays(wanted[:, :-1].T))
    starts, lengths = runs_in(indices)
    cells = indices.ravel()[starts]
    order = np.argsort(cells, kind="stable")
    before = np.cumsum(lengths[order]) - lengths[order]
    rank = before[cells[order].searchsorted(cell)] + wanted[:, -1]
    run = before.searchsorted(rank, "right") - 1
    places = np.divmod(starts[order][run] + rank - before[run], indices.shape[1])
    return np.column_stack(places) + np.array([window[0].start, window[1].start])
