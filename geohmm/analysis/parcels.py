"""One crop for each parcel."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import shapely

from geohmm.analysis.background import checked_map
from geohmm.analysis.layers import physical
from geohmm.analysis.votes import Votes, count_votes, map_votes, probability_votes
from geohmm.commands import checked
from geohmm.errors import GeohmmError
from geohmm.files import PathLike
from geohmm.io.maps.open import SeveralBands
from geohmm.io.maps.probabilities import legend_of_bands
from geohmm.io.names import BLANKS, class_key, name_key
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.bands import listed
from geohmm.io.scene.open import open_scene, source_files
from geohmm.io.tables import check_sheet_output, rename_clashes, to_numbers, write_sheet
from geohmm.io.vector.fields import label_field
from geohmm.io.vector.rasterize import feature_crs, in_pixels
from geohmm.io.vector.read import name_of, numbered_features, read_features
from geohmm.io.vector.write import LayerStyle, check_features_output, write_frame
from geohmm.legend import REJECTED_NAME, Legend, MapLegend

if TYPE_CHECKING:
    import geopandas as gpd

log = logging.getLogger("geohmm")


class _Evidence(NamedTuple):
    vote: Callable[[np.ndarray], Votes]
    grid: Grid
    key: MapLegend
    files: Any
    coded: bool  # whether the key's values are the classes' codes, and not mere band numbers


@checked
def parcels(
    labels: Any,
    parcels: Any,
    *,
    declared: str | None = None,
    nodata: float | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
) -> "gpd.GeoDataFrame":
    """The class of each parcel, by a vote of its pixels in which those on its edge count a quarter.

    Parameters
    ----------
    labels
        A map, or class probabilities with a band for each class: a path or an array.
    parcels
        Polygons in any CRS: a vector file or a GeoDataFrame. They may overlap.
    declared
        The attribute that holds each parcel's declared class, as a name or a value.
    nodata
        A stored value that marks gaps, besides any that `labels` declares.
    output, overwrite
        Also write the result as .gpkg, .shp, .geojson or .parquet, or without shapes as .csv or .json;
        and whether to replace that file.

    Returns
    -------
    GeoDataFrame
        The parcels with their own attributes, the class `predicted`, its `share` of the vote, the `second`
        class, and the `pixels` with data. With `declared`, `agrees` is true or false, or blank where either
        class is unknown to the map.

    Examples
    --------
    >>> fields = geohmm.parcels("map.tif", "fields.gpkg", declared="crop")
    >>> bool(fields["agrees"].mean() > 0.9)
    True
    """
    evidence, name = _evidence(labels, nodata), name_of(parcels)
    as_table = output is not None and Path(output).suffix.lower() in (".csv", ".json")
    if output is not None:
        check = check_sheet_output if as_table else check_features_output
        check(output, overwrite=overwrite, inputs=[labels, evidence.files, parcels])
    features, crs = read_features(parcels, None), feature_crs(evidence.grid)
    if (shapely.get_dimensions(features.geometry.to_numpy()) != 2).any():
        raise GeohmmError(f"{name} has points or lines; parcels must be polygons")
    field = declared and label_field(features.drop(columns="geometry"), declared, name)
    placed = features if features.crs == crs else numbered_features(features[["geometry"]], crs)
    votes = _votes(evidence, in_pixels(placed, evidence.grid, name)).set_axis(placed.index)
    votes = votes.reindex(features.index)
    legend = evidence.key.shown(pd.concat([votes["first"], votes["second"]]).dropna().unique())
    names = pd.Series(legend.names, legend.values, "str")
    added = {
        "predicted": votes["first"].map(names), "share": votes["share"].round(4),
        "second": votes["second"].map(names), "pixels": votes["pixels"].fillna(0).astype("int64"),
    }  # fmt: skip
    if field:
        added["agrees"] = _agreement(features[field], added["predicted"], evidence, legend, name)
    if blank := int(votes["first"].isna().sum()):
        log.warning("%d of %d parcels lie off the map or on nodata, and get no class.", blank, len(votes))
    result: Any = rename_clashes(features, added, "parcel").assign(**added)
    result = result[[*result.columns.drop("geometry"), "geometry"]]
    if output is not None and as_table:
        write_sheet(pd.DataFrame(result.drop(columns="geometry")), output, overwrite=overwrite)
    elif output is not None:
        _write_layer(result, legend, bool(field), output, overwrite)
    return result


def _evidence(labels: Any, nodata: float | None) -> _Evidence:
    try:
        source = checked_map(labels, nodata)
    except SeveralBands:
        scene = open_scene(labels, nodata=np.nan if nodata is None else nodata)
        names = [str(band) for band in scene["band"].to_numpy()]
        legend = legend_of_bands(names, scene.attrs.get("legends", ()))
        counter = partial(probability_votes, values=np.array(legend.values))
        vote = partial(count_votes, physical(scene), counter=counter, given=name_of(labels))
        return _Evidence(
            vote, Grid.of(scene), MapLegend.of(legend), source_files(scene), "legends" in scene.attrs
        )
    vote = partial(count_votes, source.codes, counter=map_votes, given=source.nodata)
    return _Evidence(vote, source.grid, source.key, source.files, coded=True)


def _votes(evidence: _Evidence, shapes: np.ndarray) -> pd.DataFrame:
    """A parcel too thin to hold a pixel's centre takes the class of a pixel under it."""
    votes = pd.DataFrame(evidence.vote(shapes)._asdict())
    if len(thin := np.flatnonzero(~votes["placed"] & ~shapely.is_empty(shapes))):
        corners = np.floor(shapely.get_coordinates(shapely.point_on_surface(shapes[thin]))).T
        under = pd.DataFrame(evidence.vote(shapely.box(*corners, *corners + 1))._asdict())
        votes = pd.concat([votes.drop(thin), under.assign(pixels=0).set_axis(thin)]).sort_index()
    return votes


def _agreement(
    declared: pd.Series, predicted: pd.Series, evidence: _Evidence, legend: Legend, source: str
) -> pd.Series:
    """Names are compared first, and then numbers with the classes' values."""
    key, text = evidence.key, declared.astype("string")
    classes = {value: key.name_of(value) for value in (*key.names, *legend.values) if value != key.rejected}
    by_name = {class_key(name): class_key(name) for name in classes.values()}
    by_code = {value: class_key(name) for value, name in classes.items() if evidence.coded}
    by_code |= {int(name): name for name in by_name if name.isdecimal()}
    given = pd.Series(
        [label for label in text.dropna().unique() if name_key(label) not in BLANKS], dtype=object
    )
    keys = {
        label: by_name.get(class_key(label)) or by_code.get(code)
        for label, code in zip(given, to_numbers(given), strict=True)
    }
    if not any(keys.values()):
        raise GeohmmError(
            f"field {declared.name!r} of {source} ({listed(list(keys), 8) or 'empty'}) has none of the map's "
            f"classes ({listed(legend.names, 8)}); check --declared, or name the classes with `geohmm recode`"
        )
    if unknown := [label for label, found in keys.items() if not found]:
        log.warning("The map has no class %s; `agrees` is blank where that is declared.", listed(unknown, 8))
    mapped = predicted.map({name: class_key(name) for name in legend.names if name != REJECTED_NAME})
    return (text.map(keys).astype("string") == mapped.astype("string")).astype("boolean")


def _write_layer(
    layer: "gpd.GeoDataFrame", legend: Legend, checked: bool, path: PathLike, overwrite: bool
) -> None:
    shapes = layer.geometry.to_numpy().copy()
    single = shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON
    if not single.all():  # a layer has one type
        shapes[single] = shapely.multipolygons(shapes[single, None])
        layer = layer.set_geometry(shapes, crs=layer.crs)
    colours = dict(zip(legend.names, legend.colours, strict=True))
    style = LayerStyle("predicted", colours, {"": "no data"}, outlined='NOT "agrees"' if checked else None)
    write_frame(layer, "Polygon" if single.all() else "MultiPolygon", path, overwrite=overwrite, style=style)
