"""No write costs the user a file."""

import os
import stat
import sys
import warnings
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import xarray as xr

from geohmm import GeohmmError, open_map, polygonize, sieve, to_raster
from geohmm.files import check_output, staged
from geohmm.io.vector.write import LayerStyle, Stream, write_frame, write_layers
from tests.outputs.maps import as_map, fields

LABELS = as_map(fields((20, 20)))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def points(count, **columns):
    places = gpd.points_from_xy(np.arange(count) / 7, np.arange(count) / 11)
    return gpd.GeoDataFrame({"value": np.arange(count) % 3, **columns}, geometry=places, crs=4326)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("name", ["a.geojson", "a.shp", "a.gpkg", "a.parquet"])
def test_a_layer_that_is_cut_short_anywhere_fails_and_leaves_the_earlier_one(tmp_path, name):
    import resource

    def write(**more):
        write_frame(points(300), tmp_path / name, overwrite=True, style=LayerStyle("value", **more))

    write()
    before = contents(tmp_path)
    size, limits = max(map(len, before.values())), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (size - 1, size - 3, size - 200, size - 4096, size * 3 // 4, size // 2, 50):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(GeohmmError, match="free space"):
                write()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert contents(tmp_path) == before


@pytest.mark.parametrize("theirs", ["a.shp", "a.dbf", "a.qix", "other.txt"])
def test_a_file_that_appears_during_the_write_is_kept(tmp_path, theirs):
    with pytest.raises(GeohmmError, match="exists"), staged(tmp_path / "a.shp", overwrite=False) as scratch:
        for name in "a.shp", "a.dbf", "a.shx", "other.txt":
            scratch.with_name(name).write_text("ours")
        (tmp_path / theirs).write_text("theirs")
    assert contents(tmp_path) == {theirs: b"theirs"}


def test_a_locked_map_keeps_its_sidecars(tmp_path, monkeypatch):
    def locked(*_):
        raise PermissionError(13, "Access is denied")

    to_raster(LABELS, tmp_path / "map.tif")
    before = contents(tmp_path)
    monkeypatch.setattr(Path, "replace", locked)
    with pytest.raises(GeohmmError, match="has the file open"):
        to_raster(as_map(fields((9, 9)), "wxyz"), tmp_path / "map.tif", overwrite=True)
    assert contents(tmp_path) == before


def test_only_geohmms_own_sidecars_are_deleted(tmp_path):
    to_raster(LABELS, tmp_path / "map.tif")
    for name in "map.tif.xml", "map.tif.ovr", "map.tif.ovr.old":
        (tmp_path / name).write_text(name)
    to_raster(xr.DataArray(np.ones((20, 20), "float32")), tmp_path / "map.tif", overwrite=True)
    left = contents(tmp_path)
    del left["map.tif"]
    assert left == {
        "map.tif.xml": b"map.tif.xml",
        "map.tif.ovr.old": b"map.tif.ovr.old",
        "map.tif.ovr.old1": b"map.tif.ovr",
    }


def test_sidecars_left_by_a_deleted_map_need_overwrite_only_if_they_are_anothers(tmp_path):
    for _ in range(2):
        to_raster(LABELS, tmp_path / "map.tif")
        (tmp_path / "map.tif").unlink()
    (tmp_path / "map.tif.aux.xml").write_text("<PAMDataset/>")
    with pytest.raises(GeohmmError, match=r"aux\.xml exists"):
        to_raster(LABELS, tmp_path / "map.tif")


def test_no_style_is_replaced_by_that_of_another_file(tmp_path):
    to_raster(LABELS, tmp_path / "map.tif")
    style = (tmp_path / "map.qml").read_bytes()
    polygonize(LABELS, tmp_path / "map.shp", overwrite=True)
    assert (tmp_path / "map.qml").read_bytes() == style
    (tmp_path / "map.qml").write_text("<qgis/>")
    with pytest.raises(GeohmmError, match=r"map\.qml exists"):
        to_raster(LABELS, tmp_path / "map.tif", overwrite=True)
    to_raster(LABELS / 4, tmp_path / "map.tif", overwrite=True)  # no class can be misnamed
    assert (tmp_path / "map.qml").read_text() == "<qgis/>"


@pytest.mark.parametrize(
    ("output", "source"),
    [("cube.zarr", "cube.zarr/group/a"), ("cube.zarr/group", "cube.zarr"), ("a.shp", "a.dbf"),
     ("link.tif", "cube.zarr/group/a"), ("a.shp", "a.shp|layername=a"), ("a.shp", "a.vrt")],
)  # fmt: skip
def test_an_input_is_never_replaced(tmp_path, monkeypatch, output, source):
    monkeypatch.chdir(tmp_path)
    Path("cube.zarr/group").mkdir(parents=True)
    for name in "cube.zarr/group/a", "a.shp", "a.dbf":
        Path(name).touch()
    Path("a.vrt").write_text('<SrcDataSource relativeToVRT="1">a.shp</SrcDataSource>')
    os.link("cube.zarr/group/a", "link.tif")
    for given in source, [None, (Path(source),)], xr.DataArray(attrs={"source_files": [source]}):
        with pytest.raises(GeohmmError, match="would change the input"):
            check_output(output, overwrite=True, inputs=[given])


@pytest.mark.parametrize(
    "reach",
    [
        lambda folder: folder / "outer.vrt",
        lambda folder: folder / "m*.tif",
        lambda folder: open_map(folder / "map.tif")[2:] * 2,
        lambda folder: rioxarray.open_rasterio(folder / "outer.vrt", chunks=8).astype("int16"),
        lambda folder: xr.open_dataarray(folder / "map.tif", engine="rasterio"),
    ],
)
def test_a_map_is_not_replaced_however_it_is_reached(tmp_path, reach):
    to_raster(LABELS, tmp_path / "map.tif")
    rasterio.shutil.copy(tmp_path / "map.tif", tmp_path / "inner.vrt", driver="VRT")
    (tmp_path / "outer.vrt").write_text(
        (tmp_path / "inner.vrt").read_text().replace(">map.tif<", ">inner.vrt<")
    )
    with pytest.raises(GeohmmError, match="would change the input"):
        sieve(reach(tmp_path), 1, nodata=0, output=tmp_path / "map.tif", overwrite=True)


def test_a_store_or_package_that_holds_more_is_not_replaced(tmp_path):
    to_raster(LABELS, tmp_path / "map.zarr")
    xr.Dataset({"rain": ("day", [1.0])}).to_zarr(tmp_path / "map.zarr", mode="a", consolidated=False)
    points(2).to_file(tmp_path / "farm.gpkg", layer="wells")
    before = contents(tmp_path)
    with pytest.raises(GeohmmError, match="would lose its rain"):
        to_raster(LABELS, tmp_path / "map.zarr", overwrite=True)
    with pytest.raises(GeohmmError, match="would lose its wells"):
        polygonize(LABELS, tmp_path / "farm.gpkg", overwrite=True)
    assert contents(tmp_path) == before


def test_several_layers_keep_awkward_columns_and_can_be_written_again(tmp_path):
    frame = points(3, fid=["a", "a", "b"], GEOM=[7, 7, 8])
    layers = {"full": Stream.of(frame, LayerStyle("value")), "empty": Stream.of(frame[:0])}
    for _ in range(2):
        write_layers(layers, tmp_path / "a.gpkg", overwrite=True)
    assert pyogrio.list_layers(tmp_path / "a.gpkg")[:, 0].tolist() == ["full", "empty", "layer_styles"]
    found = gpd.read_file(tmp_path / "a.gpkg", layer="full")
    assert (found["fid"].tolist(), found["GEOM"].tolist()) == (["a", "a", "b"], [7, 7, 8])


def test_bits_must_hold_every_code(tmp_path):
    with pytest.raises(GeohmmError, match="cannot hold the value 4"):
        to_raster(LABELS, tmp_path / "map.tif", co="NBITS=2")
    to_raster(LABELS, tmp_path / "map.tif", co="NBITS=3")
    assert np.array_equal(open_map(tmp_path / "map.tif"), LABELS)


@pytest.mark.skipif(sys.platform == "win32", reason="reads POSIX modes")
def test_outputs_are_built_with_the_usual_permissions(tmp_path):
    (tmp_path / "usual").mkdir()
    with staged(tmp_path / "a.txt", overwrite=False) as scratch:
        modes = {stat.S_IMODE(folder.stat().st_mode) for folder in (scratch.parent, tmp_path / "usual")}
    assert len(modes) == 1


def test_gdals_cache_and_the_warning_filters_are_as_before_a_call(tmp_path):
    def state():
        return rasterio.env.get_gdal_config("GDAL_CACHEMAX"), list(warnings.filters)

    to_raster(LABELS, tmp_path / "warm.tif")  # libraries add filters as they are imported
    with warnings.catch_warnings():
        warnings.simplefilter("error", rasterio.errors.NotGeoreferencedWarning)
        before = state()
        to_raster(xr.DataArray(np.ones((4, 4), "uint8")), tmp_path / "plain.tif")
        assert open_map(tmp_path / "plain.tif").sum() == 16
        assert state() == before


@pytest.mark.parametrize("ending", [".gpkg", ".shp", ".geojson"])
def test_a_blank_column_is_written_as_text(tmp_path, ending):
    frame = gpd.GeoDataFrame({"note": [None, None]}, geometry=gpd.points_from_xy([1, 2], [3, 4]), crs=4326)
    write_frame(frame, tmp_path / f"a{ending}", overwrite=False)
    assert gpd.read_file(tmp_path / f"a{ending}")["note"].isna().tolist() == [True, True]
