"""Patches: groups of pixels of one value that share sides, held as runs along the rows.

Values may be any integers. A map is taken chunk by chunk, and the runs of the patches that reach a chunk's
edge are then put together by `Runs.join`, which mends the seams.
"""

import heapq
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from geohmm.kernels.jit import helper, kernel
from geohmm.kernels.runs import runs_in
from geohmm.window import Window


class Patches(NamedTuple):
    """Patches, or pieces of them. `first_pixel` is row << 32 | column, for the first in reading order."""

    value: np.ndarray
    area: np.ndarray
    pixels: np.ndarray
    first_pixel: np.ndarray

    def take(self, chosen: np.ndarray) -> "Patches":
        return Patches(*(column[chosen] for column in self))

    def merge(self, contacts: np.ndarray) -> tuple[np.ndarray, "Patches"]:
        """Join the pieces that touch and have one value. Return each piece's patch, and the patches."""
        patch, first = number_patches(self.value, contacts)
        area, pixels = np.zeros((2, len(first)), np.int64)
        patches = Patches(self.value[first], area, pixels, self.first_pixel[first])
        _add_pieces(patches, patch, self)
        return patch, patches


class Runs(NamedTuple):
    """Runs of one value along the rows of a scene, in reading order."""

    row: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    value: np.ndarray
    area: np.ndarray

    @classmethod
    def of(cls, chunk: np.ndarray, window: Window, areas: tuple, left_out: tuple[int, ...]) -> "Runs":
        """Find the runs of the chunk at `window`, but for values `left_out`. `areas` is its `CellAreas`."""
        first, length = runs_in(chunk)
        value = chunk.ravel()[first].astype(np.int64)
        row, start = np.divmod(first.astype(np.int32), chunk.shape[1])
        stop, (table, rows, edges) = start + length.astype(np.int32), areas
        before = np.pad(table.repeat(np.diff(edges), axis=1), [(0, 0), (1, 0)]).cumsum(axis=1)
        line = (rows * before.shape[1])[row]
        area = before.take(line + stop) - before.take(line + start)
        runs = cls(row + window.top, start + window.left, stop + window.left, value, area)
        return runs.take(~np.isin(value, left_out))

    @classmethod
    def join(cls, parts: Iterable["Runs"]) -> "Runs":
        """Put runs from several chunks in reading order, and make whole those that a seam has cut."""
        runs = cls(*map(np.concatenate, zip(*parts, strict=True)))
        runs = runs.take(np.lexsort([runs.start, runs.row]))
        row, start, stop, value, area = runs
        begins = np.ones(len(row), bool)
        begins[1:] = (np.diff(row) != 0) | (start[1:] != stop[:-1]) | (np.diff(value) != 0)
        first = np.flatnonzero(begins)
        return runs.take(first)._replace(
            stop=np.maximum.reduceat(stop, first), area=np.add.reduceat(area, first)
        )

    def take(self, chosen: np.ndarray) -> "Runs":
        return Runs(*(column[chosen] for column in self))

    def pieces(self) -> tuple[Patches, np.ndarray]:
        """Return the runs as pieces of patches, and the contacts between them."""
        row, start, stop, value, area = self
        pieces = Patches(value, area, (stop - start).astype(np.int64), row.astype(np.int64) << 32 | start)
        return pieces, run_contacts(row, start, stop)

    def touch(self, window: Window) -> np.ndarray:
        """Return which runs reach the edge of a window."""
        top, bottom, left, right = window
        return (self.row == top) | (self.row == bottom - 1) | (self.start == left) | (self.stop == right)


@helper
def _root(parent: np.ndarray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def run_contacts(row: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Return rows of (earlier run, later run, pixels of shared border), for runs in reading order."""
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
    """Join touching pieces of one value. Return each piece's patch, and each patch's first piece."""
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


@helper
def _add(patches: Patches, patch: int, pieces: Patches, piece: int) -> None:
    patches.area[patch] += pieces.area[piece]
    patches.pixels[patch] += pieces.pixels[piece]
    patches.first_pixel[patch] = min(patches.first_pixel[patch], pieces.first_pixel[piece])


@kernel
def _add_pieces(patches: Patches, patch: np.ndarray, pieces: Patches) -> None:
    for piece, number in enumerate(patch):
        _add(patches, number, pieces, piece)


@kernel
def paint_runs(
    chunk: np.ndarray, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray, values: np.ndarray
) -> None:
    """Give each run's pixels its value. Later runs lie on top."""
    for run, value in enumerate(values):
        chunk[rows[run], starts[run] : stops[run]] = value


@kernel
def borders_of_small(patch: np.ndarray, contacts: np.ndarray, small: np.ndarray) -> np.ndarray:
    """Turn contacts between pieces into contacts between patches, of which at least one is small."""
    borders = np.empty_like(contacts)
    found = 0
    for contact in range(len(contacts)):
        one, other = patch[contacts[contact, 0]], patch[contacts[contact, 1]]
        borders[found, 0], borders[found, 1], borders[found, 2] = one, other, contacts[contact, 2]
        found += (one != other) & (small[one] | small[other])
    return borders[:found]


@helper
def _scramble(number: int) -> int:
    return (number * 0x9E3779B1) & 0xFFFFFFFF


@kernel
def turn_of(pixels: Any, first_pixel: Any) -> Any:
    """Return a number that orders patches for merging, for one patch or for an array of them.

    Smaller patches go first. Ties go by bands of 32 rows, which stay in the cache, and are shuffled within
    a band, since reading order would make the map drift one way.
    """
    row, col = first_pixel >> 32, first_pixel & 0xFFFFFFFF
    shuffled = _scramble(col << 5 | row & 31) & 0x1FFFFFF
    return np.minimum(pixels, 2**23 - 1) << 40 | (row >> 5 & 0x7FFF) << 25 | shuffled


@helper
def _longest_border(
    around: np.ndarray, kind: np.ndarray, codes: np.ndarray, shared: np.ndarray, turn: int
) -> int:
    """Return the class with most border among the (patch, length) pairs `around`; `shared` is scratch."""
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
    patches: Patches,
    kind: np.ndarray,
    codes: np.ndarray,
    is_cut: np.ndarray,
    borders: np.ndarray,
    queue: np.ndarray,
    min_area: int,
) -> np.ndarray:
    """Give each patch under `min_area`, smallest first, the class that it shares most border with.

    A patch's value is `codes[kind]`, and `queue` lists the small patches in turn. Returns the patch that
    each has become part of, whose entries in `patches` and `is_cut` are updated in place.

    A patch that `is_cut` by the chunk's edge is put off when its turn comes, and so is any patch that
    then lies beside one put off. All other merges are those that the uncut map would see, so a second
    call on what is left of all chunks gives exactly the uncut result.
    """
    _, area, pixels, first_pixel = patches
    # Each patch heads a ring of links through its sides of the borders. Two rings join by swapping a link.
    heads = len(kind)
    link, parent = np.arange(heads + 2 * len(borders), dtype=np.int32), np.arange(heads, dtype=np.int32)
    for side in range(2 * len(borders)):
        patch = borders[side // 2, side % 2]
        link[heads + side], link[patch] = link[patch], heads + side
    put_off = np.zeros_like(is_cut)
    shared, around = np.zeros(len(codes), np.int64), np.empty_like(borders)
    queued = turn_of(pixels[queue], first_pixel[queue])
    regrown = [(0, 0)][:0]  # a heap of the turns of merged patches that are still small
    taken = 0
    while taken < len(queue) or len(regrown):
        if len(regrown) and (taken == len(queue) or regrown[0][0] < queued[taken]):
            turn, patch = heapq.heappop(regrown)
        else:
            turn, patch = queued[taken], queue[taken]
            taken += 1
        if parent[patch] != patch or turn_of(pixels[patch], first_pixel[patch]) != turn:
            continue

        count, at, waits = 0, link[patch], is_cut[patch]
        while at != patch:
            border = (at - heads) // 2
            other = _root(parent, borders[border, (at - heads + 1) % 2]) if border >= 0 else patch
            if other != patch:
                around[count, 0], around[count, 1] = other, borders[border, 2]
                waits |= put_off[other]
                count += 1
            at = link[at]
        put_off[patch] = waits
        if waits or count == 0:
            continue

        best = _longest_border(around[:count], kind, codes, shared, turn)
        for at in range(count):
            other = _root(parent, around[at, 0])
            if other != patch and kind[other] == best:
                parent[patch] = other
                _add(patches, other, patches, patch)
                is_cut[other] |= is_cut[patch]
                link[other], link[patch] = link[patch], link[other]
                patch = other
        if area[patch] < min_area:
            heapq.heappush(regrown, (turn_of(pixels[patch], first_pixel[patch]), patch))
    for node in range(heads):
        parent[node] = _root(parent, node)
    return parent


@kernel
def follow_rings(
    row: np.ndarray, start: np.ndarray, stop: np.ndarray, partner: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Trace closed rings around runs that are sorted by patch, row and start. A patch's shell comes first.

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
