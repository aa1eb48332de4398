"""One crop for each parcel, by a vote of its pixels in a map or in class probabilities."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely

from geohmm.analysis.maps import checked_map, physical
from geohmm.commands import checked
from geohmm.errors import GeohmmError
from geohmm.files import PathLike
from geohmm.io.legends import legend_of_bands
from geohmm.io.maps.open import LabelMap, SeveralBands
from geohmm.io.names import BLANKS, class_key, name_key
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.bands import listed
from geohmm.io.scene.open import open_stored, source_files
from geohmm.io.tables import check_sheet_output, rename_clashes, to_numbers, write_sheet
from geohmm.io.vector.fields import label_field
from geohmm.io.vector.rasterize import feature_crs, in_pixels
from geohmm.io.vector.read import name_of, numbered_features, read_features
from geohmm.io.vector.write import LayerStyle, check_features_output, write_frame
from geohmm.io.zonal import Outlines, count_values, sum_features
from geohmm.legend import REJECTED_NAME, Legend, MapLegend
from geohmm.model.emissions.emission import add_up_evenly

if TYPE_CHECKING:
    import geopandas as gpd

log = logging.getLogger("geohmm")

INNER_VOTES = 4  # of a pixel whose four neighbours are in its parcel too; an edge pixel has one
CERTAIN = 2**16  # probabilities are whole numbers of this fraction, so they add up alike in any order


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
    """Find the class of each parcel, by a vote of its pixels in which those on its edge count a quarter.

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
    (source, coded), name = _open_evidence(labels, nodata), name_of(parcels)
    as_table = Path(output or "").suffix.lower() in (".csv", ".json")
    if output is not None:
        check = check_sheet_output if as_table else check_features_output
        check(output, overwrite=overwrite, inputs=[labels, source.files, parcels])
    features, crs = read_features(parcels, None), feature_crs(source.grid)
    if (shapely.get_dimensions(features.geometry.to_numpy()) != 2).any():
        raise GeohmmError(f"{name} has points or lines; parcels must be polygons")
    field = declared and label_field(features.drop(columns="geometry"), declared, name)
    placed = features if features.crs == crs else numbered_features(features[["geometry"]], crs)
    added = _vote(source, in_pixels(placed, source.grid, name)).set_axis(placed.index).reindex(features.index)
    legend = source.key.shown(pd.concat([added["predicted"], added["second"]]).dropna().unique())
    for column in ("predicted", "second"):
        added[column] = added[column].map(pd.Series(legend.names, legend.values, "str"))
    added["pixels"] = added["pixels"].fillna(0).astype("int64")
    if field:
        added["agrees"] = _agreement(features[field], added["predicted"], source.key, coded, legend, name)
    if blank := added["predicted"].isna().sum():
        log.warning("%d of %d parcels lie off the map or on nodata, and get no class.", blank, len(added))
    result: Any = rename_clashes(features, added, "parcel").assign(**added)
    result = result[[*result.columns.drop("geometry"), "geometry"]]
    if output and as_table:
        write_sheet(result.drop(columns="geometry"), output, overwrite=overwrite)
    elif output:
        _write_layer(result, legend, bool(field), output, overwrite)
    return result


def _open_evidence(labels: Any, nodata: float | None) -> tuple[LabelMap, bool]:
    """Open a map, or probabilities as a map whose codes are the votes (class, y, x) of `_as_votes`.

    Also returns whether the classes' values are their codes, and not mere band numbers.
    """
    try:
        return checked_map(labels, nodata), True
    except SeveralBands:
        scene = open_stored(labels, nodata=np.nan if nodata is None else nodata)
    legend = legend_of_bands(scene["band"].to_numpy().astype(str).tolist(), scene.attrs.get("legends", ()))
    chances = physical(scene)
    votes = chances.map_blocks(
        _as_votes, name_of(labels), chunks=(len(legend) + 1, *chances.chunks[1:]), dtype="f4"
    )
    source = LabelMap(votes, Grid.of(scene), None, MapLegend.of(legend), files=tuple(source_files(scene)))
    return source, "legends" in scene.attrs


def _as_votes(chances: np.ndarray, name: str) -> np.ndarray:
    """Split each pixel's vote by its probabilities. One more band is NaN where none is above 0."""
    if (chances < -1e-3).any() or not add_up_evenly(chances[:, ::7, ::7].reshape(len(chances), -1)):
        raise GeohmmError(
            f"the bands of {name} are not class probabilities; give those, or a map as FILE or FILE:BAND"
        )
    chances = np.fmax(chances, 0)
    sums = chances.sum(0, keepdims=True)
    chances *= np.divide(CERTAIN, sums, out=np.zeros_like(sums), where=sums > 0)
    return np.vstack([np.rint(chances), np.where(sums > 0, sums, np.nan)])


def _count_votes(source: LabelMap, shapes: np.ndarray) -> tuple[pd.Series, pd.Series]:
    """Return the votes by parcel and value, and the pixels with data of each parcel that holds any pixel."""
    if source.codes.ndim == 2:
        found = count_values({"value": source.codes}, Outlines.of(shapes), inner_weight=INNER_VOTES)
        known = found["value"] != source.nodata
        pixels = found["pixels"].where(known, 0).groupby(found["zone"]).sum()
        return found[known].groupby(["zone", "value"])["area"].sum(), pixels
    sums, _, pixels = sum_features(source.codes, shapes, INNER_VOTES)
    votes = pd.DataFrame(sums[:, :-1], columns=source.key.classes).sort_index(axis=1).stack()
    return votes[votes > 0], pd.Series(pixels[:, -1])[pixels[:, 0] > 0]


def _vote(source: LabelMap, shapes: np.ndarray) -> pd.DataFrame:
    """Return each parcel's two values with most votes, the first one's share, and its pixels with data.

    Ties go to the lower value. A parcel too thin to hold a pixel's centre takes the votes of a pixel under
    it.
    """
    votes, pixels = _count_votes(source, shapes)
    if len(thin := np.setdiff1d(np.flatnonzero(~shapely.is_empty(shapes)), pixels.index, True)):
        corners = np.floor(shapely.get_coordinates(shapely.point_on_surface(shapes[thin]))).T
        under = np.full(len(shapes), None)
        under[thin] = shapely.box(*corners, *corners + 1)
        votes = pd.concat([votes, _count_votes(source, under)[0]])
    rows = (
        (votes / votes.groupby(level=0).transform("sum"))
        .rename_axis(["zone", "value"])
        .reset_index(name="share")
    )
    first = rows.loc[rows.groupby("zone")["share"].idxmax()]
    second = rows.loc[rows.drop(first.index).groupby("zone")["share"].idxmax()].set_index("zone")
    first = first.set_index("zone")
    columns = {
        "predicted": first["value"],
        "share": first["share"].round(4),
        "second": second["value"],
        "pixels": pixels,
    }
    return pd.DataFrame(columns, range(len(shapes)))


def _agreement(
    declared: pd.Series, predicted: pd.Series, key: MapLegend, coded: bool, legend: Legend, source: str
) -> pd.Series:
    """Compare names first, and then numbers with the classes' values. The result is blank where either is
    unknown.
    """
    classes = {
        value: class_key(key.name_of(value))
        for value in (*key.names, *legend.values)
        if value != key.rejected
    }
    by_code = {value: name for value, name in classes.items() if coded}
    by_code |= {int(name): name for name in classes.values() if name.isdecimal()}
    text = declared.astype("string")
    given = pd.Series(
        [label for label in text.dropna().unique() if name_key(label) not in BLANKS], dtype=object
    )
    names = given.map(class_key)
    keys = names.where(names.isin(classes.values()), to_numbers(given).map(by_code)).set_axis(given)
    if not keys.count():
        raise GeohmmError(
            f"field {declared.name!r} of {source} ({listed(given, 8) or 'empty'}) has none of the map's "
            f"classes ({listed(legend.names, 8)}); check --declared, or name the classes with `geohmm recode`"
        )
    if keys.hasnans:
        log.warning(
            "The map has no class %s; `agrees` is blank where that is declared.",
            listed(keys.index[keys.isna()], 8),
        )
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
