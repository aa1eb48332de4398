"""How an option is declared and checked, and the options of `segment`, in typed groups.

Nothing heavy is imported here. Decoders and emissions are given by name, so that `--help` loads none.
"""

from collections.abc import Collection, Mapping
from types import NoneType
from typing import Annotated, Any, ClassVar, Literal, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import fields, replace

from geohmm.errors import GeohmmError

# Input past these limits is refused.
MAX_CLASSES = 250  # labels travel as one byte a pixel
MAX_BANDS = 4096
MAX_MODEL_BYTES = 512 * 2**20


class Option(Struct, frozen=True):
    """All that the command line, the QGIS dialog, the checks and the typed stub know of one option.

    In a group, an option is the last part of a field's annotation, and has that field's type and default.
    """

    metavar: str
    help: str = ""
    type: Any = Any  # values are converted to it, and refused if they cannot be
    default: Any = None
    choices: Collection[str] = ()
    repeats: bool = False
    required: bool = False  # on the command line; in Python the function's signature decides
    positional: bool = False
    reads: str = ""  # the kind of file: "raster", "vector", "layer" for either, "table", "folder" or "file"
    writes: str = ""
    field_of: str = ""  # the option whose layer has this attribute; it is needed too
    needs: tuple[str, ...] = ()  # without one of these options, this one would do nothing
    remedy: str = "drop it or add that"  # for an unmet need
    takes: str = ""  # the type that editors see, where the choices, the kind of file or `type` do not give it

    @property
    def plain_type(self) -> Any:
        """Return bool, int or float if every value is one, and otherwise str."""
        types = _types_in(self.type) - {NoneType, Meta, Option}
        return next((kind for kind in (bool, int, float) if types == {kind}), str)


def _types_in(annotation: Any) -> set[type]:
    if parts := get_args(annotation):
        return set().union(*map(_types_in, parts))
    return {annotation if isinstance(annotation, type) else type(annotation)}


def options_of(*groups: type[Struct]) -> dict[str, Option]:
    """Return the options of these groups by name."""
    return {
        field.name: replace(get_args(field.type)[-1], type=field.type, default=field.default)
        for group in groups
        for field in fields(group)
    }


def flag(name: str) -> str:
    """Return an option's name as it is typed on the command line."""
    return "-" * min(len(name), 2) + name.replace("_", "-")


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise GeohmmError(f"there is no {name} {value!r}; choose one of {', '.join(choices)}")


def check_options(options: Mapping[str, Option], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `given` values as their declared types, and refuse any that would be ignored.

    None stands for the default. Such values are left out, unless the option is required.
    """
    values = {
        name: _convert(name, value, options[name].type)
        for name, value in given.items()
        if value is not None or options[name].required
    }
    chosen = {name for name, value in values.items() if value is not None and value is not False}
    for name in sorted(chosen):
        option, value = options[name], values[name]
        if option.choices:
            if not isinstance(value, str):
                continue  # an object in place of a name, such as a classifier, has rules of its own
            check_choice(name, value, option.choices)
        needs = [other for other in (option.field_of, *option.needs) if other in options]
        if needs and chosen.isdisjoint(needs) and (option.default is None or value != option.default):
            raise GeohmmError(f"{flag(name)} needs {' or '.join(map(flag, needs))}; {option.remedy}")
    return values


def _convert(name: str, value: Any, kind: Any) -> Any:
    if type(value).__module__ == "numpy" and value.shape == ():
        value = value.item()
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).lower().replace("`float`", "a number").replace("`int`", "a whole number")
        raise GeohmmError(f"{flag(name)} cannot be {value!r}: {problem}; see --help") from error


Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Weight = Annotated[float, Meta(ge=0, le=100)]
Neighbours = Annotated[
    Literal[4, 8] | None, Option("4|8", "icm [8], local-posterior [4] and domain conversion [4].")
]


class Decoding(Struct, frozen=True, tag_field="method", forbid_unknown_fields=True):
    """A method with its options, as a model stores it."""

    decoder: ClassVar[str]

    @property
    def method(self) -> str:
        return str(self.__struct_config__.tag)


class BpOptions(Decoding, frozen=True, tag="bp"):
    decoder = "geohmm.methods.bp:BeliefPropagation"
    smoothing: Annotated[Weight, Option("FACTOR", "bp: more (2) or less (0.5) than the learnt strength.")] = (
        1.0
    )


class CepOptions(Decoding, frozen=True, tag="cep"):
    decoder = "geohmm.methods.mesh:Cep"
    directions: Annotated[Literal[1, 4], Option("1|4", "cep: sweep from one corner or from all.")] = 1


class PcvtOptions(Decoding, frozen=True, tag="pcvt"):
    decoder = "geohmm.methods.mesh:Pcvt"
    block: Annotated[int, Meta(ge=1, le=2048), Option("PIXELS", "pcvt: the side of a block.")] = 8
    paths: Annotated[int, Meta(ge=1, le=4096), Option("N", "pcvt: superstates kept for each diagonal.")] = 16


class IcmOptions(Decoding, frozen=True, tag="icm"):
    decoder = "geohmm.methods.icm:Icm"
    beta: Annotated[Weight | None, Option("BETA", "icm: the Potts weight.  [default: estimated]")] = None
    neighbours: Neighbours = None


class LocalPosteriorOptions(Decoding, frozen=True, tag="local-posterior"):
    decoder = "geohmm.methods.icm:LocalPosterior"
    neighbours: Neighbours = None


class MlOptions(Decoding, frozen=True, tag="ml"):
    decoder = "geohmm.methods.decoder:Decoder"


AnyDecoding = BpOptions | CepOptions | PcvtOptions | IcmOptions | LocalPosteriorOptions | MlOptions
METHODS: dict[str, type[AnyDecoding]] = {kind().method: kind for kind in get_args(AnyDecoding)}

STARTS = ("mixture", "kmeans", "random")
FAMILIES = ("gamma", "inverse-gaussian", "nakagami", "weibull")
SELECTORS = ("select-bayes", "select-ks", "select-kl")
EMISSIONS = {
    "mixture": "geohmm.model.emissions.mixture:Mixture",
    "normal": "geohmm.model.emissions.normal:Normal",
    **dict.fromkeys(FAMILIES + SELECTORS, "geohmm.model.emissions.univariate:Univariate"),
}
FITTED_HERE = ("train", "classes")  # the sources of classes whose emissions are fitted in the run


class Classes(Struct, frozen=True):
    """What the classes are."""

    train: Annotated[
        Any,
        Option(
            "FILE",
            "Labelled polygons or points, a label raster, or samples from `extract`; may be repeated.",
            reads="layer",
            repeats=True,
            takes="_Layer | DataFrame",
        ),
    ] = None
    field: Annotated[
        str | None, Option("NAME", "The attribute of --train that holds the class.", field_of="train")
    ] = None
    classes: Annotated[
        Annotated[int, Meta(ge=2, le=MAX_CLASSES)] | Literal["auto"] | None,
        Option("N|auto", "Find this many clusters, without training."),
    ] = None
    model: Annotated[Any, Option("FILE", "Apply a saved model.", reads="file", takes="_Path | Model")] = None
    legend: Annotated[
        Any,
        Option(
            "CSV",
            "Names and colours of the classes.",
            reads="table",
            takes="_Table | Mapping[int, str] | Legend",
        ),
    ] = None
    from_probabilities: Annotated[bool, Option("", "The input has one probability band a class.")] = False
    priors: Annotated[
        Any,
        Option(
            "PRIORS",
            "equal, training, or a weight for each class: 5,3,1.  [default: chosen]",
            takes="str | Sequence[float] | ndarray",
        ),
    ] = None
    previous: Annotated[
        Any,
        Option(
            "MAP",
            "Last year's map, on any grid, as a prior.",
            reads="raster",
            needs=("train", "model", "from_probabilities"),
        ),
    ] = None
    rotation: Annotated[
        Any,
        Option(
            "CSV",
            "A table of from, to and probability.  [default: learnt]",
            reads="table",
            needs=("previous",),
        ),
    ] = None
    holdout: Annotated[
        Annotated[float, Meta(ge=0, lt=1)] | None,
        Option("SHARE", "Keep this share of the fields back, and report accuracy on them.", needs=("train",)),
    ] = None


class InputOptions(Struct, frozen=True):
    """What to read. `open_scene` takes the same."""

    bands: Annotated[
        Any,
        Option(
            "LIST",
            "Bands or indices, by name or number: red,nir,ndvi or 1-5,7.",
            takes="str | int | Sequence[str | int]",
        ),
    ] = None
    nodata: Annotated[float | None, Option("VALUE", "A stored value that marks gaps.")] = None
    mask: Annotated[
        Any,
        Option(
            "FILE[:BAND][=VALUES]",
            "Leave out polygons, or pixels with these values or not 0; 'none' keeps clouds. Repeatable.",
            repeats=True,
            reads="layer",
            takes="_Layer | Sequence[_Layer] | Literal[False]",
        ),
    ] = None
    aoi: Annotated[
        Any,
        Option(
            "FILE|BOUNDS",
            "Map only these polygons, a raster's pixels as for --mask, or west,south,east,north.",
            reads="layer",
            takes="_Layer | Sequence[float] | ndarray",
        ),
    ] = None
    dates: Annotated[
        Any,
        Option(
            "D1,D2,...",
            "The inputs' dates, where names and metadata lack them.",
            takes="_Date | Iterable[_Date]",
        ),
    ] = None
    season: Annotated[
        Any,
        Option(
            "START/END", "Use only these dates: 2024-03-01/2024-10-31.", takes="str | Sequence[_Date | None]"
        ),
    ] = None
    cache: Annotated[Any, Option("DIR", "Keep what is fetched here, for the next run.", reads="folder")] = (
        None
    )
    mosaic: Annotated[bool, Option("", "Join scenes side by side; do not stack them as dates.")] = False


class Method(Struct, frozen=True):
    """The decoder, the emission and the filter. Each decoder has options of its own too."""

    method: Annotated[str | None, Option("NAME", "The decoder.  [default: bp]", choices=METHODS)] = None
    emission: Annotated[
        Any,
        Option(
            "NAME",
            "The density of each class.  [default: mixture]",
            choices=EMISSIONS,
            needs=FITTED_HERE,
            takes="_Classifier",
        ),
    ] = None
    denoise: Annotated[
        bool | None,
        Option(
            "",
            "Average each pixel with neighbours like it.  [default: on for bp with mixture]",
            needs=FITTED_HERE,
        ),
    ] = None
    domain_conversion: Annotated[
        bool, Option("", "Instead, filter each band by the papers' weights.", needs=FITTED_HERE)
    ] = False
    neighbours: Neighbours = None


class Fitting(Struct, frozen=True):
    """How parameters are learnt."""

    seed: Annotated[int, Meta(ge=0), Option("N", "Of every random choice.")] = 0
    init: Annotated[
        Any,
        Option(
            "NAME|MAP",
            f"How clusters start ({', '.join(STARTS)}), or a map to start from.",
            needs=FITTED_HERE,
            takes="_Raster",
        ),
    ] = None
    max_iter: Annotated[Count, Option("N", "Iterations in each stage, at most.")] = 150
    tol: Annotated[Share, Option("SHARE", "Stop when less than this share of labels changes.")] = 0.001
    fit_on: Annotated[
        str, Option("NAME", "Converge on windows first, or not.", choices=("sample", "all"))
    ] = "sample"
    adapt: Annotated[
        bool,
        Option("", "Fit trained or saved emissions to the scene too.", needs=("train", "model", "classes")),
    ] = False
    update: Annotated[
        str,
        Option(
            "NAME",
            "Learn from probabilities or labels, or leave emissions as they start.",
            choices=("soft", "hard", "none"),
        ),
    ] = "soft"


class OutputOptions(Struct, frozen=True):
    """What is made besides the map. `fit` has none of these."""

    reject: Annotated[Share | None, Option("CONFIDENCE", "Mark pixels with less confidence as rejected.")] = (
        None
    )
    reject_unknown: Annotated[
        bool, Option("", "Mark ground that resembles no class as rejected.", needs=("train", "model"))
    ] = False
    parcels: Annotated[
        Any, Option("FILE", "Give each of these polygons one class: a register, or `fields`.", reads="vector")
    ] = None
    min_area: Annotated[
        Annotated[float, Meta(ge=0)] | None,
        Option("HECTARES", "Merge smaller patches into their neighbours."),
    ] = None
    confidence: Annotated[Any, Option("FILE", "Also write each label's probability.", writes="raster")] = None
    probabilities: Annotated[
        Any, Option("FILE", "Also write every class's probability.", writes="raster")
    ] = None
    review: Annotated[
        Any,
        Option(
            "FILE",
            "Also write suspect labels and places to label next: a .gpkg, and a page of curves.",
            writes="vector",
            needs=("train",),
        ),
    ] = None
    save_model: Annotated[Any, Option("FILE", "Also write the model: a .json.", writes="file")] = None
    co: Annotated[
        Any,
        Option(
            "KEY=VALUE",
            "A creation option of GDAL's COG driver; may be repeated.",
            repeats=True,
            needs=("output", "confidence", "probabilities"),
            takes="str | Mapping[str, object]",
        ),
    ] = None


class Running(Struct, frozen=True):
    """Where the work is done, which never changes the map."""

    checkpoint: Annotated[Any, Option("DIR", "Keep progress here, and resume from it.", reads="folder")] = (
        None
    )
    chunks: Annotated[Count | None, Option("PIXELS", "The side of a task's window.  [default: 1024]")] = None
    threads: Annotated[
        Count | None, Option("N", "Threads, for each worker if there are any.  [default: all cores]")
    ] = None
    workers: Annotated[Count | None, Option("N", "Run in this many local processes.")] = None
    scheduler: Annotated[str | None, Option("ADDRESS", "Run on a Dask cluster.")] = None
    overwrite: Annotated[bool, Option("", "Replace outputs that exist.")] = False
