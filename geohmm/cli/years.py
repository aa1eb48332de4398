"""`geohmm years`."""

from typing import Any

import click

from geohmm.cli.options import declared, file_option, given, inputs_argument, verbosity_options
from geohmm.options import YEARS


@click.command()
@inputs_argument
@file_option(
    "-o",
    "--output",
    kind="folder",
    writes=True,
    required=True,
    metavar="DIR",
    help="The folder for a map of each year, transitions.csv and rotation.csv.",
)
@declared(YEARS)
@verbosity_options
def years(inputs: tuple[str, ...], **options: Any) -> None:
    """Map several years together, from each year's class probabilities.

    It learns what follows what, so that one year's errors do not pass for change.

    \b
    Example:
      geohmm segment 2023/*.tif --train fields2023.gpkg -o map.tif --probabilities p2023.tif
      geohmm years p2021.tif p2022.tif p2023.tif -o maps
    """
    import geohmm

    click.echo(geohmm.years(inputs, **given(options)))
