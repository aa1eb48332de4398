"""A fitted model, its JSON file, and the migration of earlier formats."""

import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct, field

from geohmm.errors import GeohmmError
from geohmm.files import PathLike, staged
from geohmm.legend import Legend
from geohmm.model.bands import SAME_DATE, Bands
from geohmm.model.calibration import ClassShares
from geohmm.model.domain import ApplicabilityDomain
from geohmm.model.emissions.emission import Density, Probabilities
from geohmm.model.emissions.mixture import Mixture
from geohmm.model.emissions.normal import Normal
from geohmm.model.emissions.univariate import Univariate
from geohmm.model.features.features import Features
from geohmm.model.features.filters import EDGE
from geohmm.model.features.standardise import Standardise
from geohmm.model.spectra import fewest_bands
from geohmm.options import MAX_CLASSES, MAX_MODEL_BYTES, METHODS, AnyDecoding, Share

VERSION = 3
EDGE_1 = 3.0  # the denoising filter's, in format 1


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    try:
        for migrate in (_from_1, _from_2)[document["version"] - 1 :]:
            document = migrate(document)
        return document
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise msgspec.ValidationError(f"{error} is missing or malformed") from error


def _from_1(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the steps with the bands, dates in the bands' names, and every method's options."""
    bands, decoding = document["bands"], document["decoding"]
    names = bands["names"]
    dated = [found for name in names if (found := re.fullmatch(r"(.+)_([1-9]\d{0,2})", name))]
    is_series = len(dated) == len(names) and any(found[2] == "1" for found in dated)
    steps = [{"kind": "standardise", **{key: bands[key] for key in ("centre", "spread", "floor", "limit")}}]
    if bands["conversion"]:
        steps.append({"kind": "convert", "weights": bands["conversion"]})
    if bands["noise"]:
        steps.append({"kind": "denoise", "noise": [noise * EDGE_1 / EDGE for noise in bands["noise"]]})
    emission = dict(document["emission"])
    if "bonus" in emission:  # a log-likelihood that was added to each class
        factors = np.exp(np.repeat(emission.pop("bonus"), emission["sizes"]))
        emission["shares"] = (factors * emission["shares"]).tolist()
    return document | {
        "emission": emission,
        "bands": {
            "names": names,
            "variables": [found[1] for found in dated] if is_series else names,
            "acquisitions": [int(found[2]) for found in dated] if is_series else [1] * len(names),
            "times": [None] * len(names),
        },
        "features": {"steps": steps},
        "decoding": {
            key: decoding[key] for key in ("method", *METHODS[decoding["method"]].__struct_fields__)
        },
    }


def _from_2(document: dict[str, Any]) -> dict[str, Any]:
    """Format 2 mapped only pixels with enough dates, and kept its scene's spectra to fit gains to."""
    familiar, first = document.setdefault("familiar", {}), document["features"]["steps"][0]
    familiar.pop("radiometry", None)
    familiar["limit"] = familiar.get("radius", 25), familiar.get("unknown", 0)
    if first["kind"] == "fill":
        bands = msgspec.convert(document["bands"], Bands)
        days = 1 if bands.is_dated else SAME_DATE
        fewest = fewest_bands(max(map(len, bands.series().values())))
        first |= {"spikes": [0] * len(first["gain"]), "fading": (32 * days, 33 * days), "fewest": fewest}
    return document | {"version": 3}


CLASS_AXES = {"transitions": 3, "pairs": 2}
StoredEmission = Mixture | Normal | Univariate | Probabilities


class Model(Struct, kw_only=True, eq=False, forbid_unknown_fields=True):
    """Everything needed to map another scene with the same bands.

    Attributes
    ----------
    legend
        The classes' `values`, `names` and `colours`.
    bands
        Their `names`, `variables` and `times`. Those of a season are its calendar.
    features
        The `steps` that turn a scene's values into the planes that `emission` scores.
    priors
        (class,), adding up to 1.
    context
        What the method learnt of neighbours, such as `transitions[left, up, state]` or `beta`.

    Examples
    --------
    >>> model = geohmm.fit("scene.tif", train="fields.gpkg")
    >>> model.means.shape
    (6, 6)
    """

    format: Literal["geohmm-model"] = "geohmm-model"
    version: int = VERSION
    legend: Legend
    bands: Bands
    features: Features
    emission: StoredEmission
    priors: np.ndarray
    decoding: AnyDecoding
    context: dict[str, np.ndarray] = {}
    strength: Annotated[float, Meta(gt=0)] = 1.0  # of bp's smoothing, chosen on held-out fields
    temperature: Annotated[float, Meta(gt=0)] = 1.0  # calibrates probabilities
    own_weight: Annotated[float, Meta(ge=0, le=1000)] = 0.0  # of a pixel's own evidence in them
    shares: ClassShares | None = None  # with these, the priors are estimated again on each scene
    by_date: dict[date, list[Share | None]] = {}  # held-out accuracy of each class, and then of all
    label_years: tuple[int, ...] = ()  # those in which the seasons of the training data began
    codes: dict[int, str] = {}  # a register's further codes, with the classes that they are grouped into
    familiar: ApplicabilityDomain = field(default_factory=ApplicabilityDomain)

    @property
    def density(self) -> Density:
        """The emission, if it describes the classes and can be refitted."""
        return self.emission.density

    @property
    def means(self) -> np.ndarray:
        """Class means (class, band) in physical units; geometric, for a band taken in logs.

        Those of a season are as much of the mean profiles as its planes keep.
        """
        return self.features.invert(*self.density.moments(), self.bands)[0]

    @property
    def covariances(self) -> np.ndarray:
        """Covariances (class, band, band) in physical units; of the logs, for a band taken in logs."""
        return self.features.invert(*self.density.moments(), self.bands)[1]

    def dark_to_bright(self) -> np.ndarray:
        """Return the classes in the order of their mean brightness."""
        return np.argsort(self.means.sum(1), kind="stable")

    def replace(self, **changes: Any) -> "Model":
        """Return a copy with some attributes changed."""
        return msgspec.structs.replace(self, **changes)

    def reordered(self, order: np.ndarray) -> "Model":
        """Return the same model with class `order[k]` as class k."""
        context = {
            name: array[np.ix_(*[order] * array.ndim)] if name in CLASS_AXES else array
            for name, array in self.context.items()
        }
        shares = self.shares and ClassShares(self.shares.labelled[order], self.shares.temperature)
        by_date = {day: [row[at] for at in (*order, -1)] for day, row in self.by_date.items()}
        model = self.replace(priors=self.priors[order], shares=shares, context=context, by_date=by_date)
        if self.emission.describes_classes:
            return model.replace(emission=self.density.reordered(order))
        # The classes of probabilities are their bands.
        noise = {"noise": context["noise"][order]} if "noise" in context else {}
        features = self.features.with_step(self.features.step(Standardise).reordered(order))
        return model.replace(bands=self.bands.take(order), features=features, context=context | noise)

    def to_json(self) -> bytes:
        return msgspec.json.encode(self, enc_hook=lambda array: array.tolist())

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model as JSON."""
        text = self.to_json()
        with staged(path, overwrite=overwrite) as scratch:
            scratch.write_bytes(text + b"\n")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.to_json() == other.to_json()

    def __repr__(self) -> str:
        dates = f" on {len(self.bands.images())} dates" * (len(self.bands.images()) > 1)
        return (
            f"<geohmm.Model: {self.decoding.method}, {self.emission.name} emissions, "
            f"classes {', '.join(self.legend.names)}; bands {', '.join(self.bands.series())}{dates}>"
        )


class _Header(Struct):
    format: Literal["geohmm-model"]
    version: Annotated[int, Meta(ge=1)]


def load_model(path: PathLike) -> Model:
    """Read a model that any release of geohmm saved. The file is checked in full, and runs no code.

    Parameters
    ----------
    path
        A file from `Model.save`, `fit` or `save_model`.

    Returns
    -------
    Model

    Examples
    --------
    >>> saved = geohmm.fit("scene.tif", "saved.json", classes=3)
    >>> geohmm.load_model("saved.json") == saved
    True
    """
    try:
        if Path(path).stat().st_size > MAX_MODEL_BYTES:
            raise GeohmmError(
                f"{path} is over {MAX_MODEL_BYTES >> 20} MB, too large for a model; give a saved model"
            )
        document = msgspec.json.decode(Path(path).read_text("utf-8-sig"))
        if (version := msgspec.convert(document, _Header).version) > VERSION:
            raise GeohmmError(f"{path} is a model of format version {version}; upgrade geohmm to read it")
        model = msgspec.convert(migrated(document), Model, dec_hook=_array)
    except OSError as error:
        raise GeohmmError(f"cannot read the model {path}: {error.strerror}; check its name") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise GeohmmError(f"{path} is not a sound geohmm model ({error}); fit the model again") from error
    if part := _unsound_part(model):
        raise GeohmmError(f"{path} is not a sound geohmm model (see its {part}); fit the model again")
    return model


def _array(_kind: type, values: Any) -> np.ndarray:
    array = np.array(values, float)
    if not np.isfinite(array).all():
        raise ValueError("numbers must be finite")
    return array


def _unsound_part(model: Model) -> str | None:
    classes, features = len(model.legend), model.features
    sound = {
        "legend": lambda: model.legend.is_sound() and 0 < classes <= MAX_CLASSES,
        "bands": model.bands.is_sound,
        "features": lambda: features.is_valid(model.bands),
        "emission": lambda: model.emission.is_valid(classes, features.planes),
        "priors": lambda: all(
            shares.shape == (classes,) and (shares > 0).all()
            for shares in (model.priors, model.shares.labelled if model.shares else model.priors)
        ),
        "by_date": lambda: all(len(row) == classes + 1 for row in model.by_date.values()),
        "context": lambda: all(
            array.shape == ((features.planes,) if name == "noise" else (classes,) * CLASS_AXES.get(name, 0))
            and (array >= 0).all()
            for name, array in model.context.items()
        ),
    }
    return next((part for part, check in sound.items() if not check()), None)


def parse_priors(given: Any, legend: Legend, trained: np.ndarray | None) -> np.ndarray:
    """Return class priors from "equal", "training", or one weight for each class."""
    word = "equal" if given is None else str(given).strip().lower()
    if word == "training":
        if trained is None:
            raise GeohmmError("--priors training needs --train; use equal or a list of weights")
        return trained / trained.sum()
    if word == "equal":
        return np.full(len(legend), 1 / len(legend))
    try:
        weights = np.array(given.split(",") if isinstance(given, str) else given, float)
    except (TypeError, ValueError):
        weights = np.zeros(0)
    if weights.shape != (len(legend),) or not (np.isfinite(weights) & (weights > 0)).all():
        raise GeohmmError(
            f"--priors cannot be {given!r}; give equal, training, or {len(legend)} positive numbers "
            f"separated by commas, for {', '.join(legend.names)}"
        )
    return weights / weights.sum()
