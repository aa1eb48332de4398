"""From paths, globs, folders, archives and arrays to granules."""

import glob
import logging
import os
import re
from collections import defaultdict
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from geohmm.errors import GeohmmError
from geohmm.io.products import stac
from geohmm.io.products.acquisitions import acquisitions_in, of_metadata
from geohmm.io.products.granule import TIMELESS, Band, FlagBand, Granule, Naming, numbered_bands
from geohmm.io.products.quality_layers import Flags
from geohmm.io.products.stac import is_stac
from geohmm.io.raster.align import same_ground
from geohmm.io.raster.array import is_dataset, north_up, open_dataset
from geohmm.io.raster.fetch import contents, file_name, is_archive, natural_order, read_metadata
from geohmm.io.raster.file import Raster, absolute, is_zarr
from geohmm.io.raster.gdal import is_virtual
from geohmm.io.scene.arrays import granules_of_array, images_in, is_array
from geohmm.io.scene.bands import listed
from geohmm.io.scene.fill import sample_windows
from geohmm.io.scene.names import dates_in, occurrences, stem_of, terrain_word
from geohmm.io.scene.variables import file_layer, with_own_dates

log = logging.getLogger("geohmm")

_RASTERS = (
    ".tif", ".tiff", ".gtif", ".gtiff", ".geotiff", ".cog", ".jp2", ".j2k", ".vrt", ".nc", ".nc4", ".h5",
    ".he5", ".hdf", ".img", ".dat", ".bil", ".bsq", ".bip", ".envi", ".ntf", ".asc", ".rst", ".sdat",
    ".grd", ".pix", ".kea",
)  # fmt: skip
_DOCUMENTS = (".xml", ".json", ".geojson", ".txt", ".md", ".html", ".pdf", ".md5")
_PICTURES = (".png", ".jpg", ".jpeg")  # previews, unless there is nothing else
_SIDECARS = (".aux.xml", ".ovr", ".msk", ".hdr", ".tfw", ".pgw", ".jgw", ".wld", ".prj", ".rpb", ".qml")


def find_granules(
    input: Any, *, mosaic: bool, clouds: bool, aoi: Any, season: tuple[date, date] | None
) -> list[Granule]:
    """Granules in the order given. Band files of one product make one granule, wherever they are listed."""
    inputs = input if isinstance(input, list | tuple) and not is_stac(input) else [input]
    if not inputs:
        raise GeohmmError("there is no input; give a raster, a product folder or an array")
    items = [path for item in inputs for path in (_expanded(os.fspath(item)) if _is_path(item) else [item])]
    items = _without_sidecars(items)
    places = {path: at for at, path in enumerate(dict.fromkeys(filter(_is_path, items)))}
    products: dict[str, list[Granule]] = {}  # a product comes at the first of its files
    for acquisition in acquisitions_in(list(places), look_around=True):
        own = [path for path in acquisition.delivery.files if path in places and acquisition.holds(path)]
        own.sort(key=places.__getitem__)
        if fresh := [path for path in own if path not in products]:
            products |= {path: [] for path in fresh} | {fresh[0]: [acquisition.granule(own, clouds=clouds)]}
    paperwork = _metadata_files([path for path in places if path not in products])
    items = [item for item in items if not (_is_path(item) and item in paperwork)]
    granules = []
    for number, item in enumerate(items, 1):
        if is_array(item):
            granules += granules_of_array(item, f"array {number}" if len(items) > 1 else "the array")
        elif _is_path(item) and item in products:
            granules += products[item]
            products[item] = []
        elif is_stac(item):
            granules += stac.granules_of(item, aoi=aoi, season=season, clouds=clouds)
        elif _is_path(item):
            granules += _from_path(item, mosaic, clouds)
        else:
            raise GeohmmError(f"cannot open this {type(item).__name__}; pass paths, STAC items or arrays")
    return _without_maps(granules, named=True)


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _expanded(item: str) -> list[str]:
    if is_virtual(item):
        return [item]
    item = str(Path(item).expanduser()) if item.startswith("~/") else item
    if Path(item).exists() or not glob.has_magic(item):
        return [absolute(item)]
    if matches := sorted(glob.glob(item, recursive=True), key=natural_order):  # noqa: PTH207
        return [absolute(match) for match in matches]
    raise GeohmmError(f"no file matches {item}; check the pattern")


def _without_sidecars(items: list[Any]) -> list[Any]:
    """A header or a SNAP .dim file stands for its data, which is taken once."""
    paths = {item for item in items if isinstance(item, str)}
    kept = []
    for item in items:
        data = _data_of(item) if isinstance(item, str) else None
        if data and data not in paths:
            kept.append(data)
        elif not data and not (isinstance(item, str) and item.lower().endswith(_SIDECARS)):
            kept.append(item)
    return kept or items


def _data_of(path: str) -> str | None:
    stem, suffix = os.path.splitext(path)  # noqa: PTH122
    endings = {".hdr": ("", ".raw", ".bin", *_RASTERS), ".dim": (".data",)}.get(suffix.lower(), ())
    test = os.path.isdir if suffix.lower() == ".dim" else os.path.isfile
    return next((stem + ending for ending in endings if test(stem + ending)), None)


def _metadata_files(paths: list[str]) -> set[str]:
    """The documents that `folder/*` lists beside imagery, unless they lead to other imagery."""
    names = defaultdict(set)
    for path in paths:
        names[Path(path).parent].add(file_name(path) + "/" * os.path.isdir(path))  # noqa: PTH112
    found = []
    for folder, own in names.items():
        if not any(name.lower().endswith((*_RASTERS, "/")) for name in own):
            continue
        for file in (folder / name for name in sorted(own) if name.lower().endswith(_DOCUMENTS)):
            if os.path.isfile(file) and not _is_input(file.as_posix(), own):  # noqa: PTH113
                found.append(file.as_posix())
    if found:
        log.info("Not used, since they are no imagery: %s.", listed(list(map(file_name, found))))
    return set(found)


def _is_input(document: str, neighbours: set[str]) -> bool:
    """Whether it is a product's metadata, or STAC or a raster for GDAL that reads no listed neighbour."""
    if is_stac(document):
        text = read_metadata(document)
        linked = re.findall(r'"href": *"(?:\./)?([^/"]+/?)', text)
        return bool(re.search('"(stac_version|assets)"', text)) and neighbours.isdisjoint(linked)
    if of_metadata(document):
        return True
    with suppress(GeohmmError):
        return neighbours.isdisjoint(map(file_name, Raster.open(document).files[1:]))
    return False


def _from_path(path: str, mosaic: bool, clouds: bool) -> list[Granule]:
    if acquisitions := of_metadata(path):
        return [acquisition.granule(None, clouds=clouds) for acquisition in acquisitions]
    if (Path(path).is_dir() and not is_zarr(path)) or is_archive(path):
        return _from_container(path, mosaic, clouds)
    return granules_of_file(path)


def _from_container(path: str, mosaic: bool, clouds: bool) -> list[Granule]:
    files = contents(path)
    if acquisitions := acquisitions_in(files):
        return [acquisition.granule(None, clouds=clouds) for acquisition in acquisitions]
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
    """The rasters down to the highest folder level that has imagery."""
    headed = {_data_of(file) for file in files if file.lower().endswith(".hdr")}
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
    return not (_is_map(granule, named=False) or file_layer(granule) or terrain_word(stem_of(granule)))


def _is_map(granule: Granule, *, named: bool) -> bool:
    """geohmm's own results and, unless the user has `named` it, whatever has a palette."""
    raster = granule.bands[0].raster
    if not isinstance(raster, Raster) or granule.product:
        return False
    return (raster.is_result or (raster.has_palette and not named)) and not file_layer(granule)


def _without_maps(granules: list[Granule], *, named: bool) -> list[Granule]:
    maps = [granule.name for granule in granules if _is_map(granule, named=named)]
    if len(maps) in (0, len(granules)):
        return granules
    log.info("Not used as bands, since they are maps: %s.", listed(list(map(file_name, maps))))
    return [granule for granule in granules if not _is_map(granule, named=named)]


def _belong_together(granules: list[Granule]) -> bool:
    """Whether a folder's images all have dates, or else have as many bands over the same ground."""
    firsts = {granule.name: granule for granule in reversed(granules)}.values()  # of a file's dates or tiles
    images = list(filter(_is_imagery, firsts)) or list(firsts)
    if len(images) < 2:
        return True
    dates = [granule.date for granule in with_own_dates(images, strict=False)]
    if all(dates) and all(same_ground(images[0].grid, one.grid) or len(set(dates)) > 1 for one in images):
        return True
    return all(
        len(one.bands) == len(images[0].bands) and same_ground(images[0].grid, one.grid) for one in images
    )


_HDF4 = b"\x0e\x03\x13\x01"
# Earth Engine cuts a large export into tiles, and ends their names with the row and column.
_TILE = re.compile(r"-?\d{10}-\d{10}(?=\.\w+$)")


def granules_of_file(path: str) -> list[Granule]:
    if is_dataset(path):
        dataset = open_dataset(path)
        if images := images_in(dataset):
            return granules_of_array(
                dataset if is_zarr(path) else north_up(dataset, images[0]), path, is_file=True
            )
    raster = _open(path)
    if raster.count and not raster.times:
        return [_granule(raster)]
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
    outline = []
    if raster.has_mask:
        outline.append(FlagBand(raster, None, Flags("the file's mask", codes=(0,)), is_outline=True))
    alpha = _alpha(raster)
    if alpha:
        outline.append(
            FlagBand(raster, alpha, Flags("the alpha band", usable=(1e-6, np.inf)), is_outline=True)
        )
    bands = (
        Band(
            Naming(raster.descriptions[at] or "", (), at + 1, default=at + 1 not in raster.bad),
            raster, at + 1, raster.scales[at], raster.offsets[at], valid=raster.valid[at],
        )
        for at in range(raster.count)
        if at + 1 != alpha
    )  # fmt: skip
    name, tiles = _TILE.subn("", raster.name)
    date = dates_in([raster.acquired])[0].date if raster.acquired else None
    return Granule(name, tuple(bands), tuple(outline), date=date, tile=bool(tiles))


def _alpha(raster: Raster) -> int | None:
    """GDAL tags band 4 of any 8-bit image as alpha, near infrared included. True alpha is two-valued."""
    names = [(name or "").lower() for name in raster.descriptions]
    if "alpha" in names[1:]:
        index = names.index("alpha", 1) + 1  # or the angle of a polarimetric decomposition
    elif raster.alpha:
        index = raster.alpha
    else:
        return None
    sample = np.concatenate(
        [raster.read([index], *window).ravel() for window in sample_windows(*raster.grid.shape)]
    )
    shown = sample[(sample > 0) & (sample != raster.nodata[index - 1])]
    return index if not len(shown) or np.isin(shown, (1, 255, 65535)).mean() > 0.8 else None
