"""Last year's map as a prior: a chain of two years, whose first is seen with errors."""

from functools import partial
from typing import Any

import numpy as np
from dask.base import tokenize

from geohmm.engine.cells import make_tile
from geohmm.engine.run import index_classes
from geohmm.engine.sample import even_ranks
from geohmm.engine.scene import Scene
from geohmm.errors import GeohmmError, log
from geohmm.files import name_of
from geohmm.io.blocks import SMALLEST_BLOCK
from geohmm.io.maps.open import LabelMap, check_value_count
from geohmm.io.names import find_name
from geohmm.io.raster.nodata import Storage
from geohmm.io.reader import ReadWindow
from geohmm.io.scene.region import open_aligned, read_aligned
from geohmm.io.years import read_rotation
from geohmm.kernels.planes import RING
from geohmm.methods.years import ITERATIONS, Chain
from geohmm.model.calibration import softmax
from geohmm.model.features.filters import window_means
from geohmm.model.model import Model
from geohmm.window import Window

WINDOWS, STRIDE = 48, 8  # of the sample, which needs a few thousand fields
MOST_CLASSES = 32  # of last year's; rarer ones say nothing
TRUSTS = np.linspace(0, 0.95, 20)  # below 1, so that clear evidence can overrule any rotation
DAMPING_FIELDS, DAMPING_PIXELS = 8, 50  # that are added to each row of a learnt rotation, at even odds
FIELDS = 30  # from which training tells more of the rotation than the scene does


class Previous:
    """Adds to a tile's scores what last year's class says of each pixel. `fit` learns how much that is."""

    def __init__(self, source: Any, scene: Scene) -> None:
        self.name, self.aligned = name_of(source), open_aligned(source, scene.grid)
        opened = LabelMap.of(source)
        self.key, self.unclassified = opened.key, opened.unclassified
        self.values, self.table = np.zeros(0), np.zeros((1, 1), np.float32)

    def __dask_tokenize__(self) -> object:
        return tokenize(self.aligned, self.values, self.table)

    def __call__(self, scores: np.ndarray, around: Window) -> None:
        """`scores` (y, class, x) are those of the tile that holds the window `around`."""
        rows, cols = around.shape
        added = self.table[:, self._places(self._read(around))]
        scores[RING : RING + rows, :, RING : RING + cols] += added.swapaxes(0, 1)

    def _read(self, window: Window) -> np.ndarray:
        values, known = read_aligned(*self.aligned, window)
        return np.where(known & ~np.isin(values, self.unclassified), values, np.nan)

    def _places(self, values: np.ndarray) -> np.ndarray:
        """Return the place of each value among the classes; -1 for any other."""
        return index_classes(values, self.values).view(np.int8)

    def fit(self, model: Model, planes: Scene, rotation: Any, labelled: Any) -> None:
        """Take the `rotation` table, or learn it from the `labelled` fields, or else from the scene."""
        heat = model.shares.temperature if model.shares else 1.0 + model.emission.describes_classes
        windows = [
            one
            for one in planes.grid.extent.cut(SMALLEST_BLOCK)
            if not (one & self.aligned[1].footprint).is_empty
        ]
        windows = [windows[at] for at in even_ranks(len(windows), np.zeros(1))[0].argsort()[:WINDOWS]]
        parts = planes.source.map(partial(self._sample, model, planes.storage), windows, title="Learning")
        sample = np.hstack(
            [np.vstack([np.full(part.shape[1], at % 2), part]) for at, part in enumerate(parts)]
        )
        half, last, *scores = sample[:, np.isfinite(sample).all(0)]
        values, counts = np.unique(last, return_counts=True)
        if not len(values):
            raise GeohmmError(
                f"{self.name} has no class where the scene has data; check its place and nodata"
            )
        check_value_count(len(values))
        self.values = np.sort(values[np.argsort(-counts, kind="stable")[:MOST_CLASSES]])
        before, chances = self._places(last), softmax((scores + np.log(model.priors)[:, None]) / heat)
        fields = self._of_fields(labelled, planes.grid.extent) if labelled else np.zeros((2, 0), int)
        if rotation is not None:
            how, lifts = "the given rotation", self._given(rotation, model, before, chances)
            tried = lifts[before]
        elif fields.shape[1] >= FIELDS:
            how = "the training fields"
            lifts = self._learnt(fields[0], np.eye(len(chances))[fields[1]].T, DAMPING_FIELDS)
            tried = lifts[before]
        else:
            # Each half of the windows judges what the other half taught.
            learn = partial(self._learnt, damping=DAMPING_PIXELS)
            halves = [learn(before[half != side], chances[:, half != side]) for side in (0, 1)]
            how, lifts = "the scene", learn(before, chances)
            tried = np.array(halves)[half.astype(int), before]
        # Last year's errors, and a rotation that does not hold here, both bring the lifts towards 1.
        gains = np.einsum("pk,kp->p", tried, chances) - 1
        trust = TRUSTS[np.log1p(np.outer(TRUSTS, gains)).sum(1).argmax()]
        self.table = (heat * np.log1p(trust * (lifts.T - 1))).astype(np.float32)
        log.info("%s counts for %.0f%%, through a rotation from %s.", self.name, 100 * trust, how)

    def _sample(self, model: Model, storage: Storage, read: ReadWindow, window: Window) -> np.ndarray:
        """Return last year's value and this year's scores (1 + class, pixel), on a lattice."""
        tile, lattice = make_tile(read(window), window, window, model.features, storage), np.s_[1::STRIDE]
        scores = window_means(model.emission.scores(tile.spectra), 1).swapaxes(0, 1)[
            :, *Window(*tile.core).slices
        ]
        both = np.vstack([self._read(window)[None, lattice, lattice], scores[:, lattice, lattice]])
        return both.reshape(len(both), -1)

    def _of_fields(self, labelled: Any, extent: Window) -> np.ndarray:
        """Return the classes (last year and this, field) at the middle pixel of each training field."""
        sizes = np.bincount(labelled.patches)
        middles = labelled.take(
            np.argsort(labelled.patches, kind="stable")[(sizes.cumsum() - 1 - sizes // 2)[sizes > 0]]
        )
        before = np.zeros(len(middles.rows), int)
        for window, at in middles.by_window(4 * SMALLEST_BLOCK, extent).items():
            before[at] = self._places(
                self._read(window)[middles.rows[at] - window.top, middles.cols[at] - window.left]
            )
        return np.array([before, middles.classes])[:, before >= 0]

    def _given(self, rotation: Any, model: Model, before: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """Return the lifts (last year's class, class), with a last row of ones."""
        legend, places = model.legend, []
        for value in map(int, self.values):
            name = self.key.name_of(value)
            by_value = [legend.values.index(value)] if name == str(value) and value in legend.values else [-1]
            places.append((find_name(name, legend.names, self.name) or by_value)[0])
        if max(places) < 0:
            raise GeohmmError(
                f"{self.name} has none of the rotation's classes; name them with `geohmm recode`, "
                "or drop --rotation"
            )
        counts = np.bincount(np.array([*places, -1])[before] + 1, minlength=len(legend) + 1)[1:] + 1e-3
        shares = np.array([counts / counts.sum(), chances.mean(1)])
        given: Any = read_rotation(rotation, legend)
        [lifts] = Chain(given, np.ones(2), shares, np.ones(1, int)).lifts
        return np.vstack([lifts, np.ones(len(legend))])[[*places, -1]]

    def _learnt(self, before: np.ndarray, chances: np.ndarray, damping: int) -> np.ndarray:
        """Return lifts as `_given` does, by EM on pixels' classes of last year and probabilities of this."""
        known, (classes, count) = before >= 0, (len(chances), len(self.values))
        members, chances = np.eye(count)[before[known]], chances[:, known]
        shares = (chances.sum(1) + 1e-3) / (chances.sum() + 1e-3 * classes)
        rotation = np.tile(shares, (count, 1))
        for _ in range(ITERATIONS):
            joint = chances.T * (rotation / shares)[before[known]]
            pairs = members.T @ (joint / joint.sum(1, keepdims=True))
            pairs += shares * damping
            rotation = pairs / pairs.sum(1, keepdims=True)
        return np.vstack([rotation / shares, np.ones(classes)])
