"""Forward-backward along each pixel's chain of years, with a full matrix of transitions."""

from typing import Any, NamedTuple

import numpy as np

from geohmm.kernels.jit import helper, kernel
from geohmm.kernels.lanes import WIDTH, any_lane, as_floats, at_least, exp, load, log, vectors, where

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
def _inverse_total(bands: np.ndarray) -> Any:
    """Return one over the sum of the bands that are above 0, or NaN where none is."""
    total = as_floats(0)
    for band in range(len(bands)):
        total += where(bands[band] > 0, bands[band], 0)
    return 1 / where(total > 0, total, np.nan)


@helper
def _share(value: Any, scale: Any) -> Any:
    return where(value > 0, value, 0) * scale + FLOOR


@kernel
def log_probabilities(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Put `log(p + FLOOR)` of band b, as a share of all bands, in class `places[b]` of `out`.

    Other classes get 0. A pixel with no band above 0 gets NaN in every class.
    """
    rows, bands, cols = values.shape
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            given, logs = vectors(values, x)[y], vectors(out, x)[y]
            scale = _inverse_total(given)
            for k in range(len(logs)):
                logs[k] = scale * 0
            for band in range(bands):
                logs[places[band]] = log(_share(given[band], scale))


@kernel
def reweigh(values: np.ndarray, places: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """Multiply `p + FLOOR` by `factors` and keep its sum, into `out`. Equal factors leave p as it is."""
    rows, bands, cols = values.shape
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            given, shares = vectors(values, x)[y], vectors(out, x)[y]
            scale, total = _inverse_total(given), as_floats(0)
            for band in range(bands):
                shares[band] = _share(given[band], scale) * load(factors, (y, places[band], x))
                total += shares[band]
            scale = (1 + bands * FLOOR) / total
            for band in range(bands):
                shares[band] = shares[band] * scale - FLOOR


@kernel
def pass_years(evidence: np.ndarray, links: Links, rows: np.ndarray, cols: np.ndarray, sums: Sums) -> None:
    """Replace log-probabilities L (year, y, class, x) by what the other years say of each class.

    A path of classes k has the weight `prod_t q[t, k_t] lifts[t, k_t, k_t+1]`, where q is the softmax of
    `sharpness x L`, or the year's shares in a gap. If the posterior is `q m`, L becomes `m^(1 / sharpness)`.
    Pixels add to `sums` where both `rows` and `cols` are 1.
    """
    years, height, classes, width = evidence.shape
    room = vectors(np.empty((4, years, classes, WIDTH), np.float32), 0)
    q, messages, forward, backward, ahead = room[0], room[1], room[2], room[3, 0], room[3, 1]
    counted = vectors(np.empty((years, WIDTH), np.float32), 0)  # 1 where a year has data and is to be counted
    for y in range(height):
        for x in range(0, width, WIDTH):
            logs, has_data = vectors(evidence, x)[:, y], False
            for t in range(years):
                known = _sharpen(logs[t], links.sharpness[t], links.shares[t], q[t])
                counted[t] = load(cols, (x,)) * rows[y] * as_floats(known)
                has_data |= any_lane(known)
            if not has_data:
                continue
            _pass_forward(q, links.lifts, messages, forward)
            for k in range(classes):
                backward[k] = 1
            for t in range(years - 1, -1, -1):
                for k in range(classes):
                    messages[t, k] *= backward[k]
                    ahead[k] = q[t, k] * backward[k]
                if any_lane(counted[t] > 0):
                    _count_year(logs[t], q[t], messages[t], counted[t], sums, t)
                _soften(messages[t], links.sharpness[t], logs[t])
                if t:
                    both = counted[t] * counted[t - 1] * links.counted[t - 1]
                    _step_back(
                        forward[t - 1], links.lifts[t - 1], ahead, backward, both, vectors(sums.pairs, 0)
                    )


@helper
def _sharpen(logs: np.ndarray, sharpness: float, shares: np.ndarray, q: np.ndarray) -> Any:
    """Fill `q` with one year's calibrated probabilities, or its shares in a gap. Return where it has data."""
    peak, total = as_floats(-np.inf), as_floats(0)
    for k in range(len(q)):
        if shares[k]:
            peak = at_least(logs[k], peak)
    for k in range(len(q)):
        power = exp(at_least((logs[k] - peak) * sharpness, LOG_FLOOR))
        q[k] = where(peak == peak, power, shares[k]) if shares[k] else 0
        total += q[k]
    for k in range(len(q)):
        q[k] *= 1 / total
    return peak == peak


@helper
def _pass_forward(q: np.ndarray, lifts: np.ndarray, messages: np.ndarray, forward: np.ndarray) -> None:
    """Fill `messages` with what earlier years say, and `forward` with the belief given those and this one."""
    years, classes = q.shape
    for t in range(years):
        total = as_floats(0)
        for k in range(classes):
            message = as_floats(1)
            if t:
                message = as_floats(0)
                for j in range(classes):
                    message += forward[t - 1, j] * lifts[t - 1, j, k]
            messages[t, k] = message
            total += message * q[t, k]
        for k in range(classes):
            forward[t, k] = messages[t, k] * q[t, k] * (1 / total)


@helper
def _step_back(
    forward: np.ndarray,
    lifts: np.ndarray,
    ahead: np.ndarray,
    backward: np.ndarray,
    weight: Any,
    pairs: np.ndarray,
) -> None:
    """Turn next year's evidence `ahead` into this year's message `backward`, and count their pairs."""
    classes, total = len(forward), as_floats(0)
    for j in range(classes):
        message = as_floats(0)
        for k in range(classes):
            message += ahead[k] * lifts[j, k]
        backward[j] = message
        total += message * forward[j]
    scale = 1 / total
    for j in range(classes):
        backward[j] *= scale
        if any_lane(weight > 0):
            before = forward[j] * scale * weight
            for k in range(classes):
                pairs[j, k] += before * (ahead[k] * lifts[j, k])


@helper
def _count_year(
    logs: np.ndarray, q: np.ndarray, messages: np.ndarray, weight: Any, sums: Sums, t: int
) -> None:
    """Add year t to `sums`.

    The slope is the mean of L under the posterior less that under q; the curvature is its variance.
    """
    total = posterior_mean = mean = square = as_floats(0)
    shares, newton = vectors(sums.shares, 0)[t], vectors(sums.newton, 0)[t]
    for k in range(len(q)):
        score, probability = where(weight > 0, logs[k], 0), q[k]
        belief = probability * messages[k]
        total += belief
        posterior_mean += belief * score
        mean += probability * score
        square += probability * score * score
        shares[k] += probability * weight
    newton[0] += (posterior_mean / total - mean) * weight
    newton[1] += (square - mean * mean) * weight


@helper
def _soften(messages: np.ndarray, sharpness: float, out: np.ndarray) -> None:
    """Fill `out` with the messages over their largest, to the power of 1 / sharpness."""
    peak = as_floats(0)
    for k in range(len(messages)):
        peak = at_least(peak, messages[k])
    for k in range(len(messages)):
        out[k] = exp(at_least(log(at_least(messages[k] * (1 / peak), 1e-30)) * (1 / sharpness), -60))
