"""Several scenes on the one grid that holds them all."""

from collections.abc import Sequence

import dask.array as da
import numpy as np
from dask.base import tokenize

from geohmm.errors import GeohmmError
from geohmm.io.raster.align import Alignment, clip, describe, footprint, union
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.lazy import lazy_array
from geohmm.io.reader import Derived, Pixels, Reader
from geohmm.window import Window


def common_grid(grids: Sequence[Grid], names: Sequence[str]) -> Grid:
    """Refuses a scene that shows other ground than the one before it."""
    for before, grid, name in zip(grids, grids[1:], names[1:], strict=False):
        if grid.has_transform != before.has_transform or not clip(footprint(grid, before), before.shape):
            raise GeohmmError(
                f"{name} ({describe(grid)}) shows other ground than the input before it "
                f"({describe(before)}); give the same place, georeferenced alike"
            )
    return union(grids) if grids[0].has_transform else grids[0]


def stack_on_grid(scenes: Sequence[Pixels], alignments: Sequence[Alignment]) -> Pixels:
    """Join the scenes' bands on one grid, by nearest neighbour. Off its grid a band is nodata, or else 0."""
    readers = [*map(_Regridded, scenes, alignments)]
    nodata, name = (
        np.concatenate([one.nodata for one in scenes]),
        tokenize([one.array.name for one in scenes], alignments),
    )
    if all(one.reader for one in scenes):
        reader = _Stack(readers, np.result_type(*(one.dtype for one in readers)))
        return Pixels(lazy_array(reader, f"stack-{name}"), nodata, reader)
    # Dask arrays stay in the graph where they can, so that each of their chunks is computed once.
    arrays = [
        one.pixels.array
        if one.pixels.array.shape == one.shape and one.alignment.shift == (0, 0)
        else lazy_array(one, f"regridded-{name}-{number}")
        for number, one in enumerate(readers)
    ]
    return Pixels(da.concatenate(arrays), nodata)


class _Regridded(Derived):
    def __init__(self, pixels: Pixels, alignment: Alignment) -> None:
        super().__init__(pixels, (len(pixels.array), *alignment.target.shape), pixels.array.dtype)
        self.alignment, (down, right) = alignment, alignment.shift or (0, 0)
        self.block = self.block.within(Window(down, 0, right, 0))

    def read(self, window: Window) -> np.ndarray:
        fill = np.nan_to_num(self.pixels.nodata).astype(self.dtype)[:, None, None]
        found = self.alignment.read(lambda *slices: self.pixels.read(Window.at(*slices)), *window.slices)
        if found is None:
            return np.tile(fill, window.shape)
        values, outside = found
        return values if outside is None else np.where(outside, fill, values)


class _Stack(Derived):
    def __init__(self, parts: Sequence[_Regridded], dtype: np.dtype) -> None:
        super().__init__(parts[0].pixels, (sum(part.shape[0] for part in parts), *parts[0].shape[1:]), dtype)
        self.parts, self.block, self.slow = parts, parts[0].block, any(part.slow for part in parts)

    def read(self, window: Window) -> np.ndarray:
        return np.concatenate([part.read(window) for part in self.parts], dtype=self.dtype)

    def split(self, most: int) -> Sequence[Reader]:
        return [_Stack([part], self.dtype) for part in self.parts]
