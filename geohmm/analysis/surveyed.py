"""A map together with a labelled sample of it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely

from geohmm.analysis.crosstab import Crosstab, crosstab
from geohmm.analysis.ground import Ground
from geohmm.analysis.reference import Reference
from geohmm.analysis.survey.design import (
    UNREACHED,
    UNSAMPLED,
    UnfitSample,
    check_spread,
    raked,
    rectangles,
    weigh,
)
from geohmm.analysis.survey.districts import district_areas
from geohmm.analysis.survey.estimators import Sample
from geohmm.analysis.survey.intervals import Estimate
from geohmm.analysis.tally import Tally, hectares_or_pixels, tally
from geohmm.io.maps.open import LabelMap

TILES = 10  # along each side of the ground, in the search for parts with too few points


@dataclass(frozen=True)
class Survey:
    """Classes are numbered as in `pairs`, with nodata after them. Areas are in the units of the tallies."""

    pairs: Crosstab  # of the points that the map has data for
    sample: Sample
    members: np.ndarray  # rows of zones and of the points in them
    whole: Tally  # of the ground that the sample stands for
    by_zone: Tally
    within_zones: bool
    with_nodata: bool

    @classmethod
    def of(
        cls,
        source: LabelMap,
        reference: Reference,
        zones: np.ndarray | None = None,
        *,
        match: bool = False,
        only_zones: bool = False,
    ) -> "Survey":
        """Survey the first that the sample covers: the zones with their nodata, the whole map, the zones."""
        design, on = reference.design, partial(cls._on, source, reference, match)
        if zones is None:
            return on(np.empty(0, object))
        gaps = design[design["value"] == source.nodata]
        with suppress(UnfitSample):
            if {"weight", "map_value"} <= set(design) and _members(gaps[["x", "y"]].to_numpy(), zones).size:
                return on(zones, within_zones=True, with_nodata=True)
        with suppress(UnfitSample):
            if not only_zones:
                return on(zones)
        return on(zones, within_zones=True)

    @classmethod
    def _on(
        cls,
        source: LabelMap,
        reference: Reference,
        match: bool,
        zones: np.ndarray,
        within_zones: bool = False,
        with_nodata: bool = False,
    ) -> "Survey":
        design, frame = reference.design, shapely.box(0, 0, *source.grid.shape[::-1])
        if within_zones:
            frame &= shapely.union_all(zones)
        centres, gap = np.floor(design[["x", "y"]].to_numpy()) + 0.5, design["value"] == source.nodata
        inside = (shapely.intersects_xy(frame, centres) & (with_nodata | ~gap)).to_numpy()
        if not inside.any():
            raise UnfitSample("no labelled point lies within the zones; give the zones that were sampled")
        points, centres, gap = design[inside], centres[inside], gap[inside].to_numpy()
        xs, ys = (
            np.linspace(low, high, TILES + 1).round() for low, high in np.reshape(frame.bounds, (2, 2)).T
        )
        tiles = shapely.box(xs[:-1], ys[:-1, None], xs[1:], ys[1:, None]).ravel()
        parts = shapely.intersection(
            frame, [shapely.box(*centres.min(0) - 0.5, *centres.max(0) + 0.5), *tiles]
        )
        totals = tally(source, np.array([frame, *parts, *zones], object))
        # Points on nodata are paired like rejected ones, and then moved on to a class of their own.
        rejected = source.key.rejected if source.key.rejected is not None else source.nodata
        points = points.assign(value=points["value"].mask(gap, rejected))
        pairs = crosstab(replace(reference, pairs=points), totals.legend, rejected, match=match)
        mapped, classes = pairs.mapped + gap, len(pairs.names) + 1
        totals = totals.with_classes(classes - 2)
        unit = hectares_or_pixels(totals.unit_hectares)
        areas = totals.weights * unit
        areas[:, -1] *= with_nodata
        (sizes, reached), by_tile, by_zone = np.split(areas, [2, 1 + len(parts)])
        strata, weight = weigh(design, inside, mapped, sizes, pairs.names, Ground.of(source.grid))

        zone, point = members = _members(centres, zones)
        row, col = ys.searchsorted(centres[:, 1]) - 1, xs.searchsorted(centres[:, 0]) - 1
        margins = [(point, zone, by_zone.sum(1)), (point, zone * classes + mapped[point], by_zone.ravel())]
        if skipped := design["skipped"].any():
            weight = raked(weight, strata, margins)
        regions, limit = np.append(0, sizes - reached)[None], UNREACHED
        if "map_value" in design:  # a sample from elsewhere may be in clusters, with voids between them
            tiled = np.column_stack([np.bincount(row * TILES + col, weight, TILES**2), by_tile])
            zoned = np.column_stack([np.bincount(zone, weight[point], len(zones)), by_zone])
            regions = np.vstack([regions, zoned, rectangles(tiled.reshape(TILES, TILES, -1))])
            limit = UNSAMPLED
        check_spread(weight, mapped, sizes, regions, limit)
        if skipped:  # rates may also differ between districts that nobody has named
            squares = by_tile.reshape(TILES // 2, 2, TILES // 2, -1).sum((1, 3)).ravel()
            every, part = np.arange(len(row)), np.asarray(points.get("part", strata))
            square = row // 2 * (TILES // 2) + col // 2
            margins = [(every, square, squares), (every, part, np.bincount(part, weight)), *margins]
            weight = raked(weight, strata, margins)
        return cls(
            Crosstab(pairs.names, mapped[~gap], pairs.true[~gap], pairs.count[~gap]),
            Sample(strata, weight / unit, mapped, pairs.true, classes),
            members,
            totals.rows(slice(1)),
            totals.rows(slice(1 + len(parts), None)),
            within_zones,
            with_nodata,
        )

    def assessed(self) -> Sample:
        """Select the points that tell of the map's accuracy: nodata is neither right nor wrong."""
        sample = self.sample
        kept = sample.mapped < len(self.pairs.names)
        if not kept.any():
            raise UnfitSample("the map has no data at any labelled point in the zones; check the zones")
        return Sample(
            sample.strata[kept], sample.weight[kept], self.pairs.mapped, self.pairs.true, sample.classes - 1
        )

    def areas(self) -> tuple[Estimate, np.ndarray]:
        """Estimates, and the points on each mapped class; both with one row."""
        points = np.bincount(self.sample.mapped, minlength=self.sample.classes)
        return Estimate(*(part[None] for part in self.sample.areas())), points[None]

    def zone_areas(self) -> tuple[Estimate, np.ndarray]:
        """As `areas`, with a row for each zone."""
        sizes = np.vstack([self.whole.weights, self.by_zone.weights], dtype=float)
        sizes[:, -1] *= self.with_nodata
        points = np.zeros_like(self.by_zone.pixels)
        np.add.at(points, (self.members[0], self.sample.mapped[self.members[1]]), 1)
        return district_areas(self.sample, self.members, sizes[1:], self.by_zone.pixels, sizes[0]), points


def _members(places: np.ndarray, zones: np.ndarray) -> np.ndarray:
    """List zones and the points in them, as two rows."""
    # A centre on a border belongs to the zone on its right or below, as in the tally.
    nudged = shapely.points(places + np.array([2**-22, 2**-32]))
    return shapely.STRtree(nudged).query(zones, "intersects")
