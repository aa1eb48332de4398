"""Open and read files through GDAL: its settings, open datasets, retries and short errors."""

import atexit
import os
import re
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import rasterio
import rasterio.env
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader
from rasterio.session import DummySession

from geohmm.compute.scopes import SharedScope
from geohmm.errors import GeohmmError, public
from geohmm.io.raster.kept import cache_folder
from geohmm.io.raster.signing import is_renewable, signed

_DEFAULTS = {
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # or a truncated picture reads without an error
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # likewise
    "GDAL_NUM_THREADS": "1",  # on its own threads GDAL reads a lost VRT source or JP2 tile as zeros
    "VRT_NUM_THREADS": "1",
    "GDAL_NETCDF_IGNORE_XY_AXIS_NAME_CHECKS": "YES",  # xarray writes x and y with no CF attributes
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",  # leave nothing beside a .tar.gz
}
_REMOTE_DEFAULTS = {
    "CPL_VSIL_CURL_CACHE_SIZE": str(32 * 2**20),  # holds what GDAL reads ahead in each file of a season
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_HTTP_MAX_RETRY": "6",
    "GDAL_HTTP_RETRY_DELAY": "0.2",
    "GDAL_HTTP_CONNECTTIMEOUT": "30",
    "GDAL_HTTP_LOW_SPEED_TIME": "60",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
    # GDAL reads ahead by up to 128 chunks, which a season's other files evict before they are used.
    "CPL_VSIL_CURL_CHUNK_SIZE": "4096",
    "GDAL_INGESTED_BYTES_AT_OPEN": "16384",
}
_FROM_ENVIRONMENT = re.compile(
    r"(GDAL|CPL|VSI|GTIFF)_.*|.*_NO_SIGN_REQUEST|AZURE_STORAGE_ACCOUNT"
    r"|AWS_(REGION|DEFAULT_REGION|S3_ENDPOINT|HTTPS|VIRTUAL_HOSTING|REQUEST_PAYER)"
)
_NOT_PER_FILE = ("GDAL_NUM_THREADS", "GDAL_CACHEMAX", "RASTERIO_ENV")
# GdalSettings that name this machine's files, folders or proxy.
_MACHINE_BOUND = re.compile(r"(FILE|PATH|TMPDIR|_DATA|_LOG|BUNDLE|COOKIEJAR)$|_SSL(CERT|KEY)|KEYPASS|PROXY")
_CREDENTIAL = re.compile(r"KEY|SECRET|TOKEN|PASSW|PWD|BEARER|HEADERS|COOKIE|_SAS|CONNECTION_STRING")


def gdal_env() -> rasterio.Env:
    """Enter GDAL without boto3, which would build a client each time. GDAL finds access keys by itself."""
    return rasterio.Env(session=DummySession())


def enclosing_settings() -> dict[str, Any]:
    """Return the settings of the `rasterio.Env` that this thread is in, if any."""
    return rasterio.env.getenv() if rasterio.env.hasenv() else {}


@dataclass(frozen=True)
class GdalSettings:
    """The user's settings. Pickling, which takes them to a worker, leaves the machine-bound ones behind."""

    travelling: dict[str, Any]
    machine_bound: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def current(cls) -> "GdalSettings":
        """Collect the settings of the environment and of an enclosing `rasterio.Env`.

        A credential whose value is in the environment stays on this machine, even if rasterio has copied it.
        """
        given = {name: value for name, value in os.environ.items() if _FROM_ENVIRONMENT.fullmatch(name)}
        given |= enclosing_settings()
        settings = cls({})
        for name in sorted(given.keys() - _NOT_PER_FILE):
            is_bound = _MACHINE_BOUND.search(name) or re.match(r"/(?!vsi)|\w:[/\\]", str(given[name]))
            is_secret = _CREDENTIAL.search(name) and given[name] in os.environ.values()
            (settings.machine_bound if is_bound or is_secret else settings.travelling)[name] = given[name]
        return settings

    def __reduce__(self) -> tuple[Any, ...]:
        return GdalSettings, (self.travelling,)

    def __deepcopy__(self, _memo: object) -> "GdalSettings":
        return self  # or xarray's copies would go through `__reduce__`


_CACHE_BYTES = 32 * 2**20  # GDAL's default is 5% of the machine's memory, in every process
# A season's files are read in turn for each window, so a smaller pool than the season would never hit.
_IDLE_HANDLES = min(os.sysconf("SC_OPEN_MAX") // 2, 2048) if hasattr(os, "sysconf") else 2048
_LARGE_BLOCK, _HEAVY_HANDLES = 2**20, 16

# Files that are named while this is False close with the last `gdal_scope`, as Windows locks open files.
keeps_handles = ContextVar("keeps_handles", default=True)

_idle: dict[DatasetReader, "GdalFile"] = {}  # open datasets that no thread is using, oldest first
_scope = SharedScope()


def gdal_scope(cache_bytes: int = _CACHE_BYTES) -> AbstractContextManager[None]:
    """Cap GDAL's cache, unless the user has, and accept rasters without georeferencing."""
    return _scope.entered(_prepare, cache_bytes)


def _prepare(cache_bytes: int) -> None:
    if "GDAL_CACHEMAX" not in {*os.environ, *enclosing_settings()}:
        _scope.undo.callback(set_gdal_config, "GDAL_CACHEMAX", get_gdal_config("GDAL_CACHEMAX"))
        set_gdal_config("GDAL_CACHEMAX", cache_bytes)
    # Not `catch_warnings`, which would also undo what other threads have set meanwhile.
    warnings.filterwarnings("ignore", "Dataset has no geotransform|The given matrix", NotGeoreferencedWarning)
    _scope.undo.callback(_remove_filter, warnings.filters[0])


def _remove_filter(entry: object) -> None:
    with suppress(ValueError):
        warnings.filters.remove(entry)  # type: ignore[attr-defined]


def _take(file: "GdalFile") -> DatasetReader | None:
    """Take an idle dataset of this file from the pool. Files are read in turn, so the search is short."""
    with _scope.lock:
        for dataset, owner in _idle.items():
            if owner.path == file.path and owner.version == file.version:
                del _idle[dataset]
                return dataset
    return None


def _close(file: "GdalFile") -> None:
    while dataset := _take(file):
        dataset.close()


@atexit.register
def close_files(keep: int = 0) -> None:
    """Close the datasets that are not in use, but for `keep` of the latest."""
    with _scope.lock:
        while len(_idle) > keep:
            del _idle[dataset := next(iter(_idle))]
            dataset.close()


def _forget() -> None:
    """Empty the pool in a forked child, which would share each file's position with its parent."""
    _scope.lock = threading.RLock()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)


T = TypeVar("T")

MEMBER = re.compile(r"/vsi(?:zip|tar)/\{(?P<archive>.+?)\}/?(?P<name>.*)")

_LISTING = "GDAL_DISABLE_READDIR_ON_OPEN"
_RETRY_WAITS = (0.2, 1.0, 3.0)  # seconds; these follow GDAL's own retries, which miss some requests

_SIGNED = re.compile(r"(?i)[?&-]sig(nature)?=")
_REMOTE = re.compile(r"\b(https?|ftp|s3|gs|az)://|/vsi(curl|s3|gs|az|adls|oss|swift)")
# An unknown format is not among these: GDAL says that too when the request for the header fails.
_PERMANENT = re.compile(r"HTTP response code.*: 40[0-4]|does not exist")


@lru_cache(4096)
def is_remote(path: str) -> bool:
    return _REMOTE.search(path) is not None


def is_gdal_error(error: BaseException) -> bool:
    """Return whether GDAL or the system raised it. The base class of GDAL's errors is private to rasterio."""
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] == "rasterio"


def is_virtual(path: str) -> bool:
    """Return whether this is a URL or one of GDAL's /vsi names, and so no path on disk."""
    return is_remote(path) or path.startswith("/vsi")


def local_path(path: str) -> Path | None:
    """Return the file on disk behind a GDAL name, which may be an archive member or a subdataset."""
    if is_remote(path):
        return None
    if inside := MEMBER.match(path) or re.match(r'\w+:"(.+)":', path):
        return Path(inside[1])
    return Path(path)


def stamp(path: str) -> tuple[int, int] | None:
    """Return the size and the time of change of a local file."""
    local = local_path(path)
    with suppress(OSError, ValueError):
        if local and (status := local.stat()):
            return status.st_size, status.st_mtime_ns
    return None


@dataclass(frozen=True)
class GdalFile:
    """A raster that any thread or worker can open, with the settings of the process that named it."""

    path: str = field(repr=False)
    version: object  # changes when the contents do
    settings: GdalSettings = field(compare=False, repr=False)
    stays_open: bool = field(default=True, compare=False)
    cache: str = field(default="", compare=False)  # the folder that keeps what is fetched of it

    @classmethod
    def at(cls, path: str, *, alone: bool = False) -> "GdalFile":
        """Name a file or URL. The user's GDAL settings of this moment go with it.

        GDAL takes dozens of requests to look for a URL's sidecars, so for a scene's TIFF it may do so only if
        there is a .msk file. A signed URL gives access to no other file, and a catalogue's asset is `alone`.
        """
        settings = GdalSettings.current()
        file = cls(path, stamp(path), settings, keeps_handles.get(), cache_folder.get() * is_remote(path))
        if alone or not is_remote(path) or "?" in path or _LISTING in settings.travelling:
            return file
        searching = replace(
            file, settings=replace(settings, travelling=settings.travelling | {_LISTING: "TRUE"})
        )
        if not file.stays_open or not path.lower().endswith((".tif", ".tiff", ".jp2")):
            return searching
        with suppress(GeohmmError):
            return replace(file, path=f"{path}.msk").use(lambda _: searching, shared=False)
        return file

    def __dask_tokenize__(self) -> object:
        # A URL is signed anew for each run, which must not keep a checkpoint from resuming.
        return public(self.path) if _SIGNED.search(self.path) else self.path, self.version

    def __str__(self) -> str:
        return public(self.path)

    def use(self, action: Callable[[DatasetReader], T], *, shared: bool = True) -> T:
        """Call `action` on the open dataset, again after a passing network error.

        Unless `shared`, the file is opened anew and closed afterwards.
        """
        options, waits, address = dict(_DEFAULTS), [], ""
        if is_remote(self.path):
            options, waits = options | _REMOTE_DEFAULTS, list(_RETRY_WAITS)
        options |= self.settings.travelling | self.settings.machine_bound
        while True:
            try:
                with gdal_scope(), gdal_env(), ExitStack() as closing:
                    rasterio.env.setenv(**options)
                    # A signature that has failed is renewed, which an idle dataset would not know of.
                    if not (dataset := shared and not address and _take(self)):
                        dataset = rasterio.open(address := signed(self.path, address), sharing=False)
                    address = dataset.name
                    closing.callback(dataset.close)
                    result = action(dataset)
                    if shared:
                        closing.pop_all()
                        self._keep(dataset)
                    return result
            except Exception as error:
                if not is_gdal_error(error):
                    raise
                may_renew = is_renewable(self.path) and len(waits) == len(_RETRY_WAITS)
                if not waits or (_PERMANENT.search(str(error)) and not may_renew):
                    explanation = self._explain(error)
                    break
            time.sleep(waits.pop(0))
            options["CPL_VSIL_CURL_NON_CACHED"] = "/vsi"  # GDAL remembers failures
        # Not chained: GDAL's errors hold the whole URL, and a worker cannot pickle them.
        raise GeohmmError(explanation)

    def _keep(self, dataset: DatasetReader) -> None:
        """Put a dataset in the pool for the next read.

        Unless it `stays_open`, it closes with `gdal_scope`.
        """
        # An open TIFF holds on to its last block, and a large one takes far longer to decode than to open.
        # GDAL frees one of a usual size that it has fetched, and there opening costs another request.
        size = prod(dataset.block_shapes[0]) if dataset.driver == "GTiff" else 0
        is_heavy = size >= _LARGE_BLOCK and (size * dataset.count > _LARGE_BLOCK or not is_remote(self.path))
        with _scope.lock:
            _idle[dataset] = self
            close_files(keep=_HEAVY_HANDLES if is_heavy else _IDLE_HANDLES)
        if not self.stays_open:
            _scope.undo.callback(_close, self)

    def _explain(self, error: BaseException) -> str:
        """Turn GDAL's error into one line with the cause and the remedy."""
        local = local_path(self.path)
        if local and not self.path.startswith("/vsimem") and not local.exists():
            return f"cannot read {self}: there is no such file; check the path"
        if local and "not recognized as" in str(error):
            return f"cannot read {self}: it is in no raster format that GDAL knows; check the file"
        while error.__cause__:
            error = error.__cause__
        reason = " ".join(str(error).split()).rstrip(".")
        remedy = "if it is truncated or incomplete, fetch it again"
        if not local:
            remedy = "check the address and access"
        elif re.search("No such file|Permission denied", reason):  # as of a VRT's source
            remedy = "put that file in place, with permission to read it"
        return f"cannot read {self} ({reason}); {remedy}"
