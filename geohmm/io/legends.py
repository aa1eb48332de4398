"""Legends from tables and from QGIS's colour maps."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from geohmm.errors import GeohmmError
from geohmm.files import PathLike
from geohmm.io.names import class_key, find_name, headed, tidy
from geohmm.io.tables import find_column, numbers, read_table, read_text, refuse_first, to_numbers
from geohmm.legend import Legend, default_colours

MAX_CODE = 65533  # a map is uint16 at most, and needs codes for nodata and rejected pixels
LegendSource: TypeAlias = PathLike | pd.DataFrame | Legend | Mapping[int, str]

_COLOUR = r".*colou?r.*|hex.*|rgba?|couleur|farbe|cor"
_NO_CLASS = rf"{_COLOUR}|[rgba]|red|green|blue|alpha|opacity|count|pixels|area.*|hectares|percent|notes?"
_NAMES = r"(?!.*(code|value|id)$).*(class|label|crop|categor).*"
_COLOUR_MAP_LINE = re.compile(  # value, red, green, blue, perhaps alpha, label
    r"^ *([-+.\de]+)[ ,]+(\d+[ ,]+\d+[ ,]+\d+)(?:[ ,]+\d+\b)?(?:[ ,]+(.+)|[ ,]*)$", re.MULTILINE
)
_NAME = (
    r"(?P<name>(?:[^\t,;|]|[,;] )+?)"  # unlike a table's separator, a comma in a name has a space after it
)
_PAIRS = rf'^"?(?P<value>\d+)\s*[:=]\s*{_NAME}[",;]*$', rf'^"?{_NAME}"?\s*[:=]\s*(?P<value>\d+)[",;]*$'


def read_legend(source: LegendSource) -> Legend:
    """Classes from a table with the columns value, name and colour, of which one of the first two will do.

    Without values, rows count from 1. A colour is `#rrggbb`, a CSS name, or columns red, green and blue.
    """
    if isinstance(source, Legend):
        return source
    if isinstance(source, Mapping):
        source = pd.DataFrame({"value": list(source), "name": list(source.values())})
    table = read_legend_table(source)
    where = "the legend" if isinstance(source, pd.DataFrame) else source
    if table.empty:
        raise GeohmmError(f"{where} has no rows; give one to each class")
    value_column, name_column = _columns(table, where)
    if not value_column:
        coded = table[name_column].astype(str).str.contains(r"[:=]\s*\d+$|^\d+\s*[:=]", na=False)
        refuse_first(table[name_column][coded], where, "give the codes a column of their own, headed value")
    values = _codes(table[value_column], where) if value_column else list(range(1, len(table) + 1))
    given = table[name_column] if name_column else values
    names = [str(value) if pd.isna(name) else tidy(name) for value, name in zip(values, given, strict=True)]
    rows = sorted(zip(values, names, read_colours(table, where), strict=True))
    codes, titles, colours = zip(*rows, strict=True)
    return Legend(codes, titles, tuple(default_colours(titles, colours)))


def read_legend_table(source: PathLike | pd.DataFrame) -> pd.DataFrame:
    """As `read_table`, but also QGIS's styles, its colour maps, and lines of name:code or code:name."""
    suffix = "" if isinstance(source, pd.DataFrame) else Path(source).suffix.lower()
    if suffix == ".qml":
        try:
            entries = pd.read_xml(source, xpath=".//*[@value][@color][@label]", parser="etree", dtype=str)
        except (OSError, SyntaxError, ValueError) as error:
            raise GeohmmError(f"{source} is no QGIS style of a paletted raster; check the file") from error
        return entries[["value", "label", "color"]]
    if suffix in (".txt", ".clr", ".csv"):
        lines = re.findall(r"^(?!#|INTERPOLATION).*[^\s,;]", read_text(source), re.MULTILINE)
        matches = [match.groups() for line in lines if (match := _COLOUR_MAP_LINE.match(line))]
        if 0 < len(matches) == len(lines) and suffix != ".csv":
            return pd.DataFrame(matches, range(1, len(lines) + 1), ["value", "colour", "name"])
        for pattern in _PAIRS:
            pairs = pd.Series(lines, range(1, len(lines) + 1), str).str.strip().str.extract(pattern)
            found = pairs["value"].notna()
            if found.is_monotonic_increasing and found.mean() > 0.5:  # titles may come first
                return pairs[found]
    return read_table(source)


def values_by_name(legend: Legend, names: Iterable[str], source: object) -> list[int]:
    """The value that `legend` gives each of the classes that `source` names."""
    found = [(name, find_name(name, legend.names, source)) for name in names]
    if unknown := [name for name, places in found if not places]:
        raise GeohmmError(
            f"{source} has classes that the legend lacks: {', '.join(unknown)}; "
            f"add them to the legend, which has {', '.join(legend.names)}"
        )
    if repeated := [name for name, places in found if len(places) > 1]:
        raise GeohmmError(f"the legend gives {repeated[0]!r} several values; keep one")
    return [legend.values[places[0]] for _, places in found]


def values_in(legend: Legend, own: Legend, source: object) -> list[int]:
    """The values of the classes `own` in `legend`: by name, if it has any of their names at another value."""
    entries = set(zip(legend.values, map(class_key, legend.names), strict=True))
    keys = {key for _, key in entries}
    for value, name in zip(own.values, own.names, strict=True):
        if name != str(value) and class_key(name) in keys and (value, class_key(name)) not in entries:
            return values_by_name(legend, own.names, source)
    return list(own.values)


def read_colours(table: pd.DataFrame, source: object) -> list[str | None]:
    """Each row's colour as `#rrggbb`, or None where the table gives none."""
    channels = [find_column(table, (name, name[0])) for name in ("red", "green", "blue")]
    if columns := _colour_columns(table):
        cells = table[columns[0]]
    elif all(channels):
        cells = table[channels].dropna().astype(str).agg(" ".join, axis=1).reindex(table.index)
    else:
        return [None] * len(table)
    return [
        None if pd.isna(cell) else _colour(tidy(cell), f"{source} line {line}")
        for line, cell in cells.items()
    ]


def _colour_columns(table: pd.DataFrame) -> list[str]:
    in_hex = [name for name in table if table[name].astype(str).str.fullmatch("#[0-9a-fA-F]{6}").any()]
    return in_hex + headed(table, _COLOUR)


def _columns(table: pd.DataFrame, source: object) -> tuple[str | None, str | None]:
    """The columns of codes and of names. Their cells tell them apart; headers only settle a tie."""
    listed = ", ".join(table)
    others = [name for name in table if name not in (*headed(table, _NO_CLASS), *_colour_columns(table))]
    counts = {name: to_numbers(table[name]).count() for name in others}
    texts = [name for name in others if counts[name] < table[name].count()]
    named = headed(others, "name") or headed(texts, ".*name") or headed(texts, _NAMES)
    numeric = [name for name in others if counts[name] and name not in named]
    codes = headed(table, "value") or headed(numeric, ".*(code|value|class|label).*") or numeric
    codes = codes or headed(table, ".*(code|value)")  # for `_codes` to refuse
    names = named or [name for name in texts if codes and name not in codes]
    for columns, header in ((codes, "value"), (names, "name")):
        if len(columns) > 1:
            raise GeohmmError(
                f"{source}: {' and '.join(columns)} could each hold the class {header}s; "
                f"head the right one {header!r}"
            )
    if not (codes or names) or to_numbers(pd.Series(codes, dtype=str)).notna().any():
        raise GeohmmError(f"{source} has the columns {listed}; a legend needs the header value,name,colour")
    return next(iter(codes), None), next(iter(names), None)


def _codes(column: pd.Series, source: object) -> list[int]:
    values = numbers(column, source)
    ambiguous = column.astype(str).str.fullmatch(r"[1-9]\d?[.,]\d{3}", na=False)  # is 1,000 one or 1000?
    unusable = ~values.between(0, MAX_CODE) | (values % 1 != 0) | values.duplicated() | ambiguous
    remedy = f"give each class a plain whole number of its own, from 0 to {MAX_CODE}"
    refuse_first(column[unusable], source, remedy)
    return [int(value) for value in values]


def _colour(text: str, where: str) -> str:
    if digits := re.fullmatch(r"#?([0-9a-f]{6})(?:[0-9a-f]{2})?", text.lower()):
        return f"#{digits[1]}"
    channels = re.fullmatch(r"(?:rgb)?\(?(\d+)[ ,;]+(\d+)[ ,;]+(\d+)\)?", text.lower())
    if channels and all(int(part) < 256 for part in channels.groups()):
        return "#" + "".join(f"{int(part):02x}" for part in channels.groups())
    from matplotlib.colors import to_hex

    try:
        return to_hex(text.lower().replace(" ", ""))
    except ValueError as error:
        raise GeohmmError(
            f"{where}: {text!r} is not a colour; write #rrggbb or a name such as green"
        ) from error
