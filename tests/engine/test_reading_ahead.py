"""Rows that are decoded during the imports are those that GDAL would give later."""

import os
import threading
import time

import numpy as np
import pytest
import rasterio
from click.testing import CliRunner

import geohmm
from geohmm.api.farm import Farm
from geohmm.box import Box
from geohmm.cli.main import main
from geohmm.io.raster import ahead
from geohmm.io.raster.file import Raster


@pytest.fixture(autouse=True)
def small_files_too(monkeypatch):
    monkeypatch.setattr(ahead, "WORTH_BYTES", 0)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)


def wait_for(path, window):
    deadline = time.monotonic() + 30
    while ahead.decoded_ahead(path.as_posix(), [1], window, None) is None:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("creation", [{}, {"tiled": False}, {"interleave": "pixel", "dtype": "float32"}])
def test_any_window_and_bands_equal_gdal_s(tmp_path, creation):
    Farm(700).write(tmp_path, **creation)
    path, generator, threads = tmp_path / "image.tif", np.random.default_rng(0), threading.active_count()
    with rasterio.open(path) as image, ahead.reading_ahead([str(path)], {}):
        wait_for(path, Box.of(image.shape))
        expected, raster = image.read(), Raster.open(path)
        for _ in range(20):
            window = Box(*np.sort(generator.choice(701, (2, 2), replace=False)).ravel().tolist())
            bands = generator.permutation(6)[: generator.integers(1, 7)]
            found = raster.read((bands + 1).tolist(), *window.slices)
            np.testing.assert_array_equal(found, expected[bands][:, *window.slices], strict=True)
    assert ahead.decoded_ahead(path.as_posix(), [1], window, None) is None
    assert threading.active_count() <= threads


def test_a_file_that_has_changed_since_is_decoded_again(tmp_path):
    Farm(300).write(tmp_path)
    path, window = tmp_path / "image.tif", Box.of((300, 300))
    with ahead.reading_ahead([str(path)], {}):
        wait_for(path, window)
        with rasterio.open(path, "r+") as image:
            image.write(np.full((300, 300), 7, np.uint16), 1)
        assert (Raster.open(path).read([1], *window.slices) == 7).all()


def test_the_command_gives_the_same_map_and_the_same_refusal(tmp_path):
    Farm(300).write(tmp_path)
    image, train, output = (tmp_path / f"{name}.tif" for name in ("image", "train", "map"))
    command = list(map(str, ["segment", image, "--train", train, "-o", output, "--overwrite"]))
    assert CliRunner().invoke(main, command).exit_code == 0
    np.testing.assert_array_equal(
        geohmm.open_map(output), geohmm.segment(image, train=train, threads=1).labels
    )
    image.write_bytes(image.read_bytes()[: image.stat().st_size // 2])
    early, late = (CliRunner().invoke(main, command + more) for more in ([], ["--threads", "1"]))
    assert early.exit_code == late.exit_code == 1
    assert "cannot read" in early.output and len(early.output.splitlines()) == len(late.output.splitlines())
