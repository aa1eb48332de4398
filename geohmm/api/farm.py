"""The demo's generated farm: its fields, and an image of them on any day."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin
from scipy import ndimage

from geohmm.io.raster.grid import Grid

GRID = Grid((768, 768), rasterio.CRS.from_epsg(32721), from_origin(410_000, 6_320_000, 30, 30))
BANDS = ("blue", "green", "red", "nir", "swir1", "swir2")
# The reflectance of leaves in percent, the day of fullest leaf, the days that it lasts either side, and the
# share of the soil that is covered in winter.
CROPS = {
    "maize": (3.1, 5.9, 4.0, 40.0, 18.0, 8.4, 200, 48, 0),
    "pasture": (4.9, 8.2, 8.0, 31.0, 25.0, 13.5, 170, 95, 0.3),
    "soybean": (2.8, 5.4, 3.2, 47.0, 21.0, 8.8, 212, 40, 0),
    "stubble": (3.1, 5.9, 4.0, 40.0, 18.0, 8.4, 125, 38, 0),
    "sunflower": (3.9, 7.9, 5.6, 41.0, 19.5, 10.2, 190, 36, 0),
    "woodland": (2.5, 4.3, 3.0, 31.0, 15.0, 6.6, 195, 85, 0.45),
}
SOIL, NOISE = np.array([[7.6, 11.0, 13.5, 25.0, 33.0, 23.0], [1.1, 1.4, 2.0, 6.0, 4.0, 2.8]])[..., None]


class Farm:
    """`fields` (y, x) numbers each pixel's field, and `crops` has each field's class from 0."""

    def __init__(self) -> None:
        generator, (y, x) = np.random.default_rng(0), np.indices(GRID.shape)
        heights, widths = generator.uniform(22, 50, (2, 50))
        strips = heights.cumsum().searchsorted(y + x / 5)
        self.fields = 50 * strips + ((x - y / 5 + 200) // widths[strips]).astype(int)
        self.crops = generator.integers(len(CROPS), size=50 * 50)

    def image(self, day: date, noise: float) -> np.ndarray:
        """Return stored values (band, y, x). Fields differ in soil and vigour, and are sown early or late."""
        *leaves, peak, length, winter = np.array([*CROPS.values()])[self.crops].T
        generator = np.random.default_rng(day.year)
        lateness, soil = generator.normal((0, 1), (12, 0.1), (len(peak), 2)).T
        canopy = generator.normal(1, 0.13, (len(BANDS), len(peak))) * leaves
        phase = (day.timetuple().tm_yday - peak - lateness) / length
        cover = winter + (0.95 - winter) * np.exp(-(abs(phase) ** 3))
        percent = (cover * canopy + (1 - cover) * soil * SOIL).astype(np.float32)[:, self.fields]
        grain = np.random.default_rng(day.toordinal()).standard_normal(percent.shape, np.float32)
        percent += noise * NOISE[..., None] * grain
        # A sensor blurs, so the pixels on a field's edge are mixed.
        return (100 * ndimage.gaussian_filter(percent, (0, 0.5, 0.5)) + 1000).clip(1).astype(np.uint16)

    def write_cloudy(self, day: date, path: Path) -> None:
        generator = np.random.default_rng(day.toordinal())
        sky = ndimage.zoom(generator.normal(size=(8, 8)), GRID.shape[0] / 8)
        write(self.image(day, 0.6) * (sky < generator.normal(0.4, 0.8)), path)


def season(folder: Path, year: int = 2024) -> dict[date, Path]:
    """Name eighteen images from March to October."""
    days = (date(year, 3, 14) + timedelta(13 * number) for number in range(18))
    return {day: folder / f"farm_{day}.tif" for day in days}


def write(values: np.ndarray, path: Path) -> None:
    """Write an image or a map (band, y, x), with 0 as nodata."""
    with rasterio.open(
        path, "w", count=len(values), dtype=values.dtype, nodata=0, tiled=True, compress="deflate", zlevel=1,
        **GRID.profile,
    ) as file:  # fmt: skip
        file.write(values)
        if len(values) > 1:
            file.descriptions, file.scales, file.offsets = BANDS, [1e-4] * len(BANDS), [-0.1] * len(BANDS)
