"""Fill a series' gaps onto a calendar, add indices and project, a few pixels at a time."""

from typing import Any, NamedTuple

import numpy as np

from geohmm.kernels.jit import helper, kernel
from geohmm.kernels.lanes import WIDTH, any_lane, as_floats, at_least, at_most, load, log, sqrt, store, where

RUN = 9 * WIDTH  # not a power of two, or the bands of one pixel would compete for one set of the cache
NO_PLANE = -32768
PLANES_AT_ONCE = 4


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


@kernel
def observe(stored: np.ndarray, start: int, plan: Plan, observed: np.ndarray, nearest: np.ndarray) -> None:
    """Put a run of pixels into `observed` (band and index, pixel), with NaN for gaps and spikes."""
    count = min(RUN, stored.shape[1] - start)
    for band in range(len(stored)):
        source, target = stored[band, start : start + count], observed[band]
        gap, gain, shift = plan.nodata[band], plan.gain[band], plan.shift[band]
        for x in range(count):
            value = np.float32(source[x])
            seen = (source[x] != gap) & (abs(value) < np.inf)
            target[x] = value * gain + shift if seen else np.float32(np.nan)
    for v in range(len(plan.spikes)):
        for x in range(0, count if plan.spikes[v] else 0, WIDTH):
            _drop_spikes(plan, v, observed, x, nearest)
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
def _nearest_clear(plan: Plan, v: int, observed: np.ndarray, x: int, nearest: np.ndarray) -> Any:
    """Give `nearest[t]` the clear value and day before source t, and those from it on; count clear dates."""
    first, dates = plan.first_source[v], plan.first_source[v + 1] - plan.first_source[v]
    value, day, clear = as_floats(np.nan), as_floats(np.nan), as_floats(0)
    for t in range(dates):
        store(nearest, (t, 0, 0), value)
        store(nearest, (t, 1, 0), day)
        seen = load(observed, (plan.sources[first + t], x))
        if plan.roots[v]:
            seen = sqrt(at_least(seen, 0))
        elif plan.floors[v]:
            seen = where(seen == seen, log(at_least(seen, plan.floors[v])), seen)
        store(nearest, (t, 2, 0), seen)
        value, day = where(seen == seen, seen, value), where(seen == seen, plan.source_days[first + t], day)
        clear += as_floats(seen == seen)
    store(nearest, (dates, 0, 0), value)
    store(nearest, (dates, 1, 0), day)
    value, day = as_floats(np.nan), as_floats(np.nan)
    store(nearest, (dates, 2, 0), value)
    store(nearest, (dates, 3, 0), day)
    for t in range(dates - 1, -1, -1):
        seen = load(nearest, (t, 2, 0))
        value, day = where(seen == seen, seen, value), where(seen == seen, plan.source_days[first + t], day)
        store(nearest, (t, 2, 0), value)
        store(nearest, (t, 3, 0), day)
    return clear


@kernel
def interpolate(plan: Plan, observed: np.ndarray, x: int, nearest: np.ndarray, features: np.ndarray) -> None:
    """Fill `features` (feature + 1, lane) for the vector at x, like `numpy.interp`; NaN if never clear.

    The last row is the best variable's mean weight, or -1 with too few clear dates. `nearest` is room for
    (most sources + 1, 4, lane).
    """
    most, coverage = as_floats(0), as_floats(0)
    far, slope = np.float32(plan.reach[1]), np.float32(1 / (plan.reach[1] - plan.reach[0]))
    for v in range(len(plan.floors)):
        clear, covered = _nearest_clear(plan, v, observed, x, nearest), as_floats(0)
        for i in range(plan.first_target[v], plan.first_target[v + 1]):
            t, day, usual = plan.earlier[i], plan.target_days[i], plan.usual[plan.targets[i]]
            before, since = load(nearest, (t, 0, 0)), day - load(nearest, (t, 1, 0))
            after, until = load(nearest, (t, 2, 0)), load(nearest, (t, 3, 0)) - day
            value = before + (after - before) * (since / (since + until))
            value = where(value == value, value, where(before == before, before, after))
            distance = where(until < since, until, where(since == since, since, until))
            weight = where(distance < far, at_most((far - distance) * slope, 1), 0)
            if plan.fades:
                value = where(weight < 1, where(weight > 0, usual + weight * (value - usual), usual), value)
            store(features, (plan.targets[i], 0), value)
            store(features, (plan.seen[i], 0), weight)
            covered += weight
        if plan.timed[v]:
            most = at_least(most, clear)
            coverage = at_least(coverage, covered / (plan.first_target[v + 1] - plan.first_target[v]))
    store(features, (len(features) - 1, 0), where(most < plan.fewest, -1, coverage))


@kernel
def fill(
    stored: np.ndarray,
    plan: Plan,
    observed: np.ndarray,
    nearest: np.ndarray,
    features: np.ndarray,
    out: np.ndarray,
) -> None:
    """Put the features of `stored` (band, pixel) into `out` (feature, pixel); NaN with too few dates."""
    pixels = stored.shape[1]
    for start in range(0, pixels, RUN):
        observe(stored, start, plan, observed, nearest)
        for x in range(start, min(start + RUN, pixels), WIDTH):
            interpolate(plan, observed, x - start, nearest, features)
            for feature in range(len(out)):
                source, coverage, target = features[feature], features[-1], out[feature, x : x + WIDTH]
                for lane in range(len(target)):
                    target[lane] = source[lane] if coverage[lane] >= plan.coverage else np.float32(np.nan)


@kernel
def fill_and_project(
    stored: np.ndarray,
    plan: Plan,
    observed: np.ndarray,
    nearest: np.ndarray,
    features: np.ndarray,
    centre: np.ndarray,
    matrix: np.ndarray,
    out: np.ndarray,
) -> None:
    """Round `(features - centre) @ matrix` into `out` (plane, pixel) of int16.

    `matrix` is (feature, a multiple of PLANES_AT_ONCE). A missing feature is taken at its centre.
    """
    pixels, found = stored.shape[1], np.empty((matrix.shape[1], RUN), np.float32)
    for start in range(0, pixels, RUN):
        observe(stored, start, plan, observed, nearest)
        for x in range(0, min(RUN, pixels - start), WIDTH):
            interpolate(plan, observed, x, nearest, features)
            unseen = load(features, (len(centre), 0)) < plan.coverage
            for feature in range(len(centre)):
                value = load(features, (feature, 0))
                store(features, (feature, 0), where(value == value, value - centre[feature], 0))
            for plane in range(0, matrix.shape[1], PLANES_AT_ONCE):
                a = b = c = d = as_floats(0)
                for feature in range(len(centre)):
                    value = load(features, (feature, 0))
                    a += value * matrix[feature, plane]
                    b += value * matrix[feature, plane + 1]
                    c += value * matrix[feature, plane + 2]
                    d += value * matrix[feature, plane + 3]
                store(found, (plane, x), _cut(a, unseen))
                store(found, (plane + 1, x), _cut(b, unseen))
                store(found, (plane + 2, x), _cut(c, unseen))
                store(found, (plane + 3, x), _cut(d, unseen))
        for plane in range(len(out)):
            source, target = found[plane], out[plane, start : start + RUN]
            for x in range(len(target)):
                target[x] = np.int16(np.rint(source[x]))


@helper
def _cut(total: Any, unseen: Any) -> Any:
    return where(unseen, NO_PLANE, at_most(at_least(total, -32767), 32767))
