"""A layer's own attributes come back as they went in, whatever the formats."""

import csv
import json
from datetime import date, datetime

import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from pyarrow import parquet

import geohmm
from geohmm.io.tables import read_table, write_sheet
from geohmm.io.vector.read import read_features
from tests.analysis.layers import zone_layer
from tests.outputs.maps import as_map, command, fields

MAP = as_map(fields((20, 80), holes=0))
BOXES = shapely.box([0, 20, 40, 60], 0, [20, 40, 60, 80], 20)
GIVEN = {
    "real": [35001200045601.0, 999999999999999.0, None, 9000000000000001.0],
    "wide": [2.0**59, 120000000000000016.0, 0.1234567890123, 1.0],
    "gappy": [123456789012345679, None, 9007199254740993, 7],
    "zeros": ["007", "000123456789012345", None, "10"],
    "note": ["late\r=1+1", "a\tb\r\nc", 'wet,\n"low"', "Río"],
    "formula": ["=1+1", "'=1+1", "-5", "'twas"],
    "dated": ["2041/05/12", "2041/05/13", "2041/05/14", "2041/05/15"],
    "listed": ["[1]", "[2]", "[3]", "[4]"],
    "self": ["a", "b", "c", "d"],
}
OURS = ["Predicted", "SHARE", "pixels", "Zone", "value", "Hectares", "FROM", "largest", "Geometry", "FID"]


def layer(**columns):
    return zone_layer(BOXES, **{name: pd.array(cells) for name, cells in columns.items()})


def save(features, path):
    """As a program that knows nothing of pandas would."""
    if path.suffix in (".csv", ".xlsx"):
        table = pd.DataFrame(features.to_crs(4326).to_wkt(rounding_precision=-1)).astype("string")
        table["epsg"] = 4326
        table["formula"] = ["'=1+1", "''=1+1", "-5", "'twas"]
        if path.suffix == ".csv":
            table.to_csv(path, index=False, lineterminator="\r\n")
        else:
            table.replace("\r", "_x000D_", regex=True).to_excel(path, index=False)
    elif path.suffix == ".geoparquet":
        features.to_parquet(path)
        table = parquet.read_table(path)
        parquet.write_table(table.replace_schema_metadata({"geo": table.schema.metadata[b"geo"]}), path)
    elif path.suffix == ".geojson":
        path.write_text(features.to_crs(4326).to_json(drop_id=True))
    else:
        features.to_file(path, use_arrow=True)
    return path


def cells_of(path):
    """Each column of a file as Python values, read without pandas."""
    if path.suffix == ".csv":
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = [{name: cell or None for name, cell in row.items()} for row in csv.DictReader(file)]
    elif path.suffix in (".json", ".geojson"):
        rows = json.loads(path.read_text("utf-8"))
        rows = [row["properties"] for row in rows["features"]] if "features" in rows else rows
    elif path.suffix == ".parquet":
        rows = parquet.read_table(path).to_pylist()
    else:
        rows = pyogrio.read_arrow(path, layer=0)[1].to_pylist()
    return {name: [row[name] for row in rows] for name in rows[0]}


def assert_holds(path, expected):
    found = cells_of(path)
    for name, cells in expected.items():
        if (name, path.suffix) == ("formula", ".csv"):
            cells = ["'=1+1", "''=1+1", "-5", "'twas"]
        kind = type(cells[0])
        assert [*dict.fromkeys(cell and kind(cell) for cell in found[name])] == cells, (path.name, name)


@pytest.mark.filterwarnings("ignore:Value .* not successfully written")  # the fixture's own Shapefile
@pytest.mark.parametrize("source", ["gpkg", "shp", "geojson", "geoparquet", "csv", "xlsx"])
def test_ids_and_text_pass_from_every_format_to_every_other(tmp_path, source):
    path = save(layer(**GIVEN), tmp_path / f"in.{source}")
    for ending in "csv", "json", "gpkg", "shp", "geojson", "parquet":
        geohmm.parcels(MAP, path, output=tmp_path / f"parcels.{ending}")
        assert_holds(tmp_path / f"parcels.{ending}", GIVEN)
    for ending in "csv", "json", "gpkg":
        geohmm.areas(MAP, zones=path, output=tmp_path / f"areas.{ending}")
        assert_holds(tmp_path / f"areas.{ending}", GIVEN)
    geohmm.change(MAP, MAP, zones=path, output=tmp_path / "change.csv")
    assert_holds(tmp_path / "change.csv", GIVEN)


@pytest.mark.parametrize("field", ["real", "gappy", "zeros"])
def test_long_ids_name_zones_in_full(tmp_path, field):
    geohmm.areas(
        MAP, zones=layer(**GIVEN).astype({"real": float}), zone_field=field, output=tmp_path / "a.csv"
    )
    names = {"(unnamed)" if cell is None else str(cell).removesuffix(".0") for cell in GIVEN[field]}
    assert set(cells_of(tmp_path / "a.csv")["zone"]) == names


def test_whole_numbers_are_written_without_a_point_or_an_exponent(tmp_path):
    write_sheet(
        pd.DataFrame({"id": [35001200045601.0, 1e17, None], "n": 1}), tmp_path / "a.csv", overwrite=False
    )
    assert cells_of(tmp_path / "a.csv")["id"] == ["35001200045601", "100000000000000000", None]


def test_any_text_survives_a_csv_file(tmp_path):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("'=+-@\r\n\t\"; a1"), 5)) + "z" for _ in range(400)]
    table = pd.DataFrame(
        {"row": "x", "=text": [text.strip() for text in texts], "a": "1", "b": "2", "c": "3"}
    )
    write_sheet(table, tmp_path / "a.csv", overwrite=False)
    assert not any(cell.lstrip()[0] in "=+-@" for cell in cells_of(tmp_path / "a.csv")["'=text"])
    assert read_table(tmp_path / "a.csv").to_dict("list") == table.to_dict("list")


def test_dates_and_booleans_keep_their_types(tmp_path):
    days = [date(2024, 4, day) for day in (1, 2, 3)]
    times = [datetime(2024, 4, 1, hour, 30) for hour in (1, 2, 3)]
    given = {"sown": [*days, None], "seen": [*times, None], "wet": [True, False, True, None]}
    zone_layer(BOXES, **given).to_file(tmp_path / "in.gpkg", use_arrow=True)
    for ending in "gpkg", "parquet", "json", "shp":
        geohmm.parcels(MAP, tmp_path / "in.gpkg", output=tmp_path / f"out.{ending}")
    for ending in "gpkg", "parquet":
        found = cells_of(tmp_path / f"out.{ending}")
        if ending == "gpkg":
            found["seen"] = [time and time.replace(tzinfo=None) for time in found["seen"]]
        assert {name: found[name] for name in given} == given
    assert cells_of(tmp_path / "out.json")["seen"][::3] == ["2024-04-01T01:30:00", None]


def test_a_key_or_an_index_that_holds_ids_is_an_attribute(tmp_path):
    ids = [35001200045601 + step for step in range(4)]
    zone_layer(BOXES, fid=ids).to_file(tmp_path / "key.gpkg")
    zone_layer(BOXES, fid=ids).set_index("fid").to_parquet(tmp_path / "index.parquet")
    for name in "key.gpkg", "index.parquet":
        assert geohmm.parcels(MAP, tmp_path / name)["fid"].tolist() == ids
    zone_layer(BOXES).to_file(tmp_path / "plain.gpkg")
    assert list(read_features(tmp_path / "plain.gpkg", None)) == ["geometry"]


@pytest.mark.parametrize("ending", ["csv", "json", "gpkg", "geojson", "parquet", "shp"])
def test_attributes_with_our_names_are_kept_beside_ours(tmp_path, ending):
    given = {name: [f"{name} {row}" for row in range(4)] for name in [*OURS, "fid", "estimate_ha", "geom"]}
    features = layer(**given)
    geohmm.parcels(MAP, features, output=(written := [tmp_path / f"parcels.{ending}"])[0])
    assert cells_of(written[0])["predicted"] == geohmm.parcels(MAP, layer())["predicted"].tolist()
    if ending in ("csv", "json", "gpkg"):
        geohmm.to_raster(MAP, tmp_path / "map.tif")
        features.to_parquet(zones := tmp_path / "zones.parquet")
        written.append(tmp_path / f"areas.{ending}")
        command("areas", tmp_path / "map.tif", "--zones", zones, "-o", written[1])
    for path in written:
        columns = [[*dict.fromkeys(cells)] for cells in cells_of(path).values()]
        assert [name for name, cells in given.items() if cells not in columns] == []


def test_the_review_keeps_the_attributes_of_several_layers(tmp_path):
    image = MAP.copy(data=MAP.values + np.random.default_rng(0).normal(0, 0.1, MAP.shape)).drop_attrs(
        deep=False
    )
    first = layer(**GIVEN, crop=list("abab"), Label=list("wxyz"), score=[5, 6, 7, 8]).assign(code=2**60 + 1)
    second = layer(crop=list("abab"), REAL=list("klmn"), zeros=[1, 2, 3, 4])
    geohmm.segment(image, train=[first, second], field="crop", review=tmp_path / "review.gpkg")
    found = cells_of(tmp_path / "review.gpkg")
    expected = GIVEN | {
        "training_Label": list("wxyz"),
        "training_score": [5, 6, 7, 8],
        "code": [2**60 + 1] * 4,
    }
    assert {name: found[name][:4] for name in expected} == expected
    assert (found["training_REAL"][4:], found["zeros"][4:]) == (list("klmn"), list("1234"))
    assert found["label"] == list("abababab")


def zone_pixels(features, **options):
    return geohmm.areas(MAP, zones=features, **options).groupby("zone")["pixels"].sum().to_dict()


@pytest.mark.parametrize(("header", "field"), [("NAME", None), ("NAME", "name"), ("NAME_2", "NAME_2")])
def test_namesakes_stay_apart(header, field):
    features = layer(**{header: ["Lee", "Polk", "Lee", "Cass"]}, code=["019", "020", "170", "021"])
    assert zone_pixels(features, zone_field=field) == dict.fromkeys(
        ["Lee (019)", "Lee (170)", "Polk", "Cass"], 400
    )
    table = geohmm.change(MAP, MAP, zones=features, zone_field=field).drop_duplicates("zone")
    assert sorted(table["code"]) == ["019", "020", "021", "170"]


def test_a_zone_s_pieces_differ_only_in_their_measurements_and_row_numbers():
    pieces = {"OBJECTID": [1, 2, 3, 4], "Shape_Area": [5, 6, 7, 8], "slope": [0.5, 1, 2, 3]}
    features = layer(name=["Lee", "Lee", "Lee", "Cass"], code=[2**60 + 1, 2**60, 2**60 + 1, 9], **pieces)
    assert zone_pixels(features) == {f"Lee ({2**60 + 1})": 800, f"Lee ({2**60})": 400, "Cass": 400}
    assert zone_pixels(features.drop(columns="code")) == {"Lee": 1200, "Cass": 400}


@pytest.mark.parametrize("groups", ["abab", "abaa", "aabc"])
def test_a_field_that_groups_polygons_still_does(groups):
    features = layer(province=list(groups), code=[1, 2, 3, 4], census=[2.0**53] * 4)
    assert zone_pixels(features, zone_field="province") == {name: 400 * groups.count(name) for name in groups}
    table = geohmm.areas(MAP, zones=features, zone_field="province")
    assert table[table["zone"] == "a"]["code"].isna().all() and (table["census"] == 2**53).all()
