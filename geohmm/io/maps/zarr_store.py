"""Rasters as Zarr stores that xarray and GDAL open."""

import json
import warnings
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from dask.array.core import slices_from_chunks

from geohmm.compute.runner import visit_chunks
from geohmm.errors import GeohmmError
from geohmm.files import staged
from geohmm.io.maps.cog import in_whole_tiles
from geohmm.io.maps.derived import ORIGIN
from geohmm.io.maps.pyramid import TILE, padded_tiles
from geohmm.window import Window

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
    target = zarr.open_array(folder, mode="r")
    given = target.fill_value or 0, target.dtype, target.compressors
    arguments = [(Window.at(*at[-2:]), *given) for at in slices_from_chunks(values.chunks)]

    def write(_number: int, chunks: dict[str, bytes]) -> None:
        for name, chunk in chunks.items():
            (folder / name).write_bytes(chunk)

    visit_chunks(values, _compressed, arguments, write, "Writing")


def _compressed(
    block: np.ndarray, window: Window, fill: float, dtype: np.dtype, codecs: Any
) -> dict[str, bytes]:
    [codec], bands = codecs, "0." * (block.ndim - 2)
    return {
        f"{bands}{row}.{col}": codec.encode(np.ascontiguousarray(tile, dtype))
        for row, col, tile in padded_tiles(block, window, fill)
    }
