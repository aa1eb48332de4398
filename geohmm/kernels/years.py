"""Forward-backward along each pixel's chain of years, with a full matrix of transitions."""

from typing import Any, NamedTuple

import numpy as np

from geohmm.kernels.jit import helper, kernel
from geohmm.kernels.lanes import WIDTH, any_lane, as_floats, at_least, exp, load, log, store, where

FLOOR = 1e-6  # added to each probability, so that other years can overrule a 0
LOG_FLOOR = -25.0  # keeps products of two years' probabilities clear of float32's denormals


class Links(NamedTuple):
    """A chain's parameters, as float32."""

    sharpness: np.ndarray  # (year,)
    shares: np.ndarray  # (year, class); 0 for a class that the year lacks
    lifts: np.ndarray  # (year - 1, from, to)
    counted: np.ndarray  # (year - 1,), 1 for the steps that EM learns from


class Sums(NamedTuple):
    """EM's statistics, with one sum for each lane on the last axis."""

    pairs: np.ndarray  # (from, to, lane), expected transitions
    shares: np.ndarray  # (year, class, lane), of the sharpened probabilities
    newton: np.ndarray  # (year, 2, lane), the slope and curvature of the log-likelihood in the sharpness


@helper
def _total(values: np.ndarray, y: int, x: int) -> Any:
    total = as_floats(0)
    for band in range(values.shape[1]):
        total += _positive(load(values, (y, band, x)))
    return where(total > 0, total, np.nan)


@helper
def _positive(value: Any) -> Any:
    return where(value > 0, value, 0)


@helper
def _add(sums: np.ndarray, i: int, j: int, value: Any) -> None:
    store(sums, (i, j, 0), load(sums, (i, j, 0)) + value)


@kernel
def log_probabilities(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Put `log(p + FLOOR)` of band b, as a share of all bands, in class `places[b]` of `out`.

    Other classes get 0. A pixel with no band above 0 gets NaN in every class.
    """
    rows, bands, cols = values.shape
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            scale = 1 / _total(values, y, x)
            for k in range(out.shape[1] if out.shape[1] > bands else 0):
                store(out, (y, k, x), scale * 0)
            for band in range(bands):
                store(out, (y, places[band], x), log(_positive(load(values, (y, band, x))) * scale + FLOOR))


@kernel
def reweigh(values: np.ndarray, places: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """Probabilities p with `p + FLOOR` multiplied by `factors`, and its sum kept. Equal factors leave p."""
    rows, bands, cols = values.shape
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            scale, total = 1 / _total(values, y, x), as_floats(0)
            for band in range(bands):
                own = _positive(load(values, (y, band, x))) * scale + FLOOR
                weighed = own * load(factors, (y, places[band], x))
                store(out, (y, band, x), weighed)
                total += weighed
            scale = (1 + bands * FLOOR) / total
            for band in range(bands):
                store(out, (y, band, x), load(out, (y, band, x)) * scale - FLOOR)


@kernel
def pass_years(evidence: np.ndarray, links: Links, rows: np.ndarray, cols: np.ndarray, sums: Sums) -> None:
    """Replace log-probabilities L (year, y, class, x) by what the other years say of each class.

    A path of classes k has the weight `prod_t q[t, k_t] lifts[t, k_t, k_t+1]`, where q is the softmax of
    `sharpness x L`, or the year's shares in a gap. If the posterior is `q m`, L becomes `m^(1 / sharpness)`.
    Pixels add to `sums` where both `rows` and `cols` are 1.
    """
    years, height, classes, width = evidence.shape
    own = np.empty((years, classes, WIDTH), np.float32)
    messages, forward = np.empty_like(own), np.empty_like(own)
    backward, seen = np.empty((2, classes, WIDTH), np.float32), np.empty((years, WIDTH), np.float32)
    for y in range(height):
        for x in range(0, width, WIDTH):
            if not _sharpen(evidence, y, x, links, own, seen):
                continue
            _forward(own, links.lifts, messages, forward)
            weight = load(cols, (x,)) * rows[y]
            counting = any_lane(weight > 0)
            for k in range(classes):
                store(backward, (0, k, 0), 1)
            for t in range(years - 1, -1, -1):
                for k in range(classes):
                    later = load(backward, (0, k, 0))
                    store(messages, (t, k, 0), load(messages, (t, k, 0)) * later)
                    store(backward, (1, k, 0), load(own, (t, k, 0)) * later)
                present = weight * load(seen, (t, 0))
                if counting:
                    _count_year(evidence, t, y, x, own, messages, present, sums)
                _soften(messages, t, links.sharpness[t], evidence, y, x)
                if t:
                    both = present * load(seen, (t - 1, 0)) * links.counted[t - 1]
                    _step_back(forward, t - 1, links.lifts, backward, both, sums.pairs)


@helper
def _sharpen(evidence: np.ndarray, y: int, x: int, links: Links, own: np.ndarray, seen: np.ndarray) -> bool:
    """Fill `own` with q, and `seen` with 1 where a year has data. Returns whether any has."""
    years, classes, _ = own.shape
    anything = False
    for t in range(years):
        peak, total = as_floats(-np.inf), as_floats(0)
        for k in range(classes):
            if links.shares[t, k]:
                peak = at_least(load(evidence, (t, y, k, x)), peak)
        known = peak == peak
        for k in range(classes):
            value = exp(at_least((load(evidence, (t, y, k, x)) - peak) * links.sharpness[t], LOG_FLOOR))
            value = where(known, value, links.shares[t, k]) if links.shares[t, k] else as_floats(0)
            store(own, (t, k, 0), value)
            total += value
        scale = 1 / total
        for k in range(classes):
            store(own, (t, k, 0), load(own, (t, k, 0)) * scale)
        store(seen, (t, 0), as_floats(known))
        anything |= any_lane(known)
    return anything


@helper
def _forward(own: np.ndarray, lifts: np.ndarray, messages: np.ndarray, forward: np.ndarray) -> None:
    """Fill `messages` with what earlier years say, and `forward` with the belief given those and this one."""
    years, classes, _ = own.shape
    for t in range(years):
        total = as_floats(0)
        for k in range(classes):
            message = as_floats(0 if t else 1)
            for j in range(classes if t else 0):
                message += load(forward, (t - 1, j, 0)) * lifts[t - 1, j, k]
            store(messages, (t, k, 0), message)
            total += message * load(own, (t, k, 0))
        scale = 1 / total
        for k in range(classes):
            store(forward, (t, k, 0), load(messages, (t, k, 0)) * load(own, (t, k, 0)) * scale)


@helper
def _step_back(
    forward: np.ndarray, t: int, lifts: np.ndarray, backward: np.ndarray, weight: Any, pairs: np.ndarray
) -> None:
    """Turn year t + 1's evidence `backward[1]` into its message `backward[0]`, and count their pairs."""
    classes, total = forward.shape[1], as_floats(0)
    for j in range(classes):
        message = as_floats(0)
        for k in range(classes):
            message += load(backward, (1, k, 0)) * lifts[t, j, k]
        store(backward, (0, j, 0), message)
        total += message * load(forward, (t, j, 0))
    scale, counting = 1 / total, any_lane(weight > 0)
    for j in range(classes):
        store(backward, (0, j, 0), load(backward, (0, j, 0)) * scale)
        before = load(forward, (t, j, 0)) * scale * weight
        for k in range(classes if counting else 0):
            _add(pairs, j, k, before * (load(backward, (1, k, 0)) * lifts[t, j, k]))


@helper
def _count_year(
    evidence: np.ndarray,
    t: int,
    y: int,
    x: int,
    own: np.ndarray,
    messages: np.ndarray,
    weight: Any,
    sums: Sums,
) -> None:
    """The slope is the mean of L under the posterior less that under q; the curvature is its variance."""
    total, posterior_mean, mean, square = as_floats(0), as_floats(0), as_floats(0), as_floats(0)
    for k in range(own.shape[1]):
        score, probability = where(weight > 0, load(evidence, (t, y, k, x)), 0), load(own, (t, k, 0))
        belief = probability * load(messages, (t, k, 0))
        total += belief
        posterior_mean += belief * score
        mean += probability * score
        square += probability * score * score
        _add(sums.shares, t, k, probability * weight)
    _add(sums.newton, t, 0, (posterior_mean / total - mean) * weight)
    _add(sums.newton, t, 1, (square - mean * mean) * weight)


@helper
def _soften(messages: np.ndarray, t: int, sharpness: float, evidence: np.ndarray, y: int, x: int) -> None:
    peak = as_floats(0)
    for k in range(messages.shape[1]):
        peak = at_least(peak, load(messages, (t, k, 0)))
    scale = 1 / peak
    for k in range(messages.shape[1]):
        message = log(at_least(load(messages, (t, k, 0)) * scale, 1e-30))
        store(evidence, (t, y, k, x), exp(at_least(message * (1 / sharpness), -60)))
