"""Open and read files through GDAL: its names for them, retries and short errors."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import rasterio
import rasterio.env
from rasterio.io import DatasetReader

from geohmm.errors import GeohmmError, public
from geohmm.io.raster.handles import borrow, gdal_scope, keeps_handles
from geohmm.io.raster.settings import Settings, gdal_env

T = TypeVar("T")

MEMBER = re.compile(r"/vsi(?:zip|tar)/\{(?P<archive>.+?)\}/?(?P<name>.*)")

_LISTING = "GDAL_DISABLE_READDIR_ON_OPEN"
_RETRY_WAITS = (0.2, 1.0, 3.0)  # seconds; these follow GDAL's own retries, which miss some requests

_SIGNED = re.compile(r"(?i)[?&-]sig(nature)?=")
_REMOTE = re.compile(r"\b(https?|ftp|s3|gs|az)://|/vsi(curl|s3|gs|az|adls|oss|swift)")
# An unknown format is not among these: GDAL says that too when the request for the header fails.
_PERMANENT = re.compile(r"HTTP response code.*: 40[0-4]|does not exist")


def is_remote(path: str) -> bool:
    return _REMOTE.search(path) is not None


def is_gdal_error(error: BaseException) -> bool:
    """Whether GDAL or the system raised it. The base class of GDAL's own errors is private to rasterio."""
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] == "rasterio"


def is_virtual(path: str) -> bool:
    """Whether it is a URL or one of GDAL's /vsi names, and so no path on disk."""
    return is_remote(path) or path.startswith("/vsi")


def local_path(path: str) -> Path | None:
    """The file on disk behind a GDAL name, which may be an archive member or a subdataset."""
    if is_remote(path):
        return None
    if member := MEMBER.match(path):
        return Path(member["archive"])
    subdataset = re.match(r'\w+:"(.+)":', path)
    return Path(subdataset[1] if subdataset else path)


def stamp(path: str) -> tuple[int, int] | None:
    """Size and time of change of a local file."""
    local = local_path(path)
    if local is None or not local.exists():
        return None
    status = local.stat()
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class File:
    """A raster that any thread or worker can open, with the settings of the process that named it."""

    path: str = field(repr=False)
    version: object  # changes when the contents do
    settings: Settings = field(compare=False, repr=False)
    stays_open: bool = field(default=True, compare=False)

    @classmethod
    def at(cls, path: str) -> "File":
        file = cls(path, stamp(path), Settings.current(), keeps_handles.get())
        return file._with_remote_sidecars() if is_remote(path) else file

    def __dask_tokenize__(self) -> object:
        # A URL is signed anew for each run, which must not keep a checkpoint from resuming.
        return public(self.path) if _SIGNED.search(self.path) else self.path, self.version

    def __str__(self) -> str:
        return public(self.path)

    def use(self, action: Callable[[DatasetReader], T], *, shared: bool = True) -> T:
        """Call `action` on the open dataset, again after a passing network error.

        Unless `shared`, the file is opened anew and closed afterwards.
        """
        waits = list(_RETRY_WAITS) if is_remote(self.path) else []
        options = self.settings.options(remote=is_remote(self.path))
        while True:
            try:
                with gdal_scope(), gdal_env():
                    rasterio.env.setenv(**options)
                    with borrow(
                        self.path, self.version, shared=shared, stays_open=self.stays_open
                    ) as dataset:
                        return action(dataset)
            except Exception as error:
                if not is_gdal_error(error):
                    raise
                if not waits or _PERMANENT.search(str(error)):
                    explanation = self._explain(error)
                    break
            time.sleep(waits.pop(0))
            options["CPL_VSIL_CURL_NON_CACHED"] = "/vsi"  # GDAL remembers failures
        # Not chained: GDAL's errors hold the whole URL, and a worker cannot pickle them.
        raise GeohmmError(explanation)

    def _with_remote_sidecars(self) -> "File":
        """Let GDAL look for sidecars. That takes dozens of requests, so a scene's TIFF must have a .msk."""
        if "?" in self.path or _LISTING in self.settings.travelling:  # a signature is for one file
            return self
        settings = replace(self.settings, travelling=self.settings.travelling | {_LISTING: "TRUE"})
        searching = replace(self, settings=settings)
        if not self.stays_open or not self.path.lower().endswith((".tif", ".tiff", ".jp2")):
            return searching
        with suppress(GeohmmError):
            return replace(self, path=f"{self.path}.msk").use(lambda _: searching, shared=False)
        return self

    def _explain(self, error: BaseException) -> str:
        local = local_path(self.path)
        if local and not self.path.startswith("/vsimem") and not local.exists():
            return f"cannot read {self}: there is no such file; check the path"
        if local and "not recognized as" in str(error):
            return f"cannot read {self}: it is in no raster format that GDAL knows; check the file"
        while error.__cause__:
            error = error.__cause__
        reason = " ".join(str(error).split()).rstrip(".")
        remedy = (
            "if it is truncated or incomplete, fetch it again" if local else "check the address and access"
        )
        return f"cannot read {self} ({reason}); {remedy}"
