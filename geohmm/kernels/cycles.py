"""Find the cycles of growth in curves of greenness."""

import numpy as np

from geohmm.kernels.jit import helper, kernel

MEASURES = ("start", "peak", "end", "peak_value", "cycles")
TURN = 0.2  # of a curve's range, by which it must fall and rise again between two cycles
TALL = 0.6  # of that range, that a cycle must reach; weeds and cover crops seldom do
FLAT = 0.1  # of an index; haze alone moves it by as much


@helper
def _halfway(curve: np.ndarray, peak: int, base: int) -> float:
    """Return where a curve comes halfway down from `peak` to `base`; NaN if it hardly falls there."""
    level, at, step = (curve[peak] + curve[base]) / 2, peak, 1 if base > peak else -1
    if curve[peak] - curve[base] < TURN * (curve.max() - curve.min()):
        return np.nan
    while curve[at + step] > level:
        at += step
    return at + step * (curve[at] - level) / (curve[at] - curve[at + step])


@kernel
def find_cycles(curves: np.ndarray) -> np.ndarray:
    """Return the `MEASURES` of evenly spaced curves (curve, step), with times in steps.

    The main cycle is the one with most greenness above the curve's lowest.
    """
    out = np.full((len(MEASURES), len(curves)), np.nan, np.float32)
    for number in range(len(curves)):
        curve = curves[number]
        low, span = curve.min(), curve.max() - curve.min()
        if np.isnan(curve[0]):
            continue
        cycles = first = peak = last = 0  # the troughs on either side of a peak
        most = 0.0
        for at in range(1, len(curve) + 1 if span >= 1.5 * FLAT else 0):
            if at == len(curve) or min(curve[peak], curve[at]) - curve[last] >= max(TURN * span, FLAT):
                if curve[peak] - low >= TALL * span:
                    cycles += 1
                    green = np.sum(curve[first : last + 1] - low)
                    if green > most:
                        most, start, end = green, _halfway(curve, peak, first), _halfway(curve, peak, last)
                        out[0, number], out[1, number], out[2, number] = start, peak, end
                        out[3, number] = curve[peak]
                first, peak, last = last, at, at
            elif curve[at] > curve[peak]:
                first = last if curve[last] < curve[first] else first
                peak = last = at
            elif curve[at] < curve[last]:
                last = at
        out[4, number] = cycles
    return out
