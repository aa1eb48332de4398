import geopandas as gpd
import numpy as np
import pytest
import rasterio.features
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from geohmm import GeohmmError, areas, open_map, polygonize, sieve, to_raster
from geohmm.analysis import polygons
from tests.outputs.maps import AWKWARD_NAMES, THIRTY_METRES, as_map, command, fields

maps = st.builds(
    fields,
    st.tuples(st.integers(1, 60), st.integers(1, 60)),
    st.integers(2, 4),
    side=st.integers(1, 9),
    speckle=st.sampled_from([0, 0.2, 1]),
    holes=st.sampled_from([0, 0.05, 0.4, 1]),
    seed=st.integers(0, 999),
)
block_shapes = st.tuples(st.integers(7, 30), st.integers(7, 30))


def patches_of(codes):
    for value in set(np.unique(codes)) - {0}:
        numbered, count = ndimage.label(codes == value)
        yield from (numbered == number for number in range(1, count + 1))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(maps, block_shapes, st.sampled_from([2, 5, 12, 70]))
def test_sieving_is_blind_to_chunks_and_leaves_no_small_patch_with_a_neighbour(indices, chunks, pixels):
    before = as_map(indices).to_numpy()
    after = sieve(as_map(indices), 0.09 * pixels).to_numpy()
    assert np.array_equal(after, sieve(as_map(indices, chunks=chunks), 0.09 * pixels))
    assert np.array_equal(after == 0, before == 0)
    for patch in patches_of(after):
        assert patch.sum() >= pixels or not after[ndimage.binary_dilation(patch) & ~patch].any()
    for patch in patches_of(before):
        assert patch.sum() < pixels or np.array_equal(after[patch], before[patch])


def test_a_small_patch_joins_its_longest_border_and_rejected_pixels_stay():
    indices = np.array([[0, 0, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1], [254, 0, 2, 2, 1, 1], [0, 0, 1, 1, 1, 1]])
    expected = as_map(np.where(indices == 2, 1, indices))
    assert np.array_equal(sieve(as_map(indices), 0.2), expected)


def test_the_minimum_is_ground_area():
    indices = np.zeros((80, 9))
    indices[[2, 77], 4] = 1
    labels = as_map(indices, crs="EPSG:4326", transform=Affine(1, 0, 0, 0, -1, 80), chunks=30)
    assert sieve(labels, 6e5).to_numpy()[[2, 77], 4].tolist() == [1, 2]


@pytest.mark.parametrize(("crs", "min_area", "message"), [(None, 1, "no CRS"), (6933, -1, "hectares")])
def test_an_impossible_minimum_is_refused(crs, min_area, message):
    with pytest.raises(GeohmmError, match=message):
        sieve(as_map(fields((9, 9)), crs=crs), min_area)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(maps, block_shapes)
def test_polygons_are_gdals_for_any_blocks(indices, block_shape):
    labels = as_map(indices)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(polygons, "CHUNK_SHAPE", block_shape)
        found = polygonize(labels)
    codes = labels.to_numpy()
    traced = rasterio.features.shapes(codes, codes > 0, transform=THIRTY_METRES)
    expected = [(value, shapely.geometry.shape(shape).normalize().wkt) for shape, value in traced]
    assert sorted(zip(found["value"], found.normalize().to_wkt(), strict=True)) == sorted(expected)
    assert found.is_valid.all()
    assert np.allclose(found["hectares"], found.area / 1e4) and np.allclose(found["pixels"], found.area / 900)


@pytest.mark.parametrize("name", ["f.gpkg", "f.shp", "f.parquet", "f.geojson"])
def test_polygon_files_add_up_to_the_area_table(tmp_path, name):
    labels = as_map(fields((600, 20)), AWKWARD_NAMES, crs=3857, transform=Affine(90, 40, 0, 40, -90, 7e6))
    to_raster(labels, tmp_path / "map.tif")
    command("sieve", tmp_path / "map.tif", "--min-area", 1, "-o", tmp_path / "clean.tif")
    command("polygonize", tmp_path / "clean.tif", "-o", tmp_path / name)
    layer = (
        gpd.read_parquet(tmp_path / name) if "parquet" in name else gpd.read_file(tmp_path / name, layer=0)
    )
    table = areas(tmp_path / "clean.tif").dropna().set_index("name")
    assert layer.groupby("name")["hectares"].sum().to_dict() == pytest.approx(table["hectares"].to_dict())
    assert layer.crs.to_epsg() == (4326 if "geojson" in name else 3857)


def test_a_failure_while_tracing_leaves_no_layer(tmp_path):
    codes = np.ones((600, 4))
    codes[-1] = 0.5
    with pytest.raises(GeohmmError, match="not a class code"):
        polygonize(open_map(codes), tmp_path / "f.gpkg")
    assert not list(tmp_path.iterdir())
