"""Training pixels from rasters, vectors and tables."""

import shutil

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from pyproj import Transformer
from scipy import ndimage

from geohmm import GeohmmError
from geohmm.io.legends import read_legend
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.open import open_stored
from geohmm.training.labels import read_labels, read_training
from geohmm.window import Window
from tests.io.made import GEOREFERENCING, NORTH, SAVED_AS, UTM, WEST, at, noise, write
from tests.outputs.maps import as_map

GRID = Grid((40, 50), rasterio.CRS.from_string(UTM), at())


def box(top, bottom, left, right):
    return shapely.box(WEST + 30 * left, NORTH - 30 * bottom, WEST + 30 * right, NORTH - 30 * top)


def features(*pairs, **columns):
    shapes, labels = zip(*pairs, strict=True)
    return gpd.GeoDataFrame({"crop": labels, **columns}, geometry=list(shapes), crs=UTM)


def painted(training, shape=(40, 50)):
    codes = np.full(shape, -1)
    codes[training.pixels.rows, training.pixels.cols] = np.array(training.legend.values)[
        training.pixels.classes
    ]
    return codes


def test_raster_patches_are_connected_areas_across_blocks():
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(300, 600)), 3)
    labels = np.select([field > 0.03, field > 0, field < -0.05], [300, 7, 20])
    training = read_training(labels, Grid(labels.shape))
    np.testing.assert_array_equal(painted(training, labels.shape), np.where(labels, labels, -1))
    assert training.counts.tolist() == [(labels == code).sum() for code in (7, 20, 300)]
    areas = sum(
        ndimage.label(labels == code)[0].astype(int) * 10_000**n for n, code in enumerate((7, 20, 300))
    )
    pairs = set(zip(areas[training.pixels.rows, training.pixels.cols], training.pixels.patches, strict=True))
    assert len(pairs) == training.pixels.patches.max() + 1 == len(np.unique(areas)) - 1


def test_big_classes_keep_whole_seeded_blocks():
    labels = np.ones((1024, 1024), "uint8")
    labels[::100, ::100] = 2
    first, again, other = (read_training(labels, Grid(labels.shape), seed=seed) for seed in (0, 0, 1))
    assert first.counts.tolist() == [1024**2 - 121, 121]
    assert (first.pixels.classes == 1).sum() == 121
    kept = (painted(first, labels.shape) == 1).reshape(4, 256, 4, 256).mean(axis=(1, 3))
    assert sorted(kept.round(2).ravel()) == [0] * 12 + [1] * 4
    assert np.array_equal(first.pixels.rows, again.pixels.rows)
    assert not np.array_equal(painted(first, labels.shape), painted(other, labels.shape))


def test_a_label_raster_on_another_grid_with_zero_as_a_class(tmp_path):
    path = write(tmp_path / "a.tif", np.uint8([[0, 255], [5, 0]]), nodata=255, transform=at(4, 6, size=90))
    expected = np.full((40, 50), -1)
    expected[4:10, 6:12] = np.kron([[0, -1], [5, 0]], np.ones((3, 3)))
    np.testing.assert_array_equal(painted(read_training(path, GRID)), expected)
    values, nodata = read_labels(path, GRID)
    np.testing.assert_array_equal(values, np.where(expected < 0, nodata, expected))


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "kml", "parquet"])
def test_vector_formats_in_another_crs(tmp_path, suffix):
    pairs = (
        (box(0, 4, 0, 5), "Soy"),
        (box(9, 12, 0, 5), "soy "),
        (box(20, 22, 7, 9), "maíz"),
        (box(30, 31, 0, 1), "Soy"),
    )
    frame = features(*pairs).to_crs(4326).rename(columns={"crop": "Name" if suffix == "kml" else "cultivo"})
    (frame.to_parquet if suffix == "parquet" else frame.to_file)(tmp_path / f"fields.{suffix}")
    training = read_training(tmp_path / f"fields.{suffix}", GRID)
    expected = np.full((40, 50), -1)
    expected[:4, :5] = expected[9:12, :5] = expected[30, 0] = 2
    expected[20:22, 7:9] = 1
    np.testing.assert_array_equal(painted(training), expected)
    assert training.legend.names == ("maíz", "Soy")
    assert np.bincount(training.pixels.patches).tolist() == [20, 15, 4, 1]


def test_awkward_geometries_are_dealt_with_and_reported(notes):
    bow_tie = shapely.Polygon(shapely.get_coordinates(box(20, 30, 20, 33))[[0, 2, 1, 3]])
    frame = features(
        (box(0, 4, 0, 4), "a"), (box(0, 4, 2, 6), "b"), (box(0, 4, 0, 1), "a"), (bow_tie, "c"), (None, "a"),
        (box(35.1, 35.3, 3.1, 3.3), "tiny"), (box(90, 95, 0, 4), "far"), (box(9, 10, 0, 1), None),
    )  # fmt: skip
    training = read_training(frame, GRID)
    counts = dict(zip(training.legend.names, training.counts, strict=True))
    assert counts == {"a": 8, "b": 8, "c": pytest.approx(65, abs=5), "tiny": 1}
    for note in (
        "no geometry",
        "repaired 1",
        "left out 8 pixels",
        "1 of 6 features lie outside",
        "labelled far",
        "no crop",
    ):
        assert note in notes.text


@pytest.mark.parametrize(
    ("values", "nodata", "outcome"),
    [
        ([-1, 0, 0, 1, 2], None, (1, 2)),
        ([-1, -1, 0, 1, 2], None, "0 beside a background"),
        ([np.nan, np.nan, 0, 1, 2], None, "0 beside a background"),
        ([-1, -1, 0, 1, 2], -1, (0, 1, 2)),
        ([-1, -1, 0, 1, 2], 0, (1, 2)),
        ([255, 255, 255, 1, 2], None, "mostly 255"),
        ([0, 0, 0, 1, 2], 255, "mostly 0"),
        ([255, 255, 0, 0, 1], 255, (0, 1)),
    ],
)
def test_a_background_never_becomes_a_class(tmp_path, values, nodata, outcome):
    path = write(tmp_path / "a.tif", np.resize(values, (40, 50)).astype("float32"), nodata=nodata)
    if isinstance(outcome, tuple):
        assert read_training(path, GRID).legend.values == outcome
    else:
        with pytest.raises(GeohmmError, match=outcome):
            read_training(path, GRID)


def test_a_legend_makes_the_commonest_value_a_class():
    labels = np.resize([255, 255, 255, 1], (40, 50))
    assert read_training(labels, GRID, legend=read_legend({1: "soy", 255: "rest"})).counts.tolist() == [
        500,
        1500,
    ]


def test_each_patch_leads_back_to_its_feature():
    two = shapely.MultiPolygon([box(0, 2, 0, 2), box(5, 6, 0, 3)])
    frame = features(
        (None, "a"), (box(90, 95, 0, 4), "a"), (two, "b"), (box(9, 10, 0, 1), None), (box(20, 21, 0, 5), "a"),
        label=list("vwxyz"),
    )  # fmt: skip
    training = read_training(frame.set_axis(list("edcba")), GRID, field="crop")
    assert training.features["label"].to_dict() == {1: "w", 2: "x", 4: "z"}
    assert training.patch_features.tolist() == [2, 2, 4]
    outlines = training.features.geometry[training.patch_features[training.pixels.patches]].to_numpy()
    assert shapely.contains_xy(
        outlines, WEST + 30 * training.pixels.cols + 15, NORTH - 30 * training.pixels.rows - 15
    ).all()


@pytest.mark.parametrize("down", [1, -1])
def test_polygons_on_an_image_without_georeferencing(down):
    frame = gpd.GeoDataFrame({"crop": [1]}, geometry=[shapely.box(2, 3 * down, 4, 4 * down)])
    assert np.argwhere(painted(read_training(frame, Grid((40, 50)))) == 1).tolist() == [[3, 2], [3, 3]]


def test_a_label_raster_brings_its_colours(tmp_path):
    with rasterio.open(write(tmp_path / "a.tif", np.ones((40, 50), "uint8")), "r+") as dataset:
        dataset.write_colormap(1, {1: (1, 2, 3)})
    assert read_training(tmp_path / "a.tif", GRID).legend.colours == ("#010203",)


def test_the_label_field():
    frame = features((box(0, 1, 0, 1), 10), (box(2, 3, 0, 1), 40), fid=[1, 2], area=[0.5, 0.7])
    assert read_training(frame, GRID).legend.values == (10, 40)
    frame = frame.rename(columns={"crop": "cultivo"}).assign(owner=["Ana", "Luis"])
    assert read_training(frame, GRID, field="OWNER").legend.names == ("Ana", "Luis")
    for field in (None, "crop"):
        with pytest.raises(GeohmmError, match="cultivo, fid, area, owner"):
            read_training(frame, GRID, field=field)


def test_layers_must_be_chosen(tmp_path):
    for layer in ("2023", "2024"):
        features((box(0, 1, 0, 1), f"soy {layer}")).to_file(tmp_path / "a.gpkg", layer=layer)
    with pytest.raises(GeohmmError, match="layers 2023, 2024"):
        read_training(tmp_path / "a.gpkg", GRID)
    assert read_training(f"{tmp_path}/a.gpkg|layername=2024", GRID).legend.names == ("soy 2024",)


@pytest.mark.parametrize(("kind", "point"), [("GCPs", (-62.9895, -32.0205)), ("RPCs", (-63.015, -32.0))])
def test_points_find_their_pixel_without_a_transform(tmp_path, kind, point):
    grid = Grid.of(open_stored(write(tmp_path / "a.tif", noise(), **GEOREFERENCING[kind])))
    training = read_training(gpd.GeoDataFrame({"crop": [1]}, geometry=[shapely.Point(point)], crs=4326), grid)
    assert (training.pixels.rows.tolist(), training.pixels.cols.tolist()) == ([20], [10])


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (features((box(100, 110, 0, 10), 1)), "y 6396700 to 6397000.*y 6398800 to 6400000"),
        (GRID.window(Window(50, 60, 0, 5)).wrap(np.ones((10, 5))), "does not overlap"),
        (np.zeros((40, 50), int), "labels no pixel"),
        (np.full((40, 50), 0.5), "whole numbers"),
        (np.full((40, 50), 70_000), "codes from 0 to"),
        (np.arange(2000).reshape(40, 50), "more than 250 classes"),
        (np.ones((2, 40, 50)), "has 2 bands"),
        ("absent.gpkg", "cannot read absent.gpkg"),
    ],
)
def test_refusals(train, message):
    with pytest.raises(GeohmmError, match=message):
        read_training(train, GRID)


@pytest.mark.parametrize("form", SAVED_AS)
def test_points_from_a_spreadsheet(tmp_path, form):
    to_degrees = Transformer.from_crs(UTM, 4326, always_xy=True).transform
    lines = ["id,longitude,latitude,label"]
    for row, label in ((3, "soy"), (9, "corn")):
        lon, lat = to_degrees(WEST + 45, NORTH - 30 * row - 15)
        lines.append(f"{row},{lon:.6f},{lat:.6f},{label}")
    (tmp_path / "a.csv").write_bytes(SAVED_AS[form]("\n".join(lines)).encode())
    training = read_training(tmp_path / "a.csv", GRID)
    assert np.argwhere(painted(training) > 0).tolist() == [[3, 1], [9, 1]]
    assert [training.legend.names[index] for index in training.pixels.classes] == ["soy", "corn"]


def test_a_legend_gives_names_codes_and_colours(tmp_path):
    path = tmp_path / "legend.csv"
    path.write_text("Code;Class;Color\n20;Soy;#00FF00\n10;Corn;gold\n30;Water;0, 0, 255\n")
    assert read_legend(path).colours == ("#ffd700", "#00ff00", "#0000ff")
    for labels in (("SOY", "corn"), (20, 10)):
        frame = features((box(0, 1, 0, 1), labels[0]), (box(1, 2, 0, 1), labels[1]))
        training = read_training(frame, GRID, legend=read_legend(path))
        assert training.legend.names == ("Corn", "Soy")
        assert painted(training)[:2, 0].tolist() == [20, 10]
    with pytest.raises(GeohmmError, match="legend lacks: rice"):
        read_training(features((box(0, 1, 0, 1), "rice")), GRID, legend=read_legend(path))
    path.write_text("name\nSoy\nCorn\n")
    with pytest.raises(GeohmmError, match="legend lacks: 0"):
        read_training(features((box(0, 1, 0, 1), 0), (box(1, 2, 0, 1), 1)), GRID, legend=read_legend(path))
    path.write_text("value,name\n1,Soy\n1,Corn\n")
    with pytest.raises(GeohmmError, match="line 3"):
        read_legend(path)


@pytest.mark.parametrize(("inner", "outer"), [("fields/a.shp", "a.zip"), ("doc.kml", "a.kmz")])
def test_zipped_layers(tmp_path, inner, outer):
    (tmp_path / "packed/fields").mkdir(parents=True)
    frame = features((box(0, 4, 0, 5), "soy"), (box(9, 12, 0, 5), "corn")).rename(columns={"crop": "Name"})
    frame.to_crs(4326).to_file(tmp_path / "packed" / inner)
    shutil.move(shutil.make_archive(tmp_path / "made", "zip", tmp_path / "packed"), tmp_path / outer)
    assert read_training(tmp_path / outer, GRID).counts.tolist() == [15, 20]


@pytest.mark.parametrize("codes", [(3301010101, 3301060000), (1.1, 1.2)])
def test_codes_that_no_pixel_can_hold_are_names(codes):
    legend = read_training(features((box(0, 4, 0, 5), codes[0]), (box(9, 12, 0, 5), codes[1])), GRID).legend
    assert (legend.values, legend.names) == ((1, 2), tuple(map(str, codes)))


def test_codes_and_names_are_both_kept():
    frame = features((box(0, 1, 0, 1), "Water"), (box(1, 2, 0, 1), "Forest"), (box(2, 3, 0, 1), "forests"))
    frame = frame.rename(columns={"crop": "Classname"}).assign(
        Classvalue=[7, 30, 30], RED=[9, 1, 1], Classcode=""
    )
    for field in (None, "classname", "classvalue"):
        training = read_training(frame, GRID, field=field)
        assert (training.legend.names, painted(training)[:3, 0].tolist()) == (
            ("Water", "Forest"),
            [7, 30, 30],
        )
    training = read_training(frame, GRID, field="classvalue", legend=read_legend({1: "forest", 2: "water"}))
    assert painted(training)[:3, 0].tolist() == [2, 1, 1]


def test_each_part_of_a_dissolved_class_is_a_patch():
    frame = features((box(0, 4, 0, 5), "a"), (box(9, 12, 0, 5), "a"), (box(20, 21, 0, 5), "b"))
    assert sorted(
        np.bincount(read_training(frame.dissolve("crop", as_index=False), GRID).pixels.patches)
    ) == [
        5,
        15,
        20,
    ]


def test_rejected_pixels_of_an_earlier_map_train_no_class():
    earlier = as_map(np.resize([0, 1, 254], (40, 50)), "ab", crs=UTM, transform=at())
    assert read_training(earlier, GRID).legend.names == ("a", "b")


def test_arithmetic_on_a_map_leaves_no_stale_names():
    earlier = as_map(np.resize([0, 1, 2], (40, 50)), "abc", crs=UTM, transform=at())
    assert read_training((earlier == 3).astype("u1") + 1, GRID).legend.names == ("1", "2")


def test_another_program_s_unclassified_pixels_train_no_class():
    flags = {"flag_values": [0, 1, 2], "flag_meanings": "Unclassified soy corn", "_FillValue": 255}
    labels = GRID.wrap(np.resize(np.uint8([0, 1, 2]), (40, 50))).assign_attrs(flags)
    assert read_training(labels, GRID).legend.names == ("soy", "corn")


def test_labels_in_a_geopackage_raster_or_in_one_band_of_a_file(tmp_path):
    labels = np.resize(np.uint16([1, 2, 7]), (40, 50))
    rasterio.shutil.copy(write(tmp_path / "a.tif", labels), tmp_path / "a.gpkg", driver="GPKG")
    write(tmp_path / "b.tif", np.stack([labels * 0, labels]))
    for source in (tmp_path / "a.gpkg", f"{tmp_path}/b.tif:2"):
        np.testing.assert_array_equal(painted(read_training(source, GRID)), labels)
