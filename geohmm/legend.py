"""The classes of a map: their pixel values, names and colours.

A `Legend` is a complete list of classes. A `MapLegend` is what a raster says about its values, which may be
nothing, or may cover values that never occur. It becomes a `Legend` once the raster's values are known.
"""

import colorsys
import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Annotated, Any

import msgspec
import numpy as np

from geohmm.errors import GeohmmError

NODATA, REJECTED = 255, 254  # among class indices, which count from 0
REJECTED_NAME, REJECTED_COLOUR = "(rejected)", "#bdbdbd"
MAX_CODE = 65533  # a map is uint16 at most, and needs codes for nodata and rejected pixels
HEX_COLOUR = r"^#[0-9a-fA-F]{6}\Z"

PALETTE = (
    "#e69f00", "#009e73", "#0072b2", "#f0e442", "#cc79a7", "#56b4e9", "#d55e00", "#5d3a9b",
    "#a6d854", "#8c510a", "#fbb4ae", "#00441b", "#b2182b", "#80cdc1", "#c2a5cf", "#1b2a49",
)  # fmt: skip

# What map readers expect.
PLAIN_COLOURS = {
    "#2b7bd1": "water lake river sea ocean reservoir pond agua água eau wasser",
    "#14602e": "forest woodland wood tree bosque floresta forêt wald",
    "#b9dd7a": "grass grassland pasture meadow rangeland pasto pastagem pastizal prairie grünland",
    "#8f9449": "shrub shrubland scrub",
    "#5fb3a8": "wetland marsh swamp mangrove",
    "#c62f3b": "urban built builtup building developed settlement urbano urbain",
    "#b9a48b": "bare barren soil sand rock",
    "#dceefa": "snow ice glacier",
    "#e3d3a3": "fallow stubble",
    "#ffd21f": "maize corn maíz maiz milho maïs mais",
    "#45a83c": "soy soya soybean soja",
    "#a8701c": "wheat trigo blé weizen",
    "#6fd3ee": "rice paddy arroz riz",
    "#f28522": "sunflower girasol tournesol",
    "#7b4397": "vineyard vine grape vigne",
}
_WATER = "#2b7bd1"
_NEGATED = r"(?<![^\W_])no[nt]?[\W_].*"
_SHADE = 0.45  # of black or white, for further classes that share a plain word
_ALIKE = 60  # colours nearer than this in RGB are hard to tell apart on a map
_BACKGROUND = r"(?i)\s*(unclassified|background|no[ _]?data|not[ _]classified)\s*"


def default_colours(names: Sequence[str], given: Iterable[str | None] = ()) -> tuple[str, ...]:
    """Colour each class that is not `given` a colour: by its name if that is plain, or else by its place."""
    colours = list(given) or [None] * len(names)
    named: set[str] = set()
    for at, name in enumerate(names):
        for shade in _plain_shades(name):
            if not colours[at] and shade not in colours:
                colours[at] = shade
                named |= {shade, _WATER}  # readers now take colours literally, so nothing else is blue
    palette = (
        colour
        for colour in map(default_colour, count())
        if colour not in PALETTE or all(math.dist(rgb(colour), rgb(other)) > _ALIKE for other in named)
    )
    return tuple(colour or spare for colour, spare in zip(colours, palette, strict=False))


def _plain_shades(name: str) -> list[str]:
    """Return the usual colour for a name, then a darker and a lighter one.

    A name such as "non-forest" or "wheat then soybean" has none.
    """
    words = re.findall(r"[^\W\d_]+", re.sub(_NEGATED, "", name.casefold()))
    forms = {*words, *(word.removesuffix("s") for word in words)}
    match [colour for colour, plain in PLAIN_COLOURS.items() if forms.intersection(plain.split())]:
        case [colour]:
            return [colour, mixed(colour, "#000000", _SHADE), mixed(colour, "#ffffff", _SHADE)]
    return []


def default_colour(index: int) -> str:
    """Return the colour for a place. The first seven suit colour-blind readers."""
    if index < len(PALETTE):
        return PALETTE[index]
    hue = index * 0.381966 % 1  # steps of the golden angle
    return to_hex(255 * part for part in colorsys.hls_to_rgb(hue, (0.35, 0.55, 0.75)[index % 3], 0.7))


def rgb(colour: str) -> tuple[int, ...]:
    """Return the red, green and blue of `#rrggbb`, from 0 to 255."""
    return tuple(bytes.fromhex(colour[1:]))


def to_hex(channels: Iterable[float]) -> str:
    """Return red, green and blue from 0 to 255 as `#rrggbb`."""
    return "#" + bytes(map(round, channels)).hex()


def mixed(colour: str, other: str, share: float) -> str:
    """Return `colour` with this share of `other` in it."""
    return to_hex(rgb(colour) + share * np.subtract(rgb(other), rgb(colour)))


@dataclass(frozen=True)
class Legend:
    """Classes in order of rising pixel value. Colours are `#rrggbb`."""

    values: tuple[int, ...]
    names: tuple[str, ...]
    colours: tuple[str, ...]

    @classmethod
    def of(
        cls, values: Sequence[int], names: Sequence[str] = (), colours: Iterable[str | None] = ()
    ) -> "Legend":
        """Make a legend. By default the values are the names, and classes have their default colours."""
        texts = tuple(map(str, names or values))
        return cls(tuple(map(int, values)), texts, default_colours(texts, colours))

    @property
    def entries(self) -> list[tuple[int, str, str]]:
        """Each class's value, name and colour."""
        return list(zip(self.values, self.names, self.colours, strict=True))

    @property
    def colour_by_name(self) -> dict[str, str]:
        return dict(zip(self.names, self.colours, strict=True))

    def only(self, values: Sequence[int]) -> "Legend":
        """Return the classes of these values, in their order."""
        return MapLegend.of(self).only(values)

    def is_sound(self) -> bool:
        """Return whether a legend that was read from a file keeps the promises above."""
        return (
            len(self.values) == len(self.names) == len(self.colours)
            and list(self.values) == sorted(set(self.values))
            and all(re.match(HEX_COLOUR, colour) for colour in self.colours)
        )

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class MapLegend:
    """Names and colours by pixel value, as a map's attributes and its file's metadata carry them.

    `classes` belong in the legend even where they have no pixel. Other software's palettes list
    values that were never used, so other entries count only once their value is seen.
    """

    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, Annotated[str, msgspec.Meta(pattern=HEX_COLOUR)]] = field(default_factory=dict)
    classes: tuple[int, ...] = ()
    rejected: int | None = None

    @classmethod
    def of(
        cls, legend: Legend, rejected: int | None = None, others: dict[int, str] | None = None
    ) -> "MapLegend":
        """Describe a map that has these classes. `others` are a register's further codes for them."""
        values = tuple(map(int, legend.values))
        names, colours = (dict(zip(values, part, strict=True)) for part in (legend.names, legend.colours))
        return cls((others or {}) | names, colours, values, rejected)

    @classmethod
    def from_attrs(cls, attrs: dict) -> "MapLegend":
        """Read geohmm's attribute, or else CF's flags."""
        if "geohmm_legend" in attrs:
            return cls.decode(attrs["geohmm_legend"])
        values, meanings = np.ravel(attrs.get("flag_values", [])), str(attrs.get("flag_meanings", "")).split()
        if values.dtype.kind not in "iuf" or len(values) != len(meanings):
            return cls()
        return cls(dict(zip(map(int, values), meanings, strict=True)))

    @classmethod
    def decode(cls, text: str) -> "MapLegend":
        """Read the JSON that geohmm stores with maps and probabilities."""
        if text == "*":  # gdalwarp's mark for metadata that its inputs disagree on
            raise GeohmmError(
                "the map joins maps with different legends; make them alike with `geohmm recode`, "
                "or join them with gdalwarp -nomd"
            )
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise GeohmmError(f"the map's legend is damaged ({error}); write the map again") from error

    def attrs(self, dtype: Any = int) -> dict[str, Any]:
        """Return attributes that netCDF and Zarr can store, with CF's flags for a map of this type."""
        attrs: dict[str, Any] = {"geohmm_legend": msgspec.json.encode(self).decode()}
        if self.classes:
            shown = self.shown()
            words = (re.sub(r"[^\w.+@-]+", "_", name).strip("_") or "unnamed" for name in shown.names)
            attrs.update(flag_values=np.array(shown.values, dtype), flag_meanings=" ".join(words))
        return attrs

    @property
    def background(self) -> set[int]:
        """The value 0, if it is named as ENVI and ERDAS name their gaps, and is no trained class."""
        if re.fullmatch(_BACKGROUND, self.name_of(0)):
            return {0}.difference(self.classes)
        return set()

    def without(self, gaps: Collection[float]) -> "MapLegend":
        """Return the legend once these values are nodata, and so neither classes nor rejected pixels."""
        classes = tuple(value for value in self.classes if value not in gaps)
        return replace(self, classes=classes, rejected=None if self.rejected in gaps else self.rejected)

    def joined(self, other: "MapLegend", tile: str) -> "MapLegend":
        """Return the legend of a map with one more tile, which must agree with those so far."""
        ours, theirs = (key.names | {key.rejected: REJECTED_NAME} for key in (self, other))
        values = {name: value for value, name in ours.items() if value in self.classes}
        for value, name in theirs.items():
            if value is not None and (ours.get(value, name) != name or values.get(name, value) != value):
                raise GeohmmError(
                    f"{tile} calls {value} {name!r}, unlike another tile; match them with `geohmm recode`"
                )
        classes = tuple(sorted({*self.classes, *other.classes}))
        rejected = other.rejected if self.rejected is None else self.rejected
        return MapLegend(other.names | self.names, other.colours | self.colours, classes, rejected)

    def name_of(self, value: int) -> str:
        """Return a value's name, or else the value as text."""
        return self.names.get(value) or str(value)

    def only(self, values: Sequence[int]) -> Legend:
        """Return the classes of these values, in their order, with the names and colours that are known."""
        return Legend.of(values, list(map(self.name_of, values)), map(self.colours.get, values))

    def legend(self, seen: Iterable[int] = ()) -> Legend:
        """Return the classes of a map in which the values `seen` occur. Rejected pixels are no class."""
        return self.only(sorted({*self.classes, *map(int, seen)} - {self.rejected}))

    def shown(self, seen: Iterable[int] = ()) -> Legend:
        """Return everything that is drawn: the classes, then the rejected pixels."""
        if self.rejected is None:
            return self.legend(seen)
        entries = *self.legend(seen).entries, (self.rejected, REJECTED_NAME, REJECTED_COLOUR)
        return Legend(*zip(*entries, strict=True))
