"""`series`, `phenology` and `composite`."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from geohmm.api.stages import reading
from geohmm.commands import checked
from geohmm.engine.cells import CELL, Layout
from geohmm.engine.passes import lazy_chunks
from geohmm.engine.scene import Scene
from geohmm.files import PathLike
from geohmm.io.maps.write import check_raster_output, to_raster
from geohmm.io.parcels import Parcels, check_parcels_output
from geohmm.io.raster.nodata import Storage
from geohmm.io.tables import check_sheet_output, rename_clashes, write_sheet
from geohmm.io.zonal import pool_pixels
from geohmm.kernels.cycles import MEASURES
from geohmm.objects.curves import Composite, Phenology

_check_image = partial(check_raster_output, is_labels=False)


@checked
def series(input: Any, parcels: Any, output: PathLike | None = None, **options: Any) -> pd.DataFrame:
    """Return what was observed in each parcel or at each point, date by date.

    Parameters
    ----------
    input
        Anything that `open_scene` takes.
    parcels
        Polygons or points in any CRS: a vector file or a GeoDataFrame.
    output
        A .parquet, .csv, .xlsx or .json to write the table to.

    Returns
    -------
    DataFrame
        A row for each feature and each date on which some of it is clear: the `feature`'s number and its own
        attributes, the `date`, the mean of each variable over the clear pixels, and their share as `clear`.

    Examples
    --------
    >>> list(geohmm.series("scene.tif", "fields.gpkg", bands="ndvi").columns[-3:])
    ['date', 'ndvi', 'clear']
    """
    with reading(input, output, check_sheet_output, options, parcels) as scene:
        layer, bands = Parcels(parcels, scene.grid, points=True), scene.named_bands
        found = pool_pixels(scene.pixels, layer.shapes, partial(_observed, scene.storage), inner_weight=1)
    means, clear = np.hsplit(found, 2)
    timeless, tables = {bands.variables[at]: at for at in np.flatnonzero(bands.timeless)}, []
    for number, image in enumerate(bands.images(), 1):
        share, day = clear[:, [*image.values()]].max(1), bands.times[min(image.values())]
        rows = np.flatnonzero(share > 0)
        columns = {name: means[rows, at] for name, at in (image | timeless).items()}
        tables.append(pd.DataFrame({"date": day or number, **columns, "clear": share[rows]}, rows))
    added = pd.concat(tables).sort_index(kind="stable")
    added = added[[*added.columns.drop("clear"), "clear"]]
    attributes = rename_clashes(layer.features.drop(columns="geometry"), ["feature", *added], "parcel")
    table = pd.DataFrame(attributes).join(added, how="inner").reset_index(names="feature")
    table["feature"] += 1
    if output is not None:
        write_sheet(table, output, overwrite=options.get("overwrite", False))
    return table


def _observed(storage: Storage, means: np.ndarray, clear: np.ndarray) -> np.ndarray:
    return np.vstack([storage.physical(means), clear], dtype=np.float32).T


@checked
def phenology(input: Any, output: PathLike | None = None, **options: Any) -> pd.DataFrame | xr.DataArray:
    """Find when the main cycle of growth starts, peaks and ends, and count the cycles.

    A cycle starts when NDVI has risen halfway to its peak, and ends when it has fallen halfway back. With
    `bands`, another index takes its place.

    Parameters
    ----------
    input
        Anything that `open_scene` takes, with four dates or more.
    output
        A .tif or .zarr; with `parcels` a layer, or a table without their shapes.

    Returns
    -------
    DataArray or GeoDataFrame
        `start`, `peak`, `end`, `peak_value` and `cycles`. They are the bands of a lazy raster, whose days
        count from 1 January of the first date's year, or with `parcels` their columns, with ISO dates. A
        start or an end that lies outside the dates is blank.

    Examples
    --------
    >>> import numpy as np
    >>> dates = ["2024-03-01", "2024-05-01", "2024-07-01", "2024-09-01"]
    >>> curve = np.array([0.2, 0.8, 0.8, 0.2])[:, None, None] * np.ones((8, 8))
    >>> geohmm.phenology(curve, dates=dates).sel(band="cycles").max().compute().item()
    1.0
    """
    parcels, overwrite = options.get("parcels"), options.get("overwrite", False)
    check = _check_image if parcels is None else check_parcels_output
    with reading(input, output, check, options, parcels) as scene:
        measure = Phenology.of(scene)
        if parcels is None:
            return _image(scene, measure, MEASURES, output, options)
        layer = Parcels(parcels, scene.grid, points=True)
        found = pool_pixels(scene.pixels, layer.shapes, partial(_measured, measure))
    added = pd.DataFrame(found, columns=MEASURES).astype({"cycles": "Int64"})
    for name in MEASURES[:3]:
        days = pd.Timestamp(measure.new_year) + pd.to_timedelta(added[name] - 1, "D")
        added[name] = days.dt.strftime("%Y-%m-%d")
    return layer.with_columns(added, output, overwrite)


def _measured(measure: Phenology, means: np.ndarray, _clear: np.ndarray) -> np.ndarray:
    return measure(means).T


@checked
def composite(input: Any, output: PathLike | None = None, **options: Any) -> xr.DataArray:
    """Make cloud-free images: the median of the clear dates, for the season or for every so many days.

    Parameters
    ----------
    input
        Anything that `open_scene` takes.
    output
        A .tif or .zarr to write the images to.

    Returns
    -------
    DataArray
        Lazy physical values (band, y, x). With `every`, each band is named after its variable and its
        period's first day, and a period without a clear date is interpolated from those beside it.

    Examples
    --------
    >>> geohmm.composite("scene.tif", bands="red,nir")["band"].values.tolist()
    ['red', 'nir']
    """
    with reading(input, output, _check_image, options) as scene:
        made = Composite.of(scene, options.get("every"))
        return _image(scene, made, made.names, output, options)


def _image(
    scene: Scene,
    function: Callable[[np.ndarray], np.ndarray],
    names: Sequence[str],
    output: PathLike | None,
    options: dict[str, Any],
) -> xr.DataArray:
    """Return, and perhaps write, a function of each pixel."""
    graph, feed = scene.map_pixels(function, names, np.float32, Storage.plain(len(names))).source.lazy_feed()
    layout = Layout(scene.grid.extent, CELL, CELL)
    values = lazy_chunks(layout, graph, lambda chunk: (call, feed(chunk), chunk), np.float32, len(names))
    image = scene.grid.wrap(values, ("band", "y", "x")).assign_coords(band=list(names))
    image.attrs["_FillValue"] = np.float32(np.nan)
    if output is not None:
        to_raster(image, output, overwrite=options.get("overwrite", False), co=options.get("co"))
    return image
