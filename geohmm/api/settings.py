"""The options of a run, in their groups, and the rules that tie several of them together."""

from pathlib import Path
from typing import Any, NamedTuple

from msgspec import convert
from msgspec.structs import asdict, replace

from geohmm.errors import GeohmmError
from geohmm.methods.decoder import Sweeper, decoder_class
from geohmm.options import (
    METHODS,
    STARTS,
    AnyDecoding,
    Classes,
    Fitting,
    InputOptions,
    Method,
    OutputOptions,
    Running,
    check_choice,
    flag,
    options_of,
)

SOURCES = ("classes", "from_probabilities", "model", "train")


class Settings(NamedTuple):
    """The options of one run of a command that reads a scene."""

    source: Classes
    input: InputOptions
    method: Method
    fitting: Fitting
    output: OutputOptions
    running: Running
    decoder: dict[str, Any]  # those of the decoders' options that were given

    @classmethod
    def of(cls, given: dict[str, Any], *, labelling: bool = True) -> "Settings":
        """Sort into groups the options that a `checked` function received."""
        if labelling:
            _check_combination(given)
        groups: list[Any] = [
            convert(given, group)
            for group in (Classes, InputOptions, Method, Fitting, OutputOptions, Running)
        ]
        return cls._make(
            [*groups, {name: given[name] for name in options_of(*METHODS.values()) if name in given}]
        )

    @property
    def training(self) -> list[Any]:
        """Return each source of training data."""
        train = self.source.train
        if train is None:
            return []
        return list(train) if isinstance(train, list | tuple) else [train]

    @property
    def inputs(self) -> list[Any]:
        """Return what a run reads besides the scene."""
        source = self.source
        return [
            *self.training,
            source.model,
            source.legend,
            source.previous,
            source.rotation,
            self.input.mask,
            self.input.aoi,
            self.fitting.init,
            self.output.parcels,
        ]

    def decoding(self, saved: AnyDecoding | None) -> AnyDecoding:
        """Return the method and its options: those given, then those of a saved model, then the defaults."""
        kept = saved or METHODS["bp"]()
        if self.method.method not in (None, kept.method):
            kept = METHODS[self.method.method]()
        options, method = asdict(kept), kept.method
        for name, value in self.decoder.items():
            if name in options:
                options[name] = value
            elif not (name == "neighbours" and self.method.domain_conversion):
                users = " or ".join(
                    other for other, kind in METHODS.items() if name in kind.__struct_fields__
                )
                raise GeohmmError(
                    f"{flag(name)} has no effect on method {method}; drop it or use --method {users}"
                )
        if self.training and self.fitting.init is not None and not issubclass(decoder_class(method), Sweeper):
            raise GeohmmError(f"--init has no effect on a trained {method}; drop it or use --method icm")
        return replace(kept, **options)


def _check_combination(options: dict[str, Any]) -> None:
    """Check that exactly one option says what the classes are, and that the others agree."""
    given = {name for name, value in options.items() if value is not False}
    sources = [flag(name) for name in SOURCES if name in given]
    if not isinstance(emission := options.get("emission", ""), str):
        if isinstance(emission, type):
            raise GeohmmError(f"`emission` takes an estimator, not its class; write {emission.__name__}()")
        if not hasattr(emission, "predict_proba"):
            raise GeohmmError(f"{type(emission).__name__} has no `predict_proba`; give a classifier that has")
        for name in sorted(given & {"denoise", "domain_conversion", "adapt", "review", "reject_unknown"}):
            raise GeohmmError(f"{flag(name)} has no effect on a classifier; drop it")
        if "train" not in given:
            sources.append("a classifier")
    if not sources:
        raise GeohmmError("say what the classes are: give --train FILE, --classes N or --model FILE")
    if len(sources) > 1:
        raise GeohmmError(f"{' and '.join(sources)} each say what the classes are; give one of them")
    if options.get("denoise") is False and "model" in given:
        raise GeohmmError(
            "a saved model keeps the filter it was fitted with; drop --no-denoise, or fit again"
        )
    if "adapt" in given and options.get("update") == "none":
        raise GeohmmError("--adapt refits the emissions and --update none keeps them; give one of them")
    if {"denoise", "domain_conversion"} <= given:
        raise GeohmmError("--denoise and --domain-conversion are two filters; give one of them")
    if isinstance(init := options.get("init"), str):
        if not (Path(init).suffix or Path(init).exists()):
            check_choice("start or map", init, STARTS)
        if init in STARTS and "train" in given:
            raise GeohmmError(f"--init {init} starts clusters; with --train, give a map or drop it")
