"""From awkward input to a map, through the command line."""

import os
import shutil

import numpy as np
import pytest
import rasterio
from click.testing import CliRunner
from scipy import ndimage

from geohmm.cli.main import main
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.open import open_stored
from geohmm.training.labels import read_training
from tests.io.made import (
    CLEAR,
    CLOUD,
    GEOREFERENCING,
    LANDSAT_5,
    LANDSAT_8,
    SAVED_AS,
    at,
    fields,
    georeferencing,
    landsat,
    write,
)

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture
def output(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out/map.tif"


def run(*arguments):
    return CliRunner().invoke(main, ["segment", *map(str, arguments)], catch_exceptions=False)


def mapped(output, *arguments):
    result = run(*arguments, "-o", output, "--overwrite")
    assert result.exit_code == 0, result.output
    with rasterio.open(output) as dataset:
        return dataset.read(1)


def refused(output, *arguments):
    """The one line of the refusal, having checked that nothing was left behind."""
    before = set(output.parent.glob("*"))
    result = run(*arguments, "-o", output, "--overwrite", "-q")
    assert result.exit_code == 1
    assert len(result.output.splitlines()) == 1, result.output
    assert set(output.parent.glob("*")) == before
    return result.output


def same_partition(labels, truth):
    return len(np.unique(256 * labels.astype(int) + truth)) == len(np.unique(truth)) == len(np.unique(labels))


@pytest.mark.parametrize("kind", GEOREFERENCING)
def test_the_map_has_the_input_s_georeferencing(tmp_path, output, kind):
    truth, image = fields((40, 50))
    source = write(tmp_path / "in.tif", image, **GEOREFERENCING[kind])
    assert same_partition(mapped(output, source, "--classes", 3), truth)
    assert georeferencing(output) == georeferencing(source)


def test_a_landsat_5_model_applies_to_landsat_8_by_band_name(tmp_path, output):
    truth, image = fields()
    old, new = landsat(tmp_path / "5", image, name=LANDSAT_5), landsat(tmp_path / "8", image[:, ::-1])
    model = tmp_path / "model.json"
    mapped(
        output,
        old,
        "--train",
        write(tmp_path / "train.tif", truth),
        "--bands",
        "swir1,red,nir",
        "--save-model",
        model,
    )
    np.testing.assert_array_equal(mapped(output, new, "--model", model), truth[::-1])
    message = refused(output, *sorted(new.glob("*B[345].TIF")), "--model", model)
    assert "swir1, red, nir" in message and "green, red, nir" in message


def test_three_cloudy_dates_label_every_pixel_that_was_seen(tmp_path, output):
    rng, shape = np.random.default_rng(0), (256, 256)
    seen = np.zeros(shape, int)
    for date in range(3):
        truth, image = fields(shape, seed=date, spread=1500)
        haze = ndimage.gaussian_filter(rng.normal(size=shape), 12)
        cloud = haze > np.quantile(haze, 0.7)
        seen += ~cloud
        name = LANDSAT_8.replace("20240115", f"20240{date + 1}15")
        landsat(tmp_path / "clear", image, name=name)
        landsat(tmp_path / "cloudy", np.where(cloud, 40_000, image), np.where(cloud, CLOUD, CLEAR), name=name)
    train = write(tmp_path / "train.tif", truth * (np.arange(256) // 16 % 4 == 0))
    clear, cloudy = (mapped(output, tmp_path / sky, "--train", train) for sky in ("clear", "cloudy"))
    np.testing.assert_array_equal(cloudy > 0, seen > 0)
    errors = [(labels != truth)[seen >= 2].mean() for labels in (clear, cloudy)]
    assert errors[1] < errors[0] + 0.03


def test_worker_processes_read_a_masked_product_as_threads_do(tmp_path, output):
    image = fields(spread=600)[1]
    folder = landsat(tmp_path / "scene", image, np.where(image[0] % 7, CLEAR, CLOUD))
    archive = shutil.make_archive(folder, "tar", folder)
    mask = write(tmp_path / "mask.tif", np.eye(48, dtype="uint8"), transform=at(size=60))
    options = (archive, "--mask", mask, "--classes", 3, "--max-iter", 1)
    np.testing.assert_array_equal(mapped(output, *options, "--workers", 1), mapped(output, *options))


def test_a_mosaic_maps_as_the_whole_scene_does(tmp_path, output):
    image = fields(spread=600)[1]
    write(tmp_path / "tiles/west.tif", image[..., :60], nodata=0)
    write(tmp_path / "tiles/east.tif", image[..., 50:], nodata=0, transform=at(col=50))
    whole = mapped(output, write(tmp_path / "whole.tif", image, nodata=0), "--classes", 3)
    np.testing.assert_array_equal(mapped(output, tmp_path / "tiles", "--mosaic", "--classes", 3), whole)


def test_earlier_results_in_a_folder_of_bands_are_not_bands(tmp_path):
    for number, band in enumerate(fields()[1]):
        write(tmp_path / f"b{number}.tif", band)
    mapped(tmp_path / "map.tif", tmp_path, "--classes", 3, "--confidence", tmp_path / "confidence.tif")
    assert open_stored(tmp_path).shape[0] == 6


def test_broken_files_are_named_and_leave_no_output(tmp_path, output):
    source = write(tmp_path / "in.tif", fields()[1], nodata=0)
    cut = shutil.copy(source, tmp_path / "cut.tif")
    os.truncate(cut, 60_000)
    assert "cut.tif" in refused(output, cut, "--classes", 3)
    (landsat(tmp_path / "scene", fields()[1]) / f"{LANDSAT_8}_SR_B5.TIF").unlink()
    assert "SR_B5.TIF" in refused(output, tmp_path / "scene", "--classes", 3)
    (tmp_path / "model.json").write_text('{"format": ')
    assert "model.json" in refused(output, source, "--model", tmp_path / "model.json")
    assert "map.tif" in refused(source / "map.tif", source, "--classes", 3)


@pytest.mark.parametrize(
    "victim", [f"{LANDSAT_8}_SR_B4.TIF", f"{LANDSAT_8}_QA_PIXEL.TIF", f"{LANDSAT_8}_SR_B2.TIF", "mask.tif"]
)
def test_an_output_that_is_an_input_is_refused(tmp_path, victim):
    mask = write(tmp_path / "mask.tif", np.zeros((96, 96), "uint8"))
    landsat(tmp_path, fields()[1])
    assert "would change the input" in refused(
        tmp_path / victim, tmp_path, "--bands", "red,nir", "--mask", mask, "--classes", 3
    )


PRODUCTS = """landsat5_c2_l2 landsat5_precollection_l1 landsat7_olinda_stack landsat7_slcoff_band
    landsat8_c1_l1 landsat8_c2_l2 landsat9_c2_l1_tar modis_sinop_jp2 sentinel1_grd sentinel2_l1c_jp2
    sentinel2_l2a_cog"""


@pytest.mark.parametrize("name", PRODUCTS.split())
@pytest.mark.slow
def test_real_products(data, output, name):
    assert set(np.unique(mapped(output, data / "products" / name, "--classes", 4))) - {0} == {1, 2, 3, 4}


@pytest.mark.parametrize("name", ["netcdf", "vrt"])
@pytest.mark.slow
def test_real_unrelated_files_map_alone_and_not_together(data, output, name):
    folder = data / "products" / name
    message = refused(output, folder, "--classes", 4)
    for path in folder.iterdir():
        assert path.name in message
        assert mapped(output, path, "--classes", 2).max() == 2


NO_MAP = {
    "all-nodata.tif": "nodata",
    "inverted_lat.tif": "nodata",
    "RGBA.uint16.tif": "1 distinct value",
    "cog_gcps_ovr.tif": "1 distinct value",
    "cint16.tif": "complex",
    "float_nan.tif": "too few",
    "test_esri_wkt.tif": "too few",
}
UNTAGGED_FILL = {"image_missing_nodata.tif": -9999, "lc.tif": 0}


@pytest.mark.filterwarnings("ignore::rasterio.errors.NodataShadowWarning")
@pytest.mark.slow
def test_real_formats(data, output):
    for path in sorted((data / "formats").glob("*.tif")):
        if path.name in NO_MAP:
            assert NO_MAP[path.name] in refused(output, path, "--classes", 4)
            continue
        labels = mapped(output, path, "--classes", 4, "--max-iter", 2)
        assert georeferencing(output) == georeferencing(path), path.name
        with rasterio.open(path) as dataset:
            first, shown = dataset.read(1), dataset.dataset_mask() > 0
        valid = shown & np.isfinite(first) & (first != UNTAGGED_FILL.get(path.name))
        np.testing.assert_array_equal(labels > 0, valid, path.name)


def test_real_forms_of_one_image_give_one_map(data, output):
    folder = data / "formats/derived"
    expected = mapped(output, folder / "world_file.tif", "--nodata", 0, "--classes", 4)
    for name in ("feet_crs.tif", "int8.tif", "per_band_nodata.vrt"):
        np.testing.assert_array_equal(mapped(output, folder / name, "--classes", 4), expected, name)


def test_real_class_that_lacks_a_band(data, output):
    folder = data / "scenes/nc_landsat7"
    labels = mapped(output, folder / "image_6_bands.tif", "--train", folder / "landsat96_polygons.shp")
    with rasterio.open(folder / "image_6_bands.tif") as dataset:
        valid = dataset.read_masks() > 0
    assert (valid[0] & ~valid[5]).mean() > 0.2
    np.testing.assert_array_equal(labels > 0, valid.any(axis=0))
    assert (labels == 1).any()  # agriculture comes first in the alphabet


def test_real_modis_dates_from_points(data, tmp_path, output):
    folder = data / "products/modis_sinop_jp2"
    points = folder / "samples_sinop_crop.csv"
    assert set(np.unique(mapped(output, folder, "--train", points))) == {1, 2, 3, 4}
    grid = Grid.of(open_stored(folder))
    expected = read_training(points, grid)
    for form, change in SAVED_AS.items():
        (tmp_path / "points.csv").write_bytes(change(points.read_text()).encode())
        found = read_training(tmp_path / "points.csv", grid)
        assert found.legend == expected.legend, form
        np.testing.assert_array_equal(found.pixels, expected.pixels, form)
