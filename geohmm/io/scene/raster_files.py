"""Describe a raster file that is no known product as granules."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from geohmm.errors import GeohmmError
from geohmm.io.products.granule import TIMELESS, Band, FlagBand, Granule, Naming, numbered_bands
from geohmm.io.products.quality_layers import Flags
from geohmm.io.raster.file import Raster
from geohmm.io.raster.source_files import is_zarr
from geohmm.io.scene.arrays import granules_of_array, images_in
from geohmm.io.scene.dates import dates_in
from geohmm.io.scene.fill import sample_windows
from geohmm.io.scene.names import occurrences
from geohmm.io.scene.xarray_files import is_dataset, north_up, open_dataset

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
