"""`geohmm qgis-plugin`."""

import json
import logging
import os
import sys
import zipfile
from importlib.resources import files
from typing import Any

import click

from geohmm.cli.dialogs import describe
from geohmm.cli.options import output_option, overwrite_option, verbosity_options
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, staged
from geohmm.qgis.process import OF_THE_INTERPRETER
from geohmm.version import __version__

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
    from geohmm.cli.main import main

    if not os.fspath(output).lower().endswith(".zip"):
        raise GeohmmError(f"QGIS installs plugins from zip files, so end the name {output} in .zip")
    contents = {
        "python": sys.executable,
        "environment": {name: os.environ[name] for name in OF_THE_INTERPRETER if name in os.environ},
        "commands": [describe(other) for other in main.commands.values() if other is not command],
    }
    with staged(output, overwrite=overwrite) as scratch, zipfile.ZipFile(scratch, "w") as plugin:
        plugin.writestr(f"{_FOLDER}/metadata.txt", _METADATA)
        plugin.writestr(f"{_FOLDER}/commands.json", json.dumps(contents, indent=1))
        for module in files("geohmm.qgis").iterdir():
            if module.name.endswith(".py"):
                plugin.writestr(f"{_FOLDER}/{module.name}", module.read_bytes())


@click.command("qgis-plugin")
@output_option("The plugin: a .zip.")
@overwrite_option
@verbosity_options
def command(**options: Any) -> None:
    """Write a plugin that puts these commands in QGIS's Processing toolbox.

    \b
    Example:
      geohmm qgis-plugin -o geohmm.zip
    """
    qgis_plugin(**options)
    logging.getLogger("geohmm").info(
        "In QGIS, choose Plugins > Manage and Install Plugins > Install from ZIP, and pick %s.",
        options["output"],
    )
