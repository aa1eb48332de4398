"""Sweeps in which each pixel takes its best class given its neighbours' labels."""

import numpy as np

from geohmm.kernels.jit import helper, kernel
from geohmm.kernels.lanes import WIDTH, any_lane, as_bytes, as_floats, at_least, load, log, store, where
from geohmm.kernels.posteriors import exponentiate
from geohmm.legend import NODATA

PARITY = (np.arange(WIDTH) % 2).astype(np.uint8)


@helper
def _neighbour_counts(
    labels: np.ndarray, y: int, x: int, neighbours: int, counts: np.ndarray, present: np.ndarray
) -> int:
    """Fill `counts` for each class; list the classes that have any in `present`, and return how many."""
    up, down = load(labels, (y - 1, x)), load(labels, (y + 1, x))
    left, right = load(labels, (y, x - 1)), load(labels, (y, x + 1))
    up_left, up_right = load(labels, (y - 1, x - 1)), load(labels, (y - 1, x + 1))
    down_left, down_right = load(labels, (y + 1, x - 1)), load(labels, (y + 1, x + 1))
    found = 0
    for k in range(len(counts)):
        count = as_bytes(up == k) + as_bytes(down == k) + as_bytes(left == k) + as_bytes(right == k)
        if neighbours == 8:
            count += as_bytes(up_left == k) + as_bytes(up_right == k)
            count += as_bytes(down_left == k) + as_bytes(down_right == k)
        store(counts, (k, 0), as_floats(count))
        present[found] = k
        found += any_lane(count > 0)
    return found


@kernel
def conditional_modes(
    scores: np.ndarray,
    labels: np.ndarray,
    bonus: np.ndarray,
    neighbours: int,
    origin: tuple[int, int],
    add_only: bool,
) -> None:
    """Update `labels` in four colours, by the parity of the scene's rows and then of its columns.

    Class k scores `bonus[k, m]` more for each neighbour of class m; a `bonus` of one column holds
    the diagonal alone. With `add_only`, the bonus goes into `scores` and the labels stay.
    """
    rows, classes, cols = scores.shape
    counts, present = np.empty((classes, WIDTH), np.float32), np.empty(classes, np.intp)
    parity = load(PARITY, (0,))
    for row_colour in range(2):
        for y in range(2 + (row_colour + origin[0]) % 2, rows - 2, 2):
            for column_colour in range(1 if add_only else 2):
                for x in range(0, cols, WIDTH):
                    found = _neighbour_counts(labels, y, x, neighbours, counts, present)
                    peak, best = as_floats(-np.inf), as_bytes(NODATA)
                    for k in range(classes):
                        score = load(scores, (y, k, x))
                        if bonus.shape[1] == 1:
                            score += load(counts, (k, 0)) * bonus[k, 0]
                        else:
                            for i in range(found):
                                score += load(counts, (present[i], 0)) * bonus[k, present[i]]
                        if add_only:
                            store(scores, (y, k, x), score)
                        best = where(score > peak, k, best)
                        peak = at_least(peak, score)
                    if not add_only:
                        due = parity == (column_colour + origin[1]) % 2
                        store(labels, (y, x), where(due, best, load(labels, (y, x))))


@kernel
def add_local_prior(scores: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    """`out` = scores + log of 1 + each class's count in a 9 x 9 window whose edges have half weight."""
    rows, classes, cols = scores.shape
    # Such a window is the mean of four of 8 x 8. `eights` is a running count over rows y - 3 to y + 4.
    eights = np.zeros((classes, cols), np.uint8)
    columns = np.zeros((classes, cols + 2 * WIDTH), np.uint8)
    for y in range(-4, rows):
        for k in range(classes):
            for x in range(0, cols, WIDTH):
                earlier = later = load(eights, (k, x))
                if y + 4 < rows:
                    later += as_bytes(load(labels, (y + 4, x)) == k)
                if y >= 4:
                    later -= as_bytes(load(labels, (y - 4, x)) == k)
                store(eights, (k, x), later)
                store(columns, (k, WIDTH + x), earlier + later)
        for k in range(classes if y >= 0 else 0):
            for x in range(WIDTH, cols + WIDTH, WIDTH):
                inner = as_bytes(0)
                for column in range(x - 3, x + 4):
                    inner += load(columns, (k, column))
                outer = inner + load(columns, (k, x - 4)) + load(columns, (k, x + 4))
                score = load(scores, (y, k, x - WIDTH))
                if any_lane(outer > 0):
                    score += log((as_floats(inner) + as_floats(outer)) * 0.25 + 1)
                store(out, (y, k, x - WIDTH), score)


@kernel
def add_neighbour_evidence(
    scores: np.ndarray, pairs: np.ndarray, steps: np.ndarray, room: np.ndarray, out: np.ndarray
) -> None:
    """`out` = scores + `log sum_m pairs[k, m] likelihood_i[m]` for each neighbour i and class k."""
    rows, classes, cols = scores.shape
    likelihood, evidence, no_bias = (
        room[:1],
        room[1:4],
        np.zeros(classes, np.float32),
    )  # of three rows in turn
    out[0] = out[-1] = np.nan
    for y in range(rows):
        for k in range(classes):
            for x in range(0, cols, WIDTH):
                store(likelihood, (0, k, x), load(scores, (y, k, x)))
        exponentiate(likelihood, 1.0, no_bias)
        for k in range(classes):
            for x in range(0, cols, WIDTH):
                mixed = as_floats(0)
                for m in range(classes):
                    mixed += load(likelihood, (0, m, x)) * pairs[k, m]
                store(evidence, (y % 3, k, x), where(mixed > 0, log(mixed), 0))
        for k in range(classes if y > 1 else 0):
            for x in range(0, cols, WIDTH):
                score = load(scores, (y - 1, k, x))
                for i in range(len(steps)):
                    score += load(evidence, ((y - 1 + steps[i, 0]) % 3, k, x + steps[i, 1]))
                store(out, (y - 1, k, x), score)
