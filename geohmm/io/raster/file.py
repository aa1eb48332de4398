"""What one raster file holds: its grid, its bands and how it marks gaps."""

import io
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import xarray as xr
from dask.base import tokenize
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window as RasterioWindow

from geohmm.compute.cache import DISK, Block, cache
from geohmm.compute.store import StoredBytes
from geohmm.errors import GeohmmError
from geohmm.io.blocks import BlockKey, assemble
from geohmm.io.raster.gdal import GdalFile, is_remote, is_virtual, local_path, stamp
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.one_strip import OneStrip
from geohmm.window import Window

# Tags that hold the time of acquisition. TIFFTAG_DATETIME is when the file was written.
_DATE_TAGS = re.compile(
    r"acquisition_?(date|time|datetime|start_time)|(date_)?acquired|sensing_?(date|time|start)|date|datetime"
    r"|product_start_time|time_coverage_start|rangebeginningdate",
    re.IGNORECASE,
)
_NESTING = 8  # VRT files within each other
_QUICK = ("GTiff", "VRT", "ENVI", "EHdr", "HFA")
_WORTH_KEEPING = 256**2, 4096**2  # pixels in a block


@dataclass(frozen=True)
class Raster:
    """A file's description. Tuples have one entry a band."""

    file: GdalFile
    grid: Grid
    block_shape: tuple[int, int]
    dtypes: tuple[str, ...]
    nodata: tuple[float | None, ...]
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    descriptions: tuple[str | None, ...]
    valid: tuple[tuple[float, float] | None, ...]  # CF's valid_range
    bad: tuple[int, ...]  # numbers of the bands that an ENVI header marks as bad
    acquired: str  # the text of a tag that gives the date
    times: tuple[str, ...]  # from a NetCDF variable's time axis; none without one
    alpha: int | None  # number of the band that is tagged as alpha
    has_mask: bool  # an internal or a .msk mask
    has_palette: bool
    is_slow: bool  # getting a block costs far more than keeping it on disk
    is_result: bool  # geohmm wrote it
    subdatasets: tuple[str, ...]
    files: tuple[str, ...]  # on disk, with sidecars and the sources of a VRT
    one_strip: OneStrip | None

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Raster":
        file = GdalFile.at(absolute(os.fspath(path)))
        # A sidecar may have changed while the file did not, and an idle handle would not know.
        return file.use(lambda dataset: _describe(file, dataset), shared=False)

    def __dask_tokenize__(self) -> object:
        return self.file.__dask_tokenize__(), repr((self.grid.shape, self.grid.transform[:6], self.dtypes))

    @property
    def name(self) -> str:
        return str(self.file)

    @property
    def count(self) -> int:
        return len(self.dtypes)

    def read(self, indexes: list[int], rows: slice, cols: slice, out: np.ndarray | None = None) -> np.ndarray:
        """Bands, counted from 1, of a window inside the raster."""
        if self.one_strip:
            return self.one_strip.read(indexes, rows, cols, out)
        window = Window.at(rows, cols)
        if self.is_slow and _WORTH_KEEPING[0] <= prod(self.block_shape) <= _WORTH_KEEPING[1]:
            windows = [box & Window.of(self.grid.shape) for box in window.grid_windows(*self.block_shape)]
            if any(box & window != box for box in windows):
                blocks = [self._kept(indexes, box) for box in windows]
                values = assemble([*map(BlockKey, windows)], blocks, window)
                return values if out is None else np.stack(list(values), out=out, casting="unsafe")
        return self._decoded(indexes, window, out)

    def _decoded(self, indexes: list[int], box: Window, out: np.ndarray | None = None) -> np.ndarray:
        window = RasterioWindow.from_slices(*box.slices)
        return self.file.use(lambda dataset: dataset.read(indexes, window=window, out=out))

    def _kept(self, indexes: list[int], window: Window) -> Block:
        """A slow block that windows share, as when a 20 m band is read for the blocks of a 10 m one."""
        size = len(indexes) * window.size * np.dtype(self.dtypes[indexes[0] - 1]).itemsize
        key = self.file, tuple(indexes), window
        return cache.get(key, size, DISK, lambda: self._decoded(indexes, window))

    def read_mask(self, rows: slice, cols: slice) -> np.ndarray:
        """GDAL's mask: 0 at gaps."""
        return self.file.use(
            lambda dataset: dataset.read_masks(1, window=RasterioWindow.from_slices(rows, cols))
        )


def absolute(path: str) -> str:
    """Workers have another working directory."""
    return (
        Path(path).absolute().as_posix() if local_path(path) == Path(path) and Path(path).exists() else path
    )


def _describe(file: GdalFile, dataset: DatasetReader) -> Raster:
    if any("complex" in dtype for dtype in dataset.dtypes):
        raise GeohmmError(f"{file} holds complex values; convert them to amplitude or intensity first")
    files = tuple(dict.fromkeys(str(local) for name in _files(dataset) if (local := local_path(name))))
    envi = dataset.tags(ns="ENVI") if dataset.driver == "ENVI" else {}
    tags = dataset.tags() | dataset.tags(ns="IMAGERY") | envi
    _check_length(file, dataset)
    alphas = [n for n, meaning in enumerate(dataset.colorinterp, 1) if meaning == ColorInterp.alpha]
    one_strip = OneStrip.of(file, dataset)
    times = _times(dataset) if dataset.driver == "netCDF" else ()
    return Raster(
        file=replace(file, version=tokenize(file.version, *map(stamp, files), _remote_stamp(file, dataset))),
        grid=_grid_of(dataset),
        block_shape=(256, 256) if one_strip else _block_shape(dataset),
        dtypes=dataset.dtypes,
        nodata=dataset.nodatavals,
        scales=dataset.scales,
        offsets=dataset.offsets,
        descriptions=tuple(
            text or dataset.tags(n).get("NETCDF_VARNAME") if times else text
            for n, text in enumerate(dataset.descriptions, 1)
        ),
        valid=tuple(_valid_range(dataset, index) for index in dataset.indexes),
        bad=tuple(n for n, good in enumerate(_numbers(envi.get("bbl", "")), 1) if not good),
        acquired=next((text for name, text in tags.items() if _DATE_TAGS.fullmatch(name)), ""),
        times=times,
        alpha=alphas[-1] if alphas and dataset.count > 1 else None,
        has_mask=bool(dataset.count) and dataset.mask_flag_enums[0] == [MaskFlags.per_dataset],
        has_palette=ColorInterp.palette in dataset.colorinterp,
        is_slow=dataset.driver not in _QUICK or any(is_virtual(name) for name in dataset.files),
        is_result="geohmm_run" in map(str.lower, tags),
        subdatasets=() if dataset.count else _subdatasets(dataset),
        files=files,
        one_strip=one_strip,
    )


def _files(dataset: DatasetReader, depth: int = _NESTING) -> list[str]:
    """GDAL lists the sources of a VRT, but not theirs."""
    files = list(dataset.files)
    for name in files[1:] if dataset.driver == "VRT" and depth else ():
        if name.lower().endswith(".vrt") and not is_remote(name):
            with suppress(GeohmmError):
                files += GdalFile.at(name).use(lambda source: _files(source, depth - 1), shared=False)
    return files


def _times(dataset: DatasetReader) -> tuple[str, ...]:
    """Each band's time in ISO form. GDAL gives an axis's attributes as `/group/time#units`."""
    tags = dataset.tags()
    for axis in (
        key.removesuffix("#units") for key in tags if key.endswith("#units") and "since" in tags[key]
    ):
        attrs = {"units": tags[f"{axis}#units"], "calendar": tags.get(f"{axis}#calendar", "standard")}
        if f"NETCDF_DIM_{axis.rpartition('/')[2]}_VALUES" not in tags:  # GDAL then numbers the bands instead
            continue
        with suppress(KeyError, ValueError, ImportError, OverflowError):
            values = [
                float(dataset.tags(n)[f"NETCDF_DIM_{axis.rpartition('/')[2]}"]) for n in dataset.indexes
            ]
            return tuple(
                map(str, xr.coders.CFDatetimeCoder().decode(xr.Variable("time", values, attrs)).values)
            )
    return ()


def _numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?", text)]


def _valid_range(dataset: DatasetReader, index: int) -> tuple[float, float] | None:
    """Of integers only: floats may have kept the tag from before their scaling."""
    limits = (
        _numbers(dataset.tags(index).get("valid_range", "")) if "int" in dataset.dtypes[index - 1] else []
    )
    return (limits[0], limits[1]) if len(limits) == 2 and limits[0] < limits[1] else None


def _block_shape(dataset: DatasetReader, depth: int = 3) -> tuple[int, int]:
    """A VRT declares small blocks of its own, but what gets decoded are those of its sources."""
    if dataset.driver == "VRT" and depth and dataset.count and dataset.tags(1, ns="vrt_sources"):
        sources = [name for name in dataset.files if not name.startswith(dataset.name)]
        # A source that cannot be opened is reported when its pixels are read.
        with suppress(GeohmmError, IndexError):
            return GdalFile.at(sources[0]).use(lambda source: _block_shape(source, depth - 1), shared=False)
    return dataset.block_shapes[0] if dataset.count else dataset.shape


def _grid_of(dataset: DatasetReader) -> Grid:
    """In CF, longitude and latitude need no grid mapping."""
    grid = Grid.of_dataset(dataset)
    if dataset.driver == "netCDF" and grid.crs is None and "degrees_north" in dataset.tags().values():
        _, south, _, north = grid.bounds
        if grid.has_transform and south > -91 and north < 91:
            return replace(grid, crs=CRS.from_epsg(4326))
    return grid


def _remote_stamp(file: GdalFile, dataset: DatasetReader) -> list[str | None]:
    """Where a TIFF's last block lies, which moves with nearly any change to compressed pixels."""
    if not is_remote(file.path) or dataset.driver != "GTiff" or not dataset.count:
        return []
    row, col = ((size - 1) // step for size, step in zip(dataset.shape, dataset.block_shapes[0], strict=True))
    return [
        dataset.get_tag_item(f"BLOCK_{item}_{col}_{row}", "TIFF", dataset.count)
        for item in ("OFFSET", "SIZE")
    ]


def _subdatasets(dataset: DatasetReader) -> tuple[str, ...]:
    """GDAL's own names, which quote the path, in the file's order."""
    tags = dataset.tags(ns="SUBDATASETS")
    return tuple(name for key, name in tags.items() if key.endswith("_NAME"))


def _check_length(file: GdalFile, dataset: DatasetReader) -> None:
    """GDAL reads the missing end of an ENVI file as zeros."""
    if dataset.driver != "ENVI" or not Path(file.path).is_file():
        return
    needed = dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
    compressed = dataset.tags(ns="ENVI").get("file_compression") == "1"
    if not compressed and Path(file.path).stat().st_size < needed:
        raise GeohmmError(f"cannot read {file}: it is shorter than its header says; fetch it again")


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
