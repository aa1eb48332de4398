"""A scene made ready for the engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from dask.base import tokenize

from geohmm.api.settings import Settings
from geohmm.engine.layout import Layout, cell_size
from geohmm.engine.pixels import Mapped
from geohmm.engine.reading import Source
from geohmm.engine.sample import WindowSample, spread_windows
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.lazy import lazy_array
from geohmm.io.scene.open import pixels_of
from geohmm.model.bands import Bands, Storage
from geohmm.model.calendar import calendar_of, is_season, with_dates_by_gaps
from geohmm.model.familiar import band_groups, clear_pixels
from geohmm.model.features.features import Features
from geohmm.model.features.season import Projector
from geohmm.model.radiometry import Radiometry
from geohmm.model.spectra import Spectra

SAMPLE_PIXELS, SAMPLE_VALUES = 50_000, 2_000_000


def bands_of(scene: xr.DataArray) -> Bands:
    names, variables = (tuple(map(str, scene[name].values)) for name in ("band", "variable"))
    times = scene["time"].values.astype("datetime64[D]").tolist()
    return Bands(names, variables, tuple(scene["acquisition"].values.tolist()), tuple(times))


@dataclass(frozen=True)
class Prepared:
    scene: xr.DataArray
    settings: Settings
    known_windows: WindowSample | None = None

    @cached_property
    def grid(self) -> Grid:
        return Grid.of(self.scene)

    @cached_property
    def source(self) -> Source:
        return Source(pixels_of(self.scene))

    @cached_property
    def storage(self) -> Storage:
        return Storage(*(np.array(self.scene[name], float) for name in Storage._fields))

    @cached_property
    def windows(self) -> WindowSample:
        thorough = self.settings.source.classes is not None
        return self.known_windows or spread_windows(
            self.source, self.settings.fitting.seed, thorough=thorough
        )

    @cached_property
    def sample(self) -> np.ndarray:
        """Physical values (band, pixel)."""
        return self.storage.physical(
            self.windows.sample(min(SAMPLE_PIXELS, SAMPLE_VALUES // len(self.scene)))
        )

    @cached_property
    def bands(self) -> Bands:
        return with_dates_by_gaps(bands_of(self.scene), self.sample)

    @cached_property
    def calendar(self) -> Bands:
        return calendar_of(self.bands)

    @cached_property
    def radiometry(self) -> tuple[Radiometry | None, ...]:
        """The spectra of each group of bands."""
        groups = band_groups(self.calendar if is_season(self.bands) else self.bands, self.bands)
        pixels = (clear_pixels(self.sample, group) for group in groups)
        return tuple(None if own is None else Radiometry.fit(own) for own in pixels)

    def spectra(self, features: Features) -> Spectra:
        """The windows, as a model with these features sees them."""
        return features.spectra(self.windows.values, self.storage)

    def forget_windows(self) -> None:
        """A season's stored windows would take as much memory as the passes over its planes."""
        for name in "windows", "sample":
            self.__dict__.pop(name, None)

    def layout(self, classes: int = 1, multiple: int = 1) -> Layout:
        cell = cell_size(max(classes, len(self.scene)), multiple)
        return Layout.of(self.grid.shape, cell, self.settings.running.chunks)

    def through(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        names: Sequence[str],
        dtype: np.dtype,
        storage: Storage,
    ) -> xr.DataArray:
        """The lazy scene whose pixels are `function` of this one's stored values (band, y, x)."""
        reader = Mapped(self.source.pixels, function, len(names), dtype)
        values = lazy_array(reader, f"mapped-{tokenize(self.scene.data.name, function)}")
        count = len(names)
        identity = {
            "variable": names,
            "acquisition": [1] * count,
            "time": np.full(count, "NaT", "datetime64[s]"),
        }
        coordinates = {
            name: ("band", np.array(part)) for name, part in (storage._asdict() | identity).items()
        }
        scene = self.grid.wrap(values, ("band", "y", "x")).assign_coords({"band": list(names), **coordinates})
        return scene.assign_attrs(self.scene.attrs, _FillValue=storage.nodata[0])

    def projected(self, projector: Projector) -> "Prepared":
        """A season as a scene of planes."""
        storage = projector.storage
        names = [f"plane {number + 1}" for number in range(len(storage.scale))]
        # Clusters rest on the windows alone, and there is room for many more windows of planes.
        few = self.settings.source.classes is not None and not self.windows.is_scene
        windows = None if few else self.windows.through(projector, storage.nodata)
        return Prepared(self.through(projector, names, projector.dtype, storage), self.settings, windows)
