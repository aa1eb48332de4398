"""Labelled pixels with their series, kept as Parquet so that scenes and years can pool their training."""

import os
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pandas as pd
from affine import Affine
from msgspec import Struct
from rasterio.crs import CRS

from geohmm.errors import GeohmmError, public_name
from geohmm.files import PathLike, staged
from geohmm.io.raster.grid import Grid, apply
from geohmm.legend import Legend
from geohmm.model.bands import Bands
from geohmm.training.pixels import Labelled, TrainingSet

KEY = "geohmm_samples"
PLACE = ("value", "class", "field", "row", "col")  # the columns before the bands


class SampleHeader(Struct):
    version: Literal[1, 2]
    bands: Bands
    legend: Legend
    scene: str
    # From version 2, what `row` and `col` count on
    crs: str = ""
    transform: tuple[float, float, float, float, float, float] | None = None


class Samples(NamedTuple):
    pixels: TrainingSet  # physical values of `bands`, with NaN for gaps
    bands: Bands
    legend: Legend
    scene: str  # a token of the scene that they come from
    grid: Grid | None  # of that scene, whatever its shape; version 1 has none
    source: str = "the samples"

    @property
    def labelled(self) -> Labelled:
        return Labelled(self.pixels.rows, self.pixels.cols, self.pixels.classes, self.pixels.fields)

    def places_on(self, grid: Grid) -> np.ndarray:
        """Return the pixels' rows and columns on another grid, or as they are if either has no place."""
        from pyproj import Transformer

        places = np.stack([self.pixels.rows, self.pixels.cols])
        if not self.grid or bool(self.grid.crs) != bool(grid.crs):
            return places
        points = apply(self.grid.transform, *places[::-1] + 0.5)
        if self.grid.crs != grid.crs:
            points = Transformer.from_crs(self.grid.wkt, grid.wkt, always_xy=True).transform(*points)
        with np.errstate(invalid="ignore"):  # ground far from a projection's centre has no place in it
            moved = np.floor(apply(~grid.transform, *points)[::-1])
        return np.where(np.isfinite(moved), moved, places).astype(np.int64)

    def to_frame(self) -> pd.DataFrame:
        pixels, legend = self.pixels, self.legend
        labels = np.array(legend.values)[pixels.classes], np.array(legend.names)[pixels.classes]
        place = pd.DataFrame(
            dict(zip(PLACE, (*labels, pixels.fields, pixels.rows, pixels.cols), strict=True))
        )
        frame = pd.concat([place, pd.DataFrame(pixels.values, columns=_columns(self.bands))], axis=1)
        assert self.grid
        header = SampleHeader(2, self.bands, legend, self.scene, self.grid.wkt, self.grid.transform[:6])
        frame.attrs[KEY] = msgspec.json.encode(header).decode()
        return frame


def write_samples(frame: pd.DataFrame, path: PathLike, *, overwrite: bool) -> None:
    with staged(path, overwrite=overwrite) as scratch:
        frame.to_parquet(scratch, index=False)  # pandas keeps `attrs` in the file


def is_samples(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return KEY in getattr(source, "attrs", ())
    if not os.fspath(source).lower().endswith(".parquet"):
        return False
    from pyarrow import ArrowException, parquet

    try:
        return KEY.encode() in (parquet.read_schema(source).metadata or {}).get(b"PANDAS_ATTRS", b"")
    except (OSError, ArrowException):  # the reader of layers says what is wrong with it
        return False


def read_samples(source: PathLike | pd.DataFrame) -> Samples:
    """Rows may have been dropped or given another `value` since `extract`."""
    name = "the samples" if isinstance(source, pd.DataFrame) else public_name(source)
    try:
        frame = source if isinstance(source, pd.DataFrame) else pd.read_parquet(source)
        header = msgspec.json.decode(frame.attrs[KEY], type=SampleHeader)
        values = frame[_columns(header.bands)].to_numpy(np.float32)
        codes, fields, rows, cols = frame[["value", "field", "row", "col"]].to_numpy(np.int64).T
        crs = CRS.from_wkt(header.crs) if header.crs else None
        grid = header.transform and Grid((0, 0), crs, Affine(*header.transform))
        names = dict(zip(header.legend.values, header.legend.names, strict=True))
        agree = (frame["class"] == frame["value"].map(names)).all()
    except (KeyError, OSError, ValueError, msgspec.DecodeError) as error:
        raise GeohmmError(f"cannot read {name} ({error}); run `geohmm extract` again") from error
    if not (len(frame) and agree and header.bands.is_sound() and header.legend.is_sound()):
        raise GeohmmError(f"the rows of {name} do not match its classes; run `geohmm extract` again")
    present, classes = np.unique(codes, return_inverse=True)
    pixels = TrainingSet(values, classes, fields, np.ones_like(rows), rows, cols)
    kept = np.searchsorted(header.legend.values, present)
    legend = Legend(*(tuple(part[k] for k in kept) for part in msgspec.to_builtins(header.legend).values()))
    return Samples(pixels, header.bands, legend, header.scene, grid, name)


def _columns(bands: Bands) -> list[str]:
    return [f"band {name}" if name in PLACE else name for name in bands.names]
