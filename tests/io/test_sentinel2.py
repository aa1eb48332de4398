"""Sentinel-2's offset: reflectance is right, or the scene is refused."""

import json

import numpy as np
import pytest
import rasterio

from geohmm import GeohmmError
from geohmm.io.products.scaling import offset_shown
from geohmm.io.scene.open import open_stored
from tests.io.landscape import MSI_CODES, reflectance, sentinel_bands
from tests.io.made import physical

DESERT = reflectance(["sand"])  # fits either offset, so only metadata can tell
NAME = "T20HMK_20240115T141709_{}_10m.tif"


def by_tags(folder, added):
    for code in MSI_CODES:
        with rasterio.open(folder / NAME.format(code), "r+") as band:
            band.scales, band.offsets = [1e-4], [-added / 1e4]


def by_item(fields=lambda offset: {}, properties=lambda added: {}):
    def declare(folder, added):
        assets = {code: {"href": NAME.format(code), **fields(-added / 1e4)} for code in MSI_CODES}
        (folder / "item.json").write_text(json.dumps({"properties": properties(added), "assets": assets}))

    return declare


def by_product_xml(folder, added):
    offsets = "".join(f'<BOA_ADD_OFFSET band_id="{n}">{-added}</BOA_ADD_OFFSET>' for n in range(13))
    (folder / "MTD_MSIL2A.xml").write_text(f"<Product>{offsets}</Product>")


def by_tile_xml(folder, added):
    (folder / "MTD_TL.xml").write_text(f"<TILE_ID>T20HMK_N{'05.09' if added else '03.01'}</TILE_ID>")


DECLARATIONS = {
    "band tags": by_tags,
    "STAC 1.0": by_item(lambda offset: {"raster:bands": [{"scale": 1e-4, "offset": offset}]}),
    "STAC 1.1 asset": by_item(lambda offset: {"raster:scale": 1e-4, "raster:offset": offset, "bands": [{}]}),
    "STAC 1.1 band": by_item(lambda offset: {"bands": [{"raster:scale": 1e-4, "raster:offset": offset}]}),
    "STAC baseline": by_item(
        properties=lambda added: {"s2:processing_baseline": "04.00" if added else "02.14"}
    ),
    "Earth Search": by_item(
        properties=lambda added: {"earthsearch:boa_offset_applied": not added, "processing:version": "05.10"}
    ),
    "product XML": by_product_xml,
    "tile XML": by_tile_xml,
}


def assert_reflectance(source, expected):
    np.testing.assert_allclose(physical(open_stored(source)), expected, atol=1e-6)


@pytest.mark.parametrize("added", [0, 1000])
@pytest.mark.parametrize("form", DECLARATIONS)
def test_a_declared_offset_is_used_unless_the_pixels_deny_it(tmp_path, form, added):
    DECLARATIONS[form](sentinel_bands(tmp_path / "true", DESERT, added, NAME), added)
    assert_reflectance(tmp_path / "true", DESERT)
    DECLARATIONS[form](sentinel_bands(tmp_path / "false", reflectance(), added, NAME), 1000 - added)
    assert_reflectance(tmp_path / "false", reflectance())


@pytest.mark.parametrize("added", [0, 1000])
@pytest.mark.parametrize("covers", [("crop", "soil"), ("lake", "sand", "cloud")])
@pytest.mark.parametrize("profile", [{}, {"driver": "COG", "blocksize": 128}])
def test_leaves_or_water_tell_an_undeclared_offset(tmp_path, covers, added, profile):
    land = reflectance(covers, size=200)
    assert_reflectance(sentinel_bands(tmp_path, land, added, **profile), land)


def test_an_offset_that_nothing_tells_is_refused_but_a_cloudy_date_follows_its_neighbour(tmp_path):
    dates = [reflectance(), reflectance(["cloud"]), reflectance(seed=1)]
    for day, values, added in zip(("0105", "0310", "0315"), dates, (0, 1000, 1000), strict=True):
        sentinel_bands(tmp_path / f"S2B_20HMK_2022{day}_0_L2A", values, added)
    assert_reflectance(tmp_path, np.concatenate(dates))
    with pytest.raises(GeohmmError, match=r"20220310.*offset of 1000.*gdal_edit"):
        open_stored(tmp_path / "S2B_20HMK_20220310_0_L2A")


def test_haze_dark_water_and_blurred_edges_do_not_overturn_true_metadata(tmp_path):
    hazy = reflectance(["crop"]) + np.array([0.14, 0.11, 0.09, 0.02, 0.005, 0])[:, None, None]
    by_tile_xml(sentinel_bands(tmp_path / "hazy", hazy, 0), 0)
    assert_reflectance(tmp_path / "hazy", hazy)
    sea = reflectance(["lake"]) - 0.02  # overcorrected, to below zero
    sea[:, :, :8], sea[:, :, 8] = -0.1, -0.06  # fill, and a column that was resampled from it
    by_tile_xml(sentinel_bands(tmp_path / "sea", sea, 1000), 1000)
    np.testing.assert_allclose(physical(open_stored(tmp_path / "sea"))[..., 9:], sea[..., 9:], atol=1e-6)


@pytest.mark.parametrize("added", [0, 1000])
def test_real_pixels_never_show_the_wrong_offset(data, added):
    shown = []
    for path in sorted((data / "seasons/herault_s2").glob("scene_*.tif")):
        values = physical(open_stored(path, bands="red,nir,swir2")) + added
        for part in np.array_split(values.reshape(3, -1), 6, axis=1):
            shown.append(offset_shown(dict(zip(("red", "nir", "swir2"), part, strict=True))))
    assert set(shown) <= {None, -added / 1e4}
    assert shown.count(None) < len(shown) / 3


def test_bare_band_files_are_dated_by_their_metadata_and_not_by_a_folder_above(tmp_path):
    folder = sentinel_bands(tmp_path / "run_20250101_a/tile", reflectance(), 0)
    assert np.isnat(open_stored(folder)["time"]).all()
    (folder / "MTD_TL.xml").write_text(
        '<SENSING_TIME metadataLevel="Standard">2024-01-15T14:17:09Z</SENSING_TIME>'
    )
    assert (open_stored(folder)["time"] == np.datetime64("2024-01-15")).all()


def test_each_date_in_one_folder_has_its_own_item(tmp_path):
    for day, added in (("20210115", 0), ("20240115", 1000)):
        name = f"T20HMK_{day}T141709_{{}}_10m.tif"
        sentinel_bands(tmp_path, DESERT, added, name)
        assets = {code: {"href": name.format(code)} for code in MSI_CODES}
        properties = {"s2:processing_baseline": "05.10" if added else "02.14"}
        (tmp_path / f"{day}.json").write_text(json.dumps({"properties": properties, "assets": assets}))
    assert_reflectance(tmp_path, np.concatenate([DESERT, DESERT]))
    assert_reflectance(sorted(tmp_path.iterdir()), np.concatenate([DESERT, DESERT]))
    assert_reflectance(tmp_path / "20240115.json", DESERT)
