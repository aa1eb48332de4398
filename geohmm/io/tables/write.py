"""Tables for spreadsheets, programs and the terminal."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from geohmm.errors import GeohmmError
from geohmm.files import PathLike, check_output, staged

_FORMULA = re.compile(r"\s*[=+\-@]")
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
            texts = table.select_dtypes(include=["object", "string", "category"])
            safe = table.assign(**{name: _without_formulas(texts[name]) for name in texts})
            safe.columns = pd.Index(map(_not_a_formula, table.columns))
            text = safe.to_csv(index=False, float_format="%.12g")
            # Excel reads accents rightly only after a byte order mark.
            scratch.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def xml_text(text: str) -> str:
    """`text` with spaces for the control characters that XML cannot hold."""
    return _NOT_XML.sub(" ", text)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows as JSON can hold them, with null for what is unknown."""
    return json.loads(
        table.to_json(orient="records", double_precision=12, date_format="iso", default_handler=str)
    )


def figure(value: float | None, form: str) -> str:
    """Blank if it is unknown."""
    return "" if pd.isna(value) else f"{value:{form}}"


def aligned(rows: list[list[str]], text_columns: int = 1) -> str:
    """Rows as lines, with the leading columns of text set left and the figures right."""
    rows = [[_CONTROL.sub(" ", cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [f"{'<' if at < text_columns else '>'}{width}" for at, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, pads)).rstrip() for row in rows)


def _without_formulas(column: pd.Series) -> pd.Series:
    risky = column.astype("string").str.match(_FORMULA.pattern, na=False)
    return column.astype(object).mask(risky, column[risky].astype(object).map(_not_a_formula))


def _not_a_formula(cell: object) -> object:
    """A spreadsheet would run text such as `=1+1`; an apostrophe keeps it text."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not re.fullmatch(r"-\d+(\.\d+)?", cell)
    return f"'{cell}" if is_formula else cell
