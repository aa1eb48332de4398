"""Field boundaries, parcels and phenology against the truth.

    python -m tests.benchmarks.fields [FOLDER...]

A folder holds scene_*.tif, truth.tif with the classes, and fields.tif with a number for each field.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from rasterio.features import rasterize
from scipy.special import expit

import geohmm


def curves(seed, side=60, dates=36):
    """NDVI (date, y, x) under 40% cloud, its dates, and each curve's start, end and number of cycles."""
    rng, shape = np.random.default_rng(seed), (side, side)
    days = np.sort(rng.choice(np.arange(20, 350, 5), dates, replace=False))[:, None, None]
    double = rng.random(shape) < 0.3
    start = np.where(double, rng.normal(70, 10, shape), rng.uniform(70, 170, shape))
    end = start + rng.normal(95, 10, shape)
    again = end + rng.normal(50, 8, shape)
    green = expit((days - start) / 8) * expit((end - days) / 9)
    green += 0.85 * double * expit((days - again) / 8) * expit((again + 75 - days) / 9)
    cube = 0.2 + rng.uniform(0.45, 0.7, shape) * green + rng.normal(0, 0.025, green.shape)
    cube[rng.random(cube.shape) < 0.4] = np.nan
    return cube, pd.Timestamp("2023-12-31") + pd.to_timedelta(days.ravel(), "D"), (start, end, 1 + double)


def curve_errors(seed):
    """The median errors of the start and the end in days, and the recall and precision of double crops."""
    cube, dates, (start, end, cycles) = curves(seed)
    found = geohmm.phenology(cube, dates=dates).values
    days = (
        np.median(np.nan_to_num(abs(a - b), nan=99)[cycles == 1])
        for a, b in [(found[0], start), (found[2], end)]
    )
    return *days, np.mean(found[4][cycles == 2] == 2), np.mean(cycles[found[4] >= 2] == 2)


def matched(regions, fields):
    """The share of the fields that some region matches at an intersection over union above 0.5."""
    pairs = pd.DataFrame({"field": fields.ravel(), "region": regions.ravel()}).value_counts()
    unions = sum(pairs.groupby(level).transform("sum") for level in ("field", "region")) - pairs
    return ((pairs / unions).groupby("field").max().drop(0, errors="ignore") > 0.5).mean()


def peers(images, fields):
    """The best of SLIC and of Felzenszwalb, on the first principal axes of the season."""
    from skimage.segmentation import felzenszwalb, slic

    values = geohmm.open_scene(images).values.reshape(-1, fields.size)
    values = np.nan_to_num((values.T - np.nanmean(values, 1)) / np.nanstd(values, 1))
    planes = (values @ np.linalg.eigh(values.T @ values)[1][:, -8:]).reshape(*fields.shape, -1)
    planes /= planes.std()
    usual = fields.size // np.median(np.bincount(fields.ravel())[np.unique(fields)[1:]])
    slics = (
        slic(planes, int(usual * n), compact)
        for n in (0.5, 0.7, 1, 1.5, 2)
        for compact in (0.01, 0.03, 0.1, 0.3)
    )
    graphs = (
        felzenszwalb(planes, scale, sigma, least)
        for scale in (30, 100, 300, 1000, 3000)
        for sigma in (0, 0.5)
        for least in (20, 60)
    )
    return [max(matched(regions, fields) for regions in tried) for tried in (slics, graphs)]


def parcel_errors(images, truth, fields, seeds=range(6)):
    """The mean error on unseen fields without and with parcels, when 15% and 50% of each class's train."""
    numbers, classes, found = fields.values, truth.values, []
    layer = geohmm.polygonize(fields).dissolve("value")
    crops = pd.Series(classes[classes > 0]).groupby(numbers[classes > 0]).first()
    for seed, share in ((seed, share) for seed in seeds for share in (0.15, 0.5)):
        shuffled = crops.sample(frac=1, random_state=seed).groupby(crops)
        chosen = (shuffled.cumcount() < (share * shuffled.transform("size")).clip(2)).loc[lambda taken: taken]
        train = np.isin(numbers, chosen.index)
        maps = (
            geohmm.segment(images, train=classes * train, parcels=one).labels.values for one in (None, layer)
        )
        found.append([(labels != classes)[~train & (classes > 0)].mean() for labels in maps])
    return np.mean(found, 0)


if __name__ == "__main__":
    print(
        "start, end, recall, precision:", np.round([curve_errors(seed) for seed in range(1, 6)], 2), sep="\n"
    )
    for folder in map(Path, sys.argv[1:]):
        images = sorted(folder.glob("scene_*.tif"))
        truth, fields = (geohmm.open_map(folder / f"{name}.tif") for name in ("truth", "fields"))
        found = geohmm.fields(images)
        burnt = rasterize(
            zip(found.geometry, found["field"], strict=True), fields.shape, transform=fields.rio.transform()
        )
        shares = matched(burnt, fields.values), *peers(images, fields.values)
        print(folder.name, "matched by geohmm, SLIC, Felzenszwalb:", np.round(shares, 2))
        print(folder.name, "error without and with parcels:", parcel_errors(images, truth, fields).round(3))
