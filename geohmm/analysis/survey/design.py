"""The stratum of each labelled point and the ground that it stands for, on the map as it is now."""

import numpy as np
import pandas as pd

from geohmm.analysis.ground import Ground
from geohmm.analysis.survey.allocation import FEWEST
from geohmm.analysis.survey.estimators import sums_by
from geohmm.analysis.survey.frames import find_overlaps
from geohmm.analysis.survey.intervals import ratio
from geohmm.errors import GeohmmError

SAME_GROUND = 1e-4  # areas that differ by a smaller share are one and the same
UNSAMPLED = 0.02  # the share of the ground that a sample may lack, as when a later run fills a few gaps
UNREACHED = 0.2  # the same beyond the last points of a sample from elsewhere, which may be clustered
SURELY = 5  # standard errors
MANY_POINTS = 20  # ground that should hold so many is never without one by chance
ROUNDS = 10  # of raking


class UnfitSample(GeohmmError):
    """The points cannot be weighted for this ground."""


class PartialSample(UnfitSample):
    def __init__(self, share: float) -> None:
        super().__init__(
            f"the labelled points cover only about {share:.0%} of the ground, or cover it unevenly; give the "
            "districts that were labelled as --zones, or sample and label the rest"
        )


def weigh(
    points: pd.DataFrame,
    inside: np.ndarray,
    mapped: np.ndarray,
    sizes: np.ndarray,
    names: list[str],
    ground: Ground,
) -> tuple[np.ndarray, np.ndarray]:
    """Find the strata and weights of the points that are `inside` the ground whose classes have `sizes`.

    A point's weight is its weight as drawn, over the rate at which its zone and stratum were labelled,
    times its draw's share of the points there (a multiple-frame estimator).

    `points` has what the sample stored, and `mapped` is the class of each point inside. Only geohmm's own
    samples, which have `map_value`, are known to store their weights in the unit of `sizes`.
    """
    empty = (sizes > 0) & (np.bincount(mapped, minlength=len(sizes)) == 0)
    if "weight" not in points:
        _check_points_on(empty, names)
        drawn = points["map_value"][inside] if "map_value" in points else mapped
        return mapped, scaled(_recovered(drawn, mapped, sizes), mapped, sizes[mapped])
    stored, size, zone_sum, part_sum = points[["weight", "size", "zone_sum", "part_sum"]].to_numpy().T
    strata, draw, zone, part = points[["stratum", "draw", "zone", "part"]].to_numpy().T
    by_stratum, whole = scaled(stored, strata, size), sizes.sum()
    areas = np.bincount(draw, by_stratum)
    by_zone = scaled(scaled(stored, draw, areas[draw]), zone, zone_sum, FEWEST)
    weight = scaled(by_zone, part, part_sum, FEWEST)
    share, known, margin = inside.astype(float), False, None
    if len(np.unique(draw[inside])) > 1:
        overlaps, fit = find_overlaps(points[inside], ground)
        # A draw as large as the mapped ground needs no frame to cover it.
        everywhere = ~fit & (areas[: len(fit)] > (1 - UNSAMPLED) * sizes[:-1].sum())
        share[inside], known = _shares(draw[inside], weight[inside], mapped, overlaps, everywhere), all(fit)
        margin = overlaps[2], overlaps[1], np.bincount(zone, by_zone * inside)
    surplus = 0
    if "map_value" in points:
        surplus, kept = areas.sum() / whole - 1, by_zone * share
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
        reach = min(areas.sum(), by_zone.sum() - lost.sum() + chance)
        if reach < (1 - UNSAMPLED) * sizes[~empty].sum():
            raise PartialSample(min(areas.sum(), kept.sum()) / whole)
    if inside.all() and abs(surplus) < SAME_GROUND:
        return strata, scaled(weight, strata, size) * whole / areas.sum()
    # The ground is not that of the strata, so the map's classes take their place (post-stratification).
    weight = (weight * share)[inside]
    # A small class can be new on this map. Any other without points has lost them.
    new = (surplus > -SAME_GROUND) & (sizes < 3 * whole * weight.max() / weight.sum())
    _check_points_on(empty & ~new, names)
    weight = scaled(weight, mapped, sizes[mapped]) * whole / sizes[~empty].sum()
    if margin and points["skipped"].any():  # a top-up may stand in for points that were skipped there
        weight = raked(weight, mapped, [margin])
    return mapped, weight


def scaled(weight: np.ndarray, group: np.ndarray, area: np.ndarray, fewest: int = 0) -> np.ndarray:
    """Scale each group's weights to its `area`, unless that should hold under `fewest` points."""
    factor = area / np.bincount(group, weight)[group]
    return weight * np.where(factor * np.bincount(group)[group] < fewest, 1, factor)


def raked(
    weight: np.ndarray, strata: np.ndarray, margins: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Fit the weights to the areas of regions, within their strata's totals.

    A margin is the points in its regions, the region of each, and the regions' areas. Where regions
    overlap, the smallest decides.
    """
    totals, weight = np.bincount(strata, weight)[strata], weight.copy()
    for _ in range(ROUNDS):
        for point, region, areas in margins:
            order = np.argsort(-areas[region])
            weight[point[order]] = scaled(weight[point], region, areas[region], FEWEST)[order]
        weight = scaled(weight, strata, totals)
    return weight


def check_spread(
    weight: np.ndarray, mapped: np.ndarray, sizes: np.ndarray, regions: np.ndarray, limit: float
) -> None:
    """Refuse a sample if its weights in a region fall short of the area there by more than chance allows.

    `regions` has a row of the weights' sum and then the size of each class.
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


def rectangles(tiles: np.ndarray) -> np.ndarray:
    """Add up every rectangle of `tiles` (row, column, layer)."""
    sums = np.pad(tiles.cumsum(0).cumsum(1), ((1, 0), (1, 0), (0, 0)))
    first, last = np.triu_indices(len(sums), 1)
    strips = sums[last] - sums[first]
    return (strips[:, last] - strips[:, first]).reshape(-1, sums.shape[2])


def _shares(
    draw: np.ndarray, weight: np.ndarray, mapped: np.ndarray, overlaps: np.ndarray, everywhere: np.ndarray
) -> np.ndarray:
    """Find the share that each point's draw has in the density of labelled points at its place."""
    covers, at = everywhere[:, None].repeat(len(draw), 1), np.arange(len(draw))
    covers[draw, at] = covers[overlaps[0], overlaps[2]] = True
    counts, areas = (sums_by(draw, mapped, part, (len(covers), mapped.max() + 1)) for part in (None, weight))
    density = ratio(counts, areas)[:, mapped] * covers
    return density[draw, at] / density.sum(0)


def _check_points_on(empty: np.ndarray, names: list[str]) -> None:
    if empty.any():
        listed = ", ".join(names[at] for at in np.flatnonzero(empty))
        fill = "pass --nodata if it is no class, or " if names[empty.argmax()].lstrip("-").isdigit() else ""
        raise UnfitSample(f"no reference point lies on {listed}; {fill}sample and label every class")


def _recovered(drawn: "np.ndarray | pd.Series", mapped: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Weights for points that know only the class that they were `drawn` from.

    After a sieve some lie on another class. One weight for each stratum then gives every class its size.
    """
    (classes, rows), (strata, columns) = (np.unique(part, return_inverse=True) for part in (mapped, drawn))
    counts = np.zeros((len(classes), len(strata)))
    np.add.at(counts, (rows, columns), 1)
    kept = counts > 2 / 3 * counts.sum(0)
    if (kept.sum(0) == 1).all() and (kept.sum(1) == 1).all():
        weights = np.linalg.solve(counts, sizes[classes])
        if (weights > 0).all():
            return weights[columns]
    raise UnfitSample(
        "the points have no weights and were drawn from a map with other classes; "
        "give the map that they were drawn from, or sample this one"
    )
