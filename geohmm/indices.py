"""Spectral indices, each a ratio of two weighted sums of reflectances."""

import re
from typing import NamedTuple

REFLECTANCE = re.compile(r"coastal|blue|green|red|rededge\d|nir\d*|swir\d|mir")
USUAL_LIMIT, RATIO_LIMIT = 3.0, 100.0


class Index(NamedTuple):
    """`sum(above x bands) / (sum(below x bands) + constant)`."""

    bands: tuple[str, ...]
    above: tuple[float, ...]
    below: tuple[float, ...]
    constant: float = 0.0
    limit: float = USUAL_LIMIT  # a ratio is unbounded near a zero denominator


def normalised_difference(first: str, second: str) -> Index:
    return Index((first, second), (1, -1), (1, 1))


INDICES = {
    "ndvi": normalised_difference("nir", "red"),
    "evi": Index(("nir", "red", "blue"), (2.5, -2.5, 0), (1, 6, -7.5), 1),
    "ndwi": normalised_difference("green", "nir"),
    "ndmi": normalised_difference("nir", "swir1"),
    "nbr": normalised_difference("nir", "swir2"),
    "ndre": normalised_difference("nir", "rededge1"),
    "gcvi": Index(("nir", "green"), (1, -1), (0, 1), limit=RATIO_LIMIT),
}


def index_named(name: str) -> Index | None:
    """Return the index that a name in lower case stands for: one of the table, `a/b` or `nd(a,b)`."""
    if found := re.fullmatch(r"([^/]+?) */ *([^/]+)", name):
        return Index(found.groups(), (1, 0), (0, 1), limit=RATIO_LIMIT)
    if found := re.fullmatch(r"nd\( *([^,]+?) *, *([^,]+?) *\)", name):
        return normalised_difference(*found.groups())
    return INDICES.get(name)
