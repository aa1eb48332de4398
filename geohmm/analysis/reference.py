"""Read what a map shows at reference points, polygons or a raster's pixels."""

import logging
from dataclasses import dataclass
from dataclasses import field as default
from typing import Any, Literal

import numpy as np
import pandas as pd
import shapely

from geohmm.analysis.blocks import values_at
from geohmm.analysis.ground import Ground
from geohmm.analysis.layers import aligned
from geohmm.analysis.tally import measure, tally_within, within
from geohmm.analysis.zones import Spans
from geohmm.errors import GeohmmError
from geohmm.io.maps.open import LabelMap, check_value_count
from geohmm.io.scene.fill import FILLS
from geohmm.io.tables import find_column, numbers, to_numbers
from geohmm.io.vector.fields import reference_labels
from geohmm.io.vector.rasterize import feature_crs, feature_runs, in_pixels
from geohmm.io.vector.read import is_vector, name_of, read_features
from geohmm.legend import MapLegend

log = logging.getLogger("geohmm")

REFERENCE_FIELD = "reference"
_DESIGN = ("point", "map_value", "stratum", "weight", "stratum_ha")
_DRAW = ("draw", "frame", "zone", "zone_sum", "part_sum")  # other samples may mean anything by these


@dataclass(frozen=True)
class Reference:
    """Where the map has data: rows of `value` (the map's), `label` (the reference's) and `count`.

    Points have a row each, with their position in pixels as `x` and `y`. `design` has these columns for
    all labelled points, under the same index, and what they store of their drawing. In it, `skipped` says
    that those labelled need not be a random choice, and `appended` that there are several draws.
    """

    kind: Literal["points", "polygons", "raster"]
    pairs: pd.DataFrame
    key: MapLegend = default(default_factory=MapLegend)
    design: pd.DataFrame = default(default_factory=pd.DataFrame)


def read_reference(labels: LabelMap, reference: Any, field: str | None, *, match: bool = False) -> Reference:
    """With `match`, the reference's classes are not the map's, so any code may be one."""
    name = name_of(reference)
    if is_vector(reference):
        found = _from_features(labels, reference, field, match)
    elif field is not None:
        raise GeohmmError(f"{name} is a raster and has no fields; leave out --field")
    else:
        found = _from_raster(labels, reference)
    if found.pairs.empty:
        raise GeohmmError(f"{name} labels no pixel that the map has data for; check its place and its CRS")
    return found


def _from_features(labels: LabelMap, reference: Any, field: str | None, match: bool) -> Reference:
    name = name_of(reference)
    features = read_features(reference, feature_crs(labels.grid))
    attributes = pd.DataFrame(features.drop(columns="geometry"))
    shapes = in_pixels(features, labels.grid, name)
    legend = labels.key.legend(() if labels.key.classes or match else labels.count())
    true = reference_labels(attributes, field, name, None if match else legend)
    if len(legend) == 1 and not match and (attributes[true.name].drop(true.index).astype(str) == "0").any():
        raise GeohmmError(
            f"0 in {name} may mean 'not labelled' or 'not {legend.names[0]}'; use a blank or 'other'"
        )
    dimensions = set(shapely.get_dimensions(shapes[true.index]).tolist())
    if dimensions == {0}:
        return _from_points(labels, shapes, true, _design(attributes, name), name)
    if dimensions == {2}:
        return _from_polygons(labels, shapes[true.index], true, name)
    raise GeohmmError(
        f"{name} has lines or mixed geometries; give a reference of only points or only polygons"
    )


def _design(attributes: pd.DataFrame, name: str) -> pd.DataFrame:
    """Read what the features store of their drawing, with `stratum`, `draw`, `zone` and `part` numbered."""
    found = {column: key for key in _DESIGN + _DRAW if (column := find_column(attributes, [key]))}
    design = attributes[list(found)].rename(columns=found).replace("", None).dropna(axis=1, how="all")
    if {"draw", "frame", "stratum_ha", "stratum", "weight"} <= set(design):
        design["map_value"] = 0  # it marks our samples, but may have been deleted to blind the labeller
    design = design.assign(**{key: None for key in _DRAW if key not in design or "map_value" not in design})
    design["draw"] = pd.factorize(to_numbers(design["draw"]), use_na_sentinel=False)[0]
    if "stratum" not in design or "weight" not in design:
        drawn = "map_value" in design and design["map_value"].notna().all()
        return design.filter(["draw", "point", "map_value"] if drawn else ["draw"])
    if added := int((blank := design[["stratum", "weight"]].isna().any(axis=1)).sum()):
        log.warning(
            "%s: left out %d points without a stratum or weight, as not drawn at random.", name, added
        )
    design = design[~blank].assign(weight=numbers(design["weight"], name))
    strata = design.groupby(list(design.filter(["draw", "stratum", "stratum_ha"])), dropna=False)
    if "stratum_ha" in design:
        size = numbers(design["stratum_ha"], name)
    elif "map_value" in design or (strata["weight"].std() > 1e-3 * strata["weight"].mean()).sum() == 0:
        size = strata["weight"].transform("sum")
    else:
        raise GeohmmError(
            f"`weight` varies within a stratum of {name}; rename it if it is no sampling weight"
        )
    if not (np.isfinite(size * design["weight"]) & (size > 0) & (design["weight"] > 0)).all():
        raise GeohmmError(
            f"{name} has a weight or stratum_ha that is not above 0; restore it as it was drawn"
        )
    appended = (size.groupby(design["stratum"]).transform("nunique") > 1) | (design["draw"].nunique() > 1)
    design = design.assign(stratum=strata.ngroup(), size=size, appended=appended)
    # Older samples do not store these sums, but their unlabelled points are usually still there.
    weight = design["weight"] * size / strata["weight"].transform("sum")
    for key, within_zone in (("part", "stratum"), ("zone", "draw")):
        design[key] = design.groupby([within_zone, "zone", "frame"], dropna=False).ngroup()
        sums = to_numbers(design[f"{key}_sum"])
        design[f"{key}_sum"] = sums.where(sums > 0, weight.groupby(design[key]).transform("sum"))
    return design.assign(frame=design["frame"].astype(str).fillna(""))


def _from_points(
    labels: LabelMap, shapes: np.ndarray, true: pd.Series, design: pd.DataFrame, name: str
) -> Reference:
    true = true[true.index.isin(design.index)]
    skipped = len(true) < len(design)
    if {"point", "map_value"} <= set(design):  # a draw is in random order, so one may stop at any point
        repeat = design.groupby(["draw", "point"]).cumcount()
        last = to_numbers(design["point"])[true.index].groupby([design["draw"], repeat]).max()
        # Appended draws without weights may be as uneven as skipping makes a sample.
        skipped = last.sum() > len(true) or (len(last) > 1 and "weight" not in design)
    positions, feature = shapely.get_coordinates(shapes[true.index], return_index=True)
    design = design.loc[true.index[feature]].reset_index(drop=True)
    points = pd.DataFrame(positions, columns=["x", "y"]).assign(label=true.to_numpy()[feature], count=1)
    if "point" in design and (copies := points.assign(point=design["point"]).duplicated()).any():
        log.warning("%s: %d points repeat others, and count only once.", name, copies.sum())
        points, design = points[~copies], design[~copies]
    height, width = labels.grid.shape
    inside = points[points["x"].between(0, width, "left") & points["y"].between(0, height, "left")]
    pairs = inside.assign(value=values_at(labels.codes, *inside[["y", "x"]].to_numpy(np.int64).T))
    design = design.assign(skipped=skipped, **pairs)
    pairs = pairs[pairs["value"] != labels.nodata]
    if 0 < len(pairs) < len(points):
        lost = len(points) - len(pairs)
        log.warning(
            "%s: %d of %d points lie off the map or on nodata. Those on nodata count only for areas "
            "within --zones.", name, lost, len(points),
        )  # fmt: skip
    if "point" not in design and (repeats := pairs.duplicated(["x", "y"]).sum()) > len(pairs) / 5:
        log.warning("%s: %d points repeat others; each is taken for a draw of its own.", name, repeats)
    return Reference("points", pairs, design=design)


def _from_polygons(labels: LabelMap, shapes: np.ndarray, true: pd.Series, name: str) -> Reference:
    """Polygons label the very pixels that they would as training data."""
    codes, classes = pd.factorize(true)
    batches = [
        np.column_stack([runs["value"], runs["row"], runs["col"], runs["col"] + runs["length"]])
        for runs in feature_runs(shapes, codes, labels.grid, name)
    ]
    totals = tally_within(
        labels, len(classes), Spans(np.concatenate([np.empty((0, 4), int), *batches])).by_window
    )
    values = np.array([*totals.legend.values, labels.key.rejected or 0])
    zone, column = np.nonzero(totals.pixels[:, :-1])
    pairs = {"value": values[column], "label": classes[zone], "count": totals.pixels[zone, column]}
    return Reference("polygons", pd.DataFrame(pairs))


def _from_raster(labels: LabelMap, reference: Any) -> Reference:
    truth = LabelMap.of(reference)
    other = aligned(truth, labels, name_of(reference))
    flat = Ground(labels.grid.shape, labels.grid.shape, labels.grid.transform)  # every pixel alike
    found = measure({"value": labels.codes, "label": other.codes}, flat, within(None))
    pairs = found.groupby(["value", "label"], as_index=False).agg(count=("pixels", "sum"))
    check_value_count(pairs["label"].nunique())
    pairs = pairs[(pairs["value"] != labels.nodata) & ~pairs["label"].isin(other.unclassified)]
    fills = set(pairs["label"]) & set(FILLS) - set(pairs["value"])
    for fill in () if truth.declares_gaps else sorted(fills):
        if truth.key.name_of(fill) == str(fill):
            log.warning("%s declares no nodata value; taking %d as unlabelled.", name_of(reference), fill)
            pairs = pairs[pairs["label"] != fill]
    return Reference("raster", pairs, truth.key)
