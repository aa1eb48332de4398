"""`geohmm extract`."""

import logging
from typing import Any

import click

from geohmm.cli.options import declared, given, inputs_argument, output_option, verbosity_options
from geohmm.options import EXTRACTING


@click.command()
@inputs_argument
@output_option("The samples: a .parquet.")
@declared(EXTRACTING)
@verbosity_options
def extract(inputs: tuple[str, ...], **options: Any) -> None:
    """Keep labelled pixels with their series, to pool training across scenes and years.

    \b
    Example:
      geohmm extract 2023/*.tif --train fields_2023.gpkg -o 2023.parquet
      geohmm segment 2024/*.tif --train 2023.parquet --train fields_2024.gpkg -o crops.tif
    """
    from geohmm.api.segment import extract

    samples = extract(inputs, **given(options))
    logging.getLogger("geohmm").info(
        "Wrote %s pixels of %s fields to %s.",
        f"{len(samples):,}",
        f"{samples['field'].nunique():,}",
        options["output"],
    )
