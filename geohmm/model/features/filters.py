"""Steps that average each pixel with its neighbours."""

from itertools import product
from typing import Self

import numpy as np

from geohmm.kernels import planes
from geohmm.kernels.counts import STEPS
from geohmm.kernels.filters import edge_preserving_means, roughness, weighted_means
from geohmm.model.bands import Bands
from geohmm.model.features.step import Step
from geohmm.model.spectra import Spectra

EDGE = 2.0  # a neighbour counts half if its squared difference is this many times the usual
SMOOTHEST = 0.02  # of the usual squared difference; rounding makes some neighbours equal


class Denoise(Step, tag="denoise"):
    """A 3 x 3 mean in which a neighbour counts for `1 / (1 + d^4)`, so that edges stay sharp.

    Here d is the mean over bands of the two pixels' squared difference over `EDGE x noise`.
    With a `usual_roughness`, the `roughness` that it removes is measured first.
    """

    noise: np.ndarray  # (band,), the mean squared difference of neighbours
    usual_roughness: float | None = None  # the median in the training scene
    reach = 1

    @classmethod
    def fit(cls, sample: Spectra, *, measuring: bool = False) -> Self:
        step = cls(neighbour_noise(sample.values, every=5).clip(1e-9))
        return cls(step.noise, median_roughness(step.roughness(sample.values))) if measuring else step

    def transform(self, spectra: Spectra) -> Spectra:
        if self.usual_roughness is not None:
            spectra.roughness = self.roughness(spectra.values)
        self.apply(spectra.values)
        return spectra

    def apply(self, values: np.ndarray) -> None:
        edge_preserving_means(values, (1 / (EDGE * self.noise)).astype(np.float32))

    def roughness(self, values: np.ndarray) -> np.ndarray:
        out = planes.empty(len(values), 1, values.shape[2])
        roughness(values, (1 / self.noise).astype(np.float32), SMOOTHEST, out)
        return out

    def planes_from(self, planes: int, bands: Bands) -> int | None:
        return planes if self.noise.shape == (planes,) and (self.noise > 0).all() else None


class Convert(Step, tag="convert"):
    """Domain conversion (Bak and Najarian 2004, section 3.2): a weighted mean over the `neighbourhood`."""

    weights: np.ndarray  # (band, 5 or 9)
    reach = 1

    def transform(self, spectra: Spectra) -> Spectra:
        spectra.values = filtered(spectra.values, neighbourhood(self.weights.shape[1] - 1), self.weights)
        return spectra

    def planes_from(self, planes: int, bands: Bands) -> int | None:
        return planes if self.weights.shape in {(planes, 5), (planes, 9)} else None


def median_roughness(roughness: np.ndarray | None) -> float | None:
    """Return the median roughness, or None if no pixel has one."""
    few = np.array([]) if roughness is None else roughness.ravel()[::7]
    return float(np.nanmedian(few)) if np.isfinite(few).any() else None


def neighbourhood(neighbours: int) -> np.ndarray:
    """Return the steps to the pixel itself and to its four or eight neighbours."""
    return np.concatenate([[[0, 0]], STEPS[:neighbours]])


def filtered(values: np.ndarray, steps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    out = planes.empty(*values.shape)
    weighted_means(values, steps, weights.astype(np.float32), out)
    return out


def window_means(values: np.ndarray, radius: int) -> np.ndarray:
    steps = np.array([*product(range(-radius, radius + 1), repeat=2)])
    return filtered(values, steps, np.full((values.shape[1], len(steps)), 1 / len(steps)))


def neighbour_noise(values: np.ndarray, every: int) -> np.ndarray:
    """Return each plane's mean squared difference of neighbours, from one row in `every`."""
    steps, squares = neighbour_steps(values, 1, len(values), 1, values.shape[2], every)
    return squares / steps.clip(1)


def neighbour_steps(
    values: np.ndarray, top: int, bottom: int, left: int, right: int, every: int
) -> tuple[np.ndarray, np.ndarray]:
    """Count, by band on some rows, the steps from above and from the left, and their summed squares."""
    pixels = values[top:bottom:every, :, left:right]
    above = values[top - 1 : bottom - 1 : every, :, left:right]
    beside = values[top:bottom:every, :, left - 1 : right - 1]
    squares = np.minimum(np.concatenate([pixels - above, pixels - beside]) ** 2, 25)  # outliers count little
    return np.isfinite(squares).sum((0, 2)), np.fmax(squares, 0).sum((0, 2), float)
