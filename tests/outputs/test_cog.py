"""GDAL and tifffile read what the tasks compressed."""

import dask.array as da
import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.transform import from_origin

from geohmm import to_raster
from geohmm.io.maps import cog
from geohmm.io.raster.grid import Grid

rng = np.random.default_rng(0)


def written(path, values, chunks, nodata):
    grid = Grid(values.shape[-2:], rasterio.CRS.from_epsg(32721), from_origin(500_000, 6_000_000, 30, 30))
    array = grid.wrap(da.from_array(values, chunks), ("band", "y", "x"))
    names = ("class",) if values.dtype.kind != "f" else tuple("abc"[: len(values)])
    to_raster(array.assign_coords(band=list(names)).assign_attrs(_FillValue=nodata, geohmm_run="{}"), path)
    with rasterio.open(path) as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and file.tags()["GEOHMM_RUN"] == "{}"
        assert (file.crs, file.transform, file.descriptions) == (grid.crs, grid.transform, names)
        count = len(file.overviews(1))
        levels = [file.read()]
    for level in range(count):
        with rasterio.open(path, overview_level=level) as overview:
            levels.append(overview.read())
    return levels


@pytest.mark.parametrize("big", [False, True])
@pytest.mark.parametrize(
    ("shape", "chunks", "dtype"),
    [((1, 1), 1, "u1"), ((513, 2049), 700, "u1"), ((1537, 300), 1536, "i2"), ((1025, 1030), 512, "u4")],
)
def test_labels_and_their_overviews(tmp_path, monkeypatch, shape, chunks, dtype, big):
    monkeypatch.setattr(cog, "CLASSIC_BYTES", 0 if big else cog.CLASSIC_BYTES)
    values = rng.integers(0, 9, (1, *shape)).astype(dtype)
    levels = written(tmp_path / "map.tif", values, chunks, 0)
    assert max(levels[-1].shape) <= 512
    for level, found in enumerate(levels):
        np.testing.assert_array_equal(found, values[:, :: 2**level, :: 2**level])
    with tifffile.TiffFile(tmp_path / "map.tif") as tiff:
        starts = [page.offset for page in tiff.pages]
        starts += [offset for page in tiff.pages[::-1] for offset in page.dataoffsets]
        assert tiff.is_bigtiff == big and starts == sorted(starts)  # directories, then small to large


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize(("bands", "dtype"), [(1, "f4"), (3, "f4"), (2, "f8")])
def test_floats_and_their_averages_around_gaps(tmp_path, bands, dtype):
    values = rng.normal(size=(bands, 600, 1100)).astype(dtype)
    values[:, 301:, :77] = np.nan
    expected, *overviews = written(tmp_path / "sure.tif", values, (1, 512, 512), np.nan)
    np.testing.assert_array_equal(expected, values)
    assert len(overviews) == 2
    for found in overviews:
        expected = np.nanmean(expected.reshape(bands, found.shape[1], 2, found.shape[2], 2), (2, 4))
        np.testing.assert_allclose(found, expected, atol=1e-6)
