"""Small rasters and products, written with rasterio alone."""

import warnings
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

UTM = "EPSG:32720"
WEST, NORTH = 500_000, 6_400_000
LANDSAT_8 = "LC08_L2SP_229082_20240115_20240124_02_T1"
LANDSAT_5 = "LT05_L2SP_229082_20100115_20200824_02_T1"
CLEAR, CLOUD = 21824, 22280  # QA_PIXEL values
COMMON = ["blue", "green", "red", "nir", "swir1", "swir2"]


def at(row=0.0, col=0.0, size=30.0):
    """A north-up transform whose corner is this many 30 m pixels from the usual one."""
    return Affine(size, 0, WEST + 30 * col, 0, -size, NORTH - 30 * row)


def _terms(position=None, value=1.0):
    return [value if index == position else 0.0 for index in range(20)]


GEOREFERENCING = {
    "north-up": {
        "crs": UTM,
        "transform": Affine(28.49999999927454, 0, 288776.25000080315, 0, -28.5, 9120760.750028737),
    },
    "south-up": {"crs": UTM, "transform": Affine(30, 0, WEST, 0, 30, NORTH)},
    "rotated": {"crs": UTM, "transform": Affine(24, 18, WEST, 18, -24, NORTH)},
    "geographic": {"crs": "EPSG:4326", "transform": Affine(0.1 / 360, 0, -63.1, 0, -0.1 / 360, -32.3)},
    "no CRS": {"crs": None, "transform": at()},
    "nothing": {"crs": None, "transform": None},
    "GCPs": {
        "crs": "EPSG:4326",
        "transform": None,
        "gcps": [
            GroundControlPoint(r, c, -63 + c / 1000, -32 - r / 1000, 0) for r in (0, 40) for c in (0, 50)
        ],
    },
    "RPCs": {
        "crs": None,
        "transform": None,
        "rpcs": RPC(
            0, 100, -32, 0.02, _terms(0), _terms(2, -1), 20, 20, -63, 0.025, _terms(0), _terms(1), 25, 25
        ),
    },
}


SAVED_AS = {
    "plain": lambda text: text,
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "header case": lambda text: text.replace("longitude,latitude", " Longitude ,LATITUDE").replace(
        "label", "Label"
    ),
    "blank rows": lambda text: text.replace("\n", "\n\n,,,\n"),
    "title": lambda text: "sep=,\nSurvey of 2024,,,\n" + text,
}


def noise(bands=3, shape=(40, 50), dtype="uint16", seed=0):
    return np.random.default_rng(seed).integers(1, 120, (bands, *shape)).astype(dtype)


def fields(shape=(96, 96), bands=6, seed=0, spread=150.0):
    """Three crops in square fields: labels 1 to 3, and an image of them."""
    rng = np.random.default_rng(seed)
    rows, cols = np.indices(shape) // 16
    labels = ((rows + 2 * cols) % 3 + 1).astype("uint8")
    means = 10_000 + 600 * np.stack([rng.permutation(3) for _ in range(bands)])
    return labels, (means[:, labels - 1] + rng.normal(0, spread, (bands, *shape))).astype("uint16")


def write(path, values, *, mask=None, **profile):
    values = np.asarray(values).reshape(-1, *np.shape(values)[-2:])
    count, height, width = values.shape
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    profile = {"driver": "GTiff", "crs": UTM, "transform": at()} | profile
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(
            path, "w", count=count, height=height, width=width, dtype=values.dtype, **profile
        ) as out:
            out.write(values)
            if mask is not None:
                out.write_mask(mask)
    return path


def described(path, names):
    with rasterio.open(path, "r+") as dataset:
        dataset.descriptions = names
    return path


def landsat(folder, image, qa=None, name=LANDSAT_8, **profile):
    """A Collection 2 Level 2 folder from six bands, blue to SWIR 2."""
    numbers = (2, 3, 4, 5, 6, 7) if name.startswith("LC") else (1, 2, 3, 4, 5, 7)
    for number, band in zip(numbers, image, strict=True):
        write(folder / f"{name}_SR_B{number}.TIF", band, nodata=0, **profile)
    qa = np.full(image.shape[1:], CLEAR) if qa is None else qa
    write(folder / f"{name}_QA_PIXEL.TIF", qa.astype("uint16"), **profile)
    return folder


def physical(scene):
    """A scene's values as the contract defines them, with NaN at gaps."""
    stored = scene.values.astype(float)
    if "scale" not in scene.coords:
        return stored
    scale, offset, nodata = (scene[name].values[:, None, None] for name in ("scale", "offset", "nodata"))
    return np.where(np.isfinite(stored) & (stored != nodata), stored * scale + offset, np.nan)


def gaps(scene):
    return np.isnan(physical(scene))


def georeferencing(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(path) as dataset:
            points, gcp_crs = dataset.gcps
            places = [(p.row, p.col, p.x, p.y) for p in points]
            crs = (gcp_crs or dataset.crs) if points else dataset.crs
            terms = dataset.rpcs.to_dict().items() if dataset.rpcs else ()
            # GDAL writes 15 digits.
            rpcs = [f"{x:.12g}" for name, term in terms if not name.startswith("err") for x in np.ravel(term)]
            return dataset.shape, crs, dataset.transform, places, rpcs
