"""Describe and read one raster file, and find the files that a raster or a lazy array is read from."""

import io
import json
import math
import os
import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import xarray as xr
from affine import Affine
from dask.base import tokenize
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterBlockError
from rasterio.io import DatasetReader
from rasterio.windows import Window as RasterioWindow

from geohmm.compute.cache import DISK, cache
from geohmm.compute.runner import fetched
from geohmm.compute.store import StoredBytes
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, ending_of, is_path
from geohmm.io.blocks import SMALLEST_BLOCK, BlockKey, assemble
from geohmm.io.raster.gdal import GdalFile, is_remote, is_virtual, local_path, stamp
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.kept import kept
from geohmm.io.raster.one_strip import OneStrip
from geohmm.window import Window

# Tags that hold the time of acquisition. TIFFTAG_DATETIME is when the file was written.
_DATE_TAGS = re.compile(
    r"acquisition_?(date|time|datetime|start_time)|(date_)?acquired|sensing_?(date|time|start)|date|datetime"
    r"|product_start_time|time_coverage_start|rangebeginningdate",
    re.IGNORECASE,
)
MASK_BAND = 0  # the number that stands for the file's own mask, which is 0 at gaps
_NESTING = 8  # VRT files within each other
_QUICK = ("GTiff", "VRT", "ENVI", "EHdr", "HFA")
_WORTH_KEEPING = 256**2, 4096**2  # pixels in a block


@dataclass(frozen=True, eq=False, kw_only=True)
class BandSource:
    """Stored bands on one grid: a raster file, or an xarray variable. Tuples have one entry a band."""

    name: str
    grid: Grid
    dtypes: tuple[str, ...]
    nodata: tuple[float | None, ...]
    block_shape: tuple[int, int] = (256, 256)
    files: tuple[str, ...] = ()  # on disk, with sidecars and the sources of a VRT
    legend: str | None = None  # the classes that geohmm stored with probabilities
    is_slow: bool = False  # getting a block costs far more than keeping it on disk
    is_lazy: bool = False  # it is a Dask array of the user's, which opening must not compute
    is_chunked: bool = False  # only Dask can compute it

    @property
    def count(self) -> int:
        return len(self.dtypes)

    def read(self, indexes: Sequence[int], window: Window, out: np.ndarray | None = None) -> np.ndarray:
        """Read bands, counted from 1, of a window that lies inside the grid."""
        raise NotImplementedError

    def decode(self, indexes: Sequence[int], window: Window) -> np.ndarray:
        """Get a window from where it is stored, without the cache."""
        raise NotImplementedError

    def read_cached(
        self, key: Hashable, indexes: Sequence[int], window: Window, shape: tuple[int, int]
    ) -> np.ndarray:
        """Cut a window from whole stored blocks of this shape, each decoded once and kept on disk."""
        places = [block & self.grid.extent for block in window.grid_windows(*shape)]
        blocks = [cache.get((key, *indexes, at), DISK, partial(self.decode, indexes, at)) for at in places]
        return assemble([*map(BlockKey, places)], blocks, window)


def stack_into(out: np.ndarray | None, layers: Any) -> np.ndarray:
    """Return layers (y, x) as one array, which is `out` if that is given."""
    return np.asarray(layers) if out is None else np.stack(layers, out=out, casting="unsafe")


@dataclass(frozen=True, eq=False, kw_only=True)
class Raster(BandSource):
    """A file that GDAL reads."""

    file: GdalFile
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    descriptions: tuple[str | None, ...]
    valid: tuple[tuple[float, float] | None, ...]  # CF's valid_range
    bad: tuple[int, ...]  # numbers of the bands that an ENVI header marks as bad
    acquired: str  # the text of a tag that gives the date
    times: tuple[str, ...]  # from a NetCDF variable's time axis; none without one
    colours: tuple[ColorInterp, ...]  # what each band is tagged as, such as alpha or a palette
    overview: int  # how much smaller its smallest overview is; 0 without any
    has_mask: bool  # an internal or a .msk mask
    is_result: bool  # geohmm wrote it
    subdatasets: tuple[str, ...]  # GDAL's names, which quote the path, in the file's order
    one_strip: OneStrip | None

    @classmethod
    def open(cls, path: PathLike, edition: str = "") -> "Raster":
        """Read a file's header. An asset of a catalogue does not change while its item has one `edition`."""
        file = GdalFile.at(absolute(os.fspath(path)), alone=bool(edition))
        # A sidecar may have changed while the file did not, and an idle handle would not know.
        describe = partial(file.use, partial(_describe, file), shared=False)
        if not (file.cache and edition):
            return describe()
        header = json.loads(
            kept(file.cache, (file.__dask_tokenize__(), edition), lambda: _as_json(describe()))
        )
        if not header:
            return describe()
        shape, wkt, transform = header["grid"]
        grid = Grid((*shape,), CRS.from_wkt(wkt), Affine(*transform))
        header.update(name=str(file), file=replace(file, version=header["file"]), grid=grid)
        header["colours"] = [*map(ColorInterp, header["colours"])]
        # Not by msgspec, which can crash when threads first meet a type together.
        return cls(**{key: _tuples(value) for key, value in header.items()})

    def __dask_tokenize__(self) -> object:
        return self.file.__dask_tokenize__()

    def read(self, indexes: Sequence[int], window: Window, out: np.ndarray | None = None) -> np.ndarray:
        if MASK_BAND in indexes:
            return self.decode(indexes, window)
        if self.file.cache:  # whole blocks, so that a later run finds them under any window
            rows, cols = (math.ceil(SMALLEST_BLOCK / side) * side for side in self.block_shape)
            places = [BlockKey(block & self.grid.extent) for block in window.grid_windows(rows, cols)]
            return stack_into(
                out, assemble(places, [self.decode(indexes, at.window) for at in places], window)
            )
        if self.one_strip:
            return stack_into(out, self.one_strip.read(indexes, window))
        if self.is_slow and _WORTH_KEEPING[0] <= prod(self.block_shape) <= _WORTH_KEEPING[1]:
            # Windows share slow blocks, as when a 20 m band is read for the blocks of a 10 m one.
            blocks = window.grid_windows(*self.block_shape)
            if any(block & self.grid.extent != block & window for block in blocks):
                return stack_into(out, self.read_cached(self.file, indexes, window, self.block_shape))
        return self.decode(indexes, window, out)

    def decode(self, indexes: Sequence[int], window: Window, out: np.ndarray | None = None) -> np.ndarray:
        """Have GDAL fetch and decode a window, from an overview if `out` is smaller.

        All pixels that GDAL reads of an input pass here, in the file's own resolution.
        """
        part, is_mask = RasterioWindow.from_slices(*window.slices), MASK_BAND in indexes
        shape = (len(indexes), *window.shape) if out is None else out.shape

        def read(dataset: DatasetReader) -> np.ndarray:
            if is_mask:
                return dataset.read_masks([1], window=part)
            values = dataset.read(indexes, window=part, out=out)
            if is_remote(self.file.path) and dataset.driver == "GTiff" and shape[1:] == window.shape:
                blocks = (
                    np.floor_divide(one[::2], self.block_shape)
                    for one in window.grid_windows(*self.block_shape)
                )
                with suppress(RasterBlockError):  # a sparse block has no size
                    size = sum(dataset.block_size(indexes[0], *at) for at in blocks)
                    fetched.total += size  # in a step of its own, as other threads add theirs meanwhile
            return values

        if not self.file.cache:
            return self.file.use(read)
        key = self.file.__dask_tokenize__(), *map(int, (*indexes, *window, *shape))
        saved = kept(self.file.cache, key, lambda: _as_npy(self.file.use(read)))
        return np.load(io.BytesIO(saved), allow_pickle=False)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _as_npy(values: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), values, allow_pickle=False)
    return buffer.getvalue()


def _as_json(raster: Raster) -> bytes:
    """Encode a header without its address; nothing for one that needs more than a CRS and a transform."""
    grid = raster.grid
    header = vars(raster) | {"grid": (grid.shape, grid.wkt, grid.transform[:6]), "file": raster.file.version}
    del header["name"]
    return json.dumps(header if grid.crs and raster.count and not grid.rpcs else None).encode()


class SquareRoots(Raster):
    """A file of signed square roots in int8, as AlphaEarth's embeddings are. It is read squared."""

    @classmethod
    def of(cls, raster: Raster) -> "SquareRoots":
        dtypes, nodata, scales = zip(*[("int16", -(128.0**2), 127.5**-2)] * raster.count, strict=True)
        return replace(cls(**vars(raster)), dtypes=dtypes, nodata=nodata, scales=scales)

    def read(self, indexes: Sequence[int], window: Window, out: np.ndarray | None = None) -> np.ndarray:
        roots = super().read(indexes, window).astype(np.int16)
        return stack_into(out, roots * abs(roots))


def absolute(path: str) -> str:
    """Make the path of a file on disk absolute, as workers have another working directory."""
    is_on_disk = local_path(path) == Path(path) and Path(path).exists()
    return Path(path).absolute().as_posix() if is_on_disk else path


def stored_legend(tags: Mapping[Any, Any]) -> str | None:
    """Return the classes that geohmm stored with probabilities. A GeoTIFF has its tags in upper case."""
    return tags.get("geohmm_classes") or tags.get("GEOHMM_CLASSES")


def _describe(file: GdalFile, dataset: DatasetReader) -> Raster:
    """Read all that is needed of a file's header, and refuse a file that cannot be mapped."""
    if any("complex" in dtype for dtype in dataset.dtypes):
        raise GeohmmError(f"{file} holds complex values; convert them to amplitude or intensity first")
    files = tuple(dict.fromkeys(str(local) for name in _files(dataset) if (local := local_path(name))))
    envi = {}
    if dataset.driver == "ENVI":
        envi, path = dataset.tags(ns="ENVI"), Path(file.path)
        needed = dataset.count * prod(dataset.shape) * np.dtype(dataset.dtypes[0]).itemsize
        # GDAL would read the missing end as zeros.
        if envi.get("file_compression") != "1" and path.is_file() and path.stat().st_size < needed:
            raise GeohmmError(f"cannot read {file}: it is shorter than its header says; fetch it again")
    tags = dataset.tags() | dataset.tags(ns="IMAGERY") | envi
    one_strip, (block_shape, legend) = OneStrip.of(file, dataset), _blocks_and_legend(dataset)
    grid, times, descriptions = Grid.of_dataset(dataset), tuple[str, ...](), dataset.descriptions
    if dataset.driver == "netCDF":
        if times := _times(dataset):
            descriptions = tuple(
                text or dataset.tags(n).get("NETCDF_VARNAME") for n, text in enumerate(descriptions, 1)
            )
        _, south, _, north = grid.bounds  # in CF, longitude and latitude need no grid mapping
        if (
            grid.has_transform
            and not grid.crs
            and "degrees_north" in tags.values()
            and -91 < south < north < 91
        ):
            grid = replace(grid, crs=CRS.from_epsg(4326))
    subdatasets = dataset.tags(ns="SUBDATASETS").items()
    return Raster(
        file=replace(file, version=tokenize(file.version, *map(stamp, files), _remote_stamp(file, dataset))),
        name=str(file),
        grid=grid,
        block_shape=(256, 256) if one_strip else block_shape,
        dtypes=dataset.dtypes,
        nodata=dataset.nodatavals,
        scales=dataset.scales,
        offsets=dataset.offsets,
        descriptions=descriptions,
        valid=tuple(_valid_range(dataset, index) for index in dataset.indexes),
        bad=tuple(n for n, good in enumerate(_numbers(envi.get("bbl", "")), 1) if not good),
        acquired=next((text for name, text in tags.items() if _DATE_TAGS.fullmatch(name)), ""),
        times=times,
        colours=dataset.colorinterp,
        overview=max(dataset.overviews(1), default=0) if dataset.count and dataset.driver != "VRT" else 0,
        has_mask=[MaskFlags.per_dataset] in dataset.mask_flag_enums[:1],
        is_slow=dataset.driver not in _QUICK or any(map(is_virtual, dataset.files)),
        is_result="geohmm_run" in map(str.lower, tags),
        legend=legend,
        subdatasets=tuple(name for key, name in subdatasets if key.endswith("_NAME") and not dataset.count),
        files=files,
        one_strip=one_strip,
    )


def _files(dataset: DatasetReader, depth: int = _NESTING) -> list[str]:
    """List a dataset's files. GDAL lists the sources of a VRT, but not theirs."""
    files = list(dataset.files)
    for name in files[1:]:
        if depth and name.lower().endswith(".vrt") and not is_remote(name):
            with suppress(GeohmmError):
                files += GdalFile.at(name).use(lambda source: _files(source, depth - 1), shared=False)
    return files


def _times(dataset: DatasetReader) -> tuple[str, ...]:
    """Return each band's time in ISO form. GDAL gives an axis's attributes as `/group/time#units`."""
    tags = dataset.tags()
    for key, units in tags.items():
        axis = key.removesuffix("#units")
        place = f"NETCDF_DIM_{axis.rpartition('/')[2]}"
        # Without the axis's values, GDAL numbers the bands instead.
        if axis != key and "since" in units and f"{place}_VALUES" in tags:
            attrs = {"units": units, "calendar": tags.get(f"{axis}#calendar", "standard")}
            with suppress(KeyError, ValueError, ImportError, OverflowError):
                times = xr.Variable("time", [float(dataset.tags(n)[place]) for n in dataset.indexes], attrs)
                return tuple(map(str, xr.coders.CFDatetimeCoder().decode(times).values))
    return ()


def _numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?", text)]


def _valid_range(dataset: DatasetReader, index: int) -> tuple[float, float] | None:
    """Return the valid range of an integer band. Floats may have kept the tag from before their scaling."""
    match _numbers(dataset.tags(index).get("valid_range", "")):
        case [least, most] if least < most and "int" in dataset.dtypes[index - 1]:
            return least, most
    return None


def _blocks_and_legend(dataset: DatasetReader, depth: int = _NESTING) -> tuple[tuple[int, int], str | None]:
    """Return the shape of the blocks that get decoded, and any stored classes.

    A VRT has its first source's.
    """
    shape, legend = (*dataset.block_shapes, dataset.shape)[0], None
    if dataset.driver == "VRT" and depth and dataset.count and dataset.tags(1, ns="vrt_sources"):
        sources = [name for name in dataset.files if not name.startswith(dataset.name)]
        # A source that cannot be opened is reported when its pixels are read.
        with suppress(GeohmmError, IndexError):
            shape, legend = GdalFile.at(sources[0]).use(
                partial(_blocks_and_legend, depth=depth - 1), shared=False
            )
    return shape, stored_legend(dataset.tags()) or legend


def _remote_stamp(file: GdalFile, dataset: DatasetReader) -> list[str | None]:
    """Return where a TIFF's last block lies, which moves with nearly any change to compressed pixels."""
    if not is_remote(file.path) or dataset.driver != "GTiff" or not dataset.count:
        return []
    row, col = ((size - 1) // step for size, step in zip(dataset.shape, dataset.block_shapes[0], strict=True))
    return [
        dataset.get_tag_item(f"BLOCK_{item}_{col}_{row}", "TIFF", dataset.count)
        for item in ("OFFSET", "SIZE")
    ]


_LONGEST_PATH = 1024


def files_behind(source: Any) -> list[str]:
    """List the files, VRT sources and Zarr stores behind a path, a Dask array or an xarray object."""
    search = _Search()
    if isinstance(source, xr.DataArray | xr.Dataset):
        parts = [source, *source.coords.values(), *getattr(source, "data_vars", {}).values()]
        search.dump([part.encoding.get("source") for part in parts])
        source = [part.variable.to_base_variable() for part in parts if isinstance(part, xr.DataArray)]
    with suppress(TypeError, ValueError, cloudpickle.pickle.PicklingError):  # it runs in this process only
        search.dump(source)
    paths = filter(os.path.exists, filter(None, map(local_path, search.names)))
    found = [path for path in paths if path.is_file() or is_zarr(path)]
    files = [path.absolute().as_posix() for path in found]
    for path in found:
        if ending_of(path) == ".vrt":
            with suppress(GeohmmError):
                files += Raster.open(path).files
    return list(dict.fromkeys(files))


def is_zarr(source: object) -> bool:
    if not is_path(source):
        return False
    markers = (Path(source, name) for name in ("zarr.json", ".zgroup"))
    return ending_of(source) == ".zarr" or any(map(os.path.exists, markers))


class _Search(cloudpickle.Pickler):
    """Arithmetic drops an array's `encoding`, but whatever reads it must still hold the path.

    Pickling is the one public way to visit all that an object holds. The bytes are thrown away.
    """

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.names: dict[str, None] = {}

    def persistent_id(self, item: Any) -> int | None:
        if is_path(item):
            name = str(item)
            if len(name) < _LONGEST_PATH and ("." in name or "/" in name) and not name.endswith(".py"):
                self.names[name] = None
        elif not isinstance(item, np.ndarray | bytes | StoredBytes | type):
            return None
        return 0  # it is not looked into
