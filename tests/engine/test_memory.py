"""Memory follows the chunk, from file to file."""

import tracemalloc

import numpy as np
import pytest
import rasterio
from rasterio.transform import from_origin
from threadpoolctl import threadpool_info, threadpool_limits

import geohmm
from geohmm.compute import cache
from geohmm.compute import cluster as process
from geohmm.compute.cluster import tuned
from geohmm.engine import cells as layout
from geohmm.engine import sample
from tests.scenes import fields, patches

IMAGE, TRUTH, _ = fields((256, 256), bands=4)
STORED = (IMAGE * 100).astype(np.uint16)


@pytest.mark.parametrize("outputs", [[], ["probabilities"]])
@pytest.mark.slow
def test_sixteen_times_the_pixels_take_little_more_memory(tmp_path, monkeypatch, outputs):
    """The budgets are scaled down with the scenes. `tracemalloc` sees NumPy's arrays and Python's objects."""
    monkeypatch.setattr(layout, "CELL", 256)
    monkeypatch.setattr(cache, "MEMORY_BYTES", 2**21)
    monkeypatch.setattr(process, "LARGE", 2**17)  # or that one untouched array would be the peak
    monkeypatch.setattr(sample, "capacity", lambda bands: 2)
    model = geohmm.fit(STORED, train=patches(TRUTH), method="ml")

    def peak(side):
        grid = {"width": side, "height": side, "crs": 32721, "transform": from_origin(0, 0, 30, 30)}
        with rasterio.open(
            path := tmp_path / f"{side}.tif", "w", count=4, dtype="uint16", tiled=True, **grid
        ) as file:
            file.write(np.tile(STORED, (1, side // 256, side // 256)))
        files = {name: tmp_path / f"{name}-{side}.tif" for name in ["output", *outputs]}
        tracemalloc.start()
        geohmm.segment(path, model=model, threads=1, chunks=512, **files)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(256)  # imports and kernels
    assert peak(4096) < peak(1024) + 4096**2 / 2  # two more levels of overviews, and not a byte a pixel


def test_blas_threads_come_back_after_the_last_user():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        before, first, second = threads(), tuned(), tuned()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert threads() == {1}
        geohmm.segment(STORED, classes=2, method="ml")
        assert threads() == before
