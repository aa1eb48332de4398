"""The chain of years against brute force, and `years` on generated rotations."""

import itertools

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from click.testing import CliRunner
from scipy.special import softmax

import geohmm
from geohmm.cli.main import main
from geohmm.engine import years as engine
from geohmm.io.legends import read_legend
from geohmm.io.years import read_rotation
from geohmm.kernels import planes
from geohmm.methods.years import Chain
from geohmm.window import Window
from tests.scenes import voronoi

NAMES = ["maize", "soy", "wood"]
ROTATION = np.array([[0.1, 0.88, 0.02], [0.8, 0.18, 0.02], [0.03, 0.02, 0.95]])
STATIC = 0.012 + 0.964 * np.eye(3)


def generated(rotation, years=4, shape=(160, 192), field_noise=0.35, pixel_noise=0.3, seed=0):
    """Calibrated probabilities (year, class, y, x) that err on whole fields too, and the truth from 1."""
    rng = np.random.default_rng(seed)
    field = np.add.outer(np.arange(shape[0]) // 8 * shape[1], np.arange(shape[1]) // 8)
    crops, probabilities, truth = rng.integers(3, size=field.max() + 1), [], []
    for _ in range(years):
        signal = np.eye(3)[crops] + rng.normal(0, field_noise, (len(crops), 3))
        signal = signal[field] + rng.normal(0, pixel_noise, (*shape, 3))
        probabilities.append(softmax(signal / (field_noise**2 + pixel_noise**2), -1).transpose(2, 0, 1))
        truth.append(crops[field] + 1)
        crops = (rng.random((len(crops), 1)) > rotation.cumsum(1)[crops]).sum(1)
    return np.array(probabilities, np.float32), np.array(truth)


def write(path, values, names=NAMES, left=0, **profile):
    path.parent.mkdir(exist_ok=True)
    place = {"crs": "EPSG:6933", "transform": rasterio.Affine(10, 0, 10 * left, 0, -10, 0)}  # equal-area
    with rasterio.open(
        path, "w", "GTiff", *values.shape[::-1], dtype=values.dtype, **place | profile
    ) as file:
        file.write(values)
        if names:
            file.descriptions = names
    return path


def written(folder, probabilities, years=None):
    years = years or range(2021, 2021 + len(probabilities))
    return [write(folder / f"p{year}.tif", own) for year, own in zip(years, probabilities, strict=True)]


def stacked(found):
    return np.array([labels.values for labels in found.maps.values()])


def one_by_one(probabilities):
    return np.array([geohmm.segment(own, from_probabilities=True).labels.values for own in probabilities])


def from_to(labels):
    return np.bincount((3 * labels[:-1] + labels[1:] - 4).ravel(), minlength=9).reshape(3, 3)


@pytest.mark.parametrize(("years", "classes", "seed"), [(2, 2, 0), (4, 3, 1), (3, 5, 2), (6, 3, 3)])
def test_a_pixels_posteriors_and_counts_equal_brute_force(years, classes, seed):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(classes, 3), years)
    shares[0, 0] *= classes == 2  # a class that the year lacks
    shares /= shares.sum(1, keepdims=True)
    sharpness = rng.uniform(0.5, 2, years)
    chain = Chain(rng.dirichlet(np.ones(classes), classes), sharpness, shares, np.ones(years - 1, int))
    logs = np.log(rng.dirichlet(np.ones(classes), years))
    own = softmax(np.where(shares > 0, logs * sharpness[:, None], -np.inf), 1)
    if years > 3:
        logs[2], own[2] = np.nan, shares[2]
    posteriors, pairs = np.zeros((years, classes)), np.zeros((years - 1, classes, classes))
    for path in map(np.array, itertools.product(range(classes), repeat=years)):
        steps = np.arange(years - 1), path[:-1], path[1:]
        weight = own[np.arange(years), path].prod() * chain.lifts[steps].prod()
        posteriors[np.arange(years), path] += weight
        pairs[steps] += weight
    evidence = planes.copy(np.array([planes.from_rows(year[None]) for year in logs]))
    totals = chain.follow(evidence, (0, 1, 0, 1))
    found = own * evidence[:, 0, :, 0] ** sharpness[:, None]
    np.testing.assert_allclose(found / found.sum(1)[:, None], posteriors / posteriors[0].sum(), atol=1e-5)
    seen = np.isfinite(logs[:-1, 0] + logs[1:, 0])
    np.testing.assert_allclose(totals.sum("pairs"), pairs[seen].sum(0) / posteriors[0].sum(), atol=1e-5)


def test_lifts_are_those_of_the_markov_chain_that_has_the_years_shares():
    shares = np.array([[0.5, 0.3, 0.2] @ np.linalg.matrix_power(ROTATION, year) for year in (0, 1, 3)])
    chain = Chain(ROTATION, np.ones(3), shares, np.array([1, 2]))
    np.testing.assert_allclose(chain.lifts * shares[1:, None], [ROTATION, ROTATION @ ROTATION])


def test_a_uniform_rotation_leaves_each_year_to_itself():
    probabilities, _ = generated(ROTATION, 3)
    probabilities[1, :, 20:50, 30:90] = np.nan
    found = geohmm.years(probabilities, rotation="uniform")
    np.testing.assert_array_equal(stacked(found), one_by_one(probabilities))


@pytest.mark.parametrize("power", [0.4, 1, 2])
def test_the_rotation_is_learnt_and_mends_the_maps_however_bold_the_classifier(power):
    probabilities, truth = generated(ROTATION)
    probabilities = probabilities**power / (probabilities**power).sum(1, keepdims=True)
    found, alone = geohmm.years(probabilities), one_by_one(probabilities)
    true_rotation = from_to(truth) / from_to(truth).sum(1, keepdims=True)
    np.testing.assert_allclose(found.rotation["probability"], true_rotation.ravel(), atol=0.04)
    assert (stacked(found) != truth).mean() < 0.7 * (alone != truth).mean()
    misplaced = [abs(from_to(labels) - from_to(truth)).sum() for labels in (stacked(found), alone)]
    assert misplaced[0] < misplaced[1] / 2


def test_false_change_goes_and_true_change_stays():
    probabilities, truth = generated(STATIC, 5, field_noise=0.25, pixel_noise=0.4)
    changes, mapped, alone = (
        (np.diff(labels.astype(int), axis=0) != 0).sum(0)
        for labels in (truth, stacked(geohmm.years(probabilities)), one_by_one(probabilities))
    )
    assert (mapped[changes == 0] > 0).mean() < (alone[changes == 0] > 0).mean() / 5
    assert (mapped[changes == 1] > 0).mean() > 0.9


def test_a_gap_stays_a_gap_and_the_chain_crosses_it():
    probabilities, truth = generated(STATIC, 4, field_noise=0.2)
    gap = np.s_[32:96, 32:96]
    probabilities[2, :, *gap] = np.nan
    probabilities[3, :, *gap] = 1 / 3  # only the years before the gap can tell
    labels = stacked(geohmm.years(probabilities))
    np.testing.assert_array_equal(labels == 0, np.isnan(probabilities[:, 0]))
    assert (labels[3][gap] == truth[3][gap]).mean() > 0.75


def test_a_lasting_line_one_pixel_wide_is_kept():
    truth = voronoi((96, 96), 2)
    truth[:, 40] = 3
    probabilities = 0.02 + 0.94 * np.eye(3, dtype=np.float32)[truth - 1].transpose(2, 0, 1)
    np.testing.assert_array_equal(stacked(geohmm.years([probabilities] * 4))[:, :, 40], 3)


def test_the_command_matches_classes_by_name_and_measures_transitions(tmp_path):
    probabilities, truth = generated(ROTATION, 3, field_noise=0.1)
    percent = np.round(100 * probabilities[2, ::-1]).astype(np.uint8)
    inputs = [
        write(tmp_path / "2023" / "p.tif", percent, ["Wood", "soy", "Maize"], nodata=0),
        write(tmp_path / "2021" / "p.tif", probabilities[0]),
        write(tmp_path / "2022" / "p.tif", probabilities[1, :2, :, 16:], NAMES[:2], left=16),
    ]
    result = CliRunner().invoke(main, ["years", *map(str, inputs), "-o", str(tmp_path / "out")])
    assert result.exit_code == 0, result.output
    maps = [geohmm.open_map(tmp_path / "out" / f"{year}_p.tif") for year in (2021, 2022, 2023)]
    assert {labels.attrs["flag_meanings"] for labels in maps} == {"maize soy wood"}
    labels = np.array(maps)
    assert (labels[::2] == truth[::2]).mean() > 0.98
    assert not labels[1, :, :16].any()
    assert set(np.unique(labels[1, :, 16:])) == {1, 2}
    table = pd.read_csv(tmp_path / "out" / "transitions.csv")
    assert table[["from_year", "to_year"]].drop_duplicates().values.tolist() == [[2021, 2022], [2022, 2023]]
    for year, _, before, after, pixels, hectares in table.itertuples(index=False):
        pair = labels[year - 2021 : year - 2019]
        assert pixels == ((pair[0] == NAMES.index(before) + 1) & (pair[1] == NAMES.index(after) + 1)).sum()
        assert hectares == pytest.approx(pixels / 100, rel=1e-4)
    assert table["pixels"].sum() == 2 * 160 * 176


def test_a_missing_year_counts_as_two_steps_and_a_saved_rotation_applies(tmp_path):
    probabilities, _ = generated(ROTATION, 5)
    inputs = written(tmp_path, probabilities[[0, 1, 3, 4]], [2020, 2021, 2023, 2024])
    learnt = geohmm.years(str(tmp_path / "p20*.tif"), tmp_path / "out")
    np.testing.assert_allclose(learnt.rotation["probability"], ROTATION.ravel(), atol=0.07)
    again = geohmm.years(
        inputs, rotation=tmp_path / "out" / "rotation.csv", legend={7: "soy", 8: "wood", 9: "maize"}
    )
    same = again.rotation.merge(learnt.rotation, on=["from", "to"])
    np.testing.assert_allclose(same["probability_x"], same["probability_y"])
    assert (stacked(again) == np.array([0, 9, 7, 8])[stacked(learnt)]).mean() > 0.999


@pytest.mark.usefixtures("small_cells")
def test_chunks_and_threads_change_no_bit_and_cells_leave_no_seams(tmp_path, monkeypatch):
    inputs = written(tmp_path, generated(ROTATION, 3)[0])
    first, second = geohmm.years(inputs, chunks=32, threads=3), geohmm.years(inputs, chunks=500, threads=1)
    np.testing.assert_array_equal(stacked(first), stacked(second))
    pd.testing.assert_frame_equal(first.rotation, second.rotation, check_exact=True)
    monkeypatch.undo()
    assert (stacked(geohmm.years(inputs)) != stacked(first)).mean() < 1e-4


def test_a_second_pass_corrects_a_sample_that_misses_part_of_the_scene(monkeypatch):
    halves = [generated(rotation, 3, (128, 128)) for rotation in (STATIC, ROTATION)]
    probabilities = np.concatenate([half[0] for half in halves], -1)
    expected, run = geohmm.years(probabilities), engine.YearsPass.converge
    monkeypatch.setattr(engine, "SAMPLED", 0)
    monkeypatch.setattr(engine, "SMALLEST_CHUNK", 128)
    monkeypatch.setattr(
        engine.YearsPass, "converge", lambda self, passes, _: run(self, passes, [Window(0, 9, 0, 9)])
    )
    found = geohmm.years(probabilities)
    assert '"passes": 2' in found.maps["1"].attrs["geohmm_run"]
    np.testing.assert_allclose(found.rotation["probability"], expected.rotation["probability"], atol=0.01)
    assert (stacked(found) != stacked(expected)).mean() < 0.002


@pytest.mark.parametrize(
    ("second", "arguments", "message"),
    [
        (None, [], "two years or more"),
        ({"names": ["a", "b", "c"]}, [], "cannot be matched"),
        ({"names": ["soy", "soys", "wood"]}, [], "one class's name"),
        ({"left": 5000}, [], "other ground"),
        ({"values": np.full((3, 16, 16), np.nan, "f4")}, [], "p2: every pixel"),
        ({"values": np.full((3, 16, 16), -2, "f4") + np.eye(16, dtype="f4")}, [], "no negative"),
        ({}, ["-o", ".", "--overwrite"], "would change the input"),
        ({}, ["--rotation", "some.csv"], "what follows soy"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, monkeypatch, second, arguments, message):
    monkeypatch.chdir(tmp_path)
    values = generated(ROTATION, 1, (16, 16))[0][0]
    inputs = [write(tmp_path / "p1.tif", values)]
    inputs += [] if second is None else [write(tmp_path / "p2.tif", **{"values": values} | second)]
    (tmp_path / "some.csv").write_text("from,to,probability\nmaize,soy,1\n")
    before = set(tmp_path.iterdir())
    output = [] if "-o" in arguments else ["-o", "out"]
    result = CliRunner().invoke(main, ["years", *map(str, inputs), *output, *arguments])
    assert result.exit_code == 1
    assert message in result.output.splitlines()[-1]
    assert set(tmp_path.iterdir()) == before


def test_a_cube_is_cut_along_its_years():
    probabilities, _ = generated(ROTATION, 3, (32, 32))
    cube = xr.DataArray(
        probabilities, {"time": pd.date_range("2021", periods=3, freq="YS")}, ("time", "band", "y", "x")
    )
    found = geohmm.years(cube[::-1])
    assert list(found.maps) == ["2021-01-01", "2022-01-01", "2023-01-01"]
    np.testing.assert_array_equal(stacked(found), stacked(geohmm.years(probabilities)))


def test_arrays_may_lack_a_class_if_their_bands_have_names():
    first, second = (
        xr.DataArray(own, {"band": NAMES}, ("band", "y", "x")) for own in generated(ROTATION, 2, (32, 32))[0]
    )
    assert set(np.unique(geohmm.years([first, second[1:]]).maps["2"])) == {2, 3}
    with pytest.raises(geohmm.GeohmmError, match="description"):
        geohmm.years([first.values, second.values[1:]])


def test_bands_without_names_must_be_as_many_in_each_year(tmp_path):
    probabilities, _ = generated(ROTATION, 2, (32, 32))
    inputs = [
        write(tmp_path / "a.tif", probabilities[0], None),
        write(tmp_path / "b.tif", probabilities[1, 1:], None),
    ]
    with pytest.raises(geohmm.GeohmmError, match="description"):
        geohmm.years(inputs)
    write(inputs[1], probabilities[1, 1:], ["2", "3"])
    assert set(np.unique(geohmm.years(inputs).maps["b"])) == {2, 3}


@pytest.mark.usefixtures("small_cells")
def test_years_resume_from_a_checkpoint_and_do_only_the_rest(tmp_path, monkeypatch):
    probabilities, run, calls = generated(ROTATION, 3, (144, 144))[0], engine.YearsPass.run, []
    options = {"chunks": 48, "threads": 1, "checkpoint": tmp_path}

    def unreliable(*arguments):
        calls.append(1)
        if len(calls) == 6:
            raise RuntimeError("power cut")
        return run(*arguments)

    expected = geohmm.years(probabilities)
    monkeypatch.setattr(engine.YearsPass, "run", unreliable)
    with pytest.raises(RuntimeError, match="power cut"):
        geohmm.years(probabilities, **options)
    np.testing.assert_array_equal(stacked(geohmm.years(probabilities, **options)), stacked(expected))
    assert 9 < len(calls) <= 11
    with pytest.raises(geohmm.GeohmmError, match="other input or settings"):
        geohmm.years(probabilities, rotation="uniform", **options)


def test_a_rotation_takes_codes_for_names_and_refuses_a_blank_class(tmp_path):
    path, legend = tmp_path / "rotation.csv", read_legend({3: "soy", 7: "maize"})
    path.write_text("from,to,probability\n3,3,0.25\n3,maize,0.75\n7,soy,1\n")
    np.testing.assert_allclose(read_rotation(path, legend), [[0.25, 0.75], [1, 0]])
    path.write_text("from,to,probability\n,,%\nsoy,maize,1\nmaize,soy,1\n")
    with pytest.raises(geohmm.GeohmmError, match="line 2: from is empty"):
        read_rotation(path, legend)
