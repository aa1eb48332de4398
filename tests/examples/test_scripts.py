"""The example scripts and the benchmarks still run."""

import runpy
import sys
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pytest

import geohmm
from tests.benchmarks import accuracy, analysis, kernels, season, speed
from tests.farm import Farm

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(farm, monkeypatch):
    def run_script(name, *arguments):
        monkeypatch.chdir(farm)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(EXAMPLES / name, run_name="__main__")

    return run_script


def test_analyst_script(run):
    run("analyst_script.py", "image.tif", "fields.gpkg", "crop", ".")
    found, true = pd.read_csv("areas.csv"), geohmm.areas("truth.tif")
    assert list(found["hectares"]) == pytest.approx(
        list(true["hectares"]), rel=0.15
    )  # one image maps 9 in 10


def test_crop_area_map(run):
    run("crop_area_map.py", "image.tif", "fields.gpkg", "districts.gpkg", "district", ".")
    fields, districts = gpd.read_file("crop_fields.gpkg"), gpd.read_file("crop_areas.gpkg")
    assert fields["hectares"].min() >= 1
    assert districts["maize_ha"].sum() == pytest.approx(
        fields.query("name == 'maize'")["hectares"].sum(), abs=0.1
    )


@pytest.mark.slow
def test_compare_methods(run, capsys):
    run("compare_methods.py", ".", ".")
    errors = {line.split()[0]: float(line.split()[1][:-1]) for line in capsys.readouterr().out.splitlines()}
    assert errors["bp"] < errors["cep"] < errors["ml"] and Path("methods.png").exists()


def table(printed):
    return {cells[1].strip(): cells[-2] for line in printed.splitlines() if len(cells := line.split("|")) > 2}


@pytest.mark.slow
def test_the_speed_benchmark_scores_each_tool(tmp_path, capsys):
    speed.main([str(tmp_path), "peers", "--size", "512", "--repeats", "1"])
    errors = table(capsys.readouterr().out)
    assert float(errors["geohmm"]) < float(errors["qda"]) < 15


@pytest.mark.slow
def test_the_season_benchmark_scores_each_tool(tmp_path, capsys):
    season.main([str(tmp_path), "--size", "160", "--repeats", "1"])
    errors = table(capsys.readouterr().out)
    assert float(errors["geohmm"]) < float(errors["forest"]) < 50


@pytest.mark.slow
def test_the_accuracy_benchmark_scores_each_method(tmp_path, capsys):
    Farm(200, classes=3).write(tmp_path)
    accuracy.main([str(tmp_path), "--splits", "1"])
    errors = table(capsys.readouterr().out)
    assert float(errors["bp (the default)"]) < float(errors["ml, normal"])


def test_the_analysis_benchmark_times_a_command_both_ways(farm, capsys):
    analysis.main([str(farm / "truth.tif"), str(farm), "recode", "--repeats", "1"])
    assert float(table(capsys.readouterr().out)["recode"]) > 0


@pytest.mark.slow
def test_the_kernel_benchmark_rates_each_method(capsys):
    kernels.main(size=120)
    assert {"bp, normal", "cep, weibull", "scalar cep, normal"} < set(table(capsys.readouterr().out))
