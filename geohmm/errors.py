"""What geohmm tells the user: its error, and the one rule that keeps secrets out of any text."""

import logging
import os
import re
import sys
from contextlib import suppress

# (pattern, replacement), in order. A URL that went through `Path` has one slash after its scheme.
_HIDDEN = (
    (r"(\w://|\b(?:https?|ftp):[/\\])(?:[^/\s\":@]+:(?!\d+/)[^\s\"?]*|[^/\s\"]*)@", r"\1"),  # user:password@
    (r"((?:://|/vsi)[^\s?\"]*|\S(?=\?[\w.$-]+=))\?[^\s'\"\\|}]*[^\s'\"\\|}.,:;)\]]", r"\1"),  # ?query
    (  # the settings of a database or a signed URL
        r"(?i)((?:[&#;]|\b(?=password=))[\w.-]*"
        r"(?:password|passwd|pwd|secret|token|signature|sig|credential|key(?:_?id)?)=)"
        r"(?:'[^']*'|[^\s'\"\\&;]+)",
        r"\1***",
    ),
    (r"\b(Bearer|Authorization: Basic) [\w.~+/=-]{8,}", r"\1 ***"),
    (r"/vsi(?:zip|tar)/\{(.+?)\}", r"\1"),  # no secret: GDAL's braces round an archive
)


def public(text: object) -> str:
    """Return a path, URL or message without passwords, tokens and signatures, to be shown or stored."""
    text = str(text)
    for pattern, replacement in _HIDDEN:
        text = re.sub(pattern, replacement, text)
    return text


def public_name(source: object) -> str:
    """Return the last part of a path or URL, for a title."""
    return re.split(r"[/\\]", public(source).rstrip("/\\"))[-1]


class GeohmmError(ValueError):
    """Bad input or settings. The message is one line that gives the cause and the remedy, and no secret.

    Examples
    --------
    >>> print(geohmm.GeohmmError("cannot read https://me:secret@example.org/a.tif?sig=1; check it"))
    cannot read https://example.org/a.tif; check it
    """

    def __init__(self, message: object = "") -> None:
        super().__init__(public(message))
        cause = sys.exception()  # a traceback shows the errors that led to this one too
        while cause is not None:
            for name in "args", "filename", "errmsg":  # the last is GDAL's, whose `args` cannot be set
                with suppress(AttributeError):
                    if value := getattr(cause, name):
                        setattr(cause, name, _public_within(value))
            cause = cause.__context__


def unreadable(source: object, error: BaseException, remedy: str) -> GeohmmError:
    """Return the error for a file that a library cannot read. Its advice, after the cause, is left out."""
    cause = re.split(r"[\n;]|\. [A-Z]", public(error))[0].rstrip(".:")
    return GeohmmError(f"cannot read {source} ({cause}); {remedy}")


def _public_within(value: object) -> object:
    """Take the secrets out of an error's text, path or tuple of arguments."""
    if type(value) is tuple:
        return tuple(map(_public_within, value))
    return public(value) if isinstance(value, str | os.PathLike) else value


def _make_public(record: logging.LogRecord) -> bool:
    """Take the secrets out of a log message, and let it through."""
    record.msg, record.args = public(record.getMessage()), ()
    return True


# A logger's filter does not see its children's records, so each has its own.
log, table_log = logging.getLogger("geohmm"), logging.getLogger("geohmm.tables")
log.addFilter(_make_public)
table_log.addFilter(_make_public)
