"""The decoders of the Markov mesh (Baumgartner et al. 2016).

They are complete enumeration propagation (equations 17 and 18) and path-constrained Viterbi (algorithm 1).
"""

from typing import Any, NamedTuple

import numpy as np

from geohmm.kernels.jit import helper, kernel
from geohmm.kernels.lanes import WIDTH, as_floats, highest_lane, load, store, transpose, vectors, where

FLOOR = 1e-12  # keeps left x up x transition clear of float32's slow denormals


@kernel
def enumerate_states(planes: np.ndarray, transitions: np.ndarray, times: bool) -> None:
    """Replace likelihoods by priors, given the pixels above and to the left; or by priors `times` them.

    `transitions` is indexed (left, up, state). With p the normalised `prior x likelihood`,
    `prior[k] = sum_mn transitions[m, n, k] p_left[m] p_up[n]`. The tile is swept 32 rows at a time, each
    row one step behind the row above, so that the lanes of a vector are an anti-diagonal.
    """
    rows, classes, cols = planes.shape
    wide = cols + 2 * WIDTH  # the first and last diagonals stick out of the tile, where the likelihood is 0
    uniform, skew = 1 / classes, classes * wide - 1
    padded = np.empty((WIDTH * classes, wide), np.float32)  # a line for each of the rows' classes
    skewed = np.empty((WIDTH, classes, WIDTH), np.float32)
    predicted = np.empty_like(skewed)
    # Lanes start at column 1, and column 0 holds the row above them all, so "up" starts at column 0.
    state = np.empty((classes, 2 * WIDTH), np.float32)
    ups, lefts = vectors(state, 0), vectors(state, 1)
    above = np.full((classes, wide), uniform, np.float32)
    for top in range(0, rows, WIDTH):
        state[:] = uniform
        for line in range(len(padded)):
            store(padded, (line, 0), 0)
            store(padded, (line, wide - WIDTH), 0)
            for x in range(0, cols, WIDTH):
                store(padded, (line, WIDTH + x), load(planes, (top, line, x)))
        for first in range(WIDTH, wide, WIDTH):
            for k in range(classes):
                transpose(padded, k * wide + first, skew, skewed, k * WIDTH, classes * WIDTH)
            for step in range(WIDTH):
                prior, likelihood = vectors(predicted, 0)[step], vectors(skewed, 0)[step]
                for k in range(classes):
                    state[k, 0] = above[k, first + step]
                for k in range(0, classes, 2):  # two states at a time share their loads
                    other = min(k + 1, classes - 1)
                    one = two = as_floats(0)
                    for left in range(classes):
                        mixed_one = mixed_two = as_floats(0)
                        for up in range(classes):
                            mixed_one += ups[up] * transitions[left, up, k]
                            mixed_two += ups[up] * transitions[left, up, other]
                        one += mixed_one * lefts[left]
                        two += mixed_two * lefts[left]
                    prior[k], prior[other] = one, two
                total = as_floats(0)
                for k in range(classes):
                    total += prior[k] * likelihood[k]
                for k in range(classes):
                    lefts[k] = where(total > 0, prior[k] * likelihood[k] * (1 / total) + FLOOR, uniform)
                    above[k, first + step + 1 - WIDTH] = state[k, WIDTH]
            for k in range(classes):
                transpose(predicted, k * WIDTH, classes * WIDTH, padded, k * wide + first, skew)
        for line in range(len(padded)):
            for x in range(0, cols, WIDTH):
                value = load(padded, (line, WIDTH + x))
                store(planes, (top, line, x), value * load(planes, (top, line, x)) if times else value)


# A key holds a regret, in fixed point, above an index. One integer minimum then gives the least regret
# and its place, with no branch to mispredict.
INDEX_BITS, FIXED_POINT, LARGEST = 18, 2.0**20, 1e5
INDEX = 2**INDEX_BITS - 1
NONE = 2**61


class Search(NamedTuple):
    """Room to rank labellings. A change gives one pixel another class than its best, at some regret."""

    keys: np.ndarray  # of the changes that are not yet in `ordered`
    pixels: np.ndarray  # of each change
    classes: np.ndarray
    ordered: np.ndarray  # keys, from the least regret
    regrets: np.ndarray  # of each labelling
    parents: np.ndarray  # the labelling that each one adds a change to
    changes: np.ndarray  # that change
    upcoming: np.ndarray  # the place in `ordered` of the next change to add to each labelling
    offers: np.ndarray  # the key of the labelling that this would make


@helper
def search_room(size: int) -> Search:
    """Make room for up to `size` changes or labellings, in one array, which the compiler handles best."""
    room = np.zeros((9, size + 1), np.int64)
    return Search(room[0], room[1], room[2], room[3], room[4], room[5], room[6], room[7], room[8])


@helper
def _least(keys: np.ndarray, count: int) -> Any:
    least = NONE
    for i in range(count):
        least = min(least, keys[i])
    return least


@helper
def best_superstates(merit: np.ndarray, pixels: int, states: np.ndarray, d: int, search: Search) -> int:
    """Fill `states[d]` (pixel, rank) with the labellings of highest total `merit` (pixel, class), best first.

    Returns their number. Each is an earlier one with a further change, of more regret than those it has.
    """
    keys, ordered, upcoming, offers = search.keys, search.ordered, search.upcoming, search.offers
    count = 0
    for i in range(pixels):
        best, peak = 0, merit[i, 0]
        for k in range(1, merit.shape[1]):
            best, peak = k if merit[i, k] > peak else best, max(peak, merit[i, k])
        states[d, i, :] = best
        for k in range(merit.shape[1]):
            keys[count] = int(min(peak - merit[i, k], LARGEST) * FIXED_POINT) << INDEX_BITS | count
            search.pixels[count], search.classes[count] = i, k
            count += (k != best) & (merit[i, k] > -np.inf)
    known, parent, upcoming[0], search.regrets[0] = 0, 0, 0, 0
    for found in range(1, states.shape[2]):
        for rank in parent, found - 1:
            place = upcoming[rank]
            while True:
                if place == known:
                    ordered[known] = _least(keys, count)
                    keys[ordered[known] & INDEX] = NONE
                    known += 1
                i = search.pixels[ordered[place] & INDEX]
                if ordered[place] == NONE or states[d, i, rank] == states[d, i, 0]:
                    break
                place += 1
            upcoming[rank], offers[rank] = place, search.regrets[rank] + (ordered[place] & ~INDEX) | rank
        offer = _least(offers, found)
        if offer == NONE:
            return found
        parent = offer & INDEX
        change = ordered[upcoming[parent]] & INDEX
        for i in range(pixels):
            states[d, i, found] = states[d, i, parent]
        states[d, search.pixels[change], found] = search.classes[change]
        search.regrets[found], search.parents[found], search.changes[found] = offer - parent, parent, change
        upcoming[found] = upcoming[parent] = upcoming[parent] + 1
    return states.shape[2]


@kernel
def decode_blocks(
    scores: np.ndarray,
    last: np.ndarray,
    log_transitions: np.ndarray,
    windows: np.ndarray,
    side: int,
    paths: int,
    labels: np.ndarray,
) -> None:
    """Decode each window (top, bottom, left, right), of at most `side`, given the `last` labels around it.

    Here the label of a pixel without data is the number of classes, and `log_transitions` has one more
    index on each axis for it.
    """
    classes, table = scores.shape[1], log_transitions.ravel()
    lanes, search = -(-paths // WIDTH) * WIDTH, search_room(max(paths, side * (classes + 1)))
    states = np.zeros((2 * side, side, paths), np.uint8)
    came_from = np.zeros((2 * side, paths), np.int32)
    merit = np.zeros((side, classes + 1), np.float32)
    rows = np.zeros((side, paths), np.uint32)  # of `table`, by pixel and superstate of the last diagonal
    arrivals = np.zeros((paths, lanes), np.float32)  # (superstate, the one before): the best path's score
    steps = np.zeros_like(arrivals)  # what a single change adds to those
    single = np.zeros_like(search.keys)  # each change's row in `steps`
    totals = np.zeros(lanes, np.float32)
    search.changes[0] = len(single) - 1  # the best superstate has no change, and so the first row, of zeros
    for top, bottom, left, right in windows:
        height, width = bottom - top, right - left
        totals[:] = -np.inf
        found, totals[0] = 1, 0
        for d in range(height + width - 1):
            first, earlier = max(0, d - width + 1), max(0, d - width)
            length, start, end = min(d + 1, height) - first, top + first, left + d - first
            for i in range(length):
                y, x = start + i, end - i
                absent = last[y, x] == classes
                for k in range(classes):
                    context = log_transitions[last[y, x - 1], last[y - 1, x], k]
                    merit[i, k] = -np.inf if absent else scores[y, k, x] + context
                merit[i, classes] = 0 if absent else -np.inf
            sources, found = found, best_superstates(merit, length, states, d, search)

            # The best superstate's log-likelihood is in every path, and is left out.
            for source in range(lanes):
                arrivals[0, source], totals[source] = totals[source], -np.inf
            for i in range(length):
                y, x, best = start + i, end - i, states[d, i, 0]
                for source in range(sources):
                    beside = states[d - 1, first + i - earlier, source] if x > left else last[y, x - 1]
                    above = states[d - 1, first + i - earlier - 1, source] if y > top else last[y - 1, x]
                    rows[i, source] = (beside * (classes + 1) + above) * (classes + 1)
                    arrivals[0, source] += table[rows[i, source] + best]
            for rank in range(1, found):
                if search.parents[rank] == 0:
                    change = search.changes[rank]
                    i, k, single[change] = search.pixels[change], search.classes[change], rank
                    y, x, best = start + i, end - i, states[d, i, 0]
                    gain = scores[y, k, x] - scores[y, best, x]
                    for source in range(sources):
                        steps[rank, source] = (
                            gain + table[rows[i, source] + k] - table[rows[i, source] + best]
                        )
            for rank in range(found):
                for lane in range(0, sources, WIDTH):
                    reached = load(arrivals, (search.parents[rank], lane))
                    reached += load(steps, (single[search.changes[rank]], lane))
                    store(arrivals, (rank, lane), reached)
                    source = lane + highest_lane(reached)
                    if arrivals[rank, source] > totals[rank]:
                        totals[rank], came_from[d, rank] = arrivals[rank, source], source
        rank = 0
        for other in range(found):
            if totals[other] > totals[rank]:
                rank = other
        for d in range(height + width - 2, -1, -1):
            first = max(0, d - width + 1)
            for row in range(first, min(d + 1, height)):
                labels[top + row, left + d - row] = states[d, row - first, rank]
            rank = came_from[d, rank]
