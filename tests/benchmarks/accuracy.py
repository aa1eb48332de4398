"""Accuracy in percent on labelled scenes and seasons.

python -m tests.benchmarks.accuracy FOLDER... --seeds 3 4 5             on unseen fields, beside other tools
python -m tests.benchmarks.accuracy FOLDER... --seeds 3 4 5 --ablate    the same, without each part in turn
python -m tests.benchmarks.accuracy FOLDER... [--splits N]              every method, trained on train.tif

A folder holds truth.tif, and image.tif or a scene_YYYYMMDD.tif for each date. Its fields are those of
fields.tif, or else the truth's connected patches. One whose name ends in _samples holds unrelated pixels.
"""

import argparse
import logging
from collections import defaultdict
from contextlib import nullcontext
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import ndimage

import geohmm
from geohmm.model.features.season import DIFFERENCES
from tests.benchmarks import patches, peers
from tests.benchmarks.measure import read

TRAINED_SHARES = 0.15, 0.5
SMALLEST_FIELD = 20  # pixels, in a truth that covers ground; smaller patches are slivers
# What is left out: the data that it bears on, and the constant that turns it off.
ABLATIONS = {
    "the network": ("scenes", "training.trainer.NETWORK_SHARES", ((0.0,), (0.0,))),
    "texture": ("scenes", "model.emissions.mixture.SLIGHT", np.inf),
    "priors": ("both", "model.calibration.ClassShares.priors", lambda self, _: 0 * self.labelled + 1),
    "field offsets": ("both", "training.perceptron.OFFSET", 0),
    "doubt of labels": ("seasons", "training.perceptron.JUDGED_FIELDS", np.inf),
    "noise": ("seasons", "training.perceptron.NOISE", 0),
    "label smoothing": ("seasons", "training.perceptron.LABEL_SMOOTHING", 0),
    "whitening": ("seasons", "training.perceptron.RIDGE", 1e3),
    "smoothing in time": ("seasons", "training.perceptron.SMOOTHING_DAYS", 1e-3),
    "dropped dates": ("seasons", "training.spoiling.MOST_DROPPED", 0),
    "haze and shadow": ("seasons", "training.spoiling.VEILED", 0),
    "shifts in time": ("seasons", "training.spoiling.SHIFTS", np.zeros(1)),
    "the test for spikes": ("seasons", "model.features.season.SPIKE", 0),
}


class Labelled:
    def __init__(self, folder):
        self.folder, self.truth = folder, read(folder / "truth.tif")
        dates = sorted(folder.glob("scene_*.tif"))
        self.kind = "seasons" if dates else "scenes"
        self.scene = geohmm.open_scene(dates or folder / "image.tif").load()
        self.has_neighbours = not folder.name.endswith("_samples")

    def splits(self, seeds):
        """Training and test labels that share no field. A class needs two fields to take part."""
        given = self.folder / "fields.tif"
        numbers, classes = read(given) if given.exists() else None, {}
        for value in np.unique(self.truth[self.truth > 0]):
            own = self.truth == value
            fields = ndimage.label(own, np.ones((3, 3)))[0] if numbers is None else numbers * own
            ids, sizes = np.unique(fields[own], return_counts=True)
            if len(ids) > 1:
                slivers = self.has_neighbours and self.truth.size > 5000
                classes[value] = fields, ids[sizes >= slivers * min(SMALLEST_FIELD, np.sort(sizes)[-2])]
        known = self.truth * np.isin(self.truth, list(classes))
        for seed in seeds:
            for share in TRAINED_SHARES:
                generator, trained = np.random.default_rng(seed), np.zeros(known.shape, bool)
                for fields, ids in classes.values():
                    count = min(max(round(share * len(ids)), 2), len(ids) - 1)
                    trained |= np.isin(fields, generator.permutation(ids)[:count])
                yield known * trained, known * ~trained

    @cached_property
    def features(self):
        """(y, x, feature) as an analyst would give them to a forest: gaps filled in time, and indices."""
        scene = self.scene
        series = {}
        for name in dict.fromkeys(scene["variable"].values):
            own = scene[scene["variable"].values == name]
            table = pd.DataFrame(own.values.reshape(len(own), -1), own["time"].values)
            filled = table.interpolate("time", limit_direction="both") if len(own) > 1 else table
            series[name] = filled.fillna(0).to_numpy(np.float32)
        pairs = [(series[a], series[b]) for a, b in DIFFERENCES if a in series and b in series]
        indices = [(a - b) / (abs(a) + abs(b)).clip(1e-6) for a, b in pairs]
        return np.vstack([*series.values(), *indices]).T.reshape(*self.truth.shape, -1)

    def by_peer(self, name, train, test):
        rows, cols = np.random.default_rng(0).permutation(np.argwhere(train))[:12_000].T
        model = classifier(name, len(rows), self.features.shape[2]).fit(
            self.features[rows, cols], train[rows, cols]
        )
        labels, needed = np.zeros_like(test), ndimage.binary_dilation(test, np.ones((5, 5)))
        labels[needed] = model.predict(self.features[needed])
        return errors(peers.majority(labels, model.classes_) if self.has_neighbours else labels, test)

    def by_geohmm(self, train):
        return geohmm.segment(self.scene, train=train, method="bp" if self.has_neighbours else "ml")


def classifier(name, pixels, features):
    if name == "random forest":
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier(random_state=0)
    from lightgbm import LGBMClassifier

    options = {
        "colsample_bytree": 0.3 if features > 20 else 1,
        "min_child_samples": 20 if pixels > 1000 else 5,
    }
    return LGBMClassifier(max_bin=63, reg_lambda=1, n_jobs=1, verbose=-1, **options)


def errors(labels, test):
    """The error, and the area error: half the summed differences between mapped and true areas."""
    mapped, true = labels[test > 0], test[test > 0]
    misplaced = np.abs(np.bincount(mapped, minlength=256) - np.bincount(true, minlength=256)).sum() / 2
    return {"error": np.mean(mapped != true), "area error": misplaced / len(true)}


def honesty(result, test):
    """The expected calibration error over 15 bins, and how far the table overstates its classes' accuracy."""
    labels = result.labels.values
    scored = (test > 0) & (labels > 0)
    confidence, right = result.confidence.values[scored], (labels == test)[scored]
    bins = np.minimum(15 * confidence, 14).astype(int)
    stated = result.training.dropna(subset="held_out_accuracy")
    real = [np.mean(labels[test == value] == value) for value in stated["value"]]
    return {
        "calibration error": np.abs(np.bincount(bins, right - confidence)).sum() / len(right),
        "table minus unseen accuracy": (stated["held_out_accuracy"] - real).mean(),
        "blank in the table": 1 - len(stated) / len(result.training),
    }


def compared(data, seeds):
    for train, test in data.splits(seeds):
        result = data.by_geohmm(train)
        tools = {"geohmm": errors(result.labels.values, test) | honesty(result, test)}
        for name in ["random forest"] + ["LightGBM"] * bool(find_spec("lightgbm")):
            tools[name] = data.by_peer(name, train, test)
        yield from ((f"{what}, {tool}", 100 * own[what]) for tool, own in tools.items() for what in own)


def ablated(data, seeds):
    for train, test in data.splits(seeds):
        for part, (kind, target, value) in {"nothing": ("both", None, None), **ABLATIONS}.items():
            if kind in ("both", data.kind):
                with patch(f"geohmm.{target}", value) if target else nullcontext():
                    labels = data.by_geohmm(train).labels.values
                yield f"error without {part}", 100 * errors(labels, test)["error"]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", help="split by whole fields, with these seeds")
    parser.add_argument("--ablate", action="store_true", help="leave out each part of the model in turn")
    parser.add_argument("--splits", type=int, default=0, help="also draw this many new sets of patches")
    options = parser.parse_args(arguments)
    logging.getLogger("geohmm").setLevel(logging.ERROR)
    table = defaultdict(lambda: defaultdict(list))
    for folder in map(Path.resolve, options.folders):
        if options.seeds:
            figures = (ablated if options.ablate else compared)(Labelled(folder), options.seeds)
        else:
            figures = patches.figures_of(folder, options.splits)
        for name, figure in figures:
            table[name][folder].append(figure)
    print("| |", *(f"{folder.name} |" for folder in options.folders), "mean |")
    print("|---|" + "--:|" * (len(options.folders) + 1))
    for name, by_folder in table.items():
        means = pd.Series(
            [pd.Series(by_folder[folder.resolve()], dtype=float).mean() for folder in options.folders]
        )
        print(f"| {name} |", *(f"{figure:.1f} |" for figure in [*means, means.mean()]))


if __name__ == "__main__":
    main()
