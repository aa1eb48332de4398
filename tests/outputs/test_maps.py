import dask
import numpy as np
import psutil
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
from affine import Affine

from geohmm import GeohmmError, areas, open_map, to_raster
from geohmm.io.maps.open import LabelMap
from geohmm.io.raster.grid import compose
from tests.outputs.maps import THIRTY_METRES, as_map, command, fields, legend_of, write_plain


def test_labels_are_lazy_and_carry_cf_flags():
    def refuse(*_, **__):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        labels = as_map(fields((9, 9), 2), ["winter wheat", "soy"], values=(3, 8))
    assert labels.attrs["flag_values"].tolist() == [3, 8]
    assert labels.attrs["flag_meanings"] == "winter_wheat soy"


@pytest.mark.parametrize(
    ("dtype", "gap", "declared"),
    [("uint8", 255, 255), ("int16", -9999, -9999), ("uint32", 0, 0), ("float32", np.nan, None),
     ("float32", -3.4028235e38, -3.4028235e38), ("float64", -1, -1)],
)  # fmt: skip
def test_any_label_raster_opens(tmp_path, dtype, gap, declared):
    table = areas(write_plain(tmp_path / "a.tif", np.array([[5, 5, 9, gap]], dtype), nodata=declared))
    assert dict(zip(table["name"], table["pixels"], strict=True)) == {"5": 2, "9": 1, "(no data)": 1}


def test_without_nodata_zero_is_a_class_and_a_mask_is_honoured(tmp_path):
    path = write_plain(tmp_path / "a.tif", np.array([[0, 0, 1, 1]], "uint8"))
    assert areas(path)["pixels"].tolist() == [2, 2]
    with rasterio.open(path, "r+") as file:
        file.write_mask(np.array([[True, True, True, False]]))
    assert areas(path)["pixels"].tolist() == [2, 1, 1]


@pytest.mark.parametrize("kept", ["categories", "table", "dbf"])
def test_other_softwares_names_and_colours_are_read(tmp_path, kept):
    to_raster(as_map(fields((9, 9)), ["a", "Maíz", "c", "d"]), tmp_path / "ours.tif")
    path = write_plain(tmp_path / "theirs.tif", np.array([[2, 4]], "uint8"))
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {2: (1, 2, 3), 4: (255, 0, 0), 7: (9, 9, 9)})
    for ending in [".vat.dbf", ".vat.cpg"] if kept == "dbf" else [".aux.xml"]:
        text = (tmp_path / f"ours.tif{ending}").read_bytes()
        unwanted = b"CategoryNames" if kept == "table" else b"GDALRasterAttributeTable"
        (tmp_path / f"theirs.tif{ending}").write_bytes(text.replace(unwanted, b"Other"))
    legend = legend_of(path)
    assert (legend.values, legend.names, legend.colours) == ((2, 4), ("Maíz", "d"), ("#010203", "#ff0000"))


def test_a_masked_and_sliced_map_keeps_its_legend():
    labels = as_map(fields((30, 30)))
    part = labels.where(labels != 2)[3:20, 5:]
    table = areas(part).set_index("name")
    assert (table.loc["a", "pixels"], table.loc["b", "pixels"]) == ((part == 1).sum().compute(), 0)


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.full((2, 2), 0.5), "not a class code"), (np.ones((3, 2, 2), int), "several bands"),
     (np.arange(10_000).reshape(100, 100), "not a label map")],
)  # fmt: skip
def test_images_are_not_taken_for_maps(array, message):
    with pytest.raises(GeohmmError, match=message):
        legend_of(open_map(xr.DataArray(array)))


def pixels_by_name(labels, **options):
    source = LabelMap.of(labels, **options)
    return {source.key.name_of(value): count for value, count in source.count().items()}


ROW = np.array([[255, 0, 0, 1, 2, 2, 2]])  # a gap, then a a b c c c, whose codes are 1 to 3


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda a: (a == 3).astype("u1"), {"0": 4, "1": 3}),
        (lambda a: a == 1, {"0": 5, "1": 2}),
        (lambda a: a.isin([1, 2]) * 1, {"0": 4, "1": 3}),
        (lambda a: a * 10, {"0": 1, "10": 2, "20": 1, "30": 3}),
        (lambda a: a.where(a > 0) + 1, {"2": 2, "3": 1, "4": 3}),
        (lambda a: a.where(a != 2)[:, :5], {"a": 2, "c": 1}),
        (lambda a: a.astype("int32").T, {"a": 2, "b": 1, "c": 3}),
        (lambda a: a[:, :4].copy(), {"a": 2, "b": 1}),
        (lambda a: a.copy(data=np.array([[0, 2, 2, 2, 2, 2, 3]], "u1")), {"b": 5, "c": 1}),
    ],
)
def test_names_and_nodata_outlive_selection_but_not_arithmetic(change, expected, in_memory):
    labels = as_map(ROW, "abc")
    assert pixels_by_name(change(labels.compute() if in_memory else labels)) == expected


def test_a_shift_of_codes_is_seen_in_a_lazy_map_and_refused_in_memory(tmp_path):
    labels = as_map(ROW[:, 1:], "abc")
    assert pixels_by_name(labels - 1) == {"0": 2, "1": 1, "2": 3}
    assert pixels_by_name((labels + 1).rio.write_nodata(2)) == {"3": 1, "4": 3}
    assert pixels_by_name(labels.where(labels != 2, 3)) == {"a": 2, "c": 4}
    with xr.set_options(keep_attrs=True), pytest.raises(GeohmmError, match="may no longer hold"):
        open_map(labels.compute() - 1)
    to_raster(labels / 2, tmp_path / "halves.tif")
    with rasterio.open(tmp_path / "halves.tif") as file:
        assert file.read(1)[0, 0] == 0.5 and "GEOHMM_LEGEND" not in file.tags()
    labels += 1
    assert pixels_by_name(labels) == {"2": 2, "3": 1, "4": 3}


@pytest.mark.parametrize(("name", "declared"), [("Unclassified", None), ("background", 9)])
def test_a_zero_that_is_named_as_a_background_is_nodata(tmp_path, name, declared):
    path = write_plain(tmp_path / "a.tif", np.array([[0, 0, 1, declared or 1]], "uint8"), nodata=declared)
    names = f"<CategoryNames><Category>{name}</Category><Category>soy</Category></CategoryNames>"
    (tmp_path / "a.tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1">{names}</PAMRasterBand></PAMDataset>'
    )
    soy = 1 if declared else 2
    assert pixels_by_name(path) == {"soy": soy}
    assert pixels_by_name(path, nodata=np.nan) == {name: 2, "soy": soy}
    assert pixels_by_name(path, nodata=1) == {}
    assert pixels_by_name(as_map(np.array([[0, 1]]), [name, "soy"], values=(0, 1))) == {name: 1, "soy": 1}


def test_the_commands_take_nodata(tmp_path):
    path = write_plain(tmp_path / "a.tif", np.array([[0, 0, 0], [0, 1, 0]], "float32"))
    command("sieve", path, "--min-area", 1, "--nodata", 0, "-o", tmp_path / "b.tif")
    assert pixels_by_name(tmp_path / "b.tif") == {"1": 1}


def test_a_folder_of_tiles_is_one_map(tmp_path):
    codes = np.random.default_rng(0).choice(np.array([0, 1, 255], "uint8"), (8, 10))
    for row, col in (0, 0), (0, 5), (4, 0):
        place = compose(THIRTY_METRES, Affine.translation(col, row))
        write_plain(tmp_path / f"crops-{row}-{col}.tif", codes[row : row + 4, col : col + 5], transform=place)
    inside = np.concatenate([codes[:4].ravel(), codes[4:, :5].ravel()])
    expected = {str(value): (inside == value).sum() for value in (0, 1, 255)}
    assert pixels_by_name(tmp_path) == expected
    write_plain(tmp_path / "last year.tif", codes)
    assert pixels_by_name(tmp_path / "crops-*.tif") == expected
    with pytest.raises(GeohmmError, match="same ground"):
        open_map(tmp_path)
    write_plain(tmp_path / "last year.tif", codes, transform=compose(THIRTY_METRES, Affine.scale(2)))
    with pytest.raises(GeohmmError, match="not tiles of one grid"):
        open_map(tmp_path)


def test_tiles_must_agree_on_names(tmp_path):
    labels = as_map(ROW, "abc")
    to_raster(labels[:, :4], tmp_path / "west.tif")
    to_raster(labels[:, 4:], tmp_path / "east.tif")
    assert pixels_by_name(tmp_path) == {"a": 2, "b": 1, "c": 3}
    to_raster(as_map(ROW, "acb")[:, 4:], tmp_path / "east.tif", overwrite=True)
    with pytest.raises(GeohmmError, match="unlike another tile"):
        open_map(tmp_path)


def test_a_map_is_closed_after_it_is_read(tmp_path):
    assert areas(write_plain(tmp_path / "a.tif", np.ones((2, 2), "uint8")))["pixels"].tolist() == [4]
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]


@pytest.mark.parametrize("writer", ["gdal", "geozarr"])
def test_a_zarr_map_from_other_software_keeps_its_place(tmp_path, writer):
    codes, path = np.array([[1, 1, 2], [2, 2, 9]], "uint8"), tmp_path / "a.zarr"
    if writer == "geozarr":
        place = {"proj:code": "EPSG:6933", "spatial:transform": list(THIRTY_METRES[:6]), "nodata": 9}
        xr.Dataset({"crop": (("y", "x"), codes, place)}).to_zarr(path, consolidated=False)
    else:
        rasterio.shutil.copy(write_plain(tmp_path / "a.tif", codes, nodata=9), path, "Zarr")
    grid = LabelMap.of(path).grid
    assert (grid.crs.to_epsg(), grid.transform) == (6933, THIRTY_METRES)
    assert pixels_by_name(path) == {"1": 2, "2": 3}
