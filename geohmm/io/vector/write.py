"""Write vector layers with their QGIS styles, batch by batch, whole or not at all."""

import json
import sqlite3
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from dataclasses import field as default
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import pyarrow as pa
import pyproj

from geohmm.errors import GeohmmError
from geohmm.files import PathLike, check_output, may_style, staged
from geohmm.io.tables import xml_text
from geohmm.io.vector.read import PARQUET

if TYPE_CHECKING:
    import geopandas as gpd


_OTHER_COLOUR = "#bdbdbd"
# By geometry: the symbol's type, its layer's class, the option that takes the colour, and other options.
_SYMBOLS = {
    "Point": ("marker", "SimpleMarker", "color", {"outline_color": "#000000", "size": "2.6"}),
    "Line": ("line", "SimpleLine", "line_color", {"line_width": "0.6"}),
    "Polygon": ("fill", "SimpleFill", "color", {"outline_color": "#40000000", "outline_width": "0"}),
}


@dataclass(frozen=True)
class LayerStyle:
    """Features take `colours` and `labels` by their value of `field`; any other value is grey.

    `choices` gives fields a drop-down: a list of values, or a mapping from what is shown to what is stored.
    """

    field: str | None = None
    colours: dict[Any, str] = default(default_factory=dict)
    labels: dict[Any, str] = default(default_factory=dict)
    choices: Mapping[str, Sequence[Any] | Mapping[str, Any]] = default(default_factory=dict)
    hidden: Collection[str] = ()
    read_only: Collection[str] = ()
    outlined: str | None = None  # a QGIS expression: polygons for which it is true get a red outline

    def qml(self, geometry_type: str) -> str:
        root = Element("qgis", version="3.22", creator="geohmm layer")
        if self.field:
            self._add_renderer(root, next((kind for kind in _SYMBOLS if kind in geometry_type), "Polygon"))
        fields, editable = SubElement(root, "fieldConfiguration"), SubElement(root, "editable")
        columns = SubElement(SubElement(root, "attributetableconfig"), "columns")
        for name, choices in self.choices.items():
            widget = SubElement(SubElement(fields, "field", name=name), "editWidget", type="ValueMap")
            entries = SubElement(
                _options(SubElement(widget, "config"), {}), "Option", type="List", name="map"
            )
            for shown in choices:
                _options(entries, {shown: choices[shown] if isinstance(choices, Mapping) else shown})
        for name in self.hidden:
            SubElement(SubElement(fields, "field", name=name), "editWidget", type="Hidden")
            SubElement(columns, "column", type="field", name=name, hidden="1", width="-1")
        for name in self.read_only:
            SubElement(editable, "field", name=name, editable="0")
        return xml_text(tostring(root, encoding="unicode"))

    def _add_renderer(self, root: Element, geometry: str) -> None:
        kind, layer_class, colour_option, options = _SYMBOLS[geometry]
        renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr=str(self.field))
        categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
        for at, (value, colour) in enumerate(
            {**self.colours, "": self.colours.get("", _OTHER_COLOUR)}.items()
        ):
            text = str(value).lower() if isinstance(value, bool) else str(value)
            label = str(self.labels.get(value, text or "other"))
            SubElement(categories, "category", value=text, symbol=str(at), label=label, render="true")
            symbol = SubElement(symbols, "symbol", type=kind, name=str(at))
            _options(SubElement(symbol, "layer", {"class": layer_class}), {colour_option: colour} | options)
            if self.outlined:
                _add_outline(symbol, self.outlined)


def _add_outline(symbol: Element, condition: str) -> None:
    layer = SubElement(symbol, "layer", {"class": "SimpleLine"})
    _options(layer, {"line_color": "#e00000", "line_width": "1", "draw_inside_polygon": "1"})
    option = SubElement(layer, "data_defined_properties")
    for name in ({}, {"name": "properties"}, {"name": "enabled"}):
        option = SubElement(option, "Option", name, type="Map")
    settings = (
        ("active", "bool", "true"),
        ("type", "int", "3"),
        ("expression", "QString", f"if({condition}, 1, 0)"),
    )
    for key, kind, value in settings:
        SubElement(option, "Option", name=key, type=kind, value=value)


def _options(parent: Element, options: Mapping[Any, Any]) -> Element:
    group = SubElement(parent, "Option", type="Map")
    for name, value in options.items():
        SubElement(group, "Option", type="QString", name=str(name), value=str(value))
    return group


_LAYER_OPTIONS = {
    ".gpkg": {},
    ".shp": {"ENCODING": "UTF-8"},
    # By default GDAL rounds floats of 18 digits, and turns text such as [1] into a list.
    ".geojson": {"RFC7946": "YES", "SIGNIFICANT_FIGURES": "18", "AUTODETECT_JSON_STRINGS": "NO"},
}


class Layer(NamedTuple):
    frame: "gpd.GeoDataFrame"
    geometry_type: str
    style: LayerStyle | None = None


class Stream(NamedTuple):
    """A layer as batches whose `geometry` column is WKB. The style is read after the last batch."""

    batches: Iterable[pa.RecordBatch]
    schema: pa.Schema
    geometry_type: str
    crs: Any
    style: LayerStyle | None = None


def check_features_output(
    path: PathLike, *, overwrite: bool, inputs: Iterable[object] = (), layers: Collection[str] = ()
) -> None:
    """Refuse a file that cannot or must not be written. Name the `layers` if it is to hold several."""
    check_output(path, overwrite=True, inputs=inputs)
    path = Path(path)
    suffix = path.suffix.lower()
    if len(layers) > 1 and suffix != ".gpkg":
        raise GeohmmError(f"{path.name} cannot hold the layers {', '.join(layers)}; end the name in .gpkg")
    if suffix not in (*_LAYER_OPTIONS, *PARQUET):
        raise GeohmmError(
            f"cannot write a layer named {path.name}; end it in .gpkg, .parquet, .shp or .geojson"
        )
    if suffix == ".gpkg" and (others := _tables_in(path) - {*(layers or [path.stem]), "layer_styles"}):
        raise GeohmmError(f"writing {path} would lose its {', '.join(sorted(others))}; choose another name")
    check_output(path, overwrite=overwrite)


def _tables_in(path: Path) -> set[str]:
    """A GeoPackage's layers, rasters and QGIS projects."""
    query = (
        "SELECT table_name FROM gpkg_contents "
        "UNION SELECT name FROM sqlite_master WHERE name = 'qgis_projects'"
    )
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            return {name for (name,) in database.execute(query)}
    except sqlite3.Error:
        return set()


def write_frame(
    frame: "gpd.GeoDataFrame",
    geometry_type: str,
    path: PathLike,
    *,
    overwrite: bool,
    style: LayerStyle | None = None,
) -> None:
    write_layers({Path(path).stem: Layer(frame, geometry_type, style)}, path, overwrite=overwrite)


def write_layers(layers: Mapping[str, Layer | Stream], path: PathLike, *, overwrite: bool) -> None:
    """Write layers by name. Styles go inside a GeoPackage, and in a .qml beside other formats."""
    check_features_output(path, overwrite=overwrite, layers=layers)
    streams = {name: _stream(one) if isinstance(one, Layer) else one for name, one in layers.items()}
    suffix, styles = Path(path).suffix.lower(), []
    with staged(path, overwrite=overwrite) as scratch:
        for name, stream in streams.items():
            if suffix == ".geojson" and not stream.crs:
                raise GeohmmError(
                    "GeoJSON is in longitude and latitude, and the map has no CRS; write a .gpkg"
                )
            if suffix in PARQUET:
                _write_parquet(stream, scratch)
            else:
                _write_ogr(stream, scratch, name)
            if stream.style and suffix == ".gpkg":
                styles.append(_style_row(name, stream, stream.style))
            elif stream.style and may_style(Path(path)):
                scratch.with_suffix(".qml").write_text(stream.style.qml(stream.geometry_type), "utf-8")
        if styles:  # QGIS looks for a layer's default style in this table
            table = pa.Table.from_pylist(styles)
            _write_ogr(Stream(table.to_batches(), table.schema, "", None), scratch, "layer_styles")


def _stream(layer: Layer) -> Stream:
    frame = (
        layer.frame if layer.frame.geometry.name == "geometry" else layer.frame.rename_geometry("geometry")
    )
    table = pa.Table.from_pandas(frame.to_wkb(), preserve_index=False)
    # A column with no value has no type, and GDAL writes no such column.
    schema = pa.schema(
        field.with_type(pa.binary() if field.name == "geometry" else pa.string())
        if field.type == pa.null()
        else field
        for field in table.schema
    )
    table = table.cast(schema).replace_schema_metadata()
    return Stream(table.to_batches(), table.schema, layer.geometry_type, frame.crs, layer.style)


def as_frame(table: pa.Table, crs: Any) -> "gpd.GeoDataFrame":
    import geopandas as gpd

    frame = table.to_pandas()
    return gpd.GeoDataFrame(frame, geometry=gpd.GeoSeries.from_wkb(frame.pop("geometry"), crs=crs or None))


def _write_parquet(stream: Stream, path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    types = [] if stream.geometry_type == "Unknown" else [stream.geometry_type]
    crs = pyproj.CRS(stream.crs).to_json_dict() if stream.crs else None
    column = {"encoding": "WKB", "geometry_types": types, "crs": crs}
    geo = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": column}}
    with ParquetWriter(
        path, stream.schema.with_metadata({"geo": json.dumps(geo)}), compression="zstd"
    ) as out:
        for batch in filter(len, stream.batches):
            out.write_batch(batch)


def _write_ogr(stream: Stream, path: Path, layer: str) -> None:
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    failures: list[BaseException] = []
    sizes: list[int] = []

    def guarded() -> Iterator[pa.RecordBatch]:
        # An exception that passes through Arrow's C interface loses its type and its message.
        try:
            for batch in filter(len, stream.batches):
                sizes.append(len(batch))
                yield batch
        except (Exception, KeyboardInterrupt, SystemExit) as failure:
            failures.append(failure)

    suffix = path.suffix.lower()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.write_arrow(
                pa.RecordBatchReader.from_batches(stream.schema, guarded()),
                path,
                layer=layer,
                geometry_name="geometry" if "geometry" in stream.schema.names else None,
                geometry_type=stream.geometry_type or None,
                crs=pyproj.CRS(stream.crs).to_wkt() if stream.crs else None,
                layer_options=_own_columns(stream.schema) if suffix == ".gpkg" else _LAYER_OPTIONS[suffix],
                dataset_options={"VERSION": "1.2"} if suffix == ".gpkg" else None,  # older QGIS warns of 1.4
                append=path.exists(),  # or pyogrio would start anew on a file that it cannot open
            )
        if failures:
            raise failures[0]
        if not _is_whole(path, layer, sum(sizes)):
            raise OSError("the file was cut short")
    except (DataLayerError, DataSourceError) as error:
        raise OSError(str(error)) from error


def _is_whole(path: Path, layer: str, features: int) -> bool:
    """GDAL drops the errors of closing a file, which is when it writes the end and the spatial index."""
    import pyogrio

    if path.suffix.lower() == ".geojson":  # reading it back would take longer than writing it
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 8, 0))
            return file.read().split()[-2:] == [b"]", b"}"]
    if path.suffix.lower() == ".shp":
        path = path.with_suffix(".shp")  # GDAL writes the ending in lower case
    about, last = pyogrio.read_arrow(path, layer=layer, skip_features=max(features - 1, 0))
    if path.suffix.lower() == ".gpkg" and about["geometry_type"] and features:
        return len(last) == 1 and pyogrio.read_info(path, layer=layer)["capabilities"]["fast_spatial_filter"]
    return len(last) == min(features, 1)


def _own_columns(schema: pa.Schema) -> dict[str, str]:
    """Names for a GeoPackage's key and geometry that no attribute has."""
    taken = {name.lower() for name in schema.names}
    return {
        option: next(name + "_" * n for n in count() if name + "_" * n not in taken)
        for option, name in (("FID", "fid"), ("GEOMETRY_NAME", "geom"))
    }


def _style_row(layer: str, stream: Stream, style: LayerStyle) -> dict[str, Any]:
    blank = ("f_table_catalog", "f_table_schema", "styleSLD", "description", "owner", "ui", "update_time")
    return dict.fromkeys(blank, "") | {
        "f_table_name": layer,
        "f_geometry_column": _own_columns(stream.schema)["GEOMETRY_NAME"],
        "styleName": layer,
        "styleQML": style.qml(stream.geometry_type),
        "useAsDefault": True,
    }
