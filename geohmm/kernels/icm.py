"""Sweeps in which each pixel takes its best class given its neighbours' labels."""

import numpy as np

from geohmm.kernels.jit import kernel
from geohmm.kernels.lanes import WIDTH, any_lane, as_bytes, as_floats, at_least, load, log, store, where
from geohmm.kernels.posteriors import exponentiate
from geohmm.legend import NODATA

PARITY = (np.arange(WIDTH) % 2).astype(np.uint8)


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
                    sides = (
                        load(labels, (y - 1, x)), load(labels, (y + 1, x)),
                        load(labels, (y, x - 1)), load(labels, (y, x + 1)),
                    )  # fmt: skip
                    corners = (
                        load(labels, (y - 1, x - 1)), load(labels, (y - 1, x + 1)),
                        load(labels, (y + 1, x - 1)), load(labels, (y + 1, x + 1)),
                    )  # fmt: skip
                    found = 0  # the classes that some pixel has as a neighbour, listed in `present`
                    for k in range(classes):
                        count = as_bytes(0)
                        for side in sides:
                            count += as_bytes(side == k)
                        if neighbours == 8:
                            for corner in corners:
                                count += as_bytes(corner == k)
                        store(counts, (k, 0), count)
                        present[found] = k
                        found += any_lane(count > 0)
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
    """Fill `out` with scores + log(1 + each class's count in a 9 x 9 window whose edges have half weight)."""
    rows, classes, cols = scores.shape
    # Such a window is the mean of four of 8 x 8. `eights` is a running count over rows y - 3 to y + 4.
    eights = np.zeros((classes, cols), np.uint8)
    columns = np.zeros(cols + 2 * WIDTH, np.uint8)
    for y in range(-4, rows):
        for k in range(classes):
            for x in range(0, cols, WIDTH):
                earlier = later = load(eights, (k, x))
                if y + 4 < rows:
                    later += as_bytes(load(labels, (y + 4, x)) == k)
                if y >= 4:
                    later -= as_bytes(load(labels, (y - 4, x)) == k)
                store(eights, (k, x), later)
                store(columns, (WIDTH + x,), earlier + later)
            if y < 0:
                continue
            for x in range(0, cols, WIDTH):
                centre, inner = WIDTH + x, as_bytes(0)
                for column in range(centre - 3, centre + 4):
                    inner += load(columns, (column,))
                outer = inner + load(columns, (centre - 4,)) + load(columns, (centre + 4,))
                score = load(scores, (y, k, x))
                if any_lane(outer > 0):
                    score += log((as_floats(inner) + as_floats(outer)) * 0.25 + 1)
                store(out, (y, k, x), score)


@kernel
def add_neighbour_evidence(
    scores: np.ndarray, pairs: np.ndarray, steps: np.ndarray, room: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with scores + `log sum_m pairs[k, m] likelihood_i[m]` for each neighbour i and class k."""
    rows, classes, cols = scores.shape
    likelihood, evidence = room[:1], room[1:4]  # the evidence of three rows in turn
    no_bias = np.zeros(classes, np.float32)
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
            if y < 2:
                continue
            for x in range(0, cols, WIDTH):
                score = load(scores, (y - 1, k, x))
                for i in range(len(steps)):
                    score += load(evidence, ((y - 1 + steps[i, 0]) % 3, k, x + steps[i, 1]))
                store(out, (y - 1, k, x), score)
