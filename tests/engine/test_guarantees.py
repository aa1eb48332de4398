"""Chunking is invisible, and there are no seams."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import geohmm
from geohmm.engine import cells as layout
from geohmm.engine import passes, sample
from geohmm.options import METHODS
from tests.farm import Farm
from tests.scenes import fields, patches

SHAPE = (301, 283)
IMAGE, TRUTH, _ = fields(SHAPE, bands=3, holes=0.02)
IMAGE[:, :100, :50] = np.nan
IMAGE[1, 200:, 90:170] = np.nan

CASES = [
    *({"method": method, "classes": 3} for method in METHODS),
    {"method": "bp", "train": patches(TRUTH)},
    {"method": "cep", "train": patches(TRUTH), "directions": 4, "adapt": True, "fit_on": "all"},
    {"method": "icm", "classes": 3, "emission": "select-ks", "domain_conversion": True},
    {"method": "local-posterior", "classes": 3, "init": TRUTH, "fit_on": "all"},
]
each_case = pytest.mark.parametrize(
    "options", CASES, ids=lambda case: "-".join([case["method"], *list(case)[1:]])
)


@pytest.fixture(autouse=True)
def _few_windows(monkeypatch, small_cells):
    """So that these scenes are large enough for both stages."""
    monkeypatch.setattr(sample, "capacity", lambda bands: 2)


def run(image, options, **where):
    result = geohmm.segment(image, max_iter=2, tol=0, **options, **where)
    return result.labels.values.tobytes(), result.model.to_json(), result.history.to_json()


def ragged(size):
    cuts = st.lists(st.integers(1, size - 1), max_size=4, unique=True)
    return cuts.map(lambda inner: tuple(np.diff([0, *sorted(inner), size]).tolist()))


@each_case
def test_any_chunking_and_thread_count_gives_the_same_bits(options):
    expected = run(IMAGE, options, threads=1, chunks=1000)

    @settings(
        max_examples=5,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.tuples(ragged(3), *map(ragged, SHAPE)), st.sampled_from([40, 100, 150, 250]), st.integers(1, 3))
    def check(input_chunks, chunks, threads):
        assert run(da.from_array(IMAGE, input_chunks), options, threads=threads, chunks=chunks) == expected

    check()


@pytest.mark.slow
def test_two_processes_give_the_same_bits():
    expected = [run(IMAGE, options) for options in CASES]
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
        for options, threaded in zip(CASES, expected, strict=True):
            assert run(da.from_array(IMAGE, (2, 170, 110)), options, chunks=150) == threaded


@pytest.mark.slow
def test_labels_outlive_the_cluster_after_many_passes(monkeypatch):
    monkeypatch.setattr(passes, "LINEAGE", 3)
    options = {
        "classes": 3,
        "method": "local-posterior",
        "fit_on": "all",
        "tol": 0,
        "max_iter": 5,
        "chunks": 150,
    }
    result, expected = geohmm.segment(IMAGE, workers=2, **options), geohmm.segment(IMAGE, **options)
    assert len(result.history) == 6
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_array_equal(result.confidence, expected.confidence)


@pytest.mark.parametrize("fit_on", ["sample", "all"])
@pytest.mark.parametrize("method", METHODS)
def test_tiles_leave_no_seams(monkeypatch, method, fit_on):
    model = geohmm.fit(IMAGE, train=patches(TRUTH), method=method, domain_conversion=fit_on == "all")
    tiled = geohmm.segment(IMAGE, model=model, fit_on=fit_on).labels.values
    monkeypatch.setattr(layout, "CELL", 1024)
    whole = geohmm.segment(IMAGE, model=model, fit_on=fit_on).labels.values
    assert (tiled != whole).mean() <= (1e-4 if method in ("bp", "cep") else 0)


@pytest.mark.parametrize(
    "change",
    [
        lambda scene: scene[:, 7:-20, 31:],
        lambda scene: scene[::-1],
        lambda scene: scene.where(scene.x < scene.x[200]),
        lambda scene: scene.copy(data=scene.data / 16),
    ],
)
def test_a_changed_lazy_scene_gives_the_labels_of_its_computed_copy(tmp_path, change):
    Farm(300).write(tmp_path)
    scene = change(geohmm.open_scene(tmp_path / "image.tif"))
    assert isinstance(scene, xr.DataArray) and scene.chunks
    assert run(scene, {"classes": 4}) == run(scene.compute(), {"classes": 4})


def test_an_untouched_scene_gives_the_labels_of_its_computed_copy(tmp_path):
    Farm(300).write(tmp_path)
    scene = geohmm.open_scene(tmp_path / "image.tif")
    # It is read in stored values, so its model is that of the file, and the copy's differs by rounding.
    found = run(scene, {"classes": 4})
    assert found == run(tmp_path / "image.tif", {"classes": 4})
    assert found[0] == run(scene.compute(), {"classes": 4})[0]


def test_history_counts_pixels_and_the_run_says_why_it_stopped():
    result = geohmm.segment(IMAGE, classes=3, method="cep")
    stages = result.history.groupby("stage", sort=False)["pixels"].max()
    assert list(stages.index) == ["windows", "full"]
    assert stages["windows"] < stages["full"] == np.isfinite(IMAGE[0]).sum()
    assert result.stopped == "converged-on-sample" and result.history["foreseen"].iloc[-1] < 0.001
    whole = geohmm.segment(IMAGE, classes=3, method="cep", fit_on="all")
    assert whole.stopped == "converged" and whole.history["changed"].iloc[-1] < 0.001
    assert geohmm.segment(IMAGE, classes=3, method="cep", max_iter=1, tol=0).stopped == "max-iter"


@pytest.mark.parametrize("method", ["bp", "cep"])
def test_a_trained_run_makes_one_full_pass(method):
    result = geohmm.segment(IMAGE, train=patches(TRUTH), method=method, tol=1e-5)
    assert (result.history["stage"] == "full").sum() == 1 and result.stopped != "converged"


def test_a_survey_leaves_the_full_pass_less_to_learn_and_ignores_the_chunks(monkeypatch):
    image = fields((900, 900), bands=3, apart=1)[0]
    image[0] += np.linspace(0, 1, 900, dtype=np.float32)  # a haze that two windows cannot show
    monkeypatch.setattr(layout, "CELL", 256)
    plain = geohmm.segment(image, classes=3)
    monkeypatch.setattr(passes, "SMALLEST_BLOCK", 64)
    monkeypatch.setattr(passes, "SURVEY_EVERY", 3)
    surveyed, rechunked = (geohmm.segment(image, classes=3, chunks=chunks) for chunks in (256, 1000))
    left, left_without = (result.history["foreseen"].dropna().iloc[0] for result in (surveyed, plain))
    assert left < left_without / 2
    assert surveyed.model == rechunked.model


@pytest.mark.parametrize("method", ["bp", "cep"])
def test_starting_on_windows_ends_where_full_passes_do(method):
    quick, thorough = (
        geohmm.segment(IMAGE, classes=3, method=method, tol=2e-4, fit_on=on) for on in ("sample", "all")
    )
    assert (quick.history["stage"] == "full").sum() < len(thorough.history) / 2
    assert (quick.labels != thorough.labels).mean() < 0.003
