"""`geohmm change`."""

from typing import Any

import click

from geohmm.cli.labels import nodata_option, zone_options
from geohmm.cli.options import (
    File,
    creation_option,
    file_option,
    output_option,
    overwrite_option,
    verbosity_options,
)


@click.command()
@click.argument("before", type=File("raster"))
@click.argument("after", type=File("raster"))
@zone_options("Polygons, such as districts, to give a table for each.")
@nodata_option
@output_option("The table: .csv or .json.", kind="table", required=False)
@file_option(
    "--map", kind="raster", writes=True, help="A change map, for `sample` and `areas`: .tif or .zarr."
)
@creation_option
@overwrite_option
@verbosity_options
def change(**options: Any) -> None:
    """Ground hectares from each class of one map to each class of another.

    \b
    Examples:
      geohmm change 2023.tif 2024.tif -o change.csv --map change.tif
      geohmm change 2023.tif 2024.tif --zones districts.gpkg
    """
    from geohmm.analysis.change import change, format_change

    table = change(**options)
    if options["output"] is None or options["zones"] is None:
        click.echo(format_change(table))
