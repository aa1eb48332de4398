"""Which date, image and variable each band belongs to."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

from geohmm import GeohmmError, info
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.names import dates_in
from geohmm.io.scene.open import open_stored
from tests.io.made import CLEAR, CLOUD, LANDSAT_8, UTM, at, described, gaps, landsat, noise, physical, write

DAYS = ["2024-01-15", "2024-03-16"]
PAIRS = [(name, day, number) for number, day in enumerate(DAYS, 1) for name in ("red", "nir")]
UNDATED = [(name, "NaT", number) for name, _, number in PAIRS]
CLOUDS = np.arange(50) < np.arange(40)[:, None]


def identities(scene):
    times = scene["time"].values.astype("M8[D]").astype(str).tolist()
    return list(
        zip(scene["variable"].values.tolist(), times, scene["acquisition"].values.tolist(), strict=True)
    )


def pair(path, seed=0, **profile):
    return described(write(path, noise(2, seed=seed), **profile), ["red", "nir"])


@pytest.fixture
def season(tmp_path):
    return [pair(tmp_path / f"farm_{day}.tif", seed) for seed, day in enumerate(DAYS)][::-1]


@pytest.mark.parametrize(
    "form",
    ["a_%Y%m%d", "%Y-%m-%d_b", "S2_%Y%m%dT101010_20991231", "x%Y%m%d101010", "MOD.A%Y%j.h12",
     "d_doy%Y%j000000", "%d%b%Y",
     "%B %d, %Y", "%d.%m.%Y", "f_%m-%d-%Y", "%d%m%Y", "LE7225084%Y%jEDC00", "ndvi_%Y_%j"],
)  # fmt: skip
def test_dates_in_names_are_those_that_strftime_wrote(form):
    days = [date(1990, 1, 1) + timedelta(int(n)) for n in np.random.default_rng(0).integers(0, 13000, 40)]
    assert [found.date for found in dates_in([day.strftime(form) for day in days])] == list(map(str, days))


def test_numbers_that_are_no_dates():
    names = ["tile_229082", "B04_10m", "ortho_2024", "dop_32500_5700000", "12345678", "farm_2024_03"]
    assert not any(found.date for found in dates_in(names))


def test_the_date_that_varies_is_taken():
    names = [f"c_20230101-20241231_{day}" for day in DAYS]
    assert [found.date for found in dates_in(names)] == DAYS
    with pytest.raises(GeohmmError, match="--dates"):
        dates_in(["a_15-01-24", "a_20-02-24"])


@pytest.mark.parametrize(
    "spans",
    [
        "20240115_20240131 20240316_20240331",  # periods
        "2024-01-15_2024-06-01 2024-03-16_2024-04-01",  # the first image was processed last
        "20240115_20240601 20240316_20240601",
        "20240601_20240115 20240601_20240316",
    ],
)
def test_names_with_two_dates_are_read_by_the_one_that_is_certain(tmp_path, spans):
    paths = [pair(tmp_path / f"farm_{span}.tif", seed) for seed, span in enumerate(spans.split())]
    scene = open_stored([*paths[::-1], write(tmp_path / "dem.tif", noise(1))])
    assert identities(scene) == [*PAIRS, ("dem", "NaT", 0)]
    np.testing.assert_array_equal(scene[2:4], noise(2, seed=1))


@pytest.mark.parametrize(
    "spans",
    [
        "20240602_20240115 20240601_20240316 20240603_20240501",  # the day of processing comes first
        "20240601_20240115 20240601_20240316 20240602_20240501",
        "20240101_20240115 20240101_20240316 20240401_20240501",  # two periods start together
        "20240101T01_20240115T02 20240101T03_20240316T04 20240401T05_20240501T06",
    ],
)
def test_names_with_two_doubtful_dates_ask_for_them(tmp_path, spans):
    paths = [write(tmp_path / f"ndvi_{span}.tif", noise(1, seed=n)) for n, span in enumerate(spans.split())]
    with pytest.raises(GeohmmError, match=r"could be 2024-\S+ or 2024-.*--dates 2024-01-15,"):
        open_stored(paths)
    days = [*DAYS, "2024-05-01"]
    scene = open_stored(paths[::-1], dates=days[::-1])
    assert identities(scene) == [("ndvi", day, number) for number, day in enumerate(days, 1)]
    np.testing.assert_array_equal(scene, [noise(1, seed=n)[0] for n in range(3)])


def test_doubtful_names_ask_for_dates(tmp_path):
    paths = [pair(tmp_path / f"{day}.tif", seed) for seed, day in enumerate(["03-01-2024", "01-03-2024"])]
    with pytest.raises(GeohmmError, match=r"day first or month first.*--dates"):
        open_stored(paths)
    scene = open_stored(paths, dates="2024-03-16,2024-01-15")
    assert identities(scene) == PAIRS
    np.testing.assert_array_equal(scene[:2], noise(2, seed=1))
    assert identities(open_stored(paths[0])) == UNDATED[:2]


def test_identity_survives_slicing_and_opening_again(season):
    scene = open_stored(season)
    assert identities(scene) == PAIRS
    for part, expected in (
        (scene[1:, 3:], PAIRS[1:]),
        (scene[::-1].compute(), PAIRS[::-1]),
        (scene[3], PAIRS[3:]),
    ):
        again = open_stored(part)
        assert identities(again) == expected
        assert again.band.values.tolist() == np.ravel(part.band).tolist()
        np.testing.assert_array_equal(again.squeeze(), part)
    assert identities(open_stored(scene.assign_coords(band=["a_1", "b_1", "a_2", "b_2"]), bands="b")) == [
        ("b", day, number) for number, day in enumerate(DAYS, 1)
    ]
    assert identities(open_stored([scene[2:], scene[:2]])) == PAIRS


@pytest.mark.parametrize("dim", ["band", "pass", "date"])
def test_scenes_that_were_concatenated_keep_every_band(season, dim):
    scenes = [open_stored(path) for path in season[::-1]]
    joined = open_stored(xr.concat(scenes, dim, coords="different", compat="equals"))
    assert identities(joined) == PAIRS
    np.testing.assert_array_equal(joined, np.concatenate(scenes))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("red_1 nir_1 red_2 nir_2", UNDATED),
        ("0_red 0_nir 1_red 1_nir", UNDATED),
        ("red nir red_1 nir_1", UNDATED),
        ("red nir red nir", UNDATED),
        ("red_1 red_2 nir_1 nir_2", UNDATED[::2] + UNDATED[1::2]),
        ("red slope nir a", [("red", "NaT", 1), ("slope", "NaT", 0), ("nir", "NaT", 1), ("a", "NaT", 1)]),
        ("20240115_red 20240115_nir 20240316_red 20240316_nir", PAIRS),
        ("LC08_20240115_red LC08_20240115_nir LC09_20240316_red LC09_20240316_nir", PAIRS),
        ("red_15Jan2024 nir_15Jan2024 red_16Mar2024 nir_16Mar2024", PAIRS),
        ("Band_1 Band_2 Band_3 Band_4", [(f"Band_{n}", "NaT", 1) for n in range(1, 5)]),
        ("mean_3 var_3 mean_5 var_5", [(name, "NaT", 1) for name in ("mean_3", "var_3", "mean_5", "var_5")]),
    ],
)  # fmt: skip
def test_band_descriptions(tmp_path, labels, expected):
    scene = open_stored(described(write(tmp_path / "stack.tif", noise(4)), labels.split()))
    assert identities(scene) == expected
    np.testing.assert_array_equal(scene, noise(4))


def test_each_date_of_one_file_has_its_own_clouds(tmp_path):
    values = np.uint16([noise()[0], np.where(CLOUDS, 1024, 0), noise()[1], 0 * CLOUDS, noise()[2]])
    labels = [f"{day}T101010_T21HVC_{name}" for day in ("20240316", "20240115") for name in ("NDVI", "QA60")]
    scene = open_stored(described(write(tmp_path / "a.tif", values), [*labels, "elevation"]))
    assert identities(scene) == [("NDVI", DAYS[1], 2), ("NDVI", DAYS[0], 1), ("elevation", "NaT", 0)]
    np.testing.assert_array_equal(physical(scene), [np.where(CLOUDS, np.nan, noise()[0]), *noise()[1:]])


@pytest.mark.parametrize("form", ["{day}/{name}.tif", "{name}_{day}.tif", "S2{letter}_{day}_{name}_10m.tif"])
def test_band_files_of_several_dates(tmp_path, form):
    for (name, day, number), band in zip(PAIRS, noise(4), strict=True):
        write(tmp_path / form.format(day=day, name=name, letter="BA"[number - 1]), band)
    scene = open_stored(tmp_path, bands="red_1,nir_1,red_2,nir_2")
    assert identities(scene) == PAIRS
    np.testing.assert_array_equal(scene, noise(4))


def test_dates_from_metadata_but_not_from_the_time_of_writing(tmp_path):
    paths = [pair(tmp_path / f"{name}.tif") for name in "ab"]
    for tag, expected in ("TIFFTAG_DATETIME", UNDATED), ("ACQUISITION_DATE", PAIRS):
        for path, day in zip(paths, DAYS, strict=True):
            with rasterio.open(path, "r+") as dataset:
                dataset.update_tags(**{tag: f"{day} 10:10:10"})
        assert identities(open_stored(paths)) == expected


def test_arrays_and_undated_stacks_have_acquisitions(tmp_path):
    values = noise(4).reshape(2, 2, 40, 50)
    expected = [(name, "NaT", number) for number in (1, 2) for name in "12"]
    assert identities(open_stored(values)) == expected
    paths = [write(tmp_path / f"{name}.tif", part) for name, part in zip("ab", values, strict=True)]
    soil = write(tmp_path / "soil.tif", noise(1))
    assert identities(open_stored([soil, *paths])) == [("soil", "NaT", 0), *expected]
    cube = xr.Dataset(
        {"ndvi": (("time", "y", "x"), values[0]), "soil": (("y", "x"), values[1, 0])},
        {"time": pd.to_datetime(DAYS)},
    )
    assert identities(open_stored(cube)) == [("ndvi", DAYS[0], 1), ("ndvi", DAYS[1], 2), ("soil", "NaT", 0)]


def test_given_dates_cut_a_stack_or_follow_the_files(tmp_path):
    values, days = noise(4), DAYS[::-1]
    stack = write(tmp_path / "stack.tif", values)
    names = ["red_late", "nir_late", "red_early", "nir_early"]
    files = [write(tmp_path / f"{name}.tif", band) for name, band in zip(names, values, strict=True)]
    dem = write(tmp_path / "dem.tif", values[0])
    for source in [stack], files[::2] + files[1::2], [values.reshape(2, 2, 40, 50)]:
        scene = open_stored([dem, *source], dates=days)
        assert [identity[1:] for identity in identities(scene)] == [*(pair[1:] for pair in PAIRS), ("NaT", 0)]
        np.testing.assert_array_equal(scene, values[[2, 3, 0, 1, 0]])
    for source, message in (stack, "do not make 3 dates"), (files, "3 dates for 4 images"):
        with pytest.raises(GeohmmError, match=message):
            open_stored(source, dates=[*days, "2024-05-01"])


def test_season(season, tmp_path):
    dem = write(tmp_path / "dem_20000211.tif", noise(1))
    for span in "2024-03-16/2024-03-16", "2024-02/2024-03", "2024-02-01/", (date(2024, 2, 1), "2024"):
        scene = open_stored([*season, dem], season=span)
        assert identities(scene) == [("red", DAYS[1], 1), ("nir", DAYS[1], 1), ("dem", "NaT", 0)]
        np.testing.assert_array_equal(scene[:2], noise(2, seed=1))
    for source, span, message in [
        (season, "2023", "runs from 2024-01-15 to 2024-03-16"),
        (season, "2024-03/2024-01", "before it starts"),
        (season, "spring/summer", "no date"),
        (noise(), "2024", "needs dates"),
    ]:
        with pytest.raises(GeohmmError, match=message):
            open_stored(source, season=span)


def test_a_timeless_layer_never_sets_the_grid(season, tmp_path):
    fine = write(tmp_path / "soil.tif", noise(1, (200, 200)), transform=at(-5, -5, size=15))
    scene = open_stored([fine, *season])
    assert Grid.of(scene) == Grid.of(open_stored(season))
    np.testing.assert_array_equal(scene[-1], noise(1, (200, 200))[0, 11:91:2, 11:111:2])
    with pytest.raises(GeohmmError, match=r"dem\.tif .* does not overlap"):
        open_stored([*season, write(tmp_path / "dem.tif", noise(1), transform=at(900))])


def test_rasters_of_a_date_share_its_clouds_unless_they_are_radar(tmp_path):
    inputs = []
    for day, clouds in ("20240115", CLOUDS), ("20240316", ~CLOUDS):
        quality, name = np.where(clouds, CLOUD, CLEAR), LANDSAT_8.replace("20240115", day)
        inputs.append(landsat(tmp_path / day, noise(6) + 9000, quality, name))
        inputs += [write(tmp_path / f"{kind}_{day}.tif", noise(1) / 200) for kind in ("savi", "vv")]
    np.testing.assert_array_equal(
        gaps(open_stored(inputs, bands="savi,vv")), [CLOUDS, ~CLOUDS, *[CLOUDS & False] * 2]
    )


def test_nameless_bands_of_two_sensors_are_different_variables(tmp_path):
    for day, count in ("0101", 3), ("0105", 2), ("0201", 3), ("0205", 2):
        write(tmp_path / f"scene_2024{day}.tif", noise(count))
    assert len(set(open_stored(tmp_path)["variable"].values)) == 5


def test_a_mosaic_keeps_its_dates(tmp_path):
    for seed, day in enumerate(DAYS):
        (
            pair(tmp_path / f"west_{day}.tif", seed),
            pair(tmp_path / f"east_{day}.tif", seed + 2, transform=at(col=50)),
        )
    scene = open_stored(tmp_path, mosaic=True)
    assert identities(scene) == PAIRS
    rows = [np.concatenate([noise(2, seed=seed), noise(2, seed=seed + 2)], axis=2) for seed in (0, 1)]
    np.testing.assert_array_equal(scene, np.concatenate(rows))
    neighbours = [tmp_path / f"west_{DAYS[0]}.tif", tmp_path / f"east_{DAYS[1]}.tif"]
    assert open_stored(neighbours, mosaic=True).shape == (2, 40, 100)
    as_one = open_stored(tmp_path / "west_*", mosaic=True, dates=[DAYS[0]] * 2)
    np.testing.assert_array_equal(as_one, noise(2))


def test_a_mosaic_joins_other_scalings_and_zones(tmp_path):
    west = write(tmp_path / "west.tif", noise(), nodata=0)
    x, y = rasterio.warp.transform(UTM, "EPSG:32721", [at().c + 1800], [at().f])
    place = rasterio.Affine(30, 0, x[0], 0, -30, y[0])
    east = write(
        tmp_path / "east.tif", np.full((3, 40, 50), 700, "uint16"), nodata=0, crs=32721, transform=place
    )
    for path, scale, offset in (west, 0.002, 0), (east, 0.001, -0.1):
        with rasterio.open(path, "r+") as dataset:
            dataset.scales, dataset.offsets = [scale] * 3, [offset] * 3
    scene = open_stored([west, east], mosaic=True)
    top, values = round((Grid.of(scene).transform.f - at().f) / 30), physical(scene)
    np.testing.assert_allclose(values[:, top : top + 40, :50], noise() * 0.002, rtol=1e-6)
    found = values[0, :, 50:][np.isfinite(values[0, :, 50:])]
    assert len(found) == pytest.approx(2000, rel=0.03) and np.allclose(found, 0.6)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_indices_come_from_physical_values(tmp_path, dtype):
    values = noise(6, dtype=dtype) + 100
    values[1, CLOUDS] = 0
    for day, part in zip(DAYS, (values[:3], values[3:]), strict=True):
        path = described(write(tmp_path / f"{day}.tif", part, nodata=0), ["blue", "red", "nir"])
        with rasterio.open(path, "r+") as dataset:
            dataset.scales, dataset.offsets = (0.0005, 0.001, 0.003), (-0.04, -0.05, -0.1)
    whole = open_stored(tmp_path)
    blue, red, nir = (physical(whole)[first::3] for first in range(3))
    expected = np.concatenate(
        [red, (nir - red) / (nir + red), 2.5 * (nir - red) / (nir + 6 * red - 7.5 * blue + 1)]
    )
    for source in tmp_path, whole, whole.compute():
        scene = open_stored(source, bands="red,ndvi,EVI")
        assert scene.band.values.tolist() == ["red_1", "red_2", "ndvi_1", "ndvi_2", "evi_1", "evi_2"]
        assert scene.dtype == ("int16" if dtype == "uint8" else dtype)
        np.testing.assert_allclose(physical(scene), expected, atol=5.1e-5)


def test_an_index_that_cannot_be_derived_is_refused(tmp_path):
    path = described(write(tmp_path / "a.tif", noise()), ["blue", "red", "nir"])
    for index, message in ("nbr", "derived from bands named nir, swir2"), ("evi", "declares no such scale"):
        with pytest.raises(GeohmmError, match=message):
            open_stored(path, bands=index)


def test_info_shows_how_clear_each_date_is(tmp_path):
    for day, clouds in zip(DAYS, (CLOUDS, CLOUDS & False), strict=True):
        layers = np.uint16([*noise(2) * ~clouds, noise()[2]])
        described(write(tmp_path / f"{day}.tif", layers, nodata=0), ["red", "nir", "sun_zenith"])
    found = info(tmp_path)
    assert found.dates["clear %"].tolist() == [round(100 * (~CLOUDS).mean(), 1), 100]
    assert found.left_out == ["sun_zenith"]
    assert "2, 2024-01-15 to 2024-03-16" in str(found)


@pytest.mark.parametrize("bands", [1, 3])
def test_one_date_is_refused_for_a_series_and_taken_for_band_files(tmp_path, bands):
    series = [write(tmp_path / f"a_{day}.tif", noise(bands)) for day in DAYS]
    with pytest.raises(GeohmmError, match="give one for each"):
        open_stored(series, dates="2024-01-01")
    files = [
        write(tmp_path / f"{name}_{day}.tif", noise(1))
        for name, day in zip(["ndvi", "vv"], DAYS, strict=False)
    ]
    assert identities(open_stored(files, dates="2024-01-01")) == [
        (name, "2024-01-01", 1) for name in ("ndvi", "vv")
    ]


@pytest.mark.parametrize("form", ["s2_%Y_%m", "s2_%b%Y"])
def test_a_monthly_composite_is_dated_in_the_middle_of_its_month(form):
    names = [f"{pd.Timestamp(2024, month, 1):{form}}" for month in (3, 4)]
    assert [found.date for found in dates_in(names)] == ["2024-03-15", "2024-04-15"]


def test_months_in_the_order_of_the_alphabet_are_put_in_that_of_the_year(tmp_path):
    values, names = noise(4), ["ndvi_Apr", "ndvi_Jul", "ndvi_Jun", "ndvi_May"]
    scene = open_stored(described(write(tmp_path / "stack.tif", values), names))
    np.testing.assert_array_equal(scene.sortby("acquisition"), values[[0, 3, 2, 1]])


def test_one_image_without_a_date_leaves_all_in_the_order_given(tmp_path, caplog):
    values = noise(6).reshape(3, 2, 40, 50)
    paths = [
        described(write(tmp_path / f"{name}.tif", image), ["red", "nir"])
        for name, image in zip(("farm_2024-03-16", "farm_2024-01-15", "farm"), values, strict=True)
    ]
    scene = open_stored(paths)
    assert scene["acquisition"].values.tolist() == [1, 1, 2, 2, 3, 3] and "--dates" in caplog.text
    np.testing.assert_array_equal(scene, values.reshape(6, 40, 50))
