"""Training pixels with their values, field and place."""

from typing import NamedTuple

import numpy as np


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
