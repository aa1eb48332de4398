"""The axes that a season's features are projected on."""

import numpy as np

from geohmm.model.bands import Bands
from geohmm.model.emissions.variance import FieldSample
from geohmm.model.features.season import Project

PRINCIPAL_AXES = 12
SMOOTHING_DAYS = 8.0  # about as much as fields and years differ in their timing
HAZE = 0.2  # each date may be off by this much of the variance within classes, whatever other dates show
RIDGE = 0.01
FEW_PIXELS = 2  # the ridge grows by this over the number of pixels


def fit_projection(rows: np.ndarray) -> Project:
    """The principal axes of standardised features (pixel, feature), for clusters."""
    centre, scales, standard = _standardised(rows, np.full(len(rows), 1 / len(rows), np.float32))
    variances, axes = np.linalg.eigh((standard.T @ standard).astype(float) / len(rows))
    axes = axes[:, ::-1][:, :PRINCIPAL_AXES] / np.sqrt(max(variances[-1], 1e-12))
    return Project.of(centre, scales[:, None] * axes, rows)


def fit_discriminants(sample: FieldSample, features: Bands) -> tuple[Project, np.ndarray]:
    """Fisher's discriminant axes and a few principal axes, of features that are smoothed in time.

    Also the covariance (plane, plane) that regularises them. With it, a class spreads by up to 1.
    """
    weights = (sample.weights / sample.weights.sum()).astype(np.float32)
    centre, scales, standard = _standardised(sample.rows, weights)
    smooth, shares = _smoothing(features), np.bincount(sample.classes, weights)
    members = (sample.classes == np.arange(len(shares))[:, None]) * weights
    means = (members @ standard) / shares[:, None] @ smooth
    standard *= np.sqrt(weights)[:, None]
    total = smooth.T @ (standard.T @ standard) @ smooth
    within = total - (means.T * shares) @ means
    ridge = RIDGE + FEW_PIXELS / len(standard)
    noise = HAZE * _same_date(within, features) + ridge * np.eye(len(within))
    within += noise
    discriminants = np.linalg.solve(within, (means[1:] - means[0]).T)
    axes = np.linalg.qr(np.hstack([discriminants, np.linalg.eigh(total)[1][:, -PRINCIPAL_AXES:]]))[0]
    variances, turn = np.linalg.eigh(axes.T @ within @ axes)
    axes = axes @ turn / np.sqrt(variances)
    # Very distinct classes must still lie well inside the range that planes are stored in.
    axes /= max(np.abs(means @ axes).max() / 24, 1)
    typical = sample.rows[:: len(standard) // 1000 + 1]
    return Project.of(centre, scales[:, None] * (smooth @ axes), typical), axes.T @ noise @ axes


def _standardised(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centres, scales, and `(rows - centre) x scale` with 0 for a missing feature. `weights` sum to 1."""
    missing = np.isnan(rows)
    origin = np.nan_to_num(np.fmax.reduce(rows[:: len(rows) // 64 + 1]))  # keeps float32 sums accurate
    centred = (rows - origin).astype(np.float32, copy=False)
    centred[missing] = 0
    mean = weights @ centred / (weights @ ~missing).clip(1e-30)
    centred -= mean
    centred[missing] = 0
    # A flag that few training pixels have must not be magnified.
    spread = np.maximum(np.sqrt(weights @ np.square(centred)), np.ptp(centred, axis=0) / 20).astype(float)
    centre = origin.astype(float) + mean
    scales = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6 * np.abs(centre))
    centred *= scales.astype(np.float32)
    return centre, scales, centred


def _smoothing(features: Bands) -> np.ndarray:
    """(feature, feature): each column is a Gaussian mean over the dates of one variable."""
    if not features.is_dated:
        return np.eye(len(features))
    variables, days = np.array(features.variable_numbers), features.days
    near = np.exp(-0.5 * np.minimum((days[:, None] - days) / SMOOTHING_DAYS, 10).clip(-10) ** 2)
    near *= variables[:, None] == variables
    return near / near.sum(0)


def _same_date(covariance: np.ndarray, features: Bands) -> np.ndarray:
    """For features of one date, the covariance of their variables, averaged over all dates; else 0."""
    variables, dates = np.array(features.variable_numbers), np.array(features.acquisitions)
    same, members = dates[:, None] == dates, np.eye(variables.max() + 1)[variables]
    members /= np.sqrt(members.sum(0))
    return (members.T @ (covariance * same) @ members)[np.ix_(variables, variables)] * same
