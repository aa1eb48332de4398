"""Metadata and other small files, from disk or from a web server."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TYPE_CHECKING, TypeVar

import rasterio.env

from geohmm.errors import GeohmmError
from geohmm.io.raster.archives import read_metadata
from geohmm.io.raster.gdal import gdal_env, is_remote

if TYPE_CHECKING:
    from pystac_client.stac_api_io import StacApiIO

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 8
_PASSING_ERRORS = (429, 500, 502, 503, 504)
_RETRIES, _FIRST_WAIT, _TIMEOUT = 5, 0.2, 60  # seconds


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def file_name(path: str) -> str:
    return (path.partition("?")[0] if is_remote(path) else path).rpartition("/")[2]


def in_threads(action: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """For work that waits on a server. The threads get this one's GDAL settings."""
    settings, context = rasterio.env.getenv() if rasterio.env.hasenv() else {}, copy_context()

    def run(item: T) -> R:
        with gdal_env():
            rasterio.env.setenv(**settings)
            return context.copy().run(action, item)

    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(run, items))


def web_client(parameters: dict[str, str] | None = None) -> "StacApiIO":
    """Sends `parameters` with every request, and repeats those that fail in passing, searches included."""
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
    """The answer's own text is left out: it may be a whole page, or repeat a token."""
    status = getattr(answer, "status_code", None)
    remedy = "try again later" if status in _PASSING_ERRORS else "check the address and access"
    return GeohmmError(f"cannot read {url} ({f'HTTP {status}' if status else 'no answer'}); {remedy}")


def download(path: str) -> bytes:
    """A small file on a web server, whole."""
    from requests import RequestException

    if not is_web(url := path.removeprefix("/vsicurl/")):
        raise GeohmmError(f"cannot read {path}; give its https:// address, or download it")
    try:
        response = web_client().session.get(url, timeout=_TIMEOUT)
        response.raise_for_status()
    except RequestException as error:
        raise unreachable(url, error.response) from None
    return response.content


def metadata_text(path: str) -> str:
    return download(path).decode(errors="replace") if is_remote(path) else read_metadata(path)
