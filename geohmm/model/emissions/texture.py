"""What a pixel's roughness says of its class, beyond its spectrum: towns and woods are rougher than crops."""

from typing import Self

import numpy as np
from msgspec import Struct

from geohmm.kernels.emissions import add_regressions
from geohmm.model.emissions.hierarchy import Hierarchy
from geohmm.model.spectra import Spectra

TAILS = 8.0
WEIGHT = 2.0  # denoising lets each spectrum count in several pixels, which roughness has to match
SLIGHT = 0.2  # a difference between classes' mean roughness that is not worth the time
FEWEST_PIXELS = 200  # of the median class; one pixel's roughness is too noisy to learn from a few points


def tells_classes_apart(roughness: np.ndarray, classes: np.ndarray) -> bool:
    """Whether training pixels show classes that differ in roughness, which is NaN where it is unknown."""
    known = np.isfinite(roughness)
    counts = np.bincount(classes, known)
    means = (np.bincount(classes, np.where(known, roughness, 0)) / counts.clip(1))[counts >= FEWEST_PIXELS]
    return bool(counts.min() > 0 and 2 * len(means) > len(counts) and np.ptp(means) > SLIGHT)


class Texture(Struct, forbid_unknown_fields=True):
    """In class k, `roughness - lines[k] @ (pixel, 1)` has a Student density with scale `spreads[k]`."""

    lines: np.ndarray  # (class, band + 1)
    spreads: np.ndarray  # (class,)

    @classmethod
    def of(cls, hierarchy: Hierarchy) -> Self:
        """The regression of the hierarchy's last feature on the others, in a new field."""
        covariances, means = hierarchy.new_field, hierarchy.means
        slopes = np.linalg.solve(covariances[:, :-1, :-1], covariances[:, :-1, -1:])[..., 0]
        variances = covariances[:, -1, -1] - np.vecdot(slopes, covariances[:, :-1, -1])
        lines = np.column_stack([slopes, means[:, -1] - np.vecdot(slopes, means[:, :-1])])
        return cls(lines, np.sqrt(variances.clip(1e-4)))

    def add(self, spectra: Spectra, scores: np.ndarray) -> None:
        """Add the weighted log densities to `scores`, for pixels that have every band and a roughness."""
        if spectra.roughness is not None:
            terms = np.column_stack([-self.lines, np.ones(len(self.lines))]) / self.spreads[:, None]
            terms, constants = terms / np.sqrt(TAILS), -WEIGHT * np.log(self.spreads)
            single = terms.astype(np.float32, order="C"), constants.astype(np.float32)
            add_regressions(spectra.values, spectra.roughness, *single, WEIGHT * (TAILS + 1) / 2, scores)

    def reordered(self, order: np.ndarray) -> Self:
        return type(self)(self.lines[order], self.spreads[order])

    def fits(self, classes: int, bands: int) -> bool:
        shaped = self.lines.shape == (classes, bands + 1) and self.spreads.shape == (classes,)
        return shaped and bool(self.spreads.min() > 0)
