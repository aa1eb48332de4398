"""`geohmm report`."""

from typing import Any

import click

from geohmm.cli.labels import map_argument, match_option, nodata_option, reference_options, zone_options
from geohmm.cli.options import File, declared, given, output_option, overwrite_option, verbosity_options
from geohmm.options import SECTIONS


# The shell turns `--image 2024/*.tif` into one value and further arguments.
@click.command(context_settings={"allow_extra_args": True})
@map_argument
@output_option("The page: .html.")
@click.option(
    "--image",
    type=File("raster"),
    metavar="INPUT...",
    multiple=True,
    help="What was mapped, as given to `segment`.",
)
@declared(option for option in SECTIONS["Input"] if option.name != "nodata")
@zone_options("Polygons, such as districts: adds their table and maps.")
@reference_options("Points, polygons or a label raster with the true classes.")
@match_option
@click.option("--title", metavar="TEXT", help="The page's heading.  [default: the map's file name]")
@nodata_option
@overwrite_option
@verbosity_options
@click.pass_context
def report(context: click.Context, /, image: tuple[str, ...], **options: Any) -> None:
    """Write one HTML page with the map, its areas and its accuracy.

    The options from --bands to --mosaic are about the image.

    \b
    Example:
      geohmm report map.tif --image 2024/*.tif --zones districts.gpkg --reference points.gpkg -o report.html
    """
    from geohmm.analysis.report.page import report

    if context.args and not image:
        raise click.UsageError(
            f"report takes one map, and {context.args[0]} is a second; images follow --image"
        )
    if context.args and len(image) > 1 and options["dates"]:
        raise click.UsageError("--dates needs the images in order; list them all after one --image")
    report(image=[*image, *context.args] or None, **given(options))
