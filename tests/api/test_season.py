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
from geohmm.cli.main import main
from geohmm.options import METHODS
from tests.farm import BANDS, Farm, FarmSeason
from tests.scenes import kappa, patches, voronoi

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
    scene = first.scene.values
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


def test_a_model_carries_to_other_dates_of_another_year_in_stored_numbers(first):
    later = cube(2027, images=17)
    plain = geohmm.segment(later, model=first.model)
    assert error(plain) < 0.2
    unscaled = later.map(lambda band: band.where(band > 0).drop_attrs())
    assert error(geohmm.segment(unscaled, model=first.model)) < error(plain) + 0.001


def test_another_hemisphere_is_refused(first):
    with pytest.raises(GeohmmError, match="resembles no class"):
        geohmm.segment(cube(2025).roll(time=6), model=first.model)


def test_a_model_and_samples_map_the_first_weeks_and_confidence_grows_with_the_season(first):
    later, samples = cube(2025), geohmm.extract(first.scene, train=TRAIN)
    parts = [later.isel(time=slice(count)) for count in (1, 4, 12)]
    results = [geohmm.segment(part, model=first.model) for part in parts]
    sure = [np.nanmean(result.confidence) for result in results]
    assert sure[0] < sure[1] < sure[2] and error(results[0]) > error(results[1]) > error(results[2])
    for part, result in zip(parts, results, strict=True):
        np.testing.assert_array_equal(result.labels.values > 0, (part["red"] > 0).any("time"))
    assert error(geohmm.segment(parts[1], train=samples)) < error(results[1]) + 0.1


def test_a_model_that_saw_no_gaps_in_training_needs_the_whole_season(files):
    model, later = geohmm.fit(files, train=TRAIN, emission="normal"), cube(2025)
    clouded = later.map(lambda band: band.copy(data=band.values * (np.arange(12) < 6)[:, None, None]))
    for part in later.isel(time=slice(7)), clouded:
        with pytest.raises(GeohmmError, match="cover those months"):
            geohmm.segment(part, model=model)


WEST = (np.arange(256) < 100) & (TRUTH > 0)
# Reflectance in each band, and how far a date goes towards it.
VEILS = {
    "cloud": ([0.6, 0.6, 0.6, 0.65, 0.5, 0.4], 1),
    "snow": ([0.85, 0.85, 0.8, 0.7, 0.1, 0.08], 1),
    "haze": ([0.4, 0.35, 0.3, 0.35, 0.25, 0.2], 0.25),
    "shadow": ([0.02, 0.02, 0.01, 0.02, 0.01, 0.01], 0.6),
    "corrupt": ([6] * 6, 1),
}


@pytest.mark.parametrize("name", VEILS)
def test_an_unmasked_date_costs_little_more_than_a_masked_one_and_a_bright_one_is_named(first, name, caplog):
    season, (colours, amount) = cube(2024), VEILS[name]
    at = int((season["red"].values[3:-1] > 0)[:, WEST].mean(1).argmax()) + 3
    masked = season.copy(deep=True)
    for band, other, colour in zip(season.values(), masked.values(), colours, strict=True):
        stored, other.values[at, :, :100] = band.values[at, :, :100], 0
        stored[:] = (stored + amount * (1000 + 1e4 * colour - stored.astype(float))) * (stored > 0)
    wrong = [geohmm.segment(one, model=first.model).labels.values != TRUTH for one in (season, masked)]
    assert wrong[0][WEST].mean() < wrong[1][WEST].mean() + (0.005 if amount == 1 else 0.08)
    if amount == 1:
        assert f"left out: {season['time'].values[at].astype('M8[D]')}" in caplog.text


def test_radar_and_optical_dates_each_map_what_the_other_lacks():
    optical, rng = cube(2024), np.random.default_rng(0)
    curves = rng.normal(-12, 1.5, (9, 7))[:, TRUTH] + rng.normal(0, 1, (9, 256, 256))
    days = pd.date_range("2024-03-20", periods=9, freq="24D")
    radar = xr.Dataset({"vv": (("time", "y", "x"), np.where(TRUTH, curves, np.nan))}, {"time": days})
    alone = [error(geohmm.segment(one, train=TRAIN)) for one in (optical, radar)]
    both = geohmm.segment([optical, radar], train=TRAIN)
    assert error(both) < min(alone) + 0.01
    for one, usual in zip((optical, radar), alone, strict=True):
        assert error(geohmm.segment(one, model=both.model)) < usual + 0.06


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


def test_samples_of_other_years_pool_by_name_and_a_crop_that_only_they_have_is_found(files, tmp_path):
    early, other_codes = tmp_path / "2022.parquet", {7 - value: name.upper() for value, name in NAMES.items()}
    geohmm.extract(cube(2022, 15), early, train=np.where(TRAIN, 7 - TRAIN, 0), legend=other_codes)
    both = geohmm.segment(files, train=[early, TRAIN * (TRUTH != 1)], legend=NAMES)
    assert both.model.legend.names == FARM.legend.names and error(both) < 0.1
    assert (both.labels.values[TRUTH == 1] == 1).mean() > 0.7
    with pytest.raises(GeohmmError, match="--legend"):
        geohmm.segment(files, train=[early, TRAIN])
    maize = geohmm.extract(cube(2023), train=TRAIN * (TRUTH == 1))
    with pytest.raises(GeohmmError, match="its year cannot be told from its crops"):
        geohmm.segment(files, train=[maize, TRAIN * (TRUTH != 1)])


def test_clouds_over_one_class_s_training_fields_do_not_become_its_mark():
    season = cube(2024)
    clouded = (TRUTH == 1) & (np.random.default_rng(0).random((8, 8)) < 0.8).repeat(32, 0).repeat(32, 1)
    for band in season.values():
        band.values[:5, clouded] = 0
    labels = geohmm.segment(cube(2024), model=geohmm.fit(season, train=TRAIN)).labels.values
    assert (labels[TRUTH == 1] == 1).mean() > 0.8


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


def test_ground_without_half_the_season_is_mapped_with_less_confidence(first, caplog):
    season = cube(2024)
    for band in season.values():
        band[5:, :, :100] = 0
    seen = (season["red"].values > 0).any(0)
    for source in {"model": first.model}, {"train": TRAIN * ~WEST}:
        with caplog.at_level("INFO", "geohmm"):
            result = geohmm.segment(season, **source)
        right, sure = result.labels.values == TRUTH, result.confidence.values
        np.testing.assert_array_equal(result.labels.values > 0, seen)
        assert right[WEST].mean() > 0.5 and right[~WEST].mean() > 0.9
        assert np.nanmean(sure[WEST]) < min(np.nanmean(sure[~WEST]) - 0.02, right[WEST].mean() + 0.15)
    assert f"{1 - seen.mean():.1%} of the scene has no clear date" in caplog.text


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


def test_an_odd_field_with_a_wrong_label_does_not_claim_its_kind():
    rng = np.random.default_rng(0)
    curves = np.array([[2, 5, 8, 5, 2, 2], [8, 8, 8, 8, 8, 8], [3, 3, 3, 4, 5, 3]]) / 10
    kinds = np.arange(144).reshape(12, 12) % 3
    fields = (curves[kinds] + rng.normal(0, 0.05, (12, 12, 6))).transpose(2, 0, 1)
    stack = np.kron(fields, np.ones((8, 8))) + rng.normal(0, 0.02, (6, 96, 96))
    labels = np.zeros((12, 12), "uint8")
    labels[0:4:2], labels[6, 1] = kinds[0:4:2] + 1, 1  # an evergreen field is called the crop
    inner = np.pad(np.ones((6, 6), "uint8"), 1)
    mapped = geohmm.segment(stack[:, None].astype("float32"), train=np.kron(labels, inner)).labels.values
    assert np.mean(mapped[np.kron(kinds == 1, inner) > 0] == 2) > 0.95


def test_fields_that_are_given_twice_count_once():
    image = FARM.rows(0, 256)[0]
    once, twice = (geohmm.segment(image, train=[TRAIN] * count) for count in (1, 2))
    pd.testing.assert_frame_equal(once.training, twice.training)
    again = geohmm.segment(image, train=[TRAIN, geohmm.extract(image, train=TRAIN)])
    pd.testing.assert_frame_equal(once.training, again.training)


def test_a_late_year_is_brought_into_step(first, caplog):
    season = cube(2024)
    late = season.assign_coords(time=season.time + pd.Timedelta(days=3 * 365 + 24))
    with caplog.at_level("INFO", "geohmm"):
        assert error(geohmm.segment(late, model=first.model)) < error(first) + 0.005
    assert any(f"{days} days later" in caplog.text for days in (16, 20, 24))  # a long move has its cost


def test_another_year_is_not_moved_until_one_crop_looks_like_the_other():
    fields, days = voronoi((160, 160), 200, 3).astype(int), np.arange(10, 360, 14)
    crops = (fields % 3 > 0) + 1

    def ndvi(year):
        rng = np.random.default_rng(year)
        peaks = 160 + 20 * crops + rng.normal(0, 6, 256)[fields]
        values = 0.2 + 0.6 * np.exp(-(((days[:, None, None] - peaks) / 40) ** 2))
        values += rng.normal(0, 0.02, values.shape)
        dates = pd.Timestamp(year, 1, 1) + pd.to_timedelta(days, "D")
        return xr.Dataset({"ndvi": (("time", "y", "x"), values)}, {"time": dates})

    model = geohmm.fit(ndvi(2021), train=crops * (fields < 120))
    assert (geohmm.segment(ndvi(2022), model=model).labels.values != crops).mean() < 0.15
