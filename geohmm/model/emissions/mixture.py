"""The default emission: several heavy-tailed sub-classes for each class, with texture and a perceptron."""

from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from geohmm.compute.store import Totals
from geohmm.kernels import planes
from geohmm.kernels.emissions import add_regressions
from geohmm.kernels.posteriors import exponentiate
from geohmm.model.emissions.emission import Sampler, TrainingData
from geohmm.model.emissions.network import Network
from geohmm.model.emissions.normal import Normal, fit_normals, invertible, pooled
from geohmm.model.emissions.variance import FieldSample, VarianceComponents
from geohmm.model.features.standardise import Standardise
from geohmm.model.spectra import Spectra

MOST_SUB_CLASSES = 6
MOST_MEANS = 36  # sub-classes x bands; with many bands any split fits single fields, and scoring is slow
PIXELS_PER_BAND = 2  # that each sub-class needs
SMALLEST_GAIN = 0.04  # in mean log-likelihood for six bands, for which another sub-class is worth its time
ITERATIONS = 6  # after each split


class SubClasses(NamedTuple):
    shares: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


def sub_classes(rows: np.ndarray, weights: np.ndarray, target: np.ndarray) -> SubClasses | None:
    """Split the widest sub-class for as long as that pays. Return None if it never does.

    `weights` (pixel,) sum to 1. Covariances are shrunk towards `target`, which counts as a pixel a band.
    """
    bands, pixels = rows.shape[1], 1 / (weights @ weights)
    most = int(min(MOST_SUB_CLASSES, MOST_MEANS / bands, pixels / (PIXELS_PER_BAND * (bands + 1))))
    if most < 2:
        return None
    needed = SMALLEST_GAIN * max(bands / 6, 1) + bands * (bands + 3) / 2 / max(pixels, 1000)
    columns = np.ascontiguousarray(rows.T, float)

    def step(members: np.ndarray) -> tuple[SubClasses, np.ndarray, float]:
        """From memberships (sub-class, pixel) to the next ones, with the mean log-likelihood."""
        weighted = members * weights
        shares = weighted.sum(1) + 1e-9
        means = weighted @ columns.T / shares[:, None]
        centred = columns - means[:, :, None]
        scatters = pixels * (centred * weighted[:, None]) @ centred.mT
        covariances = invertible((scatters + bands * target) / (pixels * shares + bands)[:, None, None])
        whiten = np.linalg.inv(np.linalg.cholesky(covariances))
        scales = np.log(shares) + np.log(np.diagonal(whiten, axis1=1, axis2=2)).sum(1)
        scores = scales[:, None] - np.square(whiten @ centred).sum(1) / 2
        peaks = scores.max(0)
        members = np.exp(scores - peaks)
        totals = members.sum(0)
        return SubClasses(shares, means, covariances), members / totals, weights @ (peaks + np.log(totals))

    fit, members, likelihood = step(np.ones((1, len(rows))))
    while len(members) < most:
        variances, axes = np.linalg.eigh(fit.covariances)
        widest = np.argmax(fit.shares * variances[:, -1])
        beyond = (rows - fit.means[widest]) @ axes[widest, :, -1] > 0
        members = np.vstack([members, members[widest] * beyond])
        members[widest] *= ~beyond
        for _ in range(ITERATIONS):
            trial, members, trial_likelihood = step(members)
        if trial_likelihood - likelihood < needed:
            break
        fit, likelihood = trial, trial_likelihood
    return fit if len(fit.shares) > 1 else None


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
NOVELTY = 4.0  # after n fields, the next is like none of them with probability NOVELTY / (NOVELTY + n)


class Mixture(Normal, tag="mixture"):
    """`means` and `covariances` are those of the sub-classes, in the order of their classes."""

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
        """Give each class the density of a new field, and sub-classes for the kinds of field that it has."""
        sample, texture, noise, network_share = _completed(data.sample), None, data.noise, data.network_share
        if data.texture:
            sample, texture = (
                sample._replace(rows=sample.rows[:, :-1]),
                Texture.of(VarianceComponents.of(sample)),
            )
        hierarchy, weights, fits = VarianceComponents.of(sample, noise), sample.shares, []
        for k, (fields, pixels) in enumerate(zip(hierarchy.fields, hierarchy.pixels, strict=True)):
            fit, members = (
                SubClasses(np.ones(1), hierarchy.means[[k]], hierarchy.new_field[[k]]),
                sample.classes == k,
            )
            # Points show nothing of the spread within a field, so that between fields stands in.
            target = hierarchy.within + hierarchy.between * fields / pixels
            if seen := sub_classes(sample.rows[members], weights[members], target):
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
