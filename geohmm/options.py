"""The options of `segment` and `fit`, from which both the commands and the functions take theirs."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from geohmm.choices import EMISSIONS, METHODS, STARTS, Neighbours
from geohmm.declaration import Help, Option, options_of
from geohmm.limits import MAX_CLASSES

Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]


class Classes(Struct, frozen=True):
    """What the classes are."""

    train: Annotated[
        Any,
        Help(
            "FILE",
            "Labelled polygons or points, a label raster, or samples from `extract`; may be repeated.",
            reads="layer",
            repeats=True,
        ),
    ] = None
    field: Annotated[
        str | None, Help("NAME", "The attribute of --train that holds the class.", field_of="train")
    ] = None
    classes: Annotated[
        Annotated[int, Meta(ge=2, le=MAX_CLASSES)] | Literal["auto"] | None,
        Help("N|auto", "Find this many clusters, without training."),
    ] = None
    model: Annotated[Any, Help("FILE", "Apply a saved model.", reads="file")] = None
    legend: Annotated[Any, Help("CSV", "Names and colours of the classes.", reads="table")] = None
    from_probabilities: Annotated[bool, Help("", "The input has one probability band a class.")] = False
    priors: Annotated[
        Any, Help("PRIORS", "equal, training, or a weight for each class: 5,3,1.  [default: chosen]")
    ] = None
    holdout: Annotated[
        Annotated[float, Meta(ge=0, lt=1)] | None,
        Help("SHARE", "Keep this share of the fields back, and report accuracy on them."),
    ] = None


class Input(Struct, frozen=True):
    """What to read. `open_scene` takes the same."""

    bands: Annotated[Any, Help("LIST", "Bands or indices, by name or number: red,nir,ndvi or 1-5,7.")] = None
    nodata: Annotated[float | None, Help("VALUE", "A stored value that marks gaps.")] = None
    mask: Annotated[
        Any,
        Help(
            "FILE[:BAND]",
            "Leave out these polygons or non-zero pixels; 'none' keeps a product's clouds.",
            reads="layer",
        ),
    ] = None
    aoi: Annotated[
        Any, Help("FILE|BOUNDS", "Map only these polygons, or west,south,east,north.", reads="vector")
    ] = None
    dates: Annotated[Any, Help("D1,D2,...", "The inputs' dates, where names and metadata lack them.")] = None
    season: Annotated[Any, Help("START/END", "Use only these dates: 2024-03-01/2024-10-31.")] = None
    mosaic: Annotated[bool, Help("", "Join scenes side by side; do not stack them as dates.")] = False


class Method(Struct, frozen=True):
    """The decoder, the emission and the filter. Each decoder has options of its own too."""

    method: Annotated[str | None, Help("NAME", "The decoder.  [default: bp]", choices=(*METHODS,))] = None
    emission: Annotated[
        Any, Help("NAME", "The density of each class.  [default: mixture]", choices=(*EMISSIONS,))
    ] = None
    denoise: Annotated[
        bool | None,
        Help("", "Average each pixel with neighbours like it.  [default: on for bp with mixture]"),
    ] = None
    domain_conversion: Annotated[bool, Help("", "Instead, filter each band by the papers' weights.")] = False
    neighbours: Neighbours = None


class Fitting(Struct, frozen=True):
    """How parameters are learnt."""

    seed: Annotated[int, Meta(ge=0), Help("N", "Of every random choice.")] = 0
    init: Annotated[
        Any, Help("NAME|MAP", f"How clusters start ({', '.join(STARTS)}), or a map to start from.")
    ] = None
    max_iter: Annotated[int, Meta(ge=1), Help("N", "Iterations in each stage, at most.")] = 150
    tol: Annotated[Share, Help("SHARE", "Stop when less than this share of labels changes.")] = 0.001
    fit_on: Annotated[
        Literal["sample", "all"],
        Help("NAME", "Converge on windows first, or not.", choices=("sample", "all")),
    ] = "sample"
    adapt: Annotated[bool, Help("", "Fit trained or saved emissions to the scene too.")] = False
    update: Annotated[
        Literal["soft", "hard", "none"],
        Help(
            "NAME",
            "Learn from probabilities or labels, or leave emissions as they start.",
            choices=("soft", "hard", "none"),
        ),
    ] = "soft"


class Output(Struct, frozen=True):
    """What is made besides the map. `fit` has none of these."""

    reject: Annotated[Share | None, Help("CONFIDENCE", "Mark pixels with less confidence as rejected.")] = (
        None
    )
    reject_unknown: Annotated[bool, Help("", "Mark ground that resembles no class as rejected.")] = False
    min_area: Annotated[
        Annotated[float, Meta(ge=0)] | None, Help("HECTARES", "Merge smaller patches into their neighbours.")
    ] = None
    confidence: Annotated[Any, Help("FILE", "Also write each label's probability.", writes="raster")] = None
    probabilities: Annotated[Any, Help("FILE", "Also write every class's probability.", writes="raster")] = (
        None
    )
    review: Annotated[
        Any, Help("FILE", "Also write suspect labels, and places to label next: a .gpkg.", writes="vector")
    ] = None
    save_model: Annotated[Any, Help("FILE", "Also write the model: a .json.", writes="file")] = None
    co: Annotated[
        Any, Help("KEY=VALUE", "A creation option of GDAL's COG driver; may be repeated.", repeats=True)
    ] = None


class Running(Struct, frozen=True):
    """Where the work is done, which never changes the map."""

    checkpoint: Annotated[Any, Help("DIR", "Keep progress here, and resume from it.", reads="folder")] = None
    chunks: Annotated[Count | None, Help("PIXELS", "The side of a task's window.  [default: 1024]")] = None
    threads: Annotated[
        Count | None, Help("N", "Threads, for each worker if there are any.  [default: all cores]")
    ] = None
    workers: Annotated[Count | None, Help("N", "Run in this many local processes.")] = None
    scheduler: Annotated[str | None, Help("ADDRESS", "Run on a Dask cluster.")] = None
    overwrite: Annotated[bool, Help("", "Replace outputs that exist.")] = False


def _distinct(*groups: type[Struct]) -> list[Option]:
    return list({option.name: option for group in groups for option in options_of(group)}.values())


SECTIONS = {
    "Classes": _distinct(Classes),
    "Input": _distinct(Input),
    "Method": _distinct(Method, *METHODS.values()),
    "Fitting": _distinct(Fitting),
    "Output": _distinct(Output),
    "Running": _distinct(Running),
}

FITTING = [option for heading, options in SECTIONS.items() if heading != "Output" for option in options]

_FOR_EXTRACT = {"train", "field", "legend", "seed", "threads", "workers", "scheduler", "overwrite"}
_LABELS = Help(
    "FILE", "Labelled polygons or points, or a label raster; may be repeated.", "layer", repeats=True
)
EXTRACTING = [
    option._replace(help=_LABELS) if option.name == "train" else option
    for heading, options in SECTIONS.items()
    for option in options
    if heading == "Input" or option.name in _FOR_EXTRACT
]

_FOR_YEARS = {
    "legend", "nodata", "mask", "aoi", "smoothing", "seed", "co", "checkpoint", "chunks", "threads", "workers", "scheduler",
    "overwrite",
}  # fmt: skip
_ROTATION = Help(
    "CSV|uniform", "Use this table of from, to and probability.  [default: learnt]", reads="table"
)

YEARS = [
    Option("rotation", None, Any, _ROTATION),
    *(option for options in SECTIONS.values() for option in options if option.name in _FOR_YEARS),
]
