"""Class codes pass through probabilities, and a map may be one band of a file."""

import numpy as np
import pytest
import rasterio
import rioxarray
import shapely
import xarray as xr

import geohmm
from geohmm import GeohmmError
from geohmm.legend import Legend
from tests.analysis.layers import zone_layer
from tests.outputs.maps import EQUAL_AREA, THIRTY_METRES, as_map, command, fields, legend_of

LEGEND = {0: "water", 4: "soy", 9: "9", 300: "maize"}
INDICES = fields((42, 42), speckle=0, holes=0)
CODES = np.array(list(LEGEND))[INDICES]
MAP = as_map(INDICES, LEGEND.values(), values=list(LEGEND))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probabilities")
    image = MAP.copy(data=INDICES + np.random.default_rng(0).normal(5, 0.05, MAP.shape)).drop_attrs(
        deep=False
    )
    legend = Legend(tuple(LEGEND), tuple(LEGEND.values()), ("#000001", "#000002", "#000003", "#000004"))
    result = geohmm.segment(image, train=MAP, legend=legend, method="ml", probabilities=folder / "p.tif")
    geohmm.to_raster(result.probabilities, folder / "p.zarr")
    return result, folder


FORMS = {
    "tif": lambda result, folder: folder / "p.tif",
    "zarr": lambda result, folder: folder / "p.zarr",
    "array": lambda result, folder: result.probabilities,
    "shuffled": lambda result, folder: (result.probabilities.compute()[[2, 0, 3, 1]] * 100).assign_attrs(
        result.probabilities.attrs
    ),
    "scene": lambda result, folder: geohmm.open_scene(folder / "p.tif"),
    "rioxarray": lambda result, folder: rioxarray.open_rasterio(folder / "p.tif").load(),
    "xarray": lambda result, folder: xr.open_zarr(folder / "p.zarr", decode_coords="all")["probabilities"],
}


@pytest.mark.parametrize("form", FORMS)
def test_codes_and_colours_pass_through_probabilities(first, form):
    source = FORMS[form](*first)
    again = geohmm.segment(source, from_probabilities=True)
    maps = geohmm.years({2023: source, 2024: again.probabilities}).maps
    for labels in again.labels, geohmm.segment(source, model=again.model).labels, *maps.values():
        assert legend_of(labels) == first[0].model.legend
        np.testing.assert_array_equal(labels, CODES)
    layer = zone_layer([shapely.box(0, 0, 7, 7), shapely.box(7, 0, 14, 7)], crop=[CODES[0, 0], CODES[0, 0]])
    found = geohmm.parcels(source, layer, declared="crop")
    assert found["agrees"].tolist() == [True, CODES[0, 0] == CODES[0, 7]]


def test_a_legend_renames_the_stored_codes_and_a_new_class_gets_the_next(first):
    result, folder = first
    names = {0: "agua", 4: "soja", 9: "otro", 300: "maíz"}
    renamed = geohmm.segment(folder / "p.tif", from_probabilities=True, legend=names)
    assert renamed.model.legend.names == tuple(names.values())
    np.testing.assert_array_equal(renamed.labels, CODES)
    foreign = result.probabilities.drop_attrs(deep=False).assign_coords(band=["rice", "Soy", "9", "maize"])
    found = geohmm.years([foreign, folder / "p.tif"]).maps["1"]
    np.testing.assert_array_equal(found, np.where(CODES == 0, 301, CODES))


def write_stack(path, rows=slice(0, 42)):
    bands = np.stack([np.full_like(INDICES, 87), INDICES + 1])[:, rows]
    transform = rasterio.Affine(30, 0, THIRTY_METRES.c, 0, -30, THIRTY_METRES.f - 30 * rows.start)
    with rasterio.open(
        path, "w", "GTiff", 42, bands.shape[1], 2, EQUAL_AREA, transform, "uint8", 255
    ) as file:
        file.write(bands)
        file.descriptions = "probability", "classification"
    names = "".join(f"<Category>{name}</Category>" for name in ["", *"abcd"])
    band = f'<PAMRasterBand band="2"><CategoryNames>{names}</CategoryNames></PAMRasterBand>'
    path.with_suffix(".tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    return path


@pytest.mark.parametrize("band", ["2", "classification"])
def test_a_map_may_be_a_band_with_its_own_names(tmp_path, band):
    source, plain = f"{write_stack(tmp_path / 'a.tif')}:{band}", as_map(INDICES)
    assert geohmm.areas(source).equals(geohmm.areas(plain))
    assert geohmm.assess(plain, source).overall_accuracy == 1
    assert geohmm.change(source, source).equals(geohmm.change(plain, plain))
    assert geohmm.extract(plain.drop_attrs(deep=False), train=source)["class"].tolist() == [
        "abcd"[index] for index in INDICES.ravel()
    ]
    assert legend_of(f"{tmp_path}/a.tif:1").names == ("87",)
    zone_layer([shapely.box(0, 0, 7, 7)]).to_file(layer := tmp_path / "fields.gpkg")
    command("sieve", source, "--min-area", 1, "-o", tmp_path / "sieved.tif")
    command("parcels", source, "--parcels", layer, "-o", tmp_path / "parcels.csv")
    for name in "polygonize", "sample":
        command(name, source, "-o", tmp_path / f"{name}.gpkg")
    for name in "report", "recode":
        extra = ("--legend", tmp_path / "sieved.qml", "-o", tmp_path / "r.tif")
        command(name, source, *(extra if name == "recode" else ("-o", tmp_path / "r.html")))


def test_a_band_of_tiles_and_a_variable_of_a_store(tmp_path):
    for top in 0, 21:
        write_stack(tmp_path / f"tile{top}.tif", slice(top, top + 21))
    both = xr.Dataset({"crop": as_map(INDICES).drop_attrs(deep=False), "other": MAP.drop_attrs(deep=False)})
    both.to_zarr(tmp_path / "a.zarr", zarr_format=2)
    both.to_dataarray("band").to_dataset(name="stack").to_zarr(tmp_path / "b.zarr", zarr_format=2)
    both.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    for source in "/tile*.tif:2", ":classification", "/a.zarr:crop", "/b.zarr:crop", "/a.nc:crop":
        np.testing.assert_array_equal(geohmm.open_map(f"{tmp_path}{source}"), INDICES + 1)
    for source in "tile0.tif", "tile0.tif:3", "a.zarr", "a.zarr:3":
        with pytest.raises(GeohmmError, match=r"FILE:1|lacks band|a\.zarr:"):
            geohmm.open_map(tmp_path / source)


def test_a_file_that_lends_a_band_is_not_written_over(tmp_path):
    path = write_stack(tmp_path / "a.tif")
    with pytest.raises(GeohmmError, match="would change the input"):
        geohmm.sieve(f"{path}:2", 1, output=path, overwrite=True)
    with pytest.raises(GeohmmError, match="would change the input"):
        geohmm.segment(MAP, path, train=f"{path}:2", overwrite=True)
