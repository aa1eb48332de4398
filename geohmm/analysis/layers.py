"""Other rasters beside a map: on its grid and its blocks, or as physical values."""

from dataclasses import replace

import dask.array as da
import numpy as np
import xarray as xr

from geohmm.io.maps.open import LabelMap, recut
from geohmm.io.raster.align import Alignment, describe, no_overlap
from geohmm.training.labels import read_labels


def aligned(other: LabelMap, like: LabelMap, name: str) -> LabelMap:
    """`other` on the grid and the blocks of `like`, by nearest neighbour; nodata where it does not reach."""
    if other.grid != like.grid:
        if Alignment.between(other.grid, like.grid, name).footprint.is_empty:
            raise no_overlap(name, describe(other.grid), like.grid)
        if other.nodata is None:
            other = replace(other, codes=other.codes.astype(np.int64), nodata=-(2**31))
        other = replace(other, codes=read_labels(other.to_array(), like.grid)[0], grid=like.grid)
    return replace(other, codes=recut(other.codes, like.codes.chunks))


def physical(scene: xr.DataArray) -> da.Array:
    """The scaled values (band, y, x) of a scene from `open_scene`, with NaN in its gaps."""
    coding = (scene[name].to_numpy().astype(float)[:, None, None] for name in ("scale", "offset", "nodata"))
    stored = recut(da.asarray(scene.data), {0: -1})
    return stored.map_blocks(scaled, *coding, meta=np.empty((0, 0, 0), np.float32))


def scaled(stored: np.ndarray, scale: np.ndarray, offset: np.ndarray, nodata: np.ndarray) -> np.ndarray:
    values = stored.astype(np.float32)
    values *= scale.astype(np.float32)
    values += offset.astype(np.float32)
    values[~np.isfinite(stored) | (stored == nodata)] = np.nan
    return values
