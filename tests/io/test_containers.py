"""NetCDF, Zarr, ENVI, folders and tiles, and the files that a scene is read from."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import xarray as xr

from geohmm import GeohmmError
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.open import open_stored, pixels_of, source_files
from geohmm.window import Window
from tests.io.made import NORTH, UTM, WEST, at, described, gaps, noise, physical, write

GRID = Grid((40, 50), rasterio.CRS.from_string(UTM), at())
HOLE = np.arange(50) < np.arange(40)[:, None]


def cube(values, grid=GRID):
    days = pd.date_range("2024-01-01", periods=len(values))
    return grid.wrap(values, ("time", "y", "x")).assign_coords(time=days).to_dataset(name="ndvi")


def test_netcdf_tiles_make_a_mosaic_of_their_dates_with_north_up(tmp_path):
    values = noise(dtype="int16")
    for name, cols in ("west", slice(0, 30)), ("east", slice(30, 50)):
        cube(values).isel(x=cols, y=slice(None, None, -1)).to_netcdf(tmp_path / f"{name}.nc")
    scene = open_stored(tmp_path, mosaic=True)
    assert Grid.of(scene) == GRID and scene["acquisition"].values.tolist() == [1, 2, 3]
    reader = pickle.loads(pickle.dumps(pixels_of(scene).reader))
    np.testing.assert_array_equal(reader.read(Window(5, 40, 20, 45)), values[:, 5:, 20:45])


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
@pytest.mark.parametrize("unlimited", [(), ("time",)])
def test_truncated_netcdf_is_refused(tmp_path, engine, unlimited):
    path = tmp_path / "cut.nc"
    cube(noise(dtype="int32")).drop_vars("time").to_netcdf(path, engine=engine, unlimited_dims=unlimited)
    os.truncate(path, path.stat().st_size * 3 // 4)
    with pytest.raises(GeohmmError, match=r"\Acannot read \S*cut.nc.*fetch it again\Z"):
        open_stored(path).compute()


def test_zarr_of_gdal_and_geozarr_keep_their_place(tmp_path):
    rasterio.shutil.copy(write(tmp_path / "a.tif", noise()), tmp_path / "gdal.zarr", driver="Zarr")
    attrs = {"proj:code": UTM, "spatial:transform": list(at()[:6])}
    xr.Dataset({"a": (("band", "y", "x"), noise())}, attrs=attrs).to_zarr(
        tmp_path / "geo.zarr", consolidated=False
    )
    for name in "gdal.zarr", "geo.zarr":
        scene = open_stored(tmp_path / name)
        assert Grid.of(scene) == GRID
        np.testing.assert_array_equal(scene, noise())


@pytest.mark.parametrize("inset", [0, 15])
def test_stackstac_s_corners_and_centres(inset):
    coords = {
        "band": ["a", "b", "scl"],
        "y": NORTH - inset - 30 * np.arange(40),
        "x": WEST + inset + 30 * np.arange(50),
    }
    values = np.stack([*noise(2), np.where(HOLE, 9, 4)])[None].astype(float)
    attrs = {"crs": UTM.lower(), "transform": at(), "scale_factor": 0.5}
    array = xr.DataArray(values, coords, ("time", "band", "y", "x"), attrs=attrs).chunk()
    scene = open_stored(array[..., 3:, 4:])
    assert Grid.of(scene) == GRID.window(Window(3, 40, 4, 50))
    np.testing.assert_array_equal(physical(scene), np.where(HOLE, np.nan, noise(2) / 2)[:, 3:, 4:])


def test_a_cube_takes_a_file_as_a_timeless_layer(tmp_path):
    dem = write(tmp_path / "dem.tif", noise(1, (30, 30)), transform=at(size=60))
    scene = open_stored([cube(noise()).chunk(time=1, x=16), dem], season="2024-01-02/")
    np.testing.assert_array_equal(
        scene, [*noise()[1:], noise(1, (30, 30))[0].repeat(2, 0).repeat(2, 1)[:40, :50]]
    )


@pytest.mark.parametrize("seed", range(3))
def test_chunks_and_order_of_dimensions_never_show(seed):
    rng, values = np.random.default_rng(seed), noise(12).reshape(4, 3, 40, 50)
    clouds = rng.random((4, 40, 50)) < 0.3
    values[:, 2] = np.where(clouds, 1024, 0)
    array = GRID.wrap(values, ("time", "band", "y", "x")).assign_coords(band=["a", "b", "QA60"])
    order = rng.permutation(4)
    array = array.assign_coords(time=pd.date_range("2024-01-01", periods=4))[order]
    array = array.transpose(*rng.permutation(array.dims)).chunk(
        {dim: rng.integers(size // 4, size) + 1 for dim, size in array.sizes.items()}
    )
    scene = open_stored(
        array,
        bands="b,a",
        season="2024-01-02/",
        mask=HOLE,
        aoi=(WEST + 90, NORTH - 900, WEST + 1200, NORTH - 60),
    )
    expected = np.where((clouds | HOLE)[:, None], np.nan, values)[1:, 1::-1, 2:30, 3:40]
    np.testing.assert_array_equal(physical(scene), expected.swapaxes(0, 1).reshape(6, 28, 37))


def test_source_files_hold_all_that_is_read(tmp_path):
    tif, inner, outer = write(tmp_path / "a.tif", noise()), tmp_path / "inner.vrt", tmp_path / "outer.vrt"
    rasterio.shutil.copy(tif, inner, driver="VRT")
    outer.write_text(inner.read_text().replace(">a.tif<", ">inner.vrt<"))
    netcdf, store = tmp_path / "a.nc", tmp_path / "a.zarr"
    cube(noise()).to_netcdf(netcdf), cube(noise()).to_zarr(store, consolidated=False)
    for source, file in [
        (outer, tif),
        (rioxarray.open_rasterio(outer), tif),
        (rioxarray.open_rasterio(tif, chunks=True) * 2, tif),
        (xr.open_dataset(netcdf), netcdf),
        (xr.open_dataset(netcdf, chunks={})["ndvi"].astype(float), netcdf),
        (xr.open_zarr(store, consolidated=False)["ndvi"] + 1, store),
    ]:
        assert str(file) in source_files(open_stored(source))
    assert str(tif) in source_files(open_stored(noise(), mask=f"{outer}:2"))


def test_a_reader_splits_between_its_files(tmp_path):
    values = noise(6)
    paths = [write(tmp_path / f"{day}.tif", values[2 * n : 2 * n + 2]) for n, day in enumerate("abc")]
    parts = [reader.read(Window(0, 40, 0, 50)) for reader in pixels_of(open_stored(paths)).reader.split(3)]
    assert list(map(len, parts)) == [4, 2]
    np.testing.assert_array_equal(np.concatenate(parts), values)


def test_a_persisted_scene_is_not_read_from_its_files_again(tmp_path):
    scene = open_stored(write(tmp_path / "a.tif", noise()))
    assert pixels_of(scene.copy()).reader is pixels_of(scene).reader is not None
    assert pixels_of(scene.persist()).reader is None


def test_mask_takes_a_band_of_a_file(tmp_path):
    path = described(write(tmp_path / "a.tif", np.uint16([*noise(2), HOLE])), ["a", "b", "bad"])
    for band in "bad", 3:
        np.testing.assert_array_equal(
            physical(open_stored(path, mask=f"{path}:{band}")), np.where(HOLE, np.nan, noise(2))
        )
    other = described(write(tmp_path / "b.tif", np.uint16([noise()[0], np.where(HOLE, 9, 4)])), ["a", "SCL"])
    np.testing.assert_array_equal(gaps(open_stored(noise(1), mask=f"{other}:scl")), [HOLE])
    for mask, message in (path, "FILE:BAND"), (f"{path}:cloud", r"a\.tif lacks band cloud"):
        with pytest.raises(GeohmmError, match=message):
            open_stored(path, mask=mask)


@pytest.mark.parametrize("opaque", [1, 255, 65535])
def test_an_alpha_band_of_floats(tmp_path, opaque):
    path = write(tmp_path / "a.tif", np.float32([*noise(5), opaque * ~HOLE]))
    with rasterio.open(path, "r+") as dataset:
        dataset.colorinterp = [*dataset.colorinterp[:5], rasterio.enums.ColorInterp.alpha]
    np.testing.assert_array_equal(physical(open_stored(path)), np.where(HOLE, np.nan, noise(5)))


def test_an_envi_header_stands_for_its_data_and_names_bad_bands(tmp_path):
    write(tmp_path / "cube", noise(4), driver="ENVI")
    with (tmp_path / "cube.hdr").open("a") as header:
        header.write("bbl = {1, 0.0,\n 1, 1.0}\n")
    for source in tmp_path / "cube.hdr", tmp_path, [tmp_path / "cube", tmp_path / "cube.hdr"]:
        np.testing.assert_array_equal(open_stored(source), noise(4)[[0, 2, 3]])
    np.testing.assert_array_equal(open_stored(tmp_path, bands=2), noise(4)[1:2])


def test_earth_engine_s_tiles_are_joined_for_each_date(tmp_path):
    for day, image in ("20240316", noise(4)[2:]), ("20240115", noise(4)[:2]):
        for col in 0, 32:
            write(
                tmp_path / f"s2_{day}-{0:010}-{col:010}.tif",
                image[..., col : col + 32],
                transform=at(col=col),
            )
    np.testing.assert_array_equal(open_stored(tmp_path), noise(4))


def test_a_folder_s_imagery_may_lie_below_its_terrain(tmp_path):
    write(tmp_path / "dem.tif", noise()[2])
    write(tmp_path / "bands/fine.gtif", noise()[0])
    write(tmp_path / "bands/coarse.gtif", noise(1, (7, 9)), transform=at(size=180))
    scene = open_stored(tmp_path)
    assert scene.band.values.tolist() == ["dem", "coarse", "fine"]
    np.testing.assert_array_equal(scene[::2, :40, :50], noise()[[2, 0]])


def test_hdf4_is_named_with_a_way_to_convert_it(tmp_path):
    (tmp_path / "MOD13Q1.hdf").write_bytes(b"\x0e\x03\x13\x01" + bytes(200))
    with pytest.raises(GeohmmError, match=r"is HDF4.*gdal_translate"):
        open_stored(tmp_path)
