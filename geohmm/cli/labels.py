"""Options that the commands on a finished map share."""

import click

from geohmm.cli.options import Decorator, Field, File, combine, file_option

map_argument = click.argument("labels", type=File("raster"), metavar="MAP")

nodata_option = click.option(
    "--nodata",
    type=float,
    metavar="VALUE",
    help="A value of the map that marks gaps, besides any that it declares; nan if every value is a class.",
)

match_option = click.option(
    "--match",
    is_flag=True,
    help="Pair the map's clusters with the reference's classes for the best agreement.",
)


def reference_options(help: str, *, required: bool = False) -> Decorator:
    return combine(
        file_option("--reference", kind="layer", required=required, help=help),
        click.option(
            "--field",
            type=Field("reference"),
            metavar="NAME",
            help="The reference's field that holds the true class.",
        ),
    )


def zone_options(help: str) -> Decorator:
    return combine(
        file_option("--zones", kind="vector", help=help),
        click.option(
            "--zone-field", type=Field("zones"), metavar="NAME", help="The field that names the zones."
        ),
    )
