"""The class names and colours that GIS tools keep in and beside a label raster."""

import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, fromstring, indent, parse

import numpy as np
import pandas as pd
import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader, MemoryFile

from geohmm.files import PathLike
from geohmm.io.raster.file import Raster
from geohmm.io.scene.region import open_band
from geohmm.io.tables import find_column, to_numbers, xml_text
from geohmm.legend import REJECTED_NAME, Legend, MapLegend, rgb

OWN_TAGS = ("geohmm_legend", "geohmm_run", "geohmm_classes")
_HEADERS = {"2": "name", "3": "min", "5": "value"}  # by GDAL's usage of a column


def read_style(path: PathLike, band: str | None = None) -> dict[str, Any]:
    """Attributes for the map at `path`: our own metadata, or else a legend from what GIS tools read."""
    raster, index = open_band(str(path), band) if band else (Raster.open(path), 1)
    return raster.file.use(lambda dataset: _style_of(dataset, index))


def own_tags(tags: Mapping[Any, Any]) -> dict[str, str]:
    """Our metadata under its own names, which are in upper case in a GeoTIFF."""
    return {str(name).lower(): value for name, value in tags.items() if str(name).lower() in OWN_TAGS}


def _style_of(dataset: DatasetReader, index: int) -> dict[str, Any]:
    if "geohmm_legend" in (tags := own_tags(dataset.tags())):
        return tags
    names = _gdal_names(dataset, index) or _esri_names(Path(f"{dataset.name}.vat.dbf"))
    rejected = next((value for value, name in names.items() if name == REJECTED_NAME), None)
    return MapLegend(names, _palette(dataset, index), rejected=rejected).attrs(
        np.dtype(dataset.dtypes[index - 1])
    )


def _palette(dataset: DatasetReader, index: int) -> dict[int, str]:
    if dataset.colorinterp[index - 1] != ColorInterp.palette:
        return {}
    entries = dataset.colormap(index).items()
    # Unused entries are black, and a 16-bit palette has 65,536 of them.
    return {value: "#" + bytes(rgba[:3]).hex() for value, rgba in entries if value < 256 or any(rgba[:3])}


def _gdal_names(dataset: DatasetReader, index: int) -> dict[int, str]:
    # rasterio has no call for category names or attribute tables, but a VRT copy spells both out.
    with MemoryFile(ext=".vrt") as copy:
        rasterio.shutil.copy(dataset, copy.name, driver="VRT")
        band = fromstring(copy.read().decode(errors="replace")).findall("VRTRasterBand")[index - 1]
    categories = {value: item.text for value, item in enumerate(band.iter("Category")) if item.text}
    table = band.find(".//GDALRasterAttributeTable")
    return categories or ({} if table is None else _table_names(table))


def _table_names(table: Element) -> dict[int, str]:
    fields = list(table.iter("FieldDefn"))
    headers = [_HEADERS.get(field.findtext("Usage", ""), field.findtext("Name", "")) for field in fields]
    rows = pd.DataFrame([[cell.text for cell in row] for row in table.iter("Row")], columns=headers)
    rows.index = float(table.get("Row0Min", 0)) + rows.index * float(table.get("BinSize", 1))
    if "Row0Min" in table.attrib and "value" not in headers:
        rows["value"] = rows.index
    texts = [header for header, field in zip(headers, fields, strict=True) if field.findtext("Type") == "2"]
    return _names_in(rows.loc[:, ~rows.columns.duplicated()], texts)


def _esri_names(path: Path) -> dict[int, str]:
    if not path.is_file():
        return {}
    import pyogrio

    table = pyogrio.read_dataframe(path, read_geometry=False)
    return _names_in(table, list(table.select_dtypes(exclude="number")))


def _names_in(table: pd.DataFrame, texts: list[str]) -> dict[int, str]:
    """Names by value from an attribute table, whose index is the value unless a column is."""
    value = find_column(table, ("value", "min", "code", "gridcode", "classvalue", "classcode"))
    texts = [text for text in texts if text != value and not re.search("colou?r|hex", text.lower())]
    if not texts:
        return {}
    name = min(texts, key=lambda text: (text != "name", not re.search("name|class|label", text.lower())))
    values = to_numbers(table[value]) if value else table.index
    return {
        int(at): str(text) for at, text in zip(values, table[name], strict=True) if pd.notna([at, text]).all()
    }


_MAX_CATEGORY = 65535  # category names are a list that starts at value 0

# Name, GDAL field type (0 integer, 1 real, 2 text) and GDAL usage of each column of the attribute table.
_COLUMNS = (
    ("Value", 0, 5), ("Count", 1, 1), ("Class", 2, 2), ("Red", 0, 6), ("Green", 0, 7), ("Blue", 0, 8),
)  # fmt: skip
_Row = tuple[int | str, ...]


def write_sidecars(path: Path, legend: Legend, counts: Mapping[int, int]) -> None:
    entries = sorted(zip(legend.values, map(xml_text, legend.names), legend.colours, strict=True))
    rows: list[_Row] = [(value, counts.get(value, 0), name, *rgb(colour)) for value, name, colour in entries]
    _write_gdal_table(Path(f"{path}.aux.xml"), {value: name for value, name, _ in entries}, rows)
    _write_xml(path.with_suffix(".qml"), _qgis_style(entries))
    Path(f"{path}.vat.dbf").write_bytes(_dbase_table(rows))
    Path(f"{path}.vat.cpg").write_text("UTF-8")


def _write_gdal_table(path: Path, names: dict[int, str], rows: list[_Row]) -> None:
    # GDAL has already written this file if the CRS does not fit in GeoTIFF keys.
    root = parse(path).getroot() if path.exists() else Element("PAMDataset")
    band = SubElement(root, "PAMRasterBand", band="1")
    if names and min(names) >= 0 and max(names) <= _MAX_CATEGORY:
        categories = SubElement(band, "CategoryNames")
        for value in range(max(names) + 1):
            SubElement(categories, "Category").text = names.get(value)
    table = SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
    for index, column in enumerate(_COLUMNS):
        definition = SubElement(table, "FieldDefn", index=str(index))
        for tag, part in zip(("Name", "Type", "Usage"), column, strict=True):
            SubElement(definition, tag).text = str(part)
    for index, row in enumerate(rows):
        element = SubElement(table, "Row", index=str(index))
        for cell in row:
            SubElement(element, "F").text = str(cell)
    _write_xml(path, root)


def _qgis_style(entries: list[tuple[int, str, str]]) -> Element:
    root = Element("qgis", version="3.22", styleCategories="Symbology", creator="geohmm")
    renderer = SubElement(SubElement(root, "pipe"), "rasterrenderer", type="paletted", band="1", opacity="1")
    palette = SubElement(renderer, "colorPalette")
    for value, name, colour in entries:
        SubElement(palette, "paletteEntry", value=str(value), label=name, color=colour, alpha="255")
    return root


def _write_xml(path: Path, root: Element) -> None:
    indent(root)
    ElementTree(root).write(path, encoding="utf-8")


def _dbase_table(rows: list[_Row]) -> bytes:
    """A dBASE III table. pyogrio can write one, but importing it takes longer than writing the map."""
    cells = [[str(cell).encode()[:254].decode(errors="ignore").encode() for cell in row] for row in rows]
    widths = [max([9, *(len(row[at]) for row in cells)]) for at in range(len(_COLUMNS))]
    is_text = [kind == 2 for _, kind, _ in _COLUMNS]
    header = struct.pack("<4BIHH20x", 3, 100, 1, 1, len(rows), 33 + 32 * len(widths), 1 + sum(widths))
    for (name, _, _), width, text in zip(_COLUMNS, widths, is_text, strict=True):
        header += struct.pack("<11sc4xB15x", name.encode(), b"C" if text else b"N", width)
    records = b""
    for row in cells:
        fields = zip(row, widths, is_text, strict=True)
        records += b" " + b"".join(
            cell.ljust(size) if text else cell.rjust(size) for cell, size, text in fields
        )
    return header + b"\r" + records + b"\x1a"
