"""Which values of a quality layer mark gaps.

A file, band or variable is such a layer if its name holds a row's word, with any prefix or suffix.
"""

import re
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

    text: str  # the values, as `parse` reads them
    meaning: str
    codes: tuple[int, ...]  # it is one of these
    fields: tuple[tuple[int, int], ...]  # (mask, value): these bits of it hold that value
    limits: tuple[tuple[str, float], ...]  # for scores rather than codes: it is "<" or ">" one of these
    clear: tuple[int, ...]

    @classmethod
    def parse(cls, text: str, meaning: str = "") -> "Flags":
        """Read values as users write them: `3,8-10`, `<0.6`, `bits:1,2,7+8` or `bits:0+!1 not:5`."""
        found: dict[str, list] = {"code": [], "bit": [], "limit": [], "not": []}
        terms, kind = (
            re.split(r"[,;\s]+", re.sub(r"(?<=[:<>+])\s+|\s+(?=[:+])", "", text.strip().lower())),
            "code",
        )
        for match in map(_TERM.fullmatch, terms):
            kind = ((match and match["kind"]) or kind).removesuffix("s")
            if not match or (match["bits"] and kind != "bit"):
                raise GeohmmError(
                    f"cannot read the values {text!r}; write them as in 3,8-10 or bits:1,2 or <0.6"
                )
            if match["side"]:
                found["limit"].append((match["side"], float(match["limit"])))
            elif match["bits"]:
                found[kind].append(match["bits"])
            else:
                found[kind] += range(int(match["first"]), int(match["last"] or match["first"]) + 1)
        for at, group in enumerate(str(group).split("+") for group in found["bit"]):
            bits = {int(bit.lstrip("!")): bit[0] != "!" for bit in group}
            if not all(0 <= bit < 32 for bit in bits):
                raise GeohmmError(f"cannot read the values {text!r}; bits count from 0 to 31")
            found["bit"][at] = (
                sum(1 << bit for bit in bits),
                sum(is_set << bit for bit, is_set in bits.items()),
            )
        # A spreadsheet would take 3,8 without the space for a number.
        return cls(", ".join(terms), meaning or f"values {text}", *map(tuple, found.values()))

    def flagged(self, values: np.ndarray) -> np.ndarray:
        gaps = np.full(values.shape, not (self.codes or self.fields or self.limits))
        for side, limit in self.limits:
            gaps |= values < limit if side == "<" else values > limit
        if values.dtype.kind == "f" and (self.codes or self.fields or self.clear):
            values = _as_codes(values)
        for mask, value in self.fields:
            bits = values.view(f"u{values.itemsize}")  # an export may have narrowed the layer's type
            gaps |= bits & (mask & np.iinfo(bits.dtype).max) == value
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


def _mask(word: str, values: str, meaning: str, indexes: tuple[int, ...] = (1,)) -> QualityLayer:
    return QualityLayer(word, Flags.parse(values, meaning), indexes)


# The "clear" bit of QA_PIXEL is not used: USGS reports it faulty for Landsat 4 to 7.
QA_PIXEL = _mask("QA_PIXEL", "bits:0-4", "QA_PIXEL fill, cloud, cirrus and shadow")
BQA = _mask("BQA", "bits:0,4,7+8,11+12", "BQA fill, cloud, cirrus and shadow")
EARLY_BQA = _mask("BQA", "bits:0,12+13,14+15", "BQA fill, cloud and cirrus")
PIXEL_QA = _mask("pixel_qa", "bits:0,3,5", "pixel_qa fill, cloud and shadow")
CFMASK = _mask("cfmask", "2,4,255", "cfmask fill, cloud and shadow")
# HLS never writes 5, which is water in the Fmask of other archives.
FMASK = _mask("Fmask", "bits:1-3 not:5", "Fmask cloud, its surroundings and shadow")
SCL = _mask("SCL", "0,1,3,8,9,10", "SCL fill, defects, cloud, cirrus and shadow")
CLASSI = _mask("MSK_CLASSI_B00", "1", "MSK_CLASSI cloud and cirrus", (1, 2))
CLM = _mask("CLM", "<0 >0", "CLM cloud and shadow")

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
    # Digital Earth Australia, FORCE and Brazil Data Cube
    _mask("oa_fmask", "0,2,3", "Fmask fill, cloud and shadow"),
    _mask("QAI", "bits:0-3", "QAI fill, cloud and shadow"),
    _mask("CMASK", "255", "CMASK cloud"),
    # Landsat and HLS
    QA_PIXEL,
    PIXEL_QA,
    BQA,
    QualityLayer("cfmask_conf"),
    CFMASK,
    FMASK,
    # Sentinel-2. Copernicus Browser's coloured picture of SCL and SNAP's layer for each class are no masks.
    QualityLayer("scene_classification_map"),
    QualityLayer("scl_(nodata|saturated|dark|cloud|(not_)?vegetat(ed|ion)|water|unclassified|thin|snow)"),
    replace(SCL, word="SCL|(quality_)?scene_classification"),
    CLASSI,
    _mask("QA60", "bits:10,11", "QA60 cloud and cirrus"),
    _mask("MSK_CLASSI_(OPAQUE|CIRRUS)|(B_)?(opaque|cirrus)_clouds", "<0 >0", "opaque cloud and cirrus"),
    _mask(r"MSK_CLDPRB|CLD(?=.\d0m)|(quality_)?cloud_confidence", "<0 >50", "cloud probability over 50%"),
    _mask("cs_cdf|^cs$", "<0.6", "Cloud Score+ under 0.6"),
    CLM,
    _mask("^dataMask", "0", "dataMask"),
    # PlanetScope
    _mask("udm2", "1", "udm2 cloud, haze and shadow", (3, 4, 5, 6)),
    _mask("(DN_)?udm1?", "<0 >0", "udm fill, cloud and defects"),
    # MODIS, and VIIRS, whose reliability has other ranks
    QualityLayer("(VNP|VJ1)13.*pixel_reliability"),
    _mask("pixel_reliability|Summary_QA", "3,255,-1", "pixel reliability fill and cloud"),
    _mask("VI_Quality|Detailed_QA", "bits:1", "VI quality cloud and fill"),
    # Cloud states 1 and 2 are cloudy and mixed; 3 is "not set, assumed clear".
    _mask(
        "(sur_refl_)?state_(250m|500m|1km)|sur_refl_state|State_QA",
        "bits:2,10,8+9,0+!1,!0+1",
        "state cloud, cirrus and shadow",
    ),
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
