"""A generated farm with known truth, as one scene or a cloudy season."""

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.transform import from_origin
from rasterio.windows import Window

from geohmm.legend import Legend

BANDS = ("blue", "green", "red", "nir", "swir1", "swir2")
CROPS = {  # surface reflectance in percent, at the height of the season
    "maize": (3.1, 5.9, 4.0, 40.0, 18.0, 8.4),
    "pasture": (4.9, 8.2, 8.0, 31.0, 25.0, 13.5),
    "soybean": (2.8, 5.4, 3.2, 45.0, 21.0, 8.8),
    "stubble": (7.6, 11.0, 13.5, 25.0, 33.0, 23.0),
    "sunflower": (3.9, 7.6, 5.4, 41.0, 19.5, 10.2),
    "woodland": (2.5, 4.3, 3.0, 31.0, 15.0, 6.6),
}
NOISE = np.array([1.1, 1.4, 2.0, 6.0, 4.0, 2.8])
PLOT = 48  # the side of a plot in pixels; it holds two to four fields, or a centre pivot
TILT = 0.2
PROFILE = {
    "crs": "EPSG:32721", "transform": from_origin(410_000, 6_320_000, 30, 30), "nodata": 0,
    "tiled": True, "compress": "deflate", "bigtiff": "if_safer",
}  # fmt: skip


@dataclass(frozen=True)
class Farm:
    """Fields that each have their own tint, with mixed pixels at their edges and a nodata collar.

    More than six bands are further dates, and more than six classes are blends of the six crops.
    """

    size: int = 768
    seed: int = 0
    classes: int = 6
    bands: int = 6

    @property
    def legend(self) -> Legend:
        names = [*CROPS, *(f"crop {number}" for number in range(7, self.classes + 1))]
        return Legend.of(range(1, self.classes + 1), names[: self.classes])

    @cached_property
    def _plots(self) -> dict[str, np.ndarray]:
        generator = np.random.default_rng(self.seed)
        shape = (self.size * 3 // 2 // PLOT + 2,) * 2
        crops = np.array(list(CROPS.values()))
        dates = [crops, *(generator.permutation(crops) for _ in range(self.bands // 6))]
        crops = np.hstack(dates)[:, : self.bands]
        blends = generator.dirichlet(np.full(6, 0.4), self.classes) @ crops
        blends += 0.5 * generator.normal(size=blends.shape) * np.resize(NOISE, self.bands)
        crop = generator.integers(self.classes, size=(*shape, 4))
        tint = 0.2 * generator.normal(size=(*crop.shape, self.bands)) * np.resize(NOISE, self.bands)
        return {
            "cuts": generator.uniform(0.25, 1.2, (2, *shape)).clip(max=1) ** 2 * 0.8 + 0.2,
            "pivot": generator.random(shape) < 0.12,
            "crop": crop,
            "spectrum": (np.vstack([crops, blends])[crop] + tint).astype(np.float32),
            "trained": generator.random(crop.shape) < min(0.25, 1400 / crop.size),
        }

    @property
    def crops(self) -> np.ndarray:
        """The class, from 0, of each (plot row, plot column, field)."""
        return self._plots["crop"]

    def fields(self, top: int, bottom: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """Return the index into `crops` of these rows with a pixel more all round, and which lie in the
        scene.
        """
        y, x = np.ogrid[top - 1 : bottom + 1, -1 : self.size + 1]
        y, x = y - self.size / 2, x - self.size / 2
        tilted = np.array([y * np.cos(TILT) + x * np.sin(TILT), x * np.cos(TILT) - y * np.sin(TILT)])
        plot, within = np.divmod((tilted + 0.75 * self.size) / PLOT, 1)
        plot = tuple(plot.astype(int))
        beyond = within > self._plots["cuts"][:, *plot]
        in_circle = ((within - 0.5) ** 2).sum(0) < 0.23
        field = (*plot, np.where(self._plots["pivot"][plot], in_circle, 2 * beyond[0] + beyond[1]))
        return field, np.abs(tilted).max(0)[1:-1, 1:-1] < 0.42 * self.size

    @staticmethod
    def stored(percent: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Reflectance (y + 2, x + 2, band) as a sensor blurs and stores it: (band, y, x)."""
        image = 0.7 * percent[1:-1] + 0.15 * (percent[2:] + percent[:-2])
        image = 0.7 * image[:, 1:-1] + 0.15 * (image[:, 2:] + image[:, :-2])
        return ((100 * image + 1000).clip(1, 65535).astype(np.uint16) * seen[..., None]).transpose(2, 0, 1)

    def rows(self, top: int, bottom: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Generate stored values (band, y, x), the truth and the training labels; 0 is nodata in each."""
        field, inside = self.fields(top, bottom)
        generator = np.random.default_rng([self.seed, top])
        noise = generator.standard_normal((*field[0].shape, self.bands + 1), np.float32)
        noise = (0.8 * noise[..., 1:] + 0.6 * noise[..., :1]) * np.resize(NOISE, self.bands).astype(
            np.float32
        )
        truth = ((self.crops[field][1:-1, 1:-1] + 1) * inside).astype(np.uint8)
        stored = self.stored(self._plots["spectrum"][field] + noise, inside)
        return stored, truth, truth * self._plots["trained"][field][1:-1, 1:-1]

    def _open(self, path: Path, **profile: Any) -> Any:
        return rasterio.open(path, "w", width=self.size, height=self.size, **PROFILE | profile)

    def open_image(self, path: Path, **creation: Any) -> Any:
        """Open a GeoTIFF to write stored values to."""
        profile = {"count": self.bands, "dtype": "uint16", "predictor": 2, "interleave": "band"}
        image = self._open(path, **profile | creation)
        image.scales, image.offsets = [1e-4] * self.bands, [-0.1] * self.bands
        if self.bands == len(BANDS):
            image.descriptions = BANDS
        return image

    def write(self, folder: Path, **creation: Any) -> None:
        """Write image.tif, truth.tif and train.tif; `creation` changes the image's profile."""
        with (
            self.open_image(folder / "image.tif", **creation) as image,
            self._open(folder / "truth.tif", count=1, dtype="uint8") as truth,
            self._open(folder / "train.tif", count=1, dtype="uint8") as train,
        ):
            for top in range(0, self.size, 256):
                parts = self.rows(top, min(top + 256, self.size))
                window = Window(0, top, self.size, len(parts[1]))
                for dataset, part in zip((image, truth, train), parts, strict=True):
                    dataset.write(part.reshape(-1, *parts[1].shape).astype(dataset.dtypes[0]), window=window)


# In the order of CROPS: the day of fullest leaf, the days that the leaf lasts either side, and winter cover.
GROWTH = np.array([(200, 48, 0), (170, 95, 0.3), (212, 40, 0), (125, 38, 0), (190, 36, 0), (195, 85, 0.45)])
LEAVES = np.array([CROPS[name if name != "stubble" else "maize"] for name in CROPS])  # stubble was a cereal
FIRST_DAY, LAST_DAY = 70, 305


@dataclass(frozen=True)
class FarmSeason:
    """Fields differ in sowing day and soil. Each year has its own dates and clouds, and is early or late."""

    farm: Farm
    year: int = 2024
    images: int = 18

    @cached_property
    def dates(self) -> list[date]:
        slots = np.linspace(FIRST_DAY, LAST_DAY, self.images + 1)
        days = self._generator(0).uniform(slots[:-1], slots[1:] - 1)
        return [date(self.year, 1, 1) + timedelta(int(day)) for day in days]

    def _generator(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.farm.seed, self.year, *stream])

    def _colours(self, day: date) -> np.ndarray:
        """Reflectance in percent (plot row, plot column, field, band)."""
        crop, generator = self.farm.crops, self._generator(1)
        lateness = generator.normal(0, 5) + generator.normal(0, 7, crop.shape)
        vigour, soil = np.exp(generator.normal(0, (0.05, 0.12), (*crop.shape, 2))).transpose(3, 0, 1, 2)
        peak, length, winter = GROWTH[crop].transpose(3, 0, 1, 2)
        bell = np.exp(-(np.abs((day.timetuple().tm_yday - peak - lateness) / length) ** 3))
        cover = (winter + (0.95 - winter) * bell)[..., None]
        return cover * LEAVES[crop] * vigour[..., None] + (1 - cover) * CROPS["stubble"] * soil[..., None]

    def _clouds(self, day: date, top: int, bottom: int) -> np.ndarray:
        generator = self._generator(2, day.toordinal())
        down, across = generator.normal(0, 1, (2, 24)) / generator.uniform(15, 150, 24)
        rows = np.exp(1j * (np.arange(top, bottom)[:, None] * down + generator.uniform(0, 7, 24)))
        sky = (rows @ np.exp(1j * across[:, None] * np.arange(self.farm.size))).real / np.sqrt(12)
        return sky > generator.normal(0.4, 0.9)

    def rows(self, top: int, bottom: int) -> np.ndarray:
        """Generate stored values (date, band, y, x), with 0 under clouds and outside the scene."""
        field, inside = self.farm.fields(top, bottom)
        stored = np.empty((self.images, len(BANDS), *inside.shape), np.uint16)
        for image, day in zip(stored, self.dates, strict=True):
            noise = self._generator(3, day.toordinal(), top).standard_normal((*field[0].shape, 6), np.float32)
            percent = self._colours(day).astype(np.float32)[field] + noise * (0.6 * NOISE).astype(np.float32)
            image[:] = self.farm.stored(percent, inside & ~self._clouds(day, top, bottom))
        return stored

    def write(self, folder: Path) -> list[Path]:
        """Write an image for each date, as farm_YYYY-MM-DD.tif."""
        paths = [folder / f"farm_{day}.tif" for day in self.dates]
        with ExitStack() as stack:
            files = [stack.enter_context(self.farm.open_image(path, zlevel=1)) for path in paths]
            for top in range(0, self.farm.size, 256):
                for file, image in zip(files, self.rows(top, min(top + 256, self.farm.size)), strict=True):
                    file.write(image, window=Window(0, top, *image.shape[:0:-1]))
        return paths
