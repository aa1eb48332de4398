"""The local files that a raster or a lazy array is read from."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import xarray as xr

from geohmm.compute.store import StoredBytes
from geohmm.errors import GeohmmError
from geohmm.io.raster.file import Raster
from geohmm.io.raster.gdal import local_path

_LONGEST_PATH = 1024


def files_behind(source: Any) -> list[str]:
    """Files and Zarr stores behind a path, a Dask array or an xarray object, with the sources of any VRT."""
    search = _Search()
    if isinstance(source, xr.DataArray | xr.Dataset):
        parts = [source, *source.coords.values(), *getattr(source, "data_vars", {}).values()]
        search.dump([part.encoding.get("source") for part in parts])
        source = [part.variable.to_base_variable() for part in parts if isinstance(part, xr.DataArray)]
    with suppress(TypeError, ValueError, cloudpickle.pickle.PicklingError):  # it runs in this process only
        search.dump(source)
    found = [path for name in search.names if (path := local_path(name)) and _is_data(path)]
    files = [path.absolute().as_posix() for path in found]
    for path in (path for path in found if path.suffix.lower() == ".vrt"):
        with suppress(GeohmmError):
            files += Raster.open(path).files
    return list(dict.fromkeys(files))


def is_zarr(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    markers = (Path(source, name) for name in ("zarr.json", ".zgroup"))
    return Path(source).suffix.lower() == ".zarr" or any(map(os.path.exists, markers))


def _is_data(path: Path) -> bool:
    return os.path.isfile(path) or (os.path.isdir(path) and is_zarr(path))  # noqa: PTH112, PTH113


class _Search(cloudpickle.Pickler):
    """Arithmetic drops an array's `encoding`, but whatever reads it must still hold the path.

    Pickling is the one public way to visit all that an object holds. The bytes are thrown away.
    """

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.names: dict[str, None] = {}

    def persistent_id(self, item: Any) -> int | None:
        if isinstance(item, str | os.PathLike):
            name = str(item)
            if len(name) < _LONGEST_PATH and ("." in name or "/" in name) and not name.endswith(".py"):
                self.names[name] = None
            return 0
        return 0 if isinstance(item, np.ndarray | bytes | StoredBytes | type) else None
