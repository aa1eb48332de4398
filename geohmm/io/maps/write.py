"""Write labels, confidence or probabilities as a raster, whole or not at all."""

import json
import logging
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import rasterio.shutil
import xarray as xr
from dask.array.core import slices_from_chunks
from rasterio.io import MemoryFile

from geohmm.compute.runner import visit_chunks
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, check_output, may_style, staged
from geohmm.io.maps.cog import TILE, CogDraft, OutputRaster, gdal_writing, in_whole_tiles, padded_tiles
from geohmm.io.maps.open import ORIGIN, LabelMap, check_value_count, count_values, without_stale_attrs
from geohmm.io.maps.styles import OWN_TAGS, write_sidecars
from geohmm.io.raster.file import files_behind
from geohmm.io.raster.gdal import close_files
from geohmm.io.raster.grid import Grid
from geohmm.legend import rgb
from geohmm.version import __version__
from geohmm.window import Window

CreationOptions = Mapping[str, Any] | Iterable[str] | None

_LOSSY = ("JPEG", "WEBP", "JXL")
_CHANGING = "TARGET_SRS|TILING_SCHEME|RES|EXTENT|SPARSE_OK|MAX_Z_ERROR(_OVERVIEW)?"


def creation_options(co: CreationOptions) -> dict[str, str]:
    """The user's options, once GDAL has accepted them."""
    if isinstance(co, Mapping):
        co = [f"{name}={value}" for name, value in co.items()]
    options = {}
    for option in [co] if isinstance(co, str) else co or ():
        name, equals, value = (part.strip() for part in option.partition("="))
        if not (name and equals and value):
            raise GeohmmError(f"--co {option} is not KEY=VALUE; write it like COMPRESS=ZSTD")
        if re.fullmatch(_CHANGING, name.upper()) or value.upper() in _LOSSY:
            raise GeohmmError(f"--co {option} would change the map's pixels or grid; leave it out")
        options[name.upper()] = value
    if options and (complaints := _complaints(options)):
        raise GeohmmError(f"GDAL refuses --co ({complaints[0]}); see the creation options of its COG driver")
    return options


def check_bits(codes: Iterable[int], options: dict[str, str]) -> None:
    """GDAL clips the values that NBITS cannot hold."""
    if "NBITS" in options and (lost := [code for code in codes if code >> int(options["NBITS"])]):
        raise GeohmmError(f"--co NBITS={options['NBITS']} cannot hold the value {max(lost)}; leave it out")


def _complaints(options: dict[str, str]) -> list[str]:
    """Try the options on a tiny raster: GDAL only logs the ones that it does not know."""
    records, log = BufferingHandler(1000), logging.getLogger("rasterio")
    records.setLevel(logging.WARNING)
    log.addHandler(records)
    try:
        with gdal_writing(), MemoryFile() as source, MemoryFile() as target:
            source.open(driver="GTiff", width=16, height=16, count=1, dtype="uint8").close()
            trial = {name: value for name, value in options.items() if name != "PREDICTOR"}
            rasterio.shutil.copy(source.name, target.name, driver="COG", **trial)
    except OSError as error:
        return [str(error)]
    finally:
        log.removeHandler(records)
    return [record.getMessage() for record in records.buffer]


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
    check_raster_output(path, overwrite=overwrite, co=co, inputs=[array], is_labels=is_labels)
    path = Path(path)
    if _is_zarr(path):
        write_zarr(LabelMap.of(array).to_array() if is_labels else array, path, overwrite=overwrite)
        return
    with staged(path, overwrite=overwrite) as scratch:
        if is_labels:
            _write_labels(LabelMap.of(array), scratch, creation_options(co))
        else:
            _write_floats(array, scratch, creation_options(co))
        close_files()  # Windows replaces no file that is open


def check_raster_output(
    path: PathLike,
    *,
    overwrite: bool,
    co: CreationOptions = None,
    inputs: Iterable[object] = (),
    is_labels: bool = True,
) -> None:
    """Refuse, before any work, a raster that cannot or must not be written."""
    if overwrite and Path(path).exists():  # only then is it worth searching the arrays
        inputs = [[source, files_behind(source)] for source in inputs]
    check_output(path, overwrite=overwrite, inputs=inputs)
    path = Path(path)
    if path.suffix.lower() not in (".tif", ".tiff", ".zarr"):
        raise GeohmmError(f"cannot write a raster named {path.name}; end the name in .tif or .zarr")
    if not _is_zarr(path):
        creation_options(co)
        if is_labels and not may_style(path):
            raise GeohmmError(
                f"{path.with_suffix('.qml')} exists, and QGIS would draw the new {path.name} in that style; "
                "rename it, or choose another name"
            )
    elif co:
        raise GeohmmError("--co sets GeoTIFF options; leave it out for Zarr output")
    elif path.exists():
        check_replaceable(path)


def _is_zarr(path: Path) -> bool:
    return path.suffix.lower() == ".zarr"


def _write_labels(labels: LabelMap, path: Path, options: dict[str, str]) -> None:
    counts: Counter[int] = Counter()
    attrs = labels.to_array().attrs
    layer = OutputRaster(labels.codes, labels.grid, labels.nodata, ("class",), _tags(attrs))
    draft = CogDraft(layer, path, averaged=False)
    draft.write(count_values, counts.update)
    check_value_count(len(counts))
    counts.pop(labels.nodata, None)  # type: ignore[arg-type]
    legend = labels.key.shown(counts)
    check_bits([*legend.values, *labels.unclassified], options)
    colours = dict(zip(legend.values, map(rgb, legend.colours), strict=True))
    draft.finish(options, colours if labels.codes.dtype in (np.uint8, np.uint16) else None)
    write_sidecars(path, legend, counts)


def _write_floats(array: xr.DataArray, path: Path, options: dict[str, str]) -> None:
    if array.ndim not in (2, 3):
        raise GeohmmError(f"cannot write an array of shape {array.shape}; give (y, x) or (band, y, x)")
    names = array[array.dims[0]].to_numpy() if array.ndim == 3 else [array.name or ""]
    layer = OutputRaster(
        da.asarray(array.data), Grid.of(array), np.nan, tuple(map(str, names)), _tags(array.attrs)
    )
    draft = CogDraft(layer, path, averaged=True)
    draft.write()
    options.pop("NBITS", None)  # meant for the labels; GDAL would halve the floats' precision
    draft.finish(options)


def _tags(attrs: dict) -> dict[str, str]:
    tags = {name.upper(): attrs[name] for name in OWN_TAGS if name in attrs}
    return tags | {"TIFFTAG_SOFTWARE": f"geohmm {__version__}"}


_CONTENTS = "geohmm_arrays"  # the store's attribute that lists what geohmm wrote
_IN_UNLISTED_STORES = ("labels", "confidence", "probabilities", "band", "y", "x", "spatial_ref")


def check_replaceable(path: Path) -> None:
    """A store is replaced as a whole, so it must hold nothing that geohmm did not write."""
    if not (path / ".zgroup").is_file():
        raise GeohmmError(f"{path} exists and is not a Zarr store that geohmm wrote; choose another name")
    attrs = path / ".zattrs"
    own = (json.loads(attrs.read_bytes()) if attrs.is_file() else {}).get(_CONTENTS, _IN_UNLISTED_STORES)
    if others := sorted(item.name for item in path.glob("[!.]*") if item.name not in own):
        raise GeohmmError(f"writing {path} would lose its {', '.join(others[:5])}; choose another name")


def write_zarr(array: xr.DataArray, path: Path, *, overwrite: bool) -> None:
    """Blocks come to this process, so workers need not see the output."""
    import zarr

    name = str(array.name or "values")
    values = in_whole_tiles(da.asarray(array.data))
    template = array.copy(data=values)
    template.attrs = {
        key: array.attrs[key] for key in array.attrs if key not in ("_FillValue", "source_files", ORIGIN)
    }
    template.attrs |= {"grid_mapping": "spatial_ref"} if "spatial_ref" in array.coords else {}
    if crs := array.rio.crs:
        template.attrs["_CRS"] = {"wkt": crs.to_wkt()}  # where GDAL looks
    template.encoding = {"chunks": (*values.shape[:-2], TILE, TILE)}
    template.encoding["_FillValue"] = np.nan if array.dtype.kind == "f" else array.attrs.get("_FillValue")
    with staged(path, overwrite=overwrite) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)
        # Format 2 is the one that GDAL and QGIS releases in use can read.
        dataset = template.to_dataset(name=name)
        dataset.attrs[_CONTENTS] = list(map(str, dataset.variables))
        dataset.to_zarr(scratch, compute=False, zarr_format=2)
        _store(values, scratch / name)


def _store(values: da.Array, folder: Path) -> None:
    """Tasks compress the chunks, which in format 2 are files named by their indices."""
    import zarr

    target = zarr.open_array(folder, mode="r")
    given = target.fill_value or 0, target.dtype, target.compressors
    arguments = [(Window.at(*at[-2:]), *given) for at in slices_from_chunks(values.chunks)]

    def write(_number: int, chunks: dict[str, bytes]) -> None:
        for name, chunk in chunks.items():
            (folder / name).write_bytes(chunk)

    visit_chunks(values, _compress_chunks, arguments, write, "Writing")


def _compress_chunks(
    block: np.ndarray, window: Window, fill: float, dtype: np.dtype, codecs: Any
) -> dict[str, bytes]:
    [codec], bands = codecs, "0." * (block.ndim - 2)
    return {
        f"{bands}{row}.{col}": codec.encode(np.ascontiguousarray(tile, dtype))
        for row, col, tile in padded_tiles(block, window, fill)
    }
