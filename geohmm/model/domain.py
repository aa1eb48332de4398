"""Detect pixels that are unlike every class, by Mahalanobis distance."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from geohmm.kernels.emissions import elliptical
from geohmm.model.emissions.emission import room_for_scores
from geohmm.model.emissions.normal import Normal
from geohmm.model.features.filters import window_means
from geohmm.model.spectra import Spectra

REACH = 2  # a pixel is unknown if most of its 5 x 5 window is: mixed pixels on an edge are not


class ApplicabilityDomain(Struct, forbid_unknown_fields=True):
    radius: Annotated[float, Meta(gt=0)] = 25.0  # squared deviations a plane, past which a pixel is unknown
    unknown: Annotated[float, Meta(ge=0, le=1)] = 0.0  # the share of the training scene that was
    ground: tuple[float, ...] = ()  # usual fill values on which a class was trained
    # Another scene is unlike the model's own if much more of it than this share lies past this distance.
    limit: tuple[Annotated[float, Meta(gt=0)], Annotated[float, Meta(ge=0, le=1)]] = (25.0, 0.0)


class Mahalanobis(Normal, tag="deviations"):
    """Scores a pixel by minus its squared Mahalanobis distance from each class, over its number of bands."""

    def complete_scores(self, values: np.ndarray, bands: np.ndarray) -> np.ndarray:
        whiten, classes = self._whitening(tuple(bands))[0] * (2 / len(bands)) ** 0.5, len(self.means)
        out = room_for_scores(values, classes)
        elliptical(values, whiten, np.zeros(classes, np.float32), np.arange(classes + 1), 0.0, out)
        return out

    def nearest(self, spectra: Spectra) -> np.ndarray:
        """Return (y, x) the squared deviations a band from the nearest class; NaN without data."""
        return -self.scores(spectra).max(1)

    def unknown(self, spectra: Spectra, radius: float) -> np.ndarray:
        """Return (y, x) 1 where most pixels round about are further than `radius` from every class; NaN in
        gaps.
        """
        far = np.heaviside(self.nearest(spectra) - radius, 0)
        return np.round(window_means(far[:, None], REACH)[:, 0])
