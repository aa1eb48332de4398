"""The `geohmm` command, built from the table of commands: it parses, calls the function and prints."""

import atexit
import gc
import json
import logging
import os
import re
import sys
from typing import Any

import click

import geohmm
from geohmm.cli.process import guard_console, stop_on_signals
from geohmm.commands import COMMANDS, EVERYDAY, JOBS, SECTIONS
from geohmm.errors import GeohmmError, log
from geohmm.options import Option, flag

# How the system, GDAL, Python and the linker say it without a MemoryError.
_NO_MEMORY = re.compile(
    r"(?i)cannot allocate|start new thread|failed to map segment|bad_alloc|not enough memory"
)
_FIRST = "Everyday options"
_HEADINGS = {name: heading for heading, names in {**SECTIONS, _FIRST: EVERYDAY}.items() for name in names}


def make_parameter(name: str, option: Option) -> click.Parameter:
    """Return the command-line form of an option.

    It has no default, so that only what was typed reaches the function. It collects repeats, since click
    would otherwise keep the last one and say nothing.
    """
    if option.positional:
        return click.Argument(
            [name], option.required, metavar=option.metavar, nargs=-1 if option.repeats else 1
        )
    flags, kind, help = [flag(name)], option.plain_type, option.help
    if name == "output":
        flags.insert(0, "-o")
    if option.choices:
        kind, help = (
            click.Choice(list(option.choices), case_sensitive=False),
            f"{', '.join(option.choices)}. {help}",
        )
    if kind is bool:
        if option.default is None:
            flags[0] += f"/--no-{name.replace('_', '-')}"
        return click.Option(flags, is_flag=True, multiple=True, help=help)
    if option.default is not None:
        help += f"  [default: {option.default}]"
    return click.Option(
        flags, type=kind, metavar=option.metavar, help=help, multiple=True, required=option.required
    )


class Subcommand(click.Command):
    """Runs one row of the table of commands."""

    def __init__(self, function: str) -> None:
        self.function, self.declared = function, COMMANDS[function]
        parameters = [
            *(make_parameter(name, option) for name, option in self.declared.options.items()),
            click.Option(["-q", "--quiet"], count=True, help="Print errors only."),
            click.Option(["-v", "--verbose"], count=True, help="Print each step."),
        ]
        super().__init__(
            function.replace("_", "-"), callback=self.run, params=parameters, help=self.declared.help
        )
        # The shell turns `--image 2024/*.tif` into one value and further arguments.
        self.allow_extra_args = "image" in self.declared.options

    def run(self, quiet: int, verbose: int, **typed: Any) -> None:
        log.setLevel(max(logging.DEBUG, logging.INFO + 20 * quiet - 10 * verbose))
        given = {name: self._value(name, value) for name, value in typed.items() if value not in (None, ())}
        if images := click.get_current_context().args:
            if "image" not in given:
                raise click.UsageError(
                    f"{self.name} takes one map, and {images[0]} is a second; images follow --image"
                )
            if len(given["image"]) > 1 and "dates" in given:
                raise click.UsageError("--dates needs the images in order; list them all after one --image")
            given["image"] += images
        as_json = given.pop("json", False)
        result = getattr(geohmm, self.function)(**given)
        if as_json:
            result = json.dumps(result.to_dict(), indent=2)
        print_result(self.function, result, given)

    def _value(self, name: str, typed: Any) -> Any:
        option = self.declared.options[name]
        if option.repeats:
            return list(typed)
        if option.positional:
            return typed
        if option.plain_type is not bool and len(typed) > 1:
            what = "file" if option.reads or option.writes else "value"
            raise click.UsageError(f"{flag(name)} is given {len(typed)} times; it takes one {what}")
        return typed[-1]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list] = {heading: [] for heading in (_FIRST, *SECTIONS, "Options")}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option):
                heading = _HEADINGS.get(str(parameter.name)) if self.declared.has_sections else None
                sections[heading or "Options"].append(parameter.get_help_record(ctx))
        _write_sections(formatter, sections)


def print_result(command: str, result: Any, given: dict[str, Any]) -> None:
    """Print what a command's function returned, if the command has anything to tell."""
    output = given.get("output")
    is_long = output is not None and "zones" in given  # such a table is left to its file
    match command:
        case "assess" | "info" | "years":
            click.echo(result)
        case "areas" if not is_long:
            from geohmm.analysis.areas import format_areas

            click.echo(format_areas(result))
        case "change" if not is_long:
            from geohmm.analysis.change import format_change

            click.echo(format_change(result))
        case "demo":
            click.echo()
            print_result("areas", result.areas, {})
            click.echo(f"\n{result.accuracy.headline}\nOpen {result.report} in a browser.")
        case "extract":
            log.info(f"Wrote {len(result):,} pixels of {result['field'].nunique():,} fields to {output}.")
        case "fields":
            log.info(f"Wrote {len(result):,} fields to {output}.")
        case "sample" if "segments" in given:
            log.info(
                f"Wrote {len(result)} segments to {output}. Split each by crop, and fill in `reference`."
            )
        case "sample":
            log.info(
                "Wrote %d points to %s. Enter each one's true class in the field `reference`.",
                len(result),
                output,
            )
        case "parcels":
            log.info(f"Wrote {len(result):,} parcels to {output}.")
            if given.get("declared"):
                agrees = result["agrees"].dropna()
                log.info(f"{agrees.sum():,} agree with the declared crop and {(~agrees).sum():,} do not.")
        case "qgis_plugin":
            log.info(
                "In QGIS, choose Plugins > Manage and Install Plugins > Install from ZIP, and pick %s.",
                output,
            )


def _write_sections(formatter: click.HelpFormatter, sections: dict[str, Any]) -> None:
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl(rows)


class Toolbox(click.Group):
    """Lists the commands by job, and reports bad input as one line."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {name: (name.replace("_", "-"), one.help.splitlines()[0]) for name, one in COMMANDS.items()}
        _write_sections(formatter, {job: [rows[name] for name in names] for job, names in JOBS.items()})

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


@click.group(
    cls=Toolbox,
    commands=list(map(Subcommand, COMMANDS)),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(geohmm.__version__)
def main() -> None:
    """Label maps and crop areas from satellite scenes."""
    # Imports make a million objects that live to the end; searching them for cycles took a fifth of start-up.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    notes, tables = log.handlers = [logging.StreamHandler(), logging.StreamHandler(sys.stdout)]
    notes.addFilter(lambda record: record.name != "geohmm.tables")
    tables.addFilter(logging.Filter("geohmm.tables"))


def program() -> None:
    """Run `main` in a process of its own, whose signals and stderr it may take over."""
    guard_console()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # runs use one, and the others spin during imports
    stop_on_signals()
    # What goes wrong on a cluster reaches the user as one line of ours.
    logging.getLogger("distributed").addHandler(logging.NullHandler())
    logging.getLogger("distributed").propagate = False
    main(prog_name="geohmm")
