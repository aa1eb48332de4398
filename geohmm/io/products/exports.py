"""Recognise exports by the names of their bands, and give those bands their common names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from geohmm.io.products.catalogue import EXPORTS, Product
from geohmm.io.products.granule import Band, Granule
from geohmm.io.raster.archives import natural_order
from geohmm.io.raster.fetch import file_name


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
