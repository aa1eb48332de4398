"""Another classifier's probabilities as a lazy scene."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from geohmm.compute.cluster import check_workers
from geohmm.engine.scene import Scene
from geohmm.errors import GeohmmError
from geohmm.io.raster.nodata import Storage
from geohmm.kernels.planes import RING
from geohmm.model.features.features import Features
from geohmm.training.trainer import Trainer

# Turns stored values (band, y, x) into features (feature, y, x), with NaN for gaps.
FeaturesOf = Callable[[np.ndarray], np.ndarray]


def predict(scene: Scene, classifier: Any) -> Scene:
    """Predict a band for each of a fitted classifier's classes, for the pixels that have every band."""
    names = [str(label).removesuffix(".0") for label in getattr(classifier, "classes_", ())]
    if not names:
        raise GeohmmError("the classifier has no `classes_`; fit it first, or give `train` too")
    bands = len(scene.named_bands)
    if (features := getattr(classifier, "n_features_in_", bands)) != bands:
        raise GeohmmError(
            f"the classifier takes {features} features and the scene has {bands} bands; "
            "choose the bands that it was fitted to"
        )
    # Results are lazy, and must outlive a refit.
    return _probabilities(scene, deepcopy(classifier), partial(Storage.physical, scene.storage), names)


def fit_and_predict(scene: Scene, estimator: Any, trainer: Trainer) -> tuple[Scene, pd.DataFrame]:
    """Return the probabilities of a copy that is fitted to the trainer's features, and its held-out table."""
    pixels, classes = trainer.pixels, len(trainer.legend)
    seen = np.isfinite(pixels.values)
    usual = (np.where(seen, pixels.values, 0).sum(0) / seen.sum(0).clip(1)).astype(np.float32)
    rows, folds = np.where(seen, pixels.values, usual), trainer.folds

    def fitted(chosen: np.ndarray | slice) -> Any:
        copy = _unfitted(estimator, scene.seed)
        copy.fit(rows[chosen], pixels.classes[chosen])
        return copy

    confusion = np.zeros((classes, classes), int)
    for fold in np.unique(folds[folds >= 0]):
        others, held = fitted(folds != fold), folds == fold
        mapped = np.asarray(others.classes_)[others.predict_proba(rows[held]).argmax(1)]
        np.add.at(confusion, (pixels.classes[held], mapped), 1)
    features = (
        trainer.season.filler if trainer.season else partial(_standardised, trainer.features, scene.storage)
    )
    planes = _probabilities(
        scene, fitted(slice(None)), partial(_filled, features, usual), trainer.legend.names
    )
    return planes, trainer.table(confusion)


def _unfitted(estimator: Any, seed: int) -> Any:
    from sklearn.base import clone

    copy = clone(estimator, safe=False)
    parameters = copy.get_params() if hasattr(copy, "get_params") else {}
    for name, value in parameters.items():
        if name.endswith("random_state") and value is None:
            copy.set_params(**{name: seed})
    return copy


def _probabilities(scene: Scene, classifier: Any, features_of: FeaturesOf, names: Any) -> Scene:
    planes = scene.map_pixels(
        partial(_predict, classifier, features_of), names, np.float32, Storage.plain(len(names))
    )
    check_workers(planes.pixels.probe(), ())  # they need the classifier's libraries too
    return planes


def _predict(classifier: Any, features_of: FeaturesOf, stored: np.ndarray) -> np.ndarray:
    """Classify the pixels that have every feature."""
    features = features_of(stored)
    probabilities = np.full((len(classifier.classes_), *stored.shape[1:]), np.nan, np.float32)
    if (complete := np.isfinite(features).all(0)).any():
        probabilities[:, complete] = classifier.predict_proba(features[:, complete].T).T
    return probabilities


def _filled(features_of: FeaturesOf, usual: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Give each feature that a pixel lacks its `usual` value, unless it lacks them all."""
    missing = np.isnan(features := features_of(stored))
    return np.where(missing & ~missing.all(0), usual[:, None, None], features)


def _standardised(features: Features, storage: Storage, stored: np.ndarray) -> np.ndarray:
    spectra, (_, rows, cols) = features.spectra(stored, storage), stored.shape
    values = np.where(spectra.valid, spectra.values.swapaxes(0, 1), np.nan)
    return values[:, RING : RING + rows, RING : RING + cols]
