"""Several heavy-tailed sub-classes a class, and a perceptron where that helps."""

from typing import Self

import numpy as np
from msgspec.structs import replace

from geohmm.kernels import planes
from geohmm.kernels.posteriors import exponentiate
from geohmm.model.emissions.emission import Sampler
from geohmm.model.emissions.hierarchy import FieldSample, Hierarchy
from geohmm.model.emissions.network import Network
from geohmm.model.emissions.normal import Normal, fit_normals, invertible, pooled
from geohmm.model.emissions.sub_classes import SubClasses, sub_classes
from geohmm.model.emissions.texture import Texture
from geohmm.model.features.standardise import Standardise
from geohmm.model.spectra import Spectra
from geohmm.model.totals import Totals

TAILS = 12.0
NOVELTY = 4.0  # after n fields, the next is like none of them with probability NOVELTY / (NOVELTY + n)


class Mixture(Normal, tag="mixture"):
    """`means` and `covariances` are those of the sub-classes, in the order of their classes."""

    sizes: tuple[int, ...]  # the number of sub-classes in each class
    shares: np.ndarray  # the weight of each sub-class in its class
    tails: float  # degrees of freedom of the Student densities
    network: Network | None = None
    texture: Texture | None = None

    @classmethod
    def fit(cls, name: str, rows: np.ndarray, weights: np.ndarray, units: Standardise) -> Self:
        """One density a cluster."""
        normal = fit_normals(Spectra.from_rows(rows), planes.from_rows(weights, 0))
        classes = len(normal.means)
        return cls(normal.means, normal.covariances, (1,) * classes, np.ones(classes), TAILS)

    @classmethod
    def of_fields(
        cls, sample: FieldSample, network_share: float, noise: np.ndarray | float = 0, *, rough: bool = False
    ) -> Self:
        """Each class has the density of a new field, and sub-classes for the kinds of field that it has.

        With `rough`, the sample's last feature is its roughness.
        """
        sample, texture = _completed(sample), None
        if rough:
            sample, texture = sample._replace(rows=sample.rows[:, :-1]), Texture.of(Hierarchy.of(sample))
        hierarchy, weights, fits = Hierarchy.of(sample, noise), sample.shares, []
        for k, (fields, pixels) in enumerate(zip(hierarchy.fields, hierarchy.pixels, strict=True)):
            fit, own = (
                SubClasses(np.ones(1), hierarchy.means[[k]], hierarchy.new_field[[k]]),
                sample.classes == k,
            )
            # Points show nothing of the spread within a field, so that between fields stands in.
            target = hierarchy.within + hierarchy.between * fields / pixels
            if seen := sub_classes(sample.rows[own], weights[own], target):
                shares = np.append(fields * seen.shares, NOVELTY) / (fields + NOVELTY)
                fit = SubClasses(
                    shares, np.vstack([seen.means, fit.means]), np.vstack([seen.covariances, fit.covariances])
                )
            fits.append(fit)
        shares, means, covariances = map(np.concatenate, zip(*fits, strict=True))
        network = Network.fit(sample, hierarchy, network_share) if network_share else None
        return cls(
            means, covariances, tuple(len(fit.shares) for fit in fits), shares, TAILS, network, texture
        )

    def blended(self, share: float) -> Self:
        """With this share for its network; at 0 the scores are log densities."""
        return replace(self, network=replace(self.network, share=share) if self.network and share else None)

    @property
    def _owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def scores(self, spectra: Spectra) -> np.ndarray:
        scores = super().scores(spectra)
        if self.texture:
            self.texture.add(spectra, scores)
        return scores

    def complete_scores(self, values: np.ndarray, bands: np.ndarray) -> np.ndarray:
        scores = self._scores(values, bands, np.log(self.shares), np.cumsum((0, *self.sizes)), self.tails)
        if self.network and len(bands) == self.means.shape[1]:  # only densities can do without some bands
            self.network.blend(values, scores)
        return scores

    def statistics(
        self, spectra: Spectra, weights: np.ndarray, sampler: Sampler | None = None
    ) -> dict[str, np.ndarray]:
        if max(self.sizes) > 1:
            owners = self._owners
            parts = Normal(self.means, self.covariances).scores(spectra)
            weights = np.concatenate(
                [
                    _shared_out(parts[:, owners == k], self.shares[owners == k]) * weights[:, [k]]
                    for k in range(len(self.sizes))
                ],
                axis=1,
            ).copy(order="C")
        return super().statistics(spectra, weights)

    def refit(self, totals: Totals) -> Self:
        counts, means, covariances = self.estimates(totals)
        # An inverse-Wishart prior at the pooled covariance, worth more pixels the more entries that has.
        bands, target = means.shape[1], pooled(counts, covariances)
        trust = (counts / (counts + (bands + 1) * max(bands / 6, 1)))[:, None, None]
        shares = (counts + 1) / np.bincount(self._owners, counts + 1)[self._owners]
        return replace(
            self, means=means, covariances=invertible(target + trust * (covariances - target)), shares=shares
        )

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

    def fits(self, classes: int, bands: int) -> bool:
        return (
            len(self.sizes) == classes
            and min(self.sizes) > 0
            and self.shares.shape == (sum(self.sizes),)
            and min(self.shares.min(), self.tails) > 0
            and all(part.fits(classes, bands) for part in (self.network, self.texture) if part)
            and super().fits(len(self.shares), bands)
        )


def _shared_out(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each sub-class's share of each pixel."""
    scores = np.ascontiguousarray(scores)
    exponentiate(scores, 1.0, np.log(shares).astype(np.float32))
    return scores / np.maximum(scores.sum(1, keepdims=True), 1)


def _completed(sample: FieldSample) -> FieldSample:
    if np.isfinite(sample.rows).all():
        return sample
    members = sample.classes[:, None] == np.arange(sample.classes.max() + 1)
    normals, rows = (
        fit_normals(Spectra.from_rows(sample.rows), planes.from_rows(members, 0)),
        sample.rows.copy(),
    )
    for k, own in enumerate(members.T):
        rows[own] = _drawn(rows[own], normals.reordered(np.array([k])))
    return sample._replace(rows=rows)


def _drawn(rows: np.ndarray, normal: Normal) -> np.ndarray:
    """Rows whose missing bands are drawn from the class's normal, given the bands that they have."""
    missing = np.isnan(rows, order="C")
    if not missing.any():
        return rows
    covariance, rows = normal.covariances[0], rows.copy()
    draws = np.random.default_rng(0).multivariate_normal(
        normal.means[0], covariance, len(rows), method="cholesky"
    )
    _, firsts, numbers = np.unique(missing.view(f"V{missing.shape[1]}").ravel(), True, True)
    for number, seen in enumerate(~missing[firsts]):
        own = numbers == number
        slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen])
        rows[own] = draws[own] + (rows[own] - draws[own])[:, seen] @ slopes
    return rows
