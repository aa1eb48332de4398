"""STAC seasons, from files and from a server on this machine."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import geopandas as gpd
import numpy as np
import pytest

from geohmm import GeohmmError, segment
from geohmm.io.products.stac import readable
from geohmm.io.raster import fetch
from geohmm.io.raster.signing import signed
from geohmm.io.scene.open import open_stored
from geohmm.io.scene.reader import scene_reader_of
from tests.io.landscape import (
    MSI_CODES,
    classes,
    footprint,
    item,
    reflectance,
    sentinel_bands,
    sentinel_item,
    stored,
    write_items,
)
from tests.io.made import COMMON, LANDSAT_8, landsat, physical, write
from tests.io.stac_server import fetches_per_block, requests_to, serving

DAYS = ("2023-12-20", "2024-01-15", "2024-02-04", "2024-02-24", "2024-03-15", "2024-03-31")
SEASON, AOI = "2024-01-01/2024-03-31", footprint().buffer(0.001).bounds
IMAGES = [reflectance(seed=seed) for seed in range(6)]
SCLS = [np.where(np.arange(48)[:, None] // 8 == at, 9, 4) for at in range(6)]
EXPECTED = np.concatenate(
    [np.where(scl == 9, np.nan, image) for image, scl in zip(IMAGES, SCLS, strict=True)]
)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("stac")
    items = [sentinel_item(root / "farm", *date) for date in zip(DAYS, IMAGES, SCLS, strict=True)]
    far = item("far", DAYS[2], {"red": {"href": "absent/B04.tif"}}, footprint(col=5000))
    write_items(root / "farm/items.json", [*items[::-1], far])
    return root


@pytest.fixture(scope="module")
def server(root):
    with serving(root) as address:
        yield address


@pytest.fixture(autouse=True)
def quick_and_direct(monkeypatch):
    monkeypatch.setattr(fetch, "_FIRST_WAIT", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def assert_scene(scene, expected):
    np.testing.assert_allclose(physical(scene), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("path", "method"),
    [
        ("post/farm/collections/l2a", "POST"),
        ("get/farm/collections/l2a/", "GET"),
        ("features/farm/collections/l2a/items", "GET"),
        ("flaky/farm/collections/l2a", "POST"),
        ("private/farm/collections/l2a?token=sesame", "POST"),
    ],
)
def test_a_collection_is_searched_page_by_page(server, path, method):
    requests_to(server)
    scene = open_stored(f"{server}/{path}", aoi=AOI, season=SEASON, bands="red")
    assert_scene(scene, EXPECTED[8::6])
    assert scene["time"].values.astype("datetime64[D]").astype(str).tolist() == list(DAYS[1:])
    pages = [request for request in requests_to(server) if "bbox" in request["query"]]
    assert {(page["method"], int(page["query"].get("from", 0))) for page in pages} == {
        (method, n) for n in (0, 2, 4)
    }
    assert "sesame" not in repr(scene.attrs)


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("post/farm/collections/l2a", {"season": "2020-01-01/2020-06-30"}, "no items in that area from 2020"),
        ("down/farm/collections/l2a", {}, r"HTTP 503\); try again"),
        ("post/farm/collections/typo", {}, r"typo \(HTTP 404\)"),
        ("private/farm/collections/l2a?token=wrong", {}, r"l2a \(HTTP 403\)"),
        ("post/farm/collections/l2a", {"season": None}, "--season START/END"),
        ("post/farm/collections/l2a", {"aoi": (500_000, 6_399_000, 501_000, 6_400_000)}, "in degrees"),
    ],
)
def test_a_search_that_fails_says_why(server, path, options, message):
    with pytest.raises(GeohmmError, match=message):
        open_stored(f"{server}/{path}", **{"aoi": AOI, "season": SEASON} | options)


def test_item_collections_as_files_urls_and_objects(root, server):
    import pystac

    area = gpd.GeoDataFrame(geometry=[footprint().buffer(0.001)], crs=4326)
    items = [
        pystac.Item.from_dict(one) for one in json.loads((root / "farm/items.json").read_text())["features"]
    ]
    for one in items:
        one.set_self_href(str(root / "farm/items.json"))
    for source in (
        root / "farm/items.json",
        f"{server}/files/farm/items.json",
        f"{server}/get/farm/search",
        items,
    ):
        assert_scene(open_stored(source, aoi=area, season=SEASON, bands="nir"), EXPECTED[9::6])


def test_a_static_catalogue_with_neighbouring_and_reprocessed_tiles(tmp_path):
    items = [sentinel_item(tmp_path, DAYS[0], IMAGES[at], col=48 * at) for at in (0, 1)]
    older = {
        "id": "old",
        "assets": {},
        "properties": items[0]["properties"] | {"s2:processing_baseline": "04.00"},
    }
    for at, one in enumerate([*items, items[0] | older]):
        (tmp_path / f"{at}.json").write_text(json.dumps(one))
    links = [{"rel": "item", "href": f"./{at}.json"} for at in range(3)]
    (tmp_path / "collection.json").write_text(json.dumps({"type": "Collection", "links": links}))
    assert_scene(open_stored(tmp_path / "collection.json"), np.concatenate(IMAGES[:2], axis=2))


@pytest.mark.parametrize("text", ["[1, 2", "[]", '{"features": [{"geometry": null, "properties": {}}]}'])
def test_other_json_is_refused(tmp_path, text):
    (tmp_path / "items.json").write_text(text)
    with pytest.raises(GeohmmError, match=r"items.json is not valid STAC"):
        open_stored(tmp_path / "items.json")


def test_assets_of_no_known_download_are_read_as_the_item_describes_them(tmp_path):
    write(tmp_path / "a.tif", stored(IMAGES[0][:4]) + 500)
    write(tmp_path / "b.tif", SCLS[0].repeat(48, 1).astype("uint8"))
    write(tmp_path / "c.tif", np.ones((3, 48, 48), "uint8"))
    bands = [{"eo:common_name": name, "raster:scale": 1e-4, "raster:offset": -0.05} for name in COMMON[:4]]
    assets = {"image": {"href": "a.tif", "bands": bands}, "SCL": {"href": "b.tif"}}
    assets |= {"rendered": {"href": "c.tif", "roles": ["visual"]}, "info": {"href": "absent.xml"}}
    scene = open_stored(write_items(tmp_path / "items.json", [item("one", DAYS[0], assets)]))
    assert scene.band.values.tolist() == COMMON[:4]
    assert_scene(scene, EXPECTED[:4])


def test_copernicus_assets_come_at_several_resolutions_and_from_its_own_s3(tmp_path, monkeypatch):
    name = "T20HMK_20240115T141709_{}_%dm.tif"
    sentinel_bands(tmp_path / "R20m", reflectance(["sand"]), 1000, name % 20)
    sentinel_bands(tmp_path / "R60m", IMAGES[1], 1000, name % 60)
    assets = {
        f"{code}_{size}m": {
            "href": f"R{size}m/{name.format(code) % size}",
            "raster:scale": 1e-4,
            "raster:offset": -0.1,
        }
        for size in (60, 20)
        for code in (*MSI_CODES, "SCL")
    }
    path = write_items(tmp_path / "items.json", [item("S2B_MSIL2A", DAYS[1], assets)])
    assert_scene(open_stored(path), reflectance(["sand"]))

    monkeypatch.delenv("AWS_S3_ENDPOINT", raising=False)
    with pytest.raises(GeohmmError, match=r"AWS_S3_ENDPOINT=eodata\.dataspace"):
        readable("s3://eodata/Sentinel-2/B04.jp2")


def test_planetary_computer_signs_what_has_no_live_signature(monkeypatch):
    planetary_computer = pytest.importorskip("planetary_computer", reason="install geohmm[stac]")

    monkeypatch.setattr(planetary_computer, "sign", lambda href: f"{href}?sig=new")
    blob = "https://account.blob.core.windows.net/container/B04.tif"
    past, coming = (f"{datetime.now(UTC) + timedelta(hours=n):%Y-%m-%dT%H%%3A%M%%3A%SZ}" for n in (-1, 1))
    assert signed(readable(blob)) == signed(f"{blob}?se={past}&sig=old") == f"{blob}?sig=new"
    for href in (f"{blob}?se={coming}&sig=old", "http://127.0.0.1/B04.tif"):
        assert signed(readable(href)) == href


def test_listed_metadata_urls_are_read(root, server):
    name = LANDSAT_8.replace("L2SP", "L1TP")
    for number in range(1, 11):
        write(root / f"level1/{name}_B{number}.TIF", stored(IMAGES[0][(number - 2) % 6]) + 5000)
    write(root / f"level1/{name}_QA_PIXEL.TIF", np.full((48, 48), 21824, "uint16"))
    gains = (f"REFLECTANCE_MULT_BAND_{n} = 5E-05\nREFLECTANCE_ADD_BAND_{n} = -0.25\n" for n in range(1, 11))
    (root / f"level1/{name}_MTL.txt").write_text("SUN_ELEVATION = 30.0\n" + "".join(gains))
    mtl, red = (f"{server}/files/level1/{name}_{end}?sig=a/b" for end in ("MTL.txt", "B4.TIF"))
    assert_scene(open_stored(mtl), IMAGES[0])
    assert_scene(open_stored([red, mtl]), IMAGES[0][2:3])

    desert = reflectance(["sand"])
    one = sentinel_item(root / "desert", DAYS[0], desert)
    (root / "desert/item.json").write_text(json.dumps(one))
    shutil.copy(root / "desert/item.json", root / "desert" / one["id"])
    listed = [f"{server}/files/desert/{one['id']}/{name}" for name in ("B04.tif", "item.json")]
    assert_scene(open_stored(listed), desert[2:3])
    assert_scene(open_stored(f"{server}/files/desert/item.json"), desert)


def test_landsat_items(tmp_path):
    folder = landsat(tmp_path / "scene", np.rint((IMAGES[0] + 0.2) / 2.75e-5).astype("uint16"))
    assets = {str(at): {"href": path.as_uri()} for at, path in enumerate(folder.iterdir())}
    assert_scene(open_stored(write_items(tmp_path / "items.json", [item("x", DAYS[1], assets)])), IMAGES[0])


def test_a_season_from_a_server_has_the_labels_of_its_files_and_fetches_each_block_once(root, server):
    size, cog = 400, {"driver": "COG", "blocksize": 256, "compress": "none"}
    scls = [np.where(np.arange(size)[:, None] // 50 == at, 9, 4) for at in range(3)]
    dates = [reflectance(size=size, seed=seed, field=40, spread=0.01) for seed in range(3)]
    items = [sentinel_item(root / "big", *date, **cog) for date in zip(DAYS[1:], dates, scls, strict=False)]
    write_items(root / "big/items.json", items)
    truth = classes(size, field=40) + 1

    def labels_of(source):
        area, train = footprint(size).buffer(0.01).bounds, truth * (np.arange(size) < 120)
        return segment(source, aoi=area, season=SEASON, bands="red,nir", train=train, threads=2).labels.values

    requests_to(server)
    labels = labels_of(f"{server}/post/big/collections/l2a")
    assert np.mean(fetches_per_block(requests_to(server), root)) <= 1.2
    np.testing.assert_array_equal(labels, labels_of(root / "big"))
    assert (labels == truth).mean() > 0.99


def test_a_search_object_and_a_catalogue_with_children_are_seasons(root, server, tmp_path):
    from pystac_client import ItemSearch

    search = ItemSearch(f"{server}/get/farm/search", method="GET", bbox=AOI, datetime=SEASON)
    assert_scene(open_stored(search, bands="nir"), EXPECTED[9::6])
    for at in 0, 1:
        folder = tmp_path / f"month{at}"
        one = sentinel_item(folder, DAYS[at], IMAGES[at], SCLS[at])
        (folder / "item.json").write_text(json.dumps(one))
        links = [{"rel": "item", "href": "item.json"}, {"rel": "child", "href": "../catalog.json"}]
        (folder / "catalog.json").write_text(json.dumps({"type": "Catalog", "links": links}))
    links = [{"rel": "child", "href": f"month{at}/catalog.json"} for at in (1, 0)]
    (tmp_path / "catalog.json").write_text(json.dumps({"type": "Catalog", "links": links}))
    assert_scene(open_stored(tmp_path / "catalog.json"), EXPECTED[:12])


def radar_items(folder, passes):
    """Return the items' file, and for each item its power in VV and VH."""
    power, items = np.random.default_rng(0).gamma(4, 0.02, (len(passes), 2, 48, 48)).astype("f4"), []
    for (day, orbit), bands in zip(passes, power, strict=True):
        assets = {
            name: {"href": str(write(folder / f"{day}_{orbit}_{name}.tif", band, nodata=-32768))}
            for name, band in zip(("vv", "vh"), bands, strict=True)
        }
        about = {"sat:orbit_state": orbit, "sar:polarizations": ["VV", "VH"]}
        items.append(item(f"S1_{day}_{orbit}", day, assets, **about) | {"collection": "rtc"})
    return write_items(folder / "radar.json", items), power


def test_ascending_and_descending_passes_are_two_sensors_even_on_one_day(tmp_path):
    passes = [(day, orbit) for day in DAYS[:3] for orbit in ("ascending", "descending")]
    path, power = radar_items(tmp_path, passes)
    scene = open_stored(path)
    for at, orbit in enumerate(("ascending", "descending")):
        chosen = scene[(scene["sensor"] == f"radar {orbit}") & (scene["variable"] == f"vh.{orbit}")]
        assert_scene(chosen, power[at::2, 1])


def test_optical_bands_beside_radar_are_fetched_as_whole_numbers_of_the_same_value(root, tmp_path):
    path, _ = radar_items(tmp_path, [("2024-01-20", "ascending"), ("2024-02-01", "ascending")])
    scene = open_stored([root / "farm/items.json", path], aoi=AOI, season=SEASON)
    parts = [part.read(part.grid.extent) for part in scene_reader_of(scene.data).split(1)]
    assert {part.dtype.name for part in parts} == {"uint16", "float32"}
    np.testing.assert_array_equal(np.concatenate(parts), scene.values)
