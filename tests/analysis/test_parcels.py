import sqlite3
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from rasterio.features import rasterize
from scipy.ndimage import binary_erosion

from geohmm import GeohmmError, parcels, to_raster
from geohmm.io.raster.grid import Grid
from tests.analysis.layers import zone_layer
from tests.benchmarks.parcels import fields_over
from tests.outputs.maps import as_map, command, fields

SHAPE = (60, 80)
NAMES = np.array(list("abcd"))


def awkward_shapes(seed):
    """They overlap, cross the map's edge, and have holes, notches and several parts."""
    rng = np.random.default_rng(seed)
    discs = shapely.buffer(shapely.points(rng.uniform(0, (80, 60), (90, 2))), rng.uniform(1.5, 14, 90))
    hairline = shapely.box(20.6, 0, 20.9, 60)
    return [
        *discs[:10],
        *(discs[10:40] | discs[40:70]),
        *(shapely.buffer(discs[70:], 3) - discs[70:] - hairline),
    ]


def plain_weights(shape):
    """Rasterise, with room for the pixels beyond the map's edge."""
    inside = rasterize([shape], np.add(SHAPE, 2), transform=(1, 0, -1, 0, 1, -1)) > 0
    return np.where(binary_erosion(inside), 1, 0.25 * inside)[1:-1, 1:-1]


def check(found, votes, pixels):
    order = np.argsort(-votes, axis=1, kind="stable")
    first, second = np.take_along_axis(votes, order[:, :2], 1).T
    assert found["predicted"].tolist() == NAMES[order[:, 0]].tolist()
    assert found["second"].fillna("").tolist() == np.where(second > 0, NAMES[order[:, 1]], "").tolist()
    assert found["share"].tolist() == pytest.approx(first / votes.sum(1), abs=1e-4)
    assert found["pixels"].tolist() == pixels


@pytest.mark.parametrize(("seed", "chunks"), [(0, -1), (1, (13, 29)), (2, (1, 80))])
def test_a_map_s_vote_is_a_plain_count_in_which_edge_pixels_are_a_quarter(seed, chunks):
    indices, shapes = fields(SHAPE, speckle=0.3), awkward_shapes(seed)
    weights = list(map(plain_weights, shapes))
    votes = np.array([np.bincount(indices.ravel(), weight.ravel())[:4] for weight in weights])
    pixels = [np.sum((weight > 0) & (indices != 255)) for weight in weights]
    check(parcels(as_map(indices, chunks=chunks), zone_layer(shapes)), votes, pixels)


def test_probabilities_are_averaged_by_the_same_weights(tmp_path):
    chances = np.random.default_rng(0).dirichlet([0.3] * 4, SHAPE).transpose(2, 0, 1).astype("float32")
    chances[:, ::9, ::4] = np.nan
    array = Grid.of(as_map(fields(SHAPE))).wrap(chances, ("band", "y", "x")).assign_coords(band=NAMES)
    to_raster(array, tmp_path / "p.tif")
    shapes = awkward_shapes(3)
    weights = list(map(plain_weights, shapes))
    votes = np.array([np.nansum(chances * weight, axis=(1, 2)) for weight in weights])
    pixels = [np.sum((weight > 0) & np.isfinite(chances[0])) for weight in weights]
    for source in tmp_path / "p.tif", (100 * array).chunk(y=17, x=31):
        check(parcels(source, zone_layer(shapes)), votes, pixels)
    with pytest.raises(GeohmmError, match="not class probabilities"):
        parcels(array * np.arange(1, 81), zone_layer(shapes))


@pytest.mark.parametrize("crops", [["A ", "a", "lavender", None, "b", "a", "a"], [1, 1, 77, None, 2, 1, 1]])
def test_declared_crops_are_compared_where_the_map_can_tell(crops):
    indices = np.repeat([[0, 1, 0, 0, 1, 254, 255]], 4, axis=0).repeat(4, axis=1)
    shapes = shapely.box(np.arange(7) * 4, 0, np.arange(7) * 4 + 4, 4)
    shapes[4] = shapely.box(17.1, 1.1, 17.3, 3.9)
    found = parcels(as_map(indices), zone_layer(shapes, Crop=crops), declared="crop")
    assert found["predicted"].fillna("").tolist() == [*"abaab", "(rejected)", ""]
    assert found["agrees"].tolist() == [True, False, pd.NA, pd.NA, True, pd.NA, pd.NA]
    assert found["pixels"].tolist() == [16, 16, 16, 16, 0, 16, 0]
    with pytest.raises(GeohmmError, match="none of the map's classes"):
        parcels(as_map(indices, "wxyz", values=[5, 6, 7, 8]), zone_layer(shapes, crop=crops), declared="crop")


def test_a_declared_class_that_wins_no_parcel_is_known_on_a_map_without_a_legend():
    indices = np.repeat([[0, 1, 2]], 4, axis=0).repeat(4, axis=1)
    plain = as_map(indices).drop_attrs(deep=False).rio.write_nodata(0)
    layer = zone_layer(shapely.box([0, 4], 0, [4, 8], 4), crop=[3, 2])
    assert parcels(plain, layer, declared="crop")["agrees"].tolist() == [False, True]
    assert parcels(plain, layer[:1], declared="crop")["agrees"].tolist() == [False]


def test_the_layer_keeps_its_attributes_shapes_and_crs_and_is_styled(tmp_path):
    to_raster(as_map(np.zeros(SHAPE)), tmp_path / "map.tif")
    shapes = [
        shapely.box(0, 0, 9, 9),
        shapely.box(20, 0, 29, 9) | shapely.box(40, 0, 49, 9),
        shapely.box(900, 0, 909, 9),
    ]
    own = zone_layer(shapes, id=["007", "=1", "x"], Share=[0.5, 1, 1], crop=list("aba")).to_crs(4326)
    own.to_file(tmp_path / "in.geojson")
    for name in ("out.gpkg", "out.csv"):
        options = "--parcels", tmp_path / "in.geojson", "--declared", "crop", "-o", tmp_path / name
        command("parcels", tmp_path / "map.tif", *options)
    layer = gpd.read_file(tmp_path / "out.gpkg", layer="out")
    assert list(layer)[:-1] == [
        "id",
        "parcel_Share",
        "crop",
        "predicted",
        "share",
        "second",
        "pixels",
        "mixed",
        "agrees",
    ]
    assert layer.crs == 4326 and (layer.bounds - own.bounds).abs().max(axis=None) < 1e-7
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == [
        "007,0.5,a,a,1,,81,False,True", "'=1,1,b,a,1,,162,False,False", "x,1,a,,,,0,False,",
    ]  # fmt: skip
    with closing(sqlite3.connect(tmp_path / "out.gpkg")) as file:
        assert 'attr="predicted"' in file.execute("SELECT styleQML FROM layer_styles").fetchone()[0]


def test_the_benchmark_s_parcels_share_out_the_map_s_pixels(tmp_path):
    to_raster(as_map(fields(SHAPE, holes=0)), path := tmp_path / "map.tif")
    layer = fields_over(path, 400)
    inside = shapely.contains_xy(
        layer.union_all(), *np.meshgrid(*(as_map(fields(SHAPE))[axis] for axis in "xy"))
    )
    assert parcels(path, layer)["pixels"].sum() == inside.sum() > 4500
