"""Recognise exports by their band names, and bring every product to reflectance."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product as combinations

import numpy as np
from rasterio.io import DatasetReader

from geohmm.errors import GeohmmError
from geohmm.io.products.catalogue import DOWNLOADS, EXPORTS, Product
from geohmm.io.products.granule import Band, Granule
from geohmm.io.products.scaling import (
    SENTINEL2_SCALE,
    UNSCALED,
    Scaling,
    is_as_delivered,
    offset_shown,
)
from geohmm.io.raster.fetch import file_name, in_threads, natural_order
from geohmm.io.raster.file import Raster


def exports_among(granules: Sequence[Granule]) -> dict[int, tuple[Product, Granule]]:
    """By position, each export's product and its renamed granule.

    A date that shows no sign, for want of a band or a quality layer, follows those that share its bands.
    """
    signed = {at: _signed(granule) for at, granule in enumerate(granules) if not granule.product}
    peers: dict[frozenset[str], dict[str, Product]] = defaultdict(dict)
    for at, product in signed.items():
        if product:
            peers[frozenset(granules[at].variables)][product.name] = product
    found = {}
    for at, product in signed.items():
        granule = granules[at]
        own = {name for name in granule.variables if name and not name.isdigit()}
        others = {name: one for bands, rows in peers.items() if own & bands for name, one in rows.items()}
        product = product or (next(iter(others.values())) if len(others) == 1 else None)
        if product and (names := _common_names(granule, product)):
            bands = (band.called(names[n]) if n in names else band for n, band in enumerate(granule.bands))
            found[at] = product, replace(granule, bands=tuple(bands), product=product.name)
    return found


def _signed(granule: Granule) -> Product | None:
    """The first export that has the granule's bands, and whose sign is among its names."""
    own = sorted((band.naming.name for band in granule.bands), key=natural_order)
    layers = [flag.name for flag in granule.flags if flag.name]
    if not layers and len(own) > 1 and [n.upper() for n in own] == [f"B{n + 1}" for n in range(len(own))]:
        return None  # these count the bands of any stack
    aliases = [alias for band in granule.bands for alias in band.naming.aliases]
    text = " ".join([*own, *layers, *aliases, file_name(granule.name)])
    fitting = (product for product in EXPORTS if re.search(product.sign, text, re.IGNORECASE))
    return next((product for product in fitting if _common_names(granule, product)), None)


def _common_names(granule: Granule, product: Product) -> dict[int, str]:
    """Common names by band position; empty if two bands would get the same, as B4_min and B4_max would."""
    images = {at: band for at, band in enumerate(granule.bands) if band.naming.default}
    unnamed = all(band.naming.name.isdigit() or not band.naming.name for band in images.values())
    if product.in_order and unnamed and len(images) == len(product.bands):
        return dict(zip(images, product.bands, strict=True))
    names = {at: name for at, band in images.items() if (name := _common_name(band, product))}
    if "nir" not in names.values():
        names = {at: "nir" if name == "nir08" else name for at, name in names.items()}
    others = [band.naming.name for at, band in enumerate(granule.bands) if at not in names]
    return names if len({*names.values(), *others}) == len(names) + len(set(others)) else {}


def _common_name(band: Band, product: Product) -> str | None:
    """The band's own name is a common name or a code, or else one of its names holds exactly one code."""
    for name, code in product.bands.items():
        if band.naming.name.lower() == name or _pattern(code).fullmatch(band.naming.name):
            return name
    for label in (band.naming.name, *band.naming.aliases):
        found = [name for name, code in product.bands.items() if _pattern(code).search(label)]
        if found:
            return found[0] if len(found) == 1 else None
    return None


@cache
def _pattern(code: str) -> re.Pattern[str]:
    """B4 and B04 are one code, as a word of its own."""
    either = re.sub(r"^B0?(?=\d)", "B0?", code)
    return re.compile(rf"(?<![a-z\d])(?:{either})(?![a-z\d])", re.IGNORECASE)


_SIDE = 128
_CENTRE, _THIRDS = (0.4,), (0.0, 0.5, 1.0)  # 0.4 keeps the window off the corner where four blocks meet


def sample_of(bands: Mapping[str, Band], *, wide: bool) -> dict[str, np.ndarray]:
    """Values at the same places in each band, flat, with NaN at gaps.

    They come from overviews where all files have them, or else from one window, or nine if `wide`.
    """
    parts = {name: [values] for name, band in bands.items() if (values := _overview(band)) is not None}
    shape = np.array(next(iter(bands.values())).opened.grid.shape)
    if len(parts) < len(bands):
        size = np.minimum(_SIDE / shape, 1)  # as a share of the scene, which bands of any resolution have
        starts = {
            tuple(np.array(at) * (1 - size)) for at in combinations(_THIRDS if wide else _CENTRE, repeat=2)
        }
        parts = {
            name: [_window(band, np.array(start), size) for start in sorted(starts)]
            for name, band in bands.items()
        }
    shapes = [part.shape for part in next(iter(parts.values()))]
    return {
        name: np.concatenate(
            [_ground(_resized(*pair), bands[name]) for pair in zip(own, shapes, strict=True)]
        )
        for name, own in parts.items()
    }


def _overview(band: Band) -> np.ndarray | None:
    def read(dataset: DatasetReader) -> np.ndarray | None:
        factors = dataset.overviews(band.index)
        if not factors or max(dataset.shape) > 1024 * factors[-1]:
            return None
        factor = min(factors[-1], max(dataset.shape) // _SIDE or 1)
        return dataset.read(band.index, out_shape=tuple(max(size // factor, 1) for size in dataset.shape))

    source = band.opened
    return source.file.use(read) if isinstance(source, Raster) else None


def _window(band: Band, start: np.ndarray, size: np.ndarray) -> np.ndarray:
    shape = np.array(band.opened.grid.shape)
    first = (start * shape).astype(int)
    last = np.minimum(first + np.ceil(size * shape).astype(int), shape)
    rows, cols = map(slice, first.tolist(), last.tolist())
    return band.opened.read([band.index], rows, cols)[0]


def _resized(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return values[
        np.ix_(*(np.arange(new) * old // new for new, old in zip(shape, values.shape, strict=True)))
    ]


def _ground(values: np.ndarray, band: Band) -> np.ndarray:
    """Without gaps and their neighbours, into which overviews and resampling blend the fill."""
    gaps = np.isin(values, [0, *band.fills, band.opened.nodata[band.index - 1] or 0])
    near = np.lib.stride_tricks.sliding_window_view(np.pad(gaps, 1), (3, 3)).any(axis=(2, 3))
    return np.where(near, np.nan, values).ravel()


log = logging.getLogger("geohmm")

_REFLECTANCE = (0.015, 1.3)  # where the upper quartile of a scene's red and near infrared lies
_DATES_SAMPLED = 5
_DOWNLOADS = {product.name: product for product in DOWNLOADS}


def in_reflectance(granules: Sequence[Granule]) -> list[Granule]:
    """The granules, in their order, with the scale and offset of their sensor. Each holds one date."""
    done, exports = list(granules), exports_among(granules)
    # Dates that are stored alike are judged together, since a cloudy one tells nothing alone.
    alike: dict[tuple[object, ...], tuple[Product, list[int]]] = {}
    for at, granule in enumerate(granules):
        product = _DOWNLOADS.get(granule.product or "")
        storage: tuple[object, ...] = ()
        if at in exports:
            product, done[at] = exports[at]
            first = next(iter(_known(done[at], product).values()))
            storage = (first.dtype, first.scale, first.offset)
        if product:
            alike.setdefault((id(product), *storage), (product, []))[1].append(at)
    for product, places in alike.values():
        dates = [done[at] for at in places]
        if not product.files:
            dates = _with_export_scaling(dates, product)
        if product.may_be_raised:
            dates = _with_true_offsets(dates, product)
        for at, granule in zip(places, dates, strict=True):
            done[at] = granule
    _check_units(done)
    return done


def _known(granule: Granule, product: Product) -> dict[str, Band]:
    """The product's own bands, without any that the user computed."""
    return {b.naming.name: b for b in granule.bands if b.naming.name in product.bands and not b.absent}


def _probes(granule: Granule, product: Product, *names: str) -> dict[str, Band]:
    """These bands, opened, or else the last one there is: longer wavelengths are darker over water."""
    known = _known(granule, product)
    chosen = [name for name in names if name in known] or list(known)[-1:]
    return {name: replace(known[name], raster=known[name].opened) for name in chosen}


def _scaled(granule: Granule, product: Product, scaling: Scaling) -> Granule:
    known = _known(granule, product)
    fills = () if scaling == UNSCALED else product.fills
    bands = (
        replace(band, scale=scaling[0], offset=scaling[1], fills=(*band.fills, *fills))
        if band.naming.name in known
        else band
        for band in granule.bands
    )
    return replace(granule, bands=tuple(bands))


def _with_export_scaling(dates: list[Granule], product: Product) -> list[Granule]:
    """Users rescale exports and keep the names, so a scaling is taken only if it gives reflectances."""
    first, own = next(iter(_known(dates[0], product).values())), product.scaling
    assert not callable(own)
    tagged = (first.scale, first.offset) not in (UNSCALED, (1 / own[0], 0))  # MOD13's tag is a divisor
    if tagged or own == UNSCALED or np.dtype(first.dtype).itemsize == 1:
        return dates
    quartiles = []
    for date in dates[:: math.ceil(len(dates) / _DATES_SAMPLED)]:
        probes = _probes(date, product, "red", "nir")
        for wide in (False, True):
            values = np.concatenate(list(sample_of(probes, wide=wide).values()))
            if np.isfinite(values).any():
                quartiles.append(np.nanpercentile(values, 75))
                break
    typical = np.median(quartiles) if quartiles else math.nan
    for scale, offset in (own, (1e-4, 0.0)):
        if _REFLECTANCE[0] < typical * scale + np.nan_to_num(offset) < _REFLECTANCE[1]:
            return [_scaled(date, product, (scale, offset)) for date in dates]
    return dates


def _check_units(granules: Sequence[Granule]) -> None:
    """A band that is reflectance on one date cannot be digital numbers on another."""
    bands = [(one, band) for one in granules for band in one.bands if band.naming.default and not band.absent]
    scaled = {band.naming.name: one for one, band in bands if one.product and band.scale != 1}
    for granule, band in bands:
        other = scaled.get(band.naming.name)
        if other and band.scale == 1 and np.dtype(band.dtype).kind != "f":
            raise GeohmmError(
                f"{band.naming.name} is reflectance in {other.name}, but in unknown units in "
                f"{granule.name}; put its metadata file beside it, or tag it with gdal_edit -scale"
            )


def _with_true_offsets(dates: list[Granule], product: Product) -> list[Granule]:
    """The pixels decide where they can, then the metadata, and then the nearest date that has none either."""
    checked = in_threads(lambda date: _with_offset_shown(date, product), dates)
    shown = {at: offset for at, (_, offset) in enumerate(checked) if offset is not None}
    done = []
    for at, (date, _) in enumerate(checked):
        if any(math.isnan(band.offset) for band in date.bands):
            if shown:
                nearest = min(shown, key=lambda other: (_days_apart(date, dates[other]), abs(other - at)))
                date = _scaled(date, product, (SENTINEL2_SCALE, shown[nearest]))
            elif product.files:
                raise GeohmmError(
                    f"neither metadata nor pixels tell whether the values of {date.name} hold Sentinel-2's "
                    "offset of 1000; put its MTD_MSIL*.xml or STAC item beside the bands, or tag each with "
                    "gdal_edit -scale 0.0001 -offset -0.1 (-offset 0 if they do not hold it)"
                )
            else:
                date = _scaled(date, product, UNSCALED)
        done.append(date)
    return done


def _with_offset_shown(date: Granule, product: Product) -> tuple[Granule, float | None]:
    """The date with the offset that its pixels show, and that offset if nothing had declared one."""
    probes = _probes(date, product, "red", "nir")
    first = next(iter(probes.values()))
    file = first.opened if product.files and isinstance(first.opened, Raster) else None
    tags = (file.scales[first.index - 1], file.offsets[first.index - 1]) if file else UNSCALED
    if tags != UNSCALED:
        tags = (SENTINEL2_SCALE, tags[1] * SENTINEL2_SCALE) if tags[0] == 1 else tags  # -1000 alone
        date = _scaled(date, product, tags)
        first = replace(first, scale=tags[0], offset=tags[1])
    if not is_as_delivered(first.scale, first.offset):
        return date, None
    stated, glance = first.offset, sample_of(probes, wide=False)
    if np.fmax.reduce(np.concatenate(list(glance.values()))) < 10 and np.dtype(first.dtype).kind == "f":
        return _scaled(date, product, UNSCALED), None  # converted already
    shown = offset_shown(glance)
    if not math.isnan(stated) and (shown is None or math.isclose(shown, stated, abs_tol=0.01)):
        return date, None
    # Haze can lift the red of a whole window, but hardly the shortwave infrared.
    shown = offset_shown(sample_of(_probes(date, product, "red", "nir", "swir2"), wide=True))
    if shown is None or math.isclose(shown, stated, abs_tol=0.01):
        return date, None
    if not math.isnan(stated):
        log.warning(
            "%s declares an offset of %g, but its darkest pixels show %g, which is used.",
            date.name, stated, shown,
        )  # fmt: skip
    return _scaled(date, product, (SENTINEL2_SCALE, shown)), shown if math.isnan(stated) else None


def _days_apart(one: Granule, other: Granule) -> int:
    if not (one.date and other.date):
        return 0
    return abs(int((np.datetime64(one.date) - np.datetime64(other.date)).astype(int)))
