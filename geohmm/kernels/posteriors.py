"""Steps that the decoders share: leaving the log domain, normalising and choosing the best class."""

import numpy as np

from geohmm.kernels.jit import kernel
from geohmm.kernels.lanes import WIDTH, as_bytes, as_floats, at_least, exp, load, log, store, where
from geohmm.legend import NODATA

LOG_FLOOR = -40.0  # keeps products of a likelihood and a few messages clear of float32's denormals


@kernel
def exponentiate(scores: np.ndarray, factor: float, bias: np.ndarray) -> None:
    """Replace scores by `exp(factor * score + bias)` over its largest value, floored."""
    rows, classes, cols = scores.shape
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            peak = as_floats(-np.inf)
            for k in range(classes):
                peak = at_least(peak, load(scores, (y, k, x)) * factor + bias[k])
            for k in range(classes):
                score = load(scores, (y, k, x)) * factor + bias[k] - peak
                # A fused multiply-add can leave the largest of huge scores well above zero.
                value = exp(at_least(where(score < 0, score, 0), LOG_FLOOR))
                store(scores, (y, k, x), where(score == score, value, 0))


@kernel
def normalise(beliefs: np.ndarray) -> None:
    """Make each pixel's values add up to 1, unless they are all 0."""
    rows, classes, cols = beliefs.shape
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            total = as_floats(0)
            for k in range(classes):
                total += load(beliefs, (y, k, x))
            scale = where(total > 0, 1 / total, 0)
            for k in range(classes):
                store(beliefs, (y, k, x), load(beliefs, (y, k, x)) * scale)


@kernel
def best_class(scores: np.ndarray, floor: float) -> np.ndarray:
    """The first class with the highest score; nodata where none is above `floor`."""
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
def certainties(posterior: np.ndarray, power: float, labels: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (row, 1 + class, column): the label's probability, then p^power / sum(p^power) by class."""
    rows, classes, cols = posterior.shape
    for y in range(rows):
        for x in range(0, cols, WIDTH):
            total = as_floats(0)
            for k in range(classes):
                value = load(posterior, (y, k, x))
                if power != 1:
                    value = where(value > 0, exp(at_least(power * log(at_least(value, 1e-37)), -80.0)), 0)
                store(out, (y, 1 + k, x), value)
                total += value
            label = as_floats(load(labels, (y, x)))
            total = where(label == NODATA, np.nan, total)
            confidence = as_floats(np.nan)
            for k in range(classes):
                value = load(out, (y, 1 + k, x)) / total
                store(out, (y, 1 + k, x), value)
                confidence = where(label == k, value, confidence)
            store(out, (y, 0, x), confidence)
