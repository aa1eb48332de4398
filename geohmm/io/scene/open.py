"""Open any input as one lazy scene."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import xarray as xr

from geohmm.io.raster.lazy import maker_of, reader_of
from geohmm.io.raster.source_files import is_zarr
from geohmm.io.reader import Pixels
from geohmm.io.scene.arithmetic import without_mark
from geohmm.io.scene.assembly import assemble
from geohmm.io.scene.bands import BandChoice
from geohmm.io.scene.graph import array_of, scene_reader_of
from geohmm.io.scene.trained_fill import trained_fill

# Scenes opened from a user's Dask array, whose pixels `open_scene` may not compute. By the object that makes
# their chunks: their coordinates, and a call that opens them again with a look at the pixels.
_unexamined: WeakKeyDictionary[Any, tuple[xr.Dataset, Callable[[], xr.DataArray]]] = WeakKeyDictionary()


def open_scene(
    input: Any,
    *,
    bands: BandChoice = None,
    nodata: float | None = None,
    mask: Any = None,
    aoi: Any = None,
    mosaic: bool = False,
    dates: Any = None,
    season: Any = None,
) -> xr.DataArray:
    """Open imagery as a lazy DataArray (band, y, x) of stored values.

    Parameters
    ----------
    input
        A raster, URL, glob, product folder or archive; a DataArray, Dataset or NumPy array; or a list.
        Several scenes are dates, stacked on the grid that holds them all.
    bands
        Names or numbers from 1, as a list or as in "red,nir" or "1-5,7". A product's default is its
        blue, green, red, near and shortwave infrared bands. ndvi, evi, ndwi, ndmi and nbr are derived.
    nodata
        A stored value that marks gaps, besides any that the input declares. NaN says there is no other.
    mask
        Pixels to leave out: polygons, or a raster, "FILE:BAND" or array that is not 0 there. False keeps
        the clouds that a quality layer would remove.
    aoi
        The area to keep: polygons, or (west, south, east, north) in the scene's CRS or in degrees.
    mosaic
        Join the scenes of each date side by side. Where they overlap, the first with data is used.
    dates
        A date for each image, in the order given, where names and metadata do not give them.
    season
        Keep only these days: "2024-03-01/2024-10-31", or a pair of dates. Both ends are included.

    Returns
    -------
    xarray.DataArray
        Each band has the coordinates `variable` (such as "red"), `time` (NaT if unknown) and `acquisition`
        (its image, from 1; 0 for a timeless layer). `scale` and `offset` turn its stored values into physical
        ones. A value is missing if it is not finite or equals `nodata`, as do clouds and masked pixels.

    Examples
    --------
    >>> scene = geohmm.open_scene("scene.tif", bands="1,2", dates="2024-01-15")
    >>> scene.dims, scene["acquisition"].values.tolist()
    (('band', 'y', 'x'), [1, 1])
    """
    opening = partial(assemble, input, bands=bands, nodata=nodata, mask=mask, aoi=aoi, mosaic=mosaic)
    opening = partial(opening, dates=dates, season=season)
    scene = opening(compute=False)
    reader = scene_reader_of(scene.data)
    if reader and any(variable.is_lazy for variable, *_ in reader.arrays):
        entry = scene.coords.to_dataset(), partial(opening, compute=True)
        _unexamined.setdefault(maker_of(scene.data), entry)
    return scene


def examine_scene(input: Any, **options: Any) -> xr.DataArray:
    """As `open_scene`, but a Dask array's border and scaling are read off a few of its chunks too."""
    maker = maker_of(input.data) if isinstance(input, xr.DataArray) and input.chunks else None
    if maker is not None and maker in _unexamined:
        coords, examine = _unexamined[maker]
        input = examine() if coords.equals(input.coords.to_dataset()) else input
    if isinstance(input, xr.DataArray) and maker is None:
        input = without_mark(input)
    return assemble(input, compute=True, **options)


def settle_fill(scene: xr.DataArray, labelled: Any = None, ground: Collection[float] = ()) -> xr.DataArray:
    """The scene in which undeclared fill is ground if it is among `ground`, or if a class was trained on it.

    `labelled` has the `rows`, `cols` and `classes` of training pixels. Attribute `ground` lists the values.
    """
    reader = scene_reader_of(scene.data)
    if reader is None:
        return scene
    fills = {fill for granule in reader.granules for fill in granule.joint_fills}
    kept = fills & {*ground, *(trained_fill(reader, labelled) if labelled is not None else ())}
    if not kept:
        return scene
    return scene.copy(data=array_of(reader.with_ground(kept))).assign_attrs(ground=sorted(kept))


def pixels_of(scene: xr.DataArray) -> Pixels:
    """What the engine reads, for a scene from `open_scene`."""
    return Pixels(scene.data, scene["nodata"].values.astype(float), reader_of(scene.data))


def source_files(scene: xr.DataArray) -> list[str]:
    """The local files that a scene is read from, with their sidecars, metadata and masks."""
    return list(scene.attrs.get("source_files", ()))


def pixel_files(scene: xr.DataArray) -> list[str]:
    """Those that tasks read, as far as is known: rasters, and Zarr stores, whose absence reads as nodata."""
    reader = scene_reader_of(scene.data)
    read = [file for band, _ in reader.sources for file in band.opened.files] if reader else []
    return list(dict.fromkeys([*read, *filter(is_zarr, source_files(scene))]))
