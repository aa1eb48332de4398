"""Weigh a labelled sample on the map as it is now, which may not be the map that it was drawn from.

A point's weight is its weight as drawn, over the rate at which its zone and stratum were labelled, times its
draw's share of the points there (a multiple-frame estimator). A sample that does not cover the ground is
refused.

Each point carries its draw's frame: a mask of 32 x 32 cells with three of its corners in longitude and
latitude, as a text that fits a Shapefile's 254 letters. It tells which points of other draws lie on the same
ground.
"""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple
from itertools import compress
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import shapely

from geohmm.analysis.maps import gather
from geohmm.analysis.survey.estimators import Crosstab, Sample, district_areas, sums_by
from geohmm.analysis.survey.intervals import ratio
from geohmm.analysis.survey.reference import Reference
from geohmm.analysis.zones import Tally, Zones
from geohmm.errors import GeohmmError, log
from geohmm.io.pixel_area import PixelAreas
from geohmm.io.raster.grid import apply

FEWEST = 4  # points that a stratum, zone or region needs to be weighted by itself
SAME_GROUND = 1e-4  # areas that differ by a smaller share are one and the same
UNSAMPLED = 0.02  # the share of the ground that a sample may lack, as when a later run fills a few gaps
UNREACHED = 0.2  # the same beyond the last points of a sample from elsewhere, which may be clustered
SURELY = 5  # standard errors
MANY_POINTS = 20  # ground that should hold so many is never without one by chance
ROUNDS = 10  # of raking
CELLS = 10  # along each side of the ground, in the search for parts with too few points
ZONES = slice(2 + CELLS**2, None)  # in a tally they follow the ground, the points' bounds and the cells
FRAME_SIDE = 32  # cells
FAITHFUL = 0.9  # frames that hold a smaller share of their draw's points are too coarse for its ground


class UnfitSample(GeohmmError):
    """The points cannot be weighted for this ground."""


class PartialSample(UnfitSample):
    """The points cover only a share of the ground."""

    def __init__(self, share: float) -> None:
        super().__init__(
            f"the labelled points cover only about {share:.0%} of the ground, or cover it unevenly; give the "
            "districts that were labelled as --zones, or sample and label the rest"
        )


def weigh_sample(reference: Reference, zones: Zones, *, only_zones: bool = False) -> "Survey":
    """Survey the first of these that the sample covers: zones with their nodata, the whole map, zones."""
    if not zones:
        return Survey(reference, zones)
    gaps = reference.rows[reference.rows["value"] == reference.source.nodata]
    with suppress(UnfitSample):
        if {"weight", "map_value"} <= set(gaps) and _members(gaps[["x", "y"]], zones.shapes).size:
            return Survey(reference, zones, within_zones=True, with_nodata=True)
    with suppress(UnfitSample):
        if not only_zones:
            return Survey(reference, zones)
    return Survey(reference, zones, within_zones=True)


class Survey:
    """A map with a weighted `sample` of it: of the whole map or `within_zones`, perhaps `with_nodata`.

    The first row of `tally` is that ground, and its `ZONES` are the zones. `areas` are the tally's, without
    any nodata that the sample does not stand for. `members` has rows of zones and of the points in them.
    """

    def __init__(
        self, reference: Reference, zones: Zones, within_zones: bool = False, with_nodata: bool = False
    ) -> None:
        self.within_zones, self.with_nodata = within_zones, with_nodata
        source, points, ground = reference.source, reference.rows, zones.whole
        if within_zones:
            ground &= shapely.union_all(zones.polygons)
        centres = np.floor(points[["x", "y"]].to_numpy()) + 0.5
        inside = shapely.intersects_xy(ground, centres) & (
            with_nodata | (points["value"].to_numpy() != source.nodata)
        )
        if not inside.any():
            raise UnfitSample("no labelled point lies within the zones; give the zones that were sampled")
        centres = centres[inside]
        xs, ys = np.linspace(ground.bounds[:2], ground.bounds[2:], CELLS + 1).round().T
        cells = shapely.box(xs[:-1], ys[:-1, None], xs[1:], ys[1:, None]).ravel()
        hull = shapely.box(*centres.min(0) - 0.5, *centres.max(0) + 0.5)
        tally = Tally.of(source, ground, *shapely.intersection(ground, [hull, *cells]), *zones.polygons)
        pairs = reference.crosstab(points[inside], tally.legend)
        self.tally = tally.with_classes(pairs.names)
        self.areas, unit = self.tally.sampled(with_nodata), tally.pixel_areas.hectares_or_pixels
        (sizes, reached), by_cell, by_zone = np.split(self.areas * unit, [2, ZONES.start])
        mapped = pairs.mapped
        strata, weight = _weigh(points, inside, pairs, sizes, tally.pixel_areas)

        zone, point = self.members = _members(centres, zones.polygons)
        row, col = ys.searchsorted(centres[:, 1]) - 1, xs.searchsorted(centres[:, 0]) - 1
        margins = [(point, zone, by_zone.sum(1)), (point, zone * len(sizes) + mapped[point], by_zone.ravel())]
        if skipped := points["skipped"].any():
            weight = _rake(weight, strata, margins)
        regions, limit = np.append(0, sizes - reached)[None], UNREACHED
        if "map_value" in points:  # a sample from elsewhere may be in clusters, with voids between them
            in_cells = np.column_stack([np.bincount(row * CELLS + col, weight, CELLS**2), by_cell])
            in_zones = np.column_stack([np.bincount(zone, weight[point], len(zones)), by_zone])
            regions, limit = np.vstack([regions, in_zones, _sum_windows(in_cells)]), UNSAMPLED
        _check_spread(weight, mapped, sizes, regions, limit)
        if skipped:  # rates may also differ between districts that nobody has named
            coarse = by_cell.reshape(CELLS // 2, 2, CELLS // 2, -1).sum((1, 3)).ravel()
            every, part = np.arange(len(row)), np.asarray(points[inside].get("part", strata))
            margins[:0] = (
                (every, row // 2 * (CELLS // 2) + col // 2, coarse),
                (every, part, np.bincount(part, weight)),
            )
            weight = _rake(weight, strata, margins)
        self.sample = Sample(pairs.names, mapped, pairs.true, weight / unit, strata)

    def assessed(self) -> Sample:
        """Select the points that tell of the map's accuracy: nodata is neither right nor wrong."""
        names, *columns = astuple(self.sample)
        kept = self.sample.mapped < len(names) - 1
        if not kept.any():
            raise UnfitSample("the map has no data at any labelled point in the zones; check the zones")
        return Sample(names, *(column[kept] for column in columns))

    def table(self) -> pd.DataFrame:
        """Return the mapped and estimated areas of all the ground that was sampled."""
        points = np.bincount(self.sample.mapped, minlength=len(self.sample.names))
        return self.tally.table(slice(1), self.sample.areas(), points=points)

    def zone_table(self) -> pd.DataFrame:
        """Return the mapped and estimated areas of each zone."""
        pixels, (zone, point) = self.tally.pixels[ZONES], self.members
        if not self.with_nodata and (gaps := pixels[:, -1].sum()):
            log.warning(
                "The estimates leave out %d pixels of nodata in the zones, which the labelled points do not "
                "cover. To estimate whole zones, draw the sample with --zones.", gaps,
            )  # fmt: skip
        estimate = district_areas(self.sample, self.members, self.areas[ZONES], pixels, self.areas[0])
        return self.tally.table(
            ZONES, estimate, points=sums_by(zone, self.sample.mapped[point], None, pixels.shape).astype(int)
        )


def encode_frames(zones: da.Array, numbers: np.ndarray, shapes: np.ndarray, areas: PixelAreas) -> np.ndarray:
    """Return the frame of each of these `numbers` in the raster `zones`, within the bounds of its shape."""
    left, top, right, bottom = shapely.bounds(shapes).clip(0, zones.shape[::-1] * 2).T[..., None]
    down, across = (np.indices((FRAME_SIDE, FRAME_SIDE)).reshape(2, -1) + 0.5) / FRAME_SIDE
    probes = np.array([top + down * (bottom - top), left + across * (right - left)], int)
    masks = gather(zones.vindex[*probes]) == numbers[:, None]
    corners = apply(areas.grid.transform, np.hstack([left, right, left]), np.hstack([top, top, bottom]))
    if areas.to_lonlat:
        corners = areas.to_lonlat.transform(*corners)
    rows = np.hstack([np.packbits(masks, 1), np.hstack(corners).astype("<f8").view(np.uint8)])
    return np.array(
        ["F" + b64encode(row).decode() for row in rows], object
    )  # a spreadsheet would compute a +


def _frame_holds(text: str, points: pd.DataFrame, areas: PixelAreas) -> np.ndarray:
    """Return which points lie in a frame. One that is missing or damaged raises ValueError."""
    [(mask, corners)] = np.frombuffer(b64decode(text[1:]), f"({FRAME_SIDE}, {FRAME_SIDE // 8})u1, (2, 3)<f8")
    x, y = np.asarray_chkfinite(corners)
    if areas.to_lonlat:
        x, y = areas.to_lonlat.transform(x, y, direction="INVERSE")
    to_cells = np.linalg.inv([*apply(~areas.grid.transform, x, y), np.ones(3)])[1:] * FRAME_SIDE
    across, down = (
        np.floor(to_cells @ [points["x"], points["y"], np.ones(len(points))]).clip(-1, FRAME_SIDE).astype(int)
    )
    return np.pad(np.unpackbits(mask, 1), (0, 1))[down, across] > 0


def _find_overlaps(points: pd.DataFrame, areas: PixelAreas) -> tuple[np.ndarray, np.ndarray]:
    """List each point with every `zone` and `draw` whose ground holds it, and tell which draws' frames are
    fit.
    """
    draw, frames = points["draw"].to_numpy(), points["frame"].to_numpy()
    found, hits = [np.empty((3, 0), int)], np.zeros(len(points))
    for zone, members in points.groupby("zone").indices.items():
        with suppress(ValueError):
            inside = _frame_holds(text := frames[members[0]], points, areas)
            hits[members] = inside[members] & (len(members) >= FEWEST)
            held = np.flatnonzero(inside | (frames == text))
            found.append(np.array(np.broadcast_arrays(held, zone, draw[members[0]])))
    fit = np.bincount(draw, hits) + 2 > FAITHFUL * np.bincount(draw)  # two may miss by chance
    overlaps = np.hstack(found)
    return overlaps[:, fit[overlaps[2]]], fit


def _weigh(
    points: pd.DataFrame, inside: np.ndarray, pairs: Crosstab, sizes: np.ndarray, pixel_areas: PixelAreas
) -> tuple[np.ndarray, np.ndarray]:
    """Return the strata and weights of the points that are `inside` the ground whose classes have `sizes`.

    `pairs` has the classes of those points. Only geohmm's samples, which have `map_value`, are known to store
    their weights in the unit of `sizes`.
    """
    mapped, whole = pairs.mapped, sizes.sum()
    empty = (sizes > 0) & (np.bincount(mapped, minlength=len(sizes)) == 0)
    if "weight" not in points:
        _check_points_on(empty, pairs.names)
        weight = _recover_weights(points[inside].get("map_value", mapped), mapped, sizes)
        return mapped, _scale(weight, mapped, sizes[mapped])
    stored, size, zone_sum, part_sum = points[["weight", "size", "zone_sum", "part_sum"]].to_numpy().T
    strata, draw, zone, part = points[["stratum", "draw", "zone", "part"]].to_numpy().T
    by_stratum = _scale(stored, strata, size)
    areas = np.bincount(draw, by_stratum)
    drawn = areas.sum()
    by_zone = _scale(_scale(stored, draw, areas[draw]), zone, zone_sum, FEWEST)
    weight = _scale(by_zone, part, part_sum, FEWEST)

    share, known, margins = inside.astype(float), False, []
    if np.ptp(draw[inside]):
        (point, within, covering), fit = _find_overlaps(points[inside], pixel_areas)
        # A draw as large as the mapped ground needs no frame to cover it.
        everywhere = ~fit & (areas[: len(fit)] > (1 - UNSAMPLED) * sizes[:-1].sum())
        covers, at = everywhere[:, None].repeat(len(mapped), 1), (draw[inside], np.arange(len(mapped)))
        covers[at] = covers[covering, point] = True
        counts, sums = (
            sums_by(draw[inside], mapped, one, (len(fit), len(sizes))) for one in (None, weight[inside])
        )
        density = ratio(counts, sums)[:, mapped] * covers  # of each draw's labelled points, at each point
        share[inside], known = density[at] / density.sum(0), all(fit)
        if points["skipped"].any():  # a top-up may stand in for points that were skipped there
            margins.append((point, within, np.bincount(zone, by_zone * inside)))

    surplus = 0
    if "map_value" in points:
        surplus, kept = drawn / whole - 1, by_zone * share
        # Where points were skipped, the labelled ones may stand for more ground outside than there is.
        lost = np.where(points["skipped"] & ~inside, stored, by_zone - kept)
        chance = SURELY * np.sqrt(min(lost @ lost, kept @ kept + by_zone.max() ** 2))
        if points["appended"].any() and not known and by_stratum @ share - chance > whole * (1 + SAME_GROUND):
            raise UnfitSample(
                "the points join draws that overlap, and do not tell exactly where; "
                "give the draw that covers all the ground, without the others"
            )
        # Small zones may have no labelled point by chance, and the others then make up for them.
        chance += SURELY * np.sqrt(abs(kept * (by_zone - stored)) @ (zone_sum < FEWEST * by_zone))
        if min(drawn, by_zone.sum() - lost.sum() + chance) < (1 - UNSAMPLED) * sizes[~empty].sum():
            raise PartialSample(min(drawn, kept.sum()) / whole)
    if inside.all() and abs(surplus) < SAME_GROUND:
        return strata, _scale(weight, strata, size) * whole / drawn

    # The ground is not that of the strata, so the map's classes take their place (post-stratification).
    weight = (weight * share)[inside]
    # A small class can be new on this map. Any other without points has lost them.
    new = (surplus > -SAME_GROUND) & (sizes < 3 * whole * weight.max() / weight.sum())
    _check_points_on(empty & ~new, pairs.names)
    return mapped, _rake(_scale(weight, mapped, sizes[mapped]) * whole / sizes[~empty].sum(), mapped, margins)


def _scale(weight: np.ndarray, group: np.ndarray, area: np.ndarray, fewest: int = 0) -> np.ndarray:
    """Scale each group's weights to its `area`, unless that should hold under `fewest` points."""
    factor = area / np.bincount(group, weight)[group]
    return weight * np.where(factor * np.bincount(group)[group] < fewest, 1, factor)


def _rake(weight: np.ndarray, strata: np.ndarray, margins: Sequence[tuple[Any, ...]]) -> np.ndarray:
    """Fit the weights to the areas of regions, within their strata's totals. `weight` is overwritten.

    A margin is the points in its regions, the region of each, and the regions' areas. Where regions
    overlap, the smallest decides.
    """
    totals = np.bincount(strata, weight)[strata]
    for _ in range(ROUNDS):
        for point, region, areas in margins:
            order = np.argsort(-areas[region])
            weight[point[order]] = _scale(weight[point], region, areas[region], FEWEST)[order]
        weight = _scale(weight, strata, totals)
    return weight


def _check_spread(
    weight: np.ndarray, mapped: np.ndarray, sizes: np.ndarray, regions: np.ndarray, limit: float
) -> None:
    """Refuse a sample if its weights in a region fall short of the area there by more than chance allows.

    Each row of `regions` has the weights' sum and then the size of each class.
    """
    from scipy.special import kl_div

    heaviest = np.zeros(len(sizes))
    np.maximum.at(heaviest, mapped, weight)
    found, area = regions[:, 0].clip(0), regions[:, 1:].sum(1).clip(0)
    fewest = regions[:, 1:] @ ratio(np.ones(len(sizes)), heaviest)  # points to expect there
    unlikely = fewest * kl_div(ratio(found, area), 1) > MANY_POINTS  # Poisson's log-likelihood ratio
    share = np.max(area - found, where=unlikely, initial=0) / sizes.sum()
    if share > limit:
        raise PartialSample(1 - share)


def _sum_windows(cells: np.ndarray) -> np.ndarray:
    """Add up the rows of `cells` over every window of the grid of cells."""
    first, last = np.triu_indices(CELLS)
    spans = (first[:, None] <= np.arange(CELLS)) & (np.arange(CELLS) <= last[:, None])
    return np.kron(spans, spans) @ cells


def _check_points_on(empty: np.ndarray, names: list[str]) -> None:
    if missed := list(compress(names, empty)):
        fill = "pass --nodata if it is no class, or " if missed[0].lstrip("-").isdigit() else ""
        raise UnfitSample(
            f"no reference point lies on {', '.join(missed)}; {fill}sample and label every class"
        )


def _recover_weights(drawn: Any, mapped: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return weights for points that know only the class that they were `drawn` from.

    After a sieve some lie on another class. One weight for each stratum then gives every class its size.
    """
    counts = pd.crosstab(mapped, np.asarray(drawn))
    kept = counts > 2 / 3 * counts.sum()
    if (kept.sum() == 1).all() and (kept.sum(axis=1) == 1).all():
        weights = np.linalg.solve(counts, sizes[counts.index])
        if (weights > 0).all():
            return weights[counts.columns.get_indexer(drawn)]
    raise UnfitSample(
        "the points have no weights and were drawn from a map with other classes; "
        "give the map that they were drawn from, or sample this one"
    )


def _members(places: Any, zones: np.ndarray) -> np.ndarray:
    """List zones and the points in them, as two rows."""
    # A centre on a border belongs to the zone on its right or below, as in the tally.
    return shapely.STRtree(shapely.points(np.add(places, [2**-22, 2**-32]))).query(zones, "intersects")
