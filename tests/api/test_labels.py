"""Which labels train a season, and that no ground is both trained and tested on."""

import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from affine import Affine
from rasterio.crs import CRS
from sklearn.neighbors import KNeighborsClassifier

import geohmm
from geohmm import GeohmmError
from geohmm.engine.scene import Scene
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.open import open_stored
from geohmm.training import pixels
from geohmm.training.groups import folds_of
from geohmm.training.pooling import read_pool

GRID = Grid((120, 120), CRS.from_epsg(32721), Affine(30, 0, 400_000, 0, -30, 6_200_000))
SIDE = 12
ROWS, COLS = np.indices((10, 10)).reshape(2, -1) * SIDE
CLASSES = np.random.default_rng(0).permutation(100) % 4 + 1
SUMMER, WINTER, DAY = ("2024-04-05", "2024-08-20"), ("2023-10-10", "2024-03-20"), ("2024-06-01",)


def scene(seed=0, days=DAY):
    """Each field has a spectrum of its own, so only a classifier that has seen a field knows its class."""
    spectra = np.random.default_rng(1).normal(10, 1, (3, 10, 10)).repeat(SIDE, 1).repeat(SIDE, 2)
    values = spectra + np.random.default_rng(seed).normal(0, 0.02, (len(days), *spectra.shape))
    cube = GRID.wrap(values.astype("float32"), ("time", "band", "y", "x"))
    return cube.assign_coords(time=pd.to_datetime(list(days)), band=list("abc"))


def squares(start=2, stop=10, classes=CLASSES):
    x, y = 400_000 + 30 * COLS, 6_200_000 - 30 * ROWS
    shapes = shapely.box(x + 30 * start, y - 30 * stop, x + 30 * stop, y - 30 * start)
    return gpd.GeoDataFrame({"crop": classes}, geometry=shapes, crs=GRID.crs)


def points(at):
    return squares(at, at + 1).assign(geometry=lambda layer: layer.centroid)


def old_format(samples):
    header = json.loads(samples.attrs["geohmm_samples"]) | {"version": 1}
    del header["crs"], header["transform"]
    samples.attrs["geohmm_samples"] = json.dumps(header)
    return samples


def other(train=None, change=lambda image: image, **options):
    image = change(scene(5, ["2023-06-03"]).isel(time=0))
    return geohmm.extract(image, train=squares() if train is None else train, **options)


SOURCES = {
    "overlapping polygons": lambda: pd.concat([squares(1, 7), squares(5, 11)]),
    "overlapping layers": lambda: [squares(1, 7), squares(5, 11)],
    "points in polygons": lambda: pd.concat([squares(), points(3), points(8)]),
    "a layer of points in polygons": lambda: [points(3), points(8), squares()],
    "overlapping samples": lambda: [squares(1, 7), geohmm.extract(scene(), train=squares(5, 11))],
    "another year": lambda: [squares(), other()],
    "points in another year's fields": lambda: [pd.concat([points(2), points(9)]), other()],
    "a cropped scene": lambda: [squares(), other(aoi=(400_750, 6_196_400, 403_600, 6_199_550))],
    "another projection": lambda: [squares(), other(change=lambda image: image.rio.reproject(4326))],
    "coarser pixels": lambda: [squares(), other(change=lambda image: image.coarsen(x=3, y=3).mean())],
    "format 1": lambda: [squares(), old_format(other())],
}


@pytest.mark.parametrize("name", SOURCES)
def test_the_same_ground_is_never_trained_and_tested_on(name):
    result = geohmm.segment(
        scene(), train=SOURCES[name](), emission=KNeighborsClassifier(1), method="ml", holdout=0.3
    )
    # Chance is 0.25, and a field that was seen is always right.
    assert result.training["held_out_accuracy"].mean() < 0.45
    assert result.holdout.overall_accuracy < 0.5


@pytest.mark.parametrize("name", list(SOURCES)[:4])
def test_features_that_overlap_are_one_field(name):
    samples = geohmm.extract(scene(), train=SOURCES[name]())
    cells = samples.assign(cell=samples["row"] // SIDE * 10 + samples["col"] // SIDE)
    assert len(cells[["cell", "field"]].drop_duplicates()) == samples["field"].nunique() == 100


def test_thinned_samples_of_the_same_fields_stay_together(monkeypatch):
    monkeypatch.setattr(pixels, "PIXELS_PER_CLASS", 150)
    train = [other(seed=1), geohmm.extract(scene(7), train=squares(), seed=2)]
    result = geohmm.segment(scene(), train=train, emission=KNeighborsClassifier(1), method="ml")
    assert result.training["held_out_accuracy"].mean() < 0.45


def test_fields_elsewhere_are_fields_of_their_own():
    east = other(squares().translate(9000).to_frame("geometry").assign(crop=CLASSES), _moved_east)
    result = geohmm.segment(scene(), train=[squares(), east], emission=KNeighborsClassifier(1), method="ml")
    alone = geohmm.segment(scene(), train=squares(), emission=KNeighborsClassifier(1), method="ml")
    assert result.training["pixels"].sum() == 200 * 64
    assert result.training["fields"].sum() > 1.7 * alone.training["fields"].sum()


def _moved_east(image):
    return image.assign_coords(x=image.x + 9000)


def test_old_samples_are_named_when_they_are_pooled(caplog):
    for train, told in ([old_format(other())], False), ([squares(), old_format(other())], True):
        geohmm.fit(scene(), train=train, method="ml")
        assert ("does not record its grid" in caplog.text) == told


def test_whole_maps_of_several_years_leave_many_sites_and_no_pixel_in_two():
    def labels(shift):
        rng = np.random.default_rng(shift)
        return np.roll(rng.integers(1, 7, (15, 15)).repeat(8, 0).repeat(8, 1), shift, (0, 1))

    train = [labels(0), other(labels(3)), geohmm.extract(scene(9), train=labels(5))]
    pool = read_pool(train, Scene.of(open_stored(scene())), field=None, legend=None)
    table = pd.concat(
        pd.DataFrame(one._asdict()) for one in [pool.labelled, *(s.labelled for s in pool.samples)]
    )
    table["ground"] = pool.ground[table["patches"]]
    assert table.groupby(["rows", "cols"])["ground"].nunique().max() == 1
    assert table["ground"].nunique() > 20 and len(table) > 2 * 120**2


def test_every_class_trains_in_every_fold_where_crops_rotate():
    rng = np.random.default_rng(0)
    for _ in range(200):
        sites, classes = rng.integers(6, size=12), rng.permutation(12) % 5
        folds = folds_of(sites, classes)
        assert pd.Series(folds).groupby(sites).nunique().max() == 1
        assert all(len(set(classes[folds != fold])) == 5 for fold in range(3))


def rows_used(days, **columns):
    count = len(next(iter(columns.values())))
    layer = points(5)[:count].assign(crop=range(1, count + 1), **columns)
    return sorted(set(geohmm.extract(scene(days=days), train=layer, field="crop")["value"] - 1))


@pytest.mark.parametrize(
    ("days", "columns", "used"),
    [
        (
            SUMMER,
            {"start_date": ["2024-04-01", "2022-04-01", None], "end_date": ["2024-09-30", "2022-09-30", ""]},
            [0, 2],
        ),
        (SUMMER, {"Start date": ["15/04/2023", "15/04/2024"], "END_DATE": ["14/04/2024", "14/04/2025"]}, [1]),
        (SUMMER, {"startDate": ["4/1/2024", "10/1/2024"], "endDate": ["9/30/2024", "3/31/2025"]}, [0]),
        (
            SUMMER,
            {"start_date": ["2010-01-01", "2024-06-01"], "end_date": ["2030-01-01", "2024-06-01"]},
            [0, 1],
        ),
        (WINTER, {"start_date": ["2022-09-14", "2023-09-14"], "end_date": ["2023-08-29", "2024-08-29"]}, [1]),
        (
            DAY,
            {
                "start_date": pd.to_datetime(["2024-04-01", "2023-04-01"]),
                "end_date": ["20240930", "20230930"],
            },
            [0],
        ),
        (SUMMER, {"Year": [2023, 2024, None, 2025]}, [1, 2]),
        (SUMMER, {"year": [2022, 2024], "date": ["2024-06-01", "2025-03-01"]}, [1]),
        (SUMMER, {"date": ["2023", "2024"]}, [1]),
        (SUMMER, {"date": [45444, 45078]}, [0]),  # 1 June 2024 and 2023 in Excel
        (WINTER, {"year": [2024, 2022]}, [0]),
        (WINTER, {"year": [2021, 2023]}, [1]),
        (WINTER, {"season": ["2022/23", "2023-2024", "2023/24", "2024/25"]}, [1, 2]),
        (SUMMER, {"date": ["2024-02-20", "2024-11-30T10:00:00Z", "2023-06-15", "3 July 2022"]}, [0, 1]),
        (WINTER, {"survey_date": ["2023-12-01", "2024-05-15", "2023-02-01", "2024-12-01"]}, [0, 1]),
        (SUMMER, {"date": ["05/06/2024", "05/06/2023"]}, [0]),
        (SUMMER, {"date": ["2025-02-01", "2025-03-01"]}, [0, 1]),  # drawn on the images afterwards
        (SUMMER, {"season": ["kharif", "rabi"], "edit_date": ["2019-01-01", "2024-06-01"]}, [0, 1]),
    ],
)
def test_rows_of_other_seasons_are_left_out_and_counted(days, columns, used, caplog):
    assert rows_used(days, **columns) == used
    assert ("they are left out" in caplog.text) == (len(used) < len(next(iter(columns.values()))))


@pytest.mark.parametrize(
    ("days", "columns", "message"),
    [
        (SUMMER, {"year": [2022, 2023]}, "another season"),
        (SUMMER, {"date": ["2022-06-01", "2022-07-01"]}, "another season"),
        (WINTER, {"year": [2023, 2024]}, "2023 and 2024"),
        (WINTER, {"date": ["01/12/2023", "02/02/2024"]}, "day or the month"),
    ],
)
def test_labels_whose_season_is_wrong_or_in_doubt_are_refused(days, columns, message):
    with pytest.raises(GeohmmError, match=message):
        rows_used(days, **columns)


def test_years_may_be_the_classes_and_an_undated_scene_takes_every_row():
    layer = squares().assign(year=2020 + CLASSES)
    assert geohmm.extract(scene(), train=layer, field="year")["value"].nunique() == 4
    undated = xr.DataArray(scene().isel(time=0, drop=True))
    assert geohmm.extract(undated, train=layer)["value"].nunique() == 4
    assert set(geohmm.extract(scene(), train=layer)["value"]) == {4}
