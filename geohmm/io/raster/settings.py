"""GDAL's settings: our defaults, the user's, and which of those go to a cluster's workers."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

import rasterio.env
from rasterio.session import DummySession

_DEFAULTS = {
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # or a truncated picture reads without an error
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # likewise
    "GDAL_NUM_THREADS": "1",  # on its own threads GDAL reads a lost VRT source or JP2 tile as zeros
    "VRT_NUM_THREADS": "1",
    "GDAL_NETCDF_IGNORE_XY_AXIS_NAME_CHECKS": "YES",  # xarray writes x and y with no CF attributes
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",  # leave nothing beside a .tar.gz
}
_REMOTE_DEFAULTS = {
    "CPL_VSIL_CURL_CACHE_SIZE": str(128 * 2**20),  # holds what GDAL reads ahead in each file of a season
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
# Settings that name this machine's files, folders or proxy.
_MACHINE_BOUND = re.compile(r"(FILE|PATH|TMPDIR|_DATA|_LOG|BUNDLE|COOKIEJAR)$|_SSL(CERT|KEY)|KEYPASS|PROXY")
_CREDENTIAL = re.compile(r"KEY|SECRET|TOKEN|PASSW|PWD|BEARER|HEADERS|COOKIE|_SAS|CONNECTION_STRING")


def gdal_env() -> rasterio.Env:
    """Enter GDAL without boto3, which would build a client each time. GDAL finds access keys by itself."""
    return rasterio.Env(session=DummySession())


@dataclass(frozen=True)
class Settings:
    """The user's settings. Pickling, which takes them to a worker, leaves the machine-bound ones behind."""

    travelling: dict[str, Any]
    machine_bound: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def current(cls) -> "Settings":
        """Collect the settings of the environment and of an enclosing `rasterio.Env`.

        A credential whose value is in the environment stays on this machine, even if rasterio has copied it.
        """
        given = {name: value for name, value in os.environ.items() if _FROM_ENVIRONMENT.fullmatch(name)}
        given |= rasterio.env.getenv() if rasterio.env.hasenv() else {}
        settings = cls({})
        for name in sorted(given.keys() - _NOT_PER_FILE):
            is_bound = _MACHINE_BOUND.search(name) or re.match(r"/(?!vsi)|\w:[/\\]", str(given[name]))
            is_secret = _CREDENTIAL.search(name) and given[name] in os.environ.values()
            (settings.machine_bound if is_bound or is_secret else settings.travelling)[name] = given[name]
        return settings

    def __reduce__(self) -> tuple[Any, ...]:
        return Settings, (self.travelling,)

    def __deepcopy__(self, _memo: object) -> "Settings":
        return self  # or xarray's copies would go through `__reduce__`

    def options(self, *, remote: bool) -> dict[str, Any]:
        return _DEFAULTS | (_REMOTE_DEFAULTS if remote else {}) | self.travelling | self.machine_bound
