"""Fill a series' gaps onto a calendar, add indices and project, a few pixels at a time."""

from typing import Any, NamedTuple

import numpy as np

from geohmm.kernels.jit import helper, kernel
from geohmm.kernels.lanes import (
    WIDTH,
    any_lane,
    as_floats,
    at_least,
    at_most,
    is_nan,
    load,
    log,
    sqrt,
    store,
    where,
)

RUN = 9 * WIDTH  # not a power of two, or the bands of one pixel would compete for one set of the cache
NO_PLANE = -32768
PLANES_AT_ONCE = 3  # their sums fill AVX2's registers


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
    follows: np.ndarray  # (variable,): whether it has the sensor and the dates of the one before
    first_source: np.ndarray
    sources: np.ndarray
    source_days: np.ndarray
    first_target: np.ndarray
    targets: np.ndarray
    target_days: np.ndarray
    earlier: np.ndarray  # (target,): how many of its variable's sources are not later than it
    seen: np.ndarray  # (target,): the feature that gets its weight, or the row after the last
    reach: tuple[float, float]  # days from a clear date, over which a weight falls from 1 to 0
    fades: bool  # a value goes to its `usual` one as its weight falls
    usual: np.ndarray  # (feature,)
    fewest: int  # clear dates that a pixel needs
    coverage: float  # and the mean weight


class Room(NamedTuple):
    """The kernels' scratch arrays. All but `observed` hold one vector of pixels."""

    observed: np.ndarray  # (band and index, RUN)
    series: np.ndarray  # (source, lane) of one variable
    days: np.ndarray  # the same for their days, or NaN
    nearest: np.ndarray  # (source, 2, lane)
    weights: np.ndarray  # (target, 2, lane) of one variable
    features: np.ndarray  # (feature + 1, lane)


@kernel
def observe(stored: np.ndarray, start: int, plan: Plan, room: Room) -> None:
    """Put a run of pixels into `room.observed`, with NaN for gaps and spikes."""
    observed, count = room.observed, min(RUN, stored.shape[1] - start)
    for band in range(len(stored)):
        source, target = stored[band, start : start + count], observed[band]
        gap, gain, shift = plan.nodata[band], plan.gain[band], plan.shift[band]
        for x in range(count):
            value = np.float32(source[x])
            seen = (source[x] != gap) & (abs(value) < np.inf)
            target[x] = value * gain + shift if seen else np.float32(np.nan)
    for v in range(len(plan.spikes)):
        for x in range(0, count if plan.spikes[v] else 0, WIDTH):
            _drop_spikes(plan, v, observed, x, room.nearest)
    for index in range(len(plan.pairs)):
        for x in range(0, count, WIDTH):
            a, b = load(observed, (plan.pairs[index, 0], x)), load(observed, (plan.pairs[index, 1], x))
            # Corrected reflectance can be negative, and a sum near zero would give any value.
            total = at_least(a, 0 - a) + at_least(b, 0 - b)
            store(observed, (len(stored) + index, x), (a - b) / at_least(total, 1e-30))


@helper
def _drop_spikes(plan: Plan, v: int, observed: np.ndarray, x: int, nearest: np.ndarray) -> None:
    bands = plan.sources[plan.first_source[v] : plan.first_source[v + 1]]
    before = after = as_floats(np.nan)
    for t in range(len(bands)):
        store(nearest, (t, 0, 0), before)
        value = load(observed, (bands[t], x))
        before = where(value == value, value, before)
    for t in range(len(bands) - 1, -1, -1):
        before, value = load(nearest, (t, 0, 0)), load(observed, (bands[t], x))
        higher = where(after > before, after, where(before == before, before, after))
        is_spike = value - higher > plan.spikes[v]
        if any_lane(is_spike):
            for band in range(len(plan.images)):
                if plan.images[band] == plan.images[bands[t]]:
                    store(observed, (band, x), where(is_spike, np.nan, load(observed, (band, x))))
        after = where(is_spike, after, where(value == value, value, after))


@helper
def _carry(rows: np.ndarray, dates: int, nearest: np.ndarray) -> None:
    """Give `nearest[t]` the last of `rows` before t that is not NaN, and the first from t on."""
    before = after = as_floats(np.nan)
    for t in range(dates + 1):
        store(nearest, (t, 0, 0), before)
        store(nearest, (dates - t, 1, 0), after)
        forward, backward = load(rows, (t, 0)), load(rows, (max(dates - 1 - t, 0), 0))
        before, after = (
            where(forward == forward, forward, before),
            where(backward == backward, backward, after),
        )


@helper
def _weigh(plan: Plan, v: int, room: Room) -> Any:
    """Find how far each of a variable's targets lies from one clear date to the next, and its weight.

    Return the number of clear dates and the mean weight.
    """
    first, dates = plan.first_source[v], plan.first_source[v + 1] - plan.first_source[v]
    far, slope = np.float32(plan.reach[1]), np.float32(1 / (plan.reach[1] - plan.reach[0]))
    clear = covered = as_floats(0)
    for t in range(dates):
        is_clear = load(room.series, (t, 0)) == load(room.series, (t, 0))
        store(room.days, (t, 0), where(is_clear, as_floats(plan.source_days[first + t]), np.nan))
        clear += as_floats(is_clear)
    _carry(room.days, dates, room.nearest)
    targets = range(plan.first_target[v], plan.first_target[v + 1])
    for slot, i in enumerate(targets):
        t, day = plan.earlier[i], plan.target_days[i]
        since, until = day - load(room.nearest, (t, 0, 0)), load(room.nearest, (t, 1, 0)) - day
        distance = where(until < since, until, where(since == since, since, until))
        weight = where(distance < far, at_most((far - distance) * slope, 1), 0)
        store(room.weights, (slot, 0, 0), since / (since + until))
        store(room.weights, (slot, 1, 0), weight)
        store(room.features, (plan.seen[i], 0), weight)
        covered += weight
    return clear, covered / len(targets)


@kernel
def interpolate(plan: Plan, room: Room, x: int) -> None:
    """Fill `room.features` for the vector at x, like `numpy.interp`; NaN if never clear.

    The last row is the best variable's mean weight, or -1 with too few clear dates.
    """
    most = coverage = as_floats(0)
    for v in range(len(plan.floors)):
        first, dates = plan.first_source[v], plan.first_source[v + 1] - plan.first_source[v]
        differing = as_floats(0)
        for t in range(dates):
            seen, day = load(room.observed, (plan.sources[first + t], x)), load(room.days, (t, 0))
            differing += (
                as_floats(seen == seen) + as_floats(day == day) - as_floats(seen + day == seen + day) * 2
            )
            if plan.roots[v]:
                seen = sqrt(at_least(seen, 0))
            elif plan.floors[v]:
                seen = where(seen == seen, log(at_least(seen, plan.floors[v])), seen)
            store(room.series, (t, 0), seen)
        # A sensor's variables nearly always have the same gaps, and then the same weights.
        if not plan.follows[v] or any_lane(differing > 0):
            clear, covered = _weigh(plan, v, room)
            if plan.timed[v]:
                most, coverage = at_least(most, clear), at_least(coverage, covered)
        _carry(room.series, dates, room.nearest)
        for slot, i in enumerate(range(plan.first_target[v], plan.first_target[v + 1])):
            before, after = (
                load(room.nearest, (plan.earlier[i], 0, 0)),
                load(room.nearest, (plan.earlier[i], 1, 0)),
            )
            value = before + (after - before) * load(room.weights, (slot, 0, 0))
            if any_lane(is_nan(value)):
                value = where(value == value, value, where(before == before, before, after))
            weight, usual = load(room.weights, (slot, 1, 0)), plan.usual[plan.targets[i]]
            if plan.fades and any_lane(weight < 1):
                value = where(weight < 1, where(weight > 0, usual + weight * (value - usual), usual), value)
            store(room.features, (plan.targets[i], 0), value)
    store(room.features, (len(room.features) - 1, 0), where(most < plan.fewest, -1, coverage))


@kernel
def fill(
    stored: np.ndarray,
    plan: Plan,
    room: Room,
    out: np.ndarray,
) -> None:
    """Put the features of `stored` (band, pixel) into `out` (feature, pixel); NaN with too few dates."""
    pixels, features = stored.shape[1], room.features
    for start in range(0, pixels, RUN):
        observe(stored, start, plan, room)
        for x in range(start, min(start + RUN, pixels), WIDTH):
            interpolate(plan, room, x - start)
            for feature in range(len(out)):
                source, coverage, target = features[feature], features[-1], out[feature, x : x + WIDTH]
                for lane in range(len(target)):
                    target[lane] = source[lane] if coverage[lane] >= plan.coverage else np.float32(np.nan)


@kernel
def fill_and_project(
    stored: np.ndarray,
    plan: Plan,
    room: Room,
    centre: np.ndarray,
    matrix: np.ndarray,
    out: np.ndarray,
) -> None:
    """Round `(features - centre) @ matrix` into `out` (plane, pixel) of int16.

    `matrix` is (feature, a multiple of PLANES_AT_ONCE). A missing feature is taken at its centre.
    """
    pixels, features = stored.shape[1], room.features
    found = np.empty((matrix.shape[1], RUN), np.float32)
    for start in range(0, pixels, RUN):
        observe(stored, start, plan, room)
        for x in range(0, min(RUN, pixels - start), WIDTH):
            interpolate(plan, room, x)
            unseen = load(features, (len(centre), 0)) < plan.coverage
            for feature in range(len(centre)):
                value = load(features, (feature, 0))
                store(features, (feature, 0), where(value == value, value - centre[feature], 0))
            for plane in range(0, matrix.shape[1], PLANES_AT_ONCE):
                a = b = c = as_floats(0)
                for feature in range(len(centre)):
                    value = load(features, (feature, 0))
                    a += value * matrix[feature, plane]
                    b += value * matrix[feature, plane + 1]
                    c += value * matrix[feature, plane + 2]
                store(found, (plane, x), _cut(a, unseen))
                store(found, (plane + 1, x), _cut(b, unseen))
                store(found, (plane + 2, x), _cut(c, unseen))
        for plane in range(len(out)):
            source, target = found[plane], out[plane, start : start + RUN]
            for x in range(len(target)):
                target[x] = np.int16(np.rint(source[x]))


@helper
def _cut(total: Any, unseen: Any) -> Any:
    return where(unseen, NO_PLANE, at_most(at_least(total, -32767), 32767))
