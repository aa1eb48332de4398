"""Read the pixels that training data labels, from no more of the scene than it takes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from geohmm.engine.sample import WINDOW, WindowSample, capacity, even_ranks
from geohmm.io.raster.nodata import with_nan_gaps
from geohmm.io.reader import ReadWindow
from geohmm.io.source import Source
from geohmm.kernels.runs import CELL
from geohmm.model.spectra import fewest_bands
from geohmm.window import Window


class TrainingSet(NamedTuple):
    """Arrays with a row for each pixel."""

    values: np.ndarray  # (pixel, feature): standardised planes, or a season's features before projection
    classes: np.ndarray  # index into the legend
    fields: np.ndarray  # the pixel's polygon, point or connected patch
    scenes: np.ndarray  # 0 for the scene that is being mapped; others come from `extract`
    rows: np.ndarray  # on the grid of the scene that is being mapped, or beyond it
    cols: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> "TrainingSet":
        return TrainingSet(*(array[chosen] for array in self))


PIXELS_PER_CLASS = 12_000
VALUES_PER_CLASS = 400_000
MOST_SCORES = 3_000_000  # validation keeps one for each pixel and class
WHOLE_FIELD = 100  # pixels, past which a field is worth no more to validation
BLOCKS_PER_CLASS = 40  # pixels of one place are much alike, so a class needs many places


class Labelled(NamedTuple):
    """Labelled pixels of the scene."""

    rows: np.ndarray
    cols: np.ndarray
    classes: np.ndarray
    patches: np.ndarray

    def take(self, chosen: np.ndarray) -> "Labelled":
        return Labelled(*(array[chosen] for array in self))

    def by_window(self, size: int, scene: Window) -> dict[Window, np.ndarray]:
        """Return the numbers of the pixels in each cell of a grid."""
        cells = pd.Series(self.rows).groupby([self.rows // size * size, self.cols // size * size]).indices
        return {Window.of((size, size)).moved(*map(int, corner)) & scene: at for corner, at in cells.items()}


# The features (pixel, feature) at some of the scene's rows and columns, which lie in one block.
ValuesAt = Callable[[ReadWindow, Window, np.ndarray, np.ndarray], np.ndarray]


def read_labelled(
    source: Source, labelled: Labelled, classes: int, values_at: ValuesAt, seed: int
) -> tuple[TrainingSet, WindowSample]:
    """Return the pixels that were read and have data, and the windows that show most of them.

    A seeded choice of blocks is read, until every class has enough pixels or there are no more. They are the
    cells that labels are kept in.
    """
    generator = np.random.default_rng(seed)
    members = labelled.by_window(CELL, source.extent)
    # Whole rows of blocks at a time, evenly spread, so that a striped file is not decoded from end to end.
    ranks = even_ranks(-(-source.extent.bottom // CELL), generator.random(1))[0]
    waiting = sorted(members, key=lambda block: (ranks[block.top // CELL], generator.random()))
    quota = min(
        PIXELS_PER_CLASS, max(MOST_SCORES // classes**2, 200), VALUES_PER_CLASS // len(source.pixels.array)
    )
    have = np.zeros((2, classes), int)  # pixels and blocks of each class
    windows: dict[Window, np.ndarray] = {}
    taken: list[np.ndarray] = []
    values: list[np.ndarray] = []

    def tally(numbers: np.ndarray) -> np.ndarray:
        pixels = np.bincount(labelled.classes[numbers], minlength=classes)
        return np.stack([pixels, pixels > 0])

    while True:
        batch, hoped = {}, have.copy()
        for block in waiting:
            offered = tally(members[block])
            if offered[1, (hoped[0] < quota) | (hoped[1] < BLOCKS_PER_CLASS)].any():
                hoped += offered
                batch[block] = members[block]
        if not batch:
            break
        shown = [] if taken else _richest(source, labelled.take(np.concatenate([*batch.values()])), classes)
        # Thinning now bounds the memory, whatever the number of bands.
        share = quota / np.maximum(hoped[0], 1)
        thinned = [at[generator.random(len(at)) < share[labelled.classes[at]]] for at in batch.values()]
        wanted = [(labelled.rows[at], labelled.cols[at], shown) for at in thinned]
        results = source.map(partial(_read_block, values_at, source.pixels.nodata), [*batch], wanted)
        for everyone, at, (found, whole) in zip(batch.values(), thinned, results, strict=True):
            usable = np.isfinite(found).sum(1) >= fewest_bands(found.shape[1])
            taken.append(at[usable])
            values.append(found[usable])
            have += tally(everyone if usable.all() else at[usable])
            # A cluster hands the windows back as plain tuples.
            windows |= {Window(*place): window for place, window in whole.items()}
        waiting = [block for block in waiting if block not in batch]
    rows, cols, labels, patches = labelled.take(np.concatenate(taken))
    pixels = TrainingSet(np.concatenate(values), labels, patches, np.zeros(len(rows), int), rows, cols)
    return pixels, WindowSample.of(windows, source.extent)


def _read_block(
    values_at: ValuesAt,
    nodata: np.ndarray,
    read: ReadWindow,
    block: Window,
    wanted: tuple[np.ndarray, np.ndarray, list[Window]],
) -> tuple[np.ndarray, dict[Window, np.ndarray]]:
    rows, cols, shown = wanted
    whole = {window: with_nan_gaps(read(window), nodata) for window in shown if window & block == window}
    return values_at(read, block, rows, cols), whole


def _richest(source: Source, labelled: Labelled, classes: int) -> list[Window]:
    """Return the windows with most labelled fields, where rare classes count for more.

    Those with most pixels would show only large fields, which any amount of smoothing suits.
    """

    def fields_of(at: np.ndarray) -> np.ndarray:
        _, first, sizes = np.unique(labelled.patches[at], return_index=True, return_counts=True)
        return np.bincount(labelled.classes[at[first]], np.minimum(sizes, WHOLE_FIELD), classes)

    members = labelled.by_window(WINDOW, source.extent)
    windows, offers = list(members), np.array([*map(fields_of, members.values())])
    have = np.zeros(classes)
    chosen: list[int] = []
    for _ in range(min(capacity(len(source.pixels.array)), len(windows))):
        gains = np.sqrt(have + offers).sum(1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        have += offers[chosen[-1]]
    return [windows[number] for number in chosen]
