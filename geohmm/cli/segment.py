"""`geohmm segment` and `geohmm fit`."""

from typing import Any

import click

import geohmm
from geohmm.cli.options import declared, given, inputs_argument, output_option, verbosity_options
from geohmm.options import FITTING, SECTIONS

HEADINGS = {options[0].name: heading for heading, options in SECTIONS.items()} | {"output": "Result"}


class Grouped(click.Command):
    """Lists its options under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: list[tuple[str, list[tuple[str, str]]]] = []
        for parameter in self.get_params(ctx):
            if parameter.name in HEADINGS:
                sections.append((HEADINGS[parameter.name], []))
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections[-1][1].append(record)
        for heading, records in sections:
            with formatter.section(heading):
                formatter.write_dl(records)


@click.command(cls=Grouped)
@inputs_argument
@output_option("The map: a .tif or .zarr.", kind="raster")
@declared(*SECTIONS.values())
@verbosity_options
def segment(inputs: tuple[str, ...], **options: Any) -> None:
    """Turn a scene or a season into a label map.

    \b
    Examples:
      geohmm segment 2024/*.tif -o crops.tif --train fields.gpkg --field crop
      geohmm segment LC08_L2SP_229082/ -o clusters.tif --classes 6
    """
    _run("segment", inputs, given(options))


@click.command(cls=Grouped)
@inputs_argument
@output_option("The model: a .json.")
@declared(FITTING)
@verbosity_options
def fit(inputs: tuple[str, ...], **options: Any) -> None:
    """Fit a model, to apply to other scenes with `segment --model`.

    \b
    Example:
      geohmm fit scene.tif -o model.json --train fields.gpkg --field crop
    """
    _run("fit", inputs, given(options))


def _run(function: str, inputs: tuple[str, ...], options: dict[str, Any]) -> None:
    getattr(geohmm, function)(inputs, **options)
