"""Tables for spreadsheets, programs and the terminal."""

import json
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from geohmm.errors import GeohmmError
from geohmm.files import PathLike, check_output, staged
from geohmm.io.tables.read import FORMULA

_DIGITS = partial(np.format_float_positional, trim="-")  # the fewest that give the same float again
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def check_sheet_output(path: PathLike, *, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    if Path(path).suffix.lower() not in (".csv", ".json"):
        raise GeohmmError(f"cannot write a table named {Path(path).name}; end it in .csv or .json")
    check_output(path, overwrite=overwrite, inputs=inputs)


def write_sheet(table: pd.DataFrame, path: PathLike, *, overwrite: bool) -> None:
    with staged(path, overwrite=overwrite) as scratch:
        if scratch.suffix.lower() == ".json":
            scratch.write_text(json.dumps(records(table), indent=2, ensure_ascii=False) + "\n", "utf-8")
        else:
            safe = table.apply(_as_text).rename(columns=_not_a_formula)
            # Cells are quoted for the characters that end a line, so both must.
            text = safe.to_csv(index=False, lineterminator="\r\n")
            # Excel reads accents rightly only after a byte order mark.
            scratch.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def xml_text(text: str) -> str:
    """`text` with spaces for the control characters that XML cannot hold."""
    return _NOT_XML.sub(" ", text)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows as JSON can hold them, with null for what is unknown."""
    return json.loads(msgspec.json.encode(table.to_dict("records"), enc_hook=_json_text))


def _json_text(cell: Any) -> str | None:
    return None if cell is pd.NaT else getattr(cell, "isoformat", cell.__str__)()


def figure(value: float | None, form: str) -> str:
    """Blank if it is unknown."""
    return "" if pd.isna(value) else f"{value:{form}}"


def aligned(rows: list[list[str]], text_columns: int = 1) -> str:
    """Rows as lines, with the leading columns of text set left and the figures right."""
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
    """A spreadsheet would run text such as `=1+1`; an apostrophe keeps it text."""
    is_formula = isinstance(cell, str) and FORMULA.match(cell) and not re.fullmatch(r"-\d+(\.\d+)?", cell)
    return f"'{cell}" if is_formula else cell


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
