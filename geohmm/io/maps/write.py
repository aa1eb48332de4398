"""Write labels, confidence or probabilities as a raster, whole or not at all."""

import json
import logging
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import rasterio.shutil
import xarray as xr
from rasterio.io import MemoryFile

from geohmm.errors import GeohmmError
from geohmm.files import RASTERS, PathLike, check_output, ending_of, may_style, staged
from geohmm.io.maps.cog import BLOCK, CogDraft, gdal_writing, padded_blocks, write_chunks
from geohmm.io.maps.open import ORIGIN, LabelMap, check_value_count, open_map, without_stale_attrs
from geohmm.io.maps.styles import geohmm_tags, write_sidecars
from geohmm.io.raster.file import files_behind
from geohmm.io.raster.gdal import close_files
from geohmm.io.raster.grid import Grid
from geohmm.legend import rgb
from geohmm.version import __version__
from geohmm.window import Window

CreationOptions = Mapping[str, Any] | Iterable[str] | None

# The creation options that would change the grid or the values
_CHANGING = (
    r"(?i)(TARGET_SRS|TILING_SCHEME|RES|EXTENT|SPARSE_OK|MAX_Z_ERROR(_OVERVIEW)?)=.*|.*=(JPEG|WEBP|JXL)"
)
_CONTENTS = "geohmm_arrays"  # the Zarr store's attribute that lists what geohmm wrote
_IN_UNLISTED_STORES = ("labels", "confidence", "probabilities", "band", "y", "x", "spatial_ref")


def to_raster(
    array: xr.DataArray, path: PathLike, *, overwrite: bool = False, co: CreationOptions = None
) -> None:
    """Write an array on its own grid, block by block, as a Cloud Optimized GeoTIFF or as Zarr.

    Parameters
    ----------
    array
        Labels (y, x), which get a colour table and legend files; or floats such as confidence (y, x)
        and probabilities (band, y, x), with NaN for nodata.
    path
        Ends in .tif, .tiff or .zarr. An earlier file stays intact until the new one is complete.
    overwrite
        Replace an earlier file, unless the array is read from it.
    co
        Creation options of GDAL's COG driver, as a mapping or as `KEY=VALUE` strings.

    Returns
    -------
    None

    Examples
    --------
    >>> labels = geohmm.open_map("map.tif")
    >>> geohmm.to_raster(labels[:20, :30], "corner.tif")
    >>> geohmm.open_map("corner.tif").shape
    (20, 30)
    """
    array = without_stale_attrs(array)
    is_labels = array.dtype.kind != "f" or "geohmm_legend" in array.attrs
    options = check_raster_output(path, overwrite=overwrite, co=co, inputs=[array], is_labels=is_labels)
    with staged(path, overwrite=overwrite) as scratch:
        if ending_of(path) == ".zarr":
            _write_zarr(open_map(array) if is_labels else array, scratch)
        elif is_labels:
            _write_labels(LabelMap.of(array), scratch, options)
        else:
            _write_floats(array, scratch, options)
        close_files()  # Windows replaces no file that is open


def check_raster_output(
    path: PathLike,
    *,
    overwrite: bool,
    co: CreationOptions = None,
    inputs: Sequence[object] = (),
    is_labels: bool = True,
) -> dict[str, str]:
    """Refuse, before any work, a raster that cannot or must not be written. Return its creation options."""
    if overwrite and Path(path).exists():  # only then is it worth searching the arrays
        inputs = [inputs, *map(files_behind, inputs)]
    check_output(path, overwrite=overwrite, inputs=inputs)
    path = Path(path)
    if ending_of(path) == ".zarr":
        if co:
            raise GeohmmError("--co sets GeoTIFF options; leave it out for Zarr output")
        if path.exists():
            _check_store(path)
    elif ending_of(path) not in RASTERS:
        raise GeohmmError(f"cannot write a raster named {path.name}; end the name in .tif or .zarr")
    elif is_labels and not may_style(path):
        raise GeohmmError(
            f"{path.with_suffix('.qml')} exists, and QGIS would draw the new {path.name} in that style; "
            "rename it, or choose another name"
        )
    return _creation_options(co)


def _creation_options(co: CreationOptions) -> dict[str, str]:
    """Read the user's options for GDAL's COG driver, and refuse those that GDAL or the map cannot take."""
    if isinstance(co, Mapping):
        co = [f"{name}={value}" for name, value in co.items()]
    options = {}
    for option in [co] if isinstance(co, str) else co or ():
        name, _, value = map(str.strip, option.partition("="))
        if not (name and value):
            raise GeohmmError(f"--co {option} is not KEY=VALUE; write it like COMPRESS=ZSTD")
        if re.fullmatch(_CHANGING, f"{name}={value}"):
            raise GeohmmError(f"--co {option} would change the map's pixels or grid; leave it out")
        options[name.upper()] = value
    if options and (complaint := _complaint(options)):
        raise GeohmmError(f"GDAL refuses --co ({complaint}); see the creation options of its COG driver")
    return options


def _complaint(options: dict[str, str]) -> object:
    """Try the options on a tiny raster, and return GDAL's objection. It only logs those it does not know."""
    records, log = BufferingHandler(1000), logging.getLogger("rasterio")
    records.setLevel(logging.WARNING)
    log.addHandler(records)
    try:
        with gdal_writing(), MemoryFile() as source, MemoryFile() as target:
            source.open(driver="GTiff", width=16, height=16, count=1, dtype="uint8").close()
            # A predictor for floats would not suit these bytes.
            rasterio.shutil.copy(source.name, target.name, driver="COG", **options | {"PREDICTOR": "NO"})
    except OSError as error:
        return error
    finally:
        log.removeHandler(records)
    return records.buffer and records.buffer[0].getMessage()


def _write_labels(labels: LabelMap, path: Path, options: dict[str, str]) -> None:
    """Write a GeoTIFF with a colour table, and the sidecars that name its classes."""
    draft = CogDraft(labels.codes, labels.nodata, path)
    check_value_count(len(draft.counts))
    legend = labels.key.shown(draft.counts.keys() - {labels.nodata})
    bits = int(options.get("NBITS", 0))  # GDAL clips the values that these cannot hold
    if bits and (lost := [code for code in legend.values + labels.unclassified if code >> bits]):
        raise GeohmmError(f"--co NBITS={bits} cannot hold the value {max(lost)}; leave it out")
    colours = {value: rgb(colour) for value, _, colour in legend.entries}
    draft.finish(labels.grid, ["class"], _tags(labels.to_array()), options, colours)
    write_sidecars(path, legend, draft.counts)


def _write_floats(array: xr.DataArray, path: Path, options: dict[str, str]) -> None:
    """Write a GeoTIFF whose bands are described by the array's first coordinate, or else by its name."""
    if array.ndim not in (2, 3):
        raise GeohmmError(f"cannot write an array of shape {array.shape}; give (y, x) or (band, y, x)")
    names = array[array.dims[0]].values if array.ndim == 3 else [array.name or ""]
    options.pop("NBITS", None)  # meant for the labels; GDAL would halve the floats' precision
    grid = Grid.of(array)
    CogDraft(da.asarray(array.data), np.nan, path).finish(grid, list(map(str, names)), _tags(array), options)


def _tags(array: xr.DataArray) -> dict[str, str]:
    tags = {name.upper(): text for name, text in geohmm_tags(array.attrs).items()}
    return tags | {"TIFFTAG_SOFTWARE": f"geohmm {__version__}"}


def _check_store(path: Path) -> None:
    """Refuse to replace a Zarr store that holds anything that geohmm did not write."""
    if not (path / ".zgroup").is_file():
        raise GeohmmError(f"{path} exists and is not a Zarr store that geohmm wrote; choose another name")
    ours = _IN_UNLISTED_STORES
    if (attrs := path / ".zattrs").is_file():
        ours = json.loads(attrs.read_bytes()).get(_CONTENTS, ours)
    if others := sorted(item.name for item in path.glob("[!.]*") if item.name not in ours):
        raise GeohmmError(f"writing {path} would lose its {', '.join(others[:5])}; choose another name")


def _write_zarr(array: xr.DataArray, path: Path) -> None:
    """Write a store of format 2, which the GDAL and QGIS releases in use can read.

    xarray writes all but the blocks, which are files named by their indices. Tasks compress those and hand
    them to this process, so workers need not see the output.
    """
    import zarr

    name = str(array.name or "values")
    array = array.copy(data=da.asarray(array.data))
    for key in "source_files", ORIGIN:
        array.attrs.pop(key, None)
    nodata = array.attrs.pop("_FillValue", None)
    if "spatial_ref" in array.coords:
        array.attrs["grid_mapping"] = "spatial_ref"
    if crs := array.rio.crs:
        array.attrs["_CRS"] = {"wkt": crs.to_wkt()}  # where GDAL looks
    if array.dtype.kind == "f":
        nodata = np.nan
    array.encoding = {"chunks": (*array.shape[:-2], BLOCK, BLOCK), "_FillValue": nodata}
    dataset = array.to_dataset(name=name)
    dataset.attrs[_CONTENTS] = list(map(str, dataset.variables))
    with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
        dataset.to_zarr(path, compute=False, zarr_format=2, safe_chunks=False)
        target = zarr.open_array(path / name, mode="r")

    def write(_number: int, blocks: dict[str, bytes]) -> None:
        for index, block in blocks.items():
            (path / name / index).write_bytes(block)

    write_chunks(array.data, _encode_blocks, write, nodata or 0, target.dtype, *target.compressors)


def _encode_blocks(
    chunk: np.ndarray, window: Window, fill: float, dtype: Any, codec: Any
) -> dict[str, bytes]:
    """Compress the Zarr blocks of a chunk, by the names of their files."""
    return {
        "0." * (chunk.ndim - 2) + f"{row}.{col}": codec.encode(np.ascontiguousarray(block, dtype))
        for row, col, block in padded_blocks(chunk, window, fill)
    }
