"""Tables, legends and layers as other programs save them."""

import json
import os
import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from geohmm import GeohmmError
from geohmm.io.legends import read_legend
from geohmm.io.names import class_key
from geohmm.io.tables import read_table, read_text, to_numbers
from geohmm.io.vector.fields import clean_labels, label_field, reference_labels
from geohmm.io.vector.read import is_vector, read_features
from geohmm.legend import Legend

CROPS = ["maíz", "caña", "maíz", "algodón"]
POINTS = pd.DataFrame({"lon": [-57.5, -57.25, -57.125, -57.0], "lat": [-33.5] * 4, "crop": CROPS})
LAYER = gpd.GeoDataFrame({"crop": CROPS}, geometry=gpd.points_from_xy(POINTS.lon, POINTS.lat), crs=4326)
MAP = Legend.of([1, 2], ["maize", "soy"])


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def classes(source):
    attributes = read_features(source, None).drop(columns="geometry")
    return clean_labels(attributes[label_field(attributes, None, "it")], "it").tolist()


def assert_is_the_layer(source):
    np.testing.assert_allclose(read_features(source, 4326).get_coordinates(), POINTS[["lon", "lat"]])
    assert classes(source) == CROPS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("sep", "decimal"), [",.", ";,", "\t,", "|."])
def test_encodings_separators_and_titles(saved, encoding, sep, decimal):
    text = POINTS.to_csv(sep=sep, decimal=decimal, lineterminator="\r\n")
    assert_is_the_layer(saved(f"Survey, 2024\r\n\r\n{text}", encoding=encoding))


@pytest.mark.parametrize("cell", ["\N{MINUS SIGN}0.1", "maïs", "½", "ha²", "€", "→", "稻"])
def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path, cell):
    text = (
        "band,offset\n" + f"s_2024-03-15.tif,1,feature,red,2024-03-15,1,optical,{cell},date in the path\n" * 6
    )
    (tmp_path / "a.csv").write_text(text, "utf-8")
    assert read_text(tmp_path / "a.csv") == text


def test_a_sheet_is_chosen_like_a_layer(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        POINTS.to_excel(book, sheet_name="2024", startrow=2, startcol=1, index=False)
        pd.DataFrame().to_excel(book, sheet_name="Empty")
        pd.Series(["Ask Ana"]).to_excel(book, sheet_name="Read me", index=False)
    assert_is_the_layer(path)
    with pd.ExcelWriter(path, mode="a") as book:
        POINTS[:1].to_excel(book, sheet_name="2023")
    assert_is_the_layer(f"{path}|layername=2024")
    with pytest.raises(GeohmmError, match="sheets 2024, 2023; choose"):
        classes(path)
    os.truncate(path, 900)
    with pytest.raises(GeohmmError, match="cannot read"):
        classes(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lon,lat,crop\n-63,about 32,soy", "line 2: lat is 'about 32'"),
        ("lon,lat,crop\n-63,32°75'S,soy", "line 2: lat is"),
        ('lon,lat,crop\n-63,-32,"two\nlines"\n\n500045,9,soy', "line 5.*no longitude"),
        ("lon,lat,crop\n-63,1,-32,5,soy\n-63,2,-32,5,soy", "5 cells under 3"),
        ("a,b,crop\n1,2,soy", "need longitude"),
        ("start_lon,start_lat,end_lon,end_lat\n1,2,3,4", "start_lon, start_lat and in end_lon, end_lat"),
        ('x,y,crop\n1,2,soy\n3,4,"soy\n5,6,corn', "unclosed quote"),
        ('x,y,crop\n1,2,soy\n3,4,"soy\n5,6,"corn\n7,8,soy', "line 3: an unclosed quote"),
        ('wkt,crop\nPOINT (1 2),soy\n"POLYGON ((1 2, 3",soy', "line 3.*no whole geometry"),
        ("x,y,epsg\n1,2,32720\n1,2,32721", "mixes EPSG"),
        ('x,y,crop\n1,2,10\n1,2,"1,200"', "code 1,200"),
        ("x,y,Crop,crop\n1,2,a,b", "two columns"),
        ("x,y,crop\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_bad_tables(saved, text, message):
    with pytest.raises(GeohmmError, match=message):
        classes(saved(text))


def test_years_may_head_columns(saved):
    assert list(read_table(saved("x,y,2022,2023,2024\n1,2,soy,corn,soy"))) == [
        "x",
        "y",
        "2022",
        "2023",
        "2024",
    ]


def test_a_note_may_span_lines(saved):
    table = read_table(saved('x,y,note\n1,2,"wet, low,\nand ""weedy"", too"\n3,4,dry'))
    assert table["note"].to_dict() == {2: 'wet, low,\nand "weedy", too', 4: "dry"}


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "'.", "\xa0,"])
def test_numbers_with_thousands(marks):
    values = np.r_[np.random.default_rng(0).integers(-(10**9), 10**9, 50) / 4, 400_015]
    text = [f"{value:,}".removesuffix(".0").translate(str.maketrans(",.", marks)) for value in values]
    np.testing.assert_array_equal(to_numbers(pd.Series(text)), values)


@pytest.mark.parametrize(
    "header", ["location_x,location_y", "_gps_longitude,_gps_latitude", "PointX,PointY", "Lon (°),Lat (°)"]
)
def test_prefixed_coordinates(saved, header):
    assert_is_the_layer(saved(POINTS.to_csv(index=False).replace("lon,lat", header)))


def test_a_column_gives_the_crs(saved):
    table = LAYER.to_crs(32721).get_coordinates().assign(crop=CROPS, location_srs="EPSG:32721")
    assert_is_the_layer(saved(table.to_csv(index=False)))


@pytest.mark.parametrize(
    "latitude",
    [
        "0°15'36\"S",
        "S 0 15.6",
        "-0:15:36",
        "0º 15\u2032 36,0\u2033 S",
        "0.26 S",
        "-0.26°",
        "-2.6e-1",
        "-0 15 36",
    ],
)
def test_degrees_minutes_and_seconds(saved, latitude):
    point = read_features(saved(f"lon;lat\n57°30'9\"E;{latitude}\n1;2"), None).geometry[0]
    assert (point.x, point.y) == pytest.approx((57.5025, -0.26))


def test_outlines_in_cells(saved):
    field = shapely.Point(-57, -33).buffer(0.01, quad_segs=2000)
    for column, text in (
        ("WKT", field.wkt),
        (".geo", json.dumps({"geodesic": False, **field.__geo_interface__})),
    ):
        table = pd.DataFrame({"system:index": ["0_1"], "lon": -57, "lat": -33, "kind": "soy", column: text})
        path = saved(table.to_csv(index=False))
        assert read_features(path, None).geometry[0].equals_exact(field, 1e-9)
        assert classes(path) == ["soy"]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("part", ["shp", "shx", "dbf"])
def test_a_truncated_shapefile_is_refused(tmp_path, part, zipped):
    (folder := tmp_path / "fields").mkdir()
    LAYER.to_file(path := folder / "a.shp")
    os.truncate(folder / f"a.{part}", (folder / f"a.{part}").stat().st_size - 10)
    with pytest.raises(GeohmmError, match=r"truncated|is whole"):
        classes(shutil.make_archive(tmp_path / "a", "zip", folder) if zipped else path)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_shapefile_without_its_code_page(tmp_path, encoding):
    LAYER.to_file(tmp_path / "a.shp", encoding=encoding)
    (tmp_path / "a.cpg").unlink()
    assert_is_the_layer(tmp_path / "a.shp")


def test_a_zipped_geodatabase_and_a_zip_of_several_layers(tmp_path):
    (folder := tmp_path / "packed/survey").mkdir(parents=True)
    LAYER.to_file(folder / "a.gdb", driver="OpenFileGDB", layer="fields")
    assert_is_the_layer(shutil.make_archive(tmp_path / "a", "zip", folder.parent))
    LAYER[:1].to_file(folder / "roads.shp")
    path = shutil.make_archive(tmp_path / "a", "zip", folder.parent)
    assert_is_the_layer(f"{path}|layername=fields")
    with pytest.raises(GeohmmError, match="layers fields, roads"):
        classes(path)


def test_integers_with_nulls_stay_integers(tmp_path):
    LAYER.assign(code=pd.array([1, None, 2, 3]), ha=[1.0, None, 2, 3]).to_file(tmp_path / "a.gpkg")
    assert read_features(tmp_path / "a.gpkg", None).dtypes[["code", "ha"]].tolist() == ["Int64", "float64"]


def kml(*folders, loose=()):
    mark = "<Placemark><name>{}</name><Point><coordinates>1,2</coordinates></Point></Placemark>".format
    inner = (f"<Folder><name>{name}</name>{''.join(map(mark, titles))}</Folder>" for name, titles in folders)
    return f"<kml><Document><name>Farm</name>{''.join([*map(mark, loose), *inner])}</Document></kml>"


@pytest.mark.parametrize(
    "titles", [["Plot 1", "Plot 2"], ["Untitled Polygon", "Untitled Placemark"], ["", ""]]
)
def test_kml_folders_are_classes(saved, titles):
    text = kml(("soy", titles), ("corn", titles), ("soy", ["by the river"]), ("empty", []), loose=["gate"])
    assert classes(saved(text, "a.kml")) == ["soy", "soy", "corn", "corn", "soy"]


def test_kml_folders_may_be_places(saved):
    assert classes(saved(kml(("North", ["soy", "corn"])), "a.kml")) == ["soy", "corn"]
    with pytest.raises(GeohmmError, match=r"--field.*Name or folder"):
        classes(saved(kml(("North", ["soy", "corn"]), ("South", ["soy"])), "a.kml"))


@pytest.mark.parametrize(
    ("columns", "chosen"),
    [
        ({"crop": "aabb", "owner": "xyxy"}, "crop"),
        ({"id": "1234", "kind": "aabb", "season": "wwww"}, "kind"),
        ({"id": "1122"}, "id"),
        ({"crop": "aabb", "Class": "aabb"}, "crop"),
        ({"crop": "aabb", "crop_2023": "cddc"}, None),
        ({"class": "aabb", "checked": "abbb"}, None),
        ({"class": "1122", "crop": "abab"}, None),
        ({"kind": "aabb", "owner": "xxyy"}, None),
        ({"waypoint": "abcdefghijklmnop"}, None),
    ],
)
def test_the_class_field_is_the_only_plausible_one(columns, chosen):
    attributes = pd.DataFrame({name: list(cells) for name, cells in columns.items()})
    if chosen:
        assert label_field(attributes, None, "it") == chosen
    else:
        with pytest.raises(GeohmmError, match=f"--field with one of: {', '.join(columns)}"):
            label_field(attributes, None, "it")


@pytest.mark.parametrize(
    ("columns", "true"),
    [
        ({"class": [1, 2, 2], "ref_class": [1, 1, 2]}, [1, 1, 2]),
        ({"Classified": [1, 2, 2], "GrndTruth": [2, -1, 2]}, [2, 2]),
        ({"Map class": ["soy", "soy", "maize"], "seen": ["soy", "maize", "Not visited"]}, ["soy", "maize"]),
        ({"map_value": [1, 2, 2], "stratum": [1, 2, 3], "reference": ["2", "0", "unknown"]}, [2]),
        ({"class": ["maíz", "soja", "soja"], "code": [1, 2, 2]}, [1, 2, 2]),
        ({"class": ["soy", "maize", "maize"], "code": [1, 2, 2]}, ["soy", "maize", "maize"]),
        ({"class": [1, 2, 2], "ana": ["soy", "soy", "maize"]}, "--field"),
        ({"class": [1, 2, 2], "ana": [2, None, None]}, "--field"),
        ({"class": [1, 2, 2], "truth": [None] * 3}, "is empty"),
        ({"predicted": [1, 2, 2]}, "--field"),
    ],
)
def test_the_map_s_class_is_never_the_reference(columns, true):
    if isinstance(true, list):
        assert reference_labels(pd.DataFrame(columns), None, "it", MAP).tolist() == true
    else:
        with pytest.raises(GeohmmError, match=true):
            reference_labels(pd.DataFrame(columns), None, "it", MAP)


def test_zero_is_a_reference_class_where_the_map_has_it():
    for legend in (Legend.of([0, 1]), None):
        assert reference_labels(pd.DataFrame({"crop": [0, 1, -1]}), None, "it", legend).tolist() == [0, 1]


@pytest.mark.parametrize(
    "spellings",
    [("soybean", "Soybeans", "soybean.", "soybeans ?"), ("maíz", "mai\u0301z", "\uff4daíz\u200b"),
     ("potato", "potatoes"), ("grass", "grasses"), ("berry", "berries"), ("大豆", "大豆。"),
     ("prairie permanente", "prairies_permanentes")],
)  # fmt: skip
def test_spellings_of_one_class(notes, spellings):
    assert set(clean_labels(pd.Series([spellings[0], *spellings]), "it")) == {spellings[0]}
    assert set(notes.messages) == {f"it: reading {other!r} as {spellings[0]!r}." for other in spellings[1:]}


def test_names_that_only_look_alike_stay_apart():
    names = ["C", "CS", "B", "B-", "B+", "dưa", "dừa", "1.1", "11", "wheat 1", "wheat 2", "pine", "pin"]
    assert len(set(map(class_key, names))) == len(names)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "gridcode,name,colour\n20,winter wheat,#00a000\n10,maize,#ffc800"),
        ("a.csv", "Leyenda\nnúmero;cultivo;tono\n20;winter wheat;#00a000\n10;maize;#ffc800"),
        ("a.csv", "id,crop_code,crop_name,count,R,G,B\n1,20,winter wheat,5,0,160,0\n2,10,maize,6,255,200,0"),
        ("a.csv", ",label,description,color\n20,winter wheat,sown,#00a000\n10,maize,tall,#ffc800"),
        ("a.txt", "# QGIS\nINTERPOLATION:EXACT\n10,255,200,0,255,maize\r\n20,0,160,0,255,winter wheat\n"),
        ("a.clr", "10 255 200 0 255 maize\n20 0 160 0 255 winter wheat\n"),
        ("a.qml", '<qgis><colorPalette><paletteEntry value="10" color="#ffc800" label="maize" alpha="255"/>'
                  '<paletteEntry value="20" color="#00a000" label="winter wheat"/></colorPalette></qgis>'),
    ],
)  # fmt: skip
def test_a_legend_s_codes_under_any_header(saved, name, text):
    assert read_legend(saved(text, name)) == Legend(
        (10, 20), ("maize", "winter wheat"), ("#ffc800", "#00a000")
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,cdl,name\n1,5,soy\n2,1,corn", "id and cdl could each"),
        ("value,es,en\n1,soja,soy", "es and en could each"),
        ("cdl,name\n5,soy\nfive,corn\nten,rice", "line 3"),
        ("code,name\nS,soy\nC,corn", "line 2"),
        ("5,soy\n1,corn", "needs the header"),
        ("crop a:5\ncorn\nrice:2", "line 3"),
        ("soy:5\ncorn:5", "line 2"),
        ("name\nsoy:5\ncorn:x1\nrice:2", "line 2"),
    ],
)
def test_a_doubtful_legend_is_refused(saved, text, message):
    with pytest.raises(GeohmmError, match=message):
        read_legend(saved(text))


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("line", ["{1}:{0}", " {1} = {0} ", '"{1}:{0}"', "{0}: {1}", "{0}={1};"])
@pytest.mark.parametrize("end", ["\n", "\r\n\r\n", "\r"])
def test_a_legend_of_names_and_codes_without_a_header(saved, name, line, end):
    classes = {3: "maíz", 1: "wheat: winter, durum", 31: "forest 2"}
    legend = read_legend(saved(end.join(["# 2024", *(line.format(*pair) for pair in classes.items())]), name))
    assert list(zip(legend.values, legend.names, strict=True)) == sorted(classes.items())


@pytest.mark.parametrize("top", ["name:code", "Crops of 2024", "Crops, 2024\n\nname"])
def test_a_legend_of_names_and_codes_under_a_title(saved, top):
    legend = read_legend(saved(f"{top}\nsoy:5\ncorn:1\nrye:9", "a.txt"))
    assert (legend.values, legend.names) == ((1, 5, 9), ("corn", "soy", "rye"))


def test_a_colon_in_a_table_s_names_is_no_code(saved):
    legend = read_legend(saved("value,name\n5,mix 1:2\n7,mix 1:3"))
    assert (legend.values, legend.names) == ((5, 7), ("mix 1:2", "mix 1:3"))


def test_a_signed_url_is_known_by_its_file_s_ending():
    assert is_vector("http://127.0.0.1/fields.gpkg?sig=a.tif|layername=2024")
    assert not is_vector("http://127.0.0.1/labels.tif?name=a.csv")
