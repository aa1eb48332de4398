"""Write vector layers with their QGIS styles, batch by batch, whole or not at all."""

import json
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from dataclasses import field as default
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyproj
import shapely

from geohmm.errors import GeohmmError
from geohmm.files import LAYERS, PARQUET, PathLike, check_output, ending_of, may_style, staged
from geohmm.io.markup import render_xml
from geohmm.io.vector.read import query_geopackage

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_OPTIONS = {
    ".gpkg": {"VERSION": "1.2"},  # older QGIS warns of 1.4
    ".shp": {"ENCODING": "UTF-8"},
    # By default GDAL rounds floats of 18 digits, and turns text such as [1] into a list.
    ".geojson": {"RFC7946": "YES", "SIGNIFICANT_FIGURES": "18", "AUTODETECT_JSON_STRINGS": "NO"},
}
# A GeoPackage's layers, rasters and QGIS projects
_CONTENTS = (
    "SELECT table_name FROM gpkg_contents UNION SELECT name FROM sqlite_master WHERE name = 'qgis_projects'"
)


@dataclass(frozen=True)
class LayerStyle:
    """How QGIS draws a layer and edits its attributes.

    Features take `colours` and `labels` by their value of `field`, and any other value is grey. `choices`
    gives fields a drop-down, as a mapping from what is shown to what is stored.
    """

    field: str
    colours: dict[Any, str] = default(default_factory=dict)
    labels: dict[Any, str] = default(default_factory=dict)
    choices: Mapping[str, Mapping[str, Any]] = default(default_factory=dict)
    hidden: Collection[str] = ()
    read_only: Collection[str] = ()
    outlined: str | None = None  # a QGIS expression: polygons for which it is true get a red outline
    see_through: bool = False  # so that an image shows under the polygons


class Stream(NamedTuple):
    """A layer as batches whose `geometry` column is WKB. The style is read after the last batch."""

    batches: Iterable[pa.RecordBatch]
    schema: pa.Schema
    geometry_type: str
    crs: Any
    style: LayerStyle | None = None

    @classmethod
    def of(cls, frame: "GeoDataFrame", style: LayerStyle | None = None) -> "Stream":
        """Make a layer of a frame, without its index. An empty one takes points."""
        kinds = set(frame.geom_type) or {"Point"}
        if kinds == {"Polygon", "MultiPolygon"}:  # a layer has one type
            parts, owners = shapely.get_parts(frame.geometry, return_index=True)
            frame = frame.set_geometry(shapely.multipolygons(parts, indices=owners), crs=frame.crs)
            kinds.remove("Polygon")
        geometry_type = "Unknown" if len(kinds) > 1 else kinds.pop()
        table = pa.Table.from_pandas(frame.to_wkb(), preserve_index=False)
        # A column with no value has no type, and GDAL writes no such column.
        types = {field.name: pa.string() if field.type == pa.null() else field.type for field in table.schema}
        schema = pa.schema(types | {"geometry": pa.binary()})
        return cls(table.cast(schema).to_batches(), schema, geometry_type, frame.crs, style)


def as_frame(table: pa.Table, crs: Any) -> "GeoDataFrame":
    """Turn a table whose `geometry` column is WKB into a GeoDataFrame."""
    import geopandas as gpd

    frame = table.to_pandas()
    return gpd.GeoDataFrame(frame, geometry=gpd.GeoSeries.from_wkb(frame.pop("geometry"), crs=crs or None))


def check_features_output(
    path: PathLike, *, overwrite: bool, inputs: Sequence[object] = (), layers: Collection[str] = ()
) -> None:
    """Refuse a file that cannot or must not be written. Name the `layers` if it is to hold several."""
    check_output(path, overwrite=True, inputs=inputs)
    path = Path(path)
    if ending_of(path) == ".gpkg":
        if others := query_geopackage(path, _CONTENTS).difference(layers or [path.stem], ["layer_styles"]):
            raise GeohmmError(
                f"writing {path} would lose its {', '.join(sorted(others))}; choose another name"
            )
    elif len(layers) > 1:
        raise GeohmmError(f"{path.name} cannot hold the layers {', '.join(layers)}; end the name in .gpkg")
    elif ending_of(path) not in LAYERS:
        raise GeohmmError(
            f"cannot write a layer named {path.name}; end it in .gpkg, .parquet, .shp or .geojson"
        )
    check_output(path, overwrite=overwrite)


def write_frame(
    frame: "GeoDataFrame", path: PathLike, *, overwrite: bool, style: LayerStyle | None = None
) -> None:
    """Write one layer, named after its file."""
    write_layers({Path(path).stem: Stream.of(frame, style)}, path, overwrite=overwrite)


def write_layers(layers: Mapping[str, Stream], path: PathLike, *, overwrite: bool) -> None:
    """Write layers by name. Styles go inside a GeoPackage, and in a .qml beside other formats."""
    check_features_output(path, overwrite=overwrite, layers=layers)
    ending, styles = ending_of(path), []
    with staged(path, overwrite=overwrite) as scratch:
        for name, stream in layers.items():
            if ending == ".geojson" and not stream.crs:
                raise GeohmmError(
                    "GeoJSON is in longitude and latitude, and the map has no CRS; write a .gpkg"
                )
            if ending in PARQUET:
                _write_parquet(stream, scratch)
            else:
                _write_ogr(stream, scratch, name)
            if stream.style:
                qml = render_xml("layer.qml", geometry=stream.geometry_type, **vars(stream.style))
                if ending == ".gpkg":
                    styles.append(_style_row(name, _free_name("geom", stream), qml))
                elif may_style(Path(path)):
                    scratch.with_suffix(".qml").write_text(qml, "utf-8")
        if styles:  # QGIS looks for a layer's default style in this table
            batch = pa.RecordBatch.from_pylist(styles)
            _write_ogr(Stream([batch], batch.schema, "", None), scratch, "layer_styles")


def _write_parquet(stream: Stream, path: Path) -> None:
    """Write GeoParquet 1.0, with a row group for each batch."""
    from pyarrow.parquet import ParquetWriter

    crs = pyproj.CRS(stream.crs).to_json_dict() if stream.crs else None
    column = {"encoding": "WKB", "geometry_types": list({stream.geometry_type} - {"Unknown"}), "crs": crs}
    geo = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": column}}
    with ParquetWriter(
        path, stream.schema.with_metadata({"geo": json.dumps(geo)}), compression="zstd"
    ) as out:
        for batch in filter(len, stream.batches):
            out.write_batch(batch)


def _write_ogr(stream: Stream, path: Path, layer: str) -> None:
    """Write or add a layer with GDAL. One without a geometry type is a plain table."""
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    failure, features = None, 0

    def guarded() -> Iterator[pa.RecordBatch]:
        # An exception that passes through Arrow's C interface loses its type and its message.
        nonlocal failure, features
        try:
            for batch in filter(len, stream.batches):
                features += len(batch)
                yield batch
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            failure = error

    options = dict(_OPTIONS[ending_of(path)])
    if ending_of(path) == ".gpkg":
        options.update(FID=_free_name("fid", stream), GEOMETRY_NAME=_free_name("geom", stream))
    if stream.geometry_type:
        options.update(geometry_name="geometry", geometry_type=stream.geometry_type)
    if stream.crs:
        options.update(crs=pyproj.CRS(stream.crs).to_wkt())
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            batches = pa.RecordBatchReader.from_batches(stream.schema, guarded())
            # Without `append`, pyogrio would start anew on a file that it cannot open.
            pyogrio.write_arrow(batches, path, layer, append=path.exists(), **options)
        if failure:
            raise failure
        if not _is_whole(path, layer, features):
            raise OSError("the file was cut short")
    except (DataLayerError, DataSourceError) as error:
        raise OSError(str(error)) from error


def _is_whole(path: Path, layer: str, features: int) -> bool:
    """Check a layer's end and spatial index. GDAL writes them as it closes the file, and drops any error."""
    import pyogrio

    ending = ending_of(path)
    if ending == ".geojson":  # reading it back would take longer than writing it
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 8, 0))
            return file.read().split()[-2:] == [b"]", b"}"]
    if ending == ".shp":
        path = path.with_suffix(ending)  # GDAL writes it in lower case
    about, last = pyogrio.read_arrow(path, layer, skip_features=max(features - 1, 0))
    if ending == ".gpkg" and about["geometry_type"] and len(last) == 1:
        return pyogrio.read_info(path, layer)["capabilities"]["fast_spatial_filter"]
    return len(last) == min(features, 1)


def _free_name(name: str, stream: Stream) -> str:
    """Lengthen the name of a GeoPackage's key or geometry until no attribute has it."""
    while name in map(str.lower, stream.schema.names):
        name += "_"
    return name


def _style_row(layer: str, geometry_column: str, qml: str) -> dict[str, Any]:
    blank = ("f_table_catalog", "f_table_schema", "styleSLD", "description", "owner", "ui", "update_time")
    return dict.fromkeys(blank, "") | {
        "f_table_name": layer,
        "f_geometry_column": geometry_column,
        "styleName": layer,
        "styleQML": qml,
        "useAsDefault": True,
    }
