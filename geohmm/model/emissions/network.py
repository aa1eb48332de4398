"""A small perceptron, which learns the borders between classes where densities learn their shapes."""

from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from geohmm.kernels import planes
from geohmm.kernels.emissions import blend_network
from geohmm.kernels.lanes import WIDTH


class Network(Struct, dict=True, forbid_unknown_fields=True):
    """`logits = output @ (x, 1, max(hidden @ (x, 1), 0))` for a pixel x, under equal priors."""

    hidden: np.ndarray  # (unit, band + 1)
    output: np.ndarray  # (class, band + 1 + unit)
    share: float  # score = (1 - share) x log density + share x logit

    def after(self, centre: np.ndarray, matrix: np.ndarray) -> Self:
        """Return the network for pixels x, whose planes `(x - centre) @ matrix` this one scores."""
        planes = np.block([[matrix.T, -matrix.T @ centre[:, None]], [np.zeros(len(centre)), 1]])
        direct, units = np.hsplit(self.output, [len(planes)])
        return replace(self, hidden=self.hidden @ planes, output=np.hstack([direct @ planes, units]))

    @cached_property
    def _single(self) -> tuple[np.ndarray, np.ndarray]:
        """The kernel takes units and classes two at a time."""
        output = np.pad(self.share * self.output, [(0, len(self.output) % 2), (0, 0)])
        return self.hidden.astype(np.float32, order="C"), output.astype(np.float32, order="C")

    def blend(self, values: np.ndarray, scores: np.ndarray) -> None:
        """Blend its logits for the planes `values` into the log densities `scores`."""
        room = planes.empty(self.output.shape[1], WIDTH)
        blend_network(values, *self._single, np.float32(1 - self.share), room, scores)

    def reordered(self, order: np.ndarray) -> Self:
        return replace(self, output=self.output[order])

    def is_valid(self, classes: int, bands: int) -> bool:
        units = self.hidden.size // (bands + 1)
        shapes = (units, bands + 1), (classes, bands + 1 + units)
        return (self.hidden.shape, self.output.shape) == shapes and units % 2 == 0 and 0 <= self.share <= 1
