"""Input that has been through other tools: clipped, renamed, exported or filled."""

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from sklearn.naive_bayes import GaussianNB

import geohmm
from geohmm import GeohmmError
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.open import open_stored
from tests.io.made import (
    CLEAR,
    CLOUD,
    COMMON,
    LANDSAT_8,
    NORTH,
    UTM,
    WEST,
    at,
    described,
    fields,
    gaps,
    landsat,
    physical,
    write,
)  # fmt: skip

TRUTH, IMAGE = fields((48, 64))
CLOUDS = np.arange(64) < np.arange(48)[:, None]
GRID = Grid((48, 64), UTM, at())


def test_rioxarray_keeps_a_scene_s_gaps(tmp_path):
    scene = open_stored(landsat(tmp_path / "scene", IMAGE, np.where(CLOUDS, CLOUD, CLEAR)))
    west = shapely.box(WEST, NORTH - 48 * 30, WEST + 20 * 30, NORTH)
    clipped = open_stored(scene.rio.clip([west], drop=False))
    np.testing.assert_array_equal(gaps(clipped)[0], CLOUDS | (np.arange(64) >= 20))
    for nodata in None, 65535:
        warped = geohmm.segment(scene.rio.reproject(32721, nodata=nodata), classes=3).labels.values
        assert np.count_nonzero(warped) == pytest.approx((~CLOUDS).sum(), rel=0.03)
    scene.rio.to_raster(tmp_path / "copy.tif")
    for copy in tmp_path / "copy.tif", scene.to_dataset("band"):
        np.testing.assert_array_equal(gaps(open_stored(copy))[0], CLOUDS)


@pytest.mark.parametrize("form", ["{id}_{band}_clip.tif", "clip_{id}_{band}.tif", "{band}_{date}.TIF"])
def test_renamed_quality_files_mask_their_own_date(tmp_path, form):
    for date, clouds in ("20240115", CLOUDS), ("20240216", ~CLOUDS):
        layers = {"SR_B3": IMAGE[0], "SR_B4": IMAGE[1], "QA_PIXEL": np.uint16(np.where(clouds, CLOUD, CLEAR))}
        for band, values in layers.items():
            write(
                tmp_path / form.format(id=LANDSAT_8.replace("20240115", date), band=band, date=date), values
            )
    for source in tmp_path, sorted(tmp_path.iterdir()):
        np.testing.assert_array_equal(gaps(open_stored(source)), [CLOUDS, CLOUDS, ~CLOUDS, ~CLOUDS])
    assert (
        open_stored(tmp_path, mask=False).shape[0] == 4 and not gaps(open_stored(tmp_path, mask=False)).any()
    )


def test_a_quality_band_among_the_others_masks_them(tmp_path):
    values, names = np.uint16([*IMAGE, np.where(CLOUDS, 9, 4)]), [*COMMON, "SCL"]
    cube = GRID.wrap(values, ("band", "y", "x")).assign_coords(band=names)
    for source in described(write(tmp_path / "export.tif", values), names), cube:
        scene = open_stored(source)
        assert scene.band.values.tolist() == COMMON
        np.testing.assert_array_equal(physical(scene), np.where(CLOUDS, np.nan, IMAGE))


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
@pytest.mark.parametrize("order", ["band time y x", "y x time band", "time band x y"])
def test_netcdf_in_any_order_of_dimensions(tmp_path, order, engine):
    cube = GRID.wrap(IMAGE.astype("int16").reshape(2, 3, 48, 64), ("time", "band", "y", "x"))
    cube = cube.assign_coords(band=COMMON[:3], time=pd.to_datetime(["2024-01-05", "2024-02-20"]))
    cube.transpose(*order.split()).to_dataset(name="image").to_netcdf(tmp_path / "a.nc", engine=engine)
    scene = open_stored(tmp_path / "a.nc")
    assert scene.band.values.tolist() == [f"{name}_{date}" for date in (1, 2) for name in COMMON[:3]]
    assert Grid.of(scene).transform == at()
    np.testing.assert_array_equal(physical(scene), IMAGE)
    np.testing.assert_array_equal(physical(open_stored(tmp_path)), IMAGE)


def test_netcdf_in_longitude_and_latitude_needs_no_grid_mapping(tmp_path):
    lat = ("lat", -32 - np.arange(48) / 100, {"units": "degrees_north"})
    lon = ("lon", -63 + np.arange(64) / 100, {"units": "degrees_east"})
    xr.Dataset({"ndvi": (("lat", "lon"), IMAGE[0] / 1e4)}, {"lat": lat, "lon": lon}).to_netcdf(
        tmp_path / "a.nc"
    )
    assert Grid.of(open_stored(tmp_path / "a.nc")).crs.to_epsg() == 4326


def test_dates_are_sorted_whatever_their_files_are_called(tmp_path):
    for name, band in zip(["S2B_20241201", "S2A_2025-01-15", "S2A_2025060"], IMAGE, strict=False):
        write(tmp_path / f"{name}_ndvi.tif", band)
    np.testing.assert_array_equal(open_stored(tmp_path), IMAGE[:3])
    cube = GRID.wrap(IMAGE, ("time", "y", "x")).assign_coords(time=pd.date_range("2024-01-01", periods=6))
    np.testing.assert_array_equal(open_stored(cube[::-1]), IMAGE)


def test_neighbours_are_not_taken_for_dates_in_silence(tmp_path, notes):
    north = landsat(tmp_path / "north", IMAGE)
    for day in "0115", "0123":
        name = LANDSAT_8.replace("229082_20240115", f"229083_2024{day}")
        landsat(tmp_path / day, IMAGE, name=name, transform=at(row=43))
    with pytest.raises(GeohmmError, match="--mosaic"):
        open_stored([north, tmp_path / "0115"])
    open_stored([north, tmp_path / "0123"])
    assert "hardly overlap" in notes.text


@pytest.mark.parametrize(("dtype", "tag"), [("float32", np.nan), ("int16", -9999), ("uint16", 65535)])
def test_a_collar_of_zeros_beside_another_nodata_value(tmp_path, dtype, tag):
    path = write(tmp_path / "a.tif", (IMAGE * ~CLOUDS).astype(dtype), nodata=tag)
    np.testing.assert_array_equal(gaps(open_stored(path))[0], CLOUDS)


@pytest.mark.parametrize(("fill", "nodata"), [(-9999, None), (np.finfo("float32").min, -3.4e38)])
def test_undeclared_fill_inside_the_scene_gets_no_class(tmp_path, fill, nodata):
    image = IMAGE.astype("float32")
    image[:, 10:14, 20:25] = fill
    path = write(tmp_path / "a.tif", image)
    np.testing.assert_array_equal(
        geohmm.segment(path, classes=3, nodata=nodata).labels == 0, image[0] == fill
    )


def test_maps_and_training_labels_never_become_bands(tmp_path):
    bands = [write(tmp_path / f"b{number}.tif", band) for number, band in enumerate(IMAGE)]
    geohmm.segment(bands, tmp_path / "map.tif", classes=3)
    assert len(open_stored(tmp_path / "*.tif")) == 6
    with pytest.raises(GeohmmError, match="training data and a band"):
        geohmm.segment(tmp_path, train=write(tmp_path / "train.tif", TRUTH))


def test_several_masks_all_count():
    np.testing.assert_array_equal(
        gaps(open_stored(IMAGE, mask=[CLOUDS, CLOUDS[::-1]]))[0], CLOUDS | CLOUDS[::-1]
    )


def test_a_stac_item_stands_for_the_bands_beside_it(tmp_path):
    for code, band in zip(["B02", "B03", "B04", "B08", "B11", "B12"], IMAGE, strict=True):
        write(tmp_path / f"{code}.tif", band)
    write(tmp_path / "SCL.tif", np.uint8(np.where(CLOUDS, 9, 4)))
    item = tmp_path / "S2B_20HNK_20240115_0_L2A.json"
    item.write_text('{"properties": {"earthsearch:boa_offset_applied": true}}')
    np.testing.assert_allclose(physical(open_stored(item)), np.where(CLOUDS, np.nan, IMAGE / 1e4))


@pytest.mark.parametrize(
    ("names", "clouded"),
    [("a_20230601_B04_10m a_20230601_SCL_20m a_20230701_B04_10m", [True, False]),
     ("s2_20230601 s2_20230601_SCL s2_20230701", [True, False]),
     ("east east_scl west", [True, False]), ("red nir SCL", [True, True])],
)  # fmt: skip
def test_a_quality_file_masks_only_its_own_images(tmp_path, names, clouded):
    quality = np.uint8(np.where(CLOUDS, 9, 4))
    paths = [
        write(tmp_path / f"{name}.tif", quality if "scl" in name.lower() else IMAGE[0])
        for name in names.split()
    ]
    assert gaps(open_stored(paths)).any((1, 2)).tolist() == clouded


def test_a_quality_file_leaves_the_next_tile_alone(tmp_path):
    write(tmp_path / "a.tif", IMAGE), write(tmp_path / "b.tif", IMAGE, transform=at(col=64))
    write(tmp_path / "scl.tif", np.uint8(np.where(CLOUDS, 9, 4)))
    np.testing.assert_array_equal(
        gaps(open_stored(tmp_path, mosaic=True))[0], np.hstack([CLOUDS, CLOUDS & False])
    )


def test_fmask_s_water_is_kept_and_a_float_file_is_no_mask(tmp_path):
    image = write(tmp_path / "a.tif", IMAGE)
    fmask = write(tmp_path / "a_fmask.tif", np.uint8(np.where(CLOUDS, 2, 5)))
    scene = open_stored([image, fmask, write(tmp_path / "ndvi_scl.tif", IMAGE[0] / 1e5)])
    np.testing.assert_array_equal(gaps(scene), [*[CLOUDS] * 6, CLOUDS & False])


def test_band_numbers_stay_the_file_s_beside_a_quality_band(tmp_path):
    path = described(write(tmp_path / "a.tif", IMAGE[:4]), ["B2", "SCL", "B8", "B11"])
    assert open_stored(path, bands="1,3").band.values.tolist() == ["blue", "nir"]
    assert open_stored(described(path, ["B2", "SCL", "B2", "SCL"])).band.values.tolist() == [
        "blue_1",
        "blue_2",
    ]


def test_different_variables_keep_the_order_given(tmp_path):
    paths = [
        write(tmp_path / name, band)
        for name, band in [("ndvi_20240614.tif", IMAGE[0]), ("coh_20240609.tif", IMAGE[1])]
    ]
    np.testing.assert_array_equal(open_stored(paths), IMAGE[:2])


def test_netcdf_times_are_sorted_and_one_level_is_usual(tmp_path):
    cube = GRID.wrap(IMAGE.astype("int16"), ("time", "y", "x")).to_dataset(name="ndvi")
    cube = cube.assign_coords(time=("time", np.arange(6.0), {"units": "months since 2020-01-01"}))
    cube.isel(time=slice(None, None, -1)).to_netcdf(tmp_path / "backwards.nc")
    np.testing.assert_array_equal(physical(open_stored(tmp_path / "backwards.nc")), IMAGE)
    cube.expand_dims("z", 1).to_netcdf(tmp_path / "level.nc")
    assert len(open_stored([tmp_path / "level.nc", write(tmp_path / "dem.tif", IMAGE[0])])) == 7


def test_undeclared_fill_on_one_date_and_before_a_classifier():
    image = IMAGE.astype("float32")
    image[:3, 10:20, 20:30] = -9999
    np.testing.assert_array_equal(gaps(geohmm.segment(image, train=TRUTH).scene), image < 0)
    classifier = GaussianNB().fit(IMAGE.reshape(6, -1).T, TRUTH.ravel())
    np.testing.assert_array_equal(geohmm.segment(image, emission=classifier).labels == 0, image[0] < 0)


def test_a_common_value_that_is_also_a_usual_fill_is_kept():
    decibels = np.random.default_rng(0).normal(-1000, 20, (1, 100, 100)).round()
    assert geohmm.segment(decibels, classes=2, max_iter=1).labels.values.all()
