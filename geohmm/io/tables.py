"""Tables: read as spreadsheets save them, and written for spreadsheets, programs and the terminal."""

import io
import json
import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from geohmm.errors import GeohmmError, unreadable
from geohmm.files import PathLike, check_output, ending_of, path_and_layer, staged
from geohmm.io.markup import xml_text
from geohmm.io.names import BLANKS, column_key, name_key, tidy

_WORKBOOKS, _OTHER_WORKBOOKS = (".xlsx", ".xlsm"), (".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_WORKBOOKS, *_OTHER_WORKBOOKS)
_SEPARATORS = "\t;|,"  # a tie goes to the first, since commas are also decimal marks
_WORD = re.compile(r"[^\W\d]|^(19|20)\d\d$")  # a year heads a column too
_QUOTED = re.compile(r'(?<![^\r\n\t;|, ])"[^"]*(?:""[^"]*)*"')
_FORMULA = r"'*\s*[=+\-@]"  # text that gets one more apostrophe in a CSV file, and loses it here
_ESCAPED = re.compile(f"^'(?={_FORMULA})")
_TO_ESCAPE = re.compile(rf"^(?={_FORMULA})(?!-\d+(\.\d+)?\Z)")  # but not a negative number


def read_table(source: PathLike | pd.DataFrame) -> pd.DataFrame:
    """Read a CSV file or an Excel sheet as trimmed text, indexed by line number; empty cells are NA.

    Titles, comment lines and blank rows are skipped. Use `find_column` and `numbers` on the result.
    """
    if isinstance(source, pd.DataFrame):
        return source.rename(columns=tidy)
    path, sheet = path_and_layer(source)
    if (suffix := ending_of(path)) in _OTHER_WORKBOOKS:
        raise GeohmmError(f"cannot read {suffix} files such as {path}; save it as .xlsx or CSV")
    cells = _sheet_cells(path, sheet) if suffix in _WORKBOOKS else _csv_cells(read_text(path), path)
    cells = cells.fillna("").map(_cell_text)
    cells = cells[(cells != "").any(axis=1) & ~cells[0].str.match("# |sep=")]
    # The header has more words than a title above it, and than a row below it, which holds numbers.
    words = cells.head(50).map(lambda cell: bool(_WORD.search(cell))).sum(axis=1)
    if words.empty or (first := words.idxmax()) == cells.index[-1]:
        raise GeohmmError(f"{path} has no rows below a header; it needs column names, then one row an item")
    header = cells.loc[first]
    body = cells[(cells.index > first) & (cells != header).any(axis=1)]
    body, width = body.mask(body == ""), header[header != ""].index[-1] + 1
    if len(long := body.iloc[:, width:].dropna(how="all")):
        raise GeohmmError(
            f"{path} line {long.index[0]} has {long.iloc[0].last_valid_index() + 1} cells under {width} "
            "headers; head every column, and put quotes around cells that hold the separator"
        )
    table = body.loc[:, (header != "") | body.notna().any()]
    table = table.rename(columns=lambda at: tidy(header[at]) or f"column {at + 1}")
    if len(repeated := table.columns[table.columns.map(name_key).duplicated()]):
        raise GeohmmError(f"{path} has two columns called {repeated[0]!r}; rename one")
    return table


def _cell_text(cell: str) -> str:
    """Trim a cell, and take off the apostrophe that kept it from being a formula."""
    cell = cell.strip().replace("_x000D_", "\r")  # as Excel stores a carriage return
    return _ESCAPED.sub("", cell)


def encoding_of(text: bytes) -> str | None:
    """Tell UTF-8, UTF-16 and Windows-1252 apart, or return None for none of them."""
    from charset_normalizer import from_bytes

    if text.decode(errors="ignore").encode() == text:  # valid UTF-8, which a guess could still rank second
        return "utf_8"
    match = from_bytes(text, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    return match.encoding if match else None


def read_text(path: PathLike) -> str:
    """Read a file with a line feed at the end of each line; quoted text keeps its carriage returns."""
    try:
        if encoding := encoding_of(stored := Path(path).read_bytes()):
            text = stored.decode(encoding).replace("\0", "").lstrip("\ufeff")
            return re.sub(rf"({_QUOTED.pattern})|\r\n?", lambda found: found[1] or "\n", text)
    except OSError as error:
        raise GeohmmError(f"cannot read {path}: {error.strerror}; check the path") from error
    raise GeohmmError(f'{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as "CSV UTF-8"')


def find_column(table: pd.DataFrame, names: Iterable[str]) -> str | None:
    """Find the first of `names` that is a column, whatever its case and punctuation."""
    columns = {column_key(column): column for column in table.columns}
    return next((columns[key] for key in map(column_key, names) if key in columns), None)


def to_numbers(column: pd.Series) -> pd.Series:
    """Return floats from numbers or from text with a decimal point or comma; NaN for anything else."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    text = column.astype(str).str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
    text = text.str.replace(r"(\d)[ '](\d{3})", r"\1\2", regex=True).str.replace(
        r"(\d{3})[ ']", r"\1", regex=True
    )
    for thousands, decimal in (",.", ".,"):
        grouped = text.str.fullmatch(rf"[-+]?\d{{1,3}}(?:\{thousands}\d{{3}})+(?:\{decimal}\d+)?", na=False)
        if (text[grouped].str.count("[.,]") > 1).any():  # 1,234 is a thousand only beside 1,234.5
            text = text.mask(grouped, text.str.replace(thousands, ""))
    values = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    return values.where(np.isfinite(values))


def numbers(column: pd.Series, source: object) -> pd.Series:
    """Return floats as `to_numbers` does, but refuse a cell that is neither blank nor a number."""
    values = to_numbers(column)
    unread = column[values.isna()].dropna()
    refuse_first(unread[~unread.map(name_key).isin(BLANKS)], source, "write a plain decimal number")
    return values


def refuse_first(bad: pd.Series, source: object, remedy: str) -> None:
    """Refuse a table by the line and the value of the first of these cells, if there are any."""
    if len(bad):
        value = "empty" if pd.isna(bad.iloc[0]) else repr(str(bad.iloc[0])[:40])
        raise GeohmmError(f"{source} line {bad.index[0]}: {bad.name} is {value}; {remedy}")


def _csv_cells(text: str, path: str) -> pd.DataFrame:
    """Split text at its commonest separator, into rows that are indexed by their first line."""
    lines = _QUOTED.sub("", text).split("\n")
    separator = max(_SEPARATORS, key=lambda mark: sum(mark in line for line in lines[:200]))
    width = max(line.count(separator) for line in lines) + 1
    try:
        cells = pd.read_csv(
            io.StringIO(text), sep=separator, names=range(width), dtype=str,
            na_filter=False, skip_blank_lines=False, skipinitialspace=True,
        )  # fmt: skip
    except pd.errors.ParserError as error:
        raise GeohmmError(f"cannot read {path} ({str(error).strip()}); look for an unclosed quote") from error
    breaks = cells.apply(lambda column: column.str.count("\n")).sum(axis=1).astype(int)
    cells.index = cells.index + 1 + breaks.cumsum() - breaks
    # A second stray quote closes the first, and the rows between them become one cell.
    for line, row in cells[breaks.to_numpy() > 0].iterrows():
        if any("\n" in cell and len(re.findall(rf"[{separator}](?! )", cell)) >= width - 1 for cell in row):
            raise GeohmmError(f"{path} line {line}: an unclosed quote swallows the next rows; close it")
    return cells


def _sheet_cells(path: str, sheet: str) -> pd.DataFrame:
    """Read the named or the only sheet of a workbook, indexed by row number."""
    try:
        book = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except Exception as error:  # openpyxl has no error class of its own for a damaged workbook
        raise unreadable(path, error, "check the path, or save it again") from error
    # A sheet of one column beside a table holds notes, or a drop-down's choices.
    fewest = 1 if sheet else min(2, max(cells.shape[1] for cells in book.values()) or 1)
    sheets = {name: cells for name, cells in book.items() if cells.shape[1] >= fewest}
    cells = sheets[chosen_layer(list(sheets), sheet, path, "sheets")]
    return cells.set_axis(cells.index + 1)


def chosen_layer(names: list[str], wanted: str, path: str, kind: str = "layers") -> str:
    """Return the sheet or layer that `FILE|layername=NAME` asks for, or else the only one."""
    if not names:
        raise GeohmmError(f"{path} has no {kind} with data; check the file")
    found = [name for name in names if not wanted or name_key(name) == name_key(wanted)]
    if len(found) != 1:
        raise GeohmmError(
            f"{path} has the {kind} {', '.join(names)}; choose one as '{path}|layername={names[0]}'"
        )
    return found[0]


SHEETS = (".csv", ".json", ".xlsx")
EXCEL_ROWS, EXCEL_NUMBERS = 2**20, 10**15
_DIGITS = partial(np.format_float_positional, trim="-")  # the fewest that give the same float again
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


def check_sheet_output(path: PathLike, *, overwrite: bool, inputs: Sequence[object] = ()) -> None:
    """Refuse, before any work, a table that cannot or must not be written."""
    if ending_of(path) not in (*SHEETS, ".parquet"):
        raise GeohmmError(
            f"cannot write a table named {Path(path).name}; end it in .csv, .xlsx, .json or .parquet"
        )
    check_output(path, overwrite=overwrite, inputs=inputs)


def write_sheet(table: pd.DataFrame, path: PathLike, *, overwrite: bool) -> None:
    """Write a table in the format that its ending names."""
    with staged(path, overwrite=overwrite) as scratch:
        match ending_of(path):
            case ".json":
                scratch.write_text(json.dumps(records(table), indent=2, ensure_ascii=False) + "\n", "utf-8")
            case ".parquet":
                table.to_parquet(scratch, index=False, compression="zstd")
            case ".xlsx":
                _write_workbook(table, scratch)
            case _:
                safe = table.apply(_as_text).rename(columns=_not_a_formula)
                # Cells are quoted for the characters that end a line, so both must.
                text = safe.to_csv(index=False, lineterminator="\r\n")
                # Excel reads accents rightly only after a byte order mark.
                scratch.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(table) >= EXCEL_ROWS:
        raise GeohmmError(f"the table has {len(table):,} rows, more than Excel holds; write .csv or .parquet")
    sheet = (book := Workbook(write_only=True)).create_sheet()

    def cell_of(value: Any) -> Any:
        """Text never becomes a formula, and a long id keeps its digits."""
        if isinstance(value, str | list | dict) or (isinstance(value, int) and abs(value) >= EXCEL_NUMBERS):
            value = WriteOnlyCell(sheet, xml_text(str(value)))
            value.data_type = "s"
        return value

    for row in [table.columns, *map(dict.values, records(table))]:
        sheet.append(list(map(cell_of, row)))
    book.save(path)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return rows as JSON can hold them, with null for what is unknown."""
    return json.loads(msgspec.json.encode(table.to_dict("records"), enc_hook=_json_text))


def _json_text(cell: Any) -> str | None:
    return None if cell is pd.NaT else getattr(cell, "isoformat", cell.__str__)()


def figure(value: float | None, form: str) -> str:
    """Format a number, which is blank if it is unknown."""
    return "" if pd.isna(value) else f"{value:{form}}"


def aligned(rows: list[list[str]], text_columns: int = 1) -> str:
    """Lay out rows as lines, with the leading columns of text set left and the figures right."""
    rows = [[_CONTROL.sub(" ", cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [f"{'<' if at < text_columns else '>'}{width}" for at, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, pads)).rstrip() for row in rows)


def _as_text(column: pd.Series) -> pd.Series:
    """Spell out floats, which may be long ids, and escape formulas."""
    if column.dtype.kind == "f":
        return pd.Series(map(_DIGITS, column.to_numpy()), column.index, object).mask(column.isna())
    if column.dtype.kind == "O":  # `map` would make floats of whole numbers beside blanks
        return pd.Series(map(_not_a_formula, column.tolist()), column.index, object)
    return column


def _not_a_formula(cell: object) -> object:
    """Put an apostrophe before text such as `=1+1`, which a spreadsheet would run."""
    return _TO_ESCAPE.sub("'", cell) if isinstance(cell, str) else cell


def rename_clashes(attributes: pd.DataFrame, added: Iterable[str], prefix: str) -> pd.DataFrame:
    """Put `prefix` before each name that an `added` column or an earlier one has, in any letter case."""
    taken, given = {name.lower() for name in added}, {str(name).lower() for name in attributes}
    names = []
    for name in map(str, attributes):
        if name.lower() in taken | {"geometry"} and name != "geometry":
            name = f"{prefix}_{name}"
            while name.lower() in taken | given:
                name += "_"
        names.append(name)
        taken.add(name.lower())
    return attributes.set_axis(names, axis=1)
