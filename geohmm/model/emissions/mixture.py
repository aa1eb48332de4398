"""The default emission: a weighted sum of heavy-tailed log densities, a network and texture."""

from typing import Any, Self

import numpy as np
import pandas as pd
from msgspec import Struct
from msgspec.structs import replace

from geohmm.compute.store import Totals
from geohmm.kernels.emissions import add_regressions
from geohmm.model.emissions.emission import Sampler, TrainingData, one_hot, room_for_scores
from geohmm.model.emissions.network import Network
from geohmm.model.emissions.normal import Normal, fit_normals
from geohmm.model.emissions.subclasses import kinds_for, subclasses
from geohmm.model.emissions.variance import FieldSample, VarianceComponents
from geohmm.model.features.standardise import Standardise
from geohmm.model.spectra import Spectra

TEXTURE_TAILS = 8.0
WEIGHT = 2.0  # denoising lets each spectrum count in several pixels, which roughness has to match
SLIGHT = 0.2  # a difference between classes' mean roughness that is not worth the time
FEWEST_PIXELS = 200  # of the median class; one pixel's roughness is too noisy to learn from a few points


def tells_classes_apart(roughness: np.ndarray, classes: np.ndarray) -> bool:
    """Return whether training pixels show classes that differ in roughness, which is NaN where it
    is unknown.
    """
    by_class = pd.Series(roughness).groupby(classes)
    means = by_class.mean()[by_class.count() >= FEWEST_PIXELS]
    return bool(by_class.count().all() and 2 * len(means) > by_class.ngroups and np.ptp(means) > SLIGHT)


class Texture(Struct, forbid_unknown_fields=True):
    """In class k, `roughness - lines[k] @ (pixel, 1)` has a Student density with scale `spreads[k]`."""

    lines: np.ndarray  # (class, band + 1)
    spreads: np.ndarray  # (class,)

    @classmethod
    def of(cls, hierarchy: VarianceComponents) -> Self:
        """Return the regression of the hierarchy's last feature on the others, in a new field."""
        covariances, means = hierarchy.new_field, hierarchy.means
        slopes = np.linalg.solve(covariances[:, :-1, :-1], covariances[:, :-1, -1:])[..., 0]
        variances = covariances[:, -1, -1] - np.vecdot(slopes, covariances[:, :-1, -1])
        lines = np.column_stack([slopes, means[:, -1] - np.vecdot(slopes, means[:, :-1])])
        return cls(lines, np.sqrt(variances.clip(1e-4)))

    def add(self, spectra: Spectra, scores: np.ndarray) -> None:
        """Add the weighted log densities to `scores`, for pixels that have every band and a roughness."""
        if spectra.roughness is not None:
            terms = np.column_stack([-self.lines, np.ones(len(self.lines))]) / self.spreads[:, None]
            terms, constants = terms / np.sqrt(TEXTURE_TAILS), -WEIGHT * np.log(self.spreads)
            single = terms.astype(np.float32, order="C"), constants.astype(np.float32)
            add_regressions(
                spectra.values, spectra.roughness, *single, WEIGHT * (TEXTURE_TAILS + 1) / 2, scores
            )

    def reordered(self, order: np.ndarray) -> Self:
        return type(self)(self.lines[order], self.spreads[order])

    def is_valid(self, classes: int, bands: int) -> bool:
        shaped = self.lines.shape == (classes, bands + 1) and self.spreads.shape == (classes,)
        return shaped and bool(self.spreads.min() > 0)


TAILS = 12.0


class Mixture(Normal, tag="mixture"):
    """`means` and `covariances` are those of the sub-classes, in the order of their classes.

    Adapting merges those of a class.
    """

    sizes: tuple[int, ...]  # the number of sub-classes in each class
    shares: np.ndarray  # the weight of each sub-class in its class
    tails: float  # degrees of freedom of the Student densities
    network: Network | None = None
    texture: Texture | None = None
    robust = True

    @classmethod
    def of(cls, means: np.ndarray, covariances: np.ndarray, **parts: Any) -> Self:
        """Give each class one density. The `parts` are a network and a texture."""
        return cls(means, covariances, (1,) * len(means), np.ones(len(means)), TAILS, **parts)

    @classmethod
    def fit(cls, name: str, rows: np.ndarray, weights: np.ndarray, units: Standardise) -> Self:
        return cls.of(*fit_normals(rows, weights).moments())

    @classmethod
    def train(cls, name: str, data: TrainingData) -> Self:
        """Give each class the density of a new field, and those of the kinds of ground that it has shown."""
        sample, texture = _completed(data.sample), None
        if data.texture:
            texture = Texture.of(VarianceComponents.of(sample))
            sample = sample._replace(rows=sample.rows[:, :-1])
        means, covariances = VarianceComponents.of(sample)
        kinds = 1 if data.is_season else kinds_for(sample)  # a season's network alone scores its pixels
        if kinds == 1:
            return cls.of(means, covariances, network=data.network, texture=texture)
        parts = [subclasses(sample, k, kinds, means[k], covariances[k]) for k in range(len(means))]
        shares, means, covariances = map(np.concatenate, zip(*parts, strict=True))
        return cls(
            means, covariances, tuple(len(part[0]) for part in parts), shares, TAILS, data.network, texture
        )

    def blended(self, share: float) -> Self:
        return replace(self, network=replace(self.network, share=share) if self.network and share else None)

    @property
    def is_network(self) -> bool:
        return bool(self.network and self.network.share == 1)

    @property
    def _owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def scores(self, spectra: Spectra) -> np.ndarray:
        scores = super().scores(spectra)
        if self.texture:
            self.texture.add(spectra, scores)
        return scores

    def complete_scores(self, values: np.ndarray, bands: np.ndarray) -> np.ndarray:
        network = len(bands) == self.means.shape[1] and self.network  # only densities can do without bands
        if network and network.share == 1:
            scores = room_for_scores(values, len(self.sizes))
            scores[:] = values[:, :1]  # for its gaps
        else:
            scores = self._scores(values, bands, np.log(self.shares), np.cumsum((0, *self.sizes)), self.tails)
        if network:
            network.blend(values, scores)
        return scores

    def statistics(
        self, spectra: Spectra, weights: np.ndarray, sampler: Sampler | None = None
    ) -> dict[str, np.ndarray]:
        return Normal(*self.moments()).statistics(spectra, weights)

    def refit(self, totals: Totals) -> Self:
        normal = Normal(*self.moments()).refit(totals)
        # The network cannot adapt, so the densities need a say.
        network = self.network and replace(self.network, share=min(self.network.share, 0.5))
        return self.of(*normal.moments(), network=network, texture=self.texture)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mixing = self.shares * (self._owners == np.arange(len(self.sizes))[:, None])
        mixing /= mixing.sum(1, keepdims=True)
        means = mixing @ self.means
        apart = self.means - means[self._owners]
        return means, np.tensordot(mixing, self.covariances + apart[:, :, None] * apart[:, None], 1)

    def reordered(self, order: np.ndarray) -> Self:
        parts = np.concatenate([np.flatnonzero(self._owners == k) for k in order])
        return replace(
            super().reordered(parts),
            sizes=tuple(self.sizes[k] for k in order),
            shares=self.shares[parts],
            network=self.network and self.network.reordered(order),
            texture=self.texture and self.texture.reordered(order),
        )

    def is_valid(self, classes: int, bands: int) -> bool:
        return (
            len(self.sizes) == classes
            and min(self.sizes) > 0
            and self.shares.shape == (sum(self.sizes),)
            and min(self.shares.min(), self.tails) > 0
            and all(part.is_valid(classes, bands) for part in (self.network, self.texture) if part)
            and super().is_valid(len(self.shares), bands)
        )


def _completed(sample: FieldSample) -> FieldSample:
    """Draw the bands that a pixel lacks from its class's normal, given those that it has."""
    if (known := np.isfinite(sample.rows, order="C")).all():
        return sample
    normals, rows = fit_normals(sample.rows, one_hot(sample.classes)), sample.rows.copy()
    patterns = known.view(f"V{known.shape[1]}").ravel()  # these sort far faster than rows do
    for k, covariance in enumerate(normals.covariances):
        members, rng = np.flatnonzero(sample.classes == k), np.random.default_rng(0)
        draws = rng.multivariate_normal(normals.means[k], covariance, len(members), method="cholesky")
        _, firsts, numbers = np.unique(patterns[members], True, True)
        for number, seen in enumerate(known[members[firsts]]):
            alike, drawn = members[numbers == number], draws[numbers == number]
            slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen])
            rows[alike] = drawn + (rows[alike] - drawn)[:, seen] @ slopes
    return sample._replace(rows=rows)
