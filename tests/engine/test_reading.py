"""Each block is decoded about once, within a budget."""

import shutil
import tempfile
import tracemalloc
from collections import Counter
from dataclasses import dataclass, field, replace
from operator import call
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.transform import from_origin

from geohmm.compute import runner
from geohmm.compute.cache import BlockCache, OnDisk, cache
from geohmm.compute.workers import split_batches
from geohmm.io import blocks
from geohmm.io import source as reading
from geohmm.io.raster.file import Raster
from geohmm.io.reader import Mapped, Pixels
from geohmm.io.scene.open import open_stored, pixels_of
from geohmm.window import Window
from tests.io.made import NORTH, WEST, noise, write

TASK, HALO = 1024, 44


@pytest.fixture(autouse=True)
def one_thread_and_an_empty_cache():
    """A thread that falls far behind another may find its blocks gone."""
    cache.clear()
    with dask.config.set(num_workers=1):
        yield
    cache.clear()


@dataclass
class Counting:
    """A reader that notes how many values it gives."""

    values: np.ndarray
    block: Window
    slow: bool = False
    sizes: list = field(default_factory=list)

    @property
    def shape(self):
        return self.values.shape

    def read(self, window):
        rows, cols = window.slices
        self.sizes.append(self.values[:, rows, cols].size)
        return self.values[:, rows, cols].copy()

    def split(self, most):
        return [replace(self, values=self.values[at : at + most]) for at in range(0, len(self.values), most)]

    @property
    def decodings(self):
        return sum(self.sizes) / self.values.size

    def pixels(self):
        return Pixels(da.empty(self.shape, dtype=self.values.dtype, name="stored"), np.zeros(1), self)


def sweep(pixels, chunk, work=lambda read, window: None, halo=HALO):
    """A pass that hands `work` each chunk with its halo."""
    chunks = pixels.extent.cut(chunk)
    grown = [one.grown(halo) & pixels.extent for one in chunks]
    found = reading.Source(pixels, chunk).map(
        lambda read, _, window: work(read, window), chunks, grown, halo=halo
    )
    return dict(zip(grown, found, strict=True))


@pytest.mark.parametrize(
    ("side", "bands", "block_shape", "most_decodings", "on_disk"),
    [
        (7680, 6, (256, 256), 1, False),
        (7680, 6, (1, 7680), 1, False),
        (24_320, 6, (256, 256), 1.07, False),
        (10_980, 10, (1024, 1024), 1, True),
        (24_320, 6, (1024, 1024), 1.1, True),
        (5490, 9, (640, 640), 1, True),
        (3840, 36, (256, 256), 1, True),
        (6480, 144, (512, 512), 1, True),
    ],
)
def test_a_pass_with_halos_decodes_each_block_about_once(
    monkeypatch, side, bands, block_shape, most_decodings, on_disk
):
    """Blocks without bands stand in for the real ones, as these scenes are of full size."""
    sizes = []

    class Hollow:
        block, slow, shape = Window.of(block_shape), False, (bands, side, side)

        def split(self, most):
            return [self]

        def read(self, window):
            sizes.append(window.size)
            return np.empty((0, *window.shape))

    def make_room(key, _size, budget):
        BlockCache._make_room(cache, key, 2 * bands * key.window.size, budget)

    monkeypatch.setattr(cache, "spill", lambda values: Spilled(values))
    monkeypatch.setattr(cache, "_make_room", make_room)
    pixels = Pixels(da.zeros((bands, side, side), dtype=np.uint16, chunks=-1), np.zeros(bands), Hollow())
    sweep(
        pixels, TASK, lambda read, box: [read(cell.grown(HALO) & box) for cell in box.grown(-HALO).cut(512)]
    )
    in_memory = [
        key.window.size for key, block in cache.blocks.items() if isinstance(block.result(), np.ndarray)
    ]
    assert 1 <= sum(sizes) / side**2 <= most_decodings
    assert bool(in_memory) != on_disk and 2 * bands * sum(in_memory) < 180 * 2**20


class Spilled(OnDisk):
    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, key):
        return self.values[key]


@pytest.fixture
def small_budgets(monkeypatch):
    for name, size in (
        ("compute.cache.MEMORY_BYTES", 2**20),
        ("io.blocks.PART_BYTES", 2**19),
        ("io.blocks.LARGEST_BLOCK", 2**21),
    ):
        monkeypatch.setattr(f"geohmm.{name}", size)


def two_sums(stored):
    return np.stack([stored.sum(0), stored[::2].sum(0)]).astype(np.float32)


def mapped(pixels):
    return Pixels(
        da.empty((2, *pixels.extent.shape), dtype="f4"),
        np.full(2, np.nan),
        Mapped(pixels, two_sums, 2, np.dtype("f4")),
    )


@pytest.mark.usefixtures("small_budgets")
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([1, 7, 20]),
    st.sampled_from([(16, 16), (256, 256), (300, 400), (3, 1100), (700, 1100)]),
    st.tuples(st.integers(-200, 0), st.integers(-200, 0)),
    st.booleans(),
    st.integers(1, 3),
)
def test_a_sample_and_a_pass_share_one_decoding(bands, block, corner, features, threads):
    cache.clear()
    values = np.random.default_rng(bands).integers(0, 999, (bands, 700, 1100), np.uint16)
    reader = Counting(values, Window(corner[0], corner[0] + block[0], corner[1], corner[1] + block[1]))
    pixels, sampled = reader.pixels(), {}
    with dask.config.set(num_workers=threads):
        for boxes in pixels.extent.cut(128)[::7], pixels.extent.cut(256)[::4]:
            sampled |= zip(boxes, reading.Source(pixels).map(call, boxes), strict=True)
        passed = sweep(mapped(pixels) if features else pixels, 512, lambda windows, box: windows(box))
    for found, expected in (sampled, values), (passed, two_sums(values) if features else values):
        assert all(np.array_equal(window, expected[:, *box.slices]) for box, window in found.items())
    assert reader.decodings == 1


@pytest.mark.usefixtures("small_budgets")
def test_a_block_of_many_bands_is_never_whole_in_memory(monkeypatch):
    monkeypatch.setattr("geohmm.io.reader.ROWS_BYTES", 2**19)
    values = np.broadcast_to(np.uint16(3), (100, 512, 1024))
    reader = Counting(values, Window.of((512, 512)))
    tracemalloc.start()
    found = sweep(mapped(reader.pixels()), 512, lambda windows, box: windows(box).mean())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(found.values()) == {225} and reader.decodings == 1
    assert peak < values[:, :512, :512].nbytes / 5


@pytest.mark.usefixtures("small_budgets")
@pytest.mark.parametrize("slow", [False, True])
def test_slow_blocks_are_kept_for_later_passes(slow):
    reader = Counting(noise(2, (4000, 600)), Window.of((256, 256)), slow)
    for _ in range(3):
        sweep(reader.pixels(), 256, lambda windows, box: windows(box).sum())
    assert reader.decodings == (1 if slow else 3)


@pytest.mark.usefixtures("small_budgets")
@pytest.mark.parametrize("features", [False, True])
def test_a_lazy_array_is_computed_once(features):
    values, computed = noise(bands=4, shape=(600, 700)), []

    def chunk(block_info=None):
        computed.append(block_info[None]["chunk-location"])
        return values[tuple(slice(*span) for span in block_info[None]["array-location"])]

    array = da.map_blocks(chunk, chunks=((3, 1), (250, 350), (100, 600)), meta=values[:0])
    pixels = Pixels(array, np.zeros(4))
    reading.Source(pixels).map(call, [Window(0, 9, 0, 9)])
    for _ in range(2):
        for box, window in sweep(
            mapped(pixels) if features else pixels, 256, lambda cut, box: cut(box)
        ).items():
            np.testing.assert_array_equal(window, (two_sums(values) if features else values)[:, *box.slices])
    assert len(computed) == array.npartitions


@pytest.mark.usefixtures("small_budgets")
def test_without_a_temporary_folder_blocks_are_decoded_again(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    reader = Counting(noise(bands=3, shape=(600, 700)), Window.of((256, 256)), slow=True)
    for box, window in sweep(reader.pixels(), 256, lambda windows, box: windows(box)).items():
        np.testing.assert_array_equal(window, reader.values[:, *box.slices])
    assert reader.decodings > 1


def test_dates_are_read_in_parts_and_only_slow_files_are_called_so(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "PART_BYTES", 2**19)
    values = [noise(bands=3, shape=(300, 300)) + day for day in range(4)]
    paths = [write(tmp_path / f"a_2024010{day + 1}.tif", values[day], nodata=0) for day in range(4)]
    source = reading.Source(pixels_of(open_stored(paths)))
    np.testing.assert_array_equal(source.map(call, [source.extent])[0], source.pixels.array)
    assert len(source.files.parts) > 1 and all(first % 3 == 0 for first in source.files.parts)
    rasterio.shutil.copy(paths[0], tmp_path / "a.jp2", driver="JP2OpenJPEG")
    assert pixels_of(open_stored(tmp_path / "a.jp2")).slow and not source.pixels.slow


@given(st.integers(0, 3000), st.integers(1, 200), st.integers(1, 64), st.booleans())
@settings(deadline=None, derandomize=True, database=None)
def test_batches_take_every_task_once_and_give_every_thread_work(count, threads, longest, even):
    strips = list(split_batches(count, threads, longest, even=even))
    assert [number for strip in strips for number in strip] == list(range(count))
    assert len(strips) >= min(count, threads) and all(0 < len(strip) <= longest for strip in strips)


@pytest.mark.parametrize(
    ("workers", "striped", "most"), [(2, False, 1.05), (100, False, 1.7), (4, True, 1.1)]
)
def test_workers_share_a_scene_evenly_with_short_borders(workers, striped, most):
    scene, threads = Window.of((80 * 64, 80 * 64)), {f"worker {number}": 1 for number in range(workers)}
    tasks = scene.cut(64)
    with mock.patch.object(runner, "ask", return_value=threads):
        found = runner.assign_workers(tasks, scene, scene.right if striped else 64)
        assert runner.assign_workers(tasks[77:99], scene, scene.right if striped else 64) == found[77:99]
    assert set(Counter(found).values()) == {len(tasks) // workers}
    needed = {
        (home, block.top, 0 if striped else block.left)
        for task, home in zip(tasks, found, strict=True)
        for block in (task.grown(8) & scene).grid_windows(64, 64)
    }
    assert len(needed) < most * (80 if striped else 80**2)


@pytest.mark.parametrize("vrts", [0, 1, 2])
@pytest.mark.parametrize("corner", [(0, 0), (70, 333)])
@pytest.mark.parametrize("block_shape", [(512, 512), (4, 1600)])
def test_reads_follow_the_blocks_of_the_file_behind_a_vrt_or_an_aoi(
    tmp_path, monkeypatch, vrts, corner, block_shape
):
    values, (rows, cols) = noise(bands=1, shape=(1300, 1600)), block_shape
    path = write(tmp_path / "a.tif", values, tiled=rows == cols, blockysize=rows, blockxsize=cols, nodata=0)
    for number in range(vrts):
        with rasterio.open(path) as inner:
            source = f"<SimpleSource><SourceFilename>{path}</SourceFilename></SimpleSource>"
            path = tmp_path / f"{number}.vrt"
            path.write_text(
                f'<VRTDataset rasterXSize="1600" rasterYSize="1300"><SRS>{inner.crs}</SRS>'
                f"<GeoTransform>{str(inner.transform.to_gdal())[1:-1]}</GeoTransform>"
                f'<VRTRasterBand dataType="UInt16" band="1">{source}</VRTRasterBand></VRTDataset>'
            )
    aoi = WEST + 30 * corner[1], NORTH - 30 * 1300, WEST + 30 * 1600, NORTH - 30 * corner[0]
    source = reading.Source(pixels_of(open_stored(path, aoi=aoi, nodata=0)), 256)
    decoded, found, read = Counter(), {}, Raster.read

    def counting(raster, indexes, window, out=None):
        decoded.update(window.grid_windows(rows, cols))
        return read(raster, indexes, window, out)

    monkeypatch.setattr(Raster, "read", counting)
    found |= zip(chunks := source.extent.cut(256), source.map(call, chunks, halo=HALO), strict=True)
    assert set(decoded.values()) == {1}
    for box, window in found.items():
        np.testing.assert_array_equal(window, values[:, corner[0] :, corner[1] :][:, *box.slices])


def test_slow_blocks_of_a_coarser_band_are_decoded_once(tmp_path, monkeypatch):
    """Sentinel-2's 20 m tiles do not line up with its 10 m ones."""
    fine, coarse, paths = noise(1, (1300, 1300)), noise(1, (650, 650)), []
    for name, values, step, side in ("fine", fine, 10, 512), ("coarse", coarse, 20, 320):
        plain = write(tmp_path / "a.tif", values, transform=from_origin(WEST, NORTH, step, step), nodata=0)
        paths.append(tmp_path / f"{name}.jp2")
        options = {"reversible": True, "quality": 100, "blockxsize": side, "blockysize": side}
        rasterio.shutil.copy(plain, paths[-1], "JP2OpenJPEG", **options)
    source, decoded, decode = reading.Source(pixels_of(open_stored(paths)), 512), Counter(), Raster.decode

    def counted(self, indexes, box, out=None):
        decoded[self.grid.shape] += sum(
            (block & Window.of(self.grid.shape)).size for block in box.grid_windows(*self.block_shape)
        )
        return decode(self, indexes, box, out)

    cache.clear()
    monkeypatch.setattr(Raster, "decode", counted)
    found, expected = {}, np.concatenate([fine, coarse.repeat(2, 1).repeat(2, 2)])
    found |= zip(chunks := source.extent.cut(512), source.map(call, chunks), strict=True)
    assert all(np.array_equal(values, expected[:, *box.slices]) for box, values in found.items())
    assert decoded == {(1300, 1300): fine.size, (650, 650): coarse.size}


def test_chunks_that_dask_has_fused_need_few_tasks_on_a_cluster():
    array, total = da.ones((160, 160), chunks=10).map_blocks(np.negative)[:, :155].map_blocks(np.abs), []
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        runner.visit_chunks(array, np.sum, [()] * array.npartitions, lambda _, found: total.append(found))
        [executed] = client.run(lambda dask_worker: dask_worker.state.executed_count).values()
    assert sum(total) == 160 * 155 and executed < array.npartitions / 10


def test_the_cache_leaves_half_of_a_small_disk_free(monkeypatch):
    """It keeps what fits, and decodes the rest again."""
    room, written, write = 2**21, [], OnDisk.__init__

    def counting(block, values, spill):
        written.append(values.nbytes)
        write(block, values, spill)

    monkeypatch.setattr("geohmm.compute.cache.MEMORY_BYTES", 0)
    monkeypatch.setattr(reading, "cache", BlockCache())  # without the files that other tests still hold
    monkeypatch.setattr(OnDisk, "__init__", counting)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: mock.Mock(free=room - sum(written)))
    reader = Counting(noise(bands=2, shape=(1500, 1100)), Window.of((256, 256)), slow=True)
    for window, values in sweep(reader.pixels(), 512, call).items():
        np.testing.assert_array_equal(values, reader.values[:, *window.slices])
    assert 0 < sum(written) <= room / 2 < reader.values.nbytes
