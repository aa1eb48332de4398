"""What the report shows of the mapped scene: its clearest picture, and how each class looks in it."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
import xarray as xr
from affine import Affine

from geohmm.engine.cells import CELL
from geohmm.engine.sample import even_ranks
from geohmm.errors import GeohmmError, log
from geohmm.indices import INDICES
from geohmm.io.raster.align import Alignment, footprint
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.nodata import Storage
from geohmm.io.reader import ReadWindow
from geohmm.io.scene.open import examine_scene, pixels_of
from geohmm.io.source import Source
from geohmm.model.bands import FEW_BANDS
from geohmm.window import Window

MOST_VALUES = 4e8  # that are read for the charts; a larger scene is sampled in tiles
CLEAR = 0.98  # a picture with this share of the map in view needs no other date
MOST_DATES = 4  # in a composite
SPARSER = 4  # the charts take every fourth pixel of the picture
# Band triples to show as red, green and blue; the best for crops first.
_VIEWS = (("swir1", "nir", "red"), ("nir", "red", "green"), ("red", "green", "blue"))


@dataclass(frozen=True)
class Imagery:
    """`shown` is where the map on `grid` has data, at every `step`th pixel."""

    image: Any
    options: dict[str, Any]
    grid: Grid
    step: int
    shown: np.ndarray

    @cached_property
    def scene(self) -> xr.DataArray:
        """Without timeless layers, such as heights."""
        scene = examine_scene(self.image, **self.options)
        timed = scene["acquisition"].to_numpy() > 0
        return scene if timed.all() or not timed.any() else self._with(scene["band"].to_numpy()[timed])

    @cached_property
    def is_series(self) -> bool:
        return len(np.unique(self.scene["acquisition"])) > 1

    @cached_property
    def profile(self) -> xr.DataArray:
        """The bands of one image, or else one band of each date; `SPARSER` than the picture."""
        scene, variables = self.scene, list(dict.fromkeys(self.scene["variable"].to_numpy().tolist()))
        if self._few_bands is not None:
            return self._few_bands[:, ::SPARSER, ::SPARSER]
        if self.is_series:
            has_ndvi = "ndvi" in variables or {*INDICES["ndvi"].bands} <= {*variables}
            scene = self._with(["ndvi" if has_ndvi else variables[_view(variables)[1]]])
        return self._thinned(scene, self.step * SPARSER, MOST_VALUES)

    def picture(self) -> tuple[np.ndarray, xr.DataArray]:
        """RGBA of the clearest date, with its gaps filled from others; and the bands that were used."""
        names = []
        for acquisition in self._clearest():
            image = self.scene["band"][self.scene["acquisition"] == acquisition]
            names += image[_view(image["variable"].to_numpy().tolist())].to_numpy().tolist()
        values = self._few_bands
        if values is None:
            values = self._thinned(self._with(dict.fromkeys(names)), self.step, np.inf)
        values = values.sel(band=names)
        bands, *others = values.to_numpy().reshape(-1, 3, *values.shape[1:])
        for other in others:
            bands = np.where(np.isfinite(bands).all(0), bands, other)
        return _stretched(bands), values

    @cached_property
    def _few_bands(self) -> xr.DataArray | None:
        """One image of few bands is read once, for both the picture and the charts."""
        is_few = not self.is_series and len(self.scene) <= FEW_BANDS
        return self._thinned(self.scene, self.step, np.inf) if is_few else None

    def _clearest(self) -> list[int]:
        """Among dates that are about as clear, the one that varies most, as fields then differ most."""
        acquisitions = self.profile["acquisition"].to_numpy()
        values = self.profile.to_numpy()[:, self.shown[::SPARSER, ::SPARSER]]
        seen = np.isfinite(values)
        if not self.is_series or not seen.any():
            return [acquisitions[0]]
        missing = seen.any(0)
        clear = np.flatnonzero(seen.sum(1) >= CLEAR * seen.sum(1).max())
        chosen, enough = [clear[np.nanstd(values[clear], axis=1).argmax()]], (1 - CLEAR) * missing.sum()
        while (missing := missing & ~seen[chosen[-1]]).sum() > enough and len(chosen) < MOST_DATES:
            filled = seen[:, missing].sum(1)
            useful = np.flatnonzero(filled >= filled.max() / 2)
            chosen.append(useful[np.abs(useful - chosen[0]).argmin()])  # the nearest in time looks most alike
        return acquisitions[chosen].tolist()

    def _with(self, bands: Any) -> xr.DataArray:
        """The scene opened again, so that only these bands are read. Its notes have been given already."""
        log.addFilter(hush := lambda record: False)
        try:
            return examine_scene(self.image, **self.options | {"bands": list(map(str, bands))})
        finally:
            log.removeFilter(hush)

    def _thinned(self, scene: xr.DataArray, step: int, most_values: float) -> xr.DataArray:
        """Physical values (band, y, x) at every `step`th pixel of the map; NaN where there are none."""
        image, grid = Grid.of(scene), self.grid
        Alignment.between(image, grid, "the image")
        if not (image.has_transform and grid.has_transform):
            image = grid = Grid(grid.shape, None, Affine.scale(2))
        if (part := footprint(grid, image) & image.extent).is_empty:
            raise GeohmmError("the image does not overlap the map; give the image that was mapped")
        image_step = max(round(step * np.sqrt(part.size / np.prod(grid.shape))), 1)
        tiles = part.cut(CELL)
        ranks = even_ranks(len(tiles), np.zeros(1))[0]
        tiles = list(compress(tiles, ranks < most_values / (len(scene) * CELL**2)))
        small = _thinned_grid(image.window(part), image_step)
        values = np.full((len(scene), *small.shape), np.nan, np.float32)
        thinned = Source(pixels_of(scene)).map(partial(_every_nth, part, image_step), tiles, title="Drawing")
        for tile, stored in zip(tiles, thinned, strict=True):
            covered = Window(*(-(-edge // image_step) for edge in tile.within(part)))
            values[:, *covered.slices] = Storage.of(scene).physical(stored)
        target = _thinned_grid(grid, step)
        moved, _ = Alignment.between(small, target, "the image").read(
            lambda window: values[:, *window.slices], target.extent, np.full(len(scene), np.nan, np.float32)
        )
        coords = {name: scene[name].variable for name in ("band", "variable", "time", "acquisition")}
        return xr.DataArray(moved, coords, ("band", "y", "x"))


def _every_nth(part: Window, step: int, read: ReadWindow, tile: Window) -> np.ndarray:
    """Read a tile's pixels that lie on every `step`th row and column of `part`."""
    top, _, left, _ = part.within(tile)
    return read(tile)[:, top % step :: step, left % step :: step].copy()


def _thinned_grid(grid: Grid, step: int) -> Grid:
    """Its pixels are centred on every `step`th of `grid`."""
    corner, (height, width) = (1 - step) / 2, grid.shape
    return grid.remapped(Affine(step, 0, corner, 0, step, corner), (-(-height // step), -(-width // step)))


def _view(variables: list[str]) -> list[int]:
    """The places of the bands to show as red, green and blue."""
    for wanted in _VIEWS:
        if set(wanted) <= set(variables):
            return [variables.index(name) for name in wanted]
    return {1: [0, 0, 0], 2: [0, 1, 0], 3: [0, 1, 2], 4: [2, 3, 1]}.get(len(variables), [4, 3, 2])


def _stretched(bands: np.ndarray) -> np.ndarray:
    """RGBA, with each band stretched between its 2nd and 98th percentiles."""
    valid = np.isfinite(bands).all(axis=0)
    picture = np.zeros((*valid.shape, 4), np.uint8)
    if valid.any():
        pixels = bands[:, valid].T
        low, high = np.percentile(pixels, [2, 98], axis=0)
        picture[valid, :3] = 255 * np.clip((pixels - low) / np.where(high > low, high - low, 1), 0, 1)
        picture[valid, 3] = 255
    return picture
