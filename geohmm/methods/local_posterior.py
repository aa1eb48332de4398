"""Local posteriors (Bak and Najarian 2004, equations 2.3 to 2.5)."""

from typing import ClassVar

import numpy as np

from geohmm.compute.store import Totals
from geohmm.kernels import planes
from geohmm.kernels.counts import STEPS, count_pairs
from geohmm.kernels.icm import add_local_prior, add_neighbour_evidence, conditional_modes
from geohmm.kernels.posteriors import best_class
from geohmm.methods.decoder import Context, Decoded, Sweeper, Tile
from geohmm.model.model import Model
from geohmm.options import LocalPosteriorOptions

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
