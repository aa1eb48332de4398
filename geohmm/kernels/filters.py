"""Weighted means of each band over a pixel's neighbourhood."""

from typing import Any

import numpy as np

from geohmm.kernels.jit import helper, kernel
from geohmm.kernels.lanes import (
    WIDTH,
    any_lane,
    as_floats,
    at_least,
    at_most,
    is_nan,
    load,
    log,
    store,
    where,
)
from geohmm.kernels.planes import RING

FORWARD = np.array([(0, 1), (1, -1), (1, 0), (1, 1)])
AROUND = np.stack([FORWARD, -FORWARD], 1).reshape(8, 2)


@kernel
def weighted_means(values: np.ndarray, steps: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with means over the pixels at `steps`, with `weights` (band, step) that sum to 1.

    Beside gaps the weights are renormalised; where little weight is left, the pixel keeps its value.
    """
    rows, bands, cols = values.shape
    out[:RING] = out[rows - RING :] = np.nan
    for y in range(RING, rows - RING):
        for band in range(bands):
            for x in range(0, cols, WIDTH):
                total = weight = as_floats(0)
                for i in range(len(steps)):
                    value = load(values, (y + steps[i, 0], band, x + steps[i, 1]))
                    total += where(value == value, value * weights[band, i], 0)
                    weight = where(value == value, weight + weights[band, i], weight)
                centre = load(values, (y, band, x))
                store(out, (y, band, x), where((centre == centre) & (weight > 0.25), total / weight, centre))


@kernel
def edge_preserving_means(values: np.ndarray, weights: np.ndarray) -> None:
    """Replace values by means over 3 x 3 pixels in which a neighbour counts for `1 / (1 + d^4)`.

    Here d is the mean over shared bands of weight x squared difference. Missing values stay missing.
    """
    rows, bands, cols = values.shape
    # Closeness is mutual, so each pixel works out that to four neighbours and looks up the other four.
    closeness = np.zeros((2, len(FORWARD), cols + 2 * WIDTH), np.float32)
    waiting = np.full((bands, cols), np.nan, np.float32)  # a row's means, while the next needs its values
    means = np.empty_like(waiting)
    for y in range(RING, rows - RING + 1):
        for i in range(len(FORWARD)):
            for x in range(0, cols, WIDTH):
                distance = contrast(values, y, x, FORWARD[i, 0], FORWARD[i, 1], weights)
                square = at_most(distance * distance, 1e6)
                store(closeness, (y % 2, i, WIDTH + x), 1 / (1 + square * square))
        for x in range(0, cols, WIDTH):
            above, here = (y - 1) % 2, y % 2
            shares = (
                load(closeness, (here, 0, WIDTH + x)), load(closeness, (here, 0, WIDTH + x - 1)),
                load(closeness, (here, 1, WIDTH + x)), load(closeness, (above, 1, WIDTH + x + 1)),
                load(closeness, (here, 2, WIDTH + x)), load(closeness, (above, 2, WIDTH + x)),
                load(closeness, (here, 3, WIDTH + x)), load(closeness, (above, 3, WIDTH + x - 1)),
            )  # fmt: skip
            everyone = as_floats(1)
            for i in range(8):
                everyone += shares[i]
            scale = 1 / everyone
            for band in range(bands):
                centre = total = load(values, (y, band, x))
                for i in range(8):
                    total += load(values, (y + AROUND[i, 0], band, x + AROUND[i, 1])) * shares[i]
                if not any_lane((centre == centre) & is_nan(total)):
                    store(means, (band, x), total * scale)
                    continue
                total, weight = centre, as_floats(1)
                for i in range(8):
                    value = load(values, (y + AROUND[i, 0], band, x + AROUND[i, 1]))
                    total = where(value == value, total + value * shares[i], total)
                    weight = where(value == value, weight + shares[i], weight)
                store(means, (band, x), total * (1 / weight))
        for band in range(bands):
            for x in range(0, cols, WIDTH):
                store(values, (y - 1, band, x), load(waiting, (band, x)))
        waiting, means = means, waiting


@kernel
def roughness(values: np.ndarray, weights: np.ndarray, floor: float, out: np.ndarray) -> None:
    """Fill `out` (y, 1, x) with the log of the harmonic mean of `floor + contrast` over eight neighbours.

    The most alike decide such a mean, so the edge between two smooth fields is not rough.
    """
    rows, _, cols = values.shape
    out[:RING] = out[rows - RING :] = np.nan
    for y in range(RING, rows - RING):
        for x in range(0, cols, WIDTH):
            centre = load(values, (y, 0, x))
            total = count = as_floats(0)
            if any_lane(centre == centre):
                for i in range(8):
                    down, across = AROUND[i, 0], AROUND[i, 1]
                    step = centre - load(values, (y + down, 0, x + across))
                    total += where(
                        step == step, 1 / (floor + contrast(values, y, x, down, across, weights)), 0
                    )
                    count += as_floats(step == step)
            store(out, (y, 0, x), where(count > 0, log(count / total), np.nan))


@helper
def contrast(values: np.ndarray, y: int, x: int, down: int, across: int, weights: np.ndarray) -> Any:
    """Return the mean weight x squared difference, over the bands that a pixel shares with a neighbour."""
    bands, total = values.shape[1], as_floats(0)
    for band in range(bands):
        step = load(values, (y, band, x)) - load(values, (y + down, band, x + across))
        total += step * step * weights[band]
    if not any_lane(is_nan(total)):
        return total * (1 / bands)
    total = shared = as_floats(0)
    for band in range(bands):
        step = load(values, (y, band, x)) - load(values, (y + down, band, x + across))
        total = where(step == step, total + step * step * weights[band], total)
        shared = where(step == step, shared + 1, shared)
    return total * (1 / at_least(shared, 1))
