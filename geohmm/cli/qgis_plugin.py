"""Write the QGIS plugin: its code, and the table of commands as plain data for its dialogs."""

import json
import os
import re
import sys
import zipfile
from importlib.resources import files
from typing import Any

from msgspec.structs import asdict

from geohmm.commands import COMMANDS, SECTIONS, Command, checked
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, staged
from geohmm.options import Option, flag
from geohmm.qgis.process import OF_THE_INTERPRETER
from geohmm.version import __version__

# Options that most runs leave alone.
_ADVANCED = {*SECTIONS["Method"], *SECTIONS["Fitting"], *SECTIONS["Running"]} - {"overwrite"}
_ADVANCED |= {"co", "nodata", "priors", "holdout", "from_probabilities"}
_FOLDER = "geohmm_qgis"
_METADATA = f"""[general]
name=geohmm
version={__version__}
qgisMinimumVersion=3.22
qgisMaximumVersion=4.99
description=Label maps and crop areas from satellite scenes
about=Adds geohmm's commands to the Processing toolbox. They run in geohmm's own Python.
author=geohmm
category=Analysis
hasProcessingProvider=yes
"""


@checked
def qgis_plugin(output: PathLike, *, overwrite: bool = False) -> None:
    """Write a QGIS plugin that adds geohmm's commands to the Processing toolbox.

    The plugin runs them with the Python that wrote it, so QGIS's own needs nothing.

    Parameters
    ----------
    output
        A .zip, for Plugins > Manage and Install Plugins > Install from ZIP.
    overwrite
        Replace an earlier file.

    Returns
    -------
    None

    Examples
    --------
    >>> geohmm.qgis_plugin("geohmm.zip")
    """
    if not os.fspath(output).lower().endswith(".zip"):
        raise GeohmmError(f"QGIS installs plugins from zip files, so end the name {output} in .zip")
    contents = {
        "python": sys.executable,
        "environment": {name: os.environ[name] for name in OF_THE_INTERPRETER if name in os.environ},
        "commands": [_describe(name, command) for name, command in COMMANDS.items() if name != "qgis_plugin"],
    }
    with staged(output, overwrite=overwrite) as scratch, zipfile.ZipFile(scratch, "w") as plugin:
        plugin.writestr(f"{_FOLDER}/metadata.txt", _METADATA)
        plugin.writestr(f"{_FOLDER}/commands.json", json.dumps(contents, indent=1))
        for module in files("geohmm.qgis").iterdir():
            if module.name.endswith(".py"):
                plugin.writestr(f"{_FOLDER}/{module.name}", module.read_bytes())


def _describe(name: str, command: Command) -> dict[str, Any]:
    paragraphs = command.help.partition("\b")[0].strip().split("\n\n")
    return {
        "name": name.replace("_", "-"),
        "help": [" ".join(paragraph.split()) for paragraph in paragraphs],
        "parameters": [_describe_option(*pair) for pair in command.options.items()],
    }


def _describe_option(name: str, option: Option) -> dict[str, Any]:
    """Return an option as plain data, with its name in the dialog and its kind of file or value."""
    described = asdict(option) | {
        "type": None,  # JSON cannot hold it
        "choices": list(option.choices),
        "name": name.upper(),
        "flag": flag(name),
        "kind": option.reads or option.writes or option.plain_type.__name__,
        "advanced": name in _ADVANCED,
    }
    if option.positional:
        described.update(name=re.sub(r"\W", "", option.metavar), flag="")
    if option.choices:
        described["help"] = f"{', '.join(option.choices)}. {option.help}"
    return described
