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

PARQUET = (".parquet", ".geoparquet")
# Or GDAL would read a Shapefile's wide integers as floats, and GeoJSON's text such as 2041/05/12 as dates.
_OPEN_OPTIONS = {"ADJUST_TYPE": "YES", "DATE_AS_STRING": "YES"}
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
    from pyarrow import parquet
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        if path.lower().endswith(PARQUET):
            return _with_exact_integers(gpd.read_parquet(path), parquet.read_table(path))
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
    import pyarrow as pa
    import pyogrio

    about, table = pyogrio.read_arrow(dataset, return_fids=True, **options, **_OPEN_OPTIONS)
    table.validate(full=True)  # that the text is UTF-8
    key, *fields, shapes = table.columns
    attributes = pa.table(fields, table.column_names[1:-1])
    features = _with_exact_integers(attributes.to_pandas(), attributes)
    features = features.rename(columns={"geometry": "geometry_"}).reindex(range(len(table)))
    if times := list(features.select_dtypes("datetimetz")):  # Arrow calls local times UTC
        features[times] = pyogrio.read_dataframe(dataset, columns=times, read_geometry=False, **options)[
            times
        ]
    # A key that does more than count the rows is the user's id.
    if about["fid_column"] not in features and (key.to_numpy() > len(key)).any():
        features.insert(0, about["fid_column"], key.to_numpy())
    outlines = gpd.GeoSeries.from_wkb(shapes.to_numpy(), crs=about["crs"], on_invalid="fix")
    return gpd.GeoDataFrame(features, geometry=outlines.force_2d())


def _with_exact_integers(features: Any, table: Any) -> Any:
    """Restore the integers and booleans beside nulls, which pandas turns into floats and objects."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and re.match("u?int|bool", str(column.type)):
            features[name] = pd.array(column.to_pylist())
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
    if pyogrio.read_info(dataset)["encoding"] == "UTF-8":  # GDAL finds a code page and converts it
        return _read(dataset)
    features = _read(dataset, encoding="ISO-8859-1")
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
