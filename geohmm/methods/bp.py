"""Edge-aware belief propagation along columns and rows."""

import numpy as np

from geohmm.compute.store import Totals, exact
from geohmm.kernels import planes
from geohmm.kernels.counts import count_pairs
from geohmm.kernels.posteriors import propagate, room_to_propagate, switch_probabilities
from geohmm.methods.decoder import Context, Decoded, Decoder, Tile
from geohmm.model.features.filters import neighbour_steps
from geohmm.options import BpOptions

EVIDENCE = 0.4  # the weight of a log-likelihood at strength 1; neighbours' noise is not independent
EDGES = 0.3  # how fast a switch becomes free as two neighbours' spectra part
RAREST_SWITCH = 1e-3
# Up to a strength, the halo that kept seams under 0.015% of a radar scene with 15 similar classes.
# With the ring and the denoising filter, each makes a tile a whole number of vectors wide.
HALOS = (1, 27), (4, 43), (8, 91)


class BeliefPropagation(Decoder):
    """Each pixel keeps its neighbour's class, or with a small chance draws afresh."""

    settings: BpOptions
    parameters = ("switch", "noise")
    strengths = (1.0, 2.0, 4.0)
    weaker = (0.4, 0.15)
    fallback_strengths = (0.4, 0.15, 0.03)
    learns_priors = True

    def halo(self, sweeps: int) -> int:
        strength = self.settings.smoothing * self.model.strength
        return next((halo for most, halo in HALOS if strength <= most), 155)

    def posterior(self, tile: Tile, scores: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        rows, classes, cols = scores.shape
        # More smoothing lightens the evidence; less, once that has its full weight, cheapens a switch.
        strength = self.settings.smoothing * self.model.strength / EVIDENCE
        weight = 1 / max(strength, 1)
        log_switch = float(np.log(np.clip(self.context["switch"], RAREST_SWITCH, 1))) * min(strength, 1)
        switch, band_weights = planes.empty(rows, 2, cols), 1 / self.context["noise"].clip(1e-9)
        switch_probabilities(tile.spectra.values, band_weights.astype(np.float32), log_switch, EDGES, switch)
        room = room_to_propagate(rows, classes, cols)
        propagate(scores, weight, self.log_priors * np.float32(weight), switch, room)
        return scores

    def count(self, tile: Tile, decoded: Decoded) -> dict[str, np.ndarray]:
        counts = {"pairs": count_pairs(decoded.labels, tile.core, self.classes)[:-1, :-1]}
        if not self.ready:  # the noise does not depend on the labels, so the first pass settles it
            counts["steps"], squares = neighbour_steps(tile.spectra.values, *tile.core, every=8)
            counts["squared steps"] = exact(squares)
        return counts

    def learn(self, totals: Totals) -> Context:
        pairs = totals["pairs"]
        differing = (pairs.sum() - np.trace(pairs) + 1) / (pairs.sum() + 1)
        context = {"switch": np.array(min(differing * self.classes / max(self.classes - 1, 1), 1))}
        if not self.ready:
            context["noise"] = totals.sum("squared steps") / totals["steps"].clip(1)
        return context
