"""A catalogue whose items fail, whose signatures expire, and whose files are kept for the next run."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zstandard

from geohmm import GeohmmError, open_scene
from geohmm.compute import runner
from geohmm.compute.cluster import compute_on
from geohmm.io.raster import gdal, signing
from geohmm.io.scene.open import open_stored, pixels_of
from geohmm.io.source import Source
from geohmm.window import Window
from tests.io.landscape import footprint, reflectance, sentinel_item, write_items
from tests.io.made import write
from tests.io.stac_server import requests_to, serving

DAYS = [f"2024-03-{day:02}" for day in range(1, 13)]
IMAGES = np.array([reflectance(seed=seed) for seed in range(len(DAYS))])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("catalogue")
    write_items(
        root / "farm/items.json", [sentinel_item(root / "farm", *at) for at in zip(DAYS, IMAGES, strict=True)]
    )
    return root


@pytest.fixture(scope="module")
def server(root):
    with serving(root) as address:
        yield address


@pytest.fixture(autouse=True)
def quick_and_direct(monkeypatch):
    monkeypatch.setattr(gdal, "_RETRY_WAITS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def items_at(root, address, query=""):
    items = json.loads((root / "farm/items.json").read_text())["features"]
    for asset in (asset for item in items for asset in item["assets"].values()):
        asset["href"] = f"{address}/farm/{asset['href']}{query}"
    return items


def assert_read(items, images, **options):
    np.testing.assert_allclose(
        open_scene(items, bands="red,nir", **options), np.concatenate([images[:, 2], images[:, 3]]), atol=2e-5
    )


def test_an_item_with_a_dead_link_is_a_gap_unless_a_tenth_have_one(root, server, caplog):
    items = items_at(root, f"{server}/files")
    items[3]["assets"]["red"]["href"] = f"{server}/files/gone/B04.tif"
    assert_read(items, np.delete(IMAGES, 3, 0))
    assert re.search(f"{items[3]['id']}.* is left out, as a gap", caplog.text)
    items[5]["assets"]["scl"]["href"] = f"{server}/files/gone/SCL.tif"
    with pytest.raises(GeohmmError, match="2 of 12 items failed"):
        open_scene(items, bands="red")


@pytest.mark.parametrize("asset", ["nir", "scl"])
def test_an_item_that_lacks_a_band_or_its_mask_is_a_gap(root, server, caplog, asset):
    items = items_at(root, f"{server}/files")
    del items[3]["assets"][asset]
    np.testing.assert_allclose(open_scene(items), np.concatenate(np.delete(IMAGES, 3, 0)), atol=2e-5)
    assert re.search(f"{items[3]['id']}.* lacks {asset}", caplog.text, re.IGNORECASE)


def test_assets_are_signed_again_when_their_signature_is_refused(root, server, monkeypatch):
    planetary_computer = pytest.importorskip("planetary_computer", reason="install geohmm[stac]")
    tokens = {}

    def sign(href):
        return f"{href}?se=9999&sig={tokens.setdefault('kept', (root / 'token').read_text())}"

    monkeypatch.setattr(signing, "AZURE", re.compile(re.escape(f"{server}/signed")))
    monkeypatch.setattr(planetary_computer, "sign", sign)
    monkeypatch.setattr(planetary_computer.sas, "TOKEN_CACHE", tokens)
    (root / "token").write_text("first")
    scene = open_scene(items_at(root, f"{server}/signed")[:2], bands="red")
    (root / "token").write_text("second")
    gdal.close_files()
    with gdal.gdal_env() as _, monkeypatch.context() as patch:
        patch.setitem(gdal._REMOTE_DEFAULTS, "CPL_VSIL_CURL_NON_CACHED", "/vsi")
        np.testing.assert_allclose(scene, IMAGES[:2, 2], atol=2e-5)
    assert tokens == {"kept": "second"}


def test_a_cache_fetches_only_the_new_date_and_holds_no_secret(root, server, tmp_path):
    assert_read(items_at(root, f"{server}/files", "?sig=sesame")[:-1], IMAGES[:-1], cache=tmp_path)
    requests_to(server)
    assert_read(items_at(root, f"{server}/files", "?sig=renewed"), IMAGES, cache=tmp_path)
    assert {re.search(r"2024\d{4}", request["path"])[0] for request in requests_to(server)} == {"20240312"}
    entries = [zstandard.decompress(path.read_bytes()) for path in tmp_path.glob("*/*")]
    assert entries and not any(b"sesame" in entry or b"127.0.0.1" in entry for entry in entries)


def test_a_cache_survives_two_runs_at_once_and_entries_that_were_cut_short(root, server, tmp_path):
    items = items_at(root, f"{server}/files")[:4]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: assert_read(items, IMAGES[:4], cache=tmp_path), range(2)))
    for at, path in enumerate(sorted(tmp_path.glob("*/*"))):
        path.write_bytes(path.read_bytes()[: at % 3 * 20])
    assert_read(items, IMAGES[:4], cache=tmp_path)


def test_a_search_is_narrowed_to_the_area_and_the_season(server):
    before, area = runner.fetched.total, footprint().buffer(0.001).bounds
    requests_to(server)
    assert_read(
        f"{server}/get/farm/search?collections=l2a", IMAGES[2:5], aoi=area, season=f"{DAYS[2]}/{DAYS[4]}"
    )
    query = requests_to(server)[0]["query"]
    assert query["datetime"] == "2024-03-03T00:00:00Z/2024-03-05T23:59:59Z"
    assert tuple(map(float, query["bbox"].split(","))) == area
    assert runner.fetched.total - before >= IMAGES[2:5, 2].size  # what the progress bar shows


@pytest.fixture(scope="module")
def large_blocks(root):
    """Twenty files, which are more than the heavy ones that stay open, of three blocks each."""
    values = np.ones((1024, 3072), "uint16")
    layout = {"tiled": True, "blockxsize": 1024, "blockysize": 1024, "compress": "deflate", "nodata": 0}
    return [write(root / f"large/red_2024-04-{day:02}.tif", values, **layout) for day in range(1, 21)]


def test_files_of_large_blocks_on_a_server_are_opened_once_for_all_blocks(large_blocks, server, monkeypatch):
    scene = open_stored([f"{server}/files/large/{path.name}" for path in large_blocks])
    opened, sign = Counter(), gdal.signed
    monkeypatch.setattr(gdal, "signed", lambda path, last: opened.update([path]) or sign(path, last))
    for block in Window.of(scene.shape[1:]).cut(1024):
        assert (pixels_of(scene).read(block) == 1).all()
    gdal.close_files()
    assert set(opened.values()) == {1}


def test_the_next_block_is_asked_for_before_the_last_one_is_used_up(large_blocks, server):
    source, order = Source(pixels_of(open_stored(f"{server}/files/large/{large_blocks[0].name}"))), []
    cells = source.extent.cut(512)
    with compute_on(threads=1):
        assert source.map(lambda _, cell: order.append(cell.left // 1024) or cell, cells) == cells
    assert order == [0, 1, 0, 0, 0, 2, 1, 1, 1, 2, 2, 2]
