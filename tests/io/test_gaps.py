"""Fill that nothing declares, ranges of valid values, and arithmetic on a scene."""

from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
import rasterio
import xarray as xr

from geohmm import info, open_scene
from geohmm.io.scene.open import examine_scene, open_stored, settle_fill
from tests.io.made import described, gaps, noise, physical, write

HOLE = np.zeros((40, 50), bool)
HOLE[10:20, 5:30] = True


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("form", ["file", "band files", "array", "dask"])
def test_zeros_in_all_of_three_bands_are_gaps_anywhere(tmp_path, form, dtype):
    values = noise(dtype=dtype) * ~HOLE
    values[:2, 30, 30] = 0
    source = {
        "file": lambda: write(tmp_path / "a.tif", values),
        "band files": lambda: [write(tmp_path / f"band_{n}.tif", band) for n, band in enumerate(values)],
        "array": lambda: values,
        "dask": lambda: da.from_array(values, (1, 16, 23)),
    }[form]()
    np.testing.assert_array_equal(physical(open_stored(source)), np.where(HOLE, np.nan, values))
    np.testing.assert_array_equal(gaps(open_stored(source, bands="2")), [HOLE])
    assert info(source).complete == 1 - HOLE.mean()
    assert not gaps(open_stored(source, nodata=np.nan)).any()


def test_zeros_are_gaps_of_their_own_date_and_not_in_two_bands(tmp_path):
    values = noise(6)
    values[3:, HOLE] = 0
    path = described(
        write(tmp_path / "a.tif", values), [f"{name}_{date}" for date in (1, 2) for name in "abc"]
    )
    np.testing.assert_array_equal(gaps(open_stored(path)), values == 0)
    assert not gaps(open_stored(values[4:])).any()


@pytest.mark.parametrize("fill", [-9999, -32768, 1e36])
def test_a_value_that_cannot_be_ground_is_a_gap_in_any_band(fill):
    values = noise(2, dtype="float32")
    values[1, 7, 9] = fill
    assert np.argwhere(gaps(open_stored(values))).tolist() == [[1, 7, 9]]


def test_a_saturated_band_is_no_gap():
    values = noise()
    values[:, HOLE], values[0, 30, 30] = 65535, 65535
    np.testing.assert_array_equal(
        physical(open_stored(values)), np.where(HOLE, np.nan, values.clip(0, 65534))
    )


def test_a_dask_array_s_border_is_found_when_it_is_examined():
    values = np.pad(noise(1), ((0, 0), (3, 3), (3, 3)))
    scene = open_stored(da.from_array(values, 16))
    assert not gaps(scene).any()
    np.testing.assert_array_equal(gaps(examine_scene(scene)), values == 0)


@pytest.mark.parametrize("as_array", [False, True])
def test_a_value_on_which_a_class_was_trained_is_ground(tmp_path, as_array):
    values = noise(dtype="float32") * ~HOLE
    scene = open_stored(values if as_array else write(tmp_path / "a.tif", values))

    def trained(*boxes):
        labels = np.zeros(HOLE.shape, int)
        for number, box in enumerate(boxes, 1):
            labels[box] = number
        rows, cols = np.nonzero(labels)
        return settle_fill(scene, SimpleNamespace(rows=rows, cols=cols, classes=labels[rows, cols]))

    on_water = trained(np.s_[30:, :9], np.s_[12:18, 6:20])
    np.testing.assert_array_equal(physical(on_water), values)
    np.testing.assert_array_equal(physical(settle_fill(scene, ground=on_water.attrs["ground"])), values)
    np.testing.assert_array_equal(gaps(trained(np.s_[30:, :9], np.s_[17:29, 6:20]))[0], HOLE)


@pytest.mark.parametrize(
    "limits", [{"valid_range": np.int16([10, 100])}, {"valid_min": 5.0, "valid_max": 50.0}]
)
def test_values_outside_a_valid_range_are_gaps(tmp_path, limits):
    values = noise(1, dtype="int16")[0]
    cube = xr.Dataset({"ndvi": (("y", "x"), values, {"scale_factor": 0.5, **limits})})
    cube.to_netcdf(tmp_path / "a.nc"), cube.to_zarr(tmp_path / "a.zarr", consolidated=False)
    expected = np.where((values < 10) | (values > 100), np.nan, values / 2)
    with xr.open_dataset(tmp_path / "a.nc") as decoded:
        for source in tmp_path / "a.nc", tmp_path / "a.zarr", decoded:
            np.testing.assert_array_equal(physical(open_stored(source))[0], expected)


@pytest.fixture
def scaled(tmp_path):
    path = described(write(tmp_path / "a.tif", noise() * ~HOLE, nodata=0), ["blue", "red", "nir"])
    with rasterio.open(path, "r+") as dataset:
        dataset.scales, dataset.offsets = [0.01] * 3, [-0.1] * 3
    return path


@pytest.mark.parametrize("load", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda scene: scene + 1000,
        lambda scene: (scene - 50)[:, 5:, 2:],
        lambda scene: (scene.sel(band="nir") / 2 - scene.sel(band="red")).clip(0),
    ],
)
def test_arithmetic_keeps_the_gaps_and_leaves_no_stale_scale(scaled, change, load):
    changed = change(open_scene(scaled).compute() if load else open_scene(scaled))
    hole = HOLE[-changed.sizes["y"] :, -changed.sizes["x"] :]
    np.testing.assert_array_equal(open_scene(changed).squeeze(), np.where(hole, np.nan, changed))


def test_a_computed_band_beside_opened_ones(scaled):
    scene = open_scene(scaled)
    red, nir = (scene.sel(band=name) for name in ("red", "nir"))
    ratio = (nir - red).clip(0).expand_dims(band=["excess"]).assign_coords(variable="excess")
    both = examine_scene(xr.concat([scene, ratio], "band", coords="different", compat="equals"))
    np.testing.assert_array_equal(physical(both), [*scene, np.where(HOLE, np.nan, ratio[0])])


def test_a_change_in_place_is_noticed(scaled):
    scene = open_scene(scaled)
    scene += 7
    np.testing.assert_allclose(
        physical(examine_scene(scene)), np.where(HOLE, np.nan, noise() / 100 + 6.9), 1e-6
    )


@pytest.mark.parametrize(
    "key", [np.s_[::-1, 3:], np.s_[:, ::-1], np.s_[:, ::2, ::2], np.s_[1], np.s_[:, 10:20, 5:30]]
)
def test_slices_keep_the_scale(scaled, key):
    scene = open_stored(scaled)
    np.testing.assert_array_equal(physical(examine_scene(scene[key])).squeeze(), physical(scene)[key])


def test_masking_and_coarsening_keep_physical_values(scaled):
    scene = open_scene(scaled)
    for changed in scene.where(scene > 0.9), scene.coarsen(x=2, y=2).mean():
        np.testing.assert_array_equal(open_scene(changed), changed)


@pytest.mark.parametrize("declared", [-9999, None])
def test_an_int16_dem_does_not_widen_a_uint16_season(tmp_path, declared):
    images = [noise(seed=seed) + 60_000 for seed in (1, 2)]
    paths = [write(tmp_path / f"2024-0{n}-01.tif", image, nodata=0) for n, image in enumerate(images, 1)]
    heights = np.where(HOLE, -9999, noise(1, dtype="int16") - 60)[:, :30]
    dem = write(tmp_path / "dem.tif", heights, nodata=declared)
    scene = open_stored([*paths, dem])
    assert scene.dtype == "uint16"
    expected = np.full((1, 40, 50), np.nan)
    expected[:, :30] = np.where(heights == -9999, np.nan, heights)
    for opened in (scene, open_stored(scene)):
        np.testing.assert_array_equal(physical(opened), np.concatenate([*images, expected]))


@pytest.mark.parametrize("name", ["ndvi", "MOD13Q1_NDVI"])
@pytest.mark.parametrize(("fill", "unit"), [(-3000, 1), (-28672, 1), (0, 1), (0, 1e-4)])
def test_undeclared_clouds_in_a_series_of_one_band_are_gaps_and_a_lake_is_not(tmp_path, name, fill, unit):
    ground = (noise(4, dtype="int16") * 70 * unit).astype("int16" if unit == 1 else "float32")
    clouds = np.stack([np.roll(HOLE, 5 * date, (0, 1)) for date in range(4)])

    def series(values):
        return [write(tmp_path / f"{name}_2024-0{n}-10.tif", band) for n, band in enumerate(values, 1)]

    np.testing.assert_array_equal(gaps(open_stored(series(np.where(clouds, fill, ground)))), clouds)
    assert not gaps(open_stored(series(ground * ~HOLE))).any()
