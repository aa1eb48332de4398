"""Calibration, which makes a confidence of 0.8 right about eight times in ten.

Context is as sure inside a doubtful field as inside a clear one, so a pixel's own evidence counts again.
If a class lies u below the best one in log posterior, and v below it in the pixel's log-likelihood,
its probability is in proportion to `exp(-max(u + pixel_weight x v, u / 100) / temperature)`.
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from geohmm.kernels.posteriors import LEAST_GAP

TEMPERATURES = 2 ** np.arange(-1, 7.1, 0.25)
PIXEL_WEIGHTS = (2.0, 4.0, 8.0, 16.0)
USUAL_PIXEL_WEIGHT = 8.0
SPREAD = 0.8  # the standard deviation of the priors on log temperature and log pixel weight
WRONG_LABELS = 0.01  # the share that losses allow for, so that a few of them cannot decide a fit


LABELS_WEIGHT = 0.6  # of the labels' class shares against the scene's, which a model knows only roughly
SHARE_ROUNDS = 15


class ClassShares(Struct, forbid_unknown_fields=True):
    """The classes' shares of the labels, and the temperature that turns scores into log-likelihoods."""

    labelled: np.ndarray
    temperature: Annotated[float, Meta(gt=0, le=16)]

    def priors(self, scores: np.ndarray) -> np.ndarray:
        """Estimate a scene's class shares from its `scores` (class, pixel), and return them as priors.

        This is the EM of Saerens, Latinne and Decaestecker (2002), with a Dirichlet prior on the labels'
        shares.
        """
        likelihoods, shares = softmax(scores / self.temperature), self.labelled
        for _ in range(SHARE_ROUNDS * bool(scores.size)):
            mapped = shares * np.mean(likelihoods / (shares @ likelihoods), 1)
            shares = mapped + LABELS_WEIGHT * (self.labelled - mapped)
        return shares**self.temperature / np.sum(shares**self.temperature)

    def steady_priors(self, scores: np.ndarray) -> np.ndarray:
        """Return the labels' shares, each times the factor by which the map still falls short of it."""
        priors, likelihoods = self.labelled, softmax(2 * scores / self.temperature)  # context sharpens them
        for _ in range(SHARE_ROUNDS * bool(scores.size)):
            mapped = priors**2 * np.mean(likelihoods / (priors**2 @ likelihoods), 1) + 1e-3
            priors = priors * (self.labelled**2 / mapped / priors) ** 0.25
        return priors**self.temperature / np.sum(priors**self.temperature)


def softmax(scores: np.ndarray) -> np.ndarray:
    """Probabilities for scores (class, ...)."""
    powers = np.exp(np.maximum(scores - scores.max(0), -80))
    return powers / powers.sum(0)


def losses(
    scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, temperatures: np.ndarray, bias: Any = 0
) -> np.ndarray:
    """Return each pixel's share of the mean -log probability of the true class, at each temperature."""
    tempered = [softmax(scores / heat + bias)[truth, np.arange(len(truth))] for heat in temperatures.tolist()]
    return (
        -np.log((1 - WRONG_LABELS) * np.array(tempered) + WRONG_LABELS / len(scores))
        * weights
        / weights.sum()
    )


def fit_calibration(
    posterior: np.ndarray,
    scores: np.ndarray | None,
    truth: np.ndarray,
    weights: np.ndarray,
    fields: float,
    usual: float,
) -> tuple[float, float]:
    """Return the most probable temperature and pixel weight, for held-out (class, pixel) of so many `fields`.

    `scores` are None if the posterior has no context. The method's posteriors alone usually need the
    temperature `usual`.
    """
    best, pixels = posterior.argmax(0), np.arange(len(truth))
    gaps = np.log(posterior.clip(1e-37))
    gaps = gaps[best, pixels] - gaps
    found = []
    for weight in (0.0,) if scores is None else PIXEL_WEIGHTS:
        evidence = 0 if scores is None else weight * (scores[best, pixels] - scores)
        logs = -np.maximum(gaps + evidence, LEAST_GAP * gaps)
        surprise = (
            np.log(TEMPERATURES / (usual + weight)) ** 2 + np.log(weight / USUAL_PIXEL_WEIGHT or 1) ** 2
        )
        costs = fields * losses(logs, truth, weights, TEMPERATURES).sum(1) + surprise / SPREAD**2 / 2
        found.append((costs.min(), float(TEMPERATURES[costs.argmin()]), weight))
    return min(found)[1:]
