"""Small generated scenes, and models with given parameters."""

import numpy as np
from scipy import stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from sklearn.metrics import cohen_kappa_score, confusion_matrix

from geohmm.legend import Legend
from geohmm.model.bands import Bands
from geohmm.model.emissions.normal import Normal
from geohmm.model.features.features import Features
from geohmm.model.features.standardise import Standardise
from geohmm.model.model import Model
from geohmm.options import METHODS


def voronoi(shape, classes, across=24, seed=0):
    """Labels from 1 in fields about `across` pixels wide."""
    rng = np.random.default_rng(seed)
    centres = rng.random((max(shape[0] * shape[1] // across**2, classes), 2)) * shape
    nearest = KDTree(centres).query(np.indices(shape).reshape(2, -1).T)[1]
    return (nearest % classes + 1).reshape(shape).astype(np.uint8)


def fields(shape, classes=3, bands=2, apart=1.5, across=16, holes=0.0, seed=0):
    """An image with unit noise and NaN holes, its truth, and the class means."""
    rng = np.random.default_rng(seed)
    truth = voronoi(shape, classes, across, seed)
    means = apart * rng.normal(size=(classes, bands)) + 10
    means[:, 0] = 10 + apart * np.arange(classes)
    image = (means[truth - 1].transpose(2, 0, 1) + rng.normal(size=(bands, *shape))).astype(np.float32)
    image[:, rng.random(shape) < holes] = np.nan
    return image, truth, means


def patches(truth, side=6, every=18):
    """Training labels on a grid of small squares."""
    y, x = np.indices(truth.shape)
    return truth * ((y % every < side) & (x % every < side))


def plain_model(means, method="ml", context=None, **options):
    """Normal classes with unit covariance, on bands that are used as they are."""
    classes, bands = means.shape
    return Model(
        legend=Legend.of(range(1, classes + 1)),
        bands=Bands.plain([str(band + 1) for band in range(bands)]),
        features=Features.of(Standardise.identity(bands)),
        emission=Normal(means, np.tile(np.eye(bands), (classes, 1, 1))),
        priors=np.full(classes, 1 / classes),
        decoding=METHODS[method](**options),
        context={name: np.asarray(value, float) for name, value in (context or {}).items()},
    )


def log_likelihoods(image, means):
    """(y, x, class) under `plain_model`; NaN in holes."""
    return stats.norm.logpdf(image.transpose(1, 2, 0)[:, :, None].astype(float), means).sum(-1)


def kappa(labels, truth):
    """Cohen's kappa after the best matching of clusters to classes."""
    labels, truth = np.ravel(labels), np.ravel(truth)
    values = np.union1d(labels, truth)
    _, matched = linear_sum_assignment(confusion_matrix(labels, truth), maximize=True)
    return cohen_kappa_score(values[matched][np.searchsorted(values, labels)], truth)
