"""What the pixels of each parcel say, from a map or from class probabilities.

A pixel belongs to a parcel if its centre does. It is an edge pixel, likely to be mixed with the next field,
unless its four neighbours belong to the parcel too.
"""

from collections.abc import Callable
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd

from geohmm.analysis.blocks import Window, gather_blocks, windows_of
from geohmm.analysis.zones import Outlines, outlines_by_window
from geohmm.errors import GeohmmError
from geohmm.io.maps.open import index_values, look_up
from geohmm.kernels.counts import tally_spans
from geohmm.kernels.runs import ranges, runs_in
from geohmm.model.emissions.emission import add_up_evenly

INNER_VOTES = 4  # of a pixel inside; an edge pixel has one
CERTAIN = 2**16  # probabilities are whole numbers of this fraction, so they add up alike in any order

# From a block and spans (parcel from 0, row, start, stop): the classes, and the votes and pixels with data
# of each parcel.
Counter = Callable[..., tuple[np.ndarray, np.ndarray, np.ndarray]]


class Votes(NamedTuple):
    """For each parcel, the two classes with most votes, where there are any; ties go to the lower value."""

    first: pd.Series
    second: pd.Series
    share: np.ndarray  # of the votes that the first has
    pixels: np.ndarray  # with data
    placed: np.ndarray  # whether it holds any pixel


def count_votes(data: da.Array, parcels: np.ndarray, counter: Counter, given: object) -> Votes:
    """`parcels` are polygons in pixel coordinates. `given` is the last argument of `counter`."""
    from scipy.sparse import coo_array

    # With a halo of one pixel, an edge is told from the end of a block.
    windows = [
        (slice(rows.start - 1, rows.stop + 1), slice(cols.start - 1, cols.stop + 1))
        for *_, rows, cols in windows_of(data)
    ]
    parts = zip(windows, outlines_by_window(parcels, windows), strict=True)
    arguments = [(window, outlines, counter, given) if outlines else None for window, outlines in parts]
    pixels, rows = np.zeros(len(parcels), np.int64), [np.empty((3, 0), np.int64)]
    placed = np.zeros(len(parcels), bool)
    for present, counted, triples in filter(None, gather_blocks(data, _block_votes, arguments, "Counting")):
        pixels[present] += counted
        placed[present] = True
        rows.append(triples)
    parcel, value, votes = np.concatenate(rows, axis=1)
    column, values = pd.factorize(value, sort=True)
    table = coo_array((votes, (parcel, column)), (len(parcels), len(values) + 1)).tocsr()
    table.sum_duplicates()
    totals, ranked = table.sum(axis=1), []
    for _ in range(2):
        most, best = _take_most(table.indptr, table.data)
        classes = pd.Series(values[table.indices[best]], np.flatnonzero(most), "Int64")
        ranked.append((classes.reindex(range(len(parcels))), most))
    with np.errstate(invalid="ignore"):
        return Votes(ranked[0][0], ranked[1][0], ranked[0][1] / totals, pixels, placed)


def map_votes(
    block: np.ndarray, spans: np.ndarray, inner: np.ndarray, parcels: int, nodata: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    table, indices = index_values(block)
    seen = np.bincount(indices.ravel()[runs_in(indices)[0]], minlength=len(table)) > 0
    values, indices = table[seen], look_up(indices, (seen.cumsum() - 1).astype(indices.dtype))
    totals = np.zeros((parcels, len(values), 2), np.int64)
    one_tile = np.zeros(len(block), int), np.array([0, 2**31])  # every pixel weighs the same
    tally_spans(indices, spans, np.array([[1]]), *one_tile, totals)
    known = values != nodata
    pixels = totals[:, known, 0].sum(1)
    tally_spans(indices, inner, np.array([[INNER_VOTES - 1]]), *one_tile, totals)
    return values[known], totals[:, known, 1], pixels


def probability_votes(
    block: np.ndarray, spans: np.ndarray, inner: np.ndarray, parcels: int, name: str, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bands' classes have these `values`. A pixel with no probability above 0 has no data."""
    if (block < -1e-3).any() or not add_up_evenly(block[:, ::7, ::7].reshape(len(block), -1)):
        raise GeohmmError(
            f"the bands of {name} are not class probabilities; give those, or a map as FILE or FILE:BAND"
        )
    block = np.fmax(block, 0)
    sums = block.sum(0)
    scale = np.divide(CERTAIN, sums, out=np.zeros_like(sums), where=sums > 0)
    running = np.zeros((sums.shape[0], sums.shape[1] + 1), np.int64)

    def totals(plane: np.ndarray, *kinds: np.ndarray) -> list[np.ndarray]:
        np.cumsum(plane, axis=1, out=running[:, 1:])
        return [
            np.bincount(parcel, running[row, stop] - running[row, start], parcels).astype(np.int64)
            for parcel, row, start, stop in (kind.T for kind in kinds)
        ]

    found = np.array([totals(np.rint(band * scale).astype(np.int64), spans, inner) for band in block])
    return (
        values,
        (found[:, 0] + (INNER_VOTES - 1) * found[:, 1]).T,
        totals(sums > 0, spans)[0],
    )


def _block_votes(
    block: np.ndarray, window: Window, outlines: Outlines, counter: Counter, given: object
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    height, width = block.shape[-2:]
    spans, kinds = outlines.spans(*window), []
    for kind in (spans, _inner(spans, height + 3, width + 3)):  # from the halo's corner to the block's
        parcel, row, start, stop = kind.T
        start, stop = np.maximum(start - 1, 0), np.minimum(stop - 1, width)
        kinds.append(
            np.column_stack([parcel, row - 1, start, stop])[(row > 0) & (row <= height) & (start < stop)]
        )
    present = kinds[0][np.diff(kinds[0][:, 0], prepend=-1) > 0, 0]
    for kind in kinds:
        kind[:, 0] = present.searchsorted(kind[:, 0])
    values, votes, pixels = counter(np.ascontiguousarray(block), *kinds, len(present), given)
    parcel, column = np.nonzero(votes)
    return (
        present,
        pixels,
        np.stack([present[parcel], values[column].astype(np.int64), votes[parcel, column]]),
    )


def _inner(spans: np.ndarray, height: int, width: int) -> np.ndarray:
    """Sorted spans without their edge pixels. A spare row and column must lie beyond them."""
    line = (spans[:, 0] * height + spans[:, 1]) * width
    starts, stops = line + spans[:, 2], line + spans[:, 3]
    apart = starts != np.roll(stops, 1)  # a gap in a polygon may hold no pixel
    starts, stops = starts[apart], stops[np.roll(apart, -1)]
    wide = stops - starts > 2
    left, right = starts[wide] + 1, stops[wide] - 1
    for step in (width, -width):  # intersect with the spans of the row above, and then of the row below
        first = stops.searchsorted(left - step, "right")
        counts = starts.searchsorted(right - step) - first
        other = ranges(first, counts)
        left = np.maximum(left.repeat(counts), starts[other] + step)
        right = np.minimum(right.repeat(counts), stops[other] + step)
    line, col = np.divmod(left, width)
    return np.column_stack([*np.divmod(line, height), col, col + right - left])


def _take_most(bounds: np.ndarray, votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a sparse table's rows: the most votes, and where those above 0 were. They are set to 0."""
    lengths, most = np.diff(bounds), np.zeros(len(bounds) - 1, np.int64)
    row = np.arange(len(lengths)).repeat(lengths)
    np.maximum.at(most, row, votes)
    best = np.flatnonzero((votes == most[row]) & (votes > 0))
    best = best[np.diff(row[best], prepend=-1) > 0]
    votes[best] = 0
    return most, best
