"""Sign Planetary Computer's assets as they are read, since a signature lasts less than an hour."""

import re
import threading
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

from geohmm.errors import GeohmmError

AZURE = re.compile(r"https://\w+\.blob\.core\.windows\.net/[^/]+")  # up to the container

_lock = threading.Lock()
_foreign: set[str] = set()  # containers that are not Planetary Computer's


def to_sign(href: str) -> str:
    """Mark an asset on Azure that has no signature, as if its own had run out."""
    return f"{href}?se=0&sig=" if AZURE.match(href) and "?" not in href else href


def is_renewable(path: str) -> bool:
    return bool(AZURE.match(path)) and "se" in parse_qs(urlsplit(path).query)


def signed(path: str, refused: str = "") -> str:
    """Return an address with a live signature, which differs from one that the server has `refused`."""
    if not is_renewable(path) or (
        not refused and parse_qs(urlsplit(path).query)["se"][0] > datetime.now(UTC).isoformat()
    ):
        return path
    try:
        import planetary_computer
        from requests import RequestException
    except ImportError:
        raise GeohmmError('assets on Azure must be signed; run pip install "geohmm[stac]"') from None
    bare, container = path.partition("?")[0], AZURE.findall(path)[0]
    with _lock:  # one request for a token serves all threads
        try:
            if container not in _foreign and planetary_computer.sign(bare) == refused:
                planetary_computer.sas.TOKEN_CACHE.clear()
            return bare if container in _foreign else str(planetary_computer.sign(bare))
        except RequestException as error:
            if getattr(error.response, "status_code", None) != 404:
                raise GeohmmError(f"Planetary Computer did not sign {bare}; try again later") from None
            _foreign.add(container)
            return bare
