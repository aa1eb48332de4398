"""A minimum mapping unit: patches under an area join their neighbours.

Each block settles the patches that it can and reports the few whose fate hangs on its edges. Those are
settled together, and painted in when a block is asked for. The result is that of the uncut map.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import dask.array as da
import numpy as np
import xarray as xr

from geohmm.analysis.background import checked_map
from geohmm.analysis.blocks import Window, build_blocks, gather_blocks, windows_of
from geohmm.analysis.ground import UNITS_PER_PIXEL, Ground
from geohmm.analysis.patches import Runs
from geohmm.commands import checked
from geohmm.compute.store import compressed, unpack
from geohmm.errors import GeohmmError
from geohmm.files import PathLike
from geohmm.io.maps.open import MapSource, index_values, recut
from geohmm.io.maps.write import CreationOptions, check_raster_output, to_raster
from geohmm.io.raster.grid import Grid
from geohmm.kernels.patches import (
    absorb_small,
    borders_of_small,
    number_patches,
    paint_runs,
    sum_by_patch,
    turns_of,
)

BLOCK_SHAPE = (512, 2048)  # a speckled block takes about 60 bytes a pixel
BLOCK_PIXELS = BLOCK_SHAPE[0] * BLOCK_SHAPE[1]


class Rule(NamedTuple):
    ground: Ground
    min_area: int  # in the units of `ground`
    fixed: tuple[int, ...]  # values that neither change nor spread


class Patches(NamedTuple):
    value: np.ndarray
    area: np.ndarray
    pixels: np.ndarray
    first_pixel: np.ndarray  # row << 32 | column


class Draft(NamedTuple):
    """A block with what it could settle painted in, and the runs (row, start, stop, patch) still open."""

    compressed: bytes
    shape: tuple[int, ...]
    open_runs: tuple[np.ndarray, ...]


class Unsettled(NamedTuple):
    """A block's patches that are small, cut by its edge, or beside a small one."""

    patches: Patches
    borders: np.ndarray  # (patch, patch, length)
    edges: list[np.ndarray]  # the patch at each pixel of the top, bottom, left and right; -1 for none


@checked
def sieve(
    labels: MapSource,
    min_area: float,
    *,
    nodata: float | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    co: CreationOptions = None,
) -> xr.DataArray:
    """Merge every patch under `min_area` hectares into its neighbours.

    A patch is a group of pixels of one class that share sides. Smallest first, each takes the class
    that it shares the longest border with. Nodata and rejected pixels never change, so a small patch
    that only they surround stays.

    Parameters
    ----------
    labels
        A map, as for `open_map`.
    min_area
        The smallest patch to keep, in ground hectares.
    nodata
        A value of the map that marks gaps, besides any that it declares; NaN if every value is a class.
    output
        A .tif or .zarr to write the new map to.
    overwrite, co
        As for `to_raster`.

    Returns
    -------
    xarray.DataArray
        The new map. The old one is read once, now, and the result is held compressed.

    Examples
    --------
    >>> clean = geohmm.sieve("map.tif", min_area=1)
    >>> len(geohmm.polygonize(clean)) <= len(geohmm.polygonize("map.tif"))
    True
    """
    source = checked_map(labels, nodata)
    if output is not None:
        check_raster_output(output, overwrite=overwrite, co=co, inputs=[labels, source.files])
    rule = Rule(*check_min_area(min_area, source.grid), source.unclassified)
    codes = (
        source.codes if np.prod(source.codes.chunksize) <= BLOCK_PIXELS else recut(source.codes, BLOCK_SHAPE)
    )
    reports = gather_blocks(codes, _sieve_block, [(window, rule) for window in windows_of(codes)], "Sieving")
    drafts, unsettled = zip(*reports, strict=True)
    verdicts = _settle_together(unsettled, codes, rule.min_area)
    sieved = build_blocks(codes, _finish_block, list(zip(drafts, verdicts, strict=True)))
    run = source.run or {}
    run = run | {"settings": run.get("settings", {}) | {"min_area": min_area}}
    result = replace(source, codes=sieved, run=run).to_array()
    if output is not None:
        to_raster(result, output, overwrite=overwrite, co=co)
    return result


def check_min_area(min_area: float, grid: Grid) -> tuple[Ground, int]:
    """The pixel areas of `grid`, and `min_area` in their unit. Refuses a grid that has no hectares."""
    if not 0 <= min_area < np.inf:
        raise GeohmmError(f"--min-area is {min_area}; give an area in hectares, such as 0.5")
    ground = Ground.of(grid)
    if not ground.is_known:
        raise GeohmmError("--min-area needs hectares, and the map has no CRS or pixel size; georeference it")
    # Without the allowance, rounding would decide whether ten 0.09 ha pixels reach 0.9 ha.
    return ground, min(int(min_area / ground.unit_hectares * (1 - 1 / UNITS_PER_PIXEL)), 2**62)


def _absorb(patches: Patches, is_cut: np.ndarray, borders: np.ndarray, min_area: int) -> np.ndarray:
    small = np.flatnonzero(patches.area < min_area)
    queue = small[np.argsort(turns_of(patches.pixels[small], patches.first_pixel[small]))]
    codes = np.sort(index_values(patches.value)[0])
    kind = np.searchsorted(codes, patches.value).astype(np.int16)
    return absorb_small(kind, codes, *patches[1:], is_cut, borders, queue, min_area)


def _sieve_block(block: np.ndarray, window: Window, rule: Rule) -> tuple[Draft, Unsettled]:
    runs = Runs.of(block, rule.ground.weights(*window), rule.fixed)
    contacts = runs.contacts()
    patch, first = number_patches(runs.value, contacts)
    patches = Patches(
        runs.value[first],
        sum_by_patch(patch, runs.area, len(first)),
        sum_by_patch(patch, runs.stop - runs.start, len(first)),
        (runs.row[first].astype(np.int64) + window[0].start) << 32 | (runs.start[first] + window[1].start),
    )
    is_cut = np.zeros(len(first), bool)
    is_cut[patch[runs.touch_edge(block.shape)]] = True
    borders = borders_of_small(patch, contacts, patches.area < rule.min_area)
    merged = _absorb(patches, is_cut, borders, rule.min_area)
    patch, small = merged.take(patch), patches.area < rule.min_area
    painted = block.copy()
    paint_runs(painted, runs.row, runs.start, runs.stop, patch, patches.value.astype(block.dtype))

    borders = borders_of_small(merged, borders, small)
    chosen = np.union1d(merged[is_cut], borders[:, :2])
    number = np.full(len(first), -1, np.int32)
    number[chosen] = np.arange(len(chosen))
    borders[:, :2] = number[borders[:, :2]]
    still_open = np.flatnonzero((small & (number >= 0)).take(patch))
    open_runs = (*runs.take(still_open)[:3], number[patch[still_open]])
    edges = _edge_lines(runs, patch, number, block.shape)
    return (
        Draft(compressed(painted), block.shape, open_runs),
        Unsettled(Patches(*(column[chosen] for column in patches)), borders.copy(), edges),
    )


def _edge_lines(
    runs: Runs, patch: np.ndarray, number: np.ndarray, shape: tuple[int, ...]
) -> list[np.ndarray]:
    lines = [np.full(shape[axis], -1, np.int32) for axis in (1, 1, 0, 0)]
    for side, touching in enumerate(map(np.flatnonzero, runs.at_edges(shape))):
        row, start, stop = runs.take(touching)[:3]
        along = (start, stop) if side < 2 else (row, row + 1)
        paint_runs(lines[side][None], np.zeros_like(row), *along, patch[touching], number)
    return lines


def _settle_together(blocks: Sequence[Unsettled], codes: da.Array, min_area: int) -> list[np.ndarray]:
    """The final value of each block's unsettled patches."""
    offsets = np.cumsum([0, *(len(block.patches.value) for block in blocks)]).tolist()
    pieces = Patches(*map(np.concatenate, zip(*(block.patches for block in blocks), strict=True)))
    inner = [
        block.borders + np.array([at, at, 0], np.int32) for block, at in zip(blocks, offsets, strict=False)
    ]
    contacts = np.concatenate(inner + _seam_contacts(blocks, offsets, codes.numblocks[1]))
    patch, first = number_patches(pieces.value, contacts)
    first_pixel = pieces.first_pixel[first]
    np.minimum.at(first_pixel, patch, pieces.first_pixel)
    area, pixels = (sum_by_patch(patch, amounts, len(first)) for amounts in (pieces.area, pieces.pixels))
    patches = Patches(pieces.value[first], area, pixels, first_pixel)
    borders = borders_of_small(patch, contacts, area < min_area)
    merged = _absorb(patches, np.zeros(len(first), bool), borders, min_area)
    return np.split(patches.value[merged[patch]].astype(codes.dtype), offsets[1:-1])


def _seam_contacts(blocks: Sequence[Unsettled], offsets: list[int], across: int) -> list[np.ndarray]:
    seams = [(at - across, 1, at, 0) for at in range(across, len(blocks))]
    seams += [(at - 1, 3, at, 2) for at in range(len(blocks)) if at % across]
    contacts = []
    for one, one_side, other, other_side in seams:
        pairs = np.column_stack([blocks[one].edges[one_side], blocks[other].edges[other_side]])
        first = np.flatnonzero(np.diff(pairs, axis=0, prepend=-2).any(axis=1))
        found = np.column_stack(
            [pairs[first] + [offsets[one], offsets[other]], np.diff(first, append=len(pairs))]
        )
        contacts.append(found[pairs[first].min(axis=1) >= 0].astype(np.int32))
    return contacts


def _finish_block(draft: Draft, verdict: np.ndarray) -> np.ndarray:
    block = unpack(draft.compressed, draft.shape, verdict.dtype).copy()
    paint_runs(block, *draft.open_runs, verdict)
    return block
