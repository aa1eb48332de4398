"""A few windows of a scene, laid side by side as a small scene of their own."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import dask.array as da
import numpy as np

from geohmm.engine.cells import Layout, cell_size
from geohmm.engine.passes import Passes
from geohmm.errors import GeohmmError
from geohmm.io.raster.nodata import with_nan_gaps
from geohmm.io.reader import Pixels, ReadWindow
from geohmm.io.source import Source
from geohmm.methods.decoder import decoder_of
from geohmm.model.model import Model
from geohmm.model.spectra import fewest_bands
from geohmm.model.tied import squared_distances
from geohmm.window import Window

WINDOW = 128
PITCH = WINDOW + 8  # the gap between windows is wider than any stencil
GOLDEN = (5**0.5 - 1) / 2
MOST_TRIED = 3000
SEARCHED_BYTES = 2**30  # of stored values; the cache keeps them for the pass that follows
PROBE = 16  # pixels between the 2 x 2 means that are compared
REFERENCES = 128
ODD = 2.0  # times the squared distance from a reference that 99% of the sample's probes are within
MOST_WINDOWS = 2


class _Usual(NamedTuple):
    """Probes of the sample, whitened."""

    centre: np.ndarray
    whiten: np.ndarray
    references: np.ndarray

    def distances(self, probes: np.ndarray) -> np.ndarray:
        """Return squared distances from probes (..., band) to the nearest reference; NaN in gaps."""
        rows = (probes.reshape(-1, len(self.centre)) - self.centre) @ self.whiten
        return squared_distances(self.references, rows).min(0).reshape(probes.shape[:-1])


def odd_windows(source: Source, sample: Iterable[np.ndarray], seed: int) -> list[Window]:
    """Find the few windows with most pixels unlike those of the windows (band, y, x) in `sample`."""
    nodata, generator = source.pixels.nodata, np.random.default_rng(seed)
    known = np.concatenate([_probes(values, nodata).reshape(-1, len(nodata)) for values in sample])
    known = known[np.isfinite(known).all(1)]
    if len(known) < 2 * REFERENCES:
        return []
    centre, covariance = known.mean(0), np.atleast_2d(np.cov(known, rowvar=False))
    ridge = np.where(covariance.diagonal() > 0, 1e-3 * covariance.diagonal(), 1)
    whiten = np.linalg.cholesky(np.linalg.inv(covariance + np.diag(ridge)))
    usual = _Usual(centre, whiten, (generator.choice(known, REFERENCES, replace=False) - centre) @ whiten)
    limit = ODD * np.quantile(usual.distances(known), 0.99) + 1e-6
    windows = source.extent.cut(4 * WINDOW)
    most = max(SEARCHED_BYTES // (windows[0].size * source.pixels.pixel_bytes), 1)
    searched = [windows[at] for at in generator.permutation(len(windows))[:most]]
    found = source.map(partial(_odd_probes, nodata, usual, limit), searched, title="Searching")
    places, counts = np.unique(np.vstack(found), axis=0, return_counts=True)
    best = np.argsort(-counts, kind="stable")[:MOST_WINDOWS]
    return _windows_at(places[best[counts[best] > 1]], source.extent)


def _probes(values: np.ndarray, nodata: np.ndarray) -> np.ndarray:
    """Return means (y, x, band) of 2 x 2 pixels on a lattice; NaN where one has a gap."""
    halves = np.s_[:-1:PROBE], np.s_[1::PROBE]
    corners = [values[:, rows, cols] for rows in halves for cols in halves]
    return with_nan_gaps(np.stack(corners, -1), nodata).mean(-1, float).transpose(1, 2, 0)


def _odd_probes(
    nodata: np.ndarray, usual: _Usual, limit: float, read: ReadWindow, part: Window
) -> np.ndarray:
    """Return each odd probe's place in the grid of windows."""
    odd = np.argwhere(usual.distances(_probes(read(part), nodata)) > limit)
    return (odd * PROBE + (part.top, part.left)) // WINDOW


def _windows_at(places: np.ndarray, scene: Window) -> list[Window]:
    """Return the windows at some places (window, 2) of their grid."""
    return [Window(y, y + WINDOW, x, x + WINDOW) & scene for y, x in (places * WINDOW).tolist()]


def capacity(bands: int) -> int:
    """Return how many windows a sample holds."""
    return 32 if bands <= 16 else 16 if bands <= 40 else 8 if bands <= 256 else 2


@dataclass(frozen=True)
class WindowSample:
    """Stored values (band, y, x) as floats with NaN gaps; `windows` of the scene lie at `places`."""

    values: np.ndarray
    windows: list[Window]
    places: list[Window]
    is_scene: bool = False

    @classmethod
    def of(cls, found: dict[Window, np.ndarray], scene: Window) -> "WindowSample":
        windows = sorted(found)
        if windows == [scene]:
            return cls(found[scene], windows, windows, is_scene=True)
        places = [
            Window.of(window.shape).moved(number // 8 * PITCH, number % 8 * PITCH)
            for number, window in enumerate(windows)
        ]
        first = found[windows[0]]
        shape = len(first), max(place.bottom for place in places), max(place.right for place in places)
        values = np.full(shape, np.nan, first.dtype)
        for window, place in zip(windows, places, strict=True):
            values[:, *place.slices] = found[window]
        return cls(values, windows, places)

    def through(self, function: Callable[[np.ndarray], np.ndarray], nodata: np.ndarray) -> "WindowSample":
        """Return the same windows after a function of each pixel, whose gaps are `nodata`."""
        return replace(self, values=with_nan_gaps(function(self.values), nodata))

    def _cell(self, classes: int) -> int:
        return cell_size(max(classes, len(self.values)), PITCH)

    def cells(self, classes: int) -> list[Window]:
        return Window.of(self.values.shape[1:]).cut(self._cell(classes))

    def passes(self, model: Model) -> Passes:
        """Return passes over the windows, in cells that suit the model's method."""
        multiple = decoder_of(model).cell_multiple
        cell = -(-self._cell(len(model.legend)) // multiple) * multiple
        pixels = Pixels(da.from_array(self.values, -1, name=False), np.full(len(self.values), np.nan))
        return Passes(pixels, Layout.of(pixels.extent, cell, cell))

    def sample(self, count: int) -> np.ndarray:
        """Return about `count` evenly spread pixels (band, pixel)."""
        flat = self.values.reshape(len(self.values), -1)
        seen = np.flatnonzero(~np.isnan(np.fmax.reduce(flat)))
        return flat[:, seen[:: max(len(seen) // count, 1) | 1]].astype(float)

    def locate(self, rows: np.ndarray, cols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sample's rows and columns of scene pixels; -1 for those that it lacks."""
        found = np.full((2, len(rows)), -1)
        for window, place in zip(self.windows, self.places, strict=True):
            inside = window.holds(rows, cols)
            found[:, inside] = rows[inside] + place.top - window.top, cols[inside] + place.left - window.left
        return found[0], found[1]


def spread_windows(source: Source, seed: int, *, thorough: bool) -> WindowSample:
    """Read seeded windows from all over the scene, or the scene itself if it is small.

    Clusters rest on the windows alone, so `thorough` takes twice as many if their bands are few,
    and looks through the rest of the scene for what they lack.
    """
    bands, read = len(source.pixels.array), partial(read_with_gaps, source.pixels.nodata)
    wanted = capacity(bands) * (2 if thorough and bands <= 12 else 1)
    best: dict[Window, np.ndarray] = {}
    valid: dict[Window, int] = {}
    is_small = source.extent.size <= capacity(bands) * PITCH**2
    for windows in [[source.extent]] if is_small else _candidates(source.extent, wanted, seed):
        best |= zip(windows, source.map(read, windows), strict=True)
        valid |= {window: _valid_pixels(best[window]) for window in windows}
        ranked = sorted(valid, key=lambda window: -min(valid[window], WINDOW**2 // 2))
        best = {window: best[window] for window in ranked[:wanted] if valid[window]}
        if sum(map(valid.__getitem__, best)) >= wanted * WINDOW**2 / 2 or (best and len(valid) > MOST_TRIED):
            break
        if not best:
            valid.clear()
    if not best:
        raise GeohmmError(
            "every pixel of the scene is nodata or masked; check --nodata and --aoi, "
            "and that --mask is 0 on the ground to keep"
        )
    if thorough and bands <= 40 and len(best) == wanted < len(source.extent.cut(WINDOW)):
        odd = [window for window in odd_windows(source, best.values(), seed) if window not in best]
        best = dict(list(best.items())[: wanted - len(odd)])
        best |= zip(odd, source.map(read, odd), strict=True)
    return WindowSample.of(best, source.extent)


def _candidates(scene: Window, wanted: int, seed: int) -> Iterator[list[Window]]:
    """Yield batches that cover the scene in the end. The first uses few rows, which suits striped files."""
    generator = np.random.default_rng(seed)
    down, across = (-(-size // WINDOW) for size in scene.shape)
    row_ranks = even_ranks(down, generator.random(1))[0]
    column_ranks = even_ranks(across, generator.random(down))
    rounds = np.maximum((row_ranks[:, None] + 1) / 8, (column_ranks + 1) / 6)
    order = np.lexsort((generator.random(rounds.size), np.ceil(np.log2(rounds.ravel())).clip(0)))
    for start in range(0, len(order), size := wanted * 3 // 2):
        yield _windows_at(np.column_stack(np.divmod(order[start : start + size], across)), scene)


def even_ranks(count: int, starts: np.ndarray) -> np.ndarray:
    """Make, for each start, a ranking of `count` places in which any first few are evenly spread."""
    return np.argsort((starts[:, None] + GOLDEN * np.arange(count)) % 1, axis=1)


def read_with_gaps(nodata: np.ndarray, read: ReadWindow, window: Window) -> np.ndarray:
    return with_nan_gaps(read(window), nodata)


def _valid_pixels(values: np.ndarray) -> int:
    return int((np.isfinite(values).sum(0, np.uint16) >= fewest_bands(len(values))).sum())
