"""Points, lines and polygons from a vector file, a table or a GeoDataFrame."""

import logging
import os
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

import numpy as np
import pandas as pd

from geohmm.errors import GeohmmError, public, public_name
from geohmm.files import Scratch, path_and_layer
from geohmm.io.names import column_key, headed, name_key
from geohmm.io.raster.align import describe_bounds
from geohmm.io.raster.fetch import download, file_name, is_web
from geohmm.io.tables import TABLE_SUFFIXES, chosen_layer, encoding_of, numbers, read_table, refuse_first

if TYPE_CHECKING:
    from geopandas import GeoDataFrame, GeoSeries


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


# The word in a header that names each axis, and the CRS that it implies.
_AXES = (
    ("longitude?|long?|lng|londd", "latitude?|lat|latdd", 4326),
    ("x|easting|east|xcoord|coordx|utmx|pointx", "y|northing|north|ycoord|coordy|utmy|pointy", None),
)
_DEGREES = re.compile(  # 33°15'40.2"S, S 33 15.67, -33:15:40
    r"^(?P<before>[-+nsew]?) ?(?P<degrees>\d{1,3}(?:[.,]\d+)?)(?![\d.,])[°od: ]*"
    r"(?:(?P<minutes>[0-5]?\d(?:[.,]\d+)?)(?![\d.,])['\u2032m: ]*"
    r"(?:(?P<seconds>(?:[0-5]?\d|60)(?:[.,]\d+)?)[\"\u201d'\u2032 ]*)?)?(?P<after>[nsew]?)(?<!o)$"
)


def table_features(table: pd.DataFrame, source: str) -> "GeoDataFrame":
    """A table's rows with the outlines that a column holds, or else with their points."""
    import geopandas as gpd

    outlines = headed(table, "wkt.*|geo|geojson|(the)?geom(etry)?(wkt)?")[:1]
    shapes = _shapes(table[outlines[0]], source) if outlines else None
    x, y, crs = None, None, None
    if shapes is None or not (shapes.length > 0).any():
        x, y, crs = _axes(table, source)
    if x and y:
        xs, ys = (_degrees(table[axis], source) if crs else numbers(table[axis], source) for axis in (x, y))
        remedy = "that is no longitude or latitude; check their order, or head projected coordinates x and y"
        for axis, values, most in ((x, xs, 360), (y, ys, 90)) if crs else ():
            refuse_first(table[axis][values.abs() > most], source, remedy)
        shapes = gpd.GeoSeries.from_xy(xs, ys).where(xs.notna() & ys.notna())
    if shapes is None:
        raise GeohmmError(
            f"{source} has the columns {', '.join(table)}; points need longitude and latitude, or x and y"
        )
    attributes = table.drop(columns=[name for name in (x, y, *outlines) if name])
    return gpd.GeoDataFrame(attributes, geometry=shapes, crs=crs or _declared_crs(table, source))


def _axes(table: pd.DataFrame, source: str) -> tuple[str | None, str | None, int | None]:
    """The two columns that differ only in their axis, such as gps_lon and gps_lat; bare names come first."""
    words = {name: re.sub(r"([a-z])([A-Z])|[\W_]+", r"\1 \2", name).lower() for name in table}
    for x_word, y_word, crs in _AXES:
        xs, ys = (
            {column_key(re.sub(rf"\b({word})\b", "", text)): name
             for name, text in words.items() if re.search(rf"\b({word})\b", text)}
            for word in (x_word, y_word)
        )  # fmt: skip
        shared = [""] if "" in xs and "" in ys else [rest for rest in xs if rest in ys]
        if len(shared) > 1:
            pairs = " and in ".join(f"{xs[rest]}, {ys[rest]}" for rest in shared)
            raise GeohmmError(
                f"{source} has coordinates in {pairs}; "
                f"head the right ones {'longitude and latitude' if crs else 'x and y'}"
            )
        if shared:
            return xs[shared[0]], ys[shared[0]], crs
    return None, None, None


def _degrees(column: pd.Series, source: str) -> pd.Series:
    """Decimal degrees, also from degrees, minutes and seconds with a sign or a hemisphere."""
    marked = column[column.astype(str).str.contains(r"[°º:NSEWnsew]|\d \d\d?\b", na=False)]
    parts = marked.map(name_key).astype(str).str.replace("\N{MINUS SIGN}", "-").str.extract(_DEGREES)
    parts = parts[parts["degrees"].notna()]
    degrees, minutes, seconds = (numbers(parts[unit], source).fillna(0) for unit in list(parts)[1:4])
    sign = 1 - 2 * (parts["before"] + parts["after"]).str.contains("[-sw]").astype(int)
    plain = numbers(column.drop(parts.index), source).reindex(column.index)
    return plain.fillna(sign * (degrees + minutes / 60 + seconds / 3600))


def _shapes(column: pd.Series, source: str) -> "GeoSeries":
    """Geometries from WKT or GeoJSON."""
    import geopandas as gpd
    import shapely

    text = column.dropna().astype(str).str.replace(r"^SRID=\d+;", "", regex=True)
    parse = shapely.from_geojson if text.str.startswith("{").any() else shapely.from_wkt
    shapes = gpd.GeoSeries(parse(text.to_numpy(object), on_invalid="ignore"), text.index)
    if shapes.notna().any():  # otherwise the column holds something else
        remedy = "that is no whole geometry (Excel cuts long cells short); export the layer as GeoPackage"
        refuse_first(text[shapes.isna()], source, remedy)
    return shapes.reindex(column.index)


def _declared_crs(table: pd.DataFrame, source: str) -> str | None:
    """The EPSG code in a column such as Collect Earth's location_srs."""
    cells = table[headed(table, ".*(srs|crs|epsg|srid)")].stack().astype(str)
    codes = cells.str.extract(r"^(?i:epsg:)?(\d{4,5})$")[0].dropna().unique()
    if len(codes) > 1:
        raise GeohmmError(f"{source} mixes EPSG {' and '.join(codes)}; give all its coordinates in one CRS")
    return f"EPSG:{codes[0]}" if len(codes) else None


log = logging.getLogger("geohmm")

_VECTOR_SUFFIXES = (
    ".gpkg", ".shp", ".geojson", ".json", ".geojsonl", ".kml", ".kmz", ".gml", ".fgb", ".gdb", ".sqlite",
    ".tab", ".mif", ".gpx", ".dxf", ".zip", ".scpx", *PARQUET, *TABLE_SUFFIXES,
)  # fmt: skip
_FETCHED_WHOLE = (".kml", ".kmz", ".zip", ".scpx", *PARQUET, *TABLE_SUFFIXES)  # GDAL reads the other URLs
_LONGEST_EDGE = 20_000  # metres; in middle latitudes such an edge bends by a few
_EARTH_RADIUS = 6.371e6


def is_vector(source: object) -> bool:
    """Whether `read_features` is the reader for this, and not one for rasters."""
    if isinstance(source, str | os.PathLike):
        path = path_and_layer(source)[0]
        suffix = Path(public_name(path)).suffix.lower()  # without a signed URL's query
        return suffix in _VECTOR_SUFFIXES and not holds_only_rasters(Path(path))
    return isinstance(source, pd.DataFrame | pd.Series) or hasattr(source, "geom_type")


def name_of(source: object) -> str:
    """What messages call a file or an object."""
    return public(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"


def read_features(source: Any, crs: Any) -> "GeoDataFrame":
    """Valid, non-empty features in `crs`, with their attributes.

    Parameters
    ----------
    source
        A vector file or a table (`FILE|layername=NAME` picks a layer or a sheet), a DataFrame, a
        GeoDataFrame or GeoSeries, or a Shapely geometry in `crs`.
    crs
        With None, coordinates stay as they are.
    """
    return numbered_features(source, crs).reset_index(drop=True)


def numbered_features(source: Any, crs: Any) -> "GeoDataFrame":
    """As `read_features`, but indexed by each feature's position in the source, from 0."""
    name = name_of(source)
    features = _load(source, crs)
    features = features.reset_index(drop=features.index.name in (None, *features))  # a named index holds ids
    if features.geometry.name != "geometry":
        features = features.rename_geometry("geometry")
    return _repaired(_reprojected(_with_geometry(features, name), crs, name), name)


def _load(source: Any, crs: Any) -> "GeoDataFrame":
    import geopandas as gpd

    name = name_of(source)
    if isinstance(source, gpd.GeoDataFrame):
        return source
    if isinstance(source, gpd.GeoSeries):
        return gpd.GeoDataFrame(geometry=source)
    if isinstance(source, pd.DataFrame):
        return table_features(read_table(source.reset_index(drop=True)), name)
    if hasattr(source, "geom_type"):
        return gpd.GeoDataFrame(geometry=[source], crs=crs)
    if not isinstance(source, str | os.PathLike):
        raise GeohmmError(f"cannot read features from {name}; pass a path or a GeoDataFrame")
    path, layer = path_and_layer(source)
    if is_web(path) and file_name(path).lower().endswith(_FETCHED_WHOLE):
        return _downloaded(path, layer, crs)
    if (suffix := Path(path).suffix.lower()) in TABLE_SUFFIXES:
        return table_features(read_table(source), name)
    if suffix in (".tif", ".tiff") or holds_only_rasters(Path(path)):
        raise GeohmmError(f"{name} is a raster; give polygons, such as `geohmm polygonize` makes")
    features = read_layer(path, layer)
    if not isinstance(features, gpd.GeoDataFrame):
        raise GeohmmError(f"{name} has no geometries; check the file")
    return features


def _downloaded(url: str, layer: str | None, crs: Any) -> "GeoDataFrame":
    with Scratch() as folder:
        copy = folder / Path(file_name(url)).name
        copy.write_bytes(download(url))
        try:
            return _load(f"{copy}|layername={layer}" if layer else copy, crs)
        except GeohmmError as error:
            message = str(error).replace(str(copy), public(url))
    raise GeohmmError(message)


def _with_geometry(features: "GeoDataFrame", name: str) -> "GeoDataFrame":
    empty = ~np.isfinite(features.bounds).all(axis=1)
    if empty.all():
        raise GeohmmError(f"{name} has no feature with a geometry; check the file")
    if empty.any():
        log.warning("%s: skipped %d of %d features, which have no geometry.", name, empty.sum(), len(empty))
    return features[~empty]


def _reprojected(features: "GeoDataFrame", crs: Any, name: str) -> "GeoDataFrame":
    from pyproj.exceptions import ProjError

    if crs is None:
        return features
    if features.crs is None:
        in_degrees = (np.abs(features.total_bounds) <= (180, 90, 180, 90)).all()
        log.info(
            "%s has no CRS; taking %s.", name, "longitude and latitude" if in_degrees else "the raster's"
        )
        features = features.set_crs(4326 if in_degrees else crs)
    try:
        moved = _with_short_edges(features, crs).to_crs(crs)
    except ProjError as error:
        raise GeohmmError(
            f"{name} cannot be brought into the raster's CRS ({error}); reproject it"
        ) from error
    placed = np.isfinite(moved.bounds).all(axis=1)
    if not placed.any():
        raise GeohmmError(
            f"{name} ({describe_bounds(features.total_bounds)} in {features.crs.name}) has no place in the "
            "raster's CRS; check the CRS that it declares"
        )
    if not placed.all():
        log.warning("%s: skipped %d features that have no place in the raster's CRS.", name, (~placed).sum())
    return moved[placed]


def _with_short_edges(features: "GeoDataFrame", crs: Any) -> "GeoDataFrame":
    """A long edge, such as a parallel, is straight only in its own CRS."""
    import shapely

    if features.crs == crs or not features.crs.axis_info:
        return features
    unit = features.crs.axis_info[0].unit_conversion_factor * (
        _EARTH_RADIUS if features.crs.is_geographic else 1
    )
    step = max(_LONGEST_EDGE / unit, np.ptp(features.total_bounds.reshape(2, 2), axis=0).max() / 2000)
    west, _, east, _ = features.bounds.to_numpy().T
    crosses_antimeridian = features.crs.is_geographic & (east - west > 180)
    long = (shapely.length(features.geometry.to_numpy()) > step) & features.is_valid & ~crosses_antimeridian
    return features.set_geometry(features.geometry.mask(long, features[long].segmentize(step)))


def _repaired(features: "GeoDataFrame", name: str) -> "GeoDataFrame":
    import shapely

    invalid = ~features.is_valid
    if not invalid.any():
        return features
    log.warning("%s: repaired %d invalid geometries.", name, invalid.sum())
    shapes = features.geometry.copy()
    shapes[invalid] = shapely.make_valid(shapes[invalid].to_numpy(), method="structure")
    return features.set_geometry(shapes)
