"""Count labels, their neighbourhoods and their ground area."""

import numpy as np

from geohmm.kernels.jit import helper, kernel
from geohmm.legend import NODATA

Core = tuple[int, int, int, int]

# A neighbourhood's pattern is the sum, over classes, of this weight of the class's number of neighbours.
# Each weight exceeds the largest sum of smaller ones that eight neighbours allow beside it.
PATTERN_WEIGHTS = np.array([0, 1, 9, 45, 135, 405, 810, 1215, 1620])
PATTERNS = 2025
STEPS = np.array([(-1, 0), (0, -1), (0, 1), (1, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)])


@kernel
def count_pairs(labels: np.ndarray, core: Core, classes: int) -> np.ndarray:
    """Count each (neighbour, pixel), for the neighbours above and to the left. Index `classes` is nodata."""
    counts = np.zeros((2, classes + 1, classes + 1), np.int64)
    for y in range(core[0], core[1]):
        run = 0  # equal neighbours are the rule, and adding to one count again and again is slow
        for x in range(core[2], core[3]):
            label, left, up = labels[y, x], labels[y, x - 1], labels[y - 1, x]
            if label == left and label == up:
                run += 1
                continue
            label, left, up = min(label, classes), min(left, classes), min(up, classes)
            counts[0, left, left] += 2 * run
            run = 0
            counts[0, left, label] += 1
            counts[1, up, label] += 1
        last = min(labels[y, core[3] - 1], classes)
        counts[0, last, last] += 2 * run
    return counts[0] + counts[1]


@kernel
def count_triples(labels: np.ndarray, core: Core, classes: int) -> np.ndarray:
    """Count each (left, up, state) where all three pixels have a class."""
    counts = np.zeros((classes, classes, classes), np.int64)
    for y in range(core[0], core[1]):
        for x in range(core[2], core[3]):
            label, left, up = labels[y, x], labels[y, x - 1], labels[y - 1, x]
            if max(label, left, up) != NODATA:
                counts[left, up, label] += 1
    return counts


@kernel
def count_patterns(labels: np.ndarray, core: Core, neighbours: int) -> tuple[np.ndarray, int]:
    """Return a histogram of neighbourhood patterns, and how many neighbours agree with their pixel."""
    histogram = np.zeros(PATTERNS, np.int64)
    tally = np.zeros(NODATA + 1, np.int64)
    agreeing = uniform = 0
    same = np.empty(core[3] - core[2], np.uint8)
    for y in range(core[0], core[1]):
        centre = labels[y, core[2] : core[3]]
        same[:] = 0
        for i in range(neighbours):
            beside = labels[y + STEPS[i, 0], core[2] + STEPS[i, 1] :]
            for x in range(len(same)):
                same[x] += beside[x] == centre[x]
        for x in range(len(same)):
            if centre[x] == NODATA:
                continue
            agreeing += same[x]
            if same[x] == neighbours:
                uniform += 1
                continue
            pattern = 0
            for i in range(neighbours):
                tally[labels[y + STEPS[i, 0], core[2] + x + STEPS[i, 1]]] += 1
            tally[NODATA] = 0
            for i in range(neighbours):
                label = labels[y + STEPS[i, 0], core[2] + x + STEPS[i, 1]]
                pattern += PATTERN_WEIGHTS[tally[label]]
                tally[label] = 0
            histogram[pattern] += 1
    histogram[PATTERN_WEIGHTS[neighbours]] += uniform
    return histogram, agreeing


@kernel
def count_labels(labels: np.ndarray, classes: int) -> np.ndarray:
    """Count the pixels of each class."""
    counts = np.zeros((4, NODATA + 1), np.int64)  # four tallies, so that equal neighbours do not wait
    for row in labels:
        for x in range(len(row)):
            counts[x & 3, row[x]] += 1
    for k in range(classes):
        counts[0, k] += counts[1, k] + counts[2, k] + counts[3, k]
    return counts[0, :classes]


FEW_CLASSES = 16


@helper
def _tally_piece(piece: np.ndarray, weight: int, totals: np.ndarray) -> None:
    highest = piece[0]
    for col in range(len(piece)):
        highest = max(highest, piece[col])
    if highest < FEW_CLASSES and 128 <= len(piece) < 2**16:
        # A vector comparison for each class beats one branch for each run.
        for index in range(highest + 1):
            wanted, count = np.uint8(index), np.uint16(0)
            for col in range(len(piece)):
                count = np.uint16(count + (piece[col] == wanted))
            totals[index, 0] += count
            totals[index, 1] += count * weight
        return
    # Adding whole runs avoids waiting on the same counter pixel after pixel.
    first = 0
    for col in range(1, len(piece) + 1):
        if col == len(piece) or piece[col] != piece[first]:
            totals[piece[first], 0] += col - first
            totals[piece[first], 1] += (col - first) * weight
            first = col


@kernel
def count_spans(
    labels: np.ndarray,
    classes: int,
    spans: np.ndarray,
    areas: np.ndarray,
    rows: np.ndarray,
    edges: np.ndarray,
) -> np.ndarray:
    """Return rows of (zone, class, pixels, area) for each sequence of spans that have one zone.

    A span is (zone, row, start, stop, weight). The last three arguments are a `CellAreas`.
    """
    totals, found = np.zeros((classes, 2), np.int64), []
    for number in range(len(spans)):
        zone, row, start, stop, weight = spans[number]
        cell = 0
        while start < stop:
            while edges[cell + 1] <= start:
                cell += 1
            piece = labels[row, start : min(stop, edges[cell + 1])]
            _tally_piece(piece, weight * areas[rows[row], cell], totals)
            start += len(piece)
        if number + 1 == len(spans) or spans[number + 1, 0] != zone:
            for index in range(classes):
                if totals[index, 0]:
                    found.append((zone, index, totals[index, 0], totals[index, 1]))
                    totals[index] = 0
    return np.array(found).reshape(-1, 4)


@kernel
def sum_spans(features: np.ndarray, nodata: np.ndarray, spans: np.ndarray, zones: int) -> np.ndarray:
    """Return the weighted sums, weights and pixels (band, zone) of the features that have data."""
    totals = np.zeros((len(features), zones, 3))
    for band, plane in enumerate(features):
        gap, found = nodata[band], totals[band]
        for span in range(len(spans)):
            zone, weight, total, pixels = np.uintp(spans[span, 0]), spans[span, 4], 0.0, 0
            for col in range(np.uintp(spans[span, 2]), np.uintp(spans[span, 3])):
                value = np.float64(plane[np.uintp(spans[span, 1]), col])
                is_clear = (value != gap) & (abs(value) < np.inf)
                total += value if is_clear else 0.0
                pixels += is_clear
            found[zone, 0] += weight * total
            found[zone, 1] += weight * pixels
            found[zone, 2] += pixels
    return totals.transpose(2, 0, 1)
