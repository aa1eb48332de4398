"""Fill that no nodata value declares. The rules look at fixed places, so no seed affects them.

1. -9999, -32767, -32768, -99999 and anything past 1e30 are gaps in any band.
2. 0, -999, 32767 and 65535 are gaps where all of three or more bands of an image hold one of them.
3. Where nothing is declared, so is such a value or 255 that all bands hold along a stretch of the edge.
4. In a series of one band, so is 0, -3000 or -28672 if it comes and goes and is a spike in the histogram.
5. A value on which a class was trained is ground.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, product
from typing import Any

import numpy as np

from geohmm.errors import log
from geohmm.io.products.granule import Granule, read_samples
from geohmm.io.raster.nodata import storables
from geohmm.io.scene.bands import Image
from geohmm.window import Window

_IMPOSSIBLE = (-32768, -9999, -32767, -99999)
_HUGE = 1e30
_JOINT = (0, -999, 32767, 65535)
FILLS = (*_JOINT, 255, *_IMPOSSIBLE)
_CLOUDS = (-3000, -28672, 0)  # as MODIS and Earth Engine write masked pixels
ENOUGH_BANDS = 3

_PROBES = 6  # granules of a kind; reading the edges of every date would cost half as much as the run
_WINDOW, _STRETCH = 96, 32  # pixels
_MOST = 8  # of the twelve stretches


def bands_that_show_fill(granule: Granule, variables: set[str]) -> list[str]:
    """Return further variables to read, so that rule 2 does not depend on the choice of bands."""
    chosen, first = variables.intersection(granule.variables), granule.bands[0]
    if (
        granule.product
        or not chosen
        or not _may_have_joint_fill(granule)
        or 0 in (*first.fills, first.nodata)
    ):
        return []
    return [name for name in granule.variables if name not in chosen][: max(ENOUGH_BANDS - len(chosen), 0)]


def with_undeclared_fill(images: Sequence[Image], *, edges: bool, compute: bool) -> list[Image]:
    """Apply rules 1 and 2, and rules 3 and 4 if `edges`: to a Dask array only if we may `compute`."""
    kinds = defaultdict(list)
    for granule in (granule for image in images for granule in image.granules):
        band = granule.bands[0]
        # An export's fills are those of its sensor, in a table too, so only its file declares anything.
        is_known = granule.product or granule.is_stated
        fills = band.opened.nodata if is_known else [v for one in granule.bands for v in one.fills]
        is_declared = storables(fills, band.dtype) or granule.masks or granule.untouched or 0 in band.fills
        if edges and not is_declared and (compute or not granule.is_lazy):
            kinds[granule.variables].append(granule)
    found: dict[Granule, float | None] = {}
    for granules in kinds.values():
        probes = _some_of(granules)
        borders = (_border_of(granule) for granule in probes if not granule.product)
        shown = (fill for fill in chain([_clouds_of(probes)], borders) if fill is not None)
        found |= dict.fromkeys(granules, next(shown, None))
    return [
        replace(image, granules=tuple(_with_fill(one, found.get(one)) for one in image.granules))
        for image in images
    ]


def _some_of(items: list[Any]) -> list[Any]:
    return items[:: math.ceil(len(items) / _PROBES)]


def sample_windows(shape: tuple[int, ...]) -> list[Window]:
    """Return windows at the corners, the middle of each side and the centre."""
    return [Window(*rows, *cols) for rows, cols in product(*(_thirds(size, _WINDOW) for size in shape))]


def _may_have_joint_fill(granule: Granule) -> bool:
    is_outlined = any(flag.is_outline for flag in granule.masks)
    return len(granule.variables) >= ENOUGH_BANDS and not (
        is_outlined or granule.untouched or granule.is_timeless
    )


def _with_fill(granule: Granule, border: float | None) -> Granule:
    """Apply rules 1 and 2, and add the `border` that rules 3 and 4 have found."""
    if granule.untouched:
        return granule
    first, joint = granule.bands[0], [border]
    if _may_have_joint_fill(granule):
        joint[:0] = _JOINT
    fills = [value for value in storables(joint, first.dtype) if value not in first.fills]
    bands = []
    for band in granule.bands:
        suspect, ceiling, valid = list(_IMPOSSIBLE), None, band.valid
        # An unsigned band has no impossible value with which to mark gaps, so it gives up its greatest.
        if fills and not band.fills and band.dtype in ("uint16", "uint32"):
            suspect.append(np.iinfo(band.dtype).max)
            ceiling = 65534 if band.dtype == "uint16" else None
        if border == -999:
            suspect.append(-999)
        if band.dtype.kind == "f":
            valid = valid or (-_HUGE, _HUGE)
        bands.append(replace(band, suspect=storables(suspect, band.dtype), valid=valid, ceiling=ceiling))
    return granule.with_bands(bands, joint_fills=tuple(min(fill, bands[0].ceiling or fill) for fill in fills))


def _border_of(granule: Granule) -> float | None:
    """Apply rule 3. Any other value counts if more than three bands hold it along most of the edge."""
    shape = granule.grid.shape
    bands = _some_of([band for band in granule.bands if band.opened.grid.shape == shape])
    values = read_samples(bands, windows := sample_windows(shape))
    flat: Counter[float] = Counter()
    for edge in _stretches(*shape):
        window, part = next(pair for pair in zip(windows, values, strict=True) if pair[0] & edge == edge)
        stretch = part[:, *edge.within(window).slices]
        if edge.size >= 8 and (stretch == stretch.flat[0]).all():
            flat[float(stretch.flat[0])] += 1
    # Sea level and flat ground are real.
    usual = [fill for fill in FILLS if not granule.is_timeless or fill not in (0, 255)]
    is_plain = len(bands) <= ENOUGH_BANDS  # in a picture, any value may be a plain background
    found = [
        v for v, count in flat.items() if v in usual or abs(v) > _HUGE or (count >= _MOST and not is_plain)
    ]
    if _is_spike(-999, np.array(values), 3):
        found.append(-999.0)
    for value in found[:1]:
        log.warning(
            "%s has a border of %g that it does not declare as nodata, which is left out; "
            "pass --nodata to say which value is fill, or --nodata nan if none is.", granule.name, value,
        )  # fmt: skip
        return value
    for value, count in flat.items():
        if count >= _MOST and not granule.is_timeless:
            log.warning(
                "%s has a border of %g, which will get a class; if it is fill, pass that value as --nodata.",
                granule.name, value,
            )  # fmt: skip
    return None


def _clouds_of(dates: Sequence[Granule]) -> float | None:
    """Apply rule 4. Pixels that hold the value on every date do not count, as they may be water."""
    first = dates[0]
    bands = [one.bands[0] for one in dates if one.grid.shape == first.grid.shape]
    if len(first.bands) > 1 or len({(one.when) for one in dates}) < 2 or len(bands) < 2:
        return None
    values = np.hstack(read_samples(bands, sample_windows(first.grid.shape)))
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
    """Return whether it is ten times as common as all the other values within `reach` of it."""
    near = values[(values >= value - reach) & (values <= value + reach)]
    return (near == value).sum() > 10 * ((near != value).sum() + 1)


def _stretches(height: int, width: int) -> list[Window]:
    """Return the stretches of edge at both ends and in the middle of each side."""
    across = [Window(row, row + 1, *cols) for row in (0, height - 1) for cols in _thirds(width, _STRETCH)]
    return across + [
        Window(*rows, col, col + 1) for col in (0, width - 1) for rows in _thirds(height, _STRETCH)
    ]


def _thirds(size: int, length: int) -> list[tuple[int, int]]:
    length = min(length, size)
    return [(start, start + length) for start in sorted({0, (size - length) // 2, size - length})]
