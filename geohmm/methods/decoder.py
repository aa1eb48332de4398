"""What every decoder does. The base class is the pixel-by-pixel one, maximum likelihood."""

from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import numpy as np

from geohmm.compute.store import Totals
from geohmm.kernels.counts import Core
from geohmm.kernels.posteriors import best_class, exponentiate, normalise
from geohmm.legend import NODATA
from geohmm.model.model import Model
from geohmm.model.spectra import Spectra
from geohmm.options import MAX_CLASSES, METHODS

Context = dict[str, np.ndarray]


class Tile(NamedTuple):
    """A cell with its halo."""

    spectra: Spectra
    origin: tuple[int, int]  # the scene's row and column at the tile's first
    core: Core  # the cell's top, bottom, left and right in the tile


class Decoded(NamedTuple):
    """What a decoder makes of a tile."""

    labels: np.ndarray
    before: np.ndarray | None = None  # the labels that the last sweep started from
    posterior: np.ndarray | None = None  # planes, if the method has them anyway


class Decoder:
    """Labels each pixel by its own likelihood (Baumgartner et al. 2016, algorithm 3)."""

    settings: Any  # its options, as `geohmm.options` declares them
    parameters: ClassVar[tuple[str, ...]] = ()  # what it learns into `Model.context`
    most_classes = MAX_CLASSES
    start = "mixture"  # how its clusters start
    strengths: ClassVar[tuple[float, ...]] = (1.0,)  # for held-out training patches to choose from
    weaker: ClassVar[tuple[float, ...]] = ()  # strengths that spare small plots, where classes are clear
    fallback_strengths: ClassVar[tuple[float, ...]] = ()  # to try in turn while a cluster is wiped out
    learns_priors = False  # whether validation may choose the classes' priors
    cell_multiple = 1  # a cell's side must be a multiple of this
    sweeps_per_pass = 0  # 0 if labels do not depend on the last ones
    warm_up = 0  # sweeps before the labels can be said to have settled

    def __init__(self, model: Model) -> None:
        self.model, self.settings, self.context = model, model.decoding, model.context
        self.classes = len(model.legend)
        self.log_priors = np.log(model.priors / model.priors.max()).astype(np.float32)

    @property
    def ready(self) -> bool:
        """Return whether it has its parameters. Until then it labels by maximum likelihood, to learn them."""
        return all(name in self.context for name in self.parameters)

    def halo(self, sweeps: int) -> int:
        """Return the pixels that a cell needs all round it, for these sweeps and for `count`."""
        return 0

    def decode(self, tile: Tile, scores: np.ndarray, last: np.ndarray | None, sweeps: range) -> Decoded:
        """Label a tile from its log-likelihoods, which are overwritten."""
        posterior = self.posterior(tile, scores) if self.ready else Decoder.posterior(self, tile, scores)
        return Decoded(best_class(posterior, 0.0), posterior=posterior)

    def posterior(self, tile: Tile, scores: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """Turn log-likelihoods into planes of class probabilities. A `Sweeper` gets its final `labels`."""
        exponentiate(scores, 1.0, self.log_priors)
        normalise(scores)
        return scores

    def count(self, tile: Tile, decoded: Decoded) -> dict[str, np.ndarray]:
        """Return what the cell adds to the totals that `learn` takes."""
        return {}

    def learn(self, totals: Totals) -> Context:
        """Return the `parameters` that follow from the whole scene's counts."""
        return {}


class Sweeper(Decoder):
    """A decoder that improves the last labels, sweep by sweep."""

    reach = 0  # pixels that one sweep can carry a change

    def halo(self, sweeps: int) -> int:
        return self.reach * sweeps + 1

    def decode(self, tile: Tile, scores: np.ndarray, last: np.ndarray | None, sweeps: range) -> Decoded:
        if self.log_priors.any():
            scores += self.log_priors[:, None]
        labels = best_class(scores, -np.inf)
        if last is not None:
            labels = np.where((last == NODATA) | (labels == NODATA), labels, last)
        if not self.ready:
            return Decoded(labels)
        return self.sweep(tile, scores, labels, sweeps)

    def sweep(self, tile: Tile, scores: np.ndarray, labels: np.ndarray, sweeps: range) -> Decoded:
        """Improve the labels by these sweeps, which are numbered from the start of the run."""
        raise NotImplementedError

    def add_context(self, tile: Tile, scores: np.ndarray, labels: np.ndarray) -> None:
        """Add to each class's score what the neighbours' labels say for it."""
        raise NotImplementedError

    def posterior(self, tile: Tile, scores: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        assert labels is not None
        self.add_context(tile, scores, labels)
        return super().posterior(tile, scores)


def decoder_class(method: str) -> type[Decoder]:
    return resolve_name(METHODS[method].decoder)


def decoder_of(model: Model) -> Decoder:
    return decoder_class(model.decoding.method)(model)
