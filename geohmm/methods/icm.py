"""The decoders that give each pixel its best class, given its neighbours' labels."""

import math

import numpy as np

from geohmm.compute.store import Totals
from geohmm.kernels import planes
from geohmm.kernels.counts import PATTERN_WEIGHTS, STEPS, count_pairs, count_patterns
from geohmm.kernels.icm import add_local_prior, add_neighbour_evidence, conditional_modes
from geohmm.kernels.posteriors import best_class
from geohmm.methods.decoder import Context, Decoded, Sweeper, Tile

LARGEST_BETA = 3.0  # a clean map has no finite estimate
PRIOR_REACH = 4  # of the 9 x 9 window


class Icm(Sweeper):
    """Iterated conditional modes with a Potts prior (Baumgartner et al. 2016, algorithm 4)."""

    parameters = ("beta",)
    usual_neighbours = 8
    reach = 4
    sweeps_per_pass = 10

    @property
    def neighbours(self) -> int:
        return self.settings.neighbours or self.usual_neighbours

    @property
    def bonus(self) -> np.ndarray:
        """Return what a class gains from each neighbour, as `conditional_modes` takes it."""
        return np.full((self.classes, 1), self.context["beta"], np.float32)

    def sweep(self, tile: Tile, scores: np.ndarray, labels: np.ndarray, sweeps: range) -> Decoded:
        for _ in sweeps:
            before = labels.copy()
            conditional_modes(scores, labels, self.bonus, self.neighbours, tile.origin, False)
        return Decoded(labels, before)

    def add_context(self, tile: Tile, scores: np.ndarray, labels: np.ndarray) -> None:
        conditional_modes(scores, labels, self.bonus, self.neighbours, tile.origin, True)

    def count(self, tile: Tile, decoded: Decoded) -> dict[str, np.ndarray]:
        if self.settings.beta is not None:
            return {}
        patterns, agreeing = count_patterns(decoded.labels, tile.core, self.neighbours)
        return {"patterns": patterns, "agreeing": np.array(agreeing)}

    def learn(self, totals: Totals) -> Context:
        if (beta := self.settings.beta) is None:
            beta = estimate_beta(totals["patterns"], int(totals["agreeing"]), self.classes)
        return {"beta": np.array(beta)}


def estimate_beta(patterns: np.ndarray, agreeing: int, classes: int) -> float:
    """Return the maximum pseudo-likelihood estimate, from the histogram of neighbourhood `patterns`.

    With n[k] a pixel's neighbours of class k, it solves `sum_pixels softmax(beta n) . n = agreeing`.
    """
    seen = rest = np.flatnonzero(patterns)
    tallies = np.zeros((len(seen), 9))  # how many classes have 0, 1, ... 8 of the neighbours
    for count in range(8, 0, -1):
        tallies[:, count], rest = np.divmod(rest, PATTERN_WEIGHTS[count])
    tallies[:, 0] = classes - tallies.sum(1)
    beta, counts = LARGEST_BETA / 2, np.arange(9)
    for halving in range(2, 31):  # bisection, to spare the import of scipy.optimize
        odds = tallies * np.exp(beta * counts)
        expected = patterns[seen] @ (odds @ counts / odds.sum(1))
        beta -= math.copysign(LARGEST_BETA / 2**halving, expected - agreeing)
    return beta


class LocalPosterior(Icm):
    """Local posteriors (Bak and Najarian 2004, equations 2.3 to 2.5).

    Each pixel takes the class with the highest `likelihood x tau x local prior`, the last being the class's
    share of a 9 x 9 window. The weight tau comes from the neighbours' likelihoods in the first sweeps (2.3),
    and then from their labels (2.4), as in iterated conditional modes.
    """

    parameters = ("pairs",)
    start = "kmeans"
    usual_neighbours = 4
    warm_up = 3

    @property
    def bonus(self) -> np.ndarray:
        return np.log(self.context["pairs"].clip(1e-30)).astype(np.float32)

    def halo(self, sweeps: int) -> int:
        # The local prior is fixed during a sweep, but later colours see the earlier ones' new labels.
        reach = PRIOR_REACH + (1 if self.neighbours == 4 else 3)
        return reach * sweeps + PRIOR_REACH  # the posterior takes a local prior of the final labels

    def sweep(self, tile: Tile, scores: np.ndarray, labels: np.ndarray, sweeps: range) -> Decoded:
        local = planes.empty(*scores.shape)
        if sweeps[0] < self.warm_up:
            early, pairs = planes.empty(*scores.shape), self.context["pairs"].astype(np.float32)
            add_neighbour_evidence(scores, pairs, STEPS[: self.neighbours], local, early)
        for number in sweeps:
            before, margin = labels.copy(), self.halo(sweeps.stop - number)
            rows = slice(top := max(tile.core[0] - margin, 0), tile.core[1] + margin)  # that still matter
            if number < self.warm_up:
                add_local_prior(early[rows], labels[rows], local[rows])
                labels[rows] = best_class(local[rows], -np.inf)
            else:
                add_local_prior(scores[rows], labels[rows], local[rows])
                origin = tile.origin[0] + top, tile.origin[1]
                conditional_modes(local[rows], labels[rows], self.bonus, self.neighbours, origin, False)
        return Decoded(labels, before)

    def add_context(self, tile: Tile, scores: np.ndarray, labels: np.ndarray) -> None:
        add_local_prior(scores, labels, scores)
        super().add_context(tile, scores, labels)

    def count(self, tile: Tile, decoded: Decoded) -> dict[str, np.ndarray]:
        return {"pairs": count_pairs(decoded.labels, tile.core, self.classes)[:-1, :-1]}

    def learn(self, totals: Totals) -> Context:
        """Learn `pairs[k, m]`, the chance that a pixel of class k has a neighbour of class m."""
        counts = totals["pairs"] + totals["pairs"].T + 1.0  # so that no pair is impossible
        return {"pairs": counts / counts.sum(1, keepdims=True)}
