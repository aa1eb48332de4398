"""Write labels, confidence or probabilities as a raster, whole or not at all."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

from geohmm.errors import GeohmmError
from geohmm.files import PathLike, check_output, may_style, staged
from geohmm.io.maps.cog import Draft, OutputRaster
from geohmm.io.maps.creation import CreationOptions, check_bits, creation_options
from geohmm.io.maps.derived import without_stale_attrs
from geohmm.io.maps.open import LabelMap, check_value_count, count_values
from geohmm.io.maps.sidecars import write_sidecars
from geohmm.io.maps.styles import OWN_TAGS
from geohmm.io.raster.gdal import close_files
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.source_files import files_behind
from geohmm.legend import rgb
from geohmm.version import __version__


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
        from geohmm.io.maps.zarr_store import write_zarr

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
        from geohmm.io.maps.zarr_store import check_replaceable

        check_replaceable(path)


def _is_zarr(path: Path) -> bool:
    return path.suffix.lower() == ".zarr"


def _write_labels(labels: LabelMap, path: Path, options: dict[str, str]) -> None:
    counts: Counter[int] = Counter()
    attrs = labels.to_array().attrs
    layer = OutputRaster(labels.codes, labels.grid, labels.nodata, ("class",), _tags(attrs))
    draft = Draft(layer, path, averaged=False)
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
    draft = Draft(layer, path, averaged=True)
    draft.write()
    options.pop("NBITS", None)  # meant for the labels; GDAL would halve the floats' precision
    draft.finish(options)


def _tags(attrs: dict) -> dict[str, str]:
    tags = {name.upper(): attrs[name] for name in OWN_TAGS if name in attrs}
    return tags | {"TIFFTAG_SOFTWARE": f"geohmm {__version__}"}
