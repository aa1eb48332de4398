"""Fill a series' gaps onto a calendar, add indices and project, a run of pixels at a time.

Filling and projecting are both linear. What a clear date adds to a pixel depends only on the clear dates
before and after it, which neighbouring pixels mostly share, and a cloudy date costs nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from geohmm.kernels.jit import borrowing, helper, kernel
from geohmm.kernels.lanes import WIDTH, any_lane, as_floats, at_least, load, log, sqrt, store, where

RUN = 5 * WIDTH  # not a power of two, or the bands of one pixel would compete for one set of the cache
NO_PLANE = -32768
CHOSEN, BEFORE, PAIR, CLEAR, COVERED, MOST, BEST = TALLIES = range(7)


class Plan(NamedTuple):
    """How one scene's bands become one model's features.

    Observations are the bands, then the indices of `pairs`. Variable v is observed in
    `sources[first_source[v] : first_source[v + 1]]`, in order of time, and is wanted as the features
    `targets[first_target[v] : first_target[v + 1]]`.
    """

    gain: np.ndarray  # (band,): value = stored x gain + shift
    shift: np.ndarray
    nodata: np.ndarray
    images: np.ndarray  # (band,): a number that the bands of one sensor and date share
    pairs: np.ndarray  # (index, 2): the bands of each normalised difference
    spikes: np.ndarray  # (variable,): above 0, a date is a gap if it is this far above both its neighbours
    roots: np.ndarray  # (variable,): whether its square root is taken
    floors: np.ndarray  # (variable,): above 0, it is taken in logs from there up
    timed: np.ndarray  # (variable,): whether it counts towards the dates that a pixel has
    alike: np.ndarray  # the edges of the runs of variables that have one sensor and the same dates
    first_source: np.ndarray
    sources: np.ndarray
    source_days: np.ndarray
    first_target: np.ndarray
    targets: np.ndarray
    target_days: np.ndarray
    later: np.ndarray  # (source,): the first of its variable's targets that is not earlier
    seen: np.ndarray  # (target,): the feature that gets its weight, or the row after the last
    reach: tuple[float, float]  # days from a clear date, over which a weight falls from 1 to 0
    fades: bool  # a value goes to its `usual` one as its weight falls
    usual: np.ndarray  # (feature,)
    fewest: int  # clear dates that a pixel needs
    coverage: float  # and the mean weight


class Room(NamedTuple):
    """The kernels' scratch arrays, for one run of pixels."""

    observed: np.ndarray  # (band and index, RUN)
    is_seen: np.ndarray  # (band and index,): whether any pixel has it
    nearest: np.ndarray  # (source + 1, RUN)
    shares: np.ndarray  # (target,)
    slopes: np.ndarray  # (variable + 1, plane), and then the constant
    tallies: np.ndarray  # (tally, RUN)
    rows: np.ndarray  # (variable,) of `observed`, for one date


@borrowing
def observe(stored: np.ndarray, start: int, plan: Plan, room: Room) -> None:
    """Put a run of pixels into `room.observed`, with NaN for gaps and spikes."""
    observed, count = room.observed, min(RUN, stored.shape[1] - start)
    for band in range(len(stored)):
        source, target = stored[band, start : start + count], observed[band]
        gap, gain, shift, present = plan.nodata[band], plan.gain[band], plan.shift[band], False
        for x in range(count):
            value = np.float32(source[x])
            seen = (source[x] != gap) & (abs(value) < np.inf)
            target[x] = value * gain + shift if seen else np.float32(np.nan)
            present |= seen
        room.is_seen[band] = present
    for v in range(len(plan.spikes)):
        for x in range(0, count if plan.spikes[v] else 0, WIDTH):
            _drop_spikes(plan, v, observed, x, room.nearest)
    for index in range(len(plan.pairs)):
        first, second, row = plan.pairs[index, 0], plan.pairs[index, 1], len(stored) + index
        room.is_seen[row] = room.is_seen[first] and room.is_seen[second]
        for x in range(0, count, WIDTH):
            a, b = load(observed, (first, x)), load(observed, (second, x))
            # Corrected reflectance can be negative, and a sum near zero would give any value.
            total = at_least(at_least(a, 0 - a) + at_least(b, 0 - b), 1e-30)
            store(observed, (row, x), (a - b) / total if room.is_seen[row] else a + b)
    for v in range(len(plan.floors)):
        for t in range(plan.first_source[v], plan.first_source[v + 1]):
            row = plan.sources[t]
            for x in range(0, count if room.is_seen[row] else 0, WIDTH):
                seen = load(observed, (row, x))
                if plan.roots[v]:
                    store(observed, (row, x), sqrt(at_least(seen, 0)))
                elif plan.floors[v]:
                    store(observed, (row, x), where(seen == seen, log(at_least(seen, plan.floors[v])), seen))


@borrowing
def _drop_spikes(plan: Plan, v: int, observed: np.ndarray, x: int, nearest: np.ndarray) -> None:
    bands = plan.sources[plan.first_source[v] : plan.first_source[v + 1]]
    before = after = as_floats(np.nan)
    for t in range(len(bands)):
        store(nearest, (t, 0), before)
        value = load(observed, (bands[t], x))
        before = where(value == value, value, before)
    for t in range(len(bands) - 1, -1, -1):
        before, value = load(nearest, (t, 0)), load(observed, (bands[t], x))
        higher = where(after > before, after, where(before == before, before, after))
        is_spike = value - higher > plan.spikes[v]
        if any_lane(is_spike):
            for band in range(len(plan.images)):
                if plan.images[band] == plan.images[bands[t]]:
                    store(observed, (band, x), where(is_spike, np.nan, load(observed, (band, x))))
        after = where(is_spike, after, where(value == value, value, after))


@borrowing
def _weigh(plan: Plan, v: int, before: int, t: int, after: int, shares: np.ndarray) -> Any:
    """Share out variable v's source t among the targets between its clear neighbours, like `numpy.interp`.

    A neighbour that is not among the variable's sources is none. Return the span of those targets, and the
    source's part of their mean weight.
    """
    has_before, has_after = before >= plan.first_source[v], after < plan.first_source[v + 1]
    first = plan.later[before] if has_before else plan.first_target[v]
    last = plan.later[after] if has_after else plan.first_target[v + 1]
    covered, (near, far) = 0.0, plan.reach
    for i in range(first, last):
        day, is_earlier = plan.target_days[i], i < plan.later[t]
        distance, share = abs(day - plan.source_days[t]), 1.0
        if has_before if is_earlier else has_after:
            other = abs(day - plan.source_days[before if is_earlier else after])
            distance, share = min(distance, other), other / (distance + other)
        weighed = share * min(max((far - distance) / (far - near), 0), 1)
        shares[i], covered = weighed if plan.fades else share, covered + weighed
    return first, last, covered / (plan.first_target[v + 1] - plan.first_target[v])


@borrowing
def _add(plan: Plan, room: Room, v: int, count: int, pixels: int, terms: np.ndarray, out: np.ndarray) -> None:
    """Add `count` variables from v, which have the same gaps, to the chosen pixels of `out` (pixel, ...).

    With `terms` (2, target, plane), each target's slope and constant, it holds planes, and else features.
    """
    observed, nearest, tallies = room.observed, room.nearest, room.tallies
    start, dates = plan.first_source[v], plan.first_source[v + 1] - plan.first_source[v]
    tallies[BEFORE], tallies[CLEAR], tallies[COVERED], nearest[dates] = -1, 0, 0, start + dates
    for t in range(dates - 1, -1, -1):
        for x in range(0, pixels, WIDTH):
            value = load(observed, (plan.sources[start + t], x))
            store(nearest, (t, x), where(value == value, as_floats(start + t), load(nearest, (t + 1, x))))
    for t in range(start, start + dates):
        if not room.is_seen[plan.sources[t]]:
            continue
        for x in range(0, pixels, WIDTH):  # each pixel's two neighbours as one number, or 0 for a gap
            value, before = load(observed, (plan.sources[t], x)), load(tallies, (BEFORE, x))
            pair = (before + 1) * (start + dates + 1) + load(nearest, (t - start + 1, x))
            store(tallies, (PAIR, x), where(value == value, pair * load(tallies, (CHOSEN, x)), 0))
        pairs, end, known, weight = tallies[PAIR], np.uintp(0), np.float32(0), 0.0
        while end < pixels:
            left = end
            while end < pixels and pairs[end] == pairs[left]:
                end += np.uintp(1)
            if pairs[left]:
                if pairs[left] != known:
                    earlier, later = int(tallies[BEFORE, left]), int(nearest[t - start + 1, left])
                    first, last, weight = _weigh(plan, v, earlier, t, later, room.shares)
                    _sum_terms(plan, room, v, count if len(terms) else 0, first, last, terms)
                    known = pairs[left]
                for k in range(count):
                    room.rows[k] = plan.sources[t + k * dates]
                if len(terms):
                    _add_planes(observed, room.rows[:count], room.slopes, left, end, out)
                else:
                    _add_features(plan, room, v, count, first, last, left, end, out)
                for x in range(left, end):
                    tallies[BEFORE, x] = t
                    tallies[CLEAR, x] += np.float32(1)
                    tallies[COVERED, x] += np.float32(weight)
    for x in range(pixels):
        if tallies[CHOSEN, x] and plan.timed[v]:
            tallies[MOST, x] = max(tallies[MOST, x], tallies[CLEAR, x])
            tallies[BEST, x] = max(tallies[BEST, x], tallies[COVERED, x])
        if tallies[CHOSEN, x] and not (tallies[CLEAR, x] or plan.fades or len(terms)):
            for i in range(plan.first_target[v], plan.first_target[v + count]):
                out[x, plan.targets[i]] = np.nan


@helper
def _sum_terms(plan: Plan, room: Room, v: int, count: int, first: int, last: int, terms: np.ndarray) -> None:
    constant, targets = as_floats(0), plan.first_target[v + 1] - plan.first_target[v]
    for k in range(count):
        slope = as_floats(0)
        for i in range(first, last):
            slope += load(terms, (0, i + k * targets, 0)) * room.shares[i]
            constant += load(terms, (1, i + k * targets, 0)) * room.shares[i]
        store(room.slopes, (k, 0), slope)
    store(room.slopes, (count, 0), constant)


@helper
def _add_planes(
    observed: np.ndarray, rows: np.ndarray, slopes: np.ndarray, left: int, end: int, out: np.ndarray
) -> None:
    for x in range(left, end, np.uintp(2)):  # two pixels share the loads of the slopes
        y, constant = min(x + np.uintp(1), end - np.uintp(1)), load(slopes, (len(rows), 0))
        one, other = load(out, (x, 0)) + constant, load(out, (y, 0)) + constant
        for k in range(len(rows)):
            slope = load(slopes, (k, 0))
            one, other = one + slope * observed[rows[k], x], other + slope * observed[rows[k], y]
        store(out, (x, 0), one)
        store(out, (y, 0), other)


@helper
def _add_features(
    plan: Plan, room: Room, v: int, count: int, first: int, last: int, left: int, end: int, out: np.ndarray
) -> None:
    targets = plan.first_target[v + 1] - plan.first_target[v]
    for i in range(first, last):
        share, seen = room.shares[i], np.uintp(plan.seen[i])
        for x in range(left, end):
            out[x, seen] += share
        for k in range(count):
            target, row = np.uintp(plan.targets[np.uintp(i + k * targets)]), room.rows[k]
            for x in range(left, end):
                out[x, target] += share * (room.observed[row, x] - plan.usual[target])


@kernel
def _fill_run(
    stored: np.ndarray, start: int, plan: Plan, room: Room, terms: np.ndarray, out: np.ndarray
) -> None:
    """Add all variables to `out`, as in `_add`. A pixel with too few clear dates becomes NaN."""
    observed, pixels, chosen = room.observed, min(RUN, stored.shape[1] - start), room.tallies[CHOSEN]
    observe(stored, start, plan, room)
    room.tallies[MOST:] = 0
    for group in range(len(plan.alike) - 1):
        v, end = plan.alike[group], plan.alike[group + 1]
        dates = plan.first_source[v + 1] - plan.first_source[v]
        for x in range(0, pixels, WIDTH):
            agree = as_floats(1)
            for t in range(plan.first_source[v + 1], plan.first_source[end]):
                a, b = load(observed, (plan.sources[t], x)), load(observed, (plan.sources[t - dates], x))
                agree = where(as_floats(a == a) == as_floats(b == b), agree, 0)
            store(room.tallies, (CHOSEN, x), agree)
        _add(plan, room, v, end - v, pixels, terms, out)
        if not chosen[:pixels].all():  # a sensor's variables nearly always have the same gaps
            chosen[:] = 1 - chosen
            for one in range(v, end):
                _add(plan, room, one, 1, pixels, terms, out)
    for x in range(pixels):
        if room.tallies[MOST, x] < plan.fewest or room.tallies[BEST, x] < plan.coverage - 1e-5:
            out[x] = np.nan


@kernel
def fill(stored: np.ndarray, plan: Plan, room: Room, out: np.ndarray) -> None:
    """Add the features of `stored` (band, pixel) to the usual ones in `out` (pixel, feature + 1)."""
    for start in range(0, len(out), RUN):
        _fill_run(stored, start, plan, room, np.empty((0, 0, 0), np.float32), out[start : start + RUN])


@kernel
def fill_and_project(
    stored: np.ndarray, plan: Plan, room: Room, terms: np.ndarray, usual: np.ndarray, out: np.ndarray
) -> None:
    """Round up to 32 planes into `out` (plane, pixel) of int16. `usual` (RUN, 32) are those of no data."""
    found = np.empty_like(usual)
    for start in range(0, stored.shape[1], RUN):
        for x in range(RUN):
            store(found, (x, 0), load(usual, (x, 0)))
        _fill_run(stored, start, plan, room, terms, found)
        for plane in range(len(out)):
            target = out[plane, start : start + RUN]
            for x in range(len(target)):
                value = found[x, plane]
                target[x] = NO_PLANE if np.isnan(value) else np.int16(np.rint(min(max(value, -32767), 32767)))
