"""Legends from tables, QGIS's colour maps and bands of probabilities, and the values of named classes."""

import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import pandas as pd

from geohmm.errors import GeohmmError
from geohmm.files import PathLike, ending_of, name_of
from geohmm.io.names import class_key, find_name, headed, tidy
from geohmm.io.tables import find_column, numbers, read_table, read_text, refuse_first, to_numbers
from geohmm.legend import HEX_COLOUR, MAX_CODE, Legend, MapLegend, to_hex

LegendSource: TypeAlias = PathLike | pd.DataFrame | Legend | Mapping[int, str]

_COLOUR = r".*colou?r.*|hex.*|rgba?|couleur|farbe|cor"
_NO_CLASS = rf"{_COLOUR}|[rgba]|red|green|blue|alpha|opacity|count|pixels|area.*|hectares|percent|notes?"
_NAMES = r"(?!.*(code|value|id)$).*(class|label|crop|categor).*"
# A line of a colour map has a value, red, green, blue, perhaps alpha, and a label.
_COLOUR_MAP_LINE = (
    r"^ *(?P<value>[-+.\de]+)[ ,]+(?P<colour>\d+[ ,]+\d+[ ,]+\d+)(?:[ ,]+\d+\b)?(?:[ ,]+(?P<name>.+)|[ ,]*)$"
)
_NAME = r"(?P<name>(?:[^\t,;|]|[,;] )+?)"  # unlike a separator, a comma in a name has a space after it
_PAIRS = rf'^"?(?P<value>\d+)\s*[:=]\s*{_NAME}[",;]*$', rf'^"?{_NAME}"?\s*[:=]\s*(?P<value>\d+)[",;]*$'


def read_legend(source: LegendSource) -> Legend:
    """Read classes from a table with the columns value, name and colour. One of the first two will do.

    Without values, rows count from 1. A colour is `#rrggbb`, a CSS name, or columns red, green and blue.
    """
    if isinstance(source, Legend):
        return source
    if isinstance(source, Mapping):
        source = pd.DataFrame(source.items(), columns=["value", "name"])
    table, where = read_legend_table(source), name_of(source, "legend")
    if table.empty:
        raise GeohmmError(f"{where} has no rows; give one to each class")
    value_column, name_column = _columns(table, where)
    values = list(range(1, len(table) + 1))
    if value_column:
        values = _codes(table[value_column], where)
    else:
        coded = table[name_column].astype(str).str.contains(r"[:=]\s*\d+$|^\d+\s*[:=]", na=False)
        refuse_first(table[name_column][coded], where, "give the codes a column of their own, headed value")
    given = zip(values, table.get(name_column, values), strict=True)
    names = [tidy(value if pd.isna(name) else name) for value, name in given]
    return Legend.of(*zip(*sorted(zip(values, names, read_colours(table, where), strict=True)), strict=True))


def read_legend_table(source: PathLike | pd.DataFrame) -> pd.DataFrame:
    """Read a table, a QGIS style, a colour map, or lines of name:code or code:name, as a table."""
    if isinstance(source, pd.DataFrame) or ending_of(source) not in (".qml", ".txt", ".clr", ".csv"):
        return read_table(source)
    if ending_of(source) == ".qml":
        style = io.StringIO(read_text(source))
        try:
            entries = pd.read_xml(style, xpath=".//*[@value][@color][@label]", parser="etree", dtype=str)
        except (SyntaxError, ValueError) as error:
            raise GeohmmError(f"{source} is no QGIS style of a paletted raster; save one that is") from error
        return entries[["value", "label", "color"]]
    lines = pd.Series(re.findall(r"(?m)^(?!#|INTERPOLATION).*[^\s,;]", read_text(source)), dtype=str)
    lines.index += 1
    if len(lines) and lines.str.match(_COLOUR_MAP_LINE).all() and ending_of(source) != ".csv":
        return lines.str.extract(_COLOUR_MAP_LINE)
    for pattern in _PAIRS:
        pairs = lines.str.strip().str.extract(pattern)
        found = pairs["value"].notna()
        if found.is_monotonic_increasing and found.mean() > 0.5:  # titles may come first
            return pairs[found]
    return read_table(source)


def values_by_name(legend: Legend, names: Iterable[str], source: object) -> list[int]:
    """Return the value that `legend` gives each of the classes that `source` names."""
    values, unknown = [], []
    for name in names:
        if places := find_name(name, legend.names, source):
            values.append(legend.values[places[0]])
        else:
            unknown.append(name)
    if unknown:
        raise GeohmmError(
            f"{source} has classes that the legend lacks: {', '.join(dict.fromkeys(unknown))}; "
            f"add them to the legend, which has {', '.join(legend.names)}"
        )
    return values


def first_codes(legend: Legend) -> dict[int, int]:
    """Return, for each code, the lowest one that has its name. Codes of one name are one class."""
    firsts: dict[str, int] = {}
    return {value: firsts.setdefault(class_key(name), value) for value, name, _ in sorted(legend.entries)}


def values_in(legend: Legend, classes: Legend, source: object) -> list[int]:
    """Return the values of `classes` in `legend`: by name, if it has any of their names at another value."""
    keys = list(map(class_key, legend.names))
    listed = set(zip(legend.values, keys, strict=True))
    for value, name, _ in classes.entries:
        if name != str(value) and class_key(name) in keys and (value, class_key(name)) not in listed:
            return values_by_name(legend, classes.names, source)
    return list(classes.values)


def read_colours(table: pd.DataFrame, source: object) -> list[str | None]:
    """Read each row's colour as `#rrggbb`, or None where the table gives none."""
    channels = [find_column(table, (name, name[0])) for name in ("red", "green", "blue")]
    if columns := _colour_columns(table):
        cells = table[columns[0]]
    elif all(channels):
        cells = table[channels].dropna().astype(str).agg(" ".join, axis=1).reindex(table.index)
    else:
        return [None] * len(table)
    return [_colour(cell, f"{source} line {line}") for line, cell in cells.items()]


def _colour_columns(table: pd.DataFrame) -> list[str]:
    """Find the columns that hold `#rrggbb`, then those that are headed as colours."""
    in_hex = [name for name in table if table[name].astype(str).str.match(HEX_COLOUR).any()]
    return in_hex + headed(table, _COLOUR)


def _columns(table: pd.DataFrame, source: object) -> tuple[str, str]:
    """Find the columns of codes and of names, or "". Their cells tell them apart; headers settle a tie."""
    cells = table.drop(columns=headed(table, _NO_CLASS) + _colour_columns(table))
    counts = cells.apply(to_numbers).count()
    texts = [name for name in cells if counts[name] < cells[name].count()]
    named = headed(cells, "name") or headed(texts, ".*name") or headed(texts, _NAMES)
    numeric = [name for name in cells if counts[name] and name not in named]
    codes = headed(table, "value") or headed(numeric, ".*(code|value|class|label).*") or numeric
    codes = codes or headed(table, ".*(code|value)")  # for `_codes` to refuse
    names = named or [name for name in texts if codes and name not in codes]
    for columns, header in ((codes, "value"), (names, "name")):
        if len(columns) > 1:
            raise GeohmmError(
                f"{source}: {' and '.join(columns)} could each hold the class {header}s; "
                f"head the right one {header!r}"
            )
    if not (codes or names) or to_numbers(pd.Series(codes, dtype=str)).count():
        raise GeohmmError(
            f"{source} has the columns {', '.join(table)}; a legend needs the header value,name,colour"
        )
    return "".join(codes), "".join(names)


def _codes(column: pd.Series, source: object) -> list[int]:
    """Read a column of pixel values, and refuse the first that cannot be one."""
    values = numbers(column, source)
    ambiguous = column.astype(str).str.fullmatch(r"[1-9]\d?[.,]\d{3}", na=False)  # is 1,000 one or 1000?
    unusable = ~values.between(0, MAX_CODE) | (values % 1 != 0) | values.duplicated() | ambiguous
    remedy = f"give each class a plain whole number of its own, from 0 to {MAX_CODE}"
    refuse_first(column[unusable], source, remedy)
    return list(map(int, values))


def _colour(cell: object, where: str) -> str | None:
    """Read hexadecimal digits, three numbers or a CSS name as `#rrggbb`."""
    if pd.isna(cell):
        return None
    text = tidy(cell)
    try:
        if digits := re.fullmatch(r"#?([0-9a-f]{6})(?:[0-9a-f]{2})?", text.lower()):
            return "#" + digits[1]
        if channels := re.fullmatch(r"(?i:rgb)?\(?(\d+)[ ,;]+(\d+)[ ,;]+(\d+)\)?", text):
            return to_hex(map(int, channels.groups()))
        from matplotlib import colors

        return colors.to_hex(text.lower().replace(" ", ""))
    except ValueError as error:
        raise GeohmmError(
            f"{where}: {text!r} is not a colour; write #rrggbb or a name such as green"
        ) from error


def legend_of_bands(names: Sequence[str], texts: Iterable[str]) -> Legend:
    """Return the classes of a raster of probabilities, in the order of its bands, so values may not rise.

    `texts` are the legends that were stored with it. A class has the first stored code that is still free,
    or its name if all names are numbers, or else the next number.
    """
    stored = list(map(MapLegend.decode, texts))
    if all(map(str.isdecimal, names)):
        stored.append(MapLegend({int(name): name for name in names}))
    keys, values = list(map(class_key, names)), [-1] * len(names)
    colours: list[str | None] = [None] * len(names)
    for legend in stored:
        for value, name in legend.names.items():
            if value not in values and class_key(name) in keys:
                at = keys.index(class_key(name))
                keys[at], values[at], colours[at] = "", value, legend.colours.get(value)
    while -1 in values:
        values[values.index(-1)] = max(0, *values) + 1
    return Legend.of(values, names, colours)
