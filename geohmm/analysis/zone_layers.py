"""Read named zones, and write them again with their areas."""

import logging
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely

from geohmm.analysis.zones import dissolve
from geohmm.errors import GeohmmError
from geohmm.files import PathLike
from geohmm.io.names import column_key, headed
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.bands import listed
from geohmm.io.tables import find_column, rename_clashes
from geohmm.io.vector.fields import label_field
from geohmm.io.vector.rasterize import feature_crs, in_pixels
from geohmm.io.vector.read import name_of, read_features
from geohmm.io.vector.write import LayerStyle, write_frame
from geohmm.legend import Legend

log = logging.getLogger("geohmm")

_NO_MARK = "geometry|(ogc)?fid|objectid|.*(area|leng|length|perimeter).*"  # differ between one zone's pieces


class Zones(NamedTuple):
    names: np.ndarray
    in_pixels: np.ndarray
    features: Any  # the GeoDataFrame, indexed by zone
    field: str | None  # that holds just their names

    def attributes(self) -> pd.DataFrame:
        """The layer's own, by zone; blank where a zone's polygons disagree."""
        given = pd.DataFrame(self.features.drop(columns="geometry"))
        first = given[~given.index.duplicated()].loc[self.names]
        agreed = given.astype(str).groupby(level=0).nunique(dropna=False) == 1
        for name in agreed.columns[~agreed.all()]:
            first[name] = first[name].convert_dtypes().where(agreed[name])
        return first


def read_zones(zones: Any, field: str | None, grid: Grid) -> Zones | None:
    if zones is None:
        if field is not None:
            raise GeohmmError("--zone-field names a field of the zones; give --zones too")
        return None
    name = name_of(zones)
    features = read_features(zones, feature_crs(grid))
    shapes = in_pixels(features, grid, name)
    if (shapely.get_dimensions(shapes) != 2).any():
        raise GeohmmError(f"{name} has points or lines; zones must be polygons")
    field, given = _zone_names(features.drop(columns="geometry"), field, name)
    told = _told_apart(given, features, shapes)
    names, shapes = dissolve(shapes, told)
    height, width = grid.shape
    bounds = shapely.bounds(shapes)
    if beyond := int(((bounds[:, :2] < -1) | (bounds[:, 2:] > (width + 1, height + 1))).any(axis=1).sum()):
        log.warning(
            "%d of %d zones reach beyond the map; only their part on it is counted.", beyond, len(names)
        )
    return Zones(names, shapes, features.set_index(told.to_numpy()), field if told is given else None)


def _zone_names(attributes: pd.DataFrame, field: str | None, source: str) -> tuple[str | None, pd.Series]:
    """Names stay as they are: "007" is a district's code and "NA" is Namibia."""
    column = label_field(attributes, field, source) if field else find_column(attributes, ("zone", "name"))
    if column is None:
        log.info("%s: numbering the zones in file order; name them with --zone-field.", source)
        return None, pd.Series(attributes.index + 1)
    if not field:
        log.info("%s: naming the zones by the field %r.", source, column)
    names = attributes[column].convert_dtypes()
    return column, names.astype("string").fillna("(unnamed)") if names.isna().any() else names


def _told_apart(names: pd.Series, features: Any, shapes: np.ndarray) -> pd.Series:
    """Add to each namesake, in brackets, the attribute that best tells it from the others."""
    shared = names.duplicated(keep=False)
    marks = features[shared].drop(columns=headed(features, _NO_MARK)).convert_dtypes()
    marks = pd.DataFrame(marks).select_dtypes(exclude="Float64").astype("string")
    counts = marks.groupby(names[shared]).nunique()
    counts = counts[counts.max(axis=1) > 1]
    if column_key(names.name) != "name" and len(counts):
        # Another field may group polygons on purpose, as a province or an owner does.
        rows = names.isin(counts.index)
        scattered = shapely.get_num_geometries(dissolve(shapes[rows], names[rows])[1]) > 1
        if 2 * len(counts) >= names.nunique() or not scattered.any():
            log.info("Polygons with the same %s are one zone: %s.", names.name, listed(counts.index, 5))
            return names
    if counts.empty:
        return names
    best, told = names.map(counts.idxmax(axis=1)), names.astype("string")
    for column in best.dropna().unique():
        told[best == column] += " (" + marks[column].fillna("") + ")"
    return told


def by_zone(table: pd.DataFrame, zones: Zones | None) -> pd.DataFrame:
    """A table that is indexed by zone number, with each zone's name first and its other attributes last."""
    if zones:
        table = table.assign(zone=zones.names[table.index])[["zone", *table.columns]]
        kept = zones.attributes().drop(columns=zones.field or [])
        kept = rename_clashes(
            kept, [*table, "estimate_ha"], "zone"
        )  # by which a table with estimates is known
        table = pd.concat([table, kept.iloc[table.index].set_axis(table.index)], axis=1)
    return table.reset_index(drop=True)


def write_zone_layer(
    table: pd.DataFrame, zones: Zones, legend: Legend, path: PathLike, overwrite: bool
) -> None:
    """One feature a zone, with a column for each class, which is what a GIS can style and join."""
    shapes = zones.features[["geometry"]].dissolve(level=0).loc[zones.names]
    shapes.geometry = [shapely.multipolygons(shapely.get_parts(shape)) for shape in shapes.geometry]
    rows = table.assign(column=_column_names(table))
    classes = rows[rows["percent"].notna()].sort_values("estimate_ha" if "estimate_ha" in rows else "percent")
    parts = [classes.groupby(level=0)["name"].last().rename("largest")]
    if "points" in rows:
        parts.append(rows.groupby(level=0)["points"].sum())
    for column in ("hectares", "estimate_ha", "ci95_ha", "low_ha", "high_ha"):
        if column in rows:
            wide = rows.pivot(columns="column", values=column)[rows["column"].unique()]
            wide = wide.fillna(0) if column == "hectares" else wide.dropna(axis=1, how="all")
            parts.append(wide.add_suffix("_ha" if column == "hectares" else f"_{column}"))
    added = pd.concat(parts, axis=1).reindex(range(len(zones.names))).set_axis(zones.names)
    own = zones.attributes().drop(columns=zones.field if str(zones.field).lower() == "zone" else [])
    own = rename_clashes(own, ["zone", *added.columns], "zone")
    layer = pd.concat([shapes.assign(zone=zones.names), own, added], axis=1)
    style = LayerStyle("largest", dict(zip(legend.names, legend.colours, strict=True)))
    write_frame(layer, "MultiPolygon", path, overwrite=overwrite, style=style)


def _column_names(table: pd.DataFrame) -> pd.Series:
    """Class names, with their values where two would be one column to SQLite."""
    names = table["name"].str.replace(r"\W+", "_", regex=True).str.strip("_")
    repeated = pd.MultiIndex.from_arrays([table.index, names.str.lower()]).duplicated(keep=False)
    return names.mask(repeated | (names == ""), names + "_" + table["value"].astype("string").fillna("x"))
