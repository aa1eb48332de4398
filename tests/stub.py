"""Write geohmm/__init__.pyi, from which editors and mypy learn the public names and each option's type.

python -m tests.stub
"""

import inspect
import subprocess
import sys
import textwrap
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

import geohmm
from geohmm.commands import COMMANDS

STUB = Path(geohmm.__file__).with_suffix(".pyi")
HEAD = """\
# Written by `python -m tests.stub` from geohmm/commands.py and geohmm/options.py. Do not edit.
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias

from geopandas import GeoDataFrame, GeoSeries
from numpy import datetime64, ndarray
from pandas import DataFrame
from shapely import Geometry
from xarray import DataArray, Dataset

from geohmm.legend import Legend
{imports}

__version__: str
__all__ = {names}

class _Classifier(Protocol):
    def predict_proba(self, X: Any, /) -> Any: ...

class _Array(Protocol):
    def __array__(self) -> Any: ...

class _Stac(Protocol):
    def to_dict(self) -> dict[str, Any]: ...

class _StacSearch(Protocol):
    def items_as_dicts(self) -> Iterable[dict[str, Any]]: ...

_Path: TypeAlias = str | PathLike[str]
_Date: TypeAlias = str | date | datetime64
_Table: TypeAlias = _Path | DataFrame
_Vector: TypeAlias = _Path | GeoDataFrame | GeoSeries | Geometry
_Raster: TypeAlias = _Path | DataArray | _Array
_Layer: TypeAlias = _Vector | _Raster
_Scene: TypeAlias = _Raster | Dataset | dict[str, Any] | _Stac | _StacSearch
_Years: TypeAlias = Mapping[Any, _Raster]
"""
FILES = {"raster": "_Raster", "vector": "_Vector", "layer": "_Layer", "table": "_Table"}


def spell(annotation):
    """Return an annotation as text, without its limits and its help."""
    parts = get_args(annotation)
    if get_origin(annotation) is Annotated:
        return spell(parts[0])
    if get_origin(annotation) is Literal:
        return f"Literal{list(parts)}"
    return " | ".join(map(spell, parts)) or ("None" if annotation is NoneType else annotation.__name__)


def type_of(option):
    if option.choices:
        one = " | ".join(filter(None, [f"Literal{list(option.choices)}", option.takes]))
    elif option.takes:
        one = option.takes
    elif option.reads or option.writes:
        one = FILES.get(option.reads, "_Path")
    else:
        assert option.type is not Any, f"say what this option takes: {option.help}"
        one = spell(option.type)
    return f"{one} | Sequence[{one}]" if option.repeats else one


def definition(name):
    function, parameters = getattr(geohmm, name), []
    signature = inspect.signature(function)
    for parameter in signature.parameters.values():
        text = f"{parameter.name}: {type_of(COMMANDS[name].options[parameter.name])}"
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        if parameter.default is not parameter.empty:
            text = f"{text.removesuffix(' | None')} | None = {parameter.default!r}"
        parameters.append(text)
    docstring = textwrap.indent(f'"""{inspect.getdoc(function)}\n"""', "    ")
    return f"def {name}({', '.join(parameters)}) -> {spell(signature.return_annotation)}:\n{docstring}\n"


def write_stub():
    """Return the stub's text, laid out by ruff."""
    spelt_out = [name for name, command in COMMANDS.items() if command.spelt_out]
    public = [getattr(geohmm, name) for name in geohmm.__all__ if name not in [*spelt_out, "__version__"]]
    returned = [inspect.signature(getattr(geohmm, name)).return_annotation for name in spelt_out]
    imports = {
        f"from {one.__module__} import {one.__name__}"
        for one in public + returned
        if one.__module__.startswith("geohmm.")
    }
    text = HEAD.format(imports="\n".join(sorted(imports)), names=geohmm.__all__)
    text += "\n".join(map(definition, spelt_out))
    for step in ["check", "--fix-only", "--quiet"], ["format"]:
        ruff = [sys.executable, "-m", "ruff", *step, "--stdin-filename", str(STUB)]
        text = subprocess.check_output(ruff, input=text, text=True)
    return text


if __name__ == "__main__":
    STUB.write_text(write_stub())
