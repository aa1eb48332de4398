"""Open any input as one lazy scene.

Inputs become granules (discovery), which the ordered rules or a band table describe (rules, table). Those
make an image for each acquisition (bands). The chosen bands get their gaps (fill, region), and become one
reader.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import groupby, islice
from typing import Any
from weakref import WeakKeyDictionary

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.base import tokenize

from geohmm.errors import GeohmmError
from geohmm.files import PathLike
from geohmm.io.raster.array import lazy_array, maker_of, read_windows, reader_of, registered
from geohmm.io.raster.fetch import in_threads
from geohmm.io.raster.file import is_zarr
from geohmm.io.raster.kept import keeping_in
from geohmm.io.raster.nodata import Storage
from geohmm.io.reader import Mapped, Pixels
from geohmm.io.scene.bands import (
    BandChoice,
    Feature,
    Image,
    features_as_opened,
    features_of,
    grid_of,
    images_of,
    parse_bands,
    select_features,
    trimmed,
    with_sensors_apart,
)
from geohmm.io.scene.discovery import find_granules
from geohmm.io.scene.fill import bands_that_show_fill, with_undeclared_fill
from geohmm.io.scene.names import parse_dates, parse_season, sensor_of, spectral_word
from geohmm.io.scene.reader import SceneReader, array_of, scene_reader_of
from geohmm.io.scene.region import area_to_search, keeps_clouds, region_of
from geohmm.io.scene.rules import Reasons, apply_rules, without_cloud_masks
from geohmm.io.scene.table import granules_of_table, is_band_table, table_of
from geohmm.io.scene.variables import within
from geohmm.window import Window

_REAL = (0, 255)  # the other values of undeclared fill are never ground
_PIXELS = 9  # of each class that are looked at, evenly spread through its training pixels

_STORAGE = ["scale", "offset", "nodata"]
_FLAGS = re.compile(r"(?i)(.*[^a-z])?(clouds?|mask|flags?|quality|valid|zenith|azimuth|rgb)(\W.*)?")

# What `open_scene` has shown, by the object that makes its chunks: the stored scene, and for a user's Dask
# array, which it may not compute, a call that opens it again with a look at the pixels.
_stored: WeakKeyDictionary[Any, tuple[xr.DataArray, Callable[[], xr.DataArray] | None]] = WeakKeyDictionary()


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
    cache: PathLike | None = None,
) -> xr.DataArray:
    """Open imagery as a lazy DataArray (band, y, x) of physical values, with NaN for gaps.

    Parameters
    ----------
    input
        A raster, URL, glob, product folder or archive; a DataArray, Dataset or NumPy array; or a list.
        A band table, as a CSV file or a DataFrame, states what each band is.
        Several scenes are dates, stacked on the grid that holds them all.
    bands
        Names or numbers from 1, as a list or as in "red,nir" or "1-5,7". A product's default is its
        blue, green, red, near and shortwave infrared bands. ndvi, evi, ndwi, ndmi, nbr, ndre, gcvi,
        "a/b" and "nd(a,b)" are derived.
    nodata
        A stored value that marks gaps, besides any that the input declares. NaN says there is no other.
    mask
        Pixels to leave out: polygons, or a raster, "FILE:BAND" or array that is not 0 there, or
        "FILE=3,8-10" for some values; or a list of these. False keeps the clouds that a quality layer would
        remove.
    aoi
        The area to keep: polygons, a raster as for `mask`, or
        (west, south, east, north) in the scene's CRS or in degrees.
    mosaic
        Join the scenes of each date side by side. Where they overlap, the first with data is used.
    dates
        A date for each image, in the order given, where names and metadata do not give them.
    season
        Keep only these days: "2024-03-01/2024-10-31", or a pair of dates. Both ends are included.
    cache
        A folder that keeps what is fetched from servers, so that a later run fetches only what is new.

    Returns
    -------
    xarray.DataArray
        Each band has the coordinates `variable` (such as "red"), `time` (NaT if unknown), `sensor` and
        `acquisition` (its image, from 1; 0 for a timeless layer).

    Examples
    --------
    >>> scene = geohmm.open_scene("scene.tif", bands="1,2", dates="2024-01-15")
    >>> scene.dims, scene["acquisition"].values.tolist()
    (('band', 'y', 'x'), [1, 1])
    """
    options = {
        "bands": bands,
        "nodata": nodata,
        "mask": mask,
        "aoi": aoi,
        "dates": dates,
        "season": season,
        "cache": cache,
    }
    stored = open_stored(input, mosaic=mosaic, **options)
    reader = scene_reader_of(stored.data)
    is_lazy = reader and any(source.is_lazy for source in reader.sources)
    return show_scene(stored, partial(examine_scene, input, mosaic=mosaic, **options) if is_lazy else None)


def open_stored(input: Any, **options: Any) -> xr.DataArray:
    """Open a scene as the engine reads it, in stored values.

    Coordinates `scale` and `offset` make them physical. Gaps are not finite, or equal the coordinate
    `nodata`.
    """
    return read_input(input, compute=False, **options)[0]


def examine_scene(input: Any, **options: Any) -> xr.DataArray:
    """Open a scene as `open_stored` does, but read a Dask array's border and scaling off a few chunks too."""
    return read_input(input, compute=True, **options)[0]


def show_scene(stored: xr.DataArray, again: Callable[[], xr.DataArray] | None = None) -> xr.DataArray:
    """Show a stored scene in physical values, and remember the way back."""
    convert = partial(Storage.physical, Storage.of(stored))
    pixels, dtype = pixels_of(stored), np.promote_types(stored.dtype, np.float32)
    name = f"physical-{tokenize(stored.data.name, convert.args)}"
    if pixels.reader:  # so that a small slice reads little
        data = lazy_array(Mapped(pixels, convert, len(stored), dtype), name)
    else:
        meta = np.empty((0, 0, 0), dtype)
        data = registered(da.map_blocks(convert, stored.data.rechunk({0: -1}), name=name, meta=meta), convert)
    scene = stored.drop_vars(_STORAGE).copy(data=data)
    _stored[maker_of(data)] = stored, again
    return scene.assign_attrs(_FillValue=dtype.type(np.nan))


def _as_stored(item: Any, compute: bool) -> Any:
    """Return the stored scene behind one of `open_scene` whose values are untouched. Anything else stays."""
    maker = isinstance(item, xr.DataArray) and item.chunks and maker_of(item.data)
    if not maker or maker not in _stored:
        return item
    stored, again = _stored[maker]
    if compute and again and stored.drop_vars(_STORAGE).coords.equals(item.coords):
        return again()
    scene = item.copy(data=stored.data).assign_coords(
        {name: (item.dims[0], stored[name].values) for name in _STORAGE}
    )
    scene.attrs.pop("_FillValue", None)
    return scene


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
    """Return what the engine reads, for a stored scene."""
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


def read_input(
    input: Any, *, cache: PathLike | None = None, **options: Any
) -> tuple[xr.DataArray, Callable[[], pd.DataFrame]]:
    """Return the stored scene, and a call that makes its band table."""
    with keeping_in(cache):
        return _read_input(input, **options)


def _read_input(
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
) -> tuple[xr.DataArray, Callable[[], pd.DataFrame]]:
    """A user's Dask array is looked into only if we may `compute`."""
    wanted, dates, season = parse_bands(bands), parse_dates(dates), parse_season(season)
    is_list, clouds, reasons = isinstance(input, list | tuple), keeps_clouds(mask), Reasons()
    inputs = [_as_stored(item, compute) for item in (input if is_list else [input])]
    if is_table := any(map(is_band_table, inputs)):
        if inputs[1:] or dates:
            raise GeohmmError("a band table states all files and dates; give it alone, and without --dates")
        granules, whole = granules_of_table(inputs[0])
        found, granules = [whole], within(granules, season)
    else:
        source, area = inputs if is_list else inputs[0], area_to_search(aoi)
        granules = found = find_granules(
            source, mosaic=mosaic, clouds=clouds, aoi=area, season=season, wanted=wanted
        )
    mosaic = mosaic or any(granule.tile for granule in granules)
    if len(inputs) == 1 and isinstance(inputs[0], xr.DataArray) and found[0].reopened and dates is None:
        steps = groupby(within(found, season), lambda granule: granule.step or 0)
        offered = [Image(step, tuple(granules)) for step, granules in steps]
        features = features_as_opened(offered)
    else:
        if not is_table:
            granules, reasons = apply_rules(
                found, mask=mask, dates=dates, season=season, mosaic=mosaic, clouds=clouds, compute=compute
            )
        granules = with_sensors_apart(without_cloud_masks(granules) if clouds else granules)
        offered = images_of(granules, mosaic=mosaic)
        features = features_of(offered, found)
        if wanted is None and not is_table:
            _refuse_unknown_flags(features)
    features = select_features(features, offered, wanted)

    needs: dict[int, set[str]] = defaultdict(set)  # the variables of each image
    for feature in features:
        needs[feature.image].update(feature.variables)
    guesses, images = (
        nodata is None or not math.isnan(nodata),
        [one for one in offered if one.number in needs],
    )
    images = in_threads(
        lambda image: _needed(image, needs[image.number], nodata, guesses),
        images,
        remote=any(one.is_remote for one in found),
    )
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
    return scene, partial(table_of, offered, features, reasons)


def _refuse_unknown_flags(features: Sequence[Feature]) -> None:
    """Ask what a layer is, if it comes with each date of spectral bands and is named like flags or angles."""
    dated = [one.variable for one in features if one.default and one.image]
    odd = [name for name in dated if _FLAGS.fullmatch(name) and not spectral_word(name)]
    if odd and any(map(spectral_word, dated)):
        raise GeohmmError(
            f"{odd[0]} looks like a mask or other side layer, whose values are unknown; choose the features "
            "with --bands, and state the rest in the table that `geohmm info --bands ... -o bands.csv` writes"
        )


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
    sensors = {row.variable: sensor_of(row.band) for row in reader.rows}
    scene = reader.grid.wrap(array_of(reader), ("band", "y", "x")).assign_coords(
        band=[feature.name for feature in features],
        variable=("band", [feature.variable for feature in features]),
        time=("band", np.array([feature.date or "NaT" for feature in features], "M8[s]")),
        acquisition=("band", [feature.image for feature in features]),
        sensor=("band", [sensors[feature.image, feature.variables[0]] for feature in features]),
        scale=("band", scale),
        offset=("band", offset),
        nodata=("band", nodata),
    )
    if (nodata == nodata[0]).all():  # rioxarray fills and writes this value
        scene.attrs["_FillValue"] = scene.dtype.type(nodata[0])
    return scene


def _is_trained_on(fill: float, reader: SceneReader, labelled: Any) -> bool:
    """Return whether most of some class's pixels hold a value on every date, as water does in a clipped NDVI.

    Under a cloud they would hold it on one date only, and so would the other classes' pixels.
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
    if len({reader.features[slot].variable for slot in slots}) == 1 < min(len(classes), len(slots)):
        array = array_of(reader.with_ground(_REAL).take(slots))
        shares = np.sort([np.equal([*read_windows(array, pixels)], fill).mean(0) for pixels in classes], 0)
        if ((shares[-1] == 1) & (shares[:-1].max(0) == 0)).any():  # as in rice that is flooded
            return True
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
