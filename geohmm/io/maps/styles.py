"""Read the names and colours that a label raster carries, whichever software wrote it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader, MemoryFile

from geohmm.files import PathLike
from geohmm.io.maps.map_legend import REJECTED_NAME, MapLegend
from geohmm.io.raster.file import Raster
from geohmm.io.scene.overlay import open_band
from geohmm.io.tables.read import find_column, to_numbers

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
        band = ElementTree.fromstring(copy.read().decode(errors="replace")).findall("VRTRasterBand")[
            index - 1
        ]
    categories = {value: item.text for value, item in enumerate(band.iter("Category")) if item.text}
    table = band.find(".//GDALRasterAttributeTable")
    return categories or ({} if table is None else _table_names(table))


def _table_names(table: ElementTree.Element) -> dict[int, str]:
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
