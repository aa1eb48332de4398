"""Share out a sample among strata."""

from typing import Any

import numpy as np


def allocate(count: int, areas: Any, pixels: Any, floor: int) -> np.ndarray:
    """Share out whole points: in proportion to `areas`, at least `floor`, and at most the `pixels`."""
    ideal = proportional(count, areas, pixels, floor)
    quotas = ideal.astype(int)
    quotas[np.argsort(quotas - ideal, kind="stable")[: round(ideal.sum()) - quotas.sum()]] += 1
    return quotas


def proportional(count: int, areas: Any, pixels: Any, floor: int) -> np.ndarray:
    """Return clip(rate x areas, floor, pixels), at the rate that gives `count` in all."""
    areas, pixels = np.array([areas, pixels]).clip(1e-9)
    if count >= pixels.sum():
        return pixels
    # The total is linear in the rate, but for a bend wherever a stratum meets a bound.
    lowest = np.minimum(floor, pixels)
    bends = np.append(lowest / areas, pixels / areas)
    order = np.argsort(bends, kind="stable")
    slopes = np.append(areas, -areas)[order].cumsum().clip(0)
    totals = lowest.sum() + np.cumsum([0, *(slopes[:-1] * np.diff(bends[order]))])
    return np.clip(np.interp(count, totals, bends[order]) * areas, lowest, pixels)
