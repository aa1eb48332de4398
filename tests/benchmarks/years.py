"""Time `years` against `segment --from-probabilities` on each year, and measure its memory.

python -m tests.benchmarks.years DIR [--size 7680] [--years 4 20]
"""

import argparse
import resource
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window
from scipy.special import softmax

from tests.benchmarks.measure import GEOHMM, cost_of
from tests.farm import PROFILE, Farm

ROTATION = 2  # years after which the inputs repeat, to spare the disk


def write_probabilities(path, farm, year):
    """Noisy float32 probabilities of the farm's crops, each of which gives way to the next every year."""
    generator = np.random.default_rng(year)
    crops = (farm.crops + year) % farm.classes
    signal = np.eye(farm.classes, dtype="f4")[crops] + generator.normal(0, 0.25, (*crops.shape, farm.classes))
    profile = PROFILE | {
        "count": farm.classes,
        "dtype": "float32",
        "nodata": np.nan,
        "predictor": 3,
        "zlevel": 1,
    }
    with rasterio.open(path, "w", width=farm.size, height=farm.size, **profile) as file:
        file.descriptions = farm.legend.names
        for top in range(0, farm.size, 512):
            field, inside = farm.fields(top, min(top + 512, farm.size))
            values = signal.astype("f4")[field][1:-1, 1:-1].transpose(2, 0, 1)
            values = softmax(4 * values + generator.standard_normal(values.shape, "f4"), 0)
            file.write(np.where(inside, values, np.nan), window=Window(0, top, farm.size, len(inside)))


def measured(*arguments):
    """Seconds on the clock, CPU seconds and peak megabytes."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    cost = cost_of([*GEOHMM, *arguments, "--overwrite"])
    return np.array(
        [cost.seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, cost.megabytes]
    )


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--size", type=int, default=7680)
    options.add_argument("--years", type=int, nargs="+", default=[4, 20])
    args = options.parse_args()
    folder = args.folder / f"years_{args.size}"
    folder.mkdir(parents=True, exist_ok=True)
    inputs = [folder / f"p{2001 + year}.tif" for year in range(max(args.years))]
    for year, path in enumerate(inputs):
        if path.exists():
            continue
        if year < ROTATION:
            write_probabilities(folder / "draft.tif", Farm(args.size), year)
            (folder / "draft.tif").rename(path)
        else:
            path.hardlink_to(inputs[year % ROTATION])
    corner = "--aoi", ",".join(map(str, central_bounds(inputs[0])))
    measured("years", *inputs[:2], *corner, "-o", folder / "maps")  # compiles the kernels
    one = measured("segment", inputs[0], "--from-probabilities", "-o", folder / "map.tif")
    print(f"One year by itself: {one[0]:.1f} s, {one[1]:.1f} s of CPU, {one[2]:.0f} MB")
    for count in args.years:
        cost = measured("years", *inputs[:count], "-o", folder / "maps")
        clock, cpu, _ = cost / (count * one)
        times = f"{cost[0]:.1f} s ({clock:.2f}x), {cost[1]:.1f} s of CPU ({cpu:.2f}x)"
        print(f"{count} years: {times}, {cost[2]:.0f} MB")


def central_bounds(path):
    with rasterio.open(path) as file:
        return file.window_bounds(Window(file.width // 2, file.height // 2, 64, 64))


if __name__ == "__main__":
    main()
