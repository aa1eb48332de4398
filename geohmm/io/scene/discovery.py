"""From paths, globs, folders, archives and arrays to granules."""

import glob
import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from rasterio.enums import ColorInterp

from geohmm.errors import GeohmmError, log
from geohmm.files import ending_of
from geohmm.io.products import stac
from geohmm.io.products.acquisitions import acquisitions_in, of_metadata
from geohmm.io.products.granule import TIMELESS, Band, Granule, numbered_bands
from geohmm.io.products.quality_layers import Flags
from geohmm.io.products.stac import is_stac
from geohmm.io.raster.align import same_ground
from geohmm.io.raster.array import open_dataset
from geohmm.io.raster.fetch import contents, file_name, is_archive, metadata_text, natural_order
from geohmm.io.raster.file import MASK_BAND, Raster, SquareRoots, absolute, is_zarr
from geohmm.io.raster.gdal import is_virtual
from geohmm.io.raster.grid import spatial_dims
from geohmm.io.scene.arrays import granules_of_array, images_in
from geohmm.io.scene.bands import listed
from geohmm.io.scene.fill import sample_windows
from geohmm.io.scene.names import dates_in, occurrences, spectral_word, terrain_word
from geohmm.io.scene.variables import file_layer, with_found_dates

_RASTERS = (
    ".tif", ".tiff", ".gtif", ".gtiff", ".geotiff", ".cog", ".jp2", ".j2k", ".vrt", ".nc", ".nc4", ".h5",
    ".he5", ".hdf", ".img", ".dat", ".bil", ".bsq", ".bip", ".envi", ".ntf", ".asc", ".rst", ".sdat",
    ".grd", ".pix", ".kea",
)  # fmt: skip
_DOCUMENTS = (".xml", ".json", ".geojson", ".txt", ".md", ".html", ".pdf", ".md5")
_PICTURES = (".png", ".jpg", ".jpeg")  # previews, unless there is nothing else
_SIDECARS = (
    ".aux.xml",
    ".aux.json",
    ".ovr",
    ".msk",
    ".hdr",
    ".tfw",
    ".pgw",
    ".jgw",
    ".wld",
    ".prj",
    ".rpb",
    ".qml",
)


def find_granules(
    input: Any, *, mosaic: bool, clouds: bool, aoi: Any, season: stac.Season | None, wanted: Any = ()
) -> list[Granule]:
    """Return granules in the order given. Band files of one product make one, wherever they are listed."""
    inputs = input if isinstance(input, list | tuple) and not is_stac(input) else [input]
    if not inputs:
        raise GeohmmError("there is no input; give a raster, a product folder or an array")
    items = _without_sidecars([part for item in inputs for part in expand_pattern(item)])
    places = {
        path: at for at, path in enumerate(dict.fromkeys(item for item in items if isinstance(item, str)))
    }
    products: dict[str, list[Granule]] = {}  # a product comes at the first of its files
    for acquisition in acquisitions_in(list(places), look_around=True):
        files = sorted(filter(acquisition.holds, places.keys() & acquisition.files), key=places.__getitem__)
        if fresh := [path for path in files if path not in products]:
            products |= {path: [] for path in fresh} | {fresh[0]: [acquisition.granule(files, clouds=clouds)]}
    documents = _metadata_files([path for path in places if path not in products])
    items = [item for item in items if not (isinstance(item, str) and item in documents)]
    granules = []
    for number, item in enumerate(items, 1):
        if isinstance(item, xr.DataArray | xr.Dataset | np.ndarray | da.Array):
            granules += granules_of_array(item, f"array {number}" if len(items) > 1 else "the array")
        elif isinstance(item, str) and item in products:
            granules += products[item]
            products[item] = []
        elif is_stac(item):
            granules += stac.granules_of_items(
                item, aoi=aoi, season=season, clouds=clouds, wanted=wanted or ()
            )
        elif not isinstance(item, str):
            raise GeohmmError(f"cannot open this {type(item).__name__}; pass paths, STAC items or arrays")
        elif acquisitions := of_metadata(item):
            granules += [acquisition.granule(clouds=clouds) for acquisition in acquisitions]
        elif (Path(item).is_dir() and not is_zarr(item)) or is_archive(item):
            granules += _from_container(item, mosaic, clouds)
        else:
            granules += granules_of_file(item)
    return _without_maps(granules, named=True)


def expand_pattern(item: Any) -> list[Any]:
    """Turn a path or a pattern into absolute paths, as strings. Anything else stays as it is."""
    if isinstance(item, os.PathLike):
        item = os.fspath(item)
    if not isinstance(item, str) or is_virtual(item):
        return [item]
    if item.startswith("~/"):
        item = os.path.expanduser(item)  # noqa: PTH111
    if Path(item).exists() or not glob.has_magic(item):
        return [absolute(item)]
    if matches := sorted(glob.glob(item, recursive=True), key=natural_order):  # noqa: PTH207
        return list(map(absolute, matches))
    raise GeohmmError(f"no file matches {item}; check the pattern")


def _without_sidecars(items: list[Any]) -> list[Any]:
    """Drop sidecars. A header or a SNAP .dim file stands for its data, which is taken once."""
    paths = {item for item in items if isinstance(item, str)}
    kept: list[Any] = []
    for item in items:
        if isinstance(item, str) and (data := _data_of(item)):
            kept += {data} - paths
        elif not (isinstance(item, str) and item.lower().endswith(_SIDECARS)):
            kept.append(item)
    return kept or items


def _data_of(path: str) -> str | None:
    """Find the data that an ENVI header or a SNAP .dim file describes."""
    stem, suffix = os.path.splitext(path)  # noqa: PTH122
    if suffix.lower() == ".dim" and Path(f"{stem}.data").is_dir():
        return f"{stem}.data"
    files = (stem + ending for ending in ("", ".raw", ".bin", *_RASTERS) if suffix.lower() == ".hdr")
    return next(filter(os.path.isfile, files), None)


def _metadata_files(paths: list[str]) -> set[str]:
    """Return the documents that `folder/*` lists beside imagery, unless they lead to other imagery."""
    names = defaultdict(set)
    for path in paths:
        names[Path(path).parent].add(file_name(path) + "/" * os.path.isdir(path))  # noqa: PTH112
    found = [
        file.as_posix()
        for folder, held in names.items()
        if any(name.lower().endswith((*_RASTERS, "/")) for name in held)
        for file in map(folder.joinpath, sorted(held))
        if file.suffix.lower() in _DOCUMENTS and file.is_file() and not _is_input(file.as_posix(), held)
    ]
    if found:
        log.info("Not used, since they are no imagery: %s.", listed(list(map(file_name, found))))
    return set(found)


def _is_input(document: str, neighbours: set[str]) -> bool:
    """Return whether it is a product's metadata, or STAC or a raster that reads no listed neighbour."""
    if is_stac(document):
        text = metadata_text(document)
        linked = re.findall(r'"href": *"(?:\./|/[^"]*/)?([^/"]+/?)', text)
        return bool(re.search('"(stac_version|assets)"', text)) and neighbours.isdisjoint(linked)
    if of_metadata(document):
        return True
    with suppress(GeohmmError):
        return neighbours.isdisjoint(map(file_name, Raster.open(document).files[1:]))
    return False


def _from_container(path: str, mosaic: bool, clouds: bool) -> list[Granule]:
    """Describe a folder or archive: its products, or else its rasters, or else the archives in it."""
    files = contents(path)
    if acquisitions := acquisitions_in(files):
        return [acquisition.granule(clouds=clouds) for acquisition in acquisitions]
    granules = _nearest_rasters(files)
    archives = [
        file for file in files if is_archive(file) and not file.lower().endswith((".shp.zip", ".gdb.zip"))
    ]
    if archives and not any(map(_is_imagery, granules)):
        layers = [granule for granule in granules if not _is_map(granule, named=False)]
        return [*(one for archive in archives for one in _from_container(archive, mosaic, clouds)), *layers]
    if not granules:
        raise GeohmmError(f"{path} holds no raster or known product; name the image file itself")
    granules = _without_maps(granules, named=False)
    names = list(dict.fromkeys(file_name(granule.name) for granule in granules))
    if not mosaic and not _belong_together(granules):
        raise GeohmmError(
            f"{path} holds rasters that differ in place or bands: {listed(names)}; "
            "name the ones to use, or pass --mosaic to join neighbours"
        )
    log.info("%s: using %s.", path, listed(names, 4))
    return granules


def _nearest_rasters(files: list[str]) -> list[Granule]:
    """Describe the rasters down to the highest folder level that has imagery."""
    headed = set(map(_data_of, files))
    rasters = [file for file in files if file in headed or file.lower().endswith(_RASTERS)]
    rasters = rasters or [file for file in files if file.lower().endswith(_PICTURES)]
    granules: list[Granule] = []
    for depth in sorted({file.count("/") for file in rasters}):
        granules += [
            found for file in rasters if file.count("/") == depth for found in granules_of_file(file)
        ]
        if any(map(_is_imagery, granules)):
            break
    return granules


def _is_imagery(granule: Granule) -> bool:
    return not (_is_map(granule, named=False) or file_layer(granule) or terrain_word(granule.stem))


def _is_map(granule: Granule, *, named: bool) -> bool:
    """Recognise geohmm's results and, unless the user has `named` it, whatever has a palette."""
    raster = granule.bands[0].raster
    if not isinstance(raster, Raster) or granule.product:
        return False
    return (raster.is_result or (ColorInterp.palette in raster.colours and not named)) and not file_layer(
        granule
    )


def _without_maps(granules: list[Granule], *, named: bool) -> list[Granule]:
    maps = [granule.name for granule in granules if _is_map(granule, named=named)]
    if len(maps) in (0, len(granules)):
        return granules
    log.info("Not used as bands, since they are maps: %s.", listed(list(map(file_name, maps))))
    return [granule for granule in granules if not _is_map(granule, named=named)]


def _belong_together(granules: list[Granule]) -> bool:
    """Return whether a folder's images all have dates, or else have as many bands over the same ground."""
    firsts = {granule.name: granule for granule in reversed(granules)}.values()  # of a file's dates or tiles
    images = list(filter(_is_imagery, firsts)) or list(firsts)
    if len(images) < 2:
        return True
    dates = {granule.date for granule in with_found_dates(images, strict=False)}
    if all(dates) and len(dates) > 1:
        return True
    is_alike = all(dates) or len({len(one.bands) for one in images}) == 1
    return is_alike and all(same_ground(images[0].grid, one.grid) for one in images)


_EMBEDDING = tuple(f"A{number:02}" for number in range(64))  # AlphaEarth's bands
# The groups and bands of a Sentinel-2 product in Copernicus's EOPF Zarr.
_EOPF = (
    "measurements/reflectance/r10m",
    "measurements/reflectance/r20m",
    "conditions/mask/l2a_classification/r20m",
)
_EOPF_BANDS = "b02", "b03", "b04", "b05", "b06", "b07", "b08", "b8a", "b11", "b12", "scl"
_HDF4 = b"\x0e\x03\x13\x01"
# Earth Engine cuts a large export into tiles, and ends their names with the row and column.
_TILE = re.compile(r"-?\d{10}-\d{10}(?=\.\w+$)")


def granules_of_file(path: str) -> list[Granule]:
    """Describe a raster file that is no known product, with a granule for each of its dates."""
    if groups := [group for name in _EOPF if (group := Path(path, name)).is_dir()]:
        found = [band for group in groups for band in granules_of_file(group.as_posix())[0].bands]
        finest = {band.name: band for band in reversed(found) if band.name in _EOPF_BANDS}
        return [Granule(path, numbered_bands(finest[name] for name in _EOPF_BANDS if name in finest))]
    if is_zarr(path) or (ending_of(path) in (".nc", ".nc4") and Path(path).is_file()):
        dataset = open_dataset(path)
        if images := images_in(dataset):
            y = spatial_dims(images[0])[0]
            rises = y in dataset.coords and dataset[y].dtype.kind in "iuf" and dataset[y][0] < dataset[y][-1]
            if rises and not is_zarr(path):  # NetCDF files often start in the south, and GDAL turns them over
                dataset = dataset.isel({y: slice(None, None, -1)})
            return granules_of_array(dataset, path, is_file=True)
    raster = _open(path)
    if raster.descriptions == _EMBEDDING and raster.dtypes[0] == "int8":
        raster = SquareRoots.of(raster)
    if raster.count and not raster.times:
        return _by_terra_dates(_granule(raster), f"{path}.aux.json")
    # A container, such as HDF5 or NetCDF that is remote or has groups: its largest images are its bands.
    names = [name for name in raster.subdatasets if not re.search(r"[:/](lat|lon)\w*$", name, re.IGNORECASE)]
    parts = [part for part in (raster, *map(Raster.open, names)) if part.count]
    if not parts:
        raise GeohmmError(f"{raster.name} holds no image; name a raster file or a product folder")
    largest = max((part.grid.shape for part in parts), key=np.prod)
    parts = [part for part in parts if part.grid.shape == largest]
    steps = {time: step for step, time in enumerate(sorted({t for part in parts for t in part.times}), 1)}
    members = defaultdict(list)
    for part in parts:
        variable = part.descriptions[0] if part is raster else re.split(r"[:/]", part.file.path)[-1]
        times = part.times or ("",) * part.count
        numbers, has_several = occurrences(times), len(set(times)) < len(times)
        for band in _granule(part).bands:
            at = band.index - 1
            members[times[at]].append(
                band.called(f"{variable}_{numbers[at]}" if has_several else str(variable))
            )
    return [
        Granule(
            raster.name,
            numbered_bands(members[time]),
            date=time[:10] or None,
            step=steps.get(time, TIMELESS) if steps else None,
        )
        for time in (*steps, "")
        if time in members
    ]


def _by_terra_dates(granule: Granule, sidecar: str) -> list[Granule]:
    """Cut a stack by the dates of its layers, if R's terra has saved them beside it."""
    text = metadata_text(sidecar) if os.path.isfile(sidecar) else ""  # noqa: PTH113
    days = [one.date or "" for one in dates_in(re.findall(r'"(\d{4}-\d\d?-\d\d?)', text))]
    if len(days) != len(granule.bands) or not all(days):
        return [granule]
    members = defaultdict(list)
    for day, band in zip(days, granule.bands, strict=True):
        members[day].append(replace(band, name=spectral_word(band.name)))
    return [
        granule.with_bands(numbered_bands(members[day]), date=day, step=step, files=(sidecar,))
        for step, day in enumerate(sorted(members), 1)
    ]


def _open(path: str) -> Raster:
    try:
        return Raster.open(path)
    except GeohmmError:
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                if file.read(len(_HDF4)) == _HDF4:
                    raise GeohmmError(
                        f"{path} is HDF4, which this GDAL cannot read; convert it to GeoTIFF with QGIS or "
                        "`gdal_translate -sds`, or order GeoTIFF from NASA's AppEEARS"
                    ) from None
        raise


def _granule(raster: Raster) -> Granule:
    outline, alpha = [], _alpha(raster)
    if raster.has_mask:
        outline.append(Band("", raster, MASK_BAND, flags=Flags.parse("0", "the file's mask")))
    if alpha:
        outline.append(Band("", raster, alpha, flags=Flags.parse("<1e-6", "the alpha band")))
    about = zip(raster.descriptions, raster.scales, raster.offsets, raster.valid, strict=True)
    bands = tuple(
        Band(text or "", raster, n, scale, offset, valid=valid, number=n, default=n not in raster.bad)
        for n, (text, scale, offset, valid) in enumerate(about, 1)
        if n != alpha
    )
    name, tiles = _TILE.subn("", raster.name)
    return Granule(name, bands, tuple(outline), date=dates_in([raster.acquired])[0].date, tile=bool(tiles))


def _alpha(raster: Raster) -> int | None:
    """Find the alpha band, which is mostly two-valued.

    GDAL tags band 4 of any 8-bit image as alpha, near infrared included, and a polarimetric angle
    has that name too.
    """
    named = [n for n, text in enumerate(raster.descriptions[1:], 2) if str(text).lower() == "alpha"]
    tagged = [
        n for n, colour in enumerate(raster.colours, 1) if colour == ColorInterp.alpha and raster.count > 1
    ]
    for index in named[:1] or tagged[-1:]:
        sample = np.array([raster.read([index], window) for window in sample_windows(raster.grid.shape)])
        shown = sample[(sample > 0) & (sample != raster.nodata[index - 1])]
        if not len(shown) or np.isin(shown, (1, 255, 65535)).mean() > 0.8:
            return index
    return None
