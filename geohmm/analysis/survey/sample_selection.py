"""A stratified random sample of a map's pixels, to be labelled and used as reference.

Points are allotted to groups of pixels that are alike in class, confidence and district, and then drawn in
each.
"""

import zlib
from bisect import bisect_left
from dataclasses import replace
from functools import partial
from math import ceil
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import pandas as pd

from geohmm.analysis.maps import (
    NODATA_NAME,
    align_map,
    checked_map,
    legend_of,
    physical,
    whole_legend,
    zone_numbers,
)
from geohmm.analysis.survey.allocation import allocate, proportional
from geohmm.analysis.survey.reference_sample import FEWEST, encode_frames
from geohmm.analysis.survey.segments import draw_segments
from geohmm.analysis.zones import Zones
from geohmm.commands import checked
from geohmm.errors import GeohmmError, log
from geohmm.files import PathLike, ending_of
from geohmm.io.maps.open import LabelMap, MapSource, recut
from geohmm.io.parcels import check_parcels_output
from geohmm.io.pixel_area import PixelAreas
from geohmm.io.raster.grid import Grid, apply
from geohmm.io.scene.open import open_stored
from geohmm.io.tables import SHEETS, write_sheet
from geohmm.io.vector.read import name_of
from geohmm.io.vector.write import LayerStyle, write_frame
from geohmm.io.zonal import Outlines, chunk_windows, combinations, count_values, map_chunks, stack_layers
from geohmm.kernels.runs import runs_in
from geohmm.legend import REJECTED_NAME, Legend, MapLegend

if TYPE_CHECKING:
    import geopandas as gpd


DEFAULT_COUNT, DEFAULT_SEGMENTS = 500, 50
MAX_COUNT = 1_000_000
CHUNK = 2048  # fixed, so that a seed gives the same points however the map was chunked
CANDIDATES = 20  # for each point, where pixels differ in area
CONFIDENCE_CUTS = (0.6, 0.8, 0.9, 0.95)  # between the levels of confidence, from the least sure up
# The share of errors to plan for even where a map is certain. Less lowers the variance a little, but a sure
# point then weighs so much that the intervals of well-mapped classes widen.
SURE_ERROR = 0.03
# These would sway whoever labels, or are of no use to them.
_HIDDEN = (
    "map_value", "map_class", "stratum", "weight", "stratum_ha", "zone_sum", "part_sum", "draw", "frame",
    "stratum_segments",
)  # fmt: skip


@checked
def sample(
    labels: MapSource,
    n: int | None = None,
    *,
    segments: float | None = None,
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
    segments
        Draw squares with this side in metres instead, 50 by default. Their strata are the zones, or else
        compact blocks of the map. They have `segment`, `reference`, `stratum`, `weight` (the segments that
        one stands for) and `stratum_segments`.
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
    source, as_table = checked_map(labels, nodata), ending_of(output or "") in SHEETS
    if output is not None:
        check_parcels_output(output, overwrite=overwrite, inputs=[labels, source.files, zones, confidence])
    source.check_placed()
    districts, sure = Zones(source.grid, zones, zone_field), confidence is not None
    if segments:
        if sure or target_se or min_per_class or as_table:
            raise GeohmmError(
                "segments are polygons, and are drawn without regard to the classes; write a layer such as "
                ".gpkg, and drop --confidence, --target-se and --min-per-class"
            )
        squares = draw_segments(source, districts, segments, n or DEFAULT_SEGMENTS, seed)
        if output:
            form = replace(_form(whole_legend(source)), see_through=True)
            write_frame(squares, output, overwrite=overwrite, style=form)
        return squares
    source, areas = replace(source, codes=recut(source.codes, CHUNK)), PixelAreas(source.grid)
    whole = np.array([districts.whole])
    layers = {"value": source.codes}
    if sure or districts:
        layers["level"] = layers["district"] = da.ones_like(source.codes, np.uint8)
    if sure:
        layers["level"] = _confidence_levels(confidence, source)
    if districts:
        layers["district"] = zone_numbers(districts.shapes, source.codes)

    found = count_values(layers, Outlines.of(whole), areas)
    found = found[found["district"] > 0 if districts else found["value"] != source.nodata]
    if found.empty:
        where = "no pixel within the zones" if districts else "only nodata"
        raise GeohmmError(f"the map has {where}, so there is nothing to sample; check the map")
    legend = legend_of(source, found["value"])
    groups = found.groupby(list(layers), as_index=False)[["pixels", "area"]].sum()
    floor = points_per_class(min_per_class, count, groups["value"].nunique(), may_grow=n is None, sure=sure)
    planned = partial(plan, groups, floor=floor, by_confidence=sure)
    if target_se is not None:

        def suffices(count: int) -> bool:
            mapped = planned(count, rng=np.random.default_rng(seed))[groups["value"] != source.nodata]
            sizes = mapped["points"] * mapped["weight"]
            variance = expected_accuracy * (1 - expected_accuracy) * (sizes @ mapped["weight"])
            return variance * (1 - 1e-9) <= (target_se * sizes.sum()) ** 2

        most = min(groups["pixels"].sum(), MAX_COUNT + 1)
        count = _sample_size(bisect_left(range(most), True, count, key=suffices))
    rng = np.random.default_rng(seed)
    drawn = _draw(layers, found, planned(count, rng=rng), areas, rng)
    if len(drawn) < count:
        log.warning("The map has only %d pixels with data; all of them are in the sample.", len(drawn))

    points = _as_layer(source, drawn, areas.hectares_or_pixels)
    if districts:
        zone, numbers = pd.factorize(drawn["district"].to_numpy())
        points.insert(1, "zone", districts.names[drawn["district"] - 1])
        for name, keys in (("zone_sum", zone), ("part_sum", [zone, "stratum", "stratum_ha"])):
            points[name] = points.groupby(keys)["weight"].transform("sum")
        frames = encode_frames(layers["district"], numbers, districts.shapes[numbers - 1], areas)
        points["frame"] = frames[zone]
    else:
        points["frame"] = encode_frames(source.codes != source.nodata, np.ones(1), whole, areas)[0]
    if output and as_table:
        write_sheet(_as_table(points), output, overwrite=overwrite)
    elif output:
        write_frame(points, output, overwrite=overwrite, style=_form(legend))
    return points


def points_per_class(asked: int | None, count: int, classes: int, *, may_grow: bool, sure: bool) -> int:
    """Return the fewest points of a class. With a confidence raster (`sure`), doubtful classes get more
    anyway.
    """
    if asked is not None and asked < 2:
        raise GeohmmError(f"--min-per-class is {asked}; give 2 or more, or a class can have no interval")
    usual = 30 if sure else 50
    if may_grow:
        return asked or usual
    floor = asked or max(2, min(usual, count // classes))
    if floor * classes > count:
        raise GeohmmError(
            f"{count} points cannot give {floor} to each of {classes} classes; raise -n to {floor * classes}"
        )
    return floor


def plan(
    groups: pd.DataFrame, count: int, floor: int, rng: np.random.Generator, *, by_confidence: bool
) -> pd.DataFrame:
    """Add each group's `points` and their `weight`, and its stratum's `size` and `lowest` and `highest`
    level.

    A group is the ground of one class `value`, at one `level` of confidence and in one `district` if there
    are such columns. Groups come in that order, and have `pixels` and an `area`.
    """
    effort = area = groups["area"].clip(lower=1)  # pixels off the Earth have none
    step = 0
    if by_confidence:
        # Neyman allocation: each level gets points by the root of the variance that its errors add.
        cuts, step = np.array([0.3, *CONFIDENCE_CUTS, 1]), groups["level"]
        error = np.maximum(1 - (cuts[:-1] + cuts[1:]) / 2, SURE_ERROR)[step]
        effort = area * np.sqrt(error * (1 - error))
    if "district" in groups:
        # Power allocation: a district gets points by the square root of its area, so small ones get enough.
        district_area = area.groupby(groups["district"]).transform("sum")
        effort = effort * np.sqrt(district_area.max() / district_area)
    classes = groups.assign(area=area, effort=effort, step=step).groupby("value")
    quotas = allocate(count, classes["effort"].sum(), classes["pixels"].sum(), floor)
    return pd.concat(_plan_class(part, quota, rng) for (_, part), quota in zip(classes, quotas, strict=True))


def _plan_class(groups: pd.DataFrame, quota: int, rng: np.random.Generator) -> pd.DataFrame:
    """Share out one class's points. A level of confidence that gets too few joins its neighbour's stratum."""
    ideal = proportional(quota, groups["effort"], groups["pixels"], 0)
    # Systematic rounding: each group gets its ideal on average, even if that is a fraction of a point.
    start = rng.random() if len(groups) > 1 else 0.5
    points = np.diff(np.floor(ideal.cumsum().round(9) + start), prepend=0).astype(int)
    by_level = np.bincount(groups["step"], ideal, len(CONFIDENCE_CUTS) + 1)
    lowest = [0]  # each stratum's first level
    for level in range(1, len(by_level)):
        if min(by_level[lowest[-1] : level].sum(), by_level[level:].sum()) >= FEWEST:
            lowest.append(level)
    bounds = np.append(lowest, len(by_level))
    stratum = np.digitize(groups["step"], bounds) - 1
    weight, size = groups["area"] / ideal, np.bincount(stratum, groups["area"])[stratum]
    return groups.assign(
        points=points,
        weight=weight * size / np.bincount(stratum, weight * points)[stratum],
        size=size,
        lowest=bounds[stratum],
        highest=bounds[stratum + 1] - 1,
    )


def _sample_size(n: int | None, target_se: float | None = None, accuracy: float = 0.8) -> int:
    """Check the options. For `target_se`, return what it takes if all points weigh alike."""
    for name, share in (("--target-se", target_se), ("--expected-accuracy", accuracy)):
        if share is not None and not 0 < share < 1:
            raise GeohmmError(f"{name} is {share}; give a share between 0 and 1, not a percentage")
    if target_se:
        if n is not None:
            raise GeohmmError("-n and --target-se both set the sample's size; give one of them")
        n = ceil(round(accuracy * (1 - accuracy) / max(target_se, 1e-9) ** 2, 6))
    if n is not None and not 1 <= n <= MAX_COUNT:
        raise GeohmmError(f"the sample would have {n:,} points; ask for 1 to {MAX_COUNT:,}")
    return n or DEFAULT_COUNT


def _confidence_levels(confidence: Any, source: LabelMap) -> da.Array:
    """Return each pixel's level, from 0 for the least sure and for those without a confidence."""
    scene, name = open_stored(confidence, nodata=np.nan), name_of(confidence)
    levels = physical(scene).map_blocks(_levels, name, drop_axis=0, meta=np.empty((0, 0), np.uint8))
    return align_map(LabelMap(levels, Grid.of(scene), 0, MapLegend()), source, name).codes


def _levels(chunk: np.ndarray, name: str) -> Any:
    best = np.fmax.reduce(chunk)
    if len(wrong := best[(best < 0) | (best > 1.001)]):
        raise GeohmmError(
            f"{name} holds {wrong[0]:g}; --confidence takes confidence or probabilities from 0 to 1"
        )
    return np.sum([best >= cut for cut in CONFIDENCE_CUTS], 0, np.uint8)


def _draw(
    layers: dict[str, da.Array],
    found: pd.DataFrame,
    groups: pd.DataFrame,
    areas: PixelAreas,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return the groups' rows, once for each of their `points`, shuffled, with the pixel's `row` and `col`.

    `found` has each group's pixels in each chunk. A pixel's chance is in proportion to its ground area.
    """
    keys, groups = list(layers), groups[groups["points"] > 0].reset_index(drop=True)
    sizes, points = groups["pixels"], groups["points"]
    counts = np.minimum(sizes, CANDIDATES * points)
    # Number all these groups' pixels, group by group and within that chunk by chunk.
    picks = zip(sizes.cumsum() - sizes, sizes, counts, strict=True)
    numbers = np.concatenate([first + np.sort(rng.choice(n, k, replace=False)) for first, n, k in picks])
    pieces = groups[keys].merge(found).sort_values([*keys, "top", "left"])
    starts = (pieces["pixels"].cumsum() - pieces["pixels"]).to_numpy()
    piece = np.digitize(numbers, starts) - 1
    wanted = (
        pieces[[*keys, "top", "left"]].take(piece).reset_index(drop=True).assign(rank=numbers - starts[piece])
    )
    by_chunk = {corner: (part, keys) for corner, part in wanted.groupby(["top", "left"])}
    arguments = [by_chunk.get((window.top, window.left)) for window in chunk_windows(layers["value"])]
    places = (
        pd.concat(map_chunks(stack_layers(layers), _locate, arguments, "Sampling")).sort_index().to_numpy()
    )

    chances = np.split(areas.scale(*places.T + 0.5) + 1e-12, counts.cumsum()[:-1])
    chosen = [
        first + rng.choice(len(chance), count, replace=False, p=chance / chance.sum())
        for first, chance, count in zip(counts.cumsum() - counts, chances, points, strict=True)
    ]
    drawn = groups.loc[groups.index.repeat(points)]
    drawn[["row", "col"]] = places[np.concatenate(chosen)]
    return drawn.take(rng.permutation(len(drawn))).reset_index(drop=True)


def _locate(chunk: np.ndarray, wanted: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Find the row and column of each wanted pixel, by its `rank` in its group within the chunk."""
    table, indices = combinations(chunk)
    group = pd.MultiIndex.from_arrays(table.T).get_indexer(pd.MultiIndex.from_frame(wanted[keys]))
    starts, lengths = runs_in(indices)
    order = np.argsort(indices.flat[starts], kind="stable")
    starts, before = starts[order], lengths[order].cumsum() - lengths[order]
    rank = before[indices.flat[starts].searchsorted(group)] + wanted["rank"]
    run = before.searchsorted(rank, "right") - 1
    return wanted[["top", "left"]] + np.column_stack(
        np.divmod(starts[run] + rank - before[run], indices.shape[1])
    )


def _as_layer(source: LabelMap, drawn: pd.DataFrame, unit: float) -> "gpd.GeoDataFrame":
    """Return the points with their fields. One unit of area is `unit` hectares or pixels."""
    import geopandas as gpd

    gaps, cuts = {source.key.rejected: REJECTED_NAME, source.nodata: NODATA_NAME}, (0, *CONFIDENCE_CUTS, 1)
    names = [gaps.get(value) or source.key.name_of(value) for value in drawn["value"]]
    strata = [
        name if high - low == len(CONFIDENCE_CUTS) else f"{name}, confidence {cuts[low]} to {cuts[high + 1]}"
        for name, low, high in zip(names, drawn["lowest"], drawn["highest"], strict=True)
    ]
    columns = {
        "point": drawn.index + 1, "map_value": drawn["value"], "map_class": names, "reference": "",
        "stratum": strata, "weight": drawn["weight"] * unit, "stratum_ha": drawn["size"] * unit,
        "draw": zlib.crc32(drawn.to_numpy(float).tobytes()),
    }  # fmt: skip
    centres = gpd.points_from_xy(*apply(source.grid.transform, drawn["col"] + 0.5, drawn["row"] + 0.5))
    return gpd.GeoDataFrame(columns, geometry=centres, crs=source.grid.crs or None)


def _form(legend: Legend) -> LayerStyle:
    """Style the layer for labelling. Unlabelled points are white, and "other" is a class the map lacks."""
    stored = shown = legend.names
    if len(set(shown)) < len(legend):  # only their values tell such classes apart
        stored = tuple(map(str, legend.values))
        shown = tuple(map("{} ({})".format, shown, stored))
    choices = {"(not labelled)": "", **dict(zip(shown, stored, strict=True)), "other": "other"}
    return LayerStyle(
        field="reference",
        colours={"other": "#000000", **dict(zip(stored, legend.colours, strict=True)), "": "#ffffff"},
        labels={text: name for name, text in choices.items()},
        choices={"reference": choices},
        hidden=_HIDDEN,
        read_only=("point", "segment", "zone"),
    )


def _as_table(points: "gpd.GeoDataFrame") -> pd.DataFrame:
    axes = {}
    if points.crs and points.crs.geodetic_crs:
        points, axes = points.to_crs(4326), {"x": "longitude", "y": "latitude"}
    return points.drop(columns="geometry").join(points.get_coordinates().rename(columns=axes))
