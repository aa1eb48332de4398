"""Path-constrained Viterbi training (Baumgartner et al. 2016, algorithm 1), block by block."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from geohmm.choices import PcvtOptions
from geohmm.kernels.pcvt import decode_blocks
from geohmm.kernels.planes import RING
from geohmm.legend import NODATA
from geohmm.methods.decoder import Decoded, Sweeper, Tile
from geohmm.methods.mesh import Mesh
from geohmm.model.model import Model


class Pcvt(Mesh, Sweeper):
    """Blocks lie on a grid fixed to the scene, and are conditioned on the last labels above and left."""

    settings: PcvtOptions

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.reach = self.cell_multiple = self.settings.block
        self.sweeps_per_pass = min(max(80 // self.reach, 1), 10)

    @cached_property
    def _log_transitions(self) -> np.ndarray:
        """(left, up, state), each with a last index for nodata: a uniform neighbour, a state of no cost."""
        table = self.context["transitions"]
        for axis in 0, 1:
            table = np.concatenate([table, table.mean(axis, keepdims=True)], axis)
        return np.log(np.pad(table, [(0, 0), (0, 0), (0, 1)], constant_values=1).clip(1e-30)).astype(
            np.float32
        )

    def sweep(self, tile: Tile, scores: np.ndarray, labels: np.ndarray, sweeps: range) -> Decoded:
        down, across = (self._edges(*pair) for pair in zip(tile.origin, labels.shape, strict=True))
        boxes = np.stack(np.broadcast_arrays(down[:-1, None], down[1:, None], across[:-1], across[1:]), -1)
        labels = np.minimum(labels, self.classes)
        changed, side = labels < self.classes, min(self.reach, max(labels.shape))
        top, bottom, left, right = tile.core
        # A change travels down and right, one block a sweep. Counts look one pixel further than the core.
        away = np.maximum(top - boxes[..., 1], left - boxes[..., 3]) // self.reach
        away[(boxes[..., 0] > bottom) | (boxes[..., 2] > right)] = len(sweeps)
        for remaining in reversed(range(len(sweeps))):
            # A block whose surroundings and own labels stayed as they were would come out the same again.
            due = boxes[(away <= remaining) & _any_in(changed, down, across)]
            before = labels.copy()
            if not len(due):
                break
            decode_blocks(scores, before, self._log_transitions, due, side, self.settings.paths, labels)
            changed = labels != before
            changed[1:] |= changed[:-1]
            changed[:, 1:] |= changed[:, :-1]
        return Decoded(*(np.where(each == self.classes, NODATA, each) for each in (labels, before)))

    def _edges(self, origin: int, size: int) -> np.ndarray:
        lines = np.arange(-origin % self.reach - self.reach, size + self.reach, self.reach)
        return np.unique(lines.clip(RING, size - RING))

    def add_context(self, tile: Tile, scores: np.ndarray, labels: np.ndarray) -> None:
        labels = np.minimum(labels, self.classes)
        own = self._log_transitions[labels[1:, :-1], labels[:-1, 1:], :-1]
        scores[1:, :, 1:] += own.transpose(0, 2, 1)
        # The pixel is also the left neighbour of one pixel and the upper neighbour of another.
        scores[1:, :, :-1] += self._log_transitions[:-1, labels[:-1, 1:], labels[1:, 1:]].transpose(1, 0, 2)
        scores[:-1, :, 1:] += self._log_transitions[labels[1:, :-1], :-1, labels[1:, 1:]].transpose(0, 2, 1)


def _any_in(marked: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """For each block between these edges, whether it has a marked pixel."""
    rows = np.array([marked[start:stop].any(0) for start, stop in pairwise(down)])
    return np.logical_or.reduceat(rows, across[:-1], 1)
