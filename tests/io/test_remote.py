"""Rasters by URL, from a server on loopback."""

import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import h5netcdf
import numpy as np
import pytest
import rasterio
import xarray as xr
from shapely import box

from geohmm import GeohmmError, areas
from geohmm.io.raster.file import Raster
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.open import open_stored, pixels_of
from geohmm.window import Window
from tests.io.made import NORTH, UTM, WEST, at, landsat, noise, write

VALUES = noise(3, (256, 256))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    write(folder / "scene.tif", VALUES, driver="COG", blocksize=64, nodata=0)
    (folder / "cut.tif").write_bytes((folder / "scene.tif").read_bytes()[:150_000])
    landsat(folder, noise(6))
    # Its own process, because rasterio holds the GIL during some requests.
    command = [sys.executable, Path(__file__).with_name("server.py"), folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}", folder
        server.terminate()


@pytest.fixture(autouse=True)
def quick_and_direct(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GDAL_HTTP_RETRY_DELAY", "0.01")
    monkeypatch.setattr("geohmm.io.raster.gdal._RETRY_WAITS", (0.01,) * 3)


@pytest.mark.parametrize(
    ("behaviour", "gdal_retries"), [("flaky", 6), *((f"stumbles-{request}", 0) for request in range(1, 7))]
)
def test_passing_errors_do_not_change_the_values(served, behaviour, gdal_retries):
    with rasterio.Env(GDAL_HTTP_MAX_RETRY=gdal_retries):
        reader = pixels_of(open_stored(f"{served[0]}/{behaviour}/scene.tif")).reader
    strips = [reader.read(Window(top, top + 64, 0, 256)) for top in range(0, 256, 64)]
    np.testing.assert_array_equal(np.concatenate(strips, axis=1), VALUES)


def test_settings_travel_with_the_reader(served):
    url = f"{served[0]}/private/scene.tif"
    with rasterio.Env(GDAL_HTTP_HEADERS="X-Ticket: yes"):
        scene = open_stored(url)
    np.testing.assert_array_equal(scene, VALUES)


@pytest.mark.parametrize("name", ["open/absent.tif", "open/cut.tif", "down/scene.tif"])
def test_errors_name_the_file_but_not_its_signature(served, name):
    url = served[0].replace("//", "//me:sesame@") + f"/{name}?sig=sesame"
    with rasterio.Env(GDAL_HTTP_MAX_RETRY=0), pytest.raises(GeohmmError, match=re.escape(name)) as raised:
        open_stored(url).compute()
    assert "sesame" not in str(raised.value)


def test_a_product_by_signed_urls(served):
    scene = open_stored(
        [f"{served[0]}/open/{path.name}?sig=sesame" for path in sorted(served[1].glob("LC08*"))]
    )
    np.testing.assert_array_equal(scene, noise(6))
    assert scene.attrs["masks"]
    assert "sesame" not in repr(scene) + repr(pixels_of(scene).reader)


def test_a_mask_file_beside_a_remote_raster_is_read(served):
    valid = np.random.default_rng(0).random((256, 256)) < 0.8
    path = served[1] / "masked.tif"
    write(path, VALUES)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.write_mask(valid)
    assert Path(f"{path}.msk").exists()
    scene = open_stored(f"{served[0]}/open/masked.tif")
    np.testing.assert_array_equal(scene.where(scene != scene.nodata)[0].notnull(), valid)


def test_settings_that_name_this_machine_apply_here_and_do_not_travel(monkeypatch, tmp_path):
    monkeypatch.setenv("GDAL_CURL_CA_BUNDLE", "certs.pem")
    local = {"GDAL_HTTP_PROXY": "localhost:3128", "GDAL_PAM_PROXY_DIR": "pam", "CPL_ANY": "/home/me/a"}
    with rasterio.Env(GDAL_HTTP_TIMEOUT=9, CPL_VSIL_CURL_NON_CACHED="/vsis3/a", **local):
        file = Raster.open(write(tmp_path / "a.tif", noise())).file
    here, there = (
        one.use(lambda _: rasterio.env.getenv()) for one in (file, pickle.loads(pickle.dumps(file)))
    )
    assert here.keys() - there.keys() >= {"GDAL_CURL_CA_BUNDLE", *local}
    assert (there["GDAL_HTTP_TIMEOUT"], there["CPL_VSIL_CURL_NON_CACHED"]) == (9, "/vsis3/a")


def test_a_new_signature_names_the_same_pixels(served):
    queries = ("se=1&sig=a", "se=2&sig=b", "date=1", "date=2")
    names = [open_stored(f"{served[0]}/open/scene.tif?{query}").data.name for query in queries]
    assert names[0] == names[1] and len(set(names)) == 3


def test_a_remote_map_has_the_names_of_its_sidecar(served):
    write(served[1] / "named.tif", np.ones((1, 4, 4), "uint8"))
    names = "<CategoryNames><Category/><Category>soy</Category></CategoryNames>"
    sidecar = f'<PAMDataset><PAMRasterBand band="1">{names}</PAMRasterBand></PAMDataset>'
    (served[1] / "named.tif.aux.xml").write_text(sidecar)
    assert areas(f"{served[0]}/open/named.tif")["name"].tolist() == ["soy"]


@pytest.mark.parametrize("ending", ["gpkg", "geojson", "kml", "zip", "parquet", "csv"])
def test_an_area_of_interest_by_url(served, tmp_path, ending):
    url, folder = served
    area = gpd.GeoDataFrame(
        {"name": ["a"]}, geometry=[box(WEST + 5, NORTH - 295, WEST + 595, NORTH - 5)], crs=UTM
    )
    path = folder / f"area.{ending}"
    if ending == "zip":
        area.to_file(tmp_path / "area.shp")
        shutil.make_archive(folder / "area", "zip", tmp_path)
    elif ending == "csv":
        area.to_wkt().to_csv(path, index=False)
    elif ending == "kml":
        area.to_file(path, driver="KML")
    else:
        (area.to_parquet if ending == "parquet" else area.to_file)(path)
    scene = open_stored(folder / "scene.tif", aoi=f"{url}/well/{path.name}?sig=secret")
    np.testing.assert_array_equal(scene, VALUES[:, :10, :20])
    assert "secret" not in str(scene.attrs)


def test_a_bad_table_by_url_is_refused_under_its_own_name(served):
    url, folder = served
    (folder / "words.csv").write_text("a,b\n1,2\n")
    for name, cause in ("words.csv", " has the columns a, b"), ("lost.csv", " (HTTP 404)"):
        with pytest.raises(GeohmmError, match=re.escape(f"{url}/well/{name}{cause}")):
            open_stored(folder / "scene.tif", aoi=f"{url}/well/{name}?sig=secret")


@pytest.mark.parametrize("names", [["ndvi"], ["red", "nir"]])
@pytest.mark.parametrize("kind", ["remote", "group", "times in the parent group"])
def test_netcdf_keeps_its_dates(served, kind, names):
    url, folder = served
    values, days = noise(2 * len(names)), np.array(["2024-02-01T10:30", "2024-01-15T10:30"], "M8[s]")
    grid = Grid((40, 50), rasterio.CRS.from_string(UTM), at())
    cube = xr.Dataset(
        {name: grid.wrap(values[2 * n :][:2], ("time", "y", "x")) for n, name in enumerate(names)}
    )
    cube = cube.assign_coords(time=days).rio.write_crs(UTM).rio.write_coordinate_system()
    path = folder / f"{kind[:5]}{len(names)}.nc"
    if "parent" in kind:
        # Not by DataTree, whose older releases give the group a time dimension of its own.
        xr.Dataset(coords={"time": days}).to_netcdf(path, engine="h5netcdf")
        cube.drop_dims("time").to_netcdf(path, "a", group="data", engine="h5netcdf")
        with h5netcdf.File(path, "a") as file:
            for name in names:
                file.create_variable(f"/data/{name}", cube[name].dims, data=cube[name].values)
    else:
        cube.to_netcdf(path, group="a/b" if kind == "group" else None, engine="h5netcdf")
    if kind == "remote":
        path = f"{url}/well/{path.name}"
        if Raster.open(path).file.use(lambda dataset: dataset.driver) != "netCDF":
            pytest.skip("on this system GDAL reads remote NetCDF as plain HDF5")
    scene = open_stored(path)
    assert scene["variable"].values.tolist() == names * 2
    np.testing.assert_array_equal(scene["time"], days[::-1].astype("M8[D]").repeat(len(names)))
    np.testing.assert_array_equal(scene, np.concatenate([values[1::2], values[::2]]))


def test_netcdf_takes_no_dates_from_another_dimension_called_time(tmp_path):
    path, days = tmp_path / "a.nc", np.array(["2024-02-01", "2024-03-15"], "M8[s]")
    xr.Dataset(coords={"time": days}).to_netcdf(path, engine="h5netcdf")
    with h5netcdf.File(path, "a") as file:
        file.create_group("data").dimensions = {"time": 2, "y": 40, "x": 50}
        file.create_variable("/data/ndvi", ("time", "y", "x"), data=noise(2))
    assert open_stored(path)["time"].isnull().all()
