"""The classes of a map: their pixel values, names and colours."""

import colorsys
import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import msgspec
import numpy as np

from geohmm.errors import GeohmmError

NODATA, REJECTED = 255, 254  # among class indices, which count from 0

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
_PLAIN_WORDS = {word: colour for colour, words in PLAIN_COLOURS.items() for word in words.split()}
_NEGATED = re.compile(r"(?<![^\W_])no[nt]?[\W_].*")
_SHADES = (0, -0.45, 0.45)  # for classes that share a plain word: as it is, towards black, towards white
_ALIKE = 60  # colours nearer than this in RGB are hard to tell apart on a map


def default_colours(names: Sequence[str], given: Sequence[str | None] | None = None) -> tuple[str, ...]:
    """A colour for each class that is not `given` one: by its name if that is plain, else by its place."""
    colours = list(given or [None] * len(names))
    named: list[str] = []
    for at, name in enumerate(names):
        if not colours[at] and (plain := _plain_colour(name)):
            shades = (mixed(plain, "#ffffff" if shade > 0 else "#000000", abs(shade)) for shade in _SHADES)
            if free := next((shade for shade in shades if shade not in colours), None):
                colours[at] = free
                named.append(free)
    if named:  # readers now take colours literally, so no other class may look like water
        named.append(_PLAIN_WORDS["water"])
    palette = (
        colour
        for index, colour in enumerate(map(default_colour, count()))
        if index >= len(PALETTE) or all(math.dist(rgb(colour), rgb(other)) > _ALIKE for other in named)
    )
    return tuple(colour or spare for colour, spare in zip(colours, palette, strict=False))


def rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))


def mixed(colour: str, other: str, share: float) -> str:
    """`colour` with this share of `other` in it."""
    pairs = zip(rgb(colour), rgb(other), strict=True)
    return "#" + bytes(round(own + share * (added - own)) for own, added in pairs).hex()


def _plain_colour(name: str) -> str | None:
    """None for a name such as "non-forest" or "wheat then soybean"."""
    words = re.findall(r"[^\W\d_]+", _NEGATED.sub("", name.casefold()))
    found = {_PLAIN_WORDS.get(word) or _PLAIN_WORDS.get(word.removesuffix("s")) for word in words} - {None}
    return found.pop() if len(found) == 1 else None


def default_colour(index: int) -> str:
    """The first seven suit colour-blind readers; past the palette, hues step by the golden angle."""
    if index < len(PALETTE):
        return PALETTE[index]
    rgb = colorsys.hls_to_rgb(index * 0.381966 % 1, (0.35, 0.55, 0.75)[index % 3], 0.7)
    return "#" + "".join(f"{round(255 * part):02x}" for part in rgb)


@dataclass(frozen=True)
class Legend:
    """Classes in order of rising pixel value; colours are `#rrggbb`."""

    values: tuple[int, ...]
    names: tuple[str, ...]
    colours: tuple[str, ...]

    @classmethod
    def of(cls, values: Sequence[int], names: Sequence[str] | None = None) -> "Legend":
        """A legend with default colours, and with the values as names unless those are given."""
        texts = tuple(str(name) for name in names or values)
        return cls(tuple(int(value) for value in values), texts, default_colours(texts))

    def is_sound(self) -> bool:
        """Whether a legend that was read from a file keeps the promises above."""
        return (
            len(self.values) == len(self.names) == len(self.colours)
            and list(self.values) == sorted(set(self.values))
            and all(re.fullmatch("#[0-9a-fA-F]{6}", colour) for colour in self.colours)
        )

    def __len__(self) -> int:
        return len(self.values)


REJECTED_NAME, REJECTED_COLOUR = "(rejected)", "#bdbdbd"
_BACKGROUND = re.compile(r"(?i)unclassified|background|no[ _]?data|not[ _]classified")
_COLOUR = re.compile("#[0-9a-fA-F]{6}")


@dataclass(frozen=True)
class MapLegend:
    """Names and colours by pixel value.

    `classes` belong in the legend even where they have no pixel. Other software's palettes list
    values that were never used, so other entries count only once their value is seen.
    """

    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, str] = field(default_factory=dict)
    classes: tuple[int, ...] = ()
    rejected: int | None = None

    @classmethod
    def of(cls, legend: Legend, rejected: int | None = None) -> "MapLegend":
        values = tuple(int(value) for value in legend.values)
        names, colours = (dict(zip(values, part, strict=True)) for part in (legend.names, legend.colours))
        return cls(names, colours, values, rejected)

    @classmethod
    def from_attrs(cls, attrs: dict[Any, Any]) -> "MapLegend":
        """Our own attribute, or else CF's flags."""
        if "geohmm_legend" not in attrs:
            values = np.atleast_1d(attrs.get("flag_values", []))
            meanings = str(attrs.get("flag_meanings", "")).split()
            if values.dtype.kind not in "iuf" or len(values) != len(meanings):
                return cls()
            return cls(dict(zip(map(int, values), meanings, strict=True)))
        if attrs["geohmm_legend"] == "*":  # gdalwarp's mark for metadata that its inputs disagree on
            raise GeohmmError(
                "the map joins maps with different legends; make them alike with `geohmm recode`, "
                "or join them with gdalwarp -nomd"
            )
        try:
            key = msgspec.json.decode(attrs["geohmm_legend"], type=cls)
        except msgspec.DecodeError as error:
            raise GeohmmError(f"the map's legend is damaged ({error}); write the map again") from error
        if not all(_COLOUR.fullmatch(colour) for colour in key.colours.values()):
            raise GeohmmError("the map's legend has a colour that is not #rrggbb; write the map again")
        return key

    def attrs(self, dtype: np.dtype) -> dict[str, Any]:
        """Attributes that netCDF and Zarr can store, CF's flags among them."""
        attrs: dict[str, Any] = {"geohmm_legend": msgspec.json.encode(self).decode()}
        if self.classes:
            shown = self.shown()
            words = (re.sub(r"[^\w.+@-]+", "_", name).strip("_") or "unnamed" for name in shown.names)
            attrs |= {"flag_values": np.array(shown.values, dtype), "flag_meanings": " ".join(words)}
        return attrs

    @property
    def background(self) -> int | None:
        """ENVI and ERDAS declare no nodata, but keep 0 for it under such a name. A trained class is none."""
        return 0 if 0 not in self.classes and _BACKGROUND.fullmatch(self.names.get(0, "").strip()) else None

    def without(self, gaps: Collection[float]) -> "MapLegend":
        """A value that was declared as nodata later is no longer a class, nor the rejected pixels."""
        classes = tuple(value for value in self.classes if value not in gaps)
        return replace(self, classes=classes, rejected=None if self.rejected in gaps else self.rejected)

    def joined(self, other: "MapLegend", tile: str) -> "MapLegend":
        """The legend of a map with one more tile."""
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
        return self.names.get(value) or str(value)

    def legend(self, seen: Iterable[int] = ()) -> Legend:
        """The classes of a map in which the values `seen` occur; rejected pixels are not a class."""
        return self.only(value for value in {*self.classes, *map(int, seen)} if value != self.rejected)

    def only(self, values: Iterable[int]) -> Legend:
        """Just these classes, with the names and colours that are known."""
        values = sorted(values)
        names = tuple(map(self.name_of, values))
        return Legend(tuple(values), names, default_colours(names, list(map(self.colours.get, values))))

    def shown(self, seen: Iterable[int] = ()) -> Legend:
        """Everything that is drawn: the classes, then the rejected pixels."""
        legend = self.legend(seen)
        if self.rejected is None:
            return legend
        return Legend(
            (*legend.values, self.rejected),
            (*legend.names, REJECTED_NAME),
            (*legend.colours, REJECTED_COLOUR),
        )
