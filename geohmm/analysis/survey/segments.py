"""An area frame: draw square segments from a map, and weigh the polygons that were surveyed in them."""

from typing import Any

import dask.array as da
import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geohmm.analysis.maps import gather, zone_numbers
from geohmm.analysis.survey.allocation import allocate
from geohmm.analysis.survey.estimators import sums_by
from geohmm.analysis.survey.intervals import Estimate, ratio
from geohmm.analysis.survey.reference import Reference
from geohmm.analysis.survey.reference_sample import SURELY, UNSAMPLED, UnfitSample
from geohmm.analysis.survey.regression import Segments, district_estimates, regression_estimate
from geohmm.analysis.zones import Tally, Zones
from geohmm.errors import GeohmmError, log
from geohmm.io.maps.open import LabelMap, recut
from geohmm.io.pixel_area import PixelAreas
from geohmm.io.raster.grid import Grid, apply
from geohmm.io.scene.bands import listed
from geohmm.io.tables import numbers
from geohmm.io.zonal import Outlines, count_values

FEWEST_SEGMENTS = 10  # in a survey, and in each of the blocks that are strata where there are no zones
MOST_SQUARES = 10**7
SLIVERS = 0.1  # of a segment, that may be blank or covered twice; and of a pixel, that may spill over


def draw_segments(source: LabelMap, zones: Zones, metres: float, count: int, seed: int) -> gpd.GeoDataFrame:
    """Draw squares of whole pixels, as a layer whose `reference` is to be filled in.

    The strata are the zones, or else compact blocks. They do not depend on the classes, so the sample serves
    any later map of the same ground.
    """
    grid, sides = source.grid, _sides(source.grid, metres)
    zone_of_square = _square_zones(source, zones, sides)
    rows, cols = np.nonzero(zone_of_square)
    if count > len(rows):
        raise GeohmmError(
            f"the ground holds {len(rows):,} segments of {metres:g} m, not {count:,}; lower -n or --segments"
        )
    if count < (fewest := max(FEWEST_SEGMENTS, 2 * len(np.unique(zone_of_square[rows, cols])))):
        raise GeohmmError(f"{count} segments are too few for an estimate; raise -n to {fewest} or more")
    strata = zones.names[zone_of_square[rows, cols] - 1] if zones else _blocks(cols, count // FEWEST_SEGMENTS)
    members, rng = pd.Series(strata).groupby(strata).indices.values(), np.random.default_rng(seed)
    sizes = np.array(list(map(len, members)))
    quotas = allocate(count, sizes, sizes, 2)
    chosen = np.concatenate([rng.choice(*pair, replace=False) for pair in zip(members, quotas, strict=True)])
    squares = shapely.transform(
        shapely.box(cols[chosen], rows[chosen], cols[chosen] + 1, rows[chosen] + 1),
        lambda x, y: apply(grid.transform, *np.minimum(np.c_[y, x] * sides, grid.shape).T[::-1]),
        interleaved=False,
    )
    columns = {
        "reference": "",
        "stratum": strata[chosen],
        "weight": np.repeat(sizes / quotas, quotas),
        "stratum_segments": sizes.repeat(quotas),
    }
    drawn = gpd.GeoDataFrame(columns, geometry=squares, crs=grid.crs or None)
    drawn = drawn.sample(frac=1, random_state=rng, ignore_index=True)
    drawn.insert(0, "segment", drawn.index + 1)
    return drawn


def _sides(grid: Grid, metres: float) -> np.ndarray:
    """Return the rows and columns of a square of this size at the map's centre."""
    steps, _ = PixelAreas(grid).central_sides()
    if np.isnan(steps).any():
        raise GeohmmError("--segments needs metres, and the map has no CRS or pixel size; georeference it")
    sides = np.rint(np.minimum(metres / steps, grid.shape)).astype(int)
    if sides.min() < 2 or np.prod(grid.shape / sides) > MOST_SQUARES:
        raise GeohmmError(
            f"segments of {metres:g} m are too small for this map; give a longer side, in metres"
        )
    return sides


def _square_zones(source: LabelMap, zones: Zones, sides: np.ndarray) -> np.ndarray:
    """Return the last zone in each square from 1, or 0. Without zones, the map's data is the one zone."""
    codes = recut(source.codes, tuple(sides * (1024 // sides + 1)))
    ground = zone_numbers(zones.shapes, codes) if zones else (codes != source.nodata).astype(np.uint8)
    chunks = [
        tuple(-(-size // side) for size in sizes) for sizes, side in zip(codes.chunks, sides, strict=True)
    ]
    return gather(da.map_blocks(_highest, ground, sides, chunks=chunks, dtype=ground.dtype))


def _highest(chunk: np.ndarray, sides: np.ndarray) -> np.ndarray:
    for axis, side in enumerate(sides):
        chunk = np.maximum.reduceat(chunk, range(0, chunk.shape[axis], side), axis)
    return chunk


def _blocks(cols: np.ndarray, count: int) -> np.ndarray:
    """Number so many compact blocks of squares, given the squares' columns in reading order."""
    tiers = np.arange(len(cols)) * round(np.sqrt(count)) // len(cols)
    places = np.lexsort([cols * (-1) ** tiers, tiers]).argsort()  # along a path that winds through the tiers
    return places * count // len(cols) + 1


class SegmentSurvey:
    """A map with a survey of its segments. It gives its tables as a `Survey` of points does.

    The ground is the zones with their nodata, or without zones the map's pixels that have data.
    """

    def __init__(self, reference: Reference, zones: Zones) -> None:
        self.zones, self.name = zones, reference.name
        self.within_zones = self.with_nodata = bool(zones)
        parts = _designed_parts(reference)
        self.visited = _visited_segments(parts, self.name)
        ground, source = shapely.union_all(zones.shapes), reference.source
        tally = Tally.of(source, ground, *zones.polygons, *self.visited.intersection(ground))
        parts = parts.dropna(subset="label", ignore_index=True)
        outlines = Outlines.of(parts.intersection(ground).to_numpy())
        rows = count_values({"value": source.codes}, outlines, tally.pixel_areas).join(parts, "zone")
        rows = rows[(rows["value"] != source.nodata) | self.with_nodata]
        self.sample = reference.crosstab(rows, tally.legend)
        self.tally = tally.with_classes(self.sample.names)
        [mapped], self.by_zone, by_segment = np.split(
            self.tally.sampled(self.with_nodata), [1, 1 + len(zones)]
        )
        self.segments = self._measure(rows, by_segment.sum(1))
        self._check_cover(mapped.sum())
        self.whole, self.efficiency = regression_estimate(self.segments, mapped, mapped.sum())
        self.adds_up = self.by_zone.sum() <= mapped.sum()  # unless zones overlap

    def _measure(self, rows: pd.DataFrame, size: np.ndarray) -> Segments:
        """Add up the labelled `rows` by segment and class, and stretch them to each segment's `size`."""
        at, shape = self.visited.index.get_indexer(rows["segment"]), (len(size), len(self.sample.names))
        areas = np.array(
            [sums_by(at, classes, rows["area"], shape) for classes in (self.sample.true, self.sample.mapped)]
        )
        labelled = areas[0].sum(1)
        if len(uneven := self.visited.index[abs(labelled - size) > SLIVERS * size]):
            raise UnfitSample(
                f"the labelled polygons of {self.name} leave gaps or overlap in segment {listed(uneven, 8)}; "
                "label all of each segment once, with 'other' for ground of no class, or leave it all blank"
            )
        surveyed, mapped = areas * ratio(size, labelled)[:, None]
        strata, _ = pd.factorize(self.visited["stratum"])
        return Segments(surveyed, mapped, size, self.visited["weight"].to_numpy(), strata)

    def _check_cover(self, ground: float) -> None:
        """Refuse weights that do not expand the segments to the ground, as a probability sample's do."""
        _, _, size, weight, _ = self.segments
        if (count := np.count_nonzero(size)) < FEWEST_SEGMENTS:
            raise UnfitSample(
                f"only {count} of the segments of {self.name} are labelled and lie on the map, within any "
                f"--zones; survey {FEWEST_SEGMENTS} or more there"
            )
        share, chance = weight @ size / ground, np.linalg.norm(weight * (size - size.mean())) / ground
        if abs(share - 1) > UNSAMPLED + SURELY * chance:
            raise UnfitSample(
                f"by their weights, the segments of {self.name} stand for {share:.0%} of the ground; give "
                "the ground that was sampled as --zones, or correct their stratum and weight"
            )

    def table(self) -> pd.DataFrame:
        """Return the mapped and estimated areas of all the ground."""
        return self._table(slice(1), self.whole, np.count_nonzero(self.segments.size))

    def zone_table(self) -> pd.DataFrame:
        """Return the mapped and estimated areas of each zone."""
        if len(self.zones) == 1:
            return self.table()
        inside = self.segments.size > 0
        sample = Segments(*(part[inside] for part in self.segments))
        district = _main_zones(self.visited.geometry.to_numpy()[inside], self.zones.shapes)
        estimate = district_estimates(
            sample, district, self.by_zone, self.whole.value if self.adds_up else None
        )
        counts = np.bincount(district, minlength=len(self.zones))
        return self._table(slice(1, 1 + len(counts)), estimate, counts[:, None])

    def _table(self, zones: slice, estimate: Estimate, counts: Any) -> pd.DataFrame:
        gains = np.where(self.efficiency > 0, self.efficiency, np.nan)
        return self.tally.table(zones, estimate, segments=counts, efficiency=gains)


def _designed_parts(reference: Reference) -> gpd.GeoDataFrame:
    """Return the polygons, each with its segment's number, stratum and weight.

    Those that were drawn on top of the squares have none of their own, and are cut to the squares under them.
    """
    parts = gpd.GeoDataFrame(reference.segments)
    for field in ("weight", "stratum_segments"):
        parts[field] = numbers(parts[field], reference.name)
    parts["stratum"] = parts["stratum"].astype(object).fillna("").astype(str)
    on_top, squares = parts.loc[parts["weight"].isna(), ["label", "geometry"]], parts.dropna(subset="weight")
    pieces = on_top.reset_index().overlay(squares.drop(columns="label"), keep_geom_type=True)
    parts = pd.concat([parts.drop(pieces.pop("index")), pieces[pieces.area > SLIVERS]])
    designs = parts.groupby("segment")[["weight", "stratum"]].nunique()
    if parts["segment"].hasnans or not (parts["weight"] > 0).all() or designs.max(axis=None) > 1:
        raise UnfitSample(
            f"each polygon of {reference.name} needs its segment's number, stratum and weight, or must lie "
            "on a square that has them; fill those in, or delete it"
        )
    return parts


def _visited_segments(parts: gpd.GeoDataFrame, name: str) -> gpd.GeoDataFrame:
    """Return the segments that have a label, by number. Their weights make up for the others."""
    drawn = parts.dissolve("segment")
    visited, strata = drawn.dropna(subset="label"), drawn.groupby("stratum")
    sizes = strata["stratum_segments"].first().fillna(strata["weight"].sum())
    rises = sizes / visited.groupby("stratum")["weight"].sum()
    if rises.hasnans:
        raise UnfitSample(
            f"no segment of stratum {listed(rises.index[rises.isna()], 8)} is labelled; survey some there"
        )
    if blank := len(drawn) - len(visited):
        log.warning(
            "%d of %d segments are not labelled; others of their strata stand for them.", blank, len(drawn)
        )
    return visited.assign(weight=visited["weight"] * visited["stratum"].map(rises))


def _main_zones(segments: np.ndarray, zones: np.ndarray) -> np.ndarray:
    """Return the zone that holds most of each segment."""
    segment, zone = shapely.STRtree(zones).query(segments, "intersects")
    shared = shapely.area(shapely.intersection(segments[segment], zones[zone]))
    return zone[pd.Series(shared).groupby(segment).idxmax()]
