"""The decoders that give each pixel its best class, given its neighbours' labels."""

from typing import ClassVar

import numpy as np

from geohmm.compute.store import Totals
from geohmm.kernels import planes
from geohmm.kernels.counts import PATTERN_WEIGHTS, STEPS, count_pairs, count_patterns
from geohmm.kernels.icm import add_local_prior, add_neighbour_evidence, conditional_modes
from geohmm.kernels.posteriors import best_class
from geohmm.methods.decoder import Context, Decoded, Sweeper, Tile
from geohmm.model.model import Model
from geohmm.options import IcmOptions, LocalPosteriorOptions

LARGEST_BETA = 3.0  # a clean map has no finite estimate


class Icm(Sweeper):
    settings: IcmOptions
    parameters = ("beta",)
    reach = 4
    sweeps_per_pass = 10

    @property
    def neighbours(self) -> int:
        return self.settings.neighbours or 8

    def sweep(self, tile: Tile, scores: np.ndarray, labels: np.ndarray, sweeps: range) -> Decoded:
        for _ in sweeps:
            before = labels.copy()
            conditional_modes(scores, labels, self._bonus(), self.neighbours, tile.origin, False)
        return Decoded(labels, before)

    def add_context(self, tile: Tile, scores: np.ndarray, labels: np.ndarray) -> None:
        conditional_modes(scores, labels, self._bonus(), self.neighbours, tile.origin, True)

    def _bonus(self) -> np.ndarray:
        return np.full((self.classes, 1), self.context["beta"], np.float32)

    def count(self, tile: Tile, decoded: Decoded) -> dict[str, np.ndarray]:
        if self.settings.beta is not None:
            return {}
        patterns, agreeing = count_patterns(decoded.labels, tile.core, self.neighbours)
        return {"patterns": patterns, "agreeing": np.array(agreeing)}

    def learn(self, totals: Totals) -> Context:
        if self.settings.beta is not None:
            return {"beta": np.array(self.settings.beta)}
        return {"beta": np.array(estimate_beta(totals["patterns"], int(totals["agreeing"]), self.classes))}


def estimate_beta(patterns: np.ndarray, agreeing: int, classes: int) -> float:
    """The maximum pseudo-likelihood estimate, from the histogram of neighbourhood `patterns`.

    With n[k] a pixel's neighbours of class k, it solves `sum_pixels softmax(beta n) . n = agreeing`.
    """
    seen = rest = np.flatnonzero(patterns)
    tallies = np.zeros((len(seen), 9))  # how many classes have 0, 1, ... 8 of the neighbours
    for count in range(8, 0, -1):
        tallies[:, count], rest = np.divmod(rest, PATTERN_WEIGHTS[count])
    tallies[:, 0] = classes - tallies.sum(1)
    low, high = 0.0, LARGEST_BETA
    for _ in range(30):  # bisection, to spare the import of scipy.optimize
        beta = (low + high) / 2
        odds = tallies * np.exp(beta * np.arange(9))
        expected = patterns[seen] @ (odds @ np.arange(9) / odds.sum(1))
        low, high = (beta, high) if expected < agreeing else (low, beta)
    return beta


EARLY_SWEEPS = 3
PRIOR_REACH = 4
PSEUDO_COUNT = 1.0


class LocalPosterior(Sweeper):
    """Maximises `likelihood x tau x local prior`, the last being the class's share of a 9 x 9 window.

    The weight tau comes from the neighbours' likelihoods in the first sweeps (2.3), then their labels (2.4).
    """

    settings: LocalPosteriorOptions
    parameters = ("pairs",)
    start: ClassVar[str] = "kmeans"
    sweeps_per_pass = 10
    warm_up = EARLY_SWEEPS

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        # The local prior is fixed during a sweep, but later colours see the earlier ones' new labels.
        self.reach = PRIOR_REACH + (1 if self.neighbours == 4 else 3)

    @property
    def neighbours(self) -> int:
        return self.settings.neighbours or 4

    def halo(self, sweeps: int) -> int:
        return self.reach * sweeps + PRIOR_REACH  # the posterior takes a local prior of the final labels

    def sweep(self, tile: Tile, scores: np.ndarray, labels: np.ndarray, sweeps: range) -> Decoded:
        local = planes.empty(*scores.shape)
        early = self._with_neighbours(scores, local) if sweeps[0] < EARLY_SWEEPS else scores
        for number in sweeps:
            before, margin = labels.copy(), self.halo(sweeps.stop - number)
            rows = slice(top := max(tile.core[0] - margin, 0), tile.core[1] + margin)  # that still matter
            if number < EARLY_SWEEPS:
                add_local_prior(early[rows], labels[rows], local[rows])
                labels[rows] = best_class(local[rows], -np.inf)
            else:
                add_local_prior(scores[rows], labels[rows], local[rows])
                origin = tile.origin[0] + top, tile.origin[1]
                conditional_modes(
                    local[rows], labels[rows], self._log_pairs(), self.neighbours, origin, False
                )
        return Decoded(labels, before)

    def _with_neighbours(self, scores: np.ndarray, room: np.ndarray) -> np.ndarray:
        weighted, pairs = planes.empty(*scores.shape), self.context["pairs"].astype(np.float32)
        add_neighbour_evidence(scores, pairs, STEPS[: self.neighbours], room, weighted)
        return weighted

    def _log_pairs(self) -> np.ndarray:
        return np.log(self.context["pairs"].clip(1e-30)).astype(np.float32)

    def add_context(self, tile: Tile, scores: np.ndarray, labels: np.ndarray) -> None:
        add_local_prior(scores, labels, scores)
        conditional_modes(scores, labels, self._log_pairs(), self.neighbours, tile.origin, True)

    def count(self, tile: Tile, decoded: Decoded) -> dict[str, np.ndarray]:
        return {"pairs": count_pairs(decoded.labels, tile.core, self.classes)[:-1, :-1]}

    def learn(self, totals: Totals) -> Context:
        """`pairs[k, m]` is the chance that a pixel of class k has a neighbour of class m."""
        counts = totals["pairs"] + totals["pairs"].T + PSEUDO_COUNT
        return {"pairs": counts / counts.sum(1, keepdims=True)}
