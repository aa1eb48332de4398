"""Recognise exports by the names of their bands, and bring every product to reflectance.

Users rescale files and catalogues mislabel them, so names and metadata are checked against the pixels.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from heapq import nsmallest
from typing import Any
from zlib import crc32

import numpy as np

from geohmm.errors import GeohmmError, log
from geohmm.io.products.catalogue import EXPORTS, Product
from geohmm.io.products.granule import Band, Granule, read_samples
from geohmm.io.products.scaling import (
    SENTINEL2_SCALE,
    TEN_THOUSANDTHS,
    UNSCALED,
    Scaling,
    is_as_delivered,
    offset_shown,
)
from geohmm.io.raster.fetch import file_name, in_threads, natural_order
from geohmm.io.raster.file import Raster
from geohmm.io.raster.gdal import is_remote
from geohmm.io.raster.grid import Grid
from geohmm.window import Window

_SIDE = 128  # pixels of a sampled window
_CENTRE, _THIRDS = (0.4,), (0.0, 0.5, 1.0)  # 0.4 keeps the window off the corner where four blocks meet
_REFLECTANCE = (0.015, 1.3)  # where the upper quartile of a scene's red and near infrared lies
_DATES_SAMPLED = 5


def in_reflectance(granules: Sequence[Granule]) -> list[Granule]:
    """Give the granules the scale and offset of their sensor, unless they are reopened.

    Each holds one date.
    """
    done = {one: one for one in granules if not one.reopened}
    done |= _recognise_exports([one for one in done if not one.product])
    # Dates that are stored alike are judged together, since a cloudy one tells nothing alone.
    alike: dict[tuple[Any, ...], list[Granule]] = defaultdict(list)
    for given, one in done.items():
        if one.product and one.product.files:
            alike[one.product,].append(given)
        elif one.product:
            first = _known(one)[0]
            alike[one.product, first.dtype, first.scale, first.offset].append(given)
    for (product, *_), members in alike.items():
        dates = [done[given] for given in members]
        if not product.files:
            dates = _with_export_scaling(dates, product)
        if product.may_be_raised:
            dates = _with_true_offsets(dates, product)
        done |= zip(members, dates, strict=True)
    _check_units(list(done.values()))
    return [done.get(one, one) for one in granules]


def _recognise_exports(granules: Sequence[Granule]) -> dict[Granule, Granule]:
    """Map each granule that is an export to one with its product and its bands' common names.

    A date that shows no sign, for want of a band or a quality layer, follows those that share its bands.
    """
    signed, found = {one: _signed(one) for one in granules}, {}
    peers = {(product, frozenset(one.variables)) for one, product in signed.items() if product}
    for granule, product in signed.items():
        named = {name for name in granule.variables if name and not name.isdigit()}
        if not product and len(others := {other for other, names in peers if named & names}) == 1:
            product = others.pop()
        if product and (names := _common_names(granule, product)):
            bands = (band.called(names[band]) if band in names else band for band in granule.bands)
            found[granule] = granule.with_bands(bands, product=product)
    return found


def _signed(granule: Granule) -> Product | None:
    """Return the first export that has the granule's bands, and whose sign is among its names."""
    names = sorted((band.name for band in granule.bands), key=natural_order)
    layers = [mask.name for mask in granule.masks if mask.name]
    if not layers and len(names) > 1 and all(name.upper() == f"B{n}" for n, name in enumerate(names, 1)):
        return None  # these count the bands of any stack
    aliases = [alias for band in granule.bands for alias in band.aliases]
    text = " ".join([*names, *layers, *aliases, file_name(granule.name)])
    return next(
        (one for one in EXPORTS if re.search(one.sign, text, re.IGNORECASE) and _common_names(granule, one)),
        None,
    )


def _common_names(granule: Granule, product: Product) -> dict[Band, str]:
    """Return the bands' common names, or none if two would get the same, as B4_min and B4_max would."""
    images = [band for band in granule.bands if band.default]
    unnamed = all(name.isdigit() or not name for name in granule.variables)
    if product.in_order and unnamed and len(images) == len(product.bands):
        return dict(zip(images, product.bands, strict=True))
    names = {band: name for band in images if (name := _common_name(band, product))}
    if "nir" not in names.values():
        names |= {band: "nir" for band, name in names.items() if name == "nir08"}
    others = {band.name for band in granule.bands if band not in names}
    return names if len(set(names.values()) - others) == len(names) else {}


def _common_name(band: Band, product: Product) -> str | None:
    """Go by the band's name if it is a common name or a code, or else by one that holds just one code."""
    for name, code in product.bands.items():
        if band.name.lower() == name or _pattern(code).fullmatch(band.name):
            return name
    for label in (band.name, *band.aliases):
        if found := [name for name, code in product.bands.items() if _pattern(code).search(label)]:
            return found[0] if len(found) == 1 else None
    return None


@cache
def _pattern(code: str) -> re.Pattern[str]:
    """Match a code as a whole word. B4 and B04 are one code."""
    either = re.sub(r"^B0?(?=\d)", "B0?", code)
    return re.compile(rf"(?<![a-z\d])(?:{either})(?![a-z\d])", re.IGNORECASE)


def _known(granule: Granule) -> list[Band]:
    """Return the product's bands, without any that the user computed."""
    assert granule.product
    return [band for band in granule.bands if band.name in granule.product.bands and not band.absent]


def _probes(granule: Granule, *names: str) -> list[Band]:
    """Open these bands, or else the last one there is, as longer wavelengths are darker over water."""
    known = _known(granule)
    chosen = [band for name in names for band in known if band.name == name] or known[-1:]
    return [replace(band, raster=band.opened) for band in chosen]


def _scaled(granule: Granule, scaling: Scaling) -> Granule:
    """Give the product's bands a scaling.

    Unless that leaves them as they are, they get its fill values too.
    """
    assert granule.product
    fills, (scale, offset) = () if scaling == UNSCALED else granule.product.fills, scaling
    scaled = {
        band: replace(band, scale=scale, offset=offset, fills=band.fills + fills) for band in _known(granule)
    }
    return granule.with_bands(scaled.get(band, band) for band in granule.bands)


def _sample(bands: Sequence[Band], places: Sequence[float]) -> dict[str, np.ndarray]:
    """Return values at the same places in each band, flat, with NaN at gaps.

    They come from overviews where all files have them, or else from windows at `places` along each side.
    """
    parts = list(map(_overview, bands))
    if not all(parts):
        # The size is a share of the scene, which bands of any resolution have.
        size = np.minimum(np.divide(_SIDE, bands[0].opened.grid.shape), 1)
        starts = np.unique(list(itertools.product(places, repeat=2)) * (1 - size), axis=0)
        parts = [
            read_samples([band], [_window(band.opened.grid, start, size) for start in starts])
            for band in bands
        ]
    return {
        band.name: np.concatenate(
            [_ground(band, values[0], like.shape[1:]) for values, like in zip(found, parts[0], strict=True)]
        )
        for band, found in zip(bands, parts, strict=True)
    }


def _overview(band: Band) -> list[np.ndarray]:
    """Read the whole of a band from an overview, if its file has one that is small enough."""
    raster = band.opened
    if not isinstance(raster, Raster) or max(shape := raster.grid.shape) > 1024 * raster.overview:
        return []
    if is_remote(raster.name) and raster.name.endswith(".jp2"):  # its overview needs the whole file
        return []
    factor = min(raster.overview, max(shape) // _SIDE or 1)
    out = np.empty((1, *(size // factor or 1 for size in shape)), band.dtype)
    step = max(out.shape) // (2 * _SIDE) or 1
    return [raster.decode([band.index], raster.grid.extent, out)[:, ::step, ::step]]


def _window(grid: Grid, start: np.ndarray, size: np.ndarray) -> Window:
    """Return the window whose corner and size are these shares of a grid."""
    shape, corner = np.ceil(size * grid.shape).astype(int).tolist(), (start * grid.shape).astype(int).tolist()
    return Window.of(shape).moved(*corner) & grid.extent


def _ground(band: Band, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize values, and blank gaps and their neighbours, into which overviews blend the fill."""
    values = values[
        np.ix_(*(np.arange(new) * old // new for new, old in zip(shape, values.shape, strict=True)))
    ]
    gaps = np.isin(values, [0, *band.fills, band.nodata or 0])
    for _ in "yx":
        gaps = np.pad(gaps, ((1, 1), (0, 0)))
        gaps = (gaps[:-2] | gaps[1:-1] | gaps[2:]).T
    return np.where(gaps, np.nan, values).ravel()


def _with_export_scaling(dates: list[Granule], product: Product) -> list[Granule]:
    """Take the sensor's scaling, or else 1/10,000, if it gives reflectances. A file's tags come first."""
    first, usual = _known(dates[0])[0], product.scaling
    assert not callable(usual)
    tagged = (first.scale, first.offset) not in (UNSCALED, (1 / usual[0], 0))  # MOD13's tag is a divisor
    if tagged or usual == UNSCALED or first.dtype.itemsize == 1:
        return dates
    quartiles = []
    for date in dates[:: math.ceil(len(dates) / _DATES_SAMPLED)]:
        for places in _CENTRE, _THIRDS:
            values = np.array(list(_sample(_probes(date, "red", "nir"), places).values()))
            if np.isfinite(values).any():
                quartiles.append(np.nanpercentile(values, 75))
                break
    for scale, offset in usual, TEN_THOUSANDTHS:
        if (
            quartiles
            and _REFLECTANCE[0] < np.median(quartiles) * scale + np.nan_to_num(offset) < _REFLECTANCE[1]
        ):
            return [_scaled(date, (scale, offset)) for date in dates]
    return dates


def _check_units(granules: Sequence[Granule]) -> None:
    """Refuse a band that is reflectance on one date and digital numbers on another."""
    bands = {band: one for one in granules for band in one.bands if band.default and not band.absent}
    scaled = {band.name: one for band, one in bands.items() if one.product and band.scale != 1}
    for band, granule in bands.items():
        if band.name in scaled and band.is_unscaled:
            raise GeohmmError(
                f"{band.name} is reflectance in {scaled[band.name].name}, but in unknown units in "
                f"{granule.name}; put its metadata file beside it, or tag it with gdal_edit -scale"
            )


def _with_true_offsets(dates: list[Granule], product: Product) -> list[Granule]:
    """Settle the offsets by the pixels, then the metadata, then the nearest date that has none either."""
    check = partial(in_threads, partial(_with_offset_shown, product=product), remote=dates[0].is_remote)
    # A catalogue errs alike in all that it processed alike, so a few of those stand for the rest.
    batches = defaultdict(list)
    for date in dates:
        offset = _known(date)[0].offset
        batches[(date.batch, offset) if date.batch and not math.isnan(offset) else date].append(date)
    # Going by a hash, one more date seldom changes the choice, so --cache still has their pixels.
    few = [
        date
        for batch in batches.values()
        for date in nsmallest(_DATES_SAMPLED, batch, lambda one: crc32(str(one.date).encode()))
    ]
    found = dict(zip(few, check(few), strict=True))
    doubted = [
        batch
        for batch in batches.values()
        if any(_differ(one, found[one][0]) for one in batch if one in found)
    ]
    rest = [date for batch in doubted for date in batch if date not in found]
    found |= zip(rest, check(rest), strict=True)
    checked = [found.get(date, (date, None)) for date in dates]
    shown = {at: offset for at, (_, offset) in enumerate(checked) if offset is not None}
    done = [date for date, _ in checked]
    for at, date in enumerate(done):
        if not any(math.isnan(band.offset) for band in date.bands):
            continue
        if shown:
            nearest = min(shown, key=lambda other: (_days_apart(date, dates[other]), abs(other - at)))
            done[at] = _scaled(date, (SENTINEL2_SCALE, shown[nearest]))
        elif product.files:
            raise GeohmmError(
                f"neither metadata nor pixels tell whether the values of {date.name} hold Sentinel-2's "
                "offset of 1000; put its MTD_MSIL*.xml or STAC item beside the bands, or tag each with "
                "gdal_edit -scale 0.0001 -offset -0.1 (-offset 0 if they do not hold it)"
            )
        else:
            done[at] = _scaled(date, UNSCALED)
    return done


def _differ(one: Granule, other: Granule) -> bool:
    return len({(_known(date)[0].scale, _known(date)[0].offset) for date in (one, other)}) > 1


def _with_offset_shown(date: Granule, product: Product) -> tuple[Granule, float | None]:
    """Return the date with the offset that its pixels show, and that offset if nothing had declared one."""
    probes = _probes(date, "red", "nir")
    scale, stated, file = probes[0].scale, probes[0].offset, probes[0].raster
    if product.files and isinstance(file, Raster) and (tags := (file.scales[0], file.offsets[0])) != UNSCALED:
        scale, stated = tags
        if scale == 1:  # -1000 alone
            scale, stated = SENTINEL2_SCALE, stated * SENTINEL2_SCALE
        date = _scaled(date, (scale, stated))
    if not is_as_delivered(scale, stated):
        return date, None
    glance = _sample(probes, _CENTRE)
    if np.fmax.reduce(list(glance.values()), None) < 10 and probes[0].dtype.kind == "f":
        return _scaled(date, UNSCALED), None  # converted already
    if not math.isnan(stated) and offset_shown(glance) in (None, round(stated, 1)):
        return date, None
    # Haze can lift the red of a whole window, but hardly the shortwave infrared.
    shown = offset_shown(_sample(_probes(date, "red", "nir", "swir2"), _THIRDS))
    if shown is None or shown == round(stated, 1):
        return date, None
    date = _scaled(date, (SENTINEL2_SCALE, shown))
    if math.isnan(stated):
        return date, shown
    log.warning(
        "%s declares an offset of %g, but its darkest pixels show %g, which is used.",
        date.name,
        stated,
        shown,
    )
    return date, None


def _days_apart(one: Granule, other: Granule) -> int:
    if not (one.date and other.date):
        return 0
    return abs(datetime.fromisoformat(one.date) - datetime.fromisoformat(other.date)).days
