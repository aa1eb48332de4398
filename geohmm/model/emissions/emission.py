"""What emissions do: all of them score pixels, and densities can also be fitted."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from msgspec import Struct

from geohmm.compute.store import Totals
from geohmm.errors import GeohmmError
from geohmm.kernels import planes
from geohmm.model.features.standardise import Standardise
from geohmm.model.spectra import Spectra
from geohmm.options import EMISSIONS

if TYPE_CHECKING:
    from geohmm.model.emissions.network import Network
    from geohmm.model.emissions.variance import FieldSample

# Given which pixels (y, x) may be taken, draws their rows, columns and positions in the scene.
Sampler = Callable[[np.ndarray], tuple[np.ndarray, ...]]


class TrainingData(NamedTuple):
    """Labelled pixels as an emission sees them."""

    rows: np.ndarray  # (pixel, plane)
    classes: np.ndarray
    units: Standardise
    sample: "FieldSample"  # some of them, weighted by field
    texture: bool  # the sample's last column is its roughness
    network: "Network | None"  # for an emission that can use one
    is_season: bool = False


class Emission(Struct, dict=True, tag_field="kind", forbid_unknown_fields=True):
    """Scores a pixel under each class."""

    describes_classes: ClassVar[bool] = False  # by densities, and not by another classifier's scores

    @property
    def density(self) -> "Density":
        """The emission, if it describes the classes and can be refitted."""
        raise GeohmmError(
            "the model smooths another classifier's probabilities, so it has no class means and "
            "cannot adapt; fit one with --train or --classes"
        )

    def check_bands(self, classes: int, bands: int) -> None:
        """Refuse a scene of so many bands, if no choice among them could serve."""

    def scores(self, spectra: Spectra) -> np.ndarray:
        """Return log-likelihood planes (y, class, x); NaN where a pixel has no data."""
        raise NotImplementedError

    def row_scores(self, rows: np.ndarray, roughness: np.ndarray | None = None) -> np.ndarray:
        """Return log-likelihoods (class, pixel) for a table (pixel, plane)."""
        return np.hstack([*self.scores(Spectra.from_rows(rows, roughness))])[:, : len(rows)]

    def is_valid(self, classes: int, bands: int) -> bool:
        """Return whether parameters read from a file are sound."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def is_network(self) -> bool:
        """Whether a network alone scores the pixels. A season's has seen long gaps in training."""
        return False

    def choices(self) -> dict[str, Any]:
        """Return what the last fit chose, for the history."""
        return {}


class Density(Emission):
    """A density of standardised pixels for each class, which EM can refit."""

    describes_classes = True
    robust: ClassVar[bool] = False  # it takes skewed bands in logs, is denoised, and may use a network
    fewest_pixels: ClassVar[int] = 1  # that a class needs

    @property
    def density(self) -> Self:
        return self

    @classmethod
    def train(cls, name: str, data: TrainingData) -> Self:
        """Fit emission `name` to labelled pixels."""
        return cls.fit(name, data.rows, one_hot(data.classes), data.units)

    def blended(self, share: float) -> Self:
        """Return the emission with this share for its network, if it has one.

        At 0 it scores log densities.
        """
        return self

    @classmethod
    def fit(cls, name: str, rows: np.ndarray, weights: np.ndarray, units: Standardise) -> Self:
        """Fit emission `name` to pixels (pixel, band) with `weights` (pixel, class)."""
        raise NotImplementedError

    def complete_scores(self, values: np.ndarray, bands: np.ndarray) -> np.ndarray:
        """Return log-likelihood planes for planes of the listed bands; NaN where one is missing."""
        raise NotImplementedError

    def statistics(self, spectra: Spectra, weights: np.ndarray, sampler: Sampler) -> dict[str, np.ndarray]:
        """Make the E step: count what a cell adds to the totals that `refit` takes; `weights` are planes."""
        raise NotImplementedError

    def refit(self, totals: Totals) -> Self:
        """Make the M step. A class without pixels keeps its old parameters."""
        raise NotImplementedError

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each class's mean and covariance."""
        raise NotImplementedError

    def reordered(self, order: np.ndarray) -> Self:
        """Return the same emission, with `order[k]` as class k."""
        raise NotImplementedError

    def scores(self, spectra: Spectra) -> np.ndarray:
        """Score the pixels, marginalising out the bands that they lack."""
        scores = self.complete_scores(spectra.values, np.arange(spectra.values.shape[1]))
        for gap in spectra.gaps:
            packed = self.complete_scores(gap.pack(spectra.values, gap.bands, np.nan), gap.bands)
            gap.unpack(packed, scores)
        return scores


def one_hot(labels: np.ndarray, classes: int = 0) -> np.ndarray:
    """Return weights (pixel, class) for labels from 0. Without `classes`, the highest label is the last."""
    return np.eye(classes or labels.max() + 1, dtype=np.float32)[labels]


def room_for_scores(values: np.ndarray, classes: int) -> np.ndarray:
    return planes.empty(len(values), classes, values.shape[2])


def density_class(name: str) -> Any:
    """Return the subclass of `Density` that an emission's name stands for."""
    return resolve_name(EMISSIONS[name])


DOUBT = 0.01  # a forest gives many classes exactly 0, which no neighbourhood could overrule
UNEVEN_SUMS = 0.1
ONLY_SMOOTHS = (
    "the model smooths class probabilities and holds no classifier; "
    "give it probabilities in the unit that it was fitted to, or use --from-probabilities"
)


def add_up_evenly(sample: np.ndarray) -> bool:
    """Return whether pixels (band, pixel) have about one sum, as probabilities do and images do not."""
    sums = np.nansum(sample, 0)
    sums = sums[sums != 0]
    return bool(not len(sums) or sums.std() <= UNEVEN_SUMS * sums.mean())


class Probabilities(Emission, tag="probabilities"):
    """The bands are class probabilities, in any unit. A pixel with none above 0 has no data."""

    def scores(self, spectra: Spectra) -> np.ndarray:
        scores = room_for_scores(spectra.values, spectra.values.shape[1])
        np.fmax(spectra.values, 0, out=scores)
        totals = scores.sum(1, keepdims=True)
        scores /= np.where(totals > 0, totals, np.nan)
        scores += DOUBT
        return np.log(scores, out=scores)

    def is_valid(self, classes: int, bands: int) -> bool:
        return classes == bands

    def check_bands(self, classes: int, bands: int) -> None:
        if classes != bands:
            raise GeohmmError(ONLY_SMOOTHS)
