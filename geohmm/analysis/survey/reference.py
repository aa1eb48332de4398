"""Read what a map shows at reference points, polygons or pixels, and pair the classes of the two."""

from dataclasses import dataclass
from dataclasses import field as default
from typing import Any, Literal

import numpy as np
import pandas as pd
import shapely

from geohmm.analysis.maps import GAP_NAMES, align_map, class_places, gather, unnamed_fills, whole_legend
from geohmm.analysis.survey.estimators import Crosstab
from geohmm.analysis.zones import Zones
from geohmm.errors import GeohmmError, log
from geohmm.io.maps.open import LabelMap, check_value_count
from geohmm.io.names import find_name
from geohmm.io.scene.bands import listed
from geohmm.io.tables import find_column, numbers, to_numbers
from geohmm.io.vector.fields import reference_labels
from geohmm.io.vector.rasterize import feature_crs, feature_runs, in_pixels
from geohmm.io.vector.read import is_vector, name_of, read_features
from geohmm.io.zonal import Outlines, count_values
from geohmm.legend import Legend, MapLegend

_DESIGN = ("point", "map_value", "stratum", "weight", "stratum_ha")
_DRAW = ("draw", "frame", "zone", "zone_sum", "part_sum")  # other samples may mean anything by these
_SEGMENT = ("segment", "stratum", "weight", "stratum_segments")


@dataclass
class Reference:
    """Reference data on the map `source`, as `rows` of the map's `value`, the reference's `label` and
    `pixels`.

    Each labelled point has a row, with no value if it is off the map. The row also has its position in pixels
    as `x` and `y`, and what it stores of its drawing. There `skipped` says that the labelled points need not
    be a random choice, and `appended` that there are several draws.

    `key` names the labels that are numbers. With `match`, the reference's classes are not the map's.
    `segments` has all the polygons of a survey of segments, in pixels, with their design and any `label`.
    """

    source: LabelMap
    name: str
    kind: Literal["points", "segments", "polygons", "raster"]
    rows: pd.DataFrame
    match: bool = False
    key: MapLegend = default(default_factory=MapLegend)
    segments: Any = None

    def __post_init__(self) -> None:
        self.on_data = _on_data(self.rows, self.source)
        if self.on_data.empty:
            raise GeohmmError(
                f"{self.name} labels no pixel that the map has data for; check its place and its CRS"
            )

    def crosstab(self, rows: pd.DataFrame, legend: Legend) -> Crosstab:
        """Find the labels of some of the rows among the map's classes. The others become further classes."""
        labels = sorted(rows["label"].unique().tolist())
        places = {} if self.match else self._places(labels, legend)
        others = [label for label in labels if label not in places]
        names = list(map(self.key.name_of, others))
        if not self.match and not places:
            raise GeohmmError(
                f"the reference's classes ({listed(names, 8)}) are not the map's "
                f"({listed(legend.names, 8)}); check --field, name the map's classes with `geohmm recode`, "
                "or pair them with `assess --match`"
            )
        if not self.match and others:
            log.warning("The map has no class %s; there it counts as wrong.", listed(names, 8))
        places |= {label: at for at, label in enumerate(others, len(legend))}
        names = [*legend.names, *names, *GAP_NAMES]
        mapped = class_places(self.source, legend, rows["value"]) % len(names)
        return Crosstab(names, mapped, rows["label"].map(places).to_numpy(), rows["pixels"].to_numpy())

    def _places(self, labels: list[Any], legend: Legend) -> dict[Any, int]:
        """Return each label's place among the map's classes, where it has one."""
        names = {label: self.key.name_of(label) for label in labels}
        grouped = self.source.key.names.items()
        codes = {str(value): legend.names.index(name) for value, name in grouped if name in legend.names}
        codes |= {str(value): at for at, value in enumerate(legend.values)}
        by_value = {label: codes[str(label)] for label in labels if str(label) in codes}
        if isinstance(labels[0], str):  # some may have typed the code and others the name
            return by_value | _by_name(names, legend)
        if names == {label: legend.names[at] for label, at in by_value.items()}:
            return by_value
        # Two maps can give one crop different codes, so names come first where both have them.
        return (
            _by_name({label: name for label, name in names.items() if name != str(label)}, legend) or by_value
        )


def read_reference(source: LabelMap, reference: Any, field: str | None, match: bool = False) -> Reference:
    """Read points, polygons or a raster. With `match` their classes are not the map's, so any code may be
    one.
    """
    name = name_of(reference)
    if not is_vector(reference):
        if field is not None:
            raise GeohmmError(f"{name} is a raster and has no fields; leave out --field")
        truth = align_map(LabelMap.of(reference), source, name)
        return Reference(source, name, "raster", _raster_rows(source, truth, name), match, truth.key)
    features = read_features(reference, feature_crs(source.grid))
    attributes = pd.DataFrame(features.drop(columns="geometry"))
    shapes = in_pixels(features, source.grid, name)
    legend = None if match else whole_legend(source)
    true = reference_labels(attributes, field, name, legend)
    if legend and len(legend) == 1 and (attributes[true.name].drop(true.index).astype(str) == "0").any():
        raise GeohmmError(
            f"0 in {name} may mean 'not labelled' or 'not {legend.names[0]}'; use a blank or 'other'"
        )
    dimensions = set(shapely.get_dimensions(shapes[true.index]))
    if dimensions == {0}:
        rows = _point_rows(source, shapes, true, _read_design(attributes, name), name)
        return Reference(source, name, "points", rows, match)
    if dimensions != {2}:
        raise GeohmmError(
            f"{name} has lines or mixed geometries; give a reference of only points or only polygons"
        )
    rows, design = _polygon_rows(source, shapes[true.index], true, name), _fields(attributes, _SEGMENT)
    if "segment" not in design or "weight" not in design:
        return Reference(source, name, "polygons", rows, match)
    segments = design.reindex(columns=_SEGMENT).assign(geometry=shapes, label=true.astype(object))
    return Reference(source, name, "segments", rows, match, segments=segments)


def _fields(attributes: pd.DataFrame, keys: tuple[str, ...]) -> pd.DataFrame:
    """Return those of these fields that the features have, perhaps cut to a Shapefile's ten letters."""
    found = {key: attributes[column] for key in keys if (column := find_column(attributes, [key, key[:10]]))}
    return pd.DataFrame(found, attributes.index).replace("", None)


def _read_design(attributes: pd.DataFrame, name: str) -> pd.DataFrame:
    """Read what the features store of their drawing, with `stratum`, `draw`, `zone` and `part` numbered.

    A part is the points of one stratum in one zone. `size` is the area of a point's stratum.
    """
    design = _fields(attributes, _DESIGN + _DRAW).dropna(axis=1, how="all")
    if {"draw", "frame", "stratum_ha", "stratum", "weight"} <= set(design):
        design["map_value"] = 0  # it marks our samples, but may have been deleted to blind the labeller
    design = design.assign(**{key: None for key in _DRAW if key not in design or "map_value" not in design})
    design["draw"] = pd.factorize(to_numbers(design["draw"]), use_na_sentinel=False)[0]
    if "stratum" not in design or "weight" not in design:
        drawn = "map_value" in design and design["map_value"].notna().all()
        return design.filter(["draw", "point", "map_value"] if drawn else ["draw"])
    design = design.dropna(subset=["stratum", "weight"]).assign(weight=numbers(design["weight"], name))
    if added := len(attributes) - len(design):
        log.warning(
            "%s: left out %d points without a stratum or weight, as not drawn at random.", name, added
        )
    weight = design["weight"]
    strata = design.groupby(list(design.filter(["draw", "stratum", "stratum_ha"])), dropna=False)["weight"]
    size = strata.transform("sum")
    if "stratum_ha" in design:
        size = numbers(design["stratum_ha"], name)
    elif "map_value" not in design and (strata.std() > 1e-3 * strata.mean()).any():
        raise GeohmmError(
            f"`weight` varies within a stratum of {name}; rename it if it is no sampling weight"
        )
    if not (np.isfinite(size * weight) & (size > 0) & (weight > 0)).all():
        raise GeohmmError(
            f"{name} has a weight or stratum_ha that is not above 0; restore it as it was drawn"
        )
    appended = design["draw"].nunique() > 1 or size.groupby(design["stratum"]).nunique().max() > 1
    design = design.assign(stratum=strata.ngroup(), size=size, appended=appended)
    # Older samples do not store these sums, but their unlabelled points are usually still there.
    weight = weight * size / strata.transform("sum")
    for key, within_zone in (("part", "stratum"), ("zone", "draw")):
        design[key] = design.groupby([within_zone, "zone", "frame"], dropna=False).ngroup()
        sums = to_numbers(design[f"{key}_sum"])
        design[f"{key}_sum"] = sums.where(sums > 0, weight.groupby(design[key]).transform("sum"))
    return design.assign(frame=design["frame"].astype(str).fillna(""))


def _point_rows(
    source: LabelMap, shapes: np.ndarray, true: pd.Series, design: pd.DataFrame, name: str
) -> pd.DataFrame:
    points = design.join(true.rename("label"), how="inner")
    skipped = len(points) < len(design)
    if {"point", "map_value"} <= set(design):  # a draw is in random order, so one may stop at any point
        repeat = design.groupby(["draw", "point"]).cumcount()
        last = to_numbers(design["point"])[points.index].groupby([design["draw"], repeat]).max()
        # Appended draws without weights may be as uneven as skipping makes a sample.
        skipped = last.sum() > len(points) or (len(last) > 1 and "weight" not in design)
    positions, feature = shapely.get_coordinates(shapes[points.index], return_index=True)
    points = points.take(feature).assign(skipped=skipped, pixels=1)
    points[["x", "y"]] = positions
    if "point" in points and (copies := points.duplicated(["point", "x", "y", "label"])).any():
        log.warning("%s: %d points repeat others, and count only once.", name, copies.sum())
        points = points[~copies]
    on_map = source.grid.extent.holds(points["y"], points["x"])
    points.loc[on_map, "value"] = gather(source.codes.vindex[*points[on_map][["y", "x"]].to_numpy(int).T])
    kept = _on_data(points, source)
    if 0 < len(kept) < len(points):
        log.warning(
            "%s: %d of %d points lie off the map or on nodata. Those on nodata count only for areas "
            "within --zones.", name, len(points) - len(kept), len(points),
        )  # fmt: skip
    if "point" not in points and (repeats := kept.duplicated(["x", "y"]).sum()) > len(kept) / 5:
        log.warning("%s: %d points repeat others; each is taken for a draw of its own.", name, repeats)
    return points


def _polygon_rows(source: LabelMap, shapes: np.ndarray, true: pd.Series, name: str) -> pd.DataFrame:
    """Count the very pixels that the polygons would label as training data."""
    codes, classes = pd.factorize(true)
    spans = [
        [runs["value"], runs["row"], runs["col"], runs["col"] + runs["length"]]
        for runs in feature_runs(shapes, codes, source.grid, name)
    ]
    outlines = Outlines.of_spans(*np.hstack([np.empty((4, 0), int), *spans]))
    rows = count_values({"value": source.codes}, outlines)
    return rows.assign(label=classes[rows["zone"]])


def _raster_rows(source: LabelMap, truth: LabelMap, name: str) -> pd.DataFrame:
    layers = {"value": source.codes, "label": truth.codes}
    rows = count_values(layers, Outlines.of(Zones(source.grid).shapes))
    check_value_count(rows["label"].nunique())
    rows, unlabelled = _on_data(rows, source), list(truth.unclassified)
    if not truth.declares_gaps:
        for fill in unnamed_fills(truth, set(rows["label"]) - {*rows["value"], *unlabelled}):
            log.warning("%s declares no nodata value; taking %d as unlabelled.", name, fill)
            unlabelled.append(fill)
    return rows[~rows["label"].isin(unlabelled)]


def _on_data(rows: pd.DataFrame, source: LabelMap) -> pd.DataFrame:
    return rows[rows["value"] != source.nodata].dropna(subset="value")


def _by_name(names: dict[Any, str], legend: Legend) -> dict[Any, int]:
    found = {label: find_name(name, legend.names, "The reference") for label, name in names.items()}
    if shared := [names[label] for label, places in found.items() if len(places) > 1]:
        raise GeohmmError(f"the map has several classes called {shared[0]}; merge them with `geohmm recode`")
    return {label: places[0] for label, places in found.items() if places}
