"""The rules by which two spellings are one name, for classes and for column headers."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence

import pandas as pd

from geohmm.errors import log

# How R, pandas, Excel, ArcGIS and people write "no value"
BLANKS = ("", "-", "?", "na", "n/a", "nan", "null", "<null>", "#n/a", "#ref!", "#value!", "#name?", "#div/0!")

_INVISIBLE = re.compile("[\0\N{SOFT HYPHEN}\N{ZERO WIDTH SPACE}\u200e\u200f\u2060\ufeff]|\x1b\\[[0-9;]*m")
# Short words are left alone: "CS" is no plural of "C", and "B-" is not "B".
_SAME_CLASS = (
    (r"(?:[ .,;:!?*_/'\"。、]|(?<=\w{3})-)+$", ""),
    (r"(?<=[^\W\d])[_\-\u2010-\u2014](?=[^\W\d])", " "),
    (r"(?<=[^\W\d]{3})(?<!s)s\b", ""),
    (r"(?<=\w{2}o)e\b|(?<=ss)e\b", ""),  # potato(e)s, grass(e)s
    (r"(?<=\w{3})ie\b", "y"),  # berries
)


def tidy(text: object) -> str:
    """Return text with single spaces, none at the ends, and one form for each accented letter."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", str(text))).split())


def name_key(name: object) -> str:
    """Return what is the same for "Soy", "soy " and "SOY", in any Unicode form."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold().replace("\u2019", "'")


def class_key(name: object) -> str:
    """Return what is the same for "Sugar beet", "sugar_beets" and "sugar beet."."""
    key = name_key(name)
    for pattern, replacement in _SAME_CLASS:
        key = re.sub(pattern, replacement, key)
    return key or name_key(name)


def column_key(name: object) -> str:
    """Return what is the same for "Class name", "class_name" and "ClassName (text)"."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name_key(name))


def headed(columns: Iterable[str], pattern: str) -> list[str]:
    """Return the columns whose whole `column_key` matches a regular expression."""
    return [column for column in columns if re.fullmatch(pattern, column_key(column))]


def one_spelling(names: pd.Series, source: object) -> pd.Series:
    """Put each name in its class's commonest spelling."""
    by_key: dict[str, str] = {}
    spellings = {}
    for spelling, _ in sorted(names.value_counts().items(), key=lambda item: (-item[1], item[0])):
        spellings[spelling] = by_key.setdefault(class_key(spelling), tidy(spelling))
        if spellings[spelling] != " ".join(spelling.split()):
            _tell(source, spelling, spellings[spelling])
    return names.map(spellings)


def find_name(name: str, known: Sequence[str], source: object) -> list[int]:
    """Find the places in `known` of this name, or failing that of other spellings of its class."""
    for key in (name_key, class_key):
        wanted = key(name)
        if places := [at for at, other in enumerate(known) if key(other) == wanted]:
            if key is class_key:
                _tell(source, name, known[places[0]])
            return places
    return []


def _tell(source: object, spelling: str, kept: str) -> None:
    """Say that two spellings were taken for one, with a warning if more than case or spacing differs."""
    level = logging.INFO if name_key(spelling) == name_key(kept) else logging.WARNING
    log.log(level, "%s: reading %r as %r.", source, spelling, kept)
