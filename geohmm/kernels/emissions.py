"""Log-likelihoods of spectra, and the moments that they are fitted from."""

from typing import Any

import numpy as np

from geohmm.kernels.jit import helper, kernel
from geohmm.kernels.lanes import (
    WIDTH,
    any_lane,
    as_floats,
    at_least,
    at_most,
    exp,
    load,
    log,
    store,
    vectors,
    where,
)


@kernel
def elliptical(
    values: np.ndarray,
    whiten: np.ndarray,
    constant: np.ndarray,
    starts: np.ndarray,
    tails: float,
    out: np.ndarray,
) -> None:
    """Score mixtures of normal (`tails` 0) or Student (`tails` degrees of freedom) components.

    Class k has components `starts[k]` to `starts[k + 1]`. A component's `whiten` gives its
    `_squared_distance`, and `constant` is the rest of its log density.
    """
    rows, bands, cols = values.shape
    room = vectors(np.empty((2, cols // WIDTH, WIDTH), np.float32), 0)
    distances, totals = room[0], room[1]
    for y in range(rows):
        for k in range(len(starts) - 1):
            peaks = vectors(out[y, k].reshape(-1, WIDTH), 0)
            for part in range(starts[k], starts[k + 1]):
                matrix = whiten[part]
                # Short loops over the row keep many pixels in flight; one long loop would wait on each.
                for i in range(len(peaks)):
                    distances[i] = _squared_distance(values, y, i * WIDTH, matrix)
                for i in range(len(peaks)):
                    distance = distances[i]
                    fall = (tails + bands) / 2 * log(1 + distance * (1 / tails)) if tails else 0.5 * distance
                    density, total = constant[part] - fall, as_floats(1)
                    if part > starts[k]:
                        peak, total = peaks[i], totals[i]
                        higher = density > peak
                        ratio = exp(at_least(where(higher, peak - density, density - peak), -80))
                        total = where(higher, total * ratio + 1, total + ratio)
                        density = where(higher, density, peak)
                    peaks[i], totals[i] = density, total
            if starts[k + 1] - starts[k] > 1:
                for i in range(len(peaks)):
                    peaks[i] += log(totals[i])


@helper
def _squared_distance(values: np.ndarray, y: int, x: int, matrix: np.ndarray) -> Any:
    """Return the squared length of `matrix @ (pixel, 1)`, for a lower triangle with an even side."""
    pixels = vectors(values, x)[y]
    side, distance = len(matrix), pixels[0] * 0
    if any_lane(distance == distance):
        for i in range(0, side, 2):  # 2 x 2 entries at a time share their loads
            upper, lower = as_floats(matrix[i, side]), as_floats(matrix[i + 1, side])
            for j in range(0, i + 2, 2):
                one, two = pixels[j], pixels[min(j + 1, len(pixels) - 1)]
                upper += one * matrix[i, j] + two * matrix[i, j + 1]
                lower += one * matrix[i + 1, j] + two * matrix[i + 1, j + 1]
            distance += upper * upper + lower * lower
    return distance


@kernel
def blend_network(
    values: np.ndarray, hidden: np.ndarray, output: np.ndarray, keep: float, room: np.ndarray, out: np.ndarray
) -> None:
    """Replace `out` by `keep * out + output @ (pixel, 1, max(hidden @ (pixel, 1), 0))`.

    Both matrices have an even number of rows, as two at a time share their loads.
    """
    rows, bands, cols = values.shape
    store(room, (bands, 0), 1)
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            first = load(values, (y, 0, x))
            if not any_lane(first == first):
                continue
            for band in range(bands):
                store(room, (band, 0), load(values, (y, band, x)))
            for row in range(0, len(hidden), 2):
                upper, lower = _two_products(hidden, row, room)
                store(room, (bands + 1 + row, 0), at_least(upper, 0))
                store(room, (bands + 2 + row, 0), at_least(lower, 0))
            for k in range(0, out.shape[1], 2):
                upper, lower = _two_products(output, k, room)
                store(out, (y, k, x), load(out, (y, k, x)) * keep + upper)
                if k + 1 < out.shape[1]:
                    store(out, (y, k + 1, x), load(out, (y, k + 1, x)) * keep + lower)


@helper
def _two_products(matrix: np.ndarray, row: int, inputs: np.ndarray) -> Any:
    upper = lower = as_floats(0)
    for j in range(matrix.shape[1]):
        value = load(inputs, (j, 0))
        upper += value * matrix[row, j]
        lower += value * matrix[row + 1, j]
    return upper, lower


@kernel
def add_regressions(
    values: np.ndarray, target: np.ndarray, terms: np.ndarray, tops: np.ndarray, power: float, out: np.ndarray
) -> None:
    """Add `tops[k] - power * log(1 + (terms[k] @ (pixel, 1, target))^2)` to class k, unless that is NaN."""
    rows, bands, cols = values.shape
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            observed = load(target, (y, 0, x))
            if not any_lane(observed == observed):
                continue
            for k in range(len(terms)):
                residual = observed * terms[k, bands + 1] + terms[k, bands]
                for band in range(bands):
                    residual += load(values, (y, band, x)) * terms[k, band]
                density = tops[k] - power * log(1 + at_most(residual * residual, 1e6))
                vectors(out, x)[y, k] += where(residual == residual, density, 0)


@kernel
def univariate(
    values: np.ndarray, gain: np.ndarray, floor: np.ndarray, terms: np.ndarray, out: np.ndarray
) -> None:
    """Score products over bands of densities of `v = max(1 + gain * value, floor)`.

    With `t = terms[class, band]` and `d = v - t0`, the log density of every family is
    `t1 + t2 log v + t3 d + t4 d^2 + t5 d^2 / v - exp(t6 log v + t7)`, without the last term if t6 is 0.
    """
    rows, bands, cols = values.shape
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            scores = vectors(out, x)[y]
            for k in range(len(terms)):
                scores[k] = 0
            for b in range(bands):
                raw = 1 + load(values, (y, b, x)) * gain[b]
                value = at_least(raw, floor[b])
                logged, inverse = log(value), 1 / value
                for k in range(len(terms)):
                    # Only the normal has no logarithm, and only it takes values under the floor.
                    d = (value if terms[k, b, 2] else raw) - terms[k, b, 0]
                    density = terms[k, b, 1] + terms[k, b, 2] * logged
                    density += d * (terms[k, b, 3] + d * (terms[k, b, 4] + terms[k, b, 5] * inverse))
                    if terms[k, b, 6]:
                        density -= exp(at_most(at_least(terms[k, b, 6] * logged + terms[k, b, 7], -80), 60))
                    scores[k] += density


@kernel
def add_moments(
    values: np.ndarray, weights: np.ndarray, centres: np.ndarray, centred: np.ndarray, sums: np.ndarray
) -> None:
    """Add weighted products of `(pixel - centre, 1)`, for complete pixels, to `sums` (class, pair, lane).

    Pairs are those of the lower triangle. `centred` is room for (band + 2, column).
    """
    rows, bands, cols = values.shape
    for y in range(rows):
        for k in range(len(centres)):
            used = 0
            for x in range(0, cols, WIDTH):
                weight = load(weights, (y, k, x))
                if not any_lane(weight > 1e-7):
                    continue
                kept = vectors(centred, used)
                for band in range(bands):
                    value = load(values, (y, band, x))
                    weight = where(value == value, weight, 0)
                    kept[band] = where(value == value, value - centres[k, band], 0)
                kept[bands], kept[bands + 1] = 1, weight
                used += WIDTH
            if not used:
                continue
            pair = 0
            for i in range(bands + 1):
                for j in range(i + 1):
                    total = as_floats(0)
                    for x in range(0, used, WIDTH):
                        kept = vectors(centred, x)
                        total += kept[bands + 1] * kept[i] * kept[j]
                    vectors(sums, 0)[k, pair] += total
                    pair += 1
