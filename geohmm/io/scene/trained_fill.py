"""Find the values of undeclared fill that are ground, such as water in an NDVI clipped at 0, by training."""

from typing import Any

import dask.array as da
import numpy as np

from geohmm.io.scene.graph import array_of
from geohmm.io.scene.reader import SceneReader
from geohmm.window import Window

_REAL = (0, 255)  # the other fills are never ground
_PIXELS = 9  # of each class, evenly spread through its training pixels


def trained_fill(reader: SceneReader, labelled: Any) -> set[float]:
    """Values that most of some class's pixels hold on every date. Under a cloud they would on one only."""
    found = set()
    for fill in _REAL:
        images = [
            image for image in reader.images if any(fill in granule.joint_fills for granule in image.granules)
        ]
        slots = [output.slot for image in images for output in image.outputs if not output.formula]
        if not slots:
            continue
        raw = reader.with_ground(_REAL)
        for members in (np.flatnonzero(labelled.classes == k) for k in np.unique(labelled.classes)):
            chosen = members[np.linspace(0, len(members) - 1, _PIXELS).astype(int)]
            places = list(zip(labelled.rows[chosen].tolist(), labelled.cols[chosen].tolist(), strict=True))
            # One band nearly always settles it, at a fraction of the decoding.
            if all(_mostly(fill, raw.take(bands), places) for bands in (slots[:1], slots)):
                found.add(float(fill))
    return found


def _mostly(fill: float, reader: SceneReader, places: list[tuple[int, int]]) -> bool:
    windows = [(slice(row, row + 1), slice(col, col + 1)) for row, col in places]
    if any(variable.is_chunked for variable, *_ in reader.arrays):
        array = array_of(reader)
        pixels = iter(da.compute(*(array[:, rows, cols] for rows, cols in windows)))
    else:
        pixels = (reader.read(Window.at(*window) & Window.of(reader.grid.shape)) for window in windows)
    misses = 0
    for pixel in pixels:
        misses += not (pixel == fill).all()
        if 2 * misses > len(places):
            return False
    return True
