"""Files that release 0.2.0 wrote open whole, and give the labels and areas that they gave then."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import geohmm

FILES = Path(__file__).with_name("v0_2_0")
THEN = np.load(FILES / "labels.npz")
CROPS = {1: "maize", 2: "pasture", 5: "soybean", 9: "woodland"}
SEASON = str(FILES / "season_*.tif")
INPUTS = {
    "texture": FILES / "scene.tif",
    "season": SEASON,
    "season_normal": SEASON,
    "season_clusters": SEASON,
}


def test_the_pinned_models_have_a_texture_and_a_perceptron():
    assert json.loads((FILES / "texture.json").read_text())["emission"]["texture"]
    assert json.loads((FILES / "season.json").read_text())["emission"]["network"]


@pytest.mark.parametrize("name", INPUTS)
def test_a_model_gives_the_same_labels_and_confidence_even_after_it_is_saved_again(name, tmp_path):
    model = geohmm.load_model(FILES / f"{name}.json")
    model.save(tmp_path / "again.json")
    assert geohmm.load_model(tmp_path / "again.json") == model
    result = geohmm.segment(INPUTS[name], model=tmp_path / "again.json")
    # Another kind of processor may round a near tie the other way.
    assert np.count_nonzero(result.labels.values != THEN[name]) <= 2
    np.testing.assert_allclose(result.confidence.values[::6, ::6], THEN[f"{name}_confidence"], atol=0.01)
    np.testing.assert_allclose(model.means, THEN[f"{name}_means"], rtol=1e-5, atol=1e-7)
    if name != "season_clusters":
        assert dict(zip(model.legend.values, model.legend.names, strict=True)) == CROPS


def test_extracted_samples_train_a_map_with_their_classes():
    result = geohmm.segment(SEASON, train=FILES / "samples.parquet")
    assert dict(zip(result.model.legend.values, result.model.legend.names, strict=True)) == CROPS
    assert result.training["pixels"].sum() == len(pd.read_parquet(FILES / "samples.parquet"))
    assert np.mean(result.labels.values != THEN["truth"]) < 0.05


def test_a_map_has_its_labels_legend_and_areas():
    labels, then = geohmm.open_map(FILES / "map.tif"), pd.read_csv(FILES / "areas.csv")
    np.testing.assert_array_equal(labels.values, THEN["map"])
    assert labels.rio.crs == "EPSG:32721"
    table = geohmm.areas(FILES / "map.tif")
    assert list(table["name"]) == [*CROPS.values(), "(rejected)"]
    np.testing.assert_allclose(table["hectares"], then["hectares"])


@pytest.mark.parametrize("name", ["points.gpkg", "points.csv"])
@pytest.mark.parametrize(
    ("zones", "saved"), [(None, "areas.csv"), (FILES / "zones.geojson", "districts.csv")]
)
def test_a_sample_by_zones_gives_the_same_estimates(name, zones, saved):
    table = geohmm.areas(FILES / "map.tif", reference=FILES / name, zones=zones)
    columns = ["estimate_ha", "low_ha", "high_ha"]
    np.testing.assert_allclose(table[columns].astype(float), pd.read_csv(FILES / saved)[columns], rtol=1e-6)
