"""The options of a run, checked against each other before any work."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import asdict

from geohmm.choices import EMISSIONS, METHODS, STARTS, AnyDecoding
from geohmm.declaration import Option, check_choice, checked, flag
from geohmm.errors import GeohmmError
from geohmm.methods.decoder import Sweeper, decoder_class
from geohmm.options import Classes, Fitting, Input, Method, Output, Running

Function = TypeVar("Function", bound=Callable[..., Any])

SOURCES = ("train", "classes", "model", "from_probabilities", "classifier")
NEEDS = {
    "field": ["train"],
    "holdout": ["train"],
    "review": ["train"],
    "reject_unknown": ["train", "model"],
    "emission": ["train", "classes"],
    "denoise": ["train", "classes"],
    "domain_conversion": ["train", "classes"],
    "init": ["train", "classes"],
    "adapt": ["train", "model", "classes"],
}


class Settings(NamedTuple):
    source: Classes
    input: Input
    method: Method
    fitting: Fitting
    output: Output
    running: Running
    decoder: dict[str, Any]  # the decoders' own options that were given

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Settings":
        _check_combination(given)
        names = {name for kind in METHODS.values() for name in kind.__struct_fields__}
        return cls(
            source=checked(Classes, given),
            input=checked(Input, given),
            method=checked(Method, given),
            fitting=checked(Fitting, given),
            output=checked(Output, given),
            running=checked(Running, given),
            decoder={name: given[name] for name in names if given.get(name) is not None},
        )

    @property
    def training(self) -> list[Any]:
        """Each source of training data."""
        train = self.source.train
        return [] if train is None else list(train) if isinstance(train, list | tuple) else [train]

    @property
    def inputs(self) -> list[Any]:
        """What a run reads besides the scene."""
        source = self.source
        return [
            *self.training,
            source.model,
            source.legend,
            self.input.mask,
            self.input.aoi,
            self.fitting.init,
        ]

    def decoding(self, saved: AnyDecoding | None) -> AnyDecoding:
        """The method and its options: those given, then those of a saved model, then the defaults."""
        method = self.method.method or (saved.method if saved else "bp")
        check_choice("method", method, METHODS)
        understood = {*METHODS[method].__struct_fields__, *["neighbours"] * self.method.domain_conversion}
        for name in self.decoder.keys() - understood:
            users = " or ".join(other for other, kind in METHODS.items() if name in kind.__struct_fields__)
            raise GeohmmError(
                f"{flag(name)} has no effect on method {method}; drop it or use --method {users}"
            )
        trained = self.source.train is not None
        if trained and self.fitting.init is not None and not issubclass(decoder_class(method), Sweeper):
            raise GeohmmError(f"--init has no effect on a trained {method}; drop it or use --method icm")
        kept = asdict(saved) if saved and saved.method == method else {}
        return checked(METHODS[method], kept | self.decoder)


def taking(options: Iterable[Option]) -> Callable[[Function], Function]:
    """Show and document a function's `**options` as these keywords."""

    def declare(function: Function) -> Function:
        signature, only = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        keywords = [inspect.Parameter(option.name, only, default=option.default) for option in options]
        function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
        described = "".join(f"\n{option.name}\n    {option.help.text}" for option in options)
        function.__doc__ = f"{inspect.getdoc(function)}\n\nOther Parameters\n----------------{described}"
        return function

    return declare


def _check_combination(options: dict[str, Any]) -> None:
    """Exactly one option says what the classes are, and the others must make sense with it."""
    given = {name for name, value in options.items() if value is not None and value is not False}
    if isinstance(emission := options.get("emission"), str):
        check_choice("emission", emission, EMISSIONS)
    elif emission is not None:
        if isinstance(emission, type):
            raise GeohmmError(f"`emission` takes an estimator, not its class; write {emission.__name__}()")
        if not hasattr(emission, "predict_proba"):
            raise GeohmmError(f"{type(emission).__name__} has no `predict_proba`; give a classifier that has")
        for name in sorted(given & {"denoise", "domain_conversion", "adapt", "review", "reject_unknown"}):
            raise GeohmmError(f"{flag(name)} has no effect on a classifier; drop it")
        given = given - {"emission"} | ({"classifier"} if "train" not in given else set())
    sources = sorted(given & {*SOURCES})
    if not sources:
        raise GeohmmError("say what the classes are: give --train FILE, --classes N or --model FILE")
    if len(sources) > 1:
        names = [flag(name) if name != "classifier" else "a classifier" for name in sources]
        raise GeohmmError(f"{' and '.join(names)} each say what the classes are; give one of them")
    for name in sorted(given & NEEDS.keys()):
        if sources[0] not in NEEDS[name]:
            raise GeohmmError(
                f"{flag(name)} needs {' or '.join(map(flag, NEEDS[name]))}; drop it or add that"
            )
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
