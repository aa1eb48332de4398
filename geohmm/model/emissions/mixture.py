"""The default emission: a weighted sum of heavy-tailed log densities, a network and texture."""

from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from geohmm.compute.store import Totals
from geohmm.kernels import planes
from geohmm.kernels.emissions import add_regressions
from geohmm.kernels.posteriors import exponentiate
from geohmm.model.emissions.emission import Sampler, TrainingData, room_for_scores
from geohmm.model.emissions.network import Network
from geohmm.model.emissions.normal import Normal, fit_normals, invertible, pooled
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
    known = np.isfinite(roughness)
    counts = np.bincount(classes, known)
    means = (np.bincount(classes, np.where(known, roughness, 0)) / counts.clip(1))[counts >= FEWEST_PIXELS]
    return bool(counts.min() > 0 and 2 * len(means) > len(counts) and np.ptp(means) > SLIGHT)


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

    Training gives a class one. Models of formats 1 and 2 have up to seven.
    """

    sizes: tuple[int, ...]  # the number of sub-classes in each class
    shares: np.ndarray  # the weight of each sub-class in its class
    tails: float  # degrees of freedom of the Student densities
    network: Network | None = None
    texture: Texture | None = None
    robust = True

    @classmethod
    def fit(cls, name: str, rows: np.ndarray, weights: np.ndarray, units: Standardise) -> Self:
        """One density a cluster."""
        normal = fit_normals(Spectra.from_rows(rows), planes.from_rows(weights, 0))
        classes = len(normal.means)
        return cls(normal.means, normal.covariances, (1,) * classes, np.ones(classes), TAILS)

    @classmethod
    def train(cls, name: str, data: TrainingData) -> Self:
        """Give each class the density of a new field."""
        sample, texture = _completed(data.sample), None
        if data.texture:
            sample, texture = (
                sample._replace(rows=sample.rows[:, :-1]),
                Texture.of(VarianceComponents.of(sample)),
            )
        components, classes = VarianceComponents.of(sample), sample.classes.max() + 1
        return cls(
            components.means,
            components.new_field,
            (1,) * classes,
            np.ones(classes),
            TAILS,
            data.network,
            texture,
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
        covariances = invertible(target + trust * (covariances - target))
        # The network cannot adapt, so the densities need a say.
        blend = self.blended(min(self.network.share, 0.5)) if self.network else self
        return replace(blend, means=means, covariances=covariances, shares=shares)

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
    for k, chosen in enumerate(members.T):
        rows[chosen] = _drawn(rows[chosen], normals.reordered(np.array([k])))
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
        alike = numbers == number
        slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen])
        rows[alike] = draws[alike] + (rows[alike] - draws[alike])[:, seen] @ slopes
    return rows
