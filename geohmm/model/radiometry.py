"""The spectra of a training scene, and the gain and offset that make another scene look like it.

This is constrained maximum-likelihood linear regression (Gales 1998), as in speech recognition: EM on
`gain x value + shift` for each band, under a fixed mixture whose shares are free.
"""

from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

MOST_BANDS = 12  # in one mixture
COMPONENTS = 12
PIXELS = 3000
FEWEST_PIXELS = 50
BACKGROUND = 9.0  # times the scene's covariance: ground that the mixture lacks, which must not pull the gain


# The scale and offset of stored reflectance: as it is, x 10000, and with Sentinel-2's or Landsat's offset.
ENCODINGS = ((1.0, 0.0), (1.0, -0.1), (1e-4, 0.0), (1e-4, -0.1), (2.75e-5, -0.2))
CONVERSIONS = np.unique([(a / c, (b - d) / c) for a, b in ENCODINGS for c, d in ENCODINGS], axis=0)


class Correction(NamedTuple):
    gain: np.ndarray  # (band,)
    shift: np.ndarray
    likelihood: float  # mean log-likelihood of a pixel
    shares: np.ndarray  # of the components, and last of the background


class Radiometry(Struct, forbid_unknown_fields=True):
    """A mixture of normals over the physical values of some bands."""

    shares: np.ndarray  # (component,)
    means: np.ndarray  # (component, band)
    covariances: np.ndarray  # (component, band, band)

    @classmethod
    def fit(cls, pixels: np.ndarray) -> Self:
        """EM on complete `pixels` (pixel, band), from slices along their first principal axis."""
        centre, unit = np.median(pixels, 0), _spread(pixels)
        scaled = ((pixels - centre) / unit).clip(-20, 20)
        whole = np.atleast_2d(np.cov(scaled.T))
        ranks = (scaled @ np.linalg.eigh(whole)[1][:, -1]).argsort().argsort()
        count = int(np.clip(len(pixels) // (10 * len(whole) + 10), 1, COMPONENTS))
        weights = np.eye(count)[ranks * count // len(pixels)].T
        for _ in range(20):
            counts, sums, products = _moments(scaled, weights)
            means = sums / counts[:, None]
            scatter = products - sums[:, :, None] * means[:, None]
            covariances = (scatter + 0.1 * whole) / (counts + 0.1)[:, None, None] + 1e-4 * np.eye(len(whole))
            weights = _memberships(scaled, counts / counts.sum(), means, covariances)[0]
        return cls(counts / counts.sum(), means * unit + centre, covariances * np.outer(unit, unit))

    def seen_through(self, gain: np.ndarray, shift: np.ndarray) -> Self:
        """Return the same mixture, for values that need this correction."""
        return type(self)(self.shares, (self.means - shift) / gain, self.covariances / np.outer(gain, gain))

    def conversion(self, pixels: np.ndarray) -> tuple[float, float]:
        """Return the gain and shift between two usual encodings that make `pixels` far likelier; else (1, 0).

        These are exact, whereas a fitted gain follows the mix of land covers a little.
        """
        centre, whole = self._overall()
        medians = CONVERSIONS[:, :1] * np.median(pixels, 0) + CONVERSIONS[:, 1:]
        nearest = CONVERSIONS[np.argsort(((medians - centre) ** 2 / whole.diagonal()).sum(1))[:3]]
        if (tried := [(1.0, 0.0), *map(tuple, nearest.tolist())])[1] == tried[0]:
            return tried[0]
        ones, few = np.ones(len(centre)), pixels[:: len(pixels) // 500 + 1]
        fits = [self._improved(few, gain * ones, shift * ones, 0, rounds=4) for gain, shift in tried]
        best = int(np.argmax([fit.likelihood for fit in fits]))
        clear = fits[best].likelihood - fits[0].likelihood > len(centre) / 2 and fits[best].shares[-1] < 0.3
        return tried[best if clear else 0]

    def corrections(self, pixels: np.ndarray) -> list[Correction]:
        """Return the most likely corrections of `pixels` (pixel, band): none, a shift, and a gain with a
        shift.
        """
        centre, whole = self._overall()
        ones, clipped = np.ones(len(centre)), pixels.clip(*np.quantile(pixels, [0.002, 0.998], axis=0))
        matching = np.sqrt(whole.diagonal() / clipped.var(0).clip(1e-30))
        starts = [(ones, 0 * ones), *((gain, centre - gain * clipped.mean(0)) for gain in (ones, matching))]
        found = [self._improved(pixels, *starts[0], 0, rounds=8)]
        for free in 1, 2:
            trials = [self._improved(pixels, *start, free, rounds=6) for start in starts[: free + 1]]
            best = max(trials, key=lambda trial: trial.likelihood)
            found.append(self._improved(pixels, best.gain, best.shift, free, rounds=20))
        return found

    def overlap(self, correction: Correction) -> float:
        """How much of the training scene's make-up the corrected pixels share, from 0 to 1."""
        return float(np.minimum(self.shares, correction.shares[:-1]).sum())

    def chosen(self, corrections: list[Correction], fields: float) -> Correction:
        """Return the simplest of `corrections`, unless another fits better than chance would let it.

        Fit is the log-likelihood a band plus half the overlap. Chance is BIC's price for a parameter with
        `fields` as the observations, or more where the scene is made up otherwise: then a gain pays for
        its size too, since a calmer scene would buy one.
        """
        best = corrections[0]
        for other in corrections[1:]:
            apart = 1 - self.overlap(other)
            gained = (other.likelihood - best.likelihood) / len(other.gain) + (
                1 - apart - self.overlap(best)
            ) / 2
            size = min(np.abs(np.log(other.gain)).mean(), 1) * min(apart, 0.25)
            if gained > max(np.log(fields) / fields, apart / 2) + size:
                best = other
        return best

    def is_sound(self, bands: int) -> bool:
        count = self.shares.size
        shaped = (self.shares.shape, self.means.shape) == ((count,), (count, bands))
        if not shaped or self.covariances.shape != (count, bands, bands) or self.shares.min() <= 0:
            return False
        units = np.sqrt(np.diagonal(self.covariances, axis1=1, axis2=2).clip(1e-300))
        return bool(np.linalg.eigvalsh(self.covariances / units[:, None] / units[:, :, None]).min() > 1e-12)

    def _overall(self) -> tuple[np.ndarray, np.ndarray]:
        centre = self.shares @ self.means
        apart = self.means - centre
        return centre, np.tensordot(self.shares, self.covariances + apart[:, :, None] * apart[:, None], 1)

    def _improved(
        self, pixels: np.ndarray, gain: np.ndarray, shift: np.ndarray, free: int, *, rounds: int
    ) -> Correction:
        """EM, with nothing, the shift, or both the gain and the shift `free`."""
        centre, whole = self._overall()
        unit = np.sqrt(whole.diagonal())
        means = (np.vstack([self.means, centre]) - centre) / unit
        covariances = np.vstack([self.covariances, BACKGROUND * whole[None]]) / np.outer(unit, unit)
        shares, values = np.append(0.95 * self.shares, 0.05), (pixels * gain + shift - centre) / unit
        for _ in range(rounds):
            weights, likelihoods = _memberships(values, shares, means, covariances)
            # A stray fill value counts as one very unlikely pixel, and not as thousands.
            likelihood = float(np.maximum(likelihoods, -50 * len(unit)).mean() + np.log(gain).sum())
            shares = weights.mean(1) + 1e-4
            if free:
                factor, term = _regression(values, weights[:-1], means[:-1], covariances[:-1], free)
                values = values * factor + term
                gain, shift = gain * factor, (shift - centre) * factor + term * unit + centre
        return Correction(gain, shift, likelihood, shares)


def _spread(pixels: np.ndarray) -> np.ndarray:
    low, high = np.quantile(pixels, [0.05, 0.95], axis=0)
    return np.where(high > low, (high - low) / 3.3, np.where(np.ptp(pixels, axis=0), pixels.std(0), 1))


def _moments(pixels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each component's count, sum and sum of products, for `weights` (component, pixel)."""
    products = (pixels[:, :, None] * pixels[:, None]).reshape(len(pixels), -1)
    shape = len(weights), pixels.shape[1], pixels.shape[1]
    return weights.sum(1) + 1e-6, weights @ pixels, (weights @ products).reshape(shape)


def _memberships(
    pixels: np.ndarray, shares: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the E step: weights (component, pixel), and each pixel's log-likelihood up to a constant."""
    whiten = np.linalg.inv(np.linalg.cholesky(covariances))
    residuals = (whiten.reshape(-1, pixels.shape[1]) @ pixels.T).reshape(*means.shape, -1)
    residuals -= whiten @ means[:, :, None]
    constants = np.log(shares) + np.log(np.diagonal(whiten, axis1=1, axis2=2)).sum(1)
    scores = constants[:, None] - np.einsum("kbp,kbp->kp", residuals, residuals) / 2
    peak = scores.max(0)
    weights = np.exp(np.maximum(scores - peak, -50))
    return weights / weights.sum(0), peak + np.log(weights.sum(0))


def _regression(
    pixels: np.ndarray, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, free: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the M step: one Newton step in (gain, shift) from (1, 0).

    The Jacobian `n log gain` bars a collapse.
    """
    counts, sums, products = _moments(pixels.clip(-1e3, 1e3), weights)
    precisions = np.linalg.inv(covariances)
    pulls, total, bands = (precisions @ means[:, :, None])[..., 0], counts.sum(), pixels.shape[1]
    mixed = (sums[:, :, None] * precisions).sum(0)
    curvature = np.block(
        [[(precisions * products).sum(0), mixed], [mixed.T, np.tensordot(counts, precisions, 1)]]
    )
    slope = np.append((sums * pulls).sum(0) + total, counts @ pulls) - curvature[:, :bands].sum(1)
    curvature += np.diag(np.repeat([total, 0], bands) + 1)
    step, moving = np.zeros(2 * bands), slice((2 - free) * bands, None)
    step[moving] = np.linalg.solve(curvature[moving, moving], slope[moving])
    return 1 + step[:bands].clip(-0.5, 1), step[bands:]
