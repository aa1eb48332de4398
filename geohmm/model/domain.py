"""Detect pixels that are unlike every class, by Mahalanobis distance."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from geohmm.kernels.emissions import elliptical
from geohmm.model.bands import Bands, is_season
from geohmm.model.emissions.emission import Density, room_for_scores
from geohmm.model.features.filters import window_means
from geohmm.model.radiometry import FEWEST_PIXELS, MOST_BANDS, PIXELS, Radiometry
from geohmm.model.spectra import Spectra

REACH = 2  # a pixel is unknown if most of its 5 x 5 window is: mixed pixels on an edge are not


class ApplicabilityDomain(Struct, forbid_unknown_fields=True):
    radius: Annotated[float, Meta(gt=0)] = 25.0  # squared deviations a plane, past which a pixel is unknown
    unknown: Annotated[float, Meta(ge=0, le=1)] = 0.0  # the share of the training scene that was
    radiometry: tuple[Radiometry | None, ...] = ()  # for each of the `band_groups`
    ground: tuple[float, ...] = ()  # usual fill values on which a class was trained


def band_groups(calendar: Bands, observed: Bands) -> list[np.ndarray]:
    """Return sets of the `observed` bands, each (date, variable), that share a gain and an offset.

    A season's dates share them, so that a late year is not taken for a darker sensor. Outside a season,
    `observed` has the `calendar`'s bands.
    """
    if is_season(calendar):
        kinds = dict.fromkeys(tuple(image) for image in calendar.images())
        groups = [
            np.array(
                [[image[name] for name in kind] for image in observed.images() if {*kind} <= {*image}], int
            ).reshape(-1, len(kind))
            for kind in kinds
        ]
    else:
        groups = [np.array([list(image.values())]) for image in calendar.images()]
    parts = [-(-group.shape[1] // MOST_BANDS) for group in groups]
    return [
        group[:, start::count] for group, count in zip(groups, parts, strict=True) for start in range(count)
    ]


def clear_pixels(sample: np.ndarray, group: np.ndarray) -> np.ndarray | None:
    """Return complete observations (pixel, variable) of a band group, from all its dates; None if too few."""
    thinned = sample[:, :: max(sample.shape[1] * len(group) // (4 * PIXELS), 1) | 1]
    pixels = thinned[group].swapaxes(1, 2).reshape(-1, group.shape[1])
    pixels = pixels[np.isfinite(pixels).all(1)]
    return pixels[:: len(pixels) // PIXELS + 1] if len(pixels) >= FEWEST_PIXELS else None


class Mahalanobis(Density, tag="deviations"):
    """Scores a pixel by minus its squared Mahalanobis distance from each class, over its number of bands."""

    means: np.ndarray
    covariances: np.ndarray

    def complete_scores(self, values: np.ndarray, bands: np.ndarray) -> np.ndarray:
        root = np.linalg.cholesky(self.covariances[:, bands][:, :, bands] * len(bands) / 2)
        whiten = np.tril(np.linalg.inv(root))
        shift, classes = -(whiten @ self.means[:, bands, None])[..., 0], len(self.means)
        out = room_for_scores(values, classes)
        single = (part.astype(np.float32, order="C") for part in (whiten, shift))
        elliptical(values, *single, np.zeros(classes, np.float32), np.arange(classes + 1), 0.0, out)
        return out

    def nearest(self, spectra: Spectra) -> np.ndarray:
        """Return (y, x) the squared deviations a band from the nearest class; NaN without data."""
        return -self.scores(spectra).max(1)

    def unknown(self, spectra: Spectra, radius: float) -> np.ndarray:
        """Return (y, x) 1 where most pixels round about are further than `radius` from every class; NaN in
        gaps.
        """
        nearest = self.nearest(spectra)
        far = np.where(np.isnan(nearest), nearest, nearest > radius).astype(np.float32)
        return np.round(window_means(far[:, None], REACH)[:, 0])
