"""Open any input as one lazy scene.

Inputs become granules (discovery), which get dates, masks and variables (variables) and make an image for
each acquisition (bands). The chosen bands get their gaps (fill, region), and become the rows of one reader.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from geohmm.io.products.reflectance import in_reflectance
from geohmm.io.raster.array import maker_of, read_windows, reader_of
from geohmm.io.raster.fetch import in_threads
from geohmm.io.raster.file import Raster, is_zarr
from geohmm.io.reader import Pixels
from geohmm.io.scene.arrays import marked_as_opened
from geohmm.io.scene.bands import (
    BandChoice,
    Image,
    features_as_opened,
    features_of,
    grid_of,
    images_of,
    parse_bands,
    select_features,
    trimmed,
)
from geohmm.io.scene.discovery import find_granules
from geohmm.io.scene.fill import bands_that_show_fill, with_undeclared_fill
from geohmm.io.scene.names import parse_dates, parse_season, split_by_labels
from geohmm.io.scene.reader import SceneReader, array_of, scene_reader_of
from geohmm.io.scene.region import keeps_clouds, region_of, without_mask_band
from geohmm.io.scene.variables import with_found_dates, with_given_dates, with_quality, with_variables, within
from geohmm.window import Window

_REAL = (0, 255)  # the other values of undeclared fill are never ground
_PIXELS = 9  # of each class that are looked at, evenly spread through its training pixels

# Scenes opened from a user's Dask array, whose pixels `open_scene` may not compute. By the object that makes
# their chunks: their coordinates, and a call that opens them again with a look at the pixels.
_unexamined: WeakKeyDictionary[Any, tuple[xr.Dataset, Callable[..., xr.DataArray]]] = WeakKeyDictionary()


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
    opening = partial(
        assemble,
        input,
        bands=bands,
        nodata=nodata,
        mask=mask,
        aoi=aoi,
        mosaic=mosaic,
        dates=dates,
        season=season,
    )
    scene = opening(compute=False)
    if (reader := scene_reader_of(scene.data)) and any(source.is_lazy for source in reader.sources):
        _unexamined.setdefault(maker_of(scene.data), (scene.coords.to_dataset(), opening))
    return scene


def examine_scene(input: Any, **options: Any) -> xr.DataArray:
    """Open a scene as `open_scene` does, but read a Dask array's border and scaling off a few chunks too."""
    if isinstance(input, xr.DataArray):
        if not (maker := input.chunks and maker_of(input.data)):
            input = input.copy(deep=False)
            input.encoding.pop("stored", None)  # `scene *= 2` keeps this mark of an opened scene
        elif maker in _unexamined:
            coords, opening = _unexamined[maker]
            if coords.equals(input.coords.to_dataset()):
                input = opening(compute=True)
    return assemble(input, compute=True, **options)


def settle_fill(scene: xr.DataArray, labelled: Any = None, ground: Collection[float] = ()) -> xr.DataArray:
    """Take undeclared fill for ground if it is among `ground`, or a class was trained on it.

    `labelled` has the `rows`, `cols` and `classes` of training pixels. Attribute `ground` lists the values.
    """
    reader = scene_reader_of(scene.data)
    if reader is None:
        return scene
    kept = {fill for row in reader.rows for fill in row.joint_fills if fill in ground}
    if labelled is not None:
        kept |= {float(fill) for fill in _REAL if _is_trained_on(fill, reader, labelled)}
    if not kept:
        return scene
    return scene.copy(data=array_of(reader.with_ground(kept))).assign_attrs(ground=sorted(kept))


def pixels_of(scene: xr.DataArray) -> Pixels:
    """Return what the engine reads, for a scene from `open_scene`."""
    return Pixels(scene.data, scene["nodata"].values.astype(float), reader_of(scene.data))


def source_files(scene: xr.DataArray) -> list[str]:
    """List the local files that a scene is read from, with their sidecars, metadata and masks."""
    return list(scene.attrs.get("source_files", ()))


def pixel_files(scene: xr.DataArray) -> list[str]:
    """List those that tasks read, as far as is known. A Zarr store that is absent would read as nodata."""
    sources = getattr(scene_reader_of(scene.data), "sources", ())
    return list(
        dict.fromkeys(
            [*(file for one in sources for file in one.files), *filter(is_zarr, source_files(scene))]
        )
    )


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
    """Make the scene of `open_scene`. A user's Dask array is looked into only if we may `compute`."""
    wanted, dates, season, clouds = (
        parse_bands(bands),
        parse_dates(dates),
        parse_season(season),
        keeps_clouds(mask),
    )
    inputs = input if isinstance(input, list | tuple) else [input]
    found = find_granules(input, mosaic=mosaic, clouds=clouds, aoi=aoi, season=season)
    mosaic = mosaic or any(granule.tile for granule in found)
    if len(inputs) == 1 and isinstance(inputs[0], xr.DataArray) and found[0].reopened and dates is None:
        steps = groupby(within(found, season), lambda granule: granule.step or 0)
        offered = [Image(step, tuple(granules)) for step, granules in steps]
        features = features_as_opened(offered)
    else:
        granules = with_found_dates(without_mask_band(found, mask), strict=dates is None)
        granules = [part for one in granules for part in split_by_labels(one, strict=dates is None)]
        granules = with_quality(granules, clouds=clouds)
        if dates is not None:
            granules = with_given_dates(granules, dates, mosaic=mosaic)
        granules = within(with_variables(granules, mosaic=mosaic), season)
        if compute or not any(one.is_lazy for one in granules):
            granules = in_reflectance(granules)
        if clouds:
            granules = [
                replace(one, masks=tuple(band for band in one.masks if band.is_outline)) for one in granules
            ]
        offered = images_of(granules, mosaic=mosaic)
        features = features_of(offered, found)
    features = select_features(features, offered, wanted)

    needs: dict[int, set[str]] = defaultdict(set)  # the variables of each image
    for feature in features:
        needs[feature.image].update(feature.formula.bands if feature.formula else [feature.variable])
    guesses, images = (
        nodata is None or not math.isnan(nodata),
        [one for one in offered if one.number in needs],
    )
    images = in_threads(lambda image: _needed(image, needs[image.number], nodata, guesses), images)
    grid = grid_of([trimmed(one, needs[one.number]) for one in images], mosaic=mosaic)
    region, meanings, files = region_of(grid, aoi, mask)
    if guesses:
        images = with_undeclared_fill(images, edges=nodata is None, compute=compute)
    reader = SceneReader.of(images, features, grid.window(region.crop), region)

    used = [granule for image in images for granule in image.granules]
    sources = [band.raster for one in found + used for band in one.bands + one.masks]
    notes = {
        "source_files": [file for one in found + sources for file in getattr(one, "files", ())] + files,
        "products": [f"{one.product.name} {one.date or ''}".strip() for one in used if one.product],
        "masks": [band.flags.meaning for one in used for band in one.masks if band.flags] + meanings,
        "left_out": [name for one in offered for name in one.bands if name not in needs[one.number]],
        "legends": [source.legend for source in reader.sources if source.legend],
    }
    scene = _scene(reader)
    for name, items in notes.items():
        if items := [note for one in inputs for note in getattr(one, "attrs", {}).get(name, ())] + items:
            scene.attrs[name] = list(dict.fromkeys(items))
    return marked_as_opened(scene, is_light=all(isinstance(source, Raster) for source in reader.sources))


def _needed(image: Image, variables: set[str], nodata: float | None, guesses: bool) -> Image:
    """Return the image with these variables, and with those that show where they have gaps."""
    if variables.intersection(image.followers) and variables.isdisjoint(image.leaders):
        variables = variables | {image.leaders[0]}
    if guesses:
        for granule in image.granules:
            variables = variables.union(bands_that_show_fill(granule, variables))
    return trimmed(image, variables, nodata)


def _scene(reader: SceneReader) -> xr.DataArray:
    """Wrap a reader as a DataArray whose coordinates describe its bands."""
    features, (scale, offset, nodata) = reader.features, reader.storage.copy()
    scene = reader.grid.wrap(array_of(reader), ("band", "y", "x")).assign_coords(
        band=[feature.name for feature in features],
        variable=("band", [feature.variable for feature in features]),
        time=("band", np.array([feature.date or "NaT" for feature in features], "M8[s]")),
        acquisition=("band", [feature.image for feature in features]),
        scale=("band", scale),
        offset=("band", offset),
        nodata=("band", nodata),
    )
    if (nodata == nodata[0]).all():  # rioxarray fills and writes this value
        scene.attrs["_FillValue"] = scene.dtype.type(nodata[0])
    return scene


def _is_trained_on(fill: float, reader: SceneReader, labelled: Any) -> bool:
    """Return whether most of some class's pixels hold a value on every date, as water does in a clipped NDVI.

    Under a cloud they would hold it on one date only.
    """
    images = {row.image for row in reader.rows if fill in row.joint_fills}
    slots = [slot for slot, one in enumerate(reader.features) if one.image in images and not one.formula]
    if not slots:
        return False
    classes = []
    for members in (np.flatnonzero(labelled.classes == k) for k in np.unique(labelled.classes)):
        chosen = members[np.linspace(0, len(members) - 1, _PIXELS).astype(int)]
        classes.append(
            list(map(Window.of((1, 1)).moved, labelled.rows[chosen].tolist(), labelled.cols[chosen].tolist()))
        )
    for bands in slots[:1], slots:  # one band nearly always settles it, at a fraction of the decoding
        array = array_of(reader.with_ground(_REAL).take(bands))
        classes = [pixels for pixels in classes if _mostly(fill, read_windows(array, pixels))]
        if not classes:
            return False
    return True


def _mostly(fill: float, pixels: Iterable[np.ndarray]) -> bool:
    """Return whether most pixels hold the value in all bands. It reads no more of them than it must."""
    misses = (True for pixel in pixels if (pixel != fill).any())
    return not any(islice(misses, _PIXELS // 2, None))
