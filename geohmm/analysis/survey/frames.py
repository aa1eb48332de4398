"""The ground that a draw came from, as a text that each of its points carries.

The text is a mask of 32 x 32 cells with three of its corners in longitude and latitude, which fits a
Shapefile's 254 letters. It tells which points of other draws lie on the same ground.
"""

from base64 import b64decode, b64encode
from contextlib import suppress

import dask.array as da
import numpy as np
import pandas as pd

from geohmm.analysis.blocks import values_at
from geohmm.analysis.ground import Ground
from geohmm.analysis.survey.allocation import FEWEST
from geohmm.io.raster.grid import apply

SIDE = 32
FAITHFUL = 0.9  # masks that hold a smaller share of their draw's points are too coarse for its ground


def encode_frames(zones: da.Array, numbers: np.ndarray, bounds: np.ndarray, ground: Ground) -> list[str]:
    """Describe where `zones` has each of these `numbers`, within its `bounds` in pixels."""
    left, top, right, bottom = bounds.clip(0, np.tile(zones.shape[::-1], 2)).T[..., None]
    down, across = (np.indices((SIDE, SIDE)).reshape(2, -1) + 0.5) / SIDE
    probes = np.array([top + down * (bottom - top), left + across * (right - left)], int).reshape(2, -1)
    masks = values_at(zones, *probes).reshape(len(numbers), -1) == numbers[:, None]
    corners = apply(ground.transform, np.hstack([left, right, left]), np.hstack([top, top, bottom]))
    if ground.to_lonlat:
        corners = ground.to_lonlat.transform(*corners)
    rows = np.hstack([np.packbits(masks, 1), np.hstack(corners).astype("<f8").view(np.uint8)])
    return ["F" + b64encode(row).decode() for row in rows]  # a spreadsheet would compute a leading +


def find_overlaps(points: pd.DataFrame, ground: Ground) -> tuple[np.ndarray, np.ndarray]:
    """List each `draw` and `zone` with the points that lie there, and tell which draws' frames are fit."""
    draw, frames = points["draw"].to_numpy(), points["frame"].to_numpy()
    pairs, hits = [np.empty((3, 0), int)], np.zeros(len(points))
    for zone, members in points.groupby("zone").indices.items():
        with suppress(ValueError):  # a frame that is missing or damaged holds no point
            inside = _holds(text := frames[members[0]], points, ground)
            hits[members] = inside[members] * (len(members) >= FEWEST)
            point = np.flatnonzero(inside | (frames == text))
            pairs.append(np.stack(np.broadcast_arrays(draw[members[0]], zone, point)))
    known = np.bincount(draw, hits) + 2 > FAITHFUL * np.bincount(draw)  # two may miss by chance
    found = np.hstack(pairs)
    return found[:, known[found[0]]], known


def _holds(text: str, points: pd.DataFrame, ground: Ground) -> np.ndarray:
    stored = b64decode(text[1:])
    mask = np.unpackbits(np.frombuffer(stored, np.uint8, SIDE**2 // 8)).reshape(SIDE, SIDE)
    x, y = np.asarray_chkfinite(np.frombuffer(stored, "<f8", offset=SIDE**2 // 8)).reshape(2, 3)
    if ground.to_lonlat:
        x, y = ground.to_lonlat.transform(x, y, direction="INVERSE")
    to_cells = np.linalg.inv([*apply(~ground.transform, x, y), np.ones(3)])[1:] * SIDE
    across, down = (
        np.floor(to_cells @ [points["x"], points["y"], np.ones(len(points))]).clip(-1, SIDE).astype(int)
    )
    return np.pad(mask, (0, 1))[down, across] > 0
