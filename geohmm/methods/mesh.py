"""The decoders of the Markov mesh: complete enumeration propagation and path-constrained Viterbi."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from geohmm.compute.store import Totals, exact
from geohmm.kernels import planes
from geohmm.kernels.counts import count_triples
from geohmm.kernels.mesh import decode_blocks, enumerate_states
from geohmm.kernels.planes import RING
from geohmm.kernels.posteriors import exponentiate, normalise
from geohmm.legend import NODATA
from geohmm.methods.decoder import Context, Decoded, Decoder, Sweeper, Tile
from geohmm.model.model import Model
from geohmm.options import CepOptions, PcvtOptions

PSEUDO_COUNT = 1.0


class Mesh(Decoder):
    """Learns `transitions[left, up, state]` from the labels."""

    parameters = ("transitions",)
    most_classes = 64  # the table, and CEP's work for each pixel, grow with the cube

    def count(self, tile: Tile, decoded: Decoded) -> dict[str, np.ndarray]:
        counts = {"triples": count_triples(decoded.labels, tile.core, self.classes)}
        if decoded.posterior is not None:
            top, bottom, left, right = tile.core
            counts["expected"] = exact(decoded.posterior[top:bottom, :, left:right].sum(2).sum(0, float))
        return counts

    def learn(self, totals: Totals) -> Context:
        counts = totals["triples"] + PSEUDO_COUNT
        if "expected" in totals:
            counts = _rebalance(counts, totals.sum("expected").clip(0) + PSEUDO_COUNT)
        return {"transitions": counts / counts.sum(2, keepdims=True)}


def _rebalance(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Scale counts (left, up, state) by iterative proportional fitting to the `expected` class shares.

    Hard labels overstate the commonest class. On a noisy image that raises its transitions, which raises
    its share again, until no other class is left.
    """
    for _ in range(50):
        factors = np.cbrt(expected / expected.sum() * counts.sum() / counts.sum((0, 1)))
        counts = counts * factors * factors[:, None] * factors[:, None, None]
    return counts


MIRRORS = np.s_[::-1], np.s_[..., ::-1], np.s_[::-1, :, ::-1]


class Cep(Mesh):
    """One sweep from the top left, or four mirrored ones whose log priors count at half weight."""

    settings: CepOptions

    def halo(self, sweeps: int) -> int:
        return 28

    def posterior(self, tile: Tile, scores: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        exponentiate(scores, 1.0, self.log_priors)
        transitions = np.maximum(self.context["transitions"], 1e-9).astype(np.float32)
        if self.settings.directions == 1:
            enumerate_states(scores, transitions, True)
        else:
            product = planes.copy(scores)
            enumerate_states(product, transitions, False)
            for mirror in MIRRORS:
                enumerate_states(prior := planes.copy(scores[mirror]), transitions, False)
                product *= prior[mirror]
            scores *= np.sqrt(product, out=product)
        normalise(scores)
        return scores


class Pcvt(Mesh, Sweeper):
    """Blocks lie on a grid fixed to the scene, and are conditioned on the last labels above and left."""

    settings: PcvtOptions

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.reach = self.cell_multiple = self.settings.block
        self.sweeps_per_pass = min(max(80 // self.reach, 1), 10)

    @cached_property
    def _log_transitions(self) -> np.ndarray:
        """Return the table with a last index for nodata: a uniform neighbour, and a state of no cost."""
        table = np.pad(self.context["transitions"], [(0, 1), (0, 1), (0, 0)], "mean")
        return np.pad(np.log(table.clip(1e-30)), [(0, 0), (0, 0), (0, 1)]).astype(np.float32)

    def sweep(self, tile: Tile, scores: np.ndarray, labels: np.ndarray, sweeps: range) -> Decoded:
        down, across = (self._edges(*pair) for pair in zip(tile.origin, labels.shape, strict=True))
        windows = np.stack(np.broadcast_arrays(down[:-1, None], down[1:, None], across[:-1], across[1:]), -1)
        labels = np.minimum(labels, self.classes)
        changed, side = labels < self.classes, min(self.reach, max(labels.shape))
        top, bottom, left, right = tile.core
        # A change travels down and right, one block a sweep. Counts look one pixel further than the core.
        away = np.maximum(top - windows[..., 1], left - windows[..., 3]) // self.reach
        away[(windows[..., 0] > bottom) | (windows[..., 2] > right)] = len(sweeps)
        for remaining in reversed(range(len(sweeps))):
            # A block whose surroundings and own labels stayed as they were would come out the same again.
            due = windows[(away <= remaining) & _any_in(changed, down, across)]
            before = labels.copy()
            if not len(due):
                break
            decode_blocks(scores, before, self._log_transitions, due, side, self.settings.paths, labels)
            changed = labels != before
            changed[1:] |= changed[:-1]
            changed[:, 1:] |= changed[:, :-1]
        return Decoded(*(np.where(each == self.classes, NODATA, each) for each in (labels, before)))

    def _edges(self, origin: int, size: int) -> np.ndarray:
        """Return where the blocks begin and end along one axis of a tile, within its ring."""
        lines = np.arange(-origin % self.reach - self.reach, size + self.reach, self.reach)
        return np.unique(lines.clip(RING, size - RING))

    def add_context(self, tile: Tile, scores: np.ndarray, labels: np.ndarray) -> None:
        labels = np.minimum(labels, self.classes)
        table, left, up = self._log_transitions, labels[1:, :-1], labels[:-1, 1:]
        scores[1:, :, 1:] += table[left, up, :-1].transpose(0, 2, 1)
        # The pixel is also the left neighbour of one pixel and the upper neighbour of another.
        scores[1:, :, :-1] += table[:-1, up, labels[1:, 1:]].transpose(1, 0, 2)
        scores[:-1, :, 1:] += table[left, :-1, labels[1:, 1:]].transpose(0, 2, 1)


def _any_in(marked: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Return, for each block between these edges, whether it has a marked pixel."""
    rows = np.array([marked[start:stop].any(0) for start, stop in pairwise(down)])
    return np.logical_or.reduceat(rows, across[:-1], 1)
