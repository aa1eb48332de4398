"""Fill that no nodata value declares. The rules look at fixed places, so no seed affects them.

1. -9999, -32767, -32768, -99999 and anything past 1e30 are gaps in any band.
2. 0, -999, 32767 and 65535 are gaps where all of three or more bands of an image hold one of them.
3. Where nothing is declared, so is such a value or 255 that all bands hold along a stretch of the edge.
4. In a series of one band, so is 0, -3000 or -28672 if it comes and goes and is a spike in the histogram.
5. A value on which a class was trained is ground.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, product

import dask.array as da
import numpy as np

from geohmm.io.products.granule import TIMELESS, Band, Granule
from geohmm.io.raster.array import ArrayRaster
from geohmm.io.raster.nodata import storables
from geohmm.io.scene.bands import Image

log = logging.getLogger("geohmm")

_IMPOSSIBLE = (-32768, -9999, -32767, -99999)
_HUGE = 1e30
_JOINT = (0, -999, 32767, 65535)
FILLS = (*_JOINT, 255, *_IMPOSSIBLE)
_CLOUDS = (-3000, -28672, 0)  # as MODIS and Earth Engine write masked pixels
ENOUGH_BANDS = 3

_PROBES = 6  # granules of a kind; reading the edges of every date would cost half as much as the run
_WINDOW, _STRETCH = 96, 32  # pixels
_MOST = 8  # of the twelve stretches


def bands_that_show_fill(granule: Granule, variables: Sequence[str]) -> tuple[str, ...]:
    """Further variables to read, so that rule 2 does not depend on the choice of bands."""
    own = [name for name in granule.variables if name in variables]
    if granule.product or not own or not _may_have_joint_fill(granule):
        return ()
    band = granule.bands[0]
    if 0 in (*band.fills, band.opened.nodata[band.index - 1]):
        return ()
    return tuple(name for name in granule.variables if name not in own)[: max(ENOUGH_BANDS - len(own), 0)]


def with_undeclared_fill(images: Sequence[Image], *, edges: bool, compute: bool) -> list[Image]:
    """Apply rules 1 and 2, and rules 3 and 4 if `edges`: to a Dask array only if we may `compute`."""
    kinds = defaultdict(list)
    for granule in (granule for image in images for granule in image.granules):
        band = granule.bands[0]
        # An export's fills are those of its sensor, so only its file declares anything.
        fills = band.opened.nodata if granule.product else [v for one in granule.bands for v in one.fills]
        is_declared = storables(fills, band.dtype) or granule.flags or granule.untouched or 0 in band.fills
        if edges and not is_declared and (compute or not is_lazy(granule)):
            kinds[granule.variables].append(granule)
    found: dict[int, float | None] = {}
    for granules in kinds.values():
        probes = granules[:: -(-len(granules) // _PROBES)]
        borders = (_border_of(granule) for granule in probes if not granule.product)
        fill = _clouds_of(probes)
        fill = next((border for border in borders if border is not None), None) if fill is None else fill
        found |= dict.fromkeys(map(id, granules), fill)
    return [
        replace(image, granules=tuple(_with_fill(one, found.get(id(one))) for one in image.granules))
        for image in images
    ]


def is_lazy(granule: Granule) -> bool:
    """Whether reading it would compute a Dask array of the user's."""
    return any(isinstance(band.raster, ArrayRaster) and band.raster.is_lazy for band in granule.bands)


def sample_windows(height: int, width: int) -> list[tuple[slice, slice]]:
    """The corners, the middle of each side and the centre."""
    return list(product(_thirds(height, _WINDOW), _thirds(width, _WINDOW)))


def _may_have_joint_fill(granule: Granule) -> bool:
    is_outlined = any(flag.is_outline for flag in granule.flags)
    return len(granule.variables) >= ENOUGH_BANDS and not (
        is_outlined or granule.untouched or granule.step == TIMELESS
    )


def _with_fill(granule: Granule, border: float | None) -> Granule:
    if granule.untouched:
        return granule
    first = granule.bands[0]
    usual = _JOINT if _may_have_joint_fill(granule) else ()
    joint = [value for value in storables((*usual, border), first.dtype) if value not in first.fills]
    bands = []
    for band in granule.bands:
        dtype = np.dtype(band.dtype)
        # An unsigned band has no impossible value with which to mark gaps, so it gives up its greatest.
        spare = np.iinfo(dtype).max if joint and not band.fills and dtype in ("uint16", "uint32") else None
        suspect = storables((*_IMPOSSIBLE, spare, border if border == -999 else None), dtype)
        valid = band.valid or ((-_HUGE, _HUGE) if dtype.kind == "f" else None)
        bands.append(replace(band, suspect=suspect, valid=valid, ceiling=65534 if spare == 65535 else None))
    return replace(
        granule,
        bands=tuple(bands),
        joint_fills=tuple(min(value, bands[0].ceiling or value) for value in joint),
    )


def _border_of(granule: Granule) -> float | None:
    """Rule 3. Any other value counts if more than three bands hold it along most of the edge."""
    shape = granule.grid.shape
    bands = [band for band in granule.bands if band.opened.grid.shape == shape]
    bands = bands[:: -(-len(bands) // _PROBES)]
    windows = sample_windows(*shape)
    values = _read(bands, windows)
    flat: Counter[float] = Counter()
    for stretch in _stretches(shape, windows, values):
        if stretch[0].size >= 8 and (stretch == stretch.flat[0]).all():
            flat[float(stretch.flat[0])] += 1
    # Sea level and flat ground are real.
    usual = [fill for fill in FILLS if granule.step != TIMELESS or fill not in (0, 255)]
    is_plain = len(bands) <= ENOUGH_BANDS  # in a picture, any value may be a plain background
    found = [
        v for v, count in flat.items() if v in usual or abs(v) > _HUGE or (count >= _MOST and not is_plain)
    ]
    if _is_spike(-999, np.concatenate([part.ravel() for part in values]), 3):
        found.append(-999.0)
    for value in found[:1]:
        log.warning(
            "%s has a border of %g that it does not declare as nodata, which is left out; "
            "pass --nodata to say which value is fill, or --nodata nan if none is.", granule.name, value,
        )  # fmt: skip
        return value
    for value in (value for value, count in flat.items() if count >= _MOST and granule.step != TIMELESS):
        log.warning(
            "%s has a border of %g, which will get a class; if it is fill, pass --nodata.",
            granule.name,
            value,
        )
    return None


def _clouds_of(dates: Sequence[Granule]) -> float | None:
    """Rule 4. Pixels that hold the value on every date do not count: they may be water."""
    first = dates[0]
    bands = [one.bands[0] for one in dates if one.grid.shape == first.grid.shape]
    if len(first.bands) > 1 or len({(one.date, one.step) for one in dates}) < 2 or len(bands) < 2:
        return None
    parts = _read(bands, sample_windows(*first.grid.shape))
    values = np.concatenate([part.reshape(len(bands), -1) for part in parts], axis=1)
    reach = 3 if (np.nan_to_num(values) % 1 == 0).all() else 3e-4  # an index x 10,000, or as it is
    for fill in _CLOUDS:
        if fill not in bands[0].fills and _is_spike(fill, values[:, (values != fill).any(0)], reach):
            log.warning(
                "%s and its other dates have patches of %g, which are left out as undeclared nodata; "
                "pass --nodata nan if they are ground.", first.name, fill,
            )  # fmt: skip
            return fill
    return None


def _is_spike(value: float, values: np.ndarray, reach: float) -> bool:
    """Whether it is ten times as common as all the other values within `reach` of it."""
    near = values[(values >= value - reach) & (values <= value + reach)]
    return (near == value).sum() > 10 * ((near != value).sum() + 1)


def _read(bands: Sequence[Band], windows: Sequence[tuple[slice, slice]]) -> list[np.ndarray]:
    """Stored values (band, y, x) of each window, in one computation."""
    parts: list[list] = [[] for _ in windows]
    for _, group in groupby(bands, lambda band: id(band.raster)):
        own = list(group)
        source = own[0].opened
        read = source.chunks if isinstance(source, ArrayRaster) and source.is_chunked else source.read
        for part, window in zip(parts, windows, strict=True):
            part.append(read([band.index for band in own], *window))
    return [np.concatenate(part) for part in da.compute(parts)[0]]


def _stretches(
    shape: tuple[int, int], windows: Sequence[tuple[slice, slice]], values: Sequence[np.ndarray]
) -> Iterator[np.ndarray]:
    """Values (band, pixel) at both ends and in the middle of each side."""
    for axis, edge in product((0, 1), (0, -1)):
        for span in _thirds(shape[1 - axis], _STRETCH):
            for window, part in zip(windows, values, strict=True):
                across, along = window[axis], window[1 - axis]
                at_edge = across.start == 0 if edge == 0 else across.stop == shape[axis]
                if at_edge and along.start <= span.start and span.stop <= along.stop:
                    yield part.take(edge, axis + 1)[:, span.start - along.start : span.stop - along.start]
                    break


def _thirds(size: int, length: int) -> list[slice]:
    length = min(length, size)
    return [slice(start, start + length) for start in sorted({0, (size - length) // 2, size - length})]
