"""Find the first clusters of a run without training data, and the weights of domain conversion."""

import warnings
from typing import NamedTuple

import numpy as np

from geohmm.errors import GeohmmError
from geohmm.model.emissions.emission import one_hot
from geohmm.model.features.features import Features
from geohmm.model.features.filters import Convert, neighbourhood, window_means
from geohmm.model.spectra import Spectra
from geohmm.model.tied import (
    MOST_AUTO_CLASSES,
    best_number,
    rare_classes,
    seed_centres,
    squared_distances,
    tied_mixture,
)

SAMPLE = 12_000
MOST_AXES = 16
INNER_SHARE = 0.7
SEARCHED_VALUES = 400_000  # of the lattice on which rare classes are sought
DEAREST = 0.05  # nats a pixel, that the common classes may lose by giving a cluster to a rare one


def first_clusters(
    spectra: Spectra, steps: Features, how: str, classes: int | None, seed: int
) -> tuple[np.ndarray, ...]:
    """Return a sample (pixel, band) of a tile, and its clusters (pixel, class).

    `classes` None chooses their number.
    """
    generator, spectra = np.random.default_rng(seed), _without_outliers(spectra, steps)
    rows, cols = _sample(spectra, classes or 2, generator)
    if (distinct := _distinct(spectra.values[rows, :, cols])) < max(classes or 2, 2):
        raise GeohmmError(
            f"the scene shows {distinct} distinct value{'s' * (distinct > 1)}, too few for "
            f"{classes or 'any'} classes; check the input or lower --classes"
        )
    if classes is None or how == "mixture":
        inner = _Inner.of(spectra, rows, cols, classes, generator)
        if how == "mixture":
            return _with_rare(spectra, inner, classes is not None, generator)
        rows, cols, classes = inner.rows, inner.cols, inner.classes
    pixels = spectra.values[rows, :, cols]
    if how == "kmeans":
        means = np.nan_to_num(window_means(spectra.values, 1)[rows, :, cols])
        deviations = np.sqrt(np.fmax(window_means(spectra.values**2, 1)[rows, :, cols] - means**2, 0))
        labels = _k_means(np.hstack([means, deviations]).astype(float), classes, generator)
    else:
        values = np.nan_to_num(pixels)
        centres = generator.choice(np.unique(values, axis=0), classes, replace=False)
        labels = squared_distances(values, centres).argmin(1)
    return pixels, one_hot(labels, classes)


class _Inner(NamedTuple):
    """Sampled pixels away from edges, on which the means of two classes would pass for a third."""

    means: np.ndarray  # planes of the whole tile's 5 x 5 means
    steepest: float  # their largest squared gradient at these pixels
    rows: np.ndarray
    cols: np.ndarray
    features: np.ndarray  # (pixel, axis), the principal components of their means
    classes: int

    @classmethod
    def of(
        cls,
        spectra: Spectra,
        rows: np.ndarray,
        cols: np.ndarray,
        classes: int | None,
        generator: np.random.Generator,
    ) -> "_Inner":
        means = window_means(spectra.values, 2)
        slopes = _squared_gradient(means, rows, cols)
        steepest = np.quantile(slopes, INNER_SHARE if len(rows) > 100 * (classes or 2) else 1)
        inner = rows[slopes <= steepest], cols[slopes <= steepest]
        features = _leading_axes(np.nan_to_num(means[inner[0], :, inner[1]]).astype(float))
        if classes is None:
            most = min(_distinct(spectra.values[rows, :, cols]), len(features) // 2)
            classes = best_number(features, max(most, 2), generator)
        return cls(means, steepest, *inner, features, classes)


def _with_rare(
    spectra: Spectra, inner: _Inner, is_fixed: bool, generator: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Return the tied mixture's clusters, then the rare classes; in a fixed number each displaces
    a cluster.
    """
    mixture = tied_mixture(inner.features, inner.classes, generator)
    taken: list[np.ndarray] = []
    stride = int(np.ceil(np.sqrt(spectra.values.size / SEARCHED_VALUES)))
    rows, cols = stride * np.array(np.nonzero(spectra.present[::stride, ::stride] == spectra.values.shape[1]))
    pixels, known = spectra.values[rows, :, cols], np.nan_to_num(inner.means[inner.rows, :, inner.cols])
    level = _squared_gradient(inner.means, rows, cols) <= 2 * inner.steepest
    for rare in rare_classes(pixels, inner.means[rows, :, cols], level, known, mixture.labels):
        if is_fixed:
            if len(mixture.means) == 1:
                break
            fewer = tied_mixture(inner.features, len(mixture.means) - 1, generator)
            if mixture.log_likelihood - fewer.log_likelihood > DEAREST:
                break
            mixture = fewer
        elif len(mixture.means) + len(taken) >= MOST_AUTO_CLASSES:
            break
        taken.append(pixels[rare])
    numbers = len(mixture.means) + np.arange(len(taken))
    labels = np.append(mixture.labels, numbers.repeat([*map(len, taken)]))
    pixels = np.vstack([spectra.values[inner.rows, :, inner.cols], *taken])
    return pixels, one_hot(labels, len(mixture.means) + len(taken))


def _without_outliers(spectra: Spectra, steps: Features) -> Spectra:
    tame = ~steps.outliers(spectra.values)
    return (
        spectra
        if tame.all()
        else Spectra(np.where(tame[:, None], spectra.values, np.nan), spectra.present * tame)
    )


def _distinct(pixels: np.ndarray) -> int:
    """Count distinct pixels on a random projection, which sorts far faster than rows do."""
    return len(np.unique((np.nan_to_num(pixels) * np.random.default_rng(0).random(pixels.shape[1])).sum(1)))


def _sample(spectra: Spectra, classes: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw from the most complete pixels, or clusters would form around the patterns of gaps."""
    present = spectra.present[spectra.valid]
    if len(present) < 2 * classes:
        raise GeohmmError(f"{len(present)} valid pixels are too few for {classes} classes; use a larger area")
    enough = min(len(present), max(len(present) // 20, 200 * classes))
    places = np.flatnonzero(spectra.present >= np.partition(present, -enough)[-enough])
    chosen = generator.choice(places, min(len(places), max(SAMPLE, 200 * classes)), replace=False)
    return np.divmod(chosen, spectra.present.shape[1])


def _squared_gradient(means: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    down = means[rows + 2, :, cols] - means[rows - 2, :, cols]
    across = means[rows, :, cols + 2] - means[rows, :, cols - 2]
    return np.nansum(down**2 + across**2, 1)


def _leading_axes(features: np.ndarray) -> np.ndarray:
    # A few odd pixels would otherwise take a cluster each.
    features = features.clip(*np.quantile(features, [0.001, 0.999], axis=0))
    features -= features.mean(0)
    return features @ np.linalg.eigh(features.T @ features)[1][:, -MOST_AXES:]


def _k_means(features: np.ndarray, classes: int, generator: np.random.Generator) -> np.ndarray:
    from scipy.cluster.vq import kmeans2

    with warnings.catch_warnings(action="ignore"):  # an empty cluster is reported at the end of the run
        fits = [kmeans2(features, seed_centres(features, classes, generator), 20) for _ in range(3)]
    return min(fits, key=lambda fit: ((features - fit[0][fit[1]]) ** 2).sum())[1]


RIDGE = 0.1  # resampled imagery makes the correlation matrix nearly singular


def fit_conversion(
    spectra: Spectra, steps: Features, neighbours: int, classes: int | None, seed: int
) -> Convert:
    """Filter each band by `C^-1 1`, scaled to sum to 1; C correlates a pixel and its neighbours in a class.

    Over the whole image, the contrast between classes would pass for correlated noise. So C is pooled within
    clusters of the tile's pixels, away from edges; `classes` None chooses their number.
    """
    generator, spectra = np.random.default_rng(seed), _without_outliers(spectra, steps)
    inner = _Inner.of(spectra, *_sample(spectra, classes or 2, generator), classes, generator)
    labels = tied_mixture(inner.features, inner.classes, generator).labels
    down, across = neighbourhood(neighbours).T
    stencils = spectra.values[inner.rows[:, None] + down, :, inner.cols[:, None] + across].astype(float)
    weights = []
    for band in stencils.transpose(2, 0, 1):
        whole = np.isfinite(band).all(1)
        values, clusters = band[whole], labels[whole]
        residuals = (
            values - (np.bincount(clusters, values.mean(1)) / np.bincount(clusters).clip(1))[clusters, None]
        )
        covariance = residuals.T @ residuals
        correlation = covariance / max(covariance.diagonal().mean(), 1e-9)  # the process is stationary
        weights.append(np.linalg.solve(correlation + RIDGE * np.eye(len(down)), np.ones(len(down))))
    return Convert(np.array(weights) / np.sum(weights, 1, keepdims=True))
