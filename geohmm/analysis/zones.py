"""Named zones, such as districts, and the area that each class of a map has in them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import shapely

from geohmm.analysis.maps import GAP_NAMES, class_places, legend_of
from geohmm.analysis.polygons import polygonize
from geohmm.analysis.survey.intervals import Estimate
from geohmm.errors import GeohmmError, log
from geohmm.files import PathLike
from geohmm.io.maps.open import LabelMap
from geohmm.io.names import column_key, headed
from geohmm.io.pixel_area import PixelAreas
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.bands import listed
from geohmm.io.scene.region import is_raster
from geohmm.io.tables import find_column, rename_clashes
from geohmm.io.vector.fields import label_field
from geohmm.io.vector.rasterize import feature_crs, in_pixels
from geohmm.io.vector.read import name_of, read_features
from geohmm.io.vector.write import LayerStyle, write_frame
from geohmm.io.zonal import Outlines, count_values
from geohmm.legend import Legend

_NO_MARK = "(ogc)?fid|objectid|.*(area|leng|length|perimeter).*"  # differ between one zone's pieces


class Zones:
    """Zones as `shapes` in pixel coordinates, in the order of their `names`.

    Where the user gave no layer, the `whole` map is the one shape, there are no `polygons`, and the object is
    false.
    """

    def __init__(self, grid: Grid, layer: Any = None, field: str | None = None) -> None:
        self.whole = shapely.box(0, 0, *grid.shape[::-1])
        self.shapes = np.array([self.whole])
        self.names = self.polygons = np.empty(0, object)
        if layer is None:
            return
        source = name_of(layer)
        if is_raster(layer):  # each of its classes is a zone
            layer = cast(Any, polygonize(layer))[["name", "geometry"]]
        features = read_features(layer, feature_crs(grid))
        shapes = in_pixels(features, grid, source)
        if (shapely.get_dimensions(shapes) != 2).any():
            raise GeohmmError(f"{source} has points or lines; zones must be polygons")
        attributes = pd.DataFrame(features.drop(columns="geometry"))
        given = _zone_names(attributes, field, source)
        names = _tell_apart(given, attributes, shapes)
        self.names, self.polygons = _dissolve(shapes, names)
        self.shapes = self.polygons
        self.features = features.set_index(names.to_numpy())
        self.name_fields = attributes.columns.intersection([given.name if names is given else None])
        corners = shapely.bounds(self.shapes).reshape(-1, 2, 2)
        if beyond := ((corners < -1) | (corners - 1 > grid.shape[::-1])).any(axis=(1, 2)).sum():
            log.warning(
                "%d of %d zones reach beyond the map; only their part on it is counted.", beyond, len(self)
            )

    def __len__(self) -> int:
        return len(self.names)

    def label(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add each zone's name first and its other attributes last, to a table that is indexed by zone
        number.
        """
        if self:
            table = table.assign(zone=self.names[table.index])[["zone", *table]]
            # A table with estimates is known by `estimate_ha`, so no attribute may have that name.
            kept = self._attributes(self.name_fields, [*table, "estimate_ha"])
            table = table.join(kept)
        return table.reset_index(drop=True)

    def write_layer(self, table: pd.DataFrame, legend: Legend, path: PathLike, overwrite: bool) -> None:
        """Write a feature for each zone, with a column for each class, which is what a GIS can style and
        join.
        """
        rows = table.assign(column=_column_names(table))
        ranked = rows.dropna(subset="percent").sort_values(rows.filter(["estimate_ha", "percent"]).columns[0])
        parts = [
            ranked.groupby(level=0)["name"].last().rename("largest"),
            rows.filter(["points"]).groupby(level=0).sum(),
        ]
        wide = rows.filter(["hectares", "estimate_ha", "ci95_ha", "low_ha", "high_ha", "column"]).pivot(
            columns="column"
        )
        for figure in wide.columns.unique(0):
            part = wide[figure][rows["column"].unique()]
            if figure == "hectares":
                parts.append(part.fillna(0).add_suffix("_ha"))
            else:
                parts.append(part.dropna(axis=1, how="all").add_suffix(f"_{figure}"))
        added = pd.concat(parts, axis=1)
        kept = self._attributes(
            [name for name in self.name_fields if name.lower() == "zone"], ["zone", *added]
        )
        layer = self.features[["geometry"]].dissolve(level=0).loc[self.names].reset_index(names="zone")
        style = LayerStyle("largest", legend.colour_by_name)
        write_frame(layer.join(kept).join(added), path, overwrite=overwrite, style=style)

    def _attributes(self, left_out: Iterable[str], taken: list[str]) -> pd.DataFrame:
        """Return the layer's attributes by zone number, under names that are not `taken`.

        An attribute is blank where a zone's polygons disagree.
        """
        given = pd.DataFrame(self.features.drop(columns=["geometry", *left_out]))
        first = given[~given.index.duplicated()].loc[self.names]
        agreed = given.astype(str).groupby(level=0).nunique(dropna=False) == 1
        for name in agreed.columns[~agreed.all()]:
            first[name] = first[name].convert_dtypes().where(agreed[name])
        return rename_clashes(first, taken, "zone").reset_index(drop=True)


@dataclass(frozen=True)
class Tally:
    """The `pixels` and `areas` (zone, class) of a map, whose last classes are the rejected pixels and nodata.

    Areas are in the units of `pixel_areas`, so they are known even without a CRS. `others` names classes
    after the legend's, which only a reference has.
    """

    source: LabelMap
    legend: Legend
    pixel_areas: PixelAreas
    pixels: np.ndarray
    areas: np.ndarray
    others: Sequence[str] = ()

    @classmethod
    def of(cls, source: LabelMap, *zones: shapely.Geometry) -> "Tally":
        """Measure a map within polygons in pixel coordinates, which may overlap."""
        pixel_areas = PixelAreas(source.grid)
        found = count_values({"value": source.codes}, Outlines.of(np.array(zones)), pixel_areas)
        legend = legend_of(source, found["value"])
        totals = np.zeros((2, len(zones), len(legend) + 2), np.int64)
        places = class_places(source, legend, found["value"]), found["zone"].to_numpy()
        np.add.at(totals.T, places, found[["pixels", "area"]].to_numpy())
        return cls(source, legend, pixel_areas, *totals)

    def with_classes(self, names: Sequence[str]) -> "Tally":
        """Add an empty column for each of a `Crosstab`'s classes that the map lacks."""
        others = names[len(self.legend) : -2]
        pixels, areas = np.insert([self.pixels, self.areas], [-2] * len(others), 0, axis=2)
        return replace(self, pixels=pixels, areas=areas, others=others)

    def sampled(self, with_nodata: bool) -> np.ndarray:
        """Return the areas that a sample stands for."""
        areas = self.areas.astype(float)
        areas[:, -1] *= with_nodata
        return areas

    def table(
        self, zones: slice = slice(None), estimate: Estimate | None = None, **others: Any
    ) -> pd.DataFrame:
        """Return the rows of `geohmm areas` for some zones, indexed by their numbers from 0.

        A sample gives an `estimate` of the areas and `others` columns, which broadcast to (zone, class).
        """
        values = [*self.legend.values, *[None] * len(self.others), self.source.key.rejected, None]
        names = [*self.legend.names, *self.others, *GAP_NAMES]
        pixels, areas, unit = self.pixels[zones].ravel(), self.areas[zones].ravel(), self.pixel_areas.hectares
        zone, place = np.divmod(np.arange(len(areas)), len(names))
        table = pd.DataFrame({"value": pd.array(values, "Int64"), "name": names}).take(place).set_axis(zone)
        table, is_class = table.assign(pixels=pixels, hectares=areas * unit), place < len(names) - 2
        classified = pd.Series(areas, zone).where(is_class)
        table["percent"] = classified / classified.groupby(zone).transform("sum") * 100
        if estimate:
            for name, areas in estimate.parts("estimate").items():  # no ground is truly rejected or nodata
                table[f"{name}_ha"] = np.where(is_class, areas.ravel() * unit, np.nan)
        for name, column in others.items():
            table[name] = np.broadcast_to(column, self.areas[zones].shape).ravel()
        return table[is_class | (pixels > 0)]


def _zone_names(attributes: pd.DataFrame, field: str | None, source: str) -> pd.Series:
    """Return each polygon's name as it is: "007" is a district's code and "NA" is Namibia."""
    if field:
        field = label_field(attributes, field, source)
    elif field := find_column(attributes, ("zone", "name")):
        log.info("%s: naming the zones by the field %r.", source, field)
    else:
        log.info("%s: numbering the zones in file order; name them with --zone-field.", source)
        return pd.Series(attributes.index + 1)
    names = attributes[field].convert_dtypes()
    return names.astype("string").fillna("(unnamed)") if names.hasnans else names


def _tell_apart(names: pd.Series, attributes: pd.DataFrame, shapes: np.ndarray) -> pd.Series:
    """Add to each namesake, in brackets, the attribute that best tells it from the others."""
    shared = names.duplicated(keep=False)
    marks = attributes[shared].drop(columns=headed(attributes, _NO_MARK)).convert_dtypes()
    marks = marks.select_dtypes(exclude="Float64").astype("string")
    counts = marks.groupby(names[shared]).nunique()
    counts = counts[counts.max(axis=1) > 1]
    if counts.empty:
        return names
    if column_key(names.name) != "name":
        # Another field may group polygons on purpose, as a province or an owner does.
        rows = names.isin(counts.index)
        scattered = shapely.get_num_geometries(_dissolve(shapes[rows], names[rows])[1]) > 1
        if 2 * len(counts) >= names.nunique() or not scattered.any():
            log.info("Polygons with the same %s are one zone: %s.", names.name, listed(counts.index, 5))
            return names
    best, told = names.map(counts.idxmax(axis=1)), names.astype("string")
    for column in best.dropna().unique():
        told[best == column] += " (" + marks[column].fillna("") + ")"
    return told


def _dissolve(polygons: np.ndarray, names: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct names in order, and each one's polygons as one, so that no pixel counts twice."""
    groups = names.groupby(names.to_numpy()).indices
    joined = [polygons[at[0]] if len(at) == 1 else shapely.union_all(polygons[at]) for at in groups.values()]
    return np.array(list(groups)), np.array(joined)


def _column_names(table: pd.DataFrame) -> pd.Series:
    """Return the class names, with their values where two would be one column to SQLite."""
    names = table["name"].str.replace(r"\W+", "_", regex=True).str.strip("_")
    repeated = pd.MultiIndex.from_arrays([table.index, names.str.lower()]).duplicated(keep=False)
    return names.mask(repeated | (names == ""), names + "_" + table["value"].astype("string").fillna("x"))
