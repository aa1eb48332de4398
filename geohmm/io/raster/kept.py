"""The folder of `--cache`, which keeps what was fetched for later runs.

Each entry is one checksummed file that moves into place whole, so a killed run or a second one does no harm.
Its name is a hash, and it holds no address.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from hashlib import sha256
from pathlib import Path
from typing import Any

import zstandard

from geohmm.compute.scopes import setting
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, write_whole
from geohmm.version import __version__

cache_folder = ContextVar("cache_folder", default="")


def keeping_in(folder: PathLike | None) -> AbstractContextManager[None]:
    """Have the remote files that are named inside keep what they fetch in this folder."""
    return setting(cache_folder, str(Path(folder).expanduser().absolute()) if folder else "")


def kept(folder: str, key: object, fetch: Callable[[], Any]) -> Any:
    """Return the bytes that `fetch` gives, from the folder if an earlier call has left them there."""
    name = sha256(repr((__version__, key)).encode()).hexdigest()
    path = Path(folder, name[:2], name[2:40])
    with suppress(OSError, zstandard.ZstdError):
        return zstandard.decompress(path.read_bytes())
    content = fetch()
    try:
        write_whole(path, zstandard.ZstdCompressor(1, write_checksum=True).compress(content))
    except OSError as error:
        raise GeohmmError(f"cannot keep files in {folder}: {error.strerror}; name another --cache") from None
    return content
