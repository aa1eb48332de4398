"""One layer of a vector file, zipped or not."""

import re
import sqlite3
import struct
import warnings
import zipfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import pandas as pd

from geohmm.errors import GeohmmError
from geohmm.io.tables.read import chosen_layer, encoding_of

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

FOLDER = "folder"  # the attribute that holds a placemark's KML folder
_MEMBER = re.compile(r"(?!__MACOSX)(.*/)?[^./][^/]*\.((shp|kml|gpkg|geojson|gml|tab|fgb)$|gdb(?=/))", re.I)


def holds_only_rasters(path: Path) -> bool:
    """Whether this is a GeoPackage with tiles and no features."""
    if path.suffix.lower() != ".gpkg":
        return False
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1&mode=ro", uri=True)) as file:
            kinds = {kind for (kind,) in file.execute("SELECT data_type FROM gpkg_contents")}
    except sqlite3.Error:  # `read_layer` says what is wrong with it
        return False
    return "features" not in kinds and bool(kinds & {"tiles", "2d-gridded-coverage"})


def read_layer(path: str, layer: str | None) -> "GeoDataFrame":
    """The layer called `layer`, or else the only one; all the folders of a KML file are one layer."""
    import geopandas as gpd
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        if path.lower().endswith(".parquet"):
            return gpd.read_parquet(path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of dropped heights and unclosed rings
            datasets = _datasets(path)
            layers = [(name, at) for at in datasets for name, shape in pyogrio.list_layers(at) if shape]
            if layer is None and layers and len(datasets) == 1 and re.search(r"\.kml$", layers[0][1], re.I):
                return _placemarks(layers[0][1], datasets[layers[0][1]], [name for name, _ in layers])
            layer = chosen_layer([name for name, _ in layers], layer, path)
            dataset = dict(layers)[layer]
            if dataset.lower().endswith(".shp"):
                return _shapefile(dataset, datasets[dataset])
            return _read(dataset, layer=layer)
    except GeohmmError:
        raise
    except (DataSourceError, DataLayerError, OSError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        reason = str(error).split(";")[0].rstrip(".")
        raise GeohmmError(
            f"cannot read {path} ({reason}); check the path, and that the file is whole"
        ) from None


def _read(dataset: str, **options: Any) -> "GeoDataFrame":
    import geopandas as gpd
    import pyogrio

    features = gpd.read_file(dataset, force_2d=True, on_invalid="fix", **options)
    if gappy := [name for name in features.select_dtypes(float) if features[name].hasnans]:
        info = pyogrio.read_info(dataset, **options)  # integers with nulls arrive as floats
        whole = [name for name, kind in zip(info["fields"], info["dtypes"], strict=True) if "int" in kind]
        return features.astype({name: "Int64" for name in gappy if name in whole})
    return features


def _datasets(path: str) -> dict[str, Path | zipfile.Path]:
    """GDAL's name and the file of each dataset. GDAL itself looks only at the top of an archive."""
    if not zipfile.is_zipfile(path):
        return {path: Path(path)}
    with zipfile.ZipFile(path) as archive:
        members = {match[0] for name in archive.namelist() if (match := _MEMBER.match(name))}
    found = {f"/vsizip/{{{path}}}/{name}": zipfile.Path(path, name) for name in sorted(members)}
    return {**found} or {path: Path(path)}


def _shapefile(dataset: str, file: Path | zipfile.Path) -> "GeoDataFrame":
    import pyogrio

    _check_length(file, lambda header: 2 * struct.unpack_from(">I", header, 24)[0])
    folder: Any = file.parent
    _check_length(folder / f"{file.stem}.{'DBF' if file.name.endswith('SHP') else 'dbf'}", _table_bytes)
    features = _read(dataset)
    if pyogrio.read_info(dataset)["encoding"] == "UTF-8":  # GDAL found a code page and has converted it
        return features
    text = "\n".join([*features, *features.select_dtypes(["object", "string"]).stack().dropna().astype(str)])
    return features if text.isascii() else _read(dataset, encoding=encoding_of(text.encode("latin-1")))


def _check_length(file: Path | zipfile.Path, declared: Callable[[bytes], int]) -> None:
    """GDAL reads the missing shapes or rows of a truncated file as empty."""
    if file.is_file():
        with file.open("rb") as stream:
            header = stream.read(32)
            if len(header) < 32 or stream.seek(0, 2) < declared(header):
                raise GeohmmError(f"{file} is truncated; copy or download it again")


def _table_bytes(header: bytes) -> int:
    rows, start, width = struct.unpack_from("<IHH", header, 4)
    return start + rows * width


def _placemarks(dataset: str, file: Path | zipfile.Path, layers: list[str]) -> "GeoDataFrame":
    """GDAL makes a layer of each folder, and one of the placemarks that are in none."""
    parts = {name: _read(dataset, layer=name) for name in layers}
    folders = {name: re.sub(r" \(#\d+\)$", "", name) for name in layers}  # GDAL numbers namesakes
    if file.is_file():
        with file.open("rb") as stream:
            named = {
                (name.text or "").strip()
                for name in ElementTree.parse(stream).iterfind(".//{*}Folder/{*}name")
            }
        folders = {layer: folder for layer, folder in folders.items() if folder in named}
    features = pd.concat([part.assign(**{FOLDER: folders.get(name)}) for name, part in parts.items()])
    return features if features[FOLDER].nunique() > 1 else features.drop(columns=FOLDER)
