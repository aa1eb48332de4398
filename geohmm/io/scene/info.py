"""What geohmm recognises in an input."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from geohmm.commands import checked
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, ending_of
from geohmm.io.raster.align import describe
from geohmm.io.raster.array import read_windows, reader_of
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.nodata import is_missing
from geohmm.io.scene.bands import listed
from geohmm.io.scene.open import read_input, source_files
from geohmm.io.scene.table import relative_to
from geohmm.io.tables import check_sheet_output, write_sheet
from geohmm.window import Window

_WHOLE_VALUES = 50_000_000  # larger scenes are sampled
_DECODED_VALUES = 300_000_000  # in the blocks under a sample's windows
_WINDOWS = (3, 12)  # along each side, at least and at most


@dataclass(frozen=True)
class Info:
    """Prints as `geohmm info` does."""

    products: list[str]
    grid: Grid
    dtype: str
    masks: list[str]
    left_out: list[str]  # bands and layers of the input that are not used
    bands: pd.DataFrame  # variable, scale, offset, nodata, percent valid, and the range of physical values
    dates: pd.DataFrame  # by acquisition: the date, the percent of pixels that are clear, and the variables
    complete: float  # share of pixels that have every band
    usable: float  # share that have at least one band of imagery
    sampled: bool  # whether shares and ranges come from a sample
    table: pd.DataFrame  # the band table, with a row for each band of each file

    def __str__(self) -> str:
        pixel = np.hypot(*np.reshape(self.grid.transform[:6], (2, 3))[:, :2])
        days, is_series = self.dates["date"].dropna(), len(self.dates) > 1
        span = " to ".join(dict.fromkeys(f"{day:%Y-%m-%d}" for day in (days.min(), days.max()) if len(days)))
        products = [name.rstrip("0123456789-").strip() if is_series else name for name in self.products]
        lines = {
            "Product": "; ".join(dict.fromkeys(products)) or "none recognised; plain raster",
            "Dates": f"{len(self.dates)}, {span or 'undated; --dates gives them'}" if is_series else span,
            "Grid": describe(self.grid),
            "Pixel": f"{pixel[0]:.6g} x {pixel[1]:.6g} {_unit(self.grid)}" if self.grid.has_transform else "",
            "Masked": "; ".join(self.masks) or "nodata values only",
            "Left out": listed(self.left_out),
            "Valid": f"{self.complete:.1%} of pixels in every band, {self.usable:.1%} in at least one"
            + (" (from a sample)" if self.sampled else ""),
            "Bands": f"{len(self.bands)}, as {self.dtype}",
        }
        tables = [self._variables(), self.dates] if is_series else [self.bands.drop(columns="variable")]
        shown = (
            table.reset_index().to_string(index=False, na_rep="-", float_format="{:.6g}".format)
            for table in tables
        )
        return "\n\n".join(["\n".join(f"{title:8} {text}" for title, text in lines.items() if text), *shown])

    def _variables(self) -> pd.DataFrame:
        """Return a row for each variable and way of storing it."""
        groups = self.bands.groupby(["variable", "scale", "offset"], sort=False)
        if groups.ngroups > 3 * self.bands["variable"].nunique():  # Level 1 has a scale for each date
            groups = self.bands.groupby("variable", sort=False)
        table = groups.agg({"valid %": "mean", "min": "min", "max": "max"}).round({"valid %": 1})
        table.insert(0, "images", groups.size())
        return table


@checked
def info(input: Any, output: PathLike | None = None, *, overwrite: bool = False, **options: Any) -> Info:
    """Say what is recognised in an input, before it is mapped.

    Parameters
    ----------
    input, **options
        As for `open_scene`.
    output
        A .csv file for the band table, which can be corrected and given as the input of any command.
    overwrite
        Replace that file if it exists.

    Returns
    -------
    Info
        The product, grid and masks, what was left out, and the tables `bands`, `dates` and `table`, which
        is the band table. A date is clear where it has all its bands. Print it for what `geohmm info` shows.

    Examples
    --------
    >>> found = geohmm.info("scene.tif", dates="2024-01-15")
    >>> print(found.dates["date"].iloc[0].date())
    2024-01-15
    """
    scene, band_table = read_input(input, compute=True, **options)
    table = band_table()
    if output is not None:
        if ending_of(output) != ".csv" or table["path"].str.fullmatch(r"the array|array \d+").any():
            raise GeohmmError(
                "a band table is a CSV list of files; end the output's name in .csv, "
                "and give files, not arrays"
            )
        check_sheet_output(output, overwrite=overwrite, inputs=source_files(scene))
        write_sheet(relative_to(table, output), output, overwrite=overwrite)
    values = _sample(scene.data)
    valid = ~np.stack(list(map(is_missing, values, scene["nodata"].values)))
    imagery = scene["acquisition"].values > 0
    return Info(
        products=scene.attrs.get("products", []),
        grid=Grid.of(scene),
        dtype=str(scene.dtype),
        masks=scene.attrs.get("masks", []),
        left_out=scene.attrs.get("left_out", []),
        bands=_band_table(scene, values, valid),
        dates=_date_table(scene, valid),
        complete=float(valid.all(axis=0).mean()),
        usable=float(valid[imagery | ~imagery.any()].any(axis=0).mean()),
        sampled=values.size < scene.size,
        table=table,
    )


def _sample(array: da.Array) -> np.ndarray:
    """Return values (band, pixel): all of a small scene, or windows spread over a large one."""
    count, extent, reader = len(array), Window.of(array.shape[1:]), reader_of(array)
    if array.size <= _WHOLE_VALUES:
        return array.compute().reshape(count, -1)
    block = reader.block.size if reader else np.prod(array.chunksize[1:])
    across = int(np.clip((_DECODED_VALUES / count / block) ** 0.5, *_WINDOWS))
    side = int(2 ** np.floor(np.log2(np.clip((_WHOLE_VALUES / count) ** 0.5, across, 1024) / across)))
    centres = (np.arange(across) + 0.5) / across
    starts = (np.unique(centres * size // side * side).astype(int) for size in extent.shape)
    windows = [Window.of((side, side)).moved(*corner) & extent for corner in product(*starts)]
    return np.hstack([part.reshape(count, -1) for part in read_windows(array, windows)])


def _band_table(scene: xr.DataArray, values: np.ndarray, valid: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame(
        {name: scene[name].values for name in ("band", "variable", "scale", "offset", "nodata")}
    )
    table["valid %"] = (100 * valid.mean(axis=1)).round(1)
    seen = (band[present] for band, present in zip(values, valid, strict=True))
    stored = np.array([(band.min(), band.max()) if len(band) else (np.nan, np.nan) for band in seen], float)
    table[["min", "max"]] = stored * table[["scale"]].to_numpy() + table[["offset"]].to_numpy()
    return table.set_index("band")


def _date_table(scene: xr.DataArray, valid: np.ndarray) -> pd.DataFrame:
    images, times, variables = (scene[name].values for name in ("acquisition", "time", "variable"))
    rows = []
    for number in np.unique(images[images > 0]):
        chosen = images == number
        clear = round(100 * valid[chosen].all(axis=0).mean(), 1)
        rows.append((number, times[chosen][0], clear, listed(variables[chosen].tolist(), 8)))
    return pd.DataFrame(rows, columns=["image", "date", "clear %", "bands"]).set_index("image")


def _unit(grid: Grid) -> str:
    return grid.crs.units_factor[0] if grid.crs else "in unknown units"
