"""Open any input as one lazy scene.

Inputs become granules (discovery), which get dates (dating), masks (quality) and variables, and make an image
for each acquisition (images). The chosen bands (selection) get their gaps (fill, region) and a reader.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

import dask.array as da
import numpy as np
import xarray as xr

from geohmm.errors import public
from geohmm.io.products.granule import Granule
from geohmm.io.products.reflectance import in_reflectance
from geohmm.io.raster.array import maker_of, reader_of
from geohmm.io.raster.fetch import in_threads
from geohmm.io.raster.file import is_zarr
from geohmm.io.reader import Pixels
from geohmm.io.scene.arrays import marked_as_opened, without_mark
from geohmm.io.scene.bands import (
    BandChoice,
    Feature,
    Image,
    chosen,
    features_as_opened,
    features_of,
    grid_of,
    images_of,
    needs_of,
    parse_bands,
    trimmed,
)
from geohmm.io.scene.discovery import find_granules
from geohmm.io.scene.fill import bands_that_show_fill, is_lazy, with_undeclared_fill
from geohmm.io.scene.names import parse_dates, parse_season, split_by_labels
from geohmm.io.scene.reader import SceneReader, array_of, scene_reader_of
from geohmm.io.scene.region import keeps_clouds, region_of, without_mask_band
from geohmm.io.scene.variables import with_given_dates, with_own_dates, with_quality, with_variables, within
from geohmm.window import Window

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


def assemble(
    input: Any,
    *,
    compute: bool,
    bands: BandChoice = None,
    nodata: float | None = None,
    mask: Any = None,
    aoi: Any = None,
    mosaic: bool = False,
    dates: Any = None,
    season: Any = None,
) -> xr.DataArray:
    """The scene of `open_scene`. A user's Dask array is looked into only if we may `compute`."""
    wanted, dates, season = parse_bands(bands), parse_dates(dates), parse_season(season)
    found = find_granules(input, mosaic=mosaic, clouds=keeps_clouds(mask), aoi=aoi, season=season)
    mosaic = mosaic or any(granule.tile for granule in found)
    if isinstance(input, list | tuple) and len(input) == 1:
        input = input[0]
    if isinstance(input, xr.DataArray) and found[0].reopened and dates is None:
        steps = groupby(within(found, season), lambda granule: granule.step or 0)
        offered = [Image(step, tuple(granules)) for step, granules in steps]
        features = chosen(features_as_opened(offered), offered, wanted)
    else:
        offered = images_of(_described(found, dates, season, mask, mosaic, compute), mosaic=mosaic)
        features = chosen(features_of(offered, found), offered, wanted)

    needs, guesses = needs_of(features), nodata is None or not math.isnan(nodata)
    images = [image for image in offered if image.number in needs]
    images = in_threads(lambda image: _needed(image, needs[image.number], nodata, guesses), images)
    region = region_of(grid_of([trimmed(one, needs[one.number]) for one in images], mosaic=mosaic), aoi, mask)
    if guesses:
        images = with_undeclared_fill(images, edges=nodata is None, compute=compute)
    reader = SceneReader.of(images, features, region.grid, region.screens)

    used = [granule for image in images for granule in image.granules]
    sources = [band.raster for one in (*found, *used) for band in one.bands]
    sources += [flag.raster for one in (*found, *used) for flag in one.flags]
    notes = {
        "source_files": [file for one in (*found, *sources, region) for file in getattr(one, "files", ())],
        "products": [
            f"{granule.product} {granule.date or ''}".strip() for granule in used if granule.product
        ],
        "masks": [*(flag.flags.meaning for one in used for flag in one.flags), *map(public, region.notes)],
        "left_out": [name for one in offered for name in one.bands if name not in needs.get(one.number, ())],
    }
    inputs = input if isinstance(input, list | tuple) else [input]
    for name, own in notes.items():
        own[:0] = [note for one in inputs for note in getattr(one, "attrs", {}).get(name, ())]
    return _scene(reader, features, notes)


def _described(
    granules: list[Granule],
    dates: list[str | None] | None,
    season: tuple[date, date] | None,
    mask: Any,
    mosaic: bool,
    compute: bool,
) -> list[Granule]:
    """The granules of the season, each with its date, masks and variables."""
    granules = with_own_dates(without_mask_band(granules, mask), strict=dates is None)
    granules = [part for granule in granules for part in split_by_labels(granule, strict=dates is None)]
    granules = with_quality(granules, clouds=keeps_clouds(mask))
    granules = granules if dates is None else with_given_dates(granules, dates, mosaic=mosaic)
    granules = within(with_variables(granules, mosaic=mosaic), season)
    if compute or not any(map(is_lazy, granules)):
        fresh = iter(in_reflectance([granule for granule in granules if not granule.reopened]))
        granules = [granule if granule.reopened else next(fresh) for granule in granules]
    if keeps_clouds(mask):
        return [replace(one, flags=tuple(flag for flag in one.flags if flag.is_outline)) for one in granules]
    return granules


def _needed(image: Image, variables: list[str], nodata: float | None, guesses: bool) -> Image:
    """The image with these variables, and those that show where they have gaps."""
    needed = list(variables)
    if set(image.followers) & set(needed) and not set(image.leaders) & set(needed):
        needed.append(image.leaders[0])
    for granule in image.granules if guesses else ():
        needed += bands_that_show_fill(granule, needed)
    return trimmed(image, needed, nodata)


def _scene(reader: SceneReader, features: Sequence[Feature], notes: dict[str, list[str]]) -> xr.DataArray:
    scale, offset, nodata = np.array(reader.storage, float).T
    scene = reader.grid.wrap(array_of(reader), ("band", "y", "x")).assign_coords(
        band=[feature.naming.name for feature in features],
        variable=("band", [feature.variable for feature in features]),
        time=("band", np.array([feature.date or "NaT" for feature in features], "M8[s]")),
        acquisition=("band", [feature.image for feature in features]),
        scale=("band", scale),
        offset=("band", offset),
        nodata=("band", nodata),
    )
    scene.attrs.update({name: list(dict.fromkeys(items)) for name, items in notes.items() if items})
    if len(set(nodata)) == 1 and np.isfinite(nodata[0]):  # rioxarray fills and writes this value
        scene.attrs["_FillValue"] = scene.dtype.type(nodata[0])
    return marked_as_opened(scene, is_light=not reader.arrays)


_REAL = (0, 255)  # the other fills are never ground
_PIXELS = 9  # of each class, evenly spread through its training pixels


def trained_fill(reader: SceneReader, labelled: Any) -> set[float]:
    """Values that most of some class's pixels hold on every date. Under a cloud they would on one only."""
    found = set()
    for fill in _REAL:
        images = [
            image for image in reader.images if any(fill in granule.joint_fills for granule in image.granules)
        ]
        slots = [output.slot for image in images for output in image.outputs if not output.formula]
        if not slots:
            continue
        raw = reader.with_ground(_REAL)
        for members in (np.flatnonzero(labelled.classes == k) for k in np.unique(labelled.classes)):
            chosen = members[np.linspace(0, len(members) - 1, _PIXELS).astype(int)]
            places = list(zip(labelled.rows[chosen].tolist(), labelled.cols[chosen].tolist(), strict=True))
            # One band nearly always settles it, at a fraction of the decoding.
            if all(_mostly(fill, raw.take(bands), places) for bands in (slots[:1], slots)):
                found.add(float(fill))
    return found


def _mostly(fill: float, reader: SceneReader, places: list[tuple[int, int]]) -> bool:
    windows = [(slice(row, row + 1), slice(col, col + 1)) for row, col in places]
    if any(variable.is_chunked for variable, *_ in reader.arrays):
        array = array_of(reader)
        pixels = iter(da.compute(*(array[:, rows, cols] for rows, cols in windows)))
    else:
        pixels = (reader.read(Window.at(*window) & Window.of(reader.grid.shape)) for window in windows)
    misses = 0
    for pixel in pixels:
        misses += not (pixel == fill).all()
        if 2 * misses > len(places):
            return False
    return True
