"""Points, lines and polygons from a vector file, a table or a GeoDataFrame."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from geohmm.errors import GeohmmError, public, public_name
from geohmm.files import Scratch, path_and_layer
from geohmm.io.raster.align import describe_bounds
from geohmm.io.raster.fetch import download, file_name, is_web
from geohmm.io.tables.read import TABLE_SUFFIXES, read_table
from geohmm.io.vector.coordinates import table_features
from geohmm.io.vector.layers import PARQUET, holds_only_rasters, read_layer

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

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
