"""What other tools export: each gives the same named reflectance, with its own clouds left out."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr

from geohmm import GeohmmError
from geohmm.io.scene.open import open_stored
from tests.io.landscape import MSI_CODES, reflectance, stored
from tests.io.made import CLEAR, CLOUD, COMMON, NORTH, UTM, WEST, described, landsat, physical, write

LAND, LATER = reflectance(), reflectance(("soil", "crop", "lake"), seed=1)
CLOUDY = np.zeros((48, 48), bool)
CLOUDY[10:20, 5:30] = True
SEEN = np.where(CLOUDY, np.nan, LAND)
MSI = [code.replace("B0", "B") for code in MSI_CODES]
OLI, TM = (2, 3, 4, 5, 6, 7), (1, 2, 3, 4, 5, 7)
ANGLES = np.full((48, 48), 3500)


def flags(clear, cloud, dtype="uint16"):
    return np.where(CLOUDY, cloud, clear).astype(dtype)


def collection2(values):
    return np.rint((values + 0.2) / 2.75e-5).astype("uint16")


def export(path, names, values, dtype="uint16", **layers):
    stack = np.stack([*values, *layers.values()]).astype(dtype)
    return described(write(path, stack), [*names, *layers])


def assert_scene(source, expected=SEEN, names=COMMON, dates=None):
    scene = open_stored(source)
    order = [scene["variable"].values.tolist().index(name) for name in names]
    assert len(scene) == len(expected)
    step = len(names)
    values = physical(scene)[[start + at for start in range(0, len(expected), step) for at in order]]
    np.testing.assert_allclose(values, expected, atol=2e-5)
    if dates:
        assert sorted(set(scene["time"].values.astype("datetime64[D]").astype(str))) == dates


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_earth_engine_sentinel_2(tmp_path, dtype):
    layers = {"AOT": ANGLES, "TCI_R": ANGLES // 20, "QA10": 0 * ANGLES, "QA60": flags(0, 1024)}
    assert_scene(export(tmp_path / "export.tif", MSI, stored(LAND), dtype, **layers))


def test_earth_engine_sentinel_2_divided_as_in_its_example(tmp_path):
    assert_scene(export(tmp_path / "export.tif", MSI, LAND, "float32", SCL=flags(4, 9) / 1e4))


def test_earth_engine_to_bands(tmp_path):
    days = ("20230110T140049_20230110T140051_T20HMK", "20230214T140049_20230214T140047_T20HMK")
    values = [*stored(LAND), flags(0, 2048), *stored(LATER), flags(0, 0)]
    path = export(tmp_path / "x.tif", [f"{day}_{code}" for day in days for code in (*MSI, "QA60")], values)
    assert_scene(path, np.concatenate([SEEN, LATER]), dates=["2023-01-10", "2023-02-14"])


@pytest.mark.parametrize(("numbers", "layer"), [(OLI, "SR_QA_AEROSOL"), (TM, "SR_CLOUD_QA")])
@pytest.mark.parametrize(
    ("values", "dtype"), [(collection2(LAND), "uint16"), (stored(LAND), "int16"), (LAND, "f4")]
)
def test_earth_engine_landsat_as_stored_or_rescaled(tmp_path, numbers, layer, values, dtype):
    layers = {layer: ANGLES, "ST_CDIST": ANGLES, "QA_PIXEL": flags(CLEAR, CLOUD)}
    assert_scene(export(tmp_path / "export.tif", [f"SR_B{n}" for n in numbers], values, dtype, **layers))


def test_bands_of_an_unknown_landsat_keep_their_codes(tmp_path):
    names = ["SR_B3", "SR_B4", "SR_B5"]
    assert_scene(export(tmp_path / "export.tif", names, collection2(LAND[1:4])), LAND[1:4], names)


@pytest.mark.parametrize("names", [["B1", "B2", "B3", "B4"], ["B4_min", "B4_max", "B8A_min", "B8A_max"]])
def test_numbers_and_statistics_are_not_taken_for_bands(tmp_path, names):
    assert_scene(export(tmp_path / "sentinel2.tif", names, stored(LAND[:4])), stored(LAND[:4]), names)


def test_earth_engine_modis(tmp_path):
    names = [f"sur_refl_b0{n}" for n in (3, 4, 1, 2, 6, 7)]
    layers = {"QA": ANGLES, "SolarZenith": ANGLES, "StateQA": flags(8, 1033), "DayOfYear": ANGLES // 20}
    assert_scene(export(tmp_path / "export.tif", names, stored(LAND), "int32", **layers))


@pytest.mark.parametrize("when", ["doy2023{0}", "doy2023{0}000000", "2023{1}T000000"])
def test_appeears(tmp_path, when):
    for day, values, cloud in ((("001", "0101"), LAND, 3), (("017", "0117"), LATER, 1)):
        layers = {"red_reflectance": stored(values[2]), "NIR_reflectance": stored(values[3])}
        layers |= {
            "pixel_reliability": flags(0, cloud),
            "VI_Quality": flags(2112, 2112),
            "sun_zenith_angle": ANGLES,
        }
        for layer, band in layers.items():
            name = f"MOD13Q1.061__250m_16_days_{layer}_{when.format(*day)}_aid0001.tif"
            write(tmp_path / name, band.astype("int16"))
    assert_scene(
        tmp_path, np.concatenate([SEEN[2:4], LATER[2:4]]), ["red", "nir"], ["2023-01-01", "2023-01-17"]
    )


@pytest.mark.parametrize("added", [0, 1000])
def test_snap(tmp_path, added):
    layers = dict(zip(MSI, stored(LAND, added), strict=True))
    layers |= {"quality_scene_classification": flags(4, 8, "uint8"), "quality_aot": stored(LAND[0])}
    layers |= {"view_zenith_B4": ANGLES.astype("float32"), "B_opaque_clouds": flags(0, 0, "uint8")}
    for name, layer in layers.items():
        write(tmp_path / f"subset.data/{name}.img", layer, driver="ENVI")
    assert_scene(tmp_path / "subset.data")


def test_clipped_and_renamed_band_files(tmp_path):
    for code, band in {**dict(zip(MSI_CODES, stored(LAND, 1000), strict=True)), "SCL": flags(4, 3)}.items():
        write(tmp_path / f"clip_T20HMK_20240115T141709_{code}_farm.tif", band)
    assert_scene(tmp_path, dates=["2024-01-15"])


def test_clipped_espa_bands(tmp_path):
    layers = {f"sr_band{number}": band for number, band in zip(TM, stored(LAND), strict=True)}
    for code, band in (layers | {"cfmask": flags(1, 2)}).items():
        write(tmp_path / f"LE72290822015114EDC00_{code}_clip.tif", band)
    assert_scene(tmp_path, dates=["2015-04-24"])


def test_a_date_that_lacks_a_band_keeps_the_others_names(tmp_path):
    for name, band in (("B04_20240101", 2), ("B08_20240101", 3), ("B04_20240201", 2)):
        write(tmp_path / f"{name}.tif", stored(LAND[band]))
    scene = open_stored(tmp_path)
    assert scene.band.values.tolist() == ["red_1", "nir_1", "red_2"]
    np.testing.assert_allclose(physical(scene), LAND[[2, 3, 2]])


@pytest.mark.parametrize("named", [True, False])
def test_planetscope(tmp_path, named):
    udm2 = np.zeros((8, 48, 48), "uint8")
    udm2[0], udm2[2, :15], udm2[5, 15:], udm2[6] = ~CLOUDY, CLOUDY[:15], CLOUDY[15:], 90
    stem = "PSScene/20230110_133015_12_2439_3B"
    image = write(tmp_path / f"{stem}_AnalyticMS_SR_harmonized_clip.tif", stored(LAND[:4]), nodata=0)
    write(tmp_path / f"{stem}_udm2_clip.tif", udm2)
    if named:
        described(image, COMMON[:4])
    assert_scene(tmp_path, SEEN[:4], COMMON[:4], ["2023-01-10"])

    item = {"stac_version": "1.0.0", "assets": {"sr": {"href": f"./{image.name}"}}}
    paperwork = {
        f"{stem}_AnalyticMS_metadata_clip.xml": "<ps:EarthObservation/>",
        f"{stem[:-3]}_metadata.json": '{"type": "Feature", "properties": {}}',
        f"{stem[:-3]}.json": json.dumps(item),
        "catalog.json": '{"stac_version": "1.0.0", "links": [{"href": "./PSScene/collection.json"}]}',
        "manifest.json": '{"files": []}',
        "README.txt": "An order",
    }
    for name, text in paperwork.items():
        (tmp_path / name).write_text(text)
    for listing in (tmp_path / "PSScene/*", sorted(image.parent.iterdir()), tmp_path / "*"):
        assert_scene(listing, SEEN[:4], COMMON[:4], ["2023-01-10"])


def test_a_stac_item_beside_a_raster_that_it_does_not_list_is_an_input(tmp_path):
    write(tmp_path / "files/a.tif", LAND[0].astype("float32"))
    write(tmp_path / "dem.tif", ANGLES.astype("float32"))
    item = {"id": "a", "properties": {"datetime": "2023-01-10"}, "assets": {"red": {"href": "files/a.tif"}}}
    (tmp_path / "item.json").write_text(json.dumps(item))
    assert open_stored(tmp_path / "*.*")["variable"].values.tolist() in (["red", "dem"], ["dem", "red"])


@pytest.mark.parametrize(("dtype", "unit"), [("float32", 1), ("uint16", 65535)])
@pytest.mark.parametrize(
    ("dataset", "numbers"),
    [
        ("Sentinel-2_L2A", "2348"),
        ("Landsat_8-9_L2", "2345"),
        ("Landsat_4-5_TM_L1", "1234"),
        ("Landsat_7_ETM+_L2", "1234"),
    ],
)
def test_copernicus_browser(tmp_path, dtype, unit, dataset, numbers):
    stem = tmp_path / f"files/2024-01-10-00_00_2024-01-10-23_59_{dataset}"
    for number, band in zip(numbers, LAND, strict=False):
        write(f"{stem}_B0{number}_(Raw).tiff", (band * unit).astype(dtype))
    for picture in ("True_color", "Moisture_index"):
        write(f"{stem}_{picture}.tiff", LAND[:3].astype(dtype))
    assert_scene(
        shutil.make_archive(tmp_path / "images", "zip", stem.parent), LAND[:4], COMMON[:4], ["2024-01-10"]
    )


@pytest.mark.parametrize("given", ["", "*_FRE_*", "{}_MTD_ALL.xml"])
def test_theia(tmp_path, given):
    name = "SENTINEL2A_20230110-140011-123_L2A_T20HMK_C_V3-1"
    for code, band in zip(MSI, stored(LAND).astype("int16"), strict=True):
        write(tmp_path / f"{name}_FRE_{code}.tif", band)
        write(tmp_path / f"{name}_SRE_{code}.tif", band + 50)
    write(tmp_path / f"{name}_ATB_R1.tif", np.ones((2, 48, 48), "uint8"))
    write(tmp_path / f"MASKS/{name}_CLM_R1.tif", flags(0, 33, "uint8"))
    write(tmp_path / f"MASKS/{name}_MG2_R1.tif", flags(1, 2, "uint8"))
    (tmp_path / f"{name}_MTD_ALL.xml").write_text("<Muscate_Metadata_Document/>")
    assert_scene(tmp_path / given.format(name), dates=["2023-01-10"])


@pytest.mark.parametrize(
    ("name", "band", "values", "mask", "codes"),
    [
        ("LE72290822015114EDC00", "sr_band", stored(LAND), "fmask", (3, 4)),
        ("LE07_L1TP_229082_20150424_20170101_01_T1", "toa_band", stored(LAND), "pixel_qa", (66, 224)),
        ("LE07_CU_018007_20150424_20181206_C01_V01", "SRB", stored(LAND), "PIXELQA", (66, 72)),
        ("LE07_CU_018007_20150424_20210502_02", "SR_B", collection2(LAND), "QA_PIXEL", (5440, 5896)),
        ("LE07_CU_018007_20150424_20210502_02", "TOA_B", collection2(LAND), "QA_PIXEL", (5440, 5896)),
        ("LE07_L1TP_229082_20150424_20200904_02_T1", "sr_band", collection2(LAND), "QA_PIXEL", (5440, 5896)),
        ("LE07_L1TP_229082_20150424_20200904_02_T1", "toa_band", collection2(LAND), "QA_PIXEL", (5440, 5896)),
    ],
)
def test_espa_and_ard(tmp_path, name, band, values, mask, codes):
    for number, layer in zip(TM, values, strict=True):
        write(tmp_path / f"{name}_{band}{number}.tif", layer)
    write(tmp_path / f"{name}_{mask}.tif", flags(*codes))
    write(tmp_path / f"{name}_SOZ4.tif", ANGLES.astype("int16"))
    write(tmp_path / f"{name}_BT_B6.tif", ANGLES.astype("uint16"))
    assert_scene(tmp_path, dates=["2015-04-24"])


@pytest.mark.parametrize(
    ("nir", "values", "mask"),
    [
        ("nir", stored(LAND, 1000), {"scl": flags(4, 9)}),
        ("nir08", collection2(LAND), {"qa_pixel": flags(CLEAR, CLOUD)}),
    ],
)
def test_a_cube_as_odc_stac_loads_it(nir, values, mask):
    layers = dict(zip([*COMMON[:3], nir, "swir16", "swir22"], values, strict=True)) | mask
    steps = 30 * np.arange(48) + 15
    cube = xr.Dataset({name: (("y", "x"), layer) for name, layer in layers.items()})
    assert_scene(cube.assign_coords(y=NORTH - steps, x=WEST + steps).assign_attrs(crs=UTM))


def test_a_date_without_the_telling_layer_follows_the_others(tmp_path):
    export(tmp_path / "a_20230110.tif", MSI[:3], stored(LAND[:3]), QA60=flags(0, 1024))
    export(tmp_path / "a_20230214.tif", MSI[:3], stored(LATER[:3]))
    assert_scene(tmp_path, np.concatenate([SEEN[:3], LATER[:3]]), COMMON[:3])


def test_dates_in_unknown_units_do_not_join_reflectance(tmp_path):
    product = landsat(tmp_path / "product", collection2(LAND))
    with pytest.raises(GeohmmError, match=r"unknown units in .*mine_20240301.tif"):
        open_stored([product, export(tmp_path / "mine_20240301.tif", COMMON, stored(LATER))])
