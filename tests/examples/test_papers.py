"""The papers' experiments, each with --quick."""

import importlib
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from tests.io.made import write
from tests.scenes import fields

SCRIPTS = Path(__file__).parents[2] / "examples" / "papers"


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    """Runs a script, checks that it drew its figure, and returns its table of runs."""

    def run(name, *arguments):
        folder = tmp_path / "results"
        monkeypatch.syspath_prepend(SCRIPTS)
        monkeypatch.setattr("sys.argv", [name, str(folder), *map(str, arguments), "--quick"])
        runpy.run_path(str(SCRIPTS / f"{name}.py"), run_name="__main__")
        assert imread(folder / f"{name}.png")[..., :3].std() > 0.05
        return pd.read_csv(folder / f"{name}.csv")

    return run


def test_selectors_beat_single_pixels_and_identify_families(experiment):
    runs = experiment("families").set_index("method")
    assert runs["kappa"].drop("ML").min() > runs["kappa"]["ML"] > 0.4
    assert list(runs["identified"].dropna().index) == ["CEP select-bayes", "CEP select-ks", "CEP select-kl"]


def test_families_count_as_identified_only_in_the_matching_state(experiment, monkeypatch):
    """Only states 1 and 3 are skewed left, as a Weibull is, and they become clusters 2 and 4."""
    monkeypatch.syspath_prepend(SCRIPTS)
    common, rng = importlib.import_module("common"), np.random.default_rng(0)
    truth = np.repeat([3, 1, 4, 2], 24)[:, None].repeat(96, 1)
    skewed_left, skewed_right = rng.weibull(12, truth.shape), rng.wald(1, 144, truth.shape)
    image = np.where(truth % 2, skewed_left, skewed_right) * 3.0 ** np.array([0, 2, 1, 4, 3])[truth]
    drawn = ["weibull", "none", "weibull", "none"]
    monkeypatch.setattr(common, "four_states", lambda *_: (image, truth, drawn))
    assert experiment("families")["identified"].dropna().tolist() == [0.5] * 3


@pytest.mark.slow
def test_the_logo_appears_as_the_means_separate(experiment):
    kappa = experiment("logo").pivot_table("kappa", "method", "difference")
    assert (kappa[15] > kappa[5]).all()
    assert kappa[15]["ML"] == pytest.approx(0.866, abs=0.03)  # 2 Phi(1.5) - 1
    assert kappa[15].drop("ML").min() > 0.93


def test_cameraman_settles(experiment, tmp_path):
    pytest.importorskip("skimage", reason="install geohmm[examples]")
    runs = experiment("cameraman")
    changes = pd.read_csv(tmp_path / "results" / "cameraman_changes.csv", index_col="iteration")
    for method, last in runs.groupby("method")["iterations"].max().drop("ML").items():
        assert changes[method][last] < changes[method].max() / 10


def test_timing_has_every_published_method_and_number_of_states(experiment):
    pytest.importorskip("skimage", reason="install geohmm[examples]")
    runs = experiment("timing").pivot_table(["seconds", "iterations"], "method", "states")
    assert runs.shape == (4, 4)
    assert (runs["iterations"].loc["ML"] == 1).all()
    assert (runs["seconds"].loc["PCVT"] > runs["seconds"].loc["ML"]).all()


def test_random_starts_differ_more_than_default_ones(experiment):
    spread = experiment("starts").groupby(["init", "method"])["kappa"].std()
    assert spread["mixture"].median() < min(spread["random"].median(), 0.05)


@pytest.mark.slow
def test_every_method_and_family_maps_the_named_band(experiment, tmp_path):
    image, truth, _ = fields((48, 48), bands=1, apart=4)
    noise = np.random.default_rng(1).normal(10, 1, image.shape).astype(np.float32)
    write(tmp_path / "scene.tif", np.concatenate([noise, image]))
    write(tmp_path / "truth.tif", truth[None])
    runs = experiment("landsat", tmp_path / "scene.tif", "--band", 2, "--reference", tmp_path / "truth.tif")
    assert (runs["method"].nunique(), runs["emission"].nunique()) == (6, 9)
    assert runs["kappa"].min() > 0.85


def test_a_scene_of_several_bands_needs_one_named(experiment, tmp_path, capsys):
    write(tmp_path / "scene.tif", fields((16, 16))[0])
    with pytest.raises(SystemExit):
        experiment("landsat", tmp_path / "scene.tif")
    assert "one of the bands 1, 2 with --band" in capsys.readouterr().err


@pytest.mark.slow
def test_conversion_gives_a_head_start(experiment):
    error = experiment("conversion").pivot_table("error", "shape", ["iteration", "converted"])
    assert len(error) == 5
    smooth = error.drop("Chess")  # whose squares are only 8 pixels wide here
    assert (smooth[1][True] < smooth[1][False]).all()
    assert (smooth[5] < smooth[1]).all(axis=None)
    assert smooth[5].max(axis=None) < 0.05
