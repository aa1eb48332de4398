"""The sensors and products that are recognised, as data. A new one is a new row of PRODUCTS."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from geohmm.io.products import quality_layers as layers
from geohmm.io.products.quality_layers import QualityLayer
from geohmm.io.products.scaling import (
    TEN_THOUSANDTHS,
    UNDECLARED,
    UNSCALED,
    Calibrate,
    Scaling,
    full_range,
    landsat_toa,
    sentinel2_scalings,
    unless_floats,
)
from geohmm.io.raster.fetch import file_name

DEFAULT_BANDS = ("blue", "green", "red", "nir", "swir1", "swir2")


@dataclass(frozen=True, eq=False)
class Product:
    """A download, known by its file names, or with no `files` an export, known by its bands' names."""

    name: str
    bands: Mapping[str, str]  # common name to band code; an export's may have several, as in "B4|red"
    scaling: Scaling | Calibrate = UNSCALED
    fills: tuple[float, ...] = (0,)
    files: str = ""  # matches a whole file name, with the groups `id` (the acquisition), `date` and `code`
    sign: str = ""  # must be found among the names too, where they could be another product's
    masks: tuple[QualityLayer, ...] = ()  # a download's quality file, under each of its codes
    partial: bool = False  # users pick the bands to download, so none is ever missing
    in_order: bool = False  # an export whose bands have no names holds them in this order
    may_be_raised: bool = False  # its values may hold Sentinel-2's offset of 1000

    def match(self, path: str) -> re.Match[str] | None:
        return re.fullmatch(self.files, file_name(path), re.IGNORECASE)


def _bands(table: str, prefix: str = "") -> dict[str, str]:
    return {name: prefix + code for name, code in (entry.split("=") for entry in table.split())}


_COLLECTION_2 = (2.75e-5, -0.2)

_TM = "blue=1 green=2 red=3 nir=4 swir1=5 swir2=7"
_OLI = "coastal=1 blue=2 green=3 red=4 nir=5 swir1=6 swir2=7"
_MSI = _bands(
    "coastal=01 blue=02 green=03 red=04 rededge1=05 rededge2=06 rededge3=07 nir=08 nir08=8A nir09=09 "
    "cirrus=10 swir1=11 swir2=12",
    "B",
)
_S30 = {name: code for name, code in _MSI.items() if name != "nir08"} | {"nir": "B8A"}
_MODIS = {
    name: f"sur_refl_b0{number}|Nadir_Reflectance_Band{number}|{band}_reflectance"
    for number, (name, band) in enumerate(
        _bands("red=red nir=NIR blue=blue green=green nir12=SWIR1 swir1=SWIR2 swir2=MIR").items(), 1
    )
} | {"ndvi": "NDVI", "evi": "EVI"}

# Sensor, its letters and satellites in file names, its reflective bands, and those only in Level 1.
_LANDSAT_SENSORS = (
    ("MSS", "M", "45", "green=1 red=2 nir=3 nir09=4", ""),
    ("TM", "T", "45", _TM, "thermal=6"),
    ("ETM+", "E", "7", _TM, "thermal=6_VCID_1 pan=8"),
    ("OLI", "CO", "89", _OLI, "pan=8 cirrus=9 thermal=10"),
)


def _landsat(sensor: str, letters: str, satellites: str, reflective: str, extra: str) -> list[Product]:
    def files(identifier: str) -> str:
        return rf"(?P<id>L[{letters}]{identifier})_(?P<code>\w+)\.(?:tiff?|img)"

    def dated(kind: str, version: str) -> str:
        return files(rf"0[{satellites}]_{kind}_\d{{6}}_(?P<date>\d{{8}})_\d{{8}}_{version}")

    def level1(name: str, pattern: str, *masks: QualityLayer) -> Product:
        bands = _bands(f"{reflective} {extra}", "B")
        return Product(f"Landsat {sensor} {name}", bands, landsat_toa, files=pattern, masks=masks)

    def collection2(name: str, pattern: str, prefix: str) -> Product:
        bands = _bands(reflective, prefix)
        return Product(
            f"Landsat {sensor} {name}", bands, _COLLECTION_2, files=pattern, masks=(layers.QA_PIXEL,)
        )

    def espa(name: str, pattern: str, prefix: str) -> Product:
        masks = (layers.PIXEL_QA, layers.CFMASK, replace(layers.CFMASK, word="fmask"))
        bands = _bands(reflective, prefix)
        return Product(
            f"Landsat {sensor} {name}", bands, TEN_THOUSANDTHS, (-9999, 20000), pattern, masks=masks
        )

    first, first_ard = dated("L1..", r"01_\w\w"), dated("(?:CU|AK|HI)", r"C01_V\d\d")
    second, second_ard = dated("L1..", r"02_\w\w"), dated("(?:CU|AK|HI)", "02")
    early = files(rf"[{satellites}]\d{{6}}(?P<date>\d{{7}})[A-Z]{{3}}\d\d")
    return [
        collection2("Collection 2 Level 2", dated("L2S.", r"02_\w\w"), "SR_B"),
        collection2("Collection 2 ARD", second_ard, "SR_B"),
        collection2("Collection 2 ARD top of atmosphere", second_ard, "TOA_B"),
        collection2("Collection 2 from ESPA", second, "sr_band"),
        collection2("Collection 2 top of atmosphere", second, "toa_band"),
        level1("Collection 2 Level 1", second, layers.QA_PIXEL),
        espa("Collection 1 Level 2", first, "sr_band"),
        espa("Collection 1 top of atmosphere", first, "toa_band"),
        espa("Collection 1 ARD", first_ard, "SRB"),
        espa("Collection 1 ARD top of atmosphere", first_ard, "TAB"),
        level1("Collection 1 Level 1", first, layers.BQA),
        espa("pre-collection Level 2", early, "sr_band"),
        espa("pre-collection top of atmosphere", early, "toa_band"),
        level1("pre-collection Level 1", early, *[layers.EARLY_BQA] * (sensor == "OLI")),
    ]


def _hls(kind: str, bands: Mapping[str, str]) -> Product:
    files = rf"(?P<id>HLS\.{kind}\.T\w{{5}}\.(?P<date>\d{{7}})T\d{{6}}\.v2\.\d)\.(?P<code>\w+)\.tiff?"
    return Product(f"HLS {kind}", bands, TEN_THOUSANDTHS, (-9999,), files, masks=(layers.FMASK,))


def _sentinel2(level: str, sign: str, mask: QualityLayer) -> Product:
    files = (  # catalogues that serve single bands drop the identifier from their names
        r"(?:(?:L2A_)?(?P<id>T\d\d[A-Z]{3}_(?P<date>\d{8})T\d{6})_)?"
        r"(?P<code>B\d[\dA]|SCL|MSK_CLASSI_B00)(?:_\d0m)?\.(?:jp2|tiff?)"
    )
    name = f"Sentinel-2 {level}"
    return Product(name, _MSI, sentinel2_scalings, (0, 65535), files, sign, (mask,), may_be_raised=True)


def _browser(dataset: str, bands: Mapping[str, str], *masks: QualityLayer) -> Product:
    identifier = rf"(?P<id>(?:.*(?P<date>\d{{4}}-\d\d-\d\d))?.*{re.escape(dataset)})"  # dated by its last day
    files = rf"{identifier}_(?P<code>[^.]+?)(?:_\(Raw\))?\.tiff?"
    name = f"{dataset.replace('_', ' ')} from Copernicus Browser"
    return Product(name, bands, full_range, (0,), files, r"\(Raw\)", masks, partial=True)


def _theia(sensor: str, satellites: str, codes: Mapping[str, str], kind: str) -> Product:
    files = rf"(?P<id>{satellites}_(?P<date>\d{{8}})-\d{{6}}-\d+_L2A_.+_V\d+-\d+)_(?P<code>\w+)\.tiff?"
    bands = {name: f"{kind}_{code.replace('B0', 'B')}" for name, code in codes.items()}
    masks = tuple(replace(layers.CLM, word=f"CLM_{grid}") for grid in ("R1", "R2", "XS"))
    name = f"{sensor} L2A from Theia ({kind})"
    return Product(name, bands, TEN_THOUSANDTHS, (-10000,), files, masks=masks, partial=True)


def _planet(count: str, sign: str, table: str) -> list[Product]:
    def row(kind: str, scaling: Scaling, word: str) -> Product:
        both = rf"^(?=.*{word}){sign}"
        return Product(f"PlanetScope {count} {kind}", _bands(table), scaling, sign=both, in_order=True)

    return [row("surface reflectance", TEN_THOUSANDTHS, "_SR"), row("radiance", UNSCALED, "AnalyticMS")]


# An export's sign is sought in its band codes in rising order, its quality layers, and its file's name.
_IS_OLI = r"(?<![A-Z])(L[CO]?0?|Landsat.?)[89](?!\d)|L[CO]8\d{13}|ST_B10|SR_B6|SR_QA_AEROSOL"
_IS_TM = (
    r"(?<![A-Z])(L[TE]?0|Landsat.?)[457](?!\d)|L[TE][457]\d{13}"
    r"|ST_B6|SR_CLOUD_QA|SR_ATMOS|VCID|SR_B1 .*SR_B5 SR_B7"
)
_IS_LEVEL_2 = r"^(?=.*(SR|TOA)_B\d)"
_IS_MSI = (
    r"B8A|B0?4 B0?8\b|B0?8 (B0?9 )?B11 B12|\bSCL\b|scene_classification|_clouds"
    r"|^(?=.*B\d).*(?<![A-Z\d])(S2[A-D]?|Sentinel.?2[A-D]?|T\d\d[A-Z]{3})(?![A-Z\d])"
)

# The first row that fits is taken.
PRODUCTS = (
    *(product for sensor in _LANDSAT_SENSORS for product in _landsat(*sensor)),
    _hls("L30", _bands(_OLI, "B0")),
    _hls("S30", _S30),
    Product(
        "HLS subset",
        _bands("blue=BLUE green=GREEN red=RED nir=NIR1 swir1=SWIR1 swir2=SWIR2")
        | {f"rededge{n}": f"RED-EDGE{n}" for n in (1, 2, 3)},
        unless_floats,
        (-9999,),
        r"(?P<id>HLS\.[LS]30\.T\w{5}\.(?P<date>\d{7})T\d{6}\.v2\.\d)\.(?P<code>[-\w]+)\.subset\.tiff?",
        masks=(layers.FMASK,),
        partial=True,
    ),
    _sentinel2("L2A", r"L2A|SCL(_\d0m)?\.\w+$|_\d0m\.jp2$", layers.SCL),
    _sentinel2("L1C", r"L1C|S2[A-D]_|B8A\.\w+$|B\d\d\.jp2$", layers.CLASSI),
    *(_browser(f"Sentinel-2_{level}", _MSI, layers.SCL, layers.CLM) for level in ("L2A", "L1C")),
    *(
        _browser(f"Landsat_{sensor}_{level}", _bands(table, "B0"))
        for sensor, table in (("8-9", _OLI), ("7_ETM+", _TM), ("4-5_TM", _TM))
        for level in ("L2", "L1")
    ),
    *(_theia("Sentinel-2", "SENTINEL2[A-D]", _MSI, kind) for kind in ("FRE", "SRE")),
    *(_theia("Landsat OLI", r"LANDSAT[89][-\w]*?", _bands(_OLI, "B"), kind) for kind in ("FRE", "SRE")),
    # Exports
    *(
        Product(
            f"Sentinel-2 {kind} from sen2r",
            {name: code for name, code in _MSI.items() if name not in lacking},
            UNDECLARED,
            sign=rf"S2[A-D](1C|2A)_\d{{8}}_\d{{3}}_.*{kind}_\d+\.",
            in_order=True,
            may_be_raised=True,
        )
        for kind, lacking in (("BOA", ("nir08", "cirrus")), ("TOA", ("nir08",)))
    ),
    Product(
        "FORCE Level 2",
        {name: name for name in (*DEFAULT_BANDS, "rededge1", "rededge2", "rededge3", "broadnir")},
        TEN_THOUSANDTHS,
        (-9999,),
        sign=r"LEVEL2_(LND\d\d|SEN2[A-D])_",
    ),
    Product(
        "Digital Earth Australia",
        {name: rf"nbart_{re.sub(r'(?=[12])', '_', name)}(_1)?" for name in DEFAULT_BANDS},
        TEN_THOUSANDTHS,
        (-999,),
        sign="nbart_",
    ),
    Product("HLS L30", _bands(_OLI, "B"), TEN_THOUSANDTHS, (-9999,), sign="HLS.?L30"),
    Product("HLS S30", _S30, TEN_THOUSANDTHS, (-9999,), sign=r"HLS.?S30|B8A.*Fmask"),
    Product("Landsat OLI Collection 2", _bands(_OLI, "B"), _COLLECTION_2, sign=f"{_IS_LEVEL_2}.*({_IS_OLI})"),
    Product(
        "Landsat TM or ETM+ Collection 2", _bands(_TM, "B"), _COLLECTION_2, sign=f"{_IS_LEVEL_2}.*({_IS_TM})"
    ),
    Product("Landsat OLI from ESPA", _bands(_OLI, "sr_band"), TEN_THOUSANDTHS, (-9999, 20000), sign=_IS_OLI),
    Product("Landsat TM from ESPA", _bands(_TM, "sr_band"), TEN_THOUSANDTHS, (-9999, 20000), sign=_IS_TM),
    # Nothing tells the sensor, so the bands keep their codes.
    Product(
        "Landsat Collection 2", {f"SR_B{n}": f"SR_B{n}" for n in range(1, 8)}, _COLLECTION_2, sign=r"SR_B\d"
    ),
    Product(
        "Landsat Collection 2 Level 2",
        _bands("coastal=coastal blue=blue green=green red=red nir=nir08 swir1=swir16 swir2=swir22"),
        _COLLECTION_2,
        sign="qa_pixel",
    ),
    Product(
        "Landsat OLI", _bands(f"{_OLI} pan=8 cirrus=9", "B"), sign=rf"^(?=.*B\d).*({_IS_OLI}|B11 .*QA_PIXEL)"
    ),
    Product("Landsat TM or ETM+", _bands(_TM, "B"), sign=rf"^(?=.*B\d).*({_IS_TM})"),
    Product(
        "Sentinel-2 from Earth Engine",
        _MSI,
        TEN_THOUSANDTHS,
        sign=r"QA[126]0|TCI_R|MSK_CLDPRB|MSK_CLASSI_OPAQUE|\dT\d{6}_\d{8}T\d{6}_T\d\d[A-Z]{3}",
        may_be_raised=True,
    ),
    Product("Sentinel-2", _MSI, UNDECLARED, sign=_IS_MSI, may_be_raised=True),
    *_planet(
        "8-band",
        ".*(_8b|green_i)",
        "coastal=coastal_blue blue=blue green05=green_i green=green "
        "yellow=yellow red=red rededge1=rededge nir=nir",
    ),
    *_planet("4-band", ".*(AnalyticMS|BGRN)", "blue=blue green=green red=red nir=nir"),
    Product(
        "MODIS",
        _MODIS,
        TEN_THOUSANDTHS,
        (-28672, -3000),
        sign=r"M[OYC]D(09|13|43)[A-Z]|sur_refl_b|Nadir_Reflectance|(250m|500m|1_km)_16_days|(Summary|Detailed)QA",
    ),
)
DOWNLOADS = tuple(product for product in PRODUCTS if product.files)
EXPORTS = tuple(product for product in PRODUCTS if not product.files)
