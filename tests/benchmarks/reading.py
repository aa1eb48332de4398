"""Processor time to open and read a season, against decoding the same files with rasterio alone.

python -m tests.benchmarks.reading FOLDER
"""

import sys
import time
from pathlib import Path

import rasterio

from geohmm.io.scene.open import open_stored, pixels_of
from geohmm.window import Window


def seconds(action):
    start = time.process_time()
    result = action()
    return time.process_time() - start, result


def read_scene(reader):
    whole = Window.of(reader.shape[1:])
    for box in whole.grid_windows(*reader.block.shape):
        reader.read(box & whole)


def decode(paths):
    for path in paths:
        with rasterio.Env(GDAL_CACHEMAX=32 * 2**20), rasterio.open(path) as dataset:
            for _, window in dataset.block_windows():
                dataset.read(window=window)


def main(folder):
    paths = sorted(Path(folder).glob("*.tif"))
    open_stored(paths[0])  # the imports
    opening, scene = seconds(lambda: open_stored(paths))
    reading = min(seconds(lambda: read_scene(pixels_of(scene).reader))[0] for _ in range(3))
    floor = min(seconds(lambda: decode(paths))[0] for _ in range(3))
    print(f"{len(paths)} files: open {opening:.2f} s, read {reading:.2f} s, rasterio alone {floor:.2f} s")


if __name__ == "__main__":
    main(sys.argv[1])
