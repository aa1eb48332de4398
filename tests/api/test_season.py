"""Cloudy seasons, mapped, carried to other years and pooled."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import geohmm
from geohmm import GeohmmError
from geohmm.api.farm import BANDS, Farm, FarmSeason
from geohmm.cli.main import main
from geohmm.options import METHODS
from tests.scenes import kappa, patches

FARM = Farm(256, seed=2)
TRUTH = FARM.rows(0, 256)[1]
TRAIN = patches(TRUTH, 5, 20)
NAMES = dict(zip(FARM.legend.values, FARM.legend.names, strict=True))


def cube(year, images=12):
    """As odc-stac gives it: a variable for each band, in stored numbers."""
    season = FarmSeason(FARM, year, images)
    stored = season.rows(0, 256).swapaxes(0, 1)
    bands = {
        name: (("time", "y", "x"), band, {"nodata": 0, "scale_factor": 1e-4, "add_offset": -0.1})
        for name, band in zip(BANDS, stored, strict=True)
    }
    return xr.Dataset(bands, {"time": pd.to_datetime(season.dates)})


def error(result):
    return (result.labels.values != TRUTH)[TRUTH > 0].mean()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return FarmSeason(FARM, images=12).write(tmp_path_factory.mktemp("season"))


@pytest.fixture(scope="module")
def first(files):
    return geohmm.segment(files, train=TRAIN, legend=NAMES)


def test_a_season_is_mapped_through_its_clouds(first, tmp_path):
    assert error(first) < 0.06 and not first.labels.values[TRUTH == 0].any()
    first.model.save(tmp_path / "model.json")
    assert geohmm.load_model(tmp_path / "model.json") == first.model
    again = geohmm.segment(first.scene, model=tmp_path / "model.json")
    assert again.model == first.model
    np.testing.assert_array_equal(again.labels, first.labels)


def test_class_profiles_are_in_reflectance(first):
    scene = first.scene.where(first.scene != 0).values * 1e-4 - 0.1
    woodland = pd.DataFrame(scene[:, TRUTH == 6].T).mean()
    assert np.nanmedian(abs(first.model.means[5] - woodland)) < 0.01
    assert first.model.covariances.shape == (6, 72, 72)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_one_map_for_files_and_any_chunks(files, method, small_cells):
    options = {"train": TRAIN, "method": method, "max_iter": 2}
    whole = geohmm.segment(files, **options)
    pieces = geohmm.segment(cube(2024).chunk(time=5, y=70, x=111), chunks=144, threads=1, **options)
    np.testing.assert_array_equal(whole.labels, pieces.labels)
    assert error(whole) < 0.15


def test_clusters_of_a_season_resume_from_a_checkpoint(files, tmp_path):
    once = geohmm.segment(files, classes=6, checkpoint=tmp_path).labels.values
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("pass-*/*")}
    twice = geohmm.segment(files, classes=6, checkpoint=tmp_path).labels.values
    assert written and {path: path.stat().st_mtime_ns for path in written} == written  # no chunk was redone
    np.testing.assert_array_equal(once, twice)
    assert kappa(once[TRUTH > 0], TRUTH[TRUTH > 0]) > 0.6


def test_a_model_carries_to_other_dates_of_another_year_in_any_units(first):
    later = cube(2027, images=17)
    plain = geohmm.segment(later, model=first.model)
    assert error(plain) < 0.2
    unscaled = later.map(lambda band: band.where(band > 0).drop_attrs() * 1.07 + 300)
    assert error(geohmm.segment(unscaled, model=first.model)) < error(plain) + 0.03


def test_other_months_are_refused_and_so_is_another_hemisphere(first):
    later = cube(2025)
    with pytest.raises(GeohmmError, match="cover those months"):
        geohmm.segment(later.isel(time=slice(7)), model=first.model)
    with pytest.raises(GeohmmError, match="resembles no class"):
        geohmm.segment(later.roll(time=6), model=first.model)


def test_dates_that_are_all_cloud_cover_nothing(first):
    later = cube(2025)
    with pytest.raises(GeohmmError, match="cover those months"):
        geohmm.segment(
            later.map(lambda b: b.copy(data=b.values * (np.arange(12) < 6)[:, None, None])), model=first.model
        )


def test_an_undated_stack_with_many_gaps_is_filled_too():
    stack = FarmSeason(FARM, images=12).rows(0, 256).reshape(72, 256, 256)
    result = geohmm.segment(stack, train=TRAIN, nodata=0)
    assert result.model.features.is_season and error(result) < 0.08
    np.testing.assert_array_equal(geohmm.segment(stack, model=result.model, nodata=0).labels, result.labels)


@pytest.mark.parametrize("dates", [1, 12])
def test_a_timeless_layer_classifies_no_pixel_alone(files, dates, tmp_path):
    heights = xr.DataArray(
        np.random.default_rng(0).normal(200, 5, TRUTH.shape), dims=("y", "x"), name="height"
    )
    scene = cube(2024).isel(time=slice(0, dates))[["red", "nir", "swir1"]]
    labels = geohmm.segment(
        scene.assign(height=heights), train=TRAIN * (dates > 1) + TRUTH * (dates == 1)
    ).labels
    assert not labels.values[TRUTH == 0].any() and labels.values[TRUTH > 0].any()


@pytest.mark.parametrize("estimator", [RandomForestClassifier(10), LogisticRegression(max_iter=1000)])
def test_an_unfitted_estimator_is_fitted_to_the_filled_features(files, estimator):
    result = geohmm.segment(files, train=TRAIN, legend=NAMES, emission=estimator)
    assert error(result) < 0.1 and not hasattr(estimator, "classes_")
    assert list(result.training["name"]) == list(NAMES.values())
    assert 0.6 < result.training["held_out_accuracy"].mean() <= 1


def test_an_estimator_on_one_scene_follows_the_seed():
    image = FARM.rows(0, 256)[0]
    maps = [geohmm.segment(image, train=TRAIN, emission=RandomForestClassifier(5)) for _ in range(2)]
    np.testing.assert_array_equal(maps[0].labels, maps[1].labels)
    assert error(maps[0]) < 0.2


def test_samples_of_other_years_pool_by_name_with_the_scene_s_own(files, tmp_path):
    early, other_codes = tmp_path / "2022.parquet", {7 - value: name.upper() for value, name in NAMES.items()}
    geohmm.extract(
        cube(2022, 15), early, train=np.where(TRAIN, 7 - TRAIN, 0) * (TRUTH > 3), legend=other_codes
    )
    late = geohmm.extract(cube(2023), train=TRAIN * (TRUTH <= 3), legend=NAMES)
    result = geohmm.segment(files, train=[late, early])
    assert [name.lower() for name in result.model.legend.names] == list(NAMES.values())
    assert error(result) < 0.2
    both = geohmm.segment(files, train=[early, TRAIN * (TRUTH <= 3)], legend=NAMES)
    assert both.model.legend.names == FARM.legend.names and error(both) < 0.15
    with pytest.raises(GeohmmError, match="--legend"):
        geohmm.segment(files, train=[early, TRAIN])


def test_the_command_extracts_physical_values_and_trains_on_them(tmp_path):
    FARM.write(tmp_path)
    image, samples = str(tmp_path / "image.tif"), str(tmp_path / "samples.parquet")
    run = CliRunner().invoke
    assert not run(main, ["extract", image, "--train", str(tmp_path / "truth.tif"), "-o", samples]).exit_code
    table, stored = pd.read_parquet(samples), FARM.rows(0, 256)[0]
    np.testing.assert_allclose(table["nir"], stored[3, table["row"], table["col"]] * 1e-4 - 0.1, atol=1e-6)
    assert (table["value"] == TRUTH[table["row"], table["col"]]).all()
    unscaled = xr.DataArray(FARM.rows(0, 256)[0], {"band": list(BANDS)}, ("band", "y", "x"))
    assert error(geohmm.segment(unscaled, train=samples)) < 0.1


def test_ground_without_half_the_season_is_nodata_unless_training_has_such_ground(first, caplog):
    season = cube(2024)
    for band in season.values():
        band[:7, :, :100] = 0
    west = (np.arange(256) < 100) & (TRUTH > 0)
    for source in {"model": first.model}, {"train": TRAIN * ~west}:
        labels = geohmm.segment(season, **source).labels.values
        assert not labels[west].any() and (labels == TRUTH)[~west].mean() > 0.93
    assert "lacks clear dates for much of the season" in caplog.text
    assert (geohmm.segment(season, train=TRAIN).labels.values == TRUTH)[west].mean() > 0.5


def test_usual_encodings_are_converted_exactly_even_for_one_date_or_a_corner(first):
    season = cube(2024)
    stored = season.map(lambda band: band.where(band > 0).drop_attrs())
    for part in {}, {"y": slice(90, 170), "x": slice(90, 170)}:
        expected = geohmm.segment(season.isel(part), model=first.model).labels.values
        odd = stored - 1000 * xr.DataArray(np.arange(12) != 4, dims="time")
        for scene in stored, odd.rename(nir="nir08"):
            assert (
                geohmm.segment(scene.isel(part), model=first.model).labels.values != expected
            ).mean() < 1e-3


def test_fields_that_are_given_twice_count_once():
    image = FARM.rows(0, 256)[0]
    once, twice = (geohmm.segment(image, train=[TRAIN] * count) for count in (1, 2))
    pd.testing.assert_frame_equal(once.training, twice.training)
    again = geohmm.segment(image, train=[TRAIN, geohmm.extract(image, train=TRAIN)])
    pd.testing.assert_frame_equal(once.training, again.training)


def test_a_late_year_is_brought_into_step(first, caplog):
    season = cube(2024)
    late = season.assign_coords(time=season.time + pd.Timedelta(days=3 * 365 + 20))
    with caplog.at_level("INFO", "geohmm"):
        assert error(geohmm.segment(late, model=first.model)) < error(first) + 0.005
    assert "20 days later" in caplog.text
