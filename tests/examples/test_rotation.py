"""The example of several years."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import geohmm
from tests.farm import Farm, FarmSeason


@pytest.mark.slow
def test_a_farm_that_keeps_its_crops_shows_less_change_than_yearly_maps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    farm, years = Farm(256, classes=3), ["2022", "2023", "2024"]
    farm.write(tmp_path)
    fields = geohmm.polygonize("truth.tif")[["name", "geometry"]][::2]
    for year in map(Path, years):
        year.mkdir()
        FarmSeason(farm, int(year.name)).write(year)
        fields.to_file(year / "fields.gpkg")
    monkeypatch.setattr(sys, "argv", ["", "out", *years])
    runpy.run_path(Path(__file__).parents[2] / "examples" / "crop_rotation.py", run_name="__main__")
    table = pd.read_csv("out/transitions.csv")
    yearly = np.array([geohmm.open_scene(f"out/probabilities/{year}.tif").values.argmax(0) for year in years])
    changed = table["pixels"][table["from"] != table["to"]].sum()
    assert changed < 0.75 * (yearly[1:] != yearly[:-1]).sum()
    assert geohmm.assess("out/2023.tif", "truth.tif").overall_accuracy > 0.9
    assert Path("out/points_to_check.gpkg").exists()
