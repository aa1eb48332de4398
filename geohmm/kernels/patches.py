"""Patches: groups of pixels of one class that share sides, held as runs along the rows."""

import heapq

import numpy as np

from geohmm.kernels.jit import helper, kernel


@helper
def _root(parent: np.ndarray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def run_contacts(row: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """(earlier run, later run, pixels of shared border) for runs that are sorted by row and start."""
    contacts = np.empty((3 * len(row) + 1, 3), np.int32)
    found = 0
    # Each candidate is stored and then kept or not: on a speckled map a branch is a coin toss.
    for run in range(1, len(row)):
        contacts[found, 0], contacts[found, 1], contacts[found, 2] = run - 1, run, 1
        found += (row[run - 1] == row[run]) & (stop[run - 1] == start[run])
    upper = lower = 0
    while lower < len(row):
        overlap = min(stop[upper], stop[lower]) - max(start[upper], start[lower])
        gap = row[lower] - row[upper]
        contacts[found, 0], contacts[found, 1], contacts[found, 2] = upper, lower, overlap
        found += (gap == 1) & (overlap > 0)
        upper_ends_first = (gap > 1) | ((gap == 1) & (stop[upper] <= stop[lower]))
        upper += upper_ends_first
        lower += 1 - upper_ends_first
    return contacts[:found]


@kernel
def number_patches(value: np.ndarray, contacts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join touching pieces of one value: each piece's patch, and each patch's first piece."""
    parent = np.arange(len(value)).astype(np.int32)
    alike = np.empty(len(contacts) + 1, np.int32)
    found = 0
    for contact in range(len(contacts)):
        alike[found] = contact
        found += value[contacts[contact, 0]] == value[contacts[contact, 1]]
    for contact in alike[:found]:
        one, other = _root(parent, contacts[contact, 0]), _root(parent, contacts[contact, 1])
        parent[max(one, other)] = min(one, other)
    first = np.empty(len(value), np.int32)
    patches = 0
    for piece in range(len(value)):
        if parent[piece] == piece:
            first[patches], parent[piece] = piece, patches
            patches += 1
        else:
            parent[piece] = parent[parent[piece]]  # an earlier piece, which already holds its patch
    return parent, first[:patches]


@kernel
def sum_by_patch(patch: np.ndarray, amounts: np.ndarray, patches: int) -> np.ndarray:
    """Exact integer sums, which `np.bincount` does not give."""
    sums = np.zeros(patches, np.int64)
    for piece in range(len(patch)):
        sums[patch[piece]] += amounts[piece]
    return sums


@kernel
def paint_runs(
    block: np.ndarray,
    row: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    patch: np.ndarray,
    value: np.ndarray,
) -> None:
    """Give each run's pixels the `value` of its `patch`."""
    for run in range(len(row)):
        block[row[run], start[run] : stop[run]] = value[patch[run]]


@kernel
def borders_of_small(patch: np.ndarray, contacts: np.ndarray, small: np.ndarray) -> np.ndarray:
    """The contacts between pieces as contacts between patches, of which at least one is small."""
    borders = np.empty_like(contacts)
    found = 0
    for contact in range(len(contacts)):
        one, other = patch[contacts[contact, 0]], patch[contacts[contact, 1]]
        borders[found, 0], borders[found, 1], borders[found, 2] = one, other, contacts[contact, 2]
        found += (one != other) & (small[one] | small[other])
    return borders[:found]


@helper
def _neighbour_lists(borders: np.ndarray, small: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each small patch's (neighbour, border length) pairs, and where they start."""
    starts = np.zeros(len(small) + 2, np.int32)
    for border in range(len(borders)):
        for side in range(2):
            starts[borders[border, side] + 2] += small[borders[border, side]]
    for patch in range(2, len(starts)):
        starts[patch] += starts[patch - 1]
    spare = starts[-1]  # large patches write here, which spares a branch
    neighbours = np.empty((spare + 1, 2), np.int32)
    for border in range(len(borders)):
        for side in range(2):
            patch = borders[border, side]
            at = spare + small[patch] * (starts[patch + 1] - spare)
            neighbours[at, 0], neighbours[at, 1] = borders[border, 1 - side], borders[border, 2]
            starts[patch + 1] += small[patch]
    return neighbours, starts


@helper
def _scramble(number: int) -> int:
    return (number * 0x9E3779B1) & 0xFFFFFFFF


@helper
def _turn(pixels: int, first_pixel: int) -> int:
    """Smaller patches go first. Ties go by strips of 32 rows, which stay in the cache, and are shuffled
    within a strip, since reading order would make the map drift one way."""
    row, col = first_pixel >> 32, first_pixel & 0xFFFFFFFF
    return (
        min(pixels, 2**23 - 1) << 40 | (row >> 5 & 0x7FFF) << 25 | _scramble(col << 5 | row & 31) & 0x1FFFFFF
    )


@kernel
def turns_of(pixels: np.ndarray, first_pixel: np.ndarray) -> np.ndarray:
    turns = np.empty(len(pixels), np.int64)
    for patch in range(len(pixels)):
        turns[patch] = _turn(pixels[patch], first_pixel[patch])
    return turns


@helper
def _longest_border(
    around: np.ndarray, kind: np.ndarray, codes: np.ndarray, shared: np.ndarray, turn: int
) -> int:
    """The class with most border among the (patch, length) pairs `around`; `shared` is scratch."""
    for at in range(len(around)):
        shared[kind[around[at, 0]]] += around[at, 1]
    most, best = 0, -1
    for at in range(len(around)):
        candidate = kind[around[at, 0]]
        # Settling ties by class order would swell the areas of the low codes.
        score = shared[candidate] << 32 | _scramble(_scramble(turn >> 8) * (2 * codes[candidate] + 1))
        if score > most or (score == most and candidate < best):
            most, best = score, candidate
    for at in range(len(around)):
        shared[kind[around[at, 0]]] = 0
    return best


@kernel
def absorb_small(
    kind: np.ndarray,
    codes: np.ndarray,
    area: np.ndarray,
    pixels: np.ndarray,
    first_pixel: np.ndarray,
    is_cut: np.ndarray,
    borders: np.ndarray,
    queue: np.ndarray,
    min_area: int,
) -> np.ndarray:
    """Smallest first, give each patch under `min_area` the class that it shares most border with.

    A patch's code is `codes[kind]`, and `queue` lists the small patches in turn. Returns the patch that
    each has become part of, whose `area`, `pixels`, `first_pixel` and `is_cut` are updated in place.

    A patch that `is_cut` by the block's edge is put off when its turn comes, and so is any patch that
    then lies beside one put off. All other merges are those that the uncut map would see, so a second
    call on what is left of all blocks gives exactly the uncut result.
    """
    neighbours, starts = _neighbour_lists(borders, area < min_area)
    parent = np.arange(len(kind)).astype(np.int32)
    next_member = parent.copy()  # a ring through the members of each merged patch
    put_off = np.zeros(len(kind), np.bool_)
    shared, around = np.zeros(len(codes), np.int64), np.empty_like(neighbours)
    queued = turns_of(pixels[queue], first_pixel[queue])
    regrown = [(np.int64(0), np.int64(0)) for _ in range(0)]
    taken = 0
    while taken < len(queue) or regrown:
        if regrown and (taken == len(queue) or regrown[0][0] < queued[taken]):
            turn, patch = heapq.heappop(regrown)
        else:
            turn, patch = queued[taken], np.int64(queue[taken])
            taken += 1
        if parent[patch] != patch or _turn(pixels[patch], first_pixel[patch]) != turn:
            continue

        count, member, waits = 0, patch, is_cut[patch]
        while True:
            for at in range(starts[member], starts[member + 1]):
                other = _root(parent, neighbours[at, 0])
                if count and other == around[count - 1, 0]:
                    around[count - 1, 1] += neighbours[at, 1]
                elif other != patch:
                    around[count, 0], around[count, 1] = other, neighbours[at, 1]
                    waits |= put_off[other]
                    count += 1
            member = next_member[member]
            if member == patch:
                break
        put_off[patch] = waits
        if waits or count == 0:
            continue

        best = kind[around[0, 0]]
        if count > 1:
            best = _longest_border(around[:count], kind, codes, shared, turn)
        for at in range(count):
            other = _root(parent, around[at, 0])
            if other != patch and kind[other] == best:
                parent[patch] = other
                area[other] += area[patch]
                pixels[other] += pixels[patch]
                first_pixel[other] = min(first_pixel[other], first_pixel[patch])
                is_cut[other] |= is_cut[patch]
                next_member[other], next_member[patch] = next_member[patch], next_member[other]
                patch = np.int64(other)
        if area[patch] < min_area:
            heapq.heappush(regrown, (_turn(pixels[patch], first_pixel[patch]), patch))
    for node in range(len(parent)):
        parent[node] = _root(parent, node)
    return parent


@kernel
def follow_rings(
    row: np.ndarray, start: np.ndarray, stop: np.ndarray, partner: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Closed rings around runs that are sorted by patch, row and start; a patch's shell comes first.

    With n runs, corner `k * n + run` is the run's top left, bottom left, top right or bottom right for
    k = 0 to 3, and `partner` gives the corner that it is joined to along its grid line. Returns the
    vertices (x, y), the rings' offsets into them, and a run of each ring.
    """
    runs = len(row)
    vertices = np.empty((5 * runs, 2), np.int32)
    offsets, ring_run = np.zeros(runs + 1, np.int64), np.empty(runs, np.int64)
    seen = np.zeros(runs, np.bool_)
    used = rings = 0
    for first in range(runs):
        if seen[first]:
            continue
        run, is_left = first, True
        while True:  # down the left ends of runs and up their right ends
            seen[run] |= is_left
            x, y = (start[run], row[run] + 1) if is_left else (stop[run], row[run])
            side, run = divmod(partner[run + (runs if is_left else 2 * runs)], runs)
            is_left = side < 2
            next_x = start[run] if is_left else stop[run]
            if next_x != x:
                vertices[used, 0], vertices[used, 1] = x, y
                vertices[used + 1, 0], vertices[used + 1, 1] = next_x, y
                used += 2
            if run == first and is_left:
                break
        vertices[used, 0], vertices[used, 1] = vertices[offsets[rings], 0], vertices[offsets[rings], 1]
        used += 1
        ring_run[rings], offsets[rings + 1] = first, used
        rings += 1
    return vertices[:used], offsets[: rings + 1], ring_run[:rings]
