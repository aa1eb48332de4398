"""The methods, with their options, and the emissions. Classes are named, so that `--help` imports none."""

from typing import Annotated, ClassVar, Literal, get_args

from msgspec import Meta, Struct

from geohmm.declaration import Help

Neighbours = Annotated[
    Literal[4, 8] | None, Help("4|8", "icm [8], local-posterior [4] and domain conversion [4].")
]


class Decoding(Struct, frozen=True, tag_field="method", forbid_unknown_fields=True):
    """A method with its options."""

    decoder: ClassVar[str]

    @property
    def method(self) -> str:
        return str(self.__struct_config__.tag)


class BpOptions(Decoding, frozen=True, tag="bp"):
    decoder = "geohmm.methods.bp:BeliefPropagation"
    smoothing: Annotated[
        float, Meta(ge=0, le=100), Help("FACTOR", "bp: more (2) or less (0.5) than the learnt strength.")
    ] = 1.0


class CepOptions(Decoding, frozen=True, tag="cep"):
    decoder = "geohmm.methods.mesh:Cep"
    directions: Annotated[Literal[1, 4], Help("1|4", "cep: sweep from one corner or from all.")] = 1


class PcvtOptions(Decoding, frozen=True, tag="pcvt"):
    decoder = "geohmm.methods.mesh:Pcvt"
    block: Annotated[int, Meta(ge=1, le=2048), Help("PIXELS", "pcvt: the side of a block.")] = 8
    paths: Annotated[int, Meta(ge=1, le=4096), Help("N", "pcvt: superstates kept for each diagonal.")] = 16


class IcmOptions(Decoding, frozen=True, tag="icm"):
    decoder = "geohmm.methods.icm:Icm"
    beta: Annotated[
        Annotated[float, Meta(ge=0, le=100)] | None,
        Help("BETA", "icm: the Potts weight.  [default: estimated]"),
    ] = None
    neighbours: Neighbours = None


class LocalPosteriorOptions(Decoding, frozen=True, tag="local-posterior"):
    decoder = "geohmm.methods.local_posterior:LocalPosterior"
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
