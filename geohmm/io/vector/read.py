"""Points, lines and polygons from a vector file, a table or a GeoDataFrame."""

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

from geohmm.errors import GeohmmError, log, public, public_name, unreadable
from geohmm.files import PARQUET, RASTERS, PathLike, Scratch, ending_of, is_path, name_of, path_and_layer
from geohmm.io.names import column_key, headed, name_key
from geohmm.io.raster.align import describe_bounds
from geohmm.io.raster.fetch import download, file_name, is_web
from geohmm.io.tables import TABLE_SUFFIXES, chosen_layer, encoding_of, numbers, read_table, refuse_first

if TYPE_CHECKING:
    from geopandas import GeoDataFrame, GeoSeries


FOLDER = "folder"  # the attribute that holds a placemark's KML folder

_FETCHED_WHOLE = (".kml", ".kmz", ".zip", ".scpx", *PARQUET, *TABLE_SUFFIXES)  # GDAL reads the other URLs
_ENDINGS = (
    ".gpkg", ".shp", ".geojson", ".json", ".geojsonl", ".gml", ".fgb", ".gdb", ".sqlite", ".tab", ".mif",
    ".gpx", ".dxf", *_FETCHED_WHOLE,
)  # fmt: skip
_MEMBER = r"(?i)(?!__MACOSX)(.*/)?[^./][^/]*\.((shp|kml|gpkg|geojson|gml|tab|fgb)$|gdb(?=/))"  # of an archive
_LONGEST_EDGE = 20_000  # metres; in middle latitudes such an edge bends by a few
_EARTH_RADIUS = 6.371e6

# The words in a header that name each axis, by what messages call the axes.
_IN_DEGREES = "longitude and latitude"
_AXES = {
    _IN_DEGREES: ("longitude?|long?|lng|londd", "latitude?|lat|latdd"),
    "x and y": ("x|easting|east|xcoord|coordx|utmx|pointx", "y|northing|north|ycoord|coordy|utmy|pointy"),
}
_DEGREES = (  # 33°15'40.2"S, S 33 15.67, -33:15:40
    r"^(?P<before>[-+nsew]?) ?(?P<degrees>\d{1,3}(?:[.,]\d+)?)(?![\d.,])[°od: ]*"
    r"(?:(?P<minutes>[0-5]?\d(?:[.,]\d+)?)(?![\d.,])['\u2032m: ]*"
    r"(?:(?P<seconds>(?:[0-5]?\d|60)(?:[.,]\d+)?)[\"\u201d'\u2032 ]*)?)?(?P<after>[nsew]?)(?<!o)$"
)


def is_vector(source: object) -> bool:
    """Return whether `read_features` is the reader for this, and not one for rasters."""
    if is_path(source):
        path, _ = path_and_layer(source)  # its public name lacks a signed URL's query
        return ending_of(public_name(path)) in _ENDINGS and not _holds_only_rasters(path)
    return isinstance(source, pd.DataFrame | pd.Series) or hasattr(source, "geom_type")


def read_features(source: Any, crs: Any) -> "GeoDataFrame":
    """Read valid, non-empty features in `crs`, with their attributes.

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
    """Read features as `read_features` does, but indexed by their position in the source, from 0."""
    import shapely

    name, features = name_of(source), _load(source, crs)
    features = features.reset_index(drop=features.index.name in (None, *features))  # a named index holds ids
    if features.geometry.name != "geometry":
        features = features.rename_geometry("geometry")
    features = _located(features, name, "geometry")
    if features.empty:
        raise GeohmmError(f"{name} has no feature with a geometry; check the file")
    if crs is not None:
        features = _reprojected(features, crs, name)
    if len(invalid := features.geometry[~features.is_valid]):
        log.warning("%s: repaired %d invalid geometries.", name, len(invalid))
        features.loc[invalid.index, "geometry"] = shapely.make_valid(invalid.to_numpy(), method="structure")
    return features


def _load(source: Any, crs: Any) -> "GeoDataFrame":
    """Read features as the source has them."""
    import geopandas as gpd

    name = name_of(source)
    match source:
        case gpd.GeoDataFrame():
            return source
        case gpd.GeoSeries():
            return gpd.GeoDataFrame(geometry=source)
        case pd.DataFrame():
            return _table_features(read_table(source.reset_index(drop=True)), name)
    if hasattr(source, "geom_type"):
        return gpd.GeoDataFrame(geometry=[source], crs=crs)
    if not is_path(source):
        raise GeohmmError(f"cannot read features from {name}; pass a path or a GeoDataFrame")
    path, layer = path_and_layer(source)
    if is_web(path) and ending_of(file_name(path)) in _FETCHED_WHOLE:
        with Scratch() as folder:
            copy = folder / Path(file_name(path)).name
            copy.write_bytes(download(path))
            try:
                return _load(f"{copy}|layername={layer}" if layer else copy, crs)
            except GeohmmError as error:
                message = str(error).replace(str(copy), public(path))
        raise GeohmmError(message)
    if ending_of(path) in TABLE_SUFFIXES:
        return _table_features(read_table(source), name)
    if ending_of(path) in RASTERS or _holds_only_rasters(path):
        raise GeohmmError(f"{name} is a raster; give polygons, such as `geohmm polygonize` makes")
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        with warnings.catch_warnings(action="ignore"):  # of dropped heights and unclosed rings
            return _read_layer(path, layer)
    except GeohmmError:
        raise
    except (DataSourceError, DataLayerError, OSError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise unreadable(
            path, error, "check the path, and that the file is whole and has geometries"
        ) from None


def _located(features: "GeoDataFrame", name: str, lacking: str) -> "GeoDataFrame":
    """Return a copy of the features that have finite bounds, and say what any others are `lacking`."""
    kept = features[np.isfinite(features.bounds).all(axis=1)].copy()
    if len(kept):
        note_skipped(name, len(kept), len(features), lacking)
    return kept


def note_skipped(source: str, kept: int, count: int, lacking: object) -> None:
    """Warn if fewer than all of a source's features are kept."""
    if kept < count:
        log.warning("%s: skipped %d of %d features, which have no %s.", source, count - kept, count, lacking)


def _reprojected(features: "GeoDataFrame", crs: Any, name: str) -> "GeoDataFrame":
    """Bring features into `crs`. Those with no CRS are in degrees if they can be, and otherwise in that."""
    from pyproj.exceptions import ProjError

    if features.crs is None:
        in_degrees = all(abs(features.total_bounds) <= (180, 90, 180, 90))
        taken, words = (4326, _IN_DEGREES) if in_degrees else (crs, "the raster's")
        log.info("%s has no CRS; taking %s.", name, words)
        features = features.set_crs(taken)
    try:
        moved = _located(_with_short_edges(features, crs).to_crs(crs), name, "place in the raster's CRS")
    except ProjError as error:
        raise GeohmmError(
            f"{name} cannot be brought into the raster's CRS ({error}); reproject it"
        ) from error
    if moved.empty:
        raise GeohmmError(
            f"{name} ({describe_bounds(features.total_bounds)} in {features.crs.name}) has no place in the "
            "raster's CRS; check the CRS that it declares"
        )
    return moved


def _with_short_edges(features: "GeoDataFrame", crs: Any) -> "GeoDataFrame":
    """Cut up long edges for a move to `crs`. One such as a parallel is straight only in its own CRS."""
    import shapely

    if features.crs == crs or not features.crs.axis_info:
        return features
    step, usable = _LONGEST_EDGE / features.crs.axis_info[0].unit_conversion_factor, features.is_valid
    if features.crs.is_geographic:
        step, bounds = step / _EARTH_RADIUS, features.bounds
        usable &= bounds.maxx - bounds.minx <= 180  # or else it crosses the antimeridian
    step = max(step, *np.ptp(features.total_bounds.reshape(2, 2), axis=0) / 2000)
    long = usable & (shapely.length(features.geometry) > step)
    return features.set_geometry(features.geometry.mask(long, features[long].segmentize(step)))


# Vector files


def _holds_only_rasters(path: str) -> bool:
    """Return whether this is a GeoPackage with tiles and no features."""
    if ending_of(path) != ".gpkg":
        return False
    kinds = query_geopackage(path, "SELECT data_type FROM gpkg_contents", "immutable=1&mode=ro")
    return "features" not in kinds and bool(kinds & {"tiles", "2d-gridded-coverage"})


def query_geopackage(path: PathLike, query: str, options: str = "mode=ro") -> set[str]:
    """Return the values of a query for one column, or none if the file is no sound GeoPackage."""
    try:
        with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?{options}", uri=True)) as database:
            return {value for (value,) in database.execute(query)}
    except sqlite3.Error:
        return set()


def _read_layer(path: str, layer: str) -> "GeoDataFrame":
    """Read the layer of this name, or else the only one. All the folders of a KML file are one layer."""
    import geopandas as gpd
    import pyogrio
    from pyarrow import parquet

    if ending_of(path) in PARQUET:
        return _with_exact_integers(gpd.read_parquet(path), parquet.read_table(path))
    files = _archive_members(path) or {path: Path(path)}
    layers = [(name, dataset) for dataset in files for name, shape in pyogrio.list_layers(dataset) if shape]
    names, [first, *others] = [name for name, _ in layers], files
    if names and ending_of(first) == ".kml" and not (layer or others):
        return _read_placemarks(first, files[first], names)
    layer = chosen_layer(names, layer, path)
    dataset = dict(layers)[layer]
    if ending_of(dataset) == ".shp":
        return _read_shapefile(dataset, files[dataset])
    return _read_ogr(dataset, layer=layer)


def _archive_members(path: str) -> dict[str, Any]:
    """Return the datasets in a zip file by GDAL's names for them. GDAL itself looks only at the top."""
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        members = {match[0] for name in archive.namelist() if (match := re.match(_MEMBER, name))}
    return {f"/vsizip/{{{path}}}/{name}": zipfile.Path(path, name) for name in sorted(members)}


def _read_ogr(dataset: str, **options: Any) -> "GeoDataFrame":
    """Read a layer with GDAL, keeping every digit and character of its attributes."""
    import geopandas as gpd
    import pyogrio

    # By default GDAL reads a Shapefile's wide integers as floats, and text such as 2041/05/12 as dates.
    about, table = pyogrio.read_arrow(
        dataset, return_fids=True, ADJUST_TYPE="YES", DATE_AS_STRING="YES", **options
    )
    table.validate(full=True)  # that the text is UTF-8
    key, shapes = table[0].to_numpy(), table[-1].to_numpy()
    attributes = table.select(range(1, table.num_columns - 1))
    features = _with_exact_integers(attributes.to_pandas(), attributes).rename(
        columns={"geometry": "geometry_"}
    )
    if times := list(features.select_dtypes("datetimetz")):  # Arrow calls local times UTC
        features[times] = pyogrio.read_dataframe(dataset, columns=times, read_geometry=False, **options)[
            times
        ]
    # A key that does more than count the rows is the user's id.
    if about["fid_column"] not in features and (key > len(key)).any():
        features.insert(0, about["fid_column"], key)
    outlines = gpd.GeoSeries.from_wkb(shapes, crs=about["crs"], on_invalid="fix")
    return gpd.GeoDataFrame(features, geometry=outlines.force_2d())


def _with_exact_integers(features: Any, table: Any) -> Any:
    """Restore the integers and booleans beside nulls, which pandas turns into floats and objects."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and re.match("u?int|bool", str(column.type)):
            features[name] = pd.array(column.to_pylist())
    return features


def _read_shapefile(dataset: str, file: Any) -> "GeoDataFrame":
    """Read a whole Shapefile. If it does not declare a code page, its text shows which it has."""
    import pyogrio

    # GDAL reads the missing shapes or rows of a truncated file as empty.
    _check_length(file, ">24xI4x", lambda words: 2 * words)
    table = file.parent / (file.stem + (".DBF" if file.suffix == ".SHP" else ".dbf"))
    _check_length(table, "<4xIHH20x", lambda rows, start, width: start + rows * width)
    if pyogrio.read_info(dataset)["encoding"] == "UTF-8":  # GDAL finds a code page and converts it
        return _read_ogr(dataset)
    features = _read_ogr(dataset, encoding="ISO-8859-1")
    text = "\n".join([*features, *features.select_dtypes(["object", "string"]).stack().dropna().astype(str)])
    return features if text.isascii() else _read_ogr(dataset, encoding=encoding_of(text.encode("latin-1")))


def _check_length(file: Path | zipfile.Path, form: str, declared: Callable[..., int]) -> None:
    """Refuse a file that is shorter than the numbers in its header, of this `struct` form, declare."""
    if file.is_file():
        with file.open("rb") as stream:
            header = stream.read(32)
            if len(header) < 32 or stream.seek(0, 2) < declared(*struct.unpack(form, header)):
                raise GeohmmError(f"{file} is truncated; copy or download it again")


def _read_placemarks(dataset: str, file: Path | zipfile.Path, layers: list[str]) -> "GeoDataFrame":
    """Join a KML file's layers. GDAL makes one of each folder, and one of the placemarks that are in none."""
    folders = {name: re.sub(r" \(#\d+\)$", "", name) for name in layers}  # GDAL numbers namesakes
    if file.is_file():
        titles = ElementTree.fromstring(file.read_bytes()).iterfind(".//{*}Folder/{*}name")
        named = {(title.text or "").strip() for title in titles}
        folders = {layer: folder for layer, folder in folders.items() if folder in named}
    features = pd.concat(_read_ogr(dataset, layer=name).assign(folder=folders.get(name)) for name in layers)
    return features if features[FOLDER].nunique() > 1 else features.drop(columns=FOLDER)


# Tables


def _table_features(table: pd.DataFrame, source: str) -> "GeoDataFrame":
    """Give a table's rows the outlines that a column holds, or else their points."""
    import geopandas as gpd
    from pyproj.exceptions import CRSError

    attributes, shapes, crs = table.copy(), None, None
    if outlines := headed(table, "wkt.*|geo|geojson|(the)?geom(etry)?(wkt)?"):
        shapes = _read_shapes(attributes.pop(outlines[0]), source)
    if shapes is None or not shapes.length.any():
        if axes := _axis_columns(table, _IN_DEGREES, source):
            x, y = map(attributes.pop, axes)
            shapes, crs = _points(_read_degrees(x, 360, source), _read_degrees(y, 90, source)), 4326
        elif axes := _axis_columns(table, "x and y", source):
            shapes = _points(*(numbers(attributes.pop(axis), source) for axis in axes))
    if shapes is None:
        raise GeohmmError(
            f"{source} has the columns {', '.join(table)}; points need longitude and latitude, or x and y"
        )
    try:
        return gpd.GeoDataFrame(attributes, geometry=shapes, crs=crs or _declared_crs(table, source))
    except CRSError as error:
        raise unreadable(source, error, "correct the EPSG code in its column") from None


def _points(xs: pd.Series, ys: pd.Series) -> "GeoSeries":
    from geopandas import GeoSeries

    return GeoSeries.from_xy(xs, ys).where(xs.notna() & ys.notna())


def _axis_columns(table: pd.DataFrame, axes: str, source: str) -> list[str]:
    """Find two columns that differ only in their axis, such as gps_lon and gps_lat. Bare names come first."""
    words = {name: re.sub(r"([a-z])([A-Z])|[\W_]+", r"\1 \2", name).lower() for name in table}
    xs, ys = (
        {column_key(re.sub(word, "", text)): name for name, text in words.items() if re.search(word, text)}
        for word in map(r"\b({})\b".format, _AXES[axes])
    )
    pairs = {rest: [xs[rest], ys[rest]] for rest in xs if rest in ys}
    if len(pairs) > 1 and "" not in pairs:
        listed = " and in ".join(map(", ".join, pairs.values()))
        raise GeohmmError(f"{source} has coordinates in {listed}; head the right ones {axes}")
    return pairs.get(min(pairs, default=""), [])


def _read_degrees(column: pd.Series, most: int, source: str) -> pd.Series:
    """Read decimal degrees, or degrees, minutes and seconds with a sign or a hemisphere, up to `most`."""
    marked = column[column.astype(str).str.contains(r"[°º:NSEWnsew]|\d \d\d?\b", na=False)]
    parts = marked.map(name_key).astype(str).str.replace("\N{MINUS SIGN}", "-").str.extract(_DEGREES)
    parts = parts.dropna(subset="degrees")
    degrees, minutes, seconds = (numbers(parts[name], source).fillna(0) for name in parts.columns[1:4])
    angles = degrees + minutes / 60 + seconds / 3600
    angles[(parts["before"] + parts["after"]).str.contains("[-sw]")] *= -1
    values = numbers(column.drop(parts.index), source).reindex(column.index).fillna(angles)
    remedy = "that is no longitude or latitude; check their order, or head projected coordinates x and y"
    refuse_first(column[values.abs() > most], source, remedy)
    return values


def _read_shapes(column: pd.Series, source: str) -> "GeoSeries":
    """Read geometries from WKT or GeoJSON."""
    import geopandas as gpd
    import shapely

    text = column.dropna().astype(str).str.replace(r"^SRID=\d+;", "", regex=True)
    parse = shapely.from_geojson if text.str.startswith("{").any() else shapely.from_wkt
    shapes = gpd.GeoSeries(parse(text.to_numpy(object), on_invalid="ignore"), text.index)
    if shapes.count():  # otherwise the column holds something else
        remedy = "that is no whole geometry (Excel cuts long cells short); export the layer as GeoPackage"
        refuse_first(text[shapes.isna()], source, remedy)
    return shapes.reindex(column.index)


def _declared_crs(table: pd.DataFrame, source: str) -> str | None:
    """Read the EPSG code in a column such as Collect Earth's location_srs."""
    cells = table[headed(table, ".*(srs|crs|epsg|srid)")].stack().astype(str)
    codes = cells.str.extract(r"^(?i:epsg:)?(\d{4,5})$")[0].dropna().unique()
    if len(codes) > 1:
        raise GeohmmError(f"{source} mixes EPSG {' and '.join(codes)}; give all its coordinates in one CRS")
    return f"EPSG:{codes[0]}" if len(codes) else None
