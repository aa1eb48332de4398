"""Labelled pixels with their series, kept as Parquet so that scenes and years can pool their training."""

from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pandas as pd
from affine import Affine
from msgspec import Struct
from rasterio.crs import CRS

from geohmm.errors import GeohmmError, public_name
from geohmm.files import PathLike, ending_of, is_path, name_of, staged
from geohmm.io.raster.grid import Grid, apply
from geohmm.legend import Legend, MapLegend
from geohmm.model.bands import Bands
from geohmm.training.groups import ranks
from geohmm.training.labels import Training, recoding
from geohmm.training.pixels import Labelled, TrainingSet

KEY = "geohmm_samples"
PLACE = ("value", "class", "field", "row", "col")  # the columns before the bands


class SampleHeader(Struct):
    """What a file of samples says about its rows."""

    version: Literal[1, 2]
    bands: Bands
    legend: Legend
    scene: str
    # From version 2, what `row` and `col` count on
    crs: str = ""
    transform: tuple[float, float, float, float, float, float] | None = None


class Samples(NamedTuple):
    """The labelled pixels of one scene or season, as `extract` keeps them."""

    pixels: TrainingSet  # physical values of `bands`, with NaN for gaps
    bands: Bands
    legend: Legend
    scene: str  # a token of the scene that they come from
    grid: Grid | None  # of that scene, whatever its shape; version 1 has none
    source: str = "the samples"

    @property
    def labelled(self) -> Labelled:
        return Labelled(self.pixels.rows, self.pixels.cols, self.pixels.classes, self.pixels.fields)

    def to_training(self, grid: Grid) -> Training:
        """Return the samples as labels on another grid. They stay as they are if either has no place."""
        from pyproj import Transformer

        rows, cols, classes, fields = self.labelled
        if self.grid and bool(self.grid.crs) == bool(grid.crs):
            points = apply(self.grid.transform, cols + 0.5, rows + 0.5)
            if self.grid.crs != grid.crs:
                points = Transformer.from_crs(self.grid.wkt, grid.wkt, always_xy=True).transform(*points)
            with np.errstate(invalid="ignore"):  # ground far from a projection's centre has no place in it
                moved = np.floor(apply(~grid.transform, *points))
            cols, rows = np.where(np.isfinite(moved), moved, (cols, rows)).astype(int)
        pixels = Labelled(rows, cols, classes, ranks(fields))
        return Training(self.source, self.legend, pixels, np.bincount(classes), np.unique(fields))

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each pixel, with the header among the table's `attrs`."""
        (rows, cols, classes, fields), legend = self.labelled, self.legend
        place = np.take(legend.values, classes), np.take(legend.names, classes), fields, rows, cols
        values = pd.DataFrame(self.pixels.values, columns=_columns(self.bands))
        frame = pd.DataFrame(dict(zip(PLACE, place, strict=True))).join(values)
        assert self.grid
        header = SampleHeader(2, self.bands, legend, self.scene, self.grid.wkt, self.grid.transform[:6])
        frame.attrs[KEY] = msgspec.json.encode(header).decode()
        return frame


def write_samples(frame: pd.DataFrame, path: PathLike, *, overwrite: bool) -> None:
    """Write samples as Parquet, in which pandas keeps their `attrs`."""
    with staged(path, overwrite=overwrite) as scratch:
        frame.to_parquet(scratch, index=False)


def is_samples(source: Any) -> bool:
    """Return whether a table or a file came from `extract`."""
    if not is_path(source):
        return KEY in getattr(source, "attrs", ())
    if ending_of(source) != ".parquet":
        return False
    from pyarrow import ArrowException, parquet

    try:
        return KEY.encode() in (parquet.read_schema(source).metadata or {}).get(b"PANDAS_ATTRS", b"")
    except (OSError, ArrowException):  # the reader of layers says what is wrong with it
        return False


def read_samples(source: PathLike | pd.DataFrame, given: Legend | None) -> Samples:
    """Read samples, with their classes as a `given` legend codes and names them.

    Rows may have been dropped or given another `value` since `extract`.
    """
    name = public_name(name_of(source, "samples"))
    try:
        frame = source if isinstance(source, pd.DataFrame) else pd.read_parquet(source)
        header = msgspec.json.decode(frame.attrs[KEY], type=SampleHeader)
        values = frame[_columns(header.bands)].to_numpy(np.float32)
        codes, fields, rows, cols = frame[["value", "field", "row", "col"]].to_numpy(int).T
        crs = CRS.from_wkt(header.crs) if header.crs else None
        grid = header.transform and Grid((0, 0), crs, Affine(*header.transform))
        agree = (frame["class"] == frame["value"].map(MapLegend.of(header.legend).names)).all()
    except (KeyError, OSError, ValueError, msgspec.DecodeError) as error:
        raise GeohmmError(f"cannot read {name} ({error}); run `geohmm extract` again") from error
    if not (len(frame) and agree and header.bands.is_sound() and header.legend.is_sound()):
        raise GeohmmError(
            f"{name} is empty, or its values do not match its classes; run `geohmm extract` again"
        )
    legend = header.legend.only(np.unique(codes).tolist())
    if given:
        codes = recoding(legend, given, name)[codes].to_numpy()
        legend = given.only(np.unique(codes).tolist())
    pixels = TrainingSet(values, ranks(codes), fields, np.ones_like(rows), rows, cols)
    return Samples(pixels, header.bands, legend, header.scene, grid, name)


def _columns(bands: Bands) -> list[str]:
    """Name the bands' columns, which must differ from those before them."""
    return [f"band {name}" if name in PLACE else name for name in bands.names]
