"""Split a class into the kinds of ground that its training pixels show, as early and late maize."""

import numpy as np

from geohmm.model.emissions.emission import one_hot
from geohmm.model.emissions.normal import Normal, fit_normals
from geohmm.model.emissions.variance import FieldSample

# Chosen on the real scenes of docs/accuracy.md.
MOST_KINDS = 4
MOST_MEANS = 36  # kinds x bands; with many bands a split only fits single fields, and scoring is slow
NEW_KIND = 4  # after n fields, the next is like none of them with the chance NEW_KIND / (NEW_KIND + n)
DRAWN = 1000  # pixels of a class


def kinds_for(sample: FieldSample) -> int:
    """Return the number of kinds into which the sample's classes may be split."""
    bands = sample.rows.shape[1]
    kinds = min(MOST_KINDS, MOST_MEANS // bands)
    # Sharp kinds would take all the ground of a class that has only points, and so a vague density.
    firsts = np.unique(sample.fields, return_index=True)[1]
    further = np.bincount(sample.classes) - np.bincount(sample.classes[firsts])
    return kinds if kinds and further.min() >= kinds * (2 * bands + 2) else 1


def subclasses(
    sample: FieldSample, k: int, kinds: int, mean: np.ndarray, new_field: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the shares, means and covariances of class k's kinds, and last those of a field like none."""
    rows, _, fields, shares = (column[sample.classes == k] for column in sample)
    drawn = rows[shares.cumsum().searchsorted((np.arange(DRAWN) + 0.5) / DRAWN)]
    # Classification EM, from equal slices along the class's longest axis.
    labels = (drawn @ np.linalg.eigh(new_field)[1][:, -1]).argsort().argsort() * kinds // DRAWN
    for _ in range(3):
        members = one_hot(labels, kinds)
        normals, weights = fit_normals(drawn, members * min(len(rows) / DRAWN, 1)), members.mean(0) + 1e-6
        labels = np.argmax(normals.row_scores(drawn) + np.log(weights)[:, None], 0)
    weights = np.append(weights / np.square(np.bincount(fields, shares)).sum(), NEW_KIND)
    weights /= weights.sum()
    split = Normal(np.array([*normals.means, mean]), np.array([*normals.covariances, new_field]))
    scores = split.row_scores(drawn)
    gain = np.logaddexp.reduce(scores + np.log(weights)[:, None]).mean() - scores[-1].mean()
    # Akaike's criterion. Each kind costs every pixel of the scene a density.
    parameters = kinds * (len(mean) + 1) * (len(mean) + 2) / 2
    if gain * min(len(rows), DRAWN) > parameters:
        return weights, *split.moments()
    return np.ones(1), mean[None], new_field[None]
