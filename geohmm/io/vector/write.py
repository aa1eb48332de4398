"""Write vector layers batch by batch, whole or not at all."""

import json
import sqlite3
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyproj

from geohmm.errors import GeohmmError
from geohmm.files import PathLike, check_output, may_style, staged
from geohmm.io.vector.layers import PARQUET
from geohmm.io.vector.style import LayerStyle

if TYPE_CHECKING:
    import geopandas as gpd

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
