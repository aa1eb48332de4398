"""Iterated conditional modes with a Potts prior (Baumgartner et al. 2016, algorithm 4)."""

import numpy as np

from geohmm.compute.store import Totals
from geohmm.kernels.counts import PATTERN_WEIGHTS, count_patterns
from geohmm.kernels.icm import conditional_modes
from geohmm.methods.decoder import Context, Decoded, Sweeper, Tile
from geohmm.options import IcmOptions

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
