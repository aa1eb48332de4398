"""A cluster gives the labels of the threaded run."""

import logging
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
from distributed import Client, wait
from rasterio.windows import Window as RasterioWindow

import geohmm
from geohmm.compute.cluster import compute_on
from geohmm.engine import passes
from geohmm.engine.cells import ModelPass
from geohmm.io import source as chunks
from geohmm.io.raster.array import reader_of
from geohmm.io.scene.open import open_stored, pixels_of
from geohmm.io.source import Source
from geohmm.options import METHODS
from tests.cluster.conftest import ITERATING, THOROUGH, bits, cases, mounting, slow, threaded
from tests.cluster.processes import Cluster, in_own_mounts, wait_for

pytestmark = pytest.mark.slow

BRIEF = ITERATING | {"max_iter": 2}


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_every_method_on_workers_that_see_only_the_input(shared_cluster, image, private, workers):
    shared_cluster.resize(workers)
    for method in METHODS if THOROUGH else list(METHODS)[workers % 4 :: 3]:
        trained = {"method": method, "train": image.with_name("train.tif"), "chunks": 512}
        for options in cases([BRIEF | {"method": method}], [trained]):
            output = private / "map.tif"
            result = geohmm.segment(
                image, output, overwrite=True, scheduler=shared_cluster.address, **options
            )
            assert bits(result) == bits(threaded(image, **options))
            np.testing.assert_array_equal(geohmm.open_map(output), result.labels)


def test_zarr_and_confidence_are_written_by_the_client(cluster, image, private):
    outputs = {"output": private / "map.zarr", "probabilities": private / "probabilities.zarr"}
    geohmm.segment(image, confidence=private / "sure.tif", scheduler=cluster.address, **outputs, **BRIEF)
    expected = threaded(image, **BRIEF)
    np.testing.assert_array_equal(geohmm.open_map(outputs["output"]), expected.labels)
    written = xr.open_zarr(outputs["probabilities"])["probabilities"]
    np.testing.assert_array_equal(written, expected.probabilities)
    with rasterio.open(private / "sure.tif") as confidence:
        np.testing.assert_array_equal(confidence.read(1), expected.confidence)


@pytest.mark.parametrize("options", [BRIEF, {"classes": 4, "chunks": 512}], ids=["icm", "bp"])
def test_certainties_come_from_the_labelling_pass(cluster, image, private, monkeypatch, options):
    expected = threaded(image, **options)
    files = {name: private / f"{name}.tif" for name in ("confidence", "probabilities")}
    with monkeypatch.context() as patch:
        patch.setattr(ModelPass, "decode_again", None)
        result = geohmm.segment(image, reject=0.9, scheduler=cluster.address, **files, **options)
    for name, path in files.items():
        with rasterio.open(path) as written:
            np.testing.assert_array_equal(written.read().squeeze(), getattr(expected, name))
    np.testing.assert_array_equal(result.labels != expected.labels, expected.confidence < 0.9)
    np.testing.assert_array_equal(result.confidence, expected.confidence)  # with the cluster gone


@pytest.mark.parametrize("share", [0.25, 0])
def test_a_persisted_scene_on_the_active_client(cluster, image, monkeypatch, caplog, share):
    monkeypatch.setattr(chunks, "PIXEL_SHARE", share)
    expected = bits(threaded(image, **BRIEF))
    with Client(cluster.address) as client, caplog.at_level(logging.INFO, "geohmm"):
        scene = open_stored(image).chunk({"band": 2, "y": 700, "x": 400}).persist()
        wait(scene)
        assert bits(geohmm.segment(scene, **BRIEF)) == expected
        assert f"Dashboard: {client.dashboard_link}" in caplog.messages


def test_an_array_that_fits_is_computed_in_the_first_pass_only(cluster, image, tmp_path, monkeypatch):
    tally, run, counts = tmp_path / "tally", passes.Passes.run, []

    def counted(block):
        with tally.open("a") as file:
            file.write(".")
        return block

    def noting(self, *arguments):
        totals = run(self, *arguments)
        counts.append(tally.stat().st_size)
        return totals

    expected, scene = bits(threaded(image, **ITERATING)), open_stored(image).chunk(600)
    monkeypatch.setattr(passes.Passes, "run", noting)
    scene = scene.copy(data=scene.data.map_blocks(counted, meta=scene.data._meta))
    assert bits(geohmm.segment(scene, scheduler=cluster.address, **ITERATING)) == expected
    assert len(counts) > 3 and len(set(counts[1:])) == 1


def test_held_pixels_stay_where_they_are_between_passes(cluster, image, monkeypatch):
    def received():
        logs = cluster.client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
        return sum(transfer["total"] for log in logs.values() for transfer in log)

    run, marks = passes.Passes.run, []
    monkeypatch.setattr(passes.Passes, "run", lambda *given: (run(*given), marks.append(received()))[0])
    scene = open_stored(image) + 0
    geohmm.segment(scene, scheduler=cluster.address, **ITERATING)
    assert np.median(np.diff(marks[-4:])) < scene.nbytes / 100


def test_workers_get_a_slow_block_once_between_them(cluster, image, tmp_path):
    tally, scene = tmp_path / "tally", open_stored(image)
    reader = reader_of(scene.data)

    class Slow:
        slow, shape, dtype, block = True, reader.shape, reader.dtype, reader.block

        def read(self, window):
            with tally.open("a") as file:
                print(window.size, file=file)
            return reader.read(window)

    pixels, found = replace(pixels_of(scene), reader=Slow()), {}
    with compute_on(scheduler=cluster.address):
        for source in Source(pixels), Source(pixels, 512):
            chunks = source.extent.cut(300)
            found |= zip(chunks, source.map(lambda read, chunk: read(chunk), chunks, halo=20), strict=True)
    assert all(np.array_equal(window, reader.read(box)) for box, window in found.items())
    assert np.loadtxt(tally).sum() == scene[0].size


def test_a_run_leaves_nothing_in_the_workers_memory(cluster, image, private):
    def cached():
        from geohmm.compute.cache import cache

        return len(cache.blocks)

    with Client(cluster.address) as client:
        result = geohmm.segment(image, confidence=private / "sure.tif", **BRIEF)
        wait_for(lambda: not any(client.has_what().values()) and not any(client.run(cached).values()), 20)
    assert bits(result) == bits(threaded(image, **BRIEF))


def cut_up(image, folder):
    """Four adjacent scenes, cut off the grid of cells, and a VRT of them."""
    with rasterio.open(image) as whole:
        paths, sources = [], []
        for top, bottom in (0, 601), (601, whole.height):
            for left, right in (0, 777), (777, whole.width):
                window = RasterioWindow.from_slices((top, bottom), (left, right))
                place = {"width": window.width, "height": window.height}
                paths.append(folder / f"part-{top}-{left}.tif")
                profile = whole.profile | place | {"transform": whole.window_transform(window)}
                with rasterio.open(paths[-1], "w", **profile) as part:
                    part.write(whole.read(window=window))
                    part.scales, part.offsets, part.descriptions = (
                        whole.scales,
                        whole.offsets,
                        whole.descriptions,
                    )
                size = f'xSize="{window.width}" ySize="{window.height}"'
                sources.append(
                    f"<SimpleSource><SourceFilename>{paths[-1]}</SourceFilename><SourceBand>BAND</SourceBand>"
                    f'<SrcRect xOff="0" yOff="0" {size}/><DstRect xOff="{left}" yOff="{top}" {size}/>'
                    "</SimpleSource>"
                )
        bands = [
            f'<VRTRasterBand dataType="UInt16" band="{band}"><Description>{name}</Description>'
            "<NoDataValue>0</NoDataValue><Offset>-0.1</Offset><Scale>0.0001</Scale>"
            f"{''.join(sources).replace('BAND', str(band))}</VRTRasterBand>"
            for band, name in enumerate(whole.descriptions, 1)
        ]
        (folder / "mosaic.vrt").write_text(
            f'<VRTDataset rasterXSize="{whole.width}" rasterYSize="{whole.height}"><SRS>{whole.crs}</SRS>'
            f"<GeoTransform>{','.join(map(str, whole.transform.to_gdal()))}</GeoTransform>"
            f"{''.join(bands)}</VRTDataset>"
        )
    return paths, folder / "mosaic.vrt"


def test_a_mosaic_equals_the_uncut_scene(cluster, image, tmp_path):
    parts, vrt = cut_up(image, tmp_path)
    for options in cases([BRIEF], [{"train": image.with_name("train.tif")}]):
        expected = bits(threaded(image, **options))
        assert bits(geohmm.segment(parts, mosaic=True, scheduler=cluster.address, **options)) == expected
        assert bits(geohmm.segment(vrt, scheduler=cluster.address, **options)) == expected


@pytest.fixture
def server(tmp_path):
    command = [sys.executable, Path(__file__).parents[1] / "io" / "server.py", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        process.terminate()


@pytest.mark.parametrize(
    ("behaviour", "retries"),
    cases([("flaky", 6), ("private", 0)], [(f"stumbles-{request}", 0) for request in (2, 4, 6, 9, 12)]),
)
def test_a_server_that_stumbles_or_wants_a_header(cluster, image, server, tmp_path, behaviour, retries):
    rasterio.shutil.copy(
        image, tmp_path / "cog.tif", driver="COG", compress="zstd", level=1, overviews="none"
    )
    with rasterio.Env(
        GDAL_HTTP_MAX_RETRY=retries, GDAL_HTTP_RETRY_DELAY=0.01, GDAL_HTTP_HEADERS="X-Ticket: 1"
    ):
        result = geohmm.segment(f"{server}/{behaviour}/cog.tif", scheduler=cluster.address, **BRIEF)
    assert bits(result) == bits(threaded(image, **BRIEF))


def test_a_checkpoint_notices_that_a_remote_file_changed(image, server, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("CPL_VSIL_CURL_NON_CACHED", "/vsicurl/")  # as in a new process
    shutil.copy(image, tmp_path / "edited.tif")
    model = threaded(image, **BRIEF).model

    def publish_and_run():
        rasterio.shutil.copy(
            tmp_path / "edited.tif", tmp_path / "cog.tif", driver="COG", compress="zstd", level=1
        )
        geohmm.segment(f"{server}/open/cog.tif", model=model, checkpoint=tmp_path / "saved")

    publish_and_run()
    publish_and_run()
    with rasterio.open(tmp_path / "edited.tif", "r+") as edited:
        edited.write(np.full((6, 20, 20), 2000, np.uint16), window=RasterioWindow(600, 600, 20, 20))
    with pytest.raises(geohmm.GeohmmError, match="other input"):
        publish_and_run()


@slow
def test_four_workers_fill_a_cold_numba_cache_at_once(image, tmp_path):
    cold = tmp_path / "numba"
    with Cluster(tmp_path) as cluster:
        for _ in "cold", "filled":
            cluster.resize(0)
            cluster.add(4, NUMBA_CACHE_DIR=str(cold))
            before = cluster.present()
            assert bits(geohmm.segment(image, scheduler=cluster.address, **BRIEF)) == bits(
                threaded(image, **BRIEF)
            )
            assert cluster.present() == before and any(cold.rglob("*.nbc"))


@slow
@mounting
def test_a_read_only_install_and_home(image, tmp_path):
    install = tmp_path / "install"
    shutil.copytree(
        Path(geohmm.__file__).parent, install / "geohmm", ignore=shutil.ignore_patterns("__pycache__")
    )
    prefix = in_own_mounts('mount --bind "$1" "$1" && mount -o remount,bind,ro "$1"', install)
    with Cluster(tmp_path) as cluster:
        places = dict.fromkeys(["PYTHONPATH", "HOME", "XDG_CACHE_HOME"], str(install))
        cluster.add(prefix=prefix, NUMBA_CACHE_DIR="", **places)
        assert bits(geohmm.segment(image, scheduler=cluster.address, **BRIEF)) == bits(
            threaded(image, **BRIEF)
        )
        [used] = cluster.client.run(lambda: sys.modules["geohmm"].__file__).values()
    assert Path(used).is_relative_to(install) and not any(install.rglob("*.nbc"))
