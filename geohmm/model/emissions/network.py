"""A small perceptron, which learns the borders between classes where densities learn their shapes."""

from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from geohmm.kernels import planes
from geohmm.kernels.emissions import blend_network
from geohmm.kernels.lanes import WIDTH
from geohmm.model.emissions.normal import invertible
from geohmm.model.emissions.variance import FieldSample, VarianceComponents

UNITS = 32
STEPS, BATCH, RATE = 200, 128, 0.02
JITTER = 0.1  # of the covariance within classes, added to each training pixel
BALANCE = 0.5  # classes are drawn as often as their weight to this power


class Network(Struct, dict=True, forbid_unknown_fields=True):
    """`logits = output @ (x, 1, max(hidden @ (x, 1), 0))` for a pixel x, under equal priors."""

    hidden: np.ndarray  # (unit, band + 1)
    output: np.ndarray  # (class, band + 1 + unit)
    share: float  # score = (1 - share) x log density + share x logit

    @classmethod
    def fit(cls, sample: FieldSample, hierarchy: VarianceComponents, share: float) -> Self:
        """Each pixel drawn is moved to where another field might have it: further if its class has few."""
        generator, bands = np.random.default_rng(0), sample.rows.shape[1]
        priors = np.bincount(sample.classes, sample.weights) ** BALANCE
        chances = sample.shares * priors[sample.classes]
        drawn = generator.choice(len(chances), STEPS * BATCH, p=chances / chances.sum())
        classes = sample.classes[drawn]

        spread, centre = invertible(hierarchy.within + hierarchy.between), hierarchy.means.mean(0)
        apart = np.atleast_2d(np.cov(hierarchy.means.T))
        whiten = np.linalg.inv(np.linalg.cholesky(invertible(spread + apart / 10))) / 2
        inputs = np.ones((len(drawn), bands + 1), np.float32)
        inputs[:, :-1] = ((sample.rows - centre) @ whiten.T)[drawn]
        for k, fields in enumerate(hierarchy.fields):
            members = np.flatnonzero(classes == k)
            colour = (whiten @ np.linalg.cholesky(hierarchy.between / fields + JITTER * spread)).astype("f4")
            inputs[members, :-1] += generator.standard_normal((len(members), bands), np.float32) @ colour.T

        hidden, direct, output = _trained(inputs, classes, len(priors), generator)
        to_inputs = np.eye(bands + 1)
        to_inputs[:-1] = np.column_stack([whiten, -whiten @ centre])
        direct = direct @ to_inputs
        direct[:, -1] -= np.log(priors)
        return cls(hidden @ to_inputs, np.hstack([direct, output]), share)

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


def _trained(
    inputs: np.ndarray, classes: np.ndarray, count: int, generator: np.random.Generator
) -> list[np.ndarray]:
    """Weights from inputs to units, inputs to classes and units to classes: Adam on the cross-entropy."""
    width = inputs.shape[1]
    shapes = (UNITS, width), (count, width), (count, UNITS)
    ends = np.cumsum([rows * cols for rows, cols in shapes])
    weights, gradient, mean, square = np.zeros((4, ends[-1]), np.float32)

    def parts(flat: np.ndarray) -> list[np.ndarray]:
        return [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]

    (hidden, direct, output), (d_hidden, d_direct, d_output) = parts(weights), parts(gradient)
    hidden[:, :-1] = generator.normal(0, 0.5 / np.sqrt(width), (UNITS, width - 1))
    output[:] = generator.normal(0, 0.5 / np.sqrt(UNITS), output.shape)
    batches = zip(inputs.reshape(STEPS, BATCH, width), classes.reshape(STEPS, BATCH), strict=True)
    columns = np.arange(BATCH)
    for step, (rows, truth) in enumerate(batches, 1):
        units = np.maximum(hidden @ rows.T, 0)
        errors = output @ units + direct @ rows.T
        errors = np.exp(np.maximum(errors - errors.max(0), -30))
        errors /= errors.sum(0)
        errors[truth, columns] -= 1
        np.matmul((output.T @ errors) * (units > 0), rows, out=d_hidden)
        np.matmul(errors, rows, out=d_direct)
        np.matmul(errors, units.T, out=d_output)
        mean += 0.1 * (gradient - mean)
        square += 0.01 * (gradient * gradient - square)
        rate = RATE * min(step / 10, 1, 1.5 * (1 - step / STEPS)) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        weights -= rate * mean / (np.sqrt(square) + 1e-6)
    return [part.astype(float) for part in (hidden, direct, output)]
