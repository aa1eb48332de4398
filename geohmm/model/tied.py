"""Fit a mixture of normals with one covariance, and find the rare classes that it misses."""

from typing import NamedTuple

import numpy as np

from geohmm.model.emissions.normal import invertible

TRIAL_SAMPLE = 3000
TRIALS = 8
MOST_AUTO_CLASSES = 16
INDEPENDENT_PIXELS = 300
TINY = 0.1  # of an even share


class Tied(NamedTuple):
    means: np.ndarray
    covariance: np.ndarray
    shares: np.ndarray
    log_likelihood: float = -np.inf  # per pixel
    labels: np.ndarray = np.zeros(0, int)


def tied_mixture(features: np.ndarray, classes: int, generator: np.random.Generator) -> Tied:
    """Fit normals with one covariance, taking the best of several short fits to the end."""
    few = features[: max(TRIAL_SAMPLE, 50 * classes)]
    trials = []
    for _ in range(TRIALS):
        centres = seed_centres(few, classes, generator)
        residuals = few - centres[squared_distances(few, centres).argmin(1)]
        sphere = np.eye(few.shape[1]) * max(np.mean(residuals**2), 1e-6)
        trials.append(_improved(Tied(centres, sphere, np.full(classes, 1 / classes)), few, 25))
    best = _improved(max(trials, key=lambda trial: trial.log_likelihood), features, 30)
    # k-means++ is drawn to a rare, distant class, and may seed it twice.
    while best.shares.min() < TINY / classes:
        other = _improved(_moved(best, features), features, 30)
        if other.log_likelihood < best.log_likelihood + 0.01:
            break
        best = other
    return best


def _moved(mixture: Tied, features: np.ndarray) -> Tied:
    """Make a split-and-merge step: the smallest cluster takes half of the most elongated one."""
    root = np.linalg.cholesky(mixture.covariance)
    residuals = np.linalg.solve(root, (features - mixture.means[mixture.labels]).T).T
    parts = [residuals[mixture.labels == k] for k in range(len(mixture.means))]
    variances, axes = np.linalg.eigh([part.T @ part / max(len(part), 1) for part in parts])
    widest, smallest = (mixture.shares * (variances[:, -1] - 1)).argmax(), mixture.shares.argmin()
    step = root @ axes[widest, :, -1] * np.sqrt(variances[widest, -1].clip(0))
    means, shares = mixture.means.copy(), mixture.shares.copy()
    means[[smallest, widest]], shares[[smallest, widest]] = means[widest] + [step, -step], shares[widest] / 2
    return Tied(means, mixture.covariance, shares)


def _improved(mixture: Tied, features: np.ndarray, iterations: int) -> Tied:
    count = len(features)
    products = features.T @ features / count
    means, covariance, shares = mixture[:3]
    for _ in range(iterations):
        precision = np.linalg.inv(covariance)
        slopes = means @ precision
        scores = slopes @ features.T + (np.log(shares) - (slopes * means).sum(1) / 2)[:, None]
        peak = scores.max(0)
        memberships = np.exp(np.maximum(scores - peak, -50))
        totals = memberships.sum(0)
        memberships /= totals
        fit = (peak + np.log(totals)).mean() - (
            (precision * products).sum() + np.linalg.slogdet(covariance)[1]
        ) / 2
        shares = memberships.mean(1)
        means = memberships @ features / (count * shares[:, None])
        covariance = invertible(products - (means.T * shares) @ means)
    return Tied(means, covariance, shares, fit, scores.argmax(0))


def best_number(features: np.ndarray, most: int, generator: np.random.Generator) -> int:
    """Return the number of tied normals with the lowest BIC.

    Pixels are far from independent, so few count.
    """
    independent = min(max(len(features) / 25, 10), INDEPENDENT_PIXELS)  # the means are of 25 pixels
    costs: dict[int, float] = {}
    for classes in range(2, min(most, MOST_AUTO_CLASSES) + 1):
        fit = tied_mixture(features[:TRIAL_SAMPLE], classes, generator)
        parameters = classes * (features.shape[1] + 1)
        costs[classes] = parameters * np.log(independent) - 2 * independent * fit.log_likelihood
        if classes >= min(costs, key=costs.__getitem__) + 3:
            break
    return min(costs, key=costs.__getitem__)


def seed_centres(features: np.ndarray, classes: int, generator: np.random.Generator) -> np.ndarray:
    """Return the centres of k-means++."""
    centres = [generator.choice(features)]
    distances = np.full(len(features), np.inf)
    while len(centres) < classes:
        distances = np.minimum(distances, ((features - centres[-1]) ** 2).sum(1) + 1e-12)
        centres.append(generator.choice(features, p=distances / distances.sum()))
    return np.array(centres)


DISTINCT = 8.0  # Mahalanobis distance of local means from every cluster's
FEWEST = 8  # pixels of the searched lattice, that make a class
MOST_COMPARED = 400
MOST_FOUND = 3


def rare_classes(
    pixels: np.ndarray, means: np.ndarray, inner: np.ndarray, known: np.ndarray, labels: np.ndarray
) -> list[np.ndarray]:
    """Find the indices of groups of like pixels that are far from every cluster, the most rewarding first.

    `pixels` and their local `means` are (pixel, band), and `inner` marks those away from edges.
    The clusters are those of the local means `known`, with `labels`.
    """
    used, labels = np.unique(labels, return_inverse=True)
    centres = np.array([known[labels == k].mean(0) for k in range(len(used))], float)
    residuals = known - centres[labels]
    whiten = np.linalg.cholesky(np.linalg.inv(invertible(residuals.T @ residuals / len(known))))
    centres, local = centres @ whiten, means @ whiten
    squares = squared_distances(local, centres)
    far = np.flatnonzero(squares.min(1) > DISTINCT**2)
    nearest = squares[far].argmin(1)
    away, spokes = local[far] - centres[nearest], squared_distances(centres, centres)[nearest]
    lengths = (away**2).sum(1)
    # On an edge the mean lies on the line between two clusters; the law of cosines gives the way along it.
    products = (lengths[:, None] + spokes - squares[far]) / 2
    parts = (products / spokes.clip(1e-9)).clip(0, 1)
    off_line = lengths + (parts * (parts * spokes - 2 * products)).min(1)
    # Where three classes meet, or beside a hot detector, the mean is unlike the pixel's own value.
    single = pixels[far] @ whiten
    along = ((single - centres[nearest]) * away).sum(1) / lengths
    typical = (along < 1.5) & (
        ((single - local[far]) ** 2).sum(1) < squared_distances(single, centres).min(1)
    )
    kept = typical & (inner[far] | (off_line > DISTINCT**2))
    far, squares = far[kept], lengths[kept]
    found: list[np.ndarray] = []
    while len(found) < MOST_FOUND and len(far) >= FEWEST:
        step = -(-len(far) // MOST_COMPARED)
        alike = squared_distances(local[far[::step]], local[far]) < squares[::step, None] / 4
        rewards = np.where(alike.sum(1) >= FEWEST, alike @ squares, 0)
        if not rewards.any():
            break
        group = alike[rewards.argmax()]
        found.append(far[group])
        # What lies between this class and the others is its own edge.
        rest = squared_distances(local[far], local[far[group]].mean(0)[None])[:, 0] > squares[group].mean()
        far, squares = far[rest & ~group], squares[rest & ~group]
    return found


def squared_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return squared distances (point, other) between rows of coordinates."""
    return (points**2).sum(1)[:, None] + (others**2).sum(1) - 2 * points @ others.T
