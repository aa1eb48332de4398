"""List and read small files: in folders, in .tar and .zip archives, and on web servers."""

import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import rasterio.env

from geohmm.compute.runner import IN_FLIGHT, while_waiting
from geohmm.errors import GeohmmError, unreadable
from geohmm.io.raster.gdal import MEMBER, enclosing_settings, gdal_env, is_remote
from geohmm.io.raster.signing import signed

if TYPE_CHECKING:
    from pystac_client.stac_api_io import StacApiIO


_ARCHIVE = re.compile(r".*\.(zip|tar|tar\.gz|tgz)", re.IGNORECASE)
_DEPTH = 6  # a folder of .SAFE folders has its bands this far down
_MAX_METADATA_BYTES = 32 * 2**20


def is_archive(path: str) -> bool:
    return bool(_ARCHIVE.fullmatch(path)) and Path(path).is_file()


def contents(path: str, depth: int = _DEPTH) -> list[str]:
    """List the files in a folder or archive under the names that GDAL opens, in natural order."""
    if not is_archive(path):
        return sorted(_walk(path, depth), key=natural_order)
    with _reporting(path):
        if path.lower().endswith(".zip"):
            with zipfile.ZipFile(path) as archive:
                system, names = "vsizip", [name for name in archive.namelist() if not name.endswith("/")]
        else:
            with tarfile.open(path) as tar:
                system, names = "vsitar", [entry.name.removeprefix("./") for entry in tar if entry.isfile()]
    shown = (name for name in names if not Path(name).name.startswith("."))
    return [f"/{system}/{{{path}}}/{name}" for name in sorted(shown, key=natural_order)]


def natural_order(name: str) -> list[str | int]:
    """Return a key by which B2 sorts before B10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def metadata_text(path: str) -> str:
    """Read a metadata file from disk, from inside an archive or from a web server."""
    with _reporting(path):
        if is_remote(path):
            data = download(path)
        elif not (member := MEMBER.match(path)):
            data = Path(path).read_bytes()
        elif path.startswith("/vsizip"):
            with zipfile.ZipFile(member["archive"]) as archive:
                data = archive.open(member["name"]).read(_MAX_METADATA_BYTES)
        else:
            with tarfile.open(member["archive"]) as tar:
                entry = next(entry for entry in tar if entry.name.removeprefix("./") == member["name"])
                data = tar.extractfile(entry).read(_MAX_METADATA_BYTES)  # type: ignore[union-attr]
    return data.decode(errors="replace")


def _walk(folder: str, depth: int) -> Iterator[str]:
    with _reporting(folder):
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    for entry in entries:
        if not entry.is_dir():
            yield Path(entry.path).as_posix()
        elif depth > 1 and os.access(entry.path, os.R_OK):
            yield from _walk(entry.path, depth - 1)


@contextmanager
def _reporting(path: str) -> Iterator[None]:
    """Turn the errors of a damaged or unreadable file into one line."""
    try:
        yield
    except (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
        raise unreadable(path, error, "check that it is whole and readable") from error


T = TypeVar("T")
R = TypeVar("R")

_PASSING_ERRORS = (429, 500, 502, 503, 504)
_RETRIES, _FIRST_WAIT, _TIMEOUT = 5, 0.2, 60  # seconds


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def without_query(path: str) -> str:
    return path.partition("?")[0] if is_remote(path) else path


def file_name(path: str) -> str:
    return without_query(path).rpartition("/")[2]


def in_threads(action: Callable[[T], R], items: Sequence[T], *, remote: bool = True) -> list[R]:
    """Map an action that reads files, which may be `remote`. The threads get this one's GDAL settings."""
    settings, context = enclosing_settings(), copy_context()

    def run(item: T) -> R:
        with gdal_env():
            rasterio.env.setenv(**settings)
            return context.copy().run(action, item)

    return while_waiting(run, items, IN_FLIGHT if remote else 2)


def web_client(parameters: dict[str, str] | None = None) -> "StacApiIO":
    """Return a client that sends `parameters` with every request, and repeats those that fail in passing."""
    from pystac_client.stac_api_io import StacApiIO
    from urllib3 import Retry

    retry = Retry(
        _RETRIES,
        backoff_factor=_FIRST_WAIT,
        status_forcelist=_PASSING_ERRORS,
        allowed_methods=None,
        raise_on_status=False,
    )
    return StacApiIO(parameters=parameters, timeout=_TIMEOUT, max_retries=retry)


def unreachable(url: str, answer: object) -> GeohmmError:
    """Return the error for a failed request. The answer's text is left out, as it may repeat a token."""
    status = getattr(answer, "status_code", None)
    remedy = "try again later" if status in _PASSING_ERRORS else "check the address and access"
    return GeohmmError(f"cannot read {url} ({f'HTTP {status}' if status else 'no answer'}); {remedy}")


def download(path: str) -> bytes:
    """Fetch the whole of a small file from a web server."""
    from requests import RequestException

    if not is_web(url := path.removeprefix("/vsicurl/")):
        raise GeohmmError(f"cannot read {path}; give its https:// address, or download it")
    try:
        response = web_client().session.get(signed(url), timeout=_TIMEOUT)
        response.raise_for_status()
    except RequestException as error:
        raise unreachable(url, error.response) from None
    return response.content
