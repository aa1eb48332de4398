"""How many points fall on each kind of ground."""

import numpy as np
import pandas as pd

from geohmm.errors import GeohmmError

# Confidence is cut here into strata, from the least sure up.
CONFIDENCE_CUTS = (0.6, 0.8, 0.9, 0.95)
# The share of errors to plan for even where a map is certain. Less lowers the variance a little, but a sure
# point then weighs so much that the intervals of well-mapped classes widen.
SURE_ERROR = 0.03
FEWEST = 4  # points in a stratum of confidence; one with fewer joins its neighbour


def points_per_class(asked: int | None, count: int, classes: int, *, may_grow: bool, sure: bool) -> int:
    """The fewest points of a class. With a confidence raster (`sure`), doubtful classes get more anyway."""
    if asked is not None and asked < 2:
        raise GeohmmError(f"--min-per-class is {asked}; give 2 or more, or a class can have no interval")
    usual = 30 if sure else 50
    floor = asked or (usual if may_grow else max(2, min(usual, count // classes)))
    if floor * classes > count and not may_grow:
        raise GeohmmError(
            f"{count} points cannot give {floor} to each of {classes} classes; raise -n to {floor * classes}"
        )
    return floor


def allocate(count: int, areas: np.ndarray, pixels: np.ndarray, floor: int) -> np.ndarray:
    """Whole points: in proportion to `areas`, at least `floor`, and at most the pixels."""
    ideal = _proportional(count, areas, pixels, floor)
    quotas = ideal.astype(int)
    quotas[np.argsort(quotas - ideal, kind="stable")[: round(ideal.sum()) - quotas.sum()]] += 1
    return quotas


def plan(
    cells: pd.DataFrame, count: int, floor: int, rng: np.random.Generator, *, by_confidence: bool
) -> pd.DataFrame:
    """Add each cell's `points` and their `weight`, and its stratum's `size` and `lowest` and `highest` level.

    A cell is the ground of one class `value`, at one `level` of confidence and in one `district` if there
    are such columns. Cells come in that order, and have `pixels` and an `area`.
    """
    area = cells["area"].clip(lower=1)  # pixels off the Earth have none
    effort = area * _spreads()[cells["level"]] if by_confidence else area
    if "district" in cells:
        # Power allocation: a district gets points by the square root of its area, so small ones get enough.
        district_area = area.groupby(cells["district"]).transform("sum")
        effort = effort * np.sqrt(district_area.max() / district_area)
    classes = cells.assign(area=area, effort=effort, step=cells["level"] if by_confidence else 0).groupby(
        "value"
    )
    quotas = allocate(count, classes["effort"].sum().to_numpy(), classes["pixels"].sum().to_numpy(), floor)
    return pd.concat(
        [_within_class(part, quota, rng) for (_, part), quota in zip(classes, quotas, strict=True)]
    )


def _spreads() -> np.ndarray:
    """Neyman allocation: at each level of confidence, the root of the variance that its errors add."""
    cuts = np.array([0.3, *CONFIDENCE_CUTS, 1])
    error = np.maximum(1 - (cuts[:-1] + cuts[1:]) / 2, SURE_ERROR)
    return np.sqrt(error * (1 - error))


def _within_class(cells: pd.DataFrame, quota: int, rng: np.random.Generator) -> pd.DataFrame:
    ideal = _proportional(quota, cells["effort"].to_numpy(), cells["pixels"].to_numpy(), 0)
    # Systematic rounding: each cell gets its ideal on average, even if that is a fraction of a point.
    start = rng.random() if len(cells) > 1 else 0.5
    points = np.diff(np.floor(np.round(np.cumsum(ideal), 9) + start), prepend=0).astype(int)
    by_level = np.bincount(cells["step"], ideal, len(CONFIDENCE_CUTS) + 1)
    lowest = [0]  # each stratum's first level
    for level in range(1, len(by_level)):
        if min(by_level[lowest[-1] : level].sum(), by_level[level:].sum()) >= FEWEST:
            lowest.append(level)
    bounds = np.array([*lowest, len(by_level)])
    stratum = bounds.searchsorted(cells["step"], "right") - 1
    weight, size = cells["area"] / ideal, np.bincount(stratum, cells["area"])[stratum]
    return cells.assign(
        points=points,
        weight=weight * size / np.bincount(stratum, weight * points)[stratum],
        size=size,
        lowest=bounds[stratum],
        highest=bounds[stratum + 1] - 1,
    )


def _proportional(count: int, areas: np.ndarray, pixels: np.ndarray, floor: int) -> np.ndarray:
    """clip(rate x areas, floor, pixels), at the rate that gives `count` in all."""
    lowest, areas = np.minimum(floor, pixels), np.maximum(areas, 1e-9)
    count = int(np.clip(count, lowest.sum(), pixels.sum()))
    # The total is linear in the rate, but for a bend wherever a stratum meets a bound.
    bends = np.concatenate([lowest / areas, pixels / areas])
    order = np.argsort(bends, kind="stable")
    slopes = np.cumsum(np.concatenate([areas, -areas])[order]).clip(0)
    totals = lowest.sum() + np.cumsum([0, *(slopes[:-1] * np.diff(bends[order]))])
    rate = np.inf if count == pixels.sum() else np.interp(count, totals, bends[order])
    return np.clip(rate * areas, lowest, pixels)
