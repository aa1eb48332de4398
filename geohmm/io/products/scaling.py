"""Scale and offset to reflectance, from a product's own metadata.

From processing baseline 04.00 on, stored values are 10,000 x reflectance + 1000. Some catalogues take the
1000 off again, and their metadata do not always say so.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from itertools import chain
from typing import Any
from xml.etree import ElementTree

import numpy as np

from geohmm.errors import GeohmmError, log
from geohmm.io.raster.fetch import file_name, metadata_text
from geohmm.io.raster.file import Raster

Item = dict[str, Any]  # a STAC item or a part of one
Scaling = tuple[float, float]
UNSCALED = (1.0, 0.0)
SENTINEL2_SCALE = 1e-4
TEN_THOUSANDTHS = (SENTINEL2_SCALE, 0.0)


@dataclass(frozen=True)
class Delivery:
    """The files that came with one acquisition, and the STAC item that listed them, if one did."""

    name: str
    identifier: str
    files: Sequence[str]
    item: Item = field(default_factory=dict)

    def named(self, pattern: str) -> list[str]:
        return [path for path in self.files if re.fullmatch(pattern, file_name(path), re.IGNORECASE)]


# From the path of each band code to its scaling.
Calibrate = Callable[[Delivery, Mapping[str, str]], dict[str, Scaling]]

# W / (m2 um) for bands 1 to 5 and 7 (Chander, Markham and Helder 2009). Early MTL files give radiance only.
_SOLAR_IRRADIANCE = {
    "LT4": {"1": 1983, "2": 1795, "3": 1539, "4": 1028, "5": 219.8, "7": 83.49},
    "LT5": {"1": 1983, "2": 1796, "3": 1536, "4": 1031, "5": 220.0, "7": 83.44},
    "LE7": {"1": 1997, "2": 1812, "3": 1533, "4": 1039, "5": 230.8, "7": 84.90},
}


def full_range(_delivery: Delivery, paths: Mapping[str, str]) -> dict[str, Scaling]:
    """Scale Copernicus Browser's bands, which are floats or stretch 0 to 1 over an integer type."""
    dtypes = {code: np.dtype(Raster.open(path).dtypes[0]) for code, path in paths.items()}
    return {code: (1 / np.iinfo(dtype).max, 0.0) for code, dtype in dtypes.items() if dtype.kind == "u"}


def unless_floats(_delivery: Delivery, paths: Mapping[str, str]) -> dict[str, Scaling]:
    """Scale bands that hold 10,000 x reflectance, unless the tool that cut them out has done so."""
    return {code: TEN_THOUSANDTHS for code, path in paths.items() if "int" in Raster.open(path).dtypes[0]}


def stac_scalings(asset: Item) -> list[Scaling | None]:
    """Return a scaling for each band of an asset. STAC 1.0 has `raster:bands`; 1.1 has `bands`, or fields."""
    scalings = []
    for band in asset.get("raster:bands") or asset.get("bands") or [{}]:
        scale, offset = (
            band.get(key, band.get(f"raster:{key}", asset.get(f"raster:{key}")))
            for key in ("scale", "offset")
        )
        scalings.append(None if scale is None and offset is None else (float(scale or 1), float(offset or 0)))
    return scalings


def landsat_toa(delivery: Delivery, paths: Mapping[str, str]) -> dict[str, Scaling]:
    """Scale to top-of-atmosphere reflectance, corrected for the sun's height; a thermal band to radiance."""
    found = delivery.named(rf"{delivery.identifier}_MTL\.(txt|xml|json)")
    if not found:
        log.warning(
            "%s has no MTL file, so its values stay digital numbers; put that file beside the bands.",
            delivery.name,
        )
        return {}
    path = min(found, key=lambda path: not file_name(path).lower().endswith(".txt"))
    # NAME = value, "NAME": "value" or <NAME>value<
    fields = dict(re.findall(r'\b([A-Z]\w+)(?: = |": ?|>)"?([-+.\w]+)', metadata_text(path)))
    try:
        return {code: _toa_scaling(fields, code.removeprefix("B"), delivery.identifier) for code in paths}
    except (KeyError, ValueError) as error:
        raise GeohmmError(f"{path} lacks a usable value ({error}); fetch it again") from error


def _toa_scaling(fields: dict[str, str], band: str, identifier: str) -> Scaling:
    sun = math.sin(math.radians(float(fields["SUN_ELEVATION"])))
    if sun <= 0:  # a night scene
        sun = 1
    quantity, factor = "RADIANCE", 1.0
    if f"REFLECTANCE_MULT_BAND_{band}" in fields:
        quantity, factor = "REFLECTANCE", 1 / sun
    elif irradiance := _SOLAR_IRRADIANCE.get(identifier[:3].upper(), {}).get(band):
        day = date.fromisoformat(fields["DATE_ACQUIRED"]).timetuple().tm_yday
        distance = 1 - 0.01672 * math.cos(2 * math.pi * (day - 4) / 365.25)  # to the sun, in AU
        factor = math.pi * distance**2 / irradiance / sun
    scale, offset = (float(fields[f"{quantity}_{part}_BAND_{band}"]) * factor for part in ("MULT", "ADD"))
    return scale, offset


RAISED = -0.1  # the offset of values that hold the 1000
UNDECLARED = (SENTINEL2_SCALE, math.nan)

_BAND_IDS = "B01 B02 B03 B04 B05 B06 B07 B08 B8A B09 B10 B11 B12".split()  # noqa: SIM905
_FIRST_RAISED_BASELINE = "04"
_BASELINE_FIELDS = ("s2:processing_baseline", "processing:version")


def sentinel2_scalings(delivery: Delivery, paths: Mapping[str, str]) -> dict[str, Scaling]:
    """Take the scalings from the STAC item, or else the product's XML, or else the baseline."""
    item = delivery.item or next(_items_beside(delivery, paths), {})
    if applied := asset_scalings(item, {})[0]:
        return dict.fromkeys(paths, applied)
    found = {
        code[0]: scaling
        for asset in item.get("assets", {}).values()
        if (code := re.search(r"B\d[\dA](?=(_\d0m)?$)", _stem(asset["href"])))
        and (scaling := stac_scalings(asset)[0])
    } or _from_product_xml(delivery)
    usual = next(iter(found.values()), None) or _from_baseline(delivery, item)
    return {code: found.get(code, usual) for code in paths}


def is_as_delivered(scale: float, offset: float) -> bool:
    """Return whether a scaling is ESA's, with or without the offset, rather than a user's."""
    return bool(np.isclose(scale, SENTINEL2_SCALE) and np.isclose(np.nan_to_num(offset), (0, RAISED)).any())


def asset_scalings(item: Item, asset: Item) -> list[Scaling | None]:
    """Correct `stac_scalings`, as Earth Search keeps an offset that it has taken off the values."""
    applied = item.get("properties", {}).get("earthsearch:boa_offset_applied")
    return [TEN_THOUSANDTHS if applied else scaling for scaling in stac_scalings(asset)]


def baseline_of(item: Item) -> str:
    """Return the baseline, as in 05.10, or an empty string if the item does not say."""
    stated = (str(item.get("properties", {}).get(key)) for key in _BASELINE_FIELDS)
    return next((text for text in stated if re.fullmatch(r"\d\d\.\d\d", text)), "")


def offset_shown(sample: Mapping[str, np.ndarray]) -> float | None:
    """Return the offset that stored values show, or None if they fit both. Gaps are NaN.

    Reflectance is hardly ever below -0.02. That of leaves in the red and of water in the near infrared is
    between 0 and 0.06, so their stored values lie either under 1000 or a little over it.
    """
    bands = [values[np.isfinite(values)] for values in sample.values() if np.isfinite(values).sum() >= 100]
    if any((band < 500).mean() > 0.01 or (band < 800).mean() > 0.1 for band in bands):
        return 0.0
    if not bands or {"red", "nir"} - set(sample):
        return None
    red, nir = sample["red"], sample["nir"]
    enough = max(0.01 * np.isfinite(red + nir).sum(), 30)
    leaves, water = red[nir - red > 2500], nir[nir < red]
    if len(leaves) >= enough and np.median(leaves) < 900:
        return 0.0
    darkest = np.concatenate([leaves, water])
    if (darkest < 1600).sum() >= enough and all((band < 900).mean() < 0.005 for band in bands):
        return RAISED
    return None


def _items_beside(delivery: Delivery, paths: Mapping[str, str]) -> Iterator[Item]:
    """Yield the items that list one of these band files. Other dates' items and JSON files lie there too."""
    stems = {_stem(path) for path in paths.values()}
    for path in delivery.named(r".*\.(geo)?json"):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            item = json.loads(metadata_text(path))
            assets = item.get("assets", {})
            names = {name for key, asset in assets.items() for name in (key, _stem(asset["href"]))}
            if stems & names or (item["properties"] and not (assets and delivery.identifier)):
                yield item


def _stem(path: str) -> str:
    return file_name(path).rpartition(".")[0]


def _from_product_xml(delivery: Delivery) -> dict[str, Scaling]:
    """Read the scalings from the product's XML, unless an item's baseline spares that request."""
    if baseline_of(delivery.item):
        return {}
    for path in delivery.named(r"(MTD_MSIL..|product_metadata)\.xml"):
        try:
            root = ElementTree.fromstring(metadata_text(path))
            tags = ("BOA_QUANTIFICATION_VALUE", "L2A_BOA_QUANTIFICATION_VALUE", "QUANTIFICATION_VALUE")
            divisor = float(next((text for tag in tags if (text := root.findtext(f".//{tag}"))), 10000))
            offsets = {
                _BAND_IDS[int(element.attrib["band_id"])]: float(element.text or "")
                for element in (*root.iter("BOA_ADD_OFFSET"), *root.iter("RADIO_ADD_OFFSET"))
            }
            return {code: (1 / divisor, offsets.get(code, 0) / divisor) for code in _BAND_IDS}
        except (ElementTree.ParseError, ValueError, LookupError, ZeroDivisionError) as error:
            raise GeohmmError(f"cannot read {path} ({error}); fetch it again") from error
    return {}


def _from_baseline(delivery: Delivery, item: Item) -> Scaling:
    """Go by the processing baseline, which the names of products and tiles hold as N0400 or N04.00."""
    stated = f"_N{baseline_of(item)} {item.get('id')} {item.get('properties', {}).get('s2:product_uri')}"
    documents = delivery.named(r"(MTD_TL|(granule_)?metadata)\.xml|productInfo\.json")
    for text in chain([stated], map(metadata_text, documents), [delivery.name]):
        if found := re.search(r"_N(\d\d)\.?(\d\d)(?!\d)", text):
            return SENTINEL2_SCALE, RAISED if found[1] >= _FIRST_RAISED_BASELINE else 0.0
    return UNDECLARED
