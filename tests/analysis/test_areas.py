import csv
import json

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely
from affine import Affine

from geohmm import GeohmmError, areas, to_raster
from tests.analysis.layers import zone_layer
from tests.outputs.maps import AWKWARD_NAMES, as_map, command, fields

MODIS = "+proj=sinu +R=6371007.181 +units=m"
GRIDS = {
    "UTM": ("EPSG:32720", Affine(900, 0, 170_000, 0, -900, 6_500_000)),
    "longitude and latitude": ("EPSG:4326", Affine(0.1, 0, -65, 0, -0.1, 70)),
    "south up, across the antimeridian": ("EPSG:4326", Affine(0.001, 0, 179.9, 0, 0.001, -17)),
    "Web Mercator": ("EPSG:3857", Affine(2000, 0, -7e6, 0, -2000, -3.7e6)),
    "US feet": ("EPSG:2264", Affine(93.5, 0, 2e6, 0, -93.5, 7.5e5)),
    "MODIS sinusoidal": (MODIS, Affine(463.3, 0, -6e6, 0, -463.3, 2e5)),
    "rotated": ("EPSG:3857", Affine(866, 500, 1e6, 500, -866, 8e6)),
    "over the pole": ("EPSG:3413", Affine(5000, 0, -3e5, 0, -5000, 4e5)),
    "in grads": ("EPSG:27572", Affine(20, 0, 6e5, 0, -20, 2.2e6)),
    "aerial": ("EPSG:32632", Affine(0.5, 0, 7e5, 0, -0.5, 5e6)),
}


def geodesic_hectares(box, crs, transform):
    outline = shapely.affinity.affine_transform(shapely.segmentize(box, 0.25), transform.to_shapely())
    lon, lat = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*outline.exterior.xy)
    return abs(pyproj.Geod(ellps="WGS84").polygon_area_perimeter(lon, lat)[0]) / 1e4


@pytest.mark.parametrize("grid", GRIDS)
def test_hectares_are_geodesic(grid):
    crs, transform = GRIDS[grid]
    indices = np.zeros((200, 300))
    indices[:, 100:], indices[190, 7] = 1, 2
    found = areas(as_map(indices, "abc", chunks=(77, 130), crs=crs, transform=transform))["hectares"]
    boxes = shapely.box(0, 0, 100, 200), shapely.box(100, 0, 300, 200), shapely.box(7, 190, 8, 191)
    left, right, pixel = (geodesic_hectares(box, crs, transform) for box in boxes)
    assert found.tolist() == pytest.approx([left - pixel, right, pixel], rel=3e-4)


def test_rejected_and_nodata_are_listed_apart_and_totals_reconcile():
    table = areas(as_map(np.array([[0, 0, 0, 1, 254, 255, 255]]), "abc"))
    assert table["name"].tolist() == ["a", "b", "c", "(rejected)", "(no data)"]
    assert table["hectares"].tolist() == pytest.approx([0.27, 0.09, 0, 0.09, 0.18])
    assert table["percent"].tolist() == pytest.approx([75, 25, 0, np.nan, np.nan], nan_ok=True)


def test_without_a_crs_there_are_no_hectares(caplog):
    table = areas(as_map(np.array([[0, 0, 0, 1]]), "ab", crs=None))
    assert table["hectares"].isna().all() and table["percent"].tolist() == [75, 25]
    assert "no CRS" in caplog.text


@pytest.mark.parametrize("chunks", [-1, (13, 29)])
def test_zones_hold_the_pixels_whose_centres_they_contain(chunks, caplog):
    indices, rng = fields((60, 80)), np.random.default_rng(1)
    shapes = [shapely.Point(rng.uniform(0, 70, 2)).buffer(rng.uniform(2, 30)) for _ in range(8)]
    shapes[0] = shapes[0].difference(shapes[0].centroid.buffer(1.7))
    shapes.append(shapely.box(500, 500, 600, 600))
    names = ["007", "NA", "c", "c", "c", "d", "e", "f", "far"]
    zones = zone_layer(shapes, district=names).to_crs(4326)
    table = areas(as_map(indices, chunks=chunks), zones=zones, zone_field="district")
    rows, cols = np.indices(indices.shape) + 0.5
    for name in names:
        zone = shapely.union_all([shape for shape, own in zip(shapes, names, strict=True) if own == name])
        expected = np.bincount(indices[shapely.contains_xy(zone, cols, rows)], minlength=4)[:4]
        assert table[table["zone"] == name]["pixels"].tolist()[:4] == expected.tolist()
    assert "reach beyond the map" in caplog.text


def test_zones_whose_borders_cross_pixel_centres_share_out_every_pixel_once():
    corners = [(0, 0), (20, 0), (20, 20), (0, 20)]
    triangles = [shapely.Polygon([corners[at - 1], corners[at], (10.5, 10.5)]) for at in range(4)]
    assert areas(as_map(fields((20, 20)), chunks=7), zones=zone_layer(triangles))["pixels"].sum() == 400


def test_tables_are_written_with_names_as_text(tmp_path):
    indices = fields((20, 20), holes=0)
    to_raster(as_map(indices, AWKWARD_NAMES), tmp_path / "map.tif")
    halves = [shapely.box(0, 0, 10, 20), shapely.box(10, 0, 20, 20)]
    zone_layer(halves, name=["=cmd()", "Río"]).to_file(tmp_path / "zones.gpkg")
    for name in ("a.csv", "a.json", "a.gpkg"):
        command("areas", tmp_path / "map.tif", "--zones", tmp_path / "zones.gpkg", "-o", tmp_path / name)
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert [row["name"] for row in rows[:4]] == [AWKWARD_NAMES[0], "'=1+1", *AWKWARD_NAMES[2:]]
    assert (rows[0]["zone"], rows[4]["zone"]) == ("'=cmd()", "Río")
    assert json.loads((tmp_path / "a.json").read_text("utf-8"))[1]["name"] == "=1+1"
    layer = gpd.read_file(tmp_path / "a.gpkg", layer="a").set_index("zone")
    assert layer.loc["Río", "Maíz_soja_ha"] == pytest.approx(0.09 * (indices[:, 10:] == 2).sum())
    assert command("areas", tmp_path / "map.tif").splitlines()[-1].split() == ["total", "400", "36.00"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"zones": zone_layer([shapely.box(900, 900, 999, 999)])}, "does not overlap"),
     ({"zones": zone_layer([shapely.Point(1, 1)])}, "must be polygons"),
     ({"zones": zone_layer([shapely.box(0, 0, 5, 5)], a=[1]), "zone_field": "b"}, "no field 'b'"),
     ({"reference": zone_layer([shapely.box(0, 0, 5, 5)], crop=["a"])}, "random sample"),
     ({"field": "crop"}, "--reference"), ({"output": "areas.doc"}, ".csv, .xlsx, .json or .parquet")],
)  # fmt: skip
def test_bad_requests_are_explained(options, message):
    with pytest.raises(GeohmmError, match=message):
        areas(as_map(fields((9, 9))), **options)
