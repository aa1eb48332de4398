"""Products, against reflectance and masks worked out from the raw files."""

import cProfile
import json
import pstats
import shutil

import numpy as np
import pytest
import rasterio

from geohmm import GeohmmError
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.discovery import find_granules
from geohmm.io.scene.open import open_stored, source_files
from tests.io.made import (
    CLEAR,
    CLOUD,
    COMMON,
    LANDSAT_5,
    LANDSAT_8,
    at,
    gaps,
    landsat,
    noise,
    physical,
    write,
)

IMAGE = noise(6) + 9000
EVERY_BIT = np.resize(1 << np.arange(16), (40, 50)).astype("uint16")


def assert_reflectance(scene, expected, masked):
    assert scene.band.values.tolist() == COMMON
    np.testing.assert_allclose(physical(scene), np.where(masked, np.nan, expected), atol=1e-12)


def doubled(values):
    return values.repeat(2, -1).repeat(2, -2)


@pytest.mark.parametrize(
    "form", ["folder", "mtl", "glob", "files", "tar", "gztar", "zip", "folder of archives"]
)
def test_landsat_level_2(tmp_path, form):
    folder = landsat(tmp_path / "scene", IMAGE, EVERY_BIT)
    (folder / f"{LANDSAT_8}_MTL.txt").write_text("")
    write(folder / f"{LANDSAT_8}_ST_B10.TIF", IMAGE[0])
    source = {
        "folder": folder,
        "mtl": folder / f"{LANDSAT_8}_MTL.txt",
        "glob": folder / "*SR_B?.TIF",
        "files": sorted(folder.iterdir()),
    }.get(form) or shutil.make_archive(
        tmp_path / "downloads/scene", form.replace("folder of archives", "tar"), folder
    )
    scene = open_stored(tmp_path / "downloads" if form == "folder of archives" else source)
    assert_reflectance(scene, IMAGE * 2.75e-5 - 0.2, EVERY_BIT < 32)


def test_bands_by_name_number_and_code_and_clouds_on_request(tmp_path):
    folder = landsat(tmp_path, IMAGE, EVERY_BIT)
    scene = open_stored(folder, bands="NIR,4,SR_B2,b07", mask="none")
    assert scene.band.values.tolist() == ["nir", "red", "blue", "swir2"]
    np.testing.assert_array_equal(scene, IMAGE[[3, 2, 0, 5]])
    assert str(folder / f"{LANDSAT_8}_QA_PIXEL.TIF") in source_files(open_stored(folder))


def test_a_missing_band_file_is_named_unless_it_is_not_needed(tmp_path, notes):
    (landsat(tmp_path, IMAGE) / f"{LANDSAT_8}_SR_B5.TIF").unlink()
    with pytest.raises(GeohmmError, match=f"{LANDSAT_8}_SR_B5.TIF is missing"):
        open_stored(tmp_path)
    (tmp_path / f"{LANDSAT_8}_QA_PIXEL.TIF").unlink()
    assert open_stored(tmp_path, bands="red,green").shape[0] == 2
    assert "clouds are not masked" in notes.text


def test_a_truncated_archive_is_named(tmp_path):
    archive = tmp_path / "cut.tar"
    shutil.make_archive(tmp_path / "cut", "tar", landsat(tmp_path / "scene", IMAGE))
    archive.write_bytes(archive.read_bytes()[:18_000])
    with pytest.raises(GeohmmError, match=r"cannot read \S*cut.tar"):
        open_stored(archive).compute()


def test_dates_of_two_satellites_in_one_folder_sort_by_date_and_keep_their_own_clouds(tmp_path):
    cloudy = noise(1)[0] < 40
    landsat(tmp_path, IMAGE, np.where(cloudy, CLOUD, CLEAR))
    landsat(tmp_path, IMAGE + 1, name=LANDSAT_5)
    scene = open_stored(tmp_path, bands="red,nir")
    assert scene.band.values.tolist() == ["red_1", "red_2", "nir_1", "nir_2"]
    np.testing.assert_array_equal(scene[:2], [IMAGE[2] + 1, IMAGE[2] * ~cloudy])


def test_collection_1_level_1_is_top_of_atmosphere_reflectance(tmp_path):
    name = "LC08_L1TP_229082_20170813_20170814_01_T1"
    quality = np.resize([2720, 1, 2800, 2976, 6816, 2752, 3744], (40, 50)).astype("uint16")
    lines = ["SUN_ELEVATION = 30.0"]
    for number, band in enumerate(IMAGE, 2):
        write(tmp_path / f"{name}_B{number}.TIF", band)
        lines += [f"  REFLECTANCE_MULT_BAND_{number} = 2.0000E-05", f"  REFLECTANCE_ADD_BAND_{number} = -0.1"]
    write(tmp_path / f"{name}_BQA.TIF", quality)
    (tmp_path / f"{name}_MTL.txt").write_text("\n".join(lines))
    # USGS's table: 1 fill, 2800 cloud, 2976 shadow, 6816 cirrus; 2752 is only maybe cloud, and 3744 snow.
    assert_reflectance(
        open_stored(tmp_path), 2 * (IMAGE * 2e-5 - 0.1), np.isin(quality, (1, 2800, 2976, 6816))
    )
    (tmp_path / f"{name}_MTL.txt").write_text("\n".join(lines[:4]))
    with pytest.raises(GeohmmError, match=r"MTL.txt lacks"):
        open_stored(tmp_path)


def test_collection_1_level_2(tmp_path):
    name = "LE07_L1TP_229082_20010813_20170814_01_T1"
    quality = np.resize([66, 1, 68, 72, 80, 224], (40, 50)).astype("uint16")
    for number, band in zip((1, 2, 3, 4, 5, 7), IMAGE, strict=True):
        write(tmp_path / f"{name}_sr_band{number}.tif", band.astype("int16"))
    write(tmp_path / f"{name}_pixel_qa.tif", quality)
    assert_reflectance(open_stored(tmp_path), IMAGE / 1e4, np.isin(quality, (1, 72, 224)))


@pytest.mark.parametrize(("kind", "codes"), [("L30", "02 03 04 05 06 07"), ("S30", "02 03 04 8A 11 12")])
def test_hls(tmp_path, kind, codes):
    name = f"HLS.{kind}.T20HMK.2024015T141709.v2.0"
    image, fmask = IMAGE.astype("int16"), np.resize(1 << np.arange(8), (40, 50)).astype("uint8")
    image[:, 0] = -9999
    for code, band in {"08": image[0], **dict(zip(codes.split(), image, strict=True))}.items():
        write(tmp_path / f"{name}.B{code}.tif", band)
    write(tmp_path / f"{name}.Fmask.tif", fmask)
    assert_reflectance(open_stored(tmp_path), image / 1e4, np.isin(fmask, (2, 4, 8)) | (image == -9999))


FINE, COARSE = noise(4) + 2000, noise(3, (20, 25), seed=1) + 2000
SCL = np.resize(np.arange(12), (20, 25)).astype("uint8")
SENTINEL_2 = np.concatenate([FINE, doubled(COARSE[:2])])
SCL_GAPS = doubled(np.isin(SCL, (0, 1, 3, 8, 9, 10)))
JP2 = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}


def safe(parent, level, offset):
    root = (
        parent
        / f"S2B_MSI{level}_20240115T141709_N{'0510' if offset else '0214'}_R010_T20HMK_20240115T180000.SAFE"
    )
    granule = root / "GRANULE" / f"{level}_T20HMK_A035829_20240115T142000"
    coarse = dict(zip(("B11", "B12", "B8A"), COARSE, strict=True))
    coarse |= {"SCL": SCL, "B02": COARSE[2]} if level == "L2A" else {}
    for size, bands in ((10, dict(zip(("B02", "B03", "B04", "B08"), FINE, strict=True))), (20, coarse)):
        for code, band in bands.items():
            name = f"T20HMK_20240115T141709_{code}"
            path = f"R{size}m/{name}_{size}m.jp2" if level == "L2A" else f"{name}.jp2"
            write(granule / "IMG_DATA" / path, band, transform=at(size=size), **JP2)
    classes = np.stack([SCL == 9, SCL == 10, SCL == 11]).astype("uint8")
    write(granule / "QI_DATA/MSK_CLASSI_B00.jp2", classes, transform=at(size=20), **JP2)
    unit, tag = ("BOA_QUANTIFICATION_VALUE", "BOA") if level == "L2A" else ("QUANTIFICATION_VALUE", "RADIO")
    offsets = "".join(
        f'<{tag}_ADD_OFFSET band_id="{n}">{offset}</{tag}_ADD_OFFSET>' for n in range(13) if offset
    )
    (root / f"MTD_MSI{level}.xml").write_text(f'<n1:P xmlns:n1="psd"><{unit}>10000</{unit}>{offsets}</n1:P>')
    return root


@pytest.mark.parametrize("form", ["folder", "zip", "xml"])
@pytest.mark.parametrize(("level", "offset"), [("L2A", -1000), ("L2A", 0), ("L1C", -1000)])
def test_sentinel_2_safe(tmp_path, form, level, offset):
    root = safe(tmp_path / "download", level, offset)
    source = {"folder": root, "xml": root / f"MTD_MSI{level}.xml"}.get(form)
    scene = open_stored(source or shutil.make_archive(tmp_path / "product", "zip", root.parent))
    masked = SCL_GAPS if level == "L2A" else doubled(np.isin(SCL, (9, 10)))
    assert_reflectance(scene, (SENTINEL_2.astype(int) + offset) / 1e4, masked)
    assert Grid.of(scene).transform == at(size=10)


def test_one_resolution_folder_of_a_safe_finds_the_metadata_above_it(tmp_path):
    folder = next(safe(tmp_path, "L2A", -1000).glob("**/R20m"))
    scene = open_stored(folder, bands="nir,swir1")
    np.testing.assert_allclose(physical(scene)[:, 0, 2], (COARSE[[2, 0], 0, 2] - 1000) / 1e4)


@pytest.mark.parametrize(("applied", "offset"), [(False, -0.1), (True, 0)])
def test_sentinel_2_bands_from_a_catalogue(tmp_path, applied, offset):
    codes = ("B02", "B03", "B04", "B08", "B11", "B12")
    for code, band in zip(codes, SENTINEL_2, strict=True):
        write(tmp_path / f"{code}.tif", band)
    write(tmp_path / "SCL.tif", SCL, transform=at(size=60))
    assets = {
        code: {"href": f"x/{code}.tif", "raster:bands": [{"scale": 1e-4, "offset": -0.1}]} for code in codes
    }
    item = {"properties": {"earthsearch:boa_offset_applied": applied}, "assets": assets}
    (tmp_path / "item.json").write_text(json.dumps(item))
    assert_reflectance(open_stored(tmp_path), SENTINEL_2 / 1e4 + offset, SCL_GAPS)


def test_files_that_are_only_called_b02_are_not_sentinel(tmp_path):
    for code, band in zip(("B01", "B02"), IMAGE, strict=False):
        write(tmp_path / "drone" / f"{code}.tif", band)
    np.testing.assert_array_equal(physical(open_stored(tmp_path / "drone")), IMAGE[:2])


def raw(folder, *endings):
    bands = []
    for ending in endings:
        with rasterio.open(next(folder.glob(f"*{ending}"))) as dataset:
            bands.append(dataset.read(1).astype(int))
    return np.stack(bands)


@pytest.mark.parametrize(("name", "numbers"), [("landsat5_c2_l2", "123457"), ("landsat8_c2_l2", "234567")])
def test_real_collection_2(data, name, numbers):
    folder = data / "products" / name
    stored, quality = raw(folder, *(f"SR_B{n}.TIF" for n in numbers)), raw(folder, "QA_PIXEL.TIF")
    assert_reflectance(open_stored(folder), stored * 2.75e-5 - 0.2, (stored == 0) | (quality % 32 > 0))


def test_real_sentinel_2(data):
    folder = data / "products/sentinel2_l2a_cog"
    coarse = doubled(raw(folder, "B11.tif", "B12.tif", "SCL.tif"))
    stored = np.concatenate([raw(folder, "B02.tif", "B03.tif", "B04.tif", "B08.tif"), coarse[:2]])
    assert_reflectance(
        open_stored(folder), stored / 1e4, (stored == 0) | np.isin(coarse[2], (0, 1, 3, 8, 9, 10))
    )


def test_real_pre_collection_forest_has_a_forest_s_reflectance(data):
    scene = open_stored(data / "products/landsat5_precollection_l1", bands="red,nir")
    red, nir = np.median(physical(scene), axis=(1, 2))
    assert 0.02 < red < 0.06 and 0.2 < nir < 0.35
    assert not gaps(scene).any()


@pytest.mark.parametrize("folder", ["", "{}"])
def test_the_work_of_finding_products_follows_their_number(tmp_path, folder):
    def calls(count):
        paths = []
        for day in range(count):
            name = LANDSAT_8.replace("20240115", f"{1990 + day}0115")
            ends = ("SR_B4.TIF", "SR_B5.TIF", "QA_PIXEL.TIF", "MTL.txt", "ANG.txt", "thumb_large.jpeg")
            paths += [tmp_path / str(count) / folder.format(day) / f"{name}_{end}" for end in ends]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        profile = cProfile.Profile()
        found = profile.runcall(find_granules, paths, mosaic=False, clouds=False, aoi=None, season=None)
        assert [granule.date for granule in found] == [f"{1990 + day}-01-15" for day in range(count)]
        return pstats.Stats(profile).total_calls

    calls(1)  # compiles the patterns
    assert calls(32) < 4.1 * calls(8)


@pytest.mark.parametrize(("dtype", "unit"), [("int16", 1), ("float32", 1e-4)])
def test_hls_subsets_are_reflectance_whether_or_not_they_were_scaled(tmp_path, dtype, unit):
    values, name = noise(2) * 30, "HLS.S30.T20HMK.2024015T141049.v2.0"
    for code, band in zip(("RED", "NIR1"), values, strict=True):
        write(tmp_path / f"{name}.{code}.subset.tif", (band * unit).astype(dtype))
    write(tmp_path / f"{name}.FMASK.subset.tif", 2 * np.eye(40, 50, dtype="uint8"))
    scene = open_stored(tmp_path)
    assert scene["variable"].values.tolist() == ["red", "nir"]
    np.testing.assert_allclose(physical(scene), np.where(np.eye(40, 50), np.nan, values / 1e4), atol=1e-6)
