"""DataArrays, Datasets, Zarr stores and NumPy arrays."""

from itertools import permutations

import dask
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import xarray as xr

from geohmm import GeohmmError
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.open import examine_scene, open_stored
from geohmm.options import MAX_BANDS
from tests.io.made import UTM, at, noise, physical, write

GRID = Grid((40, 50), rasterio.CRS.from_string(UTM), at())


@pytest.fixture
def cube():
    """Two dates as odc-stac loads them, with a cloud on the second."""
    scl = np.full((2, 40, 50), 4, "uint8")
    scl[1, :9] = 9
    arrays = {"red": noise(2), "nir": noise(2, seed=1), "scl": scl}
    variables = {
        name: GRID.wrap(values, ("time", "y", "x")).assign_attrs(nodata=0) for name, values in arrays.items()
    }
    return xr.Dataset(variables).assign_coords(time=pd.to_datetime(["2024-01-05", "2024-02-20"]))


def cube_values():
    values = np.stack([noise(2), noise(2, seed=1)], axis=1).reshape(4, 40, 50).astype(float)
    values[2:, :9] = np.nan
    return values


def test_a_stac_cube_is_stacked_by_date_and_masked_without_computing(cube):
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed on opening")):
        scene = open_stored(cube.chunk(time=1, x=16))
    assert scene.band.values.tolist() == ["red_1", "nir_1", "red_2", "nir_2"]
    assert Grid.of(scene) == GRID
    np.testing.assert_array_equal(physical(scene), cube_values())
    np.testing.assert_array_equal(physical(open_stored(cube, bands="nir")), cube_values()[1::2])
    assert not np.isnan(physical(open_stored(cube, mask=False))).any()


def test_any_dimension_order(cube):
    array = cube[["red", "nir"]].to_dataarray("band")
    for order in permutations(array.dims):
        scene = open_stored(array.transpose(*order))
        assert scene.band.values.tolist() == ["red_1", "nir_1", "red_2", "nir_2"]
        np.testing.assert_array_equal(scene[:, 9:], cube_values()[:, 9:])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_zarr(tmp_path, cube):
    cube.to_zarr(tmp_path / "cube.zarr")
    scene = open_stored(tmp_path / "cube.zarr")
    assert scene.band.values.tolist() == ["nir_1", "red_1", "nir_2", "red_2"]
    np.testing.assert_array_equal(physical(scene), cube_values()[[1, 0, 3, 2]])
    assert Grid.of(scene) == GRID


@pytest.mark.parametrize("decoded", [False, True])
def test_rioxarray_gives_the_scene_that_the_path_does(tmp_path, decoded):
    path = write(tmp_path / "a.tif", noise(), nodata=7)
    with rasterio.open(path, "r+") as dataset:
        dataset.scales, dataset.descriptions = (0.5,) * 3, ("a", "b", "c")
    scene = open_stored(rioxarray.open_rasterio(path, mask_and_scale=decoded))
    np.testing.assert_array_equal(physical(scene), np.where(noise() == 7, np.nan, noise() / 2))
    assert scene.band.values.tolist() == ["a", "b", "c"]


def test_numpy_layouts():
    for array in (noise(), noise().transpose(1, 2, 0), noise().astype(">u2"), list(noise())):
        np.testing.assert_array_equal(open_stored(array), noise())
    assert open_stored(noise()[0] > 9).dtype == "uint8"
    masked = np.ma.masked_less(noise(), 9)
    np.testing.assert_array_equal(np.isnan(physical(open_stored(masked))), masked.mask)


def test_a_collar_in_an_array_is_left_out(notes):
    padded = np.pad(noise(), ((0, 0), (3, 3), (3, 3)))
    np.testing.assert_array_equal(np.isnan(physical(examine_scene(open_stored(padded)))), padded == 0)
    assert "border of 0" in notes.text
    np.testing.assert_array_equal(np.isnan(physical(open_stored(padded, nodata=0))), padded == 0)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros(9), "shape"),
        (np.zeros((9, 9), complex), "real numbers"),
        (np.zeros((MAX_BANDS + 1, 2, 2)), "over the limit"),
        ([GRID.wrap(noise()[0])[1:], GRID.wrap(noise()[0])[:-1]], "different grids"),
        ({}, "cannot open this dict"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(GeohmmError, match=message):
        open_stored(source)
