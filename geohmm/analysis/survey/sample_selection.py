"""A stratified random sample of a map's pixels, to be labelled and used as reference."""

import logging
import zlib
from bisect import bisect_left
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import pandas as pd
import shapely

from geohmm.analysis.areas import NODATA_NAME
from geohmm.analysis.background import checked_map
from geohmm.analysis.drawing import BLOCK, confidence_levels, draw, zone_numbers
from geohmm.analysis.ground import Ground
from geohmm.analysis.reference import REFERENCE_FIELD
from geohmm.analysis.survey.allocation import CONFIDENCE_CUTS, plan, points_per_class
from geohmm.analysis.survey.frames import encode_frames
from geohmm.analysis.tally import hectares_or_pixels, measure, within
from geohmm.analysis.zone_layers import read_zones
from geohmm.commands import checked
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, check_output
from geohmm.io.maps.open import LabelMap, MapSource, check_value_count, recut
from geohmm.io.raster.grid import apply
from geohmm.io.tables import write_sheet
from geohmm.io.vector.write import LayerStyle, check_features_output, write_frame
from geohmm.legend import REJECTED_NAME, Legend

if TYPE_CHECKING:
    import geopandas as gpd

log = logging.getLogger("geohmm")

DEFAULT_COUNT = 500
MAX_COUNT = 1_000_000
# These would sway whoever labels, or are of no use to them.
_HIDDEN = (
    "map_value", "map_class", "stratum", "weight", "stratum_ha", "zone_sum", "part_sum", "draw", "frame",
)  # fmt: skip


@checked
def sample(
    labels: MapSource,
    n: int | None = None,
    *,
    zones: Any = None,
    zone_field: str | None = None,
    confidence: Any = None,
    target_se: float | None = None,
    expected_accuracy: float = 0.8,
    min_per_class: int | None = None,
    seed: int = 0,
    nodata: float | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
) -> "gpd.GeoDataFrame":
    """Draw pixel centres at random within each class, to be labelled and given to `areas` or `assess`.

    Parameters
    ----------
    labels
        The map: a path, or an array of labels.
    n
        Points in all (500 by default), shared among the classes by area. Rejected pixels get points too.
    zones, zone_field
        Polygons, and the attribute that names them. Only they are sampled, each by the square root of
        its area. Nodata within them gets points too.
    confidence
        A raster of confidence from 0 to 1, or of class probabilities. Unsure pixels get more points.
    target_se, expected_accuracy
        Instead of `n`: the standard error wanted for overall accuracy, such as 0.01, on a map whose
        classes have about this user's accuracy.
    min_per_class
        The floor for rare classes: by default 50 (30 with `confidence`), or an equal share of a small `n`.
    seed
        The same seed draws the same points.
    nodata
        A value of the map that marks gaps, besides any that it declares; NaN if every value is a class.
    output, overwrite
        Also write the points as .gpkg, .shp, .geojson, .parquet or .csv, and whether to replace that file.

    Returns
    -------
    GeoDataFrame
        Points in random order, with `point`, `map_value`, `map_class`, an empty `reference`, `stratum`,
        `weight` (the hectares that the point stands for), `stratum_ha` and, with `zones`, `zone`. The other
        columns let `areas` weigh draws that are appended to each other or partly labelled.

    Examples
    --------
    >>> points = geohmm.sample("map.tif", 600)
    >>> len(points), list(points.columns[:4])
    (600, ['point', 'map_value', 'map_class', 'reference'])
    """
    count = _sample_size(n, target_se, expected_accuracy)
    if seed < 0:
        raise GeohmmError(f"--seed is {seed}; give 0 or more")
    source = checked_map(labels, nodata)
    as_table = output is not None and Path(output).suffix.lower() == ".csv"
    if output is not None:
        check = check_output if as_table else check_features_output
        check(output, overwrite=overwrite, inputs=[labels, source.files, zones, confidence])
    source.check_placed()
    source, ground = replace(source, codes=recut(source.codes, BLOCK)), Ground.of(source.grid)
    districts = read_zones(zones, zone_field, source.grid)
    layers = {"value": source.codes}
    if confidence is not None or districts:
        ones = da.ones_like(source.codes, np.uint8)
        layers["level"] = ones if confidence is None else confidence_levels(confidence, source)
        layers["district"] = zone_numbers(districts.in_pixels, source.codes) if districts else ones

    found = measure(layers, ground, within(None))
    found = found[found["district"] > 0 if districts else found["value"] != source.nodata]
    if found.empty:
        where = "no pixel within the zones" if districts else "only nodata"
        raise GeohmmError(f"the map has {where}, so there is nothing to sample; check the map")
    check_value_count(classes := found["value"].nunique())
    cells = found.groupby(list(layers), as_index=False)[["pixels", "area"]].sum()
    floor = points_per_class(min_per_class, count, classes, may_grow=n is None, sure=confidence is not None)
    planned = partial(plan, cells, floor=floor, by_confidence=confidence is not None)
    if target_se is not None:

        def suffices(count: int) -> bool:
            mapped = planned(count, rng=np.random.default_rng(seed))[cells["value"] != source.nodata]
            areas = mapped["points"] * mapped["weight"]
            variance = expected_accuracy * (1 - expected_accuracy) * (areas @ mapped["weight"])
            return variance * (1 - 1e-9) <= (target_se * areas.sum()) ** 2

        most = min(cells["pixels"].sum(), MAX_COUNT + 1)
        count = _sample_size(bisect_left(range(most), True, count, key=suffices))
    cells = planned(count, rng=(rng := np.random.default_rng(seed)))
    drawn = draw(layers, found, cells, ground, rng)
    if len(drawn) < count:
        log.warning("The map has only %d pixels with data; all of them are in the sample.", len(drawn))

    points = _as_layer(source, drawn, ground)
    if districts:
        numbers, zone = np.unique(drawn["district"], return_inverse=True)
        points.insert(1, "zone", districts.names[drawn["district"] - 1])
        for name, keys in (("zone_sum", zone), ("part_sum", [zone, "stratum", "stratum_ha"])):
            points[name] = points.groupby(keys)["weight"].transform("sum")
        bounds = shapely.bounds(districts.in_pixels[numbers - 1])
        points["frame"] = np.array(encode_frames(layers["district"], numbers, bounds, ground), object)[zone]
    else:
        bounds = np.array([[0, 0, *source.grid.shape[::-1]]])
        points["frame"] = encode_frames(source.codes != source.nodata, np.ones(1), bounds, ground)[0]
    if output is not None and as_table:
        write_sheet(_as_table(points), output, overwrite=overwrite)
    elif output is not None:
        form = _form(source.key.legend(set(cells["value"]) - {source.nodata}))
        write_frame(points, "Point", output, overwrite=overwrite, style=form)
    return points


def _sample_size(n: int | None, target_se: float | None = None, accuracy: float = 0.8) -> int:
    """Check the options. For `target_se`, return what it takes if all points weigh alike."""
    for name, share in (("--target-se", target_se), ("--expected-accuracy", accuracy)):
        if share is not None and not 0 < share < 1:
            raise GeohmmError(f"{name} is {share}; give a share between 0 and 1, not a percentage")
    if target_se is not None:
        if n is not None:
            raise GeohmmError("-n and --target-se both set the sample's size; give one of them")
        n = int(np.ceil(round(accuracy * (1 - accuracy) / max(target_se, 1e-9) ** 2, 6)))
    elif accuracy != 0.8:
        raise GeohmmError("--expected-accuracy is for --target-se; give that too")
    if n is not None and not 1 <= n <= MAX_COUNT:
        raise GeohmmError(f"the sample would have {n:,} points; ask for 1 to {MAX_COUNT:,}")
    return DEFAULT_COUNT if n is None else n


def _as_layer(source: LabelMap, drawn: pd.DataFrame, ground: Ground) -> "gpd.GeoDataFrame":
    import geopandas as gpd

    gaps = {source.key.rejected: REJECTED_NAME, source.nodata: NODATA_NAME}
    names = [gaps.get(value) or source.key.name_of(value) for value in drawn["value"]]
    cuts, unit = (0, *CONFIDENCE_CUTS, 1), hectares_or_pixels(ground.unit_hectares)
    strata = [
        name if high - low == len(CONFIDENCE_CUTS) else f"{name}, confidence {cuts[low]} to {cuts[high + 1]}"
        for name, low, high in zip(names, drawn["lowest"], drawn["highest"], strict=True)
    ]
    columns = {
        "point": np.arange(1, len(drawn) + 1), "map_value": drawn["value"], "map_class": names,
        REFERENCE_FIELD: "", "stratum": strata, "weight": drawn["weight"] * unit,
        "stratum_ha": drawn["size"] * unit, "draw": zlib.crc32(drawn.to_numpy(float).tobytes()),
    }  # fmt: skip
    centres = gpd.points_from_xy(*apply(source.grid.transform, *drawn[["col", "row"]].to_numpy().T + 0.5))
    return gpd.GeoDataFrame(columns, geometry=centres, crs=source.grid.crs or None)


def _form(legend: Legend) -> LayerStyle:
    """Points are white until they are labelled. "other" is for ground of a class that the map lacks."""
    # Where classes share a name, only their values tell them apart.
    stored = legend.names if len(set(legend.names)) == len(legend) else tuple(map(str, legend.values))
    shown = (
        name if name == text else f"{name} ({text})" for name, text in zip(legend.names, stored, strict=True)
    )
    choices = {"(not labelled)": "", **dict(zip(shown, stored, strict=True)), "other": "other"}
    return LayerStyle(
        field=REFERENCE_FIELD,
        colours={"other": "#000000"} | dict(zip(stored, legend.colours, strict=True)) | {"": "#ffffff"},
        labels={text: name for name, text in choices.items()},
        choices={REFERENCE_FIELD: choices},
        hidden=_HIDDEN,
        read_only=("point", "zone"),
    )


def _as_table(points: "gpd.GeoDataFrame") -> pd.DataFrame:
    on_earth = points.crs and points.crs.geodetic_crs
    places, (x, y) = (points.to_crs(4326), ("longitude", "latitude")) if on_earth else (points, "xy")
    return pd.DataFrame(points.drop(columns="geometry")).assign(
        **{x: places.geometry.x, y: places.geometry.y}
    )
