"""The class names and colours that GIS tools keep in and beside a label raster."""

import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import fromstring

import pandas as pd
import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader, MemoryFile

from geohmm.io.markup import render_xml, xml_text
from geohmm.io.scene.region import open_band
from geohmm.io.tables import find_column, to_numbers
from geohmm.legend import REJECTED_NAME, Legend, MapLegend, rgb, to_hex

TAGS = ("geohmm_legend", "geohmm_run", "geohmm_classes")

_HEADERS = {"2": "name", "3": "min", "5": "value"}  # by GDAL's usage of a column
# The columns of the attribute table, with GDAL's type (0 integer, 1 real, 2 text) and usage of each.
_COLUMNS = (
    ("Value", "0", "5"), ("Count", "1", "1"), ("Class", "2", "2"),
    ("Red", "0", "6"), ("Green", "0", "7"), ("Blue", "0", "8"),
)  # fmt: skip


def geohmm_tags(tags: Mapping) -> dict[str, str]:
    """Return geohmm's metadata among tags or attributes. Their names are in upper case in a GeoTIFF."""
    found = {str(name).lower(): text for name, text in tags.items()}
    return {name: found[name] for name in TAGS if name in found}


def read_style(path: str, band: str | None) -> dict[str, Any]:
    """Return a map's attributes: geohmm's metadata, or else a legend from what other GIS tools read."""
    raster, index = open_band(path, band or "1")

    def read(dataset: DatasetReader) -> dict[str, Any]:
        if "geohmm_legend" in (tags := geohmm_tags(dataset.tags())):
            return tags
        names = _gdal_names(dataset, index) or _esri_names(Path(f"{dataset.name}.vat.dbf"))
        rejected = next((value for value, name in names.items() if name == REJECTED_NAME), None)
        colours = {}
        if dataset.colorinterp[index - 1] == ColorInterp.palette:
            # Unused entries are black, and a 16-bit palette has 65,536 of them.
            palette = dataset.colormap(index).items()
            colours = {value: to_hex(rgba[:3]) for value, rgba in palette if value < 256 or any(rgba[:3])}
        return MapLegend(names, colours, rejected=rejected).attrs()

    return raster.file.use(read)


def _gdal_names(dataset: DatasetReader, index: int) -> dict[int, str]:
    """Read a band's category names, or else those in its attribute table."""
    # rasterio has no call for either, but a VRT copy spells both out.
    with MemoryFile(ext=".vrt") as copy:
        rasterio.shutil.copy(dataset, copy.name, driver="VRT")
        band = fromstring(copy.read().decode(errors="replace")).findall("VRTRasterBand")[index - 1]
    categories = {value: item.text for value, item in enumerate(band.iter("Category")) if item.text}
    if categories or (table := band.find(".//GDALRasterAttributeTable")) is None:
        return categories
    rows, texts = pd.DataFrame(), []
    for at, field in enumerate(table.iter("FieldDefn")):
        header = _HEADERS.get(field.findtext("Usage", ""), field.findtext("Name", ""))
        if header not in rows:
            rows[header] = [row[at].text for row in table.iter("Row")]
        if field.findtext("Type") == "2":
            texts.append(header)
    if (first := table.get("Row0Min")) and "value" not in rows:
        rows["value"] = float(first) + rows.index * float(table.get("BinSize", 1))
    return _names_in(rows, texts)


def _esri_names(path: Path) -> dict[int, str]:
    """Read the names in ArcGIS's attribute table, if there is one."""
    if not path.is_file():
        return {}
    import pyogrio

    table = pyogrio.read_dataframe(path, read_geometry=False)
    return _names_in(table, list(table.select_dtypes(exclude="number")))


def _names_in(table: pd.DataFrame, texts: list[str]) -> dict[int, str]:
    """Return names by value from the likeliest column of `texts`. The value is a column, or else the row."""
    value = find_column(table, ("value", "min", "code", "gridcode", "classvalue", "classcode"))
    texts = [text for text in texts if text != value and not re.search("(?i)colou?r|hex", text)]
    if not texts:
        return {}
    if value:
        table.index = to_numbers(table[value])
    name = min(texts, key=lambda text: (text != "name", not re.search("(?i)name|class|label", text)))
    return {int(at): str(text) for at, text in table[name].dropna().items() if pd.notna(at)}


def write_sidecars(path: Path, legend: Legend, counts: Mapping[int, int]) -> None:
    """Write the files beside a map that give GDAL, QGIS and ArcGIS its class names and colours."""
    entries, sidecar = sorted(legend.entries), Path(f"{path}.aux.xml")
    path.with_suffix(".qml").write_text(render_xml("raster.qml", entries=entries), "utf-8")
    rows = [
        [xml_text(str(cell)) for cell in (value, counts.get(value, 0), name, *rgb(colour))]
        for value, name, colour in entries
    ]
    # GDAL has already written this file if the CRS does not fit in GeoTIFF keys.
    start = sidecar.read_text("utf-8").rpartition("</")[0] if sidecar.exists() else "<PAMDataset>\n"
    band = render_xml("band.aux.xml", names=MapLegend.of(legend).names, columns=_COLUMNS, rows=rows)
    sidecar.write_text(start + band, "utf-8")
    Path(f"{path}.vat.dbf").write_bytes(_dbase_table(rows))
    Path(f"{path}.vat.cpg").write_text("UTF-8")


def _dbase_table(rows: list[list[str]]) -> bytes:
    """Return a dBASE III table. pyogrio can write one, but importing it takes longer than writing the map."""
    fields, records, length = b"", [b" " for _ in rows], 1
    for at, (name, kind, _) in enumerate(_COLUMNS):
        cells = [row[at].encode()[:254].decode(errors="ignore").encode() for row in rows]
        width = max([9, *map(len, cells)])
        letter, pad = (b"C", bytes.ljust) if kind == "2" else (b"N", bytes.rjust)
        fields += struct.pack("<11sc4xB15x", name.encode(), letter, width)
        length += width
        for number, cell in enumerate(cells):
            records[number] += pad(cell, width)
    header = struct.pack("<4BIHH20x", 3, 100, 1, 1, len(rows), 33 + len(fields), length)
    return b"".join([header, fields, b"\r", *records, b"\x1a"])
