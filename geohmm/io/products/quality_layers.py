"""Which values of a quality layer mark gaps.

A file, band or variable is such a layer if its name holds a row's word, with any prefix or suffix.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from geohmm.errors import GeohmmError

_TERM = re.compile(
    r"(?:(?P<kind>bits?|not):)?"
    r"(?:(?P<side>[<>])(?P<limit>-?\d*\.?\d+(?:e[-+]?\d+)?)|(?P<first>-?\d{1,10})(?:-(?P<last>\d{1,5}))?"
    r"|(?P<bits>!?\d\d?(?:\+!?\d\d?)*))"
)


@dataclass(frozen=True)
class Flags:
    """A value is a gap if it passes any of the tests, unless it is `clear`."""

    meaning: str
    patterns: tuple[int, ...] = ()  # it has all bits of one of these
    codes: tuple[int, ...] = ()  # it is one of these
    clear: tuple[int, ...] = ()
    fields: tuple[tuple[int, int], ...] = ()  # (mask, value): these bits of it hold that value
    usable: tuple[float, float] | None = None  # for scores rather than codes: it lies outside this range

    @classmethod
    def parse(cls, text: str) -> "Flags":
        """Read values as users write them: `3,8-10`, `<0.6`, `bits:1,2,7+8` or `bits:0+!1 not:5`."""
        found: dict[str, list] = {"code": [], "bit": [], "not": []}
        kind, limits = "code", {"<": -np.inf, ">": np.inf}
        for term in re.split(r"[,;\s]+", re.sub(r"(?<=[:<>+])\s+|\s+(?=[:+])", "", text.strip().lower())):
            match = _TERM.fullmatch(term)
            kind = ((match and match["kind"]) or kind).removesuffix("s")
            if not match or (match["bits"] and kind != "bit"):
                raise GeohmmError(
                    f"cannot read the values {text!r}; write them as in 3,8-10 or bits:1,2 or <0.6"
                )
            if match["side"]:
                limits[match["side"]] = float(match["limit"])
            elif match["bits"]:
                found[kind].append(match["bits"])
            else:
                found[kind] += range(int(match["first"]), int(match["last"] or match["first"]) + 1)
        groups = [str(group).split("+") for group in found["bit"]]
        if not all(0 <= int(bit.lstrip("!")) < 32 for group in groups for bit in group):
            raise GeohmmError(f"cannot read the values {text!r}; bits count from 0 to 31")
        fields = [
            (
                sum({1 << int(bit.lstrip("!")) for bit in group}),
                sum({1 << int(b) for b in group if b[0] != "!"}),
            )
            for group in groups
        ]
        usable = (limits["<"], limits[">"]) if np.isfinite([*limits.values()]).any() else None
        return cls(f"values {text}", (), (*found["code"],), (*found["not"],), (*fields,), usable)

    @property
    def text(self) -> str:
        """The values, as `parse` reads them."""
        limits = [f"{side}{limit:g}" for side, limit in zip("<>", self.usable or (), strict=False)]
        bits = [
            "+".join("!" * (not value >> bit & 1) + str(bit) for bit in range(32) if mask >> bit & 1)
            for mask, value in (*zip(self.patterns, self.patterns, strict=True), *self.fields)
        ]
        parts: dict[str, Sequence] = {
            "": [*self.codes, *(one for one in limits if "inf" not in one)],
            "bits:": bits,
            "not:": self.clear,
        }
        return " ".join(kind + ", ".join(map(str, terms)) for kind, terms in parts.items() if terms)

    def flagged(self, values: np.ndarray) -> np.ndarray:
        outside = self.usable and (values < self.usable[0]) | (values > self.usable[1])
        if outside is not None and not (self.codes or self.fields or self.clear):
            return outside
        if values.dtype.kind == "f":
            values = _as_codes(values)
        # Masks are cast, since an export may have narrowed the layer's type.
        stored = np.array([sum(bit for bit in self.patterns if bit.bit_count() == 1)]).astype(values.dtype)
        gaps = (values & stored) != 0
        if outside is not None:
            gaps |= outside
        elif self.clear and not (self.patterns or self.codes or self.fields):
            gaps[...] = True
        for mask, value in (*((bits, bits) for bits in self.patterns if bits.bit_count() > 1), *self.fields):
            gaps |= (values & np.array([mask]).astype(values.dtype)) == value
        for code in self.codes:
            gaps |= values == code
        for code in self.clear:
            gaps &= values != code
        return gaps


def _as_codes(values: np.ndarray) -> np.ndarray:
    """NaN is 0. Fractions were divided by 10,000 along with the bands, as in Earth Engine's examples."""
    values = np.nan_to_num(values, posinf=0, neginf=0).clip(-1, 2**32)
    return np.where((values > 0) & (values < 1), np.rint(values * 1e4), values).astype(np.int64)


@dataclass(frozen=True)
class QualityLayer:
    """A mask if it has `flags`. Neither kind is a default feature."""

    word: str  # a pattern in which `_` is any separator or none; once found, the text that it matched
    flags: Flags | None = None
    indexes: tuple[int, ...] = (1,)  # the bands that hold the flags, where the layer is a file of its own
    before: str = ""  # the rest of the name, which tells the layer's date
    after: str = ""

    def is_called(self, code: str) -> bool:
        return bool(_pattern(self.word).fullmatch(code))


def _bits(*numbers: int) -> tuple[int, ...]:
    return tuple(1 << number for number in numbers)


def _unless_zero(meaning: str) -> Flags:
    return Flags(meaning, usable=(0, 0))


# The "clear" bit of QA_PIXEL is not used: USGS reports it faulty for Landsat 4 to 7.
QA_PIXEL = QualityLayer("QA_PIXEL", Flags("QA_PIXEL fill, cloud, cirrus and shadow", _bits(0, 1, 2, 3, 4)))
BQA = QualityLayer("BQA", Flags("BQA fill, cloud, cirrus and shadow", (*_bits(0, 4), 0b11 << 7, 0b11 << 11)))
EARLY_BQA = QualityLayer("BQA", Flags("BQA fill, cloud and cirrus", (1, 0b11 << 12, 0b11 << 14)))
PIXEL_QA = QualityLayer("pixel_qa", Flags("pixel_qa fill, cloud and shadow", _bits(0, 3, 5)))
CFMASK = QualityLayer("cfmask", Flags("cfmask fill, cloud and shadow", codes=(2, 4, 255)))
# HLS never writes 5, which is water in the Fmask of other archives.
FMASK = QualityLayer("Fmask", Flags("Fmask cloud, its surroundings and shadow", _bits(1, 2, 3), clear=(5,)))
SCL = QualityLayer("SCL", Flags("SCL fill, defects, cloud, cirrus and shadow", codes=(0, 1, 3, 8, 9, 10)))
CLASSI = QualityLayer("MSK_CLASSI_B00", Flags("MSK_CLASSI cloud and cirrus", codes=(1,)), indexes=(1, 2))
CLM = QualityLayer("CLM", _unless_zero("CLM cloud and shadow"))

# Cloud states 1 and 2 are cloudy and mixed; 3 is "not set, assumed clear".
_MODIS_STATE = Flags("state cloud, cirrus and shadow", (*_bits(2, 10), 0b11 << 8), fields=((3, 1), (3, 2)))

_ANCILLARY = (
    # Angles. Sentinel-1's is plain `angle`, but slope_angle is a feature.
    r"(sun|solar|view|sensor|relative)_(zenith|azimuth)|[SV][ZA]A|S[OE][AZ]4|sur_refl_([sv]zen|raz)",
    r"(projected_)?(local_)?inciden(ce|t)_angle(_from_ellipsoid)?|(?<![a-z].)angle|layover_shadow_mask",
    # Quality that is not about clouds
    r"Q[AC]|(RADSAT|SRCLOUD|SRAEROSOL|SRATMOSOPACITY|LINEAGE)QA|Mandatory_Quality|MSK_[a-z]+|CLP|SNW",
    r"snow_confidence|dense_dark_vegetation|(EDG|SAT|MG2|IA[BO]|DFP|DTF|ATB)_(R[12]|XS)",
    r"B_(detector_footprint|(ancillary|msi)_(lost|degraded)|defective|nodata|partially|saturated|snow)",
    r"^quality_[a-z]+|pixel_classif_flags|num_observations|obscov|iobs_res|(orbit|granule)_pnt|gflags|q_scan",
    # Masks of users' own making, in which 1 is cloud as often as it is clear
    r"(cloud|shadow)s?_(mask|prob|probability|score)",
    # The atmosphere, and the inputs of Landsat's surface temperature
    r"AOT|WVP|(bc|du|om|ss|su)?aod\d{3,4}|tco3|tcwv",
    r"SR_(AEROSOL|ATMOS_OPACITY)|ST_(ATRAN|CDIST|DRAD|EMIS|EMSD|TRAD|URAD)",
    # Brazil Data Cube and sits, FORCE, HyP3, OPERA and Digital Earth Australia
    r"CLEAROB|TOTALOB|PROVENANCE|DATASOURCE|CLOUD(?=.\d{4}-\d\d-\d\d$)",
    r"(?<=(LND\d\d|SEN2[A-D]).)(OVV|DST|VZN|HOT|AOD)|(ls|inc)_map|(?<=v\d\.\d.)mask|^oa[^a-z]\w+",
    # The day of each pixel of a composite
    r"day_of_(the_)?year|(day|night)_view_(time|angl)",
    # Pictures
    r"TCI|L2A_PVI|QKL_ALL|(true|false|natural)_colou?r|3B_Visual|thumbnail|quicklook",
)

# The first row that fits is taken.
LAYERS = (
    QualityLayer(
        "oa_fmask", Flags("Fmask fill, cloud and shadow", codes=(0, 2, 3))
    ),  # Digital Earth Australia
    QualityLayer("QAI", Flags("QAI fill, cloud and shadow", _bits(0, 1, 2, 3))),  # FORCE
    QualityLayer("CMASK", Flags("CMASK cloud", codes=(255,))),  # Brazil Data Cube
    # Landsat and HLS
    QA_PIXEL,
    PIXEL_QA,
    BQA,
    QualityLayer("cfmask_conf"),
    CFMASK,
    FMASK,
    # Sentinel-2 as from ESA, SNAP, Earth Engine, Theia and Sentinel Hub
    QualityLayer("scene_classification_map"),  # Copernicus Browser's coloured picture of SCL
    QualityLayer(
        "scl_(nodata|saturated|dark|cloud|(not_)?vegetat(ed|ion)|water|unclassified|thin|snow)"
    ),  # SNAP's
    replace(SCL, word="SCL|(quality_)?scene_classification"),
    CLASSI,
    QualityLayer("QA60", Flags("QA60 cloud and cirrus", _bits(10, 11))),
    QualityLayer(
        "MSK_CLASSI_(OPAQUE|CIRRUS)|(B_)?(opaque|cirrus)_clouds", _unless_zero("opaque cloud and cirrus")
    ),
    QualityLayer(
        "MSK_CLDPRB|CLD(?=.\\d0m)|(quality_)?cloud_confidence",
        Flags("cloud probability over 50%", usable=(0, 50)),
    ),
    QualityLayer("cs_cdf|^cs$", Flags("Cloud Score+ under 0.6", usable=(0.6, float("inf")))),
    CLM,
    QualityLayer("^dataMask", Flags("dataMask", codes=(0,))),
    # PlanetScope
    QualityLayer("udm2", Flags("udm2 cloud, haze and shadow", codes=(1,)), indexes=(3, 4, 5, 6)),
    QualityLayer("(DN_)?udm1?", _unless_zero("udm fill, cloud and defects")),
    # MODIS, and VIIRS, whose reliability has other ranks
    QualityLayer("(VNP|VJ1)13.*pixel_reliability"),
    QualityLayer(
        "pixel_reliability|Summary_QA", Flags("pixel reliability fill and cloud", codes=(-1, 3, 255))
    ),
    QualityLayer("VI_Quality|Detailed_QA", Flags("VI quality cloud and fill", _bits(1))),
    QualityLayer("(sur_refl_)?state_(250m|500m|1km)|sur_refl_state|State_QA", _MODIS_STATE),
    *map(QualityLayer, _ANCILLARY),
)

# In ndvi_scl_masked or scl_applied_B04 the word tells what was done to an image.
_PROCESSED = re.compile(
    r"masked|applied|filtered|(?<![a-z])(ndvi|evi|B(0?[1-9]|1[012]|8A))(?![a-z\d])", re.IGNORECASE
)


@lru_cache(4096)
def layer_of(name: str) -> QualityLayer | None:
    """What a file's stem, a band's description or a variable's name stands for; None for imagery."""
    for layer in LAYERS:
        if found := _pattern(layer.word).search(name):
            before, after = name[: found.start()].strip("_.- "), name[found.end() :].strip("_.- ")
            if layer.flags and _PROCESSED.search(after):
                return None
            return replace(layer, word=found[0], before=before, after=after)
    return None


@lru_cache(None)
def _pattern(word: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{word.replace('_', '[-_. ]?')})(?![a-z])", re.IGNORECASE)
