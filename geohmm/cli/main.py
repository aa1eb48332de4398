"""The `geohmm` command."""

import atexit
import gc
import logging
import os
import re
import sys

import click

from geohmm.cli.areas import areas
from geohmm.cli.assess import assess
from geohmm.cli.change import change
from geohmm.cli.console import guard_console
from geohmm.cli.demo import demo
from geohmm.cli.extract import extract
from geohmm.cli.info import info
from geohmm.cli.parcels import parcels
from geohmm.cli.polygonize import polygonize
from geohmm.cli.qgis_plugin import command as qgis_plugin
from geohmm.cli.recode import recode
from geohmm.cli.report import report
from geohmm.cli.sample import sample
from geohmm.cli.segment import fit, segment
from geohmm.cli.sieve import sieve
from geohmm.cli.stopping import stop_on_signals
from geohmm.cli.years import years
from geohmm.errors import GeohmmError
from geohmm.version import __version__

# How the system, GDAL, Python and the linker say it without a MemoryError.
_NO_MEMORY = re.compile(
    r"(?i)cannot allocate|start new thread|failed to map segment|bad_alloc|not enough memory"
)


class Commands(click.Group):
    """Reports bad input as one line."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            error.ctx = None  # or click prints the usage too
            raise
        except Exception as error:
            if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
                remedy = "close other programs, lower --threads or --chunks, or map a part with --aoi"
                raise click.ClickException(f"there is not enough memory; {remedy}") from error
            if isinstance(error, GeohmmError):
                raise click.ClickException(" ".join(str(error).split())) from error
            raise


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Label maps and crop areas from satellite scenes."""
    # Imports make a million objects that live to the end; searching them for cycles took a fifth of start-up.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("geohmm")
    log.setLevel(logging.INFO)
    notes, tables = log.handlers = [logging.StreamHandler(), logging.StreamHandler(sys.stdout)]
    notes.addFilter(lambda record: record.name != "geohmm.tables")
    tables.addFilter(logging.Filter("geohmm.tables"))


def program() -> None:
    """`main` in a process of its own, whose signals and stderr it may take over."""
    guard_console()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # runs use one, and the others spin during imports
    stop_on_signals()
    # What goes wrong on a cluster reaches the user as one line of ours.
    logging.getLogger("distributed").addHandler(logging.NullHandler())
    logging.getLogger("distributed").propagate = False
    main(prog_name="geohmm")


for _command in (
    demo, segment, fit, extract, info, areas, assess, sample, parcels, change, years,
    recode, sieve, polygonize, report, qgis_plugin,
):  # fmt: skip
    main.add_command(_command)
