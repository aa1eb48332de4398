"""An opened scene as the engine reads it: its pixels, its bands and a sample of its windows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr
from dask.base import tokenize

from geohmm.engine.sample import WindowSample, spread_windows
from geohmm.io.raster.array import lazy_array
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.nodata import Storage
from geohmm.io.reader import Mapped, Pixels
from geohmm.io.scene.open import pixels_of
from geohmm.io.source import Source
from geohmm.model.bands import Bands, calendar_of, is_season, with_dates_by_gaps
from geohmm.model.features.features import Features
from geohmm.model.features.season import Projector
from geohmm.model.spectra import Spectra

SAMPLE_PIXELS, SAMPLE_VALUES = 50_000, 2_000_000


def sample_size(values: int) -> int:
    """Return how many pixels of this many values a sample holds."""
    return min(SAMPLE_PIXELS, SAMPLE_VALUES // values)


def bands_of(scene: xr.DataArray) -> Bands:
    """Describe the bands of an array from `open_stored`."""
    names, variables, sensors = (
        tuple(map(str, scene[name].values)) for name in ("band", "variable", "sensor")
    )
    times = scene["time"].values.astype("datetime64[D]").tolist()
    return Bands(names, variables, tuple(scene["acquisition"].values.tolist()), tuple(times), sensors)


@dataclass(frozen=True)
class Scene:
    """Stored values (band, y, x) on a grid. Its windows are read when they are first needed."""

    pixels: Pixels
    grid: Grid
    storage: Storage
    named_bands: Bands  # as the input names and dates them
    seed: int = 0
    thorough: bool = False  # clusters rest on the windows alone, so they need more of them
    known_windows: WindowSample | None = None

    @classmethod
    def of(cls, array: xr.DataArray, seed: int = 0, *, thorough: bool = False) -> "Scene":
        return cls(pixels_of(array), Grid.of(array), Storage.of(array), bands_of(array), seed, thorough)

    @cached_property
    def source(self) -> Source:
        return Source(self.pixels)

    @cached_property
    def windows(self) -> WindowSample:
        return self.known_windows or spread_windows(self.source, self.seed, thorough=self.thorough)

    @cached_property
    def sample(self) -> np.ndarray:
        """Physical values (band, pixel) from the windows."""
        return self.storage.physical(self.windows.sample(sample_size(len(self.named_bands))))

    @cached_property
    def bands(self) -> Bands:
        return with_dates_by_gaps(self.named_bands, self.sample)

    @cached_property
    def calendar(self) -> Bands:
        """The bands that a model of this scene has: for a season, its dates thinned evenly."""
        return calendar_of(self.bands) if is_season(self.bands) else self.bands

    def spectra(self, features: Features) -> Spectra:
        """Return the windows as a model with these features sees them."""
        return features.spectra(self.windows.values, self.storage)

    def forget_windows(self) -> None:
        """Free a season's stored windows, which take as much memory as the passes over its planes."""
        self.__dict__.pop("windows", None)

    def map_pixels(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        names: Sequence[str],
        dtype: type,
        storage: Storage,
    ) -> "Scene":
        """Return the lazy scene whose pixels are `function` of this one's stored values (band, y, x)."""
        reader = Mapped(self.pixels, function, len(names), np.dtype(dtype))
        array = lazy_array(reader, f"mapped-{tokenize(self.pixels.array.name, function)}")
        pixels = Pixels(array, storage.nodata, reader)
        return replace(
            self, pixels=pixels, storage=storage, named_bands=Bands.plain(names), known_windows=None
        )

    def project(self, projector: Projector) -> "Scene":
        """Return a season as a scene of planes."""
        storage = projector.storage
        planes = self.map_pixels(projector, [*map(str, range(len(storage.scale)))], np.int16, storage)
        if self.thorough and not self.windows.is_scene:  # there is room for many more windows of planes
            return planes
        return replace(planes, known_windows=self.windows.through(projector, storage.nodata))
