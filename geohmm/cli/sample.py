"""`geohmm sample`."""

import logging
from typing import Any

import click

from geohmm.cli.labels import map_argument, nodata_option, zone_options
from geohmm.cli.options import file_option, output_option, overwrite_option, verbosity_options


@click.command()
@map_argument
@output_option("The points: .gpkg, .shp, .geojson, .parquet or .csv.", kind="vector")
@click.option("-n", type=int, metavar="N", help="Points in all.  [default: 500]")
@zone_options("Polygons, such as districts: sample only these, nodata too; small ones get more.")
@file_option(
    "--confidence", kind="raster", help="Confidence or probabilities: more points where they are low."
)
@click.option(
    "--target-se", type=float, metavar="SHARE", help="Instead of -n: standard error of overall accuracy."
)
@click.option("--expected-accuracy", default=0.8, metavar="SHARE", show_default=True, help="For --target-se.")
@click.option(
    "--min-per-class", type=int, metavar="N", help="Floor for rare classes.  [default: 50, if -n allows]"
)
@click.option(
    "--seed", default=0, metavar="N", show_default=True, help="The same seed draws the same points."
)
@nodata_option
@overwrite_option
@verbosity_options
def sample(**options: Any) -> None:
    """Draw a stratified random sample of points to label.

    GapFill in their `reference` field in a GIS, then pass them to `areas` or `assess` as --reference.

    \b
    Examples:
      geohmm sample map.tif -n 600 -o points.gpkg
      geohmm sample map.tif --zones districts.gpkg --confidence confidence.tif -o points.gpkg
      geohmm sample map.tif --target-se 0.01 -o points.gpkg
    """
    from geohmm.analysis.survey.sample_selection import sample

    points = sample(**options)
    logging.getLogger("geohmm").info(
        "Wrote %d points to %s. Enter each one's true class in the field `reference`.",
        len(points),
        options["output"],
    )
