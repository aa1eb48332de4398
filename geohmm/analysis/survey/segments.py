"""An area frame: draw square segments from a map, and weigh the polygons that were surveyed in them."""

import logging
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import shapely

from geohmm.analysis.maps import gather, zone_numbers
from geohmm.analysis.survey.estimators import sums_by
from geohmm.analysis.survey.intervals import Estimate
from geohmm.analysis.survey.reference import Reference
from geohmm.analysis.survey.reference_sample import SURELY, UNSAMPLED, UnfitSample
from geohmm.analysis.survey.regression import Segments, district_estimates, regression_estimate
from geohmm.analysis.zones import Tally, Zones
from geohmm.errors import GeohmmError
from geohmm.io.maps.open import LabelMap, recut
from geohmm.io.pixel_area import PixelAreas
from geohmm.io.raster.grid import apply
from geohmm.io.scene.bands import listed
from geohmm.io.tables import find_column, numbers
from geohmm.io.zonal import Outlines, count_values

log = logging.getLogger("geohmm")

FEWEST_SEGMENTS = 10  # in a survey, and in each of the blocks that are strata where there are no zones
MOST_SQUARES = 10**7
SLIVERS = 0.1  # of a segment, that may be blank or covered twice


def square_frame(source: LabelMap, zones: Zones, metres: float, count: int) -> pd.DataFrame:
    """Cut the ground into squares of whole pixels. Return their pixel bounds, and each one's `stratum`.

    The strata are the zones, or else compact blocks. They do not depend on the classes, so the sample serves
    any later map of the same ground.
    """
    areas = PixelAreas(source.grid)
    steps = np.full(2, np.sqrt(areas.pixel_m2))
    if areas.to_lonlat:
        steps = np.linalg.norm(areas.sides(*np.divide(source.grid.shape, 2)), axis=1)
    if np.isnan(steps).any():
        raise GeohmmError("--segments needs metres, and the map has no CRS or pixel size; georeference it")
    sides = np.rint(np.minimum(metres / steps, source.grid.shape)).astype(int)
    if sides.min() < 2 or np.prod(source.grid.shape / sides) > MOST_SQUARES:
        raise GeohmmError(f"segments of {metres:g} m are too small for this map; give their side in metres")
    codes = recut(source.codes, tuple(sides * (1024 // sides + 1)))
    ground = zone_numbers(zones.shapes, codes) if zones else (codes != source.nodata).astype(np.uint8)
    chunks = [
        tuple(-(-size // side) for size in sizes) for sizes, side in zip(codes.chunks, sides, strict=True)
    ]
    numbers = gather(da.map_blocks(_highest, ground, sides, chunks=chunks, dtype=ground.dtype))
    rows, cols = np.nonzero(numbers)
    if not FEWEST_SEGMENTS <= count <= len(rows):
        raise GeohmmError(
            f"the ground holds {len(rows):,} segments of {metres:g} m, and -n asks for {count:,}; draw from "
            f"{FEWEST_SEGMENTS} up to that many, or make them smaller"
        )
    corners = np.array([cols, rows, cols + 1, rows + 1]).T * np.tile(sides[::-1], 2)
    frame = pd.DataFrame(np.minimum(corners, source.grid.shape[::-1] * 2))
    if zones:
        return frame.assign(stratum=zones.names[numbers[rows, cols] - 1])
    blocks = count // FEWEST_SEGMENTS
    tiers = np.arange(len(rows)) * max(round(np.sqrt(blocks)), 1) // len(rows)
    places = np.lexsort([cols * (-1) ** tiers, tiers]).argsort()  # along a path that winds through the tiers
    return frame.assign(stratum=places * blocks // len(rows) + 1)


def _highest(chunk: np.ndarray, sides: np.ndarray) -> np.ndarray:
    for axis, side in enumerate(sides):
        chunk = np.maximum.reduceat(chunk, range(0, chunk.shape[axis], side), axis)
    return chunk


def draw_segments(source: LabelMap, frame: pd.DataFrame, quotas: np.ndarray, seed: int) -> Any:
    """Draw each stratum's quota of squares, as a layer whose `reference` is to be filled in."""
    import geopandas as gpd

    rng, strata = np.random.default_rng(seed), frame.groupby("stratum").indices.values()
    chosen = [
        rng.choice(members, quota, replace=False) for members, quota in zip(strata, quotas, strict=True)
    ]
    sizes = np.array([len(members) for members in strata]).repeat(quotas)
    drawn = frame.iloc[np.concatenate(chosen)].assign(
        weight=sizes / quotas.repeat(quotas), stratum_segments=sizes
    )
    drawn = drawn.sample(frac=1, random_state=rng).reset_index(drop=True)
    squares = shapely.transform(
        shapely.box(*drawn[[*range(4)]].to_numpy(float).T),
        lambda x, y: apply(source.grid.transform, x, y),
        interleaved=False,
    )
    columns = {
        "segment": drawn.index + 1,
        "reference": "",
        **drawn[["stratum", "weight", "stratum_segments"]],
    }
    return gpd.GeoDataFrame(columns, geometry=squares, crs=source.grid.crs or None)


def has_segments(reference: Reference) -> bool:
    """Return whether polygons say which segment they lie in, and with what weight that was drawn."""
    return reference.kind == "polygons" and all(
        find_column(reference.parts, [one]) for one in ("segment", "weight")
    )


class SegmentSurvey:
    """A map with a survey of its segments. It gives its tables as a `Survey` of points does.

    The ground is the zones with their nodata, or without zones the map's pixels that have data.
    """

    def __init__(self, reference: Reference, zones: Zones) -> None:
        source, parts, name = reference.source, _weighed_parts(reference), reference.name
        self.within_zones = self.with_nodata = bool(zones)
        ground = shapely.union_all(zones.shapes)
        tally = Tally.of(source, np.array([ground, *zones.shapes[: len(zones)]]))
        wholes = parts.groupby("segment")["shape"].agg(lambda shapes: shapely.union_all(shapes.to_numpy()))
        parts = parts.dropna(subset="label").reset_index(drop=True)
        shapes = shapely.intersection(np.append(parts["shape"], wholes), ground)
        shapes = [
            shapely.multipolygons([p for p in shapely.get_parts(one) if p.area])
            if one.area
            else shapely.Polygon()
            for one in shapes
        ]
        found = count_values({"value": source.codes}, Outlines.of(np.array(shapes)), tally.pixel_areas)
        found = found[(found["value"] != source.nodata) | self.with_nodata]
        is_part = found["zone"] < len(parts)
        rows = found[is_part].join(parts[["segment", "label"]], "zone")
        self.sample = pairs = reference.crosstab(rows, tally.legend)
        self.tally = tally.with_classes(pairs.names[len(tally.legend) : -2])
        self.areas = self.tally.areas.astype(float)
        self.areas[:, -1] *= self.with_nodata
        size = np.bincount(found["zone"][~is_part] - len(parts), found["area"][~is_part], len(wholes))
        at, shape = wholes.index.get_indexer(rows["segment"]), (len(wholes), len(pairs.names))
        surveyed, mapped = (
            sums_by(at, classes, rows["area"].to_numpy(), shape) for classes in (pairs.true, pairs.mapped)
        )
        labelled = surveyed.sum(1)
        if len(uneven := wholes.index[abs(labelled - size) > SLIVERS * size]):
            raise UnfitSample(
                f"the labelled polygons of {name} leave gaps or overlap in segment {listed(uneven, 8)}; "
                "label all of each segment once, with 'other' for ground of no class, or leave it all blank"
            )
        design, stretch = parts.groupby("segment").first(), (size / labelled.clip(1))[:, None]
        weight, strata = design["weight"].to_numpy(), pd.factorize(design["stratum"])[0]
        self.segments = Segments(surveyed * stretch, mapped * stretch, size, weight, strata)
        self._check_cover(name)
        self.whole, self.efficiency = regression_estimate(self.segments, self.areas[0], self.areas[0].sum())
        self.district = np.zeros(len(size), int)
        if zones:  # each segment counts for the zone that holds most of it
            segment, zone = shapely.STRtree(zones.shapes).query(wholes.to_numpy(), "intersects")
            order = np.argsort(
                shapely.area(shapely.intersection(wholes.to_numpy()[segment], zones.shapes[zone]))
            )
            self.district[segment[order]] = zone[order]

    def _check_cover(self, name: str) -> None:
        """Refuse weights that do not expand the segments to the ground, as a probability sample's do."""
        _, _, size, weight, _ = self.segments
        if (count := np.count_nonzero(size)) < FEWEST_SEGMENTS:
            raise UnfitSample(
                f"{name} has {count} surveyed segments on the ground; survey {FEWEST_SEGMENTS} or more"
            )
        shares = weight * size / self.areas[0].sum()
        chance = SURELY * np.sqrt(np.square(weight * (size - size.mean())).sum()) / self.areas[0].sum()
        if abs(shares.sum() - 1) > UNSAMPLED + chance:
            raise UnfitSample(
                f"by their weights, the segments of {name} stand for {shares.sum():.0%} of the ground; "
                "give as weight the segments that each stands for, and as --zones the ground that was sampled"
            )

    def table(self) -> pd.DataFrame:
        return self._table(slice(1), self.whole, [np.count_nonzero(self.segments.size)], self.efficiency)

    def zone_table(self) -> pd.DataFrame:
        mapped, inside = self.areas[1:], self.segments.size > 0
        adds_up = mapped.sum() <= self.areas[0].sum()  # unless zones overlap
        sample, district = Segments(*(part[inside] for part in self.segments)), self.district[inside]
        estimate = district_estimates(
            sample, district, mapped, mapped.sum(1), self.whole.value if adds_up else None
        )
        if len(mapped) == 1:
            estimate = self.whole
        return self._table(
            slice(1, None), estimate, np.bincount(district, minlength=len(mapped)), self.efficiency
        )

    def _table(self, zones: slice, estimate: Estimate, counts: Any, efficiency: np.ndarray) -> pd.DataFrame:
        gains = np.where(efficiency > 0, efficiency, np.nan)
        return self.tally.table(
            zones, estimate, segments=np.repeat(counts, len(gains)), efficiency=np.tile(gains, len(counts))
        )


def _weighed_parts(reference: Reference) -> pd.DataFrame:
    """Return the polygons of the segments that were visited, whose weights make up for the others."""
    given, name = reference.parts, reference.name
    keys = "segment", "stratum", "weight", "stratum_segments"
    parts = pd.DataFrame({key: given[column] for key in keys if (column := find_column(given, [key]))})
    parts = parts.reindex(columns=keys).assign(shape=reference.shapes, label=reference.labels.astype(object))
    parts["weight"], parts["stratum"] = (
        numbers(parts["weight"], name),
        parts["stratum"].fillna("").astype(str),
    )
    if (
        parts["segment"].hasnans
        or not (parts["weight"] > 0).all()
        or parts.groupby("segment")[["weight", "stratum"]].nunique().max(axis=None) > 1
    ):
        raise UnfitSample(
            f"each polygon of {name} needs its segment's number, stratum and weight; fill those in"
        )
    drawn = parts.groupby("segment").first()
    visited = drawn.dropna(subset="label")
    sizes = numbers(drawn["stratum_segments"], name).groupby(drawn["stratum"]).first()
    rises = (
        sizes.fillna(drawn.groupby("stratum")["weight"].sum()) / visited.groupby("stratum")["weight"].sum()
    )
    if rises.hasnans:
        raise UnfitSample(
            f"no segment of stratum {listed(rises.index[rises.isna()], 8)} is labelled; survey some there"
        )
    if len(visited) < len(drawn):
        log.warning(
            "%d of %d segments are not labelled; others of their strata stand for them.",
            len(drawn) - len(visited),
            len(drawn),
        )
    parts["weight"] *= parts["stratum"].map(rises)
    return parts[parts["segment"].isin(visited.index)]
