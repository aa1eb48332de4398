"""A call leaves nothing behind for the next, and ignores no option."""

import copy
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import distributed  # noqa: F401  (its import adds to Dask's settings)
import h5py
import numpy as np
import pyproj
import pytest
import xarray as xr
from click.testing import CliRunner

import geohmm
from geohmm.cli.main import main
from tests.farm import Farm, FarmSeason
from tests.scenes import fields, patches


@pytest.mark.parametrize(
    "places", [({"threads": 1}, {"threads": 2}), ({"workers": 1}, {}), ({}, {"workers": 1})], ids=str
)
def test_calls_that_overlap_give_their_own_maps_and_leave_dask_as_it_was(places):
    image, truth, _ = fields((90, 90))
    expected, before = geohmm.segment(image, train=patches(truth)), copy.deepcopy(dask.config.config)
    inside, first_done, turn = threading.Barrier(2), threading.Event(), threading.local()

    def meet(_record):
        """Both calls are under way at their training tables, and the second goes on after the first's end."""
        inside.wait(60)
        if turn.number:
            first_done.wait(60)

    def call(number):
        turn.number = number
        try:
            return geohmm.segment(image, train=patches(truth), **places[number]).labels.values
        finally:
            first_done.set()

    tables = logging.getLogger("geohmm.tables")
    logging.getLogger("geohmm").setLevel(logging.INFO)
    tables.addFilter(meet)
    try:
        with ThreadPoolExecutor(2) as pool:
            maps = list(pool.map(call, range(2)))
    finally:
        tables.removeFilter(meet)
    np.testing.assert_array_equal(maps, [expected.labels.values] * 2)
    assert dask.config.config == before


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("can't start new thread")], ids=repr)
def test_running_out_of_memory_gives_one_line(monkeypatch, tmp_path, error):
    def refuse(*_, **__):
        raise error

    Farm(64).write(tmp_path)
    monkeypatch.setattr(np, "bincount", refuse)
    arguments = [tmp_path / "image.tif", "--train", tmp_path / "truth.tif", "-o", tmp_path / "map.tif"]
    done = CliRunner().invoke(main, ["segment", *map(str, arguments)])
    assert done.exit_code == 1 and done.stderr.startswith("Error: there is not enough memory;")
    assert len(done.stderr.splitlines()) == 1 and not (tmp_path / "map.tif").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
@pytest.mark.parametrize("opened", [False, True])
def test_text_beyond_ascii_in_a_netcdf_file_is_read(tmp_path, encoding, opened):
    image, truth, _ = fields((40, 40), bands=1)
    layers = {"heat": (("y", "x"), image[0], {"grid_mapping": "crs"}), "crs": ((), 0)}
    coords = {"y": 6e6 - 10.0 * np.arange(40), "x": 4e5 + 10.0 * np.arange(40)}
    xr.Dataset(layers, coords).to_netcdf(path := tmp_path / "a.nc", engine="h5netcdf")
    with h5py.File(path, "r+") as file:
        file["crs"].attrs["crs_wkt"] = np.bytes_(pyproj.CRS(32721).to_wkt().encode(encoding))
        file["heat"].attrs["long_name"] = np.bytes_("heat in °C".encode(encoding))
    with xr.open_dataset(path, decode_coords="all") as dataset:
        source = dataset["heat"] if opened else path
        geohmm.segment(source, tmp_path / "map.tif", train=truth, save_model=tmp_path / "model.json")
    assert geohmm.open_map(tmp_path / "map.tif").rio.crs.to_epsg() == 32721


def test_a_saved_model_refuses_to_lose_its_filter():
    image, truth, _ = fields((60, 60))
    with pytest.raises(geohmm.GeohmmError, match="drop --no-denoise"):
        geohmm.segment(image, model=geohmm.fit(image, train=truth), denoise=False)


@pytest.mark.parametrize("option", ["denoise", "domain_conversion"])
def test_training_sees_the_filter_of_a_season(tmp_path, option):
    farm = Farm(192)
    images, truth = FarmSeason(farm, images=8).write(tmp_path), farm.rows(0, 192)[1]
    filtered = geohmm.fit(images, train=truth, emission="normal", method="ml", **{option: True})
    # Classes fitted to unfiltered pixels would be too wide. For 12 normal planes, this quantile is 1.3.
    assert 1.05 < filtered.familiar.limit[0] < 1.6
    assert np.mean(geohmm.segment(images, model=filtered).labels.values != truth) < 0.15
