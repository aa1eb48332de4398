"""The layout that all kernels share, and the moving of pixels into it and out of it.

Per-pixel vectors are float32 planes (row, channel, column), with a multiple of 32 columns. A missing
value is NaN in spectra and log-likelihoods, and 0 in likelihoods and probabilities. Labels are uint8
(row, column). A tile also has a multiple of 32 rows, and a ring of missing pixels all round, so
stencils need no edge cases.
"""

import math

import numpy as np

from geohmm.kernels.jit import kernel
from geohmm.kernels.lanes import WIDTH

RING = 4


def padded(size: int) -> int:
    """Round a size up to whole vectors."""
    return -(-size // WIDTH) * WIDTH


def empty(*shape: int) -> np.ndarray:
    """Return unset float32 that starts on a cache line, as a vector that straddles two is slow to move."""
    size = math.prod(shape)
    room = np.empty(size + 16, np.float32)
    skip = -room.__array_interface__["data"][0] % 64 // 4
    return room[skip : skip + size].reshape(shape)


def copy(planes: np.ndarray) -> np.ndarray:
    aligned = empty(*planes.shape)
    aligned[:] = planes
    return aligned


def room_for(count: int, channels: int) -> np.ndarray:
    """Return unset planes for a list of pixels; only the last row has places to spare."""
    width = min(padded(count), 15 * WIDTH)
    return empty(-(-count // width), channels, width)


def from_rows(rows: np.ndarray, fill: float = np.nan) -> np.ndarray:
    """Return planes that hold a table (pixel, channel) in order, then `fill`."""
    planes = room_for(*rows.shape)
    height, channels, width = planes.shape
    table = np.full((height * width, channels), fill, np.float32)
    table[: len(rows)] = rows
    planes[:] = table.reshape(height, width, channels).transpose(0, 2, 1)
    return planes


LARGEST = 1e7  # squares of larger values, whitened, would overflow float32


@kernel
def standardise(
    stored: np.ndarray,
    nodata: np.ndarray,
    gain: np.ndarray,
    shift: np.ndarray,
    out: np.ndarray,
    present: np.ndarray,
) -> None:
    """Put `stored` (band, y, x) x gain + shift inside the ring of `out`; count each pixel's bands."""
    bands, rows, cols = stored.shape
    for y in range(rows):
        counts = present[y + RING, RING:]
        for band in range(bands):
            source, target = stored[band, y], out[y + RING, band, RING:]
            gap, factor, term = nodata[band], gain[band], shift[band]
            for x in range(cols):
                value = np.float64(source[x])
                seen = (value != gap) & (abs(value) < np.inf)
                scaled = np.float32(min(max(value * factor + term, -LARGEST), LARGEST))
                target[x] = scaled if seen else np.float32(np.nan)
                counts[x] += seen


@kernel
def gap_runs(values: np.ndarray, incomplete: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return (row, start, stop, pattern) of the runs of `incomplete` pixels that lack the same bands.

    A pattern is the exclusive or of the missing bands' `keys`.
    """
    rows, bands, cols = values.shape
    runs, found = np.empty((np.count_nonzero(incomplete), 4), np.int64), 0
    patterns = np.empty(cols, np.int64)
    for y in range(rows):
        patterns[:] = 0
        for band in range(bands):
            line, key = values[y, band], keys[band]
            for x in range(cols):
                patterns[x] ^= key if np.isnan(line[x]) else 0
        for x in range(cols):
            if incomplete[y, x]:
                if x == 0 or patterns[x] != patterns[x - 1]:
                    runs[found, 0], runs[found, 1], runs[found, 3] = y, x, patterns[x]
                    found += 1
                runs[found - 1, 2] = x + 1
    return runs[:found]


@kernel
def move_runs(
    planes: np.ndarray, runs: np.ndarray, channels: np.ndarray, packed: np.ndarray, back: bool
) -> None:
    """Copy some channels of the runs' pixels into `packed`, in order; or `back` again."""
    width, done = packed.shape[2], 0
    for run in range(len(runs)):
        row, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
        while start < stop:
            y, x = divmod(done, width)
            length = min(stop - start, width - x)
            for channel in range(len(channels)):
                source, target = planes[row, channels[channel], start:], packed[y, channel, x:]
                if back:
                    source, target = target, source
                for i in range(length):
                    target[i] = source[i]
            start, done = start + length, done + length
