"""The installed plugin, run by QGIS itself."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely

import geohmm
from geohmm.io.vector.write import LayerStyle, write_frame
from tests.outputs.maps import EQUAL_AREA, THIRTY_METRES, command

QGIS = shutil.which("qgis_process")
pytestmark = pytest.mark.skipif(not QGIS, reason="needs QGIS")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with a scene and its fields, and a function that runs one of QGIS's programs there."""
    folder = tmp_path_factory.mktemp("with a space")
    geohmm.qgis_plugin(folder / "geohmm.zip")
    profile = folder / "settings" / "profiles" / "default"
    with zipfile.ZipFile(folder / "geohmm.zip") as plugin:
        plugin.extractall(profile / "python" / "plugins")
    (profile / "QGIS").mkdir()
    (profile / "QGIS" / "QGIS3.ini").write_text("[PythonPlugins]\ngeohmm_qgis=true\n")
    environment = {
        "PATH": os.pathsep.join([str(Path(QGIS).parent), os.defpath]),
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "QT_QPA_PLATFORM": "offscreen",
        "QGIS_CUSTOM_CONFIG_PATH": str(folder / "settings"),
    }

    check = subprocess.run([QGIS, "--version"], env=environment, capture_output=True, text=True)
    if check.returncode:
        pytest.skip(f"qgis_process does not start: {check.stderr.strip()[-200:]}")

    crop = np.arange(16).reshape(4, 4) % 3
    values = np.random.default_rng(0).normal(crop.repeat(12, 0).repeat(12, 1) + 5, 0.4, (3, 48, 48))
    with rasterio.open(
        folder / "scene.tif", "w", "GTiff", 48, 48, 3, EQUAL_AREA, THIRTY_METRES, "float32"
    ) as file:
        file.write(values)
    rows, cols = np.divmod(np.arange(16), 4)
    west, north = THIRTY_METRES.c + 360 * cols, THIRTY_METRES.f - 360 * rows
    columns = {"crop": np.array(["maize", "soy", "água"])[crop.ravel()], "plot": [f"p{n}" for n in range(16)]}
    boxes = shapely.box(west, north - 360, west + 360, north)
    gpd.GeoDataFrame(columns, geometry=boxes, crs=EQUAL_AREA).to_file(folder / "fields.gpkg")
    geohmm.segment(
        folder / "scene.tif", folder / "map.tif", train=folder / "fields.gpkg", field="crop", seed=3
    )

    def run(*arguments):
        done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return folder, run


def read(path):
    if path.suffix == ".tif":
        return pd.DataFrame(geohmm.open_map(path).values)
    return pd.read_csv(path) if path.suffix == ".csv" else gpd.read_file(path, layer=0).to_wkt()


@pytest.mark.parametrize(
    ("name", "ending", "parameters", "arguments"),
    [
        ("segment", ".tif", "INPUT=scene.tif TRAIN=fields.gpkg FIELD=crop METHOD=ml DENOISE=no REJECT=0.99",
         "scene.tif --train fields.gpkg --field crop --method ml --no-denoise --reject 0.99"),
        ("sample", ".gpkg", "MAP=map.tif N=30 SEED=4", "map.tif -n 30 --seed 4"),
        ("areas", ".csv", "MAP=map.tif ZONES=fields.gpkg ZONE_FIELD=plot NODATA=2",
         "map.tif --zones fields.gpkg --zone-field plot --nodata 2"),
        ("parcels", ".gpkg", "MAP_OR_PROBABILITIES=map.tif PARCELS=fields.gpkg DECLARED=crop",
         "map.tif --parcels fields.gpkg --declared crop"),
    ],
)  # fmt: skip
def test_qgis_process_gives_the_command_lines_result(
    installed, monkeypatch, name, ending, parameters, arguments
):
    folder, run = installed
    theirs, ours = (folder / f"{name} by {who}{ending}" for who in ("qgis", "us"))
    run(QGIS, "run", f"geohmm:{name}", "--", *parameters.split(), f"OUTPUT={theirs}")
    monkeypatch.chdir(folder)
    command(name, *arguments.split(), "-o", ours)
    pd.testing.assert_frame_equal(read(theirs), read(ours))


def test_in_a_project_layers_are_read_as_shown_and_results_load_styled(installed):
    folder, run = installed
    style = LayerStyle(
        "crop", {"soy": "#00ff00"}, choices={"crop": {"soy": "soy", "a & <b>": "a & <b>"}}, hidden=["plot"]
    )
    write_frame(gpd.read_file(folder / "fields.gpkg"), folder / "form.shp", overwrite=False, style=style)
    seen = json.loads(run(Path(QGIS).with_name("python3"), Path(__file__).with_name("project.py")))
    assert seen["zones"] == ["p1", "renamed"]
    assert seen["raster"] == ["maize", "soy", "água"]
    assert seen["polygons"] == ["maize", "soy", "água", "other"]
    assert seen["form"] == [["ValueMap", {"map": [{"soy": "soy"}, {"a & <b>": "a & <b>"}]}], ["Hidden", {}]]
    assert seen["colours"] == ["#00ff00", "#bdbdbd"]
    assert seen["error"].endswith("map.tif exists; choose another name or set “Overwrite”")
