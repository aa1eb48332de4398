"""The table of commands. The command line, the QGIS dialogs, `geohmm`'s functions and their checks follow it.

A command is one row here and one function of the same name, with the decorator `checked`.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, TypeVar, cast

from msgspec import Meta
from msgspec.structs import replace

from geohmm.options import (
    METHODS,
    Classes,
    Count,
    Fitting,
    InputOptions,
    Method,
    Option,
    OutputOptions,
    Running,
    check_options,
    options_of,
)

Function = TypeVar("Function", bound=Callable[..., Any])


class Command:
    r"""One command, with its options in the order that help lists them.

    Parameters
    ----------
    home
        The module that has its function.
    help
        Its help page. What follows a line with `\b` is not wrapped, and is left out of the QGIS dialog.
    has_sections
        Whether its help lists the options under the headings of `SECTIONS`.
    spelt_out
        Whether the signature, the docstring and the stub spell out the function's `**options`.
    """

    def __init__(
        self,
        home: str,
        help: str,
        *,
        has_sections: bool = False,
        spelt_out: bool = False,
        **options: Option,
    ) -> None:
        self.home, self.help, self.options = home, inspect.cleandoc(help), options
        self.has_sections, self.spelt_out = has_sections, spelt_out


def checked(function: Function) -> Function:
    """Check a function's arguments against the command of its name, before it runs."""
    command, written = COMMANDS[function.__name__], inspect.signature(function)
    named = [
        parameter for parameter in written.parameters.values() if parameter.kind != parameter.VAR_KEYWORD
    ]
    others = {name: option for name, option in command.options.items() if name not in written.parameters}
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        for name, option in others.items()
    ]
    signature = written.replace(parameters=named + keywords)

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        return function(**check_options(command.options, signature.bind(*arguments, **options).arguments))

    if command.spelt_out:
        call.__signature__ = signature  # type: ignore[attr-defined]
        described = "".join(f"\n{name}\n    {option.help}" for name, option in others.items())
        call.__doc__ = f"{inspect.getdoc(function)}\n\nOther Parameters\n----------------{described}"
    return cast(Function, call)


SECTIONS = {
    "Classes": options_of(Classes),
    "Input": options_of(InputOptions),
    "Method": options_of(Method, *METHODS.values()),
    "Fitting": options_of(Fitting),
    "Output": options_of(OutputOptions),
    "Running": options_of(Running),
}
SEGMENT: dict[str, Any] = {name: option for options in SECTIONS.values() for name, option in options.items()}


def _from_segment(*names: str) -> dict[str, Any]:
    return {name: SEGMENT[name] for name in names}


def _output(help: str, kind: str = "file", *, required: bool = True) -> Option:
    return Option("FILE", help, writes=kind, required=required)


def _raster(metavar: str) -> Option:
    return Option(metavar, reads="raster", positional=True, required=True)


def _zones(help: str) -> Option:
    return Option("FILE", help, reads="layer")


INPUT = replace(_raster("INPUT..."), repeats=True, takes="_Scene")
MAP = _raster("MAP")
NEW_MAP = _output("The new map: .tif or .zarr.", "raster")
NODATA = replace(
    SEGMENT["nodata"],
    help="A value of the map that marks gaps, besides any that it declares; nan if every value is a class.",
)
ZONE_FIELD = Option("NAME", "The field that names the zones.", field_of="zones")
REFERENCE = Option("FILE", "Points, polygons or a label raster with the true classes.", reads="layer")
FIELD = Option("NAME", "The reference's field that holds the true class.", field_of="reference")
MATCH = Option(
    "",
    "Pair the map's clusters with the reference's classes for the best agreement.",
    bool,
    False,
    needs=("reference",),
)
CO, OVERWRITE = SEGMENT["co"], SEGMENT["overwrite"]
PARCELS = Option("FILE", "Polygons or points.", reads="vector")
READING = _from_segment(*SECTIONS["Input"], "threads", "workers", "scheduler", "overwrite")
ABOUT_THE_IMAGE: dict[str, Any] = {
    name: replace(option, needs=("image",)) for name, option in SECTIONS["Input"].items() if name != "nodata"
}

# Help lists these options first, and the commands under these headings.
EVERYDAY = (
    "output", "train", "field", "classes", "model", "legend", "parcels", "aoi", "season", "min_area",
    "confidence", "overwrite",
)  # fmt: skip
JOBS = {
    "Make a map": ("demo", "segment", "fit", "extract", "years"),
    "Look at images": ("info", "composite", "series", "phenology", "fields"),
    "Tidy a map": ("recode", "sieve", "polygonize"),
    "Measure and publish": ("areas", "sample", "assess", "parcels", "change", "report"),
    "Set up": ("qgis_plugin",),
}

COMMANDS = {
    "demo": Command(
        "geohmm.api.demo",
        """Generate a cloudy season on a farm, map it, and print areas and accuracy.

        \b
        Example:
          geohmm demo first-map
        """,
        folder=Option("[FOLDER]", writes="folder", positional=True),
        overwrite=OVERWRITE,
    ),
    "segment": Command(
        "geohmm.api.segment",
        """Turn a scene or a season into a label map.

        \b
        Examples:
          geohmm segment 2024/*.tif -o crops.tif --train fields.gpkg --field crop
          geohmm segment LC08_L2SP_229082/ -o clusters.tif --classes 6
        """,
        has_sections=True,
        spelt_out=True,
        input=INPUT,
        output=_output("The map: a .tif or .zarr.", "raster"),
        **SEGMENT,
    ),
    "fit": Command(
        "geohmm.api.segment",
        """Fit a model, to apply to other scenes with `segment --model`.

        \b
        Example:
          geohmm fit scene.tif -o model.json --train fields.gpkg --field crop
        """,
        has_sections=True,
        spelt_out=True,
        input=INPUT,
        output=_output("The model: a .json."),
        **{name: option for name, option in SEGMENT.items() if name not in SECTIONS["Output"]},
    ),
    "extract": Command(
        "geohmm.api.segment",
        """Keep labelled pixels with their series, to pool training across scenes and years.

        \b
        Example:
          geohmm extract 2023/*.tif --train fields_2023.gpkg -o 2023.parquet
          geohmm segment 2024/*.tif --train 2023.parquet --train fields_2024.gpkg -o crops.tif
        """,
        spelt_out=True,
        input=INPUT,
        output=_output("The samples: a .parquet."),
        train=replace(
            SEGMENT["train"], help="Labelled polygons or points, or a label raster; may be repeated."
        ),
        **_from_segment("field", "legend", "seed"),
        **READING,
    ),
    "fields": Command(
        "geohmm.api.fields",
        """Find the boundaries of fields, without labels.

        \b
        Example:
          geohmm fields 2024/*.tif -o fields.gpkg
          geohmm segment 2024/*.tif --train survey.gpkg --parcels fields.gpkg -o crops.tif
        """,
        spelt_out=True,
        input=INPUT,
        output=_output("The polygons: .gpkg, .parquet, .shp or .geojson.", "vector"),
        min_area=replace(SEGMENT["min_area"], help="Merge smaller fields into others.  [default: 20 pixels]"),
        **_from_segment("chunks"),
        **READING,
    ),
    "series": Command(
        "geohmm.api.curves",
        """Write what was observed in each parcel or at each point, date by date.

        \b
        Example:
          geohmm series 2024/*.tif --parcels register.gpkg --bands ndvi -o series.csv
        """,
        spelt_out=True,
        input=INPUT,
        parcels=replace(PARCELS, required=True),
        output=_output("The table: .parquet, .csv, .xlsx or .json.", "table"),
        **READING,
    ),
    "phenology": Command(
        "geohmm.api.curves",
        """Find when growth starts, peaks and ends, and count its cycles.

        \b
        Examples:
          geohmm phenology 2024/*.tif -o phenology.tif
          geohmm phenology 2024/*.tif --parcels register.gpkg -o phenology.gpkg
        """,
        spelt_out=True,
        input=INPUT,
        output=_output(
            "A .tif or .zarr; with --parcels a layer such as .gpkg, or .csv, .xlsx or .json.", "table"
        ),
        parcels=PARCELS,
        **READING,
    ),
    "composite": Command(
        "geohmm.api.curves",
        """Make cloud-free images, for the season or for every so many days.

        \b
        Example:
          geohmm composite 2024/*.tif --every 30 -o monthly.tif
        """,
        spelt_out=True,
        input=INPUT,
        output=_output("The images: a .tif or .zarr.", "raster"),
        every=Option("DAYS", "Make an image for each period of this length.", Count),
        co=CO,
        **READING,
    ),
    "info": Command(
        "geohmm.io.scene.info",
        """Show what is recognised in the input: bands, grid, masks and valid share.

        \b
        geohmm info LC08_L2SP_229082_20240115_20240124_02_T1.tar
        geohmm info ndvi_*.tif --aoi district.gpkg
        geohmm info season/ -o bands.csv
        """,
        input=INPUT,
        output=_output(
            "Write the band table as .csv, to correct it and give it as the input.", required=False
        ),
        **_from_segment(*SECTIONS["Input"], "overwrite"),
    ),
    "areas": Command(
        "geohmm.analysis.areas",
        """Ground hectares of each class.

        \b
        Examples:
          geohmm areas map.tif
          geohmm areas map.tif --zones districts.gpkg --zone-field name -o areas.csv
          geohmm areas map.tif --reference points.gpkg
        """,
        labels=MAP,
        zones=_zones("Polygons, such as districts, to give areas for."),
        zone_field=ZONE_FIELD,
        reference=replace(
            REFERENCE,
            help="Labelled points or segments from `geohmm sample`: adds corrected areas with 95% intervals.",
        ),
        field=replace(FIELD, remedy="add that, or use --zone-field"),
        nodata=NODATA,
        output=_output(
            "The table as .csv, .xlsx or .json, or the zones with their areas as .gpkg.",
            "table",
            required=False,
        ),
        overwrite=OVERWRITE,
    ),
    "assess": Command(
        "geohmm.analysis.accuracy",
        """Confusion matrix, kappa and accuracy against reference data.

        Points are taken as a random sample, and give area-weighted figures with 95% intervals.

        \b
        Examples:
          geohmm assess map.tif --reference points.gpkg
          geohmm assess clusters.tif --reference truth.tif --match --json
        """,
        labels=MAP,
        reference=replace(REFERENCE, required=True),
        field=FIELD,
        match=MATCH,
        zones=_zones("Assess only within these polygons, as for `sample --zones`."),
        nodata=NODATA,
        json=Option("", "Print JSON instead of a table.", bool, False),  # the function prints nothing
    ),
    "sample": Command(
        "geohmm.analysis.survey.sample_selection",
        """Draw a stratified random sample of points or segments to label.

        Fill in their `reference` field in a GIS, then pass them to `areas` or `assess` as --reference.

        \b
        Examples:
          geohmm sample map.tif -n 600 -o points.gpkg
          geohmm sample map.tif --zones districts.gpkg --confidence confidence.tif -o points.gpkg
          geohmm sample map.tif --target-se 0.01 -o points.gpkg
          geohmm sample map.tif --segments 500 -n 60 -o segments.gpkg
        """,
        labels=MAP,
        output=_output("The points: .gpkg, .shp, .geojson, .parquet, .csv or .xlsx.", "vector"),
        n=Option("N", "Points or segments in all.  [default: 500 points, or 50 segments]", int),
        segments=Option(
            "METRES", "Draw squares of this side, to survey whole.", Annotated[float, Meta(gt=0)]
        ),
        zones=_zones("Polygons, such as districts: sample only these, nodata too; small ones get more."),
        zone_field=ZONE_FIELD,
        confidence=Option(
            "FILE", "Confidence or probabilities: more points where they are low.", reads="raster"
        ),
        target_se=Option("SHARE", "Instead of -n: standard error of overall accuracy.", float),
        expected_accuracy=Option("SHARE", "For --target-se.", float, 0.8, needs=("target_se",)),
        min_per_class=Option("N", "Floor for rare classes.  [default: 50, if -n allows]", int),
        seed=replace(SEGMENT["seed"], help="The same seed draws the same points."),
        nodata=NODATA,
        overwrite=OVERWRITE,
    ),
    "parcels": Command(
        "geohmm.analysis.parcels",
        """One crop for each parcel, and whether it is the declared one.

        \b
        Examples:
          geohmm parcels map.tif --parcels register.gpkg -o crops.gpkg
          geohmm parcels probabilities.tif --parcels register.gpkg --declared crop -o checked.csv
        """,
        labels=_raster("MAP_OR_PROBABILITIES"),
        parcels=Option("FILE", "The parcels' polygons.", reads="vector", required=True),
        declared=Option("FIELD", "The declared crop: adds `agrees`.", field_of="parcels"),
        nodata=NODATA,
        output=_output("The parcels: .gpkg, .shp, .geojson, .parquet, .csv, .xlsx or .json.", "vector"),
        overwrite=OVERWRITE,
    ),
    "change": Command(
        "geohmm.analysis.change",
        """Ground hectares from each class of one map to each class of another.

        \b
        Examples:
          geohmm change 2023.tif 2024.tif -o change.csv --map change.tif
          geohmm change 2023.tif 2024.tif --zones districts.gpkg
        """,
        before=_raster("BEFORE"),
        after=_raster("AFTER"),
        zones=_zones("Polygons, such as districts, to give a table for each."),
        zone_field=ZONE_FIELD,
        nodata=NODATA,
        output=_output("The table: .csv, .xlsx or .json.", "table", required=False),
        map=_output("A change map, for `sample` and `areas`: .tif or .zarr.", "raster", required=False),
        co=replace(CO, needs=("map",)),
        overwrite=OVERWRITE,
    ),
    "years": Command(
        "geohmm.api.years",
        """Map several years together, from each year's class probabilities.

        It learns what follows what, so that one year's errors do not pass for change.

        \b
        Example:
          geohmm segment 2023/*.tif --train fields2023.gpkg -o map.tif --probabilities p2023.tif
          geohmm years p2021.tif p2022.tif p2023.tif -o maps
        """,
        spelt_out=True,
        inputs=replace(INPUT, takes="_Raster | _Years"),
        output=Option(
            "DIR",
            "The folder for a map of each year, transitions.csv and rotation.csv.",
            writes="folder",
            required=True,
        ),
        rotation=Option(
            "CSV|uniform", "Use this table of from, to and probability.  [default: learnt]", reads="table"
        ),
        **_from_segment("legend", "nodata", "mask", "aoi", "smoothing", "seed", "co", *SECTIONS["Running"]),
    ),
    "recode": Command(
        "geohmm.analysis.recode",
        """Name and merge classes, which turns clusters into crops.

        Values that share a name become one class, and the name `nodata` removes a value.

        \b
        Example:
          geohmm recode clusters.tif --legend crops.csv -o crops.tif
        \b
        with crops.csv:
          value,name,colour
          1,soybean,#1b9e77
          2,soybean,
          3,maize,gold
        """,
        labels=MAP,
        legend=Option(
            "CSV", "Columns value and name; new_value and colour if wanted.", reads="table", required=True
        ),
        nodata=NODATA,
        output=NEW_MAP,
        co=CO,
        overwrite=OVERWRITE,
    ),
    "sieve": Command(
        "geohmm.analysis.sieve",
        """Merge patches under a minimum area into their neighbours.

        \b
        Example:
          geohmm sieve map.tif --min-area 1 -o clean.tif
        """,
        labels=MAP,
        min_area=Option("HA", "The smallest patch to keep, in hectares.", float, required=True),
        nodata=NODATA,
        output=NEW_MAP,
        co=CO,
        overwrite=OVERWRITE,
    ),
    "polygonize": Command(
        "geohmm.analysis.polygons",
        """Turn a map into polygons with class names and hectares.

        \b
        Example:
          geohmm polygonize map.tif -o fields.gpkg
        """,
        labels=MAP,
        nodata=NODATA,
        output=_output("The polygons: .gpkg, .parquet, .shp or .geojson.", "vector"),
        overwrite=OVERWRITE,
    ),
    "report": Command(
        "geohmm.analysis.report.page",
        """Write one HTML page with the map, its areas and its accuracy.

        The options from --bands to --mosaic are about the image.

        \b
        Example:
          geohmm report map.tif --image 2024/*.tif --zones districts.gpkg --reference points.gpkg -o report.html
        """,  # noqa: E501
        labels=MAP,
        output=_output("The page: .html."),
        image=Option("INPUT...", "What was mapped, as given to `segment`.", reads="raster", repeats=True),
        **ABOUT_THE_IMAGE,
        zones=_zones("Polygons, such as districts: adds their table and maps."),
        zone_field=ZONE_FIELD,
        reference=REFERENCE,
        field=FIELD,
        match=MATCH,
        title=Option("TEXT", "The page's heading.  [default: the map's file name]"),
        nodata=NODATA,
        overwrite=OVERWRITE,
    ),
    "qgis_plugin": Command(
        "geohmm.cli.qgis_plugin",
        """Write a plugin that puts these commands in QGIS's Processing toolbox.

        \b
        Example:
          geohmm qgis-plugin -o geohmm.zip
        """,
        output=_output("The plugin: a .zip."),
        overwrite=OVERWRITE,
    ),
}
