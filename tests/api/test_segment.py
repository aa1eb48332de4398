"""`segment`, `fit` and `demo` as users call them."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import rasterio
from click.testing import CliRunner
from sklearn.ensemble import RandomForestClassifier

import geohmm
from geohmm.cli.main import main
from tests.farm import Farm
from tests.scenes import fields, kappa, patches

IMAGE, TRUTH, _ = fields((90, 100), apart=1.2)


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("farm")
    Farm(300).write(folder)
    return folder


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read().squeeze()


def test_the_command_writes_what_python_returns_on_the_input_grid(farm, tmp_path):
    names = {"-o": "map.tif", "--confidence": "c.tif", "--probabilities": "p.tif", "--save-model": "m.json"}
    outputs = [part for option, name in names.items() for part in (option, tmp_path / name)]
    done = command("segment", farm / "image.tif", "--train", farm / "train.tif", *outputs)
    result = geohmm.segment(farm / "image.tif", train=farm / "train.tif")
    assert done.exit_code == 0 and "held-out accuracy" in done.stdout and "held-out" not in done.stderr
    np.testing.assert_array_equal(read(tmp_path / "map.tif"), result.labels)
    np.testing.assert_array_equal(read(tmp_path / "c.tif"), result.confidence)
    np.testing.assert_array_equal(read(tmp_path / "p.tif"), result.probabilities)
    assert geohmm.load_model(tmp_path / "m.json") == result.model
    with rasterio.open(farm / "image.tif") as image, rasterio.open(tmp_path / "map.tif") as labels:
        assert (labels.crs, labels.transform, labels.nodata) == (image.crs, image.transform, 0)
    assert json.loads(geohmm.open_map(tmp_path / "map.tif").geohmm_run)["settings"]["method"] == "bp"
    assert (result.labels.values == read(farm / "truth.tif")).mean() > 0.93


def test_fit_then_apply(farm, tmp_path):
    assert not command("fit", farm / "image.tif", "--classes", 4, "-o", tmp_path / "m.json", "-q").output
    command("segment", farm / "image.tif", "--model", tmp_path / "m.json", "-o", tmp_path / "map.tif")
    np.testing.assert_array_equal(
        read(tmp_path / "map.tif"), geohmm.segment(farm / "image.tif", classes=4).labels
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "give --train"),
        ("--classes 1", "--classes"),
        ("--classes 251", "250"),
        ("--classes many", "--classes"),
        ("--classes 3 --train TRAIN", "give one"),
        ("--classes 3 --beta 1", "--method icm"),
        ("--classes 3 --holdout 0.3", "needs --train"),
        ("--classes 3 --tol nan", "--tol"),
        ("--classes 3 --priors 1,2", "3 positive numbers"),
        ("--classes 3 --priors training", "needs --train"),
        ("--classes 3 --init TRAIN", "6 classes"),
        ("--classes 3 --init kmaens", "kmeans"),
        ("--classes 70 --method cep", "at most 64"),
        ("--classes 3 --confidence OUT", "same name"),
        ("--classes 3 --save-model IMAGE --overwrite", "change the input"),
        ("--classes 3 --workers 2 --scheduler x", "give one"),
        ("--model missing.json", "missing.json"),
        ("--classes 3 --method magic", "magic"),
    ],
)
def test_bad_options_give_one_line_and_no_file(farm, tmp_path, arguments, cause):
    names = {"TRAIN": farm / "train.tif", "IMAGE": farm / "image.tif", "OUT": tmp_path / "map.tif"}
    done = command(
        "segment", names["IMAGE"], "-o", names["OUT"], *(names.get(a, a) for a in arguments.split())
    )
    assert done.exit_code and cause in done.stderr and done.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("image", "cause"),
    [(np.full((20, 20), np.nan), "nodata"), (np.ones((20, 20)), "1 distinct"), (np.eye(2) + 1, "too few")],
)
def test_a_scene_that_cannot_be_clustered_is_refused(image, cause):
    with pytest.raises(geohmm.GeohmmError, match=cause):
        geohmm.segment(image, classes=3)


def test_a_class_that_lies_wholly_on_nodata_is_named():
    with pytest.raises(geohmm.GeohmmError, match="of pasture are nodata"):
        geohmm.segment(
            np.where(TRUTH == 2, np.nan, IMAGE), train=patches(TRUTH), legend=Farm(classes=3).legend
        )


def test_a_class_that_no_pixel_gets_is_named(caplog):
    model = geohmm.fit(IMAGE, train=patches(TRUTH), legend=Farm(classes=3).legend)
    geohmm.segment(IMAGE, model=model, priors=[1, 1, 1e-30])
    assert "Hardly any pixel has class soybean" in caplog.text


def test_priors_move_the_border_between_classes():
    shares = [
        (geohmm.segment(IMAGE, train=patches(TRUTH), method=method, priors=priors).labels == 2).mean()
        for method in ("ml", "icm")
        for priors in ("equal", "1, 4, 1")
    ]
    assert shares[0] < shares[1] and shares[2] < shares[3]
    counts = np.bincount(patches(TRUTH).ravel())[1:]
    np.testing.assert_allclose(
        geohmm.fit(IMAGE, train=patches(TRUTH), priors="training").priors, counts / counts.sum()
    )


def test_holdout_keeps_whole_patches_out_of_training(farm):
    whole, split = (
        geohmm.segment(farm / "image.tif", train=farm / "train.tif", holdout=h) for h in (None, 0.3)
    )
    assert whole.holdout is None and split.holdout.overall_accuracy > 0.8
    held = split.holdout.confusion.sum().to_numpy()
    np.testing.assert_array_equal(split.training["pixels"] + held, whole.training["pixels"])
    assert 0.1 < held.sum() / whole.training["pixels"].sum() < 0.5


def test_the_training_table_names_classes_that_are_alike():
    truth = np.where((TRUTH == 3) & (np.indices(TRUTH.shape)[1] >= 50), 4, TRUTH)
    table = geohmm.segment(IMAGE + 5 * TRUTH, train=patches(truth)).training
    assert list(table["hard_to_tell_from"]) == ["", "", "4", "3"]


def test_a_classifier_and_its_probabilities_give_one_better_map():
    train, names = patches(TRUTH), np.array(["", "barley", "maize", "oats"])
    forest = RandomForestClassifier(20, random_state=0).fit(IMAGE[:, train > 0].T, names[train[train > 0]])
    probabilities = forest.predict_proba(IMAGE.reshape(2, -1).T).T.reshape(3, *TRUTH.shape).astype(np.float32)
    result = geohmm.segment(IMAGE, emission=forest)
    assert result.model.legend.names == ("barley", "maize", "oats")
    np.testing.assert_array_equal(
        geohmm.segment(probabilities, from_probabilities=True).labels, result.labels
    )
    assert kappa(result.labels, TRUTH) > kappa(probabilities.argmax(0) + 1, TRUTH) + 0.15
    percent = np.round(100 * probabilities).astype(np.uint8)
    labels = geohmm.segment(percent, from_probabilities=True, nodata=0).labels.values
    assert labels.all() and kappa(labels, result.labels) > 0.97


def test_icm_starts_from_a_given_map():
    stripes = (np.indices(TRUTH.shape)[1] // 10 % 3 + 1).astype(np.uint8)
    result = geohmm.segment(IMAGE, train=patches(TRUTH), method="icm", beta=50, init=stripes)
    np.testing.assert_array_equal(result.labels, stripes)


@pytest.mark.parametrize("start", ["kmeans", "random", "mixture"])
def test_each_start_finds_clear_clusters(start):
    image, truth, _ = fields((90, 90), classes=2, apart=3)
    assert kappa(geohmm.segment(image, classes=2, init=start).labels, truth) > 0.95


@pytest.mark.slow
def test_the_demo_maps_well_and_refuses_to_overwrite(tmp_path):
    done = command("demo", tmp_path)
    assert "soybean" in done.stdout and (tmp_path / "report.html").exists()
    assert float(re.search(r"Overall accuracy ([\d.]+)%", done.stdout)[1]) > 90
    assert "--overwrite" in command("demo", tmp_path).stderr


def test_help_and_import_load_nothing_heavy():
    code = "import sys, geohmm.cli.main; print({'numpy', 'numba', 'xarray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert command("segment", "--help").stdout.index("--train") < command("segment", "--help").stdout.index(
        "--seed"
    )


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("fill", [0, -9999, "scaled"])
def test_an_undeclared_collar_of_an_array_gets_no_class(farm, fill, lazy):
    scene, collar = geohmm.open_scene(farm / "image.tif"), read(farm / "truth.tif") == 0
    scene = scene if lazy else scene.compute()
    if fill == "scaled":
        scene = scene.fillna(-0.1)
    else:
        scene = np.where(collar, fill, (1e4 * scene.fillna(0)).data.astype(np.int16))
    np.testing.assert_array_equal(geohmm.segment(scene, classes=3, max_iter=2).labels == 0, collar)


def test_smoothing_eases_off_rather_than_lose_a_cluster():
    noise = np.random.default_rng(0).integers(1, 100, (12, 12))
    assert set(geohmm.segment(noise, classes=4).labels.values.flat) == {1, 2, 3, 4}


def test_a_family_is_not_fitted_to_one_pixel():
    train = patches(TRUTH) * (TRUTH != 2)
    train[tuple(np.argwhere(TRUTH == 2)[0])] = 2
    with pytest.raises(geohmm.GeohmmError, match="one training pixel of 2"):
        geohmm.segment(IMAGE, train=train, emission="gamma")


def test_a_small_island_is_not_taken_for_faulty_pixels():
    island, _, _ = fields((120, 130), apart=3)
    sea = np.random.default_rng(0).normal(1, 0.02, (2, 900, 900))
    sea[:, :120, :130] = island
    labels = geohmm.segment(sea, classes=4, tol=0.01).labels.values
    assert np.isin(labels[125:], labels[:115, :125]).mean() < 0.001
