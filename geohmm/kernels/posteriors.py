"""From log-likelihoods to class probabilities and labels, pixel by pixel or by belief propagation."""

import numpy as np

from geohmm.kernels import planes
from geohmm.kernels.filters import contrast
from geohmm.kernels.jit import helper, kernel
from geohmm.kernels.lanes import (
    WIDTH,
    as_bytes,
    as_floats,
    at_least,
    exp,
    load,
    log,
    store,
    transpose,
    vectors,
    where,
)
from geohmm.legend import NODATA

LOG_FLOOR = -40.0  # keeps products of a likelihood and a few messages clear of float32's denormals
LEAST_GAP = 0.01  # the part of its lead that the best class keeps, whatever the pixel's own evidence


@kernel
def exponentiate(scores: np.ndarray, factor: float, bias: np.ndarray) -> None:
    """Replace scores by `exp(factor * score + bias)` over its largest value, floored."""
    rows, classes, cols = scores.shape
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            pixels, peak = vectors(scores, x)[y], as_floats(-np.inf)
            for k in range(classes):
                peak = at_least(peak, pixels[k] * factor + bias[k])
            for k in range(classes):
                score = pixels[k] * factor + bias[k] - peak
                # A fused multiply-add can leave the largest of huge scores well above zero.
                pixels[k] = where(score == score, exp(at_least(where(score < 0, score, 0), LOG_FLOOR)), 0)


@kernel
def normalise(beliefs: np.ndarray) -> None:
    """Make each pixel's values add up to 1, unless they are all 0."""
    rows, classes, cols = beliefs.shape
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            pixels, total = vectors(beliefs, x)[y], as_floats(0)
            for k in range(classes):
                total += pixels[k]
            for k in range(classes):
                pixels[k] *= where(total > 0, 1 / total, 0)


@kernel
def best_class(scores: np.ndarray, floor: float) -> np.ndarray:
    """Return the first class with the highest score; nodata where none is above `floor`."""
    rows, classes, cols = scores.shape
    labels = np.empty((rows, cols), np.uint8)
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            peak, best = as_floats(floor), as_bytes(NODATA)
            for k in range(classes):
                score = load(scores, (y, k, x))
                best = where(score > peak, k, best)
                peak = at_least(peak, score)
            store(labels, (y, x), best)
    return labels


@kernel
def certainties(
    posterior: np.ndarray,
    scores: np.ndarray,
    bias: np.ndarray,
    weight: float,
    power: float,
    labels: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` (row, 1 + class, column) with the calibrated probability of the label, then of each class.

    These are in proportion to `exp(-power * max(u + weight * v, LEAST_GAP * u))`, where a class lies u below
    the best one in log `posterior`, and v below that one in `scores + bias`.
    """
    rows, classes, cols = posterior.shape
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            beliefs, logs, result = vectors(posterior, x)[y], vectors(scores, x)[y], vectors(out, x)[y]
            peak = best = total = as_floats(0)
            for k in range(classes):
                best = where(beliefs[k] > peak, logs[k] + bias[k], best)
                peak = at_least(peak, beliefs[k])
            top = log(at_least(peak, 1e-37))
            for k in range(classes):
                value = beliefs[k]
                if weight or power != 1:
                    gap = top - log(at_least(value, 1e-37))
                    gap = at_least(gap + weight * (best - logs[k] - bias[k]), LEAST_GAP * gap)
                    value = where(value > 0, exp(at_least(-power * gap, -80)), 0)
                result[1 + k] = value
                total += value
            label, confidence = as_floats(load(labels, (y, x))), as_floats(np.nan)
            for k in range(classes):
                result[1 + k] /= where(label == NODATA, np.nan, total)
                confidence = where(label == k, result[1 + k], confidence)
            result[0] = confidence


@kernel
def switch_probabilities(
    values: np.ndarray, weights: np.ndarray, log_switch: float, edges: float, out: np.ndarray
) -> None:
    """Fill `out` (y, 2, x) with the chance of a fresh class after the pixel above, and the one to the left.

    It is `switch ** exp(-edges * d)`, with d the two pixels' `contrast`.
    """
    rows, _, cols = values.shape
    out[0] = 1
    for y in range(1, rows):
        for x in range(0, cols, WIDTH):
            for side in range(2):
                distance = contrast(values, y, x, side - 1, -side, weights)
                store(out, (y, side, x), exp(log_switch * exp(at_least(distance * -edges, -30))))


def room_to_propagate(rows: int, classes: int, cols: int) -> tuple[np.ndarray, ...]:
    """Return the working arrays of `propagate`.

    They are messages and beliefs for the columns; evidence, messages, switches and beliefs for 32 rows; and
    32 x 32 values to transpose.
    """
    down = (rows, classes, cols), (2, classes + 1, cols)
    across = (cols, classes, WIDTH), (cols, classes, WIDTH), (cols, 1, WIDTH), (2, classes + 1, WIDTH)
    return tuple(planes.empty(*shape) for shape in (*down, *across, (WIDTH, WIDTH)))


@kernel
def propagate(
    scores: np.ndarray, factor: float, bias: np.ndarray, switch: np.ndarray, room: tuple[np.ndarray, ...]
) -> None:
    """Replace `scores` by posteriors, after two rounds of passes along columns and then rows.

    `factor` and `bias` are as in `exponentiate`. A tile is larger than a core's cache, so the passes are
    folded into three sweeps. Down: the first round's messages from above. Up: its messages from below
    and along rows, then the second round's from below. Down: the second round's others.
    """
    rows, messages, beliefs = len(scores), room[0], room[1]
    beliefs[:] = 0
    for y in range(rows):
        exponentiate(scores[y : y + 1], factor, bias)
        _step(scores, y, switch, y, beliefs[0], messages, False)
    beliefs[:] = 0
    for top in range(rows - WIDTH, -1, -WIDTH):
        for y in range(top + WIDTH - 1, top - 1, -1):
            _step(scores, y, switch, min(y + 1, rows - 1), beliefs[0], messages, True)
        _pass_rows(scores, switch, top, messages, np.bool_(True), room)  # a literal would compile it twice
        for y in range(top + WIDTH - 1, top - 1, -1):
            _step(messages, y, switch, min(y + 1, rows - 1), beliefs[1], scores, True)
    beliefs[:] = 0
    for top in range(0, rows, WIDTH):
        for y in range(top, top + WIDTH):
            _step(messages, y, switch, y, beliefs[0], scores, True)
        _pass_rows(scores, switch, top, scores, np.bool_(False), room)
        normalise(scores[top : top + WIDTH])


@helper
def _step(
    evidence: np.ndarray,
    t: int,
    switch: np.ndarray,
    link: int,
    beliefs: np.ndarray,
    out: np.ndarray,
    times: bool,
) -> None:
    """Move chains (step, class, chain) on to step t. Their messages go to `out`, or multiply it.

    With probability `switch[link]`, the step draws its class afresh. One without evidence cuts the chain.
    `beliefs` (class + 1, chain) end with their sum.
    """
    _, classes, chains = evidence.shape
    for x in range(0, chains, WIDTH):
        belief, messages = vectors(beliefs, x), vectors(out, x)[t]
        fresh, total = load(switch, (link, 0, x)), belief[classes]
        stay = where(total > 0, (1 - fresh) / total, 0)
        floor = where(total > 0, fresh, 1) * (1 / classes)
        total = as_floats(0)
        for k in range(classes):
            message = belief[k] * stay + floor
            belief[k] = product = message * load(evidence, (t, k, x))
            total += product
            messages[k] = message * messages[k] if times else message
        belief[classes] = total


@kernel
def _pass_rows(
    likelihood: np.ndarray,
    switch: np.ndarray,
    top: int,
    out: np.ndarray,
    informed: bool,
    room: tuple[np.ndarray, ...],
) -> None:
    """For 32 rows, put likelihood x their messages in `out`, which if `informed` holds the columns'."""
    _, classes, cols = likelihood.shape
    evidence, found, links, beliefs, turned = room[2:]
    for x in range(0, cols, WIDTH):
        transpose(switch, (2 * top + 1) * cols + x, 2 * cols, links, x * WIDTH, WIDTH)
    for k in range(classes):
        for x in range(0, cols, WIDTH):
            for y in range(top, top + WIDTH):
                value = load(likelihood, (y, k, x))
                store(turned, (y - top, 0), value * load(out, (y, k, x)) if informed else value)
            transpose(turned, 0, WIDTH, evidence, (x * classes + k) * WIDTH, classes * WIDTH)
    beliefs[:] = 0
    forward, backward = beliefs[0], beliefs[1]
    for t in range(cols):  # both ways at once, as each step waits for a division
        _step(evidence, t, links, t, forward, found, 2 * t >= cols)
        _step(evidence, cols - 1 - t, links, min(cols - t, cols - 1), backward, found, 2 * t >= cols)
    for k in range(classes):
        for x in range(0, cols, WIDTH):
            transpose(found, (x * classes + k) * WIDTH, classes * WIDTH, turned, 0, WIDTH)
            for y in range(top, top + WIDTH):
                store(out, (y, k, x), load(turned, (y - top, 0)) * load(likelihood, (y, k, x)))
