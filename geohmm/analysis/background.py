"""Open a map for analysis, asking about a value that may be undeclared fill."""

import logging

import dask
import numpy as np

from geohmm.errors import GeohmmError
from geohmm.io.maps.open import LabelMap, MapSource
from geohmm.io.scene.fill import FILLS

log = logging.getLogger("geohmm")

_MASKS = ({0, 1}, {0, 255})


def checked_map(labels: MapSource, nodata: float | None) -> LabelMap:
    """Refuses a usual fill value that no name, nodata value or NaN explains, unless it behaves as a class."""
    source = LabelMap.of(labels, nodata)
    if nodata is not None or source.declares_gaps or source.key.classes:
        return source
    counts = source.count()
    if len(counts) < 2 or set(counts) in _MASKS or counts.total() < source.codes.size:
        return source
    for fill in (fill for fill in FILLS if fill in counts and source.key.name_of(fill) == str(fill)):
        if not _is_class(fill, set(counts), source):
            raise GeohmmError(
                f"the map declares no nodata, and its {fill} may be gaps or a class; "
                f"pass --nodata {fill} for gaps, or --nodata nan for a class"
            )
        log.warning("The map declares no nodata, and %d lies among its classes, so it counts as one.", fill)
    return source


def _is_class(value: int, values: set[int], source: LabelMap) -> bool:
    """A class is numbered next to another, and is no collar: it holds under half of the map's edge."""
    if not values & {value - 1, value + 1}:
        return False
    codes = source.codes
    edges = dask.compute(codes[0], codes[-1], codes[:, 0], codes[:, -1])
    return bool(np.mean(np.concatenate(edges) == value) < 0.5)
