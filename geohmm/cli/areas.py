"""`geohmm areas`."""

from typing import Any

import click

from geohmm.cli.labels import map_argument, nodata_option, reference_options, zone_options
from geohmm.cli.options import output_option, overwrite_option, verbosity_options


@click.command()
@map_argument
@zone_options("Polygons, such as districts, to give areas for.")
@reference_options("Labelled points from `geohmm sample`: adds corrected areas with 95% intervals.")
@nodata_option
@output_option(
    "The table as .csv or .json, or the zones with their areas as .gpkg.", kind="table", required=False
)
@overwrite_option
@verbosity_options
def areas(**options: Any) -> None:
    """Ground hectares of each class.

    \b
    Examples:
      geohmm areas map.tif
      geohmm areas map.tif --zones districts.gpkg --zone-field name -o areas.csv
      geohmm areas map.tif --reference points.gpkg
    """
    from geohmm.analysis.areas import areas, format_areas

    table = areas(**options)
    if options["output"] is None or options["zones"] is None:
        click.echo(format_areas(table))
