"""Find fields without labels: watershed basins of a season's gradients, merged while their borders are faint.

Each cell of a fixed grid is segmented with a halo. Two regions that meet at a seam are one field if the cells
on both sides say so. docs/methods.md has the trials behind the constants.
"""

from functools import partial
from itertools import chain
from typing import NamedTuple

import dask.array as da
import numpy as np

from geohmm.analysis.maps import build_chunks
from geohmm.compute.store import compressed, unpack
from geohmm.engine.cells import Layout
from geohmm.engine.scene import Scene
from geohmm.io.raster.nodata import with_nan_gaps
from geohmm.io.reader import ReadWindow
from geohmm.io.source import Source
from geohmm.model.clusters import MOST_AXES
from geohmm.training.groups import linked, ranks
from geohmm.window import Window

CELL, HALO = 384, 32
RIDGE = 0.1  # of each band's variance, so that whitening does not magnify the finest noise
CONTRAST_POWER = 0.1
FAINT = 0.98  # the cost under which two regions merge
TINY = 1e-9


class Regions(NamedTuple):
    """A cell's regions, numbered from 1, with 0 where no date is clear."""

    packed: bytes
    last: int
    sides: list[np.ndarray]  # top, bottom, left and right, each as the pixels inside and those beyond


def number_fields(scene: Scene, chunks: int | None) -> da.Array:
    """Return a number (y, x) for each field, or 0. The numbers do not depend on `chunks`."""
    layout, numbers = Layout.of(scene.grid.extent, CELL, chunks or CELL), scene.named_bands.image_numbers
    images = [np.flatnonzero(numbers == number) for number in np.unique(numbers[~scene.named_bands.timeless])]
    work = partial(_segment_chunk, scene.storage.nodata, images, layout.extent)
    parts = Source(scene.pixels, layout.chunk).map(work, layout.chunks, halo=HALO, title="Finding fields")
    cells = dict(sorted(chain(*parts)))
    *starts, count = np.cumsum([1, *(regions.last + 1 for regions in cells.values())])
    sides = {
        (cell.top, cell.left): [np.where(side > 0, side + start, 0) for side in regions.sides]
        for (cell, regions), start in zip(cells.items(), starts, strict=True)
    }
    links = [np.empty((2, 0), int)]
    for (top, left), (_, bottom, _, right) in sides.items():
        if below := sides.get((top + CELL, left)):
            links.append(_joined(bottom, below[0]))
        if beside := sides.get((top, left + CELL)):
            links.append(_joined(right, beside[2]))
    fields = linked(count, np.hstack(links)).astype(np.int32)
    fields[starts] = 0
    arguments = (
        (regions.packed, cell.shape, table)
        for (cell, regions), table in zip(cells.items(), np.split(fields, starts)[1:], strict=True)
    )
    return build_chunks(da.empty(layout.extent.shape, dtype=np.int32, chunks=CELL), _renumbered, arguments)


def _renumbered(packed: bytes, shape: tuple[int, int], table: np.ndarray) -> np.ndarray:
    return table[unpack(packed, shape, np.int32)]


def _joined(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the pairs of regions (2, pair) that both cells take for one along most of their seam."""
    pairs, pair = np.unique([one[0], other[0]], axis=1, return_inverse=True)
    agree = (one[0] == one[1]) & (other[0] == other[1])
    return pairs[:, (2 * np.bincount(pair, agree) > np.bincount(pair)) & pairs.all(0)]


def _segment_chunk(
    nodata: np.ndarray, images: list[np.ndarray], extent: Window, read: ReadWindow, chunk: Window
) -> list[tuple[Window, Regions]]:
    found = []
    for cell in chunk.cut(CELL):
        around = cell.grown(HALO) & extent
        ringed = np.pad(find_regions(read(around), nodata, images), 1)[
            cell.grown(1).within(around.grown(1)).slices
        ]
        ringed = (ranks(np.append(0, ringed))[1:].reshape(ringed.shape)).astype(np.int32)
        sides = [lines[at, 1:-1] for lines in (ringed, ringed.T) for at in ([1, 0], [-2, -1])]
        found.append((cell, Regions(compressed(ringed[1:-1, 1:-1].copy()), ringed.max(), sides)))
    return found


def find_regions(stored: np.ndarray, nodata: np.ndarray, images: list[np.ndarray]) -> np.ndarray:
    """Number the regions (y, x) of stored values (band, y, x) from 1. `images` lists each date's bands."""
    total, dates = np.zeros((2, *stored.shape[1:]), np.float32)
    whitenings = []
    for bands in images:
        values = with_nan_gaps(stored[bands], nodata[bands]).astype(np.float32, copy=False)
        if (whiten := _whitening(values)) is not None:
            size, is_clear = _gradient(np.tensordot(whiten, values, 1))
            total += size
            dates += is_clear
            whitenings.append((bands, whiten))
    if not dates.any():
        return np.zeros(dates.shape, int)
    gradient = np.divide(total, dates, out=np.full_like(total, np.inf), where=dates > 0)
    floors, basins = _basins(gradient)
    # The floor of a basin is its purest pixel, and stands for it.
    series = with_nan_gaps(stored.reshape(len(stored), -1)[:, floors], nodata)
    series = np.ma.masked_invalid(np.vstack([whiten @ series[bands] for bands, whiten in whitenings]))
    series = (series - series.mean(1, keepdims=True)).filled(0).astype(np.float32)
    axes = np.linalg.eigh(series @ series.T)[1][:, -MOST_AXES:]
    merged = _merge(gradient, basins, series.T @ axes / np.sqrt(len(series)))
    return np.where(dates > 0, merged[basins] + 1, 0)


def _whitening(image: np.ndarray) -> np.ndarray | None:
    """Return the matrix after which neighbours differ by about 1 in every band; None under cloud."""
    steps = np.diff(image[:, ::3], axis=2).reshape(len(image), -1)
    steps = steps[:, np.isfinite(steps).all(0)].astype(float)
    if steps.shape[1] <= 2 * len(image):
        return None
    covariance = steps @ steps.T / steps.shape[1]
    ridge = np.diag(np.where(covariance.diagonal() > 0, RIDGE * covariance.diagonal(), 1))
    return np.linalg.inv(np.linalg.cholesky(covariance + ridge)).astype(np.float32)


def _gradient(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's root mean square step to its clear neighbours, and whether it has any."""
    squares, counts = np.zeros((2, *image.shape[1:]), np.float32)
    for first, second in (np.s_[:-1, :], np.s_[1:, :]), (np.s_[:, :-1], np.s_[:, 1:]):
        steps = image[:, *first] - image[:, *second]
        square = np.einsum("byx,byx->yx", steps, steps)
        is_clear, square = square >= 0, np.fmax(square, 0)
        for side in first, second:
            squares[side] += square
            counts[side] += is_clear
    return np.sqrt(squares * (4 / len(image)) / counts.clip(1)), counts > 0


def _basins(gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Let each pixel drain to its lowest neighbour. Return the pixels that drain nowhere, and the basins."""
    around, width = np.pad(gradient, 1, constant_values=np.inf), gradient.shape[1]
    lowest = np.argmin(
        [gradient, around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]], 0
    )
    lowest = (lowest * np.isfinite(gradient)).ravel()
    floor = _roots(np.arange(gradient.size) + np.array([0, -width, width, -1, 1])[lowest])
    is_floor = (lowest == 0) & np.isfinite(gradient.ravel())
    return np.flatnonzero(is_floor), (np.cumsum(is_floor) - 1).clip(0)[floor].reshape(gradient.shape)


def _roots(parents: np.ndarray) -> np.ndarray:
    while ((higher := parents[parents]) != parents).any():
        parents = higher
    return parents


def _merge(gradient: np.ndarray, basins: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Return each basin's region, once neighbours that are each other's cheapest have merged in rounds.

    The cost is `(border / inside) x (distance / inside) ** CONTRAST_POWER`, from the mean gradients along the
    border and inside both regions, and the distance between their mean `series` (basin, axis).
    """
    count, is_clear = len(series), np.isfinite(gradient)
    one, other, near, far = (
        np.append(part[rows, :], part[:, rows])
        for part in (basins, gradient)
        for rows in (np.s_[:-1], np.s_[1:])
    )
    touch = np.isfinite(near + far)
    one, other, height = one[touch], other[touch], np.maximum(near, far)[touch]
    length, region = np.ones_like(height), np.arange(count)
    pixels = np.bincount(basins[is_clear])
    sums = np.column_stack(
        [pixels, np.bincount(basins[is_clear], gradient[is_clear]), series * pixels[:, None]]
    )
    while True:
        apart = one != other
        pairs, pair = np.unique((np.minimum(one, other) * count + np.maximum(one, other))[apart], False, True)
        (one, other), height, length = (
            np.divmod(pairs, count),
            *(np.bincount(pair, part[apart]) for part in (height, length)),
        )
        inside = (sums[one, 1] + sums[other, 1]) / (sums[one, 0] + sums[other, 0]) + TINY
        cost = height / length / inside
        means = (sums[:, 2:] / sums[:, :1]).astype(np.float32)
        steps = means[one] - means[other]
        cost *= (np.sqrt(np.einsum("pa,pa->p", steps, steps)) / inside) ** CONTRAST_POWER
        cheapest = np.full(count, FAINT)
        for end in one, other:
            np.minimum.at(cheapest, end, cost)
        if not (joins := (cost == cheapest[one]) & (cost == cheapest[other])).any():
            return region
        parents = np.arange(count)
        parents[other[joins]] = one[joins]
        parents = _roots(parents)
        stays = parents == np.arange(count)
        np.add.at(sums, parents[~stays], sums[~stays])
        numbers = (np.cumsum(stays) - 1)[parents]
        one, other, region, sums, count = (
            numbers[one],
            numbers[other],
            numbers[region],
            sums[stays],
            stays.sum(),
        )
