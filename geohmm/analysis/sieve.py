"""A minimum mapping unit: patches under an area join their neighbours.

Each chunk settles the patches that it can and reports the few whose fate hangs on its edges. Those are
settled together, and painted in when a chunk is asked for. The result is that of the uncut map.
"""

from dataclasses import replace
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from geohmm.analysis.maps import build_chunks, checked_map
from geohmm.commands import checked
from geohmm.compute.store import compressed, unpack
from geohmm.errors import GeohmmError
from geohmm.files import PathLike
from geohmm.io.maps.open import MapSource, check_value_count, recut
from geohmm.io.maps.write import CreationOptions, check_raster_output, to_raster
from geohmm.io.pixel_area import UNITS_PER_PIXEL, PixelAreas
from geohmm.io.raster.array import CHUNK
from geohmm.io.raster.grid import Grid
from geohmm.io.source import SMALLEST_CHUNK
from geohmm.io.zonal import chunk_windows, map_chunks
from geohmm.kernels.patches import Patches, Runs, absorb_small, borders_of_small, paint_runs, turn_of
from geohmm.window import Window

CHUNK_SHAPE = (SMALLEST_CHUNK, CHUNK)  # a speckled chunk takes about 60 bytes a pixel


class Unsettled(NamedTuple):
    """A chunk's patches that are small, cut by its edge, or beside a small one.

    `borders` has rows of two such patches and their border's length. The value of each of the `edge_runs`,
    which touch the chunk's edge, is its patch.
    """

    patches: Patches
    borders: np.ndarray
    edge_runs: Runs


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
    sieved = sieve_codes(source.codes, *check_min_area(min_area, source.grid), source.unclassified)
    run = source.run or {}
    run = run | {"settings": run.get("settings", {}) | {"min_area": min_area}}
    result = replace(source, codes=sieved, run=run).to_array()
    if output is not None:
        to_raster(result, output, overwrite=overwrite, co=co)
    return result


def sieve_codes(
    codes: da.Array, areas: PixelAreas, least: int, fixed: tuple[int, ...], *, is_map: bool = True
) -> da.Array:
    """Merge the patches whose area is under `least`. Only a map is limited to few values."""
    if np.prod(codes.chunksize) > np.prod(CHUNK_SHAPE):
        codes = recut(codes, CHUNK_SHAPE)
    arguments = [(window, areas, least, fixed, is_map) for window in chunk_windows(codes)]
    painted, open_runs, unsettled = zip(*map_chunks(codes, _sieve_chunk, arguments, "Sieving"), strict=True)
    values = [part.astype(codes.dtype) for part in _settle_together(unsettled, least)]
    return build_chunks(
        codes, _finish_chunk, zip(chunk_windows(codes), painted, open_runs, values, strict=True)
    )


def check_min_area(min_area: float, grid: Grid) -> tuple[PixelAreas, int]:
    """Return the pixel areas of `grid`, and `min_area` in their unit. Refuse a grid that has no hectares."""
    if not 0 <= min_area < np.inf:
        raise GeohmmError(f"--min-area is {min_area}; give an area in hectares, such as 0.5")
    areas = PixelAreas(grid)
    if np.isnan(areas.hectares):
        raise GeohmmError("--min-area needs hectares, and the map has no CRS or pixel size; georeference it")
    # Without the allowance, rounding would decide whether ten 0.09 ha pixels reach 0.9 ha.
    return areas, min(int(min_area / areas.hectares * (1 - 1 / UNITS_PER_PIXEL)), 2**62)


def _absorb(
    pieces: Patches, contacts: np.ndarray, cut: np.ndarray | list, min_area: int
) -> tuple[np.ndarray, Patches, np.ndarray]:
    """Join pieces into patches, and merge the small ones unless that depends on the pieces that are `cut`.

    Returns each piece's patch, the patches, and the borders of those that are still small.
    """
    patch, patches = pieces.merge(contacts)
    is_cut, is_small = np.isin(np.arange(len(patches.area)), patch[cut]), patches.area < min_area
    borders, small = borders_of_small(patch, contacts, is_small), np.flatnonzero(is_small)
    queue = small[np.argsort(turn_of(patches.pixels[small], patches.first_pixel[small]))]
    kind, codes = pd.factorize(patches.value, sort=True)
    merged = absorb_small(patches, kind, codes, is_cut, borders, queue, min_area)
    return merged.take(patch), patches, borders_of_small(merged, borders, patches.area < min_area)


def _sieve_chunk(
    chunk: np.ndarray, window: Window, areas: PixelAreas, min_area: int, fixed: tuple[int, ...], is_map: bool
) -> tuple[bytes, Runs, Unsettled]:
    """Return the chunk with what it can settle painted in, the runs that may still change, and their patches.

    The `fixed` values neither change nor spread. The value of each run that is returned is its patch.
    """
    runs = Runs.of(chunk, window, areas.within(window), fixed)
    if is_map:
        check_value_count(len(pd.unique(runs.value)))
    at_edge = runs.touch(window)
    patch, patches, borders = _absorb(*runs.pieces(), at_edge, min_area)
    painted = _painted(chunk, window, runs._replace(value=patch), patches.value)
    chosen = np.union1d(patch[at_edge], borders[:, :2])
    number = np.full(len(patches.area), -1, np.int32)
    number[chosen] = np.arange(len(chosen))
    borders[:, :2], runs = number[borders[:, :2]], runs._replace(value=number.take(patch))
    still_open = ((patches.area < min_area) & (number >= 0)).take(patch)
    unsettled = Unsettled(patches.take(chosen), borders.copy(), runs.take(at_edge))
    return compressed(painted), runs.take(still_open), unsettled


def _settle_together(chunks: tuple[Unsettled, ...], min_area: int) -> list[np.ndarray]:
    """Return the final values of each chunk's unsettled patches."""
    patches, borders, edge_runs = zip(*chunks, strict=True)
    *firsts, _ = np.cumsum([0, *(len(part.area) for part in patches)])
    edge = Runs.join(runs._replace(value=runs.value + at) for runs, at in zip(edge_runs, firsts, strict=True))
    contacts = edge.pieces()[1]
    contacts[:, :2] = edge.value[contacts[:, :2]]
    one, other = np.searchsorted(firsts, contacts.T[:2], "right")
    within = [part + np.array([at, at, 0], np.int32) for part, at in zip(borders, firsts, strict=True)]
    pieces = Patches(*map(np.concatenate, zip(*patches, strict=True)))
    patch, merged, _ = _absorb(pieces, np.vstack([contacts[one != other], *within]), [], min_area)
    return np.split(merged.value[patch], firsts[1:])


def _finish_chunk(window: Window, painted: bytes, open_runs: Runs, values: np.ndarray) -> np.ndarray:
    return _painted(unpack(painted, window.shape, values.dtype), window, open_runs, values)


def _painted(chunk: np.ndarray, window: Window, runs: Runs, values: np.ndarray) -> np.ndarray:
    """Return a copy of the chunk at `window`, in which each run has the value of its patch."""
    chunk, (top, _, left, _) = chunk.copy(), window
    paint_runs(chunk, runs.row - top, runs.start - left, runs.stop - left, values.take(runs.value))
    return chunk
