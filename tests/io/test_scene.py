"""Plain rasters: formats, gaps, stacks and mosaics."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from rasterio.warp import Resampling, reproject, transform_bounds

from geohmm import GeohmmError, info
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.open import open_stored, pixels_of, source_files
from geohmm.window import Window
from tests.io.made import GEOREFERENCING, NORTH, UTM, WEST, at, gaps, noise, physical, write

HOLE = np.zeros((40, 50), bool)
HOLE[10:20, 5:30] = True
HOLE_SHAPE = shapely.box(WEST + 150, NORTH - 600, WEST + 900, NORTH - 300)


@pytest.fixture
def plain(tmp_path):
    return write(tmp_path / "plain.tif", noise())


@pytest.mark.parametrize(
    ("driver", "suffix"),
    [
        ("COG", "tif"),
        ("VRT", "vrt"),
        ("netCDF", "nc"),
        ("ENVI", "dat"),
        ("PNG", "png"),
        ("JP2OpenJPEG", "jp2"),
    ],
)
def test_formats(plain, driver, suffix):
    lossless = {"reversible": True, "quality": 100} if suffix == "jp2" else {}
    rasterio.shutil.copy(plain, plain.with_name(f"copy.{suffix}"), driver=driver, **lossless)
    scene = open_stored(plain.with_name(f"copy.{suffix}"))
    np.testing.assert_array_equal(physical(scene), noise())
    assert Grid.of(scene).transform == at()


def test_scale_offset_and_descriptions(plain):
    with rasterio.open(plain, "r+") as dataset:
        dataset.scales, dataset.offsets, dataset.descriptions = (
            (1, 2, 3),
            (0, 0, -5),
            ("red", "nir", "swir16"),
        )
    np.testing.assert_array_equal(
        physical(open_stored(plain, bands="swir1, 1")), [noise()[2] * 3.0 - 5, noise()[0]]
    )


def test_the_reader_belongs_to_the_untouched_array_only(plain):
    scene = open_stored(plain)
    picked = open_stored(open_stored(scene), bands=["3", "1"])
    np.testing.assert_array_equal(pixels_of(picked).reader.read(Window(3, 9, 0, 50)), noise()[[2, 0], 3:9])
    for changed in (scene[:, 1:], scene + 1, scene.where(scene > 9), scene.compute()):
        assert pixels_of(open_stored(changed)).reader is None
    assert source_files(open_stored(scene[:, 1:])) == [str(plain)]


@pytest.mark.parametrize(
    "key", [np.s_[1, 5, 7], np.s_[::-1, 30:3:-4, 2::7], np.s_[:, 4:4], np.s_[[2, 0], -3:]]
)
def test_slicing_reads_the_right_pixels(plain, key):
    np.testing.assert_array_equal(open_stored(plain)[key], noise()[key])


def test_a_missing_band_is_refused_with_both_lists(plain):
    with pytest.raises(GeohmmError, match="lacks band nir: wanted are 1, nir, and it has 1, 2, 3"):
        open_stored(open_stored(plain), bands=["1", "nir"])


def test_the_reader_is_small_and_shared_by_threads(tmp_path):
    values = noise(shape=(256, 256))
    path = write(tmp_path / "a.tif", values, tiled=True, blockxsize=32, blockysize=32, compress="deflate")
    reader = pixels_of(open_stored(path)).reader
    assert reader.block.shape == (32, 32)
    assert len(pickle.dumps(reader)) < 5000
    with ThreadPoolExecutor(8) as pool:
        strips = pool.map(lambda top: reader.read(Window(top, top + 4, 0, 256)), range(0, 256, 4))
    np.testing.assert_array_equal(np.concatenate(list(strips), axis=1), values)


def test_the_name_follows_the_file_and_the_options_and_imports_stay_light(plain):
    name = open_stored(plain).data.name
    code = """
import sys, dask.array, xarray
before = set(sys.modules)
from geohmm import open_map
from geohmm.io.scene.open import open_stored
scene = open_stored(sys.argv[1])
open_map(sys.argv[2])
heavy = ("geopandas", "matplotlib", "zarr", "scipy", "distributed", "h5py", "numba", "shapely")
print(scene.data.name, *(module for module in set(sys.modules) - before if module.startswith(heavy)))
"""
    labels = write(plain.with_name("labels.tif"), HOLE.astype("uint8"))
    assert subprocess.check_output([sys.executable, "-c", code, plain, labels], text=True).split() == [name]
    options = ({}, {"nodata": 1}, {"bands": "1,2"}, {"bands": "2,1"}, {"mask": HOLE}, {"mask": ~HOLE})
    assert len({open_stored(plain, **option).data.name for option in options}) == len(options)
    write(plain, noise(seed=1))
    os.utime(plain, (1, 1))
    assert open_stored(plain).data.name != name
    np.testing.assert_array_equal(open_stored(plain), noise(seed=1))


def test_a_huge_vrt_opens_lazily(plain):
    vrt = plain.with_suffix(".vrt")
    rasterio.shutil.copy(plain, vrt, driver="VRT")
    vrt.write_text(
        vrt.read_text().replace(
            'rasterXSize="50" rasterYSize="40"', 'rasterXSize="100000" rasterYSize="100000"'
        )
    )
    scene = open_stored(vrt)
    assert scene.shape == (3, 100_000, 100_000)
    np.testing.assert_array_equal(scene[:, :40, :50], noise())


@pytest.mark.parametrize("internal", [True, False])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "float32"])
def test_mask_bands_keep_real_zeros(tmp_path, internal, dtype):
    values = noise(dtype=dtype)
    values[:, 25, 25] = 0
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        path = write(tmp_path / "a.tif", values, mask=~HOLE)
    np.testing.assert_array_equal(physical(open_stored(path)), np.where(HOLE, np.nan, values))


def test_true_alpha_masks_and_infrared_tagged_as_alpha_is_a_band(tmp_path):
    values = noise(4, dtype="uint8")
    np.testing.assert_array_equal(physical(open_stored(write(tmp_path / "nir.tif", values))), values)
    values[3] = 255 * ~HOLE
    scene = open_stored(write(tmp_path / "alpha.tif", values, nodata=200))
    np.testing.assert_array_equal(gaps(scene), [HOLE] * 3)


def test_nodata_option_adds_to_the_tag_and_to_nan(tmp_path):
    values = noise(dtype="float32")
    values[0, 5, :4] = -3.4e38, np.nan, np.inf, 0.1
    scene = open_stored(write(tmp_path / "a.tif", values, nodata=-3.4e38), nodata=0.1)
    assert np.argwhere(gaps(scene)).tolist() == [[0, 5, col] for col in range(4)]


@pytest.mark.parametrize(
    ("dtype", "fill"), [("uint16", 0), ("uint8", 255), ("int16", -9999), ("float32", -3.4e38)]
)
def test_an_untagged_collar_is_left_out(tmp_path, notes, dtype, fill):
    values = noise(dtype=dtype)
    values[:, :, -2:] = fill
    values[0, 5, 5] = 0
    path = write(tmp_path / "a.tif", values)
    assert (gaps(open_stored(path)) == (np.arange(50) >= 48)).all()
    assert "does not declare" in notes.text
    assert not gaps(open_stored(path, nodata=np.nan)).any()


def test_a_border_of_an_unusual_value_is_kept_and_pointed_out(tmp_path, notes):
    assert not gaps(open_stored(write(tmp_path / "a.tif", np.pad(noise()[0], 2, constant_values=1)))).any()
    assert "border of 1, which will get a class" in notes.text


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("form", ["raster", "coarser raster", "vector", "array"])
def test_mask(plain, form, as_array):
    mask = plain.with_name("mask.gpkg" if form == "vector" else "mask.tif")
    if form == "vector":
        gpd.GeoSeries([HOLE_SHAPE], crs=UTM).to_crs(4326).to_file(mask)
    else:
        step = 5 if form == "coarser raster" else 1
        write(mask, HOLE[::step, ::step].astype("uint8"), transform=at(size=30 * step))
    source = open_stored(plain).compute() if as_array else plain
    aoi = (WEST + 60, NORTH - 900, WEST + 1200, NORTH - 90)
    scene = open_stored(source, mask=HOLE if form == "array" else mask, aoi=aoi)
    np.testing.assert_array_equal(physical(scene), np.where(HOLE, np.nan, noise())[:, 3:30, 2:40])
    assert Grid.of(scene).transform == at(3, 2)


def test_aoi_polygon_crops_and_masks(plain):
    triangle = shapely.Polygon(
        [(WEST + 300, NORTH - 300), (WEST + 910, NORTH - 300), (WEST + 300, NORTH - 800)]
    )
    scene = open_stored(plain, aoi=gpd.GeoSeries([triangle], crs=UTM))
    assert scene.shape == (3, 17, 21)
    np.testing.assert_array_equal(
        ~gaps(scene)[0], shapely.contains_xy(triangle, *np.meshgrid(scene.x, scene.y))
    )


def test_aoi_in_degrees(plain):
    bounds = transform_bounds(UTM, 4326, *HOLE_SHAPE.buffer(-10).bounds)
    np.testing.assert_array_equal(open_stored(plain, aoi=",".join(map(str, bounds))), noise()[:, 10:20, 5:30])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aoi": "1000,1000,2000,2000"}, "x 1000 to 2000.*x 500000 to 501500"),
        ({"aoi": "3,2,1"}, "west,south,east,north"),
        ({"bands": "1,1"}, "only once"),
        ({"bands": "4"}, "lacks band 4"),
        ({"mask": np.zeros((4, 5))}, "cannot be aligned"),
    ],
)
def test_bad_options(plain, options, message):
    with pytest.raises(GeohmmError, match=message):
        open_stored(plain, **options)


def test_band_files_by_glob_and_folder_in_natural_order(tmp_path):
    for number, band in zip((2, 3, 10), noise(), strict=True):
        write(tmp_path / f"farm_b{number}_clip.tif", band)
    for source in (tmp_path, tmp_path / "farm_*.tif"):
        assert open_stored(source).band.values.tolist() == ["b2", "b3", "b10"]
        np.testing.assert_array_equal(open_stored(source), noise())
    write(tmp_path / "other.tif", noise())
    with pytest.raises(GeohmmError, match=r"farm_b10_clip.tif, other.tif"):
        open_stored(tmp_path)


def test_dates_stack_on_their_union(plain):
    later = write(plain.with_name("later.tif"), noise(seed=1), transform=at(-4, 7))
    expected = np.full((6, 44, 57), np.nan)
    expected[:3, 4:, :50], expected[3:, :40, 7:] = noise(), noise(seed=1)
    scene = open_stored([plain, later])
    np.testing.assert_array_equal(physical(scene), expected)
    assert Grid.of(scene).transform == at(-4, 0)
    assert open_stored([plain, later], bands="2").band.values.tolist() == ["2_1", "2_2"]


def test_another_crs_is_warped_as_gdal_does_whatever_the_window(plain):
    west, _, _, north = transform_bounds(UTM, 32721, *Grid.of(open_stored(plain)).bounds)
    transform = rasterio.Affine(40, 0, west + 200, 0, -40, north - 100)
    other = write(plain.with_name("other.tif"), noise(1, (25, 25)), crs=32721, transform=transform, nodata=0)
    scene = open_stored([plain, other])
    expected = np.zeros(scene.shape[1:], "uint16")
    with rasterio.open(other) as source:
        target = {"dst_crs": UTM, "dst_transform": Grid.of(scene).transform}
        reproject(rasterio.band(source, 1), expected, resampling=Resampling.nearest, **target)
    assert (scene.values[3] == expected).mean() > 0.99 > (expected == 0).mean()
    np.testing.assert_array_equal(scene[:, 13:29, 5:6], scene.values[:, 13:29, 5:6])


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"transform": at(0, 50)}, "--mosaic"),
        (GEOREFERENCING["nothing"], "georeference"),
        (GEOREFERENCING["GCPs"], "control points"),
    ],
)
def test_unrelated_grids_are_never_stacked_by_position(plain, profile, message):
    with pytest.raises(GeohmmError, match=message):
        open_stored([plain, write(plain.with_name("other.tif"), noise(), **profile)])


def test_mosaic_fills_holes_from_the_next_scene(tmp_path):
    first, second = noise(), noise(seed=1)
    first[1, HOLE] = 0
    paths = [
        write(tmp_path / "a.tif", first, nodata=0),
        write(tmp_path / "b.tif", second, nodata=0, transform=at(5, 20)),
    ]
    expected = np.zeros((3, 45, 70), "uint16")
    expected[:, :40, :50] = first
    taken = (expected == 0).any(axis=0)[5:, 20:]
    expected[:, 5:, 20:][:, taken] = second[:, taken]
    scene = open_stored(paths, mosaic=True)
    np.testing.assert_array_equal(scene, expected)
    np.testing.assert_array_equal(scene[:, 38:, 45:], expected[:, 38:, 45:])


def test_mosaic_needs_the_same_bands(plain):
    with pytest.raises(GeohmmError, match="same bands"):
        open_stored([plain, write(plain.with_name("c.tif"), noise(2))], mosaic=True)


@pytest.mark.parametrize(
    ("driver", "suffix"),
    [("GTiff", "tif"), ("ENVI", "dat"), ("PNG", "png"), ("JPEG", "jpg"), ("JP2OpenJPEG", "jp2")],
)
def test_a_truncated_file_is_named_in_one_line(tmp_path, driver, suffix):
    path = tmp_path / f"cut.{suffix}"
    tiles = {"blockxsize": 64, "blockysize": 64} if suffix == "jp2" else {}
    rasterio.shutil.copy(
        write(tmp_path / "whole.tif", noise(3, (200, 200), "uint8")), path, driver=driver, **tiles
    )
    os.truncate(path, path.stat().st_size * 2 // 3)
    with pytest.raises(GeohmmError, match=rf"\Acannot read \S*cut.{suffix}.*\Z"):
        open_stored(path, nodata=0).compute()


def test_a_vrt_that_has_lost_a_source_is_refused(tmp_path):
    sources = "".join(
        f"<SimpleSource><SourceFilename>{tmp_path / name}</SourceFilename>"
        '<SourceProperties RasterXSize="1024" RasterYSize="1024" DataType="Byte"/>'
        '<SrcRect xOff="0" yOff="0" xSize="1024" ySize="1024"/>'
        f'<DstRect xOff="{left}" yOff="0" xSize="1024" ySize="1024"/></SimpleSource>'
        for name, left in (("here.tif", 0), ("lost.tif", 1024))
    )
    band = f'<VRTRasterBand dataType="Byte" band="1">{sources}</VRTRasterBand>'
    (tmp_path / "a.vrt").write_text(f'<VRTDataset rasterXSize="2048" rasterYSize="1024">{band}</VRTDataset>')
    write(tmp_path / "here.tif", np.ones((1024, 1024), "uint8"))
    with pytest.raises(GeohmmError, match=r"lost\.tif"):
        open_stored(tmp_path / "a.vrt", nodata=0).compute()


def test_absent_and_complex_files(tmp_path):
    with pytest.raises(GeohmmError, match=r"absent.tif: there is no such file"):
        open_stored(tmp_path / "absent.tif")
    with pytest.raises(GeohmmError, match="complex"):
        open_stored(write(tmp_path / "slc.tif", noise(dtype="complex64")))


def test_info(plain):
    found = info(plain, mask=HOLE)
    assert found.complete == 1 - HOLE.mean()
    assert found.bands["max"].tolist() == noise()[:, ~HOLE].max(axis=1).tolist()
    assert "50 x 40 px" in str(found)
