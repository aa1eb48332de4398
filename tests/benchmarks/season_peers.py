"""A season as analysts script it: fill the gaps, add indices, classify, and take a 5 x 5 majority.

python -m tests.benchmarks.season_peers forest|lightgbm TRAIN OUTPUT IMAGE...

To be fair to the classifiers, they get geohmm's own reader and compiled gap filling.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import rasterio
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

from geohmm.engine.scene import bands_of
from geohmm.io.raster.nodata import Storage
from geohmm.io.scene.open import open_stored, pixels_of
from geohmm.model.features.season import GapFill
from geohmm.window import Window
from tests.benchmarks.peers import majority

TRAINING_PIXELS = 30_000


def classifier(peer):
    if peer == "forest":
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier(n_jobs=CPU_COUNT, random_state=0)
    from lightgbm import LGBMClassifier

    return LGBMClassifier(n_jobs=CPU_COUNT, random_state=0, colsample_bytree=0.3, verbose=-1)


def main(peer, train, output, *images):
    scene = open_stored(images)
    bands, reader = bands_of(scene), pixels_of(scene).reader
    storage = Storage(*(scene[name].values for name in Storage._fields))
    filler = GapFill.fit(bands, np.ones((len(bands), 1))).on(bands, bands, storage)
    with rasterio.open(train) as file:
        known, profile = file.read(1), file.profile
    drawn = np.random.default_rng(0).permutation(np.flatnonzero(known))[TRAINING_PIXELS:]
    known.flat[drawn] = 0
    boxes, labels = Window.of(known.shape).cut(512), np.zeros_like(known)

    def labelled(box):
        return filler(reader.read(box)[:, known[box.slices] > 0]).T

    def classify(box):
        features = filler(reader.read(box))
        if (seen := np.isfinite(features[0])).any():
            labels[box.slices][seen] = fitted.predict(features[:, seen].T)

    with ThreadPoolExecutor(CPU_COUNT) as threads:
        taught = [box for box in boxes if known[box.slices].any()]
        classes = np.concatenate([known[box.slices][known[box.slices] > 0] for box in taught])
        fitted = classifier(peer).fit(np.vstack(list(threads.map(labelled, taught))), classes)
        fitted.set_params(n_jobs=1)
        with threadpool_limits(1):
            list(threads.map(classify, boxes))
    with rasterio.open(output, "w", **profile) as file:
        file.write(majority(labels, fitted.classes_), 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
