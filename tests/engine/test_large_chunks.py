"""Files whose chunks are too large to hold for all bands at once."""

from collections import Counter

import numpy as np
import pytest
import xarray as xr

from geohmm.compute.cache import cache
from geohmm.io.raster import array
from geohmm.io.scene.open import open_stored, pixels_of
from geohmm.window import Window


@pytest.mark.parametrize("chunks", [(1, 1, 90, 70), (2, 3, 50, 70), (3, 2, 64, 32)], ids=str)
@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_each_chunk_is_decoded_once_and_by_itself(tmp_path, monkeypatch, request, chunks, suffix):
    values = np.random.default_rng(0).integers(1, 9000, (4, 3, 90, 70), np.uint16)
    coords = {"time": np.arange(4) * np.timedelta64(9, "D") + np.datetime64("2024-03-01", "s")}
    coords |= {"y": 9000.0 - 30 * np.arange(90), "x": 30.0 * np.arange(70)}
    dataset = xr.DataArray(values, coords, ("time", "band", "y", "x")).to_dataset(name="image")
    if suffix == "nc":
        encoding = {"image": {"chunksizes": chunks, "zlib": True}}
        dataset.to_netcdf(tmp_path / "a.nc", engine="h5netcdf", encoding=encoding)
    else:
        dataset.to_zarr(tmp_path / "a.zarr", encoding={"image": {"chunks": chunks}}, consolidated=False)
    loads, load = Counter(), array.ArrayRaster.decode

    def counted(self, indexes, window):
        loads[tuple(indexes), window] += 1
        return load(self, indexes, window)

    request.addfinalizer(cache.clear)
    monkeypatch.setattr("geohmm.io.scene.arrays.LARGE_CHUNKS", 0)
    monkeypatch.setattr(array.ArrayRaster, "decode", counted)
    reader = pixels_of(open_stored(tmp_path / f"a.{suffix}")).reader
    for window in Window.of((90, 70)).cut(40):
        np.testing.assert_array_equal(reader.read(window), values.reshape(12, 90, 70)[:, *window.slices])
    assert list(loads.values()) == [1] * np.ceil(np.divide(values.shape, chunks)).prod().astype(int)
