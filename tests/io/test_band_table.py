"""The band table, masks with values, further indices, and physical values."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from click.testing import CliRunner

import geohmm
from geohmm import GeohmmError, info, open_scene
from geohmm.cli.main import main
from geohmm.io.products.quality_layers import Flags, layer_of
from geohmm.io.raster.grid import Grid
from tests.io.made import LANDSAT_8, SAVED_AS, UTM, at, fields, landsat, noise, write

DAYS = ["2024-03-14", "2024-04-02", "2024-05-21"]
SHAPE = 40, 50


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def named(path, values, names=(), **options):
    write(Path(path), values, **options)
    with rasterio.open(path, "r+") as file:
        for number, name in enumerate(names, 1):
            file.set_band_description(number, name)
    return path


def cube():
    grid = Grid(SHAPE, rasterio.CRS.from_string(UTM), at())
    layers = {"red": noise(3), "nir": noise(3, seed=1), "scl": np.where(noise(3, seed=2) % 5, 4, 9)}
    data = xr.Dataset({name: grid.wrap(values, ("time", "y", "x")) for name, values in layers.items()})
    data.assign_coords(time=pd.to_datetime(DAYS)).to_netcdf("cube.nc")
    return "cube.nc"


LAYOUTS = {
    "a download": lambda: (landsat(Path(LANDSAT_8), fields((40, 40))[1]), LANDSAT_8)[1],
    "a cube": cube,
    "undated stacks": lambda: [named(f"{name}.tif", noise(seed=n)) for n, name in enumerate("xy")],
    "dates and terrain": lambda: [
        *(named(f"s_{day}.tif", noise(2, seed=n), ["B4", "B8"]) for n, day in enumerate(DAYS)),
        named("dem.tif", noise(1)),
    ],
    "a stack by variable": lambda: named("s.tif", noise(4), ["red_1", "red_2", "nir_1", "nir_2"]),
    "a mask of one file": lambda: [
        named(f"{name}.tif", noise(1) % 11) for name in ("east", "east_scl", "west")
    ],
    "an archive": lambda: shutil.make_archive("a", "zip", LAYOUTS["a download"]()),
    "tiles": lambda: [
        named(f"e-0000000000-00000000{col:02}.tif", noise(seed=col), transform=at(0, col)) for col in (0, 50)
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_written_table_and_a_list_of_paths_give_the_scene_again(layout):
    source = LAYOUTS[layout]()
    found = info(source, "bands.csv")
    for table in "bands.csv", found.table, found.table[["path"]].drop_duplicates():
        if list(getattr(table, "columns", "")) != ["path"] or layout in (
            "undated stacks",
            "dates and terrain",
        ):
            xr.testing.assert_equal(open_scene(table), open_scene(source))


@pytest.fixture
def typed():
    """Meaningless names, bands in any order, and cloud codes of their own."""
    lines, expected = ["path,band,variable,date,scale,gaps"], []
    for number, day in enumerate(DAYS):
        red, nir = noise(2, seed=number).clip(1)
        codes = (noise(1, seed=9 + number)[0] % 8).astype(red.dtype)
        order = np.roll([0, 1, 2], number)
        named(name := f"{'qxk'[number]}.tif", np.array([red, nir, codes])[order])
        rows = f"red,{day},0.5,", f"nir,{day},0.5,", f",{day},,3 6-7"
        lines += [
            f"{name},{order.tolist().index(at) + 1},{row}".replace(".tif", "") for at, row in enumerate(rows)
        ]
        expected += [np.where(np.isin(codes, (3, 6, 7)), np.nan, band / 2) for band in (red, nir)]
    return lines, np.array(expected)


def saved(lines, how="plain"):
    text = SAVED_AS[how]("\n".join(lines) + "\n")
    for stem in "qxk":
        text = re.sub(rf"(?m)^(\W*{stem})\b", r"\1.tif", text)
    Path("bands.csv").write_text(text, newline="")
    return "bands.csv"


@pytest.mark.parametrize("how", ["plain", "semicolons and decimal commas", "tabs", "BOM and CRLF"])
def test_a_typed_table_however_it_is_saved(typed, how):
    lines, expected = typed
    lines = [
        "My bands",
        lines[0].upper(),
        "",
        *(line.replace("2024-03-14", "14 Mar 2024") for line in lines[1:]),
    ]
    scene = open_scene(saved(lines, how))
    np.testing.assert_array_equal(scene, expected)
    assert scene["time"].dt.strftime("%F").values.tolist() == np.repeat(DAYS, 2).tolist()


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("2024-03-14", "spring", "line 2: date"),
        ("0.5", "half", "line 2: scale"),
        ("q,1", "q,7", "line 2: band"),
        ("q,1", "lost.tif,1", "line 2, path"),
        ("3 6-7", "cloud", "line 4, gaps"),
        ("nir", "red", "line 3: variable"),
        ("2024-03-14,,", "2024-03-15,,", "line 4: path"),
    ],
)
def test_a_wrong_cell_is_named(typed, right, wrong, message):
    with pytest.raises(GeohmmError, match=message):
        open_scene(saved("\n".join(typed[0]).replace(right, wrong, 1).split("\n")))


def test_the_commands_write_a_table_and_map_from_it():
    landsat(Path(LANDSAT_8), fields((40, 40))[1])
    for words in f"info {LANDSAT_8} -o bands.csv", "segment bands.csv --classes 3 -o map.tif":
        assert CliRunner().invoke(main, words.split(), catch_exceptions=False).exit_code == 0
    np.testing.assert_array_equal(geohmm.open_map("map.tif"), geohmm.segment(LANDSAT_8, classes=3).labels)
    with pytest.raises(GeohmmError):
        info("bands.csv", "bands.csv", overwrite=True)


@pytest.mark.parametrize(
    ("name", "is_gap"),
    [
        ("QA_PIXEL", lambda v: v & 0b11111 > 0),
        ("BQA", lambda v: (v & 0b10001 > 0) | (v >> 7 & 3 == 3) | (v >> 11 & 3 == 3)),
        ("Fmask", lambda v: (v & 0b1110 > 0) & (v != 5)),
        ("SCL", lambda v: np.isin(v, [0, 1, 3, 8, 9, 10])),
        ("MSK_CLDPRB", lambda v: v > 50),
        ("State_QA", lambda v: np.isin(v & 3, [1, 2]) | (v & 0x404 > 0) | (v >> 8 & 3 == 3)),
    ],
)
def test_known_layers_flag_the_published_values_and_so_does_their_text(name, is_gap):
    values, flags = np.arange(2**16, dtype="uint16"), layer_of(name).flags
    for one in flags, Flags.parse(flags.text):
        np.testing.assert_array_equal(one.flagged(values), is_gap(values))


def test_masks_and_areas_take_values_and_bits():
    codes = (noise(1, seed=1) % 12).astype("uint8")
    image, _ = named("image.tif", noise().clip(1)), named("codes.tif", codes)
    for options, gaps in [
        ({"mask": "codes.tif=3, 8-10"}, np.isin(codes, (3, 8, 9, 10))),
        ({"mask": ["codes.tif:1=bits:1,2", "codes.tif=>10"]}, (codes & 6 > 0) | (codes > 10)),
        ({"mask": "codes.tif=not:4"}, codes != 4),
        ({"aoi": "codes.tif=1,2"}, ~np.isin(codes, (1, 2))),
        ({"aoi": "codes.tif"}, codes == 0),
    ]:
        np.testing.assert_array_equal(open_scene(image, **options).isnull()[:1], gaps)
    words = ["info", "image.tif", "--mask", "codes.tif=0-5", "--mask", "codes.tif=6-11"]
    assert "0.0% of pixels" in CliRunner().invoke(main, words, catch_exceptions=False).output


def test_a_raster_gives_zones():
    labels, zones = (noise(1) % 3 + 1).astype("uint8"), np.ones((1, *SHAPE), "uint8")
    zones[:, 15:] = 2
    table = geohmm.areas(named("map.tif", labels, nodata=0), zones=named("zones.tif", zones, nodata=0))
    assert table["pixels"].tolist() == [
        np.sum((zones == z) & (labels == k)) for z in (1, 2) for k in (1, 2, 3)
    ]


def test_ratios_and_differences_of_any_variables():
    green, edge, nir = values = noise() % 900 + np.array([100, 100, 1000], "uint16")[:, None, None]
    scene = open_scene(
        named("a.tif", values, ["green", "rededge1", "nir"]), bands="ndre,gcvi,NIR/green,nd(green, nir)"
    )
    green, edge, nir = values.astype(float)
    expected = [(nir - edge) / (nir + edge), nir / green - 1, nir / green, (green - nir) / (green + nir)]
    np.testing.assert_allclose(scene, expected, atol=1e-4)


def test_gaps_of_many_scenes_survive_arithmetic():
    values = noise(24).clip(1) * (noise(24, seed=1) % 4 > 0)
    scenes = [open_scene(named(f"{n}.tif", values[n : n + 1], nodata=0)) * 2 for n in range(24)]
    np.testing.assert_array_equal(open_scene(scenes), np.where(values, 2.0 * values, np.nan))


def test_an_untouched_scene_is_read_as_it_is_stored():
    scene = open_scene(named("a.tif", noise(), nodata=0))
    assert (scene.dtype, info(scene).dtype, info(scene + 0).dtype) == ("float32", "uint16", "float32")


def layout_of(source, **options):
    scene = open_scene(source, **options)
    return list(zip(scene["variable"].values.tolist(), scene["acquisition"].values.tolist(), strict=True))


def test_stacks_by_period_by_month_and_by_variable_are_series():
    expected = [("red", 1), ("nir", 1), ("red", 2), ("nir", 2)]
    assert (
        layout_of(named("a_2024-04-01_2024-09-30.tif", noise(4), ["red", "nir", "red_1", "nir_1"]))
        == expected
    )
    assert layout_of(named("b.tif", noise(4), ["Dec_red", "Dec_nir", "Jan_red", "Jan_nir"])) == expected
    assert layout_of([named("red.tif", noise(2)), named("nir.tif", noise(2))], dates=DAYS[:2]) == expected


def test_terra_s_sidecar_dates_the_layers():
    Path("lai.tif.aux.json").write_text(json.dumps({"time": ["2024-3-14", "2024-4-2", "2024-5-21"]}))
    assert open_scene(named("lai.tif", noise()))["time"].dt.strftime("%F").values.tolist() == DAYS


def test_embeddings_are_dequantised():
    stored = (noise(64) % 256).astype("uint8").view("int8")
    scene = open_scene(named("e.tif", stored, [f"A{n:02}" for n in range(64)], nodata=-128))
    expected = np.where(stored == -128, np.nan, np.sign(stored) * (stored / 127.5) ** 2)
    np.testing.assert_allclose(scene, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("layer", "cloud", "clear"), [("QAI", 4, 32), ("CMASK", 255, 127), ("oa_fmask", 2, 4)]
)
def test_further_quality_layers_mask_their_date(layer, cloud, clear):
    clouds = noise(1) % 3 == 0
    files = named("t_20240314_BOA.tif", noise().clip(1)), f"t_20240314_{layer}.tif"
    named(files[1], np.where(clouds, cloud, clear).astype("uint8"))
    np.testing.assert_array_equal(open_scene(files).isnull(), clouds.repeat(3, 0))


def test_an_unknown_mask_among_the_bands_stops_the_run():
    path = named("a.tif", noise(), ["red", "nir", "clouds"])
    with pytest.raises(GeohmmError, match="clouds looks like a mask"):
        open_scene(path)
    assert info(path, bands="red,nir").table["role"].tolist() == ["feature", "feature", "ignore"]


def test_sen2r_s_bands_are_named_by_their_order():
    scene = open_scene(named("S2A2A_20240314_022_farm_BOA_10.tif", noise(11) * 10), bands="red,nir,swir2")
    np.testing.assert_allclose(scene / scene[0, 0, 0], noise(11)[[3, 7, 10]] / noise(11)[3, 0, 0], 1e-5)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_an_eopf_product_is_reflectance_under_its_mask():
    store, values, clouds = "S2A_MSIL2A_20240314T101031.zarr", noise() + 1100, noise(1)[0, :20, :25] % 3 == 0
    packing = {"scale_factor": 1e-4, "add_offset": -0.1}
    groups = {
        "measurements/reflectance/r10m": ({"b04": values[0], "b08": values[1]}, 30, packing),
        "measurements/reflectance/r20m": ({"b04": values[2, :20, :25]}, 60, packing),
        "conditions/mask/l2a_classification/r20m": ({"scl": np.where(clouds, 9, 4)}, 60, {}),
    }
    xr.Dataset(attrs={"other_metadata": {"horizontal_CRS_code": UTM}}).to_zarr(store)
    for group, (layers, size, attrs) in groups.items():
        rows, cols = size * (np.arange(1200 // size) + 0.5), size * (np.arange(1500 // size) + 0.5)
        places = {"y": at().f - rows, "x": at().c + cols}
        xr.Dataset({k: (("y", "x"), v, attrs) for k, v in layers.items()}, places).to_zarr(store, group=group)
    scene = open_scene(store)
    assert (scene["band"].values.tolist(), scene.rio.crs) == (["red", "nir"], UTM)
    expected = np.where(np.kron(clouds, np.ones((2, 2))), np.nan, values[:2] / 1e4 - 0.1)
    np.testing.assert_allclose(scene, expected, atol=1e-6)
    xr.testing.assert_equal(open_scene(info(store).table), scene)


def test_a_variable_of_two_sensors_is_two_series():
    files = [named(f"{n}.tif", noise(1, seed=n)) for n in range(3)]
    table = pd.DataFrame(
        {"path": files, "variable": "VV", "date": DAYS, "sensor": ["radar up", "radar down", "radar up"]}
    )
    assert open_scene(table)["variable"].values.tolist() == ["VV.up", "VV.down", "VV.up"]
